package config

import (
	"errors"
	"fmt"
	"unicode"
)

// mostStrays bounds the strays that are reported. A page that was pasted has one on every line.
const mostStrays = 20

// stray is a character that looks like a space or like nothing, where YAML takes it for part of a
// key or a value. They come with text that is copied from a web page or a chat.
type stray struct {
	char         rune
	line, column int
	position     strayPosition
}

// strayPosition says where in its line a stray stands.
type strayPosition string

const (
	inIndentation strayPosition = "in the indentation"
	afterColon    strayPosition = "after a colon"
	afterDash     strayPosition = "after a dash"
	inKey         strayPosition = "in a key"
	besideValue   strayPosition = "at the edge of a value"
)

// isInvisible reports whether a character is a space that YAML does not take for one, or has no width.
func isInvisible(char rune) bool { return char != ' ' && unicode.In(char, unicode.Zs, unicode.Cf) }

func nameOfInvisible(char rune) string {
	switch {
	case char == '\u00a0':
		return "a no-break space"
	case char == '\u202f':
		return "a narrow no-break space"
	case char == '\u200b':
		return "a zero-width space"
	case char == '\ufeff':
		return "a byte order mark"
	case unicode.Is(unicode.Zs, char):
		return "an unusual space"
	}
	return "an invisible character"
}

// text shows nothing of the line, which may have a password.
func (s stray) text(file string) string {
	remedy := "delete it"
	if s.position == besideValue {
		remedy = "delete it, or put the value in quotes if it belongs there"
	} else if s.position != inKey && unicode.Is(unicode.Zs, s.char) {
		remedy = "replace it with a plain space"
	}
	return fmt.Sprintf("%s:%d: %s (%U) stands %s, in column %d; %s", file, s.line, nameOfInvisible(s.char), s.char, s.position, s.column, remedy)
}

// strays has the first of each line, in order.
type strays []stray

// changeStructure reports whether YAML has read other keys than the file seems to have.
func (all strays) changeStructure() bool {
	for _, s := range all {
		if s.position != besideValue {
			return true
		}
	}
	return false
}

func (all strays) texts(file string) []string {
	var texts []string
	for _, s := range all[:min(len(all), mostStrays)] {
		texts = append(texts, s.text(file))
	}
	if rest := all[len(texts):]; len(rest) > 0 {
		texts = append(texts, fmt.Sprintf("%s:%d: such characters are on %d more line(s), from this one on", file, rest[0].line, len(rest)))
	}
	return texts
}

func (all strays) err(file string) error {
	var mistakes []error
	for _, text := range all.texts(file) {
		mistakes = append(mistakes, errors.New(text))
	}
	return errors.Join(mistakes...)
}

// blame returns the mistakes of a file that has some, with its strays in place of those that may follow from them.
func (p *problems) blame(all strays) error {
	if all.changeStructure() {
		return all.err(p.file)
	}

	hasStray := map[int]bool{}
	for _, s := range all {
		hasStray[s.line] = true
	}
	p.dropOnLines(hasStray)
	return errors.Join(all.err(p.file), p.err())
}
