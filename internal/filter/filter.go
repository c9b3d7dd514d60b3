// Package filter evaluates the expressions of filter and routes, in the language of
// expr-lang, over a record's fields and its message's metadata.
package filter

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/builtin"
	"github.com/expr-lang/expr/parser"
	"github.com/expr-lang/expr/types"
	"github.com/expr-lang/expr/vm"

	"chsink/internal/spelling"
)

// Expression is a compiled condition. It is immutable.
type Expression struct {
	text    string
	program *vm.Program
	syntax  ast.Node
	names   names
}

// names are the variables that expressions use.
type names []string

// Visit adds the variable that a node names: an identifier, or the key of $env["unit price"].
func (n *names) Visit(node *ast.Node) {
	switch v := (*node).(type) {
	case *ast.IdentifierNode:
		n.add(v.Value)
	case *ast.MemberNode:
		base, _ := v.Node.(*ast.IdentifierNode)
		if key, ok := v.Property.(*ast.StringNode); ok && base != nil && base.Value == "$env" {
			n.add(key.Value)
		}
	}
}

func (n *names) add(name string) {
	if name != "$env" && !slices.Contains(*n, name) {
		*n = append(*n, name)
	}
}

// Compile checks and compiles an expression.
func Compile(text string) (*Expression, error) { return compile(text) }

// compile has the patches change the expression's syntax first.
func compile(text string, patches ...ast.Visitor) (*Expression, error) {
	tree, err := parser.Parse(text)
	if err != nil {
		return nil, firstLine(err)
	}
	if call := ast.Find(tree.Node, func(node ast.Node) bool { return checkCall(node) != nil }); call != nil {
		return nil, checkCall(call)
	}

	options := []expr.Option{expr.AsBool()}
	for _, patch := range patches {
		ast.Walk(&tree.Node, patch)
		options = append(options, expr.Patch(patch))
	}
	e := &Expression{text: text, syntax: tree.Node}
	ast.Walk(&tree.Node, &e.names)

	// The names are declared, so that a field called type or count is not taken for the function.
	declared := types.Map{}
	for _, name := range e.names {
		declared[name] = types.Any
	}

	e.program, err = expr.Compile(text, append(options, expr.Env(declared))...)
	if err != nil {
		return nil, firstLine(err)
	}
	return e, nil
}

// checkCall refuses a node that calls now(), or a function that the language does not have.
func checkCall(node ast.Node) error {
	switch call := node.(type) {
	case *ast.BuiltinNode:
		if call.Name == "now" {
			return errors.New("now() would decide differently when a batch is built again; use _timestamp")
		}
	case *ast.CallNode:
		if callee, ok := call.Callee.(*ast.IdentifierNode); ok {
			return noSuchFunction(callee.Value)
		}
	}
	return nil
}

func noSuchFunction(name string) error {
	if meant, found := spelling.NearMiss(name, builtin.Names); found && meant != "now" {
		return fmt.Errorf("there is no function %s (did you mean %s?)", name, meant)
	}
	return fmt.Errorf("there is no function %s", name)
}

// firstLine drops the drawing that points into the expression.
func firstLine(err error) error {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return fmt.Errorf("%.300s", line)
}
