package flow

import (
	"maps"
	"slices"
	"sync"
	"time"

	"chsink/internal/batch"
	"chsink/internal/deliver"
	"chsink/internal/intent"
	"chsink/source"
)

// intake lets sources, the pool, the senders and a timer share one Assembler, and passes each
// batch that it seals on to the senders.
//
// mu guards the assembler and its tracks, and is never held during a wait. The senders' lock is
// taken under it, which keeps a lane's batches in order.
type intake struct {
	senders  *senders
	throttle *throttle

	mu        sync.Mutex
	assembler *batch.Assembler
	tracks    map[*source.Assignment]*batch.Track
	// timer fires at due, when the interval of an open batch has passed. It is nil until then.
	timer *time.Timer
	due   time.Time
}

// change runs an operation on the assembler, and passes on what has been sealed by it.
func (in *intake) change(operation func(*batch.Assembler)) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.assembler.SetLimited(in.throttle.restraint().holds)
	operation(in.assembler)

	sealed, due := in.assembler.TakeSealed(time.Now())
	for _, b := range sealed {
		in.senders.push(b.Lane, deliver.NewAttempt(b))
	}
	in.setTimerLocked(due)
}

func (in *intake) setTimerLocked(due time.Time) {
	if due.Equal(in.due) {
		return
	}
	in.due = due
	if in.timer != nil {
		in.timer.Stop()
	}
	if !due.IsZero() {
		in.timer = time.AfterFunc(time.Until(due), func() { in.change(func(*batch.Assembler) {}) })
	}
}

// assign starts a track. If its last owner has left a batch open, that is queued first, and
// the track goes on at the given end of its range.
func (in *intake) assign(assignment *source.Assignment, open *intent.Intent, end source.Position) {
	in.mu.Lock()
	defer in.mu.Unlock()
	track := in.assembler.Assign(assignment)
	in.tracks[assignment] = track
	if open != nil {
		in.assembler.Recovering(track, end)
		in.senders.push(track.Lane, deliver.Recover(track, open))
	}
}

// revoke ends a track, and reports whether it leaves anything unconfirmed.
func (in *intake) revoke(assignment *source.Assignment) (unconfirmed bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	track := in.tracks[assignment]
	delete(in.tracks, assignment)
	in.assembler.Revoke(track)
	return track.Unconfirmed()
}

// begin gives a chunk its place in the order.
func (in *intake) begin(chunk *source.Chunk) *batch.Fragment {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.assembler.Begin(in.tracks[chunk.Assignment], chunk)
}

// sendersOfUnconfirmed lists the senders that have yet to confirm something that was read under
// these assignments.
func (in *intake) sendersOfUnconfirmed(assignments []*source.Assignment) []int {
	in.mu.Lock()
	defer in.mu.Unlock()

	var senders []int
	for _, a := range assignments {
		track := in.tracks[a]
		if track != nil && track.Unconfirmed() && !slices.Contains(senders, senderOf(track.Lane)) {
			senders = append(senders, senderOf(track.Lane))
		}
	}
	return senders
}

// hasUnread reports whether the lags have more than what has been delivered.
func (in *intake) hasUnread(lags []source.Lag) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.ContainsFunc(lags, func(lag source.Lag) bool {
		track := in.tracks[lag.Assignment]
		return track != nil && lag.Messages > track.Ahead()
	})
}

func (in *intake) assignments() []*source.Assignment {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Collect(maps.Keys(in.tracks))
}

func (in *intake) load() batch.Load {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.assembler.Load()
}

// oldestOpen is the time of the oldest message in an open batch, or zero.
func (in *intake) oldestOpen() time.Time {
	in.mu.Lock()
	defer in.mu.Unlock()
	var oldest time.Time
	for _, b := range in.assembler.Open() {
		oldest = earlier(oldest, b.Oldest)
	}
	return oldest
}
