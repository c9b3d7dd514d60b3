package filter

import (
	"slices"

	"github.com/expr-lang/expr/ast"
)

// Outcomes are what an expression can give for a record of which only some fields are known.
type Outcomes struct{ MayHold, MayFail bool }

// Outcomes evaluates the scope's expression of that index. A part of it can give either answer
// if it names a field that is in doubt, or cannot be evaluated.
func (s *Scope) Outcomes(index int, isInDoubt func(field string) bool) Outcomes {
	return s.outcomesOf(s.expressions[index].syntax, isInDoubt)
}

func (s *Scope) outcomesOf(node ast.Node, isInDoubt func(field string) bool) Outcomes {
	if negation, ok := node.(*ast.UnaryNode); ok && (negation.Operator == "!" || negation.Operator == "not") {
		inner := s.outcomesOf(negation.Node, isInDoubt)
		return Outcomes{MayHold: inner.MayFail, MayFail: inner.MayHold}
	}

	joint, ok := node.(*ast.BinaryNode)
	if !ok || !slices.Contains([]string{"&&", "and", "||", "or"}, joint.Operator) {
		return s.outcomesOfPart(node, isInDoubt)
	}
	left, right := s.outcomesOf(joint.Left, isInDoubt), s.outcomesOf(joint.Right, isInDoubt)
	if joint.Operator == "&&" || joint.Operator == "and" {
		return Outcomes{MayHold: left.MayHold && right.MayHold, MayFail: left.MayFail || right.MayFail}
	}
	return Outcomes{MayHold: left.MayHold || right.MayHold, MayFail: left.MayFail && right.MayFail}
}

func (s *Scope) outcomesOfPart(node ast.Node, isInDoubt func(field string) bool) Outcomes {
	part, isKnown := s.parts[node]
	if !isKnown {
		part, _ = Compile(node.String()) // without it, the part is always in doubt
		s.parts[node] = part
	}

	either := Outcomes{MayHold: true, MayFail: true}
	if part == nil || slices.ContainsFunc(part.names, func(name string) bool { return !isMetadata(name) && isInDoubt(name) }) {
		return either
	}
	holds, err := s.run(part)
	if err != nil {
		return either
	}
	return Outcomes{MayHold: holds, MayFail: !holds}
}
