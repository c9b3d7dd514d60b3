package mirror

import (
	"cmp"
	"errors"
	"slices"

	"chsink/internal/transcode"
)

// mostMoves bounds the changes of key through which a value is followed.
const mostMoves = 10_000

// past is all that is known of the keys that a batch asks about. It does no input or output.
type past struct {
	// timelines has an entry for each of those keys, and for each that they have come from.
	timelines map[string]*timeline
	events    map[transcode.MessageID]*transcode.Event
	// parcels are filed by their old keys.
	parcels map[string][]*parcel
	// forgets says that merges remove the tables' older rows.
	forgets bool
}

func newPast(keys map[string]bool, forgets bool) *past {
	p := &past{timelines: map[string]*timeline{}, events: map[transcode.MessageID]*transcode.Event{}, parcels: map[string][]*parcel{}, forgets: forgets}
	for key := range keys {
		p.timelines[key] = &timeline{forgets: forgets}
	}
	return p
}

// isWanted reports whether a key is one of those that are asked about.
func (p *past) isWanted(key string) bool { return p.timelines[key] != nil }

// addEvent adds an event unless it is known, and reports whether it has.
func (p *past) addEvent(event *transcode.Event, isInLog bool) bool {
	id := transcode.IDOf(&event.Message)
	if p.events[id] != nil {
		return false
	}
	p.events[id] = event
	t := p.timelines[event.Key]
	if event.IsUnplaced {
		t.unplaced = append(t.unplaced, event)
		return true
	}
	t.entries = append(t.entries, &entry{version: event.Version, event: event, isInLog: isInLog})
	return true
}

// addRow takes a row of one table. Its values are nil if it is deleted.
func (p *past) addRow(key string, version uint64, isDeleted bool, values []transcode.StoredValue) {
	t := p.timelines[key]
	t.entries = append(t.entries, &entry{version: version, hasRow: true, isLive: !isDeleted, stored: values})
}

// sort must come between the last addition and the first find.
func (p *past) sort() {
	for _, t := range p.timelines {
		t.sort()
	}
	for _, parcels := range p.parcels {
		slices.SortFunc(parcels, func(a, b *parcel) int { return cmp.Compare(a.Move.Offset, b.Move.Offset) })
	}
}

// find returns the values that some fields had before an event, through any changes of its key.
func (p *past) find(event *transcode.Event, sought fields) *finding {
	t := p.timelines[event.Key]
	if event.IsUnreadable {
		return &finding{failure: errUnreadable}
	}
	f := t.find(t.indexOf(event.Version), sought)

	for range mostMoves {
		if f.awaits == nil {
			return f
		}
		earlier := p.findBefore(f.awaits, f.rest)
		if earlier == nil {
			return f
		}
		joined := *earlier
		joined.Donors = slices.Concat(f.Donors, earlier.Donors)
		f = &joined
	}
	return &finding{failure: errors.New("its key has changed too often to be followed")}
}

// findBefore returns the values that an old key had when it moved, or nil if nothing tells of that move.
// Of a delete that was sent twice, the first counts, as the old key may have been another row by the second.
func (p *past) findBefore(m *move, sought fields) *finding {
	var found *finding
	best := 0
	for _, saved := range p.parcels[m.OldKey] {
		if likeness := m.likeness(saved.Move); likeness > best {
			found, best = saved.open(sought), likeness
		}
	}

	t := p.timelines[m.OldKey]
	if t == nil {
		return found
	}
	for at, e := range t.entries {
		if e.event == nil || !e.event.IsDelete {
			continue
		}
		likeness := m.likeness(moveOut(e.event))
		mendsParcel := likeness > 0 && likeness == best && found.failure != nil
		if isBetter := likeness > best || mendsParcel; isBetter && !errors.Is(t.find(at, sought).failure, errSuperseded) {
			found, best = t.find(at, sought), likeness
		}
	}
	return found
}

// parcelFor returns the saved values of a move, or nil.
func (p *past) parcelFor(m move) *parcel {
	for _, saved := range p.parcels[m.OldKey] {
		if saved.Move == m {
			return saved
		}
	}
	return nil
}
