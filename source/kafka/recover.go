package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"chsink/source"
)

// This file has the locator's answers to a log that no longer leads to a partition's position.

// repeatCuts asks about the cuts to which the partitions' former owners got no consent.
func (l *locator) repeatCuts(ctx context.Context) {
	for _, p := range l.led(func(p *partition) bool { return p.phase == cutShort && !p.stopped.Load() }) {
		l.table.mu.Lock()
		from := p.next
		to, _ := cutIn(p.resetNote)
		l.table.mu.Unlock()

		l.rewind(ctx, p, from, to)
	}
}

// epochQuestion asks a new leader where the epoch ends that wrote the last message read.
type epochQuestion struct {
	place
	topicID   topicID
	lastEpoch int32
	next      int64
}

// validateEpochs has a new leader vouch for each position, and rewinds the partitions that were
// read beyond the point where its log parts from the old leader's.
func (l *locator) validateEpochs(ctx context.Context) {
	var questions []epochQuestion
	doubtful := l.led(func(p *partition) bool {
		if !p.announced() || p.stopped.Load() || !p.mayBeTruncated() {
			return false
		}
		questions = append(questions, epochQuestion{place{p.partitionKey, p.leader}, p.topicID, p.epochBefore(p.next), p.next})
		return true
	})
	if len(doubtful) == 0 {
		return
	}

	ends, err := l.askEpochEnds(ctx, questions)
	for i, p := range doubtful {
		end, answered := ends[p.partitionKey]
		if !answered {
			end.err = cmp.Or(err, errNoAnswer)
		}
		if end.err == nil && end.offset < 0 {
			end = l.findParting(ctx, questions[i])
		}
		if truncated := l.noteEpochEnd(p, questions[i], end); truncated {
			l.rewind(ctx, p, questions[i].next, end.offset)
		}
	}
	l.session.managerAlarm.ring()
}

// askEpochEnds returns the end of each question's epoch, which is negative if the leader has no
// record of that epoch. A service without this request is taken to have lost nothing.
func (l *locator) askEpochEnds(ctx context.Context, questions []epochQuestion) (map[partitionKey]listedOffset, error) {
	leader, err := l.brokers.lineTo(l.broker, locating)
	if err != nil {
		return nil, err
	}
	versions, err := versionsOf(ctx, leader)
	if err != nil {
		return nil, err
	}

	// Before version 3, only brokers were allowed to ask.
	ends := make(map[partitionKey]listedOffset, len(questions))
	if versions[kmsg.OffsetForLeaderEpoch] < 3 {
		for _, question := range questions {
			ends[question.partitionKey] = listedOffset{offset: question.next}
		}
		return ends, nil
	}

	resp, err := epochRequest(questions).RequestWith(ctx, leader)
	if err != nil {
		return nil, err
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			ends[partitionKey{topic.Topic, p.Partition}] = listedOffset{p.EndOffset, kerr.ErrorForCode(p.ErrorCode)}
		}
	}
	return ends, nil
}

func epochRequest(questions []epochQuestion) *kmsg.OffsetForLeaderEpochRequest {
	byTopic := map[string][]kmsg.OffsetForLeaderEpochRequestTopicPartition{}
	for _, q := range questions {
		p := kmsg.NewOffsetForLeaderEpochRequestTopicPartition()
		p.Partition = q.number
		p.CurrentLeaderEpoch = q.leader.epoch
		p.LeaderEpoch = q.lastEpoch
		byTopic[q.topic] = append(byTopic[q.topic], p)
	}

	req := kmsg.NewPtrOffsetForLeaderEpochRequest()
	for topic, partitions := range byTopic {
		req.Topics = append(req.Topics, kmsg.OffsetForLeaderEpochRequestTopic{Topic: topic, Partitions: partitions})
	}
	return req
}

// noteEpochEnd takes in a leader's answer, and reports whether the partition was read beyond it.
func (l *locator) noteEpochEnd(p *partition, asked epochQuestion, end listedOffset) (truncated bool) {
	l.table.mu.Lock()
	defer l.table.mu.Unlock()
	switch {
	case p.leader != asked.leader || p.next != asked.next:
		return false
	case end.err != nil:
		l.noteLocked(p, fmt.Errorf("asking broker %d for the leader epochs of %s: %w", l.broker, p.partitionKey, end.err))
		return false
	case end.offset < p.next:
		return true
	}

	l.noteLocked(p, nil)
	p.validatedEpoch = p.leader.epoch
	return false
}

// findParting stands in for a leader that has no record of an epoch. Two logs are the same up to
// any batch that one epoch has written to both, so it looks at the last message read. If that is
// not the same, nothing says where the logs part, and they are taken to part at the start.
func (l *locator) findParting(ctx context.Context, asked epochQuestion) listedOffset {
	log := l.brokers.findExtents(ctx, []place{asked.place}, at(logStart))[asked.partitionKey]
	if log.err != nil || log.found >= asked.next {
		return listedOffset{log.found, log.err} // retention has deleted all that is in doubt
	}

	last := fetchTarget{asked.partitionKey, asked.topicID, asked.leader.epoch, asked.next - 1, partitionBytes}
	answer, err := l.brokers.fetchOne(ctx, l.broker, last, longPoll)
	switch {
	case errors.Is(err, kerr.OffsetOutOfRange):
		return listedOffset{offset: log.found}
	case err != nil:
		return listedOffset{err: err}
	}

	var first kmsg.RecordBatch
	if first.ReadFrom(answer.RecordBatches) == nil && first.PartitionLeaderEpoch == asked.lastEpoch {
		return listedOffset{offset: asked.next}
	}
	return listedOffset{offset: log.found}
}

// mendOutOfRange moves positions that the log no longer has to its start, and never to its end.
func (l *locator) mendOutOfRange(ctx context.Context) {
	lost := l.led(func(p *partition) bool { return p.phase == outOfRange && !p.stopped.Load() })

	for p, log := range l.findExtents(ctx, lost, at(logStart)) {
		l.table.mu.Lock()
		next := p.next
		l.table.mu.Unlock()

		switch {
		case next < log.found:
			l.skip(p, next, log.found)
		case next > log.end:
			l.rewind(ctx, p, next, log.found)
		default:
			l.note(p, fmt.Errorf("broker %d refuses offset %d of %s, which it says that it has", l.broker, next, p.partitionKey))
		}

		l.table.mu.Lock()
		p.phase = suspended
		l.table.mu.Unlock()
		l.session.managerAlarm.ring()
	}
}

// skip passes over messages that retention has deleted.
func (l *locator) skip(p *partition, from, to int64) {
	p.delivering.Lock()
	defer p.delivering.Unlock()
	goOn := l.reportLostLocked(p, from, to)
	if !goOn {
		return
	}

	gap := &source.Chunk{Assignment: p.assignment, Start: source.Position(from), End: source.Position(to), Release: func() {}}
	l.session.receiver.Deliver(gap)

	l.table.mu.Lock()
	defer l.table.mu.Unlock()
	p.next = to
	p.epochs = nil
}

// reportLostLocked asks the receiver whether to read on from another position, unless the partition
// has moved on from the lost one. The caller holds p.delivering.
func (l *locator) reportLostLocked(p *partition, from, to int64) (goOn bool) {
	l.table.mu.Lock()
	moved := p.next != from
	p.fetchErr = nil
	l.table.mu.Unlock()
	return !moved && l.session.handover.askLocked(p, source.Position(from), source.Position(to))
}

// rewind goes back in a log that has been cut short. Positions only grow along
// an assignment, so it stores the new one and starts a new session.
func (l *locator) rewind(ctx context.Context, p *partition, from, to int64) {
	if err := l.session.committer.keepCutNote(ctx, p, from, to); err != nil {
		l.note(p, err)
		return
	}

	p.delivering.Lock()
	goOn := l.reportLostLocked(p, from, to)
	p.delivering.Unlock()
	if !goOn {
		return
	}

	l.session.handover.flush(ctx, l.table.all())
	l.table.mu.Lock()
	to = min(to, p.confirmed)
	p.forgetPosition()
	l.table.mu.Unlock()

	why := fmt.Errorf("%s no longer reaches offset %d; reading on from %d", p.partitionKey, from, to)
	if err := l.session.committer.commit(ctx, "", []commit{{Partition: p, Position: to}}); err != nil {
		why = fmt.Errorf("%s no longer reaches offset %d: %w", p.partitionKey, from, err)
	}
	l.session.giveUp(why)
}
