package kafka

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"chsink/source"
	"chsink/source/internal/pace"
)

const (
	// rereadPatience is how long a reread asks again for the same offset. Its caller would have to
	// start the whole batch anew. A quota is waited out for longer, as it always ends.
	rereadPatience    = 15 * time.Second
	throttledPatience = 5 * time.Minute
	// longestRereadWait bounds the wait that a fetch asks for. It grows with each empty answer, as
	// some brokers read from remote storage only for as long as that.
	longestRereadWait = 8 * time.Second
	rereadPause       = 100 * time.Millisecond
)

var (
	errThrottled = errors.New("the broker's quota for this client allows no more; raise its consumer_byte_rate")
	errNoData    = errors.New("the broker does not offer that offset yet")
)

// reread is one pass over a range of a partition, outside the group.
type reread struct {
	consumer  *consumer
	partition *source.Partition
	each      func(*source.Chunk) error
	// target has the next offset to read.
	target fetchTarget
	end    int64
	// located says that broker, and the target's id and epoch, are as good as is known.
	located bool
	broker  int32

	wait    time.Duration
	deleted int64
}

// finalError is an error that asking again would not end.
type finalError struct{ error }

func (c *consumer) Reread(ctx context.Context, p *source.Partition, start, end source.Position, each func(*source.Chunk) error) (int64, error) {
	number, err := strconv.ParseInt(p.Name, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("%q is no Kafka partition", p.Name)
	}
	r := &reread{
		consumer: c, partition: p, each: each, end: int64(end), wait: longPoll,
		target: fetchTarget{partitionKey: partitionKey{p.Topic, int32(number)}, offset: int64(start), maxBytes: partitionBytes},
	}

	for r.target.offset < r.end {
		if err := r.advance(ctx); err != nil {
			return 0, err
		}
	}
	return r.deleted, nil
}

// advance asks at one offset until something of the range has come, or its patience has run out.
func (r *reread) advance(ctx context.Context) error {
	began := time.Now()
	lastHope := began
	for {
		err := r.tryOnce(ctx)
		if final, ok := errors.AsType[finalError](err); ok {
			return final.error
		}
		if err == nil {
			return nil
		}

		if errors.Is(err, errThrottled) {
			lastHope = time.Now()
		} else {
			r.located = false
		}
		exhausted := time.Since(lastHope) > rereadPatience || time.Since(began) > throttledPatience
		if exhausted || isRefusal(err) || !pace.Wait(ctx, rereadPause) {
			return fmt.Errorf("reading offset %d of %s again: %w", r.target.offset, r.target.partitionKey, err)
		}
	}
}

// isRefusal reports whether the broker has given an error that does not pass by itself.
func isRefusal(err error) bool {
	refusal, ok := errors.AsType[*kerr.Error](err)
	return ok && !refusal.Retriable && !errors.Is(err, kerr.OffsetOutOfRange)
}

func (r *reread) tryOnce(ctx context.Context) error {
	if !r.located {
		if err := r.locate(ctx); err != nil {
			return err
		}
	}

	answer, err := r.consumer.brokers.fetchOne(ctx, r.broker, r.target, r.wait)
	if errors.Is(err, kerr.OffsetOutOfRange) {
		return r.passGap(ctx)
	}
	if err != nil {
		return err
	}
	return r.unpack(answer)
}

// locate finds the partition's present leader.
func (r *reread) locate(ctx context.Context) error {
	layout, err := r.consumer.brokers.describeTopic(ctx, r.partition.Topic)
	if err != nil {
		return err
	}
	if layout.id.known() && r.partition.TopicID != "" && layout.id.text() != r.partition.TopicID {
		return finalError{fmt.Errorf("topic %s was deleted and created again", r.partition.Topic)}
	}
	l, found := layout.leaders[r.target.number]
	if !found {
		return kerr.UnknownTopicOrPartition
	}

	r.located = true
	r.broker = l.broker
	r.target.epoch = l.epoch
	r.target.topicID = layout.id
	return nil
}

// passGap moves on to the next offset of the range that the log still has, or to the range's end.
func (r *reread) passGap(ctx context.Context) error {
	here := place{r.target.partitionKey, leader{r.broker, r.target.epoch}}
	log := r.consumer.brokers.findExtents(ctx, []place{here}, at(logStart))[here.partitionKey]
	next := r.end
	switch {
	case log.err != nil:
		return log.err
	case log.found > r.target.offset:
		next = min(log.found, r.end)
	case log.end > r.target.offset:
		return kerr.OffsetOutOfRange // the log has the offset by now
	}

	r.deleted += next - r.target.offset
	r.target.offset = next
	return nil
}

func (r *reread) unpack(answer *kmsg.FetchResponseTopicPartition) error {
	var failure error
	u := r.consumer.newUnpacker(r.partition, r.target.offset)
	u.end = r.end
	u.emit = func(chunk *source.Chunk) bool {
		failure = r.each(chunk)
		return failure == nil
	}
	if _, err := u.unpack(newBatches(answer, r.target.epoch)); err != nil || failure != nil {
		return finalError{errors.Join(failure, err)}
	}

	if u.emitted == r.target.offset {
		r.wait = min(2*r.wait, longestRereadWait)
		return errNoData
	}
	r.target.offset = u.emitted
	return nil
}

// fetchOne makes one fetch for one partition, on a connection where no long poll stands in the way.
func (d *directory) fetchOne(ctx context.Context, broker int32, target fetchTarget, wait time.Duration) (*kmsg.FetchResponseTopicPartition, error) {
	resp, err := d.fetch(ctx, broker, rereading, newFetchRequest([]fetchTarget{target}, target.maxBytes, wait))
	switch {
	case err != nil:
		return nil, fmt.Errorf("broker %d: %w", broker, err)
	case len(resp.Topics) == 1 && len(resp.Topics[0].Partitions) == 1:
		answer := &resp.Topics[0].Partitions[0]
		return answer, kerr.ErrorForCode(answer.ErrorCode)
	case resp.ThrottleMillis > 0:
		return nil, errThrottled // the client waits that long before its next request
	}
	return nil, errNoAnswer
}
