package filter_test

import (
	"strings"
	"testing"

	"chsink/internal/datum"
	"chsink/internal/decode"
	"chsink/internal/filter"
	"chsink/source"
)

func compile(t *testing.T, text string) *filter.Expression {
	t.Helper()
	e, err := filter.Compile(text)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return e
}

func message(value string) *source.Message {
	return &source.Message{
		Partition: &source.Partition{Topic: "events", Name: "3"},
		Offset:    42,
		Timestamp: 1741064767000,
		Key:       []byte("user-1"),
		Value:     []byte(value),
		Headers:   []source.Header{{Name: []byte("tenant"), Value: []byte("acme")}},
	}
}

// load gives a scope the record that a JSON object holds.
func load(t *testing.T, scope *filter.Scope, tree *datum.Tree, object string) {
	t.Helper()
	record, err := new(decode.Walker).Append(tree, []byte(object))
	if err != nil {
		t.Fatal(err)
	}
	var fields []datum.Node
	for _, name := range scope.Fields() {
		fields = append(fields, datum.Member(tree, record, []byte(name)))
	}
	scope.Begin(message(object), fields)
}

func evaluate(t *testing.T, text, object string) (bool, error) {
	t.Helper()
	tree := &datum.Tree{}
	scope := filter.NewScope(tree, compile(t, text))
	load(t, scope, tree, object)
	return scope.Holds(0)
}

func TestExpressionsSeeFieldsAndMetadata(t *testing.T) {
	check := func(text, object string, want bool) {
		t.Helper()
		if got, err := evaluate(t, text, object); err != nil || got != want {
			t.Errorf("%s on %s: got %v, %v", text, object, got, err)
		}
	}
	check(`status >= 500`, `{"status":503}`, true)
	check(`status >= 500`, `{"status":200}`, false)
	check(`price < -1.25`, `{"price":-1.5}`, true)
	check(`name == "a\"é"`, `{"name":"a\"\u00e9"}`, true)
	check(`ok && gone == nil && missing == nil`, `{"ok":true,"gone":null}`, true)
	check(`user.tags[1] == "b" && user.age + 1 == 31`, `{"user":{"tags":["a","b"],"age":30}}`, true)
	check(`$env["unit price"] == 2`, `{"unit price":2}`, true)

	// A float could not tell these numbers apart.
	check(`id == 9007199254740992`, `{"id":9007199254740993}`, false)
	check(`ids[0] == 9007199254740992`, `{"ids":[9007199254740993]}`, false)

	// These are also the names of functions.
	check(`type == "click" && count == 2`, `{"type":"click","count":2}`, true)

	// An exact name wins over one in another case, in either order.
	check(`level == 1`, `{"LEVEL":1}`, true)
	check(`level == 1`, `{"level":1,"LEVEL":2}`, true)
	check(`level == 1`, `{"LEVEL":2,"level":1}`, true)

	check(`_topic == "events" && _partition == "3" && _offset == 42`, `{}`, true)
	check(`_key == "user-1" && _value == "{}" && _headers.tenant == "acme"`, `{}`, true)
	check(`_timestamp == date("2025-03-04T05:06:07Z")`, `{}`, true)
}

func TestCompileRefusesWithOneLine(t *testing.T) {
	check := func(text, want string) {
		t.Helper()
		_, err := filter.Compile(text)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
	check(`status >=`, "unexpected token")
	check(`1 + 1`, "expected bool")
	check(`at > now()`, "use _timestamp")
	check(`ok || sizeOf(name) > 1`, "there is no function sizeOf")
}

func TestAFailedExpressionIsAnError(t *testing.T) {
	for text, object := range map[string]string{`status > 1`: `{"status":"high"}`, `user.age > 1`: `{}`, `flag`: `{"flag":"yes"}`} {
		holds, err := evaluate(t, text, object)
		if holds || err == nil || !strings.Contains(err.Error(), `the expression "`+text+`"`) {
			t.Errorf("%s on %s: got %v, %v", text, object, holds, err)
		}
	}
}

func TestFieldsAreNeededOnlyIfNamed(t *testing.T) {
	metadata, field := compile(t, `_topic == "events"`), compile(t, `level == 1`)
	if len(filter.NewScope(nil, nil, metadata).Fields()) > 0 {
		t.Error("metadata alone needs the fields")
	}
	if len(filter.NewScope(nil, metadata, nil, field).Fields()) != 1 {
		t.Error("an expression that names a field does not need it")
	}
}

func TestARecordLeavesNothingForTheNext(t *testing.T) {
	absent, other := compile(t, `level == nil`), compile(t, `code == 2`)
	tree := &datum.Tree{}
	scope := filter.NewScope(tree, absent, other)
	load(t, scope, tree, `{"level":1,"code":1}`)
	load(t, scope, tree, `{"CODE":2}`)

	for e := range 2 {
		if holds, err := scope.Holds(e); !holds || err != nil {
			t.Errorf("got %v, %v", holds, err)
		}
	}
}
