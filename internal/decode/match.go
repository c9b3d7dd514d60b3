package decode

import (
	"encoding/binary"

	"chsink/internal/column"
	"chsink/internal/shortmap"
)

// maxMisses is how many keys in a row may be unexpected before the rest of the
// object is taken to have no order.
const maxMisses = 3

// unorderedRun is how many objects are taken to have no order after one in which no key was expected.
const unorderedRun = 32

// maxUnknownKeys is how many unknown keys an object remembers as such.
const maxUnknownKeys = 256

// object checks the object at pos and matches its keys. It reads some values into
// row number row of their targets, and locates the others. Much of sink's time is
// spent here, so the common cases of key, value and comma are spelt out.
func (r *reader) object(o *object, pos, depth, row int) (int, error) {
	o.begin()
	previous, misses := &o.head, 0
	expectsOrder := o.head.next != nil && o.unordered == 0
	if o.unordered > 0 {
		o.unordered--
		misses = maxMisses
	}

	pos, done, err := r.open(pos, depth)
	for ; !done; pos, done, err = r.step(pos, '}') {
		var end int
		var last *field
		if o.unordered == 0 {
			last, pos, end = r.readExpected(o, previous, pos, depth+1, row)
			if last != previous {
				previous = last
				misses = 0
			}
		}
		if end > 0 {
			pos = end
			continue
		}

		last, pos, err = r.locate(o, pos, depth+1, row, misses >= maxMisses)
		if err != nil {
			break
		}
		if last != nil && misses < maxMisses {
			if previous.next != last {
				misses++
			}
			previous.next = last
			previous = last
		}
	}

	if expectsOrder && o.read == 0 && misses >= maxMisses {
		o.unordered = unorderedRun
	}
	return pos, err
}

// readExpected reads members for as long as their keys are those that followed last
// time. It stops either at a key, with end 0, or at the end of a value.
func (r *reader) readExpected(o *object, last *field, pos, depth, row int) (_ *field, key, end int) {
	buf := r.buf
	for f := last.next; f != nil && f.target != nil && f.pass != o.pass; f = f.next {
		// Compare the key as two words, or else as a long name.
		if rest := buf[pos:]; len(rest) < 16 ||
			(binary.LittleEndian.Uint64(rest)&f.mask[0]^f.quoted[0])|(binary.LittleEndian.Uint64(rest[8:])&f.mask[1]^f.quoted[1]) != 0 {
			if f.long == "" || len(rest) < len(f.long) || string(rest[:len(f.long)]) != f.long {
				break
			}
		}

		t := f.target
		t.open(row)
		value := space(buf, pos+len(f.name)+len(`"":`))
		end = r.plain(t, value)
		if end == 0 {
			var err error
			before := r.tally
			if end, err = r.unusual(t, value, depth); err != nil {
				// A later duplicate may replace it. If none does, it is read again and refused.
				t.b.Truncate(row)
				r.tally = before
				break
			}
		}

		f.pass = o.pass
		f.pos = value
		f.read = true
		f.inexact = false
		o.read++
		last = f

		if end >= len(buf) || buf[end] != ',' {
			return last, pos, end
		}
		pos = space(buf, end+1)
	}
	return last, pos, 0
}

// locate checks the member at pos and, if all is set, those that follow. It returns
// the last one's field, which is nil if none takes it, and the end of its value.
func (r *reader) locate(o *object, pos, depth, row int, all bool) (*field, int, error) {
	buf, marks := r.buf, r.marks
	for {
		var name []byte
		var err error
		like := spacing{colon: separator{bytes: 1}}
		end := marks.next(pos + 1)
		if colon := space(buf, end+1); colon < len(buf) && buf[pos] == '"' && buf[end] == '"' && buf[colon] == ':' {
			name, pos = buf[pos+1:end], space(buf, colon+1)
			like.colon = separatorAt(buf, end, pos)
		} else if name, pos, err = r.keyInPassing(pos); err != nil {
			return nil, 0, err
		}

		var f *field
		if len(name) > shortmap.MaxLength {
			f = o.exact[string(name)]
		} else if i := o.short.Get(shortmap.KeyOf(name)); i != 0 {
			f = o.fields[i-1]
		}
		inexact := f == nil
		if inexact {
			f = r.matchLoosely(o, name)
		}

		end = marks.next(pos + 1)
		plain := end < len(buf) && buf[pos] == '"' && buf[end] == '"'
		if plain {
			end++
		} else {
			end = wholeNumberEnd(buf, pos)
			if end == 0 {
				if end, err = r.skip(pos, depth); err != nil {
					return nil, 0, err
				}
			}
		}

		if f != nil {
			if f.doubtful {
				r.noteUnknown(o.path, name) // only a gate wants it
			} else if o.has(f) && f.inexact {
				r.noteLoser(o, f, name)
			}
			if inexact {
				f.spelling = append(f.spelling[:0], name...)
			}

			if !o.has(f) {
				o.located = append(o.located, f)
			} else if f.read {
				f.target.b.Truncate(row)
				o.located = append(o.located, f)
			} else if err := r.checkReplaced(f, depth); err != nil {
				return nil, 0, err
			}
			f.pass = o.pass
			f.pos, f.end = pos, end
			f.read = false
			f.inexact = inexact
			f.plain = plain
		}

		if !all || end >= len(buf) || buf[end] != ',' {
			return f, end, nil
		}
		pos = space(buf, end+1)
		like.comma = separatorAt(buf, end, pos+1)
		pos = r.locateAlike(o, pos, &like)
	}
}

// wholeNumberEnd is the end of up to seven digits that a comma follows, or 0.
func wholeNumberEnd(buf []byte, pos int) int {
	if pos+8 <= len(buf) {
		if n, values := digitRun(buf[pos:]); n < 8 && byte(values) != 0 && n > 0 && buf[pos+n] == ',' {
			return pos + n
		}
	}
	return 0
}

// keyInPassing reads a key that is valid only until the next text is read.
func (r *reader) keyInPassing(pos int) (name []byte, value int, err error) {
	mark := len(r.scratch)
	name, value, err = r.key(pos, &r.scratch)
	r.scratch = r.scratch[:mark]
	return name, value, err
}

// matchLoosely finds the field of a key in any letter case. It returns nil if the key is
// unknown, which it counts, or if its field has already had an exact match.
func (r *reader) matchLoosely(o *object, name []byte) *field {
	remember := len(name) <= shortmap.MaxLength
	if remember && o.unknownKeys.Get(shortmap.KeyOf(name)) != 0 {
		r.noteUnknown(o.path, name)
		return nil
	}

	r.folded = appendFolded(r.folded[:0], name)
	f := o.folded[string(r.folded)]
	if f == nil {
		r.noteUnknown(o.path, name)
		if remember && o.unknownKeys.Len() < maxUnknownKeys {
			o.unknownKeys.Put(shortmap.KeyOf(name), 1)
		}
	} else if o.has(f) && !f.inexact {
		r.noteUnknown(o.path, name)
		return nil
	}
	return f
}

// noteLoser counts the inexact key that a field has had, if another spelling takes its place.
func (r *reader) noteLoser(o *object, f *field, winner []byte) {
	if string(f.spelling) != string(winner) {
		r.noteUnknown(o.path, f.spelling)
	}
}

// field appends the located value of a field.
func (r *reader) field(t *target, f *field, depth int) error {
	switch {
	case f.plain && t.shortcut == column.StringShortcut:
		t.b.String(r.buf[f.pos+1 : f.end-1])
		return nil
	case f.plain && t.shortcut == column.TextShortcut:
		return t.b.Text(r.buf[f.pos+1 : f.end-1])
	}

	end, err := r.value(t, f.pos, depth)
	if err != nil || end == f.end {
		return err
	}
	return r.checkEnd(f, end)
}
