package transcode

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"chsink/internal/decode"
	"chsink/internal/table"
)

// maxBarred bounds the refused column names that Plans remember.
const maxBarred = 10_000

// Plans says how messages fill one version of a mapping's tables. It is immutable, and its
// address identifies that version.
type Plans struct {
	// Tables has a plan for each of the transcoder's targets.
	Tables []*decode.Plan

	transcoder *Transcoder
	shards     int
	// barred has the fields for which the server has refused a column or a wider one, with its reason.
	barred map[string]error
	// firstPanic lets one stack be logged, as a bad message tends to come many times.
	firstPanic *sync.Once
	omens      *omens
}

// Missing stands for the target while its table does not exist. Its rows are never sent.
func (t Target) Missing() *table.Table {
	// The first messages will shape it, but a plan needs a column. No field can have this name.
	columns := []table.Column{{Name: "\x00", Type: "UInt8"}}
	if t.Design != nil {
		columns = t.Design.Columns
	}
	return &table.Table{Name: t.Name, Zone: "UTC", Missing: true, Columns: columns}
}

// MissingTables has the stand-in of each target.
func (t *Transcoder) MissingTables() (tables []*table.Table) {
	for _, target := range t.targets {
		tables = append(tables, target.Missing())
	}
	return tables
}

// Compile makes the plans for a table of each target, on shards of these weights.
// It fails if the options or the handler do not fit a table.
func (t *Transcoder) Compile(tables []*table.Table, weights []int) (*Plans, error) {
	if err := t.checkFamilies(); err != nil {
		return nil, err
	}

	plans := &Plans{transcoder: t, shards: len(weights), firstPanic: &sync.Once{}, omens: &omens{}}
	for i, definition := range tables {
		plan, err := t.compileTable(definition, t.rulesFor(tables, i), weights)
		if err != nil {
			return nil, err
		}
		plans.Tables = append(plans.Tables, plan)
	}

	if _, err := plans.NewDecoder(); err != nil {
		return nil, err
	}
	return plans, nil
}

func (t *Transcoder) compileTable(definition *table.Table, rules []decode.Rule, weights []int) (*decode.Plan, error) {
	if err := t.checkChangeColumns(definition); err != nil {
		return nil, err
	}

	takesValue := slices.ContainsFunc(rules, func(r decode.Rule) bool { return r.Meta == decode.MetaValue })
	if t.format.Unparsed && t.options.Handler == nil && !takesValue {
		name, err := onlyFreeColumn(definition, rules)
		if err != nil {
			return nil, err
		}
		rules = append(slices.Clip(rules), decode.Rule{Name: name, Meta: decode.MetaValue})
	}

	if t.options.Growth.Positions {
		rules = withPositions(definition, rules)
	}

	options := decode.Options{
		Rules: rules, MaxMessageBytes: t.options.MaxMessageBytes, Unknown: t.options.Unknown,
		Growing: definition.Missing || t.options.Growth.AddColumns, Weights: weights, ShardBy: t.options.ShardBy,
		Unnest: t.options.Unnest, Excludes: len(t.options.Exclude) > 0, Strict: t.options.Strict, FarTimes: t.options.FarTimes, Underscores: t.format.Underscores,
		Widens: t.options.Growth.Widen, Changes: t.options.Debezium != nil,
	}
	if t.signal != nil {
		options.Outline, options.Growing = t.signal.Outline, false
	}
	return decode.Compile(definition, options)
}

// withPositions adds the rules for the columns that name a row's message. A table that exists without one goes without it.
func withPositions(definition *table.Table, rules []decode.Rule) []decode.Rule {
	for _, meta := range []decode.Meta{decode.MetaTopic, decode.MetaPartition, decode.MetaOffset} {
		name := "_" + string(meta)
		hasRule := slices.ContainsFunc(rules, func(r decode.Rule) bool { return r.Name == name })
		if c := definition.Column(name); !hasRule && (definition.Missing || c.Name != "" && !c.Computed()) {
			rules = append(slices.Clip(rules), decode.Rule{Name: name, Meta: meta})
		}
	}
	return rules
}

// checkChangeColumns requires the two columns that a change stream fills.
func (t *Transcoder) checkChangeColumns(definition *table.Table) error {
	changes := t.options.Debezium
	if changes == nil || definition.Missing {
		return nil
	}
	for _, name := range []string{changes.VersionColumn, changes.DeletedColumn} {
		if !slices.ContainsFunc(definition.Columns, func(c table.Column) bool { return c.Name == name && !c.Computed() }) {
			return fmt.Errorf("%s has no column %q; a change stream needs %s UInt64 and %s UInt8, and ENGINE = ReplacingMergeTree(%[3]s, %[4]s)",
				definition.Name, name, changes.VersionColumn, changes.DeletedColumn)
		}
	}
	return nil
}

// onlyFreeColumn finds the column for an unparsed message: the one that neither the server nor a rule fills.
func onlyFreeColumn(definition *table.Table, rules []decode.Rule) (string, error) {
	if definition.Missing {
		return "message", nil
	}

	var free []string
	for _, c := range definition.Columns {
		hasDefault := c.Kind != "" && c.Kind != "EPHEMERAL"
		hasRule := slices.ContainsFunc(rules, func(r decode.Rule) bool { return r.Name == c.Name })
		if !hasDefault && !hasRule {
			free = append(free, c.Name)
		}
	}
	if len(free) != 1 {
		return "", fmt.Errorf("format: raw fills the one column that has no DEFAULT, but %s has %d; name it, like columns: [{name: line, meta: value}]",
			definition.Name, len(free))
	}
	return free[0], nil
}

// Describe reports whether the plans were compiled for these very tables.
func (p *Plans) Describe(tables []*table.Table) bool {
	return slices.EqualFunc(p.Tables, tables, func(plan *decode.Plan, t *table.Table) bool { return plan.Table.Equal(t) })
}

// Coverage is that of the plans' transcoder.
func (p *Plans) Coverage() *Coverage { return p.transcoder.coverage }

// Shards is the number of blocks that a content has for each table.
func (p *Plans) Shards() int { return p.shards }

// Bars reports whether the server has refused a column of that name.
func (p *Plans) Bars(name string) bool { return p.barred[name] != nil }

// Barring returns plans under which a field of that name fails with the reason, and asks for no column.
func (p *Plans) Barring(name string, reason error) *Plans {
	next := *p
	next.barred = map[string]error{name: reason}
	if len(p.barred) < maxBarred {
		maps.Copy(next.barred, p.barred)
	}
	return &next
}
