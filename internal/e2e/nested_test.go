package e2e_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"chsink/internal/table"
)

// nestedType is a random type that JSON, Avro and Protobuf can all express.
type nestedType struct {
	kind string // one of scalarKinds, or record, list or map
	// optional is only for a scalar that is a record's field.
	optional bool
	// name is that of a record, and inner has its fields, or the one type in a list or map.
	name  string
	inner []*nestedType
}

// scalarKinds has each kind's type in ClickHouse, Avro and Protobuf.
func scalarKinds() map[string][3]string {
	return map[string][3]string{
		"long": {"Int64", `"long"`, "int64"}, "text": {"String", `"string"`, "string"}, "double": {"Float64", `"double"`, "double"}, "flag": {"Bool", `"boolean"`, "bool"},
		"time": {"DateTime64(3, 'UTC')", `{"type":"long","logicalType":"timestamp-millis"}`, "google.protobuf.Timestamp"},
	}
}

// nestedMaker draws types and values.
type nestedMaker struct {
	*rand.Rand
	records []*nestedType
}

func (m *nestedMaker) record(depth int) *nestedType {
	t := &nestedType{kind: "record", name: fmt.Sprint("R", len(m.records))}
	m.records = append(m.records, t)
	for range 2 + m.IntN(3) {
		field := m.single(depth)
		switch m.IntN(4) {
		case 0:
			field = &nestedType{kind: "list", inner: []*nestedType{field}}
		case 1:
			field = &nestedType{kind: "map", inner: []*nestedType{field}}
		case 2:
			field.optional = field.kind != "record"
		}
		t.inner = append(t.inner, field)
	}
	return t
}

func (m *nestedMaker) single(depth int) *nestedType {
	if depth > 0 && m.IntN(2) == 0 {
		return m.record(depth - 1)
	}
	return &nestedType{kind: []string{"long", "text", "double", "flag", "time"}[m.IntN(5)]}
}

func (t *nestedType) fields(format string, of func(*nestedType) string) string {
	var fields []string
	for i, f := range t.inner {
		fields = append(fields, fmt.Sprintf(format, i+1, of(f)))
	}
	return strings.Join(fields, ", ")
}

func (t *nestedType) column() string {
	switch {
	case t.kind == "record":
		return "Tuple(" + t.fields("f%d %s", (*nestedType).column) + ")"
	case t.kind == "list":
		return "Array(" + t.inner[0].column() + ")"
	case t.kind == "map":
		return "Map(String, " + t.inner[0].column() + ")"
	case t.optional:
		return "Nullable(" + scalarKinds()[t.kind][0] + ")"
	}
	return scalarKinds()[t.kind][0]
}

func (t *nestedType) avro() string {
	switch {
	case t.kind == "record":
		return `{"type":"record","name":"` + t.name + `","fields":[` + t.fields(`{"name":"f%d","type":%s}`, (*nestedType).avro) + "]}"
	case t.kind == "list":
		return `{"type":"array","items":` + t.inner[0].avro() + "}"
	case t.kind == "map":
		return `{"type":"map","values":` + t.inner[0].avro() + "}"
	case t.optional:
		return `["null",` + scalarKinds()[t.kind][1] + "]"
	}
	return scalarKinds()[t.kind][1]
}

func (t *nestedType) proto() string {
	switch {
	case t.kind == "record":
		return t.name
	case t.kind == "list":
		return "repeated " + t.inner[0].proto()
	case t.kind == "map":
		return "map<string, " + t.inner[0].proto() + ">"
	case t.optional:
		return "optional " + scalarKinds()[t.kind][2]
	}
	return scalarKinds()[t.kind][2]
}

func (m *nestedMaker) protoFile() string {
	text := `syntax = "proto3"; import "google/protobuf/timestamp.proto";`
	for _, t := range m.records {
		text += "\nmessage " + t.name + " {" + strings.ReplaceAll(t.fields("%[2]s f%[1]d = %[1]d;", (*nestedType).proto), ";,", ";") + "}"
	}
	return text
}

// encoded is one value in each format. Protobuf's is a field with its tags, or for a record without a number its content.
type encoded struct {
	json        string
	avro, proto []byte
}

func counted(text string) []byte { return append(binary.AppendVarint(nil, int64(len(text))), text...) }

func delimited(number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), content)
}

func varint(number protowire.Number, v int64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), uint64(v))
}

func (m *nestedMaker) value(t *nestedType, number protowire.Number) encoded {
	switch {
	case t.kind == "record":
		return m.recordValue(t, number)
	case t.kind == "list" || t.kind == "map":
		return m.items(t, number)
	case t.optional && m.IntN(3) == 0:
		return encoded{json: "null", avro: []byte{0}}
	}

	e := m.scalar(t.kind, number)
	if t.optional {
		e.avro = append([]byte{2}, e.avro...)
	}
	return e
}

func (m *nestedMaker) scalar(kind string, number protowire.Number) encoded {
	switch kind {
	case "long":
		v := int64(m.Uint64()) >> m.IntN(64)
		return encoded{fmt.Sprint(v), binary.AppendVarint(nil, v), varint(number, v)}
	case "text":
		v := []string{"", "a", `"quoted" \ é`, "[1]", "2025-03-04", strings.Repeat("long", 40)}[m.IntN(6)]
		return encoded{strconv.Quote(v), counted(v), delimited(number, []byte(v))}
	case "double":
		v := float64(m.IntN(1e6)-5e5) / 64 // which the server's own parser reads exactly too
		bits := binary.LittleEndian.AppendUint64(nil, math.Float64bits(v))
		return encoded{fmt.Sprint(v), bits, append(protowire.AppendTag(nil, number, protowire.Fixed64Type), bits...)}
	case "flag":
		v := m.Int64N(2)
		return encoded{fmt.Sprint(v == 1), []byte{byte(v)}, varint(number, v)}
	}
	at := time.UnixMilli(m.Int64N(4e12)).UTC()
	parts := append(varint(1, at.Unix()), varint(2, int64(at.Nanosecond()))...)
	return encoded{at.Format(`"2006-01-02 15:04:05.000"`), binary.AppendVarint(nil, at.UnixMilli()), delimited(number, parts)}
}

func (m *nestedMaker) recordValue(t *nestedType, number protowire.Number) (e encoded) {
	var members []string
	for i, f := range t.inner {
		field := m.value(f, protowire.Number(i+1))
		members = append(members, fmt.Sprintf(`"f%d":%s`, i+1, field.json))
		e.avro = append(e.avro, field.avro...)
		e.proto = append(e.proto, field.proto...)
	}
	m.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	e.json = "{" + strings.Join(members, ",") + "}"
	if number > 0 {
		e.proto = delimited(number, e.proto)
	}
	return e
}

func (m *nestedMaker) items(t *nestedType, number protowire.Number) (e encoded) {
	var members []string
	for i := range m.IntN(4) {
		e.avro = append(e.avro, 2) // a block of one
		if t.kind == "list" {
			item := m.value(t.inner[0], number)
			members = append(members, item.json)
			e.avro, e.proto = append(e.avro, item.avro...), append(e.proto, item.proto...)
			continue
		}
		key, item := fmt.Sprint("k", i), m.value(t.inner[0], 2)
		members = append(members, `"`+key+`":`+item.json)
		e.avro = append(append(e.avro, counted(key)...), item.avro...)
		e.proto = append(e.proto, delimited(number, append(delimited(1, []byte(key)), item.proto...))...)
	}
	e.avro = append(e.avro, 0)
	e.json = "[" + strings.Join(members, ",") + "]"
	if t.kind == "map" {
		e.json = "{" + strings.Join(members, ",") + "}"
	}
	return e
}

// A route that takes nothing has the whole record go through the tree, which is the other way to the columns.
func TestRandomNestedValuesGiveTheServersRowsInEveryFormat(t *testing.T) {
	const types, rows = 6, 25
	r := newRig(t)
	var mappings, topics []string
	want := map[string]string{}
	const ordered = "SELECT toJSONString(tuple(*)) AS row FROM %s ORDER BY row SETTINGS output_format_json_named_tuples_as_objects = 0"

	for seed := range uint64(types) {
		m := &nestedMaker{Rand: rand.New(rand.NewPCG(seed, 16))}
		root := m.record(3)
		structure := root.fields("f%d %s", (*nestedType).column)
		messages := map[string][]string{}
		for range rows {
			e := m.value(root, 0)
			messages["json"] = append(messages["json"], e.json)
			messages["avro"] = append(messages["avro"], string(e.avro))
			messages["protobuf"] = append(messages["protobuf"], string(e.proto))
		}
		parsed := r.db.Query(fmt.Sprintf(ordered, fmt.Sprintf("format(JSONEachRow, %s, %s)", table.Literal(structure), table.Literal(strings.Join(messages["json"], "\n")))))

		keys := map[string]string{
			"json": "", "avro": "schema_file: " + r.write(fmt.Sprint(seed, ".avsc"), root.avro()),
			"protobuf": "message_type: R0, schema_file: " + r.write(fmt.Sprint(seed, ".proto"), m.protoFile()),
		}
		for format, own := range keys {
			name := fmt.Sprintf("%s_%s%d", r.name, format, seed)
			r.db.Query(fmt.Sprintf("CREATE TABLE %s (%s) ENGINE = MergeTree ORDER BY tuple()", name, structure))
			r.broker.CreateTopics(1, nil, name)
			r.broker.Produce(name, 0, messages[format]...)
			route := []string{"", "routes: [{when: never == 1, table: " + name + "}], "}[seed%2]
			mappings = append(mappings, fmt.Sprintf("%stopic: %s, table: %[2]s, format: %s, %s", route, name, format, own))
			topics, want[name] = append(topics, name), parsed
		}
	}

	r.startWith(mappings...)
	r.broker.AwaitNoLag(r.name, topics...)
	for name, parsed := range want {
		r.expectQuery(fmt.Sprintf(ordered, name), parsed)
	}
}
