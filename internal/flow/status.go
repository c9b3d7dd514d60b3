package flow

import (
	"cmp"
	"fmt"
	"time"

	"chsink/internal/batch"
	"chsink/internal/problem"
	"chsink/internal/status"
	"chsink/source"
)

// SampleEvery is how often Sample is called.
const SampleEvery = time.Second

// crowdedSlowdown is how much slower a partition's wait counts while the worker has no room. The
// source can hardly serve it then, but one that it never serves must still show in the end.
const crowdedSlowdown = 10

// Patience is how long something may be without progress before it counts as stalled.
func Patience(batchInterval time.Duration) time.Duration { return 10*time.Second + 2*batchInterval }

// Reading is what the source says about a worker's topics.
type Reading struct {
	Lags []source.Lag
	// Err is what keeps them from being read, if anything does.
	Err error
}

// Lag sums the messages that are known to be unconfirmed.
func Lag(lags []source.Lag) (messages int64) {
	for _, lag := range lags {
		messages += lag.Messages
	}
	return messages
}

// ComparePartitions orders assignments as the status lists them.
func ComparePartitions(a, b *source.Assignment) int {
	return status.Partition{Topic: a.Partition.Topic, Partition: a.Partition.Name}.Compare(status.Partition{Topic: b.Partition.Topic, Partition: b.Partition.Name})
}

// activity is what a worker is doing at one moment.
type activity struct {
	load    batch.Load
	closure closure
	limit   restraint
	// stopped says that it waits for its tables, or for a person.
	stopped bool
	// occupied says that the next step is not the source's: there is something to write, or no room.
	// A wait for the rate limit is not, as that always ends.
	occupied bool
}

func (w *Worker) activity() activity {
	var a activity
	var hasOpenBatch bool
	w.intake.mu.Lock()
	a.load, hasOpenBatch = w.intake.assembler.Load(), len(w.intake.assembler.Open()) > 0
	w.intake.mu.Unlock()

	a.closure = w.gate.closed(a.load)
	a.stopped = w.gate.isStopped()
	a.limit = w.gate.throttle.restraint()
	a.load.Decoding -= a.limit.waiting

	lacksRoom := a.closure != notClosed && a.closure != rateLimited
	a.occupied = lacksRoom || hasOpenBatch || a.load.Sealed > 0 || a.load.Decoding > 0
	return a
}

func (w *Worker) patience() time.Duration { return Patience(w.options.Limits.Interval) }

// Sample notes the lags, from which a stall is told. It returns the longest wait of a partition
// that has just ended. Excuse must follow, with the longest among the workers of the source.
func (w *Worker) Sample(lags []source.Lag) (longestServed time.Duration) {
	now := w.activity()
	w.meter.sample(Lag(lags) > 0, now)

	if _, stuck := w.meter.waited(now); now.stopped || now.limit.holds || stuck > w.patience() {
		w.meter.turns.forget() // the source is not to blame for this time
		return 0
	}
	if now.closure != notClosed {
		return w.meter.turns.sample(lags, SampleEvery/crowdedSlowdown)
	}
	return w.meter.turns.sample(lags, SampleEvery)
}

// Excuse tells the worker how long the source's partitions have to wait for their turn.
func (w *Worker) Excuse(longestServed time.Duration) { w.meter.turns.excuse(longestServed) }

// IsHeld reports whether one of the worker's batches waits for a Resume.
func (w *Worker) IsHeld() bool {
	failure := w.gate.failure()
	return failure != nil && failure.Paused
}

// Failure returns the worst problem that holds the worker up, or nil.
func (w *Worker) Failure() *problem.Problem { return cmp.Or(w.gate.firstHalt(), w.gate.failure()) }

// Counts returns the worker's totals.
func (w *Worker) Counts() status.Counts { return w.meter.read() }

// Status describes the worker. It leaves out the operator's pause and unknown lag, which are the whole mapping's.
func (w *Worker) Status(reading Reading) status.Mapping {
	backlogBytes, oldest := w.senders.backlog()
	s := status.Mapping{Counts: w.meter.read(), LagMessages: Lag(reading.Lags), PartitionCount: len(reading.Lags), BacklogBytes: backlogBytes}

	if s.LagMessages > 0 {
		now := w.activity()
		s.RateLimited = now.limit.holds && !now.stopped && (now.limit.waiting > 0 || w.intake.hasUnread(reading.Lags))

		// With no message in memory, the lag is at least as old as the last progress.
		age, stuck := w.meter.waited(now)
		oldest = earlier(oldest, w.intake.oldestOpen())

		if stuck > w.patience() {
			s.Stalled = true
			s.Cause, s.Reason = explainStuck(now)
		} else if left := w.meter.turns.overdue(reading.Lags, w.patience()); left.count > 0 && !now.stopped {
			s.Stalled = true
			s.Cause, s.Reason = w.explainLeftOut(left)
			oldest = earlier(oldest, left.since)
		}

		if s.Cause == status.CauseClickHouse && w.searchAdvances() {
			s.Stalled, s.Cause, s.Reason = false, "", ""
		}

		if !oldest.IsZero() {
			age = max(age, time.Since(oldest))
		}
		s.LagSeconds = float64(age.Milliseconds()) / 1000
	}

	if found, isSearching := w.senders.searching(); isSearching {
		s.Cause, s.Reason = status.CauseSchema, fmt.Sprintf("looking for the messages whose rows ClickHouse refuses; %d found so far", found)
	}
	w.describeState(&s, reading)
	return s
}

// searchAdvances reports whether a search for refused rows is getting on, which is progress though
// it confirms nothing. After a failed try it is not, as the same search may come again and again.
func (w *Worker) searchAdvances() bool {
	return w.gate.failure() == nil && w.senders.searchedWithin(w.patience())
}

// describeState sets the state. If something has failed, that replaces the likely cause of a stall.
func (w *Worker) describeState(s *status.Mapping, reading Reading) {
	worst := w.Failure()
	if worst == nil && reading.Err != nil {
		worst = &problem.Problem{Err: reading.Err, Cause: status.CauseSource}
	}

	switch {
	case worst != nil && worst.Paused:
		s.State = status.Paused
	case s.Stalled:
		s.State = status.Stalled
	case worst != nil:
		s.State = status.Waiting
	case !w.gate.isReady():
		s.State = status.Starting
	default:
		s.State = status.Running
	}

	if worst != nil {
		s.Cause, s.Reason, s.Quotes = worst.Cause, worst.Error(), worst.QuotesMessage()
	}
}

// explainStuck names the likely cause for which an occupied worker confirms nothing.
func explainStuck(now activity) (status.Cause, string) {
	switch {
	case now.closure == notReady || now.load.Sealed > 0:
		return status.CauseClickHouse, "ClickHouse has not answered yet"
	case now.closure == pausedByOperator:
		return status.CauseOperator, "it is paused"
	case now.load.Decoding > 0:
		return status.CauseHandler, "messages have been read, and their decoding has not ended"
	case now.closure == outOfMemory:
		return status.CauseClickHouse, "the memory is held by other mappings' inserts"
	}
	return status.CauseClickHouse, "what has been read has not been written yet"
}

// explainLeftOut names the partition that has waited longest, and the likely cause.
func (w *Worker) explainLeftOut(left leftOut) (status.Cause, string) {
	which := fmt.Sprintf("partition %s of %s", left.first.Partition.Name, left.first.Partition.Topic)
	if left.count > 1 {
		which += fmt.Sprintf(" and %d more", left.count-1)
	}
	if isBeingWritten := len(w.intake.sendersOfUnconfirmed([]*source.Assignment{left.first})) > 0; isBeingWritten {
		return status.CauseClickHouse, "what has been read from " + which + " has not been written yet"
	}
	return status.CauseSource, "the broker reports messages but delivers none from " + which
}
