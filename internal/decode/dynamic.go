package decode

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"chsink/internal/column"
)

// A Dynamic value travels as its type and then its data, both in ClickHouse's
// binary encoding. These are the types that the server infers from JSON.
const (
	tagNothing    = 0x00
	tagUInt64     = 0x04
	tagInt64      = 0x0A
	tagFloat64    = 0x0E
	tagDate       = 0x0F
	tagDateTime   = 0x11
	tagDateTime64 = 0x13 // and its precision
	tagString     = 0x15
	tagArray      = 0x1E // and its element type
	tagNamedTuple = 0x20 // and a count of names and types
	tagNullable   = 0x23 // and its type
	tagDynamic    = 0x2B // and its max_types
	tagBool       = 0x2D
)

// dynamicScalar is a scalar whose type may yet widen to that of its neighbours.
type dynamicScalar struct {
	tag  byte
	text []byte
	at   time.Time
}

// dynamicValue is an encoded type and the data that goes with it.
type dynamicValue struct {
	typ, data []byte
}

// dynamic reads a value into a Dynamic column.
func (r *reader) dynamic(b *column.Builder, pos, depth int) (end int, err error) {
	defer func(mark int) { r.scratch = r.scratch[:mark] }(len(r.scratch))

	in := inferrer{reader: r, zone: b.Type.Zone()}
	if c := r.at(pos); c == '[' || c == '{' {
		var v dynamicValue
		v, end, err = in.infer(pos, depth)
		r.encoded = append(append(r.encoded[:0], v.typ...), v.data...)
	} else {
		var s dynamicScalar
		s, end, err = in.inferScalar(pos)
		r.encoded = s.appendData(appendScalarType(r.encoded[:0], s.tag), s.tag)
	}

	if err == nil {
		b.Encoded(r.encoded)
	}
	return end, err
}

// inferrer finds the type that the server would give a value of the reader's text, and
// encodes the value in that type.
type inferrer struct {
	*reader
	zone *time.Location // of a time that names none
}

// inferScalar reads a value that is no array or object.
func (r inferrer) inferScalar(pos int) (s dynamicScalar, end int, err error) {
	if r.at(pos) == '"' {
		s.text, end, err = r.text(pos, &r.scratch)
		s.tag, s.at = textTag(s.text, r.zone)
		return s, end, err
	}

	end, err = r.skip(pos, 0)
	if err != nil {
		return s, 0, err
	}

	s.text = r.buf[pos:end]
	switch s.text[0] {
	case 'n':
		s.tag = tagNothing
	case 't', 'f':
		s.tag = tagBool
	default:
		s.tag, err = numberTag(s.text)
	}
	return s, end, err
}

// textTag finds the type of a text, and its time if it spells one.
func textTag(text []byte, zone *time.Location) (byte, time.Time) {
	at, isDate, fractional, ok := column.GuessTime(text, zone)
	switch {
	case !ok:
		return tagString, at
	case isDate && at.Year() >= 1970 && at.Year() < 2149:
		return tagDate, at
	case !fractional && at.Unix() >= 0 && at.Unix() <= math.MaxUint32:
		return tagDateTime, at
	}
	return tagDateTime64, at
}

// numberTag finds the type of a number. An integer past 64 bits is text, with all its digits.
func numberTag(number []byte) (byte, error) {
	if bytes.ContainsAny(number, ".eENI") {
		if _, err := strconv.ParseFloat(string(number), 64); err != nil {
			return tagNothing, fmt.Errorf("%s is out of range for Float64", column.Excerpt(number))
		}
		return tagFloat64, nil
	}
	if _, err := strconv.ParseInt(string(number), 10, 64); err == nil {
		return tagInt64, nil
	}
	if _, err := strconv.ParseUint(string(number), 10, 64); err == nil {
		return tagUInt64, nil
	}
	return tagString, nil
}

func appendScalarType(out []byte, tag byte) []byte {
	if tag == tagDateTime64 {
		return append(out, tag, 9)
	}
	return append(out, tag)
}

// appendData encodes the scalar as a type that it is known to fit.
func (s dynamicScalar) appendData(out []byte, tag byte) []byte {
	switch tag {
	case tagBool:
		if s.text[0] == 't' {
			return append(out, 1)
		}
		return append(out, 0)
	case tagInt64:
		v, _ := strconv.ParseInt(string(s.text), 10, 64)
		return binary.LittleEndian.AppendUint64(out, uint64(v))
	case tagUInt64:
		v, _ := strconv.ParseUint(string(s.text), 10, 64)
		return binary.LittleEndian.AppendUint64(out, v)
	case tagFloat64:
		v, _ := strconv.ParseFloat(string(s.text), 64)
		return binary.LittleEndian.AppendUint64(out, math.Float64bits(v))
	case tagDate:
		year, month, day := s.at.Date()
		return binary.LittleEndian.AppendUint16(out, uint16(time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Unix()/86400))
	case tagDateTime:
		return binary.LittleEndian.AppendUint32(out, uint32(s.at.Unix()))
	case tagDateTime64:
		return binary.LittleEndian.AppendUint64(out, uint64(s.at.UnixNano()))
	case tagString:
		return appendCounted(out, s.text)
	}
	return out
}

func appendCounted(out, s []byte) []byte {
	return append(binary.AppendUvarint(out, uint64(len(s))), s...)
}

// infer reads any value.
func (r inferrer) infer(pos, depth int) (v dynamicValue, end int, err error) {
	if err := r.spend(16); err != nil {
		return v, 0, err
	}
	switch r.at(pos) {
	case '{':
		return r.inferTuple(pos, depth)
	case '[':
		if tag, nullable, ok := r.commonScalar(pos, depth); ok {
			return r.scalarArray(tag, nullable, pos, depth)
		}
		return r.mixedArray(pos, depth)
	}
	s, end, err := r.inferScalar(pos)
	return dynamicValue{appendScalarType(nil, s.tag), s.appendData(nil, s.tag)}, end, err
}

// inferTuple reads an object as a Tuple whose members are sorted by name. An empty one is text.
func (r inferrer) inferTuple(pos, depth int) (v dynamicValue, end int, err error) {
	type named struct {
		name []byte
		dynamicValue
	}
	var members []named
	end, err = r.eachMember(pos, depth, func(m member) error {
		if len(m.name) == 0 {
			return errors.New("an object in a Dynamic cannot have an empty key")
		}
		value, _, err := r.infer(m.pos, depth+1)
		if r.at(m.pos) == 'n' {
			value = dynamicValue{[]byte{tagNullable, tagString}, []byte{1}}
		}
		members = append(members, named{bytes.Clone(m.name), value})
		return err
	})
	if len(members) == 0 {
		return dynamicValue{[]byte{tagString}, appendCounted(nil, []byte("{}"))}, end, err
	}

	slices.SortFunc(members, func(a, b named) int { return bytes.Compare(a.name, b.name) })
	v.typ = binary.AppendUvarint([]byte{tagNamedTuple}, uint64(len(members)))
	for _, m := range members {
		v.typ = append(appendCounted(v.typ, m.name), m.typ...)
		v.data = append(v.data, m.data...)
	}
	return v, end, err
}

// commonScalar finds a type that holds every element of an array unchanged.
func (r inferrer) commonScalar(pos, depth int) (tag byte, nullable, ok bool) {
	var seen [tagBool + 1]bool
	var negative, tooLongForFloat, quoted, unquoted bool
	pos, done, err := r.open(pos, depth)
	for ; !done; pos, done, err = r.step(pos, ']') {
		c := r.at(pos)
		if c == '[' || c == '{' {
			return 0, false, false
		}

		var s dynamicScalar
		s, pos, err = r.inferScalar(pos)
		if err != nil {
			break
		}

		seen[s.tag] = true
		negative = negative || c == '-'
		tooLongForFloat = tooLongForFloat || s.tag == tagUInt64 || s.tag == tagInt64 && len(s.text) > 15
		quoted = quoted || c == '"'
		unquoted = unquoted || c != '"' && c != 'n'
	}

	numbers := seen[tagInt64] || seen[tagUInt64] || seen[tagFloat64]
	mixed := quoted && unquoted || numbers && (seen[tagBool] || seen[tagString]) || seen[tagBool] && seen[tagString]
	inexact := seen[tagFloat64] && tooLongForFloat || seen[tagUInt64] && negative
	if err != nil || mixed || inexact {
		return 0, false, false
	}

	// The widest type comes first.
	for _, tag := range [...]byte{tagString, tagDateTime64, tagDateTime, tagDate, tagFloat64, tagUInt64, tagInt64, tagBool} {
		if seen[tag] {
			return tag, seen[tagNothing], true
		}
	}
	return tagString, seen[tagNothing], true
}

// scalarArray reads an array in the type that commonScalar has found.
func (r inferrer) scalarArray(tag byte, nullable bool, pos, depth int) (v dynamicValue, end int, err error) {
	v.typ = []byte{tagArray}
	if nullable {
		v.typ = append(v.typ, tagNullable)
	}

	var count uint64
	var data []byte
	pos, done, err := r.open(pos, depth)
	for ; !done; pos, done, err = r.step(pos, ']') {
		var s dynamicScalar
		if s, pos, err = r.inferScalar(pos); err != nil {
			break
		}

		count++
		if s.tag == tagNothing {
			data = append(data, 1)
			continue
		}
		if nullable {
			data = append(data, 0)
		}
		data = s.appendData(data, tag)
	}
	return dynamicValue{appendScalarType(v.typ, tag), append(binary.AppendUvarint(nil, count), data...)}, pos, err
}

// mixedArray reads any other array, as an Array(Dynamic) unless all elements have one type.
// The server would also merge types that differ, by making up zeros; that is not done here.
func (r inferrer) mixedArray(pos, depth int) (v dynamicValue, end int, err error) {
	const defaultMaxTypes = 32
	var common []byte      // the type of the first element that tells one
	var typed, bare []byte // the elements with and without their types
	var count uint64
	same, anyEmpty := true, false
	pos, done, err := r.open(pos, depth)
	for ; !done; pos, done, err = r.step(pos, ']') {
		empty := r.at(pos) == '[' && r.at(r.space(pos+1)) == ']' // fits any array type
		var elem dynamicValue
		if elem, pos, err = r.infer(pos, depth+1); err != nil {
			break
		}

		if common == nil && !empty {
			common = elem.typ
		}
		count++
		same = same && (empty || bytes.Equal(common, elem.typ))
		anyEmpty = anyEmpty || empty
		typed = append(append(typed, elem.typ...), elem.data...)
		bare = append(bare, elem.data...)
	}

	if common == nil {
		common = []byte{tagArray, tagString}
	}
	if !same || anyEmpty && common[0] != tagArray {
		common = []byte{tagDynamic, defaultMaxTypes}
		bare = typed
	}
	return dynamicValue{append([]byte{tagArray}, common...), append(binary.AppendUvarint(nil, count), bare...)}, pos, err
}
