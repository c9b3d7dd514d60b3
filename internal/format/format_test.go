package format_test

import (
	"bufio"
	"bytes"
	"encoding/binary"
	stdcsv "encoding/csv"
	"encoding/json"
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"chsink/internal/column"
	"chsink/internal/datum"
	"chsink/internal/decode"
	"chsink/internal/dev/weblog"
	"chsink/internal/format"
	"chsink/internal/format/avro"
	"chsink/internal/format/csv"
	"chsink/internal/format/debezium"
	"chsink/internal/format/protobuf"
	"chsink/internal/registry"
	"chsink/internal/table"
	"chsink/source"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// sink takes messages of one format into one table.
type sink struct {
	reader  format.Reader // nil for JSON
	row     *format.Row
	take    func(format.Record) error
	message source.Message
}

func newSink(reader format.Reader, columns [][2]string) *sink {
	t := &table.Table{Zone: "UTC"}
	for _, c := range columns {
		t.Columns = append(t.Columns, table.Column{Name: c[0], Type: c[1]})
	}
	row := format.NewRow(decode.NewRows(must(decode.Compile(t, decode.Options{MaxMessageBytes: 1 << 20}))))
	return &sink{reader: reader, row: row, take: row.Append}
}

func (s *sink) add(value []byte) error {
	s.message.Value = value
	err := s.row.Begin(&s.message)
	if err == nil && s.reader == nil {
		err = s.row.JSON(value)
	} else if err == nil {
		err = s.reader.Each(&s.message, s.take)
	}
	if err != nil {
		s.row.Rollback()
	}
	return err
}

// wire is the first columns as they would be sent.
func (s *sink) wire(columns int) string {
	var out bytes.Buffer
	w, blocks := bufio.NewWriter(&out), []column.Block{s.row.Freeze()}
	for i := range columns {
		s.row.Plan().Schema.WriteColumn(w, blocks, i)
	}
	_ = w.Flush()
	return out.String()
}

func avroReader(schema string) format.Reader {
	return &avro.Reader{Schema: must(avro.Compile(&registry.Source{Text: schema}))}
}

func protobufReader(schema, message string) format.Reader {
	return must(protobuf.ReadersOf(must(protobuf.Compile(&registry.Source{Text: schema})), message))()
}

func changesReader() format.Reader {
	unframe := func(m *source.Message, part registry.Part) ([]byte, error) { return part.Of(m), nil }
	return debezium.NewJSON(debezium.Options{VersionColumn: "_version", DeletedColumn: "_deleted"}, unframe)
}

func weblogSinks() map[string]*sink {
	avroSchema, protoSchema := weblog.Schemas()
	var names []string
	for _, c := range weblog.Columns() {
		names = append(names, c[0])
	}
	sinks := map[string]*sink{}
	for name, reader := range map[string]format.Reader{
		"json": nil, "avro": avroReader(avroSchema), "protobuf": protobufReader(protoSchema, ""), "debezium": changesReader(),
		"csv": csv.NewReader(csv.Dialect{Delimiter: ",", Quote: `"`, NullText: `\N`}, false, names), "tsv": csv.NewReader(csv.Dialect{Delimiter: "\t", NullText: `\N`}, true, names),
	} {
		sinks[name] = newSink(reader, weblog.Columns())
	}
	return sinks
}

func weblogMessages(name string) (messages [][]byte) {
	for id := range 400 {
		messages = append(messages, weblog.Encoder(name)(weblog.Shape{}.Message(id)))
	}
	return messages
}

func TestAllFormatsGiveTheSameBytesWithoutAllocating(t *testing.T) {
	wires := map[string]string{}
	for name, s := range weblogSinks() {
		messages := weblogMessages(name)
		addAll := func() {
			for _, m := range messages {
				if err := s.add(m); err != nil {
					t.Fatalf("%s: %v", name, err)
				}
			}
		}
		addAll()
		wires[name] = s.wire(len(weblog.Columns()))
		// Freezing makes the block and its index.
		if n := testing.AllocsPerRun(3, func() { addAll(); s.row.Freeze() }); n > 2 && name != "debezium" {
			t.Errorf("%s allocates %v times for %d messages", name, n, len(messages))
		}
	}
	for name, wire := range wires {
		if wire != wires["json"] {
			t.Errorf("%s differs from JSON", name)
		}
	}
}

func BenchmarkFormats(b *testing.B) {
	for name, s := range weblogSinks() {
		messages := weblogMessages(name)
		b.Run(name, func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				_ = s.add(messages[i%len(messages)])
				if i%len(messages) == 0 {
					s.row.Freeze()
				}
			}
		})
	}
}

// Fields that a message leaves out must each cost the same, however many there are.
func BenchmarkSparseProtobuf(b *testing.B) {
	for _, width := range []int{20, 200, 2000} {
		var fields strings.Builder
		for n := 1; n <= width; n++ {
			fmt.Fprintf(&fields, "optional int32 f%d = %[1]d;", n)
		}
		s := newSink(protobufReader(`syntax = "proto3"; message M {`+fields.String()+"}", ""), [][2]string{{"f1", "Int32"}})
		message := []byte("\x08\x01")
		b.Run(fmt.Sprint(width), func(b *testing.B) {
			for b.Loop() {
				if err := s.add(message); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestDecimalsKeepTheirValue(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	var s datum.Scalar
	for range 2000 {
		unscaled, scale := make([]byte, 1+random.IntN(20)), int64(random.IntN(60)-10)
		for i := range unscaled {
			unscaled[i] = []byte{0, 0xFF, byte(random.Uint32())}[random.IntN(3)]
		}
		n := new(big.Int).SetBytes(unscaled)
		if unscaled[0] >= 0x80 {
			n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(unscaled))))
		}
		err := s.SetDecimal(unscaled, scale)
		want, _ := new(big.Rat).SetString(n.String() + "e" + big.NewInt(-scale).String())
		if got, ok := new(big.Rat).SetString(string(s.Bytes)); err != nil || !ok || got.Cmp(want) != 0 || !json.Valid(s.Bytes) {
			t.Fatalf("%x with scale %d gave %s, %v", unscaled, scale, s.Bytes, err)
		}
	}
}

// fuzzBothWays checks that a message gives the same rows straight and through its JSON, or fails both ways.
// Without -fuzz it tries the seeds, and a fixed series of small changes to them.
func fuzzBothWays(f *testing.F, reader format.Reader, columns [][2]string, seeds ...string) {
	straight, around := newSink(reader, columns), newSink(reader, columns)
	around.take = func(record format.Record) error {
		object, err := jsonOf(record)
		if err != nil {
			return err
		}
		if !hasOwnColumn(around.row, object) {
			return decode.ErrNothingMatches
		}
		around.row.BeginRecord()
		n, err := new(decode.Walker).Append(around.row.Tree(), object)
		if err != nil {
			return err
		}
		return around.row.EndRecord(n, true)
	}

	compare := func(t testing.TB, message []byte) (taken bool) {
		straightErr, aroundErr := straight.add(message), around.add(message)
		straightWire, aroundWire := straight.wire(len(columns)), around.wire(len(columns))
		if (straightErr == nil) != (aroundErr == nil) || straightWire != aroundWire {
			t.Errorf("%q\nstraight: %q, %v\nthrough JSON: %q, %v", message, straightWire, straightErr, aroundWire, aroundErr)
		}
		return straightErr == nil
	}

	random := rand.New(rand.NewPCG(5, 1))
	for _, seed := range seeds {
		if !compare(f, []byte(seed)) {
			f.Fatalf("the seed %q is refused: %v", seed, straight.add([]byte(seed)))
		}
		f.Add([]byte(seed))

		const mutants = 2000
		taken := 0
		for range mutants {
			if compare(f, mutate(random, seed)) {
				taken++
			}
		}
		if taken == 0 || taken == mutants {
			f.Errorf("%d of %d changes to %q were taken, which tests only one direction", taken, mutants, seed)
		}
	}

	f.Fuzz(func(t *testing.T, message []byte) {
		if message != nil { // or else it is a tombstone
			compare(t, message)
		}
	})
}

func jsonOf(record format.Record) ([]byte, error) {
	var tree datum.Tree
	n, err := record.Append(&tree)
	if err != nil {
		return nil, err
	}
	return tree.AppendJSON(nil, n), nil
}

// hasOwnColumn reports whether a field of the object has a column. The flag that sink adds
// to a change does not count: a row with nothing else would stand for no row of the source.
func hasOwnColumn(row *format.Row, object []byte) (found bool) {
	err := new(decode.Walker).Members(object, func(name, _ []byte) error {
		found = found || string(name) != "_deleted" && !row.Bind([]string{string(name)})[0].Unknown
		return nil
	})
	return found && err == nil
}

// mutate replaces, inserts or removes up to three bytes.
func mutate(random *rand.Rand, seed string) []byte {
	message := []byte(seed)
	for range 1 + random.IntN(3) {
		at := random.IntN(len(message))
		other := []byte{seed[random.IntN(len(seed))], byte(random.Uint32()), message[at] + 1}[random.IntN(3)]

		switch random.IntN(4) {
		case 0:
			message = slices.Insert(message, at, other)
		case 1:
			message = slices.Delete(message, at, at+1)
		default:
			message[at] = other
		}
	}
	return message
}

func fuzzColumns() [][2]string {
	return [][2]string{{"n", "Nullable(Int16)"}, {"s", "String"}, {"f", "Float64"}, {"d", "Decimal(9, 2)"}, {"at", "DateTime64(3)"}, {"list", "Array(Int32)"},
		{"m", "Map(String, Int64)"}, {"next", "String"}}
}

func FuzzAvro(f *testing.F) {
	fuzzBothWays(f, avroReader(`{"type":"record","name":"M","fields":[{"name":"n","type":["null","long","string"]},{"name":"s","type":"bytes"},{"name":"f","type":"float"},
		{"name":"d","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":3}},{"name":"at","type":{"type":"long","logicalType":"timestamp-micros"}},
		{"name":"list","type":{"type":"array","items":"int"}},{"name":"m","type":{"type":"map","values":"long"}},{"name":"skipped","type":{"type":"array","items":"boolean"}},
		{"name":"next","type":["null","M"]}]}`), fuzzColumns(),
		"\x02\x04\x02a\x00\x00\x80\x3f\x02\x7f\x10\x04\x02\x04\x00\x02\x02k\x06\x00\x02\x01\x00\x02"+"\x00\x00\x00\x00\x00\x00\x02\x01\x00\x00\x00\x00\x00")
}

func FuzzProtobuf(f *testing.F) {
	fuzzBothWays(f, protobufReader(`syntax = "proto2"; import "google/protobuf/timestamp.proto"; import "confluent/type/decimal.proto"; import "google/protobuf/struct.proto";
		message M { oneof o { sint32 n = 1; bytes s = 2; } optional double f = 3 [default = 1.5]; optional confluent.type.Decimal d = 4; optional google.protobuf.Timestamp at = 5;
		repeated sfixed32 list = 6; map<sint32, int64> m = 7; optional group Next = 8 { optional M more = 1; optional google.protobuf.Value v = 2; } }`, "M"), fuzzColumns(),
		"\x08\x03\x22\x05\x0a\x01\x7f\x18\x01\x2a\x02\x08\x05\x32\x04\x01\x00\x00\x00\x35\x02\x00\x00\x00\x3a\x04\x08\x01\x10\x02\x43\x0a\x03\x12\x01a\x12\x02\x20\x01\x44")
}

// A reader that has just met a bad message does not try its one pass on the next.
func FuzzProtobufInOnePass(f *testing.F) {
	schema := must(protobuf.Compile(&registry.Source{Text: `syntax = "proto3"; import "google/protobuf/timestamp.proto"; message M { optional sint32 n = 1; string s = 2;
		oneof o { double f = 3; string d = 4; } google.protobuf.Timestamp at = 5; repeated int32 list = 6; map<string, int64> m = 7; bool skipped = 8; bytes next = 16; }`}))
	newReader := must(protobuf.ReadersOf(schema, ""))
	f.Add([]byte("\x08\x03\x12\x01a\x22\x031.5\x2a\x02\x08\x05\x30\x01\x30\x02\x3a\x05\x0a\x01k\x10\x02\x40\x01\x82\x01\x01b"))
	f.Add([]byte("\x12\x01a\x12\x01b\x19\x00\x00\x00\x00\x00\x00\xf0\x3f\x22\x011\x30\x01\x32\x01\x02\x48\x01"))
	f.Fuzz(func(t *testing.T, message []byte) {
		quick, wary := newSink(newReader(), fuzzColumns()), newSink(newReader(), fuzzColumns())
		if wary.add([]byte("\xff")) == nil {
			t.Fatal("a bad message was taken")
		}
		outcome := func(s *sink) string {
			err := s.add(message)
			unknown := s.row.Unknown()
			return fmt.Sprintf("%v, %d unknown, %q", err, unknown, s.wire(len(fuzzColumns())))
		}
		if a, b := outcome(quick), outcome(wary); a != b {
			t.Errorf("in one pass: %s\nin two: %s", a, b)
		}
	})
}

func FuzzDebezium(f *testing.F) {
	fuzzBothWays(f, changesReader(), [][2]string{{"s", "String"}, {"list", "Array(String)"}, {"_deleted", "UInt8"}},
		`{"op":"d","before":{"s":"a","list":[1]}}`, `{"op":"u","after":{"S":"a","s":2,"LIST":[],"list":null,"t":1}}`,
		`{"schema":{"fields":[{"field":"after","fields":[{"field":"s","type":"bytes"},{"field":"list","items":{"name":"org.apache.kafka.connect.data.Decimal",`+
			`"parameters":{"scale":"2"}}}]}]},"payload":{"op":"c","after":{"s":"AP9B","list":["Dw=="]}}}`)
}

func TestAChangeCannotSetItsOwnVersionOrFlag(t *testing.T) {
	s := newSink(changesReader(), [][2]string{{"n", "UInt8"}, {"_version", "UInt8"}, {"_deleted", "UInt8"}})
	s.message.Offset = 7
	for range 2 {
		if err := s.add([]byte(`{"op":"c","after":{"n":3,"_version":99,"_deleted":1}}`)); err != nil {
			t.Fatal(err)
		}
	}
	if got, want := s.wire(3), "\x03\x03\x07\x07\x00\x00"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// Whatever encoding/csv writes must come back, and no other text may panic.
func FuzzCSV(f *testing.F) {
	f.Add("a\"b", " c,\r\n")
	f.Fuzz(func(t *testing.T, a, b string) {
		columns := [][2]string{{"id", "UInt8"}, {"a", "String"}, {"b", "String"}}
		names := []string{"id", "a", "b"}
		s, want := newSink(csv.NewReader(csv.Dialect{Delimiter: ",", Quote: `"`, NullText: "\x00"}, false, names), columns), newSink(nil, columns)
		_ = s.add([]byte(a))
		_ = newSink(csv.NewReader(csv.Dialect{Delimiter: "\t", Header: true, DecimalComma: true}, true, nil), fuzzColumns()).add([]byte(b))
		s.row.Freeze()
		var line strings.Builder
		_ = stdcsv.NewWriter(&line).WriteAll([][]string{{"1", a, b}})
		object := slices.Concat([]byte(`{"id":1,"a":`), datum.AppendQuoted(nil, []byte(a)), []byte(`,"b":`), datum.AppendQuoted(nil, []byte(b)), []byte("}"))
		if err := s.add([]byte(line.String())); a != "\x00" && b != "\x00" && (err != nil || want.add(object) != nil || s.wire(3) != want.wire(3)) {
			t.Errorf("%q: %v", line.String(), err)
		}
	})
}

func TestExpandingMessagesMeetALimit(t *testing.T) {
	columns := [][2]string{{"list", "String"}, {"next", "String"}}
	nulls := newSink(avroReader(`{"type":"record","name":"M","fields":[{"name":"list","type":{"type":"array","items":"null"}},{"name":"next","type":["null","M"]}]}`), columns)
	nested := []byte{}
	for range 200 {
		nested = append(binary.AppendUvarint([]byte{0x0A}, uint64(len(nested))), nested...)
	}
	for i, err := range []error{
		nulls.add([]byte("\xfe\xff\xff\xff\xff\xff\xff\xff\x7f")), nulls.add([]byte(strings.Repeat("\x00\x02", 200) + "\x00\x00")),
		newSink(protobufReader(`syntax = "proto3"; message M { M next = 1; }`, ""), columns).add(nested),
	} {
		if err == nil || !strings.Contains(err.Error(), "limit") {
			t.Errorf("message %d: %v", i, err)
		}
	}
}

// A damaged container file is refused or read, and its rows are whole either way.
func FuzzAvroContainer(f *testing.F) {
	const schema, sync = `{"type":"record","name":"M","fields":[{"name":"n","type":"long"}]}`, "0123456789abcdef"
	file := "Obj\x01\x02\x16avro.schema" + string(binary.AppendVarint(nil, int64(len(schema)))) + schema + "\x00" + sync + "\x04\x04\x02\x04" + sync
	s := newSink(avroReader(schema), [][2]string{{"n", "Int64"}})
	if err := s.add([]byte(file)); err != nil || s.row.Count() != 2 {
		f.Fatalf("the seed gives %d rows, %v", s.row.Count(), err)
	}
	f.Add([]byte(file))

	f.Fuzz(func(t *testing.T, message []byte) {
		s.row.Freeze()
		err := s.add(message)
		rows := s.row.Count()
		if size := len(s.wire(1)); err != nil && rows > 0 || size != 8*rows {
			t.Fatalf("%q gives %d rows in %d bytes, %v", message, rows, size, err)
		}
	})
}
