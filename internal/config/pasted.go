package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// curlyQuotes are what a word processor makes of " and '. YAML takes them for letters.
const curlyQuotes = "“”„‟‘’‚‛"

// checkPasted looks in a scalar for what comes with copied text: curly quotes and invisible
// characters. No message shows the value, which may be a password.
func (p *problems) checkPasted(n *yaml.Node, path string) {
	isUnquoted := n.Style&^yaml.TaggedStyle == 0
	if strings.Contains(path, "].exclude[") {
		p.checkPastedExclusion(n, path, isUnquoted)
		return
	}
	if !isUnquoted {
		return
	}

	inner := strings.TrimFunc(n.Value, isBlank) // findStrays has those at the edges
	if isInCurlyQuotes(inner) {
		p.warnOfValue(n, path, `the value is in curly quotes, which stay part of it; use straight ones (")`)
	} else if char, found := firstInvisible(inner); found {
		p.warnOfValue(n, path, fmt.Sprintf("the value has %s (%U) in it; remove that, or put the value in quotes if it belongs there", nameOfInvisible(char), char))
	}
}

// checkPastedExclusion is stricter, because a path of exclude that matches nothing has its field stored.
func (p *problems) checkPastedExclusion(n *yaml.Node, path string, isUnquoted bool) {
	char, hasInvisible := firstInvisible(n.Value)
	switch {
	case isUnquoted && strings.ContainsAny(n.Value, curlyQuotes):
		p.add(path, `has a curly quote, which would be part of the field's name; use straight quotes (") or none`)
	case isUnquoted && hasInvisible:
		p.add(path, "has %s (%U), which would be part of the field's name; remove it", nameOfInvisible(char), char)
	case hasInvisible:
		p.warnOfValue(n, path, fmt.Sprintf("the path has %s (%U) in it, and excludes only a field whose name has that too", nameOfInvisible(char), char))
	}
}

func isInCurlyQuotes(text string) bool {
	first, size := utf8.DecodeRuneInString(text)
	last, _ := utf8.DecodeLastRuneInString(text[size:])
	return strings.ContainsRune(curlyQuotes, first) && strings.ContainsRune(curlyQuotes, last)
}

func firstInvisible(text string) (char rune, found bool) {
	for _, char := range text {
		if isInvisible(char) {
			return char, true
		}
	}
	return 0, false
}

// warnOfValue keeps the first warning of each line, as an alias repeats a value.
func (p *problems) warnOfValue(n *yaml.Node, path, text string) {
	if p.pasted[n.Line] == "" {
		p.pasted[n.Line] = fmt.Sprintf("%s:%d: %s: %s", p.file, n.Line, path, text)
	}
}

// pastedWarnings lists them in the order of their lines.
func (p *problems) pastedWarnings() []string {
	lines := slices.Sorted(maps.Keys(p.pasted))
	var warnings []string
	for _, line := range lines[:min(len(lines), mostStrays)] {
		warnings = append(warnings, p.pasted[line])
	}
	if rest := lines[len(warnings):]; len(rest) > 0 {
		warnings = append(warnings, fmt.Sprintf("%s:%d: such values are on %d more line(s), from this one on", p.file, rest[0], len(rest)))
	}
	return warnings
}
