package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"chsink/internal/format/otlp"
	"chsink/internal/inspect"
	"chsink/internal/spelling"
	"chsink/internal/transcode"
	"chsink/pipeline"
)

// draft is what init's flags say about the configuration.
type draft struct {
	sourceType, topic, registry string
	brokers, sourceKeys         []string

	format, schemaFile, messageType string
	fields                          []string

	clickhouse      []string
	database, table string
	orderBy         []string
}

func newInitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init --topic NAME [SAMPLES]",
		Short: "Sample a topic, and print a configuration and a CREATE TABLE",
		Long: "Sample a topic, or a file of its messages, and print a configuration with a CREATE TABLE in its opening comment.\n" +
			"It finds the format by trying each, and needs no ClickHouse.",
		Example: "  sink init --topic orders > sink.yaml\n  sink init --topic orders --sql | clickhouse client\n" +
			"  sink init --topic orders --source 'tls: {enabled: true}' --source 'username: reader' \\\n" +
			"    --source 'password: ${PASSWORD}' --source 'sasl: {mechanism: plain}'",
		Args: cobra.MaximumNArgs(1),
	}
	d := draftFlags(cmd)
	onlySQL := cmd.Flags().Bool("sql", false, "print only the CREATE TABLE")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if d.topic == "" {
			return errors.New("name the topic: sink init --topic orders")
		}
		namesBrokers := cmd.Flags().Changed("brokers")
		if usual := driverOf(d.sourceType).ExampleAddress; !namesBrokers && usual != "" {
			d.brokers = []string{usual}
		}

		samples, err := readSamples(args)
		if err != nil {
			return err
		}
		text, statement, err := d.find(cmd.Context(), samples)
		if err != nil {
			return err
		}

		if *onlySQL {
			fmt.Fprintln(cmd.OutOrStdout(), statement)
			return nil
		}
		if samples == nil || namesBrokers {
			if text, err = heedBroker(cmd.Context(), text); err != nil {
				return err
			}
		}

		advice := "The types are those of a sample, so look them over. Then create the table, and run sink check."
		if format, _ := transcode.FormatNamed(d.format); format.Signals {
			advice = "The messages are OpenTelemetry data. Run sink check; sink run will create what is missing of this:"
		}
		fmt.Fprintf(cmd.OutOrStdout(), "# %s\n#\n#   %s\n%s", advice, strings.ReplaceAll(statement, "\n", "\n#   "), text)
		return nil
	}
	return cmd
}

// draftFlags gives a command the flags that fill a draft.
func draftFlags(cmd *cobra.Command) *draft {
	var suffixes, delimited []string
	for _, f := range transcode.Formats() {
		if f.NeedsSchema() {
			suffixes = append(suffixes, f.SchemaSuffix)
		}
		if f.Takes(transcode.KeyCSV) {
			delimited = append(delimited, f.Name)
		}
	}

	d, flags := &draft{}, cmd.Flags()
	flags.StringVar(&d.topic, "topic", "", "the topic (required)")
	usual := options().Drivers[0]
	flags.StringVar(&d.sourceType, "type", usual.Type, spelling.Alternatives(sourceTypes()))
	flags.StringSliceVar(&d.brokers, "brokers", []string{usual.ExampleAddress}, "its brokers; with --type, the default has that type's usual port")
	flags.StringArrayVar(&d.sourceKeys, "source", nil, "a further `line` of YAML for the source; may be repeated")
	flags.StringVar(&d.registry, "schema-registry", "", "the `URL` of a schema registry")

	flags.StringVar(&d.format, "format", "", spelling.Alternatives(transcode.FormatNames())+", if it is not to be found out")
	flags.StringVar(&d.schemaFile, "schema-file", "", "an "+spelling.Alternatives(suffixes)+" `file`")
	flags.StringVar(&d.messageType, "message-type", "", "the message in that .proto file")
	flags.StringSliceVar(&d.fields, "fields", nil, "the fields of "+spelling.Alternatives(delimited)+" messages that have no header")

	flags.StringSliceVar(&d.clickhouse, "clickhouse", []string{"localhost:9000"}, "ClickHouse's addresses")
	flags.StringVar(&d.database, "database", "default", "the table's database")
	flags.StringVar(&d.table, "table", "", "the table, by default named after the topic or its OpenTelemetry signal")
	flags.StringSliceVar(&d.orderBy, "order-by", nil, "the `columns` of the table's sorting key; a change stream without a key needs them")
	return d
}

// candidate is one way to read the messages: a format, and the mapping's further keys for it.
type candidate struct {
	format transcode.Format
	keys   []string
	// table is the usual one for such messages, or empty.
	table string
}

// candidates lists the ways to try, the most demanding first, as a lenient one would read anything.
func (d *draft) candidates() []candidate {
	formats := slices.DeleteFunc(transcode.Formats(), func(f transcode.Format) bool { return !d.allows(f) })
	slices.SortStableFunc(formats, func(a, b transcode.Format) int { return leniency(a) - leniency(b) })

	names := "header: true"
	if len(d.fields) > 0 {
		names = "fields: " + yamlList(d.fields)
	}

	var all []candidate
	for _, f := range formats {
		if f.Signals {
			all = append(all, signalCandidates(f)...)
			continue
		}
		if f.Takes(transcode.KeyEnvelope) {
			all = append(all, candidate{format: f, keys: []string{"envelope: debezium"}})
		}
		if !f.Takes(transcode.KeyCSV) {
			all = append(all, candidate{format: f})
			continue
		}
		all = append(all, candidate{format: f, keys: []string{"csv: {" + names + "}"}})
		for _, delimiter := range f.OtherDelimiters {
			all = append(all, candidate{format: f, keys: []string{fmt.Sprintf("csv: {%s, delimiter: %q}", names, delimiter)}})
		}
	}
	return all
}

func signalCandidates(f transcode.Format) (all []candidate) {
	for _, signal := range otlp.SignalNames() {
		all = append(all, candidate{format: f, keys: []string{"signal: " + signal, "schema: {create: true}"}, table: "otel_" + signal})
	}
	return all
}

// leniency ranks a format by how many messages it accepts.
func leniency(f transcode.Format) int {
	switch {
	case f.NeedsSchema():
		return 0
	case f.Unparsed:
		return 2
	}
	return 1
}

// allows reports whether the flags leave room for a format.
func (d *draft) allows(f transcode.Format) bool {
	if d.format != "" {
		return f.Name == d.format
	}

	// With a schema file, the guesses start at the format whose suffix it has, if there is one.
	if d.schemaFile != "" {
		ownsFile := func(f transcode.Format) bool {
			return f.NeedsSchema() && strings.HasSuffix(d.schemaFile, f.SchemaSuffix)
		}
		first := max(slices.IndexFunc(transcode.Formats(), ownsFile), 0)
		return f.NeedsSchema() && slices.Index(transcode.FormatNames(), f.Name) >= first
	}

	return !f.Signals && (d.hasRegistry() || !f.NeedsSchema())
}

func (d *draft) hasRegistry() bool {
	namesRegistry := func(line string) bool { return strings.Contains(line, "schema_registry") }
	return d.registry != "" || slices.ContainsFunc(d.sourceKeys, namesRegistry)
}

// shownFormat returns the format that the messages show by themselves, if the flags leave that open.
// Otherwise it returns the zero Format.
func (d *draft) shownFormat(ctx context.Context, samples []byte) (shown transcode.Format, err error) {
	if d.schemaFile != "" || d.format != "" && d.format != "avro" {
		return shown, nil
	}

	key := inspect.FormatKey(samples)
	if samples == nil {
		raw, _ := transcode.FormatNamed("raw")
		key, err = suggestKey(ctx, d.configuration(candidate{format: raw}), nil)
	}
	if name := strings.TrimPrefix(key, "format: "); d.format == "" || d.format == name {
		shown, _ = transcode.FormatNamed(name)
	}
	return shown, err
}

// find returns the configuration and the CREATE TABLE of the first candidate that reads the
// samples, or else the error of the last. With nil samples it takes those of the topic.
func (d *draft) find(ctx context.Context, samples []byte) (text, statement string, err error) {
	shown, err := d.shownFormat(ctx, samples)
	switch {
	case err != nil:
		return "", "", err
	case shown.NeedsSchema() && !d.hasRegistry():
		return d.findWithEmptySchema(ctx, samples)
	case shown.Signals:
		d.format = shown.Name
	}

	err = fmt.Errorf("%q is not %s", d.format, spelling.Alternatives(transcode.FormatNames()))
	for _, c := range d.candidates() {
		text = d.configuration(c)
		statement, err = suggestTable(ctx, text, samples)
		if errors.Is(err, pipeline.ErrNoSamples) {
			break
		}
		if errors.Is(err, transcode.ErrNoOrder) {
			return "", "", fmt.Errorf("%w\nTo draft the table, name those columns with --order-by", err)
		}

		// Any text is CSV of one column, so that proves nothing.
		hasOneColumn := !strings.Contains(statement, ",\n")
		isUnproven := d.format == "" && c.format.Takes(transcode.KeyCSV) && hasOneColumn
		if err == nil && !isUnproven {
			return d.refine(ctx, c, samples, statement)
		}
	}
	return text, statement, err
}

// refine adds the keys that the messages call for: an envelope, and then unnest.
func (d *draft) refine(ctx context.Context, c candidate, samples []byte, statement string) (text, _ string, err error) {
	if c.format.Unparsed || c.format.Signals {
		return d.configuration(c), statement, nil
	}

	for {
		text = d.configuration(c)
		key, err := suggestKey(ctx, text, samples)
		if err != nil || key == "" {
			return text, statement, err
		}

		c.keys = append(c.keys, key)
		better, err := suggestTable(ctx, d.configuration(c), samples)
		if err != nil {
			return text, statement, ctx.Err() // too few messages have that shape
		}
		statement = better
	}
}

func suggestKey(ctx context.Context, configuration string, samples []byte) (string, error) {
	p, err := pipeline.NewFromBytes([]byte(configuration), options())
	if err != nil {
		return "", err
	}
	defer p.Close()
	return p.SuggestKey(ctx, "", readerOf(samples))
}

func suggestTable(ctx context.Context, configuration string, samples []byte) (string, error) {
	p, err := pipeline.NewFromBytes([]byte(configuration), options())
	if err != nil {
		return "", err
	}
	defer p.Close()
	return p.SuggestTable(ctx, "", readerOf(samples))
}

// configuration writes the YAML for one candidate.
func (d *draft) configuration(c candidate) string {
	source := append([]string{"type: " + d.sourceType, "brokers: " + yamlList(d.brokers)}, d.sourceKeys...)
	if d.registry != "" {
		source = append(source, "schema_registry: {url: "+strconv.Quote(d.registry)+"}")
	}

	table := cmp.Or(d.table, c.table, strings.NewReplacer(".", "_", "-", "_").Replace(d.topic))
	mapping := append([]string{"topic: " + strconv.Quote(d.topic), "table: " + strconv.Quote(table), "format: " + c.format.Name}, c.keys...)
	if d.schemaFile != "" {
		path, _ := filepath.Abs(d.schemaFile) // if that fails, so does reading it
		mapping = append(mapping, "schema_file: "+strconv.Quote(path))
	}
	if d.messageType != "" {
		mapping = append(mapping, "message_type: "+strconv.Quote(d.messageType))
	}
	if len(d.orderBy) > 0 {
		mapping = withOrder(mapping, d.orderBy)
	}
	if canDeliverExactlyOnce(d.sourceType) {
		mapping = append(mapping, exactDelivery)
	}

	return fmt.Sprintf("sources:\n  main:\n    %s\n\nclickhouse:\n  addresses: %s\n  database: %s\n\nmappings:\n  - %s\n",
		strings.Join(source, "\n    "), yamlList(d.clickhouse), strconv.Quote(d.database), strings.Join(mapping, "\n    "))
}

// withOrder adds schema.order_by to a mapping's keys, which may have a schema already.
func withOrder(keys, columns []string) []string {
	order := "order_by: " + yamlList(columns)
	for i, key := range keys {
		if others, isSchema := strings.CutPrefix(key, "schema: {"); isSchema {
			keys[i] = "schema: {" + order + ", " + others
			return keys
		}
	}
	return append(keys, "schema: {"+order+"}")
}

func yamlList(items []string) string {
	var quoted []string
	for _, item := range items {
		quoted = append(quoted, strconv.Quote(item))
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
