package decode

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"chsink/internal/column"
	"chsink/internal/table"
	"chsink/source"
)

// newTestRows takes pairs of a column's name and type.
func newTestRows(t testing.TB, columns ...string) *Rows {
	t.Helper()
	definition := &table.Table{Zone: "UTC"}
	for i := 0; i < len(columns); i += 2 {
		definition.Columns = append(definition.Columns, table.Column{Name: columns[i], Type: columns[i+1]})
	}
	plan, err := Compile(definition, Options{MaxMessageBytes: 1 << 20})
	if err != nil {
		t.Fatal(err)
	}
	return NewRows(plan)
}

func (r *Rows) add(m *source.Message) error {
	err := r.Begin(m)
	if err == nil {
		err = r.JSON(m.Value)
	}
	if err != nil {
		r.Rollback()
	}
	return err
}

func (r *Rows) addText(text string) error { return r.add(&source.Message{Value: []byte(text)}) }

// wire is the rows as they would be sent.
func (r *Rows) wire() string {
	var out bytes.Buffer
	w, blocks := bufio.NewWriter(&out), []column.Block{r.Freeze()}
	for i := range r.plan.Schema.Types {
		r.plan.Schema.WriteColumn(w, blocks, i)
	}
	_ = w.Flush()
	return out.String()
}

func FuzzScanner(f *testing.F) {
	for _, seed := range []string{
		`{"a":[1,-2.5e+3,true,false,null,"x"],"b":{}}`, `"tab\t \u00e9 \ud83d\ude00 \ud83d \\ \/ 12345678"`, `[1,]`, `{"a":1,}`, `01`, `-`, `1.`, `1e`,
		"\"a\x01\"", "\"\xff\xfe 12345678\"", ` [ ] `, `{"a" 1}`, `nul`, `"\u12g4"`, `"!#[]!#[]"`, strings.Repeat("[", 129) + strings.Repeat("]", 129),
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var s scanner
		s.reset(text)
		start := s.space(0)
		end, err := s.skip(start, 0)
		if err != nil && strings.Contains(err.Error(), "nested deeper") {
			if bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) <= maxDepth {
				t.Fatalf("%q: %v", text, err)
			}
			return
		}
		valid := err == nil && s.space(end) == len(text)
		if valid != json.Valid(text) {
			t.Fatalf("%q: the scanner says %v (%v), and encoding/json the opposite", text, valid, err)
		}
		// encoding/json replaces bytes that are not UTF-8, which a String keeps.
		if valid && text[start] == '"' && utf8.Valid(text) {
			var want string
			got, _, err := s.text(start, new([]byte))
			if err = errors.Join(err, json.Unmarshal(text, &want)); err != nil || string(got) != want {
				t.Fatalf("%q: got %q, want %q, %v", text, got, want, err)
			}
		}
	})
}

// Only valid JSON may give rows, and a refused message must leave no trace.
func FuzzRows(f *testing.F) {
	for _, seed := range []string{
		`{"i":1,"s":"x","a":[[1,null]],"m":{"k":[1]},"t":{"x":1,"y":"2025-03-04"},"v":[1],"d":{"a":[1,"x",[]]},"j":{"p":{"q":[1.5]},"z":"\ud83d"},"n":[{"a":1}]}`,
		`[{"s":{"a":1},"S":2},{"i":"x","i":null}] {"n.a":[1],"n":{"b":["x"]}}`, `{"t":null,"d":1,"v":12,"j":{},"s":007,"i":1234567,"z":1,"z":2}`, `{"v":{"x":1},"t":[1,"04/Mar/2025:06:06:07 +0100"],"j":{"u":{"w":1}}}`,
	} {
		f.Add([]byte(seed))
	}
	columns := []string{
		"i", "Nullable(Int128)", "s", "String", "a", "Array(Array(Nullable(Decimal(9, 2))))", "m", "Map(String, Array(Float32))",
		"t", "Tuple(x UInt8, y DateTime64(3, 'Europe/Berlin'))", "v", "Variant(Array(UInt8), Date, String, Tuple(x Int8))", "d", "Dynamic",
		"j", "JSON(`p.q` Array(Decimal(9, 2)), u Tuple(w UUID))", "n.a", "Array(IPv6)", "n.b", "Array(FixedString(3))",
	}
	const good = `{"i":7,"s":"s","a":[[1]],"m":{"k":[2]},"v":"v","d":[1],"j":{"k":1},"n.b":["b"]}`
	rows := newTestRows(f, columns...)
	if err := errors.Join(rows.addText(good), rows.addText(good)); err != nil {
		f.Fatal(err)
	}
	want := rows.wire()
	f.Fuzz(func(t *testing.T, text []byte) {
		_ = rows.addText(good)
		err := rows.add(&source.Message{Value: text})
		_ = rows.addText(good)
		rows.complete()
		for _, b := range rows.builders {
			if b.Rows() != rows.Count() {
				t.Fatalf("%q: %s has %d of %d rows", text, b.Type, b.Rows(), rows.Count())
			}
		}
		if got := rows.wire(); err != nil && got != want {
			t.Fatalf("%q was refused (%v) but changed its neighbours", text, err)
		}
		for values := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(text, []byte("\ufeff")))); err == nil && values.InputOffset() < int64(len(text)) && values.More(); {
			if err := values.Decode(new(json.RawMessage)); err != nil {
				t.Fatalf("%q gave rows: %v", text, err)
			}
		}
	})
}

// The shortcuts and the vector scan may only be faster, never different.
func FuzzShortcuts(f *testing.F) {
	for _, seed := range []string{
		"0", "-0", "007", "127", "-128", "-129", "1234567", "12345678", "18446744073709551615", "9999999999999999999", "-9223372036854775808", "1e2", "1.", "1.50",
		"19.927", "0.1234567890123", "123456789012345.6", "true", "falsey", `""`, `"label"`, `"a label of 16 by"`, `"a\u0000"`, `"` + strings.Repeat("é", 40) + `\n"`,
	} {
		f.Add(seed, uint8(0))
		f.Add(seed, uint8(40))
	}
	var quick, general []*Rows
	for _, typ := range []string{"Int8", "UInt64", "Nullable(Int64)", "Float64", "Bool", "Nullable(Bool)", "String", "LowCardinality(String)", "Date"} {
		quick, general = append(quick, newTestRows(f, "v", typ)), append(general, newTestRows(f, "v", typ))
		general[len(general)-1].columns[0].shortcut = column.NoShortcut
	}
	f.Fuzz(func(t *testing.T, value string, padding uint8) {
		text := `{"v":` + value + `}` + strings.Repeat(" ", int(padding))
		found, portable := marks(nil).of([]byte(text)), make([]byte, len(text)/markStep*markStep/8)
		markPortable(portable, []byte(text)[:8*len(portable)])
		if !bytes.HasPrefix(found, portable) {
			t.Fatalf("%q: marks %x, but portably %x", text, found, portable)
		}
		for pos := range len(text) + 1 {
			want := pos + strings.IndexFunc(text[pos:]+`"`, func(r rune) bool { return r < ' ' || r == '"' || r == '\\' })
			if got := found.next(pos); got != want {
				t.Fatalf("%q from %d: got %d, want %d", text, pos, got, want)
			}
		}
		for i := range quick {
			if got, want := fmt.Sprint(quick[i].addText(text), quick[i].wire()), fmt.Sprint(general[i].addText(text), general[i].wire()); got != want {
				t.Fatalf("%s from %q: got %q, want %q", quick[i].builders[0].Type, value, got, want)
			}
		}
	})
}

func TestKeysMatchWhateverCameBefore(t *testing.T) {
	names := []string{"a", "ab", "a_name_of_14_b", "a_name_of_15_by", "a_name_of_16_byt", `q"uote`, "é"}
	var columns []string
	for _, name := range names {
		columns = append(columns, name, "UInt8")
	}
	rows, r := newTestRows(t, columns...), rand.New(rand.NewPCG(1, 1))
	for range 300 {
		var members []string
		for _, i := range r.Perm(len(names)) {
			for _, m := range []struct{ name, value string }{{names[i], fmt.Sprint(i)}, {names[i] + "\x00", "99"}}[:1+r.IntN(2)] {
				key, _ := json.Marshal(m.name)
				members = append(members, string(key)+[]string{":", " : "}[r.IntN(2)]+m.value)
			}
		}
		text := "{" + strings.Join(members, ",") + "}"
		if err := errors.Join(rows.addText(text), rows.addText(text)); err != nil || rows.wire() != "\x00\x00\x01\x01\x02\x02\x03\x03\x04\x04\x05\x05\x06\x06" {
			t.Fatalf("%s: %v", text, err)
		}
	}
}

func TestLimits(t *testing.T) {
	check := func(typ, value, want string) {
		t.Helper()
		rows := newTestRows(t, "v", typ)
		rows.plan.options.MaxMessageBytes = 4 << 20
		if err := rows.addText(`{"v":` + value + `}`); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", typ, err, want)
		}
	}
	check("String", `"`+strings.Repeat("x", 4<<20)+`"`, "limit of 4194304 (max_message_bytes)")
	check("Array(FixedString(1000000))", `[`+strings.Repeat(`"",`, 100)+`""]`, "limit of 67108864 bytes")
	check("Map(String, UInt8)", `{`+strings.Repeat(`"k":1,`, maxMembers)+`"k":1}`, "limit of 250000")
	check("Dynamic", strings.Repeat("[", 128)+strings.Repeat("]", 128), "limit of 128")
	check("JSON", "{\"a\":\"\xff\"}", "not UTF-8")
}

func TestTimeWithoutAZoneIsInTheServers(t *testing.T) {
	plan, err := Compile(&table.Table{Zone: "Asia/Tokyo", Columns: []table.Column{{Name: "v", Type: "DateTime"}}}, Options{MaxMessageBytes: 100})
	if err != nil {
		t.Fatal(err)
	}
	rows := NewRows(plan)
	if err := rows.addText(`{"v":"1970-01-01 09:00:07"}`); err != nil || rows.wire() != "\x07\x00\x00\x00" {
		t.Errorf("not stored as second 7: %v", err)
	}
}

func TestNamesThatDifferOnlyInCase(t *testing.T) {
	rows := newTestRows(t, "ab", "UInt8", "AB", "UInt8")
	if err := rows.addText(`{"AB":2,"Ab":9,"ab":1}`); err != nil || rows.Unknown() != 1 || rows.wire() != "\x01\x02" {
		t.Errorf("an exact name must find its own column, and an ambiguous one none: %v", err)
	}
}
