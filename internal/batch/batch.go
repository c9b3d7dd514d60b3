// Package batch joins decoded chunks into batches. It has no locks, timers or I/O: its caller
// serialises the calls and passes the time in.
package batch

import (
	"slices"
	"sync/atomic"
	"time"

	"chsink/internal/column"
	"chsink/internal/transcode"
	"chsink/source"
)

// Batch is what was read for one insert: a range of each of its partitions, and their rows.
// The ranges identify it. The rows can be dropped, and built again from the ranges.
//
// The Assembler owns a batch until it is sealed, and from then on one sender does.
type Batch struct {
	Lane  *Lane
	Spans []*Span
	// Plans are those that its rows follow, or nil if not all rows are in memory.
	Plans *transcode.Plans
	// Oldest is the time of its oldest message, or zero if no message has one.
	Oldest time.Time
}

// Span is one partition's part of a batch.
type Span struct {
	Partition  *source.Partition
	Start, End source.Position
	// Track is nil in a recovered batch, for a partition that is someone else's.
	Track *Track

	Contents []transcode.Content
	// Ends has the position after each of the Contents.
	Ends  []source.Position
	Tally transcode.Tally
	// Chunks are kept only for a source that cannot read a range again. Each gives one content.
	Chunks []*source.Chunk
	// MessageBytes is the largest mean size of a message among its chunks, or 0 if it has not been read.
	MessageBytes int
	// LostBefore is the position up to which deleted offsets have been counted as lost.
	LostBefore source.Position
}

// NewSpan returns a span whose messages are yet to be read. Until then each offset counts as a
// message, so that a batch which is dropped unread is counted too.
func NewSpan(partition *source.Partition, start, end source.Position) *Span {
	return &Span{Partition: partition, Start: start, End: end, Tally: transcode.Tally{Messages: int(end - start)}}
}

// Track follows one assignment from its first chunk to its revocation. The Assembler owns its
// plain fields. The atomic ones are how it and the sender tell each other of progress.
type Track struct {
	Assignment *source.Assignment
	Lane       *Lane

	revoked   atomic.Bool
	confirmed atomic.Int64

	// read is the position after all that has been taken from the source.
	read source.Position
	// open is its span in the lane's open batch, if it has one.
	open *Span
}

// NewTrack returns a track that is in no lane, for a batch that no Assembler has made.
func NewTrack(assignment *source.Assignment) *Track {
	t := &Track{Assignment: assignment, read: assignment.Start}
	t.Confirm(assignment.Start)
	return t
}

// Confirm notes that the source has stored the position.
func (t *Track) Confirm(position source.Position) { t.confirmed.Store(int64(position)) }

// Unconfirmed reports whether anything that was read still awaits its confirmation.
// Like the Assembler's methods, it must not overlap with those. Reading can go on below the stored
// position, in a topic that has been cut short or made anew.
func (t *Track) Unconfirmed() bool { return source.Position(t.confirmed.Load()) != t.read }

// Ahead is how far the reading is ahead of the confirmations. It must not overlap with the Assembler's methods either.
func (t *Track) Ahead() int64 { return int64(t.read) - t.confirmed.Load() }

// Owned reports whether this instance still holds the span's partition.
func (s *Span) Owned() bool { return s.Track != nil && !s.Track.revoked.Load() }

// NewlyDeleted takes the number of offsets that the broker has deleted from the span's start, and
// returns how many of them have not been counted as lost.
func (s *Span) NewlyDeleted(deleted int64) int64 {
	counted := int64(max(s.LostBefore-s.Start, 0))
	return max(deleted-counted, 0)
}

// Append adds the content of the messages up to a position. It leaves End and Tally to the caller.
func (s *Span) Append(content transcode.Content, end source.Position) {
	s.Contents = append(s.Contents, content)
	s.Ends = append(s.Ends, end)
}

// NoteMessages takes a chunk that has been read for the span.
func (s *Span) NoteMessages(chunk *source.Chunk) {
	s.MessageBytes = max(s.MessageBytes, meanSize(chunk))
}

func meanSize(chunk *source.Chunk) int { return max(chunk.Size/max(len(chunk.Messages), 1), 1) }

// Recount makes the tally that of the contents.
func (s *Span) Recount() {
	s.Tally = transcode.Tally{}
	for i := range s.Contents {
		s.Tally.Add(s.Contents[i].Tally)
	}
}

// Unload drops the rows and the dead letters. The tally stays.
func (s *Span) Unload() {
	s.Contents = nil
	s.Ends = nil
}

// Release gives the kept chunks back to their source.
func (s *Span) Release() {
	for _, chunk := range s.Chunks {
		chunk.Release()
	}
	s.Chunks = nil
}

// Size is the memory that the span holds.
func (s *Span) Size() int {
	size := 0
	for i := range s.Contents {
		size += s.Contents[i].Size()
	}
	for _, chunk := range s.Chunks {
		size += chunk.Size
	}
	return size
}

// Blocks lists the blocks that have rows for one table, on any shard.
func (s *Span) Blocks(table int) []column.Block {
	var blocks []column.Block
	for i := range s.Contents {
		blocks = append(blocks, s.Contents[i].Blocks(table)...)
	}
	return slices.DeleteFunc(blocks, func(block column.Block) bool { return block.Rows == 0 })
}

// Size is the memory that the batch holds.
func (b *Batch) Size() int {
	size := 0
	for _, span := range b.Spans {
		size += span.Size()
	}
	return size
}

// Tally sums the tallies of the spans.
func (b *Batch) Tally() transcode.Tally {
	var total transcode.Tally
	for _, span := range b.Spans {
		total.Add(span.Tally)
	}
	return total
}

// Contents lists all contents, each partition's in order.
func (b *Batch) Contents() []transcode.Content {
	var contents []transcode.Content
	for _, span := range b.Spans {
		contents = append(contents, span.Contents...)
	}
	return contents
}

// Rejected lists the messages that are dead letters.
func (b *Batch) Rejected() []transcode.Rejected {
	var rejected []transcode.Rejected
	for _, span := range b.Spans {
		for i := range span.Contents {
			rejected = append(rejected, span.Contents[i].Rejected...)
		}
	}
	return rejected
}

// DropRejected lets go of the dead letters, which still count, and returns the memory that they held.
func (b *Batch) DropRejected() (freed int) {
	for _, span := range b.Spans {
		for i := range span.Contents {
			content := &span.Contents[i]
			freed += content.Size()
			content.Rejected = nil
			freed -= content.Size()
		}
	}
	return freed
}

// Blocks lists the blocks that have rows for one table on one shard.
func (b *Batch) Blocks(table, shard int) []column.Block {
	var blocks []column.Block
	for _, span := range b.Spans {
		for i := range span.Contents {
			if block := span.Contents[i].Blocks(table)[shard]; block.Rows > 0 {
				blocks = append(blocks, block)
			}
		}
	}
	return blocks
}

// Unload drops the rows and the dead letters. The tallies stay.
func (b *Batch) Unload() {
	b.Plans = nil
	for _, span := range b.Spans {
		span.Unload()
	}
}
