package decode

import (
	"fmt"
	"slices"
	"strings"

	"chsink/internal/column"
)

// Rule is an exception to "a column takes the field of its name".
type Rule struct {
	Name   string        `mapstructure:"name" help:"The name of the column in the table."`
	From   Path          `mapstructure:"from" help:"The path of its field, like geo.city, or a list of keys. By default, the column's name."`
	Unit   column.Unit   `mapstructure:"unit" help:"The unit of a number that is a time: s, ms, us, ns or d."`
	Layout column.Layout `mapstructure:"layout" help:"How a time is written, like %d/%m/%Y or 02/01/2006."`
	Meta   Meta          `mapstructure:"meta" help:"A part of the message: topic, partition, offset, timestamp, key, value, headers, header.NAME or index."`
	// Value is a constant.
	Value *string `mapstructure:"value" help:"A constant for every row."`
	// Scale is that of a binary decimal from Debezium that comes without a schema.
	Scale *int `mapstructure:"scale" help:"The digits after the point, for a binary decimal from Debezium that has no schema."`

	place string // file, line and key
}

// Problem makes an error that points at the entry in its file.
func (r Rule) Problem(format string, args ...any) error {
	return fmt.Errorf("%s: %s", r.place, fmt.Sprintf(format, args...))
}

// DeclaredAt notes the file, line and key of the rule, for Problem.
func (r *Rule) DeclaredAt(place string) { r.place = place }

// Path leads to a field through nested objects.
type Path []string

// String joins the steps with dots.
func (p Path) String() string { return strings.Join(p, ".") }

// TakesField reports whether the rule's column is filled from a field of the message or of its key.
func (r Rule) TakesField() bool { return r.Meta == "" && r.Value == nil }

// Meta names a part of a message outside its fields.
type Meta string

// The parts of a message, beside header.NAME.
const (
	MetaTopic     Meta = "topic"
	MetaPartition Meta = "partition"
	MetaOffset    Meta = "offset"
	MetaTimestamp Meta = "timestamp"
	MetaKey       Meta = "key"
	MetaValue     Meta = "value"
	MetaHeaders   Meta = "headers"
	MetaIndex     Meta = "index"
)

// Header is the NAME of header.NAME.
func (m Meta) Header() string { return strings.TrimPrefix(string(m), "header.") }

// UnmarshalText accepts the parts that a message has.
func (m *Meta) UnmarshalText(text []byte) error {
	*m = Meta(text)

	parts := []Meta{MetaTopic, MetaPartition, MetaOffset, MetaTimestamp, MetaKey, MetaValue, MetaHeaders, MetaIndex}
	isHeader := m.Header() != string(*m) && m.Header() != ""
	if slices.Contains(parts, *m) || isHeader {
		return nil
	}
	if ours, isKnown := map[Meta]Meta{"subject": MetaKey, "sequence": MetaOffset}[*m]; isKnown {
		return fmt.Errorf("a message's %s is its %s; write meta: %[2]s", text, ours)
	}
	return fmt.Errorf("%q is not topic, partition, offset, timestamp, key, value, headers, index or header.NAME", text)
}

// Unknown says what becomes of fields that no column takes. Empty is skip.
type Unknown string

// RefuseUnknown makes their message a dead letter.
const RefuseUnknown Unknown = "dead_letter"

// Column is the NAME of column.NAME, or empty.
func (u Unknown) Column() string {
	if name, ok := strings.CutPrefix(string(u), "column."); ok {
		return name
	}
	return ""
}

// UnmarshalText accepts skip, dead_letter and column.NAME.
func (u *Unknown) UnmarshalText(text []byte) error {
	*u = Unknown(text)
	if *u == "skip" {
		*u = ""
	} else if *u != "" && *u != RefuseUnknown && u.Column() == "" {
		return fmt.Errorf("%q is not skip, dead_letter or column.NAME", text)
	}
	return nil
}

// ShardKey is a column, or cityHash64 of one.
type ShardKey string

// Column names the column, and says whether it is always hashed.
func (k ShardKey) Column() (name string, hashed bool) {
	if inner, ok := strings.CutPrefix(string(k), "cityHash64("); ok && strings.HasSuffix(inner, ")") {
		return strings.TrimSpace(inner[:len(inner)-1]), true
	}
	return string(k), false
}
