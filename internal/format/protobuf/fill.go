package protobuf

import (
	"errors"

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
	if r.pause == 0 {
		unknown := row.Unknown
		if r.fillInOrder(row, bindings) {
			return nil
		}

		row.Restart() // a message has only this record
		row.Unknown = unknown
		r.pause = pauseAfterDisorder
	}

	fr, err := r.scan(r.current, r.data, 0)
	if err != nil {
		return err
	}
	row.Unknown += fr.unknown
	if fr.unknown > 0 && row.Plan().RefusesUnknown() {
		return errors.New("the message has a field that its schema does not name, and unknown_fields is dead_letter")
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
	return err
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
		defer row.Direct(b).Close()
		return fr.each(f, func(o value) error {
			if err := r.read(f, o); err != nil {
				return err
			}
			return row.PutElement(b, &r.scalar)
		})
	default:
		row.Member(b)
		row.Rest, err = r.appendField(row.Rest, fr, f, 1)
	}
	return err
}
