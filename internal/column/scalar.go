package column

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"unsafe"
)

// Number appends a number given as its digits.
func (b *Builder) Number(s []byte) error {
	if b.Type.time.Inferred && b.Type.losesNumber(s) {
		return b.refuseLoss(s)
	}

	switch b.Type.Kind {
	case Int, Uint:
		return b.putInteger(s)
	case Float:
		return b.putFloat(s)
	case Decimal:
		return b.putDecimal(s)
	case Bool:
		v, ok := wholeNumber(s)
		if !ok || v != 0 && v != 1 {
			return b.refuse(s, "is not true, false, 1 or 0, which Bool needs")
		}
		b.putWord(uint64(v))
		return nil
	case String, FixedString:
		return b.Text(s)
	case Enum:
		return b.putEnumNumber(s)
	case Date, DateTime:
		return b.putTimeNumber(s)
	case Clock:
		return b.putClockNumber(s)
	case IPv4:
		return b.putIPNumber(s)
	default:
		return b.refuse(s, "is a number, but the type is %s", b.Type)
	}
}

// Digits is Number, and quicker for the usual ones.
func (b *Builder) Digits(s []byte) error {
	if len(s) > 0 && b.Type.Kind.Numeric() && b.putPlainNumber(s) {
		return nil
	}
	return b.Number(s)
}

// Binary appends bytes, which are text unless they can only be an address or a UUID as the network has it.
func (b *Builder) Binary(s []byte) error {
	kind := b.Type.Kind
	isAddress := (kind == IPv4 || kind == IPv6) && (len(s) == 4 || len(s) == 16)
	switch {
	case b.InVariant():
	case kind == UUID && len(s) == 16:
		b.putUUIDHalves(binary.BigEndian.Uint64(s), binary.BigEndian.Uint64(s[8:]))
		return nil
	case isAddress && !spellsAddress(s):
		address, _ := netip.AddrFromSlice(s)
		return b.putAddress(s, address)
	}
	return b.Text(s)
}

// Bool appends true or false.
func (b *Builder) Bool(v bool) error {
	text, digit := "false", "0"
	if v {
		text, digit = "true", "1"
	}

	switch b.Type.Kind {
	case Bool:
		b.Flag(v)
		return nil
	case Int, Uint:
		if b.Type.time.Inferred {
			return b.refuseFlag(v)
		}
		return b.putInteger([]byte(digit))
	case String, FixedString:
		return b.Text([]byte(text))
	default:
		return fmt.Errorf("%s is a boolean, but the type is %s", text, b.Type)
	}
}

// Text appends a value given as text. Empty text in a type that is not text
// counts as Null.
func (b *Builder) Text(s []byte) error {
	t := b.Type
	switch t.Kind {
	case String:
		b.String(s)
		return nil
	case FixedString:
		return b.putFixedString(s)
	case Enum:
		if v, ok := t.enum.byName[string(s)]; ok {
			b.putWord(uint64(v))
			return nil
		}
	}

	if len(s) == 0 {
		b.Null()
		return nil
	}
	if t.time.Inferred && t.losesText(s) {
		return b.refuseLoss(s)
	}
	if t.Kind.Numeric() && b.putPlainNumber(s) {
		return nil
	}

	if s[0] <= ' ' || s[len(s)-1] <= ' ' {
		s = bytes.TrimSpace(s)
	}
	switch t.Kind {
	case Int, Uint, Bool:
		if isTrue := bytes.EqualFold(s, []byte("true")); isTrue || bytes.EqualFold(s, []byte("false")) {
			return b.Bool(isTrue)
		}
		return b.Number(s)
	case Float, Decimal, Enum:
		return b.Number(s)
	case UUID:
		return b.putUUID(s)
	case IPv4, IPv6:
		return b.putIP(s)
	case Date, DateTime:
		return b.putTimeText(s)
	case Clock:
		return b.putClockText(s)
	default:
		return b.refuse(s, "is text, but the type is %s", t)
	}
}

func (b *Builder) putFixedString(s []byte) error {
	if len(s) > b.Type.size {
		return b.refuse(s, "has %d bytes, more than %s holds", len(s), b.Type)
	}
	start := len(b.data)
	b.data = appendZeros(append(b.data, s...), b.Type.size-len(s))
	b.finish(start)
	return nil
}

// view lends s as a string to a parser. Nothing that refers to the string, the
// parser's error included, may outlive the call.
func view(s []byte) string { return unsafe.String(unsafe.SliceData(s), len(s)) }

var errDoesNotFit = errors.New("the value does not fit")

// refuse makes the error for a value: the start of its text s, and then the reason.
func (b *Builder) refuse(s []byte, format string, args ...any) error {
	if b.terse {
		return errDoesNotFit
	}
	return fmt.Errorf("%s %s", Excerpt(s), fmt.Sprintf(format, args...))
}

// Excerpt quotes the start of a value for an error message.
func Excerpt(s []byte) string {
	const most = 80
	text := clip(string(s[:min(len(s), most+1)]), most)
	if n := (numeral{}); n.parse(s) {
		return text
	}
	return strconv.Quote(text)
}

func clip(s string, most int) string {
	if len(s) <= most {
		return s
	}
	return strings.ToValidUTF8(s[:most], "") + "…"
}
