package inspect

import (
	"fmt"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"chsink/internal/decode"
)

func TestKindsHaveCausesAndNoValues(t *testing.T) {
	const (
		mark  = "[replay 1 01020300000000000000000000000010 1741064767250] "
		check = "ClickHouse refuses it: Constraint `c1` is violated. Expression: (id != 7)"
	)
	for kind, reasons := range map[string][]string{
		"… is out of range for UInt8 (0 to 255)": {
			"300 is out of range for UInt8 (0 to 255)", mark + "-1.5e+30 is out of range for UInt8 (0 to 255)",
			`object 2 of the message: "a\"b" is out of range for UInt8 (0 to 255)`, "line 3: 1234… is out of range for UInt8 (0 to 255)",
		},
		"… has more digits than Nullable(Decimal(9, 2)) holds":                {".5e9 has more digits than Nullable(Decimal(9, 2)) holds"},
		"element …: … has … bytes, more than FixedString(2) holds":            {`element 3: "abc" has 3 bytes, more than FixedString(2) holds`},
		"… is a boolean, but the type is DateTime64(3, 'UTC')":                {"true is a boolean, but the type is DateTime64(3, 'UTC')", "false is a boolean, but the type is DateTime64(3, 'UTC')"},
		"… is not true, false, 1 or 0, which Bool needs":                      {"2 is not true, false, 1 or 0, which Bool needs"},
		"invalid JSON at byte …: expected a value, found …":                   {`invalid JSON at byte 17: expected a value, found "\x1b[2J"`},
		"the message's key: … does not exist, as the clocks skip it":          {"the message's key: 2025-03-30T02:30:00 does not exist, as the clocks skip it"},
		"the message has … bytes, past the limit of 1024 (max_message_bytes)": {"the message has 2000 bytes, past the limit of 1024 (max_message_bytes)"},
		`the expression "n > 5" failed: invalid operation: int(…)`:            {`the expression "n > 5" failed: invalid operation: int("x")`},

		check + " (code 469)": {check + ". Column values: id = 7, s = 'it's' (code 469)", check + " (code 469)"},
		"ClickHouse refuses it: Cannot parse string … as UInt32: syntax error (code 6)": {"ClickHouse refuses it: Cannot parse string 'it's\n' as UInt32: syntax error (code 6)"},
		"ClickHouse refuses it: Cannot parse uuid … (code 376)":                         {"ClickHouse refuses it: Cannot parse uuid no such: Cannot parse UUID from String (code 376)"},
	} {
		for _, reason := range reasons {
			if got := KindOf(&decode.Letter{Column: "c2", Reason: reason}); got != "c2: "+kind {
				t.Errorf("%s\n got: %s\nwant: c2: %s", reason, got, kind)
			}
		}
	}
}

func TestSummaryCountsWhatItHasNoGroupFor(t *testing.T) {
	var summary Summary
	for i := range 2 * (mostKinds + 5) {
		summary.add(&decode.Letter{Column: fmt.Sprint("c", i/2), Reason: fmt.Sprint(i, " is wrong")})
	}
	if len(summary.Groups) != mostKinds || summary.Groups[0].Count != 2 || summary.Others != 10 || summary.Total != 2*mostKinds+10 {
		t.Errorf("got %d groups, %d others and %d in all", len(summary.Groups), summary.Others, summary.Total)
	}
}

// A kind goes to terminals, and comes back through JSON to select its letters.
func FuzzKindIsShortAndPrintable(f *testing.F) {
	f.Add("c\x1b", "\x9b2J \xff\u009b"+strings.Repeat("é", 1000))
	f.Add("", "ClickHouse refuses it: ' is (code 6) true is")
	f.Fuzz(func(t *testing.T, column, reason string) {
		kind := KindOf(&decode.Letter{Column: column, Reason: reason})
		if !utf8.ValidString(kind) || strings.ContainsFunc(kind, unicode.IsControl) || utf8.RuneCountInString(kind) > kindStart+kindEnd+3 {
			t.Errorf("got %q", kind)
		}
	})
}
