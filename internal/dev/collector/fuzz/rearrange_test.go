package fuzz_test

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"unicode"

	"google.golang.org/protobuf/encoding/protowire"

	"chsink/internal/dev/collector/sample"
)

// rearranger changes the structure of a message and keeps it well formed, which a fuzzer's
// changes of single bytes hardly ever do. It reorders, repeats and drops fields.
type rearranger struct {
	random *rand.Rand
	// rarity is the number of chances in which one change is made.
	rarity int
}

// rearrange leaves the message as it is if the seed is 0.
func rearrange(format string, message []byte, seed uint16) []byte {
	if seed == 0 {
		return message
	}
	r := rearranger{random: rand.New(rand.NewPCG(uint64(seed), 1)), rarity: 8 << (seed % 6)}

	if format == sample.Proto {
		return r.proto(message, 0)
	}
	if !json.Valid(message) {
		return message
	}
	return r.json(bytes.TrimSpace(message), 0)
}

// maxRearrangedDepth bounds the work, and the growth from repeats within repeats.
const maxRearrangedDepth = 16

func (r rearranger) now() bool { return r.random.IntN(r.rarity) == 0 }

// seldom is for the changes that tend to spoil a message.
func (r rearranger) seldom() bool { return r.random.IntN(r.rarity*r.rarity) == 0 }

// mix changes each field of one message or object, and may repeat it. It may also shuffle the fields, and drop one.
func mix[Field any](r rearranger, fields []Field, change func(Field) Field) []Field {
	var mixed []Field
	for _, field := range fields {
		mixed = append(mixed, change(field))
		if r.now() {
			mixed = append(mixed, change(field))
		}
	}

	if r.random.IntN(3) == 0 {
		r.random.Shuffle(len(mixed), func(i, j int) { mixed[i], mixed[j] = mixed[j], mixed[i] })
	}
	if len(mixed) > 0 && r.now() {
		return mixed[1:]
	}
	return mixed
}

// proto takes any bytes that parse as fields for a message, so it also changes some strings.
func (r rearranger) proto(message []byte, depth int) []byte {
	fields, ok := splitFields(message)
	if !ok || depth > maxRearrangedDepth {
		return message
	}

	return joinFields(mix(r, fields, func(f wireField) wireField {
		if f.kind == protowire.BytesType {
			f.value = r.proto(f.value, depth+1)
		}
		if r.seldom() {
			f.number = protowire.Number(1 + r.random.IntN(17))
		}
		return f
	}))
}

// json takes a valid value without space around it.
func (r rearranger) json(value []byte, depth int) []byte {
	switch {
	case depth > maxRearrangedDepth:
		return value
	case r.seldom():
		others := []string{"null", "{}", "[]", `""`, "0", "true", "1.0", "1e2", `"+1"`, `"-0"`, "-0", "-1"}
		return []byte(others[r.random.IntN(len(others))])
	case value[0] == '{':
		return joinMembers(mix(r, splitMembers(value), func(m jsonMember) jsonMember { return jsonMember{r.key(m.key), r.json(m.value, depth+1)} }))
	case value[0] == '[':
		return joinElements(mix(r, splitElements(value), func(e json.RawMessage) json.RawMessage { return r.json(e, depth+1) }))
	case r.now():
		return requote(value)
	}
	return value
}

func (r rearranger) key(key string) string {
	switch {
	case r.seldom():
		return "unknown"
	case r.now():
		return snakeCase(key)
	}
	return key
}

// requote turns a number into a string, and a string that spells a number into that number.
func requote(value []byte) []byte {
	bare := bytes.Trim(value, `"`)
	isNumber := json.Valid(bare) && strings.ContainsRune("-0123456789", rune(bare[0]))

	switch {
	case !isNumber:
		return value
	case value[0] == '"':
		return bare
	}
	return slices.Concat([]byte(`"`), value, []byte(`"`))
}

func snakeCase(key string) string {
	var snake strings.Builder
	for _, letter := range key {
		if unicode.IsUpper(letter) {
			snake.WriteByte('_')
		}
		snake.WriteRune(unicode.ToLower(letter))
	}
	return snake.String()
}
