package decode

import (
	"slices"

	"chsink/internal/column"
)

// rowColumn is a column of Rows. It does no work for a row that lacks it: its builder falls
// behind, and catches up in bulk when it next gets a value or is frozen.
type rowColumn struct {
	*target
	listed bool
	index  int // among the plan's Columns
	nested int // its group among the plan's nested, or -1
	// gaps are the runs of rows that were filled in for want of a value.
	gaps []column.Gap
	// madeUp counts the rows in which it was given only defaults, to be as long as the rest of its Nested column.
	madeUp  int
	changes *changes
}

// changes is what the columns of one Rows have been given, so that neither a rollback nor
// the end of a row has to look at the others.
type changes struct {
	first   int          // the current message's first row
	columns []*rowColumn // those opened since the last rollback
	nested  []int        // the groups opened in the current row, in order
}

// open makes the builder ready for the value of a row. It drops an earlier value of that row.
func (t *target) open(row int) {
	if t.b.Rows() != row || !t.ready {
		t.column.prepare(row)
	}
}

func (c *rowColumn) prepare(row int) {
	if c.nested >= 0 {
		if at, found := slices.BinarySearch(c.changes.nested, c.nested); !found {
			c.changes.nested = slices.Insert(c.changes.nested, at, c.nested)
		}
	}
	if !c.listed {
		c.changes.columns = append(c.changes.columns, c)
		c.listed = true
		c.ready = c.nested < 0
	}

	if c.b.Rows() > row {
		c.b.Truncate(row)
	}
	c.catchUp(row)
}

// has reports whether a row has a value, for the last row that the column can have.
func (c *rowColumn) has(row int) bool { return c.b.Rows() > row }

// catchUp gives defaults to the rows before row that have no value.
func (c *rowColumn) catchUp(row int) {
	from := c.b.Rows()
	if from >= row {
		return
	}
	c.gaps = append(c.gaps, column.Gap{From: from, To: row})

	if first := c.changes.first; from < first {
		c.b.Pad(first)
		c.b.Settle()
	}
	c.b.Pad(row)
}

// rollBack drops the rows of the current message from every column.
func (ch *changes) rollBack() {
	for _, c := range ch.columns {
		c.truncate(ch.first)
		c.listed, c.ready = false, false
	}
	ch.columns = ch.columns[:0]
	ch.nested = ch.nested[:0]
}

// truncate drops every value from a row on, and any half-built one.
func (c *rowColumn) truncate(row int) {
	if c.b.Rows() < row {
		return
	}
	c.b.Truncate(row)

	for len(c.gaps) > 0 && c.gaps[len(c.gaps)-1].From >= row {
		c.gaps = c.gaps[:len(c.gaps)-1]
	}
	if last := len(c.gaps) - 1; last >= 0 {
		c.gaps[last].To = min(c.gaps[last].To, row)
	}
}

// hasAnyValue reports whether some row has had a value for it.
func (c *rowColumn) hasAnyValue() bool {
	values := c.b.Rows() - c.madeUp
	for _, gap := range c.gaps {
		values -= gap.To - gap.From
	}
	return values > 0
}

// writeFlags fills an empty builder with 1 for each row that has a value, and 0 for the others.
func (c *rowColumn) writeFlags(flags *column.Builder) {
	for _, gap := range c.gaps {
		flags.PadFlags(gap.From)
		flags.Pad(gap.To)
	}
	flags.PadFlags(c.b.Rows())
}
