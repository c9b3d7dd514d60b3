package decode

import (
	"bufio"
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"chsink/internal/column"
	"chsink/internal/datum"
	"chsink/internal/table"
	"chsink/source"
)

// sparseKinds has a type of each layout, and values for it.
func sparseKinds() [][]string {
	return [][]string{
		{"Nullable(Int64)", "1", "-7", "null"}, {"UInt8", "3", "null"}, {"String", `"x"`, `""`, `"a\nb"`}, {"Nullable(String)", `"y"`, "null"},
		{"LowCardinality(String)", `"a"`, `""`, `"longer than sixteen bytes"`}, {"LowCardinality(Nullable(String))", `"b"`, "null"},
		{"FixedString(3)", `"ab"`}, {"Enum16('a' = -300, 'b' = 2)", `"b"`}, {"Nullable(Enum8('a' = 5))", `"a"`}, {"Decimal(38, 2)", "1.5"},
		{"Array(Nullable(Int8))", "[]", "[1,null]"}, {"Array(Array(LowCardinality(String)))", `[["a"],[]]`}, {"Map(String, Array(UInt8))", `{"k":[1]}`, "{}"},
		{"Tuple(a String, b Array(Int8), c Tuple(d LowCardinality(String), e Nullable(Int8)))", `{"a":"x"}`, `{"c":{"e":1},"b":[1]}`},
		{"Variant(Array(UInt8), String)", `"v"`, "[1]", "null"}, {"Dynamic", "1", `["x"]`}, {"JSON", `{"a":1}`},
	}
}

// denseRows is the plain way to fill columns: every row gives each a value or a default.
type denseRows struct {
	plan     *Plan
	builders []*column.Builder
	places   []uint8
}

// add takes the JSON of each column's value, which is empty if the row lacks it.
func (d *denseRows) add(t *testing.T, values []string, place uint8) {
	t.Helper()
	fill := &filler{ledger: &ledger{}, tree: &datum.Tree{}}
	fill.allow(0)
	d.places = append(d.places, place)
	for i, c := range d.plan.Columns {
		b := d.builders[i]
		if values[i] != "" {
			if err := fill.putJSON(newTarget(b, ""), []byte(values[i])); err != nil {
				t.Fatal(err)
			}
		}

		has := b.Rows() == len(d.places)
		if c.Flag >= 0 {
			d.builders[c.Flag].Flag(has)
		}
		if !has {
			b.Default()
		}
	}
}

func (d *denseRows) truncate(rows int) {
	d.places = d.places[:rows]
	for _, b := range d.builders {
		b.Truncate(rows)
	}
}

func (d *denseRows) freeze(shards int) []column.Block {
	schema, places := d.plan.Schema, d.places
	blocks := make([]column.Block, shards)
	if len(places) > 0 && slices.Min(places) == slices.Max(places) {
		blocks[places[0]] = schema.Freeze(d.builders)
	} else if len(places) > 0 {
		to := [][]*column.Builder{schema.NewBuilders(), schema.NewBuilders(), schema.NewBuilders()}
		for i, b := range d.builders {
			b.Scatter([]*column.Builder{to[0][i], to[1][i], to[2][i]}, places, nil, nil)
		}
		for shard := range blocks {
			blocks[shard] = schema.Freeze(to[shard])
		}
	}

	d.builders, d.places = schema.NewBuilders(), nil
	return blocks
}

// sparseTable makes up rows for a table with each of the sparseKinds three times: plain, with a
// DEFAULT, and inside an object.
type sparseTable struct {
	*rand.Rand
	definition table.Table
	values     [][]string // that each column can have
}

// The first columns of a sparseTable.
const (
	keyColumn = iota
	nestedColumn
	otherNestedColumn
)

func newSparseTable(seed uint64) *sparseTable {
	s := &sparseTable{Rand: rand.New(rand.NewPCG(seed, 0)), definition: table.Table{Zone: "UTC"}}
	add := func(c table.Column, values ...string) {
		s.definition.Columns = append(s.definition.Columns, c)
		s.values = append(s.values, values)
	}
	add(table.Column{Name: "key", Type: "UInt8"}, "0", "1", "2")
	add(table.Column{Name: "n.a", Type: "Array(Int8)"}, "[1,2]")
	add(table.Column{Name: "n.b", Type: "Array(String)"}, `["x","y"]`)
	add(table.Column{Name: "n.c", Type: "Array(Int8)", Kind: "DEFAULT", Expression: "[]"}, "[3,4]")
	for i, kind := range sparseKinds() {
		add(table.Column{Name: fmt.Sprint("c", i), Type: kind[0]}, kind[1:]...)
		add(table.Column{Name: fmt.Sprint("d", i), Type: kind[0], Kind: "DEFAULT", Expression: "x"}, kind[1:]...)
		if !strings.HasPrefix(kind[0], "Array") {
			add(table.Column{Name: fmt.Sprint("in.c", i), Type: kind[0]}, kind[1:]...)
		}
	}
	return s
}

// row returns an object that has each column by some chance, and the values that it must give.
func (s *sparseTable) row(chance float64) (object string, values []string) {
	values = make([]string, len(s.values))
	var members, inner []string
	hasNested := false
	for i, c := range s.definition.Columns {
		if s.Float64() >= chance && (i != keyColumn || s.IntN(4) == 0) {
			continue
		}
		values[i] = s.values[i][s.IntN(len(s.values[i]))]
		hasNested = hasNested || strings.HasPrefix(c.Name, "n.")
		if name, inside := strings.CutPrefix(c.Name, "in."); inside && s.IntN(8) > 0 {
			inner = append(inner, fmt.Sprintf("%q:%s", name, values[i]))
		} else {
			members = append(members, fmt.Sprintf("%q:%s", c.Name, values[i]))
		}
	}
	if hasNested && values[nestedColumn] == "" {
		values[nestedColumn] = "[0,0]"
	}
	if hasNested && values[otherNestedColumn] == "" {
		values[otherNestedColumn] = `["",""]`
	}

	members = append(members, `"in":{`+strings.Join(inner, ",")+"}")
	if values[keyColumn] == "" && len(members) == 1 && len(inner) == 0 {
		members = append(members, `"key":null`) // a row needs some field
	}
	if s.IntN(3) == 0 {
		s.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	}
	return "{" + strings.Join(members, ",") + "}", values
}

// addMessage gives both the same few rows, which are sometimes followed by a bad one.
func (s *sparseTable) addMessage(t *testing.T, rows *Rows, dense *denseRows, chance float64, shards int) {
	t.Helper()
	first, message := len(dense.places), ""
	for range 1 + s.IntN(3) {
		object, values := s.row(chance)
		message += object
		dense.add(t, values, uint8(max(slices.Index(s.values[keyColumn], values[keyColumn]), 0)%shards))
	}

	bad := s.IntN(5) == 0
	if bad {
		faults := []string{`{"c2":"x","d10":[1,"x"]}`, `{"d2":"x","d13":{"a":"x","b":[1,{}]}}`, `{"n.a":[1],"n.b":[]}`, `{"d0":1,"c16":{},`}
		message += faults[s.IntN(len(faults))]
		dense.truncate(first)
	}
	if err := rows.addText(message); (err != nil) != bad {
		t.Fatalf("%s: %v", message, err)
	}
}

func columnBytes(schema *column.Schema, block column.Block, i int) []byte {
	var out bytes.Buffer
	w := bufio.NewWriter(&out)
	schema.WriteColumn(w, []column.Block{block}, i)
	_ = w.Flush()
	return out.Bytes()
}

func TestSparseRowsGiveTheBytesOfDenseFilling(t *testing.T) {
	for seed := range uint64(18) {
		s, shards := newSparseTable(seed), 1+int(seed%3)
		plan, err := Compile(&s.definition, Options{MaxMessageBytes: 1 << 20, Weights: evenWeights(shards), ShardBy: "key"})
		if err != nil {
			t.Fatal(err)
		}
		rows := NewRows(plan)
		dense := &denseRows{plan: plan, builders: plan.Schema.NewBuilders()}

		for chunk := range 6 {
			chance := []float64{0, 0.01, 0.1, 0.5, 0.95, 1}[s.IntN(6)]
			for range s.IntN(40) {
				s.addMessage(t, rows, dense, chance, shards)
			}

			got := rows.FreezeShards(nil)
			for shard, want := range dense.freeze(shards) {
				if got[shard].Rows != want.Rows {
					t.Fatalf("seed %d, chunk %d, shard %d: %d rows, want %d", seed, chunk, shard, got[shard].Rows, want.Rows)
				}
				for i, name := range plan.Schema.Names {
					if got, want := columnBytes(plan.Schema, got[shard], i), columnBytes(plan.Schema, want, i); !bytes.Equal(got, want) {
						t.Fatalf("seed %d, chunk %d, shard %d, %s %s:\n got %x\nwant %x", seed, chunk, shard, name, plan.Schema.Types[i].Name, got, want)
					}
				}
			}
		}
	}
}

func TestARowLeavesTheColumnsThatItLacksAlone(t *testing.T) {
	s := newSparseTable(0)
	plan, err := Compile(&s.definition, Options{MaxMessageBytes: 1 << 20})
	if err != nil {
		t.Fatal(err)
	}
	rows := NewRows(plan)
	for range 3 {
		if err := rows.addText(`{"key":1,"in":{"c2":"x"}}`); err != nil {
			t.Fatal(err)
		}
	}

	var opened []string
	for _, c := range rows.changes.columns {
		opened = append(opened, plan.Columns[c.index].Name)
	}
	filled := 0
	for _, b := range rows.builders {
		filled += b.Rows()
	}
	if !slices.Equal(opened, []string{"key", "in.c2"}) || filled != 6 {
		t.Errorf("a rollback would visit %q, and the builders have %d values", opened, filled)
	}
}

func BenchmarkSparse(b *testing.B) {
	const width, chunk = 2000, 256
	for _, c := range []struct {
		name, prefix, member string
		shards               int
	}{{"flat", "", `"c%d":7`, 1}, {"nested", "in.", `"in":{"c%d":7}`, 1}, {"sharded", "", `"c%d":7`, 3}} {
		b.Run(c.name, func(b *testing.B) {
			definition := &table.Table{Zone: "UTC", Columns: []table.Column{{Name: "id", Type: "UInt64"}}}
			messages := make([]source.Message, width)
			for i := range messages {
				definition.Columns = append(definition.Columns, table.Column{Name: fmt.Sprint(c.prefix, "c", i), Type: "Nullable(Int64)"})
				messages[i].Value = fmt.Appendf(nil, `{"id":%d,`+c.member+"}", i, i*7%width)
			}
			plan, err := Compile(definition, Options{MaxMessageBytes: 1 << 20, Weights: evenWeights(c.shards), ShardBy: "id"})
			if err != nil {
				b.Fatal(err)
			}

			rows := NewRows(plan)
			for b.Loop() {
				for part := range slices.Chunk(messages, chunk) {
					rows.addAll(b, part)
					rows.FreezeShards(nil)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(messages)), "ns/message")
		})
	}
}
