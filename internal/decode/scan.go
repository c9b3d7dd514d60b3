package decode

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"unicode/utf16"
	"unicode/utf8"

	"chsink/internal/column"
)

// maxDepth is the deepest nesting of arrays and objects that a message may have.
const maxDepth = 128

// scanner checks JSON's syntax. Its methods take a position in buf and return
// the position behind what they read. A depth counts the enclosing containers.
type scanner struct {
	buf   []byte
	marks marks
}

func (s *scanner) reset(text []byte) {
	s.buf = text
	s.marks = s.marks.of(text)
}

// expected makes the error for a text that does not have what at pos.
func (s *scanner) expected(what string, pos int) error {
	if pos >= len(s.buf) {
		return fmt.Errorf("invalid JSON: the message ends after %d bytes, where %s should follow; was it cut off?", len(s.buf), what)
	}
	return fmt.Errorf("invalid JSON at byte %d: expected %s, found %s",
		pos, what, column.Excerpt(s.buf[pos:min(pos+20, len(s.buf))]))
}

// at is the byte at pos, or 0 past the end.
func (s *scanner) at(pos int) byte {
	if uint(pos) < uint(len(s.buf)) {
		return s.buf[pos]
	}
	return 0
}

func (s *scanner) space(pos int) int { return space(s.buf, pos) }

// space passes over white space.
func space(buf []byte, pos int) int {
	const blanks = 1<<' ' | 1<<'\n' | 1<<'\r' | 1<<'\t'
	for uint(pos) < uint(len(buf)) && buf[pos] <= ' ' && uint64(blanks)>>(buf[pos]&63)&1 != 0 {
		pos++
	}
	return pos
}

// text reads the string whose opening quote is at pos. A string with escapes is
// decoded into *scratch, behind what that holds; any other is returned in place.
// A nil scratch only checks the syntax.
func (s *scanner) text(pos int, scratch *[]byte) (text []byte, end int, err error) {
	pos++
	end = s.marks.next(pos)
	if s.at(end) == '"' {
		return s.buf[pos:end], end + 1, nil
	}
	return s.escapedText(pos, end, scratch)
}

// escapedText is text for a string that starts at pos and has its first mark at end.
func (s *scanner) escapedText(pos, end int, scratch *[]byte) ([]byte, int, error) {
	var out []byte
	if scratch != nil {
		out = *scratch
	}
	start := len(out)
	for ; ; end = s.marks.next(pos) {
		if scratch != nil {
			out = append(out, s.buf[pos:end]...)
		}
		switch s.at(end) {
		case '"':
			if scratch != nil {
				*scratch = out
			}
			return out[start:], end + 1, nil
		case '\\':
			r, next := s.escape(end)
			if next < 0 {
				return nil, 0, s.expected(`an escape such as \n or \u00e9`, end)
			}
			pos = next
			if scratch != nil {
				out = utf8.AppendRune(out, r) // writes U+FFFD for a lone surrogate
			}
		default:
			return nil, 0, s.expected("a closing quote", end)
		}
	}
}

// escape reads the escape whose backslash is at pos; end is -1 for a bad one.
func (s *scanner) escape(pos int) (r rune, end int) {
	switch c := s.at(pos + 1); c {
	case '"', '\\', '/':
		return rune(c), pos + 2
	case 'b':
		return '\b', pos + 2
	case 'f':
		return '\f', pos + 2
	case 'n':
		return '\n', pos + 2
	case 'r':
		return '\r', pos + 2
	case 't':
		return '\t', pos + 2
	}

	r = s.codeUnit(pos)
	if r < 0 {
		return 0, -1
	}
	if utf16.IsSurrogate(r) {
		if pair := utf16.DecodeRune(r, s.codeUnit(pos+6)); pair != utf8.RuneError {
			return pair, pos + 12
		}
	}
	return r, pos + 6
}

// codeUnit reads \uXXXX, or returns -1.
func (s *scanner) codeUnit(pos int) rune {
	if s.at(pos) != '\\' || s.at(pos+1) != 'u' {
		return -1
	}
	var r rune
	for i := pos + 2; i < pos+6; i++ {
		switch c := s.at(i); {
		case c-'0' <= 9:
			r = r<<4 | rune(c-'0')
		case c|0x20-'a' <= 5:
			r = r<<4 | rune(c|0x20-'a'+10)
		default:
			return -1
		}
	}
	return r
}

// digitRun counts the digits at the start of eight bytes, and gives their values.
// Numbers vary in length, so a loop over them would be mispredicted.
func digitRun(text []byte) (count int, values uint64) {
	const ones = 0x0101010101010101
	values = binary.LittleEndian.Uint64(text) ^ ones*'0'
	return bits.TrailingZeros64((values+ones*(0x7F-9)|values)&(ones*0x80)) >> 3, values
}

// digits passes over any digits.
func (s *scanner) digits(pos int) int {
	for ; pos+8 <= len(s.buf); pos += 8 {
		if n, _ := digitRun(s.buf[pos:]); n < 8 {
			return pos + n
		}
	}
	for s.at(pos)-'0' <= 9 {
		pos++
	}
	return pos
}

// number checks the number at start.
func (s *scanner) number(start int) (int, error) {
	pos := start
	if s.at(pos) == '-' {
		pos++
	}
	end := s.digits(pos)
	if end == pos {
		return s.nonFinite(start)
	}
	if s.buf[pos] == '0' && end > pos+1 {
		return 0, s.expected("a value", start)
	}

	if s.at(end) == '.' {
		pos = end + 1
		end = s.digits(pos)
		if end == pos {
			return 0, s.expected("a digit", pos)
		}
	}

	if s.at(end)|0x20 == 'e' {
		pos = end + 1
		if s.at(pos) == '+' || s.at(pos) == '-' {
			pos++
		}
		end = s.digits(pos)
		if end == pos {
			return 0, s.expected("a digit", pos)
		}
	}
	return end, nil
}

// nonFinite reads the words that Python, Java and JavaScript write for floats which JSON has no number for.
func (s *scanner) nonFinite(pos int) (int, error) {
	for _, word := range [...]string{"NaN", "Infinity", "-Infinity"} {
		if end := pos + len(word); end <= len(s.buf) && string(s.buf[pos:end]) == word {
			return end, nil
		}
	}
	return 0, s.expected("a value", pos)
}

// expectEnd fails if anything but white space follows pos.
func (s *scanner) expectEnd(pos int) error {
	if rest := s.space(pos); rest < len(s.buf) {
		return s.expected("the end", rest)
	}
	return nil
}

func (s *scanner) literal(pos int, word string) (int, error) {
	if end := pos + len(word); end <= len(s.buf) && string(s.buf[pos:end]) == word {
		return end, nil
	}
	return 0, s.expected(word, pos)
}

// open steps into the array or object at pos. If it is empty, done is true and
// next is behind it; otherwise next is at its first entry.
func (s *scanner) open(pos, depth int) (next int, done bool, err error) {
	if depth >= maxDepth {
		return 0, true, fmt.Errorf("arrays and objects are nested deeper than the limit of %d", maxDepth)
	}

	closer := s.buf[pos] + 2 // ']' and '}' both lie two behind their openers
	next = s.space(pos + 1)
	if s.at(next) == closer {
		return next + 1, true, nil
	}
	return next, false, nil
}

// step goes from the end of an entry to the next one, or behind the closer.
func (s *scanner) step(pos int, closer byte) (next int, done bool, err error) {
	pos = s.space(pos)
	switch s.at(pos) {
	case ',':
		return s.space(pos + 1), false, nil
	case closer:
		return pos + 1, true, nil
	}
	return 0, true, s.expected("a comma or "+string(closer), pos)
}

// key reads a member's name and colon, and returns the position of its value.
func (s *scanner) key(pos int, scratch *[]byte) (name []byte, value int, err error) {
	if s.at(pos) != '"' {
		return nil, 0, s.expected("a quoted field name", pos)
	}
	if name, pos, err = s.text(pos, scratch); err != nil {
		return nil, 0, err
	}

	pos = s.space(pos)
	if s.at(pos) != ':' {
		return nil, 0, s.expected("a colon", pos)
	}
	return name, s.space(pos + 1), nil
}

// skip checks the value at pos.
func (s *scanner) skip(pos, depth int) (int, error) {
	switch opener := s.at(pos); opener {
	case '"':
		_, end, err := s.text(pos, nil)
		return end, err
	case 't':
		return s.literal(pos, "true")
	case 'f':
		return s.literal(pos, "false")
	case 'n':
		return s.literal(pos, "null")
	case '[', '{':
		pos, done, err := s.open(pos, depth)
		for ; !done; pos, done, err = s.step(pos, opener+2) {
			if opener == '{' {
				if _, pos, err = s.key(pos, nil); err != nil {
					break
				}
			}
			if pos, err = s.skip(pos, depth+1); err != nil {
				break
			}
		}
		return pos, err
	}
	return s.number(pos)
}

// describe names the kind of the value at pos, for an error message.
func (s *scanner) describe(pos int) string {
	switch s.at(pos) {
	case '{':
		return "an object"
	case '[':
		return "an array"
	case '"':
		return "text"
	case 't', 'f':
		return "a boolean"
	case 'n':
		return "null"
	}
	return "a number"
}
