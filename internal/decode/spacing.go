package decode

import (
	"encoding/binary"

	"chsink/internal/shortmap"
)

// spacing is how one member of an object was set off. A producer sets off the others alike, and
// comparing their bytes with these is cheaper than passing over white space.
type spacing struct {
	// colon reaches from a key's closing quote to its value, and comma from the end of the value
	// to behind the next key's opening quote.
	colon, comma separator
}

// separator is up to eight bytes. One that would be longer matches nothing.
type separator struct {
	bytes, mask uint64
	length      int
}

func separatorAt(buf []byte, from, to int) separator {
	if to-from > 8 || from+8 > len(buf) {
		return separator{bytes: 1}
	}
	mask := ^uint64(0) >> (uint(64-8*(to-from)) & 63)
	return separator{bytes: wordAt(buf, from) & mask, mask: mask, length: to - from}
}

// differences is zero if the separator stands at pos.
func (s *separator) differences(buf []byte, pos int) uint64 { return wordAt(buf, pos)&s.mask ^ s.bytes }

func wordAt(buf []byte, pos int) uint64 { return binary.LittleEndian.Uint64(buf[pos : pos+8]) }

// closingBraces is zero if none of the eight bytes is a closing brace.
func closingBraces(word uint64) uint64 {
	const ones = 0x0101010101010101
	word ^= ones * '}'
	return (word - ones) &^ word & (ones * 0x80)
}

// locateAlike locates the members from the key at pos on, for as long as they have that spacing, a
// new field that has a target, and a value that is a plain string or a short word. It returns the
// position of the first other key.
//
// Where keys have no order, a branch on the kind of each value would be mispredicted. So a word is
// taken to reach up to the next key, and is checked only when it is read.
func (r *reader) locateAlike(o *object, pos int, like *spacing) int {
	const longestWord = 16
	buf, marks := r.buf, r.marks
	if r.at(pos) != '"' {
		return pos
	}

	for {
		keyEnd := marks.next(pos + 1)
		value := keyEnd + like.colon.length
		if keyEnd-pos-1 > shortmap.MaxLength || value+longestWord > len(buf) || like.colon.differences(buf, keyEnd) != 0 {
			return pos
		}

		// The next mark closes a string, or opens the key behind a word.
		first, mark := buf[value], marks.next(value+1)
		ifWord := -int(first^'"') >> 63 // all ones for a word, and zero for a string
		end := mark + 1 - like.comma.length&ifWord
		if first <= ' ' || first|0x20 == '{' || uint((end-value-1)&ifWord) >= longestWord || end+8 > len(buf) || buf[mark] != '"' {
			return pos
		}
		mayEndObject := closingBraces(wordAt(buf, value)) | closingBraces(wordAt(buf, value+8))
		if mayEndObject|like.comma.differences(buf, end) != 0 {
			return pos
		}

		i := o.short.Get(shortmap.KeyOf(buf[pos+1 : keyEnd]))
		if i == 0 {
			return pos
		}
		f := o.fields[i-1]
		if f.target == nil || o.has(f) {
			return pos
		}

		o.located = append(o.located, f)
		f.pass = o.pass
		f.pos, f.end = value, end
		f.read = false
		f.inexact = false
		f.plain = first == '"'
		pos = end + like.comma.length - 1
	}
}

// checkEnd fails unless a located value, which has been read up to end, is all that its member has.
func (r *reader) checkEnd(f *field, end int) error {
	if rest := r.space(end); rest < f.end {
		return r.expected("a comma or }", rest)
	}
	return nil
}

// checkReplaced checks a located value that will not be read, as its key has come again.
func (r *reader) checkReplaced(f *field, depth int) error {
	end, err := r.skip(f.pos, depth)
	if err != nil {
		return err
	}
	return r.checkEnd(f, end)
}

// preferSyntax returns the first fault in the syntax of the value at pos, or else err. Which of
// several faults is met first depends on the messages before, and a reason must not.
func (r *reader) preferSyntax(pos, depth int, err error) error {
	if _, syntaxErr := r.skip(pos, depth); syntaxErr != nil {
		return syntaxErr
	}
	return err
}
