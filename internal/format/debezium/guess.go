package debezium

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"chsink/internal/column"
	"chsink/internal/datum"
	"chsink/internal/decode"
)

// guides finds the columns by which fields without a schema are guessed, where no binding names one.
type guides struct {
	plans []*decode.Plan
	// columns has an entry for each of the names.
	names   *datum.Names
	columns []guide
}

// guide is a column that takes a field whole. The zero guide stands for none.
type guide struct {
	name  string
	typ   *column.Type
	scale *int
}

// GuessBy has Append guess each field without a schema by the first column that takes it whole, in
// the first plan that has one. Fill then does the same for a field that goes to several columns.
func (j *jsonRow) GuessBy(plans []*decode.Plan) { j.guides = guides{plans: plans} }

// of returns the guide for one of the names.
func (g *guides) of(names *datum.Names, field int) guide {
	if names != g.names {
		g.names = names
		g.columns = g.columns[:0]
		for _, name := range names.List {
			g.columns = append(g.columns, g.find(name))
		}
	}
	return g.columns[field]
}

func (g *guides) find(name string) guide {
	isExact := func(path []string) bool { return len(path) == 1 && path[0] == name }
	isFolded := func(path []string) bool { return len(path) == 1 && strings.EqualFold(path[0], name) }

	for _, plan := range g.plans {
		for _, matches := range []func([]string) bool{isExact, isFolded} {
			for i, c := range plan.Columns {
				if slices.ContainsFunc(c.Paths, matches) {
					return guide{name: c.Name, typ: plan.Schema.Types[i], scale: c.Scale}
				}
			}
		}
	}
	return guide{}
}

// guessField returns the schema of one of the row's fields, or else what its guide suggests.
func (j *jsonRow) guessField(field int) (*connectSchema, error) {
	if j.members[field] != nil || !j.guesses || len(j.guides.plans) == 0 {
		return j.members[field], nil
	}

	by := j.guides.of(j.names, field)
	if by.typ == nil {
		return nil, nil
	}

	schema, err := j.guess(j.layout.Value(field), by.typ, by.scale)
	if err != nil {
		return nil, &decode.Error{Column: by.name, Err: err}
	}
	return schema, nil
}

// guess makes up the schema of a value from its column's type, as far as that is safe. It
// returns nil for a value that is to be read as plain JSON. The schema is valid until the next guess.
func (j *jsonRow) guess(value []byte, t *column.Type, scale *int) (*connectSchema, error) {
	switch {
	case len(value) == 0:
	case value[0] == '{' && t.IsShape():
		wkb := &connectSchema{Field: "wkb", Type: "bytes"}
		return &connectSchema{Fields: []*connectSchema{wkb}, logical: datum.Logical{Meaning: datum.Geometry}}, nil
	case t.Kind == column.Array && t.Elems[0].Kind.Textual() && scale == nil:
	case t.Kind == column.Array:
		return j.guessItems(value, t.Elems[0], scale)
	case scale != nil:
		return j.schemaMeaning(datum.Decimal, *scale), nil
	case t.Kind.Numeric() && value[0] == '{':
		return j.schemaMeaning(datum.ScaledDecimal, 0), nil
	case t.Kind.Numeric() && value[0] == '"' && !j.textDecimals:
		if err := j.decodeBinary(value); err == nil && len(j.binary) > 0 {
			return nil, errors.New("it looks like a binary decimal, and no schema has its scale; give the column a scale, or set debezium.decimals: text")
		}
	case t.Kind == column.Clock && value[0] == '"':
		return j.textMeaning(datum.ClockText), nil
	case t.Kind.Temporal():
		return j.guessTime(value, t)
	}
	return nil, nil
}

// guessesShortcut reports whether guess can have a say on a value that the type's shortcut takes.
// That of a numeric type takes no text.
func guessesShortcut(t *column.Type, scale *int) bool {
	return scale != nil || t.Kind.Temporal() || t.Kind == column.Clock
}

// guessItems judges an array by its first element that is not null.
func (j *jsonRow) guessItems(array []byte, item *column.Type, scale *int) (*connectSchema, error) {
	first := bytes.TrimLeft(array, "[ ")
	for bytes.HasPrefix(first, []byte("null,")) {
		first = bytes.TrimLeft(first[len("null,"):], "[ ")
	}
	if end := bytes.IndexAny(first, ",]"); end > 0 && first[0] != '{' {
		first = first[:end]
	}

	items, err := j.guess(first, item, scale)
	if items == nil {
		return nil, err
	}
	return &connectSchema{Items: items}, err
}

// guessTime is guess for a date or timestamp column.
func (j *jsonRow) guessTime(value []byte, t *column.Type) (*connectSchema, error) {
	switch {
	case value[0] == '{':
		return j.schemaMeaning(datum.TimestampParts, 0), nil
	case bytes.HasSuffix(value, []byte(`Z"`)) && !j.hasTimeOfDay(value):
		return j.textMeaning(datum.DateText), nil
	case bytes.HasPrefix(value, []byte(`"+`)) || bytes.HasPrefix(value, []byte(`"-`)):
		return j.textMeaning(datum.ZonedText), nil // perhaps a year outside 0 to 9999
	case value[0] == '"':
		return nil, nil
	}

	n, err := strconv.ParseInt(string(value[:min(len(value), 21)]), 10, 64)
	if err != nil {
		return nil, nil
	}
	if !t.HasTimeRule() {
		return j.guessUnit(n, t)
	}

	digits, hasUnit := t.UnitDigits()
	if hasUnit && (j.interpreter.Zone != nil || datum.IsInfinite(n)) {
		return j.localMeaning(datum.Timestamp, digits), nil
	}
	return nil, nil
}

// hasTimeOfDay tells a timestamp, whose Z means UTC, from a date, whose Z means nothing. 20250304T050607Z has no colon.
func (j *jsonRow) hasTimeOfDay(value []byte) bool {
	text := j.walker.Text(value)
	return bytes.IndexByte(text, ':') >= 0 || bytes.IndexByte(text, 'T') >= 0
}

// guessUnit finds the unit of a whole number that is meant for a date or time.
func (j *jsonRow) guessUnit(n int64, t *column.Type) (*connectSchema, error) {
	const millisecondsPerDay, lastDay = 86_400_000, 2_932_896 // 9999-12-31
	size := max(n, -n)

	// A date column takes the day that the source shows, whatever the server's zone.
	meaning := datum.Timestamp
	if t.Kind == column.Date {
		meaning = datum.WallTime
	}

	switch {
	case datum.IsInfinite(n):
		return j.localMeaning(datum.Timestamp, 9), nil
	case t.Kind == column.Date && n >= math.MinInt32 && n <= math.MaxInt32 && (n == 0 || n%millisecondsPerDay != 0):
		return j.localMeaning(datum.Days, 0), nil
	case datum.IsInfiniteDay(n):
		return j.localMeaning(datum.Days, 0), nil
	case n != 0 && n >= -lastDay && n <= lastDay:
		return nil, fmt.Errorf("%d could be days or milliseconds, and no schema says which; give the column the unit d or ms", n)
	// Between these ranges lie both the year 9999 in one unit, and the 1970s in the next.
	case size < 1e13:
		return j.localMeaning(meaning, 3), nil
	case size > 2.6e14 && size < 1e16:
		return j.localMeaning(meaning, 6), nil
	case size > 2.6e17:
		return j.localMeaning(meaning, 9), nil
	}
	return nil, fmt.Errorf("%d could be in more than one unit, and no schema says which; give the column a unit", n)
}

func (j *jsonRow) schemaMeaning(m datum.Meaning, scale int) *connectSchema {
	return j.makeUp("", datum.Logical{Meaning: m, Scale: scale})
}

func (j *jsonRow) localMeaning(m datum.Meaning, scale int) *connectSchema {
	return j.makeUp("", datum.Logical{Meaning: m, Scale: scale, Local: true})
}

func (j *jsonRow) textMeaning(m datum.Meaning) *connectSchema {
	return j.makeUp("string", datum.Logical{Meaning: m})
}

// makeUp reuses one schema, so that a guess allocates nothing.
func (j *jsonRow) makeUp(typ string, logical datum.Logical) *connectSchema {
	j.guessed.Type, j.guessed.logical = typ, logical
	return &j.guessed
}
