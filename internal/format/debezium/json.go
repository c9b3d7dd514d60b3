package debezium

import (
	"bytes"
	"slices"

	"chsink/internal/datum"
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
	values := newJSONEvents(cfg, unframe)
	values.nestRows()

	r := newReader(cfg, values, newJSONEvents(cfg, unframe))
	if !cfg.Flattened {
		r.early = values.rows[after]
	}
	return r
}

// wrapper takes Kafka Connect's payloads and their schemas apart.
type wrapper struct {
	unframe Unframe
	schemas map[string]*connectSchema // by their text
	// outermost has the members of the last message, which are those of its payload unless it is wrapped.
	outermost *decode.Layout
}

func newWrapper(unframe Unframe) wrapper {
	outermost := decode.NewLayout()
	outermost.ExpectRepeats("schema")
	return wrapper{unframe: unframe, schemas: map[string]*connectSchema{}, outermost: outermost}
}

// unwrapped is a payload. One that had no wrapper is all of its message.
type unwrapped struct {
	payload    []byte
	schema     *connectSchema
	hadWrapper bool
}

func (w *wrapper) unwrap(m *source.Message, part registry.Part) (unwrapped, error) {
	message, err := w.unframe(m, part)
	if err != nil {
		return unwrapped{}, err
	}
	return w.unwrapText(message)
}

func (w *wrapper) unwrapText(message []byte) (unwrapped, error) {
	isTrimmed := len(message) > 0 && message[0] == '{' && message[len(message)-1] == '}'
	if !isTrimmed {
		message = bytes.TrimSpace(bytes.TrimPrefix(message, []byte("\ufeff")))
	}
	if err := w.outermost.Split(message); err != nil || w.outermost.Len() != 2 {
		return unwrapped{payload: message}, err
	}

	schemaText, payload := w.outermost.Named("schema"), w.outermost.Named("payload")
	isWrapped := schemaText != nil && payload != nil && (schemaText[0] == '{' || schemaText[0] == 'n')
	if !isWrapped {
		return unwrapped{payload: message}, nil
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

// jsonEvents reads events in JSON.
type jsonEvents struct {
	wrapper
	isFlattened bool
	walker      decode.Walker

	current unwrapped
	// payload has the members of an event that is wrapped.
	payload *decode.Layout
	// members has those of the current envelope, or is nil. places has the index of each part and of op
	// among the names in placed, or -1.
	members  *decode.Layout
	placed   *datum.Names
	places   [opPart + 1]int
	rows     [origin + 1]*jsonRow
	envelope *jsonRow
	// isOpen says which of the rows are those of the current event.
	isOpen [origin + 1]bool
}

func newJSONEvents(cfg Options, unframe Unframe) *jsonEvents {
	return &jsonEvents{
		wrapper: newWrapper(unframe), isFlattened: cfg.Flattened, payload: decode.NewLayout(), envelope: newJSONRow(cfg, false),
		rows: [...]*jsonRow{before: newJSONRow(cfg, true), after: newJSONRow(cfg, true), origin: newJSONRow(cfg, false)},
	}
}

// nestRows has the pass over a message find the values of its rows too. That is not for keys, as
// one of those must outlast the reading of another.
func (j *jsonEvents) nestRows() {
	if j.isFlattened {
		j.outermost.Nest("payload", j.rows[after].layout)
		return
	}

	for which, row := range j.rows {
		j.outermost.Nest(part(which).memberName(), row.layout)
		j.payload.Nest(part(which).memberName(), row.layout)
	}
	j.outermost.Nest("payload", j.payload)
}

func (p part) memberName() string {
	return [...]string{before: "before", after: "after", origin: "source", opPart: "op"}[p]
}

func (j *jsonEvents) open(m *source.Message) (op byte, err error) {
	j.members = nil
	clear(j.isOpen[:])
	j.current, err = j.unwrap(m, registry.Value)

	switch {
	case err != nil:
		return 0, err
	case !j.current.hadWrapper:
		return j.findParts(j.outermost), nil
	case j.current.payload[0] == 'n' || j.isFlattened:
		return 0, nil
	}

	if err := j.payload.Split(j.current.payload); err != nil {
		return 0, err
	}
	return j.findParts(j.payload), nil
}

// findParts notes the parts of an envelope, and returns its op or 0.
func (j *jsonEvents) findParts(envelope *decode.Layout) (op byte) {
	j.members = envelope
	if j.placed != envelope.Names() {
		j.placed = envelope.Names()
		for which := range j.places {
			j.places[which] = slices.Index(j.placed.List, part(which).memberName())
		}
	}

	if text := j.textOf(opPart); len(text) == len(`"c"`) {
		return text[1]
	}
	return 0
}

// textOf is nil if the event has no such part.
func (j *jsonEvents) textOf(which part) []byte {
	if j.members == nil || j.places[which] < 0 {
		return nil
	}
	return j.members.Value(j.places[which])
}

func (j *jsonEvents) part(which part) (record format.Record, document []byte, err error) {
	row, text := j.rows[which], j.textOf(which)
	switch {
	case j.isFlattened && which == after:
		j.isOpen[after] = true
		return row, nil, row.open(j.current.payload, j.current.schema)
	case j.isFlattened || len(text) == 0:
		return nil, nil, nil
	case text[0] != '{':
		return nil, j.walker.Text(text), nil
	}

	j.isOpen[which] = true
	return row, nil, row.open(text, j.current.schema.member(which.memberName()))
}

func (j *jsonEvents) whole() (format.Record, error) {
	if j.current.payload[0] == 'n' {
		return nil, nil
	}
	return j.envelope, j.envelope.open(j.current.payload, j.current.schema)
}

func (j *jsonEvents) mayLack(_ *source.Message, which part, p *Placeholder) bool {
	return j.isOpen[which] && p.mayBeInRow(j.rows[which].layout)
}

func (j *jsonEvents) key(m *source.Message) (format.Record, error) {
	key, err := j.unwrap(m, registry.Key)
	if err != nil {
		return nil, err
	}
	return j.rows[after], j.rows[after].open(key.payload, key.schema)
}

func (j *jsonEvents) keyLike(m *source.Message, text []byte) (format.Record, error) {
	own, err := j.unwrap(m, registry.Key)
	if err != nil {
		return nil, err
	}
	other, err := j.unwrapText(text)
	if err != nil {
		return nil, err
	}
	return j.rows[before], j.rows[before].open(other.payload, own.schema)
}

func (j *jsonEvents) guessBy(plans []*decode.Plan) {
	j.rows[before].GuessBy(plans)
	j.rows[after].GuessBy(plans)
}
