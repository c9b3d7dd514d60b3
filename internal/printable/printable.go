// Package printable keeps text from messages, brokers and servers from steering a terminal.
// Control characters become spaces, and bytes that are not UTF-8 the replacement character.
package printable

import (
	"strings"
	"unicode"
)

// Line makes a text fit for one line.
func Line(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// ShellWord quotes a name for a command that is to be pasted, if a shell could take it for more than that.
func ShellWord(name string) string {
	isSpecial := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-/:%", r)
	}
	if !strings.ContainsFunc(name, isSpecial) {
		return name
	}
	return "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
}

// Lines is Line for a text that keeps its line breaks.
func Lines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Line(line)
	}
	return strings.Join(lines, "\n")
}
