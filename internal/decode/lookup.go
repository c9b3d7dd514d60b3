package decode

import (
	"bytes"

	"chsink/internal/datum"
	"chsink/internal/shortmap"
)

// maxRecords is how many kinds of record an object remembers the fields of.
const maxRecords = 64

// choice is the field that a key stands for, or none.
type choice struct {
	field   *field
	inexact bool
}

// match finds o's fields among the members of an object. It returns the number of unknown ones,
// which it also notes in the ledger if counts is set.
func (f *filler) match(o *object, n datum.Node, counts bool) (unknown int) {
	tree := f.tree
	o.begin()
	declared := o.choicesFor(tree.Names(n), &f.folded)

	for member, end := n+1, tree.End(n); member < end; member = tree.End(member) {
		var c choice
		if at := tree.Field(member); at >= 0 {
			c = declared[at]
		} else {
			c = o.choose(tree.Key(n, member), &f.folded)
		}

		loser := member
		switch known := c.field; {
		case known == nil || known.doubtful && !known.takes(tree.Kind(member)):
		case !o.has(known):
			known.pass, known.node, known.inexact = o.pass, member, c.inexact
			o.located = append(o.located, known)
			continue
		case bytes.Equal(tree.Key(n, known.node), tree.Key(n, member)):
			known.node = member
			continue
		case known.inexact:
			loser, known.node, known.inexact = known.node, member, c.inexact
		}

		if !tree.IsHidden(loser) {
			unknown++
			if counts {
				f.noteUnknown(o.path, tree.Key(n, loser))
			}
		}
	}
	return unknown
}

// takes reports whether a doubtful field has any use for a value of that kind.
func (f *field) takes(kind datum.Kind) bool { return len(f.passing) > 0 && kind >= datum.Array }

// choose looks a name up exactly, and then in any letter case.
func (o *object) choose(name []byte, scratch *[]byte) choice {
	if len(name) > shortmap.MaxLength {
		if f := o.exact[string(name)]; f != nil {
			return choice{field: f}
		}
	} else if i := o.short.Get(shortmap.KeyOf(name)); i != 0 {
		return choice{field: o.fields[i-1]}
	}

	*scratch = appendFolded((*scratch)[:0], name)
	return choice{field: o.folded[string(*scratch)], inexact: true}
}

// choicesFor has the choice for each of a record's names, which may be nil.
func (o *object) choicesFor(names *datum.Names, scratch *[]byte) []choice {
	if names == o.lastNames {
		return o.lastChoices
	}
	if names == nil {
		return nil
	}

	choices, isKnown := o.records[names]
	if !isKnown {
		for _, name := range names.List {
			choices = append(choices, o.choose([]byte(name), scratch))
		}
		if o.records == nil || len(o.records) >= maxRecords {
			o.records = map[*datum.Names][]choice{}
		}
		o.records[names] = choices
	}
	o.lastNames, o.lastChoices = names, choices
	return choices
}
