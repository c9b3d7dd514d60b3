package pipeline

import (
	"context"
	"fmt"
	"io"

	"chsink/internal/column"
	"chsink/internal/inspect"
	"chsink/internal/status"
	"chsink/internal/table"
)

// ErrNoSamples means that there is no message to learn from.
var ErrNoSamples = inspect.ErrNoSamples

// Preview prints the rows, as JSON lines, and the dead letters that messages would
// give. It takes them from samples or, if that is nil, from the end of the
// mapping's topics. An empty name stands for the only mapping.
//
// The server evaluates the rows, so they show its defaults, and meet its constraints and
// views. Nothing is stored or confirmed.
func (p *Pipeline) Preview(ctx context.Context, mappingName string, samples io.Reader, out io.Writer) error {
	m, err := p.mappingForCommands(mappingName)
	if err != nil {
		return err
	}
	p.wake(ctx)
	tally, err := m.Preview(ctx, samples, previewPrinter{out})
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%d message(s): %d row(s), %d dead letter(s), %d tombstone(s), %d unknown field(s), %d filtered\n",
		tally.Messages, tally.Rows, tally.DeadLetters, tally.Tombstones, tally.UnknownFields, tally.Filtered)
	return nil
}

// SuggestTable writes a CREATE TABLE for a mapping's messages, which it takes as Preview does.
// It needs no ClickHouse, and fails unless the mapping's format reads most of them.
func (p *Pipeline) SuggestTable(ctx context.Context, mappingName string, samples io.Reader) (string, error) {
	m, err := p.mappingForCommands(mappingName)
	if err != nil {
		return "", err
	}
	return m.SuggestTable(ctx, samples)
}

// SuggestKey returns a line of YAML, such as "unnest: items", that would suit a mapping's messages
// better than the mapping does, or else "". It takes the messages as SuggestTable does.
func (p *Pipeline) SuggestKey(ctx context.Context, mappingName string, samples io.Reader) (string, error) {
	m, err := p.mappingForCommands(mappingName)
	if err != nil {
		return "", err
	}
	return m.SuggestKey(ctx, samples)
}

func (p *Pipeline) mappingForCommands(name string) (*inspect.Mapping, error) {
	s := p.supervisor.current()
	m, err := s.mapping(name)
	if err != nil {
		return nil, err
	}
	return m.forCommands(s.config), nil
}

// previewPrinter is an inspect.Viewer that prints.
type previewPrinter struct{ out io.Writer }

func (p previewPrinter) WouldCreate(statement string) {
	fmt.Fprintf(p.out, "would run: %s\n", statement)
}

func (p previewPrinter) WouldDelete(statement string) {
	fmt.Fprintf(p.out, "would run: %s\n", statement)
}

func (p previewPrinter) WouldAdd(to table.Name, columns []table.Column) {
	fmt.Fprintf(p.out, "would add to %s: %s\n", to, (&table.Table{Columns: columns}).Definition())
}

func (p previewPrinter) Row(tableName, row string) {
	if tableName != "" {
		row = tableName + ": " + row
	}
	fmt.Fprintln(p.out, row)
}

func (p previewPrinter) DeadLetter(sample inspect.Sample, cause error) {
	fmt.Fprintf(p.out, "dead letter (%s): %v\n  message: %s\n", sample.Place, cause, column.Excerpt(sample.Value))
}

func (p previewPrinter) WouldWait(sample inspect.Sample, cause error) {
	fmt.Fprintf(p.out, "the mapping would wait (%s): %v\n  message: %s\n  with on_view_error: dead_letter it would be a dead letter\n",
		sample.Place, cause, column.Excerpt(sample.Value))
}

func (p previewPrinter) Untried(why error) { fmt.Fprintf(p.out, "not tried: %v\n", why) }

func (p previewPrinter) WouldWiden(in table.Name, old, wider table.Column) {
	fmt.Fprintf(p.out, "would widen %s of %s from %s to %s, unless a key, an expression or a view uses it\n", old.Name, in, old.Type, wider.Type)
}

func (p previewPrinter) Unfilled(column status.UnfilledColumn) {
	fmt.Fprintf(p.out, "warning: %v\n", column)
}

func (p previewPrinter) Unmatched(warning string) { fmt.Fprintf(p.out, "warning: %s\n", warning) }

func (p previewPrinter) NoWitness() {
	fmt.Fprintln(p.out, "ClickHouse has taken none of these messages. If it throws for every row, the mapping waits and makes no dead letter.")
}
