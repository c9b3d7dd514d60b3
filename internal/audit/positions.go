package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/infer"
	"chsink/internal/table"
)

// mostAdvised bounds the tables for which one error has the remedy.
const mostAdvised = 20

// requirePositions fails unless every table says which message each row is from.
func (a *audit) requirePositions(ctx context.Context, owners []ownTable) error {
	var advice []string
	for _, own := range owners {
		_, targets, err := a.load(ctx, own.name)
		if err != nil {
			return err
		}
		for at, t := range targets {
			if len(t.Lacks) == 0 || t.Uncountable != "" {
				continue
			}
			if text := a.advise(own.name, at, t); !slices.Contains(advice, text) {
				advice = append(advice, text)
			}
		}

		if len(advice) >= mostAdvised {
			advice = append(advice, "Further tables may need the same.")
			break
		}
	}

	if len(advice) == 0 {
		return nil
	}
	return errors.New("an audit needs columns that say which message each row is from.\n\n" + strings.Join(advice, "\n\n") +
		"\n\nRows that are stored before the keys are in force cannot be audited. " +
		"Note the time at which every instance has the keys, and give it to later audits as --positions-since")
}

// advise writes the keys that give one table its position columns, and the statement for those that it does not have.
func (a *audit) advise(own table.Name, at int, t *target) string {
	metas := t.Lacks
	hasElements := len(a.Config.Unnest) > 0 || a.mappingColumnFor(decode.MetaIndex) != ""
	if hasElements && t.Index < 0 {
		metas = append(slices.Clone(metas), decode.MetaIndex)
	}

	var additions, rules []string
	for _, meta := range metas {
		name := a.unusedColumnFor(t, meta)
		if name == "" {
			added := newColumnFor(t, meta)
			name = added.Name
			additions = append(additions, "ADD COLUMN IF NOT EXISTS "+added.SQL())
		}
		rules = append(rules, fmt.Sprintf("{name: %s, meta: %s}", name, meta))
	}

	keys := fmt.Sprintf("add to %s:\n  columns: [%s]", a.placeOfColumns(own, at), strings.Join(rules, ", "))
	if len(additions) == 0 {
		return fmt.Sprintf("%s has the columns, but no keys fill them. So %s", t.name, keys)
	}
	return fmt.Sprintf("For %s, run on every server, also for the table behind a Distributed one:\n  ALTER TABLE %s %s\nand %s",
		t.name, t.name.SQL(), strings.Join(additions, ", "), keys)
}

// mappingColumnFor is the name of the column that the mapping's own keys fill with a part of the position, or is empty.
func (a *audit) mappingColumnFor(meta decode.Meta) string {
	for _, rule := range a.Config.Columns {
		if rule.Meta == meta {
			return rule.Name
		}
	}
	return ""
}

// unusedColumnFor is the name of a column that lacks only its key, or is empty. That is the usual name, or the one in the mapping's own table.
func (a *audit) unusedColumnFor(t *target, meta decode.Meta) string {
	for i, c := range t.plan.Columns {
		typ := t.plan.Schema.Types[i]
		hasName := c.Name == "_"+string(meta) || c.Name == a.mappingColumnFor(meta)
		isUnused := c.Meta == "" && c.Constant == nil && c.Kind != "EPHEMERAL"

		fits := typ.SmallInteger() && !typ.LowCardinality
		if meta == decode.MetaTopic || meta == decode.MetaPartition {
			fits = typ.Kind == column.String || meta == decode.MetaPartition && typ.SmallInteger() && !a.readsSubjects()
		}
		if hasName && isUnused && fits {
			return c.Name
		}
	}
	return ""
}

// newColumnFor defines a column under a name that the table does not have.
func newColumnFor(t *target, meta decode.Meta) table.Column {
	added := table.Column{Name: "_" + string(meta), Type: infer.MetaType(meta)}
	for t.plan.Table.Column(added.Name).Name != "" {
		added.Name += "_"
	}
	if meta == decode.MetaOffset && len(t.Lacks) == 1 {
		added.Type = "Nullable(Int64)" // or the older rows would all be those of offset 0
	}
	return added
}

// placeOfColumns names the part of the configuration that has the columns of a target.
func (a *audit) placeOfColumns(own table.Name, at int) string {
	names := []table.Name{own}
	for _, route := range a.Transcoder.Options().Routes {
		if !slices.Contains(names, route.Table) {
			names = append(names, route.Table)
		}
	}

	familySize := len(a.Transcoder.Into(own).Targets()) / len(names)
	if at < familySize {
		return "the mapping " + a.Config.Name
	}
	return "the first route to " + names[at/familySize].Table + ", as a route does not inherit the mapping's columns"
}
