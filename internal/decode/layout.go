package decode

import (
	"bytes"
	"encoding/binary"
	"slices"

	"chsink/internal/datum"
)

// Layout takes one object after another apart into its members. It serves one goroutine.
//
// A producer writes one object like the next, so the layout remembers the text between the values.
// An object with the same text there has the same names, and only its values need to be checked.
type Layout struct {
	walker Walker
	// text has the current object. It is the walker's reader, or that of an outer layout.
	text  *reader
	names *datum.Names
	slots []slot // one for each name

	// isPattern says that the next object may be compared with the leads of the slots and with closing.
	isPattern bool
	// between has all the text between the values, of which closing follows the last.
	between, closing []byte

	nested []nestedLayout
	// within has those layouts and the ones that are nested in them, each once.
	within []*Layout
	// isAhead says that the pass over an outer object has already found the values of the object in ahead.
	isAhead bool
	ahead   []byte
	head    HeadStart

	// repeated is the last object in the member that repeating names. It has been checked.
	repeating string
	repeated  []byte
}

// slot is the place of one value.
type slot struct {
	pos, end int

	// lead reaches from the end of the value before, or from the object's start, to this value.
	lead []byte
	// start has its first 16 bytes as two words, to compare under mask.
	start, mask [2]uint64

	inner   *Layout // nil unless the member is nested
	repeats bool
}

type nestedLayout struct {
	name   string
	layout *Layout
}

// NewLayout returns that of an empty object.
func NewLayout() *Layout {
	l := &Layout{names: &datum.Names{}}
	l.text = &l.walker.json
	return l
}

// Nest has the pass over an object also split one of its members, so that the inner layout's Split
// of that member costs nothing afterwards. Each outer Split outdates the inner values.
// The inner layout must already have all its own nested ones.
func (l *Layout) Nest(name string, inner *Layout) {
	l.nested = append(l.nested, nestedLayout{name, inner})
	for _, layout := range append([]*Layout{inner}, inner.within...) {
		if !slices.Contains(l.within, layout) {
			l.within = append(l.within, layout)
		}
	}
}

// ExpectRepeats names a member that tends to be the same large object each time. It is then only compared.
func (l *Layout) ExpectRepeats(name string) { l.repeating = name }

// Names lists the members. It keeps its address for as long as the names and their order stay the same.
func (l *Layout) Names() *datum.Names { return l.names }

// Len is the number of members.
func (l *Layout) Len() int { return len(l.slots) }

// Value is the checked text of a member, within the object.
func (l *Layout) Value(i int) []byte { return l.text.buf[l.slots[i].pos:l.slots[i].end] }

// Values yields each Value in turn.
func (l *Layout) Values(yield func(i int, value []byte) bool) {
	slots, buf := l.slots, l.text.buf
	for i := range slots {
		if !yield(i, buf[slots[i].pos:slots[i].end]) {
			return
		}
	}
}

// Openings is a set of values by their first two bytes. A value is in it if the entries of those share a bit.
// The second byte of a single digit is the one that follows it.
type Openings struct{ First, Second [256]uint8 }

// NextOpening is the first member from one on whose value is in the set, or else Len.
func (l *Layout) NextOpening(set *Openings, member int) int {
	slots, buf := l.slots, l.text.buf
	for ; member < len(slots); member++ {
		pos := slots[member].pos
		if set.First[buf[pos]]&set.Second[buf[pos+1]] != 0 {
			break
		}
	}
	return member
}

// Named is the value of a member, or nil if there is none.
func (l *Layout) Named(name string) []byte {
	if i := slices.Index(l.names.List, name); i >= 0 {
		return l.Value(i)
	}
	return nil
}

// Split finds the members that Walker.Members would visit, and fails as that does.
func (l *Layout) Split(object []byte) error {
	if l.isAhead && len(object) == len(l.ahead) && &object[0] == &l.ahead[0] {
		return nil
	}
	l.forgetAhead()

	if l.isPattern {
		text := &l.walker.json
		text.start(object)
		if end, isAlike := l.match(text, 0, 0); isAlike && end == len(object) {
			return nil
		}
	}
	return l.learn(object)
}

// forgetAhead keeps a new message from being taken for an old one whose memory it has.
func (l *Layout) forgetAhead() {
	l.outdate()
	for _, inner := range l.within {
		inner.outdate()
	}
}

// outdate says that the values are no longer those of the object at hand.
func (l *Layout) outdate() { l.isAhead, l.head.isWhole = false, false }

// hasShortLeadAt reports whether the slot's lead stands at pos, as far as two words can tell.
func (s *slot) hasShortLeadAt(buf []byte, pos int) bool {
	rest := buf[pos:]
	return len(s.lead) <= 16 && len(rest) >= 16 &&
		(binary.LittleEndian.Uint64(rest)&s.mask[0]^s.start[0])|(binary.LittleEndian.Uint64(rest[8:])&s.mask[1]^s.start[1]) == 0
}

// match finds the values of the object at pos, if that is valid and laid out like the pattern.
func (l *Layout) match(r *reader, pos, depth int) (end int, isAlike bool) {
	l.text = r
	buf, marks := r.buf, r.marks
	for i := range l.slots {
		s := &l.slots[i]
		if !s.hasShortLeadAt(buf, pos) && !bytes.HasPrefix(buf[pos:], s.lead) {
			return 0, false
		}
		pos += len(s.lead)

		// Most values are strings without escapes, or short numbers.
		end = 0
		if r.at(pos) != '"' {
			end = wholeNumberEnd(buf, pos)
		} else if quote := marks.next(pos + 1); r.at(quote) == '"' {
			end = quote + 1
		}
		if end == 0 {
			var err error
			if end, err = l.skip(s, pos, depth+1); err != nil {
				return 0, false
			}
		}

		s.pos, s.end = pos, end
		pos = end
	}
	return pos + len(l.closing), bytes.HasPrefix(buf[pos:], l.closing)
}

// skip checks the value of a slot.
func (l *Layout) skip(s *slot, pos, depth int) (int, error) {
	switch {
	case l.text.at(pos) != '{':
	case s.inner != nil:
		return s.inner.skipNested(l.text, pos, depth)
	case s.repeats && depth == 1: // at another depth, the same text could be nested too deeply
		return l.skipRepeated(pos, depth)
	}
	return l.text.skip(pos, depth)
}

// skipNested checks an object within another, and finds its values if it is laid out like the pattern.
func (l *Layout) skipNested(r *reader, pos, depth int) (int, error) {
	l.outdate() // the layout may be nested twice

	var end int
	switch {
	case !l.isPattern:
	case l.head.isArmed && l.head.names == l.names:
		end, l.isAhead = l.head.match(r, pos, depth)
	default:
		end, l.isAhead = l.match(r, pos, depth)
	}
	if l.isAhead {
		l.ahead = r.buf[pos:end]
		return end, nil
	}

	// A pattern is also the quicker way to check an object that nobody will split.
	end, err := r.skip(pos, depth)
	if err == nil && !l.isPattern {
		_ = l.learn(r.buf[pos:end]) // its Split reports what is wrong
	}
	return end, err
}

// skipRepeated checks an object, unless it is the same as last time.
func (l *Layout) skipRepeated(pos, depth int) (int, error) {
	buf := l.text.buf
	if len(l.repeated) > 0 && bytes.HasPrefix(buf[pos:], l.repeated) {
		return pos + len(l.repeated), nil
	}

	end, err := l.text.skip(pos, depth)
	if err == nil {
		l.repeated = append(l.repeated[:0], buf[pos:end]...)
	}
	return end, err
}

// learn splits any object, and makes it the pattern for the next.
func (l *Layout) learn(object []byte) error {
	l.text = &l.walker.json
	l.slots, l.between = l.slots[:0], l.between[:0]
	names, isRenamed := l.names.List, false
	end := 0

	err := l.walker.eachMember(object, func(m member) error {
		i := len(l.slots)
		if i >= len(names) || names[i] != string(m.name) {
			names = append(names[:i:i], string(m.name))
			isRenamed = true
		}
		l.slots = append(l.slots, l.newSlot(names[i], object[end:m.pos], m))
		end = m.end
		return nil
	})

	if isRenamed || len(names) != len(l.slots) {
		l.names = &datum.Names{List: names[:len(l.slots)]}
	}
	l.isPattern = err == nil && !slices.ContainsFunc(l.slots, mayHideValue)
	if l.isPattern {
		l.closing = l.keep(object[end:])
	}
	return err
}

// mayHideValue reports whether a lead has more than one name. It then has a member which a later one
// replaces, and whose depth would go unchecked.
func mayHideValue(s slot) bool { return bytes.Count(s.lead, []byte(`"`)) > 2 }

func (l *Layout) newSlot(name string, lead []byte, m member) slot {
	s := slot{pos: m.pos, end: m.end, lead: l.keep(lead), start: words(lead), repeats: name == l.repeating}
	for i := range s.mask {
		s.mask[i] = 1<<(8*max(len(lead)-8*i, 0)) - 1
	}

	for _, n := range l.nested {
		if n.name == name {
			s.inner = n.layout
		}
	}
	return s
}

// keep copies a text, which is then valid until the layout next learns.
func (l *Layout) keep(text []byte) []byte {
	l.between = append(l.between, text...)
	return l.between[len(l.between)-len(text):]
}

// NoShortcut stands in a list of columns for a member that PlainValues must leave alone.
const NoShortcut = -1

// PlainValues sets the current row's values from a layout's members, starting at one, for as long as their
// columns' shortcuts take them. columns has an entry for each member. It returns the first that it has left.
func (r *Rows) PlainValues(columns []int, l *Layout, member int) int {
	text, slots, row := l.text, l.slots[:len(columns)], r.count
	for ; member < len(columns) && columns[member] != NoShortcut; member++ {
		t := r.columns[columns[member]].target
		t.open(row)
		if text.plain(t, slots[member].pos) == 0 {
			break
		}
	}
	return member
}

// MemberValue is ValueJSON for a member of a layout, which it reads where it stands.
func (r *Rows) MemberValue(column int, l *Layout, member int) error {
	t := r.columns[column].target
	t.open(r.count)

	l.text.ledger, l.text.fill = &r.ledger, &r.fill
	_, err := l.text.value(t, l.slots[member].pos, 0)
	return err
}
