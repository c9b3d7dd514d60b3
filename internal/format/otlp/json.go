package otlp

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"

	"chsink/internal/column"
	"chsink/internal/datum"
	"chsink/internal/decode"
)

// jsonConverter turns the protocol's JSON into its Protobuf. It differs from Protobuf's own JSON in
// that ids are hexadecimal. Unknown keys are passed over, and null is an absent member.
type jsonConverter struct {
	tree   *datum.Tree
	walker decode.Walker
	out    []byte
	// unknownField is the first unknown key of the last message that has an array or an object, in quotes.
	unknownField string
}

// convert uses the tree, and returns bytes that are valid until the next call. The message may have
// several objects, as a file of them does.
func (c *jsonConverter) convert(root *message, text []byte) ([]byte, error) {
	c.out, c.unknownField = c.out[:0], ""
	err := c.walker.Records(text, c.tree, func(object datum.Node) error {
		before := len(c.out)
		if err := c.members(root, object); err != nil {
			return err
		}
		return c.checkIsOfProtocol(root, object, len(c.out) > before)
	})
	return c.out, err
}

// checkIsOfProtocol refuses an object at the top that has given nothing, and has another key than the expected.
// It also refuses one that has the resources of another signal too, as those would be lost.
func (c *jsonConverter) checkIsOfProtocol(root *message, object datum.Node, hasGiven bool) error {
	for n := object + 1; n < c.tree.End(object); n = c.tree.End(n) {
		key := c.tree.Key(object, n)
		isOfOtherSignal := bytes.HasPrefix(key, []byte("resource")) && c.tree.Kind(n) == datum.Array && c.tree.End(n) > n+1
		switch {
		case root.slotNamed(key) != 0:
		case !hasGiven:
			return fmt.Errorf("the message has no %s, but %s", root.members[1].name, column.Excerpt(key))
		case isOfOtherSignal:
			return fmt.Errorf("the message has %s beside %s, and a mapping reads one signal", column.Excerpt(key), root.members[1].name)
		}
	}
	return nil
}

// members appends the fields of an object.
func (c *jsonConverter) members(typ *message, object datum.Node) error {
	tree := c.tree
	if tree.Kind(object) != datum.Object {
		return c.refuse(object, "an object")
	}

	for n, end := object+1, tree.End(object); n < end; n = tree.End(n) {
		key := tree.Key(object, n)
		slot := typ.slotNamed(key)

		var err error
		switch own := &typ.members[slot]; {
		case tree.Kind(n) == datum.Null:
		case slot == 0:
			c.noteUnknown(key, n)
		case own.repeated:
			err = c.elements(slot, own, n)
		default:
			err = locate(own.name, c.field(slot, own, n))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func locate(place string, err error) error {
	if err == nil {
		return nil
	}
	return decode.Within(place, err)
}

func (c *jsonConverter) noteUnknown(key []byte, n datum.Node) {
	if c.unknownField == "" && c.tree.Kind(n) >= datum.Array {
		c.unknownField = column.Excerpt(key)
	}
}

func (c *jsonConverter) elements(slot int, own *member, array datum.Node) error {
	tree := c.tree
	if tree.Kind(array) != datum.Array {
		return locate(own.name, c.refuse(array, "an array"))
	}

	index := 0
	for n, end := array+1, tree.End(array); n < end; n = tree.End(n) {
		if err := c.field(slot, own, n); err != nil {
			return locate(fmt.Sprintf("%s[%d]", own.name, index), err)
		}
		index++
	}
	return nil
}

// field appends one occurrence of a member.
func (c *jsonConverter) field(slot int, own *member, n datum.Node) error {
	number, wireType := protowire.Number(slot), own.encoding.wireType()
	if slot == retiredScopes {
		number = retiredScopesNumber
	}
	c.out = protowire.AppendTag(c.out, number, wireType)

	if wireType == protowire.BytesType {
		c.out = append(c.out, 0)
		start := len(c.out)
		err := c.content(own, n)
		c.setLength(start)
		return err
	}

	word, err := c.word(own, n)
	switch wireType {
	case protowire.Fixed32Type:
		c.out = protowire.AppendFixed32(c.out, uint32(word))
	case protowire.Fixed64Type:
		c.out = protowire.AppendFixed64(c.out, word)
	default:
		c.out = protowire.AppendVarint(c.out, word)
	}
	return err
}

// setLength puts the length of all from start on before that. One byte has been left for it.
func (c *jsonConverter) setLength(start int) {
	length := len(c.out) - start
	if length < 0x80 {
		c.out[start-1] = byte(length)
		return
	}
	var encoded [binary.MaxVarintLen64]byte
	c.out = slices.Replace(c.out, start-1, start, protowire.AppendVarint(encoded[:0], uint64(length))...)
}

// content appends the bytes of a member that has a length.
func (c *jsonConverter) content(own *member, n datum.Node) error {
	if own.encoding == asMessage {
		return c.members(own.message, n)
	}
	if c.tree.Kind(n) != datum.Text {
		return c.refuse(n, "text")
	}

	var err error
	switch text := c.tree.Bytes(n); own.encoding {
	case asString:
		c.out = append(c.out, text...)
	case asBytes:
		c.out, err = base64.StdEncoding.AppendDecode(c.out, text)
		if err != nil {
			return c.refuse(n, "base64")
		}
	default:
		digits := 2 * own.encoding.idSize()
		c.out, err = hex.AppendDecode(c.out, text)
		if err != nil || len(text) != 0 && len(text) != digits {
			return c.refuse(n, fmt.Sprintf("%d hexadecimal digits", digits))
		}
	}
	return nil
}

// word reads a member that is a number on the wire. Numbers may be in quotes.
func (c *jsonConverter) word(own *member, n datum.Node) (uint64, error) {
	kind := c.tree.Kind(n)
	switch {
	case own.encoding == asBool && kind == datum.Bool:
		return c.tree.Word(n), nil
	case own.encoding == asBool:
		return 0, c.refuse(n, "true or false")
	case kind != datum.Number && kind != datum.Text:
		return 0, c.refuse(n, "a number")
	}

	text := c.tree.Bytes(n)
	if own.encoding == asEnum && kind == datum.Text {
		if number := slices.Index(own.labels, string(text)); number >= 0 {
			return uint64(number), nil
		}
		return 0, c.refuse(n, "a number or a name like "+own.labels[1])
	}

	word, expected, err := parseNumber(own.encoding, text)
	if err != nil {
		return 0, c.refuse(n, expected)
	}
	return word, nil
}

// parseNumber returns a number as the wire has it, and says what kind of number it takes.
func parseNumber(e encoding, text []byte) (word uint64, expected string, err error) {
	switch e {
	case asDouble:
		number, err := strconv.ParseFloat(string(text), 64)
		return math.Float64bits(number), "a 64-bit float", err
	case asEnum:
		number, err := strconv.ParseInt(string(text), 10, 32)
		return uint64(number), "a 32-bit integer", err
	case asSint32:
		number, err := strconv.ParseInt(string(text), 10, 32)
		return protowire.EncodeZigZag(number), "a 32-bit integer", err
	case asInt64, asSfixed64:
		number, err := strconv.ParseInt(string(text), 10, 64)
		return uint64(number), "a 64-bit integer", err
	case asUint32, asFixed32:
		word, err = strconv.ParseUint(string(text), 10, 32)
		return word, "an unsigned 32-bit integer", err
	default:
		word, err = strconv.ParseUint(string(text), 10, 64)
		return word, "an unsigned 64-bit integer", err
	}
}

func (c *jsonConverter) refuse(n datum.Node, expected string) error {
	if c.tree.Kind(n) == datum.Text {
		return fmt.Errorf("%s is not %s", column.Excerpt(c.tree.Bytes(n)), expected)
	}
	return fmt.Errorf("%.60s is not %s", c.tree.AppendJSON(nil, n), expected)
}
