package rocketmq

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"time"

	"chsink/internal/checkpoint"
	"chsink/internal/remoting"
	"chsink/source"
	"chsink/source/internal/pace"
)

// intentLog is one checkpoint's records in the first queue of a broker's topic of intents. All groups
// share that queue, and the broker picks these records by their tag. Its Keeper makes one call at a time.
type intentLog struct {
	consumer *consumer
	queue    queueKey
	tag      string
	// connection is the one that has given the last answer.
	connection connectionID
	// hasFailed says that a request has got no good answer since the reading began.
	hasFailed bool
}

// tagOf is part of the stored format: a later release must find the records by it.
func tagOf(group, topic string) string {
	sum := sha256.Sum256([]byte(group + "@" + topic))
	return fmt.Sprintf("chsink-%x", sum[:12])
}

func (l *intentLog) End(ctx context.Context) (int64, error) {
	if _, err := l.master(); err != nil {
		return 0, err
	}

	// Nothing that has been read counts any more.
	l.connection = connectionID{}
	l.hasFailed = false
	end, err := l.consumer.cluster.offset(ctx, requestMaxOffset, l.queue)
	if err != nil {
		return 0, err
	}
	return end, l.noteConnection()
}

// Read waits by asking again. A broker indexes a record a moment after it has taken it, and
// would hold a poll that arrives just then for up to five seconds.
func (l *intentLog) Read(ctx context.Context, from int64, wait bool) (checkpoint.Page, error) {
	const shortestPause, longestPause = 500 * time.Microsecond, 50 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()

	for pause := shortestPause; ; pause = min(2*pause, longestPause) {
		page, err := l.readPage(ctx, from)
		if err != nil || !wait || page.End != from {
			return page, err
		}
		if !pace.Wait(ctx, pause) {
			return page, fmt.Errorf("the broker has taken a record, and does not let it be read: %w", ctx.Err())
		}
	}
}

func (l *intentLog) readPage(ctx context.Context, from int64) (checkpoint.Page, error) {
	p, err := l.pull(ctx, from)
	if err != nil {
		l.hasFailed = true
		return checkpoint.Page{}, err
	}
	if err := l.noteConnection(); err != nil {
		return checkpoint.Page{}, err
	}

	page := checkpoint.Page{Next: max(p.next, from), First: p.first, End: p.end}
	switch {
	case p.reset():
		return page, fmt.Errorf("an operator has reset the group's offset on %s, which has no effect", l.queue.Topic)
	case p.deleted(from):
		page.First = p.next
	case page.Next == from && from < p.end && p.Code != remoting.NoMessage:
		return page, fmt.Errorf("%v offers nothing at offset %d: %s", l.queue, from, p.Remark)
	}

	for rest := p.Body; len(rest) > 0; {
		var rec record
		if rec, rest, err = parseRecord(rest); err != nil {
			return page, err
		}
		if _, tag, _ := appendProperties(nil, rec.properties); string(tag) == l.tag { // the broker compares only hashes
			page.Records = append(page.Records, checkpoint.Record{Offset: rec.offset, Body: rec.body})
		}
	}
	return page, nil
}

// pull asks in the tools' group unless this instance runs, as a pull would create the configured group.
func (l *intentLog) pull(ctx context.Context, from int64) (pulled, error) {
	c := l.consumer
	own := newSubscription(source.Topic{Name: l.queue.Topic, Tags: []string{l.tag}})
	r := &reading{consumer: c, queueKey: l.queue, group: toolsGroup, topic: own, next: from, stop: math.MaxInt64}
	if !c.isMember.Load() {
		if p, err := r.pull(ctx, 0); !remoting.Refused(err, remoting.Denied) {
			return p, err
		}
	}
	r.group = c.cfg.Group
	return r.pull(ctx, 0)
}

// Append takes only a plain success for one. After a time-out of the disk or the slave, a crash could lose the record.
func (l *intentLog) Append(ctx context.Context, body []byte) (int64, error) {
	if err := l.noteConnection(); err != nil {
		return 0, err
	}
	tagged := &source.Message{Headers: []source.Header{{Name: []byte("TAGS"), Value: []byte(l.tag)}}}
	reply, err := l.consumer.send(ctx, l.queue, body, properties(tagged))
	l.hasFailed = err != nil
	if isStoredUnsafely(reply) {
		return 0, fmt.Errorf("the master could not store a record on its disk or its slave in time: %w", err)
	} else if err != nil {
		return 0, err
	}

	if err := l.noteConnection(); err != nil {
		return 0, err
	}
	return reply.Int("queueOffset")
}

func (l *intentLog) master() (server, error) {
	s, err := l.consumer.cluster.server(l.queue.Broker)
	if err == nil && s.slave {
		err = fmt.Errorf("broker %s has no master, which exactly_once needs to store its intents", l.queue.Broker)
	}
	return s, err
}

// noteConnection fails after a new connection, as its server may lack what another has told. It also
// fails after a failed request: a proxy keeps its connection when the broker behind it is replaced.
func (l *intentLog) noteConnection() error {
	s, err := l.master()
	if err != nil {
		return err
	}
	before := l.connection
	l.connection = s.connection()
	if l.hasFailed || before != (connectionID{}) && before != l.connection {
		return checkpoint.ErrOtherLog
	}
	return nil
}
