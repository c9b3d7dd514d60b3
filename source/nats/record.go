package nats

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"

	"chsink/internal/checkpoint"
	"chsink/source"
)

// markedShare is a mark, with the share that it is for.
type markedShare struct {
	*share
	position source.Position
}

func (c *consumer) Confirm(ctx context.Context, marks []source.Mark) error {
	return c.Record(ctx, "", marks)
}

func (c *consumer) Record(ctx context.Context, intent string, marks []source.Mark) error {
	byTopic, err := c.sharesOf(marks)
	if intent != "" && len(byTopic) > 1 {
		return errors.New("an intent must stay within one topic")
	}
	for t, shares := range byTopic {
		err = errors.Join(err, t.store(ctx, intent, shares))
	}
	return err
}

func (c *consumer) sharesOf(marks []source.Mark) (map[*topic][]markedShare, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	byTopic := map[*topic][]markedShare{}
	for _, mark := range marks {
		s := c.shares[mark.Assignment]
		if s == nil {
			return nil, source.ErrRevoked
		}
		byTopic[s.topic] = append(byTopic[s.topic], markedShare{s, mark.Position})
	}
	return byTopic, nil
}

// store writes the checkpoint first. Only then may a stream that deletes what is acknowledged hear of it.
func (t *topic) store(ctx context.Context, intent string, shares []markedShare) error {
	if err := t.write(ctx, intent, shares); err != nil {
		return err
	}
	for _, s := range shares {
		s.acknowledge(ctx, s.position)
	}
	return nil
}

// acknowledge reports only a failure that lasts. After any other the messages come again, and are acknowledged then.
func (s *share) acknowledge(ctx context.Context, position source.Position) {
	due := s.receipts.confirm(int64(position))
	if len(due) == 0 {
		return
	}
	err := s.consumer.server.acknowledge(ctx, due)

	// The mutex keeps a report from outliving the share.
	s.topic.storing.Lock()
	defer s.topic.storing.Unlock()
	if !s.claim.HasEnded() && (err == nil || errors.Is(err, nats.ErrPermissionViolation)) {
		s.reportAcknowledgements(err)
	}
}

func (t *topic) write(ctx context.Context, intent string, shares []markedShare) error {
	var marks []checkpoint.Mark
	for _, s := range shares {
		marks = append(marks, s.markAt(s.position))
	}

	t.storing.Lock()
	defer t.storing.Unlock()
	if err := t.keeper.Write(ctx, intent, marks); err != nil {
		return err
	}
	for _, s := range shares {
		s.progress.confirm(int64(s.position))
		s.mu.Lock()
		s.batchOpen = intent != ""
		s.mu.Unlock()
	}
	return nil
}
