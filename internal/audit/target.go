package audit

import (
	"cmp"
	"context"
	"fmt"

	"chsink/internal/census"
	"chsink/internal/decode"
	"chsink/internal/table"
	"chsink/source"
)

// target is one table that is audited. The reader uses only its plan and its traits, which never change.
type target struct {
	census.Traits
	name table.Name
	plan *decode.Plan
	// counter is nil if the table has not been created yet.
	counter census.Table
	// doubt, unless empty, says why the servers that are asked may lack acknowledged rows.
	doubt string

	// These are what the survey has found. unnamed counts the rows without a position.
	topics  map[string]*topicExtent
	unnamed int64

	// mostRows is the most that one message has given it so far, and at least 1. hasTwins says that
	// two rows of a message have had the same label.
	mostRows int64
	hasTwins bool
}

// topicExtent is what a table has of one topic.
type topicExtent struct {
	partitions map[string]*partitionExtent
	// former has the offsets of the rows that name other filters of a source.SubjectLog than today's.
	former map[string]census.Range
	// heap is the most rows that a partition has at offset 0.
	heap int64
}

type partitionExtent struct {
	census.Extent
	// isOutgrown says that the table has offsets which the partition has not reached.
	isOutgrown bool
}

func openTarget(ctx context.Context, servers census.Servers, plan *decode.Plan, isTruncated bool) (*target, error) {
	t := &target{Traits: census.Traits{Index: -1}, name: plan.Table.Name, plan: plan, topics: map[string]*topicExtent{}, mostRows: 1}
	if plan.Table.Missing {
		return t, nil
	}

	var err error
	if t.counter, err = servers.Open(ctx, plan); err != nil {
		return nil, err
	}
	t.Traits = t.counter.Traits()
	if isTruncated && t.Removal == "" {
		t.Removal = "a truncation of the source may have removed the rows"
	}
	return t, nil
}

// isCounted reports whether the servers are asked for the table's rows.
func (t *target) isCounted() bool { return t.counter != nil && t.Uncountable == "" }

// catchUp has later scans see the rows that have been acknowledged by now. A doubt stays, as earlier scans are still in use.
func catchUp(ctx context.Context, targets ...*target) (err error) {
	for _, t := range targets {
		if !t.isCounted() || t.doubt != "" {
			continue
		}
		if t.doubt, err = t.counter.CatchUp(ctx); err != nil {
			return err
		}
	}
	return nil
}

// survey looks at all that the tables have of the topics, also outside the range.
func (a *audit) survey(ctx context.Context, topics []string, partitions []*partition, targets []*target) error {
	for _, t := range targets {
		if err := t.survey(ctx, a, topics, partitions); err != nil {
			return err
		}
	}

	// The ends are read after the rows, so no row of today's topic is beyond them.
	hasRows := map[string]bool{}
	for _, topic := range topics {
		ends, err := a.Source.Locate(ctx, topic, source.Start{Latest: true})
		if err != nil {
			return fmt.Errorf("topic %s: %w", topic, err)
		}
		for _, t := range targets {
			for _, end := range ends {
				e := t.extentOf(end.Partition)
				e.isOutgrown = e.Rows > 0 && e.Last >= int64(end.Position) || t.formerEnd(topic) > int64(end.Position)
				hasRows[topic] = hasRows[topic] || e.Rows > 0 // the rows of other filters may be another group's
			}
		}
	}

	for _, p := range partitions {
		if p.hasNoGroup && hasRows[p.Partition.Topic] {
			p.assumeConfirmed()
			a.report.note("The group %s has no position in %s, yet there are rows, as after a backfill. So the whole range is taken to be due.",
				a.Config.Group, p.Partition.Topic)
		}
	}
	return nil
}

func (t *target) survey(ctx context.Context, a *audit, topics []string, partitions []*partition) error {
	if !t.isCounted() {
		return nil
	}
	if err := catchUp(ctx, t); err != nil {
		return err
	}

	for _, topic := range topics {
		t.topics[topic] = &topicExtent{partitions: map[string]*partitionExtent{}, former: map[string]census.Range{}}
	}
	for _, p := range partitions {
		t.topics[p.Partition.Topic].partitions[p.Partition.Name] = &partitionExtent{}
	}

	var overflow error
	err := t.counter.Survey(ctx, topics, func(e census.Extent) {
		t.addExtent(e)
		switch {
		case !t.isUnlisted(e):
		case a.readsSubjects():
			overflow = cmp.Or(overflow, t.addFormer(e))
			t.topics[e.Topic].heap += e.AtZero
			a.report.note("%s has rows of %s that other filters than the mapping's have read. They count wherever one of its filters has their message.", t.name, e.Topic)
		default:
			a.report.addAbsent(source.Partition{Topic: e.Topic, Name: e.Partition})
		}
	})
	if err := cmp.Or(err, overflow); err != nil {
		return err
	}

	for _, p := range partitions {
		e, topic := t.extentOf(p.Partition), t.topics[p.Partition.Topic]
		topic.heap = max(topic.heap, e.AtZero)
	}
	return nil
}

// addExtent takes in one server's answer about one partition.
func (t *target) addExtent(more census.Extent) {
	t.unnamed += more.Unnamed

	e := t.extentOf(&source.Partition{Topic: more.Topic, Name: more.Partition})
	e.Rows += more.Rows
	e.AtZero += more.AtZero
	e.Last = max(e.Last, more.Last)
	if e.FirstAboveZero == 0 || 0 < more.FirstAboveZero && more.FirstAboveZero < e.FirstAboveZero {
		e.FirstAboveZero = more.FirstAboveZero
	}
}

// extentOf returns an empty extent, which is not kept, for a partition that was not surveyed.
func (t *target) extentOf(p *source.Partition) *partitionExtent {
	if topic := t.topics[p.Topic]; topic != nil && topic.partitions[p.Name] != nil {
		return topic.partitions[p.Name]
	}
	return &partitionExtent{}
}
