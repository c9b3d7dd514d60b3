package transcode

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"chsink/internal/column"
	"chsink/internal/datum"
	"chsink/internal/decode"
	"chsink/internal/format/debezium"
	"chsink/source"
)

// carried is a change stream's part in carrying unchanged large values over.
type carried struct {
	answers Answers
	mayAsk  bool
	// question is that of the current event, if it has asked one.
	question *Question

	// donors reads earlier events, into donated. It is nil until there is one.
	donors  *debezium.Reader
	donated datum.Tree
}

// newRow is the row of an insert or an update.
type newRow struct {
	node datum.Node
	// lacks names the fields that it has no value for.
	lacks  fieldSet
	takers []bool
}

// giveChange appends the rows of an insert or an update.
func (s *changeStream) giveChange(m *source.Message, key debezium.Key, kind debezium.Kind) error {
	row, err := s.readNewRow(m, &Earlier{})
	if err != nil {
		return err
	}

	answer := &Answer{}
	if needed := s.neededOf(row); len(needed) > 0 {
		answer, err = s.answerTo(m, key, needed, row.takers)
		if answer == nil {
			return err
		}
		if row, err = s.complete(m, row, answer); err != nil {
			return err
		}
	}

	if kind == debezium.Update {
		if err := s.deleteOldRows(m, key, row.node, row.takers); err != nil {
			return err
		}
	}
	for at, takes := range row.takers {
		if !takes {
			continue
		}
		if err := s.presetStored(at, row.lacks, answer.Stored); err != nil {
			return s.blame(at, err)
		}
		if err := s.give(m, at, row.node); err != nil {
			return err
		}
	}
	return nil
}

// readNewRow adds the row to the tree, with the earlier values that can be fields. Its takers are nil while the conditions lack one.
func (s *changeStream) readNewRow(m *source.Message, earlier *Earlier) (row newRow, err error) {
	if row.node, err = s.events.AppendRow(s.tree); err != nil {
		return row, err
	}
	row.lacks = s.hidePlaceholders(row.node)
	for _, donor := range earlier.Donors {
		if row.lacks, err = s.takeFrom(m, donor, row.lacks); err != nil {
			return row, err
		}
	}
	row.lacks = slices.DeleteFunc(row.lacks, func(field string) bool { return s.takeStoredText(field, earlier.Stored) })

	err = s.finish(row.node, s.events.Version(), false)
	if err == nil && !slices.ContainsFunc(row.lacks, s.routing.has) {
		row.takers, err = s.takersOf(row.node)
	}
	return row, err
}

// hidePlaceholders takes the fields that have one out of a row, and names them.
func (s *changeStream) hidePlaceholders(row datum.Node) (lacks fieldSet) {
	for name, value := range s.tree.Members(row) {
		if s.events.Placeholder.Is(s.tree, value) {
			lacks = append(lacks, string(name))
			s.tree.Unname(value)
		}
	}
	return lacks
}

// neededOf lists those of the fields that a row lacks for which the mapping has a use.
func (s *changeStream) neededOf(row newRow) fieldSet {
	return slices.DeleteFunc(slices.Clone(row.lacks), func(field string) bool {
		for at := range s.mirrors {
			if (row.takers == nil || row.takers[at]) && (len(s.mirrors[at].columnsOf(field)) > 0 || s.keepsUnknown(at, field)) {
				return false
			}
		}
		return !s.routing.has(field)
	})
}

// keepsUnknown reports whether a table has a use for a field without a column.
func (s *changeStream) keepsUnknown(at int, field string) bool {
	isField := func(path decode.Path) bool { return strings.EqualFold(path.String(), field) }
	return s.mirrors[at].WatchesUnknown() && !slices.ContainsFunc(s.transcoder.options.Exclude, isField)
}

// answerTo returns nil if the event cannot have its values. It has then asked for them, or the error says why not.
func (s *changeStream) answerTo(m *source.Message, key debezium.Key, needed fieldSet, takers []bool) (*Answer, error) {
	answer := s.carried.answers[IDOf(m)]
	shared := slices.IndexFunc(s.mirrors, func(m mirrored) bool { return m.sharedBy != "" })
	switch {
	case shared >= 0:
		return nil, lackOf(needed[0], fmt.Errorf("its key alone does not find its earlier value, as the table is also ordered by %s", s.mirrors[shared].sharedBy))
	case !key.Exists():
		return nil, lackOf(needed[0], errors.New("the message has no key by which to find its earlier value"))
	case answer != nil && answer.Failure != nil:
		return nil, lackOf(needed[0], answer.Failure)
	case answer != nil:
		return answer, nil
	case !s.carried.mayAsk:
		return nil, lackOf(needed[0], errors.New("only a run or a replay looks its earlier value up"))
	}
	return nil, s.ask(m, key, needed, takers)
}

// ask makes the current event a question. The key is no longer valid afterwards.
func (s *changeStream) ask(m *source.Message, key debezium.Key, fields []string, takers []bool) (err error) {
	question := &Question{Message: IDOf(m), Key: key.JSON(), Fields: fields, Takers: takers}
	question.OtherKey, err = s.otherKey()
	if err == nil {
		s.carried.question = question
	}
	return err
}

// unreadableKey stands for a header that cannot be read. It is no JSON, and so equals no key.
const unreadableKey = "unreadable"

// otherKey is the JSON of the other half's key, or empty if the event does not change its key.
func (s *changeStream) otherKey() (string, error) {
	if !s.events.HasOtherKey() {
		return "", nil
	}
	other, err := s.events.OtherKey()
	switch {
	case errors.Is(err, debezium.ErrNoKey):
		return unreadableKey, nil
	case err != nil:
		return "", err
	}
	return other.JSON(), nil
}

// asksForMove reports whether the delete of a key that changes has become a question. That gets its values saved for the new key, which may lack them.
func (s *changeStream) asksForMove(m *source.Message, old *oldRow) bool {
	if !s.events.HasOtherKey() || !old.key.Exists() || !s.carried.mayAsk || s.carried.answers[IDOf(m)] != nil || !s.events.Source.MayUsePlaceholders() {
		return false
	}

	for i := range s.mirrors {
		mayBeLacked := func(c decode.Column) bool {
			return c.Field() != "" && old.mayBeMadeUp(c.Field()) && s.mirrors[i].mayTakeLarge(c.Field())
		}
		if slices.ContainsFunc(s.mirrors[i].Columns, mayBeLacked) {
			return s.ask(m, old.key, nil, nil) == nil
		}
	}
	return false
}

func lackOf(field string, why error) error {
	return fmt.Errorf("field %s has the placeholder of a large value that has not changed, and %w; "+
		"with REPLICA IDENTITY FULL the source sends such values", column.Excerpt([]byte(field)), why)
}

// complete reads the row again, with the values of its answer.
func (s *changeStream) complete(m *source.Message, lacking newRow, answer *Answer) (newRow, error) {
	if answer.IsSuperseded {
		lacking.takers = make([]bool, len(s.tables))
		return lacking, nil
	}

	row, err := s.readNewRow(m, &answer.Earlier)
	if at := slices.IndexFunc(row.lacks, s.routing.has); at >= 0 && err == nil {
		return row, lackOf(row.lacks[at], errors.New("the filter or a route needs it, which takes a String column of that field"))
	}
	return row, err
}

// takeFrom adds to the open row the fields that a donor has, and returns the others.
func (s *changeStream) takeFrom(m *source.Message, donor Donor, lacks fieldSet) (rest fieldSet, err error) {
	c := &s.carried
	if c.donors == nil {
		c.donors = s.transcoder.newReader(s.mirrors[0].Plan).(*debezium.Reader)
		c.donors.GuessBy(s.plans())
	}

	c.donated.Rewind(datum.Mark{})
	row := datum.None
	if _, err = c.donors.Open(&source.Message{Partition: m.Partition, Value: donor.Value, Headers: donor.Headers}); err == nil {
		row, err = c.donors.AppendRow(&c.donated)
	}
	if err != nil {
		return nil, fmt.Errorf("the earlier change that has its large values: %w", err)
	}

	for _, field := range lacks {
		value := datum.Member(&c.donated, row, []byte(field))
		switch {
		case fieldSet(donor.Lacks).has(field):
			rest = append(rest, field)
		case value == datum.None:
			return nil, lackOf(field, errors.New("the change before it has no such field"))
		default:
			s.tree.SetName(field)
			s.tree.Copy(&c.donated, value)
		}
	}
	return rest, nil
}

// takeStoredText adds a field that a condition needs to the open row, if a column holds all of it as text.
func (s *changeStream) takeStoredText(field string, stored []StoredValue) bool {
	at := slices.IndexFunc(stored, func(v StoredValue) bool { return v.IsText && strings.EqualFold(v.Origin, field) })
	if at < 0 || !s.routing.has(field) || s.isMadeUp(field, stored[at]) {
		return false
	}

	value := datum.Scalar{Kind: datum.Text, Bytes: stored[at].Value}
	if value.Bytes == nil {
		value.Kind = datum.Null
	}
	s.tree.SetName(field)
	s.tree.Add(&value)
	return true
}

// presetStored gives a table's next row the stored value of each column whose field it lacks.
func (s *changeStream) presetStored(at int, lacks fieldSet, stored []StoredValue) error {
	mirror := &s.mirrors[at]
	for _, field := range lacks {
		columns := mirror.columnsOf(field)
		takesAll := slices.ContainsFunc(columns, func(i int) bool { return strings.EqualFold(mirror.Columns[i].Origin(), field) })
		if !takesAll && s.keepsUnknown(at, field) {
			return lackOf(field, errors.New("no column has all of its earlier value"))
		}

		for _, i := range columns {
			value, isFound := storedFor(mirror, i, stored)
			if !isFound || s.isMadeUp(field, value) {
				return lackOf(field, fmt.Errorf("the earlier row has no value for the column %s", mirror.Columns[i].Name))
			}
			if err := s.tables[at].Preset(i, value.Value, value.IsText); err != nil {
				return err
			}
		}
	}
	return nil
}

// storedFor finds a column's own earlier value, or else that of another table's column with the same origin.
func storedFor(mirror *mirrored, i int, stored []StoredValue) (_ StoredValue, isFound bool) {
	c, name := &mirror.Columns[i], mirror.Table.Name.String()
	at := slices.IndexFunc(stored, func(v StoredValue) bool { return v.Table == name && v.Column == c.Name })
	if at < 0 {
		at = slices.IndexFunc(stored, func(v StoredValue) bool { return v.Table != name && v.Origin == c.Origin() })
	}
	if at < 0 {
		return StoredValue{}, false
	}
	return stored[at], true
}

// isMadeUp reports whether a stored value cannot be that of a field, as when its column is younger than its row.
func (s *changeStream) isMadeUp(field string, v StoredValue) bool {
	isEmpty := slices.Contains([]string{"", "[]", "{}"}, string(v.Value[:min(len(v.Value), 3)])) && (!v.IsText || len(v.Value) == 0)
	return isEmpty && strings.EqualFold(v.Origin, field) && s.events.Source.OmitsOnlyLarge() || s.holdsPlaceholder(v)
}

// holdsPlaceholder finds one that an earlier release has stored as data.
func (s *changeStream) holdsPlaceholder(v StoredValue) bool {
	const longest = 4096
	if len(v.Value) > longest || len(v.Value) == 0 {
		return false
	}
	if s.events.Placeholder.IsText(v.Value) {
		return true
	}

	tree := &s.carried.donated
	tree.Rewind(datum.Mark{})
	value, err := new(decode.Walker).Append(tree, v.Value)
	return err == nil && s.events.Placeholder.Is(tree, value)
}
