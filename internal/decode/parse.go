package decode

import (
	"bytes"
	"errors"

	"chsink/internal/datum"
)

// treeParser adds JSON to a tree. The tree holds one copy of the text, and values are parts of that.
type treeParser struct {
	*reader
	tree *datum.Tree
	// shift turns a position in the reader's text into one in the tree's.
	shift int
}

// parse adds the value at pos to a tree.
func (r *reader) parse(tree *datum.Tree, pos, depth int) (_ datum.Node, end int, err error) {
	end, err = r.skip(pos, depth)
	if err != nil {
		return datum.None, 0, err
	}
	n, _, err := r.parseWithin(tree, pos, end, depth)
	return n, end, err
}

// parseWithin is parse for a value that is known to end no later than limit.
func (r *reader) parseWithin(tree *datum.Tree, pos, limit, depth int) (_ datum.Node, end int, err error) {
	p := treeParser{reader: r, tree: tree, shift: tree.Hold(r.buf[pos:limit]).From - pos}
	n := tree.Next()
	end, err = p.value(pos, depth)
	return n, end, err
}

// parseWhole adds text that holds exactly one value.
func (r *reader) parseWhole(tree *datum.Tree, text []byte) (datum.Node, error) {
	r.start(text)
	n, end, err := r.parseWithin(tree, r.space(0), len(text), 0)
	if err != nil {
		return datum.None, err
	}
	return n, r.expectEnd(end)
}

func (p *treeParser) span(from, to int) datum.Span {
	return datum.Span{From: from + p.shift, To: to + p.shift}
}

func (p *treeParser) value(pos, depth int) (end int, err error) {
	switch c := p.at(pos); c {
	case '"':
		var text datum.Span
		text, end, err = p.string(pos)
		p.tree.AddText(datum.Text, text)
	case '{', '[':
		end, err = p.container(pos, depth)
	case 't':
		p.tree.AddWord(datum.Bool, 0, 1)
		end, err = p.literal(pos, "true")
	case 'f':
		p.tree.AddWord(datum.Bool, 0, 0)
		end, err = p.literal(pos, "false")
	case 'n':
		p.tree.AddWord(datum.Null, 0, 0)
		end, err = p.literal(pos, "null")
	default:
		end, err = p.number(pos)
		p.tree.AddText(datum.Number, p.span(pos, max(end, pos)))
	}
	return end, err
}

// string reads the string whose opening quote is at pos.
func (p *treeParser) string(pos int) (text datum.Span, end int, err error) {
	if end := p.marks.next(pos + 1); p.at(end) == '"' {
		return p.span(pos+1, end), end + 1, nil
	}

	mark := len(p.scratch)
	decoded, end, err := p.text(pos, &p.scratch)
	p.scratch = p.scratch[:mark]
	return p.tree.Hold(decoded), end, err
}

func (p *treeParser) container(start, depth int) (int, error) {
	kind, closer := datum.Array, byte(']')
	if p.buf[start] == '{' {
		kind, closer = datum.Object, '}'
	}
	n := p.tree.Open(kind)

	pos, done, err := p.open(start, depth)
	for ; !done; pos, done, err = p.step(pos, closer) {
		if kind == datum.Object {
			pos, err = p.memberKey(pos)
		}
		if err == nil {
			err = p.tree.Check(0)
		}
		if err == nil {
			pos, err = p.value(pos, depth+1)
		}
		if err != nil {
			break
		}
	}
	p.tree.CloseSpelt(n, p.span(start, max(pos, start)))
	return pos, err
}

// memberKey names the tree's next value after the key at pos, and returns the position of that value.
func (p *treeParser) memberKey(pos int) (int, error) {
	if p.at(pos) != '"' {
		return 0, p.expected("a quoted field name", pos)
	}
	name, pos, err := p.string(pos)
	if err != nil {
		return 0, err
	}
	p.tree.SetKey(name)

	pos = p.space(pos)
	if p.at(pos) != ':' {
		return 0, p.expected("a colon", pos)
	}
	return p.space(pos + 1), nil
}

// opener looks into values. It serves one goroutine.
type opener struct {
	json   reader
	scalar datum.Scalar
	parts  datum.Names // of a time or a duration
}

var errNoContainer = errors.New("the value holds no array or object")

// open returns the array or object that a value is or holds: JSON in text, or the two parts of a
// time or a duration. Its error is errNoContainer for a value that does not look like one.
func (o *opener) open(tree *datum.Tree, n datum.Node) (datum.Node, error) {
	kind := tree.Kind(n)
	if kind >= datum.Array {
		return n, nil
	}
	if known := tree.Expansion(n); known != datum.None {
		return known, nil
	}

	var inner datum.Node
	switch kind {
	case datum.Text, datum.Binary:
		text := bytes.TrimLeft(bytes.TrimPrefix(tree.Bytes(n), []byte("\ufeff")), " \t\r\n")
		if len(text) == 0 || text[0] != '{' && text[0] != '[' {
			return datum.None, errNoContainer
		}

		mark := tree.Mark()
		var err error
		if inner, err = o.json.parseWhole(tree, text); err != nil {
			tree.Rewind(mark)
			return datum.None, err
		}
	case datum.Instant, datum.Duration:
		inner = o.openTime(tree, n)
	default:
		return datum.None, errNoContainer
	}
	tree.SetExpansion(n, inner)
	return inner, nil
}

func (o *opener) openTime(tree *datum.Tree, n datum.Node) datum.Node {
	if o.parts.List == nil {
		o.parts.List = []string{"seconds", "nanos"}
	}
	s := &o.scalar
	tree.Read(n, s)
	seconds := s.Int
	if s.Kind == datum.Instant {
		seconds = s.Time.Unix()
	}

	record := tree.OpenRecord(&o.parts)
	tree.SetField(0)
	tree.AddWord(datum.Int, 8, uint64(seconds))
	tree.SetField(1)
	tree.AddWord(datum.Int, 4, uint64(s.Nanos))
	tree.Close(record)
	return record
}
