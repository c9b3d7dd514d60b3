package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"
	"unsafe"

	"chsink/internal/remoting"
	"chsink/source"
	"chsink/source/internal/chunks"
)

const (
	// chunkBytes is about the size at which a chunk is handed over. A pull gives only
	// 32 messages by default, so a queue that is behind joins several.
	chunkBytes = 256 << 10
	// pullMessages leaves the count to the broker's own limit, up to this.
	pullMessages = 1024
	longPoll     = 10 * time.Second
)

// pulled is the reply to a pull.
type pulled struct {
	remoting.Command
	next, first, end int64
	connection       connectionID
	fromSlave        bool
}

// errSlaveLacks means that only the master can say what has become of an offset.
var errSlaveLacks = errors.New("the slave does not have it, so it waits for the master")

// slaveLacks reports whether a slave has been asked for an offset outside its log. By default a slave
// suggests the same offset again, which also gives away one that the route shows as the master.
func (p *pulled) slaveLacks(from int64) bool {
	isOutside := from < p.first || from > p.end
	return isOutside && !p.reset() && (p.fromSlave || p.next == from)
}

// pastEnd reports whether the master's log ends before the offset.
func (p *pulled) pastEnd(from int64) bool {
	return p.Code == remoting.OffsetMoved && !p.reset() && p.next <= from
}

// reset reports whether an operator has moved the group to next.
func (p *pulled) reset() bool { return p.Code == remoting.OffsetMoved && p.Remark == "OFFSET_RESET" }

// deleted reports whether the messages before next are gone. The broker has three
// ways to say so, and two of them look like an empty pull.
func (p *pulled) deleted(from int64) bool {
	return p.next > from && !p.reset() && (p.Code == remoting.OffsetMoved || p.Remark == "MESSAGE_WAS_REMOVING" || p.Remark == "OFFSET_FOUND_NULL")
}

// reading is a way through one queue.
type reading struct {
	consumer *consumer
	queueKey
	group     string
	topic     *subscription
	partition *source.Partition
	// assignment and receiver are nil unless the chunks are delivered to that.
	assignment *source.Assignment
	receiver   source.Receiver
	// next is the offset to pull, and stop the one before which to end.
	next, stop int64
	// emit takes a chunk, and says whether it wants more.
	emit func(*source.Chunk) bool

	chunk       *source.Chunk // up to next; nil if that has all been emitted
	maxMessages int           // of that chunk
	headers     []source.Header
	// last is the last message that was taken, and trusted the connection on which the log is known to have it.
	last    landmark
	trusted connectionID
	// refused is set once the receiver has refused a cut.
	refused *refusedCut
}

func (r *reading) pull(ctx context.Context, wait time.Duration) (p pulled, err error) {
	const mayWait, hasFilter = 2, 4 // and never 1, which would commit
	flags := hasFilter
	if wait > 0 {
		flags |= mayWait
	}
	server, err := r.consumer.cluster.server(r.Broker)
	if err != nil {
		return p, err
	}

	// The broker looks for expired polls only every five seconds.
	p.Command, err = server.Do(ctx, wait+4*requestTimeout, remoting.Command{Code: requestPull, Fields: r.fields(remoting.Fields{
		"consumerGroup": r.group, "queueOffset": strconv.FormatInt(r.next, 10), "maxMsgNums": strconv.FormatInt(min(pullMessages, r.stop-r.next), 10),
		"sysFlag": strconv.Itoa(flags), "commitOffset": "0", "suspendTimeoutMillis": strconv.FormatInt(wait.Milliseconds(), 10),
		"subscription": r.topic.Expression, "expressionType": r.topic.Language, "subVersion": strconv.FormatInt(r.topic.Version, 10),
	})})
	if err != nil && p.Code != remoting.NoMessage && p.Code != remoting.FilteredOut && p.Code != remoting.OffsetMoved {
		return p, fmt.Errorf("pulling %v: %w", r.queueKey, err)
	}

	p.connection = server.connection()
	p.fromSlave = server.slave

	var errs [3]error
	p.next, errs[0] = p.Int("nextBeginOffset")
	p.first, errs[1] = p.Int("minOffset")
	p.end, errs[2] = p.Int("maxOffset")
	return p, r.malformed(errors.Join(errs[:]...))
}

// malformed ends the connection over an error, as nothing more on it can be trusted.
func (r *reading) malformed(err error) error {
	if err == nil {
		return nil
	}
	if server, missing := r.consumer.cluster.server(r.Broker); missing == nil {
		server.Break(err)
	}
	return fmt.Errorf("pulling %v at offset %d: %w", r.queueKey, r.next, err)
}

// take adds a reply to the chunk, and emits those that it fills. If no more is
// wanted, the rest of the reply is left for another pull.
func (r *reading) take(p *pulled) (more bool, err error) {
	for rest := p.Body; len(rest) > 0; {
		var rec record
		before := len(rest)
		if rec, rest, err = parseRecord(rest); err == nil && (rec.offset < r.next || rec.offset >= p.next) {
			err = fmt.Errorf("%w: a record has offset %d", remoting.ErrMalformed, rec.offset)
		}
		if err != nil {
			return false, r.malformed(err)
		}
		if rec.offset >= r.stop {
			break
		}
		r.skipTo(rec.offset + 1)
		r.last = landmark{rec.offset, rec.stored}
		r.chunk.Size += before - len(rest)
		r.add(&rec)
		if (r.chunk.Size >= chunkBytes || len(r.chunk.Messages) >= r.maxMessages) && !r.flush() {
			return false, nil
		}
	}
	r.skipTo(min(p.next, r.stop))
	return true, nil
}

// skipTo extends the chunk to an offset.
func (r *reading) skipTo(offset int64) {
	if offset <= r.next {
		return
	}
	if r.chunk == nil {
		r.chunk = &source.Chunk{Assignment: r.assignment, Start: source.Position(r.next), Release: func() {}}
		r.maxMessages = chunks.Messages(r.receiver, &r.topic.Topic)
	}
	r.next = offset
	r.chunk.End = source.Position(offset)
}

func (r *reading) add(rec *record) {
	m := source.Message{Partition: r.partition, Offset: rec.offset, Timestamp: rec.born}
	start := len(r.headers)
	var tag []byte
	r.headers, tag, m.Key = appendProperties(r.headers, rec.properties)
	if !r.topic.wants(tag) {
		r.headers = r.headers[:start]
		return
	}
	m.Headers = r.headers[start:len(r.headers):len(r.headers)]
	m.Value, m.Damage = r.consumer.bodies.open(rec, r.topic.MaxMessageBytes)
	if rec.flags&flagCompressed != 0 {
		r.chunk.Size += cap(m.Value)
	}
	r.chunk.Messages = append(r.chunk.Messages, m)
	r.chunk.Size += int(unsafe.Sizeof(m)) + len(m.Headers)*int(unsafe.Sizeof(source.Header{}))
}

// flush emits the chunk, if there is one.
func (r *reading) flush() (more bool) {
	c := r.chunk
	r.chunk = nil
	r.headers = nil
	return c == nil || r.emit(c)
}
