package deliver

import "time"

// pacer is one sender's dealings with the Pace, which may be nil. It belongs to the sender's
// goroutine, but for noteInsert, which only touches the insert's own delivery.
type pacer struct {
	pace *Pace
	// isDropping says that best_effort has given the last batch up. Small batches would then
	// only make it fall behind, so the pace does not apply.
	isDropping bool
}

// noteInsert tells the pace of an insert that has just been answered, if that shows how long its rows take.
// The search for refused rows counts too, so that rows keep landing while it is slow.
func (p *pacer) noteInsert(a *Attempt, in *insert, rows int, began time.Time, err error) {
	timed := timedInsert{rows: rows, took: time.Since(began), allowed: in.opened.Timeout() - began.Sub(in.openedAt)}
	if p.pace == nil || timed.allowed <= 0 {
		return
	}

	in.delivery.ranOutOfTime = err != nil && timed.took >= timed.allowed
	mayBeIgnored := a.origin != sealedHere || in.delivery.state >= uncertain
	if in.delivery.ranOutOfTime || err == nil && !mayBeIgnored {
		timed.took += a.searched
		p.pace.note(in.destination.Index, timed)
	}
}

// rowsAfter is the PaceRows of a finished batch.
func (p *pacer) rowsAfter(a *Attempt) int {
	switch {
	case p.pace == nil:
		return 0
	case p.isDropping:
		return plenty
	}

	rows := make([]int, len(a.deliveries))
	for i, d := range a.deliveries {
		rows[i] = d.sentBefore.rows
	}
	return p.pace.rowsLike(rows)
}
