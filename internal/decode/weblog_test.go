package decode

import (
	"slices"
	"testing"

	"chsink/internal/dev/weblog"
	"chsink/source"
)

// chunkOf is about as many messages as a chunk has.
func chunkOf(t testing.TB, shape weblog.Shape) (*Rows, []source.Message) {
	var columns []string
	for _, c := range weblog.Columns() {
		columns = append(columns, c[:]...)
	}
	messages := make([]source.Message, 480)
	for id := range messages {
		messages[id].Value = shape.Message(1_000_000 + id)
	}
	return newTestRows(t, columns...), messages
}

func (r *Rows) addAll(t testing.TB, messages []source.Message) {
	for i := range messages {
		if err := r.add(&messages[i]); err != nil {
			t.Fatal(err)
		}
	}
}

func TestDecodingAllocatesNothingInTheSteadyState(t *testing.T) {
	check := func(name string, rows *Rows, messages []source.Message) {
		t.Helper()
		allocations := testing.AllocsPerRun(5, func() {
			rows.addAll(t, messages)
			for _, b := range rows.builders {
				b.Reset()
			}
			rows.reset()
		})
		if allocations != 0 {
			t.Errorf("%s: %v allocations for %d messages", name, allocations, len(messages))
		}
	}
	for name, shape := range map[string]weblog.Shape{"standard": {}, "shuffled": {Shuffled: true}} {
		rows, messages := chunkOf(t, shape)
		check(name, rows, messages)
	}
	for _, c := range [][2]string{
		{"Int256", `"-730000000000000000019"`}, {"Decimal(38, 2)", "19.989999"}, {"Float32", "1.00000000000000000000000000000000000001e-3"}, {"Bool", `"TRUE"`},
		{"Enum8('a' = 1)", `"a"`}, {"FixedString(40)", `"a\nb"`}, {"IPv6", `"2001:db8::1"`}, {"Nullable(Date)", `"2025-03-04"`},
		{"DateTime('Europe/Berlin')", `"2025-03-04 05:06:07"`}, {"DateTime64(6)", "1741064767250"},
		{"DateTime", `"04/Mar/2025:06:06:07 +0100"`}, {"DateTime", `"Tue, 04 Mar 2025 05:06:07 GMT"`},
		{"Map(String, Array(Nullable(UInt8)))", `{"a":[1,null],"\u0062":[],"a":[]}`}, {"Tuple(a Int8, b String)", `{"B":{"x":1},"other":1}`},
		{"Nested(a Int8, b String)", `[{"a":1},{"b":"x"}]`}, {"Variant(Int64, String)", `"x"`}, {"Variant(Date, Float64, UInt8, UUID)", "300.5"},
		{"Dynamic", `"text"`}, {"Dynamic", "1.5"}, {"JSON", `{"a":{"b":[1,"x",2.5]}}`},
	} {
		check(c[0]+" from "+c[1], newTestRows(t, "v", c[0]), []source.Message{{Value: []byte(`{"v":` + c[1] + `}`)}})
	}
}

func BenchmarkDecode(b *testing.B) {
	for name, shape := range map[string]weblog.Shape{"standard": {}, "shuffled": {Shuffled: true}} {
		b.Run(name, func(b *testing.B) {
			rows, messages := chunkOf(b, shape)
			// Several chunks, so that the branch predictor cannot learn one by heart.
			for id := range 40 * len(messages) {
				messages = append(messages, source.Message{Value: shape.Message(2_000_000 + id)})
			}
			for b.Loop() {
				for chunk := range slices.Chunk(messages, 480) {
					rows.addAll(b, chunk)
					rows.Freeze()
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(messages)), "ns/message")
		})
	}
}
