package pipeline

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/inspect"
	"chsink/internal/printable"
)

// lettersPerHeading bounds the lines that are held back to align their columns.
const lettersPerHeading = 1000

// widestReason bounds the width of the column of reasons. A longer reason runs past that column.
const widestReason = 120

// Selection picks dead letters. A field that is not set picks all.
type Selection struct {
	Mapping, Topic, Partition, Column string
	// Reason is text that their reason has in it.
	Reason       string
	Since, Until time.Time
	// Limit is the most to take.
	Limit int
	// Replayed picks those that have been replayed, in place of those that have not.
	Replayed bool
}

// resolve finds the selected mappings, and what is selected within each.
func (s Selection) resolve(in *setup) ([]*inspect.Mapping, inspect.Selection, error) {
	within := inspect.Selection{
		Topic: s.Topic, Partition: s.Partition, Column: s.Column, Reason: s.Reason, Since: s.Since, Until: s.Until, Limit: s.Limit, Replayed: s.Replayed,
	}
	selected := in.mappings
	if s.Mapping != "" {
		m, err := in.mapping(s.Mapping)
		if err != nil {
			return nil, within, err
		}
		selected = []*mapping{m}
	}

	var mappings []*inspect.Mapping
	for _, m := range selected {
		mappings = append(mappings, m.forCommands(in.config))
	}
	return mappings, within, nil
}

// Replay is how far a replay has come.
type Replay struct {
	Total, Replayed, Failed int
	// Reasons counts why letters still fail, for up to 20 reasons. Each has its column, and … in place of its values.
	Reasons map[string]int
}

// ReplayDeadLetters sends dead letters through today's mappings, and calls progress, unless that
// is nil, after each batch. Those that still fail stay, with their new reason. A dry run writes
// nothing. It has the server evaluate the rows, as Preview does.
func (p *Pipeline) ReplayDeadLetters(ctx context.Context, s Selection, dryRun bool, progress func(Replay)) (Replay, error) {
	mappings, within, err := s.resolve(p.supervisor.current())
	if err != nil {
		return Replay{Reasons: map[string]int{}}, err
	}

	p.wake(ctx)
	result, err := inspect.ReplayDeadLetters(ctx, mappings, within, dryRun, func(soFar inspect.Progress) {
		if progress != nil {
			soFar.Reasons = maps.Clone(soFar.Reasons) // the caller may keep it
			progress(Replay(soFar))
		}
	})
	return Replay(result), err
}

// ListDeadLetters prints those in the dead-letter table, as lines of JSON or as a table. The table is
// followed by a summary by reason, which counts all that are selected, whatever the limit.
func (p *Pipeline) ListDeadLetters(ctx context.Context, s Selection, asJSON bool, out io.Writer) error {
	mappings, within, err := s.resolve(p.supervisor.current())
	if err != nil {
		return err
	}
	p.wake(ctx)
	if !asJSON {
		return printLetterTable(ctx, mappings, within, out)
	}

	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return inspect.EachDeadLetter(ctx, mappings, within, func(_ *inspect.Mapping, l *decode.Letter) error {
		return encoder.Encode(letterLineOf(l))
	})
}

func printLetterTable(ctx context.Context, mappings []*inspect.Mapping, s inspect.Selection, out io.Writer) error {
	lines := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	count := 0
	err := inspect.EachDeadLetter(ctx, mappings, s, func(_ *inspect.Mapping, l *decode.Letter) error {
		if count%lettersPerHeading == 0 {
			lines.Flush()
			fmt.Fprintln(lines, "TIME\tMAPPING\tTOPIC\tPARTITION\tOFFSET\tCOLUMN\tREASON\tMESSAGE")
		}
		count++

		_, err := fmt.Fprintf(lines, "%s\t%s\t%s\t%s\t%d\t%s\t%s\n", l.Time.UTC().Format(time.DateTime), l.Mapping,
			printable.Line(l.Partition.Topic), printable.Line(l.Partition.Name), l.Offset, printable.Line(l.Column), reasonAndMessage(l))
		return err
	})
	lines.Flush()
	if err != nil {
		return err
	}

	if count > 0 {
		summary, err := inspect.SummarizeDeadLetters(ctx, mappings, s)
		if err != nil {
			return err
		}
		printSummary(summary, out)
	}

	// Scripts read this line, as the last.
	if s.Limit > 0 && count == s.Limit {
		fmt.Fprintf(out, "%d dead letter(s), which is the limit; there may be more\n", count)
	} else {
		fmt.Fprintf(out, "%d dead letter(s)\n", count)
	}
	return nil
}

// reasonAndMessage is the last two cells of a letter's line. A long reason ends with spaces and not
// with a tab, or every other line would be padded to its length.
func reasonAndMessage(l *decode.Letter) string {
	reason, message := printable.Line(l.Reason), column.Excerpt(l.Value)
	if l.PositionOnly {
		message = "not kept"
	}

	if utf8.RuneCountInString(reason) > widestReason {
		return reason + "  " + message
	}
	return reason + "\t" + message
}

func printSummary(summary inspect.Summary, out io.Writer) {
	lines := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(lines, "\nBy reason, %d in all:\nCOUNT\tMAPPING\tLAST\tREASON\n", summary.Total)
	for _, group := range summary.Groups {
		fmt.Fprintf(lines, "%d\t%s\t%s\t%s\n", group.Count, group.Mapping, group.Last.UTC().Format(time.DateTime), group.Kind)
	}
	if summary.Others > 0 {
		fmt.Fprintf(lines, "%d\t\t\tother reasons\n", summary.Others)
	}
	fmt.Fprintln(lines)
	lines.Flush()
}

// letterLine is a dead letter in JSON. Bytes that are not UTF-8 are in base64, under a name that says so.
type letterLine struct {
	Time         time.Time `json:"time"`
	Mapping      string    `json:"mapping"`
	Topic        string    `json:"topic"`
	Partition    string    `json:"partition"`
	Offset       int64     `json:"offset"`
	Ordinal      uint32    `json:"ordinal"`
	Column       string    `json:"column"`
	Reason       string    `json:"reason"`
	PositionOnly bool      `json:"position_only,omitempty"`
	Key          string    `json:"key,omitempty"`
	KeyBase64    []byte    `json:"key_base64,omitempty"`
	Value        string    `json:"value,omitempty"`
	ValueBase64  []byte    `json:"value_base64,omitempty"`
}

func letterLineOf(l *decode.Letter) letterLine {
	line := letterLine{
		Time: l.Time.UTC(), Mapping: l.Mapping, Topic: l.Partition.Topic, Partition: l.Partition.Name, Offset: l.Offset, Ordinal: l.Ordinal,
		Column: l.Column, Reason: l.Reason, PositionOnly: l.PositionOnly,
	}
	line.Key, line.KeyBase64 = textOrBytes(l.Key)
	line.Value, line.ValueBase64 = textOrBytes(l.Value)
	return line
}

func textOrBytes(value []byte) (string, []byte) {
	if utf8.Valid(value) {
		return string(value), nil
	}
	return "", value
}
