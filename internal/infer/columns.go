package infer

import (
	"cmp"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/format"
	"chsink/internal/table"
)

// maxLabels is the most values that a String may have for LowCardinality to be suggested.
const maxLabels = 100

// Columns are new fields, in the order in which they were met. Names that differ only in
// case are one field, unless they have been separated. The zero Columns has none. It has no lock: its owner must keep others out.
type Columns struct {
	// Key names the fields that identify a row, if the messages say.
	Key []string

	fields []*field
	byName map[string]*field // in lower case
	// separate has the fields that only their exact name finds.
	separate map[string]*field
}

type field struct {
	name string
	// declared is the type that a schema gives it.
	declared string
	shape
	count  int             // of values
	labels map[string]bool // the distinct values, until there are too many
	// size is that of all values, and largest the longest array or object among them.
	size    int
	largest []byte
	// origin is nil outside a change stream, and spellings is then not kept.
	origin    *format.Field
	spellings spellings
}

// Len is the number of fields.
func (c *Columns) Len() int { return len(c.fields) }

// Has reports whether a field is among them.
func (c *Columns) Has(name string) bool { return c.byName[strings.ToLower(name)] != nil }

// Separate gives each spelling a field of its own.
func (c *Columns) Separate(names ...string) {
	for _, name := range names {
		if c.field(name).name == name {
			continue
		}
		if c.separate == nil {
			c.separate = map[string]*field{}
		}
		c.separate[name] = &field{name: name, labels: map[string]bool{}}
		c.fields = append(c.fields, c.separate[name])
	}
}

// field returns the field with that name, adding it if need be.
func (c *Columns) field(name string) *field {
	lower := strings.ToLower(name)
	if f := cmp.Or(c.separate[name], c.byName[lower]); f != nil {
		return f
	}

	if c.byName == nil {
		c.byName = map[string]*field{}
	}
	f := &field{name: name, labels: map[string]bool{}}
	c.fields = append(c.fields, f)
	c.byName[lower] = f
	return f
}

// Declare adds a field whose type is known.
func (c *Columns) Declare(name, typ string) {
	if f := c.field(name); f.declared == "" {
		f.declared = typ
	}
}

// Tells reports whether a value, as JSON, says anything about its type.
func Tells(value []byte) bool {
	var s shape
	s.observe(value, 0)
	return s.columnType(false) != ""
}

// Observe adds a value, as JSON, which it may keep.
func (c *Columns) Observe(name string, value []byte) {
	f := c.field(name)
	f.observe(value, 0)
	f.count++
	if f.origin != nil && f.declared == "" && f.spellings&notBase64 == 0 {
		f.spellings |= spellingsOf(value)
	}
	f.size += len(value)
	if len(value) > len(f.largest) && (value[0] == '[' || value[0] == '{') {
		f.largest = value
	}

	// A number that is too long for any integer type is a label too, as it becomes text.
	if len(f.labels) <= maxLabels && value[0] != 'n' {
		f.labels[string(value[:min(len(value), 64)])] = true
	}
}

// Merge takes in what another has seen, up to a number of fields.
func (c *Columns) Merge(other *Columns, most int) {
	if len(c.Key) == 0 {
		c.Key = other.Key
	}
	for _, theirs := range other.fields {
		if c.Len() < most || c.Has(theirs.name) {
			if other.separate[theirs.name] != nil {
				c.Separate(other.byName[strings.ToLower(theirs.name)].name, theirs.name)
			}
			c.Declare(theirs.name, theirs.declared)

			own := c.field(theirs.name)
			own.merge(&theirs.shape)
			own.count += theirs.count
			own.origin = cmp.Or(own.origin, theirs.origin)
			own.spellings |= theirs.spellings
		}
	}
}

// Cautious gives the columns that sink adds by itself. Where no schema says otherwise they
// are Nullable, so that a later null stays one.
func (c *Columns) Cautious() (columns []table.Column) {
	for _, f := range c.fields {
		typ := f.declared
		if typ == "" {
			typ = f.columnType(true)
		}
		if typ != "" {
			takesAnything := strings.Contains(typ, "String") || strings.Contains(typ, "JSON")
			columns = append(columns, table.Column{Name: f.name, Type: typ, Inferred: f.declared == "" && !takesAnything})
		}
	}
	return columns
}

// Fitted gives the tightest columns for that many records, for a person to look over.
func (c *Columns) Fitted(records int) (columns []table.Column) {
	for _, f := range c.fields {
		columns = append(columns, table.Column{Name: f.name, Type: f.fittedType(records)})
	}
	return columns
}

func (f *field) fittedType(records int) string {
	if f.declared != "" {
		return f.declared
	}

	isArray := f.kinds&array != 0
	sometimesMissing := f.count < records
	typ := f.columnType(sometimesMissing && !isArray)

	onlyText := f.kinds&^(null|empty) == text
	fewLabels := len(f.labels) <= min(maxLabels, f.count/5)
	switch {
	case typ == "" && isArray:
		return "Array(String)"
	case typ == "":
		return "Nullable(String)"
	case onlyText && fewLabels:
		return "LowCardinality(" + typ + ")"
	}
	return typ
}

// CheckName refuses what cannot be a column's name.
func CheckName(name string) error {
	const longest = 200
	if name == "" || len(name) > longest || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("the field %s cannot become a column: a name has 1 to %d bytes of UTF-8, and no control characters", column.Excerpt([]byte(name)), longest)
	}
	return nil
}

// MetaType is the column type that suits a part of a message.
func MetaType(meta decode.Meta) string {
	switch meta {
	case decode.MetaTopic, decode.MetaPartition:
		return "LowCardinality(String)"
	case decode.MetaOffset:
		return "Int64"
	case decode.MetaIndex:
		return "UInt32"
	case decode.MetaHeaders:
		return "Map(String, String)"
	case decode.MetaTimestamp:
		return "DateTime64(3, 'UTC')"
	default:
		return "String"
	}
}
