package debezium

import (
	"encoding/base64"
	"encoding/json"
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
	guides  guides
	walker  decode.Walker

	schema  *connectSchema // of the row, or nil
	names   *datum.Names
	members []*connectSchema // for each name
	values  [][]byte

	scalar datum.Scalar
	// alias is that of the value which convert has last been given.
	alias       datum.Alias
	interpreter datum.Interpreter
	binary      []byte
}

func newJSONRow(cfg Options, guesses bool) *jsonRow {
	return &jsonRow{
		textDecimals: cfg.Decimals == "text",
		guesses:      guesses,
		names:        &datum.Names{},
		interpreter:  datum.Interpreter{Zone: cfg.Zone()},
	}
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
		} else if schema == nil {
			if schema, err = j.guessField(i); err != nil {
				return err
			}
		}

		converted, err := j.convert(value, schema)
		if err == nil && !converted {
			converted = j.readPlain(value)
		}
		switch {
		case err != nil:
		case j.alias.Use != datum.NoAlias:
			row.Member(b).AddAliased(&j.scalar, j.alias)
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
		schema, err := j.guessField(i)
		if err != nil {
			return datum.None, err
		}

		tree.SetField(i)
		if err := j.appendValue(tree, value, schema); err != nil {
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

// decodeBinary reads a string of base64 into j.binary.
func (j *jsonRow) decodeBinary(value []byte) (err error) {
	j.binary, err = base64.StdEncoding.AppendDecode(j.binary[:0], j.walker.Text(value))
	return err
}

// convert reads into j.scalar and j.alias a value whose meaning only its schema gives, and reports
// whether it was such a value.
func (j *jsonRow) convert(value []byte, s *connectSchema) (bool, error) {
	j.alias.Use = datum.NoAlias
	if s == nil {
		return false, nil
	}

	converted, err := j.readScalar(value, s)
	if converted && err == nil && s.logical.MayHaveAlias() {
		j.alias = j.interpreter.Scalar(&j.scalar, s.logical)
	}
	return converted, err
}

// readScalar is convert without the alias.
func (j *jsonRow) readScalar(value []byte, s *connectSchema) (bool, error) {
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
	case value[0] == '"' && s.logical.MayHaveAlias() && s.Type == "string":
		return j.readPlain(value), nil
	case meaning.IsCount():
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
		tree.AddAliased(&j.scalar, j.alias)
		return tree.Check(0)
	case s != nil && s.Items != nil && value[0] == '[':
		defer tree.Close(tree.Open(datum.Array))
		return new(decode.Walker).Elements(value, func(item []byte) error { return j.appendValue(tree, item, s.Items) })
	case s != nil && s.Keys != nil && value[0] == '[': // a map whose keys are no strings
		defer tree.Close(tree.Open(datum.Array))
		return new(decode.Walker).Elements(value, func(entry []byte) error { return j.appendEntry(tree, entry, s) })
	case s != nil && value[0] == '{':
		return j.appendObject(tree, value, s)
	}
	_, err = j.walker.Append(tree, value)
	return err
}

// appendObject adds a struct, or a map whose keys are strings.
func (j *jsonRow) appendObject(tree *datum.Tree, value []byte, s *connectSchema) error {
	object := tree.Open(datum.Object)
	err := new(decode.Walker).Members(value, func(name, member []byte) error {
		tree.SetKey(tree.Hold(name))
		return j.appendValue(tree, member, s.member(string(name)))
	})
	tree.Close(object)

	if err == nil && s.logical.IsOfRecord() {
		tree.SetAlias(object, j.interpreter.Record(tree, object, s.logical))
	}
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
