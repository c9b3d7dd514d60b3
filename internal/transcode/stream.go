package transcode

import (
	"errors"
	"slices"

	"github.com/go-faster/city"

	"chsink/internal/datum"
	"chsink/internal/decode"
	"chsink/internal/format/debezium"
	"chsink/source"
)

// changeStream gives the tables the rows of change events. It belongs to one dispatcher.
//
// Most events are one row, and take the dispatcher's own way. The others are put together in the tree:
// oldrows.go has those that may have to delete a row elsewhere, and lacking.go those that lack a value.
type changeStream struct {
	*dispatcher
	events  *debezium.Reader
	mirrors []mirrored // for each table
	carried carried
	omens   *omens
	// hasLooked says that an event of this run has been looked at for omens.
	hasLooked bool
	// expectsOneRow says that the last insert or update went straight to the columns of the only table.
	// The next is then read into those while it is opened, which is wasted if it takes another way.
	expectsOneRow bool

	// usesEnvelope says that a column takes something of $.
	usesEnvelope bool
	// shardsByKey says that the key decides a row's shard.
	shardsByKey bool
	// routing has the fields that the filter and the routes look at, and moving all that decide where a row is kept.
	routing, moving fieldSet

	// keyed is the partition of the latest event in this run whose key has been compared with those.
	// staysInPlace says that the key had them all.
	keyed        *source.Partition
	staysInPlace bool
}

func newChangeStream(d *dispatcher, events *debezium.Reader) *changeStream {
	options := &d.transcoder.options
	s := &changeStream{dispatcher: d, events: events, usesEnvelope: options.takesEnvelope(), shardsByKey: d.transcoder.ShardsByKey() && d.tables[0].Plan().HasShards()}
	if d.router != nil {
		s.routing = slices.DeleteFunc(slices.Clone(d.router.scope.Fields()), s.isOwnField)
	}

	for _, row := range d.tables {
		row.FramedKey = s.keyReaderOr(row.FramedKey)
		m := newMirrored(row.Plan(), options)
		s.mirrors = append(s.mirrors, m)
		if m.replaces {
			s.moving = slices.Concat(s.moving, m.placing(), s.routing)
		}
	}
	events.GuessBy(s.plans())
	return s
}

func (s *changeStream) plans() (plans []*decode.Plan) {
	for _, row := range s.tables {
		plans = append(plans, row.Plan())
	}
	return plans
}

// isOwnField reports whether a field is one of the two that each row is given.
func (s *changeStream) isOwnField(field string) bool {
	options := s.transcoder.options.Debezium
	return fieldSet{options.VersionColumn, options.DeletedColumn}.has(field)
}

// endRun lets go of what the messages have left behind. The source's key may be another in the next.
func (s *changeStream) endRun() {
	s.keyed, s.hasLooked = nil, false
	s.carried.donors, s.carried.donated = nil, datum.Tree{}
}

// read appends the rows of one event.
func (s *changeStream) read(m *source.Message) error {
	s.carried.question = nil
	if s.expectsOneRow {
		s.events.Expect(s.tables[0])
	}
	kind, isOneRow, err := s.open(m)
	s.events.Settle(isOneRow && err == nil)
	if kind == debezium.Insert || kind == debezium.Update {
		s.expectsOneRow = isOneRow && s.router == nil && !s.isWhole
	}

	switch {
	case err != nil || kind == debezium.Control:
		return err
	case kind == debezium.Truncation:
		return s.truncate(m)
	case isOneRow:
		return s.giveRecord(s.events)
	}

	key, err := s.key()
	if err != nil {
		return err
	}
	s.tree.Rewind(datum.Mark{})
	if kind == debezium.Delete {
		return s.giveDelete(m, key)
	}
	return s.giveChange(m, key, kind)
}

// open makes a message the current event, and prepares the tables for its rows.
func (s *changeStream) open(m *source.Message) (kind debezium.Kind, isOneRow bool, err error) {
	kind, err = s.events.Open(m)
	if err != nil || kind == debezium.Control || kind == debezium.Truncation {
		return kind, false, err
	}

	if !s.hasLooked {
		s.hasLooked = true
		s.lookForOmens(kind)
	}
	s.record = s.events
	for _, row := range s.tables {
		row.Partial = kind == debezium.Delete
	}

	isOneRow, err = s.isOneRow(m, kind)
	if err == nil && s.shardsByKey {
		err = s.placeByKey(m)
	}
	return kind, isOneRow, err
}

// isOneRow reports whether the event's row, as it is, is all that the tables need.
func (s *changeStream) isOneRow(m *source.Message, kind debezium.Kind) (bool, error) {
	hasKey := s.hasKey(m)
	switch {
	case s.usesEnvelope || s.shardsByKey && !hasKey || s.events.MayLack():
		return false, nil
	case kind == debezium.Delete && s.events.HasOtherKey():
		return false, nil
	case kind == debezium.Insert || len(s.moving) == 0:
		return true, nil
	case hasKey && s.keyed == m.Partition:
		return s.staysInPlace, nil
	}

	key, err := s.key()
	s.keyed, s.staysInPlace = nil, len(s.moving.outside(key)) == 0
	if key.Exists() {
		s.keyed = m.Partition
	}
	return s.staysInPlace, err
}

// hasKey reports whether a message has a key of its row, which need not have fields.
func (s *changeStream) hasKey(m *source.Message) bool {
	return len(m.Key) > 0 && !s.transcoder.options.Debezium.IgnoresKeys
}

// key is the zero Key if the message has none with fields.
func (s *changeStream) key() (debezium.Key, error) {
	key, err := s.events.Key()
	if errors.Is(err, debezium.ErrNoKey) {
		return debezium.Key{}, nil
	}
	return key, err
}

// keyReaderOr has $key be the event's key, without its schema. The other reader, which may be nil, takes a key that has no fields.
func (s *changeStream) keyReaderOr(other keyReader) keyReader {
	return func(m *source.Message, tree *datum.Tree) (datum.Node, []byte, error) {
		key, err := s.key()
		switch {
		case err != nil:
			return datum.None, nil, err
		case key.Exists():
			return key.Append(tree), nil, nil
		case other != nil:
			return other(m, tree)
		}
		return datum.None, m.Key, nil
	}
}

// placeByKey sends all changes of a key to one shard. That choice is part of the intent's format.
func (s *changeStream) placeByKey(m *source.Message) error {
	key, err := s.key()
	if err != nil || !s.hasKey(m) {
		return err
	}

	hash := city.CH64(m.Key)
	if key.Exists() {
		hash = key.Hash()
	}
	for _, row := range s.tables {
		row.PlaceBy(hash)
	}
	return nil
}

// finish gives the row that was last added to the tree all that it takes beside its fields.
func (s *changeStream) finish(row datum.Node, version uint64, isDeleted bool) error {
	if s.usesEnvelope {
		s.tree.SetName(decode.Envelope)
		s.tree.SetDerived()
		envelope, err := s.events.AppendEnvelope(s.tree)
		if err != nil {
			return err
		}
		if envelope == datum.None {
			s.tree.AddWord(datum.Null, 0, 0)
		}
	}
	s.events.AddOwn(s.tree, row, version, isDeleted)
	return nil
}

// takersOf says for each table whether the filter and the routes give it a finished row.
func (s *changeStream) takersOf(row datum.Node) (takers []bool, err error) {
	if s.router == nil {
		return []bool{true}, nil
	}
	err = s.splitter.Each(row, 0, func(*decode.Scope) error {
		s.router.look(s.splitter, s.tree)
		takers, err = s.router.route()
		return err
	})
	return slices.Clone(takers), err
}

// give appends a finished row to one table.
func (s *changeStream) give(m *source.Message, at int, row datum.Node) error {
	// Without a key, the rows that replace each other are those of one sorting key.
	if sorting := s.mirrors[at].locating; s.shardsByKey && !s.hasKey(m) && len(sorting) > 0 {
		var values []datum.Node
		for _, field := range sorting {
			values = append(values, s.member(row, field))
		}
		s.tables[at].PlaceBy(debezium.HashOf(s.tree, values, new([]byte)))
	}
	return s.blame(at, s.splitter.Each(row, 0, s.tables[at].FromScope))
}

func (s *changeStream) member(row datum.Node, field string) datum.Node {
	return datum.Member(s.tree, row, []byte(field))
}
