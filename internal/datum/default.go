package datum

import "time"

// DefaultJSON writes a schema's default as JSON that a column of the type which suits its meaning
// reads by the ordinary rules. It is empty for null.
func (t *Tree) DefaultJSON(n Node, l Logical) string {
	if t.Kind(n) == Null {
		return ""
	}
	return string(t.appendDefault(nil, n, l))
}

// appendDefault takes the meaning of the value, or of the elements of an array.
func (t *Tree) appendDefault(out []byte, n Node, l Logical) []byte {
	switch alias := t.Alias(n); {
	case alias.Use == AsBits && l.Type("String") != "String":
		if digits, fits := AppendBits(out, t.Bytes(n)); fits {
			return digits
		}
	case alias.Use == AsTime || alias.Use == AsSkipped:
		return AppendQuoted(out, alias.Text)
	case alias.Use == AsInstant:
		return AppendQuoted(out, alias.At.UTC().AppendFormat(nil, time.RFC3339Nano))
	case t.Kind(n) == Array:
		out = append(out, '[')
		for element := n + 1; element < t.End(n); element = t.End(element) {
			if element > n+1 {
				out = append(out, ',')
			}
			out = t.appendDefault(out, element, l)
		}
		return append(out, ']')
	}
	return t.AppendJSON(out, n)
}
