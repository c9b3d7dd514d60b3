package config

import (
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

var (
	lineBreak = regexp.MustCompile(`\r\n?|\n`)
	// blockHeader matches the start of block text, like | or >-, up to the end of its line.
	blockHeader = regexp.MustCompile(`^[|>][-+\d]{0,2}[\s\p{Zs}\p{Cf}]*(#.*)?$`)
)

// findStrays lists those outside comments, quotes, block text and the middle of a value.
//
// The YAML parser cannot do this. It takes a stray for a letter, and fails on some later line or
// not at all. So a scanner follows just enough of the syntax, and reads a stray as the space that it seems to be.
func findStrays(text []byte) strays {
	if !utf8.Valid(text) {
		return nil
	}
	var s strayScanner
	for _, line := range lineBreak.Split(strings.TrimPrefix(string(text), "\ufeff"), -1) {
		s.scanLine(line)
	}
	return s.found
}

// strayScanner is one pass over a file.
type strayScanner struct {
	found  strays
	number int // of the line

	// These last from one line to the next.
	quote     rune // that of the open string, or 0
	depth     int  // of brackets and braces
	inBlock   bool // the lines that are indented beyond parent are block text
	parent    int  // the column of the latest key or dash outside brackets
	blockEdge int  // the indentation of the block's text, or 0 before its first line

	line []rune
	at   int
	// start is where the latest scalar began, and position is that of a stray before the next.
	start    int
	position strayPosition
	// hasKey says that the entry has had its colon, so a later one is text.
	hasKey bool
}

func (s *strayScanner) scanLine(line string) {
	s.number++
	if s.isBlockText(line) {
		return
	}

	s.line, s.at = []rune(line), 0
	s.position, s.hasKey = inIndentation, false
	for s.at < len(s.line) {
		if s.quote != 0 {
			s.skipQuoted()
		} else {
			s.scanToken()
		}
	}
}

// isBlockText reports whether a line goes on with block text, and ends that if it does not.
func (s *strayScanner) isBlockText(line string) bool {
	indentation := len(line) - len(strings.TrimLeft(line, " "))
	if !s.inBlock || indentation == len(line) {
		return s.inBlock
	}
	if s.blockEdge == 0 {
		s.blockEdge = max(indentation, s.parent+1)
	}
	s.inBlock = indentation >= s.blockEdge
	return s.inBlock
}

// scanToken moves on by at least one character.
func (s *strayScanner) scanToken() {
	char := s.line[s.at]
	switch {
	case isBlank(char):
		s.note(s.at, s.position)
		s.at++
	case char == '#':
		s.at = len(s.line)
	case char == '"' || char == '\'':
		s.quote, s.start = char, s.at
		s.at++
	case char == '-' && !s.hasKey && s.depth == 0 && s.isBlankAt(s.at+1):
		s.parent, s.position = s.at, afterDash
		s.at++
	case char == ':' && (s.depth > 0 || s.isBlankAt(s.at+1)):
		s.passColon()
	case char == '[' || char == '{' || s.isFlowMark(char):
		s.passFlowMark(char)
	case char == '&' || char == '!':
		s.skipProperty()
	case (char == '|' || char == '>') && s.depth == 0 && blockHeader.MatchString(string(s.line[s.at:])):
		s.inBlock, s.blockEdge = true, 0
		s.skipProperty()
	default:
		s.scanPlain()
	}
}

func (s *strayScanner) passColon() {
	if s.depth == 0 {
		s.parent = s.start
	}
	s.hasKey, s.position = true, afterColon
	s.at++
}

func (s *strayScanner) passFlowMark(char rune) {
	switch char {
	case '[', '{':
		s.depth++
	case ']', '}':
		s.depth--
	}
	s.hasKey, s.position = false, besideValue
	s.at++
}

// skipProperty passes an anchor, a tag or the header of block text.
func (s *strayScanner) skipProperty() {
	s.at++
	for !s.isBlankAt(s.at) && !s.isFlowMark(s.line[s.at]) {
		s.at++
	}
	s.position = besideValue
}

// skipQuoted moves to the end of the open string, or of the line. A doubled ' ends it and opens another.
func (s *strayScanner) skipQuoted() {
	for s.at < len(s.line) && s.quote != 0 {
		switch char := s.line[s.at]; {
		case char == s.quote:
			s.quote = 0
		case char == '\\' && s.quote == '"':
			s.at++
		}
		s.at++
	}
	s.position = besideValue
}

// scanPlain passes a key or a value that has no quotes. It leaves the blanks after a value to the caller.
func (s *strayScanner) scanPlain() {
	s.start = s.at
	end := s.at + 1 // of what is not blank
	for i := end; i < len(s.line); i++ {
		char := s.line[i]
		if s.isFlowMark(char) || char == '#' && isBlank(s.line[i-1]) {
			break
		}
		if char == ':' && !s.hasKey && s.isBlankAt(i+1) {
			s.passKey(i)
			return
		}
		if !isBlank(char) {
			end = i + 1
		}
	}
	s.at, s.position = end, besideValue
}

func (s *strayScanner) passKey(colon int) {
	// Within braces, a stray before the key was noted while that could still have been a value.
	if last := len(s.found) - 1; last >= 0 && s.depth > 0 && s.found[last].line == s.number && s.found[last].column == s.start {
		s.found[last].position = inKey
	}
	if at := slices.IndexFunc(s.line[s.start:colon], isInvisible); at >= 0 {
		s.note(s.start+at, inKey)
	}
	s.at = colon
	s.passColon()
}

// note adds the character at an index, if it is the line's first stray.
func (s *strayScanner) note(at int, position strayPosition) {
	isFirst := len(s.found) == 0 || s.found[len(s.found)-1].line != s.number
	if isFirst && isInvisible(s.line[at]) {
		s.found = append(s.found, stray{char: s.line[at], line: s.number, column: at + 1, position: position})
	}
}

// isFlowMark reports whether a character is syntax because it stands within brackets or braces.
func (s *strayScanner) isFlowMark(char rune) bool {
	return s.depth > 0 && strings.ContainsRune(",[]{}", char)
}

// isBlankAt is also true at the end of the line.
func (s *strayScanner) isBlankAt(at int) bool { return at >= len(s.line) || isBlank(s.line[at]) }

func isBlank(char rune) bool { return char == ' ' || char == '\t' || isInvisible(char) }
