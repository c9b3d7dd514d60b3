package testserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// KafkaOffsetsTopic holds the groups' offsets. It has one partition, whose leader coordinates every group.
const KafkaOffsetsTopic = "__consumer_offsets"

// KafkaPartition says where a partition is.
type KafkaPartition struct {
	Leader           int32
	Replicas, InSync []int32
}

// Layout describes the topic's partitions in order. It fails unless the brokers that are up agree
// on them, and every leader and every replica in sync is up.
func (c *KafkaCluster) Layout(ctx context.Context, topic string) ([]KafkaPartition, error) {
	var agreed []KafkaPartition
	for _, node := range c.Nodes {
		if !node.IsUp() {
			continue
		}
		layout, err := node.layout(ctx, topic)
		if err != nil {
			return nil, err
		}
		if agreed != nil && !reflect.DeepEqual(layout, agreed) {
			return nil, fmt.Errorf("the brokers disagree on %s: %v and %v", topic, agreed, layout)
		}
		agreed = layout
	}

	isDown := func(id int32) bool { return id < 0 || !c.Nodes[id].IsUp() }
	for number, p := range agreed {
		if isDown(p.Leader) || slices.ContainsFunc(p.InSync, isDown) {
			return nil, fmt.Errorf("partition %d of %s still counts on a broker that is down: %+v", number, topic, p)
		}
	}
	if agreed == nil {
		return nil, errors.New("no broker is up")
	}
	return agreed, nil
}

func (n *KafkaNode) layout(ctx context.Context, topic string) ([]KafkaPartition, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	resp, err := askKafka[*kmsg.MetadataResponse](ctx, n.Kafka, req)
	if err != nil {
		return nil, err
	}
	if err := kerr.ErrorForCode(resp.Topics[0].ErrorCode); err != nil {
		return nil, fmt.Errorf("topic %s: %w", topic, err)
	}

	layout := make([]KafkaPartition, len(resp.Topics[0].Partitions))
	for _, p := range resp.Topics[0].Partitions {
		layout[p.Partition] = KafkaPartition{Leader: p.Leader, Replicas: p.Replicas, InSync: p.ISR}
	}
	return layout, nil
}

// Coordinator is the group's coordinator. It fails unless that is up.
func (c *KafkaCluster) Coordinator(ctx context.Context, group string) (*KafkaNode, error) {
	up := slices.IndexFunc(c.Nodes, (*KafkaNode).IsUp)
	if up < 0 {
		return nil, errors.New("no broker is up")
	}
	req := kmsg.NewPtrFindCoordinatorRequest()
	req.CoordinatorKeys = []string{group}
	resp, err := askKafka[*kmsg.FindCoordinatorResponse](ctx, c.Nodes[up].Kafka, req)
	if err != nil {
		return nil, err
	}

	found := resp.Coordinators[0]
	if err := kerr.ErrorForCode(found.ErrorCode); err != nil {
		return nil, fmt.Errorf("the coordinator of %s: %w", group, err)
	}
	if !c.Nodes[found.NodeID].IsUp() {
		return nil, fmt.Errorf("the coordinator of %s is still broker %d, which is down", group, found.NodeID)
	}
	return c.Nodes[found.NodeID], nil
}

// Committed asks the coordinator for the group's offsets, by partition. The group must read only one topic.
func (c *KafkaCluster) Committed(ctx context.Context, group string) (map[int32]int64, error) {
	coordinator, err := c.Coordinator(ctx, group)
	if err != nil {
		return nil, err
	}
	wanted := kmsg.NewOffsetFetchRequestGroup()
	wanted.Group = group
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Groups = append(req.Groups, wanted)
	resp, err := askKafka[*kmsg.OffsetFetchResponse](ctx, coordinator.Kafka, req)
	if err != nil {
		return nil, err
	}
	if err := kerr.ErrorForCode(resp.Groups[0].ErrorCode); err != nil {
		return nil, fmt.Errorf("the offsets of %s: %w", group, err)
	}

	offsets := map[int32]int64{}
	for _, topic := range resp.Groups[0].Topics {
		for _, p := range topic.Partitions {
			offsets[p.Partition] = p.Offset
		}
	}
	return offsets, nil
}

// Ends asks each partition's leader for the end of its log.
func (c *KafkaCluster) Ends(ctx context.Context, topic string) ([]int64, error) {
	layout, err := c.Layout(ctx, topic)
	if err != nil {
		return nil, err
	}
	byLeader := map[int32][]kmsg.ListOffsetsRequestTopicPartition{}
	for number, p := range layout {
		question := kmsg.NewListOffsetsRequestTopicPartition()
		question.Partition = int32(number)
		question.Timestamp = -1 // the end
		byLeader[p.Leader] = append(byLeader[p.Leader], question)
	}

	ends := make([]int64, len(layout))
	var failure error
	for leader, questions := range byLeader {
		req := kmsg.NewPtrListOffsetsRequest()
		req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: topic, Partitions: questions}}
		resp, err := askKafka[*kmsg.ListOffsetsResponse](ctx, c.Nodes[leader].Kafka, req)
		if err != nil {
			return nil, err
		}
		for _, p := range resp.Topics[0].Partitions {
			ends[p.Partition] = p.Offset
			failure = cmp.Or(failure, kerr.ErrorForCode(p.ErrorCode))
		}
	}
	return ends, failure
}
