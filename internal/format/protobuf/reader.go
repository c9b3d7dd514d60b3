package protobuf

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"

	"chsink/internal/datum"
	"chsink/internal/decode"
	"chsink/internal/format"
	"chsink/internal/registry"
	"chsink/source"
)

// Reader reads messages of one type, or else of those that a registry has. It is also
// its current record. It serves one goroutine.
type Reader struct {
	schemas *registry.Finder[*Schema] // nil for one type
	current *message
	data    []byte
	// Delimited says that a message has any number of records, each behind its length.
	Delimited bool
	// pause counts down the messages until fillInOrder is tried again.
	pause int
	// frames has one for each depth, and leaf is for messages that are single values.
	frames []*frame
	leaf   frame
	scalar datum.Scalar
	text   []byte
	key    []byte // of a map's entry
}

// ReadersOf makes readers for one message type of a schema.
func ReadersOf(schema *Schema, messageType string) (func() *Reader, error) {
	m, err := schema.find(messageType)
	return func() *Reader { return &Reader{current: m} }, err
}

// NewFramedReader reads messages that name their schema and type.
func NewFramedReader(schemas *registry.Cache[*Schema]) *Reader {
	return &Reader{schemas: new(schemas.Finder())}
}

// Open makes a message's value or key the current record.
func (r *Reader) Open(m *source.Message, part registry.Part) error {
	r.data = part.Of(m)
	if r.schemas == nil {
		return nil
	}
	schema, frame, err := r.schemas.Unframe(m, part)
	if err == nil {
		r.current, r.data, err = schema.open(frame)
	}
	return err
}

// Each visits the message's records.
func (r *Reader) Each(m *source.Message, visit func(format.Record) error) error {
	if err := r.Open(m, registry.Value); err != nil {
		return err
	}
	if !r.Delimited {
		return visit(r)
	}

	for rest, count := r.data, 1; len(rest) > 0; count++ {
		record, width := protowire.ConsumeBytes(rest)
		if width < 0 {
			return fmt.Errorf("invalid Protobuf: the length of record %d is past the message's end; is its framing length_delimited?", count)
		}
		r.data, rest = record, rest[width:]
		if err := visit(r); err != nil {
			return decode.Within(fmt.Sprintf("record %d of the message", count), err)
		}
	}
	return nil
}

// scanRecord locates the fields of the current record.
func (r *Reader) scanRecord() (*frame, error) {
	fr, err := r.scan(r.current, r.data, 0)
	if err == nil && fr.isForeign() {
		return nil, fmt.Errorf("the record has only fields that %s lacks; is it of another type?", r.current.name)
	}
	return fr, err
}

// UnnamedFields counts the fields at the top of the last record that its schema lacks.
func (r *Reader) UnnamedFields() int { return r.frameAt(0).unknown }

func (r *Reader) frameAt(depth int) *frame {
	for len(r.frames) <= depth {
		r.frames = append(r.frames, &frame{})
	}
	return r.frames[depth]
}

// scan locates the fields of a message, in the frame of its depth.
func (r *Reader) scan(m *message, data []byte, depth int) (*frame, error) {
	fr := r.frameAt(depth)
	return fr, fr.scan(m, data)
}

// scalar reports whether each value of the field is a single one.
func (f *field) scalar() bool { return f.message == nil || f.message.special.scalar() }

func (f *field) absentFrom(fr *frame) bool { return f.optional && !fr.has(f) }

// read reads a single value into r.scalar.
func (r *Reader) read(f *field, o value) error {
	if f.message != nil {
		return r.readSpecial(f.message, o.bytes)
	}
	f.set(&r.scalar, o)
	return nil
}

// readField reads a field that is a single value, or its default.
func (r *Reader) readField(fr *frame, f *field) error {
	if s, fallback := &r.scalar, &f.fallback; !fr.has(f) && f.message == nil {
		s.Kind, s.Width = fallback.Kind, fallback.Width
		s.Int = fallback.Int
		s.Float = fallback.Float
		s.Bytes = fallback.Bytes
		return nil
	}
	return r.read(f, fr.single(f))
}

// Fields lists the declared fields.
func (r *Reader) Fields() (fields []format.Field) {
	for i, f := range r.current.fields {
		fields = append(fields, format.Field{Name: r.current.names.List[i], Type: f.columnType([]*message{r.current})})
	}
	return fields
}
