package pipeline

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"chsink/internal/config"
	"chsink/internal/inspect"
)

// notCheckedOffline ends the report of CheckOffline.
const notCheckedOffline = `Not checked, as no server was asked: addresses and logins, topics and consumer groups,
the schema registry, databases, tables and their columns, grants, the conditions of
exactly_once, and whether messages fit. For those, run sink check without --offline.`

// CheckOffline is the part of Check that needs no server. New has done most of it, by reading the
// configuration, its variables, its schema files and its secrets. CheckOffline reads the files
// that a run needs only for a login, prints each mapping and any warning, and says what is left
// unchecked. It makes no connection, looks up no name and writes no file.
func (p *Pipeline) CheckOffline(out io.Writer) error {
	s := p.supervisor.current()
	if err := s.config.CheckLoginFiles(); err != nil {
		return err
	}

	printer := &findingPrinter{out: out}
	fmt.Fprintln(out, "configuration")
	printer.print(inspect.Finding{Text: "keys, values and variables"})
	printer.print(inspect.Finding{Text: "the files that it names, for secrets, TLS and schemas"})
	printer.printWarnings(s)
	printer.printNotes(notesOnHTTP(s.config.HTTP))

	for _, m := range s.mappings {
		fmt.Fprintf(out, "\nmapping %s\n", m.config.Name)
		for _, line := range describeMapping(m.config) {
			printer.print(inspect.Finding{Text: line})
		}
		printer.printNotes(notesOnTables(m.config))
	}

	fmt.Fprintf(out, "\n%s\n%s\n", printer.summary(), notCheckedOffline)
	return nil
}

// describeMapping says what a mapping reads and where that goes, with the defaults filled in.
func describeMapping(m *config.Mapping) []string {
	topics := strings.Join(m.Topics, ", ")
	if m.TopicPattern != "" {
		topics = "the topics that match " + m.TopicPattern
	}
	lines := []string{fmt.Sprintf("reads %s as %s, on source %s, in group %s", topics, m.Format, m.Source, m.Group)}

	if m.SchemaFile != "" {
		lines = append(lines, "has the schema "+m.SchemaFile)
	}
	if m.Filter != "" {
		lines = append(lines, "keeps the records where "+strings.TrimSpace(m.Filter))
	}
	for _, route := range m.Routes {
		lines = append(lines, fmt.Sprintf("routes to %s.%s where %s", route.Database, route.Table, strings.TrimSpace(route.When)))
	}

	table := cmp.Or(m.Table, m.TableFromTopic)
	return append(lines, fmt.Sprintf("writes to %s.%s, with delivery %s", m.Database, table, m.Delivery))
}
