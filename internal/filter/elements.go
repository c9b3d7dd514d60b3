package filter

import (
	"errors"
	"slices"
	"strings"

	"github.com/expr-lang/expr/ast"
)

// stepSeparator joins the steps of a path in a field's name.
const stepSeparator = "\x00"

// CompileForElements compiles an expression for elements that have parents. Those may each have a part
// of one object, so every path, like context.app, gets a field of its own for the object at its start.
func CompileForElements(text string) (*Expression, error) {
	e, err := compile(text, pathNamer{})
	if err != nil {
		return nil, err
	}
	startsAtMessage := func(field string) bool { return slices.Contains([]string{"$", "$key"}, PathOf(field)[0]) }
	if slices.ContainsFunc(e.names, startsAtMessage) {
		return nil, errors.New("a condition has no $ or $key; name a parent's field as it is, and the key as _key")
	}
	return e, nil
}

// PathOf returns the path that one of a scope's Fields is used for. The field's value is that of its first step.
func PathOf(field string) []string { return strings.Split(field, stepSeparator) }

// pathNamer adds the name of each member to that of the variable before it.
type pathNamer struct{}

// Visit is called for the members of a path from left to right.
func (pathNamer) Visit(node *ast.Node) {
	member, isMember := (*node).(*ast.MemberNode)
	if !isMember {
		return
	}
	step, isNamed := member.Property.(*ast.StringNode)
	if name := variableName(member.Node); isNamed && name != nil && !isMetadata(*name) {
		*name += stepSeparator + step.Value
	}
}

// variableName points to the name at the start of a path, or is nil if the node is no path.
func variableName(node ast.Node) *string {
	switch n := node.(type) {
	case *ast.IdentifierNode:
		if n.Value != "$env" {
			return &n.Value
		}
	case *ast.MemberNode:
		step, isNamed := n.Property.(*ast.StringNode)
		if !isNamed {
			return nil
		}
		if base, _ := n.Node.(*ast.IdentifierNode); base != nil && base.Value == "$env" {
			return &step.Value
		}
		return variableName(n.Node)
	}
	return nil
}
