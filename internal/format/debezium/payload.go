package debezium

import (
	"errors"

	"chsink/internal/format"
	"chsink/internal/registry"
	"chsink/source"
)

// Payloads reads Kafka Connect's JSON outside change streams: each message's payload is a record,
// whose values mean what the schema beside it says. It serves one goroutine.
type Payloads struct {
	json jsonEvents
}

// NewPayloads makes a reader.
func NewPayloads(unframe Unframe) *Payloads {
	return &Payloads{jsonEvents{unframe: unframe, schemas: map[string]*connectSchema{}, row: newJSONRow(Options{}, false)}}
}

// Each visits the payload, unless that is null. A message without an envelope is its own payload.
func (p *Payloads) Each(m *source.Message, visit func(format.Record) error) error {
	payload, schema, err := p.json.unwrap(m, registry.Value, func(_, _ []byte) error { return nil })
	switch {
	case err != nil || payload[0] == 'n':
		return err
	case payload[0] != '{':
		return errors.New("the payload is no object")
	}

	if err := p.json.row.open(payload, schema); err != nil {
		return err
	}
	return visit(p.json.row)
}
