package avro

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"chsink/internal/datum"
)

// maxItems bounds the items of all arrays in a message, as some items take no bytes at all.
const maxItems = 16 << 20

var errShort = errors.New("invalid Avro: the message ends in the middle of a value; was it cut off, or written with another schema?")

// cursor reads values. After a failure it has err, and gives zeros.
type cursor struct {
	rest  []byte
	err   error
	items int64
	// heldEnd is where the message ends in the text of the tree that holds it, or 0.
	heldEnd int
	scalar  datum.Scalar

	interpreter datum.Interpreter
}

func (c *cursor) start(data []byte) {
	c.rest = data
	c.err = nil
	c.items = 0
	c.heldEnd = 0
}

// fail ends the reading, and keeps the first error.
func (c *cursor) fail(err error) {
	c.rest = nil
	if c.err == nil {
		c.err = err
	}
}

// long reads Avro's int or long.
func (c *cursor) long() int64 {
	if len(c.rest) > 0 && c.rest[0] < 0x80 {
		v := int64(c.rest[0])
		c.rest = c.rest[1:]
		return v>>1 ^ -(v & 1)
	}

	v, width := binary.Varint(c.rest)
	if width <= 0 {
		c.fail(errShort)
		return 0
	}
	c.rest = c.rest[width:]
	return v
}

func (c *cursor) take(n int64) []byte {
	if uint64(n) > uint64(len(c.rest)) {
		c.fail(errShort)
		return nil
	}
	taken := c.rest[:n]
	c.rest = c.rest[n:]
	return taken
}

// index reads a choice among the count members of what, or returns -1.
func (c *cursor) index(count int, what string) int {
	i := c.long()
	if uint64(i) >= uint64(count) {
		c.fail(fmt.Errorf("invalid Avro: %d is no index into its %s; was the message written with another schema?", i, what))
		return -1
	}
	return int(i)
}

// choose reads which member of a union follows.
func (c *cursor) choose(n *node) *node {
	if n.kind != union {
		return n
	}
	if i := c.index(len(n.inner), "union"); i >= 0 {
		return n.inner[i]
	}
	return &node{}
}

// block reads how many items of an array or map follow.
func (c *cursor) block() int64 {
	count := c.long()
	if count < 0 {
		count = -count
		c.long() // their size
	}

	c.items += count
	if uint64(count) > maxItems || c.items > maxItems {
		c.fail(fmt.Errorf("the message has more items than the limit of %d", maxItems))
		return 0
	}
	return count
}

// read reads a single value into c.scalar.
func (c *cursor) read(n *node) *datum.Scalar {
	s := &c.scalar
	s.Kind = datum.Null

	switch n.kind {
	case integer:
		s.SetInt(c.long(), n.logical)
		s.Width = n.width
	case text:
		c.setBytes(c.take(c.long()), n)
	case fixed:
		if b := c.take(int64(n.size)); n.logical.Meaning == datum.UUID && len(b) == 16 {
			s.SetUUID(b)
		} else {
			c.setBytes(b, n)
		}
	case boolean:
		if b := c.take(1); b != nil && b[0] <= 1 {
			s.Kind, s.Int = datum.Bool, int64(b[0])
		} else {
			c.fail(errors.New("invalid Avro: a boolean is missing, or neither 0 nor 1"))
		}
	case float:
		if b := c.take(4); b != nil {
			s.Kind, s.Float = datum.Float32, float64(math.Float32frombits(binary.LittleEndian.Uint32(b)))
		}
	case double:
		if b := c.take(8); b != nil {
			s.Kind, s.Float = datum.Float64, math.Float64frombits(binary.LittleEndian.Uint64(b))
		}
	case enum:
		if i := c.index(len(n.symbols), "enum"); i >= 0 {
			s.Kind, s.Int, s.Bytes = datum.Labelled, int64(i), n.symbols[i]
		}
	case bigDecimal:
		inner := cursor{rest: c.take(c.long())}
		unscaled := inner.take(inner.long())
		c.setDecimal(unscaled, inner.long())
	case record: // Debezium's decimal with a scale of its own
		scale := c.long()
		c.setDecimal(c.take(c.long()), scale)
	default:
	}
	return s
}

func (c *cursor) setBytes(b []byte, n *node) {
	switch {
	case n.logical.Meaning == datum.Decimal:
		c.setDecimal(b, int64(n.logical.Scale))
	case n.isBinary:
		c.scalar.Kind, c.scalar.Bytes = datum.Binary, b
	default:
		c.scalar.Kind, c.scalar.Bytes = datum.Text, b
	}
}

func (c *cursor) setDecimal(unscaled []byte, scale int64) {
	if err := c.scalar.SetDecimal(unscaled, scale); err != nil {
		c.fail(err)
	}
}

// append adds any value to a tree.
func (c *cursor) append(tree *datum.Tree, n *node, depth int) {
	n = c.choose(n)
	switch {
	case n.kind == integer && n.logical.Meaning == datum.Plain:
		tree.AddWord(datum.Int, n.width, uint64(c.long()))
	case n.logical.MayHaveAlias():
		c.appendAliased(tree, n, depth)
	case n.kind == text && !n.isBinary && n.logical.Meaning != datum.Decimal:
		tree.AddText(datum.Text, c.span(c.take(c.long())))
	case n.kind == null:
		tree.AddWord(datum.Null, 0, 0)
	case n.scalar():
		tree.Add(c.read(n))
	case n.kind == record:
		c.appendRecord(tree, n, depth)
	default:
		c.appendItems(tree, n, depth)
	}
}

// appendAliased adds a single value or a record, with the second reading that its meaning gives it.
func (c *cursor) appendAliased(tree *datum.Tree, n *node, depth int) {
	if n.scalar() {
		s := c.read(n)
		alias := c.interpreter.Scalar(s, n.logical)
		tree.AddAliased(s, alias)
		return
	}

	object := tree.Next()
	c.appendRecord(tree, n, depth)
	tree.SetAlias(object, c.interpreter.Record(tree, object, n.logical))
}

// hold has a tree keep the rest of the message, of which its strings will be parts.
func (c *cursor) hold(tree *datum.Tree) { c.heldEnd = tree.Hold(c.rest).To }

// span is the place in the tree of what has just been taken.
func (c *cursor) span(taken []byte) datum.Span {
	end := c.heldEnd - len(c.rest)
	return datum.Span{From: end - len(taken), To: end}
}

func (c *cursor) appendRecord(tree *datum.Tree, n *node, depth int) {
	if err := tree.Check(depth); err != nil {
		c.fail(err)
	}
	object := tree.OpenRecord(&n.names)
	for i := 0; i < len(n.inner) && c.err == nil; i++ {
		tree.SetField(i)
		c.append(tree, n.inner[i], depth+1)
	}
	tree.Close(object)
}

// appendItems adds an array or a map.
func (c *cursor) appendItems(tree *datum.Tree, n *node, depth int) {
	var items datum.Node
	if n.kind == dictionary {
		items = tree.OpenMap()
	} else {
		items = tree.Open(datum.Array)
	}

	for count := c.block(); count > 0 && c.err == nil; {
		if err := tree.Check(depth); err != nil {
			c.fail(err)
		}
		if n.kind == dictionary {
			tree.SetKey(c.span(c.take(c.long())))
		}
		c.append(tree, n.inner[0], depth+1)
		count--
		if count == 0 {
			count = c.block()
		}
	}
	tree.Close(items)
}

// skip passes over any value.
func (c *cursor) skip(n *node, depth int) {
	n = c.choose(n)
	if n.scalar() {
		c.read(n)
		return
	}

	c.items++
	if depth >= datum.MaxDepth || c.items > maxItems {
		c.fail(fmt.Errorf("values are nested deeper than the limit of %d, or are more than %d", datum.MaxDepth, maxItems))
	}

	if n.kind == record {
		for i := 0; i < len(n.inner) && c.err == nil; i++ {
			c.skip(n.inner[i], depth+1)
		}
		return
	}
	for count := c.block(); count > 0 && c.err == nil; {
		if n.kind == dictionary {
			c.take(c.long())
		}
		c.skip(n.inner[0], depth+1)
		count--
		if count == 0 {
			count = c.block()
		}
	}
}
