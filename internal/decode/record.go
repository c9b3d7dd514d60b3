package decode

import (
	"errors"
	"fmt"
	"math/bits"
	"strings"

	"chsink/internal/column"
	"chsink/internal/datum"
)

// Binding says how a field at the top of a record reaches the table, for the formats
// that know their names beforehand.
type Binding struct {
	Name string
	// Builder is set if the field goes to one column, and nowhere else. Its column is Column.
	Builder *column.Builder
	Column  int
	// Skip says that nothing needs the field's value, and Unknown that it is to be counted.
	// If there is neither Skip nor a Builder, the value must be given to EndRecord.
	Skip, Unknown bool
}

// Bind finds the way to the table for each name, by the rules that hold for the keys of JSON.
func (r *Rows) Bind(names []string) []Binding {
	bindings := make([]Binding, len(names))
	rivals := map[*field][]int{} // the names that stand for each field
	for i, name := range names {
		bindings[i] = Binding{Name: name, Unknown: true, Skip: !r.plan.WatchesUnknown()}
		if f := r.levels.root().choose([]byte(name), &r.json.folded).field; f != nil {
			bindings[i] = Binding{Name: name}
			rivals[f] = append(rivals[f], i)
		}
	}

	// Several spellings of one name all go to EndRecord, which chooses among those that a record has.
	for f, own := range rivals {
		if len(own) == 1 && f.target != nil {
			bindings[own[0]].Builder = f.target.b
			bindings[own[0]].Column = f.target.column.index
		}
	}
	return bindings
}

// Plan is the plan that the rows follow.
func (r *Rows) Plan() *Plan { return r.plan }

// Tree is where a record's nested values are put before they are read.
func (r *Rows) Tree() *datum.Tree { return r.fill.tree }

// Spent is what the current message has been charged so far.
func (r *Rows) Spent() int { return r.ledger.allowed - r.ledger.left }

// Spend charges a message for that many bytes of values.
func (r *Rows) Spend(size int) error { return r.ledger.spend(size) }

// Complete gives an element its default if the last value has counted as missing, unless the plan is strict.
func (r *Rows) Complete(elem *column.Builder, row int) error { return r.ledger.complete(elem, row) }

// NoteUnknown counts a field that a format has skipped.
func (r *Rows) NoteUnknown(name string) {
	r.ledger.unknown++
	if r.ledger.sampling {
		r.ledger.sample(name, nil)
	}
}

// NoteUnnamed counts fields that have only a number, as the record's schema lacks them.
func (r *Rows) NoteUnnamed(count int) error {
	r.ledger.unknown += count
	if count > 0 && r.plan.RefusesUnknown() {
		return errors.New("the message has a field that its schema does not name, and unknown_fields is dead_letter")
	}
	return nil
}

// BeginRecord empties the tree for a record that EndRecord will finish.
func (r *Rows) BeginRecord() { r.beginRecord() }

func (r *Rows) beginRecord() {
	r.fill.tree.Rewind(datum.Mark{})
	r.follower.epoch++
	r.levels.all[0].top.node = datum.None
}

// EndRecord finishes a row with the fields of an object in the tree, which may be None. matched
// says that a field has been appended to its Builder already.
func (r *Rows) EndRecord(rest datum.Node, matched bool) error {
	before := r.ledger.tally
	if rest == datum.None && r.levels.key == nil {
		return r.finishRow(before, matched)
	}

	r.follower.enter(r.levels.all[0], rest)
	found, err := r.fillColumns()
	if err != nil {
		return err
	}
	return r.finishRow(before, matched || found)
}

// FromScope makes a row of a record or an element that is whole in the tree.
func (r *Rows) FromScope(scope *Scope) error {
	if scope.record != r.lastRecord {
		r.lastRecord = scope.record
		r.follower.epoch++
	}
	r.Index = scope.Index

	if scope.entries != nil {
		return r.fromOutline(scope)
	}

	before := r.ledger.tally
	for i, n := range scope.Levels {
		r.follower.enter(r.levels.all[i], n)
	}
	found, err := r.fillColumns()
	if err != nil {
		return err
	}
	return r.finishRow(before, found && r.elementFits())
}

// elementFits reports whether the row has anything of its element, or that has nothing to give.
func (r *Rows) elementFits() bool {
	last := r.levels.all[len(r.levels.all)-1]
	if len(r.levels.all) == 1 || len(last.top.ending) > 0 || len(last.top.child.located) > 0 {
		return true
	}
	kind := r.fill.tree.Kind(last.top.node)
	return last.unknown == 0 && (kind == datum.Object || kind == datum.Null)
}

// fillColumns gives each column its value from the levels. It reports whether any has found one.
func (r *Rows) fillColumns() (matched bool, err error) {
	l := r.levels
	clear(l.wanted)
	for _, own := range l.all {
		l.wanted.join(own.wanted)
	}
	if err := r.enterKey(); err != nil {
		return false, err
	}

	for word, set := range l.wanted {
		for ; set != 0; set &= set - 1 {
			c := &l.columns[64*word+bits.TrailingZeros64(set)]
			if c.direct != nil && c.column.has(r.count) && !l.root().has(c.direct) {
				continue // it has its own field, and needs no guessed path
			}

			c.open(r.count)
			found, err := r.follower.fillColumn(c)
			if err != nil {
				return false, &Error{c.name, err}
			}
			matched = matched || found && !c.takesKey
		}
	}
	return matched, nil
}

// enterKey reads the message's key, if a column takes something of it and that is not done.
func (r *Rows) enterKey() error {
	key := r.levels.key
	if key == nil {
		return nil
	}

	if key.visit.epoch != r.follower.epoch {
		n, err := r.readKey(len(key.top.passing) > 0)
		if err != nil {
			return fmt.Errorf("the message's key: %w", err)
		}
		r.follower.enter(key, n)
	}
	r.levels.wanted.join(key.wanted)
	return nil
}

// readKey adds the key to the tree. One that is no JSON is text, unless a column needs a field of it.
func (r *Rows) readKey(needsFields bool) (datum.Node, error) {
	tree, text := r.fill.tree, r.message.Key
	if len(text) == 0 {
		return datum.None, nil
	}
	if r.FramedKey != nil {
		n, unframed, err := r.FramedKey(r.message, tree)
		if n != datum.None || err != nil {
			return n, err
		}
		text = unframed
	}

	mark := tree.Mark()
	n, err := r.fill.opener.json.parseWhole(tree, text)
	if err == nil && needsFields && tree.Kind(n) < datum.Array && !isNothing(tree, n) && r.follower.objectIn(n) == datum.None {
		return datum.None, fmt.Errorf("it is %s, which has no fields", describeKind(tree.Kind(n)))
	}
	if err == nil || needsFields {
		return n, err
	}

	tree.Rewind(mark)
	tree.AddText(datum.Text, tree.Hold(text))
	return tree.Next() - 1, nil
}

// finishRow deals with the unknown fields, and ends the row. before is the tally at its start.
func (r *Rows) finishRow(before tally, matched bool) error {
	if r.mayHaveLeftovers(before) {
		used, err := r.leftovers(before)
		if err != nil {
			return err
		}
		matched = matched || used
	}

	if !matched && r.levels.takesFields {
		return r.nothingMatches()
	}
	return r.EndRow()
}

// ErrNothingMatches is in the error for a record that is not meant for the table.
var ErrNothingMatches = errors.New("no field matches a column")

func (r *Rows) nothingMatches() error {
	var names []string
	for _, c := range r.plan.Columns {
		if len(c.Paths) > 0 && len(names) < 5 {
			names = append(names, strings.Join(c.Paths[0], "."))
		}
	}
	err := fmt.Errorf("%w of %s, which takes fields such as %s", ErrNothingMatches, r.plan.Table.Name, strings.Join(names, ", "))

	unnest, element := r.plan.options.Unnest, r.levels.all[len(r.levels.all)-1].top.node
	if len(unnest) > 0 && r.follower.objectIn(element) == datum.None {
		return fmt.Errorf("%w; an element that is a single value goes to the column %s", err, unnest[len(unnest)-1])
	}
	return err
}
