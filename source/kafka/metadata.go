package kafka

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// topicID tells a topic from an earlier one of the same name. It is zero where the cluster has
// no ids, and a topic gains one when its cluster is upgraded.
type topicID [16]byte

func (id topicID) known() bool { return id != topicID{} }

// differsFrom reports whether two ids prove that their topics are not the same.
func (id topicID) differsFrom(other topicID) bool { return id.known() && other.known() && id != other }

// text spells the id as Kafka's tools do.
func (id topicID) text() string {
	if !id.known() {
		return ""
	}
	return base64.RawURLEncoding.EncodeToString(id[:])
}

// topicLayout is what the cluster says of a topic.
type topicLayout struct {
	id      topicID
	leaders map[int32]leader
	err     error
}

// saysWhetherItExists is false for an error that leaves that open, such as a missing permission.
func (l topicLayout) saysWhetherItExists() bool { return l.err == nil || errors.Is(l.err, errNoTopic) }

// places lists the topic's partitions with their leaders.
func (l topicLayout) places(topic string) []place {
	places := make([]place, 0, len(l.leaders))
	for number, leader := range l.leaders {
		places = append(places, place{partitionKey{topic, number}, leader})
	}
	return places
}

var (
	errNoTopic = errors.New("it does not exist; create it, or mend the mapping's topic")
	// errStarting stands for an answer that would also deny every topic.
	errStarting = errors.New("the broker is starting, and does not know its cluster yet")
)

// metadata asks any broker about the topics, or about all if they are nil.
func (d *directory) metadata(ctx context.Context, topics []kmsg.MetadataRequestTopic) (*kmsg.MetadataResponse, error) {
	resp, err := askAny(ctx, d, func(ctx context.Context, broker kmsg.Requestor) (*kmsg.MetadataResponse, error) {
		req := kmsg.NewPtrMetadataRequest()
		req.Topics = topics
		resp, err := req.RequestWith(ctx, broker)
		if err != nil {
			return nil, err
		}
		if resp.ErrorCode == 0 && len(resp.Brokers) == 0 {
			return nil, errStarting
		}
		return resp, kerr.ErrorForCode(resp.ErrorCode)
	})
	if err != nil {
		return nil, unreachable(err)
	}

	d.learn(resp.Brokers)
	return resp, nil
}

func (d *directory) describeTopics(ctx context.Context, names ...string) (map[string]topicLayout, error) {
	topics := make([]kmsg.MetadataRequestTopic, len(names))
	for i := range names {
		topics[i].Topic = &names[i]
	}
	resp, err := d.metadata(ctx, topics)
	if err != nil {
		return nil, err
	}

	// Before version 9, which is Kafka 2.4, epochs are stale during a reassignment.
	hasEpochs := resp.Version >= 9
	layouts := make(map[string]topicLayout, len(names))
	for _, topic := range resp.Topics {
		err := kerr.ErrorForCode(topic.ErrorCode)
		if topic.Topic == nil || errors.Is(err, kerr.UnknownTopicOrPartition) {
			continue
		}
		layout := topicLayout{id: topic.TopicID, leaders: map[int32]leader{}}
		if err != nil {
			layout.err = fmt.Errorf("topic %s: %w", *topic.Topic, err)
		}
		for _, p := range topic.Partitions {
			l := leader{broker: p.Leader, epoch: noEpoch}
			if hasEpochs {
				l.epoch = p.LeaderEpoch
			}
			layout.leaders[p.Partition] = l
		}
		layouts[*topic.Topic] = layout
	}

	for _, name := range names {
		if _, found := layouts[name]; !found {
			layouts[name] = topicLayout{err: fmt.Errorf("topic %s: %w", name, errNoTopic)}
		}
	}
	return layouts, nil
}

func (d *directory) describeTopic(ctx context.Context, name string) (topicLayout, error) {
	layouts, err := d.describeTopics(ctx, name)
	if err != nil {
		return topicLayout{}, err
	}
	return layouts[name], layouts[name].err
}
