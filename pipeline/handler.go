package pipeline

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/spelling"
	"chsink/source"
)

// Handler prepares a HandleFunc for a table, by looking its columns up. It is
// called for each goroutine that needs one, and again when the table changes.
// Calls may overlap, but each HandleFunc serves one goroutine and may keep buffers.
//
// An error or a panic refuses the table: Run does not start, or the mapping waits.
type Handler func(t *Table) (HandleFunc, error)

// forTranscoder prepares the handler for one goroutine's rows.
func (h Handler) forTranscoder(rows *decode.Rows) (_ func(*source.Message) error, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the handler panicked over the table: %v", cause)
		}
	}()

	handle, err := h(&Table{rows.Plan()})
	if err != nil {
		return nil, err
	}
	if handle == nil {
		return nil, errors.New("the handler returned neither a HandleFunc nor an error")
	}
	row := &Row{plan: rows.Plan(), rows: rows}
	return row.adapt(handle), nil
}

// HandleFunc appends any number of rows for a message. If it returns an error or
// panics, those rows are taken back and the message becomes a dead letter.
//
// It must give the same rows whenever it gets the same message, because a batch
// may be built again. It must not keep m or its bytes. Tombstones do not reach it.
type HandleFunc func(m *source.Message, row *Row) error

// Table is one version of a mapping's table.
type Table struct {
	plan *decode.Plan
}

// Column is a column of the Table that it came from.
type Column struct {
	plan  *decode.Plan
	index int
}

// Column finds a column that can be inserted and has no meta in the configuration.
func (t *Table) Column(name string) (Column, error) {
	var names []string
	for i, c := range t.plan.Columns {
		if c.Name == name && c.Constant != nil {
			return Column{}, fmt.Errorf("column %q is filled with a constant", name)
		}
		if c.Name == name && c.Meta != "" {
			return Column{}, fmt.Errorf("column %q is filled from the message's %s", name, c.Meta)
		}
		if c.Name == name {
			return Column{t.plan, i}, nil
		}
		names = append(names, c.Name)
	}
	return Column{}, fmt.Errorf("%s has no column %q that can be inserted; %s", t.plan.Table.Name, name, spelling.Suggest(name, names))
}

// Row collects the values of one row after another. The setters follow the same
// rules as the fields of a JSON message, so each fits many column types. A value
// that does not fit makes the message a dead letter; a column that is not set
// takes its default.
type Row struct {
	plan    *decode.Plan
	rows    *decode.Rows
	pending bool
	err     error
	buf     []byte
}

func (r *Row) adapt(handle HandleFunc) func(*source.Message) error {
	return func(m *source.Message) error {
		r.pending = false
		r.err = nil

		err := handle(m, r)
		if err != nil && err.Error() == "" {
			err = errors.New("the handler returned an error without text")
		}
		if r.err != nil || err != nil {
			return cmp.Or(r.err, err)
		}
		if r.pending {
			return errors.New("the handler set values without calling Append")
		}
		return nil
	}
}

func (r *Row) set(c Column, put func(*column.Builder) error) {
	if r.err != nil {
		return
	}
	r.pending = true
	if c.plan != r.plan {
		r.err = errors.New("the handler used a Column that did not come from its Table")
		return
	}
	if err := put(r.rows.Value(c.index)); err != nil {
		r.err = &decode.Error{Column: r.plan.Columns[c.index].Name, Err: err}
	}
}

// SetInt sets a signed integer.
func (r *Row) SetInt(c Column, v int64) {
	r.buf = strconv.AppendInt(r.buf[:0], v, 10)
	r.set(c, func(b *column.Builder) error { return b.Number(r.buf) })
}

// SetUint sets an unsigned integer.
func (r *Row) SetUint(c Column, v uint64) {
	r.buf = strconv.AppendUint(r.buf[:0], v, 10)
	r.set(c, func(b *column.Builder) error { return b.Number(r.buf) })
}

// SetFloat sets a float, by the shortest digits that name it.
func (r *Row) SetFloat(c Column, v float64) {
	r.buf = strconv.AppendFloat(r.buf[:0], v, 'f', -1, 64)
	r.set(c, func(b *column.Builder) error { return b.Number(r.buf) })
}

// SetBool sets a boolean.
func (r *Row) SetBool(c Column, v bool) {
	r.set(c, func(b *column.Builder) error { return b.Bool(v) })
}

// SetString sets text, which also serves for a Decimal, Enum, UUID or IP address.
func (r *Row) SetString(c Column, v string) {
	r.buf = append(r.buf[:0], v...)
	r.SetBytes(c, r.buf)
}

// SetBytes is SetString for bytes, which it copies.
func (r *Row) SetBytes(c Column, v []byte) {
	r.set(c, func(b *column.Builder) error { return b.Text(v) })
}

// SetTime sets a date or time. A Date gets the day that it is in the server's zone.
func (r *Row) SetTime(c Column, v time.Time) {
	r.set(c, func(b *column.Builder) error { return b.Instant(v) })
}

// SetNull sets NULL, or the default if the column is not Nullable.
func (r *Row) SetNull(c Column) {
	r.set(c, func(b *column.Builder) error { b.Null(); return nil })
}

// SetJSON sets any value from its JSON text. It is the way to fill an Array, Map,
// Tuple, Variant, Dynamic or JSON column.
func (r *Row) SetJSON(c Column, text []byte) {
	r.set(c, func(*column.Builder) error { return r.rows.ValueJSON(c.index, text) })
}

// Append finishes the row and starts the next.
func (r *Row) Append() {
	r.pending = false
	if r.err == nil {
		r.err = r.rows.EndRow()
	}
}
