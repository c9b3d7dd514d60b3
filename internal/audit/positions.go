package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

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
		"\n\nRun each ALTER on every server, also on the table behind a Distributed one. Rows that are stored before the keys are in force cannot be audited")
}

// advise writes the statement and the keys that give one table its position columns.
func (a *audit) advise(own table.Name, at int, t *target) string {
	var additions, rules []string
	for _, meta := range t.Lacks {
		column := table.Column{Name: "_" + string(meta), Type: infer.MetaType(meta)}
		if slices.Equal(t.Lacks, []decode.Meta{decode.MetaOffset}) {
			column.Type = "Nullable(Int64)" // or the older rows would all be those of offset 0
		}
		additions = append(additions, "ADD COLUMN IF NOT EXISTS "+column.SQL())
		rules = append(rules, fmt.Sprintf("{name: %s, meta: %s}", column.Name, meta))
	}

	return fmt.Sprintf("For %s, run:\n  ALTER TABLE %s %s\nand add to %s:\n  columns: [%s]",
		t.name, t.name.SQL(), strings.Join(additions, ", "), a.placeOfColumns(own, at), strings.Join(rules, ", "))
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
	return "the first route to " + names[at/familySize].Table
}
