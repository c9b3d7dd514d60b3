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

// streamView takes the name for a stream's.
func (c *consumer) streamView(ctx context.Context, name string) (v view, err error) {
	v = view{stream: stream{c.server, name}, topic: c.topicNamed(name)}
	v.filters = v.topic.filters
	v.info, err = v.stream.info(ctx)
	return v, err
}

// viewOf also takes a subject, as that of the dead letters, for the stream that stores it.
func (c *consumer) viewOf(ctx context.Context, name string) (view, error) {
	v, err := c.streamView(ctx, name)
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

// rereadBytes is less than a share may ask for, as many ranges are read again side by side.
func (c *consumer) rereadBytes() int { return min(c.pullBytes, 1<<20) }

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

	r := &rereading{view: v, partition: p, next: from, stop: stop, bytes: c.rereadBytes(), each: each, deleted: int64(end) - stop}
	if v.info.keepsMessages() {
		err = r.consume(ctx)
	} else {
		err = v.lookUp(ctx, p, from, stop, c.rereadBytes(), func(fetched run) error { return r.take(ctx, fetched) })
	}
	return r.deleted, err
}

// rereading is one call of Reread.
type rereading struct {
	view
	partition  *source.Partition
	next, stop int64
	bytes      int
	each       func(*source.Chunk) error

	// deleted counts the sequences that retention or a cut has taken.
	deleted int64
	// callersErr is what each has returned.
	callersErr error
}

// consume reads on with another consumer if one fails part-way. That happens while a slow caller does not pull.
func (r *rereading) consume(ctx context.Context) error {
	for r.next < r.stop {
		from := r.next
		err := r.followConsumer(ctx)
		if r.callersErr != nil {
			return r.callersErr
		}
		if err != nil && r.next == from {
			return fmt.Errorf("reading %s again: %w", r.stream.name, err)
		}
	}
	return nil
}

func (r *rereading) followConsumer(ctx context.Context) error {
	f, err := openEphemeral(ctx, r.stream, r.info, r.partition, r.next, tempo{bytes: r.bytes, heartbeat: quickHeartbeat, linger: quickHeartbeat})
	if err != nil {
		return err
	}
	defer f.close()

	for movedAt := time.Now(); r.next < r.stop; {
		fetched, err := f.fetch(ctx, r.next, r.stop)
		switch {
		case err != nil:
			return err
		case fetched.isEmpty() && time.Since(movedAt) > longestSilence:
			return fmt.Errorf("the consumer's server has nothing at sequence %d yet", r.next)
		case fetched.isEmpty():
			continue
		}

		if err := r.take(ctx, fetched.before(r.stop)); err != nil {
			return err
		}
		movedAt = time.Now()
	}
	return nil
}

// take hands a run over. Where acknowledgements delete, a filter's gaps may be other filters' work, and do not count.
func (r *rereading) take(ctx context.Context, fetched run) error {
	if r.info.keepsMessages() || r.partition.Name == allSubjects {
		deleted, err := r.stream.countDeleted(ctx, r.info, r.partition.Name, fetched)
		if err != nil {
			return err
		}
		r.deleted += deleted
	}

	r.next = fetched.end
	r.callersErr = r.emit(fetched, r.each)
	return r.callersErr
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
	v, err := c.streamView(ctx, topic) // a mapping cannot read a subject, so none is previewed or drafted
	if err != nil {
		return v.stream.explainAbsence(ctx, err)
	}
	v.info.Config.Replicas = 1 // a sample may be stale

	for _, filter := range v.filters {
		newest, err := v.newest(ctx, v.partition(filter), (limit+len(v.filters)-1)/len(v.filters), c.rereadBytes())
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
