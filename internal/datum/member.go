package datum

import "bytes"

// Finder finds the member of one name in objects. An exact name wins over one in another letter
// case, and otherwise the last wins. It serves one goroutine.
type Finder struct {
	text string
	name []byte
	// field is the index of the name among names, if they have it exactly, and otherwise -1.
	names *Names
	field int
}

// NewFinder makes a finder for a name.
func NewFinder(name string) Finder { return Finder{text: name, name: []byte(name)} }

// In returns the member, or None. The value may be of any kind.
func (f *Finder) In(t *Tree, object Node) Node {
	if t.Kind(object) != Object {
		return None
	}
	end := t.End(object)

	if names := t.Names(object); names != nil {
		if names != f.names {
			f.learn(names)
		}
		for member := object + 1; member < end && f.field >= 0; member = t.End(member) {
			if t.Field(member) == f.field {
				return member
			}
		}
	}

	return Member(t, object, f.name)
}

// Name is the one that the finder looks for.
func (f *Finder) Name() string { return f.text }

// Member finds a member of an object as a Finder does.
func Member(t *Tree, object Node, name []byte) Node {
	found, exact := None, false
	for member := object + 1; member < t.End(object); member = t.End(member) {
		key := t.Key(object, member)
		if bytes.Equal(key, name) {
			found, exact = member, true
		} else if !exact && bytes.EqualFold(key, name) {
			found = member
		}
	}
	return found
}

func (f *Finder) learn(names *Names) {
	f.names, f.field = names, -1
	for i, name := range names.List {
		if name == f.text {
			f.field = i
		}
	}
}
