// Package spelling finds the word that someone has probably meant.
package spelling

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// IsSlip reports whether two words differ by no more than a typing mistake.
func IsSlip(a, b string) bool {
	return levenshtein.ComputeDistance(a, b) <= min(2, min(len(a), len(b))/3+1) && (a == b || min(len(a), len(b)) > 2)
}

// Suggest names the valid word nearest to a wrong one, and the others if it is
// not near.
func Suggest(wrong string, valid []string) string {
	distance := func(word string) int {
		return levenshtein.ComputeDistance(strings.ToLower(wrong), strings.ToLower(word))
	}
	nearest := slices.MinFunc(valid, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
	if distance(nearest) <= 2 || len(valid) == 1 || len(valid) > 20 {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return fmt.Sprintf("the nearest is %q; valid here: %s", nearest, strings.Join(valid, ", "))
}
