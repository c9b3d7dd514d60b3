package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"chsink/source"
)

const (
	longPoll = 500 * time.Millisecond
	// shortPoll applies while a partition is held back: it can only rejoin when the
	// fetch in flight has returned.
	shortPoll = 50 * time.Millisecond
	// linger is the least time between two fetches that have caught up. Without it a
	// steady trickle costs a request for nearly every produced batch.
	linger = 50 * time.Millisecond
	// followFor is how long a replica is read before the leader is asked again.
	followFor = 5 * time.Minute
	// closeTimeout is how long a broker is given to close a fetch session. It also evicts idle ones.
	closeTimeout = time.Second
)

// pollTime grows with the partitions, as each makes an empty fetch dearer.
func pollTime(partitions int) time.Duration {
	return longPoll + min(time.Duration(partitions)*250*time.Microsecond, 4*time.Second)
}

// fetcher reads the partitions that one broker serves. It has one request in flight, as the
// offsets of the next are known only from the response. But it takes those from the batches'
// headers, and so the next request travels while the response is unpacked.
//
// Its fields belong to its own goroutine, but for the alarm, which the manager rings.
type fetcher struct {
	session *session
	table   *partitionTable
	broker  int32
	alarm   alarm

	fetchSession fetchSession
	size         *fetchSize
	stock        stock
	lull         lull
	// lease is non-nil while the stock has an oversized response.
	lease *lease

	// inFlight brings the outcome of the request that is under way, and is nil if there is none.
	inFlight chan fetchOutcome
	// lingering is non-nil while it is too early for the next request.
	lingering <-chan time.Time

	// refused has the topics that were refused room in this round, and roomChanged the first refusal's channel.
	refused     map[string]bool
	roomChanged <-chan struct{}
	// wanted is kept for its memory.
	wanted []partitionFetch
}

// fetchOutcome is how one request has ended.
type fetchOutcome struct {
	resp  *kmsg.FetchResponse
	lease *lease
	err   error
	sent  time.Time
	took  time.Duration
	// behind says that the broker was known to have data for it, and so had no reason to wait.
	behind bool
}

func newFetcher(s *session, broker int32) *fetcher {
	return &fetcher{session: s, table: s.table, broker: broker, alarm: newAlarm(), size: newFetchSize(s.fetchMemory), refused: map[string]bool{}}
}

func (f *fetcher) run() {
	defer f.closeFetchSession()
	defer f.releaseLease()
	f.size.reset()
	for f.session.working.Err() == nil {
		clear(f.refused)
		f.roomChanged = nil

		// A response of the full size must fit beside the stock.
		if f.stock.size() <= f.size.bytes {
			f.send()
		}
		freed := f.stock.deliver(f.deliver)
		if freed {
			if f.stock.size() <= 2*f.size.bytes {
				f.releaseLease()
			}
			f.takeIfArrived()
			continue
		}

		// What is left has no room. It gives way to the topics that have.
		if f.stock.size() > f.size.bytes {
			f.stock.shrink(2 * f.size.bytes)
			f.send()
		}
		f.releaseLease() // the stock is within the fetcher's own share again
		f.wait()
	}
}

func (f *fetcher) releaseLease() {
	f.lease.release()
	f.lease = nil
}

func (f *fetcher) takeIfArrived() {
	select {
	case outcome := <-f.inFlight:
		f.take(outcome)
	default:
	}
}

func (f *fetcher) wait() {
	// Without a stock, new room and new partitions are of no use before the next request can be sent.
	roomChanged, rung := f.roomChanged, f.alarm
	if len(f.stock.replies) == 0 && !f.maySend() {
		roomChanged, rung = nil, nil
	}

	select {
	case outcome := <-f.inFlight:
		f.take(outcome)
	case <-f.lingering:
		f.lingering = nil
	case <-roomChanged:
	case <-rung:
		f.lull.end()
	case <-f.session.working.Done():
	}
}

func (f *fetcher) maySend() bool { return f.inFlight == nil && f.lingering == nil }

// askForRoom reports whether the topic has room. A refusal stands for the round, so that no part
// overtakes an earlier one.
func (f *fetcher) askForRoom(topic string) bool {
	if f.refused[topic] {
		return false
	}
	ok, changed := f.session.receiver.Room(topic)
	if ok {
		return true
	}

	f.refused[topic] = true
	if f.roomChanged == nil {
		f.roomChanged = changed
	}
	return false
}

// send starts a request for the partitions that are due, if there are any and it is time for one.
func (f *fetcher) send() {
	if !f.maySend() || f.sendInLull() {
		return
	}
	f.lull.end()
	f.alarm.clear()

	fetchable := f.fetchable()
	if len(fetchable) == 0 && len(f.stock.replies) == 0 {
		f.closeFetchSession()
		f.size.reset()
	}
	due := slices.DeleteFunc(fetchable, func(w partitionFetch) bool { return !f.askForRoom(w.topic) })
	if len(due) == 0 {
		return
	}

	f.stock.shrink(f.size.bytes)
	behind := f.size.shareOut(due)
	wait := pollTime(len(due))
	if len(f.refused) > 0 || len(f.stock.replies) > 0 {
		wait = shortPoll
	}
	f.lull.whole = wait != shortPoll
	f.start(f.fetchSession.request(due, f.size.bytes, wait), behind)
}

// start sends a request, whose outcome comes through inFlight.
func (f *fetcher) start(req fetchRequest, behind bool) {
	req.Rack = f.session.consumer.cfg.Rack
	arrival := make(chan fetchOutcome, 1)
	f.inFlight = arrival
	f.session.workers.Go(func() {
		sent := time.Now()
		resp, held, err := f.session.consumer.brokers.fetchLeased(f.session.working, f.broker, req)
		arrival <- fetchOutcome{resp: resp, lease: held, err: err, sent: sent, took: time.Since(sent), behind: behind}
	})
}

// fetchable lists the broker's partitions that can be fetched, each behind what the stock has of it.
func (f *fetcher) fetchable() []partitionFetch {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	reaches := f.stock.reaches(f.broker)

	f.wanted = f.wanted[:0]
	for _, p := range f.table.owned {
		if p.broker() != f.broker || !p.fetchable() || reaches[p].last {
			continue
		}
		f.wanted = append(f.wanted, p.fetchFrom(max(p.next, reaches[p].offset)))
	}
	return f.wanted
}

// closeFetchSession frees the broker's memory of this fetcher, without waiting for the answer.
func (f *fetcher) closeFetchSession() {
	closing, granted := f.fetchSession.end()
	if !granted {
		return
	}

	c := f.session.consumer
	c.closings.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		_, _ = c.brokers.fetch(ctx, f.broker, rereading, closing) // no long poll stands in the way there
	})
}

// take puts the data of a request's outcome in the stock.
func (f *fetcher) take(outcome fetchOutcome) {
	f.inFlight = nil
	if outcome.err != nil {
		f.takeFailure(outcome)
		return
	}

	if outcome.lease != nil {
		f.releaseLease()
		f.lease = outcome.lease
	}

	resp := outcome.resp
	wasIncremental := f.fetchSession.incremental()
	f.fetchSession.answered(resp)
	brought := f.stock.add(f.partsOf(resp))

	caughtUp := f.noteEnds(wasIncremental && !isThrottled(resp))
	f.lull.lasts = caughtUp && f.lull.whole
	if caughtUp {
		f.lingering = time.After(linger*pollTime(len(f.fetchSession.entries))/longPoll - time.Since(outcome.sent))
	}
	f.size.adapt(outcome, brought, caughtUp)
}

func (f *fetcher) takeFailure(outcome fetchOutcome) {
	// A broker may evict a session at any time. If its error means more, a full request gets that too.
	onlySession := f.fetchSession.incremental() && outcome.resp != nil
	f.fetchSession.failed()
	f.lull.end()
	if onlySession {
		return
	}

	f.size.reset()
	f.suspend(fmt.Errorf("fetching from broker %d: %w", f.broker, outcome.err), f.fetchSession.partitions()...)
}

// partsOf notes what a response says of each partition, and returns the data.
func (f *fetcher) partsOf(resp *kmsg.FetchResponse) (parts []*part) {
	f.lull.named = f.lull.named[:0]
	for i := range resp.Topics {
		topic := &resp.Topics[i]
		for j := range topic.Partitions {
			answer := &topic.Partitions[j]
			asked := f.fetchSession.find(resp, topic, answer.Partition)
			if asked == nil {
				continue
			}
			f.lull.named = append(f.lull.named, asked)

			if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
				asked.failed = true
				f.noteError(asked.partitionFetch, err)
				continue
			}
			hasData := f.noteAnswer(asked.partition, answer)
			if hasData {
				parts = append(parts, newPart(asked.partitionFetch, answer))
			}
		}
	}
	return parts
}

func (f *fetcher) noteError(asked partitionFetch, err error) {
	p := asked.partition
	f.table.mu.Lock()
	atPosition := asked.offset == p.next
	f.table.mu.Unlock()

	// The locator mends a partition's position, so what lies before the missing offset is delivered first.
	if errors.Is(err, kerr.OffsetOutOfRange) && !atPosition {
		f.stock.stopAhead(p)
		return
	}
	f.suspend(fmt.Errorf("fetching %s from broker %d: %w", p.partitionKey, f.broker, err), p)
}

// noteAnswer records what the broker says of a partition, and reports whether it sent data.
func (f *fetcher) noteAnswer(p *partition, answer *kmsg.FetchResponseTopicPartition) bool {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	if p.broker() != f.broker {
		return false // it has moved meanwhile
	}
	p.setEnd(answer.LastStableOffset)
	p.clearErrors()
	if replica := answer.PreferredReadReplica; replica >= 0 && replica != f.broker && f.session.consumer.cfg.Rack != "" {
		p.follower = follower{replica, time.Now().Add(followFor)}
		f.session.managerAlarm.ring()
	}

	if len(answer.RecordBatches) == 0 {
		return false
	}
	f.table.turn++
	p.served = f.table.turn
	return true
}

// noteEnds reports whether all partitions of the last request have been fetched to their ends. With
// silenceConfirms, the response has left out only partitions whose end is still the same.
//
// That is believed of a partition that was asked for at its known end. Of any other the locator
// asks in time, as a session does not report a last stable offset that alone has moved.
func (f *fetcher) noteEnds(silenceConfirms bool) (caughtUp bool) {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	reaches := f.stock.reaches(f.broker)
	now := time.Now()

	caughtUp = true
	for _, asked := range f.entriesToNote() {
		p := asked.partition
		if max(p.next, reaches[p].offset) < p.end {
			caughtUp = false
		}
		atKnownEnd := asked.offset == p.end && !p.endSeen.IsZero()
		if silenceConfirms && atKnownEnd && !asked.failed && p.broker() == f.broker {
			p.endSeen = now
			p.clearErrors()
		}
	}
	return caughtUp
}

// suspend leaves the partitions out of fetches until the manager has looked at them. A follower's
// error only sends its partition back to the leader, whose word on an offset alone counts.
func (f *fetcher) suspend(err error, partitions ...*partition) {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	for _, p := range partitions {
		if p.broker() != f.broker {
			continue // it has moved meanwhile, and is another fetcher's
		}
		p.phase = suspended
		p.follower = follower{}
		if f.broker != p.leader.broker {
			continue
		}

		// A repeated error waits for the manager's own pace.
		if p.fetchErr == nil {
			f.session.managerAlarm.ring()
		}
		p.fetchErr = err
		p.fetchFailed = time.Now()
		if errors.Is(err, kerr.OffsetOutOfRange) {
			p.phase = outOfRange
		}
	}
}

// deliver unpacks a part into chunks while there is room. It reports whether nothing of it is left to keep.
func (f *fetcher) deliver(pt *part) (done bool) {
	p := pt.partition
	if p.stopped.Load() {
		return true
	}
	if !f.askForRoom(p.topic) {
		return false
	}

	turns := f.session.consumer.memory.unpacking
	select {
	case turns <- struct{}{}:
		defer func() { <-turns }()
	case <-f.session.working.Done():
		return false
	}

	// Both may have changed during that wait.
	p.delivering.Lock()
	defer p.delivering.Unlock()
	if p.stopped.Load() {
		return true
	}
	if !f.askForRoom(p.topic) {
		return false
	}

	f.table.mu.Lock()
	continues := pt.continues(f.broker, p.next)
	u := f.session.consumer.newUnpacker(p.assignment.Partition, p.next)
	f.table.mu.Unlock()
	if !continues {
		return true
	}

	u.receiver = f.session.receiver
	u.lease = f.lease
	u.emit = func(c *source.Chunk) bool {
		f.table.mu.Lock()
		p.next = int64(c.End)
		p.addEpochs(u.epochs)
		p.validatedEpoch = pt.data.leaderEpoch // only the leader that sent the data vouches for the new position
		p.fetchErr = nil
		f.table.mu.Unlock()

		c.Assignment = p.assignment
		f.session.receiver.Deliver(c)
		return !p.stopped.Load() && f.session.working.Err() == nil && f.askForRoom(p.topic)
	}

	done, err := u.unpack(pt.data)
	if err != nil {
		f.suspend(fmt.Errorf("%s: %w", p.partitionKey, err), p)
	}
	return done || err != nil || p.stopped.Load()
}
