package protobuf

import (
	"encoding/binary"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/format"
)

// shortTag is the one or two bytes that start a field of single values, to compare under
// their mask. The zero shortTag stands for a field that has no shortcut.
type shortTag struct {
	bytes, mask uint16
	width       int
}

func shortTagOf(f *field) shortTag {
	tag := protowire.AppendTag(nil, f.number, f.wire)
	if len(tag) > 2 || len(f.rivals) > 0 || !f.scalar() {
		return shortTag{}
	}
	return shortTag{binary.LittleEndian.Uint16(append(tag, 0)), 1<<(8*len(tag)) - 1, len(tag)}
}

// at reports whether data has the tag at pos.
func (t *shortTag) at(data []byte, pos int) bool {
	return pos+2 <= len(data) && binary.LittleEndian.Uint16(data[pos:])&t.mask == t.bytes && t.width > 0
}

// fillInOrder takes one pass over a message that has its fields in the order of their
// declaration, as encoders usually write them. It gives up at anything else, errors included.
func (r *Reader) fillInOrder(row *format.Row, bindings []decode.Binding) bool {
	fr, data := r.frameAt(0), r.data
	fr.reset(r.current, data)

	pos := 0
	previous := -1 // the last field that the message has had
	for i := 0; i < len(bindings); i++ {
		f := r.current.fields[i]
		if f.optional && !f.tag.at(data, pos) {
			if next := r.nextToFill(f, pos); next > i {
				row.Absent(bindings[i:next])
				i = next - 1
				continue
			}
		}

		b, start := &bindings[i], pos
		switch {
		case b.Builder == nil || !f.tag.at(data, pos) || f.list && !format.TakesList(b):
			pos = r.takeRun(row, b, fr, f, pos)
			if pos > start && slices.Contains(f.rivals, previous) { // those are declared together
				return false
			}
		case f.list:
			pos = r.takeList(row, b, f, pos)
		case f.wire == protowire.BytesType && f.message == nil && b.Builder.Type.Kind == column.String && pos+2 < len(data) && data[pos+f.tag.width] < 0x80:
			// A string whose length takes one byte is the most common field.
			from := pos + f.tag.width + 1
			pos = from + int(data[from-1])
			if pos > len(data) {
				return false
			}
			row.Direct(b).String(data[from:pos])
		default:
			pos = r.next(f, pos)
			if pos >= 0 && row.Put(b, &r.scalar) != nil {
				return false
			}
		}

		if pos < 0 {
			return false
		}
		if pos > start {
			previous = i
		}
	}
	return pos == len(data)
}

// nextToFill is the index of the first field from f on that comes at pos or is not optional.
func (r *Reader) nextToFill(f *field, pos int) int {
	number, _, width := protowire.ConsumeTag(r.data[pos:])
	if width < 0 {
		return f.nextRequired
	}
	if coming := r.current.numbered(number); coming != nil && coming.index >= f.index {
		return min(coming.index, f.nextRequired)
	}
	return f.nextRequired
}

// next reads the value behind a short tag into r.scalar. It returns the position behind
// that, or -1.
func (r *Reader) next(f *field, pos int) int {
	word, end := consume(f.number, f.wire, r.data, pos+f.tag.width)
	if end < 0 || r.read(f, valueOf(word, f.wire, r.data)) != nil {
		return -1
	}
	return end
}

// takeList gives a row the elements that come next, each behind a short tag. It returns the
// position behind them, or -1.
func (r *Reader) takeList(row *format.Row, b *decode.Binding, f *field, pos int) int {
	row.Direct(b)
	for f.tag.at(r.data, pos) {
		pos = r.next(f, pos)
		if pos < 0 || row.PutElement(b, &r.scalar) != nil {
			return -1
		}
	}
	if row.CloseList(b) != nil {
		return -1
	}
	return pos
}

// takeRun gives a row any field, from those of its occurrences that come next. It returns
// the position behind them, or -1.
func (r *Reader) takeRun(row *format.Row, b *decode.Binding, fr *frame, f *field, pos int) int {
	end, err := fr.locate(r.current, pos, f)
	if err != nil || r.fillField(row, b, fr, f) != nil {
		return -1
	}
	return end
}
