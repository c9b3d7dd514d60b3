package debezium

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"chsink/internal/column"
	"chsink/internal/datum"
	"chsink/internal/decode"
	"chsink/internal/format"
)

// jsonRow is a record in Kafka Connect's JSON, with or without its schema. It is reused.
type jsonRow struct {
	textDecimals bool
	// guesses says that values without a schema are taken to be encoded as Debezium does.
	guesses bool
	walker  decode.Walker

	schema  *connectSchema // of the row, or nil
	names   *datum.Names
	members []*connectSchema // for each name
	values  [][]byte

	scalar datum.Scalar
	binary []byte
}

func newJSONRow(cfg Options, guesses bool) *jsonRow {
	return &jsonRow{textDecimals: cfg.Decimals == "text", guesses: guesses, names: &datum.Names{}}
}

// open makes an object the current row. If its names are those of the last row, it keeps
// that list, and so its bindings.
func (j *jsonRow) open(object []byte, schema *connectSchema) error {
	known, fresh := j.names.List, schema != j.schema
	j.values = j.values[:0]
	err := j.walker.Members(object, func(name, value []byte) error {
		if at := len(j.values); at >= len(known) || known[at] != string(name) {
			known = append(known[:at:at], string(name))
			fresh = true
		}
		j.values = append(j.values, value)
		return nil
	})

	if fresh || len(known) != len(j.values) {
		j.schema = schema
		j.names = &datum.Names{List: known[:len(j.values)]}
		j.members = nil
		for _, name := range j.names.List {
			j.members = append(j.members, schema.member(name))
		}
	}
	return err
}

func (j *jsonRow) Fill(row *format.Row) error {
	bindings := row.Bindings(j.names)
	for i, value := range j.values {
		b, schema := &bindings[i], j.members[i]
		if row.Skips(b) {
			continue
		}

		var err error
		if schema == nil && b.Builder != nil && j.guesses {
			if schema, err = j.guess(value, b.Builder.Type, row.Plan().Columns[b.Column].Scale); err != nil {
				return row.Blame(b, err)
			}
		}

		converted, err := j.convert(value, schema)
		if err == nil && !converted {
			converted = j.readPlain(value)
		}
		switch {
		case err != nil:
		case converted:
			if err := row.Put(b, &j.scalar); err != nil {
				return err
			}
		case b.Builder != nil && (schema == nil || value[0] != '[' && value[0] != '{'):
			if err := row.PutJSON(b, value); err != nil {
				return err
			}
		default:
			err = j.appendValue(row.Member(b), value, schema)
		}
		if err != nil {
			return fmt.Errorf("field %s: %w", b.Name, err)
		}
	}
	return nil
}

func (j *jsonRow) Append(tree *datum.Tree) (datum.Node, error) {
	row := tree.OpenRecord(j.names)
	for i, value := range j.values {
		tree.SetField(i)
		if err := j.appendValue(tree, value, j.members[i]); err != nil {
			return datum.None, fmt.Errorf("field %s: %w", j.names.List[i], err)
		}
	}
	tree.Close(row)
	return row, nil
}

// readPlain reads a string or a number into j.scalar, and reports whether the value was one.
func (j *jsonRow) readPlain(value []byte) bool {
	switch first := value[0]; {
	case first == '"':
		j.scalar.Kind, j.scalar.Bytes = datum.Text, j.walker.Text(value)
	case first == '-' || first-'0' <= 9:
		j.scalar.Kind, j.scalar.Bytes = datum.Number, value
	default:
		return false
	}
	return true
}

// guess makes up the schema of a value from its column's type, as far as that is safe. It
// returns nil for a value that is to be read as plain JSON.
func (j *jsonRow) guess(value []byte, t *column.Type, scale *int) (*connectSchema, error) {
	if t.Kind == column.Array {
		first := bytes.TrimLeft(value, "[ ")
		if end := bytes.IndexAny(first, ",]"); end > 0 && first[0] != '{' {
			first = first[:end]
		}
		items, err := j.guess(first, t.Elems[0], scale)
		if items == nil {
			return nil, err
		}
		return &connectSchema{Items: items}, err
	}

	switch {
	case len(value) == 0:
	case scale != nil:
		return schemaMeaning(datum.Decimal, *scale), nil
	case t.Kind.Numeric() && value[0] == '{':
		return schemaMeaning(datum.ScaledDecimal, 0), nil
	case t.Kind.Numeric() && value[0] == '"' && !j.textDecimals:
		if err := j.decodeBinary(value); err == nil && len(j.binary) > 0 {
			return nil, errors.New("it looks like a binary decimal, and no schema has its scale; give the column a scale, or set debezium.decimals: text")
		}
	case t.Kind.Temporal() && !t.HasTimeRule() && value[0] != '"':
		if n, err := strconv.ParseInt(string(value[:min(len(value), 21)]), 10, 64); err == nil {
			return guessUnit(n, t)
		}
	}
	return nil, nil
}

// guessUnit finds the unit of a whole number that is meant for a date or time.
func guessUnit(n int64, t *column.Type) (*connectSchema, error) {
	switch size := max(n, -n); {
	case t.Kind == column.Date:
		return schemaMeaning(datum.Days, 0), nil
	// Between these ranges lie both the year 9999 in one unit, and the 1970s in the next.
	case size < 1e13:
		return schemaMeaning(datum.Timestamp, 3), nil
	case size > 2.6e14 && size < 1e16:
		return schemaMeaning(datum.Timestamp, 6), nil
	case size > 2.6e17:
		return schemaMeaning(datum.Timestamp, 9), nil
	}
	return nil, fmt.Errorf("%d could be in more than one unit, and no schema says which; give the column a unit", n)
}

func schemaMeaning(m datum.Meaning, scale int) *connectSchema {
	return &connectSchema{logical: datum.Logical{Meaning: m, Scale: scale}}
}

// decodeBinary reads a string of base64 into j.binary.
func (j *jsonRow) decodeBinary(value []byte) (err error) {
	j.binary, err = base64.StdEncoding.AppendDecode(j.binary[:0], j.walker.Text(value))
	return err
}

// convert reads into j.scalar a value whose meaning only its schema gives, and reports
// whether it was such a value.
func (j *jsonRow) convert(value []byte, s *connectSchema) (bool, error) {
	if s == nil {
		return false, nil
	}
	switch meaning := s.logical.Meaning; {
	case value[0] == '"' && (meaning == datum.Decimal || s.Type == "bytes"):
		if err := j.decodeBinary(value); err != nil {
			return false, fmt.Errorf("%s is not base64", column.Excerpt(j.walker.Text(value)))
		}
		if meaning == datum.Decimal {
			return true, j.scalar.SetDecimal(j.binary, int64(s.logical.Scale))
		}
		j.scalar.Kind, j.scalar.Bytes = datum.Binary, j.binary
		return true, nil
	case value[0] == '{' && meaning == datum.ScaledDecimal:
		var parts struct {
			Scale int64
			Value []byte
		}
		if err := json.Unmarshal(value, &parts); err != nil {
			return false, err
		}
		return true, j.scalar.SetDecimal(parts.Value, parts.Scale)
	case meaning == datum.Days || meaning == datum.TimeOfDay || meaning == datum.Timestamp:
		n, err := strconv.ParseInt(string(value), 10, 64)
		j.scalar.SetInt(n, s.logical)
		return err == nil, nil
	}
	return false, nil
}

// appendValue adds a value to a tree, with all within it converted.
func (j *jsonRow) appendValue(tree *datum.Tree, value []byte, s *connectSchema) error {
	converted, err := j.convert(value, s)
	switch {
	case err != nil:
		return err
	case converted:
		tree.Add(&j.scalar)
		return tree.Check(0)
	case s != nil && s.Items != nil && value[0] == '[':
		defer tree.Close(tree.Open(datum.Array))
		return new(decode.Walker).Elements(value, func(item []byte) error { return j.appendValue(tree, item, s.Items) })
	case s != nil && s.Keys != nil && value[0] == '[': // a map whose keys are no strings
		defer tree.Close(tree.Open(datum.Array))
		return new(decode.Walker).Elements(value, func(entry []byte) error { return j.appendEntry(tree, entry, s) })
	case s != nil && value[0] == '{':
		defer tree.Close(tree.Open(datum.Object))
		return new(decode.Walker).Members(value, func(name, member []byte) error {
			tree.SetKey(tree.Hold(name))
			return j.appendValue(tree, member, s.member(string(name)))
		})
	}
	_, err = j.walker.Append(tree, value)
	return err
}

// appendEntry adds an array of a key and its value.
func (j *jsonRow) appendEntry(tree *datum.Tree, entry []byte, s *connectSchema) error {
	defer tree.Close(tree.Open(datum.Array))
	part := s.Keys
	return new(decode.Walker).Elements(entry, func(value []byte) error {
		err := j.appendValue(tree, value, part)
		part = s.Values
		return err
	})
}
