package inspect

import (
	"maps"
	"slices"

	"chsink/internal/schema"
	"chsink/internal/spelling"
	"chsink/internal/transcode"
)

// noteColumns collects the columns that a topic's own tables have, or are sure to get. Those of the routes do not count.
func (c checker) noteColumns(version *schema.Version) {
	for _, plan := range version.Plans.OwnTables() {
		for _, rule := range plan.Pending {
			if !rule.TakesField() {
				c.columns[rule.Name] = true
			}
		}
		for _, column := range plan.Table.Columns {
			c.columns[column.Name] = true
		}
	}
}

// noteNewColumns collects those that the samples would add.
func (c checker) noteNewColumns(version *schema.Version, changes []transcode.Change) {
	for _, change := range changes {
		if change.Target >= len(version.Plans.OwnTables()) {
			continue
		}
		for _, column := range change.Columns {
			c.columns[column.Name] = true
		}
	}
}

// checkSharedRules warns of each entry of columns that no table of a pattern takes. A run skips it without a word.
func (c checker) checkSharedRules() {
	config := c.mapping.Config
	if config.TableFromTopic == "" || len(c.columns) == 0 {
		return
	}

	grows := config.Schema.Create || config.Schema.AddColumns
	names := slices.Sorted(maps.Keys(c.columns))
	for _, rule := range config.Columns {
		var err error
		switch {
		case c.columns[rule.Name]:
			continue
		case grows && rule.TakesField():
			err = rule.Problem("no table has the column %q, and no sampled message would add it; correct this entry, or remove it", rule.Name)
		default:
			err = rule.Problem("no table has the column %q; %s", rule.Name, spelling.Suggest(rule.Name, names))
		}
		c.report(Finding{Level: Warning, Text: err.Error()})
	}
}
