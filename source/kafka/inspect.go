package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"chsink/source"
)

// extentsAt finds the offset of a time, and the last stable one, in every partition. The places are in order.
func (c *consumer) extentsAt(ctx context.Context, topic string, layout topicLayout, time int64) ([]place, map[partitionKey]extent) {
	places := layout.places(topic)
	slices.SortFunc(places, func(a, b place) int { return cmp.Compare(a.number, b.number) })
	return places, c.brokers.findExtents(ctx, places, at(time))
}

// Sample leaves out partitions that do not answer, unless no other has a message.
func (c *consumer) Sample(ctx context.Context, topic string, limit int, each func(*source.Chunk) error) error {
	layout, err := c.brokers.describeTopic(ctx, topic)
	if err != nil {
		return err
	}
	places, logs := c.extentsAt(ctx, topic, layout, logStart)

	var failure error
	var filled []partitionKey
	for _, p := range places {
		log := logs[p.partitionKey]
		failure = cmp.Or(failure, log.err)
		if log.err == nil && log.end > log.found {
			filled = append(filled, p.partitionKey)
		}
	}
	if len(filled) == 0 {
		return failure
	}

	for _, key := range filled[:min(len(filled), limit)] {
		// More than its share, as the last offset may be a transaction's marker.
		log := logs[key]
		start := max(log.found, log.end-int64(limit/len(filled))-2)
		p := &source.Partition{Topic: topic, TopicID: layout.id.text(), Name: strconv.Itoa(int(key.number))}
		if _, err := c.Reread(ctx, p, source.Position(start), source.Position(log.end), each); err != nil {
			return err
		}
	}
	return nil
}

func (c *consumer) Check(ctx context.Context, topic string) (int, error) {
	layout, err := c.brokers.describeTopic(ctx, topic)
	if err != nil {
		return 0, err
	}
	places, logs := c.extentsAt(ctx, topic, layout, logStart)
	for _, p := range places {
		if err := logs[p.partitionKey].err; err != nil {
			return 0, err
		}
	}

	// Describing a topic and reading it are separate permissions. Only a permitted fetch is throttled.
	first := partitionKey{topic, 0}
	_, err = c.brokers.fetchOne(ctx, layout.leaders[0].broker, fetchTarget{first, layout.id, noEpoch, logs[first].end, partitionBytes}, 0)
	if err != nil && !errors.Is(err, errThrottled) {
		return 0, fmt.Errorf("fetching %s: %w", first, err)
	}

	if _, err := fetchOffsets(ctx, c.observer.access, c.cfg.Group); err != nil {
		return 0, err
	}
	return len(places), nil
}
