package kafka

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"chsink/source"
)

type partitionKey struct {
	topic  string
	number int32
}

func (k partitionKey) String() string { return fmt.Sprintf("partition %d of %s", k.number, k.topic) }

// phase is how far a partition has come. It can be stopped in any of them.
type phase int

const (
	// unannounced is a partition that the group has given us. The starter reads its offset.
	unannounced phase = iota
	// unlocated is one without an offset. Its leader's locator finds where it begins.
	unlocated
	// starting is one that the starter or a locator is about to announce, or has just announced.
	starting
	// suspended is an announced partition that is left out of fetches until the manager's next round.
	suspended
	// outOfRange is an announced partition whose position the log lacks. Its leader's locator mends that.
	outOfRange
	// cutShort is an announced partition whose note says that its log has been cut. Its leader's locator asks about that again.
	cutShort
	// active is an announced partition that is fetched.
	active
)

// partition is one period of owning a partition.
type partition struct {
	partitionKey

	// delivering is held during a call of the receiver's Deliver or Lost. Neither is called
	// once stopped is set, which is for good.
	delivering sync.Mutex
	stopped    atomic.Bool

	// flushes are the calls of the receiver's Flush that have named the partition. They are
	// guarded by the handover's mutex.
	flushes []*flushCall

	// The rest is guarded by the mutex of the partitionTable.
	phase      phase
	assignment *source.Assignment // nil until it is announced
	beginning  beginning          // where it starts, if it has no offset

	// fetchErr is why its last fetch has failed, and locateErr why its locator's last question has.
	fetchErr, locateErr error
	fetchFailed         time.Time

	// described says that the latest metadata has the partition.
	described bool
	topicID   topicID
	leader    leader
	// olderLeaders counts the latest answers that have named a leader of an older epoch.
	olderLeaders int
	follower     follower

	next      int64  // the first offset not yet delivered
	confirmed int64  // the group's offset
	end       int64  // the last stable offset
	metadata  string // as the broker has it: an intent, a note or nothing
	resetNote string // is stored with each commit that has no other metadata
	batchOpen bool   // the receiver is at work on an intent

	endSeen time.Time // zero until the end has been learnt
	served  uint64    // orders the partitions of a fetch, so that each gets a turn

	epochs         []epochStart
	validatedEpoch int32 // the leader epoch under which next is known to exist
}

// leader has a negative broker if the partition has none.
type leader struct {
	broker, epoch int32
}

// noEpoch stands for a leader epoch that is not known. Brokers do not check it.
const noEpoch = -1

func newPartition(key partitionKey) *partition {
	return &partition{partitionKey: key, leader: leader{broker: -1, epoch: noEpoch}}
}

func (p *partition) announced() bool { return p.assignment != nil }

// follow takes in its topic's layout. It keeps a leader that is newer than the layout's, unless
// the cluster insists, as it does when its epochs have begun anew.
func (p *partition) follow(layout topicLayout) {
	l, listed := layout.leaders[p.number]
	p.described = listed && layout.err == nil
	if !p.described {
		return
	}
	p.topicID = layout.id

	if l.epoch != noEpoch && l.epoch < p.leader.epoch {
		p.olderLeaders++
		if p.olderLeaders < answersForOlderLeader {
			return
		}
	}
	p.olderLeaders = 0
	if l.broker != p.leader.broker && !errors.Is(p.fetchErr, errCorrupt) {
		p.fetchErr = nil // it was the former leader's, and the next fetch may be a while
	}
	p.leader = l
}

// problem is why the partition cannot be read, or nil.
func (p *partition) problem() error {
	if p.described && p.leader.broker < 0 {
		return fmt.Errorf("%s has no leader", p.partitionKey)
	}
	return cmp.Or(p.fetchErr, p.locateErr)
}

// awaitsLocator reports whether the partition is not fetched until its leader has answered a question.
func (p *partition) awaitsLocator() bool {
	return !p.stopped.Load() && (p.phase == outOfRange || p.phase == cutShort || p.mayBeTruncated())
}

func (p *partition) setEnd(end int64) {
	p.end = end
	p.endSeen = time.Now()
}

// clearErrors follows a good answer to a fetch. A corrupt batch stays an error until it has been read.
func (p *partition) clearErrors() {
	p.locateErr = nil
	if !errors.Is(p.fetchErr, errCorrupt) {
		p.fetchErr = nil
	}
}

// follower is a replica in our rack, to which the leader has sent us for a while.
type follower struct {
	broker int32
	until  time.Time // zero if there is none
}

// broker is the one to fetch from.
func (p *partition) broker() int32 {
	if p.follower.until.IsZero() {
		return p.leader.broker
	}
	return p.follower.broker
}

// epochStart is the first offset read that a leader epoch wrote.
type epochStart struct {
	epoch  int32
	offset int64
}

// epochBefore is the epoch that wrote the message before offset, or noEpoch.
func (p *partition) epochBefore(offset int64) int32 {
	epoch := int32(noEpoch)
	for _, e := range p.epochs {
		if e.offset < offset {
			epoch = e.epoch
		}
	}
	return epoch
}

// addEpochs appends the epochs that are newer than all known ones.
func (p *partition) addEpochs(epochs []epochStart) {
	for _, e := range epochs {
		if n := len(p.epochs); n == 0 || p.epochs[n-1].epoch < e.epoch {
			p.epochs = append(p.epochs, e)
		}
	}
}

// setConfirmed notes what the broker has stored, and forgets the epochs that ended before it.
func (p *partition) setConfirmed(offset int64, metadata string) {
	p.confirmed = offset
	p.metadata = metadata
	for len(p.epochs) > 1 && p.epochs[1].offset < offset {
		p.epochs = p.epochs[1:]
	}
}

// forgetPosition drops what describes the partition's position, before another is stored.
func (p *partition) forgetPosition() {
	p.epochs = nil
	p.resetNote = ""
}

// mayBeTruncated reports whether a new leader has to vouch for the position: after
// an unclean election, the same offsets can hold other messages.
func (p *partition) mayBeTruncated() bool {
	last := p.epochBefore(p.next)
	return last >= 0 && last < p.leader.epoch && p.validatedEpoch != p.leader.epoch
}

func (p *partition) fetchable() bool {
	return p.phase == active && !p.stopped.Load() && !p.mayBeTruncated()
}

// stop returns when no further chunk can be delivered.
func (p *partition) stop() {
	p.stopped.Store(true)
	p.delivering.Lock()
	defer p.delivering.Unlock()
}
