package csv

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
)

const maxFields = 1 << 16

// cell is one field of a line.
type cell struct {
	text []byte
	// spelling is one more than its index among the splitter's spellings, or 0 if it had no escapes.
	spelling     int32
	quoted, null bool
}

// splitter cuts a text into lines of cells. encoding/csv allocates for each line, has one
// kind of quote, and does not say whether a field was quoted, which tells \N from "\N".
type splitter struct {
	delimiter byte
	quote     byte // 0 if there is none
	// escapes reads \t, \n and \\ as the tab-separated dumps of databases write them.
	escapes  bool
	nullText string
	// trims drops the spaces and tabs around a cell that has no quotes.
	trims bool

	rest    []byte
	cells   []cell
	scratch []byte
	// spellings has the cells with escapes as the line has them.
	spellings [][]byte
}

// next reads a line that is not empty, and reports whether there was one.
func (s *splitter) next() (bool, error) {
	s.cells = s.cells[:0]
	s.scratch = s.scratch[:0]
	s.spellings = s.spellings[:0]
	s.rest = bytes.TrimLeft(s.rest, "\r\n")
	if len(s.rest) == 0 {
		return false, nil
	}

	for {
		var c cell
		if s.toQuote() {
			var err error
			if c, err = s.quotedCell(); err != nil {
				return false, err
			}
		} else {
			c = s.plainCell()
		}

		s.cells = append(s.cells, c)
		if len(s.cells) > maxFields {
			return false, fmt.Errorf("a line has more fields than the limit of %d", maxFields)
		}
		if len(s.rest) == 0 || s.rest[0] != s.delimiter {
			return true, nil
		}
		s.rest = s.rest[1:]
	}
}

// toQuote goes to the quote that starts a cell, and reports whether there is one. A few
// spaces may stand before it.
func (s *splitter) toQuote() bool {
	at := 0
	for at < len(s.rest) && (at < 3 && s.rest[at] == ' ' || s.isTrimmed(s.rest[at])) && s.rest[at] != s.delimiter {
		at++
	}
	if s.quote == 0 || at == len(s.rest) || s.rest[at] != s.quote {
		return false
	}
	s.rest = s.rest[at:]
	return true
}

func (s *splitter) isTrimmed(c byte) bool { return s.trims && (c == ' ' || c == '\t') }

// skipUsual passes over bytes, eight at a time, that neither end a cell nor start an escape.
func (s *splitter) skipUsual(pos int) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for delimiters := ones * uint64(s.delimiter); pos+8 <= len(s.rest); pos += 8 {
		w := binary.LittleEndian.Uint64(s.rest[pos:])
		// Each of these borrows in a byte that is below what is taken from it; the lowest is exact.
		d, b := w^delimiters, w^ones*'\\'
		if found := ((d-ones)&^d | (b-ones)&^b | (w-ones*('\r'+1))&^w) & highs; found != 0 {
			return pos + bits.TrailingZeros64(found)/8
		}
	}
	return pos
}

func (s *splitter) endsCell(c byte) bool { return c == s.delimiter || c == '\n' || c == '\r' }

// plainCell reads a cell that has no quotes.
func (s *splitter) plainCell() cell {
	end, escaped := s.skipUsual(0), false
	for rest := s.rest; end < len(rest) && !s.endsCell(rest[end]); end = s.skipUsual(end + 1) {
		if rest[end] == '\\' && s.escapes && end+1 < len(rest) {
			end++
			escaped = true
		}
	}

	c := cell{text: s.rest[:end]}
	if s.trims {
		c.text = bytes.Trim(c.text, " \t")
	}
	c.null = string(c.text) == s.nullText
	s.rest = s.rest[end:]
	if escaped && !c.null {
		s.spellings = append(s.spellings, c.text)
		c.text, c.spelling = s.unescape(c.text), int32(len(s.spellings))
	}
	return c
}

// unescape decodes a text into scratch. It keeps a backslash that starts no escape.
func (s *splitter) unescape(text []byte) []byte {
	const letters, meanings = "tnr0bf\\'\n\t", "\t\n\r\x00\b\f\\'\n\t"
	start := len(s.scratch)
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c == '\\' && i+1 < len(text) {
			if at := bytes.IndexByte([]byte(letters), text[i+1]); at >= 0 {
				c = meanings[at]
				i++
			} else if text[i+1] == s.delimiter {
				c = s.delimiter
				i++
			}
		}
		s.scratch = append(s.scratch, c)
	}
	return s.scratch[start:]
}

// quotedCell reads a cell from its opening quote on. A doubled quote stands for one.
func (s *splitter) quotedCell() (cell, error) {
	rest, start := s.rest[1:], len(s.scratch)
	for {
		end := bytes.IndexByte(rest, s.quote)
		if end < 0 {
			return cell{}, errors.New("a quoted field has no closing quote; was it cut off?")
		}
		if end+1 < len(rest) && rest[end+1] == s.quote {
			s.scratch = append(s.scratch, rest[:end+1]...)
			rest = rest[end+2:]
			continue
		}

		c := cell{text: rest[:end], quoted: true}
		if len(s.scratch) > start {
			s.scratch = append(s.scratch, c.text...)
			c.text = s.scratch[start:]
		}

		for s.rest = rest[end+1:]; len(s.rest) > 0 && !s.endsCell(s.rest[0]); s.rest = s.rest[1:] {
			if s.rest[0] != ' ' && !s.isTrimmed(s.rest[0]) {
				return cell{}, errors.New("text follows a closing quote; double a quote inside a field, and check csv.delimiter")
			}
		}
		return c, nil
	}
}
