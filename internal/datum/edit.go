package datum

// Unname takes a member's name away, so that nothing finds it. A later member may then have that name.
func (t *Tree) Unname(member Node) {
	own := &t.nodes[member]
	own.flags = own.flags&^declared | derived
	own.key, own.keySize = 0, 0
}

// Copy adds a value of another tree, with all within it.
func (t *Tree) Copy(from *Tree, n Node) {
	original, copied := from.nodes[n], t.Next()
	if original.kind < Array {
		from.Read(n, &t.scalar)
		t.AddAliased(&t.scalar, from.Alias(n))
		return
	}

	t.next.flags |= original.flags & (mapped | sorted)
	t.Open(original.kind)
	for member := n + 1; member < from.End(n); member = from.End(member) {
		if original.kind == Object {
			t.SetKey(t.Hold(from.Key(n, member)))
			t.next.flags |= from.nodes[member].flags & derived
		}
		t.Copy(from, member)
	}

	t.Close(copied)
	if original.flags&spelt != 0 {
		t.CloseSpelt(copied, t.Hold(from.Text(Span{int(original.word >> 32), int(uint32(original.word))})))
	}
	t.SetAlias(copied, from.Alias(n))
}

// Members visits the members of an object, with their names.
func (t *Tree) Members(object Node) func(yield func(name []byte, value Node) bool) {
	return func(yield func([]byte, Node) bool) {
		for n := object + 1; n < t.End(object); n = t.End(n) {
			if !yield(t.Key(object, n), n) {
				return
			}
		}
	}
}
