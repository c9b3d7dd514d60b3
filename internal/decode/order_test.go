package decode

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// outcomeAfter is all that a message gives, in Rows whose objects expect an order or none.
func outcomeAfter(t *testing.T, ordered bool, text string) string {
	rows := newTestRows(t, "a", "Int64", "b", "String", "c", "Nullable(Float64)", "d", "Bool", "t", "Tuple(a Int64, b String, c String)", "o.p", "String")
	for range 3 {
		if err := rows.addText(`{"a":1,"b":"x","c":1,"d":true,"t":{"a":1,"b":"x","c":"y"}}`); err != nil {
			t.Fatal(err)
		}
	}
	rows.Freeze()
	if !ordered {
		rows.levels.root().unordered = 1000
	}

	if err := rows.addText(text); err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%d unknown, %q", rows.Unknown(), rows.wire())
}

func checkOrderDoesNotMatter(t *testing.T, text string) {
	if got, want := outcomeAfter(t, false, text), outcomeAfter(t, true, text); got != want {
		t.Fatalf("%s\nwith no order expected: %s\nwith one: %s", text, got, want)
	}
}

func FuzzOrderDoesNotMatter(f *testing.F) {
	const padding = `,"z":"far from the message's end"}`
	for _, seed := range []string{
		`{"a":1,"b":"x","c":2.5,"d":true`, `{"a": 1, "b": "x", "c": 1 , "d": false`, `{"a":1,"b":1,2,"c":1`, `{"a":1,"b":x,"b":"y"`, `{"a":1,"b":1 2,"b":"y"`,
		`{"a":1,"t":{"a":1,"b":1},"b":"x"`, `[{"a":1,"b":1},5,"c":1`, `{"a":1,"c":"x","d":tru,"b":1`, `{"a":1,"b":,"c":1`, "{\"a\":1,\n\"b\":2,\n\"c\":3,\n\"d\":0",
	} {
		f.Add(seed + padding)
	}
	f.Fuzz(checkOrderDoesNotMatter)
}

func TestOrderDoesNotMatterForRandomObjects(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }

	for range 3000 {
		colon, comma := pick(":", ": ", " : "), pick(",", ", ", ",\n  ")
		var members []string
		for range 2 + random.IntN(7) {
			value := pick("1", "0", "1", `"1"`, `""`, "null", `"\u0031"`)
			if random.IntN(8) == 0 {
				value = pick("1 ", "01", "1,1", "1}", "1]", "-", "true", `"}"`, "[1]", "12345678901234567", `{"a":1,"b":2,"c":3}`, `{"p":1,"a":2}`, "")
			}
			members = append(members, `"`+pick("a", "b", "c", "d", "b", "c", "A", "z", "t", "o")+`"`+colon+value)
		}
		checkOrderDoesNotMatter(t, "{"+strings.Join(members, comma)+"}"+strings.Repeat(" ", 20))
	}
}

func TestAnOrderIsLearntAgainAfterMessagesWithoutOne(t *testing.T) {
	rows := newTestRows(t, "a", "UInt8", "b", "UInt8", "c", "UInt8", "d", "UInt8")
	const forwards, backwards = `{"a":1,"b":2,"c":3,"d":4,"z":"far from the end"}`, `{"d":4,"c":3,"b":2,"a":1,"z":"far from the end"}`
	add := func(text string, times int) {
		for range times {
			if err := rows.addText(text); err != nil {
				t.Fatal(err)
			}
		}
	}

	add(forwards, 3)
	add(backwards, 1)
	if rows.levels.root().unordered == 0 {
		t.Fatal("a message with no expected key has left the order standing")
	}
	add(backwards, unorderedRun+3)
	if rows.levels.root().read != 4 {
		t.Errorf("%d of 4 values were read where they stand", rows.levels.root().read)
	}
}
