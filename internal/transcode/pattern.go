package transcode

import (
	"slices"

	"chsink/internal/decode"
	"chsink/internal/infer"
	"chsink/internal/table"
)

// With a table for each topic, the mapping's rules are for tables that differ. Each table takes
// those that concern it. The tables of the routes are the same for all topics, and take all of theirs.

// sharesRules reports whether a target's rules are also those of other topics' tables.
func (t *Transcoder) sharesRules(target int) bool {
	return t.options.TableForEachTopic && target < t.familySize()
}

// rulesFor lists the rules of a target, without shared ones for a column that its table will never have.
func (t *Transcoder) rulesFor(tables []*table.Table, target int) []decode.Rule {
	rules, own := t.rulesWithin(tables, target), tables[target]
	if !t.sharesRules(target) || own.Missing || t.options.Growth.AddColumns {
		return rules
	}
	return slices.DeleteFunc(slices.Clone(rules), func(rule decode.Rule) bool { return own.Column(rule.Name).Name == "" })
}

// rulesForNewTable lists the rules that give a created table a column. A shared one
// that takes a field does so only if the messages have had that field, if only as a null.
func (p *Plans) rulesForNewTable(target int, fields *infer.Columns) []decode.Rule {
	rules := p.Tables[target].Pending
	if !p.transcoder.sharesRules(target) {
		return rules
	}
	return slices.DeleteFunc(slices.Clone(rules), func(rule decode.Rule) bool { return rule.TakesField() && !fields.Has(rule.Name) })
}

// OwnTables has the plans of the mapping's own table or family, without those of the routes.
func (p *Plans) OwnTables() []*decode.Plan { return p.Tables[:p.transcoder.familySize()] }
