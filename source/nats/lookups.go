package nats

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"chsink/source"
	"chsink/source/internal/pace"
)

const (
	// mostLookups bounds those that are under way together.
	mostLookups = 64
	// deposedFor is how long a leader that has been replaced may still answer, after it wakes from a freeze.
	deposedFor = time.Second
)

// lookups reads a filter without a consumer, by asking the leader for each message. That is slower,
// but works on every kind of stream and leaves no trace. One goroutine uses it.
type lookups struct {
	stream    stream
	partition *source.Partition
	bytes     int
	// mayBeStale says that the stream has replicas, of which one may wrongly think that it leads.
	mayBeStale bool
	// width is how many sequences are asked for at once. It follows the messages' density and size.
	width int
}

func newLookups(s stream, info streamInfo, p *source.Partition, bytes int) *lookups {
	return &lookups{stream: s, partition: p, bytes: bytes, mayBeStale: info.Config.Replicas > 1, width: 1}
}

// fetch returns the next run, which ends at stop at the latest. The stream has reached stop.
func (l *lookups) fetch(ctx context.Context, from, stop int64) (run, error) {
	found, err := l.next(ctx, from, stop)
	if err == nil && found[0] == nil && l.mayBeStale {
		pace.Wait(ctx, deposedFor)
		found, err = l.next(ctx, from, stop)
	}
	if err != nil {
		return run{}, err
	}

	r, bytes := run{start: from, end: from}, 0
	for i, stored := range found {
		if stored == nil && i > 0 {
			break // the next call makes sure of that
		}
		if stored == nil || stored.Sequence >= stop {
			r.end = stop
			break
		}
		if stored.Sequence >= r.end {
			r.addStored(l.partition, stored)
			bytes += len(stored.Data) + len(stored.Header)
		}
	}

	l.width = l.widthAfter(r, bytes)
	return r, nil
}

// widthAfter is 1 where a filter's messages are far apart, as all lookups would bring the same one.
func (l *lookups) widthAfter(r run, bytes int) int {
	sequences, messages := r.end-r.start, int64(len(r.messages))
	if sequences > messages*mostLookups/2 {
		return 1
	}
	fitting := int64(l.bytes) * messages / int64(max(bytes, 1))
	return int(max(min(2*sequences, fitting, mostLookups), 1))
}

// next has the first message at or behind each of the next sequences, or nil where there is none.
func (l *lookups) next(ctx context.Context, from, stop int64) ([]*storedMessage, error) {
	found := make([]*storedMessage, min(int64(l.width), stop-from))
	requests, ctx := errgroup.WithContext(ctx)
	for i := range found {
		requests.Go(func() (err error) {
			found[i], err = l.stream.get(ctx, lookup{From: max(from+int64(i), 1), NextOf: l.partition.Name})
			if errors.Is(err, errNoMessage) {
				return nil
			}
			return err
		})
	}
	return found, requests.Wait()
}
