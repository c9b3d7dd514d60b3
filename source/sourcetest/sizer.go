package sourcetest

import (
	"fmt"
	"slices"
	"sync/atomic"

	"chsink/source"
)

// sizer is a member that is a source.ChunkSizer.
type sizer struct {
	*member
	topic    string
	messages atomic.Int64
	asked    atomic.Bool
	// fullAt is the number of values at which it has no more room. Being refused there, a source
	// begins no long poll that the test would have to wait out.
	fullAt int
}

func (z *sizer) ChunkMessages(topic string) int {
	if topic != z.topic {
		z.t.Errorf("ChunkMessages is asked about %q, and not %q", topic, z.topic)
	}
	z.asked.Store(true)
	return int(z.messages.Load())
}

func (z *sizer) Deliver(c *source.Chunk) {
	hasMessages := len(c.Messages) > 0
	z.member.Deliver(c)

	z.mu.Lock()
	defer z.mu.Unlock()
	if hasMessages && len(z.values) == z.fullAt {
		z.full = true
	}
}

// takeLengths returns the number of messages in each chunk since its last call.
func (z *sizer) takeLengths() []int {
	z.mu.Lock()
	defer z.mu.Unlock()
	lengths := z.lengths
	z.lengths = nil
	return lengths
}

func sizesChunksAsAsked(s *scene) {
	const ofTopic, ofReceiver, half = 4, 2, 12
	var values []string
	for i := range 2 * half {
		values = append(values, fmt.Sprint(i))
	}
	m := s.open(func(_ *member, topic *source.Topic) { topic.ChunkMessages = ofTopic })
	z := &sizer{member: m, topic: s.topic, fullAt: half}
	z.messages.Store(1000)

	s.produce(0, values[:half]...)
	m.runAs(z)
	m.awaitValues(values[:half]...)
	if !z.asked.Load() {
		s.lacks(s.broker.Expect.ChunkSizer, fmt.Sprintf("%T does not ask a source.ChunkSizer", m.source))
	}
	if lengths := z.takeLengths(); slices.Max(lengths) > ofTopic {
		s.t.Errorf("the topic allows %d messages in a chunk, and the chunks have %v", ofTopic, lengths)
	}

	// Without room the messages pile up, so that they could fill longer chunks.
	m.await("a refusal", func() bool { return m.refused > 0 })
	z.messages.Store(ofReceiver)
	s.produce(0, values[half:]...)
	m.makeRoom()
	m.awaitValues(values...)

	// The source may have asked about the first of these chunks before it waited.
	lengths := z.takeLengths()
	if lengths[0] > ofTopic || slices.Max(lengths[1:]) > ofReceiver {
		s.t.Errorf("the receiver now wants %d messages in a chunk, and the chunks have %v", ofReceiver, lengths)
	}
}
