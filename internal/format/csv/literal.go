package csv

import (
	"bytes"
	"strings"

	"chsink/internal/datum"
)

// literalParser reads arrays, tuples and maps as ClickHouse writes them in text: ['a',NULL], (1,'b') and {'k':2}.
type literalParser struct {
	tree    *datum.Tree
	rest    []byte
	scratch []byte
}

// append adds a literal to a tree, and reports whether the text was one. If not, the caller rewinds.
func (p *literalParser) append(tree *datum.Tree, text []byte) bool {
	p.tree, p.rest = tree, text
	isValid := p.value(0) && len(bytes.TrimSpace(p.rest)) == 0
	p.rest = nil
	return isValid
}

// take passes over spaces and then over c, and reports whether that was there.
func (p *literalParser) take(c byte) bool {
	p.rest = bytes.TrimLeft(p.rest, " ")
	if len(p.rest) == 0 || p.rest[0] != c {
		return false
	}
	p.rest = p.rest[1:]
	return true
}

func (p *literalParser) value(depth int) bool {
	switch {
	case p.tree.Check(depth) != nil:
		return false
	case p.take('['):
		return p.members(p.tree.Open(datum.Array), ']', depth)
	case p.take('('):
		return p.members(p.tree.Open(datum.Array), ')', depth)
	case p.take('{'):
		return p.members(p.tree.OpenMap(), '}', depth)
	}

	text, isQuoted, isValid := p.word()
	switch {
	case isQuoted:
		p.tree.AddText(datum.Text, p.tree.Hold(text))
	case string(text) == "NULL":
		p.tree.AddWord(datum.Null, 0, 0)
	case string(text) == "true":
		p.tree.AddWord(datum.Bool, 0, 1)
	case string(text) == "false":
		p.tree.AddWord(datum.Bool, 0, 0)
	case isWord(text):
		p.tree.AddText(datum.Number, p.tree.Hold(text))
	case string(text) == "nan" || string(text) == "inf" || string(text) == "-inf":
		p.tree.AddText(datum.Text, p.tree.Hold(text))
	default:
		return false
	}
	return isValid
}

// members reads up to the closer of an array, tuple or map that has been opened.
func (p *literalParser) members(n datum.Node, closer byte, depth int) bool {
	defer p.tree.Close(n)
	if p.take(closer) {
		return true
	}
	for {
		if closer == '}' {
			key, isQuoted, isValid := p.word()
			if !isValid || !isQuoted && !isWord(key) || !p.take(':') {
				return false
			}
			p.tree.SetKey(p.tree.Hold(key))
		}
		if !p.value(depth + 1) {
			return false
		}
		if !p.take(',') {
			return p.take(closer)
		}
	}
}

// word reads a string, or else what stands before the next separator.
func (p *literalParser) word() (text []byte, isQuoted, isValid bool) {
	if p.take('\'') {
		text, isValid = p.quoted()
		return text, true, isValid
	}
	end := bytes.IndexAny(p.rest, ",:])} ")
	if end <= 0 {
		return nil, false, false
	}
	text, p.rest = p.rest[:end], p.rest[end:]
	return text, false, true
}

// quoted reads a string behind its opening quote.
func (p *literalParser) quoted() (text []byte, isValid bool) {
	const letters, meanings = `tnr0bf\'`, "\t\n\r\x00\b\f\\'"
	p.scratch = p.scratch[:0]
	for i := 0; i < len(p.rest); i++ {
		c := p.rest[i]
		switch {
		case c == '\'':
			p.rest = p.rest[i+1:]
			return p.scratch, true
		case c == '\\' && i+1 < len(p.rest):
			i++
			at := strings.IndexByte(letters, p.rest[i])
			if at < 0 {
				return nil, false
			}
			c = meanings[at]
		}
		p.scratch = append(p.scratch, c)
	}
	return nil, false
}
