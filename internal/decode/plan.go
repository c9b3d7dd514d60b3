// Package decode turns messages into rows, straight into column builders, by a
// plan compiled once from the table's schema.
package decode

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"chsink/internal/column"
	"chsink/internal/datum"
	"chsink/internal/spelling"
	"chsink/internal/table"
)

// Plan says how messages fill one version of one table. It is immutable.
type Plan struct {
	Table *table.Table
	// Columns are those that can be inserted. Column i is column i of Schema.
	Columns []Column
	// Schema has the Columns, and then their presence flags.
	Schema *column.Schema
	// Pending are the rules for columns that a growing table does not have yet.
	Pending []Rule

	options   Options
	sharder   *sharder // nil with one shard
	collector int      // the column of the unknown fields, or -1
	rowSize   int      // the least memory that a row takes
	nested    [][]int  // Array columns that must have equal lengths in each row
	metas     []int    // the columns that take metadata or a constant
	required  []int    // the columns that must have a value in each row
	flagged   []int    // the columns that have a Flag

	nullChecks []int // the columns of a change stream that must not drop a NULL
}

// Column is a column that can be inserted.
type Column struct {
	table.Column
	// Meta is set if the column takes a message's metadata rather than a field.
	Meta Meta
	// Constant is set if the column has one value in all rows.
	Constant []byte
	// Paths are the places where a message may have the field, the best first.
	Paths [][]string
	// Scale is that of a binary decimal without a schema, if the configuration has it.
	Scale *int
	// Flag is the index in Schema of the UInt8 column that says which rows have
	// a value, or -1 if the server has no DEFAULT to give the others.
	Flag int

	accesses []access
	named    bool // it has a Rule
	// listsKeys says that it takes the keys of a map, and not the map.
	listsKeys bool
}

// Options is what a mapping says about one of its tables.
type Options struct {
	Rules           []Rule
	MaxMessageBytes int
	Unknown         Unknown
	// Unnest is the path to the elements that each make a row, and Excludes says that some fields are hidden.
	Unnest   Path
	Excludes bool
	// Outline is set for a format that has one. There is then no Unnest, and no use for unknown fields.
	Outline *Outline
	// Strict keeps a type's zero from standing for a null or missing value.
	Strict bool
	// Underscores lets a column like geo_city take city within geo, unless the unknown fields have a use.
	Underscores bool
	FarTimes    column.FarTimes
	// Widens says that a column is altered for a value that it refuses.
	Widens bool
	// Changes says that the table copies a database's, so a value that a column would round, or a NULL that it would turn into zero, is refused.
	// $ is then not the record, but its member Envelope.
	Changes bool
	// Growing says that columns will be added for new fields.
	Growing bool
	// Weights has an entry for each shard.
	Weights []int
	ShardBy ShardKey
}

// Compile makes the plan. It reports every column that is wrong at once.
func Compile(t *table.Table, options Options) (*Plan, error) {
	zone, err := column.LoadZone(t.Zone)
	if err != nil {
		return nil, fmt.Errorf("the server's time zone: %w", err)
	}

	p := &Plan{Table: t, Schema: &column.Schema{}, options: options}
	problems := p.checkRules()
	for _, c := range t.Columns {
		if !c.Computed() {
			problems = append(problems, p.addColumn(c, zone))
		}
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}
	if len(p.Columns) == 0 {
		return nil, fmt.Errorf("%s has no column that can be inserted", t.Name)
	}

	if err := p.checkFitsOutline(); err != nil {
		return nil, err
	}
	if err := p.addFlags(); err != nil {
		return nil, err
	}
	p.groupNested()
	p.findNullChecks()

	collectorErr := p.findCollector()
	sharderErr := p.setSharder(options.Weights, options.ShardBy)
	if err := errors.Join(collectorErr, sharderErr); err != nil {
		return nil, err
	}

	for i, c := range p.Columns {
		if options.Strict && c.Flag < 0 && i != p.collector && !p.Schema.Types[i].HoldsNull() && !t.Missing {
			p.required = append(p.required, i)
		}
	}
	return p, nil
}

// NeedsWholeRecord reports whether rows are made with FromScope, and no field can go straight to its column.
func (p *Plan) NeedsWholeRecord() bool {
	takesRecord := func(c Column) bool {
		return slices.ContainsFunc(c.accesses, func(a access) bool { return a.level == 0 && (len(a.steps) == 0 || a.steps[0].index >= 0) })
	}
	hasSpecialRule := slices.ContainsFunc(p.Pending, func(rule Rule) bool { return rule.From.IsSpecial() })
	return p.depth() > 1 || p.options.Excludes || hasSpecialRule || slices.ContainsFunc(p.Columns, takesRecord)
}

// depth is the number of values that make a row: an element and its parents.
func (p *Plan) depth() int {
	if outline := p.options.Outline; outline != nil {
		return len(outline.Levels)
	}
	return len(p.options.Unnest) + 1
}

// ExpectsValue reports whether it is a sign of a mistake if no message fills column i.
func (p *Plan) ExpectsValue(i int) bool {
	c := &p.Columns[i]
	isOutlined := p.options.Outline != nil && len(c.accesses) > 0
	return i != p.collector && (c.named || c.Flag < 0 && !isOutlined)
}

// WiderTypes lists what a column could be altered to. It is empty if the configuration depends on the column's type.
func (p *Plan) WiderTypes(name string) []string {
	i, rule := p.columnIndex(name), p.ruleFor(name)
	shardKey, _ := p.options.ShardBy.Column()
	if i < 0 || i == p.collector || name == shardKey || !rule.TakesField() || rule.Unit != "" || rule.Layout != "" {
		return nil
	}

	wider := p.Schema.Types[i].Wider()
	if slices.ContainsFunc(p.nested, func(group []int) bool { return slices.Contains(group, i) }) {
		return slices.DeleteFunc(wider, func(typ string) bool { return !strings.HasPrefix(typ, "Array(") })
	}
	return wider
}

// RowSize is the least memory that a row takes.
func (p *Plan) RowSize() int { return p.rowSize }

// columnIndex finds a name among the Columns, or returns -1.
func (p *Plan) columnIndex(name string) int {
	return slices.IndexFunc(p.Columns, func(c Column) bool { return c.Name == name })
}

// ruleFor returns a column's rule, or the zero Rule if it has none.
func (p *Plan) ruleFor(name string) Rule {
	for _, rule := range p.options.Rules {
		if rule.Name == name {
			return rule
		}
	}
	return Rule{}
}

// checkRules finds the rules that name no column that can be inserted. If the table grows,
// those for a column that is missing become Pending.
func (p *Plan) checkRules() (problems []error) {
	t := p.Table
	names := make([]string, len(t.Columns))
	for i, c := range t.Columns {
		names[i] = c.Name
	}

	for _, rule := range p.options.Rules {
		switch at := slices.Index(names, rule.Name); {
		case at < 0 && p.options.Growing:
			p.Pending = append(p.Pending, rule)
		case at < 0 && p.options.Outline != nil:
			problems = append(problems, rule.Problem("%s has no column %q; add it, or set schema.add_columns: true", t.Name, rule.Name))
		case at < 0:
			problems = append(problems, rule.Problem("%s has no column %q; %s", t.Name, rule.Name, spelling.Suggest(rule.Name, names)))
		case t.Columns[at].Computed():
			problems = append(problems, rule.Problem("column %q is %s, so only the server fills it; remove this entry", rule.Name, t.Columns[at].Kind))
		}
	}
	return problems
}

// addColumn plans a column of the table. zone is the server's.
func (p *Plan) addColumn(c table.Column, zone *time.Location) error {
	rule := p.ruleFor(c.Name)
	isInferred := c.Inferred && rule.Unit == "" && rule.Layout == "" && rule.Scale == nil && rule.TakesField()
	typ, err := column.Parse(c.Type, column.TimeOptions{
		Zone: zone, Unit: rule.Unit, Layout: rule.Layout, Far: p.options.FarTimes, Years: p.Table.AllYears, Inferred: isInferred,
		ExactDecimals: p.options.Widens, Exact: p.copiesSource(rule),
	})
	if err != nil && c.Kind == "DEFAULT" && rule.Name == "" {
		return nil // the server fills it
	}
	if err != nil {
		return fmt.Errorf("column %q of %s: %w; give it a DEFAULT, make it MATERIALIZED, or fill it through a view", c.Name, p.Table.Name, err)
	}
	if (rule.Unit != "" || rule.Layout != "") && !typ.HasTime() {
		return rule.Problem("unit and layout apply to dates and times, but column %q is %s", c.Name, c.Type)
	}

	var listedMap string
	if outline := p.options.Outline; outline != nil {
		listedMap = outline.mapListedBy(c.Name)
	}

	planned := Column{Column: c, Meta: rule.Meta, Scale: rule.Scale, Flag: -1, named: rule.Name != ""}
	switch {
	case rule.Value != nil:
		planned.Constant = append([]byte{}, *rule.Value...)
		if err := checkConstant(typ, planned.Constant); err != nil {
			return rule.Problem("the value does not fit column %q: %v", c.Name, err)
		}
		p.metas = append(p.metas, len(p.Columns))
	case rule.Meta != "":
		p.metas = append(p.metas, len(p.Columns))
	case len(rule.From) > 0:
		planned.Paths = [][]string{rule.From}
	case listedMap != "" && typ.Kind == column.Array:
		planned.Paths, planned.listsKeys = [][]string{{listedMap}}, true
	case strings.Contains(c.Name, "."):
		planned.Paths = [][]string{{c.Name}, strings.Split(c.Name, ".")}
	default:
		planned.Paths = [][]string{{c.Name}}
	}

	planned.accesses = p.accessesOf(planned.Paths, false)
	if p.options.Underscores && !p.WatchesUnknown() && len(rule.From) == 0 && len(planned.Paths) > 0 {
		planned.accesses = append(planned.accesses, p.accessesOf(underscorePaths(c.Name), true)...)
	}

	p.Columns = append(p.Columns, planned)
	p.Schema.Add(c.Name, typ)
	p.rowSize += typ.LeastSize()
	return nil
}

func checkConstant(t *column.Type, value []byte) error {
	b := column.NewBuilder(t)
	if t.Scalar() {
		return b.Text(value)
	}
	l := &ledger{}
	l.allow(len(value))
	return (&filler{ledger: l, tree: &datum.Tree{}}).putJSON(newTarget(b, ""), value)
}

// addFlags gives each column that has a DEFAULT its Flag.
func (p *Plan) addFlags() error {
	flag, err := column.Parse("UInt8", column.TimeOptions{})
	if err != nil {
		return err
	}

	for i := range p.Columns {
		if c := &p.Columns[i]; c.Expression != "" {
			c.Flag = p.Schema.Add(c.Name, flag)
			p.flagged = append(p.flagged, i)
		}
	}
	return nil
}

// groupNested finds what the server takes for one Nested column: the arrays
// whose names agree up to the first dot.
func (p *Plan) groupNested() {
	groups := map[string]int{}
	for i, c := range p.Columns {
		prefix, _, dotted := strings.Cut(c.Name, ".")
		if !dotted || prefix == "" || p.Schema.Types[i].Kind != column.Array {
			continue
		}
		if _, known := groups[prefix]; !known {
			groups[prefix] = len(p.nested)
			p.nested = append(p.nested, nil)
		}
		p.nested[groups[prefix]] = append(p.nested[groups[prefix]], i)
	}
}

// Error says why a message cannot become rows.
type Error struct {
	Column string // empty if no single column is at fault
	Err    error
}

func (e *Error) Error() string {
	if e.Column == "" {
		return e.Err.Error()
	}
	return fmt.Sprintf("column %s: %v", e.Column, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }
