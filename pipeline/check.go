package pipeline

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"chsink/internal/inspect"
)

// Check tries every connection, database, topic, table and grant, and prints each mapping's
// columns and guarantee. It writes nothing and joins no group. It returns an error
// if it found a problem. A condition that it could not read is printed as unverified,
// and a group that has members of another program as a warning.
func (p *Pipeline) Check(ctx context.Context, out io.Writer) error {
	s := p.supervisor.current()
	printer := &findingPrinter{out: out}

	anyAnswers := false
	for _, probe := range s.store.WakeAndProbe(ctx, p.logWaking) {
		anyAnswers = anyAnswers || probe.Err == nil
		fmt.Fprintf(out, "clickhouse %s\n", probe.Address)
		printer.print(inspect.CheckLogin(probe, s.config.ClickHouse.Username))
	}

	var missing inspect.MissingDatabases
	if anyAnswers {
		missing = inspect.FindMissingDatabases(ctx, s.store, s.config)
	}
	if len(missing) > 0 {
		fmt.Fprintln(out, "\ndatabases")
		for _, finding := range missing.Findings() {
			printer.print(finding)
		}
	}

	httpNotes := notesOnHTTP(s.config.HTTP)
	if len(s.warnings()) > 0 || len(httpNotes) > 0 {
		fmt.Fprintln(out, "\nconfiguration")
		printer.printWarnings(s)
		printer.printNotes(httpNotes)
	}
	for _, m := range s.mappings {
		fmt.Fprintf(out, "\nmapping %s\n", m.config.Name)
		printer.printNotes(notesOnTables(m.config))
		m.forCommands(s.config).Check(ctx, missing, printer.print)
	}

	fmt.Fprintln(out)
	if printer.problems > 0 {
		return fmt.Errorf("the check found %d problem(s)", printer.problems)
	}
	fmt.Fprintln(out, printer.summary())
	return nil
}

// warnings lists what looks like a mistake in a configuration that can run.
func (s *setup) warnings() []string {
	warnings := slices.Clone(s.config.Warnings)
	if shortage := s.memoryShortage(); shortage != "" {
		warnings = append(warnings, shortage)
	}
	return warnings
}

// findingPrinter prints the outcome of each check, and counts those that are not in order.
type findingPrinter struct {
	out                            io.Writer
	problems, warnings, unverified int
}

// summary words the outcome of a check that has found no problem.
func (p *findingPrinter) summary() string {
	switch {
	case p.warnings > 0 && p.unverified > 0:
		return fmt.Sprintf("%d warning(s) to act on before sink runs. %d condition(s) are unverified.", p.warnings, p.unverified)
	case p.warnings > 0:
		return fmt.Sprintf("%d warning(s) to act on before sink runs. All else is in order.", p.warnings)
	case p.unverified > 0:
		return fmt.Sprintf("%d condition(s) are unverified. All that could be read is in order.", p.unverified)
	}
	return "No problems found."
}

func (p *findingPrinter) printWarnings(s *setup) {
	for _, warning := range s.warnings() {
		p.print(inspect.Finding{Level: inspect.Warning, Text: warning})
	}
}

func (p *findingPrinter) printNotes(notes []string) {
	for _, note := range notes {
		p.print(inspect.Finding{Level: inspect.Note, Text: note})
	}
}

func (p *findingPrinter) print(f inspect.Finding) {
	const indent = "           "
	mark := "ok"
	switch f.Level {
	case inspect.Note:
		mark = "note"
	case inspect.Unverified:
		mark = "unverified"
		p.unverified++
	case inspect.Warning:
		mark = "WARNING"
		p.warnings++
	case inspect.Problem:
		mark = "PROBLEM"
		p.problems++
	}
	fmt.Fprintf(p.out, "  %-8s %s\n", mark, strings.ReplaceAll(f.Text, "\n", "\n"+indent))

	columns := tabwriter.NewWriter(p.out, 0, 0, 2, ' ', 0)
	for _, c := range f.Columns {
		fmt.Fprintf(columns, "%s  %s\t%s\t%s\n", indent, c.Name, c.Type, c.Origin)
	}
	columns.Flush()
}
