// Package csv reads lines of separated values.
package csv

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"chsink/internal/column"
	"chsink/internal/datum"
	"chsink/internal/decode"
	"chsink/internal/format"
	"chsink/source"
)

// Reader takes each line of a message for a record. It is also the current record.
// It serves one goroutine.
type Reader struct {
	splitter
	cfg     Dialect
	names   *datum.Names
	number  []byte // a number whose decimal comma has become a point
	walker  decode.Walker
	literal literalParser
}

// NewReader makes a reader. With escapes it reads \t, \n and the like. names are those of the
// fields, unless the dialect lists them or a header does.
func NewReader(cfg Dialect, escapes bool, names []string) *Reader {
	if len(cfg.Fields) > 0 {
		names = cfg.Fields
	}

	r := &Reader{
		splitter: splitter{delimiter: cfg.Delimiter[0], escapes: escapes, nullText: cfg.NullText, trims: cfg.Trim},
		cfg:      cfg,
		names:    &datum.Names{List: names},
	}
	if cfg.Quote != "" {
		r.quote = cfg.Quote[0]
	}
	return r
}

// Each visits the lines.
func (r *Reader) Each(m *source.Message, visit func(format.Record) error) error {
	if decode.IsUTF16(m.Value) {
		return errors.New("the message is UTF-16 text; it must be sent as UTF-8")
	}

	r.rest = bytes.TrimPrefix(m.Value, []byte("\ufeff"))
	if hint, ok := bytes.CutPrefix(r.rest, []byte("sep=")); ok && len(hint) > 1 && hint[0] == r.delimiter && r.endsCell(hint[1]) {
		r.rest = hint[1:] // a spreadsheet's note
	}

	for lines := 0; ; lines++ {
		start := r.rest
		found, err := r.next()
		switch {
		case err != nil:
		case !found && lines == 1 && r.cfg.Header:
			return errors.New("the message has only one line, which csv.header takes for the names; if not every message has those, set csv.fields instead")
		case !found:
			return nil
		case r.blank():
			lines--
		case lines == 0 && r.cfg.Header && len(r.cfg.Fields) == 0:
			r.readHeader()
		case lines == 0 && r.cfg.Header || r.isHeader(): // passed over
		case len(r.cells) != len(r.names.List):
			err = r.wrongCount(start)
		default:
			err = visit(r)
			if err != nil && r.cfg.Header && errors.Is(err, decode.ErrNothingMatches) {
				err = fmt.Errorf("%w; the first line must be the header, with no title above it", err)
			}
		}
		if err == nil {
			continue
		}

		before := m.Value[:len(m.Value)-len(bytes.TrimLeft(start, "\r\n"))]
		if line := bytes.Count(before, []byte("\n")) + 1; line > 1 {
			return decode.Within(fmt.Sprintf("line %d", line), err)
		}
		return err
	}
}

// blank reports whether the line has only delimiters and spaces. Spreadsheets leave such lines.
func (r *Reader) blank() bool {
	return !slices.ContainsFunc(r.cells, func(c cell) bool { return c.quoted || len(bytes.TrimSpace(c.text)) > 0 })
}

// isHeader reports whether the line repeats the names of the fields.
func (r *Reader) isHeader() bool {
	return len(r.cells) > 1 && slices.EqualFunc(r.cells, r.names.List, func(c cell, name string) bool {
		return len(c.text) >= len(name) && strings.EqualFold(string(bytes.TrimSpace(c.text)), name)
	})
}

// readHeader takes the names from the line. If they are those of the last header, it keeps
// that list, and so its bindings.
func (r *Reader) readHeader() {
	if slices.EqualFunc(r.cells, r.names.List, func(c cell, name string) bool { return string(bytes.TrimSpace(c.text)) == name }) {
		return
	}
	r.names = &datum.Names{}
	for _, c := range r.cells {
		r.names.List = append(r.names.List, string(bytes.TrimSpace(c.text)))
	}
}

// wrongCount makes the error for a line with too few or too many fields, and guesses the cause.
func (r *Reader) wrongCount(line []byte) error {
	line = line[:len(line)-len(r.rest)]
	err := fmt.Errorf("the line has %d field(s), but there are %d: %.200s", len(r.cells), len(r.names.List), strings.Join(r.names.List, ", "))

	for _, other := range []byte(",;\t|") {
		inHeader := len(r.names.List) == 1 && strings.IndexByte(r.names.List[0], other) >= 0
		if other != r.delimiter && (inHeader || bytes.Count(line, []byte{other}) >= max(len(r.names.List)-1, 1)) {
			return fmt.Errorf("%w; is csv.delimiter %q?", err, other)
		}
	}
	if r.cfg.Header && len(r.cfg.Fields) == 0 {
		return fmt.Errorf("%w; the first line must be the header", err)
	}
	return err
}

// Fill gives the cells to a row.
func (r *Reader) Fill(row *format.Row) error {
	bindings := row.Bindings(r.names)
	if len(bindings) == 1 && bindings[0].Unknown && strings.ContainsAny(bindings[0].Name, ",;\t|") {
		return fmt.Errorf("the header is the one field %.200q; check csv.delimiter", bindings[0].Name)
	}

	for i := range bindings {
		switch b, c := &bindings[i], r.cells[i]; {
		case row.Skips(b):
		case format.TakesList(b) && !c.null && bytes.HasPrefix(c.text, []byte("[")) && row.PutJSON(b, c.text) == nil:
		case b.Builder == nil || !b.Builder.Type.Scalar():
			if b.Builder == nil || !r.appendNested(row, b, c) {
				r.appendCell(row.Member(b), c)
			}
		case c.null:
			row.Direct(b).Null()
		default:
			if err := r.put(row.Direct(b), c.text); err != nil {
				return row.Blame(b, err)
			}
		}
	}
	return nil
}

// put appends a cell to a scalar column.
func (r *Reader) put(b *column.Builder, text []byte) error {
	numeric := b.Type.Kind.Numeric()
	if numeric && r.cfg.DecimalComma {
		var ok bool
		if text, ok = r.withPoint(text); !ok {
			return fmt.Errorf("%s has a point, which with csv.decimal_comma could mean thousands or a fraction", column.Excerpt(text))
		}
	}

	err := b.Text(text)
	if err != nil && numeric && bytes.IndexByte(text, ',') >= 0 {
		return fmt.Errorf("%w; if its comma stands for the point, set csv.decimal_comma", err)
	}
	return err
}

// withPoint turns 1.234,5 into 1234.5. It refuses points that no comma explains.
func (r *Reader) withPoint(text []byte) ([]byte, bool) {
	whole, fraction, hasComma := bytes.Cut(text, []byte(","))
	if !hasComma {
		return text, bytes.IndexByte(text, '.') < 0
	}

	r.number = r.number[:0]
	for i, c := range whole {
		if c != '.' {
			r.number = append(r.number, c)
		} else if (len(whole)-i)%4 != 0 {
			return text, false
		}
	}
	r.number = append(append(r.number, '.'), fraction...)
	return r.number, true
}

// appendCell adds a cell to a tree. It is text, unless it is a number or boolean without quotes.
func (r *Reader) appendCell(tree *datum.Tree, c cell) {
	text := c.text
	if r.cfg.DecimalComma && bytes.IndexByte(text, ',') > 0 && len(bytes.Trim(text, "-0123456789.,")) == 0 {
		text, _ = r.withPoint(text)
		c.quoted = false
	}

	switch {
	case c.null:
		tree.AddWord(datum.Null, 0, 0)
	case !c.quoted && isWord(text):
		_, _ = r.walker.Append(tree, text) // it is valid
	default:
		tree.AddText(datum.Text, tree.Hold(c.text))
	}
}

// isWord reports whether a text is a number or a boolean in JSON.
func isWord(text []byte) bool {
	if len(text) == 0 || text[len(text)-1] <= ' ' {
		return false
	}
	return (text[0] == '-' || text[0]-'0' <= 9 || text[0] == 't' || text[0] == 'f') && json.Valid(text)
}

// appendNested gives a row a cell that is JSON or a literal of ClickHouse, and reports whether it was one.
func (r *Reader) appendNested(row *format.Row, b *decode.Binding, c cell) bool {
	if !c.looksNested() {
		return false
	}
	tree := row.Member(b)
	mark := tree.Mark()
	if _, err := r.walker.Append(tree, c.text); err == nil {
		return true
	}
	tree.Rewind(mark)
	return r.appendLiteral(row.Member(b), c)
}

func (c cell) looksNested() bool { return len(c.text) > 0 && strings.IndexByte("[{(", c.text[0]) >= 0 }

// appendLiteral adds a cell that is a literal of ClickHouse, and reports whether it was one.
func (r *Reader) appendLiteral(tree *datum.Tree, c cell) bool {
	// The server escapes the strings of a literal once, and not again for the line.
	text := c.text
	if c.spelling > 0 {
		text = r.spellings[c.spelling-1]
	}

	mark := tree.Mark()
	if !r.literal.append(tree, text) {
		tree.Rewind(mark)
		return false
	}
	return true
}

// Append adds the line to a tree. No column's type is known there, so a literal stays text that can be opened.
func (r *Reader) Append(tree *datum.Tree) (datum.Node, error) {
	line := tree.OpenRecord(r.names)
	for i, c := range r.cells {
		tree.SetField(i)
		r.appendCell(tree, c)
	}
	tree.Close(line)

	for i, c := range r.cells {
		if literal := tree.Next(); c.looksNested() && r.appendLiteral(tree, c) {
			tree.SetExpansion(line+1+datum.Node(i), literal)
		}
	}
	return line, nil
}

// Fields is nil, as the fields have no types.
func (*Reader) Fields() []format.Field { return nil }
