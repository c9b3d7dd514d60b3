// Package transcode turns a mapping's messages into blocks of rows. It applies the format or the
// handler, the filter and the routes, and notices the fields that need a new column.
//
// A Transcoder is a mapping's compiled options. With a version of the tables it gives Plans, and
// those give a Decoder for each goroutine.
package transcode

import (
	"fmt"
	"log/slog"
	"slices"

	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/filter"
	"chsink/internal/format/csv"
	"chsink/internal/format/debezium"
	"chsink/internal/format/otlp"
	"chsink/internal/infer"
	"chsink/internal/intent"
	"chsink/internal/registry"
	"chsink/internal/table"
	"chsink/source"
)

// Options is what a mapping says about its messages.
type Options struct {
	// Format names an entry of Formats. The next seven apply to the formats that take their keys.
	Format                  string
	SchemaFile, MessageType string
	CSV                     csv.Dialect
	LengthDelimited         bool
	Signal                  string
	// Connect says that each message has its schema beside its payload.
	Connect bool
	// Debezium is nil unless the messages are change events.
	Debezium *debezium.Options
	// Registry is nil if the source has none.
	Registry *registry.Client
	// Handler, if set, replaces the format.
	Handler Handler

	Unnest   decode.Path
	Exclude  []decode.Path
	Strict   bool
	FarTimes column.FarTimes

	// TableForEachTopic says that Columns are shared by tables of which each may have only some.
	TableForEachTopic bool

	Filter string
	Routes []Route
	// Columns are the rules for the mapping's own table.
	Columns         []decode.Rule
	Unknown         decode.Unknown
	ShardBy         decode.ShardKey
	MaxMessageBytes int
	// MaxRowBytes, unless 0, is what the rows of one message of a signal may take in all tables together.
	MaxRowBytes int
	Growth      Growth

	Log *slog.Logger
	// HidePanics keeps the value of a panic out of the log, as it may quote the message.
	HidePanics bool
}

// Route sends the records for which When holds to another table.
type Route struct {
	When     string
	Table    table.Name
	Continue bool
	Columns  []decode.Rule
}

// Growth says how the tables may follow the messages.
type Growth struct {
	Create, AddColumns bool
	// Widen lets a column be altered for a value that it refuses.
	Widen bool
	// Positions gives a created table the columns _topic, _partition and _offset.
	Positions  bool
	MaxColumns int
	// HasOrder says that the configuration names the sorting key of a created table.
	HasOrder bool
}

// Allowed reports whether tables may be created or widened.
func (g Growth) Allowed() bool { return g.Create || g.AddColumns || g.Widen }

// Handler prepares a function that appends the rows of a message, for one goroutine.
type Handler func(rows *decode.Rows) (func(*source.Message) error, error)

// Target is one of a mapping's tables.
type Target struct {
	Name  table.Name
	Rules []decode.Rule
	// Design is nil unless the format says what a new table looks like.
	Design *infer.Design
}

// Transcoder is immutable but for its Coverage, and safe for concurrent use.
type Transcoder struct {
	options      Options
	format       Format
	newReader    readerMaker        // nil for plain JSON and for a signal
	signal       *otlp.Signal       // nil unless the format has signals
	filter       *filter.Expression // nil if there is none
	conditions   []*filter.Expression
	jsonSchemas  *registry.Cache[bool]
	newKeyReader func() keyReader // nil unless keys may need the registry
	coverage     *Coverage        // of the targets

	// own is the name that the mapping gives its table.
	own table.Name
	// targets has the family of that name first, and then that of each name in a route.
	targets []Target
	// routeFamilies has the index of each route's family.
	routeFamilies []int
}

// New compiles the expressions and the schema file. Into must follow, to name the table.
func New(options Options) (*Transcoder, error) {
	format, known := FormatNamed(options.Format)
	if !known {
		return nil, fmt.Errorf("there is no format %q", options.Format)
	}
	t := &Transcoder{options: options, format: format, jsonSchemas: newJSONSchemas(options), newKeyReader: keyReaders(options)}

	err := t.chooseReader()
	if err != nil {
		return nil, err
	}
	compile := filter.Compile
	if t.hasElements() {
		compile = filter.CompileForElements
	}
	if options.Filter != "" {
		if t.filter, err = compile(options.Filter); err != nil {
			return nil, fmt.Errorf("filter: %w", err)
		}
	}
	for _, route := range options.Routes {
		condition, err := compile(route.When)
		if err != nil {
			return nil, fmt.Errorf("routes: %w", err)
		}
		t.conditions = append(t.conditions, condition)
	}
	return t, nil
}

func (t *Transcoder) chooseReader() (err error) {
	switch {
	case !t.format.Signals:
		t.newReader, err = t.format.readers(t.options)
	case t.options.Handler == nil:
		t.signal = otlp.SignalNamed(t.options.Signal)
		if t.signal == nil {
			err = fmt.Errorf("there is no signal %q", t.options.Signal)
		}
	}
	return err
}

// hasElements reports whether rows are made of elements that have parents.
func (t *Transcoder) hasElements() bool { return len(t.options.Unnest) > 0 || t.signal != nil }

// Into returns a transcoder whose own table is the one named. It shares all that New has
// compiled, so a mapping with a table for each topic pays for that once.
func (t *Transcoder) Into(name table.Name) *Transcoder {
	into := *t
	into.own = name
	into.targets = t.familyOf(name, t.options.Columns)
	into.routeFamilies = nil
	into.coverage = &Coverage{}

	names := []table.Name{name}
	for _, route := range t.options.Routes {
		if !slices.Contains(names, route.Table) {
			names = append(names, route.Table)
			into.targets = append(into.targets, t.familyOf(route.Table, route.Columns)...)
		}
		into.routeFamilies = append(into.routeFamilies, slices.Index(names, route.Table))
	}
	return &into
}

// WithGrowth returns a transcoder that lets its tables grow in another way.
func (t *Transcoder) WithGrowth(growth Growth) *Transcoder {
	other := *t
	other.options.Growth = growth
	return &other
}

// Options returns what the transcoder was made from.
func (t *Transcoder) Options() Options { return t.options }

// Format returns the traits of the mapping's format.
func (t *Transcoder) Format() Format { return t.format }

// Own is the name that Into was given. For metrics it is the prefix of five tables.
func (t *Transcoder) Own() table.Name { return t.own }

// Targets lists the tables, the mapping's own first. The caller must not change the list.
func (t *Transcoder) Targets() []Target { return t.targets }

// Placement fingerprints what the configuration says about where rows go, on shards of these weights.
func (t *Transcoder) Placement(weights []int) intent.Placement {
	routing := intent.Routing{
		Table: t.own, Filter: t.options.Filter, Unnest: t.options.Unnest, Signal: t.options.Signal, Weights: weights, ShardBy: string(t.options.ShardBy),
	}
	if t.ShardsByKey() {
		routing.ShardBy = "$key"
	}
	routing.SourceVersions = t.options.Debezium != nil && t.options.Debezium.VersionsFromSource()
	for _, route := range t.options.Routes {
		routing.Routes = append(routing.Routes, intent.Route{When: route.When, Table: route.Table, Continue: route.Continue})
	}
	return routing.Placement()
}

// ShardsByKey reports whether a message's key decides the shard of its rows.
func (t *Transcoder) ShardsByKey() bool { return t.options.Debezium != nil && t.options.ShardBy == "" }

// Coverage tells what the messages so far have left unfilled in the targets.
func (t *Transcoder) Coverage() *Coverage { return t.coverage }

// dropsRecords reports whether a message may rightly give no row.
func (t *Transcoder) dropsRecords() bool {
	return t.filter != nil || t.hasElements() || t.options.Connect || t.options.Debezium != nil
}

// TombstonesAreDeletes reports whether a message without a value gives a row.
func (t *Transcoder) TombstonesAreDeletes() bool {
	return t.options.Debezium != nil && t.options.Debezium.Tombstones == "delete"
}
