package column_test

import (
	"strings"
	"testing"

	"chsink/internal/column"
	"chsink/internal/decode"
)

func TestEveryTypeRepeatsItsLastValue(t *testing.T) {
	eachType(t, func(t *testing.T, s sample) {
		rows := s.rows(t, decode.Options{})
		b := s.fill(t, rows)
		b.RepeatLast()
		b.RepeatLast()
		b.Truncate(4)
		b.RepeatLast()
		b.Default()
		b.RepeatLast()

		schema := rows.Plan().Schema
		got := sent(t, schema, schema.Freeze([]*column.Builder{b}))
		checkValues(t, "repeats", got, s.stored, s.zero, s.stored, s.stored, s.stored, s.zero, s.zero)
	})
}

func TestLongLabelsAreNotTakenForTheirUsualSuccessors(t *testing.T) {
	labels, err := column.Parse("LowCardinality(String)", column.TimeOptions{})
	if err != nil {
		t.Fatal(err)
	}

	b := column.NewBuilder(labels)
	for range 2 {
		for _, letter := range "abababacacaAaAaB" {
			want := strings.Repeat("x", 20) + string(letter)
			if letter < 'a' {
				want = strings.Repeat(want, 10)
			}
			b.String([]byte(want))
			if got := string(b.Last()); got != want {
				t.Fatalf("%q was stored as %q", want, got)
			}
		}
		b.Reset()
	}
}
