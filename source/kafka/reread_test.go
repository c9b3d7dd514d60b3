package kafka

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"chsink/internal/dev/testenv"
	"chsink/source"
)

var firstPartition = source.Partition{Topic: rigTopic, Name: "0"}

func rereadValues(t *testing.T, r *reader, p *source.Partition, start, end source.Position) (values []string) {
	t.Helper()
	deleted, err := r.Reread(t.Context(), p, start, end, func(c *source.Chunk) error {
		defer c.Release()
		for _, m := range c.Messages {
			values = append(values, fmt.Sprintf("%.1s", m.Value))
		}
		return nil
	})
	if err != nil || deleted != 0 {
		t.Fatalf("reading again: %d deleted, %v", deleted, err)
	}
	return values
}

// answerForPartition is a fetch response without data.
func answerForPartition(req *kmsg.FetchRequest, code int16) *kmsg.FetchResponse {
	return &kmsg.FetchResponse{Version: req.Version, Topics: []kmsg.FetchResponseTopic{{
		Topic: req.Topics[0].Topic, TopicID: req.Topics[0].TopicID, Partitions: []kmsg.FetchResponseTopicPartition{{ErrorCode: code}},
	}}}
}

func TestRereadKeepsItsProgress(t *testing.T) {
	for name, setback := range map[string]func(req *kmsg.FetchRequest, count int32) kmsg.Response{
		"a quota": func(req *kmsg.FetchRequest, count int32) kmsg.Response {
			if count%3 == 0 {
				return nil
			}
			return &kmsg.FetchResponse{Version: req.Version, ThrottleMillis: 20}
		},
		"remote storage that needs a long wait": func(req *kmsg.FetchRequest, _ int32) kmsg.Response {
			if req.MaxWaitMillis >= 2000 {
				return nil
			}
			return answerForPartition(req, 0)
		},
		"elections": func(req *kmsg.FetchRequest, count int32) kmsg.Response {
			if count%2 == 1 {
				return nil
			}
			return answerForPartition(req, kerr.NotLeaderForPartition.Code)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, 1)
			for _, letter := range []string{"a", "b", "c"} {
				r.admin.Produce(rigTopic, 0, letter+string(incompressible(700<<10))) // one for each fetch
			}
			var fetches atomic.Int32
			answer(r, kmsg.Fetch, func(req *kmsg.FetchRequest) kmsg.Response { return setback(req, fetches.Add(1)) })

			p := firstPartition
			p.TopicID = topicIDOf(r)
			if got := rereadValues(t, r.open(source.Start{}), &p, 0, 3); fmt.Sprint(got) != "[a b c]" || fetches.Load() <= 3 {
				t.Errorf("got %q in %d fetches", got, fetches.Load())
			}
		})
	}
}

func TestRereadDoesNotRepeatARefusal(t *testing.T) {
	r := newRig(t, 1, 1)
	var fetches atomic.Int32
	answer(r, kmsg.Fetch, func(req *kmsg.FetchRequest) kmsg.Response {
		fetches.Add(1)
		return answerForPartition(req, kerr.TopicAuthorizationFailed.Code)
	})

	p := firstPartition
	_, err := r.open(source.Start{}).Reread(t.Context(), &p, 0, 1, nil)
	if err == nil || !strings.Contains(err.Error(), "TOPIC_AUTHORIZATION_FAILED") || fetches.Load() != 1 {
		t.Errorf("got %v after %d fetches", err, fetches.Load())
	}
}

func TestCheckPassesUnderAQuota(t *testing.T) {
	r := newRig(t, 1, 1)
	answer(r, kmsg.Fetch, func(req *kmsg.FetchRequest) kmsg.Response {
		return &kmsg.FetchResponse{Version: req.Version, ThrottleMillis: 20}
	})
	_, err := r.open(source.Start{}).source.Check(t.Context(), rigTopic)
	testenv.Check(t, err)
}

func topicIDOf(r *rig) string {
	id := r.cluster.TopicInfo(rigTopic).TopicID
	return base64.RawURLEncoding.EncodeToString(id[:])
}

func incompressible(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it never fails
	return data
}
