package debezium

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"math"
	"strings"
	"testing"

	"chsink/internal/column"
	"chsink/internal/datum"
	"chsink/internal/decode"
	"chsink/internal/format"
	"chsink/internal/format/avro"
	"chsink/internal/registry"
	"chsink/internal/table"
	"chsink/source"
)

// valueRig stores the field v of a record in the column v.
type valueRig struct {
	*testing.T
	options    Options
	serverZone string
	far        column.FarTimes
	rule       decode.Rule
}

func (r valueRig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// stored returns the bytes that a column of the type would be sent with.
func (r valueRig) stored(typ string, add func(*format.Row) error) (string, error) {
	r.rule.Name = "v"
	definition := &table.Table{Zone: cmp.Or(r.serverZone, "UTC"), Columns: []table.Column{{Name: "v", Type: typ}}}
	plan, err := decode.Compile(definition, decode.Options{MaxMessageBytes: 1 << 20, FarTimes: r.far, Rules: []decode.Rule{r.rule}})
	r.must(err)

	row := format.NewRow(decode.NewRows(plan))
	r.must(row.Begin(&source.Message{}))
	if err := add(row); err != nil {
		return "", err
	}

	var out bytes.Buffer
	w := bufio.NewWriter(&out)
	plan.Schema.WriteColumn(w, []column.Block{row.Freeze()}, 0)
	r.must(w.Flush())
	return out.String(), nil
}

// expect compares what both paths store with what the plain JSON in want gives. A want that starts
// with ! is a part of the error.
func (r valueRig) expect(label string, record format.Record, typ, want string) {
	r.Helper()
	paths := map[string]func(*format.Row) error{
		"Fill": func(row *format.Row) error { return row.Append(record) },
		"Append": func(row *format.Row) error {
			if guesser, guesses := record.(*jsonRow); guesses {
				guesser.GuessBy([]*decode.Plan{row.Plan()})
				defer guesser.GuessBy(nil)
			}
			row.BeginRecord()
			n, err := record.Append(row.Tree())
			if err != nil {
				return err
			}
			return row.FromScope(&decode.Scope{Levels: []datum.Node{n}})
		},
	}

	for path, add := range paths {
		got, err := r.stored(typ, add)
		if reason, isRefused := strings.CutPrefix(want, "!"); isRefused {
			if err == nil || !strings.Contains(err.Error(), reason) {
				r.Errorf("%s into %s by %s: got %q (%v), want the error %q", label, typ, path, got, err, reason)
			}
			continue
		}

		plain := valueRig{T: r.T, serverZone: r.serverZone, far: r.far}
		wanted, plainErr := plain.stored(typ, func(row *format.Row) error { return row.JSON([]byte(`{"v":` + want + `}`)) })
		r.must(plainErr)
		if err != nil || got != wanted {
			r.Errorf("%s into %s by %s: got %q (%v), want %s, which is %q", label, typ, path, got, err, want, wanted)
		}
	}
}

// check reads a value with its Connect schema, as JSON and as Avro.
func (r valueRig) check(schema, value, typ, want string) {
	r.Helper()
	for encoding, record := range r.records(schema, value) {
		r.expect(encoding+" "+value, record, typ, want)
	}
}

// checkGuess reads a value without a schema.
func (r valueRig) checkGuess(value, typ, want string) {
	r.Helper()
	row := newJSONRow(r.options, true)
	r.must(row.open([]byte(`{"v":`+value+`}`), nil))
	r.expect(value, row, typ, want)
}

func (r valueRig) records(field, value string) map[string]format.Record {
	schema, err := parseSchema([]byte(`{"type":"struct","name":"row","fields":[{"field":"v",` + field[1:] + `]}`))
	r.must(err)
	object := []byte(`{"v":` + value + `}`)
	row := newJSONRow(r.options, true)
	r.must(row.open(object, schema))

	text, err := json.Marshal(asAvroType(schema))
	r.must(err)
	return map[string]format.Record{"JSON": row, "Avro": r.avroRecord(string(text), r.appendAsAvro(nil, schema, object))}
}

func (r valueRig) avroRecord(schema string, data []byte) format.Record {
	compiled, err := avro.Compile(&registry.Source{Text: schema})
	r.must(err)
	reader := &avro.Reader{Schema: compiled, Zone: r.options.Zone()}
	record, err := reader.Open(&source.Message{Value: data}, registry.Value)
	r.must(err)
	return record
}

// asAvroType translates a schema as Kafka Connect's Avro converters do.
func asAvroType(s *connectSchema) any {
	renamed := map[string]string{"int8": "int", "int32": "int", "int64": "long", "struct": "record"}
	typ := map[string]any{"type": cmp.Or(renamed[s.Type], s.Type), "connect.name": s.Name, "connect.parameters": s.Parameters}

	switch {
	case s.Name == "org.apache.kafka.connect.data.Timestamp":
		typ["logicalType"] = "timestamp-millis"
	case s.Name == "org.apache.kafka.connect.data.Date":
		typ["logicalType"] = "date"
	case s.Items != nil:
		typ["items"] = asAvroType(s.Items)
	case s.Values != nil:
		typ["values"] = asAvroType(s.Values)
	case s.Fields != nil:
		var fields []any
		for _, f := range s.Fields {
			fields = append(fields, map[string]any{"name": f.Field, "type": asAvroType(f), "default": asAvroDefault(f, f.Default)})
		}
		typ["name"], typ["fields"] = s.Name, fields
	}

	if s.Optional {
		return []any{typ, "null"}
	}
	return typ
}

// asAvroDefault spells bytes with a character for each.
func asAvroDefault(s *connectSchema, value json.RawMessage) any {
	var items []json.RawMessage
	if s.Items != nil && json.Unmarshal(value, &items) == nil {
		var spelt []any
		for _, item := range items {
			spelt = append(spelt, asAvroDefault(s.Items, item))
		}
		return spelt
	}

	var data []byte
	if s.Type != "bytes" || json.Unmarshal(value, &data) != nil {
		return value
	}

	var characters []rune
	for _, b := range data {
		characters = append(characters, rune(b))
	}
	return string(characters)
}

func (r valueRig) appendAsAvro(out []byte, s *connectSchema, value json.RawMessage) []byte {
	if s.Optional && (value == nil || string(value) == "null") {
		return binary.AppendVarint(out, 1)
	}
	if s.Optional {
		out = append(out, 0)
	}

	switch s.Type {
	case "string", "bytes":
		var text string
		r.must(json.Unmarshal(value, &text))
		if s.Type == "bytes" {
			data, err := base64.StdEncoding.DecodeString(text)
			r.must(err)
			text = string(data)
		}
		return append(binary.AppendVarint(out, int64(len(text))), text...)
	case "double":
		var number float64
		r.must(json.Unmarshal(value, &number))
		return binary.LittleEndian.AppendUint64(out, math.Float64bits(number))
	case "array":
		var items []json.RawMessage
		r.must(json.Unmarshal(value, &items))
		for _, item := range items {
			out = r.appendAsAvro(binary.AppendVarint(out, 1), s.Items, item)
		}
		return append(out, 0)
	case "map", "struct":
		return r.appendMembersAsAvro(out, s, value)
	}

	var n int64
	r.must(json.Unmarshal(value, &n))
	return binary.AppendVarint(out, n)
}

func (r valueRig) appendMembersAsAvro(out []byte, s *connectSchema, object json.RawMessage) []byte {
	var members map[string]json.RawMessage
	r.must(json.Unmarshal(object, &members))
	if s.Type == "struct" {
		for _, f := range s.Fields {
			out = r.appendAsAvro(out, f, members[f.Field])
		}
		return out
	}

	for key, member := range members {
		out = binary.AppendVarint(out, 1)
		out = append(binary.AppendVarint(out, int64(len(key))), key...)
		out = r.appendAsAvro(out, s.Values, member)
	}
	return append(out, 0)
}
