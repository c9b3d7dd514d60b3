package decode

import (
	"bytes"

	"chsink/internal/datum"
)

// Walker takes JSON apart without storing it. What it passes to a function is checked,
// and valid during that call, in which the same Walker must not be used. It serves
// one goroutine.
type Walker struct {
	json reader
}

// Objects visits the objects of a message: one, an array of them, or several in a row.
func (w *Walker) Objects(message []byte, visit func(object []byte) error) error {
	s := &w.json
	return s.eachObject(message, func(pos, depth int) (int, error) {
		end, err := s.skip(pos, depth)
		if err != nil {
			return 0, err
		}
		return end, visit(s.buf[pos:end])
	})
}

// Records adds each object of a message to an empty tree in turn, and visits it.
func (w *Walker) Records(message []byte, tree *datum.Tree, visit func(datum.Node) error) error {
	s := &w.json
	tree.Rewind(datum.Mark{})
	p := treeParser{reader: s, tree: tree, shift: tree.Hold(message).From}
	empty := tree.Mark()

	return s.eachObject(message, func(pos, depth int) (int, error) {
		tree.Rewind(empty)
		record := tree.Next()
		end, err := p.value(pos, depth)
		if err != nil {
			return 0, err
		}
		return end, visit(record)
	})
}

// Append adds text that holds exactly one value to a tree.
func (w *Walker) Append(tree *datum.Tree, text []byte) (datum.Node, error) {
	return w.json.parseWhole(tree, text)
}

// Members visits the members of an object. Of several with one name it visits only the last.
func (w *Walker) Members(object []byte, visit func(name, value []byte) error) error {
	return w.eachMember(object, func(m member) error { return visit(m.name, object[m.pos:m.end]) })
}

func (w *Walker) eachMember(object []byte, visit func(member) error) error {
	s := &w.json
	s.start(object)
	if s.at(0) != '{' {
		return s.expected("an object", 0)
	}

	end, err := s.eachMember(0, 0, visit)
	if err == nil && end < len(object) {
		return s.expected("the end", end)
	}
	return err
}

// Elements visits the elements of an array.
func (w *Walker) Elements(array []byte, visit func(value []byte) error) error {
	s := &w.json
	s.start(array)
	if s.at(0) != '[' {
		return s.expected("an array", 0)
	}

	pos, done, err := s.open(0, 0)
	for ; !done; pos, done, err = s.step(pos, ']') {
		start := pos
		if pos, err = s.skip(pos, 1); err != nil {
			break
		}
		if err = visit(array[start:pos]); err != nil {
			break
		}
	}
	return err
}

// Text is the content of a checked string, and nil for any other value. It is valid
// until the Walker is next used.
func (w *Walker) Text(value []byte) []byte {
	if len(value) == 0 || value[0] != '"' {
		return nil
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1]
	}
	w.json.start(value)
	text, _, _ := w.json.text(0, &w.json.scratch)
	return text
}
