package transcode

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"chsink/internal/filter"
	"chsink/internal/format/debezium"
	"chsink/internal/registry"
	"chsink/source"
)

// Survey is what some change events tell of their source.
type Survey struct {
	// Key has the fields of all their keys.
	Key []string
	// Sources is empty if no event changes a row.
	Sources []*SourceTable
}

// SourceTable is what the events of one table of the source have shown.
type SourceTable struct {
	debezium.Origin
	// LacksBefore says that the newest update has no before or, without any update, that the connector may send none.
	LacksBefore bool
	// LacksValues says that an update may have a placeholder for an unchanged large value.
	LacksValues bool

	// updated is the timestamp of the newest update, if there is any.
	updated   int64
	hasUpdate bool
}

// Survey reads the change events among some messages, and skips the others. It fails only if the schema registry does.
func (p *Plans) Survey(ctx context.Context, messages []source.Message) (Survey, error) {
	var survey Survey
	if p.transcoder.options.Debezium == nil {
		return survey, nil
	}
	events, isStream := p.transcoder.newReader(p.Tables[0]).(*debezium.Reader)
	began := time.Now()

	for i := 0; i < len(messages) && isStream; {
		missing, isPending := errors.AsType[*registry.NotLoaded](survey.add(events, &messages[i]))
		if !isPending {
			i++
			continue
		}
		if err := missing.Load(ctx, began); err != nil {
			return Survey{}, err
		}
	}
	return survey, nil
}

// add may be repeated for a message whose schema has had to be loaded.
func (s *Survey) add(events *debezium.Reader, m *source.Message) error {
	if m.Value == nil || m.Damage != nil {
		return nil
	}
	kind, err := events.Open(m)
	if err != nil || kind == debezium.Control || kind == debezium.Truncation {
		return err
	}

	from := s.sourceOf(&events.Source)
	if kind == debezium.Update && (!from.hasUpdate || m.Timestamp >= from.updated) {
		from.hasUpdate, from.updated = true, m.Timestamp
		from.LacksBefore = !events.HasBefore()

		// A source that may log only the key has the large values too, once it logs the whole old row.
		logsWholeRows := events.Source.MayOmitValues() && !from.LacksBefore
		from.LacksValues = events.Source.MayUsePlaceholders() && !logsWholeRows
	}

	key, err := events.Key()
	for _, field := range key.Names() {
		if !slices.Contains(s.Key, field) {
			s.Key = append(s.Key, field)
		}
	}
	return err
}

// sourceOf finds the entry of the current event's table, or adds it.
func (s *Survey) sourceOf(facts *debezium.Source) *SourceTable {
	origin := facts.Origin()
	if at := slices.IndexFunc(s.Sources, func(known *SourceTable) bool { return known.Origin == origin }); at >= 0 {
		return s.Sources[at]
	}

	added := &SourceTable{Origin: origin, LacksBefore: facts.MayOmitValues(), LacksValues: facts.MayUsePlaceholders()}
	s.Sources = append(s.Sources, added)
	return added
}

// Condition is the filter or the condition of a route.
type Condition struct {
	// Name is its place in the mapping.
	Name string
	// Fields are those of a record that it reads.
	Fields []string
}

// Conditions lists those that decide which tables take a record.
func (t *Transcoder) Conditions() (all []Condition) {
	if t.filter != nil {
		all = append(all, Condition{"the filter", filter.NewScope(nil, t.filter).Fields()})
	}
	for i, condition := range t.conditions {
		all = append(all, Condition{fmt.Sprintf("routes[%d]", i), filter.NewScope(nil, condition).Fields()})
	}
	return all
}
