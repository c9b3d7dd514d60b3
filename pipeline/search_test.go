package pipeline

import (
	"fmt"
	"testing"
	"time"

	"chsink/internal/dev/simulation"
	"chsink/source"
)

// deliverRefused hands over a partition's only message, whose row the table refuses.
func (s *scene) deliverRefused() {
	s.report("", nil)
	a := s.assign("orders", 0, 1)
	s.pass(time.Second)
	messages := []source.Message{{Partition: a.Partition, Value: fmt.Appendf(nil, `{"id":1,"n":%d}`, simulation.RefusedN)}}
	s.source.receiver.Deliver(&source.Chunk{Assignment: a, End: 1, Messages: messages, Release: func() {}})
}

func TestSearchWhoseTrialsAreAnsweredIsNotStalled(t *testing.T) {
	play(t, ordersMapping, func(s *scene) {
		s.model.SetTrialTime(scenePatience - 2*time.Second)
		s.deliverRefused()
		s.pass(scenePatience + 4*time.Second)
		s.expect("running, schema, lag 1", "looking for the messages")
	})
}

func TestSearchWithoutAnAnswerIsStalled(t *testing.T) {
	play(t, ordersMapping, func(s *scene) {
		s.model.SetTrialTime(2 * scenePatience)
		s.deliverRefused()
		s.pass(scenePatience + 4*time.Second)
		s.expect("stalled, schema, lag 1", "looking for the messages")
	})
}
