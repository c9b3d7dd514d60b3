package datum

import (
	"cmp"
	"slices"
	"time"
)

// Alias is a second reading of a value, for the columns of some types. All other columns, and
// filters, see the value as it is. So the bytes of a BIT are a number in UInt8, and stay bytes in String.
type Alias struct {
	Use  Use
	Text []byte
	At   time.Time
}

// Use says which columns take an Alias, and what they get.
type Use uint8

// The uses.
const (
	NoAlias Use = iota
	// AsBits gives a column of numbers the value's bytes as a number, the lowest byte first.
	AsBits
	// AsTime gives a date or timestamp column the Text.
	AsTime
	// AsInstant gives a date column the day in Text, and a timestamp column At.
	AsInstant
	// AsSkipped is for a local time that never was. Text starts with its day, which only a date column takes.
	AsSkipped
	// AsClock gives a Time column the Text. A date or timestamp column refuses the value.
	AsClock
	// AsYear has a date or timestamp column refuse the value.
	AsYear
	// AsList gives an Array column the JSON in Text.
	AsList
	// AsShape gives a column such as Polygon the geometry in the object's members.
	AsShape
	// AsLegacyUUID has a UUID column refuse bytes whose order is unknown.
	AsLegacyUUID
)

// heldAlias is an Alias in a tree.
type heldAlias struct {
	node Node
	use  Use
	text Span
	at   time.Time
}

// AddAliased adds a single value with its alias, if it has one.
func (t *Tree) AddAliased(s *Scalar, alias Alias) {
	t.Add(s)
	t.SetAlias(t.Next()-1, alias)
}

// SetAlias gives an alias to the value that has just been added or closed.
func (t *Tree) SetAlias(n Node, alias Alias) {
	if alias.Use == NoAlias {
		return
	}

	at, _ := t.findAlias(n)
	t.aliases = slices.Insert(t.aliases, at, heldAlias{node: n, use: alias.Use, text: t.Hold(alias.Text), at: alias.At})
	t.nodes[n].flags |= aliased
}

// HasAlias reports whether a value has a second reading.
func (t *Tree) HasAlias(n Node) bool { return t.nodes[n].flags&aliased != 0 }

// Alias is a value's second reading, or the zero Alias. Its text is valid until the tree is rewound.
func (t *Tree) Alias(n Node) Alias {
	at, found := t.findAlias(n)
	if !found {
		return Alias{}
	}

	held := &t.aliases[at]
	return Alias{Use: held.use, Text: t.Text(held.text), At: held.at}
}

func (t *Tree) findAlias(n Node) (at int, found bool) {
	return slices.BinarySearchFunc(t.aliases, n, func(held heldAlias, n Node) int { return cmp.Compare(held.node, n) })
}

// forgetAliases drops those of the values behind the last node.
func (t *Tree) forgetAliases() {
	end, _ := t.findAlias(t.Next())
	t.aliases = t.aliases[:end]
}
