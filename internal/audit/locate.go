package audit

import (
	"context"
	"errors"
	"fmt"
	"math"

	"chsink/internal/census"
	"chsink/source"
)

// mostSums bounds the checksums of one round, in all tables together. With one table that is two billion offsets.
const mostSums = 1 << 19

var errTopicChanged = errors.New("it has been created again or has lost a partition just now; run the audit again")

// partition is one partition's part of the audited range.
type partition struct {
	census.Range
	// number orders the partitions in the report.
	number int
	// confirmed is the first offset that the daemon may still have to write.
	confirmed int64
	// hasNoGroup says that the mapping's group has no position in the whole topic.
	hasNoGroup bool
	// positionsSince is the offset of the request's PositionsSince, or nil.
	positionsSince *int64
}

// locate finds the range in each topic's partitions, and how far the group has confirmed them.
func (a *audit) locate(ctx context.Context) (map[string][]*partition, error) {
	partitions := map[string][]*partition{}
	for _, topic := range a.Topics {
		var err error
		if partitions[topic], err = a.locateTopic(ctx, topic); err != nil {
			return nil, fmt.Errorf("topic %s: %w", topic, err)
		}
	}
	return partitions, nil
}

func (a *audit) locateTopic(ctx context.Context, topic string) (partitions []*partition, err error) {
	earliest, err := a.Source.Locate(ctx, topic, source.Start{})
	if err != nil {
		return nil, err
	}
	from, fromErr := a.positions(ctx, topic, a.request.From)
	to, toErr := a.positions(ctx, topic, a.request.To)
	latest, latestErr := a.positions(ctx, topic, source.Start{Latest: true})
	confirmed, confirmedErr := a.Source.Confirmed(ctx, topic)
	for _, err := range []error{fromErr, toErr, latestErr, confirmedErr} {
		if err != nil {
			return nil, err
		}
	}

	for _, first := range earliest {
		start, hasStart := from[*first.Partition]
		end, hasEnd := to[*first.Partition]
		last, hasLast := latest[*first.Partition]
		if !hasStart || !hasEnd || !hasLast {
			return nil, errTopicChanged
		}

		p := &partition{
			Range:  census.Range{Partition: first.Partition, Start: start, End: max(min(end, last), start)},
			number: a.report.Partitions, confirmed: int64(confirmed[first.Partition.Name]), hasNoGroup: len(confirmed) == 0,
		}
		partitions = append(partitions, p)
		a.report.Partitions++
		a.report.Offsets += p.End - p.Start
		if a.hasDeletions(first.Position) && p.Start <= int64(first.Position) {
			a.noteRetention(p)
		}
	}
	return partitions, a.locatePositionsSince(ctx, topic, partitions)
}

func (a *audit) positions(ctx context.Context, topic string, at source.Start) (map[source.Partition]int64, error) {
	places, err := a.Source.Locate(ctx, topic, at)
	positions := map[source.Partition]int64{}
	for _, place := range places {
		positions[*place.Partition] = int64(place.Position)
	}
	return positions, err
}

// noteRetention takes a partition whose range begins at the oldest message that the broker has left.
// The deleted ones no longer have a time, so nobody can tell how many of them a time would have taken in.
func (a *audit) noteRetention(p *partition) {
	from := a.request.From
	switch {
	case from.Latest:
	case from.Time.IsZero():
		a.report.note("The broker has deleted the offsets before %d of %s, partition %s, so the range begins there.", p.Start, p.Partition.Topic, p.Partition.Name)
	default:
		a.report.CutPartitions++
		a.report.note("The broker has deleted the offsets before %d of %s, partition %s. Any of them that were in the range could not be judged.",
			p.Start, p.Partition.Topic, p.Partition.Name)
	}
}

// assumeConfirmed is for a topic that has rows, although the group has never read it.
func (p *partition) assumeConfirmed() { p.confirmed = math.MaxInt64 }

// span is the part of a partition's range that one round takes. Only the range's own ends cut a bucket.
type span struct {
	partition  *partition
	start, end int64
}

func (s span) asRange() census.Range {
	return census.Range{Partition: s.partition.Partition, Start: s.start, End: s.end}
}

func (s span) buckets() int64 { return bucketOf(s.end-1) - bucketOf(s.start) + 1 }

// cut returns the span's first buckets, and the rest, which may be empty.
func (s span) cut(buckets int64) (head, rest span) {
	at := min((bucketOf(s.start)+buckets)*census.BucketOffsets, s.end)
	return span{s.partition, s.start, at}, span{s.partition, at, s.end}
}

func bucketOf(offset int64) int64 { return offset / census.BucketOffsets }

// roundsOf shares the ranges out among as few rounds as the memory for checksums and the size of a query allow.
func roundsOf(partitions []*partition, tables int) (rounds [][]span) {
	var buckets int64 // of those two, what the last round has room for
	var bytes int

	for _, p := range partitions {
		for rest := (span{p, p.Start, p.End}); rest.start < rest.end; {
			if buckets == 0 || bytes < p.Bytes() {
				rounds = append(rounds, nil)
				buckets, bytes = int64(max(mostSums/tables, 1)), census.MostRangeBytes
			}

			var head span
			head, rest = rest.cut(buckets)
			rounds[len(rounds)-1] = append(rounds[len(rounds)-1], head)
			buckets -= head.buckets()
			bytes -= p.Bytes()
		}
	}
	return rounds
}
