package decode

import (
	"strconv"
	"time"

	"chsink/internal/datum"
)

// putMeta fills column i from the part of the message that it names, or with its constant.
func (r *Rows) putMeta(i int) error {
	c, m := &r.plan.Columns[i], r.message
	b, t := r.Value(i), r.columns[i].target

	var value []byte
	switch c.Meta {
	case "":
		value = c.Constant
	case MetaTopic:
		return b.Text(r.json.borrow(m.Partition.Topic))
	case MetaPartition:
		return b.Text(r.json.borrow(m.Partition.Name))
	case MetaOffset:
		return b.Digits(strconv.AppendInt(r.json.borrow(""), m.Offset, 10))
	case MetaIndex:
		return b.Digits(strconv.AppendInt(r.json.borrow(""), int64(r.currentIndex()), 10))
	case MetaTimestamp:
		if m.Timestamp < 0 {
			return nil
		}
		return b.Instant(time.UnixMilli(m.Timestamp))
	case MetaKey:
		value = m.Key
	case MetaValue:
		value = m.Value
	case MetaHeaders:
		return r.putHeaders(t)
	default:
		for _, h := range m.Headers {
			if string(h.Name) == c.Meta.Header() {
				value = h.Value
			}
		}
	}

	if err := r.ledger.spend(len(value)); err != nil {
		return err
	}
	switch {
	case value == nil:
		return nil
	case b.Type.Scalar():
		return b.Text(value)
	}
	return r.fill.putJSON(t, value)
}

// currentIndex is the place of the current element or record. A handler has neither, and gets that of its row.
func (r *Rows) currentIndex() int {
	if r.Index < 0 {
		return r.OfMessage()
	}
	return r.Index
}

// putHeaders gives a column the headers as a map of their names and texts.
func (r *Rows) putHeaders(t *target) error {
	tree := r.fill.tree
	defer tree.Rewind(tree.Mark())

	headers := tree.OpenMap()
	for _, h := range r.message.Headers {
		tree.SetKey(tree.Hold(h.Name))
		if h.Value == nil {
			tree.AddWord(datum.Null, 0, 0)
		} else {
			tree.AddText(datum.Text, tree.Hold(h.Value))
		}
	}
	tree.Close(headers)
	return r.fill.put(t, headers)
}
