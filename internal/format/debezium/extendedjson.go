package debezium

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"time"

	"chsink/internal/column"
	"chsink/internal/datum"
)

// extendedJSON copies values out of a tree, and turns the objects by which MongoDB spells its types
// into plain values. It reads the canonical, the relaxed and the legacy strict form. $minKey, $maxKey,
// $dbPointer and code with a scope have no plain value, and stay objects.
type extendedJSON struct {
	from *datum.Tree

	scalar datum.Scalar
	alias  datum.Alias
	buffer []byte
}

// append adds a value to a tree, with all within it converted.
func (e *extendedJSON) append(to *datum.Tree, n datum.Node) error {
	kind := e.from.Kind(n)
	if kind < datum.Array {
		e.from.Read(n, &e.scalar)
		if kind == datum.Number {
			e.setNonFinite(e.scalar.Bytes)
		}
		to.Add(&e.scalar)
		return to.Check(0)
	}

	name := e.typeName(n)
	if name == "" {
		return e.appendMembers(to, n)
	}
	if name == "$timestamp" {
		return e.appendTimestamp(to, n)
	}

	e.alias = datum.Alias{}
	if !e.read(name, n) {
		return e.invalid(name, n)
	}
	to.AddAliased(&e.scalar, e.alias)
	return to.Check(0)
}

func (e *extendedJSON) invalid(name string, object datum.Node) error {
	return fmt.Errorf("%s is no valid %s of MongoDB's Extended JSON", column.Excerpt(e.from.AppendJSON(nil, object)), name)
}

func (e *extendedJSON) appendMembers(to *datum.Tree, n datum.Node) error {
	kind := e.from.Kind(n)
	defer to.Close(to.Open(kind))

	for member := n + 1; member < e.from.End(n); member = e.from.End(member) {
		if kind == datum.Object {
			to.SetKey(to.Hold(e.from.Key(n, member)))
		}
		if err := e.append(to, member); err != nil {
			return err
		}
	}
	return nil
}

// typeName is the key that makes an object the spelling of one value, or else empty.
func (e *extendedJSON) typeName(n datum.Node) string {
	first, end := n+1, e.from.End(n)
	if e.from.Kind(n) != datum.Object || first == end || !bytes.HasPrefix(e.from.Key(n, first), []byte("$")) {
		return ""
	}

	second := e.from.End(first)
	if second == end {
		for _, name := range [...]string{
			"$oid", "$date", "$numberLong", "$numberInt", "$numberDouble", "$numberDecimal", "$binary", "$uuid",
			"$timestamp", "$regularExpression", "$undefined", "$symbol", "$code",
		} {
			if string(e.from.Key(n, first)) == name {
				return name
			}
		}
		return ""
	}

	// The legacy form has two types of two members.
	switch {
	case e.from.End(second) != end:
	case e.hasText(n, "$binary") && e.hasText(n, "$type"):
		return "$binary"
	case e.hasText(n, "$regex") && e.hasText(n, "$options"):
		return "$regex"
	}
	return ""
}

// member finds a member by its exact name and its kind. The object may be None, or of any kind.
func (e *extendedJSON) member(object datum.Node, name string, kind datum.Kind) datum.Node {
	if object == datum.None || e.from.Kind(object) != datum.Object {
		return datum.None
	}
	for member := object + 1; member < e.from.End(object); member = e.from.End(member) {
		if e.from.Kind(member) == kind && string(e.from.Key(object, member)) == name {
			return member
		}
	}
	return datum.None
}

func (e *extendedJSON) hasText(object datum.Node, name string) bool {
	return e.member(object, name, datum.Text) != datum.None
}

// spelling is the text or the digits of a member of that kind.
func (e *extendedJSON) spelling(object datum.Node, name string, kind datum.Kind) (_ []byte, found bool) {
	member := e.member(object, name, kind)
	if member == datum.None {
		return nil, false
	}
	return e.from.Bytes(member), true
}

// read sets e.scalar to the value that an object spells, and reports whether that is valid.
func (e *extendedJSON) read(name string, object datum.Node) bool {
	text, isText := e.spelling(object, name, datum.Text)
	inner := e.member(object, name, datum.Object)

	switch name {
	case "$oid", "$symbol", "$code":
		e.scalar.Kind, e.scalar.Bytes = datum.Text, text
		return isText
	case "$numberInt", "$numberLong":
		n, err := strconv.ParseInt(string(text), 10, 64)
		e.buffer = strconv.AppendInt(e.buffer[:0], n, 10)
		e.scalar.Kind, e.scalar.Bytes = datum.Number, e.buffer // as the relaxed form has it
		return err == nil
	case "$numberDouble":
		return e.setNumber(text)
	case "$numberDecimal":
		return e.setDecimal(text)
	case "$date":
		return e.readDate(object)
	case "$uuid":
		return e.setUUID(text)
	case "$binary":
		if isText {
			return e.readBinary(object, "$binary", "$type")
		}
		return e.readBinary(inner, "base64", "subType")
	case "$regex":
		return e.readPattern(object, "$regex", "$options")
	case "$regularExpression":
		return e.readPattern(inner, "pattern", "options")
	default: // $undefined
		e.scalar.Kind = datum.Null
		return true
	}
}

// setNonFinite reads the words for the floats that have no digits, and reports whether the text is one.
func (e *extendedJSON) setNonFinite(text []byte) bool {
	switch string(text) {
	case "NaN", "-NaN":
		e.scalar.Float = math.NaN()
	case "Infinity":
		e.scalar.Float = math.Inf(1)
	case "-Infinity":
		e.scalar.Float = math.Inf(-1)
	default:
		return false
	}
	e.scalar.Kind = datum.Float64
	return true
}

func (e *extendedJSON) setNumber(text []byte) bool {
	if e.setNonFinite(text) {
		return true
	}

	e.scalar.Kind, e.scalar.Bytes = datum.Number, text
	hasDigitsAtBothEnds := len(text) > 0 && (text[0] == '-' || text[0]-'0' <= 9) && text[len(text)-1]-'0' <= 9
	return hasDigitsAtBothEnds && json.Valid(text)
}

// setDecimal makes text of a decimal that a float would round, as a JSON or Dynamic column stores a
// number as a float. A column of numbers reads that text by its digits.
func (e *extendedJSON) setDecimal(text []byte) bool {
	const exactDigits = 15
	if !e.setNumber(text) {
		return false
	}

	mantissa, _, _ := bytes.Cut(text, []byte("E"))
	significant := bytes.Trim(mantissa, "-0.")
	if len(significant)-bytes.Count(significant, []byte(".")) > exactDigits {
		e.scalar.Kind = datum.Text
	}
	return true
}

func (e *extendedJSON) readDate(object datum.Node) bool {
	if text, isText := e.spelling(object, "$date", datum.Text); isText {
		at, err := time.Parse(time.RFC3339Nano, string(text))
		if err != nil {
			at, err = time.Parse("2006-01-02T15:04:05Z0700", string(text))
		}
		e.scalar.SetInt(at.UnixMilli(), datum.Logical{Meaning: datum.Timestamp, Scale: 3})
		return err == nil
	}

	digits, isNumber := e.spelling(object, "$date", datum.Number)
	if !isNumber {
		digits, _ = e.spelling(e.member(object, "$date", datum.Object), "$numberLong", datum.Text)
	}
	milliseconds, err := strconv.ParseInt(string(digits), 10, 64)
	e.scalar.SetInt(milliseconds, datum.Logical{Meaning: datum.Timestamp, Scale: 3})
	return err == nil
}

func (e *extendedJSON) setUUID(text []byte) bool {
	var err error
	e.buffer, err = hex.AppendDecode(e.buffer[:0], bytes.ReplaceAll(text, []byte("-"), nil))
	if err != nil || len(e.buffer) != 16 {
		return false
	}

	e.scalar.SetUUID(e.buffer)
	return true
}

func (e *extendedJSON) readBinary(object datum.Node, dataKey, subtypeKey string) bool {
	const legacyUUID, standardUUID = 3, 4
	data, hasData := e.spelling(object, dataKey, datum.Text)
	digits, _ := e.spelling(object, subtypeKey, datum.Text)
	subtype, err := strconv.ParseUint(string(digits), 16, 8)
	if err != nil || !hasData {
		return false
	}

	e.buffer, err = base64.StdEncoding.AppendDecode(e.buffer[:0], data)
	e.scalar.Kind, e.scalar.Bytes = datum.Binary, e.buffer
	if subtype == standardUUID && len(e.buffer) == 16 {
		e.scalar.SetUUID(e.buffer)
	}
	if subtype == legacyUUID {
		e.alias.Use = datum.AsLegacyUUID
	}
	return err == nil
}

// readPattern spells a regular expression as MongoDB's shell does: /pattern/options.
func (e *extendedJSON) readPattern(object datum.Node, patternKey, optionsKey string) bool {
	pattern, hasPattern := e.spelling(object, patternKey, datum.Text)
	options, hasOptions := e.spelling(object, optionsKey, datum.Text)

	e.buffer = fmt.Appendf(e.buffer[:0], "/%s/%s", pattern, options)
	e.scalar.Kind, e.scalar.Bytes = datum.Text, e.buffer
	return hasPattern && hasOptions
}

// appendTimestamp adds the object of the seconds t and the counter i. A time column takes the seconds.
func (e *extendedJSON) appendTimestamp(to *datum.Tree, object datum.Node) error {
	parts := e.member(object, "$timestamp", datum.Object)
	digits, _ := e.spelling(parts, "t", datum.Number)
	seconds, err := strconv.ParseUint(string(digits), 10, 32)
	if err != nil {
		return e.invalid("$timestamp", object)
	}

	added := to.Next()
	if err := e.appendMembers(to, parts); err != nil {
		return err
	}
	e.buffer = time.Unix(int64(seconds), 0).UTC().AppendFormat(e.buffer[:0], time.RFC3339)
	to.SetAlias(added, datum.Alias{Use: datum.AsTime, Text: e.buffer})
	return nil
}
