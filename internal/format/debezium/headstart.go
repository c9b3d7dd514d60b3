package debezium

import (
	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/format"
)

// Expect lets the next Open read after straight into a row, in the pass that checks the message. The row
// must have begun that message, and Settle must follow. It has an effect only on JSON that has its envelope,
// and only once Fill has given that row an event with the same fields.
func (r *Reader) Expect(row *format.Row) {
	if r.early != nil && r.early.shortcutsTo == row {
		r.early.head.Arm()
	}
}

// Settle takes back what Open has given the expected row, unless the event is now to Fill that row.
func (r *Reader) Settle(fillsRow bool) {
	if r.early == nil {
		return
	}

	// A change of the names or the schema has cleared shortcutsTo.
	isWanted := fillsRow && r.row == format.Record(r.early) && r.early.shortcutsTo != nil
	r.early.hasHeadStart = r.early.head.Settle(isWanted)
}

// fillLeft completes a row that has had a head start.
func (j *jsonRow) fillLeft(row *format.Row) error {
	left := j.head.Left()
	if len(left) < len(j.bindings) {
		row.Absent(j.bindings) // the row is meant for the table
	}

	for _, i := range left {
		if row.Skips(&j.bindings[i]) {
			continue
		}
		if err := j.fillField(row, &j.bindings[i], i); err != nil {
			return err
		}
	}
	return nil
}

// aimHeadStart follows findShortcuts.
func (j *jsonRow) aimHeadStart(row *format.Row) {
	j.intakes = j.intakes[:0]
	for i := range j.bindings {
		j.intakes = append(j.intakes, j.intakeOf(row, i))
	}
	j.head.Aim(row.Rows, j.intakes)
}

// intakeOf adds to a field's shortcut the values of which it is quickly known that no guess has a say on them.
func (j *jsonRow) intakeOf(row *format.Row, field int) decode.Intake {
	b := &j.bindings[field]
	isGuessedByType := b.Builder != nil && j.members[field] == nil && row.Plan().Columns[b.Column].Scale == nil

	switch {
	case !isGuessedByType:
	case b.Builder.Type.Kind.Temporal():
		return decode.Intake{Column: b.Column, Suits: needsNoTimeGuess}
	case b.Builder.Type.Kind == column.Array && b.Builder.Type.Elems[0].Kind.Textual():
		return decode.Intake{Column: b.Column}
	}
	return decode.Intake{Column: j.shortcuts[field]}
}

// needsNoTimeGuess is true for null, and for text like 2025-03-04T05:06:07Z. guessTime leaves those as they are.
func needsNoTimeGuess(value []byte) bool {
	const colon = len(`"2025-03-04T05`)
	return value[0] == 'n' || len(value) > colon && value[colon] == ':' && value[1]-'0' <= 9
}
