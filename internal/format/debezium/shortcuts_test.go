package debezium

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"chsink/internal/datum"
	"chsink/internal/decode"
	"chsink/internal/dev/weblog"
	"chsink/internal/format"
	"chsink/internal/registry"
	"chsink/internal/table"
	"chsink/source"
)

// withoutShortcuts fills a row with the one field of a jsonRow, which it takes out of its object first.
type withoutShortcuts struct{ *jsonRow }

func (j withoutShortcuts) Fill(row *format.Row) (err error) {
	b, value, schema := &row.Bindings(j.names)[0], j.layout.Value(0), j.members[0]
	if schema == nil {
		if schema, err = j.guess(value, b.Builder.Type, row.Plan().Columns[b.Column].Scale); err != nil {
			return row.Blame(b, err)
		}
	}

	converted, err := j.convert(value, schema)
	switch {
	case err != nil || converted || schema != nil && (value[0] == '[' || value[0] == '{'):
		return j.fillField(row, b, 0)
	case j.readPlain(value):
		return row.Put(b, &j.scalar)
	}
	return row.PutJSON(b, value)
}

func FuzzShortcutsOfAField(f *testing.F) {
	for _, seed := range []string{
		`0`, `-0`, `1`, `-7`, `300`, `19000`, `1741064767250`, `18446744073709551616`, `1.5`, `1e2`, `NaN`, `-Infinity`, `true`, `false`, `null`,
		`""`, `"a"`, `"12"`, `"Dw=="`, `"a\"\u00e9"`, `"10.0.0.1"`, `"2025-03-04Z"`, `"05:06:07Z"`, `"+12025-03-04T05:06:07Z"`, `"2025-03-04T05:06:07Z"`,
		`"b654b2a6-6a8e-4dde-a2aa-82f3d58bd0cf"`, `[]`, `["a",null]`, `[19000]`, `{"a":1}`, `{"scale":1,"value":"Dw=="}`,
	} {
		f.Add(seed)
	}
	types := []string{
		"UInt8", "Nullable(Int64)", "Int128", "Float32", "Float64", "Decimal(9, 2)", "Bool", "String", "LowCardinality(String)", "FixedString(4)", "Enum8('a' = 1)",
		"UUID", "IPv4", "Date", "DateTime64(3)", "Time", "Array(String)", "Array(Date)", "Map(String, Int8)", "Variant(Int64, String)", "Dynamic", "JSON",
	}
	typesWithScale := []string{"Float64", "Decimal(9, 2)", "String", "Array(String)"}
	schemas := []*connectSchema{
		nil, {Type: "string"}, {Type: "bytes"}, {Type: "int32", logical: datum.Logical{Meaning: datum.Days}},
		{Type: "string", logical: datum.Logical{Meaning: datum.ZonedText}},
	}

	f.Fuzz(func(t *testing.T, value string) {
		for _, schema := range schemas {
			record := newJSONRow(Options{}, true)
			if record.open([]byte(`{"v":`+value+`}`), &connectSchema{Values: schema}) != nil || record.layout.Len() != 1 {
				return
			}

			for _, scale := range []*int{nil, new(2)} {
				for _, typ := range types {
					if scale != nil && !slices.Contains(typesWithScale, typ) {
						continue
					}
					rig := valueRig{T: t, rule: decode.Rule{Scale: scale}}
					got, err := rig.stored(typ, func(row *format.Row) error { return row.Append(record) })
					want, wantErr := rig.stored(typ, func(row *format.Row) error { return row.Append(withoutShortcuts{record}) })
					if got != want || fmt.Sprint(err) != fmt.Sprint(wantErr) {
						t.Errorf("%s into %s with %+v: got %q (%v), want %q (%v)", value, typ, schema, got, err, want, wantErr)
					}
				}
			}
		}
	})
}

func readerOfBareJSON(options Options) *Reader {
	options.VersionColumn, options.DeletedColumn = "_version", "_deleted"
	return NewJSON(options, func(m *source.Message, part registry.Part) ([]byte, error) { return part.Of(m), nil })
}

// describeEvent is all that a reader says of a message.
func describeEvent(r *Reader, m *source.Message) string {
	kind, err := r.Open(m)
	if err != nil || kind == Control || kind == Truncation {
		return fmt.Sprint(kind, err)
	}

	text := fmt.Sprint(kind, r.MayLack(), r.Source.Position())
	for _, add := range []func(*datum.Tree) (datum.Node, error){r.AppendBefore, r.AppendEnvelope, r.Append} {
		var tree datum.Tree
		n, err := add(&tree)
		if err != nil || n == datum.None {
			text += fmt.Sprint(err)
		} else {
			text += string(tree.AppendJSON(nil, n))
		}
	}
	return text
}

func FuzzEventsDoNotDependOnEarlierOnes(f *testing.F) {
	const update = `{"before":{"a":1,"b":"x"},"after":{"a":22,"b":"Dw=="},"source":{"lsn":5},"op":"u"}`
	seeds := []string{
		update, strings.Replace(update, `"a":22,"b"`, `"a":2,"bb"`, 1), strings.Replace(update, `5}`, `5,}`, 1), `{"a":1,"b":"x"}`,
		`{"before":{"a":1,"b":"x"},"after":null,"source":{"lsn":6},"op":"d"}`, `{"after":{"a":1,"b":"x"},"payload":{"after":{"a":22,"c":3}},"op":"c"}`,
		`{"schema":null,"payload":` + update + `}`, `{"schema":{},"payload":null}`, `{"schema":{"fields":[}]},"payload":` + update + `}`,
		`{"schema":{"fields":[{"field":"after","fields":[{"field":"b","type":"bytes"}]}]},"payload":` + update + `}`,
	}
	for _, first := range seeds {
		for _, second := range seeds {
			f.Add(first, second)
		}
	}

	f.Fuzz(func(t *testing.T, first, second string) {
		for _, options := range []Options{{}, {Flattened: true}} {
			used, m := readerOfBareJSON(options), &source.Message{Value: []byte{}}
			for _, value := range []string{first, first, second, second, first} {
				m.Value = append(m.Value[:0], value...)
				if got, want := describeEvent(used, m), describeEvent(readerOfBareJSON(options), m); got != want {
					t.Fatalf("%s\ngives %s\nand by itself %s", value, got, want)
				}
			}
		}
	})
}

func TestAnEventAllocatesNothingInTheSteadyState(t *testing.T) {
	rig := valueRig{T: t}
	definition := &table.Table{Zone: "UTC", Columns: []table.Column{{Name: "at", Type: "DateTime64(6)"}}}
	for _, c := range append(weblog.Columns(), [2]string{"_version", "UInt64"}, [2]string{"_deleted", "UInt8"}) {
		definition.Columns = append(definition.Columns, table.Column{Name: c[0], Type: c[1]})
	}
	plan, err := decode.Compile(definition, decode.Options{MaxMessageBytes: 1 << 20})
	rig.must(err)

	row, reader := format.NewRow(decode.NewRows(plan)), readerOfBareJSON(Options{})
	fields := append([]byte(`{"at":1741064767250000,`), weblog.Shape{}.Message(1)[1:]...)
	m, take := &source.Message{Value: weblog.Encoder("debezium")(fields)}, row.Append
	allocations := testing.AllocsPerRun(100, func() {
		rig.must(row.Begin(m))
		rig.must(reader.Each(m, take))
		row.Rollback()
	})
	if allocations != 0 {
		t.Errorf("%v allocations for an event", allocations)
	}
}

func TestQuickLookFindsEachSpellingOfThePlaceholder(t *testing.T) {
	for _, setting := range []string{"", "x", `a"b`, "é/<", "hex:414243"} {
		p := NewPlaceholder(setting)
		forms := append([][]byte{base64.StdEncoding.AppendEncode(nil, p.bytes)}, p.texts...)
		for _, form := range forms {
			characters := []rune(string(form))
			for escaped, c := range characters {
				head, _ := json.Marshal(string(characters[:escaped]))
				tail, _ := json.Marshal(string(characters[escaped+1:]))
				spelt := fmt.Sprintf(`%s\u%04x%s`, head[:len(head)-1], c, tail[1:])

				for _, value := range []string{string(datum.AppendQuoted(nil, form)), spelt, "[ " + spelt + " ]"} {
					row := decode.NewLayout()
					if err := row.Split([]byte(`{"a":[],"v":` + value + `,"z":1}`)); err != nil || !p.mayBeInRow(row) {
						t.Errorf("%s is not seen as the placeholder %q", value, setting)
					}
				}
			}
		}
	}

	p := NewPlaceholder("")
	if similar := `"` + string(nameUUID(p.bytes)[:4]) + `zzzz-0000-0000-0000-000000000000"`; p.mayBeInJSON([]byte(similar)) {
		t.Errorf("%s is seen as the placeholder", similar)
	}
}
