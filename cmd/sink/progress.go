package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"chsink/internal/printable"
)

const (
	barWidth = 30
	// Without a terminal, a line of progress is printed once in plainEvery.
	plainEvery = 10 * time.Second
	// A wait is told once it has lasted for shortWait, and again as often if its reason changes, or else after longWait.
	shortWait, longWait = 5 * time.Second, time.Minute
	eraseToEnd          = "\x1b[K"
)

// progressBar shows on standard error how far a long command has come, and the time that is left.
// A terminal gets a bar that is drawn over itself, and a file or a pipe gets a plain line now and then.
type progressBar struct {
	out        io.Writer
	onTerminal bool
	now        func() time.Time

	// began is the time of the first call of draw, and doneAtFirst what was done by then.
	began       time.Time
	doneAtFirst int64
	lastLine    time.Time

	// quietSince is when a wait began or was last told, and zero while there is none. told is its reason then.
	quietSince time.Time
	told       string
}

func newProgressBar() *progressBar {
	return &progressBar{out: os.Stderr, onTerminal: term.IsTerminal(int(os.Stderr.Fd())), now: time.Now}
}

func (b *progressBar) draw(done, total int64) {
	if total == 0 {
		return
	}
	now := b.now()
	if b.began.IsZero() {
		b.began = now
		b.lastLine = now
		b.doneAtFirst = done
	}

	text := fmt.Sprintf("%d/%d", done, total)
	if gained := done - b.doneAtFirst; gained > 0 && done < total {
		left := time.Duration(float64(now.Sub(b.began)) * float64(total-done) / float64(gained))
		text += fmt.Sprintf(", about %v left", max(left.Round(time.Second), time.Second))
	}

	if b.onTerminal {
		filled := int(barWidth * min(done, total) / total)
		fmt.Fprintf(b.out, "\r[%-*s] %s%s", barWidth, strings.Repeat("#", filled), text, eraseToEnd)
	} else if now.Sub(b.lastLine) >= plainEvery {
		b.lastLine = now
		fmt.Fprintln(b.out, text)
	}
}

// wait takes what the command is waiting for, which is empty if nothing, and tells a wait that lasts.
func (b *progressBar) wait(reason string) {
	now := b.now()
	if reason == "" {
		b.quietSince, b.told = time.Time{}, ""
		return
	}
	if b.quietSince.IsZero() {
		b.quietSince = now
	}
	if quiet := now.Sub(b.quietSince); quiet < shortWait || reason == b.told && quiet < longWait {
		return
	}

	b.quietSince, b.told = now, reason
	if b.onTerminal {
		fmt.Fprint(b.out, "\r"+eraseToEnd)
	}
	fmt.Fprintln(b.out, "waiting:", printable.Lines(reason))
}

// end moves past the bar, if there is one.
func (b *progressBar) end() {
	if b.onTerminal && !b.began.IsZero() {
		fmt.Fprintln(b.out)
	}
}
