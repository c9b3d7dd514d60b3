package kafka

import (
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"chsink/internal/fence"
)

// commitResponse answers for partitions 0, 1 and so on of one topic, which it names as its version does.
func commitResponse(version int16, id [16]byte, errs []*kerr.Error) *kmsg.OffsetCommitResponse {
	topic := kmsg.OffsetCommitResponseTopic{Topic: "t"}
	if version >= 10 {
		topic = kmsg.OffsetCommitResponseTopic{TopicID: id}
	}
	for number, err := range errs {
		answer := kmsg.OffsetCommitResponseTopicPartition{Partition: int32(number)}
		if err != nil {
			answer.ErrorCode = err.Code
		}
		topic.Partitions = append(topic.Partitions, answer)
	}
	return &kmsg.OffsetCommitResponse{Version: version, Topics: []kmsg.OffsetCommitResponseTopic{topic}}
}

func kindOf(err error) string {
	if _, ok := errors.AsType[fence.UnknownOutcome](err); ok {
		return "unknown"
	}
	if _, ok := errors.AsType[fence.Rebalancing](err); ok {
		return "rebalancing"
	}
	if err != nil {
		return "refused"
	}
	return "done"
}

func TestCommitResponseTellsStoredFromRefusedAndUnknown(t *testing.T) {
	id := [16]byte{1}
	request := &kmsg.OffsetCommitRequest{Topics: []kmsg.OffsetCommitRequestTopic{{Topic: "t", TopicID: id}}}
	var commits []commit
	for number := range int32(2) {
		commits = append(commits, commit{Partition: &partition{partitionKey: partitionKey{"t", number}}})
	}

	for _, c := range []struct {
		answers []*kerr.Error
		want    string
	}{
		{[]*kerr.Error{nil, nil}, "done [0 1]"},
		{[]*kerr.Error{nil}, "unknown [0]"},
		{[]*kerr.Error{kerr.TopicAuthorizationFailed, nil}, "refused [1]"},
		{[]*kerr.Error{kerr.UnknownMemberID, kerr.UnknownMemberID}, "refused []"},
		{[]*kerr.Error{kerr.RebalanceInProgress, kerr.RebalanceInProgress}, "rebalancing []"},
		{[]*kerr.Error{kerr.IllegalGeneration, kerr.IllegalGeneration}, "rebalancing []"},
		{[]*kerr.Error{kerr.NotCoordinator, kerr.NotCoordinator}, "unknown []"},
		{[]*kerr.Error{kerr.RequestTimedOut, kerr.IllegalGeneration}, "unknown []"},
		{[]*kerr.Error{kerr.IllegalGeneration, kerr.RequestTimedOut}, "unknown []"},
	} {
		for _, version := range []int16{9, 10} {
			stored, err := readCommitResponse(request, commitResponse(version, id, c.answers), commits)
			var numbers []int32
			for _, offset := range stored {
				numbers = append(numbers, offset.Partition.number)
			}
			if got := fmt.Sprint(kindOf(err), " ", numbers); got != c.want {
				t.Errorf("version %d, %v: got %s, want %s", version, c.answers, got, c.want)
			}
		}
	}
}
