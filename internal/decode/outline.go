package decode

import (
	"fmt"
	"slices"
	"strings"

	"chsink/internal/spelling"
)

// keysSuffix ends the name of a column that lists the keys of the map whose name it starts with.
const keysSuffix = "Keys"

// Outline describes a format that has the same fields in every message, and that brings its own
// levels, as unnest would make them. No two levels have a field of one name.
type Outline struct {
	// Levels has the names of the outermost parent's fields first, and those of the element last.
	Levels [][]string
	// Maps names the fields, at any depth, whose keys are data and often have dots.
	Maps []string
}

// levelOf finds a field in any letter case, or returns -1.
func (o *Outline) levelOf(name string) int {
	return slices.IndexFunc(o.Levels, func(names []string) bool { return containsFold(names, name) })
}

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

// Check says why a path can lead to no value. One that starts at the message's key may lead anywhere.
func (o *Outline) Check(path Path) error {
	if path.StartsAtKey() || o.levelOf(path.firstName()) >= 0 {
		return nil
	}

	names := slices.Concat(o.Levels...)
	for _, name := range names {
		if spelling.IsSlip(strings.ToLower(path.firstName()), strings.ToLower(name)) {
			return fmt.Errorf("there is no field %q; did you mean %s?", path.firstName(), name)
		}
	}
	maps := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !slices.Contains(o.Maps, name) })
	return fmt.Errorf("there is no field %q; an attribute lies within %s; the fields are %s",
		path.firstName(), strings.Join(maps, " or "), strings.Join(names, ", "))
}

// checkFitsOutline refuses a table that would get nothing of a record.
func (p *Plan) checkFitsOutline() error {
	outline := p.options.Outline
	takesField := func(c Column) bool { return len(c.accesses) > 0 }
	if outline == nil || slices.ContainsFunc(p.Columns, takesField) {
		return nil
	}
	return fmt.Errorf("no column of %s is named like a field; the fields are %s", p.Table.Name, strings.Join(slices.Concat(outline.Levels...), ", "))
}

// mapListedBy returns the map whose keys a column of that name takes, or "".
func (o *Outline) mapListedBy(column string) string {
	name, listsKeys := strings.CutSuffix(column, keysSuffix)
	if !listsKeys || o.levelOf(name) < 0 || !containsFold(o.Maps, name) {
		return ""
	}
	return name
}

// accessesOf lists the places for some paths. As a record may have anything within a map, a value of
// another shape than the path expects counts as missing.
func (o *Outline) accessesOf(paths [][]string) (accesses []access) {
	for _, path := range paths {
		if Path(path).StartsAtKey() {
			accesses = append(accesses, access{level: keyLevel, steps: withIndexes(path)[1:]})
			continue
		}

		level := o.levelOf(Path(path).firstName())
		if level < 0 {
			continue
		}
		for _, spelt := range o.spellings(path) {
			accesses = append(accesses, access{level: level, steps: withIndexes(spelt), lenient: true})
		}
	}
	return accesses
}

// spellings lists what a path through a map can mean. Its next steps may be one key with dots, the longest first.
func (o *Outline) spellings(path []string) (all [][]string) {
	isMap := func(name string) bool { return containsFold(o.Maps, name) }
	start := slices.IndexFunc(path, isMap) + 1
	if start == 0 || start == len(path) {
		return [][]string{path}
	}

	for end := len(path); end > start; end-- {
		key := strings.Join(path[start:end], ".")
		all = append(all, slices.Concat(path[:start], []string{key}, path[end:]))
	}
	return all
}
