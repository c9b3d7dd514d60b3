package kafka

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// lastFetchByName is the last version of Fetch that names its topics. Later ones have only their ids.
const lastFetchByName = 12

// fetchTarget is one partition of a fetch request.
type fetchTarget struct {
	partitionKey
	topicID topicID
	epoch   int32
	offset  int64
}

func fetchRequest(targets []fetchTarget, maxBytes int, wait time.Duration) *kmsg.FetchRequest {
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
		p.PartitionMaxBytes = int32(max(maxBytes/len(targets), min(maxBytes, 1<<20)))
		topic := &req.Topics[len(req.Topics)-1]
		topic.Partitions = append(topic.Partitions, p)
	}
	return req
}

// fetchByName is a fetch for topics without ids. A broker that is being upgraded offers the later
// versions before its topics have them.
type fetchByName struct{ *kmsg.FetchRequest }

func (fetchByName) MaxVersion() int16 { return lastFetchByName }

// fetch sends a fetch to a broker. The errors of single partitions are left in the response.
func (d *directory) fetch(ctx context.Context, broker int32, use purpose, req *kmsg.FetchRequest) (*kmsg.FetchResponse, error) {
	to, err := d.lineTo(broker, use)
	if err != nil {
		return nil, err
	}

	var sent kmsg.Request = req
	if slices.ContainsFunc(req.Topics, func(t kmsg.FetchRequestTopic) bool { return !topicID(t.TopicID).known() }) {
		sent = fetchByName{req}
	}
	answer, err := to.Request(ctx, sent)
	if err != nil {
		return nil, err
	}
	resp := answer.(*kmsg.FetchResponse)
	return resp, kerr.ErrorForCode(resp.ErrorCode)
}
