package infer

import (
	"bytes"
	"encoding/base64"
	"regexp"

	"chsink/internal/decode"
	"chsink/internal/format"
)

// Origin is what the events of a change stream have said about a new field.
type Origin struct {
	// Field is the declaration in the first event that had the field. It has no Type without a schema.
	format.Field
	// IsLate says that some events lack the field.
	IsLate bool
	// MayBeDecimal says that all its values are text which a binary decimal could be, and that some of them are no words.
	MayBeDecimal bool
}

// HasOrigin reports whether SetOrigin has been called for a field.
func (c *Columns) HasOrigin(name string) bool { return c.Has(name) && c.field(name).origin != nil }

// SetOrigin notes how a change stream declares a field. Its values are from then on checked for binary decimals.
func (c *Columns) SetOrigin(name string, declared format.Field) { c.field(name).origin = &declared }

// Origin reports false for a field that has none.
func (c *Columns) Origin(name string) (Origin, bool) {
	if !c.HasOrigin(name) {
		return Origin{}, false
	}

	f := c.field(name)
	origin := Origin{Field: *f.origin, MayBeDecimal: f.declared == "" && f.spellings&^base64Word == base64Other}
	for _, other := range c.fields {
		origin.IsLate = origin.IsLate || other.count > f.count
	}
	return origin, true
}

// spellings is a set of what values have looked like.
type spellings uint8

const (
	notBase64  spellings = 1 << iota
	base64Word           // such as "paid", which is valid base64 too
	base64Other
)

// isWord leaves out capitals behind an A, as the base64 of most small numbers starts so.
var isWord = regexp.MustCompile(`^([a-z\d]+|[A-Z][a-z]+|[B-Z][A-Z]+)$`)

// spellingsOf takes valid JSON.
func spellingsOf(value []byte) (all spellings) {
	const longest = 24 // the base64 of a decimal of 38 digits

	var walker decode.Walker
	switch value[0] {
	case 'n':
		return 0
	case '[':
		_ = walker.Elements(value, func(elem []byte) error { // its syntax has been checked
			if bytes.HasPrefix(elem, []byte("[")) {
				all |= notBase64
			} else {
				all |= spellingsOf(elem)
			}
			return nil
		})
		return all
	case '"':
	default:
		return notBase64
	}

	text := walker.Text(value)
	if len(text) == 0 || len(text) > longest {
		return notBase64
	}
	if _, err := base64.StdEncoding.Strict().AppendDecode(nil, text); err != nil {
		return notBase64
	}
	if isWord.Match(text) {
		return base64Word
	}
	return base64Other
}
