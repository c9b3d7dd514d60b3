package otlp

import (
	"encoding/binary"
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"

	"chsink/internal/datum"
	"chsink/internal/decode"
)

// frame has the members of one Protobuf message, which lies in a tree's text. They come in any order
// and any number of times, so they are located before they are read. Its methods take a member's slot.
type frame struct {
	tree *datum.Tree
	typ  *message
	// data is the message, and base its place in the tree's text.
	data []byte
	base int

	// seen has a bit for each member that occurs, and again for each that occurs more than once.
	seen, again uint32
	// unknownField is the number of a field that the type lacks, or 0.
	unknownField protowire.Number
	// first and last are the positions of each member's occurrences, and words has the last one's value.
	first, last [slots]uint32
	words       [slots]uint64

	// inner is used for each message within this one in turn.
	inner *frame
	// mayJoin is how many more bytes merged may copy, for all frames of the outermost message together.
	mayJoin *int
}

// occurrence is one field on the wire.
type occurrence struct {
	number   protowire.Number
	wireType protowire.Type
	// word is a number's bits, or where bytes start and end in the message, in its halves.
	word uint64
}

var (
	errCutOff       = errors.New("invalid Protobuf: a field is malformed or cut off")
	errTooManyParts = errors.New("values that are sent in several parts lie within each other, past the limit of four times the message's size")
)

// open locates the members of a message.
func (f *frame) open(tree *datum.Tree, typ *message, at datum.Span) error {
	f.tree, f.typ = tree, typ
	f.data, f.base = tree.Text(at), at.From
	f.seen, f.again, f.unknownField = 0, 0, 0

	for pos := 0; pos < len(f.data); {
		o, end := readOccurrence(f.data, pos)
		if end < 0 {
			return errCutOff
		}

		slot := slotOf(o.number)
		if typ.wireTypes[slot] != o.wireType {
			if err := f.checkUnusual(slot, o); err != nil {
				return err
			}
		}

		bit := uint32(1) << slot
		if f.seen&bit == 0 {
			f.first[slot] = uint32(pos)
		}
		f.again |= f.seen & bit
		f.seen |= bit
		f.last[slot], f.words[slot] = uint32(pos), o.word
		pos = end
	}
	return nil
}

// slotOf is 0 for a number that no type has.
func slotOf(number protowire.Number) int {
	switch {
	case number < retiredScopes:
		return int(number)
	case number == retiredScopesNumber:
		return retiredScopes
	}
	return 0
}

// checkUnusual accepts an unknown field, and a packed run of numbers.
func (f *frame) checkUnusual(slot int, o occurrence) error {
	switch own := &f.typ.members[slot]; {
	case own.encoding == unknown:
		f.unknownField = o.number
	case !own.repeated || o.wireType != protowire.BytesType:
		return fmt.Errorf("invalid Protobuf: field %d, %s, has the wrong wire type", o.number, own.name)
	}
	return nil
}

// readOccurrence reads the field at pos, and returns the position behind it, or -1.
func readOccurrence(data []byte, pos int) (o occurrence, end int) {
	tag := data[pos]
	o.number, o.wireType = protowire.Number(tag>>3), protowire.Type(tag&7)
	width := 1
	if tag >= 0x80 || o.number == 0 {
		o.number, o.wireType, width = protowire.ConsumeTag(data[pos:])
		if width < 0 {
			return o, -1
		}
	}
	pos += width

	switch rest := data[pos:]; o.wireType {
	case protowire.BytesType:
		var length uint64
		if len(rest) > 0 && rest[0] < 0x80 {
			length, width = uint64(rest[0]), 1
		} else {
			length, width = protowire.ConsumeVarint(rest)
		}
		if width < 0 || length > uint64(len(rest)-width) {
			return o, -1
		}
		o.word = uint64(pos+width)<<32 | (uint64(pos+width) + length)
		width += int(length)
	case protowire.VarintType, protowire.Fixed64Type, protowire.Fixed32Type:
		o.word, width = readNumber(rest, o.wireType)
	default:
		width = protowire.ConsumeFieldValue(o.number, o.wireType, rest)
	}

	if width < 0 {
		return o, -1
	}
	return o, pos + width
}

// readNumber returns a negative width if the number is cut off.
func readNumber(data []byte, wireType protowire.Type) (word uint64, width int) {
	switch {
	case wireType == protowire.VarintType:
		return protowire.ConsumeVarint(data)
	case wireType == protowire.Fixed64Type && len(data) >= 8:
		return binary.LittleEndian.Uint64(data), 8
	case wireType == protowire.Fixed32Type && len(data) >= 4:
		return uint64(binary.LittleEndian.Uint32(data)), 4
	}
	return 0, -1
}

func (f *frame) has(slot int) bool { return f.seen>>slot&1 != 0 }

// number is 0 for a member that is absent.
func (f *frame) number(slot int) uint64 {
	if !f.has(slot) {
		return 0
	}
	return f.words[slot]
}

// span is where a member's last bytes are in the tree's text. It is empty for one that is absent.
func (f *frame) span(slot int) datum.Span { return f.spanOf(f.number(slot)) }

func (f *frame) spanOf(word uint64) datum.Span {
	return datum.Span{From: f.base + int(word>>32), To: f.base + int(uint32(word))}
}

// merged is span for a single message. All occurrences of that count together, so they are joined in the tree's text.
func (f *frame) merged(slot int) datum.Span {
	if f.again>>slot&1 == 0 {
		return f.span(slot)
	}

	joined := f.tree.Hold(nil)
	for parts := f.all(slot); parts.next(); {
		part := f.tree.Text(parts.span())
		*f.mayJoin -= len(part)
		if *f.mayJoin < 0 || !isWhole(part) {
			return parts.span() // opening it fails
		}
		joined.To = f.tree.Hold(part).To
	}
	return joined
}

// isWhole reports whether a message ends with the end of a field.
func isWhole(data []byte) bool {
	pos := 0
	for pos >= 0 && pos < len(data) {
		_, pos = readOccurrence(data, pos)
	}
	return pos >= 0
}

// chosen returns the one of a oneof's members that came last, or 0.
func (f *frame) chosen(among ...int) (winner int) {
	for _, slot := range among {
		if f.has(slot) && (winner == 0 || f.last[slot] > f.last[winner]) {
			winner = slot
		}
	}
	return winner
}

// openInner locates the members of a message within this one. The result is valid until the next call.
func (f *frame) openInner(typ *message, at datum.Span) (*frame, error) {
	if f.inner == nil {
		f.inner = &frame{mayJoin: f.mayJoin}
	}
	if *f.mayJoin < 0 {
		return nil, errTooManyParts
	}
	return f.inner, f.inner.open(f.tree, typ, at)
}

// within visits a single message, and adds its name to an error. An absent message has no members.
func (f *frame) within(slot int, at datum.Span, visit func(*frame) error) error {
	own := &f.typ.members[slot]
	inner, err := f.openInner(own.message, at)
	if err == nil {
		err = visit(inner)
	}
	if err != nil {
		return decode.Within(own.name, err)
	}
	return nil
}

// cursor goes through the occurrences of one member.
type cursor struct {
	frame *frame
	slot  int
	// pos is that of the next field, and limit lies just behind the start of the member's last.
	pos, limit int
	index      int
	occurrence
}

// all returns a cursor that stands before the member's first occurrence.
func (f *frame) all(slot int) cursor {
	if !f.has(slot) {
		return cursor{}
	}
	return cursor{frame: f, slot: slot, pos: int(f.first[slot]), limit: int(f.last[slot]) + 1, index: -1}
}

func (c *cursor) next() bool {
	for c.pos < c.limit {
		c.occurrence, c.pos = readOccurrence(c.frame.data, c.pos)
		if slotOf(c.number) == c.slot {
			c.index++
			return true
		}
	}
	return false
}

func (c *cursor) span() datum.Span { return c.frame.spanOf(c.word) }

// open locates the members of the current occurrence, which is a message.
func (c *cursor) open() (*frame, error) {
	return c.frame.openInner(c.frame.typ.members[c.slot].message, c.span())
}

// locate adds the current occurrence's place to an error.
func (c *cursor) locate(err error) error {
	return decode.Within(fmt.Sprintf("%s[%d]", c.frame.typ.members[c.slot].name, c.index), err)
}

// eachMessage visits the occurrences of a repeated message, and adds the place to an error.
func (f *frame) eachMessage(slot int, visit func(*frame) error) error {
	for entries := f.all(slot); entries.next(); {
		inner, err := entries.open()
		if err == nil {
			err = visit(inner)
		}
		if err != nil {
			return entries.locate(err)
		}
	}
	return nil
}

// eachNumber visits the values of a repeated number, packed or not.
func (f *frame) eachNumber(slot int, visit func(word uint64) error) error {
	wireType := f.typ.wireTypes[slot]
	for runs := f.all(slot); runs.next(); {
		if runs.wireType == wireType {
			if err := visit(runs.word); err != nil {
				return err
			}
			continue
		}

		for rest := f.tree.Text(runs.span()); len(rest) > 0; {
			word, width := readNumber(rest, wireType)
			if width < 0 {
				return decode.Within(f.typ.members[slot].name, errCutOff)
			}
			if err := visit(word); err != nil {
				return err
			}
			rest = rest[width:]
		}
	}
	return nil
}
