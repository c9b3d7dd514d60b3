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
	wrapper
	row *jsonRow
}

// NewPayloads makes a reader.
func NewPayloads(unframe Unframe) *Payloads {
	p := &Payloads{wrapper: newWrapper(unframe), row: newJSONRow(Options{}, false)}
	p.outermost.Nest("payload", p.row.layout)
	return p
}

// Each visits the payload, unless that is null. A message without an envelope is its own payload.
func (p *Payloads) Each(m *source.Message, visit func(format.Record) error) error {
	own, err := p.unwrap(m, registry.Value)
	switch {
	case err != nil || own.payload[0] == 'n':
		return err
	case own.payload[0] != '{':
		return errors.New("the payload is no object")
	}

	if err := p.row.open(own.payload, own.schema); err != nil {
		return err
	}
	return visit(p.row)
}
