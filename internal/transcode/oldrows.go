package transcode

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"chsink/internal/datum"
	"chsink/internal/decode"
	"chsink/internal/format/debezium"
	"chsink/source"
)

// oldRow is what an update or a delete says of the row that it ends.
type oldRow struct {
	*changeStream
	message *source.Message
	key     debezium.Key
	// isTold is false for an update without a before. Its new row then stands in, of which only the key is sure to be the old one's.
	isTold bool
	row    datum.Node
	// hasHiddenKey says that the row is a delete's, and may have a key which the broker does not carry.
	hasHiddenKey bool
	// fillers are the fields whose values may be made up.
	fillers fieldSet

	// takers are the tables that take the row as it is told, and mayHave those that can have it.
	takers, mayHave []bool
}

// readOldRow routes the old row. A condition sees it as deleted only if the event is a delete.
func (s *changeStream) readOldRow(m *source.Message, key debezium.Key, isDelete bool) (*oldRow, error) {
	o := &oldRow{changeStream: s, message: m, key: key, isTold: true, hasHiddenKey: isDelete && s.transcoder.options.Debezium.IgnoresKeys}
	err := o.append()
	if err != nil {
		return nil, err
	}
	if o.isTold && (key.Exists() || o.hasHiddenKey) {
		o.fillers = s.events.Fillers(s.tree, o.row)
	}
	if err := s.finish(o.row, s.events.Version(), isDelete); err != nil {
		return nil, err
	}

	o.takers, err = s.takersOf(o.row)
	o.mayHave = o.takers
	if !slices.ContainsFunc(s.routing, o.mayBeMadeUp) {
		return o, err
	}
	if err != nil || !o.isTold {
		o.takers = make([]bool, len(s.tables))
	}
	o.mayHave = s.router.mayRoute(o.mayBeMadeUp)
	return o, nil
}

// append adds the row to the tree, without its placeholders.
func (o *oldRow) append() (err error) {
	if o.isTold {
		o.row, err = o.events.AppendBefore(o.tree)
		o.isTold = o.row != datum.None
	}
	if !o.isTold && err == nil {
		o.row, err = o.events.AppendRow(o.tree)
	}
	if err == nil {
		o.hidePlaceholders(o.row)
	}
	return err
}

// isInDoubt reports whether the old row may have had another value in a field.
func (o *oldRow) isInDoubt(field string) bool {
	if o.key.Has(field) || o.isOwnField(field) || !o.key.Exists() && !o.hasHiddenKey && o.isTold {
		return false
	}
	return !o.isTold || o.fillers.has(field) || o.member(o.row, field) == datum.None
}

// mayBeMadeUp is isInDoubt for the choices in which a needless doubt costs only a spare row.
func (o *oldRow) mayBeMadeUp(field string) bool {
	return o.isInDoubt(field) || o.key.Exists() && !o.key.Has(field) && !o.isOwnField(field) && o.events.HidesFillers()
}

// keyAmong names the key's fields. A hidden key is taken to be those that locate the row and have real values.
func (o *oldRow) keyAmong(locating fieldSet) fieldSet {
	if o.hasHiddenKey {
		return slices.DeleteFunc(slices.Clone(locating), o.isInDoubt)
	}
	return o.key.Names()
}

// hasOnly reports whether all fields but a key's are in doubt. A real row seldom has nothing but zeros and defaults.
func (o *oldRow) hasOnly(key fieldSet) bool {
	for name := range o.tree.Members(o.row) {
		isField := len(name) > 0 && string(name) != decode.Envelope
		if isField && !key.has(string(name)) && !o.isOwnField(string(name)) && !o.isInDoubt(string(name)) {
			return false
		}
	}
	return len(key) > 0
}

// differs reports whether the new row has another value in any of the fields.
func (o *oldRow) differs(row datum.Node, fields fieldSet) bool {
	return slices.ContainsFunc(fields, func(field string) bool {
		before, after := o.member(o.row, field), o.member(row, field)
		if before == datum.None || after == datum.None {
			return before != after
		}
		return !bytes.Equal(o.tree.AppendJSON(nil, before), o.tree.AppendJSON(nil, after))
	})
}

// giveDeleted appends a deleted row to one table. One that the filter may have kept out gets no more than it needs to find the row.
func (o *oldRow) giveDeleted(at int, version uint64) error {
	deleted := *o
	if err := deleted.append(); err != nil {
		return err
	}
	if !o.takers[at] {
		placing := o.mirrors[at].placing()
		for name, value := range o.tree.Members(deleted.row) {
			if !o.key.Has(string(name)) && !placing.has(string(name)) {
				o.tree.Unname(value)
			}
		}
	}
	if err := o.finish(deleted.row, version, true); err != nil {
		return err
	}

	o.tables[at].Partial = true
	defer func() { o.tables[at].Partial = false }()
	return o.give(o.message, at, deleted.row)
}

// giveDelete appends a deleted row to each table that may have the row.
func (s *changeStream) giveDelete(m *source.Message, key debezium.Key) error {
	old, err := s.readOldRow(m, key, true)
	if err != nil || s.asksForMove(m, old) {
		return err
	}
	if answer := s.carried.answers[IDOf(m)]; answer != nil && answer.Failure != nil {
		return fmt.Errorf("the row's key changes, and the new key needs the large values of this one, but %w", answer.Failure)
	}

	for at := range s.mirrors {
		mirror := &s.mirrors[at]
		if !old.takers[at] && (!old.mayHave[at] || !mirror.replaces) {
			continue
		}
		lacked := slices.DeleteFunc(slices.Clone(mirror.locating), func(field string) bool { return !old.isInDoubt(field) })
		if mirror.replaces && len(lacked) > 0 && m.Value == nil {
			return s.blame(at, fmt.Errorf("a tombstone has only the row's key, and finding the row in %s also takes %s; set debezium.tombstones: skip, and rely on the deletes",
				mirror.Table.Name, strings.Join(lacked, ", ")))
		}
		if mirror.replaces && len(lacked) > 0 && old.hasOnly(old.keyAmong(mirror.locating)) {
			return s.blame(at, fmt.Errorf("the delete has only the row's key, beside nulls, zeros and defaults, and finding the row in %s also takes %s, so it stays there; "+
				"have the source send old rows, as with REPLICA IDENTITY FULL, or order and shard this one by %s alone",
				mirror.Table.Name, strings.Join(lacked, ", "), strings.Join(old.keyAmong(mirror.locating), ", ")))
		}
		if err := old.giveDeleted(at, s.events.Version()); err != nil {
			return err
		}
	}
	return nil
}

// deleteOldRows appends a deleted row to each table in which an update's new row does not take the place of its old one.
// It must come before the new row, which then wins if the two have one sorting key after all.
func (s *changeStream) deleteOldRows(m *source.Message, key debezium.Key, row datum.Node, takers []bool) error {
	if len(s.moving.outside(key)) == 0 {
		return nil
	}
	old, err := s.readOldRow(m, key, false)
	if err != nil || !old.isTold && !key.Exists() {
		return err
	}

	for at := range s.mirrors {
		mirror, version := &s.mirrors[at], s.events.Version()
		staysThere := takers[at] && (!old.isTold || !old.differs(row, mirror.placing()))
		if !mirror.replaces || !old.mayHave[at] || staysThere {
			continue
		}

		// Of two rows with one sorting key and one version, FINAL may choose either if they lie in two partitions.
		if takers[at] && old.differs(row, mirror.partitioning) && !old.differs(row, mirror.separating) && version > 0 {
			version--
		}
		if err := old.giveDeleted(at, version); err != nil {
			return err
		}
	}
	return nil
}
