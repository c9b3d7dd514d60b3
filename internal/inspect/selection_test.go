package inspect

import (
	"testing"

	"chsink/internal/decode"
	"chsink/source"
)

func TestReasonCanBeCopiedFromTheSummary(t *testing.T) {
	letter := &decode.Letter{Column: "total", Reason: "300 is out of range for UInt8 (0 to 255)"}
	letter.Partition = &source.Partition{}

	for reason, want := range map[string]bool{
		"out of range": true, KindOf(letter): true, "total: … is out": true,
		"total": false, "price: … is out": false, "total: … is no number": false,
	} {
		if got := (&Selection{Reason: reason}).matches(letter); got != want {
			t.Errorf("%q selects the letter: %v, want %v", reason, got, want)
		}
	}
}
