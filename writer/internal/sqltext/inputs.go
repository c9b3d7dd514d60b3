package sqltext

import (
	"slices"
	"strings"

	"chsink/internal/table"
)

// maxInputDepth bounds how far Inputs goes into nested calls.
const maxInputDepth = 3

// Inputs lists sets of expressions that each decide the outcome of an expression of t: two rows
// that agree in one set give the same value, or both throw. The first set is the arguments of its
// outermost call, in which most rows agree, and the last is its columns.
//
// There is none if the outcome can depend on anything else.
func Inputs(expression string, t *table.Table) (sets [][]string) {
	tokens := tokenize(expression)
	function, reason := findVarying(tokens, func(name string) string { return NewOrigin().whyVaries(t, name, 0) })
	if function != "" || reason != "" || matchesColumns(tokens) {
		return nil
	}

	pieces := []piece{pieceOf(expression)}
	for range maxInputDepth {
		if !slices.ContainsFunc(pieces, piece.isCall) {
			break
		}
		pieces = withArgumentsForCalls(pieces)

		set := []string{}
		for _, p := range pieces {
			set = append(set, OverAliases(p.text(), t))
		}
		sets = append(sets, set)
	}
	return append(sets, columnsBehind(tokens, t))
}

// IsConstant reports whether one of the expressions that Inputs lists reads no column of t.
func IsConstant(input string, t *table.Table) bool {
	return len(columnsBehind(tokenize(input), t)) == 0
}

// matchesColumns reports whether an expression may take columns without naming them.
func matchesColumns(tokens []string) bool {
	for i, token := range tokens {
		if strings.EqualFold(token, "COLUMNS") || token == "*" && (i == 0 || slices.Contains([]string{"(", "[", ",", "."}, tokens[i-1])) {
			return true
		}
	}
	return false
}

// isCall reports whether the piece is a name and one pair of round brackets.
func (p piece) isCall() bool {
	const nameAndBrackets = 3
	return len(p.tokens) >= nameAndBrackets && len(nameParts(p.token(0))) == 1 && p.token(1) == "(" && len(p.inBrackets().tokens) == len(p.tokens)-nameAndBrackets
}

func withArgumentsForCalls(pieces []piece) (expanded []piece) {
	for _, p := range pieces {
		if p.isCall() {
			expanded = append(expanded, p.inBrackets().items()...)
		} else {
			expanded = append(expanded, p)
		}
	}
	return expanded
}

// columnsBehind lists the quoted names of all columns that some tokens may read, also through a
// path into one, or through the name of a Nested structure.
func columnsBehind(tokens []string, t *table.Table) []string {
	names := []string{}
	for _, c := range t.Columns {
		mayRead := func(token string) bool {
			name := strings.Join(nameParts(token), ".") + "."
			return strings.HasPrefix(name, c.Name+".") || strings.HasPrefix(c.Name, name)
		}
		if slices.ContainsFunc(tokens, mayRead) {
			names = append(names, table.Identifier(c.Name))
		}
	}
	return names
}
