package audit

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"chsink/internal/census"
	"chsink/source"
)

// This file is about a source.SubjectLog, whose partitions are filters on one log.
//
// A row names the filter that read its message. Once the filters have changed, that is a former
// one, which the broker does not list. As an offset names one message of the whole log, such a row
// counts for whichever of today's filters has the message at its offset.

const (
	// mostFormer bounds the former filters of which one table has rows from one topic.
	mostFormer = 1024
	// formerInScan is how many of them one scan counts. Each adds all pages of the window to the query.
	formerInScan = 8
)

func (a *audit) readsSubjects() bool {
	_, isSubjectLog := a.Source.(source.SubjectLog)
	return isSubjectLog
}

// hasDeletions reports whether a partition that begins at a position has lost its first offsets.
func (a *audit) hasDeletions(earliest source.Position) bool {
	if log, isSubjectLog := a.Source.(source.SubjectLog); isSubjectLog {
		return earliest > log.Origin()
	}
	return earliest > 0
}

// addFormer takes in one server's answer about a former filter.
func (t *target) addFormer(more census.Extent) error {
	e := t.topics[more.Topic]
	offsets := census.Range{Partition: &source.Partition{Topic: more.Topic, Name: more.Partition}, Start: more.FirstAboveZero, End: more.Last + 1}
	if known, isKnown := e.former[more.Partition]; isKnown {
		offsets.Start, offsets.End = min(offsets.Start, known.Start), max(offsets.End, known.End)
	} else if len(e.former) >= mostFormer {
		return fmt.Errorf("%s has rows of %s from more than %d other filters than the mapping's, which is the limit; "+
			"see whether its partition column holds something else", t.name, more.Topic, mostFormer)
	}

	e.former[more.Partition] = offsets
	return nil
}

// isUnlisted reports whether an answer has rows of an audited topic, in a partition that the broker does not list.
func (t *target) isUnlisted(e census.Extent) bool {
	topic := t.topics[e.Topic]
	return topic != nil && topic.partitions[e.Partition] == nil && e.Rows > 0
}

// surveyFormerAgain finds the rows that replays have added since the survey. Those name the filters of their letters.
func (t *target) surveyFormerAgain(ctx context.Context) error {
	if !t.isCounted() {
		return nil
	}

	var overflow error
	err := t.counter.Survey(ctx, slices.Sorted(maps.Keys(t.topics)), func(e census.Extent) {
		if t.isUnlisted(e) {
			overflow = cmp.Or(overflow, t.addFormer(e))
		}
	})
	return cmp.Or(err, overflow)
}

// formerEnd is the offset behind the last row of any former filter, or 0.
func (t *target) formerEnd(topic string) (end int64) {
	if e := t.topics[topic]; e != nil {
		for _, offsets := range e.former {
			end = max(end, offsets.End)
		}
	}
	return end
}

// formerIn names the former filters that may have rows of a page's messages.
func (t *target) formerIn(p *page) (names []string) {
	if e := t.topics[p.partition.Partition.Topic]; e != nil {
		for name, offsets := range e.former {
			if offsets.Start < p.end && p.start < offsets.End {
				names = append(names, name)
			}
		}
	}
	return names
}

// topicBucket is a bucket of a log. Each of today's filters has pages in it.
type topicBucket struct {
	topic  string
	bucket int64
}

// recountFormer adds the rows that one table has of the pages' messages under former filters.
func (l *ledger) recountFormer(ctx context.Context, table int, pages []*page) error {
	t := l.targets[table]
	inBucket := map[topicBucket][]*page{}
	buckets := map[*source.Partition]map[int64]bool{}
	for _, p := range pages {
		at := topicBucket{p.partition.Partition.Topic, bucketOf(p.start)}
		inBucket[at] = append(inBucket[at], p)
		for _, name := range t.formerIn(p) {
			former := t.topics[at.topic].former[name].Partition
			if buckets[former] == nil {
				buckets[former] = map[int64]bool{}
			}
			buckets[former][at.bucket] = true
		}
	}

	add := func(stored census.Stored) {
		for _, p := range inBucket[topicBucket{stored.Partition.Topic, bucketOf(stored.Offset)}] {
			if p.hasMessage(stored.Offset) {
				p.tables[table].stored = t.appendStored(p.tables[table].stored, uint32(stored.Offset-p.start), stored)
			}
		}
	}
	for some := range slices.Chunk(slices.Collect(maps.Keys(buckets)), formerInScan) {
		var ranges []census.Range
		for _, former := range some {
			for bucket := range buckets[former] {
				ranges = append(ranges, census.Range{Partition: former, Start: bucket * census.BucketOffsets, End: (bucket + 1) * census.BucketOffsets})
			}
		}

		l.audit.report.Recounts++
		if err := t.counter.Count(ctx, ranges, add); err != nil {
			return err
		}
	}
	return nil
}

func (p *page) hasMessage(offset int64) bool {
	return p.start <= offset && offset < p.end && p.kinds[offset-p.start] != noMessage
}

// countOffsetsOnce mends the totals, in which each filter has counted the others' messages as offsets without one.
func (r *Report) countOffsetsOnce(filters []*partition) {
	if len(filters) == 0 {
		return
	}
	var counted int64
	for _, p := range filters {
		counted += p.End - p.Start
	}

	whole := hullOf(filters)
	surplus := min(max(counted-(whole.End-whole.Start), 0), r.NoMessage)
	r.Offsets -= surplus
	r.NoMessage -= surplus
}

// hullOf is the least range that has those of one or more partitions.
func hullOf(partitions []*partition) census.Range {
	hull := partitions[0].Range
	for _, p := range partitions {
		hull.Start, hull.End = min(hull.Start, p.Start), max(hull.End, p.End)
	}
	return hull
}
