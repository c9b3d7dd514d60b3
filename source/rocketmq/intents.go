package rocketmq

import (
	"context"
	"errors"
	"fmt"

	"chsink/internal/checkpoint"
	"chsink/source"
)

// markedQueue is a mark, with all that belonged to its assignment when it was looked up.
type markedQueue struct {
	*queue
	source.Mark
	claim *checkpoint.Claim
	last  landmark
}

func (c *consumer) queuesOf(marks []source.Mark) ([]markedQueue, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var queues []markedQueue
	for _, mark := range marks {
		q := c.assigned[mark.Assignment]
		if q == nil {
			return nil, source.ErrRevoked
		}
		queues = append(queues, markedQueue{q, mark, q.claim, q.last})
	}
	return queues, nil
}

func (c *consumer) Record(ctx context.Context, intent string, marks []source.Mark) error {
	queues, err := c.queuesOf(marks)
	if err != nil || len(queues) == 0 {
		return err
	}
	for _, q := range queues {
		if q.broker != queues[0].broker || q.Topic != queues[0].Topic {
			return errors.New("an intent must stay within one topic and one IntentStore")
		}
		if q.claim == nil && !c.broadcasting() {
			return fmt.Errorf("topic %s is not read with ExactlyOnce, so it has no place for an intent", q.Topic)
		}
	}

	if c.broadcasting() {
		return c.recordInFile(intent, queues)
	}
	if err := c.writeCheckpoint(ctx, intent, queues); err != nil {
		return err
	}
	c.noteRecorded(queues)
	return nil
}

// recordInFile needs no fence, as the file is locked. If it fails the file may have the intent, but
// nothing is sent until a later write has replaced the whole file.
func (c *consumer) recordInFile(intent string, queues []markedQueue) error {
	b := queues[0].broker
	b.committing.Lock()
	defer b.committing.Unlock()

	offsets := map[queueKey]int64{}
	c.mu.Lock()
	for _, q := range queues {
		if c.assigned[q.Assignment] != nil && !q.superseded {
			offsets[q.queueKey] = int64(q.Position)
		}
	}
	c.mu.Unlock()
	if len(offsets) < len(queues) {
		return source.ErrRevoked
	}

	if err := c.file.record(intent, offsets); err != nil {
		return err
	}
	c.noteRecorded(queues)
	return nil
}

// noteRecorded takes the starts of a batch as written. They have moved if the intent has confirmed the last batch.
func (c *consumer) noteRecorded(queues []markedQueue) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, q := range queues {
		if c.assigned[q.Assignment] == nil {
			continue
		}
		q.batchOpen = true
		q.written = int64(q.Position)
		if c.broadcasting() {
			q.stored = q.written
		}
		if q.owesLocked() {
			q.broker.wake.send()
		}
	}
}

// confirmInCheckpoints stores the marks of those queues that have a checkpoint.
func (c *consumer) confirmInCheckpoints(ctx context.Context, marks []source.Mark) error {
	queues, err := c.queuesOf(marks)
	parts := map[topicOnBroker][]markedQueue{}
	for _, q := range queues {
		if q.claim != nil {
			part := topicOnBroker{q.Topic, q.Broker}
			parts[part] = append(parts[part], q)
		}
	}
	for _, part := range parts {
		err = errors.Join(err, c.writeCheckpoint(ctx, "", part))
	}
	return err
}

// writeCheckpoint gives the queues up if their broker fails, so that their batch does not hold up
// those of other brokers. Whoever takes them next replays it, if it has an intent.
func (c *consumer) writeCheckpoint(ctx context.Context, intent string, queues []markedQueue) error {
	err := c.tryCheckpoint(ctx, intent, queues)
	if err == nil {
		return nil
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, q := range queues {
		if !errors.Is(err, source.ErrRevoked) {
			q.claim.End()
		}
		if q.claim.HasEnded() && c.assigned[q.Assignment] != nil && !q.superseded { // a move claims it anew
			q.mustYield = true
			q.broker.wake.send()
		}
	}
	return c.explainLog(queues[0].Broker, err)
}

// tryCheckpoint does not wait for a broker in vain.
func (c *consumer) tryCheckpoint(ctx context.Context, intent string, queues []markedQueue) error {
	var marks []checkpoint.Mark
	for _, q := range queues {
		if q.claim.HasEnded() {
			return source.ErrRevoked
		}
		marks = append(marks, checkpoint.Mark{Claim: q.claim, Position: q.Position, Note: q.last.note()})
	}

	if b := queues[0].broker; !b.up.Load() && c.othersAreUp(b) {
		return fmt.Errorf("broker %s is away", b.name)
	}
	return c.keeperOf(queues[0].queueKey).Write(ctx, intent, marks)
}
