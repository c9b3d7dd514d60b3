package simulation

import (
	"errors"
	"slices"
	"strconv"
	"time"

	"chsink/internal/fence"
	"chsink/source"
)

// Broker is a kind of broker that the simulation has a model of.
type Broker string

// The kinds of brokers.
const (
	Kafka    Broker = "kafka"
	NATS     Broker = "nats"
	RocketMQ Broker = "rocketmq"
)

// Brokers lists the kinds.
func Brokers() []Broker { return []Broker{Kafka, NATS, RocketMQ} }

// sessionTimeout is how long the group waits for a member that has fallen silent.
const sessionTimeout = 6 * time.Second

// partition is one log, with all that the one consumer group knows about it.
type partition struct {
	source.Partition
	// values has every message, also those before first, which retention has deleted.
	values [][]byte
	first  int64

	// committed is Kafka's offset. On the other brokers it follows furthest, and intent stays empty.
	committed int64
	// furthest is the most that has ever been committed.
	furthest int64
	intent   string
	// owner is the session that the group has given it to, or nil.
	owner *session
}

func (p *partition) end() int64 { return int64(len(p.values)) }

func (p *partition) String() string { return p.Topic + "-" + p.Name }

// broker models Kafka with one cooperative consumer group. The scheduler's goroutine owns it.
// The other kinds use its partitions, and RocketMQ also its group, whose owners stand for the queues' locks.
//
// A commit is checked against the generation alone, as Kafka's is. A partition moves only when
// its owner has given it back or is out of the group, and either starts a new generation.
type broker struct {
	partitions []*partition
	generation int32
	// sessions are the group's members, the oldest first.
	sessions []*session
	joined   int
	// rotation turns the balance, so that a rebalance can move any partition.
	rotation int

	// maxRanges, unless 0, stands for a limit on commit metadata.
	maxRanges int
	// refusesOne, unless nil, is called when the next commit of a new intent is refused for one partition.
	refusesOne func()
	// onHalfIntent is told when a new owner finds an intent that only some of its partitions have.
	onHalfIntent func(intent string)
	halfIntents  map[string]bool
}

func (b *broker) createTopic(name string, partitions int) {
	for number := range partitions {
		b.partitions = append(b.partitions, &partition{Partition: source.Partition{Topic: name, TopicID: "id-" + name, Name: strconv.Itoa(number)}})
	}
}

func (b *broker) find(wanted *source.Partition) *partition {
	return b.partitions[slices.IndexFunc(b.partitions, func(p *partition) bool { return p.Partition == *wanted })]
}

func (b *broker) topics() []string {
	var topics []string
	for _, p := range b.partitions {
		topics = append(topics, p.Topic)
	}
	return slices.Compact(topics)
}

// isDrained reports whether all is confirmed. Unless that is to be exact, a commit that has arrived
// late may have set an offset back since. docs/delivery.md names that limit.
func (b *broker) isDrained(exact bool) bool {
	return !slices.ContainsFunc(b.partitions, func(p *partition) bool {
		return p.furthest < p.end() || exact && p.committed < p.end() || p.intent != ""
	})
}

func (b *broker) has(s *session) bool { return slices.Contains(b.sessions, s) }

func (b *broker) join(s *session) {
	b.joined++
	s.id = "member-" + strconv.Itoa(b.joined)
	b.sessions = append(b.sessions, s)
	b.rebalance()
}

// dismiss takes a session out of the group, which its member learns only later.
func (b *broker) dismiss(s *session) {
	if !b.has(s) {
		return
	}
	b.sessions = slices.DeleteFunc(b.sessions, func(other *session) bool { return other == s })
	b.giveBack(s, b.partitions)
	s.member.syncSoon()
}

// giveBack frees those of the partitions that the session owns.
func (b *broker) giveBack(s *session, partitions []*partition) {
	for _, p := range partitions {
		if p.owner == s {
			p.owner = nil
		}
	}
	b.rebalance()
}

func (b *broker) rebalance() {
	b.generation++
	for _, s := range b.sessions {
		s.member.syncSoon()
	}
}

// ownerToBe is the session that the balance wants for the partition at an index, or nil.
func (b *broker) ownerToBe(at int) *session {
	topic := b.partitions[at].Topic
	readers := slices.DeleteFunc(slices.Clone(b.sessions), func(s *session) bool { return !slices.Contains(s.subscribed, topic) })
	if len(readers) == 0 {
		return nil
	}
	return readers[(at+b.rotation)%len(readers)]
}

// fetchOffset returns the start of a new assignment.
func (b *broker) fetchOffset(p *partition) *source.Assignment {
	if b.halfIntents[p.intent] {
		b.onHalfIntent(p.intent)
	}
	return &source.Assignment{Partition: &p.Partition, Start: source.Position(p.committed), Intent: p.intent}
}

// commit returns the offsets that it has stored.
func (b *broker) commit(generation fence.Generation, metadata string, offsets []offset) ([]offset, error) {
	if !slices.ContainsFunc(b.sessions, func(s *session) bool { return s.id == generation.Member }) {
		return nil, errors.New("the member is unknown")
	}
	if generation.Number != b.generation {
		return nil, fence.Rebalancing{Err: errors.New("the generation is over")}
	}

	if metadata != "" && b.maxRanges > 0 && len(offsets) > b.maxRanges {
		return nil, source.ErrIntentTooLong
	}

	var err error
	isNewIntent := metadata != "" && offsets[0].Intent != metadata
	if b.refusesOne != nil && isNewIntent && len(offsets) > 1 {
		b.refusesOne()
		b.refusesOne = nil
		b.halfIntents[metadata] = true
		offsets, err = offsets[1:], errors.New("the coordinator does not know one partition")
	}

	for _, o := range offsets {
		o.Partition.partition.committed = o.Position
		o.Partition.partition.furthest = max(o.Partition.partition.furthest, o.Position)
		o.Partition.partition.intent = metadata
	}
	return offsets, err
}
