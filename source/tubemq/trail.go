package tubemq

import "time"

// trail follows a partition's fetches, to find the places at which the broker may have skipped.
//
// A fetch whose position has expired is served from the oldest entry, and says nothing of that.
// Its start does not prove a skip either, as the fetch before may have stepped over the entries of
// other partitions or tags. But a register is kept within what the broker has, so one at the
// place in doubt tells.
type trail struct {
	// reached is the least offset at which the broker can stand.
	reached int64
	// doubt, if inDoubt, is the first offset from which entries may have been skipped.
	doubt   int64
	inDoubt bool

	// lastFetch is when that was, and endAtLastFetch the end as it was known before it.
	lastFetch      time.Time
	endAtLastFetch int64
}

// fetched takes a fetch of so many messages, and the end as it was known before. What lies
// beyond that end is too new to have expired.
func (t *trail) fetched(offset int64, messages int, end int64) {
	if t.reached < offset && offset < end {
		t.suspect()
	}
	t.reached = offset + int64(messages)*indexUnit
	t.lastFetch = time.Now()
	t.endAtLastFetch = end
}

// foundNothing takes a fetch without messages, which does not tell where it began. Only one that
// follows a stored offset is judged, and only if the reader has been behind or has rested.
func (t *trail) foundNothing(followsStored bool, end int64) {
	mayBeOld := t.reached < t.endAtLastFetch || time.Since(t.lastFetch) > settleEvery
	if followsStored && t.reached < end && mayBeOld {
		t.suspect()
	}
	t.lastFetch = time.Now()
	t.endAtLastFetch = end
}

func (t *trail) suspect() {
	if !t.inDoubt {
		t.doubt = t.reached
		t.inDoubt = true
	}
}
