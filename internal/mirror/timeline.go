package mirror

import (
	"cmp"
	"errors"
	"slices"

	"chsink/internal/transcode"
)

// Why a key has no earlier value.
var (
	errNoEarlier  = errors.New("no earlier version of the row is in the batch, the table or the dead letters; once there is one, replay this message")
	errDeleted    = errors.New("the row's earlier version has been deleted or filtered out")
	errUnreadable = errors.New("an earlier change of the row cannot be read; replay that first, or delete its dead letter")
	// errSuperseded is no failure: the tables have a later version of the row.
	errSuperseded = errors.New("a later version has taken the place of the row")
)

// entry is one version of a key. An event may tell of it, or a row of the tables, or both.
type entry struct {
	version uint64
	event   *transcode.Event
	// isInLog says that the event has been read with its neighbours, and is no dead letter of an earlier batch.
	isInLog bool
	// hasRow says that a table has a row of this version, and isLive that one of those is not deleted. stored has its values.
	hasRow, isLive bool
	stored         []transcode.StoredValue

	// found is what the last look from here has found for the fields in sought.
	found  *finding
	sought fields
}

// follows reports whether the log has had an event after another, with none of the key missing between them.
// A connector that restarts sends older events again, behind newer ones.
func (e *entry) follows(other *entry) bool {
	return e.isInLog && other.isInLog && e.event.Message.Offset > other.event.Message.Offset
}

// fields names some fields. The nil value stands for all.
type fields []string

// lackedBy returns those that a donor lacks too.
func (f fields) lackedBy(lacks []string) fields {
	rest := fields{}
	for _, field := range lacks {
		if f == nil || slices.Contains(f, field) {
			rest = append(rest, field)
		}
	}
	return rest
}

func (f fields) isNone() bool { return f != nil && len(f) == 0 }

func (f fields) equal(other fields) bool {
	return (f == nil) == (other == nil) && slices.Equal(f, other)
}

// finding is what is known of some fields' values at a version.
type finding struct {
	transcode.Earlier
	// rest are the fields that no donor has.
	rest fields
	// Those are in Stored, unless there is a failure or they came with the move that the finding awaits.
	awaits  *move
	failure error
}

// addDonor takes an event that has any of the rest.
func (f *finding) addDonor(donor transcode.Donor) {
	rest := f.rest.lackedBy(donor.Lacks)
	if !rest.equal(f.rest) {
		f.Donors, f.rest = append(slices.Clip(f.Donors), donor), rest
	}
}

// timeline has the known versions of one key.
type timeline struct {
	entries []*entry
	// unplaced are unreadable events whose versions are not known.
	unplaced []*transcode.Event
	// forgets says that merges remove the older rows.
	forgets bool
	// latestRow is the index of the last entry that has a row, or -1. sort sets it.
	latestRow int
}

// sort orders the entries, and joins each row to its event. Of an event that was sent twice, the first counts.
func (t *timeline) sort() {
	slices.SortStableFunc(t.entries, func(a, b *entry) int { return cmp.Compare(a.version, b.version) })

	joined := t.entries[:0]
	for _, e := range t.entries {
		last := len(joined) - 1
		if last < 0 || joined[last].version != e.version {
			joined = append(joined, e)
			continue
		}
		same := joined[last]
		same.event, same.isInLog = cmp.Or(same.event, e.event), same.isInLog || e.isInLog
		same.hasRow, same.isLive = same.hasRow || e.hasRow, same.isLive || e.isLive
		same.stored = append(same.stored, e.stored...)
	}

	t.entries, t.latestRow = joined, -1
	for i, e := range joined {
		if e.hasRow {
			t.latestRow = i
		}
	}
}

// indexOf finds the entry of a version.
func (t *timeline) indexOf(version uint64) int {
	at, _ := slices.BinarySearchFunc(t.entries, version, func(e *entry, version uint64) int { return cmp.Compare(e.version, version) })
	return at
}

// find looks for the values that some fields had just before the event of an entry.
func (t *timeline) find(at int, sought fields) *finding {
	e := t.entries[at]
	if e.found != nil && e.sought.equal(sought) {
		return e.found
	}

	e.sought = sought
	mayPrecede := func(other *transcode.Event) bool { return other.Message.Offset < e.event.Message.Offset }
	switch isWritten := t.forgets && at <= t.latestRow; {
	case slices.ContainsFunc(t.unplaced, mayPrecede):
		e.found = &finding{rest: sought, failure: errUnreadable}
	case t.continues(at, sought):
		e.found = t.entries[at-1].found
	case isWritten:
		e.found = t.findAgain(at, sought)
	default:
		e.found = t.lookBack(at, sought, func(*entry) bool { return true })
	}
	return e.found
}

// continues reports whether the entry before has lacked the same fields, and so has found the same.
// That spares a key with many changes a long way for each.
func (t *timeline) continues(at int, sought fields) bool {
	if at == 0 || sought == nil {
		return false
	}
	e, before := t.entries[at], t.entries[at-1]
	isPlain := before.found != nil && before.found.failure == nil && before.sought.equal(sought) && !before.event.IsDelete
	return isPlain && e.follows(before) && moveInto(e.event) == nil
}

// lookBack goes through the earlier entries, for as long as they are to be trusted.
func (t *timeline) lookBack(at int, sought fields, isTrusted func(*entry) bool) *finding {
	f := &finding{rest: sought}
	for !f.rest.isNone() {
		f.awaits = moveInto(t.entries[at].event)
		if f.awaits != nil {
			return f
		}

		at--
		if at < 0 || !isTrusted(t.entries[at]) {
			f.failure = errNoEarlier
			return f
		}

		e := t.entries[at]
		switch {
		case e.event == nil && e.isLive:
			f.Stored = e.stored
			return f
		case e.event == nil || e.event.IsDelete:
			f.failure = errDeleted
			return f
		case e.event.IsUnreadable:
			f.failure = errUnreadable
			return f
		}

		f.addDonor(donorOf(e.event))
		if e.isLive && !f.rest.isNone() {
			f.Stored = e.stored
			return f
		}
	}
	return f
}

// findAgain is for an event that the tables have had already, or have a later version of. The rows before
// it may have been merged away, so only its neighbours in the log and the rows from it onwards are to be trusted.
func (t *timeline) findAgain(at int, sought fields) *finding {
	own := t.entries[at]
	f := t.lookBack(at, sought, own.follows)
	if f.failure == nil && f.awaits == nil {
		return f
	}

	// A later row has the same values if no change up to it has set them.
	for i := at; i <= t.latestRow && !own.event.IsDelete; i++ {
		e := t.entries[i]
		leavesThem := i > at && e.follows(t.entries[i-1]) && !e.event.IsDelete && moveInto(e.event) == nil && f.rest.lackedBy(e.event.Lacks).equal(f.rest)
		if i > at && !leavesThem {
			break
		}
		if e.isLive {
			return &finding{Earlier: transcode.Earlier{Donors: f.Donors, Stored: e.stored}, rest: f.rest}
		}
	}

	if at < t.latestRow {
		return &finding{rest: sought, failure: errSuperseded}
	}
	return t.lookBack(at, sought, func(*entry) bool { return true })
}

func donorOf(event *transcode.Event) transcode.Donor {
	return transcode.Donor{Value: event.Message.Value, Headers: event.Message.Headers, Lacks: event.Lacks}
}
