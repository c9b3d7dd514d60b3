package nats

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"chsink/internal/dev/testenv"
	"chsink/source"
)

func header(name, value string) source.Header {
	return source.Header{Name: []byte(name), Value: []byte(value)}
}

func TestDeadLettersCannotSteerTheirStream(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{AllowRollup: true})
	i := s.open(s.reading("a"))
	letter := &source.Message{Partition: &source.Partition{Topic: s.name}, Key: []byte("orders.eu"), Value: []byte("bad"), Headers: []source.Header{
		header("Nats-Msg-Id", "7"), header("Nats-Rollup", "all"), header("Nats-Expected-Stream", "other"), header("Nats-TTL", "1s"),
		header("reason", "one\r\nNats-Rollup: all"),
	}}
	for range 2 {
		testenv.Check(t, i.Publish(t.Context(), s.subject("dead"), letter))
	}

	for sequence := range uint64(2) {
		stored, err := s.js.Stream(s.name).GetMsg(t.Context(), sequence+1)
		testenv.Check(t, err)
		if got := fmt.Sprintf("%s %v", stored.Data, stored.Header); got != "bad map[reason:[one  Nats-Rollup: all] sink_key:[orders.eu]]" {
			t.Errorf("got %s", got)
		}
	}

	s.deleteStream()
	expectError(t, i.Publish(t.Context(), s.subject("dead"), letter), "nats stream add")
}

func TestDeadLettersThatCanNeverBeSentAreUnfit(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{MaxMsgSize: 200_000})
	i := s.open(s.reading("a.>"))
	for name, test := range map[string]struct {
		subject string
		letter  source.Message
	}{
		"too large for the stream": {"dead", source.Message{Value: make([]byte, 200_001)}},
		"too large for the server": {"dead", source.Message{Value: make([]byte, 1<<20+1)}},
		"large headers":            {"dead", source.Message{Headers: []source.Header{header("a", strings.Repeat("x", 70_000))}}},
		"an impossible header":     {"dead", source.Message{Headers: []source.Header{header("a\r\nb", "x")}}},
		"a loop":                   {"a.dead", source.Message{Partition: &source.Partition{Topic: s.name}}},
	} {
		if err := i.Publish(t.Context(), s.subject(test.subject), &test.letter); !errors.Is(err, source.ErrUnfit) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	s.awaitStored(0)
}

func TestSubjectsThatWouldLoseDeadLettersAreRefused(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{Retention: jetstream.InterestPolicy})
	silent := sceneOn(t, s.js, servers.Name(), jetstream.StreamConfig{NoAck: true})
	i := s.open()
	for subject, want := range map[string]string{
		s.subject("dead"):      "interest retention and no consumer",
		silent.subject("dead"): "nats stream edit " + silent.name + " --ack",
		s.subject("*"):         "without * or >",
		"nowhere." + s.name:    "nats stream add dead_letters --subjects nowhere." + s.name,
	} {
		expectError(t, i.CheckPublish(t.Context(), subject), want)
	}
}
