package transcode

import (
	"chsink/internal/decode"
	"chsink/internal/format/debezium"
	"chsink/source"
)

// changeStream gives the tables the rows of change events. It belongs to one dispatcher.
type changeStream struct {
	*dispatcher
	events *debezium.Reader
}

func newChangeStream(d *dispatcher, events *debezium.Reader) *changeStream {
	var plans []*decode.Plan
	for _, row := range d.tables {
		plans = append(plans, row.Plan())
	}
	events.GuessBy(plans)
	return &changeStream{dispatcher: d, events: events}
}

// read appends the rows of one event.
func (s *changeStream) read(m *source.Message) error {
	kind, err := s.events.Open(m)
	switch {
	case err != nil || kind == debezium.Control:
		return err
	case kind == debezium.Truncation:
		return s.truncate(m)
	}

	for _, row := range s.tables {
		row.Partial = kind == debezium.Delete
	}
	return s.giveRecord(s.events)
}
