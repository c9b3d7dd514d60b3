// Package census has the questions that an audit asks ClickHouse, and their answers. Package
// writer answers them for real servers.
package census

import (
	"context"
	"time"

	"chsink/internal/decode"
	"chsink/internal/table"
	"chsink/source"
)

// BucketOffsets is how many offsets share one Sum. Offset n is in the bucket n / BucketOffsets.
const BucketOffsets = 4096

// Servers are all those of one configuration. No method changes anything.
type Servers interface {
	// Open examines the plan's table on every shard.
	Open(ctx context.Context, plan *decode.Plan) (Table, error)
	// Letters lists the dead letters of a range, in order. The list has a limit, so it covers only the offsets before end.
	// A partition without a name stands for all of its topic.
	Letters(ctx context.Context, name table.Name, mapping string, r Range) (letters []Letter, end int64, err error)
	// LetterLifetime is how long the table keeps a dead letter at least. It may be Forever.
	LetterLifetime(ctx context.Context, name table.Name) (time.Duration, error)
	// AwaitInserts returns when the servers show no insert with that log_comment, or after the patience.
	AwaitInserts(ctx context.Context, comment string, patience time.Duration) error
}

// Letter is the latest version of one message's dead letter.
type Letter struct {
	Offset     int64
	IsReplayed bool
}

// Forever is the lifetime of rows that no TTL removes.
const Forever = time.Duration(1<<63 - 1)

// Table counts the rows of one table, on all shards. It serves one goroutine. Survey, Sums and
// Count each scan the position columns once, and need a CatchUp before them.
type Table interface {
	Traits() Traits
	// CatchUp chooses servers that show all rows which were acknowledged before the call. If it
	// cannot be sure of that, it says why.
	CatchUp(ctx context.Context) (doubt string, err error)
	// Survey visits what the table has of each partition of the topics, and the rows that name none.
	// It may visit other topics too, and a partition once for each server.
	Survey(ctx context.Context, topics []string, visit func(Extent)) error
	// Sums visits the buckets of the ranges that have rows, once for each server. No two ranges
	// have the same partition, and one call takes ranges up to MostRangeBytes.
	Sums(ctx context.Context, ranges []Range, visit func(p *source.Partition, bucket int64, sum Sum)) error
	// Count visits the messages that have rows, once for each server. Each range lies in one
	// bucket, and other offsets of that bucket may be visited too.
	Count(ctx context.Context, ranges []Range, visit func(Stored)) error
}

// Range is the offsets of a partition from Start up to but not including End.
type Range struct {
	Partition  *source.Partition
	Start, End int64
}

// MostRangeBytes keeps a query well below the server's usual max_query_size.
const MostRangeBytes = 96 << 10

// Bytes is the most that the range adds to a query.
func (r Range) Bytes() int { return 2*len(r.Partition.Topic) + 2*len(r.Partition.Name) + 64 }

// Extent is what a table has of one partition.
type Extent struct {
	Topic, Partition string
	// Rows counts those that name a topic, a partition and an offset, and Unnamed the others.
	Rows, Unnamed int64
	// AtZero counts the rows of offset 0, which is also what a column has in rows that are older than it.
	AtZero int64
	// FirstAboveZero and Last are 0 if no row has a later offset.
	FirstAboveZero, Last int64
}

// Stored is the rows of one message on one server.
type Stored struct {
	Partition *source.Partition
	Offset    int64
	Shard     int
	Rows      uint64
	// Indexes has the values of the index column that are not 0, in any order.
	Indexes []uint32
}

// Sum is a checksum of rows that does not depend on their order. A missing row and a repeated
// one do not cancel out in it, unless they have the same offset and label.
//
// A row's label is its index, in a table that has such a column, and otherwise its shard.
type Sum struct {
	Rows, Hash uint64
}

// Add takes in so many rows with one offset and label.
func (s *Sum) Add(offset int64, label uint32, rows uint64) {
	s.Rows += rows
	s.Hash += rows * decode.IntHash64(decode.IntHash64(uint64(offset))+uint64(label))
}

// SumSQL is the aggregate that gives a Sum's Hash, from the expressions of the offset and the label.
func SumSQL(offset, label string) string {
	return "sum(intHash64(intHash64(toUInt64(" + offset + ")) + toUInt64(" + label + ")))"
}
