package rocketmq

import (
	"context"

	"chsink/source"
)

func (c *consumer) Locate(ctx context.Context, topic string, start source.Start) ([]source.Place, error) {
	r, err := c.cluster.route(ctx, topic, nil)
	if err != nil {
		return nil, err
	}
	queues := r.queues(topic)
	offsets, err := askQueues(ctx, queues, func(ctx context.Context, key queueKey) (int64, error) { return c.locate(ctx, key, start) })
	if err != nil {
		return nil, err
	}

	var places []source.Place
	for _, key := range queues {
		places = append(places, source.Place{Partition: key.partition(), Position: source.Position(offsets[key])})
	}
	return places, nil
}

func (c *consumer) Confirmed(ctx context.Context, topic string) (map[string]source.Position, error) {
	r, err := c.cluster.route(ctx, topic, nil)
	if err != nil {
		return nil, err
	}
	var store offsetStore = groupPositions{c.groupOffsets, c}
	if c.broadcasting() {
		// The file is replaced as a whole, so it can be read beside the instance that has locked it.
		file := offsetFileOf(c.cfg.OffsetDir, c.cfg.Group)
		if err := file.read(); err != nil {
			return nil, err
		}
		store = file
	}

	positions := map[string]source.Position{}
	for _, broker := range r.brokers() {
		offsets, err := store.load(ctx, r.queuesOn(topic, broker))
		if err != nil {
			return nil, err
		}
		for key, offset := range offsets {
			positions[key.name()] = source.Position(offset)
		}
	}
	return positions, nil
}
