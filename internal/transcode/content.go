package transcode

import (
	"bytes"
	"slices"
	"strings"

	"chsink/internal/column"
	"chsink/internal/infer"
	"chsink/source"
)

const (
	// contentOverhead, blockOverhead and headerOverhead stand for the structures around the bytes.
	contentOverhead, blockOverhead, headerOverhead = 256, 64, 48
	// RecentFailures is how many of the latest dead letters a Tally keeps an excerpt of.
	RecentFailures = 10
	excerptBytes   = 300
)

// Content is what a run of messages has become.
type Content struct {
	// Plans is nil if the messages could not be decoded yet.
	Plans *Plans
	// Rejected are the messages that become dead letters.
	Rejected []Rejected
	// Questions are the events that have no rows yet. A content that has any must not be sent.
	Questions []Question
	Tally     Tally

	// blocks has the shards of the first table, and then those of the next.
	blocks []column.Block
	// newFields has, for each table, the fields that need a column first. It is nil if there are none.
	newFields []infer.Columns
	// hasChanges says that a message was no control event. It is set only while some table can grow.
	hasChanges bool
	// widenings are the types that some of the rejected messages need.
	widenings []Widening
	// undecoded is about what the rows will add to the size once they can be made whole.
	undecoded int
	// outgrown is the room that the rows have outgrown, if that is why they were not made.
	outgrown int
}

// Undecoded is the content of messages that have to be decoded later. It is counted as
// if each gave one row of its own size.
func Undecoded(messages []source.Message) Content {
	return Content{undecoded: valueBytes(messages), Tally: Tally{Messages: len(messages), Rows: len(messages)}}
}

// HasOutgrown reports whether the messages are undecoded because their rows took more than the room that they had.
func (c *Content) HasOutgrown() bool { return c.outgrown > 0 }

func valueBytes(messages []source.Message) int {
	size := 0
	for i := range messages {
		size += len(messages[i].Value)
	}
	return size
}

// Size is the memory that the content holds, or is about to.
func (c *Content) Size() int {
	size := contentOverhead + c.undecoded
	for _, block := range c.blocks {
		size += blockOverhead + block.Size()
	}
	for i := range c.Rejected {
		size += c.Rejected[i].Size()
	}
	return size
}

// Blocks has the rows of one table, with a block for each shard.
func (c *Content) Blocks(table int) []column.Block {
	shards := c.Plans.shards
	return c.blocks[table*shards : (table+1)*shards]
}

// NewFields has the fields for which one table has no column, or nil if no table lacks any.
func (c *Content) NewFields(table int) *infer.Columns {
	if c.newFields == nil {
		return nil
	}
	return &c.newFields[table]
}

// reject makes a message a dead letter.
func (c *Content) reject(m *source.Message, cause error) {
	c.Rejected = append(c.Rejected, Rejected{Message: Clone(m), Cause: cause})

	excerpt := strings.ToValidUTF8(string(m.Value[:min(len(m.Value), excerptBytes)]), "\uFFFD")
	failure := &Failure{Offset: m.Offset, Cause: cause, Excerpt: excerpt}
	c.Tally.Add(Tally{DeadLetters: 1, First: failure, Recent: []*Failure{failure}})
}

// CountRows sums the rows of blocks.
func CountRows(blocks []column.Block) int {
	rows := 0
	for _, block := range blocks {
		rows += block.Rows
	}
	return rows
}

// Rejected is a message that cannot become rows. It owns its bytes.
type Rejected struct {
	Message source.Message
	Cause   error
}

// Size is the memory that it holds.
func (r *Rejected) Size() int {
	size := contentOverhead + len(r.Message.Key) + len(r.Message.Value)
	for _, header := range r.Message.Headers {
		size += headerOverhead + len(header.Name) + len(header.Value)
	}
	return size
}

// Clone copies a message out of its chunk.
func Clone(m *source.Message) source.Message {
	clone := *m
	clone.Key = bytes.Clone(m.Key)
	clone.Value = bytes.Clone(m.Value)
	clone.Headers = nil
	for _, header := range m.Headers {
		clone.Headers = append(clone.Headers, source.Header{Name: bytes.Clone(header.Name), Value: bytes.Clone(header.Value)})
	}
	return clone
}

// MessageID identifies a message however often it is read.
type MessageID struct {
	Partition source.Partition
	Offset    int64
	Ordinal   uint32
}

// IDOf returns a message's identity.
func IDOf(m *source.Message) MessageID { return MessageID{*m.Partition, m.Offset, m.Ordinal} }

// Tally counts what became of messages. It outlasts their rows and bytes.
type Tally struct {
	Messages, Rows, DeadLetters, Tombstones, Filtered, UnknownFields int
	// First is the first dead letter, and Recent has the last few.
	First  *Failure
	Recent []*Failure
	// Truncations are those that no Veto has refused.
	Truncations []Truncation
}

// Failure is a short account of one dead letter.
type Failure struct {
	Offset  int64
	Cause   error
	Excerpt string
}

// Add takes in the tally of later messages.
func (t *Tally) Add(later Tally) {
	t.Messages += later.Messages
	t.Rows += later.Rows
	t.DeadLetters += later.DeadLetters
	t.Tombstones += later.Tombstones
	t.Filtered += later.Filtered
	t.UnknownFields += later.UnknownFields
	t.Truncations = append(t.Truncations, later.Truncations...)

	if t.First == nil {
		t.First = later.First
	}
	t.Recent = append(t.Recent, later.Recent...)
	t.Recent = slices.Delete(t.Recent, 0, max(len(t.Recent)-RecentFailures, 0))
}
