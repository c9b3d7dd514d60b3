package mirror

import (
	"encoding/json"
	"errors"
	"fmt"

	"chsink/internal/transcode"
)

// move is a change of a row's key: a delete of the old key and an insert of the new one, often in another partition.
type move struct {
	OldKey string `json:"old_key"`
	NewKey string `json:"new_key"`
	// Place and Time are those of the change in the source.
	Place string `json:"place"`
	Time  string `json:"time"`
	// Partition and Offset are those of the half that tells of it.
	Partition string `json:"partition"`
	Offset    int64  `json:"offset"`
}

// moveInto returns the move of which an event is the insert, or nil.
func moveInto(e *transcode.Event) *move {
	if e.IsDelete || e.OtherKey == "" {
		return nil
	}
	return &move{OldKey: e.OtherKey, NewKey: e.Key, Place: e.Place, Time: e.Time, Partition: e.Message.Partition.Name, Offset: e.Message.Offset}
}

// moveOut returns the move of which a delete would be the first half. Its new key is empty if the event names none.
func moveOut(e *transcode.Event) move {
	return move{OldKey: e.Key, NewKey: e.OtherKey, Place: e.Place, Time: e.Time, Partition: e.Message.Partition.Name, Offset: e.Message.Offset}
}

// rerouting is the move of an update that takes its row to another table, under the same key.
func rerouting(e *transcode.Event) move {
	return move{OldKey: e.Key, NewKey: e.Key, Place: fmt.Sprintf("%s, version %d", e.Place, e.Version), Time: e.Time}
}

// likeness says how surely a delete of the old key is the other half of this insert. It is 0 if it is not.
func (m *move) likeness(out move) int {
	const withTombstone = 2
	distance := m.Offset - out.Offset
	switch {
	case out.OldKey == out.NewKey:
		return 0
	case m.Place != "" && m.Place == out.Place:
		return 3
	case m.Partition == out.Partition && distance > 0 && distance <= withTombstone:
		return 2
	case m.Place == "" && out.Place == "" && m.Time != "" && m.Time == out.Time && m.NewKey == out.NewKey:
		return 1
	}
	return 0
}

// parcel has the values that an old key had, for the new key to take. The old key's row cannot keep
// them: once it is deleted, or the key is used again, a merge may remove it at any time.
// The same holds for a row that a route moves, if only the table that it leaves is written before a crash.
//
// Its JSON is a stored format, of version 1.
type parcel struct {
	Version int  `json:"version"`
	Move    move `json:"move"`
	transcode.Earlier
	// Awaits is an earlier move that has the values which the donors lack, if those were not known yet.
	Awaits *move `json:"awaits,omitempty"`
	// Failure says why those are not known at all.
	Failure string `json:"failure,omitempty"`
}

const parcelVersion = 1

func parcelOf(m move, f *finding) *parcel {
	p := &parcel{Version: parcelVersion, Move: m, Earlier: f.Earlier, Awaits: f.awaits}
	if f.failure != nil {
		p.Failure = f.failure.Error()
	}
	return p
}

func parseParcel(text []byte) (*parcel, error) {
	p := &parcel{}
	if err := json.Unmarshal(text, p); err != nil {
		return nil, fmt.Errorf("the saved values of a changed key are damaged: %w", err)
	}
	if p.Version != parcelVersion {
		return nil, fmt.Errorf("the values of a changed key are saved in format version %d; run the release that wrote them", p.Version)
	}
	return p, nil
}

// open returns what the parcel has for some fields.
func (p *parcel) open(sought fields) *finding {
	f := &finding{rest: sought}
	for _, donor := range p.Donors {
		f.addDonor(donor)
	}
	if f.rest.isNone() {
		return f
	}

	f.Stored, f.awaits = p.Stored, p.Awaits
	if p.Failure != "" {
		f.failure = errors.New("its old key had no value either: " + p.Failure)
	}
	return f
}
