package debezium

import (
	"bytes"

	"chsink/internal/decode"
	"chsink/internal/format"
	"chsink/internal/registry"
	"chsink/source"
)

const maxSchemas = 16

// Unframe returns the JSON in a message's value or key, without what may stand before it.
type Unframe func(*source.Message, registry.Part) ([]byte, error)

// NewJSON reads events with or without their schema beside them.
func NewJSON(cfg Options, unframe Unframe) *Reader {
	events := func() *jsonEvents {
		return &jsonEvents{unframe: unframe, schemas: map[string]*connectSchema{}, row: newJSONRow(cfg, true)}
	}
	return newReader(cfg, events(), events())
}

// jsonEvents reads events in JSON.
type jsonEvents struct {
	unframe Unframe
	schemas map[string]*connectSchema // by their text
	walker  decode.Walker
	row     *jsonRow
}

// unwrap takes a payload and its schema apart. It offers visit the outermost members, which
// spares a message that is not wrapped a second pass.
func (j *jsonEvents) unwrap(m *source.Message, part registry.Part, visit func(name, value []byte) error) (payload []byte, schema *connectSchema, err error) {
	message, err := j.unframe(m, part)
	if err != nil {
		return nil, nil, err
	}
	message = bytes.TrimSpace(bytes.TrimPrefix(message, []byte("\ufeff")))

	var text []byte // of the schema
	count := 0
	err = j.walker.Members(message, func(name, value []byte) error {
		count++
		switch string(name) {
		case "schema":
			text = value
		case "payload":
			payload = value
		}
		return visit(name, value)
	})
	wrapped := count == 2 && text != nil && payload != nil && (text[0] == '{' || text[0] == 'n')
	if err != nil || !wrapped {
		return message, nil, err
	}

	schema = j.schemas[string(text)]
	if schema == nil {
		if schema, err = parseSchema(text); err != nil {
			return nil, nil, err
		}
		if len(j.schemas) >= maxSchemas {
			clear(j.schemas)
		}
		j.schemas[string(text)] = schema
	}
	return payload, schema, nil
}

func (j *jsonEvents) event(m *source.Message) (op byte, row format.Record, err error) {
	var before, after []byte
	visit := func(name, value []byte) error {
		switch string(name) {
		case "before":
			before = value
		case "after":
			after = value
		case "op":
			if len(value) == len(`"c"`) {
				op = value[1]
			}
		}
		return nil
	}

	payload, schema, err := j.unwrap(m, registry.Value, visit)
	if err == nil && op == 0 {
		err = j.walker.Members(payload, visit)
	}

	name, object := "after", after
	if op == 'd' {
		name, object = "before", before
	}
	if err != nil || len(object) == 0 || object[0] != '{' {
		return op, nil, err
	}
	return op, j.row, j.row.open(object, schema.member(name))
}

func (j *jsonEvents) key(m *source.Message) (format.Record, error) {
	payload, schema, err := j.unwrap(m, registry.Key, func(_, _ []byte) error { return nil })
	if err != nil {
		return nil, err
	}
	return j.row, j.row.open(payload, schema)
}
