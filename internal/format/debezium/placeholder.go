package debezium

import (
	"bytes"
	"cmp"
	"crypto/md5" //nolint:gosec // Java names its UUIDs with it
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"

	"chsink/internal/datum"
	"chsink/internal/decode"
)

// DefaultPlaceholder is what connectors send for a large value that has not changed.
const DefaultPlaceholder = "__debezium_unavailable_value"

// Placeholder recognises that in each form which a column's type gives it. It is immutable.
type Placeholder struct {
	bytes []byte
	// texts are the forms in text, in bytes that are written as text, in a UUID and in an hstore.
	texts [][]byte
	// shortest is the length of the shortest form in JSON, and firstNumber the start of the one in an array of integers.
	shortest    int
	firstNumber []byte
	// openings has the starts of all forms in JSON.
	openings decode.Openings
	// avroLists are the items of that array in Avro, with and without the index of a union.
	avroLists [][]byte
}

// NewPlaceholder takes a connector's unavailable.value.placeholder, in which hex: starts hexadecimal bytes.
func NewPlaceholder(setting string) *Placeholder {
	value := []byte(cmp.Or(setting, DefaultPlaceholder))
	if digits, isHex := strings.CutPrefix(setting, "hex:"); isHex {
		if decoded, err := hex.DecodeString(digits); err == nil && len(decoded) > 0 {
			value = decoded
		}
	}

	quoted := datum.AppendQuoted(nil, value)
	p := &Placeholder{bytes: value, shortest: len(quoted), firstNumber: strconv.AppendInt(nil, int64(int8(value[0])), 10)}
	p.texts = [][]byte{
		value, base64.StdEncoding.AppendEncode(nil, value), base64.URLEncoding.AppendEncode(nil, value), hex.AppendEncode(nil, value),
		nameUUID(value), slices.Concat([]byte("{"), quoted, []byte(":"), quoted, []byte("}")),
	}
	p.openings = openingsOf(p.texts)

	for _, index := range []string{"", "\x00", "\x02"} {
		var items []byte
		for _, b := range value {
			items = binary.AppendVarint(append(items, index...), int64(int8(b)))
		}
		p.avroLists = append(p.avroLists, items)
	}
	return p
}

// nameUUID is the text of Java's UUID.nameUUIDFromBytes.
func nameUUID(name []byte) []byte {
	sum := md5.Sum(name) //nolint:gosec // as above
	sum[6] = sum[6]&0x0F | 0x30
	sum[8] = sum[8]&0x3F | 0x80

	var scalar datum.Scalar
	scalar.SetUUID(sum[:])
	return scalar.Bytes
}

// openingsOf has all arrays and objects, and the strings that start like one of the texts or with an escape.
func openingsOf(texts [][]byte) (set decode.Openings) {
	const isString, isContainer = 1, 2
	set.First['"'], set.First['['], set.First['{'] = isString, isContainer, isContainer
	for i := range set.Second {
		set.Second[i] = isContainer
	}

	set.Second['\\'] |= isString
	for _, text := range texts {
		set.Second[text[0]] |= isString
	}
	return set
}

// mayBeInRow is a quick look at the members of an object. It is true if Is would find any.
func (p *Placeholder) mayBeInRow(row *decode.Layout) bool {
	for i := row.NextOpening(&p.openings, 0); i < row.Len(); i = row.NextOpening(&p.openings, i+1) {
		if p.mayBeInJSON(row.Value(i)) {
			return true
		}
	}
	return false
}

// mayBeInJSON is a quick look at one value. It is true for all that Is would find.
func (p *Placeholder) mayBeInJSON(value []byte) bool {
	const mostTimesLonger = 32 // for escapes and for white space
	leastLength := min(len(p.bytes)+len(`""`), len(`"00000000-0000-0000-0000-000000000000"`))
	if len(value) < leastLength || len(value) > mostTimesLonger*p.shortest+100 {
		return false
	}

	inner := value
	if value[0] != '"' {
		inner = bytes.TrimLeft(value, "[{ \t\r\n")
	}
	if inner[0] != '"' {
		return value[0] == '[' && bytes.HasPrefix(inner, p.firstNumber)
	}
	if value[0] == '{' || inner[1] == '\\' || inner[1] == '{' {
		return true
	}

	for _, form := range p.texts {
		if inner[1] == form[0] && mayStartWith(inner[1:], form) {
			return true
		}
	}
	return false
}

// mayStartWith compares the start of a JSON string's content with that of a text, up to the first escape.
func mayStartWith(content, text []byte) bool {
	const enough = 8 // to tell a random UUID from the placeholder's
	for i := range min(len(content), len(text), enough) {
		if content[i] == '\\' {
			return true
		}
		if content[i] != text[i] {
			return false
		}
	}
	return true
}

// mayBeIn looks at all of a message, in which no form is escaped.
func (p *Placeholder) mayBeIn(message []byte) bool {
	isIn := func(form []byte) bool { return bytes.Contains(message, form) }
	return slices.ContainsFunc(p.texts, isIn) || slices.ContainsFunc(p.avroLists, isIn)
}

// Is reports whether a value is the placeholder.
func (p *Placeholder) Is(tree *datum.Tree, n datum.Node) bool {
	hasOneMember := tree.Kind(n) >= datum.Array && tree.End(n) > n+1 && tree.End(n+1) == tree.End(n)
	switch tree.Kind(n) {
	case datum.Text, datum.Binary:
		return p.IsText(tree.Bytes(n))
	case datum.Array:
		return hasOneMember && p.Is(tree, n+1) || p.isListOfBytes(tree, n)
	case datum.Object:
		return hasOneMember && bytes.Equal(tree.Key(n, n+1), p.bytes) || p.isInBytesOf(tree, n)
	default:
		return false
	}
}

// IsText reports whether a text is one of the placeholder's forms.
func (p *Placeholder) IsText(text []byte) bool {
	return slices.ContainsFunc(p.texts, func(form []byte) bool { return bytes.Equal(text, form) })
}

// isListOfBytes reports whether an array has a number for each of the placeholder's bytes. Those may have been read as days.
func (p *Placeholder) isListOfBytes(tree *datum.Tree, array datum.Node) bool {
	if int(tree.End(array)-array-1) != len(p.bytes) {
		return false
	}

	var scalar datum.Scalar
	for i, b := range p.bytes {
		n, want := array+1+datum.Node(i), int64(int8(b))
		if tree.Kind(n) >= datum.Array {
			return false
		}
		tree.Read(n, &scalar)
		isSame := scalar.Int == want && scalar.Kind != datum.Text
		if scalar.Kind == datum.Number {
			isSame = string(scalar.Bytes) == strconv.FormatInt(want, 10)
		}
		if !isSame {
			return false
		}
	}
	return true
}

// isInBytesOf reports whether a struct, such as a geometry, has the placeholder for its bytes.
func (p *Placeholder) isInBytesOf(tree *datum.Tree, object datum.Node) bool {
	for n := object + 1; n < tree.End(object); n = tree.End(n) {
		if tree.Kind(n) == datum.Binary && p.IsText(tree.Bytes(n)) {
			return true
		}
	}
	return false
}
