package transcode

import (
	"context"
	"errors"
	"slices"
	"strings"

	"chsink/internal/datum"
	"chsink/internal/decode"
	"chsink/internal/format/debezium"
	"chsink/internal/problem"
	"chsink/internal/registry"
	"chsink/internal/status"
	"chsink/source"
)

// Event is what a change says of its key's history. It owns its bytes.
type Event struct {
	Message source.Message
	Version uint64
	// Key and OtherKey are as in a Question.
	Key, OtherKey string
	// Place and Time are the same in both halves of a change of a key.
	Place, Time string

	// IsDelete says that the row ends, and IsUnreadable that only the key is known.
	IsDelete, IsUnreadable bool
	// IsUnplaced says that not even the version is known.
	IsUnplaced bool
	// Lacks names the fields in which it has a placeholder.
	Lacks []string
	// Lookups has an entry for each table.
	Lookups []Lookup
}

// Lookup finds the rows of a key in one table. The zero Lookup says that its columns cannot hold the key.
type Lookup struct {
	// Columns are indexes into the plan's, and Values has what each holds.
	Columns []int
	Values  [][]byte
}

// ReadEvent returns nil unless a message changes the row of a wanted key. It fails only if the schema registry does.
// The plans must be those of a change stream.
func (d *Decoder) ReadEvent(ctx context.Context, m *source.Message, isWanted func(key string) bool) (*Event, error) {
	if m.Value == nil && !d.plans.transcoder.TombstonesAreDeletes() {
		return nil, nil
	}
	for {
		event, err := d.dispatcher.stream.readEvent(m, isWanted)
		missing, isPending := errors.AsType[*registry.NotLoaded](err)
		if !isPending {
			return event, nil
		}
		if err := missing.Load(ctx, d.made); err != nil {
			return nil, problem.WithCause(status.CauseRegistry, err)
		}
	}
}

// readEvent can return an unreadable event together with the error that has made it so.
func (s *changeStream) readEvent(m *source.Message, isWanted func(key string) bool) (event *Event, err error) {
	defer func() { _ = recover() }() // the decoder has made it a dead letter, and has logged the stack

	kind, openErr := s.events.Open(m)
	if openErr == nil && (kind == debezium.Control || kind == debezium.Truncation) {
		return nil, nil
	}
	key, err := s.key()
	if !key.Exists() || !isWanted(key.JSON()) {
		return nil, err
	}

	s.tree.Rewind(datum.Mark{})
	event = &Event{Message: Clone(m), Version: uint64(m.Offset) + uint64(m.Ordinal), Key: key.JSON(), IsUnreadable: true, Lookups: s.lookupsOf(m, key)}
	if openErr != nil || m.Damage != nil {
		event.IsUnplaced = s.transcoder.options.Debezium.VersionsFromSource()
		return event, openErr
	}

	event.Version, event.IsDelete = s.events.Version(), kind == debezium.Delete
	event.Place, event.Time = s.events.Source.Position(), s.events.Source.Time()
	row, err := s.events.AppendRow(s.tree)
	if err == nil {
		event.Lacks = s.hidePlaceholders(row)
		event.OtherKey, err = s.otherKey()
	}
	event.IsUnreadable = err != nil
	return event, err
}

func (s *changeStream) lookupsOf(m *source.Message, key debezium.Key) []Lookup {
	lookups := make([]Lookup, len(s.tables))
	for at, row := range s.tables {
		_ = row.Begin(m) // the key of a message that is too large is still wanted
		var lookup Lookup
		for _, field := range key.Names() {
			i := s.mirrors[at].keyColumnOf(field)
			if i < 0 {
				break
			}
			if value, ok := row.Encode(i, key.AppendValue(s.tree, field)); ok {
				lookup.Columns, lookup.Values = append(lookup.Columns, i), append(lookup.Values, value)
			}
		}
		if len(lookup.Columns) == len(key.Names()) {
			lookups[at] = lookup
		}
	}
	return lookups
}

// ColumnsOf lists the stored columns of one table that take some fields. With nil it lists those of all fields.
func (d *Decoder) ColumnsOf(table int, fields []string) (indexes []int) {
	stream := d.dispatcher.stream
	for i, c := range stream.mirrors[table].Columns {
		isWanted := fields == nil || fieldSet(fields).has(c.Field()) || fieldSet(fields).has(c.Origin())
		if isWanted && c.Field() != "" && c.Kind != "EPHEMERAL" && !stream.isOwnField(c.Field()) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// OwnsVersions reports whether one table's version and flag are those that the stream gives, and not those of a rule.
func (d *Decoder) OwnsVersions(table int) bool {
	stream := d.dispatcher.stream
	return !slices.ContainsFunc(stream.mirrors[table].Columns, func(c decode.Column) bool {
		return stream.isOwnField(c.Name) && !strings.EqualFold(c.Origin(), c.Name)
	})
}

// ShowsHistory reports whether the tables show the end of each row that a filter or a route has moved.
func (d *Decoder) ShowsHistory() bool {
	stream := d.dispatcher.stream
	return len(stream.routing) == 0 || !slices.ContainsFunc(stream.mirrors, func(m mirrored) bool { return !m.replaces && !m.Table.Missing })
}
