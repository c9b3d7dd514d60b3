package transcode

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func (s shape) wideningsFor(t *testing.T, messages ...string) string {
	s.Growth.Widen = true
	decoder := s.decoder(t)
	var types []string
	for _, w := range decoder.Plans().Widenings([]Content{decoder.DecodeAtOnce(s.messages(messages...))}) {
		types = append(types, w.Wider.SQL())
	}
	return strings.Join(types, ", ")
}

func TestWideningsAreTheNarrowestThatLoseNothing(t *testing.T) {
	for _, c := range [][3]string{
		{"UInt8", "300", "UInt16"}, {"UInt8", "-1", "Int16"}, {"Int32", "12345678901234567.89", "Decimal(38, 18)"}, {"Int64", "1e-30", "Decimal(76, 38)"},
		{"Decimal(9, 2)", "0.125", "Decimal(38, 18)"}, {"Nullable(Int64)", "1e-300", "Nullable(String)"}, {"Float32", "1e300", "Float64"},
		{"DateTime", `"1969-12-31 00:00:00"`, "DateTime64(6)"}, {"DateTime", "5000000000", "DateTime64(6)"}, {"Date", "30", "String"},
		{"Array(UInt8)", "[300]", "Array(UInt16)"}, {"Array(UInt8)", "1", "Nullable(String)"}, {"Map(String, Bool)", `{"a":2}`, "Map(String, String)"},
		{"DateTime('Europe/Berlin')", `"soon"`, ""}, {"Array(Tuple(a UInt8))", `[{"b":1}]`, ""}, {"FixedString(1)", `"ab"`, ""},
	} {
		want := ""
		if c[2] != "" {
			want = "`v` " + c[2] // with no mark, as the column was not inferred
		}
		if got := (shape{columns: "v " + c[0]}).wideningsFor(t, `{"v":`+c[1]+`}`); got != want {
			t.Errorf("%s for %s: got %q, want %q", c[0], c[1], got, want)
		}
	}
}

func TestAMissingValueWidensNothing(t *testing.T) {
	s := shape{Options: Options{Strict: true}, columns: "id UInt8; l Array(UInt8)"}
	if got := s.wideningsFor(t, `{"id":1}`, `{"id":1,"l":[1,null]}`, `{"id":300}`); got != "" {
		t.Errorf("got %s", got)
	}
}

func TestEmptyTextIsMissingAndWidensNothing(t *testing.T) {
	for _, columns := range []string{"c Int32", "c Date", "c Float64", "c Array(UInt8)", "c Bool", "c UUID"} {
		if got := (shape{Options: Options{Strict: true}, columns: columns}).wideningsFor(t, `{"c":""}`); got != "" {
			t.Errorf("%s: got %s", columns, got)
		}
	}
}

func TestTheLimitOfWideningsIsInTheReason(t *testing.T) {
	var columns, fields []string
	for i := range maxWidenings + 1 {
		columns, fields = append(columns, fmt.Sprintf("c%d Int32", i)), append(fields, fmt.Sprintf(`"c%d":10.5`, i))
	}
	s := shape{Options: Options{Growth: Growth{Widen: true}}, columns: strings.Join(columns, "; ")}
	s.expect(t, "{"+strings.Join(fields, ",")+"}", "!one message widens at most 16 columns")
}

func TestRepeatedConflictsNeedNoFurtherTrials(t *testing.T) {
	s := shape{Options: Options{Growth: Growth{Widen: true}}, columns: "a UInt8; b UInt8; c UInt8; t Tuple(UInt8)"}
	for _, message := range []string{`{"a":"x","b":"y","c":"z"}`, `{"a":"x","b":"y","c":"z","t":1}`} {
		decoder, messages := s.decoder(t), s.messages(slices.Repeat([]string{message}, 10)...)
		if allocations := testing.AllocsPerRun(2, func() { decoder.DecodeAtOnce(messages) }); allocations > 200*float64(len(messages)) {
			t.Errorf("%s: %v allocations for %d messages", message, allocations, len(messages))
		}
	}
}
