package pipeline

import (
	"sync"
	"sync/atomic"
	"time"
)

// gapEndsAfter is how many samples in a row must find no gap before the next counts as a new one.
// A source that goes from an error to a rejoin may have neither for a moment.
const gapEndsAfter = 2

// gapRecord remembers for how long a mapping has had a gap, of whatever kind. Gaps with no progress
// between them count as one, so a group that is lost again and again cannot hide a stall.
//
// It is safe for concurrent use, and no other lock is taken under mu.
type gapRecord struct {
	// Each of these stays true once it is.
	lagWasKnown, topicsWereListed atomic.Bool

	mu    sync.Mutex
	spell gapSpell
	// messages is the count of the last sample.
	messages int64
}

// gapSpell is one gap, or several that count as one. It is zero while there is none.
type gapSpell struct {
	since, lastSeen time.Time
	lastReason      string
	// samplesWithout counts the last samples that have found no gap.
	samplesWithout int
	// progressed says that something was confirmed during the spell, or that nothing was left to read.
	progressed bool
	// relapsed says that a gap has come back after it had ended.
	relapsed bool
}

// gapSample is how a mapping stands at one moment.
type gapSample struct {
	gap           *gap // nil if there is none
	messages, lag int64
	paused        bool
	// patience is how long the mapping may confirm nothing before it is stalled.
	patience time.Duration
}

// sample takes in a moment. The time in which the operator has paused the mapping does not count.
func (r *gapRecord) sample(now gapSample) {
	if now.gap == nil {
		r.lagWasKnown.Store(true)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	isCaughtUp := now.gap == nil && now.lag == 0
	r.spell.progressed = r.spell.progressed || isCaughtUp || now.messages != r.messages
	r.messages = now.messages

	if now.gap != nil {
		r.spell.extend(now.gap.reason)
	} else {
		r.spell.samplesWithout++
	}
	if now.paused || r.spell.isOver(now.patience) {
		r.spell = gapSpell{}
	}
}

func (s *gapSpell) extend(reason string) {
	if s.since.IsZero() {
		*s = gapSpell{since: time.Now()}
	}
	s.relapsed = s.relapsed || s.samplesWithout >= gapEndsAfter
	s.samplesWithout = 0
	s.lastSeen = time.Now()
	s.lastReason = reason
}

// isOver is also true after so long without a gap that the workers can tell a stall themselves.
func (s *gapSpell) isOver(patience time.Duration) bool {
	return s.samplesWithout >= gapEndsAfter && (s.progressed || time.Since(s.lastSeen) > patience)
}

// length is for how long a gap that is there now has lasted.
func (r *gapRecord) length() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.spell.since.IsZero() {
		return 0
	}
	return time.Since(r.spell.since)
}

// recurring returns the last reason of gaps that have kept coming back, with no progress, for
// longer than patience. It is empty if there are none.
func (r *gapRecord) recurring(patience time.Duration) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.spell.relapsed || r.spell.progressed || time.Since(r.spell.since) <= patience {
		return ""
	}
	return r.spell.lastReason
}

// inheritFrom lets a gap outlast a reload, and the restart of a source that keeps stopping.
// It must come before anyone else uses r.
func (r *gapRecord) inheritFrom(before *gapRecord) {
	before.mu.Lock()
	defer before.mu.Unlock()
	r.spell = before.spell
	r.messages = before.messages
}
