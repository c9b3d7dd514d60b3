package filter

import (
	"fmt"
	"slices"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/vm"

	"chsink/internal/datum"
	"chsink/source"
)

// Scope evaluates a set of expressions for one record at a time. It serves one goroutine.
type Scope struct {
	expressions []*Expression
	// typed has the typed form of each expression, or nil.
	typed []condition
	// fields are the names that are no metadata.
	fields names
	// parts has those of the expressions' operands that Outcomes has compiled.
	parts map[ast.Node]*Expression

	record  record
	values  map[string]any // expr-lang has no other kind of variable
	machine vm.VM
}

// record is what the expressions look at.
type record struct {
	message *source.Message
	tree    *datum.Tree
	// fields has the value of each of the scope's fields, or None.
	fields []datum.Node

	scalar datum.Scalar
	text   []byte
}

// NewScope makes a scope for some expressions, of which any may be nil.
func NewScope(tree *datum.Tree, expressions ...*Expression) *Scope {
	s := &Scope{expressions: expressions, record: record{tree: tree}, values: map[string]any{}, parts: map[ast.Node]*Expression{}}
	for _, e := range expressions {
		if e == nil {
			s.typed = append(s.typed, nil)
			continue
		}
		for _, name := range e.names {
			if !isMetadata(name) {
				s.fields.add(name)
			}
		}
		s.typed = append(s.typed, compiler{s.fields}.condition(e.syntax))
	}
	return s
}

// Fields names the fields that the expressions need.
func (s *Scope) Fields() []string { return s.fields }

// Begin starts a record, with the value or None of each of the Fields. The message may be nil, to let go of the last.
func (s *Scope) Begin(m *source.Message, fields []datum.Node) {
	s.record.message, s.record.fields = m, fields
}

// Holds evaluates the scope's expression of that index.
func (s *Scope) Holds(index int) (bool, error) {
	if typed := s.typed[index]; typed != nil {
		if holds, isSure := typed(&s.record); isSure {
			return holds, nil
		}
	}
	return s.run(s.expressions[index])
}

// run has expr-lang evaluate an expression.
func (s *Scope) run(e *Expression) (bool, error) {
	defer clear(s.values)
	for _, name := range e.names {
		if at := slices.Index(s.fields, name); at >= 0 {
			s.values[name] = s.record.variable(s.record.fields[at])
		} else {
			s.values[name] = metadata(s.record.message, name)
		}
	}

	result, err := s.machine.Run(e.program, s.values)
	if err != nil {
		return false, fmt.Errorf("the expression %q failed: %w", e.text, firstLine(err))
	}
	holds, ok := result.(bool)
	if !ok {
		return false, fmt.Errorf("the expression %q gave %.80v, not true or false", e.text, fmt.Sprint(result))
	}
	return holds, nil
}
