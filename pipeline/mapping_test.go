package pipeline

import (
	"testing"

	"chsink/internal/config"
	"chsink/internal/flow"
	"chsink/internal/status"
)

func TestAReloadToPositionsForgetsTheExcerpts(t *testing.T) {
	keeping := func(keep string) *mapping {
		c := &config.Mapping{DeadLetters: config.DeadLetters{Keep: keep}}
		return &mapping{config: c, pause: &flow.Pause{}, workers: workerForEachTable(nil), history: &history{}}
	}
	expectLetters := func(from, to string, want int) {
		t.Helper()
		before, after := keeping(from), keeping(to)
		before.history.Rejected([]status.DeadLetter{{Offset: 1}})
		after.inheritFrom(before)
		if got := after.history.recentLetters(); len(got) != want {
			t.Errorf("from keep: %s to %s, the letters are %v", from, to, got)
		}
	}

	expectLetters(config.KeepMessage, config.KeepPosition, 0)
	expectLetters(config.KeepMessage, config.KeepMessage, 1)
	expectLetters(config.KeepPosition, config.KeepPosition, 1)
}
