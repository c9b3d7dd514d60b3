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
	guessed connectSchema
	walker  decode.Walker
	layout  *decode.Layout

	schema  *connectSchema // of the row, or nil
	names   *datum.Names
	members []*connectSchema // for each name
	// shortcuts has for each name the column of shortcutsTo whose shortcut its value may take, or NoShortcut.
	shortcuts   []int
	shortcutsTo *format.Row
	bindings    []decode.Binding // to shortcutsTo

	head    *decode.HeadStart
	intakes []decode.Intake
	// hasHeadStart says that the row of the next Fill has most of the fields already.
	hasHeadStart bool

	scalar datum.Scalar
	// alias is that of the value which convert has last been given.
	alias       datum.Alias
	interpreter datum.Interpreter
	binary      []byte
}

func newJSONRow(cfg Options, guesses bool) *jsonRow {
	layout := decode.NewLayout()
	return &jsonRow{
		textDecimals: cfg.Decimals == "text",
		guesses:      guesses,
		layout:       layout,
		head:         layout.HeadStart(),
		names:        &datum.Names{},
		interpreter:  datum.Interpreter{Zone: cfg.Zone()},
	}
}

// open makes an object the current row. If its names are those of the last row, it keeps
// that list, and so its bindings.
func (j *jsonRow) open(object []byte, schema *connectSchema) error {
	err := j.layout.Split(object)
	if j.names != j.layout.Names() || j.schema != schema {
		j.names, j.schema = j.layout.Names(), schema
		j.shortcutsTo = nil
		j.members = j.members[:0]
		for _, name := range j.names.List {
			j.members = append(j.members, schema.member(name))
		}
	}
	return err
}

func (j *jsonRow) Fill(row *format.Row) error {
	if j.hasHeadStart {
		j.hasHeadStart = false
		return j.fillLeft(row)
	}
	if j.shortcutsTo != row {
		j.findShortcuts(row)
		j.aimHeadStart(row)
	}

	bindings := j.bindings
	for i := 0; ; i++ {
		i = row.PutPlain(j.shortcuts, j.layout, i)
		if i == len(bindings) {
			return nil
		}
		if row.Skips(&bindings[i]) {
			continue
		}
		if err := j.fillField(row, &bindings[i], i); err != nil {
			return err
		}
	}
}

// findShortcuts finds the fields in which neither a schema nor a guess changes what their column's shortcut takes.
func (j *jsonRow) findShortcuts(row *format.Row) {
	j.shortcutsTo, j.bindings = row, row.Bindings(j.names)
	j.shortcuts = j.shortcuts[:0]
	for i, schema := range j.members {
		b, isPlain := &j.bindings[i], false
		switch {
		case b.Builder == nil || !b.Builder.Type.Scalar():
		case schema != nil:
			isPlain = schema.isPlain()
		default:
			isPlain = !j.guesses || !guessesShortcut(b.Builder.Type, row.Plan().Columns[b.Column].Scale)
		}

		j.shortcuts = append(j.shortcuts, decode.NoShortcut)
		if isPlain {
			j.shortcuts[i] = b.Column
		}
	}
}

// fillField gives a row any value.
func (j *jsonRow) fillField(row *format.Row, b *decode.Binding, i int) (err error) {
	value, schema := j.layout.Value(i), j.members[i]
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
	isNested := value[0] == '[' || value[0] == '{'
	switch {
	case err != nil:
	case j.alias.Use != datum.NoAlias:
		row.Member(b).AddAliased(&j.scalar, j.alias)
	case converted:
		return row.Put(b, &j.scalar)
	case b.Builder != nil && b.Builder.Type.Scalar() && !isNested:
		return row.PutMember(b, j.layout, i)
	case j.readPlain(value):
		return row.Put(b, &j.scalar)
	case b.Builder != nil && (schema == nil || !isNested):
		return row.PutMember(b, j.layout, i)
	default:
		err = j.appendValue(row.Member(b), value, schema)
	}
	if err != nil {
		return fmt.Errorf("field %s: %w", b.Name, err)
	}
	return nil
}

func (j *jsonRow) Append(tree *datum.Tree) (datum.Node, error) {
	row := tree.OpenRecord(j.names)
	for i, value := range j.layout.Values {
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
