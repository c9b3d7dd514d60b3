package writer

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"chsink/internal/column"
	"chsink/internal/native"
	"chsink/internal/table"
	"chsink/writer/internal/sqltext"
)

// An expression that throws ends its query, and so shows one bad row at most. But bad rows mostly
// have the same bad value. This file finds all rows that give an expression the same inputs as one
// on which it is known to throw.

const (
	// sampleOwner is the owner of that row.
	sampleOwner = math.MaxUint32
	// maxCulprits bounds the expressions of one table that are looked at.
	maxCulprits = 32
)

// culprit is an expression that the table computes for each row.
type culprit struct {
	// test throws if the expression does.
	test string
	// listings each name the owners of the rows that agree with the sample in one set of its inputs.
	// One throws if computing those does.
	listings []string
}

// culprits lists the table's expressions whose inputs are known.
func (r rowSet) culprits(rules sqltext.Rules) (all []culprit) {
	add := func(computed, expression string, furtherInputs ...string) {
		c := culprit{test: r.selecting("''") + fmt.Sprintf(" HAVING max(ignore(%s)) = 0", computed)}
		for _, inputs := range sqltext.Inputs(expression, r.table) {
			c.listings = append(c.listings, r.agreeingIn(slices.Concat(inputs, furtherInputs)))
		}
		if len(c.listings) > 0 && len(all) < maxCulprits {
			all = append(all, c)
		}
	}

	for _, c := range r.table.Columns {
		switch {
		case r.flags[c.Name] != "" && c.Kind == "DEFAULT":
			add(table.Identifier(c.Name), c.Expression, r.flags[c.Name])
		case c.Kind == "MATERIALIZED":
			add(table.Identifier(c.Name), c.Expression)
		}
	}
	for _, c := range rules.Constraints {
		add(sqltext.OverAliases(c.Expression, r.table), c.Expression)
	}
	for _, expression := range rules.Expressions {
		add(sqltext.OverAliases(expression, r.table), expression)
	}
	return all
}

func (r rowSet) agreeingIn(inputs []string) string {
	owner := table.Identifier(r.owner)
	return r.selecting(fmt.Sprintf("toString(arrayJoin(groupUniqArray(%s)))", owner)) +
		fmt.Sprintf(" GROUP BY tuple(%s) HAVING max(%s) = %d", strings.Join(append([]string{"materialize(0)"}, inputs...), ", "), owner, uint32(sampleOwner))
}

// Alike takes one row on which an expression of the table throws, and more rows with a number for
// each, its owner. It returns the owners of those on which that expression must throw too. It may
// leave any out.
func (s *Scratch) Alike(ctx context.Context, sample column.Block, owners []uint32, blocks ...column.Block) ([]uint32, error) {
	if sample.Rows != 1 {
		return nil, nil
	}
	_, alone := s.external([]column.Block{sample}, nil)
	_, together := s.external(append(slices.Clip(blocks), sample), append(slices.Clip(owners), sampleOwner))

	for i, c := range s.culprits {
		_, err := s.run(ctx, transportQuery{sql: c.test, settings: s.settings, external: alone})
		if err != nil && codeOf(err) == 0 {
			return nil, err
		}
		if !isCausedByValue(codeOf(err)) {
			continue
		}

		alike, isListed, err := s.listAlike(ctx, c, together)
		if isListed || err != nil {
			s.culprits[0], s.culprits[i] = c, s.culprits[0] // the next row is likely to have the same
			return alike, err
		}
	}
	return nil, nil
}

// listAlike uses the first of a culprit's listings that the server can compute.
func (s *Scratch) listAlike(ctx context.Context, c culprit, rows *native.External) (alike []uint32, isListed bool, err error) {
	for _, listing := range c.listings {
		lines, err := s.run(ctx, transportQuery{sql: listing, settings: s.settings, external: rows})
		if codeOf(err) != 0 {
			continue
		}
		if err != nil {
			return nil, false, err
		}

		for _, line := range lines {
			owner, err := s.parseOwner(line)
			if err != nil {
				return nil, false, err
			}
			if owner != sampleOwner {
				alike = append(alike, owner)
			}
		}
		return alike, true, nil
	}
	return nil, false, nil
}

func (s *Scratch) parseOwner(text string) (uint32, error) {
	owner, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return 0, s.server.failure(Transient, "a trial has given this instead of a row's number: "+shorten(text))
	}
	return uint32(owner), nil
}
