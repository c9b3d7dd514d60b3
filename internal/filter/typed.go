package filter

import (
	"bytes"
	"cmp"
	"math"
	"slices"

	"github.com/expr-lang/expr/ast"

	"chsink/internal/datum"
)

// condition is an expression of the usual forms, evaluated without boxing any value. It is not sure
// whenever it meets types that it does not expect. expr-lang then has the last word, and words the error.
type condition func(*record) (holds, isSure bool)

// operand gives a value, which is unsure in those cases.
type operand func(*record) value

// compiler makes the typed forms. Its methods return nil for a form that has none.
type compiler struct {
	fields names
}

func (c compiler) condition(node ast.Node) condition {
	switch n := node.(type) {
	case *ast.UnaryNode:
		if inner := c.condition(n.Node); inner != nil && (n.Operator == "!" || n.Operator == "not") {
			return func(r *record) (bool, bool) {
				holds, isSure := inner(r)
				return !holds, isSure
			}
		}
		return nil
	case *ast.BinaryNode:
		if n.Operator != "??" {
			return c.binary(n)
		}
	}

	flag := c.operand(node)
	if flag == nil {
		return nil
	}
	return func(r *record) (bool, bool) {
		v := flag(r)
		return v.whole != 0, v.kind == boolean
	}
}

func (c compiler) binary(n *ast.BinaryNode) condition {
	switch n.Operator {
	case "&&", "and":
		return shortCircuit(false, c.condition(n.Left), c.condition(n.Right))
	case "||", "or":
		return shortCircuit(true, c.condition(n.Left), c.condition(n.Right))
	case "in":
		return membership(c.operand(n.Left), n.Right)
	}

	// One side must be a literal, as a record has only one value's text at a time.
	compare := comparisonOf(n.Operator)
	if literal, left := literalOf(n.Right), c.operand(n.Left); compare != nil && literal.kind != unsure && left != nil {
		return func(r *record) (bool, bool) { return compare(left(r), literal) }
	}
	if literal, right := literalOf(n.Left), c.operand(n.Right); compare != nil && literal.kind != unsure && right != nil {
		return func(r *record) (bool, bool) { return compare(literal, right(r)) }
	}
	return nil
}

// shortCircuit looks at the second condition unless the first has the decisive outcome.
func shortCircuit(decisive bool, first, second condition) condition {
	if first == nil || second == nil {
		return nil
	}
	return func(r *record) (bool, bool) {
		if holds, isSure := first(r); holds == decisive || !isSure {
			return holds, isSure
		}
		return second(r)
	}
}

// membership takes a list of only texts or only numbers.
func membership(needle operand, node ast.Node) condition {
	list, isList := node.(*ast.ArrayNode)
	if needle == nil || !isList || len(list.Nodes) == 0 {
		return nil
	}
	var items []value
	for _, item := range list.Nodes {
		items = append(items, literalOf(item))
		if _, isOrdered := order(items[0], items[len(items)-1]); !isOrdered {
			return nil
		}
	}

	return func(r *record) (bool, bool) {
		v := needle(r)
		for _, item := range items {
			if sign, isOrdered := order(v, item); sign == 0 || !isOrdered {
				return true, isOrdered
			}
		}
		return false, true
	}
}

type comparison func(left, right value) (holds, isSure bool)

func comparisonOf(operator string) comparison {
	ordered := func(ifLess, ifEqual, ifMore bool) comparison {
		outcomes := [...]bool{ifLess, ifEqual, ifMore}
		return func(left, right value) (bool, bool) {
			sign, isOrdered := order(left, right)
			return outcomes[sign+1], isOrdered
		}
	}
	textual := func(holds func(whole, part []byte) bool) comparison {
		return func(left, right value) (bool, bool) {
			return holds(left.text, right.text), left.kind == text && right.kind == text
		}
	}

	return map[string]comparison{
		"==": equal,
		"!=": func(left, right value) (bool, bool) {
			isEqual, isSure := equal(left, right)
			return !isEqual, isSure
		},
		"<": ordered(true, false, false), "<=": ordered(true, true, false), ">": ordered(false, false, true), ">=": ordered(false, true, true),
		"startsWith": textual(bytes.HasPrefix), "endsWith": textual(bytes.HasSuffix), "contains": textual(bytes.Contains),
	}[operator]
}

func equal(left, right value) (holds, isSure bool) {
	if sign, isOrdered := order(left, right); isOrdered {
		return sign == 0, true
	}
	isEqual := left.kind == right.kind && (left.kind == null || left.kind == boolean && left.whole == right.whole)
	return isEqual, left.kind != unsure && right.kind != unsure
}

// order compares two texts or two numbers.
func order(left, right value) (sign int, isOrdered bool) {
	switch {
	case left.kind == text && right.kind == text:
		return bytes.Compare(left.text, right.text), true
	case left.kind == integer && right.kind == integer:
		return cmp.Compare(left.whole, right.whole), true
	}
	x, y := left.asFloat(), right.asFloat()
	return cmp.Compare(x, y), !math.IsNaN(x) && !math.IsNaN(y)
}

// asFloat is NaN for anything but a number.
func (v value) asFloat() float64 {
	switch v.kind {
	case integer:
		return float64(v.whole)
	case float:
		return v.fraction
	default:
		return math.NaN()
	}
}

// literalOf is unsure for anything but a literal.
func literalOf(node ast.Node) value {
	switch n := node.(type) {
	case *ast.NilNode:
		return value{kind: null}
	case *ast.BoolNode:
		if n.Value {
			return value{kind: boolean, whole: 1}
		}
		return value{kind: boolean}
	case *ast.IntegerNode:
		return value{kind: integer, whole: int64(n.Value)}
	case *ast.FloatNode:
		return value{kind: float, fraction: n.Value}
	case *ast.StringNode:
		return value{kind: text, text: []byte(n.Value)}
	case *ast.UnaryNode:
		if v := literalOf(n.Node); n.Operator == "-" && (v.kind == integer || v.kind == float) {
			return value{kind: v.kind, whole: -v.whole, fraction: -v.fraction}
		}
	}
	return value{}
}

func (c compiler) operand(node ast.Node) operand {
	if n, isBinary := node.(*ast.BinaryNode); isBinary && n.Operator == "??" {
		given, fallback := c.operand(n.Left), literalOf(n.Right)
		if given == nil {
			return nil
		}
		return func(r *record) value {
			if v := given(r); v.kind != null {
				return v
			}
			return fallback
		}
	}

	name, members, isPath := pathOf(node)
	field := slices.Index(c.fields, name)
	switch {
	case !isPath:
		return nil
	case field >= 0:
		return func(r *record) value { return r.follow(r.fields[field], members) }
	case name == "_headers" && len(members) == 1:
		return func(r *record) value { return r.header(members[0].name) }
	case len(members) > 0:
		return nil
	}
	return metadataOperand(name)
}

func metadataOperand(name string) operand {
	return map[string]operand{
		"_topic":     func(r *record) value { return r.copyText(r.message.Partition.Topic) },
		"_partition": func(r *record) value { return r.copyText(r.message.Partition.Name) },
		"_offset":    func(r *record) value { return value{kind: integer, whole: r.message.Offset} },
		"_key":       func(r *record) value { return value{kind: text, text: r.message.Key} },
		"_value":     func(r *record) value { return value{kind: text, text: r.message.Value} },
	}[name]
}

// access is .name, or with optional ?.name.
type access struct {
	name     string
	optional bool
}

// pathOf reads a variable, and the names of members behind it.
func pathOf(node ast.Node) (variable string, members []access, isPath bool) {
	if chain, isChain := node.(*ast.ChainNode); isChain {
		node = chain.Node
	}
	for {
		switch n := node.(type) {
		case *ast.IdentifierNode:
			if n.Value == "$env" && len(members) > 0 && !members[0].optional {
				return members[0].name, members[1:], true
			}
			return n.Value, members, true
		case *ast.MemberNode:
			name, isNamed := n.Property.(*ast.StringNode)
			if !isNamed {
				return "", nil, false
			}
			members = slices.Insert(members, 0, access{name.Value, n.Optional})
			node = n.Node
		default:
			return "", nil, false
		}
	}
}

// follow reads a member of a member, by their exact names.
func (r *record) follow(n datum.Node, members []access) value {
	tree := r.tree
	for _, a := range members {
		isNull := n == datum.None || tree.Kind(n) == datum.Null
		if isNull && a.optional {
			return value{kind: null}
		}
		if isNull || tree.Kind(n) != datum.Object {
			return value{}
		}

		object := n
		n = datum.None
		for member := object + 1; member < tree.End(object); member = tree.End(member) {
			if string(tree.Key(object, member)) == a.name {
				n = member
			}
		}
	}
	return r.read(n)
}

func (r *record) header(name string) value {
	v := value{kind: null}
	for _, h := range r.message.Headers {
		if string(h.Name) == name {
			v = value{kind: text, text: h.Value}
		}
	}
	return v
}

func (r *record) copyText(s string) value {
	r.text = append(r.text[:0], s...)
	return value{kind: text, text: r.text}
}
