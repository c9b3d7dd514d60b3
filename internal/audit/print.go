package audit

import (
	"fmt"
	"strings"

	"chsink/internal/printable"
)

// printedRanges is how many ranges of one finding the text has.
const printedRanges = 20

// Text is the report for people, without its Summary.
func (r *Report) Text() string {
	text := &strings.Builder{}
	fmt.Fprintf(text, "mapping %s: %d offset(s) in %d partition(s)\n", printable.Line(r.Mapping), r.Offsets, r.Partitions)

	width := len(fmt.Sprint(r.Offsets))
	for _, total := range []struct {
		count   int64
		name    string
		isShown bool // also if it is 0
	}{
		{r.Rows, "stored as rows", true},
		{r.DeadLetters, "dead letter(s)", true},
		{r.Filtered, "filtered", false},
		{r.Tombstones, "tombstone(s)", false},
		{r.NoMessage, "without a message: transaction markers, aborted, compacted, or left out by the broker's filter", false},
		{r.Unconfirmed, "not confirmed yet", false},
		{r.Unjudged, "not judged", false},
		{r.Missing, "missing", true},
		{r.Repeated, "repeated", true},
		{r.MissingAndRepeated, "of those both missing and repeated", false},
	} {
		if total.count > 0 || total.isShown {
			fmt.Fprintf(text, "  %*d %s\n", width, total.count, total.name)
		}
	}

	for _, f := range r.Findings {
		f.write(text)
	}
	for _, note := range r.Notes {
		fmt.Fprintf(text, "\nnote: %s", printable.Line(note))
	}
	if len(r.Notes) > 0 {
		text.WriteString("\n")
	}
	return text.String() + "\n"
}

func (f *Finding) write(text *strings.Builder) {
	heading := strings.ReplaceAll(string(f.Verdict), "_", " ")
	if f.Verdict == Unjudged {
		heading = "not judged"
	}
	if f.Table != "" {
		heading += " in " + f.Table
	}
	fmt.Fprintf(text, "\n%s, %d offset(s): %s\n", printable.Line(heading), f.Offsets, printable.Line(f.Reason))
	if f.NotRepairable != "" {
		fmt.Fprintf(text, "  --repair leaves them alone, as %s\n", f.NotRepairable)
	}

	rest := f.Offsets
	for _, r := range f.Ranges[:min(len(f.Ranges), printedRanges)] {
		fmt.Fprintf(text, "  %s, partition %s: %s\n", printable.Line(r.Topic), printable.Line(r.Partition), r.text())
		rest -= r.Offsets
	}
	if rest > 0 {
		fmt.Fprintf(text, "  and %d more offset(s); the limit is %d ranges here, and %d with --json\n", rest, printedRanges, rangesOfFinding)
	}
}

func (r Range) text() string {
	switch r.Offsets {
	case 1:
		return fmt.Sprint(r.First)
	case r.Last - r.First + 1:
		return fmt.Sprintf("%d to %d", r.First, r.Last)
	}
	return fmt.Sprintf("%d to %d (%d of them)", r.First, r.Last, r.Offsets)
}
