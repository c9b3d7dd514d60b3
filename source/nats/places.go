package nats

import (
	"context"
	"fmt"
	"slices"
	"time"

	"chsink/source"
	"chsink/source/internal/pace"
	"chsink/source/internal/problems"
)

// locate finds the position that a start stands for, which is the same for all filters.
func (s stream) locate(ctx context.Context, info streamInfo, at source.Start) (int64, error) {
	switch {
	case at.Latest:
		return info.end(), nil
	case at.Time.IsZero():
		return info.first(), nil
	}
	return s.firstStoredFrom(ctx, info, at.Time)
}

func (c *consumer) Locate(ctx context.Context, topic string, at source.Start) ([]source.Place, error) {
	v, err := c.viewOf(ctx, topic)
	if err != nil {
		return nil, err
	}
	if !v.info.keepsMessages() {
		return nil, fmt.Errorf("stream %s has %s retention and deletes what has been read, so a range of it cannot be read again", v.stream.name, retentionOf(v.info))
	}
	position, err := v.stream.locate(ctx, v.info, at)
	if err != nil {
		return nil, err
	}

	var places []source.Place
	for _, filter := range v.filters {
		places = append(places, source.Place{Partition: v.partition(filter), Position: source.Position(position)})
	}
	return places, nil
}

// Confirmed leaves out the positions on an earlier stream of the name.
func (c *consumer) Confirmed(ctx context.Context, topic string) (map[string]source.Position, error) {
	v, err := c.viewOf(ctx, topic)
	if err != nil {
		return nil, err
	}
	state, err := v.topic.keeper.Read(ctx)
	if err != nil {
		return nil, err
	}

	positions := map[string]source.Position{}
	for _, entry := range state.Entries {
		if v.info.continues(state.TopicID) {
			positions[entry.Partition] = entry.Position
		}
	}
	return positions, nil
}

func (c *consumer) Members(ctx context.Context) (self string, all []string, err error) {
	for _, t := range c.topics {
		state, err := t.keeper.Read(ctx)
		if err != nil {
			return "", nil, err
		}
		for _, member := range state.Members {
			all = append(all, member.ID)
		}
	}
	slices.Sort(all)
	return c.id, slices.Compact(all), nil
}

func (c *consumer) Seek(ctx context.Context, assignments []*source.Assignment, to source.Target) (positions []source.Position, err error) {
	var shares []*share
	targets := map[*topic]source.Position{}
	for _, a := range assignments {
		s, err := c.movableShare(a)
		if err != nil {
			return nil, err
		}
		if _, isKnown := targets[s.topic]; !isKnown {
			if targets[s.topic], err = c.locateTarget(ctx, s.topic, to); err != nil {
				return nil, err
			}
		}
		shares = append(shares, s)
		positions = append(positions, targets[s.topic])
	}

	for i, s := range shares {
		s.beginMove(move{position: positions[i]})
	}
	for _, s := range shares {
		if err := s.awaitMove(ctx); err != nil {
			return nil, err
		}
	}

	// Waiting for the new assignments lets the next command see them.
	for began := time.Now(); len(c.Pending()) > 0 && time.Since(began) < requestTimeout && ctx.Err() == nil; {
		pace.Wait(ctx, quickHeartbeat)
	}
	return positions, nil
}

func (c *consumer) movableShare(a *source.Assignment) (*share, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.shares[a]
	if s == nil {
		return nil, source.ErrRevoked
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.batchOpen {
		return nil, problems.OpenBatch(s.String())
	}
	return s, nil
}

func (c *consumer) locateTarget(ctx context.Context, t *topic, to source.Target) (source.Position, error) {
	from := stream{c.server, t.Name}
	info, err := from.info(ctx)
	if err != nil {
		return 0, err
	}
	if to.Offset != nil {
		return source.Position(min(max(*to.Offset, info.first()), info.end())), nil
	}
	position, err := from.locate(ctx, info, to.Start)
	return source.Position(position), err
}

func (s *share) awaitMove(ctx context.Context) error {
	select {
	case <-s.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.moveErr
}

// Origin is the position before the first message that a stream can have.
func (*consumer) Origin() source.Position { return 1 }
