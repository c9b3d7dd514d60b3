// Package spelling finds the word that someone has probably meant, and lists those that they may choose.
package spelling

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// MostListed is the number of valid words that a message lists.
const MostListed = 20

// IsSlip reports whether two words differ by no more than a typing mistake. That is one swap of
// neighbours, one other letter in three or more, or two in seven or more.
func IsSlip(a, b string) bool {
	if a == b || isSwap(a, b) {
		return true
	}
	length := max(len([]rune(a)), len([]rune(b)))
	edits := levenshtein.ComputeDistance(a, b)
	return edits == 1 && length >= 3 || edits == 2 && length >= 7
}

// isSwap reports whether two neighbouring letters have changed places, and nothing else differs.
func isSwap(a, b string) bool {
	first, second := []rune(a), []rune(b)
	if len(first) != len(second) {
		return false
	}
	for i := range len(first) - 1 {
		if first[i] != second[i] {
			first[i], first[i+1] = first[i+1], first[i]
			return slices.Equal(first, second)
		}
	}
	return false
}

// NearMiss finds the valid word of which a wrong one is a slip. Letter case, - and _ do not count.
func NearMiss(wrong string, valid []string) (meant string, found bool) {
	separators := strings.NewReplacer("_", "", "-", "")
	fold := func(word string) string { return separators.Replace(strings.ToLower(word)) }
	wrong = fold(wrong)

	near := slices.DeleteFunc(slices.Clone(valid), func(word string) bool { return !IsSlip(wrong, fold(word)) })
	if len(near) == 0 {
		return "", false
	}
	distance := func(word string) int { return levenshtein.ComputeDistance(wrong, fold(word)) }
	return slices.MinFunc(near, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) }), true
}

// Suggest names the valid word that a wrong one nearly is. If there is none, it lists the valid words.
func Suggest(wrong string, valid []string) string {
	if meant, found := NearMiss(wrong, valid); found {
		return fmt.Sprintf("did you mean %q?", meant)
	}

	switch {
	case len(valid) == 0:
		return "there are none"
	case len(valid) > MostListed:
		return fmt.Sprintf("valid here: %s and %d more", strings.Join(valid[:MostListed], ", "), len(valid)-MostListed)
	}
	return "valid here: " + strings.Join(valid, ", ")
}
