package rocketmq

import "context"

// A slave that becomes master, or a master that has lost its unflushed tail, lacks the last
// messages of its log, and gives their offsets to new ones. The broker notices that only while our
// offset is still past its end. So after each new connection or failure, the last message that was
// read is looked at again. If it is gone, reading goes back to the first that was stored after it.
// The same check comes before an offset is stored over a new connection. An offset beyond the cut
// would have the queue's next owner skip the new messages.

// refusedCut is one that the receiver has not agreed to go back to.
type refusedCut struct{ to int64 }

// findCut returns the offset to read on from. That is before the next one if the log has been cut short.
func (r *reading) findCut(ctx context.Context, p *pulled) (int64, error) {
	switch {
	case r.refused != nil: // the log may have grown over it since
		return r.refused.to, nil
	case !r.last.exists() && p.pastEnd(r.next):
		return guessCut(r.next, p.first, p.end), nil
	case !r.last.exists() || p.connection == r.trusted && !p.pastEnd(r.next):
		return r.next, nil
	}

	to, intact, err := r.consumer.compareLog(ctx, r.queueKey, r.next, r.last, span{p.first, p.end})
	if err == nil && !intact && to == r.next {
		r.last = landmark{} // the cut is in what was read and never confirmed
	}
	return to, err
}

// checkedOffset returns the offset, or the cut if the log has one before it.
func (c *consumer) checkedOffset(ctx context.Context, key queueKey, offset int64, last landmark) (int64, error) {
	first, end, err := c.cluster.bounds(ctx, key)
	if err != nil {
		return 0, err
	}
	to, _, err := c.compareLog(ctx, key, offset, last, span{first, end})
	return to, err
}

// compareLog returns the offset, or the cut if the log has one before it, and whether the log still has the landmark.
func (c *consumer) compareLog(ctx context.Context, key queueKey, offset int64, last landmark, log span) (to int64, intact bool, err error) {
	intact, err = c.stillHas(ctx, key, last, log)
	switch {
	case err != nil || intact && offset <= log.end:
		return offset, intact, err
	case intact: // only messages behind the landmark are gone
		return min(last.offset+1, log.end), true, nil
	}

	to, err = c.firstStoredFrom(ctx, key, last.stored+1)
	return min(to, last.offset, offset), false, err // whatever the brokers' clocks say
}

func (c *consumer) stillHas(ctx context.Context, key queueKey, last landmark, log span) (bool, error) {
	switch {
	case last.offset >= log.end:
		return false, nil
	case last.offset < log.first:
		return true, nil // retention has taken it
	}
	found, err := c.peek(ctx, key, last.offset)
	isOther := found.exists() && found.offset == last.offset && found.stored != last.stored
	return !isOther, err
}

// holdAtCut has a refused cut stored as the group's offset. An offset whose cut is only guessed
// stays while it is past the end, as that makes the next owner ask again.
func (r *reading) holdAtCut(q *queue) {
	if r.refused == nil || !r.last.exists() && q.end.Load().offset < r.next {
		return
	}
	r.consumer.mu.Lock()
	defer r.consumer.mu.Unlock()
	if q.limit != r.refused.to {
		q.limit = r.refused.to
		q.broker.wake.send()
	}
}

// guessCut says where to go from past the end when nothing is known of what was read. That is
// the end, as the broker suggests too. But a log that starts at 0 and is less than half as
// long as the offset is taken for a new one, of which nothing has been read.
func guessCut(from, first, end int64) int64 {
	if first <= 0 && end < from-end {
		return 0
	}
	return max(min(end, from-1), 0)
}
