// Package avro reads Avro's binary encoding. The Go libraries need a struct or build a map for
// each message, and refuse schemas that Java's reads, so both values and schemas are read here.
package avro

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"chsink/internal/datum"
	"chsink/internal/format"
	"chsink/internal/registry"
	"chsink/internal/table"
)

type kind uint8

const (
	null kind = iota
	boolean
	integer
	float
	double
	text // bytes too
	fixed
	bigDecimal
	enum
	array
	dictionary
	record
	union
)

// node is a type of a schema.
type node struct {
	kind    kind
	plain   string // the column type, but for the logical one
	logical datum.Logical
	size    int
	// width is that of a whole number, and isBinary tells bytes from a string.
	width    uint8
	isBinary bool
	// name is that of a named type, in full, or of a primitive one.
	name    string
	symbols [][]byte
	names   datum.Names // of a record's fields
	// inner has a record's fields, a union's members, or the items of an array or map.
	inner []*node
	// defaults has the default of each of a record's fields in Avro's binary encoding, or nil.
	defaults [][]byte
}

// Schema is a compiled schema of a record. It is immutable.
type Schema struct {
	root *node
	// fingerprint is what a message in the single-object encoding names it by.
	fingerprint uint64
}

// Compile parses a schema after those that it refers to.
func Compile(source *registry.Source) (*Schema, error) {
	p := parser{names: map[string]*node{}, aliases: map[string]*node{}}
	for _, r := range source.References {
		if _, err := p.parse(r.Text); err != nil {
			return nil, fmt.Errorf("%s: %.300s", r.Name, err.Error())
		}
	}
	root, err := p.parse(source.Text)
	if err != nil {
		return nil, fmt.Errorf("%.300s", err.Error())
	}

	unionWithRecord := root.kind == union && slices.ContainsFunc(root.inner, func(n *node) bool { return n.kind == record })
	if root.kind != record && !unionWithRecord {
		return nil, errors.New("a message must be a record, or a union of records")
	}
	return &Schema{root: root, fingerprint: fingerprintOf(root)}, nil
}

// decimalOf reports whether a type is a valid decimal. Avro has an invalid one read as its bytes.
func decimalOf(o object) (datum.Logical, bool) {
	precision, _ := o.number("precision")
	scale, isScale := o.number("scale")
	size, _ := o.number("size")

	holdsDigits := o.text("type") == "bytes" || o.text("type") == "fixed" && float64(precision) <= float64(size)*math.Log10(256)
	hasValidScale := (isScale || o["scale"] == nil) && scale <= precision
	isValid := o.text("logicalType") == "decimal" && holdsDigits && precision > 0 && hasValidScale
	return datum.Logical{Meaning: datum.Decimal, Scale: scale, Precision: precision}, isValid
}

// logicalOf finds a type's meaning: Avro's logical type, or else Kafka Connect's.
func logicalOf(o object) datum.Logical {
	if decimal, isDecimal := decimalOf(o); isDecimal {
		return decimal
	}

	// Connect's dates and timestamps have a logical type too, which does not say that they lack a zone.
	connect := datum.ConnectLogical(o.text("connect.name"))

	name := o.text("logicalType")
	at := strings.LastIndexByte(name, '-') + 1
	l := datum.Logical{
		Meaning: map[string]datum.Meaning{"time-": datum.TimeOfDay, "timestamp-": datum.Timestamp, "local-timestamp-": datum.WallTime}[name[:at]],
		Scale:   map[string]int{"millis": 3, "micros": 6, "nanos": 9}[name[at:]],
	}
	switch {
	case l.Scale > 0:
		l.Local = connect.Local && l.Meaning == datum.Timestamp
		return l
	case name == "date":
		return datum.Logical{Meaning: datum.Days, Local: connect.Local}
	case name == "uuid":
		return datum.Logical{Meaning: datum.UUID}
	}

	l = connect
	parameters, _ := o["connect.parameters"].(map[string]any)
	if l.Meaning == datum.Bits {
		l.Precision, _ = strconv.Atoi(fmt.Sprint(parameters["length"])) // it is optional
	}
	if l.Meaning == datum.Decimal {
		// Connect's converters leave the logical type out, or make it invalid, for some scales.
		var err error
		if l.Scale, err = strconv.Atoi(fmt.Sprint(parameters["scale"])); err != nil {
			return datum.Logical{}
		}
	}
	return l
}

// scalar reports whether the type is read as a single value.
func (n *node) scalar() bool {
	const containers = 1<<array | 1<<dictionary | 1<<record | 1<<union
	return containers>>n.kind&1 == 0 || n.logical.Meaning == datum.ScaledDecimal
}

// columnType is the ClickHouse type that suits the node, which lies within those others.
// That is JSON for a record that contains itself, or is very deep or wide.
func (n *node) columnType(within []*node) string {
	const deepest = 6
	if n.scalar() {
		return n.logical.Type(n.plain)
	}

	within = append(within, n)
	switch n.kind {
	case array:
		return "Array(" + n.inner[0].columnType(within) + ")"
	case dictionary:
		return "Map(String, " + n.inner[0].columnType(within) + ")"
	case union:
		members := slices.DeleteFunc(slices.Clone(n.inner), func(member *node) bool { return member.kind == null })
		if len(members) != 1 {
			return "Dynamic"
		}
		typ := members[0].columnType(within[:len(within)-1])
		if len(n.inner) > 1 {
			return format.Nullable(typ)
		}
		return typ
	default:
	}

	containsItself := slices.Index(within, n) < len(within)-1
	if containsItself || len(within) > deepest || len(n.inner) == 0 {
		return "JSON"
	}

	var members bytes.Buffer
	for i, name := range n.names.List {
		fmt.Fprintf(&members, ", %s %s", table.Identifier(name), n.inner[i].columnType(within))
		if members.Len() > 16<<10 {
			return "JSON"
		}
	}
	return n.logical.Type("Tuple(" + members.String()[2:] + ")")
}
