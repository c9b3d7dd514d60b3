package infer

import (
	"slices"

	"chsink/internal/decode"
)

// isMost reports whether a part is most of a whole.
func isMost(part, whole int) bool { return 5*part > 3*whole }

// Bulk is the path of an array of objects that is most of the messages, or nil if there is none.
func (c *Columns) Bulk() []string {
	total := 0
	for _, f := range c.fields {
		total += f.size
	}
	for _, f := range c.fields {
		if path, isBulk := bulkWithin(f.largest); isBulk && isMost(f.size, total) {
			return append([]string{f.name}, path...)
		}
	}
	return nil
}

// bulkWithin finds the innermost array of objects that is most of a value, which is valid JSON or empty.
func bulkWithin(value []byte) (path []string, found bool) {
	var walker decode.Walker
	switch {
	case len(value) == 0:
	case value[0] == '{':
		_ = walker.Members(value, func(name, member []byte) error {
			if !isMost(len(member), len(value)) {
				return nil
			}
			if inner, isBulk := bulkWithin(member); isBulk {
				path, found = append([]string{string(name)}, inner...), true
			}
			return nil
		})
	case value[0] == '[':
		var largest []byte
		_ = walker.Elements(value, func(element []byte) error {
			if len(element) > len(largest) {
				largest = element
			}
			return nil
		})
		path, _ = bulkWithin(largest)
		found = len(largest) > 0 && largest[0] == '{'
	}
	return path, found
}

// AreOnly reports whether the fields have just these names.
func (c *Columns) AreOnly(names ...string) bool {
	return len(c.fields) == len(names) && !slices.ContainsFunc(names, func(name string) bool { return !c.Has(name) })
}

// AreUsually reports whether these fields, and no others, are each in more than half of so many records.
func (c *Columns) AreUsually(records int, names ...string) bool {
	var usual []string
	for _, f := range c.fields {
		if 2*f.count > records {
			usual = append(usual, f.name)
		}
	}
	return len(usual) == len(names) && !slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(usual, name) })
}
