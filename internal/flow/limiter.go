package flow

import (
	"slices"
	"sync"
	"time"
)

const (
	// headStart is how much of the rate may be saved up. It makes up for the time that a source
	// takes to answer, and is all that a start or a rest allows at once.
	headStart = 250 * time.Millisecond
	// holdsOnFor is how long a limit still counts as holding reading back after it has let go. It
	// lets go before every chunk, so this is what keeps the status steady.
	holdsOnFor = 3 * time.Second
)

// Rate is the most that a mapping reads in a second. 0 is no limit.
type Rate struct{ Rows, Bytes int }

// Limiter keeps all workers of a mapping to one Rate. A chunk is taken on credit, and the next has
// to wait until time has paid for it, so no message is too large for a small rate.
//
// Closing the gates is not enough: a source's readers can all find room at once, and some sources
// deliver a whole fetch. Such chunks wait here, undecoded and in order.
//
// It is safe for concurrent use. mu also guards the throttles, and no other lock is taken under it.
type Limiter struct {
	// wake has the sources ask for room again.
	wake func()

	mu          sync.Mutex
	rows, bytes allowance
	waiting     []*ticket
	// heldUntil is the end of the last wait that counted rows and bytes have caused, and not only expected ones.
	heldUntil time.Time
	// timer is nil until the first wait.
	timer *time.Timer
}

// allowance is one of the two rates.
type allowance struct {
	perSecond int
	// paidUntil is when time will have paid for all that has been spent.
	paidUntil time.Time
}

// spend gives back if the amount is negative.
func (a *allowance) spend(amount int, now time.Time) {
	if a.perSecond == 0 {
		return
	}
	if earliest := now.Add(-headStart); a.paidUntil.Before(earliest) {
		a.paidUntil = earliest
	}
	a.paidUntil = a.paidUntil.Add(time.Duration(float64(amount) / float64(a.perSecond) * float64(time.Second)))
}

// NewLimiter returns nil if the rate has no limit.
func NewLimiter(rate Rate, budget *Budget) *Limiter {
	if rate == (Rate{}) {
		return nil
	}
	return &Limiter{wake: budget.room.notify, rows: allowance{perSecond: rate.Rows}, bytes: allowance{perSecond: rate.Bytes}}
}

func (l *Limiter) paidUntilLocked() time.Time {
	if l.rows.paidUntil.After(l.bytes.paidUntil) {
		return l.rows.paidUntil
	}
	return l.bytes.paidUntil
}

func (l *Limiter) noteHoldLocked(now time.Time) {
	if paidUntil := l.paidUntilLocked(); paidUntil.After(now) {
		l.heldUntil = paidUntil
	}
}

func (l *Limiter) isOpenLocked(now time.Time) bool {
	return len(l.waiting) == 0 && !l.paidUntilLocked().After(now)
}

// change runs an operation, and sets the timer if anyone may be waiting.
func (l *Limiter) change(operation func(now time.Time)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	wasOpen := l.isOpenLocked(now)
	operation(now)
	if !wasOpen || !l.isOpenLocked(now) {
		l.setTimerLocked(now)
	}
}

func (l *Limiter) setTimerLocked(now time.Time) {
	wait := max(l.paidUntilLocked().Sub(now), 0)
	if l.timer == nil {
		l.timer = time.AfterFunc(wait, l.advance)
	} else {
		l.timer.Reset(wait)
	}
}

// advance passes on the chunks whose time has come, and wakes the sources once none is left.
func (l *Limiter) advance() {
	l.mu.Lock()
	now := time.Now()
	var due []*ticket
	for _, next := range l.waiting {
		if l.paidUntilLocked().After(now) {
			break
		}
		next.payLocked(now)
		due = append(due, next)
	}
	l.waiting = slices.Delete(l.waiting, 0, len(due))

	isOpen := l.isOpenLocked(now)
	if !isOpen {
		l.setTimerLocked(now)
	}
	l.mu.Unlock()

	submitAll(due)
	if isOpen {
		l.wake()
	}
}
