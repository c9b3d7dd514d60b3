package tubemq

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"chsink/internal/tubewire"
	"chsink/source"
	"chsink/source/internal/pace"
)

const (
	// There is no long poll, so an idle partition is asked at pauses that grow to this.
	longestIdle = 400 * time.Millisecond
	retryPause  = time.Second
	// settleEvery bounds how long fetches stay pending while nothing may be read, and
	// how old the lag gets.
	settleEvery = time.Second
	flushLimit  = 45 * time.Second
)

// partition is one that this instance is to read. The goroutine of run owns it, and begins and
// ends its assignments; Confirm and Seek reach it from others. Deliver and Lost are called with
// turn held, under which the assignment is also cleared before Revoked. A slot is taken before turn.
type partition struct {
	consumer *consumer
	partitionKey
	server   *broker
	settings source.Topic
	stop     context.CancelFunc
	address  atomic.Pointer[string]
	// withdrawn says that the master no longer offers it, and failing that an error stands.
	withdrawn, failing atomic.Bool
	stored, end        atomic.Int64
	// mark is the latest that Confirm has handed over. It may be of an earlier assignment.
	mark atomic.Pointer[source.Mark]
	// storing says that a goroutine of Confirm is at work, which that may have stopped waiting for.
	storing atomic.Bool
	// move, unless nil, ends the assignment and begins the next at its offset.
	move atomic.Pointer[move]

	// turn is held during each request, as the broker's state allows one at a time. It guards the rest.
	turn       sync.Mutex
	assignment *source.Assignment
	ledger
	trail trail
	// inStep says that the broker will read on at the ledger's cursor.
	inStep, nothingPending, draining bool
	// settled is when the broker last told its offsets, and blocked since when there is no room.
	settled, blocked time.Time
	lastFetch        int64
}

// run holds the partition, whenever it can, until ctx ends.
func (p *partition) run(ctx context.Context) {
	defer p.report(nil)
	// A request is never abandoned halfway, as that would leave the broker out of step.
	for requests := context.WithoutCancel(ctx); ctx.Err() == nil; pace.Wait(ctx, retryPause) {
		bootstrap, m := int64(-1), p.move.Swap(nil)
		if m != nil {
			bootstrap = m.offset
		}
		offset, err := p.connect(requests, bootstrap)
		if m != nil {
			m.done <- outcome{offset, err}
		}
		p.report(err)
		if err != nil {
			continue
		}
		a := p.begin(offset)
		taken := p.read(ctx)
		if !taken {
			p.drain(requests, a)
		}
		p.finish(requests, a)
	}
}

func (p *partition) report(err error) {
	if refused(err, codeOccupied) {
		err = fmt.Errorf("%w; an instance that was killed keeps its partitions for half a minute", err)
	} else if err != nil && p.withdrawn.Load() {
		err = fmt.Errorf("%w; the master no longer offers this partition", err)
	}
	p.failing.Store(err != nil)
	p.consumer.board.Set(p.topic, p.name(), err)
}

// isCutOff reports whether the broker can neither tell the partition's end nor store its offset at the moment.
func (p *partition) isCutOff() bool { return p.failing.Load() || p.server.isSilent() }

func (p *partition) begin(offset int64) *source.Assignment {
	start := offset / indexUnit
	a := &source.Assignment{Partition: &source.Partition{Topic: p.topic, Name: p.name()}, Start: source.Position(start)}
	p.consumer.receiver.Assigned(a)
	p.turn.Lock()
	// Out of step, so that a rewind stores the start and finds out whether it still exists.
	p.assignment = a
	p.inStep = false
	p.draining = false
	p.trail = trail{}
	p.ledger = ledger{anchors: []anchor{{offset, start}}, cursor: start, durable: start}
	p.report(p.rewind(context.Background()))
	p.turn.Unlock()
	p.consumer.mu.Lock()
	defer p.consumer.mu.Unlock()
	p.consumer.assigned[a] = p
	return a
}

// read goes on until ctx ends, a move is due, or another consumer has taken the partition.
func (p *partition) read(ctx context.Context) (taken bool) {
	for idle := time.Duration(0); ctx.Err() == nil && p.move.Load() == nil; {
		if !p.server.takeSlot(ctx) {
			break
		}
		room, changed := p.consumer.receiver.Room(p.topic)
		wait, got, err := p.step(context.WithoutCancel(ctx), room)
		p.server.freeSlot()
		p.report(err)
		if refused(err, codeOccupied) {
			return true
		}
		idle = min(2*idle+10*time.Millisecond, longestIdle)
		switch {
		case err != nil:
			pace.Wait(ctx, retryPause)
		case !room:
			pace.WaitFor(ctx, changed, settleEvery)
		case got:
			idle = 0
		default:
			pace.Wait(ctx, max(wait, idle))
		}
	}
	return false
}

// step makes the next request or two. It says whether the broker had anything, and
// how long that asks to be left alone.
func (p *partition) step(ctx context.Context, room bool) (wait time.Duration, got bool, err error) {
	p.turn.Lock()
	defer p.turn.Unlock()
	p.takeMark()
	if !room {
		if p.blocked.IsZero() {
			p.blocked = time.Now()
		}
		// After a failure it always asks, or the error would count as ended.
		isDue := time.Since(p.blocked) >= settleEvery && time.Since(p.settled) >= settleEvery
		if isDue || p.failing.Load() {
			err = p.settle(ctx)
		}
		return 0, false, err
	}
	p.blocked = time.Time{}
	if !p.inStep {
		return 0, true, p.rewind(ctx)
	}
	wait, got, err = p.fetch(ctx)
	// What was only read again, or was meant for others, has no confirmation coming.
	if err == nil && p.cursor <= p.durable && (p.cursor > p.anchors[0].message || time.Since(p.settled) >= settleEvery) {
		err = p.settle(ctx)
	}
	return wait, got, err
}

func (p *partition) fetch(ctx context.Context) (wait time.Duration, got bool, err error) {
	const manualCommit, escapeRateLimit = 6, 7
	request := tubewire.Message{}.Text(1, p.consumer.clientID).Int(2, int64(p.id)).Text(3, p.consumer.cfg.Group).Text(4, p.topic)
	reply, err := p.call(ctx, tubewire.Fetch, request.Bool(5, false).Bool(manualCommit, true).Bool(escapeRateLimit, false))
	exact := p.nothingPending
	p.nothingPending = false
	if refused(err, codeNoMessage, codeRateLimit) {
		p.trail.foundNothing(exact, p.end.Load())
		return min(time.Duration(reply.Int(6))*time.Millisecond, time.Minute), false, nil
	} else if err != nil {
		return 0, false, err
	}

	offset := reply.Int(5)
	endBefore := p.end.Swap(reply.Int(10))
	if exact && offset != p.stored.Load() || offset < p.trail.reached {
		p.inStep = false // data has expired, or a fetch that was given up has run after all
		return 0, true, nil
	}

	messages, prints, err := parseMessages(reply, p.assignment.Partition)
	if err != nil {
		p.inStep = false
		return 0, false, fmt.Errorf("%v: %w", p.partitionKey, err)
	}

	first := p.cursor
	repeats, ok := p.receive(offset, prints)
	if !ok {
		p.restart(p.anchors[0].offset)
		p.inStep = false
		return 0, true, errors.New(p.String() + " has other messages than before at the same offset; reading it again from the stored one")
	}

	p.trail.fetched(offset, len(prints), endBefore)
	p.emit(messages[repeats:], first+int64(repeats))
	got = len(prints) > 0 || offset > p.lastFetch
	p.lastFetch = offset
	return 0, got, nil
}

// drain writes what has been read, and stores its exact end if that can be had.
func (p *partition) drain(ctx context.Context, a *source.Assignment) {
	p.turn.Lock()
	p.draining = true
	for got := p.inStep; got && p.cursor < p.delivered(); got = got && p.inStep {
		_, got, _ = p.fetch(ctx) // a failure only means that some messages are read twice
	}
	p.turn.Unlock()
	flushing, cancel := context.WithTimeout(ctx, flushLimit)
	defer cancel()
	p.consumer.receiver.Flush(flushing, []*source.Assignment{a})
}

func (p *partition) finish(ctx context.Context, a *source.Assignment) {
	p.turn.Lock()
	p.takeMark()
	// The next owner believes the stored offset, so that must not be left in doubt.
	if p.draining && (!p.inStep || p.cursor > p.anchors[0].message) {
		if err := p.settle(ctx); err != nil && (p.durable < p.delivered() || !p.inStep) {
			p.consumer.cfg.Logger.Error("cannot store the offset; if the broker was stopped cleanly, it has confirmed messages that are not written",
				"topic", p.topic, "partition", p.name(), "safe_offset", p.anchors[0].offset, "error", err)
		}
	}
	p.assignment = nil
	if p.inStep {
		p.release(ctx)
	}
	p.turn.Unlock()
	p.consumer.mu.Lock()
	delete(p.consumer.assigned, a)
	p.consumer.mu.Unlock()
	p.consumer.receiver.Revoked([]*source.Assignment{a})
}
