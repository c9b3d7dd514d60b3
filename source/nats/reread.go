package nats

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"chsink/source"
	"chsink/source/internal/chunks"
)

const (
	// quickHeartbeat soon ends a range whose last sequences are other filters'.
	quickHeartbeat = 20 * time.Millisecond
	// mostSampleWindow bounds how many sequences back a sample looks for a filter's messages.
	mostSampleWindow = 1 << 24
)

// view is what a topic's name stands for, outside the group.
type view struct {
	stream  stream
	info    streamInfo
	topic   *topic
	filters []string
}

// viewOf also takes a subject, as that of the dead letters, for the stream that stores it.
func (c *consumer) viewOf(ctx context.Context, name string) (v view, err error) {
	v = view{stream: stream{c.server, name}, topic: c.topicNamed(name)}
	v.filters = v.topic.filters
	v.info, err = v.stream.info(ctx)
	if !errors.Is(err, jetstream.ErrStreamNotFound) {
		return v, err
	}

	captor, errCaptor := c.server.captorOf(ctx, name)
	if errCaptor != nil || !isSubject(name) {
		return v, v.stream.explainAbsence(ctx, err)
	}
	v.stream.name, v.filters = captor, []string{name}
	v.info, err = v.stream.info(ctx)
	return v, err
}

func (v view) partition(filter string) *source.Partition {
	return &source.Partition{Topic: v.topic.Name, TopicID: v.info.id(), Name: filter}
}

// emit cuts a run into chunks.
func (v view) emit(fetched run, each func(*source.Chunk) error) error {
	for !fetched.isEmpty() {
		if err := each(fetched.takeChunk(chunks.Messages(nil, &v.topic.Topic))); err != nil {
			return err
		}
	}
	return nil
}

func (c *consumer) Reread(ctx context.Context, p *source.Partition, start, end source.Position, each func(*source.Chunk) error) (int64, error) {
	if !isFilter(p.Name) {
		return 0, fmt.Errorf("%q is no filter of subjects, so it is no partition of stream %s", p.Name, p.Topic)
	}
	v, err := c.viewOf(ctx, p.Topic)
	if err != nil || start >= end {
		return 0, err
	}
	if !v.info.continues(p.TopicID) {
		return int64(end - start), nil
	}

	// What a cut has taken off the end counts as deleted too.
	from, stop := int64(start), int64(end)
	err = v.stream.checkLog(ctx, v.info, stop, landmark{})
	if cut, isCut := errors.AsType[*cutError](err); isCut {
		stop = max(cut.to, from)
	} else if err != nil {
		return 0, err
	}

	deleted := int64(end) - stop
	if !v.info.keepsMessages() {
		return deleted, v.lookUp(ctx, p, from, stop, c.pullBytes, func(fetched run) error { return v.emit(fetched, each) })
	}
	expired, err := v.consume(ctx, p, from, stop, c.pullBytes, each)
	return deleted + expired, err
}

// consume reads a range with a consumer of its own, and counts the sequences that retention has taken.
func (v view) consume(ctx context.Context, p *source.Partition, from, stop int64, bytes int, each func(*source.Chunk) error) (expired int64, err error) {
	f, err := openEphemeral(ctx, v.stream, v.info, p, from, tempo{bytes: bytes, heartbeat: quickHeartbeat, linger: quickHeartbeat})
	if err != nil {
		return 0, fmt.Errorf("reading %s again: %w", v.stream.name, err)
	}
	defer f.close()

	for movedAt := time.Now(); from < stop; {
		fetched, err := f.fetch(ctx, from, stop)
		if err == nil && fetched.isEmpty() && time.Since(movedAt) > longestSilence {
			err = fmt.Errorf("the consumer's server has nothing at sequence %d yet", from)
		}
		fetched = fetched.before(stop)
		if err == nil && fetched.hasGaps() {
			v.info, err = v.stream.info(ctx)
		}
		if err != nil {
			return 0, fmt.Errorf("reading %s again: %w", v.stream.name, err)
		}

		for gapStart, gapEnd := range fetched.gaps() {
			expired += max(min(gapEnd, v.info.first())-gapStart, 0)
		}
		if err := v.emit(fetched, each); err != nil {
			return 0, err
		}
		if !fetched.isEmpty() {
			from, movedAt = fetched.end, time.Now()
		}
	}
	return expired, nil
}

// lookUp reads a range without a consumer.
func (v view) lookUp(ctx context.Context, p *source.Partition, from, stop int64, bytes int, each func(run) error) error {
	l := newLookups(v.stream, v.info, p, bytes)
	for from < stop {
		fetched, err := l.fetch(ctx, from, stop)
		if err != nil {
			return fmt.Errorf("reading %s: %w", v.stream.name, err)
		}
		if err := each(fetched); err != nil {
			return err
		}
		from = fetched.end
	}
	return nil
}

// Sample needs no consumer, so it also works on a work queue.
func (c *consumer) Sample(ctx context.Context, topic string, limit int, each func(*source.Chunk) error) error {
	v, err := c.viewOf(ctx, topic)
	if err != nil {
		return err
	}
	v.info.Config.Replicas = 1 // a sample may be stale

	for _, filter := range v.filters {
		newest, err := v.newest(ctx, v.partition(filter), (limit+len(v.filters)-1)/len(v.filters), c.pullBytes)
		if err != nil {
			return err
		}
		if len(newest.messages) > 0 {
			if err := v.emit(newest, each); err != nil {
				return err
			}
		}
	}
	return nil
}

// newest looks at ever longer windows, backwards from the end. Of one that has far more messages than are wanted, it takes early ones.
func (v view) newest(ctx context.Context, p *source.Partition, wanted, bytes int) (run, error) {
	errEnough := errors.New("there are enough")
	newest := run{start: v.info.end(), end: v.info.end()}
	for window := int64(wanted); len(newest.messages) < wanted && newest.start > v.info.first() && window <= mostSampleWindow; window *= 2 {
		var found []source.Message
		from, missing := max(newest.start-window, v.info.first()), wanted-len(newest.messages)
		err := v.lookUp(ctx, p, from, newest.start, bytes, func(fetched run) error {
			found = append(found, fetched.messages...)
			if len(found) > 4*wanted {
				return errEnough
			}
			return nil
		})
		if err != nil && !errors.Is(err, errEnough) {
			return run{}, err
		}
		newest.messages = append(found[max(len(found)-missing, 0):], newest.messages...)
		newest.start = from
	}
	return newest, nil
}
