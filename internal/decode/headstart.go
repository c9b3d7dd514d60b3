package decode

import (
	"bytes"

	"chsink/internal/datum"
)

// HeadStart reads the members of a nested layout into the current row during the pass over the outer
// object, so that their text is read only once. It serves the goroutine of that layout.
//
// The pass comes before anyone knows whether the object is valid, or is wanted as a row. So a head start
// reports no error: it leaves each member that it cannot store, and Settle takes back a row that is not wanted.
type HeadStart struct {
	layout *Layout
	rows   *Rows
	// entries has one for each of the names.
	names   *datum.Names
	entries []entry

	// isArmed says that the layout's next object is to be read, and hasBegun that the rows may have some of one.
	isArmed, hasBegun bool
	// isWhole says that the rows have all of the layout's current object but for the members in left.
	isWhole bool
	left    []int
}

// entry is an Intake with its column looked up. The zero entry takes nothing.
type entry struct {
	target *target
	suits  func(value []byte) bool
}

// Intake says which values of a member a head start may store. MemberValue must be the right way for them.
// They are null, all that the column's shortcut takes, text with escapes unless the column is numeric, and
// an array in a column of arrays.
type Intake struct {
	// Column is NoShortcut for none. It must be of a scalar type, or an Array of one.
	Column int
	// Suits, if set, picks among those values.
	Suits func(value []byte) bool
}

// HeadStart returns the layout's own.
func (l *Layout) HeadStart() *HeadStart {
	l.head.layout = l
	return &l.head
}

// Aim says where the members go for as long as the layout keeps its names. There is an intake for each.
func (h *HeadStart) Aim(rows *Rows, intakes []Intake) {
	h.rows, h.names = rows, h.layout.names
	h.entries = h.entries[:0]
	for _, intake := range intakes {
		var e entry
		if intake.Column != NoShortcut {
			e = entry{rows.columns[intake.Column].target, intake.Suits}
		}
		h.entries = append(h.entries, e)
	}
}

// Arm has the next pass read the layout's object. The rows must have begun a message, and have nothing of it yet.
func (h *HeadStart) Arm() { h.isArmed, h.hasBegun = true, false }

// Settle follows that pass. It keeps what the rows have got if that is wanted, and is of the layout's
// current object. Otherwise it takes all back. It reports whether it has kept a row, which Left then completes.
func (h *HeadStart) Settle(isWanted bool) bool {
	isKept := isWanted && h.hasBegun && h.isWhole
	if h.hasBegun && !isKept {
		h.rows.Rewind()
	}
	h.isArmed, h.hasBegun = false, false
	return isKept
}

// Left lists in order the members that the row still needs.
func (h *HeadStart) Left() []int { return h.left }

// match is the layout's match, and stores the values that it can.
func (h *HeadStart) match(r *reader, pos, depth int) (end int, isAlike bool) {
	h.isArmed, h.hasBegun = false, true
	h.left = h.left[:0]
	l := h.layout
	l.text = r
	r.ledger, r.fill = &h.rows.ledger, &h.rows.fill

	buf, row, entries := r.buf, h.rows.count, h.entries[:len(l.slots)]
	for i := range l.slots {
		s, e := &l.slots[i], &entries[i]
		if !s.hasShortLeadAt(buf, pos) && !bytes.HasPrefix(buf[pos:], s.lead) {
			return 0, false
		}
		pos += len(s.lead)

		end = 0
		if t := e.target; t != nil {
			t.open(row)
			end = r.plain(t, pos)
			if end == 0 {
				end = h.putUnusual(r, t, pos, depth+1)
			}
			if e.suits != nil && end > 0 && !e.suits(buf[pos:end]) {
				t.b.Truncate(row)
				end = 0
			}
		}
		if end == 0 {
			var err error
			if end, err = r.skip(pos, depth+1); err != nil {
				return 0, false
			}
			h.left = append(h.left, i)
		}

		s.pos, s.end = pos, end
		pos = end
	}

	h.isWhole = bytes.HasPrefix(buf[pos:], l.closing)
	return pos + len(l.closing), h.isWhole
}

// putUnusual stores a value that plain has left, and returns its end. Otherwise it returns 0 and has done nothing.
func (h *HeadStart) putUnusual(r *reader, t *target, pos, depth int) int {
	typ, isTaken := t.b.Type, false
	switch r.at(pos) {
	case 'n':
		isTaken = true
	case '"':
		isTaken = typ.Scalar() && !typ.Kind.Numeric()
	case '[':
		// Elements are charged to the message, and the order of the charges decides which column passes its limit.
		isTaken = !typ.Scalar() && len(h.left) == 0
	}
	if !isTaken {
		return 0
	}

	before := r.tally
	end, err := r.unusual(t, pos, depth)
	if err != nil {
		t.b.Truncate(h.rows.count)
		r.tally = before
		return 0
	}
	return end
}
