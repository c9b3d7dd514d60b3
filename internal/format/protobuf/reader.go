package protobuf

import (
	"fmt"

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
	// pause counts down the messages until fillInOrder is tried again.
	pause int
	// frames has one for each depth, and leaf is for messages that are single values.
	frames []*frame
	leaf   frame
	scalar format.Scalar
	text   []byte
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

// Each visits the message's one record.
func (r *Reader) Each(m *source.Message, visit func(format.Record) error) error {
	data := m.Value
	if r.schemas != nil {
		schema, frame, err := r.schemas.Unframe(m, registry.Value)
		if err != nil {
			return err
		}
		if r.current, data, err = schema.open(frame); err != nil {
			return err
		}
	}
	r.data = data
	return visit(r)
}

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
		s.Kind = fallback.Kind
		s.Int = fallback.Int
		s.Float = fallback.Float
		s.Bytes = fallback.Bytes
		return nil
	}
	return r.read(f, fr.single(f))
}

// AppendJSON writes the record as an object.
func (r *Reader) AppendJSON(out []byte) ([]byte, error) {
	fr, err := r.scan(r.current, r.data, 0)
	if err != nil {
		return out, err
	}
	return r.appendObject(out, fr, r.current, 1)
}

// Fields lists the declared fields.
func (r *Reader) Fields() (fields []format.Field) {
	for i, f := range r.current.fields {
		fields = append(fields, format.Field{Name: r.current.names.List[i], Type: f.columnType([]*message{r.current})})
	}
	return fields
}

// The functions below write JSON. Their depth is that of the first frame that is free.

func (r *Reader) appendObject(out []byte, fr *frame, m *message, depth int) (_ []byte, err error) {
	out = append(out, '{')
	for i := 0; i < len(m.fields) && err == nil; i++ {
		if f := m.fields[i]; !f.absentFrom(fr) {
			out, err = r.appendField(format.AppendKey(out, []byte(m.names.List[i])), fr, f, depth)
		}
	}
	return append(out, '}'), err
}

func (r *Reader) appendField(out []byte, fr *frame, f *field, depth int) ([]byte, error) {
	var err error
	switch {
	case f.isMap:
		out = append(out, '{')
		err = fr.each(f, func(o value) (err error) {
			out, err = r.appendEntry(out, f.message, o.bytes, depth)
			return err
		})
		return append(out, '}'), err
	case f.list:
		out = append(out, '[')
		err = fr.each(f, func(o value) (err error) {
			out, err = r.appendValue(format.Separate(out), f, o, depth)
			return err
		})
		return append(out, ']'), err
	case f.scalar():
		err = r.readField(fr, f)
		return r.scalar.AppendJSON(out), err
	}
	return r.appendValue(out, f, fr.single(f), depth)
}

func (r *Reader) appendEntry(out []byte, entry *message, data []byte, depth int) ([]byte, error) {
	fr, err := r.scan(entry, data, depth)
	if err == nil {
		err = r.readField(fr, entry.fields[0])
	}
	if err != nil {
		return out, err
	}

	key := r.scalar.Bytes
	if r.scalar.Kind != format.Text {
		r.text = r.scalar.AppendJSON(r.text[:0])
		key = r.text
	}
	return r.appendField(format.AppendKey(out, key), fr, entry.fields[1], depth+1)
}

func (r *Reader) appendValue(out []byte, f *field, o value, depth int) ([]byte, error) {
	if err := format.CheckSize(out, depth); err != nil {
		return out, err
	}
	if f.scalar() {
		err := r.read(f, o)
		return r.scalar.AppendJSON(out), err
	}

	m := f.message
	fr, err := r.scan(m, o.bytes, depth)
	switch {
	case err != nil:
		return out, fmt.Errorf("%s: %w", m.name.Name(), err)
	case m.special == unwrapped:
		return r.appendField(out, fr, m.fields[0], depth+1)
	case m.special == variant:
		for _, member := range m.fields[1:] {
			if fr.has(member) {
				return r.appendField(out, fr, member, depth+1)
			}
		}
		return append(out, "null"...), nil
	}
	return r.appendObject(out, fr, m, depth+1)
}
