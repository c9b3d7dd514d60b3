package fuzz_test

import (
	"encoding/json"
	"strings"

	"chsink/internal/dev/collector/sample"
)

// This file and the tidy files list every way in which sink may disagree with pdata.
//
// sink may refuse a message that pdata accepts for the reasons in mayRefuse. It may accept a message
// that pdata refuses, or give other rows, only if pdata agrees with it once the message is tidied.

// deepestSure is the number of arrays and kvlists around a value that sink must take in both formats.
const deepestSure = 24

// mayRefuse reports whether sink may make a dead letter of a message from which pdata gives that model.
func (s *subject) mayRefuse(message []byte, m *model, refusal error) bool {
	says := func(text string) bool { return strings.Contains(refusal.Error(), text) }
	tidied := s.tidy(message)

	switch {
	// Without records, but with unknown fields, it is likely of another signal or format.
	case len(m.rows) == 0 && tidied.hasUnknownField:
		return true
	// The metric may be of a type that is newer than sink. The exporter would drop its whole batch.
	case m.hasTypelessMetric && tidied.hasUnknownField:
		return true
	// The exporter would store another time.
	case m.hasFarTime && says("range"):
		return true
	case tidied.depth > deepestSure:
		return true
	// pdata lets some invalid messages through: see the uses of isInvalid.
	case tidied.isInvalid:
		return true
	}
	return s.format == sample.JSON && !json.Valid(message)
}
