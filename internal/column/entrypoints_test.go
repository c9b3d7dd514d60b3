package column_test

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"chsink/internal/column"
	"chsink/internal/datum"
	"chsink/internal/decode"
	"chsink/internal/format"
	"chsink/internal/format/csv"
	"chsink/internal/format/debezium"
	"chsink/internal/registry"
	"chsink/internal/table"
	"chsink/source"
)

// The tests of this file run each of the samples through every way into a column and out of it.

var sampleInstant = time.Date(2025, time.March, 4, 5, 6, 7, 0, time.UTC)

func TestEveryKindHasASample(t *testing.T) {
	for kind := range column.KindCount {
		if !slices.ContainsFunc(samples(), func(s sample) bool { return s.kind == kind }) {
			t.Errorf("kind %d (%s) needs an entry in samples", kind, kind)
		}
	}
}

func (s sample) scalar() bool { return s.text != "" }

// wrapped returns the sample in Nullable and LowCardinality, as far as its type allows those.
func (s sample) wrapped() []sample {
	s.zero = cmp.Or(s.zero, strings.Repeat("0", len(s.stored)))
	if !s.scalar() {
		return []sample{s}
	}

	nullable, labels, nullableLabels := s, s, s
	nullable.typ = "Nullable(" + s.typ + ")"
	nullable.zero = "NULL"
	labels.typ = "LowCardinality(" + s.typ + ")"
	nullableLabels.typ = "LowCardinality(" + nullable.typ + ")"
	nullableLabels.zero = "NULL"
	return []sample{s, nullable, labels, nullableLabels}
}

// inArray returns an Array that has the value, a null and the value again.
func (s sample) inArray() sample {
	return sample{
		kind: column.Array, typ: "Array(" + s.typ + ")", zero: "[]",
		json:   fmt.Sprintf("[%s,null,%[1]s]", s.json),
		stored: fmt.Sprintf("[%s %s %[1]s]", s.stored, s.zero),
	}
}

// eachType runs a test for each sample in each wrapper, and for an Array of each of those.
func eachType(t *testing.T, test func(*testing.T, sample)) {
	for _, bare := range samples() {
		for _, s := range bare.wrapped() {
			t.Run(s.typ, func(t *testing.T) { test(t, s) })
			t.Run(s.inArray().typ, func(t *testing.T) { test(t, s.inArray()) })
		}
	}
}

// eachScalar runs a test for each scalar sample in each wrapper.
func eachScalar(t *testing.T, test func(*testing.T, sample)) {
	for _, bare := range samples() {
		for _, s := range bare.wrapped() {
			if s.scalar() {
				t.Run(s.typ, func(t *testing.T) { test(t, s) })
			}
		}
	}
}

func (s sample) parse(t *testing.T) *column.Type {
	t.Helper()
	typ, err := column.Parse(s.typ, column.TimeOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return typ
}

// checkPut gives a new builder one value, and compares its FirstText. An empty want stands for a refusal.
func (s sample) checkPut(t *testing.T, what, want string, put func(*column.Builder) error) {
	t.Helper()
	b := column.NewBuilder(s.parse(t))
	err := put(b)

	got := ""
	if b.Rows() > 0 {
		got, _ = b.FirstText()
	}
	if got != want || (err != nil) != (want == "") {
		t.Errorf("%s: got %q, %v; want %q", what, got, err, want)
	}
}

// plan compiles a table whose one column, v, has the sample's type.
func (s sample) plan(options decode.Options) (*decode.Plan, error) {
	options.MaxMessageBytes = 1 << 20
	return decode.Compile(&table.Table{Zone: "UTC", Columns: []table.Column{{Name: "v", Type: s.typ}}}, options)
}

func (s sample) rows(t *testing.T, options decode.Options) *decode.Rows {
	t.Helper()
	plan, err := s.plan(options)
	if err != nil {
		t.Fatal(err)
	}
	return decode.NewRows(plan)
}

// addMessage reads JSON if the reader is nil.
func addMessage(rows *decode.Rows, reader format.Reader, message string) error {
	m := &source.Message{Value: []byte(message)}
	if err := rows.Begin(m); err != nil {
		return err
	}
	if reader == nil {
		return rows.JSON(m.Value)
	}
	return reader.Each(m, format.NewRow(rows).Append)
}

// read returns the values that a message gives, or the error.
func (s sample) read(t *testing.T, reader format.Reader, message string) ([]string, error) {
	t.Helper()
	rows := s.rows(t, decode.Options{})
	if err := addMessage(rows, reader, message); err != nil {
		return nil, err
	}
	return sent(t, rows.Plan().Schema, rows.Freeze()), nil
}

func (s sample) checkRead(t *testing.T, reader format.Reader, message string, want ...string) {
	t.Helper()
	if got, err := s.read(t, reader, message); err != nil || !slices.Equal(got, want) {
		t.Errorf("%s: got %q, %v; want %q", message, got, err, want)
	}
}

// asJSON returns what a JSON value gives. It is the measure for the other formats.
func (s sample) asJSON(t *testing.T, value string) []string {
	t.Helper()
	values, err := s.read(t, nil, `{"v":`+value+`}`)
	if err != nil {
		t.Fatal(err)
	}
	return values
}

func checkValues(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func TestEveryTypeIsParsedWithItsTraits(t *testing.T) {
	eachType(t, func(t *testing.T, s sample) {
		typ := s.parse(t)
		kind := typ.Kind

		const traits = "%s: scalar %v, numeric %v, temporal %v, textual %v, shortcut %d, holds NULL %v"
		got := fmt.Sprintf(traits, kind, typ.Scalar(), kind.Numeric(), kind.Temporal(), kind.Textual(), typ.Shortcut(), typ.HoldsNull())
		want := fmt.Sprintf(traits, s.kind, s.scalar(), s.numeric, s.temporal, s.textual, s.shortcut, s.zero == "NULL")
		if got != want || typ.Name != s.typ {
			t.Errorf("%s is\n%s, want\n%s", typ.Name, got, want)
		}
	})
}

func TestEveryScalarTakesOrRefusesEachKindOfValue(t *testing.T) {
	eachScalar(t, func(t *testing.T, s sample) {
		s.checkPut(t, "Text", s.text, func(b *column.Builder) error { return b.Text([]byte(strings.Trim(s.json, `"`))) })
		s.checkPut(t, "Text of its own spelling", s.text, func(b *column.Builder) error { return b.Text([]byte(s.text)) })
		s.checkPut(t, "Number", s.fromOne, func(b *column.Builder) error { return b.Number([]byte("1")) })
		s.checkPut(t, "Bool", s.fromTrue, func(b *column.Builder) error { return b.Bool(true) })
		s.checkPut(t, "Instant", s.fromInstant, func(b *column.Builder) error { return b.Instant(sampleInstant) })

		b := column.NewBuilder(s.parse(t))
		if b.Type.SmallInteger() != (s.shortcut == column.IntegerShortcut) {
			t.Fatalf("SmallInteger is %v", b.Type.SmallInteger())
		}
		if b.Type.SmallInteger() {
			if b.Integer(true, 1<<63+1) || !b.Integer(false, 1) {
				t.Fatal("Integer must take 1, and refuse what is below every range")
			}
			if got, _ := b.FirstText(); got != s.fromOne {
				t.Errorf("Integer: got %q", got)
			}
		}
	})
}

func TestNoCompositeTakesASingleValue(t *testing.T) {
	for _, s := range samples() {
		if s.scalar() {
			continue
		}
		s.checkPut(t, s.typ+" from Text", "", func(b *column.Builder) error { return b.Text([]byte("x")) })
		s.checkPut(t, s.typ+" from Number", "", func(b *column.Builder) error { return b.Number([]byte("1")) })
		s.checkPut(t, s.typ+" from Bool", "", func(b *column.Builder) error { return b.Bool(true) })
		s.checkPut(t, s.typ+" from Instant", "", func(b *column.Builder) error { return b.Instant(sampleInstant) })
	}
}

func TestEveryScalarGivesItsLastValue(t *testing.T) {
	eachScalar(t, func(t *testing.T, s sample) {
		b := column.NewBuilder(s.parse(t))
		b.Default()
		if err := b.Text([]byte(s.text)); err != nil {
			t.Fatal(err)
		}

		got := hex.EncodeToString(b.Last())
		if b.Type.Width() == 0 {
			got = "'" + string(b.Last()) + "'"
		}
		if got != s.stored {
			t.Errorf("Last is %s, want %s", got, s.stored)
		}
		if _, present := b.FirstText(); present == (s.zero == "NULL") {
			t.Errorf("FirstText of the default %s reports %v", s.zero, present)
		}
	})
}

func TestEveryTypeHasItsNullAndDefault(t *testing.T) {
	eachType(t, func(t *testing.T, s sample) {
		var schema column.Schema
		schema.Add("v", s.parse(t))
		builders := schema.NewBuilders()

		builders[0].Default()
		checkValues(t, "Default", sent(t, &schema, schema.Freeze(builders)), s.zero)

		var want []string
		if s.zero == "NULL" {
			want = []string{"NULL"}
		}
		builders[0].Null()
		checkValues(t, "Null", sent(t, &schema, schema.Freeze(builders)), want...)
	})
}

// fill returns a builder with the value, the default and the value again.
func (s sample) fill(t *testing.T, rows *decode.Rows) *column.Builder {
	t.Helper()
	if err := addMessage(rows, nil, fmt.Sprintf(`{"v":%s} {"v":null} {"v":%[1]s}`, s.json)); err != nil {
		t.Fatal(err)
	}
	return rows.Value(0)
}

func TestEveryTypeIsTruncatedAndJoined(t *testing.T) {
	eachType(t, func(t *testing.T, s sample) {
		rows := s.rows(t, decode.Options{})
		s.fill(t, rows)
		whole := rows.Freeze()

		b := s.fill(t, rows)
		b.Truncate(1)
		b.Default()
		b.Default()
		b.Truncate(2)
		truncated := rows.Plan().Schema.Freeze([]*column.Builder{b})

		got := sent(t, rows.Plan().Schema, truncated, column.Block{}, whole)
		checkValues(t, "two blocks", got, s.stored, s.zero, s.stored, s.zero, s.stored)
	})
}

func TestEveryTypeIsScattered(t *testing.T) {
	eachType(t, func(t *testing.T, s sample) {
		rows := s.rows(t, decode.Options{})
		schema := rows.Plan().Schema
		to := append(schema.NewBuilders(), schema.NewBuilders()...)

		b := s.fill(t, rows)
		b.Scatter(to, []uint8{1, 0, 0}, nil, nil)
		b.Scatter(to, []uint8{1, 1, 0}, nil, nil)
		checkValues(t, "shard 0", sent(t, schema, schema.Freeze(to[:1])), s.zero, s.stored, s.stored)
		checkValues(t, "shard 1", sent(t, schema, schema.Freeze(to[1:])), s.stored, s.stored, s.zero)
	})
}

func TestEveryTypeIsReadFromJSON(t *testing.T) {
	eachType(t, func(t *testing.T, s sample) {
		// A key is located the first time, and expected the second.
		s.checkRead(t, nil, strings.Repeat(`{"v":`+s.json+`}`, 2)+strings.Repeat(" ", 16), s.stored, s.stored)
		s.checkRead(t, nil, `{"v":null}`, s.zero)
	})

	// No shortcut takes an escape, an exponent or a quoted boolean.
	eachScalar(t, func(t *testing.T, s sample) {
		unusual := `"` + s.json + `"`
		switch {
		case s.json[0] == '"':
			unusual = fmt.Sprintf(`"\u%04x%s`, s.json[1], s.json[2:])
		case s.numeric:
			unusual = s.json + "e0"
		}
		s.checkRead(t, nil, `{"v":`+unusual+`}`, s.stored)

		if _, err := s.read(t, nil, `{"v":[1]}`); (err == nil) != s.textual {
			t.Errorf("an array, which only text takes: %v", err)
		}
	})
}

func TestEveryScalarIsSpeltInAJSONPath(t *testing.T) {
	eachScalar(t, func(t *testing.T, s sample) {
		want := `"` + s.text + `"`
		if s.kind == column.Bool {
			want = s.text
		}
		document := sample{typ: "JSON(p " + s.typ + ")"}
		document.checkRead(t, nil, `{"v":{"p":`+s.json+`}}`, `'{"p":`+want+`}'`)
	})
}

func TestEveryScalarIsPutFromABinaryFormat(t *testing.T) {
	eachScalar(t, func(t *testing.T, s sample) {
		check := func(what string, value datum.Scalar, want string) {
			t.Helper()
			s.checkPut(t, what, want, value.Put)
		}
		check("Text", datum.Scalar{Kind: datum.Text, Bytes: []byte(s.text)}, s.text)
		check("Number", datum.Scalar{Kind: datum.Number, Bytes: []byte("1")}, s.fromOne)
		check("Int", datum.Scalar{Kind: datum.Int, Int: 1}, s.fromOne)
		check("Uint", datum.Scalar{Kind: datum.Uint, Int: 1}, s.fromOne)
		check("Float32", datum.Scalar{Kind: datum.Float32, Float: 1}, s.fromOne)
		check("Float64", datum.Scalar{Kind: datum.Float64, Float: 1}, s.fromOne)
		check("Bool", datum.Scalar{Kind: datum.Bool, Int: 1}, s.fromTrue)

		// A column of numbers takes the number behind a label or a time.
		fromLabel, fromInstant := s.text, s.fromInstant
		if s.numeric {
			fromLabel, fromInstant = s.fromOne, s.fromOne
		}
		check("Labelled", datum.Scalar{Kind: datum.Labelled, Int: 1, Bytes: []byte(s.text)}, fromLabel)
		check("Instant", datum.Scalar{Kind: datum.Instant, Int: 1, Time: sampleInstant}, fromInstant)
	})
}

func TestEveryTypeIsReadFromCSV(t *testing.T) {
	newReader := func(decimalComma bool) format.Reader {
		return csv.NewReader(csv.Dialect{Delimiter: ";", Quote: "'", NullText: `\N`, DecimalComma: decimalComma}, false, []string{"v"})
	}

	eachType(t, func(t *testing.T, s sample) {
		s.checkRead(t, newReader(false), strings.Trim(s.json, `"`)+"\n\\N\n", s.stored, s.zero)
	})

	// A decimal comma concerns only numbers.
	eachScalar(t, func(t *testing.T, s sample) {
		if s.numeric {
			s.checkRead(t, newReader(true), "1,0", s.asJSON(t, "1")...)
		} else {
			s.checkRead(t, newReader(true), s.text, s.stored)
		}
	})
}

func TestEveryTypeIsReadFromAChangeEvent(t *testing.T) {
	check := func(t *testing.T, s sample, value string, want ...string) {
		t.Helper()
		options := debezium.Options{VersionColumn: "_version", DeletedColumn: "_deleted"}
		reader := debezium.NewJSON(options, func(m *source.Message, _ registry.Part) ([]byte, error) { return m.Value, nil })
		s.checkRead(t, reader, `{"op":"c","after":{"v":`+value+`}}`, want...)
	}

	eachType(t, func(t *testing.T, s sample) {
		check(t, s, s.json, s.stored)
		check(t, s, "null", s.zero)
	})

	// Without a schema, the column's type says what a value stands for.
	eachScalar(t, func(t *testing.T, s sample) {
		switch {
		case s.numeric:
			check(t, s, `{"scale":1,"value":"Cg=="}`, s.asJSON(t, "1")...)
		case s.kind == column.Date:
			check(t, s, "2", s.asJSON(t, `"1970-01-03"`)...)
		case s.temporal:
			check(t, s, "3602000", s.asJSON(t, `"1970-01-01 01:00:02"`)...)
		}
	})
}

func TestEveryScalarIsHashedAsByTheServer(t *testing.T) {
	const shards = 251
	options := decode.Options{Weights: slices.Repeat([]int{1}, shards), ShardBy: "cityHash64(v)"}

	eachType(t, func(t *testing.T, s sample) {
		if !s.scalar() {
			if _, err := s.plan(options); err == nil || !strings.Contains(err.Error(), "a key must be a single value") {
				t.Errorf("as a shard key: %v", err)
			}
			return
		}

		rows := s.rows(t, options)
		if err := addMessage(rows, nil, `{"v":`+s.json+`}`); err != nil {
			t.Fatal(err)
		}
		blocks := rows.FreezeShards(nil)
		checkValues(t, "the shard of its hash", sent(t, rows.Plan().Schema, blocks[s.hash%shards]), s.stored)
	})
}

// String takes any value, so a member that gets its own value has been tried before it.
func TestEveryTypeTakesItsOwnValueInAVariant(t *testing.T) {
	for _, bare := range samples() {
		for _, s := range []sample{bare, bare.wrapped()[0].inArray()} {
			rival := "String"
			if s.typ == rival {
				rival = "UInt8"
			}
			variant := sample{typ: fmt.Sprintf("Variant(%s, %s)", rival, s.typ)}
			variant.checkRead(t, nil, `{"v":`+s.json+`}`, s.typ+":"+s.stored)
		}
	}
}

func TestVariantPrefersTheNarrowestMember(t *testing.T) {
	check := func(value string, narrowestFirst ...string) {
		t.Helper()
		for i, want := range narrowestFirst {
			variant := sample{typ: "Variant(" + strings.Join(narrowestFirst[i:], ", ") + ")"}
			if got := variant.asJSON(t, value)[0]; !strings.HasPrefix(got, want+":") {
				t.Errorf("%s in %s: got %s", value, variant.typ, got)
			}
		}
	}
	check("1", "UInt8", "Int8", "UInt16", "Int256", "Decimal(9, 2)", "Decimal(18, 2)", "Float32", "Float64", "Bool", "DateTime", "FixedString(9)", "String")
	check(`"2025-03-04"`, "Date", "Date32", "DateTime", "DateTime64(3)", "FixedString(10)", "String")
	check(`"2025-03-04 05:06:07"`, "DateTime", "String", "Date")
	check(`"10.0.0.1"`, "IPv4", "IPv6", "String")
	check("[1]", "Tuple(UInt8)", "Array(UInt8)", "Array(Float32)", "String")
	check(`{"a":1}`, "Tuple(a UInt8)", "Map(String, UInt8)", "JSON", "String")
}
