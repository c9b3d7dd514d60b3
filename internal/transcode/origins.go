package transcode

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/format"
	"chsink/internal/infer"
	"chsink/internal/table"
	"chsink/source"
)

// A database sends no events for the rows that ADD COLUMN fills with its default. So a change
// stream's new column gets that default too, and a warning where the default cannot be known.

const zeroUUID = "00000000-0000-0000-0000-000000000000"

// noteOrigins keeps what the current event's schema says about the new fields of one table.
func (f *fieldFinder) noteOrigins(at int, wanted func() *infer.Columns) {
	var fields []format.Field
	for _, seen := range f.seen {
		if seen.table != at || !wanted().Has(seen.column) && wanted().Len() >= f.options.Growth.MaxColumns || wanted().HasOrigin(seen.column) {
			continue
		}
		if fields == nil && f.dispatcher.record != nil {
			fields = f.declaredFields()
		}
		wanted().SetOrigin(seen.column, fieldNamed(fields, seen.field))
	}
}

// followOrigins gives the columns of a change their source's defaults, and the change its warnings.
// A table that is created needs the defaults too, for the earlier events of a partition that lags.
func (t *Transcoder) followOrigins(change *Change, fields *infer.Columns) {
	for i := range change.Columns {
		c := &change.Columns[i]
		origin, hasOrigin := fields.Origin(c.Name)
		if !hasOrigin || slices.Contains(change.Key, c.Name) {
			continue
		}

		doubt := setSourceDefault(c, origin, change.Table)
		if change.Table.Missing && !origin.IsLate {
			continue
		}
		if doubt == nil && !change.Table.Missing {
			doubt = doubtAboutOlderRows(origin)
		}
		if doubt != nil {
			change.Warnings = append(change.Warnings, fmt.Sprintf(
				"the older rows may differ from the source in column %q, as %v; a new snapshot mends them, under debezium.version: source one into an emptied table", c.Name, doubt))
		}
	}
	change.Warnings = append(change.Warnings, t.DecimalWarnings(change.Columns, fields)...)
}

// setSourceDefault says why a column cannot have the default that its schema gives it.
func setSourceDefault(c *table.Column, origin infer.Origin, of *table.Table) error {
	if origin.Default == "" {
		return nil
	}
	typ, literal, err := literalOf(origin.Default, *c, of)

	switch {
	case err != nil:
		return fmt.Errorf("the source's default does not fit it (%w)", err)
	case standsForVolatile(typ, literal):
		return fmt.Errorf("the schema gives its default as %s, which stands for one that is computed, such as now()", literal)
	case !typ.HoldsNull() && typ.Kind != column.Enum && slices.Contains([]string{"0", "''", "false", "[]"}, literal):
		return nil // the older rows show that anyway
	case !typ.Scalar() || typ.Kind == column.Decimal:
		literal = table.Literal(literal) // the server would read a bare fraction as a float
	}
	c.Kind, c.Expression, c.SourceDefault = "DEFAULT", literal, true
	return nil
}

// literalOf spells a value, given as JSON, as the server does for that column.
func literalOf(value string, c table.Column, of *table.Table) (*column.Type, string, error) {
	alone := &table.Table{Name: of.Name, Zone: of.Zone, AllYears: of.AllYears, Columns: []table.Column{c}}
	plan, err := decode.Compile(alone, decode.Options{Changes: true, MaxMessageBytes: len(value), Weights: []int{1}})
	if err != nil {
		return nil, "", err
	}

	rows := decode.NewRows(plan)
	if err := rows.Begin(&source.Message{}); err != nil {
		return nil, "", err
	}
	if err := rows.ValueJSON(0, []byte(value)); err != nil {
		return nil, "", err
	}
	if err := rows.EndRow(); err != nil {
		return nil, "", err
	}
	return plan.Schema.Types[0], plan.Literals(rows.Freeze())[0][c.Name], nil
}

// standsForVolatile reports whether a literal is what Debezium makes of a default such as now() or gen_random_uuid().
func standsForVolatile(typ *column.Type, literal string) bool {
	// Time zones move the epoch by up to a day.
	isEpoch := strings.HasPrefix(literal, "'1970-01-01") || typ.Kind == column.DateTime && strings.HasPrefix(literal, "'1969-12-31")
	return isEpoch || literal == table.Literal(zeroUUID) || literal == "'00:00:00'" || literal == "'00:00:00Z'"
}

// doubtAboutOlderRows says why the source may have filled an added column with values that its schema does not tell.
func doubtAboutOlderRows(origin infer.Origin) error {
	// The type of an Array or a Map does not say whether the source's can be NULL.
	isNotNull := !strings.Contains(origin.Type, "Nullable") && !strings.HasPrefix(origin.Type, "Array(") && !strings.HasPrefix(origin.Type, "Map(")
	switch {
	case origin.Type == "":
		return errors.New("the events have no schema to say whether the source gave it a default")
	case origin.Default == "" && isNotNull:
		return errors.New("it is NOT NULL and has no default in the schema")
	case origin.Default == "0" && strings.HasPrefix(origin.Type, "Int"):
		return errors.New("its default is 0, which Debezium also gives for a sequence")
	}
	return nil
}

// DecimalWarnings points out those of a change stream's new columns that would keep binary decimals as text.
func (t *Transcoder) DecimalWarnings(columns []table.Column, fields *infer.Columns) (warnings []string) {
	if t.options.Debezium == nil || t.options.Debezium.Decimals == "text" {
		return nil
	}

	for _, c := range columns {
		if origin, _ := fields.Origin(c.Name); origin.MayBeDecimal {
			warnings = append(warnings, fmt.Sprintf("column %q is text, but its values look like binary decimals, and no schema has their scale; "+
				"if they are, make it a Decimal and set columns: [{name: %[1]q, scale: N}], or set the connector's decimal.handling.mode=string", c.Name))
		}
	}
	return warnings
}
