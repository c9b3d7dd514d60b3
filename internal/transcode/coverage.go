package transcode

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	"chsink/internal/decode"
	"chsink/internal/status"
)

// countedNames bounds the unknown fields that a Coverage counts.
const countedNames = 128

// Coverage learns which of a mapping's columns no message has filled, and which unknown fields are
// the most frequent. A mistyped path shows in both. It is safe for concurrent use, and takes no other lock.
type Coverage struct {
	mu sync.Mutex
	// tables has an entry for each of the transcoder's targets.
	tables []tableCoverage
	// unknown counts names in a sample of the messages. When it is full, a new name takes over the
	// lowest count, so that a frequent name gets in however many rare ones there are.
	unknown map[string]*int64

	// reach is the furthest that a message has followed unnest, and barren has the columns that its end leaves empty.
	reach  decode.Reach
	barren []status.UnfilledColumn
}

type tableCoverage struct {
	plan *decode.Plan
	rows int64
	// filled has the names of the columns that have had a value, and unfilled the others of the plan.
	filled   map[string]bool
	unfilled []int
}

// note takes in the rows of one table, before they are frozen.
func (c *Coverage) note(table int, rows *decode.Rows) {
	if rows.Count() == 0 || rows.Plan().Table.Missing {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.tables) <= table {
		c.tables = append(c.tables, tableCoverage{filled: map[string]bool{}})
	}
	c.tables[table].note(rows)

	for name := range rows.UnknownNames {
		c.countLocked(name)
	}
}

// noteReach takes in how far a decoder's messages have followed unnest. While none has had the
// whole path there are no rows, so every column of the mapping's own table is unfilled.
func (c *Coverage) noteReach(unnest decode.Path, reach decode.Reach, own *decode.Plan) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if reach.Steps < c.reach.Steps || reach.Steps == c.reach.Steps && c.reach.Instead != nil {
		return
	}

	c.reach, c.barren = reach, nil
	if reach.Instead == nil {
		return
	}
	cause := unnestCause(unnest, reach)
	for _, column := range own.Columns {
		name := column.Name
		if own.Table.Missing {
			name = "*"
		}
		c.barren = append(c.barren, status.UnfilledColumn{Table: own.Table.Name.String(), Column: name, Cause: cause})
	}
}

func (t *tableCoverage) note(rows *decode.Rows) {
	plan := rows.Plan()
	if plan != t.plan {
		t.follow(plan)
	}
	t.rows += int64(rows.Count())

	t.unfilled = slices.DeleteFunc(t.unfilled, func(i int) bool {
		isFilled := rows.HasFilled(i)
		if isFilled {
			t.filled[plan.Columns[i].Name] = true
		}
		return isFilled
	})
}

// follow forgets the columns that a plan no longer has. One with a DEFAULT is meant to be left out.
func (t *tableCoverage) follow(plan *decode.Plan) {
	before := t.filled
	t.plan, t.filled, t.unfilled = plan, map[string]bool{}, nil
	for i, c := range plan.Columns {
		switch {
		case before[c.Name]:
			t.filled[c.Name] = true
		case plan.ExpectsValue(i):
			t.unfilled = append(t.unfilled, i)
		}
	}
}

func (c *Coverage) countLocked(name []byte) {
	if count := c.unknown[string(name)]; count != nil {
		*count++
		return
	}
	if c.unknown == nil {
		c.unknown = map[string]*int64{}
	}

	count := new(int64)
	if len(c.unknown) >= countedNames {
		rarest := ""
		for other, own := range c.unknown {
			if *count == 0 || *own < *count {
				rarest, count = other, own
			}
		}
		delete(c.unknown, rarest)
	}
	*count++
	c.unknown[string(name)] = count
}

// UnknownFields lists the most frequent ones first.
func (c *Coverage) UnknownFields() []status.UnknownField {
	c.mu.Lock()
	defer c.mu.Unlock()
	var fields []status.UnknownField
	for _, name := range c.unknownNamesLocked() {
		fields = append(fields, status.UnknownField{Name: strings.ToValidUTF8(name, "\uFFFD"), Sampled: *c.unknown[name]})
	}
	return fields[:min(len(fields), status.MostUnknown)]
}

func (c *Coverage) unknownNamesLocked() []string {
	return slices.SortedFunc(maps.Keys(c.unknown), func(a, b string) int {
		return cmp.Or(cmp.Compare(*c.unknown[b], *c.unknown[a]), cmp.Compare(a, b))
	})
}

// Unfilled lists up to so many columns that have had no value in any row, each with the likely cause.
func (c *Coverage) Unfilled(most int) (columns []status.UnfilledColumn, count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.barren) > 0 {
		return slices.Clone(c.barren[:min(len(c.barren), most)]), len(c.barren)
	}

	var unknown []string
	for _, t := range c.tables {
		count += len(t.unfilled)
		for _, i := range t.unfilled[:min(len(t.unfilled), most-len(columns))] {
			if unknown == nil {
				unknown = c.unknownNamesLocked()
			}
			planned := t.plan.Columns[i]
			columns = append(columns, status.UnfilledColumn{Table: t.plan.Table.Name.String(), Column: planned.Name, Rows: t.rows, Cause: likelyCause(planned, unknown)})
		}
	}
	return columns, count
}
