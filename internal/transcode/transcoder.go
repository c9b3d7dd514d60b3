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
	"chsink/internal/intent"
	"chsink/internal/registry"
	"chsink/internal/table"
	"chsink/source"
)

// Options is what a mapping says about its messages.
type Options struct {
	// Format names an entry of Formats. The next six apply to the formats that take their keys.
	Format                  string
	SchemaFile, MessageType string
	CSV                     csv.Dialect
	LengthDelimited         bool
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

	Filter string
	Routes []Route
	// Columns are the rules for the mapping's own table.
	Columns         []decode.Rule
	Unknown         decode.Unknown
	ShardBy         decode.ShardKey
	MaxMessageBytes int
	Growth          Growth

	Log *slog.Logger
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
}

// Transcoder is immutable but for its Coverage, and safe for concurrent use.
type Transcoder struct {
	options      Options
	format       Format
	newReader    readerMaker        // nil for plain JSON
	filter       *filter.Expression // nil if there is none
	conditions   []*filter.Expression
	jsonSchemas  *registry.Cache[bool]
	newKeyReader func() keyReader // nil unless keys may need the registry
	coverage     *Coverage        // of the targets

	// targets has the mapping's own table first, and then each table that a route names.
	targets []Target
	// routeTargets has the index of each route's target.
	routeTargets []int
}

// New compiles the expressions and the schema file. Into must follow, to name the table.
func New(options Options) (*Transcoder, error) {
	format, known := FormatNamed(options.Format)
	if !known {
		return nil, fmt.Errorf("there is no format %q", options.Format)
	}
	t := &Transcoder{options: options, format: format, jsonSchemas: newJSONSchemas(options), newKeyReader: keyReaders(options)}

	var err error
	if t.newReader, err = format.readers(options); err != nil {
		return nil, err
	}
	compile := filter.Compile
	if len(options.Unnest) > 0 {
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

// Into returns a transcoder whose own table is the one named. It shares all that New has
// compiled, so a mapping with a table for each topic pays for that once.
func (t *Transcoder) Into(name table.Name) *Transcoder {
	into := *t
	into.targets = []Target{{Name: name, Rules: t.options.Columns}}
	into.routeTargets = nil
	into.coverage = &Coverage{}

	for _, route := range t.options.Routes {
		at := slices.IndexFunc(into.targets, func(target Target) bool { return target.Name == route.Table })
		if at < 0 {
			at = len(into.targets)
			into.targets = append(into.targets, Target{Name: route.Table, Rules: route.Columns})
		}
		into.routeTargets = append(into.routeTargets, at)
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

// Targets lists the tables, the mapping's own first. The caller must not change the list.
func (t *Transcoder) Targets() []Target { return t.targets }

// Placement fingerprints what the configuration says about where rows go, on shards of these weights.
func (t *Transcoder) Placement(weights []int) intent.Placement {
	routing := intent.Routing{Table: t.targets[0].Name, Filter: t.options.Filter, Unnest: t.options.Unnest, Weights: weights, ShardBy: string(t.options.ShardBy)}
	for _, route := range t.options.Routes {
		routing.Routes = append(routing.Routes, intent.Route{When: route.When, Table: route.Table, Continue: route.Continue})
	}
	return routing.Placement()
}

// Coverage tells what the messages so far have left unfilled in the targets.
func (t *Transcoder) Coverage() *Coverage { return t.coverage }

// dropsRecords reports whether a message may rightly give no row.
func (t *Transcoder) dropsRecords() bool {
	return t.filter != nil || len(t.options.Unnest) > 0 || t.options.Connect
}

// TombstonesAreDeletes reports whether a message without a value gives a row.
func (t *Transcoder) TombstonesAreDeletes() bool {
	return t.options.Debezium != nil && t.options.Debezium.Tombstones == "delete"
}
