package kafka

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"chsink/source"
	"chsink/source/internal/pace"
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
)

// pollTime grows with the partitions, as each makes an empty fetch dearer.
func pollTime(partitions int) time.Duration {
	return longPoll + min(time.Duration(partitions)*250*time.Microsecond, 4*time.Second)
}

// fetcher reads the partitions that one broker serves, one request at a time. Its fields
// belong to its own goroutine, but for the alarm, which the manager rings.
type fetcher struct {
	session *session
	table   *partitionTable
	broker  int32
	alarm   alarm

	// held has the fetched data for which there was no room, still compressed.
	held map[*partition]*batches
	// roomChanged is non-nil if this round was refused room.
	roomChanged <-chan struct{}
}

func newFetcher(s *session, broker int32) *fetcher {
	return &fetcher{session: s, table: s.table, broker: broker, alarm: newAlarm(), held: map[*partition]*batches{}}
}

func (f *fetcher) run() {
	working := f.session.working
	for working.Err() == nil {
		f.roomChanged = nil
		f.deliverHeld()

		due := f.due()
		if len(due) == 0 {
			select {
			case <-f.roomChanged:
			case <-f.alarm:
			case <-working.Done():
			}
			continue
		}

		began := time.Now()
		f.fetch(due)
		if f.caughtUp(due) {
			pace.Wait(working, linger*pollTime(len(due))/longPoll-time.Since(began))
		}
	}
}

func (f *fetcher) deliverHeld() {
	for p, data := range f.held {
		done := f.deliver(p, data)
		if done {
			delete(f.held, p)
		}
	}
}

func (f *fetcher) caughtUp(partitions []*partition) bool {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	return len(f.held) == 0 && !slices.ContainsFunc(partitions, func(p *partition) bool { return p.next < p.end })
}

// askForRoom reports whether the topic has room, and keeps the channel of the round's first refusal.
func (f *fetcher) askForRoom(topic string) bool {
	ok, changed := f.session.receiver.Room(topic)
	if !ok && f.roomChanged == nil {
		f.roomChanged = changed
	}
	return ok
}

// due lists the broker's partitions that can be fetched, and whose topic has room.
func (f *fetcher) due() []*partition {
	served := f.table.where(func(p *partition) bool { return p.broker() == f.broker && p.fetchable() && f.held[p] == nil })
	room := map[string]bool{}
	return slices.DeleteFunc(served, func(p *partition) bool {
		if _, asked := room[p.topic]; !asked {
			room[p.topic] = f.askForRoom(p.topic)
		}
		return !room[p.topic]
	})
}

// fetch makes one request for the partitions, and delivers what it brings.
func (f *fetcher) fetch(due []*partition) {
	cfg := &f.session.consumer.cfg
	targets := f.takeTurns(due)
	// Half of the buffer is for responses, and half for what is held of them.
	maxBytes := min(max(cfg.BufferBytes/2/int(f.session.fetcherCount.Load()), 128<<10), 2<<20)
	wait := pollTime(len(due))
	if f.roomChanged != nil {
		wait = shortPoll
	}
	req := fetchRequest(targets, maxBytes, wait)
	req.Rack = cfg.Rack

	resp, err := f.session.consumer.brokers.fetch(f.session.working, f.broker, fetching, req)
	if err != nil {
		f.suspend(fmt.Errorf("fetching from broker %d: %w", f.broker, err), due...)
		return
	}
	f.deliverResponse(resp, due, targets, maxBytes)
}

// takeTurns sorts the partitions so that those served longest ago come first, and returns a target for each.
func (f *fetcher) takeTurns(due []*partition) []fetchTarget {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	slices.SortFunc(due, func(a, b *partition) int {
		return cmp.Or(cmp.Compare(a.served, b.served), cmp.Compare(a.topic, b.topic))
	})

	targets := make([]fetchTarget, len(due))
	for i, p := range due {
		targets[i] = fetchTarget{p.partitionKey, p.topicID, p.leader.epoch, p.next}
	}
	return targets
}

// deliverResponse delivers each partition's data. What finds no room is held, up to maxHeld
// bytes in all; the rest is dropped and fetched again.
func (f *fetcher) deliverResponse(resp *kmsg.FetchResponse, due []*partition, targets []fetchTarget, maxHeld int) {
	byID := resp.Version > lastFetchByName
	places := make(map[wireKey]int, len(targets))
	for i, t := range targets {
		places[newWireKey(byID, t.topic, t.topicID, t.number)] = i
	}
	for _, data := range f.held {
		maxHeld -= len(data.rest)
	}

	for _, topic := range resp.Topics {
		for i := range topic.Partitions {
			answer := &topic.Partitions[i]
			at, asked := places[newWireKey(byID, topic.Topic, topic.TopicID, answer.Partition)]
			if !asked {
				continue
			}
			p := due[at]
			hasData := f.noteAnswer(p, answer)
			if !hasData {
				continue
			}

			data := newBatches(answer, targets[at].epoch)
			done := f.deliver(p, data)
			if !done && len(data.rest) <= maxHeld {
				data.rest = bytes.Clone(data.rest) // which lets go of the response
				f.held[p] = data
				maxHeld -= len(data.rest)
			}
		}
	}
}

// noteAnswer records what the broker says of a partition, and reports whether it sent data.
func (f *fetcher) noteAnswer(p *partition, answer *kmsg.FetchResponseTopicPartition) bool {
	if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
		f.suspend(fmt.Errorf("fetching %s from broker %d: %w", p.partitionKey, f.broker, err), p)
		return false
	}

	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	if p.broker() != f.broker {
		return false // it has moved meanwhile
	}
	p.setEnd(answer.LastStableOffset)
	p.locateErr = nil
	if !errors.Is(p.fetchErr, errCorrupt) {
		p.fetchErr = nil
	}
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

// deliver unpacks data into chunks while there is room. It reports whether
// nothing of it is left to keep.
func (f *fetcher) deliver(p *partition, data *batches) (done bool) {
	p.delivering.Lock()
	defer p.delivering.Unlock()
	if p.stopped.Load() {
		return true
	}
	if !f.askForRoom(p.topic) {
		return false
	}

	f.table.mu.Lock()
	u := f.session.consumer.newUnpacker(p.assignment.Partition, p.next)
	f.table.mu.Unlock()
	u.emit = func(c *source.Chunk) bool {
		f.table.mu.Lock()
		p.next = int64(c.End)
		p.addEpochs(u.epochs)
		p.validatedEpoch = data.leaderEpoch // only the leader that sent the data vouches for the new position
		p.fetchErr = nil
		f.table.mu.Unlock()

		c.Assignment = p.assignment
		f.session.receiver.Deliver(c)
		return !p.stopped.Load() && f.session.working.Err() == nil && f.askForRoom(p.topic)
	}

	done, err := u.unpack(data)
	if err != nil {
		f.suspend(fmt.Errorf("%s: %w", p.partitionKey, err), p)
	}
	return done || err != nil
}
