package e2e_test

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"chsink/internal/dev/testenv"
)

// This file turns events in JSON into what Confluent's AvroConverter would have made of them.

// connectType is a schema of Kafka Connect, as its JSON converter writes it.
type connectType struct {
	Type, Name, Field string
	Optional          bool
	Version           int
	Parameters        map[string]string
	Fields            []*connectType
	Items             *connectType
}

// connectValue is a key or a value, with its schema if it has one.
type connectValue struct {
	schema  *connectType
	payload map[string]any
}

// readConnect returns the zero connectValue for a text that is no JSON object.
func readConnect(text []byte) connectValue {
	var wrapper struct {
		Schema  *connectType
		Payload json.RawMessage
	}
	if json.Unmarshal(text, &wrapper) == nil && wrapper.Schema != nil {
		text = wrapper.Payload
	}

	value := connectValue{schema: wrapper.Schema}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value.payload); err != nil {
		return connectValue{}
	}
	return value
}

// convertToAvro rewrites the keys and values of one topic. Those that are no JSON objects stay, as another converter has made them.
func (r *rig) convertToAvro(g *registry, records []*kgo.Record) {
	var keys, values []*[]byte
	for _, record := range records {
		keys, values = append(keys, &record.Key), append(values, &record.Value)
	}

	for name, texts := range map[string][]*[]byte{"s.shop.t.Key": keys, "s.shop.t.Envelope": values} {
		guessed := &connectType{Name: name}
		for _, text := range texts {
			if value := readConnect(*text); value.schema == nil && value.payload != nil {
				guessed.learn(value.payload)
			}
		}

		frames := map[string]string{}
		for _, text := range texts {
			value := readConnect(*text)
			if value.payload == nil {
				continue
			}
			typ := cmp.Or(value.schema, guessed)
			schema, err := json.Marshal(typ.avroType(map[string]bool{}))
			testenv.Check(r, err)
			if frames[string(schema)] == "" {
				frames[string(schema)] = g.add("", sr.TypeAvro, string(schema))
			}
			*text = r.appendAvro([]byte(frames[string(schema)]), typ, value.payload)
		}
	}
}

// learn gives a type that events without a schema have left open what one more value tells.
func (c *connectType) learn(value any) {
	const placeholder = "__debezium_unavailable_value"
	switch v := value.(type) {
	case map[string]any:
		c.Type = "struct"
		for _, name := range slices.Sorted(maps.Keys(v)) {
			c.field(name).learn(v[name])
		}
	case json.Number:
		c.Type = "int32"
		if c.Field == "ts_ms" || c.Field == "lsn" {
			c.Type = "int64"
		}
	case string:
		c.Type = "string"
		if v == base64.StdEncoding.EncodeToString([]byte(placeholder)) {
			c.Type = "bytes"
		}
		if c.Field == "after" { // MongoDB's document
			c.Name, c.Version = "io.debezium.data.Json", 1
		}
	}

	// Both rows of an envelope have one type.
	if at := slices.IndexFunc(c.Fields, func(f *connectType) bool { return f.Field == "before" }); at >= 0 {
		before := *c.field("after")
		before.Field = "before"
		c.Fields[at] = &before
	}
}

// field finds a field, or adds one that is a string until a value tells otherwise.
func (c *connectType) field(name string) *connectType {
	at := slices.IndexFunc(c.Fields, func(f *connectType) bool { return f.Field == name })
	if at >= 0 {
		return c.Fields[at]
	}

	added := &connectType{Type: "string", Field: name, Optional: name != "op" && name != "source"}
	if name == "after" {
		added.Name = "s.shop.t.Value"
	}
	c.Fields = append(c.Fields, added)
	return added
}

// avroType is the Avro schema. defined has the records that have been written out, and are only named from then on.
func (c *connectType) avroType(defined map[string]bool) any {
	primitives := map[string]string{"int8": "int", "int16": "int", "int32": "int", "int64": "long", "struct": "record"}
	schema := map[string]any{"type": cmp.Or(primitives[c.Type], c.Type)}
	if c.Name != "" {
		schema["connect.name"] = c.Name
	}
	if c.Version != 0 {
		schema["connect.version"] = c.Version
	}
	if c.Parameters != nil {
		schema["connect.parameters"] = c.Parameters
	}
	if c.Type == "int8" || c.Type == "int16" {
		schema["connect.type"] = c.Type
	}

	var typ any = schema
	name := cmp.Or(c.Name, "io.confluent.connect.avro."+c.Field)
	switch {
	case c.Type == "array":
		schema["items"] = c.Items.avroType(defined)
	case c.Type == "struct" && defined[name]:
		typ = name
	case c.Type == "struct":
		defined[name] = true
		dot := strings.LastIndexByte(name, '.')
		schema["namespace"], schema["name"], schema["fields"] = name[:dot], name[dot+1:], c.avroFields(defined)
	case len(schema) == 1:
		typ = schema["type"]
	}

	if c.Optional {
		return []any{"null", typ}
	}
	return typ
}

func (c *connectType) avroFields(defined map[string]bool) (fields []map[string]any) {
	for _, f := range c.Fields {
		field := map[string]any{"name": f.Field, "type": f.avroType(defined)}
		if f.Optional {
			field["default"] = nil
		}
		fields = append(fields, field)
	}
	return fields
}

// appendAvro encodes a value. Go's signed varint is Avro's.
func (r *rig) appendAvro(out []byte, c *connectType, value any) []byte {
	if c.Optional && value == nil {
		return binary.AppendVarint(out, 0)
	}
	if c.Optional {
		out = binary.AppendVarint(out, 1)
	}

	switch v := value.(type) {
	case map[string]any:
		for _, f := range c.Fields {
			out = r.appendAvro(out, f, v[f.Field])
		}
		return out
	case []any:
		for _, item := range v {
			out = r.appendAvro(binary.AppendVarint(out, 1), c.Items, item) // a block of one
		}
		return binary.AppendVarint(out, 0)
	case json.Number:
		return r.appendAvroNumber(out, c, v)
	case string:
		text := []byte(v)
		if c.Type == "bytes" {
			var err error
			text, err = base64.StdEncoding.DecodeString(v)
			testenv.Check(r, err)
		}
		return append(binary.AppendVarint(out, int64(len(text))), text...)
	}
	r.Fatalf("the test cannot encode %v as the %s of %s", value, c.Type, c.Field)
	return nil
}

func (r *rig) appendAvroNumber(out []byte, c *connectType, number json.Number) []byte {
	if c.Type == "double" {
		f, err := number.Float64()
		testenv.Check(r, err)
		return binary.LittleEndian.AppendUint64(out, math.Float64bits(f))
	}
	n, err := strconv.ParseInt(string(number), 10, 64)
	testenv.Check(r, err)
	return binary.AppendVarint(out, n)
}
