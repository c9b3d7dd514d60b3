package kafka

import (
	"context"
	"fmt"
	"strconv"

	"chsink/source"
)

func (c *consumer) Locate(ctx context.Context, topic string, start source.Start) ([]source.Place, error) {
	layout, err := c.brokers.describeTopic(ctx, topic)
	if err != nil {
		return nil, err
	}
	leaders, logs := c.extentsAt(ctx, topic, layout, timeOf(start))

	var places []source.Place
	for _, p := range leaders {
		log := logs[p.partitionKey]
		if log.err != nil {
			return nil, log.err
		}
		partition := &source.Partition{Topic: topic, TopicID: layout.id.text(), Name: strconv.Itoa(int(p.number))}
		places = append(places, source.Place{Partition: partition, Position: source.Position(log.found)})
	}
	return places, nil
}

func (c *consumer) Confirmed(ctx context.Context, topic string) (map[string]source.Position, error) {
	stored, err := fetchOffsets(ctx, c.observer.access, c.cfg.Group)
	if err != nil {
		return nil, err
	}

	positions := map[string]source.Position{}
	for number, offset := range stored[topic] {
		if offset.Err != nil {
			return nil, fmt.Errorf("reading the offset of group %s on %s: %w", c.cfg.Group, partitionKey{topic, number}, offset.Err)
		}
		if offset.At >= 0 {
			positions[strconv.Itoa(int(number))] = source.Position(offset.At)
		}
	}
	return positions, nil
}
