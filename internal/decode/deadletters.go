package decode

import (
	"errors"
	"strconv"
	"time"

	"chsink/internal/column"
	"chsink/internal/table"
	"chsink/source"
)

// DeadLetterColumns are the columns of the dead-letter table, version 1. Stored
// tables outlive releases: a change here needs a new version and a migration.
func DeadLetterColumns() []table.Column {
	const label, instant = "LowCardinality(String)", "DateTime64(3, 'UTC')"
	return []table.Column{
		{Name: "time", Type: instant},
		{Name: "mapping", Type: label},
		{Name: "source", Type: label},
		{Name: "topic", Type: label},
		{Name: "topic_id", Type: "String"},
		{Name: "partition", Type: "String"},
		{Name: "offset", Type: "Int64"},
		{Name: "ordinal", Type: "UInt32"},
		{Name: "timestamp", Type: instant},
		{Name: "key", Type: "String"},
		{Name: "value", Type: "String"},
		{Name: "headers", Type: "Array(Tuple(name String, value String))"},
		{Name: "table", Type: "String"},
		{Name: "column", Type: "String"},
		{Name: "reason", Type: "String"},
		{Name: "state", Type: "Enum8('dead' = 1, 'replayed' = 2)"},
	}
}

// Letter is a row of the dead-letter table.
type Letter struct {
	source.Message
	Time                   time.Time
	Mapping, Source, Table string
	Column, Reason         string
	Replayed               bool
	// PositionOnly says that the table has nothing of the message but its position and its timestamp.
	PositionOnly bool
}

// DeadLetters collects dead letters as rows of their table. It serves one goroutine.
type DeadLetters struct {
	Plan *Plan // compiled from DeadLetterColumns

	builders []*column.Builder
}

// Explain splits an error into the column at fault, if any, and the reason.
func Explain(cause error) (columnName, reason string) {
	if failure, ok := errors.AsType[*Error](cause); ok {
		return failure.Column, failure.Err.Error()
	}
	return "", cause.Error()
}

// Add appends a dead letter.
func (d *DeadLetters) Add(m *Letter) {
	if d.builders == nil {
		d.builders = d.Plan.Schema.NewBuilders()
	}
	row := d.builders[0].Rows()

	// Text cannot fail in these types. A timestamp out of range stays zero, as
	// it must not keep the message from being saved.
	put := func(i int, text string) { _ = d.builders[i].Text([]byte(text)) }
	_ = d.builders[0].Instant(m.Time)
	put(1, m.Mapping)
	put(2, m.Source)
	put(3, m.Partition.Topic)
	put(4, m.Partition.TopicID)
	put(5, m.Partition.Name)
	put(6, strconv.FormatInt(m.Offset, 10))
	put(7, strconv.FormatUint(uint64(m.Ordinal), 10))
	_ = d.builders[8].Instant(time.UnixMilli(max(m.Timestamp, 0)))
	_ = d.builders[9].Text(m.Key)
	_ = d.builders[10].Text(m.Value)

	pair := d.builders[11].Elems[0]
	for _, h := range m.Headers {
		_ = pair.Elems[0].Text(h.Name)
		_ = pair.Elems[1].Text(h.Value)
		pair.Close()
	}
	d.builders[11].Close()

	put(12, m.Table)
	put(13, m.Column)
	put(14, m.Reason)
	if m.Replayed {
		put(15, "replayed")
	}

	for _, b := range d.builders {
		b.Pad(row + 1)
	}
}

// Freeze returns the dead letters as a block. They are rare and can be large,
// so their builders are not kept.
func (d *DeadLetters) Freeze() column.Block {
	if d.builders == nil {
		return column.Block{}
	}
	defer func() { d.builders = nil }()
	return d.Plan.Schema.Freeze(d.builders)
}
