package transcode

import "chsink/source"

// Truncation is an event which says that the source table has been emptied.
type Truncation struct {
	MessageID
	// Version is above that of every row that it removes, and of no later one but those of a snapshot.
	Version uint64
}

// truncationError ends the reading of a truncation, which gives no row.
type truncationError struct{ version uint64 }

func (*truncationError) Error() string {
	return "the source table has been truncated, and debezium.truncate is not apply"
}

// truncate deals with the current event, which says that the source table has been emptied.
func (s *changeStream) truncate(*source.Message) error {
	return &truncationError{version: s.events.Version()}
}

// noteTruncation leaves a truncation to the sender, as only the servers can tell whether it may
// be applied. One that is to be a dead letter anyway is noted too, so that the sender can give it
// a reason with the statement to run. That reason comes back as the veto.
func (d *Decoder) noteTruncation(m *source.Message, event *truncationError, veto Veto, content *Content) error {
	if veto != nil {
		if err := veto(m); err != nil {
			return err
		}
	}

	content.Tally.Truncations = append(content.Tally.Truncations, Truncation{MessageID: IDOf(m), Version: event.version})
	if !d.plans.transcoder.options.Debezium.AppliesTruncations() {
		return event
	}
	return nil
}
