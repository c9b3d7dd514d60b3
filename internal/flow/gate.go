package flow

import (
	"slices"
	"sync"
	"sync/atomic"

	"chsink/internal/batch"
	"chsink/internal/problem"
	"chsink/source"
)

// Pause is the operator's wish that a mapping reads nothing. All its workers share it.
type Pause struct {
	// ByConfiguration is paused: true, which only another configuration ends.
	ByConfiguration bool
	// ByCommand is sink pause, which lasts until sink resume or a restart.
	ByCommand atomic.Bool
}

// Active reports whether either applies.
func (p *Pause) Active() bool { return p.ByConfiguration || p.ByCommand.Load() }

// closure is why a worker reads nothing at the moment.
type closure int

// The closures, in the order in which the gate looks for them.
const (
	notClosed closure = iota
	// notReady means that the tables have not been read and checked yet.
	notReady
	pausedByOperator
	// halted means that a partition must not be read until someone acts.
	halted
	// failing means that the last try at a batch has failed.
	failing
	// backlogFull means that a batch already waits behind each that is under way.
	backlogFull
	// handlerLags means that one chunk keeps the later ones from joining their batches, so those
	// cannot fill the backlog and close the gate.
	handlerLags
	// measuring means that the first chunk is being decoded, and nobody knows yet how much memory the next would take.
	measuring
	// heldBack means that the source must not read beyond an unconfirmed position.
	heldBack
	// rateLimited means that time has not paid for the last chunk yet.
	rateLimited
	outOfMemory
)

// Gate knows every reason for which a worker must not read.
//
// It is safe for concurrent use. Only the budget's lock and the limiter's are taken under mu.
type Gate struct {
	pause     *Pause
	account   *Account
	holdsBack bool
	throttle  throttle
	// handlers is the size of the pool.
	handlers int
	// hasMeasured says that a chunk with messages has come back from the pool.
	hasMeasured atomic.Bool
	// nextCharge is what a chunk like the last would take from the budget.
	nextCharge atomic.Int64

	mu    sync.Mutex
	ready bool
	// failures has the problem of each sender whose last try has failed. Before the worker is
	// ready, the first is that of getting ready.
	failures [maxSenders]*problem.Problem
	// failedTries counts each sender's failures, for those who wait on a flush.
	failedTries [maxSenders]int
	halts       []halt
}

// halt stops all reading for as long as its assignment is ours.
type halt struct {
	assignment *source.Assignment
	problem    *problem.Problem
}

// closed returns the first reason not to read, under the given load.
func (g *Gate) closed(load batch.Load) closure {
	g.mu.Lock()
	defer g.mu.Unlock()
	limit := g.throttle.restraint()
	switch {
	case !g.ready:
		return notReady
	case g.pause.Active():
		return pausedByOperator
	case len(g.halts) > 0:
		return halted
	case g.failureLocked() != nil:
		return failing
	case load.Sealed+load.AtPace > mostBatches(load) || load.ChangingLanes:
		return backlogFull
	case g.hasTooManyEarly(load):
		return handlerLags
	case !g.hasMeasured.Load() && load.Decoding > limit.waiting:
		return measuring
	case g.holdsBack && load.Sealed > 0:
		return heldBack
	case limit.isClosed:
		return rateLimited
	case !g.account.admits(int(g.nextCharge.Load())):
		return outOfMemory
	}
	return notClosed
}

// mostBatches lets one batch wait behind those under way, which keeps the senders busy. More would
// only make a drain longer. But a source gives much of one partition at a time, so it must be read
// further to reach the partitions of an idle lane.
func mostBatches(load batch.Load) int { return max(load.Lanes, 1) + batch.MaxWidth*load.IdleLanes }

// hasTooManyEarly allows each handler to be two chunks ahead of the slowest.
func (g *Gate) hasTooManyEarly(load batch.Load) bool { return load.Early > 2*g.handlers }

// isStopped reports whether the worker waits for its tables, or for a person.
func (g *Gate) isStopped() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	failure := g.failureLocked()
	return !g.ready || g.pause.Active() || len(g.halts) > 0 || failure != nil && failure.Paused
}

func (g *Gate) isReady() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.ready
}

func (g *Gate) setReady() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.ready = true
}

// fail notes a sender's failed try, and returns the problem of the try before, if that failed too.
func (g *Gate) fail(sender int, failure *problem.Problem) (before *problem.Problem) {
	g.mu.Lock()
	defer g.mu.Unlock()
	before = g.failures[sender]
	g.failures[sender] = failure
	g.failedTries[sender]++
	return before
}

// succeed notes a sender's finished batch, and reports whether that has ended the last failure.
func (g *Gate) succeed(sender int) (recovered bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	wasFailing := g.failures[sender] != nil
	g.failures[sender] = nil
	return wasFailing && g.failureLocked() == nil
}

// failure returns the worst problem of a sender, or nil.
func (g *Gate) failure() *problem.Problem {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.failureLocked()
}

// failureOf returns the problem that holds one sender up, or nil, and the number of its failed tries so far.
func (g *Gate) failureOf(sender int) (failure *problem.Problem, failedTries int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.ready {
		sender = 0
	}
	return g.failures[sender], g.failedTries[sender]
}

func (g *Gate) failureLocked() *problem.Problem {
	var worst *problem.Problem
	for _, failure := range g.failures {
		if worst == nil || failure != nil && failure.Paused && !worst.Paused {
			worst = failure
		}
	}
	return worst
}

// haltFor stops reading until the assignment is revoked, which a seek does.
func (g *Gate) haltFor(assignment *source.Assignment, why *problem.Problem) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.halts = append(g.halts, halt{assignment, why})
}

func (g *Gate) liftHalts(revoked []*source.Assignment) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.halts = slices.DeleteFunc(g.halts, func(h halt) bool { return slices.Contains(revoked, h.assignment) })
}

// firstHalt returns nil if there is none.
func (g *Gate) firstHalt() *problem.Problem {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.halts) == 0 {
		return nil
	}
	return g.halts[0].problem
}
