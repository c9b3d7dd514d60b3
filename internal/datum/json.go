package datum

import "bytes"

// AppendJSON writes a value as JSON, without its hidden members. What was read from JSON is written as it was spelt.
func (t *Tree) AppendJSON(out []byte, n Node) []byte {
	own := &t.nodes[n]
	isEdited := own.flags&edited != 0
	switch {
	case own.kind < Array && isEdited:
		return AppendQuoted(out, t.AppendJSON(nil, t.expansions[n]))
	case own.kind < Array:
		t.Read(n, &t.scalar)
		return t.scalar.AppendJSON(out)
	case own.flags&spelt != 0 && !isEdited:
		return append(out, t.text[own.word>>32:uint32(own.word)]...)
	}

	opener, closer := byte('['), byte(']')
	if own.kind == Object {
		opener, closer = '{', '}'
	}
	out = append(out, opener)
	first := len(out)
	for member := n + 1; member < t.End(n) && len(out) <= MaxText; member = t.End(member) {
		if t.IsHidden(member) || t.isSuperseded(n, member) {
			continue
		}
		if len(out) > first {
			out = append(out, ',')
		}
		if own.kind == Object {
			out = append(AppendQuoted(out, t.Key(n, member)), ':')
		}
		out = t.AppendJSON(out, member)
	}
	return append(out, closer)
}

// isSuperseded reports whether a member of a sorted map is followed by another of its key.
func (t *Tree) isSuperseded(object, member Node) bool {
	next := t.End(member)
	return t.IsSorted(object) && next < t.End(object) && bytes.Equal(t.Key(object, member), t.Key(object, next))
}

// AppendQuoted writes any bytes as a string that the JSON decoder reads back unchanged.
func AppendQuoted(out, text []byte) []byte {
	out = append(out, '"')
	start := 0
	for i, c := range text {
		if c < ' ' || c == '"' || c == '\\' {
			out = append(append(out, text[start:i]...), '\\', 'u', '0', '0', '0'+c>>4, "0123456789abcdef"[c&15])
			start = i + 1
		}
	}
	return append(append(out, text[start:]...), '"')
}
