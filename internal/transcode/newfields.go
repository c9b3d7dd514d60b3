package transcode

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/format"
	"chsink/internal/format/debezium"
	"chsink/internal/infer"
	"chsink/internal/table"
)

const (
	// maxDeclared bounds the declared types that a fieldFinder remembers.
	maxDeclared = 10_000
	// changeFields is how many fields a change event adds to its row: the version and the deletion flag.
	changeFields = 2
)

// fieldFinder notices the fields that need a new column. It belongs to one Decoder.
type fieldFinder struct {
	// watching says that some table can grow. If none can, the finder does nothing.
	watching bool
	plans    *Plans
	options  *Options
	tables   []*format.Row

	dispatcher *dispatcher
	// declared has the types that the records' schemas give their fields.
	declared map[string]string
	// seen has the current message's new fields. They count only if it becomes rows.
	seen []newField
}

// newField is one value of a field that has no column.
type newField struct {
	table int
	field string
	// column is the name that its column would have, and declared its type if a rule or a schema gives one.
	column, declared string
	value            []byte
}

// watch has the tables that can grow report their unknown fields.
func (f *fieldFinder) watch(plans *Plans, d *dispatcher) {
	*f = fieldFinder{plans: plans, options: &plans.transcoder.options, tables: d.tables, dispatcher: d, declared: map[string]string{}}
	for i, row := range f.tables {
		if row.Plan().Growing() {
			f.watching = true
			row.Discover = func(l decode.Leftover) (bool, error) { return f.offer(i, l) }
		}
	}
}

// begin starts a message.
func (f *fieldFinder) begin() { f.seen = f.seen[:0] }

// offer takes a field that matches no column, unless it must stay an unknown field.
func (f *fieldFinder) offer(at int, leftover decode.Leftover) (taken bool, err error) {
	plan, field, value := f.plans.Tables[at], string(leftover.Path), leftover.Value
	name, declared := f.columnFor(plan, field)
	if f.isReserved(plan, field, name, leftover.Outspelt) {
		return false, nil
	}

	// A null or an empty list tells no type. A column that is added later gives this row the same value.
	if declared == "" && !infer.Tells(value) {
		if plan.Table.Missing {
			f.seen = append(f.seen, newField{at, field, name, "", bytes.Clone(value)})
		}
		return true, nil
	}

	if err := f.checkRoom(plan, name); err != nil {
		if f.options.Unknown.Column() != "" {
			return false, nil // the column of unknown fields takes it
		}
		return false, err
	}
	f.seen = append(f.seen, newField{at, field, name, declared, bytes.Clone(value)})
	return true, nil
}

// isReserved reports whether the name belongs to a column that takes something other than this field.
// A field that another spelling has beaten to a column may get one of its own.
func (f *fieldFinder) isReserved(plan *decode.Plan, field, name string, outspelt bool) bool {
	isTaken := hasColumn(plan.Table.Columns, name)
	if outspelt {
		isTaken = slices.ContainsFunc(plan.Table.Columns, func(c table.Column) bool { return c.Name == name })
	}
	if isTaken || name != "" && name == f.options.Unknown.Column() {
		return true
	}
	return name == field && slices.ContainsFunc(plan.Pending, func(rule decode.Rule) bool {
		return rule.Name == field && (!rule.TakesField() || len(rule.From) > 1 || rule.From.IsSpecial())
	})
}

// checkRoom says why the table cannot get a column of that name.
func (f *fieldFinder) checkRoom(plan *decode.Plan, name string) error {
	if err := f.plans.barred[name]; err != nil {
		return err
	}
	if err := infer.CheckName(name); err != nil {
		return err
	}
	if most := f.options.Growth.MaxColumns; len(plan.Table.Columns) >= most && !plan.Table.Missing {
		return fmt.Errorf("the field %s needs a column, but %s has reached schema.max_columns (%d)", column.Excerpt([]byte(name)), plan.Table.Name, most)
	}
	return nil
}

// columnFor returns the name of a field's column, and its type if a rule or a schema gives one.
func (f *fieldFinder) columnFor(plan *decode.Plan, field string) (name, declared string) {
	declared = f.declaredType(field)
	for _, rule := range plan.Pending {
		takenField := rule.Name
		if len(rule.From) > 0 {
			takenField = strings.Join(rule.From, ".")
		}
		if rule.TakesField() && strings.EqualFold(takenField, field) {
			return rule.Name, typeByRule(rule, declared)
		}
	}
	return field, declared
}

// declaredType is the type that the record's schema gives a field, or "".
func (f *fieldFinder) declaredType(field string) string {
	if declared, known := f.declared[field]; known || f.dispatcher.record == nil {
		return declared
	}

	if len(f.declared) > maxDeclared {
		clear(f.declared)
	}
	f.declared[field] = ""
	for _, other := range f.declaredFields() {
		f.declared[other.Name] = other.Type
	}
	return f.declared[field]
}

// declaredFields lists what the current record's schema declares for a row. A field with an excluded
// one within it is left to be inferred from what remains.
func (f *fieldFinder) declaredFields() []format.Field {
	fields := format.Unnested(f.dispatcher.record.Fields(), f.options.Unnest)
	return slices.DeleteFunc(fields, func(field format.Field) bool { return decode.Excludes(f.options.Exclude, field.Name) })
}

// keep adds the columns that the current message needs to its content.
func (f *fieldFinder) keep(content *Content) error {
	content.hasChanges = content.hasChanges || !f.isControl()

	for at, row := range f.tables {
		if row.OfMessage() == 0 || !row.Plan().Growing() {
			continue
		}
		if err := f.keepFor(content, at); err != nil {
			return err
		}
	}
	return nil
}

func (f *fieldFinder) keepFor(content *Content, at int) error {
	plan := f.plans.Tables[at]
	// The content gets its list only when there is something to put in it.
	wanted := func() *infer.Columns {
		if content.newFields == nil {
			content.newFields = make([]infer.Columns, len(f.tables))
		}
		return &content.newFields[at]
	}

	if plan.Table.Missing {
		if err := f.shapeNewTable(wanted(), at); err != nil {
			return err
		}
	}
	f.separateSpellings(at, wanted)
	if f.options.Debezium != nil {
		f.noteOrigins(at, wanted)
	}
	for _, field := range f.seen {
		if field.table == at && (wanted().Len() < f.options.Growth.MaxColumns || wanted().Has(field.column)) {
			wanted().Declare(field.column, field.declared)
			wanted().Observe(field.column, field.value)
		}
	}
	for _, rule := range plan.Pending {
		if !rule.TakesField() {
			wanted().Declare(rule.Name, typeByRule(rule, ""))
		}
	}
	if name := f.options.Unknown.Column(); name != "" && !hasColumn(plan.Table.Columns, name) {
		wanted().Declare(name, "Map(String, String)")
	}
	return nil
}

// separateSpellings gives a column each to the fields of one message that differ only in letter case.
func (f *fieldFinder) separateSpellings(at int, wanted func() *infer.Columns) {
	first := map[string]string{}
	for _, field := range f.seen {
		if field.table != at {
			continue
		}
		lower := strings.ToLower(field.column)
		if other, isKnown := first[lower]; !isKnown {
			first[lower] = field.column
		} else if other != field.column {
			wanted().Separate(other, field.column)
		}
	}
}

// shapeNewTable takes from the first record of a missing table all that its schema declares, and its key.
func (f *fieldFinder) shapeNewTable(wanted *infer.Columns, at int) error {
	plan := f.plans.Tables[at]
	var declared []format.Field
	if wanted.Len() == 0 && f.dispatcher.record != nil {
		declared = f.declaredFields()
	}

	tellsType := slices.ContainsFunc(f.seen, func(field newField) bool {
		return field.table == at && (field.declared != "" || infer.Tells(field.value))
	})
	takesMeta := slices.ContainsFunc(plan.Pending, func(rule decode.Rule) bool { return !rule.TakesField() })
	if !tellsType && !takesMeta && wanted.Len() == 0 && len(declared) == 0 {
		return errors.New("the table does not exist yet, and the message has no value to make a column of")
	}

	// A change event without a schema declares only the fields that it adds. Declaring those
	// now would put their columns before the row's own.
	if f.options.Debezium != nil && len(declared) <= changeFields {
		declared = nil
	}
	for _, field := range declared {
		name, typ := f.columnFor(plan, field.Name)
		if infer.CheckName(name) == nil && !f.plans.Bars(name) {
			wanted.Separate(name) // a schema's fields are all in one message
			wanted.Declare(name, typ)
		}
	}

	if f.dispatcher.stream == nil || len(wanted.Key) > 0 || f.options.Growth.HasOrder {
		return nil
	}
	key, err := f.dispatcher.stream.events.Key()
	if errors.Is(err, debezium.ErrNoKey) {
		return nil
	}
	wanted.Key = key.Names()
	return err
}

// typeByRule is the type of a new column whose rule implies one.
func typeByRule(rule decode.Rule, otherwise string) string {
	switch {
	case rule.Meta != "":
		return infer.MetaType(rule.Meta)
	case rule.Value != nil:
		return "LowCardinality(String)"
	case rule.Scale != nil:
		return fmt.Sprintf("Nullable(Decimal(%d, %d))", max(38, *rule.Scale), *rule.Scale)
	case rule.Unit == "d":
		return "Nullable(Date32)"
	case rule.Unit != "" || rule.Layout != "":
		return "Nullable(DateTime64(6))"
	}
	return otherwise
}

func hasColumn(columns []table.Column, name string) bool {
	return slices.ContainsFunc(columns, func(c table.Column) bool { return strings.EqualFold(c.Name, name) })
}
