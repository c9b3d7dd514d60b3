package sqltext

import (
	"slices"
	"strings"
)

// Mentions counts how often a text has a name, by itself or at the start of a dotted one.
func Mentions(text, name string) (count int) {
	for _, token := range tokenize(text) {
		if parts := nameParts(token); len(parts) > 0 && (parts[0] == name || slices.Equal(parts, strings.Split(name, "."))) {
			count++
		}
	}
	return count
}
