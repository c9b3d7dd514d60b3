package kafka

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"chsink/internal/dev/testenv"
	"chsink/source"
)

// These tests are about services that speak Kafka's protocol and offer less than Kafka.

func TestDeadLettersGoUncompressedWhereCompressionIsRefused(t *testing.T) {
	r := newRig(t, 1, 1)
	answer(r, kmsg.Produce, func(req *kmsg.ProduceRequest) kmsg.Response {
		var batch kmsg.RecordBatch
		if err := batch.ReadFrom(req.Topics[0].Partitions[0].Records); err != nil || batch.Attributes&7 == 0 {
			return nil
		}
		return &kmsg.ProduceResponse{Version: req.Version, Topics: []kmsg.ProduceResponseTopic{{
			Topic: req.Topics[0].Topic, TopicID: req.Topics[0].TopicID,
			Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: kerr.UnsupportedForMessageFormat.Code}},
		}}}
	})

	reader := r.open(source.Start{}).run()
	value := strings.Repeat("x", 1000)
	testenv.Check(t, reader.source.(source.Publisher).Publish(t.Context(), rigTopic, &source.Message{Value: []byte(value)}))
	reader.awaitValues(value)
}

func TestIntentIsStoredOnlyWhereItComesBack(t *testing.T) {
	for name, c := range map[string]struct {
		kept int
		want error
	}{
		"dropped":   {kept: 0, want: source.ErrIntentNotKept},
		"cut short": {kept: 50, want: source.ErrIntentTooLong},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, 2)
			answer(r, kmsg.OffsetCommit, func(req *kmsg.OffsetCommitRequest) kmsg.Response {
				for i, p := range req.Topics[0].Partitions {
					kept := (*p.Metadata)[:min(len(*p.Metadata), c.kept)]
					req.Topics[0].Partitions[i].Metadata = &kept
				}
				return nil
			})
			reader := r.open(source.Start{}).run()
			reader.awaitAssignments(2)

			// A short intent that comes back says nothing about a longer one.
			if c.kept > 0 {
				testenv.Check(t, reader.Record(t.Context(), "short", reader.marks()))
				reader.confirm()
			}
			if err := reader.Record(t.Context(), "chsink:1:"+strings.Repeat("x", 100), reader.marks()); !errors.Is(err, c.want) {
				t.Errorf("got %v, want %v", err, c.want)
			}

			reader.stop()
			next := r.open(source.Start{}).run()
			next.awaitAssignments(2)
			for _, mark := range next.marks() {
				if mark.Assignment.Intent != "" {
					t.Errorf("the next owner finds the intent %q", mark.Assignment.Intent)
				}
			}
		})
	}
}

func TestMetadataIsTriedOnceForEachLength(t *testing.T) {
	r := newRig(t, 1, 1)
	reader := r.open(source.Start{}).run()
	reader.awaitAssignments(1)
	var commits atomic.Int32
	answer(r, kmsg.OffsetCommit, func(*kmsg.OffsetCommitRequest) kmsg.Response {
		commits.Add(1)
		return nil
	})

	for _, step := range []struct {
		intent  string
		commits int32
	}{{"a long intent", 3}, {"another, too", 2}, {"short", 2}, {"the longest of them all", 3}} {
		commits.Store(0)
		testenv.Check(t, reader.Record(t.Context(), step.intent, reader.marks()))
		reader.confirm()
		if commits.Load() != step.commits {
			t.Errorf("the batch of %q took %d commits, want %d", step.intent, commits.Load(), step.commits)
		}
	}
}
