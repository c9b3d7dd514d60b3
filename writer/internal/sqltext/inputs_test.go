package sqltext

import (
	"fmt"
	"testing"

	"chsink/internal/table"
)

func inputsTable() *table.Table {
	return &table.Table{Columns: []table.Column{
		{Name: "id"}, {Name: "s"}, {Name: "j"}, {Name: "n.a"}, {Name: "n.b"}, {Name: "chance", Kind: "MATERIALIZED", Expression: "rand()"},
	}}
}

func TestInputs(t *testing.T) {
	for expression, want := range map[string]string{
		"toUInt32(s)":                   "[[s] [`s`]]",
		"intDiv(1, (id % 10) - 7)":      "[[1 (id % 10) - 7] [`id`]]",
		"f(g(s, 'a, b'), id)":           "[[g(s, 'a, b') id] [s 'a, b' id] [`id` `s`]]",
		"toUInt8(s) + toUInt8(id)":      "[[`id` `s`]]",
		"quantile(0.5)(id)":             "[[`id`]]",
		"1 / j.path":                    "[[`j`]]",
		"length(n.a) * 2":               "[[`n.a`]]",
		"length(n) * 2":                 "[[`n.a` `n.b`]]",
		"intDiv(1, rand() % 2)":         "[]",
		"intDiv(1, chance)":             "[]",
		"throwIf(cityHash64(*) % 2)":    "[]",
		"throwIf(f(COLUMNS('^i')) % 2)": "[]",
	} {
		if got := fmt.Sprint(Inputs(expression, inputsTable())); got != want {
			t.Errorf("%s: got %s, want %s", expression, got, want)
		}
	}
}

func FuzzInputs(f *testing.F) {
	f.Add("f(g(s, 'a, b'), n.a[1])")
	f.Fuzz(func(t *testing.T, expression string) {
		if sets := Inputs(expression, inputsTable()); len(sets) > maxInputDepth+1 {
			t.Errorf("got %d sets", len(sets))
		}
	})
}
