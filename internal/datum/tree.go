package datum

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"time"
	"unsafe"
)

// The limits on the nested values of one record.
const (
	MaxDepth = 128
	// MaxValues keeps a tree below 100 MiB. Some values take no bytes in their message at all.
	MaxValues = 4_000_000
	// MaxText bounds the text in a tree, and the JSON that one of its values is written as.
	MaxText = 256 << 20
)

// Node is the place of a value in a Tree. The members of an array or object follow it, so they are
// visited with:
//
//	for member := n + 1; member < tree.End(n); member = tree.End(member)
type Node int

// None stands for a value that is missing.
const None Node = -1

// Names are those of a record's fields, in order. Their address identifies them.
type Names struct {
	List []string
}

// Tree holds nested values in two flat lists that it reuses, so that building it allocates nothing
// and the garbage collector has no pointers to follow. It serves one goroutine.
type Tree struct {
	nodes []node
	text  []byte
	// records has the names of the records among the nodes.
	records []*Names
	// expansions has the object or array that a single value has been opened into.
	expansions map[Node]Node
	// opened has the keys of that, in the order of their expansions.
	opened []Node
	// aliases are in the order of their nodes.
	aliases []heldAlias
	// next has the key of the next value.
	next   node
	scalar Scalar
}

type node struct {
	kind  Kind
	width uint8
	flags flags
	// size is the end of an array or object, and otherwise the length of the value's text.
	size uint32
	// word is a number's bits, the offset of a text, the span of a spelling, or an index into records.
	word uint64
	// key is the offset of the key's text, or with declared a field's index.
	key, keySize uint32
}

type flags uint16

const (
	declared flags = 1 << iota // its key is one of its record's Names
	spelt                      // an array or object whose JSON is in the text
	mapped                     // an object whose keys are data
	foreign                    // a record with nothing but fields that its schema lacks
	derived                    // a member that the format has added, and that only a column of its name sees
	excluded
	edited // has an excluded value within it
	expanded
	sorted // a map from OpenSorted
	aliased
)

// Mark is a tree's size at some time.
type Mark struct{ nodes, text int }

// Mark returns the size to which Rewind goes back.
func (t *Tree) Mark() Mark { return Mark{len(t.nodes), len(t.text)} }

// Rewind drops all that was added since the mark.
func (t *Tree) Rewind(m Mark) {
	t.nodes = t.nodes[:m.nodes]
	t.text = t.text[:m.text]
	if m.nodes == 0 {
		t.records = t.records[:0]
	}
	if len(t.opened) > 0 {
		t.forgetExpansions()
	}
	if len(t.aliases) > 0 {
		t.forgetAliases()
	}
}

// forgetExpansions drops those that lie behind the last node. Their values can be opened again.
func (t *Tree) forgetExpansions() {
	for _, n := range slices.Backward(t.opened) {
		if t.expansions[n] < t.Next() {
			return
		}
		if n < t.Next() {
			t.nodes[n].flags &^= expanded
		}
		delete(t.expansions, n)
		t.opened = t.opened[:len(t.opened)-1]
	}
}

// Size is the memory that the tree keeps.
func (t *Tree) Size() int { return 24*cap(t.nodes) + 56*cap(t.aliases) + cap(t.text) }

// Check refuses a tree that is past its limits. A format calls it before each value of an array or map.
func (t *Tree) Check(depth int) error {
	if depth > MaxDepth || len(t.nodes) > MaxValues || len(t.text) > MaxText {
		return t.pastLimit(depth)
	}
	return nil
}

func (*Tree) pastLimit(depth int) error {
	if depth > MaxDepth {
		return fmt.Errorf("values are nested deeper than the limit of %d", MaxDepth)
	}
	return fmt.Errorf("a record has more than the limit of %d nested values, or of %d MiB in them", MaxValues, MaxText>>20)
}

// Next is the node that the next value gets.
func (t *Tree) Next() Node { return Node(len(t.nodes)) }

// Span is a part of a tree's text.
type Span struct{ From, To int }

// Hold copies text into the tree, so that values and keys can be parts of it.
func (t *Tree) Hold(text []byte) Span {
	from := len(t.text)
	t.text = append(t.text, text...)
	return Span{from, len(t.text)}
}

// Text is a part of the tree's text. It stays valid until the tree is rewound past it.
func (t *Tree) Text(s Span) []byte { return t.text[s.From:s.To] }

// SetKey names the next value.
func (t *Tree) SetKey(name Span) {
	t.next = node{key: uint32(name.From), keySize: uint32(name.To - name.From)}
}

// SetName is SetKey for a name that the tree does not hold.
func (t *Tree) SetName(name string) {
	t.text = append(t.text, name...)
	t.SetKey(Span{len(t.text) - len(name), len(t.text)})
}

// SetField makes the next value a field of its record.
func (t *Tree) SetField(index int) { t.next = node{flags: declared, key: uint32(index)} }

// SetDerived follows one of those for a value that the message does not have as a field.
func (t *Tree) SetDerived() { t.next.flags |= derived }

func (t *Tree) add(kind Kind, width uint8, size int, word uint64) {
	// The node is filled where it stays, as copying one that has just been written stalls the processor.
	t.nodes = append(t.nodes, node{})
	own := &t.nodes[len(t.nodes)-1]
	own.kind, own.width, own.flags, own.size, own.word = kind, width, t.next.flags, uint32(size), word
	own.key, own.keySize = t.next.key, t.next.keySize
	t.next.flags = 0
}

// AddWord adds a Null, Bool, Int, Uint or Unnamed, or the bits of a float as a float64.
func (t *Tree) AddWord(kind Kind, width uint8, word uint64) { t.add(kind, width, 0, word) }

// AddText adds a Text, Binary or Number.
func (t *Tree) AddText(kind Kind, text Span) { t.add(kind, 0, text.To-text.From, uint64(text.From)) }

// Add adds any single value. One with several parts has them in the text, before its bytes.
func (t *Tree) Add(s *Scalar) {
	switch s.Kind {
	case Float32, Float64:
		t.AddWord(s.Kind, 0, math.Float64bits(s.Float))
	case Text, Binary, Number:
		t.AddText(s.Kind, t.Hold(s.Bytes))
	case Labelled, Clock, Instant, Duration:
		nanos, label := uint32(s.Time.Nanosecond()), s.Bytes
		if s.Kind == Duration {
			nanos = uint32(s.Nanos)
		}
		if s.Kind == Instant {
			label = nil
		}
		t.text = binary.LittleEndian.AppendUint64(t.text, uint64(s.Int))
		t.text = binary.LittleEndian.AppendUint64(t.text, uint64(s.Time.Unix()))
		t.text = binary.LittleEndian.AppendUint32(t.text, nanos)
		t.AddText(s.Kind, t.Hold(label))
	default:
		t.AddWord(s.Kind, s.Width, uint64(s.Int))
	}
}

// Read sets s to a single value. Its bytes are valid until the tree is rewound.
func (t *Tree) Read(n Node, s *Scalar) {
	own := &t.nodes[n]
	s.Kind, s.Width = own.kind, own.width
	switch own.kind {
	case Float32, Float64:
		s.Float = math.Float64frombits(own.word)
	case Text, Binary, Number:
		s.Bytes = t.Bytes(n)
		if own.flags&edited != 0 {
			s.Bytes = t.AppendJSON(nil, t.expansions[n])
		}
	case Labelled, Clock, Instant, Duration:
		parts := t.text[own.word-20:]
		s.Int = int64(binary.LittleEndian.Uint64(parts))
		s.Nanos = int32(binary.LittleEndian.Uint32(parts[16:]))
		s.Time = time.Unix(int64(binary.LittleEndian.Uint64(parts[8:])), int64(s.Nanos))
		s.Bytes = t.Bytes(n)
	default:
		s.Int = int64(own.word)
	}
}

// Open starts an Array or Object, whose members follow. Close must follow the last of them.
func (t *Tree) Open(kind Kind) Node {
	t.add(kind, 0, 0, 0)
	return t.Next() - 1
}

// OpenMap starts an Object that its schema calls a map.
func (t *Tree) OpenMap() Node {
	t.next.flags |= mapped
	return t.Open(Object)
}

// OpenSorted is OpenMap for one whose keys come in order, and whose numbers and texts are spelt as they
// are to be stored. A Map column keeps all entries of one key, and JSON the last.
func (t *Tree) OpenSorted() Node {
	t.next.flags |= sorted
	return t.OpenMap()
}

// OpenRecord starts an Object whose members may be named with SetField.
func (t *Tree) OpenRecord(names *Names) Node {
	at := slices.Index(t.records, names)
	if at < 0 {
		at = len(t.records)
		t.records = append(t.records, names)
	}
	t.add(Object, 1, 0, uint64(at))
	return t.Next() - 1
}

// Close ends an array or object. The last one may be closed again, after further members.
func (t *Tree) Close(n Node) {
	t.nodes[n].size = uint32(len(t.nodes))
	t.nodes[n].flags &^= spelt
}

// CloseSpelt is Close for one that was read from that JSON.
func (t *Tree) CloseSpelt(n Node, json Span) {
	own := &t.nodes[n]
	own.size = uint32(len(t.nodes))
	own.flags |= spelt
	own.word = uint64(json.From)<<32 | uint64(json.To)
}

// MarkForeign says that all fields which a record had in its message are unknown to its schema.
func (t *Tree) MarkForeign(n Node) { t.nodes[n].flags |= foreign }

// Kind is the type of a value.
func (t *Tree) Kind(n Node) Kind { return t.nodes[n].kind }

// End is the node behind a value and all within it.
func (t *Tree) End(n Node) Node {
	if own := &t.nodes[n]; own.kind >= Array {
		return Node(own.size)
	}
	return n + 1
}

// Word is the bits of a number.
func (t *Tree) Word(n Node) uint64 { return t.nodes[n].word }

// Bytes is the text of a single value that has one, with any excluded parts.
func (t *Tree) Bytes(n Node) []byte {
	own := &t.nodes[n]
	return t.text[own.word : own.word+uint64(own.size)]
}

// Names are those of a record, and nil for any other object.
func (t *Tree) Names(object Node) *Names {
	if own := &t.nodes[object]; own.width != 0 {
		return t.records[own.word]
	}
	return nil
}

// Field is a member's index among its record's names, or -1.
func (t *Tree) Field(member Node) int {
	if own := &t.nodes[member]; own.flags&declared != 0 {
		return int(own.key)
	}
	return -1
}

// Key is the name of an object's member. The caller must not change it.
func (t *Tree) Key(object, member Node) []byte {
	own := &t.nodes[member]
	if own.flags&declared != 0 {
		name := t.Names(object).List[own.key]
		return unsafe.Slice(unsafe.StringData(name), len(name))
	}
	return t.text[own.key : own.key+own.keySize]
}

// Element finds an array's element by its place, or returns None.
func (t *Tree) Element(array Node, index int) Node {
	for element := array + 1; element < t.End(array); element = t.End(element) {
		if index == 0 {
			return element
		}
		index--
	}
	return None
}

// IsMap reports whether a schema says that an object's keys are data.
func (t *Tree) IsMap(n Node) bool { return t.nodes[n].flags&mapped != 0 }

// IsSorted reports whether a value is from OpenSorted.
func (t *Tree) IsSorted(n Node) bool { return t.nodes[n].flags&sorted != 0 }

// IsForeign reports what MarkForeign has said.
func (t *Tree) IsForeign(n Node) bool { return t.nodes[n].flags&foreign != 0 }

// IsExcluded reports whether Exclude has hidden a member.
func (t *Tree) IsExcluded(n Node) bool { return t.nodes[n].flags&excluded != 0 }

// IsHidden reports whether a member is derived or excluded. Such a one is never an unknown field.
func (t *Tree) IsHidden(n Node) bool { return t.nodes[n].flags&(derived|excluded) != 0 }

// IsEdited reports whether a value has an excluded one within it.
func (t *Tree) IsEdited(n Node) bool { return t.nodes[n].flags&edited != 0 }

// Exclude hides a member. MarkEdited must follow for each value that it lies within.
func (t *Tree) Exclude(member Node) { t.nodes[member].flags |= excluded }

// MarkEdited says that a value has an excluded one within it, or within its expansion.
func (t *Tree) MarkEdited(n Node) { t.nodes[n].flags |= edited }

// Expansion is the array or object that a single value has been opened into, or None.
func (t *Tree) Expansion(n Node) Node {
	if t.nodes[n].flags&expanded == 0 {
		return None
	}
	return t.expansions[n]
}

// SetExpansion remembers what a single value has been opened into.
func (t *Tree) SetExpansion(n, expansion Node) {
	if t.expansions == nil {
		t.expansions = map[Node]Node{}
	}
	t.nodes[n].flags |= expanded
	t.expansions[n] = expansion
	t.opened = append(t.opened, n)
}
