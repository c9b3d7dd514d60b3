package debezium

import (
	"bytes"
	"slices"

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
		return &jsonEvents{
			wrapper: newWrapper(unframe), isFlattened: cfg.Flattened, envelope: newJSONRow(cfg, false),
			rows: [...]*jsonRow{before: newJSONRow(cfg, true), after: newJSONRow(cfg, true), origin: newJSONRow(cfg, false)},
		}
	}
	return newReader(cfg, events(), events())
}

// wrapper takes Kafka Connect's payloads and their schemas apart.
type wrapper struct {
	unframe Unframe
	schemas map[string]*connectSchema // by their text
	walker  decode.Walker
}

func newWrapper(unframe Unframe) wrapper {
	return wrapper{unframe: unframe, schemas: map[string]*connectSchema{}}
}

// unwrapped is a payload. One that had no wrapper is all of its message.
type unwrapped struct {
	payload    []byte
	schema     *connectSchema
	hadWrapper bool
}

func (w *wrapper) unwrap(m *source.Message, part registry.Part, visit func(name, value []byte) error) (unwrapped, error) {
	message, err := w.unframe(m, part)
	if err != nil {
		return unwrapped{}, err
	}
	return w.unwrapText(message, visit)
}

// unwrapText offers visit the outermost members, which spares a message that is not wrapped a second pass.
func (w *wrapper) unwrapText(message []byte, visit func(name, value []byte) error) (unwrapped, error) {
	message = bytes.TrimSpace(bytes.TrimPrefix(message, []byte("\ufeff")))

	var schemaText, payload []byte
	count := 0
	err := w.walker.Members(message, func(name, value []byte) error {
		count++
		switch string(name) {
		case "schema":
			schemaText = value
		case "payload":
			payload = value
		}
		return visit(name, value)
	})
	isWrapped := count == 2 && schemaText != nil && payload != nil && (schemaText[0] == '{' || schemaText[0] == 'n')
	if err != nil || !isWrapped {
		return unwrapped{payload: message}, err
	}

	schema, err := w.schemaOf(schemaText)
	return unwrapped{payload: payload, schema: schema, hadWrapper: true}, err
}

func (w *wrapper) schemaOf(text []byte) (*connectSchema, error) {
	if known := w.schemas[string(text)]; known != nil {
		return known, nil
	}
	schema, err := parseSchema(text)
	if err != nil {
		return nil, err
	}

	if len(w.schemas) >= maxSchemas {
		clear(w.schemas)
	}
	w.schemas[string(text)] = schema
	return schema, nil
}

func ignoreMember(_, _ []byte) error { return nil }

// jsonEvents reads events in JSON.
type jsonEvents struct {
	wrapper
	isFlattened bool

	current unwrapped
	op      byte
	// parts has the text of each, or nil.
	parts    [origin + 1][]byte
	rows     [origin + 1]*jsonRow
	envelope *jsonRow
}

func (j *jsonEvents) open(m *source.Message) (op byte, err error) {
	j.op = 0
	clear(j.parts[:])
	j.current, err = j.unwrap(m, registry.Value, j.noteMember)
	if err == nil && j.current.hadWrapper && j.current.payload[0] != 'n' && !j.isFlattened {
		err = j.walker.Members(j.current.payload, j.noteMember)
	}
	return j.op, err
}

func (j *jsonEvents) noteMember(name, value []byte) error {
	switch string(name) {
	case "before":
		j.parts[before] = value
	case "after":
		j.parts[after] = value
	case "source":
		j.parts[origin] = value
	case "op":
		if len(value) == len(`"c"`) {
			j.op = value[1]
		}
	}
	return nil
}

func (j *jsonEvents) part(which part) (record format.Record, document []byte, err error) {
	row, text := j.rows[which], j.parts[which]
	switch {
	case j.isFlattened && which == after:
		return row, nil, row.open(j.current.payload, j.current.schema)
	case j.isFlattened || len(text) == 0:
		return nil, nil, nil
	case text[0] != '{':
		return nil, j.walker.Text(text), nil
	}

	name := [...]string{before: "before", after: "after", origin: "source"}[which]
	return row, nil, row.open(text, j.current.schema.member(name))
}

func (j *jsonEvents) whole() (format.Record, error) {
	if j.current.payload[0] == 'n' {
		return nil, nil
	}
	return j.envelope, j.envelope.open(j.current.payload, j.current.schema)
}

func (j *jsonEvents) mayLack(_ *source.Message, p *Placeholder) bool {
	isDocument := !j.isFlattened && j.parts[after][0] != '{'
	return !isDocument && slices.ContainsFunc(j.rows[after].values, p.mayBeInJSON)
}

func (j *jsonEvents) key(m *source.Message) (format.Record, error) {
	key, err := j.unwrap(m, registry.Key, ignoreMember)
	if err != nil {
		return nil, err
	}
	return j.rows[after], j.rows[after].open(key.payload, key.schema)
}

func (j *jsonEvents) keyLike(m *source.Message, text []byte) (format.Record, error) {
	own, err := j.unwrap(m, registry.Key, ignoreMember)
	if err != nil {
		return nil, err
	}
	other, err := j.unwrapText(text, ignoreMember)
	if err != nil {
		return nil, err
	}
	return j.rows[before], j.rows[before].open(other.payload, own.schema)
}

func (j *jsonEvents) guessBy(plans []*decode.Plan) {
	j.rows[before].GuessBy(plans)
	j.rows[after].GuessBy(plans)
}
