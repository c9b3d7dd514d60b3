package protobuf

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"chsink/internal/datum"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// maxOccurrences bounds the fields of one message on the wire, which each take memory.
const maxOccurrences = 1 << 20

var errMalformed = errors.New("invalid Protobuf: a field is malformed or cut off; was the message written with another schema, or framed for a registry?")

// value is a number's bits, or bytes.
type value struct {
	word  uint64
	bytes []byte
}

// occurrence is one field on the wire. It has no pointer, which makes it cheap to store.
type occurrence struct {
	// word is a number's bits, or where bytes start and end in the message, in its halves.
	word uint64
	// next is one more than the index of the field's next occurrence, or 0.
	next int32
	wire protowire.Type
}

// frame has the fields of one message by their place in its schema. They come in any
// order and any number of times, so they are located before they are read.
type frame struct {
	data        []byte
	occurrences []occurrence
	// ends has one more than the index of each field's first and last occurrence.
	ends    [][2]int32
	unknown int
	merged  []byte
}

func (fr *frame) scan(m *message, data []byte) error {
	fr.reset(m, data)
	_, err := fr.locate(m, 0, nil)
	return err
}

func (fr *frame) reset(m *message, data []byte) {
	fr.data = data
	fr.occurrences = fr.occurrences[:0]
	fr.unknown = 0
	fr.ends = slices.Grow(fr.ends[:0], len(m.fields))[:len(m.fields)]
	clear(fr.ends)
}

// locate adds the occurrences from pos on, and returns where it stopped: at the end, or,
// if only is set, before the first of another field.
func (fr *frame) locate(m *message, pos int, only *field) (int, error) {
	for data := fr.data; pos < len(data); {
		number, wire, width := protowire.Number(data[pos]>>3), protowire.Type(data[pos]&7), 1
		if data[pos] >= 0x80 || number == 0 {
			number, wire, width = protowire.ConsumeTag(data[pos:])
			if width < 0 {
				return 0, errMalformed
			}
		}
		if only != nil && number != only.number {
			break
		}

		var word uint64
		word, pos = consume(number, wire, data, pos+width)
		if pos < 0 {
			return 0, errMalformed
		}

		f := m.numbered(number)
		if f == nil {
			fr.unknown++
			continue
		}
		if wire != f.wire && !f.isPacked(wire) {
			return 0, fmt.Errorf("invalid Protobuf: field %s of %s is no %v; was the message written with another schema?", m.names.List[f.index], m.name, f.kind)
		}

		fr.occurrences = append(fr.occurrences, occurrence{word: word, wire: wire})
		if len(fr.occurrences) > maxOccurrences {
			return 0, fmt.Errorf("a message has more fields than the limit of %d", maxOccurrences)
		}

		// Link the occurrence to the field's last one, and unset the rest of its oneof.
		at, ends := int32(len(fr.occurrences)), &fr.ends[f.index]
		if ends[0] == 0 {
			ends[0] = at
		} else {
			fr.occurrences[ends[1]-1].next = at
		}
		ends[1] = at
		for _, rival := range f.rivals {
			fr.ends[rival] = [2]int32{}
		}
	}
	return pos, nil
}

// isPacked reports whether an occurrence whose wire type is not the field's own holds a run of its values.
func (f *field) isPacked(wire protowire.Type) bool {
	return f.list && wire == protowire.BytesType && f.message == nil
}

// consume reads the word of an occurrence at pos, and returns the position behind it, or -1.
func consume(number protowire.Number, wire protowire.Type, data []byte, pos int) (word uint64, end int) {
	width := -1
	switch wire {
	case protowire.VarintType, protowire.BytesType:
		if pos < len(data) && data[pos] < 0x80 {
			word, width = uint64(data[pos]), 1
		} else {
			word, width = protowire.ConsumeVarint(data[pos:])
		}
		if start := pos + width; wire == protowire.BytesType && width > 0 {
			if word > uint64(len(data)-start) {
				return 0, -1
			}
			return uint64(start)<<32 | (uint64(start) + word), start + int(word)
		}
	case protowire.Fixed64Type:
		word, width = protowire.ConsumeFixed64(data[pos:])
	case protowire.Fixed32Type:
		var half uint32
		half, width = protowire.ConsumeFixed32(data[pos:])
		word = uint64(half)
	case protowire.StartGroupType:
		var inner []byte
		inner, width = protowire.ConsumeGroup(number, data[pos:])
		word = uint64(pos)<<32 | uint64(pos+len(inner))
	default:
	}
	if width < 0 {
		return 0, -1
	}
	return word, pos + width
}

// isForeign reports whether the message has fields, but none that its schema knows.
func (fr *frame) isForeign() bool { return fr.unknown > 0 && len(fr.occurrences) == 0 }

func (fr *frame) has(f *field) bool { return fr.ends[f.index][0] != 0 }

// value returns the value of occurrence number at, counted from 1.
func (fr *frame) value(at int32) value {
	o := &fr.occurrences[at-1]
	return valueOf(o.word, o.wire, fr.data)
}

func valueOf(word uint64, wire protowire.Type, data []byte) value {
	if wire == protowire.BytesType || wire == protowire.StartGroupType {
		return value{bytes: data[word>>32 : uint32(word)]}
	}
	return value{word: word}
}

// single is the value of a field that is not repeated: the last, or all parts of a message merged.
func (fr *frame) single(f *field) value {
	first, last := fr.ends[f.index][0], fr.ends[f.index][1]
	if first == 0 {
		return value{}
	}
	if f.message == nil || first == last {
		return fr.value(last)
	}

	fr.merged = fr.merged[:0]
	for at := first; at != 0; at = fr.occurrences[at-1].next {
		fr.merged = append(fr.merged, fr.value(at).bytes...)
	}
	return value{bytes: fr.merged}
}

// each visits the values of a repeated field.
func (fr *frame) each(f *field, visit func(value) error) (err error) {
	for at := fr.ends[f.index][0]; at != 0 && err == nil; at = fr.occurrences[at-1].next {
		v := fr.value(at)
		if fr.occurrences[at-1].wire == f.wire {
			err = visit(v)
			continue
		}

		// The values are packed.
		for pos := 0; pos < len(v.bytes) && err == nil; {
			var word uint64
			word, pos = consume(0, f.wire, v.bytes, pos)
			if pos < 0 {
				return errMalformed
			}
			err = visit(value{word: word})
		}
	}
	return err
}

// set reads a value that is no message. A number is kept whole, even if it is wider than its schema
// says: producers may widen a field, and the libraries would cut it.
func (f *field) set(s *datum.Scalar, o value) {
	s.Kind, s.Int, s.Width = datum.Int, int64(o.word), f.width

	switch f.kind {
	case protoreflect.StringKind:
		s.Kind, s.Bytes = datum.Text, o.bytes
	case protoreflect.BytesKind:
		s.Kind, s.Bytes = datum.Binary, o.bytes
	case protoreflect.Sfixed32Kind:
		s.Int = int64(int32(o.word))
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind, protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		s.Kind = datum.Uint
	case protoreflect.Sint32Kind, protoreflect.Sint64Kind:
		s.Int = protowire.DecodeZigZag(o.word)
	case protoreflect.BoolKind:
		s.Kind = datum.Bool
	case protoreflect.FloatKind:
		s.Kind, s.Float = datum.Float32, float64(math.Float32frombits(uint32(o.word)))
	case protoreflect.DoubleKind:
		s.Kind, s.Float = datum.Float64, math.Float64frombits(o.word)
	case protoreflect.EnumKind:
		s.Kind = datum.Unnamed
		if label := f.labels[s.Int]; label != nil {
			s.Kind, s.Bytes = datum.Labelled, label
		}
	default:
	}
}
