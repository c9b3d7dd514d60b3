package decode

import "chsink/internal/column"

// plain appends the value at pos and returns its end, if it has the usual spelling
// and fits. Otherwise it returns 0 and has done nothing, and unusual applies the full
// rules or words the error.
func (r *reader) plain(t *target, pos int) int {
	switch t.shortcut {
	case column.StringShortcut, column.TextShortcut:
		if r.at(pos) != '"' {
			return 0
		}
		end := r.marks.next(pos + 1)
		if r.at(end) != '"' {
			return 0
		}

		if t.shortcut == column.StringShortcut {
			t.b.String(r.buf[pos+1 : end])
		} else if err := t.b.Text(r.buf[pos+1 : end]); err != nil {
			return 0
		}
		return end + 1
	case column.IntegerShortcut, column.FloatShortcut:
		return r.plainNumber(t, pos)
	case column.BoolShortcut:
		return r.plainBool(t, pos)
	default:
		return 0
	}
}

// plainBool is plain for true and false. It has no branch on which of them it is.
func (r *reader) plainBool(t *target, pos int) int {
	if pos+len("false") > len(r.buf) {
		return 0
	}

	// The last four letters stand one byte later in false, whose first letter has bit 1 set.
	const spellings = "true" + "false"
	first := r.buf[pos]
	isFalse := int(first >> 1 & 1)
	start := pos + isFalse
	if first != "tf"[isFalse] || string(r.buf[start:start+4]) != spellings[5*isFalse:5*isFalse+4] {
		return 0
	}
	t.b.Flag(isFalse == 0)
	return start + 4
}

// plainNumber is plain for an integer of up to 19 digits, or a Float64 of up to 15.
func (r *reader) plainNumber(t *target, start int) int {
	negative := r.at(start) == '-'
	if negative {
		start++
	}
	v, end := r.moreDigits(0, start)
	if n := end - start; n == 0 || n > 19 || n > 1 && r.buf[start] == '0' {
		return 0
	}

	if t.shortcut == column.IntegerShortcut {
		if c := r.at(end); c == '.' || c|0x20 == 'e' || !t.b.Integer(negative, v) {
			return 0
		}
		return end
	}

	places := 0
	if point := end; r.at(point) == '.' {
		v, end = r.moreDigits(v, point+1)
		if end == point+1 {
			return 0
		}
		places = end - point - 1
	}
	if end-start > 15 || r.at(end)|0x20 == 'e' {
		return 0
	}
	t.b.Fraction(negative, v, places)
	return end
}

// moreDigits appends the digits at pos to v, which wraps after 19.
func (s *scanner) moreDigits(v uint64, pos int) (uint64, int) {
	if pos+8 <= len(s.buf) {
		if n, w := digitRun(s.buf[pos:]); n < 8 {
			w <<= 64 - 8*n // what follows the digits becomes zeros before them
			w = (w*10 + w>>8) & 0x00FF00FF00FF00FF
			w = (w*100 + w>>16) & 0x0000FFFF0000FFFF
			w = (w*10000 + w>>32) & 0xFFFFFFFF
			return v*uint64(column.Pow10(n)) + w, pos + n
		}
	}
	for ; s.at(pos)-'0' <= 9; pos++ {
		v = v*10 + uint64(s.buf[pos]-'0')
	}
	return v, pos
}
