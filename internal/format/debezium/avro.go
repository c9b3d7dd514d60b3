package debezium

import (
	"chsink/internal/decode"
	"chsink/internal/format"
	"chsink/internal/format/avro"
	"chsink/internal/registry"
	"chsink/source"
)

// NewAvro reads events with one reader, and their keys with another.
func NewAvro(cfg Options, values, keys *avro.Reader) *Reader {
	names := []string{before: "before", after: "after", origin: "source", opPart: "op"}
	return newReader(cfg, &avroEvents{Reader: values, names: names, isFlattened: cfg.Flattened}, &avroEvents{Reader: keys, header: newJSONRow(cfg, true)})
}

// opPart is the index of op, behind the other parts.
const opPart = origin + 1

// avroEvents reads events in Avro.
type avroEvents struct {
	*avro.Reader
	isFlattened bool

	envelope *avro.Record
	names    []string
	parts    [opPart + 1]avro.Record // for each of the names
	// header reads a key in a header, which is JSON.
	header *jsonRow
}

func (a *avroEvents) open(m *source.Message) (op byte, err error) {
	a.envelope, err = a.Open(m, registry.Value)
	if err != nil || a.isFlattened {
		return 0, err
	}

	err = a.envelope.Parts(a.names, a.parts[:])
	if text := a.parts[opPart].Text(); err == nil && len(text) == 1 {
		op = text[0]
	}
	return op, err
}

func (a *avroEvents) part(which part) (record format.Record, document []byte, err error) {
	switch own := &a.parts[which]; {
	case a.isFlattened && which == after:
		return a.envelope, nil, nil
	case own.IsRecord():
		return own, nil, nil
	default:
		return nil, own.Text(), nil
	}
}

func (a *avroEvents) whole() (format.Record, error) { return a.envelope, nil }

func (*avroEvents) mayLack(m *source.Message, _ part, p *Placeholder) bool { return p.mayBeIn(m.Value) }

func (a *avroEvents) key(m *source.Message) (format.Record, error) { return a.Open(m, registry.Key) }

func (a *avroEvents) keyLike(_ *source.Message, text []byte) (format.Record, error) {
	return a.header, a.header.open(text, nil)
}

func (a *avroEvents) guessBy(plans []*decode.Plan) {
	if a.header != nil {
		a.header.GuessBy(plans)
	}
}
