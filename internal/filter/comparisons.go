package filter

import "github.com/expr-lang/expr/ast"

// Comparison is a test of a field for being equal to a literal, or not.
type Comparison struct {
	Field, Literal string
	IsText         bool
}

// Comparisons lists those that an expression makes with ==, != and in.
func (e *Expression) Comparisons() []Comparison {
	var found comparisons
	syntax := e.syntax
	ast.Walk(&syntax, &found)
	return found
}

type comparisons []Comparison

// Visit adds those of one operator.
func (c *comparisons) Visit(node *ast.Node) {
	binary, isBinary := (*node).(*ast.BinaryNode)
	if !isBinary {
		return
	}

	list, isList := binary.Right.(*ast.ArrayNode)
	switch {
	case binary.Operator == "==" || binary.Operator == "!=":
		c.add(binary.Left, binary.Right)
		c.add(binary.Right, binary.Left)
	case binary.Operator == "in" && isList:
		for _, item := range list.Nodes {
			c.add(binary.Left, item)
		}
	}
}

func (c *comparisons) add(field, literal ast.Node) {
	name, isField := field.(*ast.IdentifierNode)
	if !isField {
		return
	}
	switch value := literal.(type) {
	case *ast.StringNode:
		*c = append(*c, Comparison{Field: name.Value, Literal: value.Value, IsText: true})
	case *ast.IntegerNode:
		*c = append(*c, Comparison{Field: name.Value, Literal: value.String()})
	}
}
