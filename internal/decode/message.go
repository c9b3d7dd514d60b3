package decode

import (
	"bytes"
	"errors"
	"fmt"
	"math/bits"
)

// JSON appends the rows of the current message, for a plan that does not need whole records.
// After an error the caller rolls back.
func (r *Rows) JSON(message []byte) error { return r.json.eachObject(message, r.jsonRow) }

// eachObject has read take each object of a message: one, an array of them, or several
// of either in a row.
func (r *reader) eachObject(message []byte, read func(pos, depth int) (int, error)) (err error) {
	r.start(message)
	pos, count, depth := 0, 0, 0
	if bytes.HasPrefix(message, []byte("\ufeff")) {
		pos = len("\ufeff")
	}

	for pos = r.space(pos); err == nil && (pos < len(message) || depth > 0); pos = r.space(pos) {
		var done bool
		switch c := r.at(pos); {
		case c == '[' && depth == 0:
			pos, done, err = r.open(pos, 0)
			depth = 1
		case c != '{':
			if _, err = r.skip(pos, depth); err == nil {
				err = fmt.Errorf("a row must be a JSON object, but this is %s", r.describe(pos))
			}
		default:
			if pos, err = read(pos, depth); err != nil {
				break
			}
			count++
			if depth > 0 {
				pos, done, err = r.step(pos, ']')
			}
		}
		if done {
			depth = 0
		}
	}

	if err != nil {
		return explain(message, count, err)
	}
	if count == 0 {
		return errors.New("the message holds no JSON object")
	}
	return nil
}

// IsUTF16 reports whether a text starts with that encoding's byte order mark.
func IsUTF16(text []byte) bool {
	return bytes.HasPrefix(text, []byte{0xFF, 0xFE}) || bytes.HasPrefix(text, []byte{0xFE, 0xFF})
}

// explain adds what helps to find the cause in a message, after that many good objects.
func explain(message []byte, good int, err error) error {
	switch {
	case IsUTF16(message):
		return errors.New("the message is UTF-16 text; JSON must be sent as UTF-8")
	case len(message) > 5 && message[0] == 0:
		return errors.New("the message starts with a zero byte, as those framed by a schema registry do; for those, set the source's schema_registry")
	case good == 0:
		return err
	}
	return Within(fmt.Sprintf("object %d of the message", good+1), err)
}

// Within adds a place to an error, and keeps its column.
func Within(place string, err error) error {
	failure := &Error{Err: err}
	errors.As(err, &failure)
	return &Error{failure.Column, fmt.Errorf("%s: %w", place, failure.Err)}
}

// jsonRow makes a row of the object at pos.
func (r *Rows) jsonRow(pos, depth int) (int, error) {
	s, root, before := &r.json, r.levels.root(), r.ledger.tally
	r.beginRecord()
	r.Index++
	end, err := s.object(root, pos, depth, r.count)
	if err != nil {
		return 0, s.preferSyntax(pos, depth, err)
	}

	if r.gate != nil {
		passes, err := r.passesGate(pos, depth)
		if !passes {
			r.dropRow(before)
			return end, err
		}
	}

	matched := root.read > 0
	if len(root.located) > 0 || r.levels.key != nil {
		found, err := r.readLocated(depth + 1)
		if err != nil {
			return 0, s.preferSyntax(pos, depth, err)
		}
		matched = matched || found
	}

	if r.mayHaveLeftovers(before) {
		if r.levels.all[0].top.node, _, err = s.parseWithin(r.fill.tree, pos, end, depth); err != nil {
			return 0, err
		}
	}
	return end, r.finishRow(before, matched)
}

// readLocated reads the values that matching a row's object has only located, in the order of
// their columns. It reports whether any column has found its field.
func (r *Rows) readLocated(depth int) (matched bool, err error) {
	s, l := &r.json, r.levels
	root := l.root()
	for _, f := range root.located {
		if f.target != nil {
			continue
		}
		if f.node, _, err = s.parseWithin(r.fill.tree, f.pos, f.end, depth); err != nil {
			return false, err
		}
	}

	clear(l.wanted)
	r.follower.want(l.wanted, root)
	if err := r.enterKey(); err != nil {
		return false, err
	}

	for word, set := range l.wanted {
		for ; set != 0; set &= set - 1 {
			c := &l.columns[64*word+bits.TrailingZeros64(set)]
			c.open(r.count)

			found := c.direct != nil
			if found {
				err = s.field(c.target, c.direct, depth)
			} else {
				found, err = r.follower.fillColumn(c)
			}
			if err != nil {
				return false, &Error{c.name, err}
			}
			matched = matched || found && !c.takesKey
		}
	}
	return matched, nil
}
