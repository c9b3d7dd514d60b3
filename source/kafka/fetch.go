package kafka

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// lastFetchByName is the last version of Fetch that names its topics. Later ones have only their ids.
	lastFetchByName = 12
	// partitionBytes is what a fetch usually asks of one partition. Producers' batches fit it by default.
	partitionBytes = 1 << 20
)

// fetchTarget is one partition of a fetch request.
type fetchTarget struct {
	partitionKey
	topicID topicID
	epoch   int32
	offset  int64
	// maxBytes does not bind the first batch of a response, which always comes whole.
	maxBytes int
}

func (t fetchTarget) lacksID() bool { return !t.topicID.known() }

// fetchRequest is a Fetch that is ready to be sent.
type fetchRequest struct {
	*kmsg.FetchRequest
	// byName is for topics without ids. A broker that is being upgraded offers the later
	// versions before its topics have them.
	byName bool
}

func newFetchRequest(targets []fetchTarget, maxBytes int, wait time.Duration) fetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.IsolationLevel = readCommitted
	req.MinBytes = 1
	req.MaxBytes = int32(maxBytes)
	req.MaxWaitMillis = int32(wait.Milliseconds())

	for _, t := range targets {
		// The broker serves partitions in order, so a topic may have to appear twice.
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != t.topic {
			req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: t.topic, TopicID: t.topicID})
		}

		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition = t.number
		p.CurrentLeaderEpoch = t.epoch
		p.FetchOffset = t.offset
		p.PartitionMaxBytes = int32(t.maxBytes)
		topic := &req.Topics[len(req.Topics)-1]
		topic.Partitions = append(topic.Partitions, p)
	}
	return fetchRequest{req, slices.ContainsFunc(targets, fetchTarget.lacksID)}
}

// fetchByName keeps a Fetch to the versions that name their topics.
type fetchByName struct{ *kmsg.FetchRequest }

func (fetchByName) MaxVersion() int16 { return lastFetchByName }

// fetch sends a fetch to a broker. The errors of single partitions are left in the response.
func (d *directory) fetch(ctx context.Context, broker int32, use purpose, req fetchRequest) (*kmsg.FetchResponse, error) {
	to, err := d.lineTo(broker, use)
	if err != nil {
		return nil, err
	}
	return to.fetch(ctx, req)
}

// fetchLeased sends a fetcher's request. An oversized response comes with a lease, which the caller releases.
func (d *directory) fetchLeased(ctx context.Context, broker int32, req fetchRequest) (*kmsg.FetchResponse, *lease, error) {
	to, err := d.lineTo(broker, fetching)
	if err != nil {
		return nil, nil, err
	}

	awaited := to.node.inlet.expect(ctx, int(req.MaxBytes))
	resp, err := to.fetch(ctx, req)
	held := awaited.lease.Swap(nil)
	if err != nil {
		held.release()
		return resp, nil, err
	}
	return resp, held, nil
}

func (l line) fetch(ctx context.Context, req fetchRequest) (*kmsg.FetchResponse, error) {
	var sent kmsg.Request = req.FetchRequest
	if req.byName {
		sent = fetchByName{req.FetchRequest}
	}
	answer, err := l.Request(ctx, sent)
	if err != nil {
		return nil, err
	}
	resp := answer.(*kmsg.FetchResponse)
	return resp, kerr.ErrorForCode(resp.ErrorCode)
}

// isThrottled reports whether a quota has had the broker answer without looking at any partition.
func isThrottled(resp *kmsg.FetchResponse) bool {
	return resp.ThrottleMillis > 0 && len(resp.Topics) == 0
}
