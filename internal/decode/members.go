package decode

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
)

// maxMembers is the most keys in an object that is stored with its keys: in a
// Map, JSON or Dynamic column.
const maxMembers = 250_000

var errTooManyMembers = fmt.Errorf("the object has more keys than the limit of %d", maxMembers)

// member is a key of an object and the position of its value.
type member struct {
	name     []byte
	pos, end int
}

// eachMember checks the object at pos, then visits its members in order. Of
// those that share a name it visits only the last.
func (r *reader) eachMember(pos, depth int, visit func(member) error) (int, error) {
	first, mark := len(r.members), len(r.scratch)
	defer func() {
		r.members = r.members[:first]
		r.scratch = r.scratch[:mark]
	}()

	pos, done, err := r.open(pos, depth)
	for ; !done; pos, done, err = r.step(pos, '}') {
		var m member
		if m.name, m.pos, err = r.key(pos, &r.scratch); err != nil {
			break
		}
		if pos, err = r.skip(m.pos, depth+1); err != nil {
			break
		}

		m.end = pos
		r.members = append(r.members, m)
		if len(r.members)-first > maxMembers {
			return 0, errTooManyMembers
		}
	}
	if err != nil {
		return 0, err
	}

	members := lastOfEach(r.members[first:])
	for _, m := range members {
		if err := visit(m); err != nil {
			return 0, err
		}
	}
	return pos, nil
}

// lastOfEach drops the members whose name occurs again later, and keeps the order of the rest.
func lastOfEach(members []member) []member {
	if len(members) <= 64 && distinct(members) {
		return members
	}
	slices.SortFunc(members, func(a, b member) int { return cmp.Or(bytes.Compare(a.name, b.name), b.pos-a.pos) })
	members = slices.CompactFunc(members, func(a, b member) bool { return bytes.Equal(a.name, b.name) })
	slices.SortFunc(members, func(a, b member) int { return a.pos - b.pos })
	return members
}

// distinct reports whether no name occurs twice. It compares a name with the earlier ones
// only if one of those has the same hash.
func distinct(members []member) bool {
	var seen [256]bool
	for i := range members {
		name, hash := members[i].name, byte(0)
		if n := len(name); n > 0 {
			hash = byte(n)*37 + name[0]*11 + name[n/2]*5 + name[n-1]
		}
		if seen[hash] && slices.ContainsFunc(members[:i], func(m member) bool { return bytes.Equal(m.name, name) }) {
			return false
		}
		seen[hash] = true
	}
	return true
}
