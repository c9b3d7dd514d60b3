package main

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"chsink/pipeline"
)

func TestMomentIsATimeOrHowLongAgo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for text, want := range map[string]time.Time{
			"2025-03-04T05:06:07Z": time.Unix(1741064767, 0),
			"7d":                   time.Now().Add(-7 * 24 * time.Hour),
		} {
			var got time.Time
			if err := (moment{&got}).Set(text); err != nil || !got.Equal(want) {
				t.Errorf("%s: got %v, %v", text, got, err)
			}
		}
	})
}

func TestReplayPrintsTheCommonestReasonFirst(t *testing.T) {
	replay := pipeline.Replay{Total: 15, Replayed: 1, Failed: 9, Reasons: map[string]int{"b": 1, "a": 1, "c\x1b": 2}}
	var out strings.Builder
	printReplay(&out, replay, false)

	const want = "15 dead letter(s): 1 replayed, 9 still fail\n      2  c \n      1  a\n      1  b\n      5  other reasons\n"
	if out.String() != want {
		t.Errorf("\n got: %q\nwant: %q", &out, want)
	}
}
