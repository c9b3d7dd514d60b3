package source

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// Rereader is a source that can read a range again. Its positions are offsets:
// a message's Offset is the Position just before it. For other sources the
// pipeline keeps chunks in memory until they are confirmed.
type Rereader interface {
	// Reread calls each, in order, with the messages from start up to end, also
	// of a partition that is not assigned. It returns the number of offsets at
	// the range's start that the broker has deleted.
	Reread(ctx context.Context, p *Partition, start, end Position, each func(*Chunk) error) (deleted int64, err error)
}

// Locator is a Rereader that can find places in a topic without joining the group. A backfill and
// an audit need one. Its methods fail unless every partition answers.
type Locator interface {
	Rereader
	// Locate returns the position that a start stands for in each partition, in the partitions' order.
	// That of a time is before the first message that is as late, or else at the partition's end.
	Locate(ctx context.Context, topic string, at Start) ([]Place, error)
	// Confirmed returns the group's positions, by the partitions' names. It leaves out those that have none.
	Confirmed(ctx context.Context, topic string) (map[string]Position, error)
}

// SubjectLog is a Locator whose topic is one log, in which each message has a subject. Its partitions
// are filters on those subjects, and are named after them, so they change with the configuration.
//
//  1. An offset names one message of the whole topic, and a partition has only some of the offsets.
//  2. Locate gives the same latest position for all partitions, and Reread takes any filter.
//  3. Confirmed has the filters that the group reads, whichever this source is configured for.
//  4. A message's Key is its subject, and so does not identify a row.
//  5. The filters are the topic's Tags. One without * and > takes a single subject.
type SubjectLog interface {
	Locator
	// Origin is the earliest position of a topic from which nothing has been deleted.
	Origin() Position
}

// Place is a position in a partition, whoever owns that.
type Place struct {
	Partition *Partition
	Position  Position
}

// Recorder is a Rereader that can store an intent with a position, which is what
// exactly-once delivery needs. An Assignment brings the intent back, and the next
// Confirm erases it.
type Recorder interface {
	Rereader
	// Record stores the marks with the intent, if all of them are still held.
	// After an error either nothing new was stored or the assignments have been
	// revoked, so that their next owner sees what was.
	Record(ctx context.Context, intent string, marks []Mark) error
}

// Errors of Record.
var (
	// ErrIntentTooLong means that the intent of a batch with fewer partitions may be stored.
	ErrIntentTooLong = errors.New("the broker allows less commit metadata than the batch's intent needs")
	// ErrIntentNotKept means that the broker accepts an intent and does not give it back.
	ErrIntentNotKept = errors.New("the broker does not give commit metadata back")
)

// Advisor is a source whose broker must meet conditions for a topic to be read as it is configured.
type Advisor interface {
	// Advise looks at those that can be read, and changes nothing.
	Advise(ctx context.Context, topic string) []Advice
}

// Advice is what has been found about one condition. If that is not met, its text has the remedy.
type Advice struct {
	Verdict Verdict
	Text    string
}

// Verdict says whether a condition is met.
type Verdict int

// The verdicts.
const (
	Met Verdict = iota
	// Unreadable is a condition that the broker does not show.
	Unreadable
	// Risky means that the topic is read, but a fault of the broker could break the promise.
	Risky
	// Unmet means that the topic is not read.
	Unmet
)

// Holder is a source for which reading beyond an unconfirmed position is costly. It
// gets no Room while a batch is being written.
type Holder interface {
	HoldsBack() bool
}

// ChunkSizer is a Receiver that wants fewer messages in a chunk while their rows are large. The
// pipeline is one. A source that does not ask it may take more memory on a wide table.
type ChunkSizer interface {
	// ChunkMessages is 1 or more. Topic.ChunkMessages applies too.
	ChunkMessages(topic string) int
}

// Publisher is a source that can send dead letters to one of its broker's topics.
type Publisher interface {
	// Publish sends a message's key, value and headers, and waits until the broker has them.
	Publish(ctx context.Context, topic string, m *Message) error
	// CheckPublish verifies that the topic takes messages, without sending one.
	CheckPublish(ctx context.Context, topic string) error
}

// ErrUnfit means that a topic will never take a message, for its size for instance.
var ErrUnfit = errors.New("the topic cannot take the message")

// Sampler is a source that can show messages without joining a group.
type Sampler interface {
	// Sample calls each with about the newest limit messages of the topic.
	Sample(ctx context.Context, topic string, limit int, each func(*Chunk) error) error
}

// Subscriber is a source whose topics can change while it runs. Its methods do not overlap.
type Subscriber interface {
	// Topics lists those that the broker has.
	Topics(ctx context.Context) ([]string, error)
	// Release flushes and revokes the topics' assignments. Their partitions stay with this
	// member, unread, until the next Subscribe.
	Release(ctx context.Context, topics []string)
	// Subscribe replaces the topics. Any that it leaves out or changes has been released.
	Subscribe(topics []Topic)
}

// MessageLimiter is a Subscriber that can read again, or sample, a topic to which it has not
// subscribed. A command does that with the topics of a pattern, and no Topic describes those.
type MessageLimiter interface {
	// AllowMessages raises the MaxMessageBytes of all such topics to at least so many bytes.
	// Any goroutine may call it.
	AllowMessages(bytes int)
}

// Seeker is a source whose positions can be moved while it runs.
type Seeker interface {
	// Members names this member of the group, and all of them.
	Members(ctx context.Context) (self string, all []string, err error)
	// Seek flushes and revokes the assignments, stores their new positions, and assigns their
	// partitions again. It refuses while one has an intent that is being replayed.
	Seek(ctx context.Context, assignments []*Assignment, to Target) ([]Position, error)
}

// Joiner is a source that can say when its assignments are not all that it has to read.
type Joiner interface {
	// Pending says, by topic, what the source is waiting for: its place in the group, or the
	// start of a partition that it has been given. An empty topic stands for the whole source.
	// It does not ask the broker, and returns nothing once Lags covers all of this member's share.
	Pending() map[string]string
}

// Roster is a source that can tell the group's members of other programs from its own kind.
type Roster interface {
	// ForeignMembers names them, without joining the group.
	ForeignMembers(ctx context.Context) ([]string, error)
}

// ForeignMembersError says that other programs are members of the group, and what to do about it.
type ForeignMembersError struct {
	Group   string
	Members []string
}

func (e *ForeignMembersError) Error() string {
	const mostNamed = 5
	names := strings.Join(e.Members[:min(len(e.Members), mostNamed)], ", ")
	if rest := len(e.Members) - mostNamed; rest > 0 {
		names += fmt.Sprintf(" and %d more", rest)
	}
	return fmt.Sprintf("group %s still has members of another program: %s; stop that consumer, and sink goes on from its offsets, "+
		"or give the mapping a group of its own", e.Group, names)
}

// Target is a place in a partition. An offset outside it stands for its nearest end.
type Target struct {
	Start
	// Offset, unless nil, replaces Start. It counts as Lag.Confirmed does.
	Offset *int64
}
