package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"chsink/source"
)

// The times that ListOffsets takes for the two ends of a log.
const (
	logEnd   = -1
	logStart = -2
)

const readCommitted = 1

var errNoAnswer = errors.New("the broker's answer lacks the partition")

// timeOf is what ListOffsets takes for a start.
func timeOf(start source.Start) int64 {
	switch {
	case start.Latest:
		return logEnd
	case start.Time.IsZero():
		return logStart
	}
	return max(start.Time.UnixMilli(), 0)
}

// place is a partition and the leader to ask about it.
type place struct {
	partitionKey
	leader leader
}

// extent is what a leader has said of its log, unless there is an error.
type extent struct {
	// found is the first offset at or after the time that was asked for, or else the end.
	found int64
	// end is the last stable offset.
	end int64
	err error
}

// findExtents asks the leaders side by side, and returns an extent for each place. timeFor gives
// the time to look up in a partition, in milliseconds or as logStart or logEnd.
func (d *directory) findExtents(ctx context.Context, places []place, timeFor func(partitionKey) int64) map[partitionKey]extent {
	byBroker := map[int32][]place{}
	for _, p := range places {
		byBroker[p.leader.broker] = append(byBroker[p.leader.broker], p)
	}

	var mu sync.Mutex
	var asking sync.WaitGroup
	extents := make(map[partitionKey]extent, len(places))
	for broker, led := range byBroker {
		asking.Go(func() {
			answers := d.findExtentsOn(ctx, broker, led, timeFor)
			mu.Lock()
			defer mu.Unlock()
			for key, answer := range answers {
				if answer.err != nil {
					answer.err = fmt.Errorf("listing the offsets of %s on broker %d: %w", key, broker, answer.err)
				}
				extents[key] = answer
			}
		})
	}
	asking.Wait()
	return extents
}

// at asks for the same time in every partition.
func at(time int64) func(partitionKey) int64 { return func(partitionKey) int64 { return time } }

// findExtentsOn asks for the ends first, so that a message which arrives between the two answers
// is not passed over by a partition that had none after the time.
func (d *directory) findExtentsOn(ctx context.Context, broker int32, places []place, timeFor func(partitionKey) int64) map[partitionKey]extent {
	ends := d.listOffsets(ctx, broker, places, at(logEnd))
	extents := make(map[partitionKey]extent, len(places))
	var further []place
	for _, p := range places {
		end := ends[p.partitionKey]
		if end.err == nil && end.offset < 0 {
			end.err = kerr.OffsetNotAvailable
		}
		extents[p.partitionKey] = extent{found: end.offset, end: end.offset, err: end.err}
		if end.err == nil && timeFor(p.partitionKey) != logEnd {
			further = append(further, p)
		}
	}

	for key, found := range d.listOffsets(ctx, broker, further, timeFor) {
		e := extents[key]
		e.err = found.err
		if found.offset >= 0 {
			e.found = found.offset
		} else if timeFor(key) == logStart {
			e.err = cmp.Or[error](e.err, kerr.OffsetNotAvailable)
		}
		extents[key] = e
	}
	return extents
}

// listedOffset is negative if no message is as late as the time that was asked for.
type listedOffset struct {
	offset int64
	err    error
}

// listOffsets makes one request, and returns an answer for each place.
func (d *directory) listOffsets(ctx context.Context, broker int32, places []place, timeFor func(partitionKey) int64) map[partitionKey]listedOffset {
	if len(places) == 0 {
		return nil
	}
	var resp *kmsg.ListOffsetsResponse
	leader, err := d.lineTo(broker, locating)
	if err == nil {
		resp, err = listOffsetsRequest(places, timeFor).RequestWith(ctx, leader)
	}

	answers := make(map[partitionKey]listedOffset, len(places))
	for _, p := range places {
		answers[p.partitionKey] = listedOffset{err: cmp.Or(err, errNoAnswer)}
	}
	if err != nil {
		return answers
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			answers[partitionKey{topic.Topic, p.Partition}] = listedOffset{p.Offset, kerr.ErrorForCode(p.ErrorCode)}
		}
	}
	return answers
}

func listOffsetsRequest(places []place, timeFor func(partitionKey) int64) *kmsg.ListOffsetsRequest {
	byTopic := map[string][]kmsg.ListOffsetsRequestTopicPartition{}
	for _, p := range places {
		question := kmsg.NewListOffsetsRequestTopicPartition()
		question.Partition = p.number
		question.CurrentLeaderEpoch = p.leader.epoch // a deposed leader then refuses to answer
		question.Timestamp = timeFor(p.partitionKey)
		byTopic[p.topic] = append(byTopic[p.topic], question)
	}

	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel = readCommitted
	for topic, partitions := range byTopic {
		req.Topics = append(req.Topics, kmsg.ListOffsetsRequestTopic{Topic: topic, Partitions: partitions})
	}
	return req
}
