package tubemq

import (
	"context"
	"fmt"
	"time"

	"chsink/internal/tubewire"
	"chsink/source"
)

// A broker keeps a stored offset and a pending length, and reads on behind both.
// Neither a fetch nor a commit names an offset, so these rules must hold:
//
//  1. A commit confirms all that is pending. It is sent only while that is durable.
//  2. After a request that may have gone wrong, nothing is sent before a register,
//     which names the offset and drops what is pending.
//  3. Unregistering never confirms.
//  4. A broker that stops cleanly confirms what is pending. So its stored offset is
//     believed only when an assignment begins, and nothing is left pending for long.

const (
	// readMemoryToo lets filtered readers see messages that are not on disk yet.
	readMemoryToo = 303

	opRegister, opUnregister = 31, 32
	// With a register these say where a new group starts. With an unregister, the first
	// one confirms.
	statusOldest, statusNewest = 0, 1
)

func (p *partition) call(ctx context.Context, method tubewire.Method, request tubewire.Message) (tubewire.Fields, error) {
	p.server.noteRequest()
	reply, err := p.consumer.cluster.call(ctx, *p.address.Load(), method, request)
	if reply != nil || err == nil {
		p.server.noteReply()
	}
	if err != nil {
		p.inStep = p.inStep && method == tubewire.Fetch && refused(err, codeNoMessage, codeRateLimit)
		return reply, fmt.Errorf("%v: %w", p.partitionKey, err)
	}
	return reply, nil
}

func (p *partition) leaseRequest(op, status int64) tubewire.Message {
	request := tubewire.Message{}.Int(1, op).Text(2, p.consumer.clientID).Text(3, p.consumer.cfg.Group).Text(4, p.topic).Int(5, int64(p.id)).Int(6, status)
	return p.consumer.cluster.forBroker(request.Text(7, p.settings.Tags...).Int(12, readMemoryToo), 13)
}

// connect takes or renews the lease, and returns the stored offset. A bootstrap
// offset, unless negative, is stored first, as far as the broker's data reaches.
func (p *partition) connect(ctx context.Context, bootstrap int64) (int64, error) {
	request := p.leaseRequest(opRegister, statusOldest)
	if p.settings.Start.Latest {
		request = p.leaseRequest(opRegister, statusNewest)
	}
	if bootstrap >= 0 {
		request = request.Int(8, bootstrap)
	}
	reply, err := p.call(ctx, tubewire.RegisterPartition, request)
	if err != nil {
		return 0, err
	}
	p.noteStored(reply)
	return reply.Int(4), nil
}

// release gives up the lease. It needs no answer: a lease that stays expires.
func (p *partition) release(ctx context.Context) {
	_, _ = p.call(ctx, tubewire.RegisterPartition, p.leaseRequest(opUnregister, statusNewest))
}

func (p *partition) noteStored(reply tubewire.Fields) {
	p.stored.Store(reply.Int(4))
	p.end.Store(reply.Int(5))
	p.trail.reached = reply.Int(4)
	p.inStep = true
	p.nothingPending = true
	p.settled = time.Now()
}

// rewind stores the safe offset, and has the broker read on from there.
func (p *partition) rewind(ctx context.Context) error {
	p.advance()
	safe := p.anchors[0]
	oldest, err := p.clearDoubt(ctx, safe.offset)
	if err != nil {
		return err
	}
	wanted := max(safe.offset, oldest)
	offset, err := p.connect(ctx, wanted)
	if err != nil {
		return err
	}

	p.cursor = safe.message
	if offset != wanted {
		p.reportLoss(wanted, offset)
	}
	if offset != safe.offset {
		p.restart(offset) // the broker has moved its offset, whatever the answer to the loss
	}
	return nil
}

// clearDoubt finds out whether entries before the safe offset were skipped. If so it reports
// them, and returns the oldest offset that the broker has. Otherwise it returns 0.
func (p *partition) clearDoubt(ctx context.Context, safe int64) (oldest int64, err error) {
	if doubt := p.trail.doubt; p.trail.inDoubt && doubt < safe {
		offset, err := p.connect(ctx, doubt)
		if err != nil {
			return 0, err
		}
		if offset > doubt {
			p.reportLoss(doubt, offset)
			oldest = offset
		}
	}
	p.trail.inDoubt = false // what follows the safe offset is read again
	return oldest, nil
}

func (p *partition) reportLoss(from, to int64) {
	p.consumer.receiver.Lost(p.assignment, source.Position(from/indexUnit), source.Position(to/indexUnit))
}

// settle stores as much as is durable.
func (p *partition) settle(ctx context.Context) error {
	p.advance()
	if !p.inStep || p.cursor > p.durable || p.cursor < p.anchors[0].message {
		return p.rewind(ctx)
	}
	request := tubewire.Message{}.Text(1, p.consumer.clientID).Text(2, p.topic).Int(3, int64(p.id)).Text(4, p.consumer.cfg.Group).Bool(5, true)
	reply, err := p.call(ctx, tubewire.Commit, request)
	if err != nil || reply.Int(4) < p.trail.reached {
		return p.rewind(ctx)
	}

	p.noteStored(reply)
	p.note(reply.Int(4))
	p.advance()
	if p.trail.inDoubt {
		return p.rewind(ctx)
	}
	return nil
}

// takeMark moves the durable position to that of the latest Confirm. The caller has the turn.
func (p *partition) takeMark() {
	if mark := p.mark.Load(); mark != nil && mark.Assignment == p.assignment {
		p.durable = int64(mark.Position)
	}
}

// awaitStored has the latest mark stored, and waits for that as long as the broker answers.
// What it leaves undone, the partition's next step or its end makes up for.
func (p *partition) awaitStored(ctx context.Context, a *source.Assignment) error {
	if p.isCutOff() || !p.storing.CompareAndSwap(false, true) {
		return nil
	}
	done := make(chan error, 1)
	go func() {
		err := p.store(context.WithoutCancel(ctx), a)
		p.storing.Store(false)
		done <- err
	}()

	for !p.isCutOff() {
		select {
		case err := <-done:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(silentAfter / 4):
		}
	}
	return nil
}

// store fails only if the partition is no longer ours. Other errors are reported.
func (p *partition) store(ctx context.Context, a *source.Assignment) error {
	p.turn.Lock()
	defer p.turn.Unlock()
	if p.assignment != a {
		return source.ErrRevoked
	}
	// While draining, only the last confirmation is stored: a rewind for an earlier
	// one would give up the only way to learn the exact end.
	p.takeMark()
	if p.draining && p.durable < p.delivered() {
		return nil
	}

	err := p.settle(ctx)
	if refused(err, codeOccupied) {
		return err
	}
	if err != nil {
		p.report(err)
	}
	return nil
}
