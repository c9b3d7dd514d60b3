package decode

import (
	"bytes"
	"fmt"
	"slices"
	"unicode/utf8"

	"chsink/internal/column"
	"chsink/internal/datum"
)

// document reads an object into a JSON column, which the server parses from
// text. The text is rewritten first: the server fails a whole insert over a
// duplicate key or a lone surrogate, and clamps or cuts values of typed paths.
func (r *reader) document(t *target, pos, depth int) (int, error) {
	r.encoded = r.encoded[:0]
	end, err := rewriter{r}.rewriteObject(t, nil, pos, depth)
	if err != nil {
		return 0, err
	}
	if !utf8.Valid(r.encoded) {
		return 0, fmt.Errorf("the value has bytes that are not UTF-8, which %s cannot hold", t.b.Type)
	}

	t.b.Encoded(r.encoded)
	return end, nil
}

// rewriter copies the value of a JSON column from the reader's text to its encoded.
type rewriter struct {
	*reader
}

// rewriteObject writes the object at path within the JSON column t. The path is empty
// or ends in a dot. A nil t has no typed paths.
func (r rewriter) rewriteObject(t *target, path []byte, pos, depth int) (int, error) {
	return r.rewriteMembers(pos, depth, func(m member) (err error) {
		r.encoded = append(datum.AppendQuoted(r.encoded, m.name), ':')
		if t == nil || len(t.elems) == 0 {
			_, err = r.rewrite(m.pos, depth+1)
			return err
		}

		inner := append(slices.Clip(path), m.name...)
		if i := slices.Index(t.b.Type.Names, string(inner)); i >= 0 {
			if _, err = r.rewriteTyped(t.elems[i], m.pos, depth+1); err != nil {
				return fmt.Errorf("path %s: %w", t.b.Type.Names[i], err)
			}
		} else if r.at(m.pos) == '{' {
			_, err = r.rewriteObject(t, append(inner, '.'), m.pos, depth+1)
		} else {
			_, err = r.rewrite(m.pos, depth+1)
		}
		return err
	})
}

// separate writes a comma, unless an array or object has just been opened.
func (r rewriter) separate() {
	if last := r.encoded[len(r.encoded)-1]; last != '{' && last != '[' {
		r.encoded = append(r.encoded, ',')
	}
}

// rewriteMembers writes the braces and commas of an object, and has write add each member.
func (r rewriter) rewriteMembers(pos, depth int, write func(member) error) (int, error) {
	r.encoded = append(r.encoded, '{')
	end, err := r.eachMember(pos, depth, func(m member) error {
		r.separate()
		return write(m)
	})
	r.encoded = append(r.encoded, '}')
	return end, err
}

// rewriteElements writes the brackets and commas of an array, and has write add each element.
func (r rewriter) rewriteElements(pos, depth int, write func(i, pos int) (int, error)) (int, error) {
	r.encoded = append(r.encoded, '[')
	pos, done, err := r.open(pos, depth)
	for i := 0; !done; pos, done, err = r.step(pos, ']') {
		r.separate()
		if pos, err = write(i, pos); err != nil {
			break
		}
		i++
	}
	r.encoded = append(r.encoded, ']')
	return pos, err
}

// rewrite writes a value that has no declared type.
func (r rewriter) rewrite(pos, depth int) (int, error) {
	switch r.at(pos) {
	case '{':
		return r.rewriteObject(nil, nil, pos, depth)
	case '[':
		return r.rewriteElements(pos, depth, func(_, pos int) (int, error) { return r.rewrite(pos, depth+1) })
	case '"':
		mark := len(r.scratch)
		text, end, err := r.text(pos, &r.scratch)
		r.encoded = datum.AppendQuoted(r.encoded, text)
		r.scratch = r.scratch[:mark]
		return end, err
	}

	s, end, err := inferrer{reader: r.reader}.inferScalar(pos)
	isNonFinite := s.tag == tagFloat64 && bytes.ContainsAny(s.text, "NI")
	switch {
	case s.tag == tagString && r.hugeAreFloats:
		r.encoded = append(append(r.encoded, s.text...), ".0"...)
	case s.tag == tagString || isNonFinite:
		r.encoded = datum.AppendQuoted(r.encoded, s.text)
	default:
		r.encoded = append(r.encoded, s.text...)
	}
	return end, err
}

// rewriteTyped applies the rules of the path's type, and writes the outcome in a
// form that the server cannot read in another way.
func (r rewriter) rewriteTyped(t *target, pos, depth int) (int, error) {
	typ, c := t.b.Type, r.at(pos)

	// Dynamic and JSON values build their own text, which must not replace ours.
	outer, before := r.encoded, r.tally
	r.encoded = nil
	t.b.Reset()
	end, err := r.value(t, pos, depth)
	r.encoded = outer
	r.tally = before

	switch {
	case err != nil:
		return 0, err
	case typ.Scalar() || c == 'n' || t.b.Rows() == 0:
		r.writeScalar(t)
		return end, nil
	case typ.Kind != column.Variant && typ.Kind != column.Dynamic && !hasOwnForm(typ, c):
		return 0, fmt.Errorf("the value is %s, but the type is %s", r.describe(pos), typ)
	case typ.Kind == column.JSON:
		return r.rewriteObject(t, nil, pos, depth)
	case typ.Kind == column.Array:
		return r.rewriteElements(pos, depth, func(_, pos int) (int, error) { return r.rewriteTyped(t.elems[0], pos, depth+1) })
	case typ.Kind == column.Tuple && c == '[':
		return r.rewriteElements(pos, depth, func(i, pos int) (int, error) { return r.rewriteTyped(t.elems[i], pos, depth+1) })
	case typ.Kind == column.Tuple && c == '{':
		return r.rewriteNamedTuple(t, pos, depth)
	case typ.Kind == column.Map:
		return r.rewriteMembers(pos, depth, func(m member) error {
			r.encoded = append(datum.AppendQuoted(r.encoded, m.name), ':')
			_, err := r.rewriteTyped(t.elems[1], m.pos, depth+1)
			return err
		})
	}
	return r.rewrite(pos, depth)
}

// hasOwnForm reports whether a value that starts with c is one that the server reads into that type.
func hasOwnForm(t *column.Type, c byte) bool {
	return c == '[' && (t.Kind == column.Array || t.Kind == column.Tuple) || c == '{' && t.Kind != column.Array
}

// rewriteNamedTuple writes the members that the Tuple has, under their exact names.
func (r rewriter) rewriteNamedTuple(t *target, pos, depth int) (int, error) {
	winners := map[*field]member{}
	end, err := r.eachMember(pos, depth, func(m member) error {
		c := t.members.choose(m.name, &r.folded)
		if c.field != nil && (!c.inexact || winners[c.field].name == nil) {
			if c.inexact {
				m.name = nil // so that any later spelling takes its place
			}
			winners[c.field] = m
		}
		return nil
	})

	r.encoded = append(r.encoded, '{')
	for _, f := range t.members.fields {
		if m, has := winners[f]; has && err == nil {
			r.separate()
			r.encoded = append(datum.AppendQuoted(r.encoded, []byte(f.name)), ':')
			_, err = r.rewriteTyped(f.target, m.pos, depth+1)
		}
	}
	r.encoded = append(r.encoded, '}')
	return end, err
}

// writeScalar writes t's value, or null, which the server turns into the default.
func (r rewriter) writeScalar(t *target) {
	text, present := "", false
	if t.b.Type.Scalar() && t.b.Rows() > 0 {
		text, present = t.b.FirstText()
	}

	switch {
	case !present:
		r.encoded = append(r.encoded, "null"...)
	case t.b.Type.Kind == column.Bool:
		r.encoded = append(r.encoded, text...)
	default:
		r.encoded = datum.AppendQuoted(r.encoded, []byte(text))
	}
}
