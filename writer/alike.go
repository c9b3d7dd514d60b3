package writer

import (
	"context"
	"fmt"
	"iter"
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
// on which it is known to throw, and the rows that give it only one of those inputs.

const (
	// sampleOwner is the owner of that row.
	sampleOwner = math.MaxUint32
	// maxCulprits bounds the expressions of one table that are looked at.
	maxCulprits = 32
	// maxSharedInputs bounds the inputs of one expression that are looked at one by one.
	maxSharedInputs = 8
)

// culprit is an expression that the table computes for each row.
type culprit struct {
	// test throws if the expression does.
	test string
	// listings each name the owners of the rows that agree with the sample in one set of its inputs.
	// One throws if computing those does.
	listings []string
	// sharings has a query for each input of those sets that have several. It names the owners of the
	// rows that agree with the sample in that input, with a line for all that agree in the whole set.
	sharings [][]string
}

// culprits lists the table's expressions whose inputs are known.
func (r rowSet) culprits(rules sqltext.Rules) (all []culprit) {
	add := func(computed, expression string, furtherInputs ...string) {
		c := culprit{test: r.selecting("''") + fmt.Sprintf(" HAVING max(ignore(%s)) = 0", computed)}
		for _, inputs := range sqltext.Inputs(expression, r.table) {
			c.listings = append(c.listings, r.agreeingIn(slices.Concat(inputs, furtherInputs)))
			if queries := r.sharingEach(inputs, furtherInputs); len(queries) > 1 {
				c.sharings = append(c.sharings, queries)
			}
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

// sharingEach has a query for each input that is not constant. The rows that it names also agree
// with the sample in all that is required, and differ from it in another input.
func (r rowSet) sharingEach(inputs, required []string) (queries []string) {
	owner := table.Identifier(r.owner)
	shared, equals := table.Identifier(r.owner+"_shared"), table.Identifier(r.owner+"_equals")
	hasSample := fmt.Sprintf("has(%s, %d)", equals, uint32(sampleOwner))

	for _, input := range inputs {
		if sqltext.IsConstant(input, r.table) || len(queries) == maxSharedInputs {
			continue
		}
		values := fmt.Sprintf("tuple(%s) AS %s, groupUniqArray(%s) AS %s", strings.Join(append([]string{input}, required...), ", "), shared, owner, equals)
		byInputs := r.selecting(values) + fmt.Sprintf(" GROUP BY %s, tuple(%s)", shared, strings.Join(inputs, ", "))
		queries = append(queries, fmt.Sprintf("SELECT arrayStringConcat(arrayMap(x -> toString(x), arrayJoin(groupArrayIf(%s, NOT %s))), ' ') FROM (%s) GROUP BY %s HAVING max(%[2]s)",
			equals, hasSample, byInputs, shared))
	}
	return queries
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

	for i, c := range s.likeliestFirst() {
		throws, err := s.throws(ctx, c, alone)
		if err != nil {
			return nil, err
		}
		if !throws {
			continue
		}

		alike, isListed, err := s.listAlike(ctx, c, together)
		if isListed || err != nil {
			s.latestCulprit.Store(int32(i))
			return alike, err
		}
	}
	return nil, nil
}

// Related takes the same as Alike. If the expression that throws has several inputs, it returns for
// each the owners of the rows that share that input with the sample, but not all. Those whose rows
// are equal in all inputs come in one list. It proves nothing about any of them.
func (s *Scratch) Related(ctx context.Context, sample column.Block, owners []uint32, blocks ...column.Block) (byInput [][][]uint32, err error) {
	if sample.Rows != 1 {
		return nil, nil
	}
	_, alone := s.external([]column.Block{sample}, nil)
	_, together := s.external(append(slices.Clip(blocks), sample), append(slices.Clip(owners), sampleOwner))

	for _, c := range s.likeliestFirst() {
		if len(c.sharings) == 0 {
			continue
		}
		throws, err := s.throws(ctx, c, alone)
		if err != nil {
			return nil, err
		}
		if !throws {
			continue
		}

		for _, queries := range c.sharings {
			byInput, err := s.listRelated(ctx, queries, together)
			if codeOf(err) == 0 { // else the server cannot compute this set of inputs
				return byInput, err
			}
		}
	}
	return nil, nil
}

// likeliestFirst starts with the culprit of the latest row, as the next is likely to have the same.
func (s *Scratch) likeliestFirst() iter.Seq2[int, culprit] {
	return func(yield func(int, culprit) bool) {
		first := int(s.latestCulprit.Load())
		for step := range s.culprits {
			if i := (first + step) % len(s.culprits); !yield(i, s.culprits[i]) {
				return
			}
		}
	}
}

// throws reports whether a culprit throws for the values of some rows.
func (s *Scratch) throws(ctx context.Context, c culprit, rows *native.External) (bool, error) {
	_, err := s.run(ctx, transportQuery{sql: c.test, settings: s.settings, external: rows})
	if codeOf(err) == 0 {
		return false, err
	}
	return isCausedByValue(codeOf(err)), nil
}

func (s *Scratch) listRelated(ctx context.Context, queries []string, rows *native.External) ([][][]uint32, error) {
	byInput := make([][][]uint32, len(queries))
	for i, sql := range queries {
		lines, err := s.run(ctx, transportQuery{sql: sql, settings: s.settings, external: rows})
		if err != nil {
			return nil, err
		}

		for _, line := range lines {
			var equals []uint32
			for number := range strings.SplitSeq(line, " ") {
				owner, err := s.parseOwner(number)
				if err != nil {
					return nil, err
				}
				equals = append(equals, owner)
			}
			slices.Sort(equals)
			byInput[i] = append(byInput[i], equals)
		}
	}
	return byInput, nil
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
