package transcode

import (
	"cmp"
	"fmt"
	"slices"

	"chsink/internal/decode"
	"chsink/internal/filter"
	"chsink/internal/format/otlp"
	"chsink/internal/table"
)

// This file has what is different for a format with signals. Its fields are known beforehand, and so
// are its tables. Each name in a mapping stands for a family of those, as metrics have five.

// CheckCondition refuses a condition that names a field which the records of an outline do not have, or a label that they never have.
func CheckCondition(text string, outline *decode.Outline) error {
	condition, err := filter.CompileForElements(text)
	if err != nil {
		return err
	}
	for _, name := range filter.NewScope(nil, condition).Fields() {
		if err := outline.Check(filter.PathOf(name)); err != nil {
			return err
		}
	}
	for _, c := range condition.Comparisons() {
		if err := outline.CheckLabel(c.Field, c.Literal, c.IsText); err != nil {
			return err
		}
	}
	return nil
}

// familySize is the number of tables that one name stands for.
func (t *Transcoder) familySize() int {
	if t.signal == nil {
		return 1
	}
	return len(t.signal.Tables)
}

// mostRowBytes is what the rows of one message may take.
func (t *Transcoder) mostRowBytes() int {
	return cmp.Or(t.options.MaxRowBytes, decode.Allowance(t.options.MaxMessageBytes))
}

// familyOf lists the targets that a name stands for.
func (t *Transcoder) familyOf(name table.Name, rules []decode.Rule) []Target {
	if t.signal == nil {
		return []Target{{Name: name, Rules: rules}}
	}

	var family []Target
	for _, own := range t.signal.Tables {
		design := own.Design
		design.Columns = slices.Concat(design.Columns, t.namedColumns(design.Columns, rules, t.options.Growth.Positions))
		family = append(family, Target{Name: table.Name{Database: name.Database, Table: name.Table + own.Suffix}, Rules: rules, Design: &design})
	}
	return family
}

// namedColumns defines those that the configuration names, and that are not among the known.
func (t *Transcoder) namedColumns(known []table.Column, rules []decode.Rule, positions bool) (columns []table.Column) {
	if positions {
		rules = withPositions(&table.Table{Missing: true}, rules)
	}

	for _, rule := range rules {
		if slices.ContainsFunc(known, func(c table.Column) bool { return c.Name == rule.Name }) {
			continue
		}
		path := rule.From
		if len(path) == 0 {
			path = decode.Path{rule.Name}
		}
		columns = append(columns, table.Column{Name: rule.Name, Type: typeByRule(rule, otlp.ColumnType(path))})
	}
	return columns
}

// rulesWithin leaves out the rules for columns that only other tables of a target's family have, or that are yet to be added.
func (t *Transcoder) rulesWithin(tables []*table.Table, target int) []decode.Rule {
	rules := t.targets[target].Rules
	if t.signal == nil {
		return rules
	}

	size := t.familySize()
	family := tables[target-target%size:][:size]
	return slices.DeleteFunc(slices.Clone(rules), func(rule decode.Rule) bool {
		hasIt := func(own *table.Table) bool { return own.Column(rule.Name).Name != "" }
		return !hasIt(tables[target]) && (t.options.Growth.AddColumns || slices.ContainsFunc(family, hasIt))
	})
}

// checkFamilies refuses two names whose families share a table. The server would drop the second insert as a repeat of the first.
func (t *Transcoder) checkFamilies() error {
	for i, target := range t.targets {
		if slices.ContainsFunc(t.targets[:i], func(other Target) bool { return other.Name == target.Name }) {
			return fmt.Errorf("two of the mapping's prefixes both lead to the table %s; rename one", target.Name)
		}
	}
	return nil
}

// designedChanges lists what the tables need. That does not depend on the messages, but tables are
// made only for a topic that gives rows, so that a wrong format or signal leaves none behind.
func (p *Plans) designedChanges(contents []Content) (changes []Change) {
	t := p.transcoder
	if !slices.ContainsFunc(contents, func(c Content) bool { return c.Tally.Rows > 0 }) {
		return nil
	}

	for at, plan := range p.Tables {
		change := Change{Target: at, Table: plan.Table, Design: t.targets[at].Design}
		switch {
		case plan.Table.Missing:
			change.Columns = plan.Table.Columns
		case t.options.Growth.AddColumns:
			change.Columns = t.namedColumns(plan.Table.Columns, t.targets[at].Rules, false)
		}
		if len(change.Columns) > 0 {
			changes = append(changes, change)
		}
	}
	return changes
}
