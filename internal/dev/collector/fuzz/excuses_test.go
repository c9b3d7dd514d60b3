package fuzz_test

import (
	"bytes"
	"encoding/json"
	"strings"

	"chsink/internal/dev/collector/sample"
)

// This file and the tidy files list every way in which sink may disagree with pdata.
//
// sink may refuse a message that pdata accepts for the reasons in mayRefuse. It may accept a message
// that pdata refuses, or give other rows, only if pdata agrees with it once the message is tidied,
// or for the reason in mayAccept.

const (
	// deepestSure is the number of arrays and kvlists around a value that both must take, in both formats.
	deepestSure = 24
	// deepestJSON is sink's limit on the nesting of any JSON.
	deepestJSON = 128
)

// mayAccept reports whether sink may store a message to which pdata has that objection. pdata's
// limit on nested Protobuf messages is lower than sink's.
func mayAccept(tidied *tidier, objection string) bool {
	return tidied.depth > deepestSure && strings.HasSuffix(objection, "exceeded max recursion depth")
}

// mayRefuse reports whether sink may make a dead letter of a message from which pdata gives that model.
func (s *subject) mayRefuse(message []byte, m *model, refusal error) bool {
	says := func(text string) bool { return strings.Contains(refusal.Error(), text) }
	tidied := s.tidy(message)

	switch {
	// Without records, but with unknown fields, it is likely of another signal or format.
	case len(m.rows) == 0 && tidied.hasUnknownField:
		return true
	// pdata would drop the records of the other signal without a word.
	case tidied.hasUnknownField && says("a mapping reads one signal"):
		return true
	// The metric may be of a type that is newer than sink. The exporter would drop its whole batch.
	case m.hasTypelessMetric && tidied.hasUnknownField:
		return true
	// The exporter would store another time.
	case m.hasFarTime && says("range"):
		return true
	// sink's limit counts the levels of JSON, also those within an unknown field.
	case tidied.depth > deepestSure:
		return true
	case s.format == sample.JSON && says("nested deeper") && jsonDepth(message) > deepestJSON:
		return true
	// Joining the parts of a value copies them, so sink limits how far such values may nest.
	case says("in several parts lie within each other") && tidied.depth > 0:
		return true
	// pdata lets some invalid messages through: see the uses of isInvalid.
	case tidied.isInvalid:
		return true
	}
	return s.format == sample.JSON && !json.Valid(message)
}

func jsonDepth(message []byte) int {
	decoder := json.NewDecoder(bytes.NewReader(message))
	decoder.UseNumber()

	depth, deepest := 0, 0
	for {
		token, err := decoder.Token()
		if err != nil {
			return deepest
		}

		switch token {
		case json.Delim('['), json.Delim('{'):
			depth++
		case json.Delim(']'), json.Delim('}'):
			depth--
		}
		deepest = max(deepest, depth)
	}
}
