package avro

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strings"

	"chsink/internal/datum"
)

// defaultOf converts a field's default as it would a value. It is empty if there is no valid one.
func (r *Record) defaultOf(field int) string {
	n, encoded := r.node.inner[field], r.node.defaults[field]
	if encoded == nil {
		return ""
	}

	var tree datum.Tree
	c := cursor{interpreter: datum.Interpreter{Zone: r.cursor.interpreter.Zone}}
	c.start(encoded)
	c.hold(&tree)
	c.append(&tree, n, 1)
	if c.err != nil {
		return ""
	}

	for n.kind == array || n.kind == union && len(n.inner) > 0 {
		n = n.inner[max(n.firstValue(), 0)]
	}
	return tree.DefaultJSON(0, n.logical)
}

// firstValue is the index of the first inner type that is not null, or -1.
func (n *node) firstValue() int {
	return slices.IndexFunc(n.inner, func(member *node) bool { return member.kind != null })
}

// encodeDefault gives a field's default the encoding of a message, so that one reader serves both.
// It returns nil if the field has none, or one that does not fit its type.
func encodeDefault(n *node, field object) []byte {
	value := field["default"]
	if value == nil {
		value = connectDefault(field["type"])
	}
	if value == nil {
		return nil
	}

	var e encoder
	if !e.value(n, value) {
		return nil
	}
	return e.out
}

// connectDefault finds the default that Kafka Connect's converters note in a type, or in a member of a union.
func connectDefault(typ any) any {
	members, _ := typ.([]any)
	for _, member := range members {
		if value := connectDefault(member); value != nil {
			return value
		}
	}

	properties, _ := typ.(map[string]any)
	value := properties["connect.default"]
	spelt, isText := value.(string)
	if !isText || properties["type"] != "bytes" {
		return value
	}

	// Bytes may be spelt as Avro does, or in base64. Only its padding tells base64 for sure.
	decoded, err := base64.StdEncoding.DecodeString(spelt)
	switch {
	case err != nil || len(decoded) == 0:
		return spelt
	case strings.HasSuffix(spelt, "="):
		return decoded
	}
	return nil
}

// encoder writes the JSON of a default in the binary encoding. Its methods report whether the value fits the type.
type encoder struct {
	out []byte
}

func (e *encoder) long(n int) { e.out = binary.AppendVarint(e.out, int64(n)) }

func (e *encoder) value(n *node, value any) bool {
	if n.kind == union {
		return e.member(n, value)
	}

	switch own := value.(type) {
	case nil:
		return n.kind == null
	case bool:
		e.out = append(e.out, 0)
		if own {
			e.out[len(e.out)-1] = 1
		}
		return n.kind == boolean
	case json.Number:
		return e.number(n, own)
	case string:
		return e.text(n, own)
	case []byte:
		return e.bytes(n, own)
	case []any:
		return n.kind == array && e.items(n.inner[0], own)
	case map[string]any:
		return n.kind == dictionary && e.entries(n.inner[0], own) || n.kind == record && e.fields(n, own)
	}
	return false
}

func (e *encoder) member(n *node, value any) bool {
	at := n.firstValue()
	if value == nil {
		at = slices.IndexFunc(n.inner, func(member *node) bool { return member.kind == null })
	}

	e.long(at)
	return at >= 0 && e.value(n.inner[at], value)
}

func (e *encoder) number(n *node, digits json.Number) bool {
	if n.kind == integer {
		whole, err := digits.Int64()
		e.out = binary.AppendVarint(e.out, whole)
		return err == nil
	}

	number, err := digits.Float64()
	if n.kind == float {
		e.out = binary.LittleEndian.AppendUint32(e.out, math.Float32bits(float32(number)))
		return err == nil
	}
	e.out = binary.LittleEndian.AppendUint64(e.out, math.Float64bits(number))
	return err == nil && n.kind == double
}

func (e *encoder) text(n *node, spelt string) bool {
	switch {
	case n.kind == enum:
		at := slices.IndexFunc(n.symbols, func(symbol []byte) bool { return string(symbol) == spelt })
		e.long(at)
		return at >= 0
	case n.kind == float || n.kind == double: // NaN and the infinities
		return e.number(n, json.Number(spelt))
	case !n.isBinary:
		return e.bytes(n, []byte(spelt))
	}

	// Each character stands for one byte.
	var data []byte
	for _, character := range spelt {
		if character > math.MaxUint8 {
			return false
		}
		data = append(data, byte(character))
	}
	return e.bytes(n, data)
}

func (e *encoder) bytes(n *node, data []byte) bool {
	if n.kind != fixed {
		e.long(len(data))
	}
	e.out = append(e.out, data...)
	return n.kind == text || n.kind == bigDecimal || n.kind == fixed && len(data) == n.size
}

func (e *encoder) items(item *node, values []any) bool {
	for _, value := range values {
		e.long(1)
		if !e.value(item, value) {
			return false
		}
	}
	e.long(0)
	return true
}

func (e *encoder) entries(item *node, values map[string]any) bool {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		e.long(1)
		e.long(len(key))
		e.out = append(e.out, key...)
		if !e.value(item, values[key]) {
			return false
		}
	}
	e.long(0)
	return true
}

func (e *encoder) fields(n *node, values map[string]any) bool {
	for i, name := range n.names.List {
		if !e.value(n.inner[i], values[name]) {
			return false
		}
	}
	return true
}
