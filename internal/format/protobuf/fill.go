package protobuf

import (
	"chsink/internal/decode"
	"chsink/internal/format"
)

// pauseAfterDisorder is how many messages are read in two passes after the one pass has
// failed. The next messages are likely to come from the same encoder.
const pauseAfterDisorder = 32

// Fill gives the fields to a row: in one pass if they are in order, and else in two.
func (r *Reader) Fill(row *format.Row) error {
	bindings := row.Bindings(&r.current.names)

	r.pause = max(r.pause-1, 0)
	if r.pause == 0 && row.OfMessage() == 0 { // a restart would drop the earlier records' rows
		unknown := row.Unknown()
		if r.fillInOrder(row, bindings) {
			r.fillCases(row, r.frameAt(0))
			return nil
		}

		row.Restart()
		row.SetUnknown(unknown)
		r.pause = pauseAfterDisorder
	}

	fr, err := r.scanRecord()
	if err == nil {
		err = row.NoteUnnamed(fr.unknown)
	}
	for i := 0; i < len(bindings) && err == nil; {
		f := r.current.fields[i]
		if !f.absentFrom(fr) {
			err = r.fillField(row, &bindings[i], fr, f)
			i++
			continue
		}

		for i < f.nextRequired && fr.ends[i][0] == 0 {
			i++
		}
		row.Absent(bindings[f.index:i])
	}
	if err == nil {
		r.fillCases(row, fr)
	}
	return err
}

// fillCases tells each column that is named like a oneof which of its members is set.
func (r *Reader) fillCases(row *format.Row, fr *frame) {
	m := r.current
	if len(m.oneofs) == 0 {
		return
	}
	bindings := row.Bindings(&m.cases)
	for i, members := range m.oneofs {
		if b := &bindings[i]; !b.Unknown && r.readCase(fr, m, members) {
			tree := row.Member(b)
			tree.SetDerived()
			tree.Add(&r.scalar)
		}
	}
}

// fillField gives a row one field that the frame has located, or the default of one that is not optional.
func (r *Reader) fillField(row *format.Row, b *decode.Binding, fr *frame, f *field) (err error) {
	switch {
	case row.Skips(b):
	case f.scalar() && !f.list:
		if err = r.readField(fr, f); err == nil {
			err = row.Put(b, &r.scalar)
		}
	case f.scalar() && format.TakesList(b):
		row.Direct(b)
		err = fr.each(f, func(o value) error {
			if err := r.read(f, o); err != nil {
				return err
			}
			return row.PutElement(b, &r.scalar)
		})
		if err == nil {
			err = row.CloseList(b)
		}
	default:
		err = r.appendField(row.Member(b), fr, f, 1)
	}
	return err
}
