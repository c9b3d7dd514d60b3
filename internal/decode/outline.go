package decode

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"chsink/internal/column"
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
	// Arrays has the members of each field that is an array of objects.
	Arrays map[string][]string
	// Labels has all the texts that some fields can be.
	Labels map[string][]string
	// Hexadecimal names the fields, at any depth, whose text must not be read as a decimal number.
	Hexadecimal []string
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
	isQuoted := func(step string) bool { return strings.Contains(step, `["`) || strings.Contains(step, "['") }
	switch {
	case path.StartsAtKey():
		return nil
	case slices.ContainsFunc(path, isQuoted):
		return errors.New("only a condition has keys in brackets; write a path with dots, like ResourceAttributes.service.name")
	case o.levelOf(path.firstName()) >= 0:
		return o.checkMember(path)
	}

	names := slices.Concat(o.Levels...)
	if meant, found := spelling.NearMiss(path.firstName(), names); found {
		return fmt.Errorf("there is no field %q; did you mean %s?", path.firstName(), meant)
	}
	maps := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !slices.Contains(o.Maps, name) })
	return fmt.Errorf("there is no field %q; an attribute lies within %s; the fields are %s",
		path.firstName(), strings.Join(maps, " or "), strings.Join(names, ", "))
}

// checkMember refuses a path into an array of objects that names none of their members.
func (o *Outline) checkMember(path Path) error {
	members := entryFor(o.Arrays, path.firstName())
	if len(path) == 1 || members == nil || containsFold(members, path[1:].firstName()) {
		return nil
	}
	return fmt.Errorf("an element of %s has no %q, but %s", path.firstName(), path[1], strings.Join(members, ", "))
}

// CheckLabel refuses a value that a field can never be equal to. isText tells a text from any other value.
func (o *Outline) CheckLabel(field, value string, isText bool) error {
	labels := entryFor(o.Labels, field)
	if labels == nil || isText && (value == "" || slices.Contains(labels, value)) {
		return nil
	}
	return fmt.Errorf("%s is never %s, but one of the texts %s", field, value, strings.Join(labels, ", "))
}

// entryFor finds a name in any letter case.
func entryFor(lists map[string][]string, name string) []string {
	for own, list := range lists {
		if strings.EqualFold(own, name) {
			return list
		}
	}
	return nil
}

// checkColumn refuses a type that would get no value or a wrong one from a path.
func (o *Outline) checkColumn(path Path, t *column.Type) error {
	isEveryElement := len(path) > 1 && entryFor(o.Arrays, path[0]) != nil
	if isEveryElement && t.Kind != column.Array {
		return fmt.Errorf("%s has a value for each element, so it needs an Array; for the first alone, write %s[0].%s", path, path[0], path[1:])
	}

	isID := len(path) <= 2 && containsFold(o.Hexadecimal, path[len(path)-1]) && !containsFold(o.Maps, path[0])
	if isID && (t.Kind.Numeric() || t.Kind == column.Array && t.Elems[0].Kind.Numeric()) {
		return fmt.Errorf("%s is hexadecimal text, which a number cannot take; use String or FixedString", path)
	}
	return nil
}

// checkFitsOutline refuses a table that would get nothing of a record, or has a column that cannot take its field.
func (p *Plan) checkFitsOutline() error {
	outline := p.options.Outline
	if outline == nil {
		return nil
	}

	takesAny := false
	for i, c := range p.Columns {
		if len(c.accesses) == 0 {
			continue
		}
		takesAny = true
		if err := outline.checkColumn(c.Paths[len(c.Paths)-1], p.Schema.Types[i]); err != nil {
			return fmt.Errorf("column %q of %s is %s: %w", c.Name, p.Table.Name, c.Type, err)
		}
	}
	if takesAny {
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
