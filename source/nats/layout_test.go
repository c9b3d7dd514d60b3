package nats

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"chsink/internal/checkpoint"
	"chsink/internal/dev/testenv"
	"chsink/source"
)

// infoOf describes a stream that was created one second into 1970.
func infoOf(first, end uint64) streamInfo {
	return streamInfo{&jetstream.StreamInfo{Created: time.Unix(1, 0), State: jetstream.StreamState{FirstSeq: first, LastSeq: end - 1}}}
}

// Each step has the new filters, each with the position that it must get. An exclamation mark is a reset.
// Behind an arrow is the position that the filter is then read to, or "reset" for a reset with another cause.
func TestFiltersInheritTheirPositions(t *testing.T) {
	for name, steps := range map[string][]string{
		"split":                          {">@3→10", "a@10 b.>@10"},
		"add":                            {"a@3→10", "a@10 b@3"},
		"remove and return":              {"a@3→10 b@3→20", "a@10→30", "a@30 b@20"},
		"narrow and add":                 {"x.*@3→10", "x.a@10→30", "x.a@30 x.b@10"},
		"merge":                          {"x.a@3→10 x.b@3→20", "x.*@10!"},
		"widen":                          {"x.a@3→10", "x.*@10!"},
		"split and merge unread":         {">@3→10", "a@10 b@10", ">@10"},
		"split and merge":                {">@3→10", "a@10→20 b@10→25", ">@20!"},
		"undo a merge":                   {"x.a@3→10 x.b@3→20", "x.*@10!", "x.a@10 x.b@20"},
		"undo a merge after a split":     {">@3→10", "a@10→20 b@10→30", ">@20!", "a@20 b@30 c@10"},
		"change a merge":                 {"x.a@3→10 x.b@3→20", "x.*@10!", "x.>@10!"},
		"forget a covered filter":        {"x.a@3→10", "x.*@10!→50", ">@50!"},
		"split while a reset is pending": {">@3→reset", "a@3! b@3!"},
		"work queue: widen":              {"x.a@3→10", "x.*@3"},
		"work queue: split":              {">@3→10", "a@10 b@10"},
	} {
		t.Run(name, func(t *testing.T) {
			state, info := &checkpoint.State{}, infoOf(3, 100)
			if strings.HasPrefix(name, "work queue") {
				info.Config.Retention = jetstream.WorkQueuePolicy
			}
			for _, step := range steps {
				applyStep(t, state, info, strings.Fields(step))
			}
		})
	}
}

func applyStep(t *testing.T, state *checkpoint.State, info streamInfo, words []string) {
	l := &layout{topic: &topic{}, info: info}
	for _, word := range words {
		l.topic.filters = append(l.topic.filters, strings.Split(word, "@")[0])
	}
	testenv.Check(t, l.Apply(t.Context(), state))

	for at, entry := range state.Entries {
		got := fmt.Sprintf("%s@%d", entry.Partition, entry.Position)
		if entry.Reset != "" {
			got += "!"
		}
		want, then, _ := strings.Cut(words[at], "→")
		if got != want {
			t.Fatalf("in the step %s: got %s, want %s", words, got, want)
		}

		var position source.Position
		if _, err := fmt.Sscan(then, &position); err == nil {
			entry.MoveTo(position)
		} else if then == "reset" {
			entry.Reset = "the stream has been deleted and created again"
		}
	}
}

func TestRetiredFiltersAreBounded(t *testing.T) {
	state := &checkpoint.State{}
	for i := range mostRetired {
		state.Retired = append(state.Retired, checkpoint.Retired{Partition: fmt.Sprint("f", i)})
	}
	applyStep(t, state, infoOf(3, 100), []string{"a@3→10"})
	applyStep(t, state, infoOf(3, 100), []string{"b@3"})
	if len(state.Retired) != mostRetired || state.Retired[0].Partition != "a" {
		t.Errorf("%d filters are remembered, beginning with %v", len(state.Retired), state.Retired[0])
	}
}
