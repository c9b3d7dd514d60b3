package nats

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"chsink/internal/dev/testenv"
	"chsink/source"
)

// expectAdvice wants one advice with the text, and no other warning.
func expectAdvice(t *testing.T, advice []source.Advice, verdict source.Verdict, text string) {
	t.Helper()
	isWanted := func(a source.Advice) bool { return a.Verdict == verdict && strings.Contains(a.Text, text) }
	isOtherWarning := func(a source.Advice) bool { return a.Verdict >= source.Risky && !isWanted(a) }
	if !slices.ContainsFunc(advice, isWanted) || slices.ContainsFunc(advice, isOtherWarning) {
		t.Errorf("got %+v, want the verdict %d with %q", advice, verdict, text)
	}
}

func TestAdviceNamesEachCondition(t *testing.T) {
	type stream = jetstream.StreamConfig
	base := newScene(t, stream{})
	plain := func(*instance) {}
	reading := func(filter string) func(*instance) {
		return func(i *instance) { i.config.Topics[0].Tags = []string{filter} }
	}
	readingBack := func(i *instance) { i.config.Topics[0].DeadLetterTopic = i.config.Topics[0].Name + ".dead" }

	for _, test := range []struct {
		stream  stream
		bucket  *jetstream.KeyValueConfig
		change  func(*instance)
		verdict source.Verdict
		text    string
	}{
		{stream{}, nil, plain, source.Met, "will be created at start"},
		{stream{}, &jetstream.KeyValueConfig{}, plain, source.Met, "on 1 server"},
		{stream{}, &jetstream.KeyValueConfig{TTL: time.Hour}, plain, source.Risky, "--max-age 0"},
		{stream{}, &jetstream.KeyValueConfig{Storage: jetstream.MemoryStorage}, plain, source.Risky, "loses the group's positions"},
		{stream{}, nil, reading("other.>"), source.Risky, "matches none of the subjects"},
		{stream{}, nil, readingBack, source.Risky, "the mapping itself reads"},
		{stream{}, nil, exactlyOnce, source.Unreadable, "sync_interval: always"},
		{stream{Storage: jetstream.MemoryStorage}, nil, exactlyOnce, source.Risky, "loses the messages"},
		{stream{Retention: jetstream.InterestPolicy}, nil, exactlyOnce, source.Unmet, "has interest retention; use at_least_once"},
		{stream{Retention: jetstream.WorkQueuePolicy, MaxAge: time.Hour}, nil, reading("*.a"), source.Risky, "without being counted"},
		{stream{Retention: jetstream.WorkQueuePolicy, MaxMsgs: 5, Discard: jetstream.DiscardNew}, nil, reading("*.a"), source.Met, "bucket"},
	} {
		s := sceneOn(t, base.js, servers.Name(), test.stream)
		if test.bucket != nil {
			test.bucket.Bucket = s.name
			_, err := s.js.API.CreateKeyValue(t.Context(), *test.bucket)
			testenv.Check(t, err)
		}
		expectAdvice(t, s.open(test.change).Advise(t.Context(), s.name), test.verdict, test.text)
	}

	// One server cannot have replicas, and an old one has no persist mode.
	i, info := base.join(), infoOf(1, 1)
	i.awaitEnds(1)
	info.Config = stream{Replicas: 3, PersistMode: jetstream.AsyncPersistMode}
	expectAdvice(t, []source.Advice{i.topics[base.name].adviseOnBucket(t.Context(), info)}, source.Risky, "--replicas 3")
	expectAdvice(t, []source.Advice{adviseOnDurability(info)}, source.Risky, "persist mode is async")

	_, err := i.Check(t.Context(), base.subject("a"))
	expectError(t, err, "write topic: "+base.name+" and subjects:")
	expectError(t, i.Sample(t.Context(), base.subject("a"), 1, nil), "write topic: "+base.name+" and subjects:")
}

func TestAdviceNamesTheConsumersOfEarlierSubjects(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{Retention: jetstream.InterestPolicy})
	i := s.join()
	command := "nats consumer rm " + s.name + " " + s.awaitConsumer().Name
	i.stop()

	// That holds before the change, and after it.
	expectAdvice(t, s.open(s.reading("a")).Advise(t.Context(), s.name), source.Risky, command)
	i = s.join(s.reading("a"))
	i.awaitEnds(1)
	expectAdvice(t, i.Advise(t.Context(), s.name), source.Risky, command)
}
