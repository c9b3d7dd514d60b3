package rocketmq

import "context"

// A slave that becomes master, or a master that has lost its unflushed tail, lacks the last
// messages of its log, and gives their offsets to new ones. The broker notices that only while our
// offset is still past its end. So after each new connection or failure, the last message that was
// read is looked at again. If it is gone, reading goes back to the first that was stored after it.

// findCut returns the offset to read on from. That is before the next one if the log has been cut short.
func (r *reading) findCut(ctx context.Context, p *pulled) (int64, error) {
	switch {
	case !r.last.exists() && p.pastEnd(r.next):
		return guessCut(r.next, p.first, p.end), nil
	case !r.last.exists() || p.connection == r.trusted && !p.pastEnd(r.next):
		return r.next, nil
	}

	intact, err := r.stillHasLast(ctx, p)
	switch {
	case err != nil || intact && !p.pastEnd(r.next):
		return r.next, err
	case intact: // only messages that the filter passed over are gone
		return min(r.last.offset+1, p.end), nil
	}

	to, err := r.consumer.firstStoredFrom(ctx, r.queueKey, r.last.stored+1)
	if err != nil {
		return r.next, err
	}
	to = min(to, r.last.offset) // whatever the brokers' clocks say
	if to >= r.next {
		r.last = landmark{} // the cut is in what was read and never confirmed
	}
	return min(to, r.next), nil
}

func (r *reading) stillHasLast(ctx context.Context, p *pulled) (bool, error) {
	switch {
	case r.last.offset >= p.end:
		return false, nil
	case r.last.offset < p.first:
		return true, nil // retention has taken it
	}
	found, err := r.consumer.peek(ctx, r.queueKey, r.last.offset)
	isOther := found.exists() && found.offset == r.last.offset && found.stored != r.last.stored
	return !isOther, err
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
