package main

import (
	"strings"
	"testing"
	"time"
)

func TestOnlyATerminalGetsABar(t *testing.T) {
	for onTerminal, want := range map[bool]string{
		false: "60/100, about 12s left\n",
		true: "\r[######                        ] 20/100\x1b[K" +
			"\r[############                  ] 40/100, about 18s left\x1b[K" +
			"\r[##################            ] 60/100, about 12s left\x1b[K\n",
	} {
		var out strings.Builder
		now := time.Now()
		bar := &progressBar{out: &out, onTerminal: onTerminal, now: func() time.Time { return now }}
		for done := int64(20); done <= 60; done += 20 {
			bar.draw(done, 100)
			now = now.Add(6 * time.Second)
		}
		bar.end()

		if out.String() != want {
			t.Errorf("on a terminal: %v; got %q, want %q", onTerminal, out.String(), want)
		}
	}
}

func TestOnlyAWaitThatLastsIsTold(t *testing.T) {
	var out strings.Builder
	now := time.Now()
	bar := &progressBar{out: &out, now: func() time.Time { return now }}
	for _, reason := range []string{"joining", "", "away", "away", "away", "away", "away", "refused\x1b"} {
		bar.wait(reason)
		now = now.Add(3 * time.Second)
	}

	if want := "waiting: away\nwaiting: refused \n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}
