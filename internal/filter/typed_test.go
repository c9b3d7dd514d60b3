package filter

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"chsink/internal/datum"
	"chsink/internal/decode"
	"chsink/source"
)

// scopeOver returns nil if the expression or the object is invalid. The field t has a type that JSON lacks.
func scopeOver(expression, object string, typed *datum.Scalar) *Scope {
	e, err := Compile(expression)
	tree := &datum.Tree{}
	record, jsonErr := new(decode.Walker).Append(tree, []byte(object))
	if err != nil || jsonErr != nil || tree.Kind(record) != datum.Object {
		return nil
	}
	tree.SetName("t")
	tree.Add(typed)
	tree.Close(record)

	s := NewScope(tree, e)
	var fields []datum.Node
	for _, name := range s.Fields() {
		fields = append(fields, datum.Member(tree, record, []byte(name)))
	}
	s.Begin(&source.Message{Partition: &source.Partition{Topic: "x", Name: "1"}, Offset: 1, Headers: []source.Header{{Name: []byte("b"), Value: []byte("x")}}}, fields)
	return s
}

// compareForms reports whether the typed form was sure.
func compareForms(t *testing.T, s *Scope, object string) bool {
	if s == nil || s.typed[0] == nil {
		return false
	}
	got, isSure := s.typed[0](&s.record)
	if !isSure {
		return false
	}
	if want, err := s.run(s.expressions[0]); got != want || err != nil {
		t.Fatalf("%s on %s: the typed form gives %v, and expr-lang %v, %v", s.expressions[0].text, object, got, want, err)
	}
	return true
}

func FuzzTypedFormsAgreeWithExpr(f *testing.F) {
	f.Add(`a > 1 && b?.c == "x" || !(d ?? true)`, `{"a":2,"b":{"c":"x"}}`, 1.5)
	f.Add(`a in [1, 2.5] or $env["b"] startsWith "x" or t <= -1`, `{"a":2.5,"b":"xy"}`, -1.0)
	f.Fuzz(func(t *testing.T, expression, object string, float float64) {
		if len(expression) < 200 && !strings.Contains(expression, "..") { // a range could take all memory
			compareForms(t, scopeOver(expression, object, &datum.Scalar{Kind: datum.Float64, Float: float}), object)
		}
	})
}

func TestTypedFormsAgreeWithExprOnRandomExpressions(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	literal := func() string {
		return pick("1", "-1", "1.0", "2.5", "9007199254740993", `"x"`, `""`, `"1"`, "nil", "true", "false")
	}
	operand := func() string {
		return pick("a", "a", "b", "t", "a.b", "a?.b", "a?.b.b", `$env["a"]`, "(a ?? "+literal()+")", "_topic", "_offset", "_key", "_headers.b", "_headers.c")
	}
	condition := func() string {
		operator := pick(" == ", " != ", " < ", " <= ", " > ", " >= ", " contains ", " startsWith ", " endsWith ")
		list := pick(" in [", " not in [") + literal() + ", " + literal() + "]"
		return pick("", "", "!") + "(" + pick(operand()+operator+literal(), literal()+operator+operand(), operand()+list, operand()) + ")"
	}
	value := func() string {
		return pick("1", "-1", "1.0", "2.5", "9007199254740992", "1e400", "NaN", `"x"`, `""`, "null", "true", "[1]", `{"b":1}`, `{"b":{"b":"x"}}`, `{"b":null}`)
	}
	typed := []datum.Scalar{
		{Kind: datum.Float32, Float: 2.5}, {Kind: datum.Float64, Float: math.NaN()}, {Kind: datum.Uint, Int: -1}, {Kind: datum.Labelled, Int: 1, Bytes: []byte("x")},
	}

	const tries = 6000
	sure := 0
	for range tries {
		expression := pick(condition(), condition()+pick(" && ", " || ")+condition())
		object := `{"` + pick("a", "A", "z") + `":` + value() + `,"b":` + value() + "}"
		if compareForms(t, scopeOver(expression, object, &typed[random.IntN(len(typed))]), object) {
			sure++
		}
	}
	if sure < tries/10 {
		t.Errorf("the typed forms were sure of only %d of %d", sure, tries)
	}
}

func TestUsualFormsAllocateNothing(t *testing.T) {
	s := scopeOver(`a > 1 && b.c in ["x", "y"] && t < 3.5 && _topic == "x"`, `{"a":2,"b":{"c":"y"}}`, &datum.Scalar{Kind: datum.Float32, Float: 2.5})
	allocations := testing.AllocsPerRun(10, func() {
		if holds, err := s.Holds(0); !holds || err != nil {
			t.Fatal(holds, err)
		}
	})
	if allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}
