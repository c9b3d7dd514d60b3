package decode_test

import (
	"errors"
	"testing"

	"chsink/internal/decode"
	"chsink/internal/table"
	"chsink/source"
)

func TestAPartialChangeMayHaveNullAnywhere(t *testing.T) {
	definition := &table.Table{Zone: "UTC", Columns: []table.Column{{Name: "s", Type: "String"}, {Name: "l", Type: "Array(Int8)"}}}
	plan, err := decode.Compile(definition, decode.Options{Changes: true, MaxMessageBytes: 1 << 10, Weights: []int{1}})
	if err != nil {
		t.Fatal(err)
	}

	rows := decode.NewRows(plan)
	for _, text := range []string{`{"s":null}`, `{"l":[null]}`} {
		for _, isPartial := range []bool{false, true} {
			if err := rows.Begin(&source.Message{}); err != nil {
				t.Fatal(err)
			}
			rows.Partial = isPartial

			err := rows.JSON([]byte(text))
			if isPartial && err != nil || !isPartial && !errors.Is(err, decode.ErrNull) {
				t.Errorf("%s, partial %v: got %v", text, isPartial, err)
			}
			rows.Rollback()
		}
	}
}
