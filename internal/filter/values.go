package filter

import (
	"math"
	"slices"
	"strconv"
	"time"

	"chsink/internal/datum"
	"chsink/source"
)

func isMetadata(name string) bool {
	return slices.Contains([]string{"_topic", "_partition", "_offset", "_timestamp", "_key", "_value", "_headers"}, name)
}

// metadata is a part of a message as a value of the language.
func metadata(m *source.Message, name string) any {
	switch name {
	case "_topic":
		return m.Partition.Topic
	case "_partition":
		return m.Partition.Name
	case "_offset":
		return int(m.Offset)
	case "_timestamp":
		return time.UnixMilli(m.Timestamp).UTC()
	case "_key":
		return string(m.Key)
	case "_value":
		return string(m.Value)
	}

	headers := make(map[string]any, len(m.Headers))
	for _, h := range m.Headers {
		headers[string(h.Name)] = string(h.Value)
	}
	return headers
}

// valueKind is a type of the language.
type valueKind uint8

const (
	// unsure is any value that only expr-lang deals with.
	unsure valueKind = iota
	null
	boolean
	integer
	float
	text
)

// value is a single value of the language.
type value struct {
	kind valueKind
	// whole is an integer, or 1 for true.
	whole    int64
	fraction float64
	text     []byte
}

// read gives a single value the type that it would have in JSON. Its text is valid until the next read.
func (r *record) read(n datum.Node) value {
	if n == datum.None {
		return value{kind: null}
	}
	switch tree := r.tree; tree.Kind(n) {
	case datum.Null:
		return value{kind: null}
	case datum.Bool:
		return value{kind: boolean, whole: int64(min(tree.Word(n), 1))}
	case datum.Int, datum.Unnamed:
		return value{kind: integer, whole: int64(tree.Word(n))}
	case datum.Text, datum.Binary, datum.Labelled, datum.Clock:
		return value{kind: text, text: tree.Bytes(n)}
	case datum.Number, datum.Duration:
		return numberOf(tree.Bytes(n))
	case datum.Array, datum.Object:
		return value{}
	default:
	}

	s := &r.scalar
	r.tree.Read(n, s)
	r.text = s.AppendText(r.text[:0])
	if s.Kind == datum.Instant || s.Kind != datum.Uint && (math.IsNaN(s.Float) || math.IsInf(s.Float, 0)) {
		return value{kind: text, text: r.text}
	}
	return numberOf(r.text)
}

// numberOf reads digits as an integer, which is exact, or else as a float.
func numberOf(digits []byte) value {
	isWhole := !slices.ContainsFunc(digits, func(c byte) bool { return c-'0' > 9 && c != '-' })
	if isWhole {
		if n, err := strconv.ParseInt(string(digits), 10, 64); err == nil {
			return value{kind: integer, whole: n}
		}
	}
	f, _ := strconv.ParseFloat(string(digits), 64) // infinite if it overflows
	return value{kind: float, fraction: f}
}

// variable turns any value into one that expr-lang takes.
func (r *record) variable(n datum.Node) any {
	switch v := r.read(n); v.kind {
	case null:
		return nil
	case boolean:
		return v.whole != 0
	case integer:
		return int(v.whole)
	case float:
		return v.fraction
	case text:
		return string(v.text)
	default:
	}

	tree := r.tree
	list, object := []any{}, map[string]any{}
	for member := n + 1; member < tree.End(n); member = tree.End(member) {
		if tree.Kind(n) == datum.Array {
			list = append(list, r.variable(member))
		} else {
			object[string(tree.Key(n, member))] = r.variable(member)
		}
	}
	if tree.Kind(n) == datum.Array {
		return list
	}
	return object
}
