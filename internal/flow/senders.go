package flow

import (
	"context"
	"runtime/pprof"
	"strconv"
	"sync"
	"time"

	"chsink/internal/batch"
	"chsink/internal/deliver"
)

// maxSenders bounds the batches that one worker has under way. Each lane has a sender of its
// own up to that number, and further lanes share them.
const maxSenders = batch.MaxWidth

// senders are a worker's senders. Each is made for its first batch, and runs from then on, but
// not before the worker is ready.
//
// Only a backlog's lock is taken under mu.
type senders struct {
	options deliver.Options
	// report is called by each sender's goroutine.
	report func(sender int, r deliver.Report)

	mu  sync.Mutex
	all [maxSenders]*deliver.Sender
	// running is nil until start, and again from stop.
	running    context.Context
	goroutines sync.WaitGroup
}

// senderOf is the number of a lane's sender.
func senderOf(lane *batch.Lane) int { return lane.Number % maxSenders }

// push queues an attempt with the sender of its lane.
func (s *senders) push(lane *batch.Lane, attempt *deliver.Attempt) {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := senderOf(lane)
	if s.all[at] == nil {
		s.all[at] = deliver.NewSender(s.options)
		s.runLocked(at)
	}
	s.all[at].Push(attempt)
}

// start lets the senders work until ctx ends.
func (s *senders) start(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running = ctx
	for at := range s.all {
		s.runLocked(at)
	}
}

func (s *senders) runLocked(at int) {
	sender, ctx := s.all[at], s.running
	if sender == nil || ctx == nil {
		return
	}
	s.goroutines.Go(func() {
		pprof.Do(ctx, pprof.Labels("sender", strconv.Itoa(at)), func(ctx context.Context) {
			sender.Run(ctx, func(r deliver.Report) { s.report(at, r) })
		})
	})
}

// wait returns when the senders have stopped, after the end of their context.
func (s *senders) wait() {
	s.mu.Lock()
	s.running = nil
	s.mu.Unlock()
	s.goroutines.Wait()
}

// each calls a method that any goroutine may call, on every sender.
func (s *senders) each(call func(*deliver.Sender)) {
	s.mu.Lock()
	all := s.all
	s.mu.Unlock()
	for _, sender := range all {
		if sender != nil {
			call(sender)
		}
	}
}

// hurry ends one sender's wait before its next try.
func (s *senders) hurry(at int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.all[at] != nil {
		s.all[at].Hurry()
	}
}

// backlog returns the memory of all queued batches, and the time of their oldest message.
func (s *senders) backlog() (bytes int, oldest time.Time) {
	s.each(func(sender *deliver.Sender) {
		ownBytes, ownOldest := sender.Backlog()
		bytes += ownBytes
		oldest = earlier(oldest, ownOldest)
	})
	return bytes, oldest
}

// searching reports whether any is looking for refused rows, and how many messages those have found.
func (s *senders) searching() (found int, isSearching bool) {
	s.each(func(sender *deliver.Sender) {
		if own, searches := sender.Searching(); searches {
			found += own
			isSearching = true
		}
	})
	return found, isSearching
}

// searchedWithin reports whether any has got on with a search for refused rows in the last period.
func (s *senders) searchedWithin(period time.Duration) (searched bool) {
	s.each(func(sender *deliver.Sender) { searched = searched || sender.SearchedWithin(period) })
	return searched
}

// earlier returns the earlier of two times, of which a zero one does not count.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
