package config

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"chsink/internal/decode"
	"chsink/internal/filter"
	"chsink/internal/format/csv"
	"chsink/internal/transcode"
)

// Route sends the records for which When holds to another table.
type Route struct {
	When     string        `mapstructure:"when" help:"The condition that a record must meet, like amount < 0."`
	Database string        `mapstructure:"database" help:"The database of the table. By default, that of the mapping."`
	Table    string        `mapstructure:"table" help:"The table that takes those records."`
	Continue bool          `mapstructure:"continue" help:"Offer the record to the later routes and the mapping's table too."`
	Columns  []decode.Rule `mapstructure:"columns" help:"The columns of this table that do not simply take the field of their own name."`
}

// MaxColumns is the most that schema.max_columns may be.
const MaxColumns = 2000

// Schema lets tables be created and widened.
type Schema struct {
	Create      bool     `mapstructure:"create" help:"Create a missing table, from the schema or the first batch."`
	AddColumns  bool     `mapstructure:"add_columns" help:"Add a column for each new field."`
	MaxColumns  int      `mapstructure:"max_columns" help:"The most columns that a table grows to, up to 2000. Default: 200."`
	OrderBy     []string `mapstructure:"order_by" help:"The columns that a created table is ordered by. By default, a change stream's key, or else the first time column."`
	Engine      string   `mapstructure:"engine" help:"The engine of a created table. Default: MergeTree, or ReplacingMergeTree for a change stream."`
	OnConflict  string   `mapstructure:"on_conflict" help:"What happens when a column refuses a value. widen alters the column. Default: dead_letter."`
	PartitionBy string   `mapstructure:"partition_by" help:"The PARTITION BY of a created table, like toYYYYMM(at)."`
	TTL         string   `mapstructure:"ttl" help:"The TTL of a created table, like at + INTERVAL 30 DAY."`
	Positions   bool     `mapstructure:"positions" help:"Give a created table the columns _topic, _partition and _offset."`
}

// Widens reports whether a column is altered for a value that it refuses.
func (s Schema) Widens() bool { return s.OnConflict == "widen" }

func (p *problems) checkURL(path, address, example string) {
	if u, err := url.Parse(address); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil {
		p.add(path, "must be a URL without credentials, like %s", example)
	}
}

// checkFormatKey refuses a key that the mapping's format would ignore.
func (p *problems) checkFormatKey(path, key string, format transcode.Format) {
	if !p.given(path+"."+key) || format.Takes(key) {
		return
	}
	var takers []string
	for _, other := range transcode.Formats() {
		if other.Takes(key) {
			takers = append(takers, other.Name)
		}
	}
	remedy := "remove it"
	if !p.given(path + ".format") {
		remedy = "set format, or remove it"
	}
	p.add(path+"."+key, "applies only to format: %s; %s", strings.Join(takers, " or "), remedy)
}

func (p *problems) completeFormat(path string, m *Mapping, s *Source) {
	p.choose(path+".format", &m.Format, transcode.FormatNames()...)
	format, _ := transcode.FormatNamed(m.Format) // an unknown one takes no keys
	for _, key := range []string{transcode.KeySchemaFile, transcode.KeyMessageType, transcode.KeyCSV, transcode.KeyEnvelope, transcode.KeyFraming, transcode.KeySignal} {
		p.checkFormatKey(path, key, format)
	}

	p.resolve(&m.SchemaFile)
	if format.NeedsSchema() && m.SchemaFile == "" {
		if s != nil && len(s.Registry.URLs) == 0 {
			p.add(path+".format", "%s needs a schema: set schema_file here, or schema_registry on the source", m.Format)
		} else if m.MessageType != "" {
			p.add(path+".message_type", "applies only with schema_file; with a registry each message names its type")
		}
	}
	if format.Takes(transcode.KeyCSV) {
		p.completeCSV(path+".csv", &m.CSV, format)
	}
	if m.Framing != "" {
		p.choose(path+".framing", &m.Framing, "length_delimited")
	}
	p.completeEnvelope(path, m, format)
	p.checkPaths(path, m, format)
}

// checkPaths checks unnest and exclude.
func (p *problems) checkPaths(path string, m *Mapping, format transcode.Format) {
	if m.Unnest.StartsAtMessage() && len(m.Unnest) > 1 {
		m.Unnest = m.Unnest[1:]
	}
	switch {
	case !p.given(path + ".unnest"):
	case !hasOnlyNames(m.Unnest):
		p.add(path+".unnest", "must be the names that lead to an array, like orders.items, without an index, a wildcard or $key")
	case format.Unparsed:
		p.add(path+".unnest", "needs fields, which format: %s does not have", m.Format)
	case m.Envelope == DebeziumEnvelope:
		p.add(path+".unnest", "cannot follow a change stream, as the rows of removed elements would stay; store the array in a column")
	}

	for i, excluded := range m.Exclude {
		if excluded.StartsAtMessage() {
			excluded = excluded[1:]
		}
		if !hasOnlyNames(excluded) {
			p.add(fmt.Sprintf("%s.exclude[%d]", path, i), "must be the names that lead to a field, like user.email, without an index, a wildcard or $key")
		}
	}
}

// hasOnlyNames reports whether a path has steps, and none in a notation that would match no field.
func hasOnlyNames(path decode.Path) bool {
	isNoName := func(step string) bool {
		return step == "" || strings.HasPrefix(step, "*") || strings.HasSuffix(step, "*") || strings.HasSuffix(step, "[]") || strings.HasSuffix(step, "[*]")
	}
	return len(path) > 0 && !path.IsSpecial() && !slices.ContainsFunc(path, isNoName)
}

func (p *problems) completeEnvelope(path string, m *Mapping, format transcode.Format) {
	if m.Envelope != "" {
		p.choose(path+".envelope", &m.Envelope, DebeziumEnvelope, ConnectEnvelope)
	}
	if m.Envelope == ConnectEnvelope && format.NeedsSchema() {
		p.add(path+".envelope", "connect applies only to JSON, as %s has its schema already; remove it", m.Format)
	}
	if m.Envelope != DebeziumEnvelope {
		if p.given(path + ".debezium") {
			p.add(path+".debezium", "applies only with envelope: debezium")
		}
		return
	}

	d := &m.Debezium
	p.checkEnvelopePaths(path, m.Columns, d.Flattened)
	for i, route := range m.Routes {
		p.checkEnvelopePaths(fmt.Sprintf("%s.routes[%d]", path, i), route.Columns, d.Flattened)
	}
	p.choose(path+".debezium.tombstones", &d.Tombstones, "skip", "delete")
	p.choose(path+".debezium.decimals", &d.Decimals, "binary", "text")
	p.choose(path+".debezium.version", &d.Version, "offset", "source")
	p.choose(path+".debezium.truncate", &d.Truncate, "dead_letter", "apply")
	d.TimeZone = cmp.Or(d.TimeZone, "UTC")
	p.checkZone(path+".debezium.time_zone", d.TimeZone)
	d.Placeholder = cmp.Or(d.Placeholder, "__debezium_unavailable_value")
	d.VersionColumn = cmp.Or(d.VersionColumn, "_version")
	d.DeletedColumn = cmp.Or(d.DeletedColumn, "_deleted")
	if d.VersionColumn == d.DeletedColumn {
		p.add(path+".debezium.deleted_column", "must be another column than version_column")
	}
	if d.Tombstones == "delete" && m.SchemaFile != "" {
		p.add(path+".debezium.tombstones", "delete needs the key's schema, which only a registry has")
	}
}

func (p *problems) completeCSV(path string, c *csv.Dialect, format transcode.Format) {
	c.Delimiter = cmp.Or(c.Delimiter, format.Delimiter)
	c.Quote = cmp.Or(c.Quote, format.Quote)
	c.NullText = cmp.Or(c.NullText, `\N`)

	if c.Delimiter == "tab" || c.Delimiter == `\t` {
		c.Delimiter = "\t"
	}
	if c.Quote == "none" {
		c.Quote = ""
	} else if len(c.Quote) != 1 || strings.ContainsAny(c.Quote, "\r\n"+c.Delimiter) {
		p.add(path+".quote", "must be one ASCII character other than the delimiter, or none")
	}
	if len(c.Delimiter) != 1 || c.Delimiter[0] >= utf8.RuneSelf || strings.ContainsAny(c.Delimiter, "\r\n") {
		p.add(path+".delimiter", `must be one ASCII character, like ";", or tab`)
	}
}

func (p *problems) checkExpression(path, text string) {
	if _, err := filter.Compile(text); err != nil {
		p.add(path, "%v; write a condition like id > 1 && kind == 'sale'", err)
	}
}

func (p *problems) completeRoutes(path string, m *Mapping) {
	const mostRoutes = 64
	if p.given(path + ".filter") {
		p.checkExpression(path+".filter", m.Filter)
	}
	if len(m.Routes) > mostRoutes {
		p.add(path+".routes", "may have at most %d entries", mostRoutes)
	}
	for i := range m.Routes {
		r, own := &m.Routes[i], fmt.Sprintf("%s.routes[%d]", path, i)
		r.Database = cmp.Or(r.Database, m.Database)
		if r.Table == "" {
			p.add(own+".table", "is required: the table that this route fills")
		}
		if r.When == "" {
			p.add(own+".when", "is required: a condition like kind == 'refund'")
		}
		p.checkExpression(own+".when", r.When)
		p.checkColumns(own, r.Columns)

		sameTable := func(other Route) bool { return other.Database == r.Database && other.Table == r.Table }
		namedEarlier := sameTable(Route{Database: m.Database, Table: m.Table}) || slices.ContainsFunc(m.Routes[:i], sameTable)
		if namedEarlier && len(r.Columns) > 0 {
			p.add(own+".columns", "the table is named earlier, and has its columns there")
		}
	}
}

func (p *problems) completeSchema(path string, m *Mapping) {
	s := &m.Schema
	if s.OnConflict != "" {
		p.choose(path+".on_conflict", &s.OnConflict, "dead_letter", "widen")
	}
	for _, key := range []string{"partition_by", "ttl", "positions"} {
		if p.given(path+"."+key) && !s.Create {
			p.add(path+"."+key, "applies only to a table that sink creates; set create: true, or remove it")
		}
	}
	if !s.Create && !s.AddColumns {
		return
	}

	s.MaxColumns = cmp.Or(s.MaxColumns, 200)
	if s.MaxColumns > MaxColumns {
		p.add(path+".max_columns", "may be at most %d", MaxColumns)
	}
	format, _ := transcode.FormatNamed(m.Format)
	if format.Takes(transcode.KeyCSV) && !m.CSV.Header && len(m.CSV.Fields) == 0 {
		p.add(path, "needs names for the fields; set csv.header or csv.fields")
	}
}

// checkEnvelopePaths keeps $ from the rows of a change event, which have its placeholders and its excluded fields.
func (p *problems) checkEnvelopePaths(path string, rules []decode.Rule, isFlattened bool) {
	for i, rule := range rules {
		key := fmt.Sprintf("%s.columns[%d].from", path, i)
		switch {
		case !rule.From.StartsAtMessage():
		case isFlattened:
			p.add(key, "a flattened event has no envelope; name a field that the transformation has added, like __op")
		case len(rule.From) == 1 || strings.EqualFold(rule.From[1], "before") || strings.EqualFold(rule.From[1], "after"):
			p.add(key, "$ reaches what a change event says beside its rows, like $.op or $.source.ts_ms; name a field of the row without it")
		}
	}
}
