package kafka

import (
	"context"
	"strconv"
	"sync"
	"time"

	"chsink/source"
	"chsink/source/internal/pace"
)

// interruptPatience bounds the wait for an interrupted Flush. One that takes longer may itself be
// waiting for a commit that is revoking its assignments.
const interruptPatience = 2 * time.Second

// handover begins and ends assignments, and tells the receiver. The session's goroutines, the client's
// callbacks and the pipeline's goroutines all use it, and its mutex puts them in one order.
// That mutex is held during Assigned and Revoked, but not during Flush, which waits for commits.
type handover struct {
	receiver source.Receiver
	table    *partitionTable
	topics   *topicSet

	mu sync.Mutex
}

// flushCall is one call of the receiver's Flush.
type flushCall struct {
	interrupt context.CancelFunc
	returned  chan struct{}
}

// storedOffset is what the group has stored for a partition.
type storedOffset struct {
	offset   int64
	epoch    int32 // that wrote the message before it, or noEpoch
	metadata string
}

// announce begins a partition's assignment. It reports false if the partition is no longer to be read.
func (h *handover) announce(p *partition, stored storedOffset) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if p.stopped.Load() || !h.topics.reads(p.topic) {
		return false
	}

	// It is in the table before it is announced, as the receiver may record under it at once.
	h.table.mu.Lock()
	a := &source.Assignment{
		Partition: &source.Partition{Topic: p.topic, TopicID: p.topicID.text(), Name: strconv.Itoa(int(p.number))},
		Start:     source.Position(stored.offset),
		Intent:    withoutNotes(stored.metadata),
		Reset:     explainReset(stored.metadata),
	}
	h.table.assigned[a] = p
	p.phase = starting
	p.assignment = a
	p.resetNote = ""
	p.setConfirmed(stored.offset, stored.metadata)
	h.table.mu.Unlock()

	next := int64(h.receiver.Assigned(a))

	h.table.mu.Lock()
	defer h.table.mu.Unlock()
	p.next = next
	p.end = max(p.end, next)
	p.batchOpen = withoutNotes(p.metadata) != "" && next > stored.offset
	p.validatedEpoch = noEpoch
	if stored.epoch >= 0 && next == stored.offset {
		p.epochs = []epochStart{{stored.epoch, stored.offset - 1}}
	}
	return true
}

// askLocked asks the receiver whether to read on from another position. Without its consent the
// partition is read no further. The caller holds p.delivering, which keeps a partition that is
// not stopped yet from being revoked.
func (h *handover) askLocked(p *partition, from, to source.Position) (goOn bool) {
	if p.stopped.Load() {
		return false
	}
	goOn = h.receiver.Lost(p.assignment, from, to)
	if !goOn {
		p.stopped.Store(true)
	}
	return goOn
}

// flush stops reading the partitions, and waits until what was read of them is confirmed. If
// some are revoked meanwhile, it goes on with the others.
func (h *handover) flush(ctx context.Context, partitions []*partition) {
	ctx, cancel := context.WithTimeout(ctx, revokeTimeout)
	defer cancel()
	for again := true; again; {
		again = h.flushOnce(ctx, partitions)
	}
}

// flushOnce calls Flush, and reports whether a revocation interrupted that.
func (h *handover) flushOnce(ctx context.Context, partitions []*partition) (interrupted bool) {
	flushing, interrupt := context.WithCancel(ctx)
	defer interrupt()
	call := &flushCall{interrupt: interrupt, returned: make(chan struct{})}
	defer close(call.returned)

	h.mu.Lock()
	assignments := h.stopLocked(partitions)
	for _, p := range partitions {
		if h.table.owns(p) {
			p.flushes = append(p.flushes, call)
		}
	}
	h.mu.Unlock()
	if len(assignments) == 0 {
		return false
	}

	h.receiver.Flush(flushing, assignments)
	return flushing.Err() != nil && ctx.Err() == nil
}

// drop gives partitions up without confirming anything, or all of them if none is named.
func (h *handover) drop(named map[string][]int32) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(named) == 0 {
		h.endLocked(h.table.all(), false)
	} else {
		h.endLocked(h.table.find(named), false)
	}
}

// renew ends the partitions' assignments and keeps the partitions, which begin again at their
// stored offsets if their topic is read. The generation stays, so the broker would not refuse
// a late commit: the caller has excluded commits.
func (h *handover) renew(partitions []*partition) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.endLocked(partitions, true)
}

func (h *handover) endLocked(partitions []*partition, keep bool) {
	assignments := h.stopLocked(partitions)
	h.table.remove(partitions, keep)
	if len(assignments) > 0 {
		interruptFlushes(partitions)
		h.receiver.Revoked(assignments)
	}
}

// interruptFlushes ends the calls of Flush that name the partitions. Only its return shows that
// such a call has begun, and so will not reach the receiver after Revoked.
func interruptFlushes(partitions []*partition) {
	deadline := time.Now().Add(interruptPatience)
	for _, p := range partitions {
		for _, call := range p.flushes {
			call.interrupt()
			pace.WaitFor(context.Background(), call.returned, time.Until(deadline))
		}
		p.flushes = nil
	}
}

// stopLocked stops the partitions, and returns the assignments that they still have.
func (h *handover) stopLocked(partitions []*partition) []*source.Assignment {
	for _, p := range partitions {
		p.stop()
	}
	return h.table.assignmentsOf(partitions)
}
