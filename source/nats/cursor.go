package nats

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"chsink/source"
)

const (
	// A pull lasts for pullLife, and a consumer that is silent for longestSilence is given up.
	pullLife, longestSilence = 5 * time.Second, 3500 * time.Millisecond
	// smallestDelivery is about the size of an empty message with its subjects.
	smallestDelivery = 128
	// mostStatuses is room for a pull's heartbeats and its end, beside its messages.
	mostStatuses = 16
)

// errOutOfStep means that a cursor may have missed a delivery. Another cursor mends that.
var errOutOfStep = errors.New("a delivery of the consumer has gone astray")

// cursor follows one consumer's deliveries, with one pull at a time. One goroutine uses it.
//
// The consumer may be on a replica that lags, so "no more messages" proves nothing. A range counts as
// complete only if the consumer itself says how far it has looked, in a delivery or a heartbeat, and
// its own count of deliveries shows that none has been missed. The library's consumers hide both.
type cursor struct {
	conn      *connection
	consumer  jetstream.Consumer
	partition *source.Partition
	tempo     tempo
	// receipts is nil unless the deliveries are to be acknowledged.
	receipts *receipts

	subscription *nats.Subscription
	arrivals     chan *nats.Msg
	inbox        string
	// delivered is the consumer's own number of the last delivery.
	delivered uint64

	pulls   int
	current pull
	// nextIsLarge says that the next message exceeds a pull's bytes by itself.
	nextIsLarge bool
}

// tempo is how a cursor pulls.
type tempo struct {
	bytes int
	// heartbeat is how soon an idle consumer says how far it has looked, and linger how long a run waits to grow.
	heartbeat, linger time.Duration
}

// pull is the one under way, with what it may still bring. There is none if it may bring no message.
type pull struct {
	reply           string
	messages, bytes int
	hasBrought      bool
}

func newCursor(conn *connection, consumer jetstream.Consumer, p *source.Partition, t tempo) (*cursor, error) {
	c := &cursor{
		conn: conn, consumer: consumer, partition: p, tempo: t, delivered: consumer.CachedInfo().Delivered.Consumer,
		arrivals: make(chan *nats.Msg, t.bytes/smallestDelivery+mostStatuses), inbox: conn.core.NewInbox(),
	}
	var err error
	c.subscription, err = conn.core.ChanSubscribe(c.inbox+".*", c.arrivals)
	return c, err
}

func (c *cursor) close() { _ = c.subscription.Unsubscribe() } // it fails only if the connection is gone

// fetch returns the run from a position on. It waits for a message or a heartbeat, and asks for at most so many.
func (c *cursor) fetch(ctx context.Context, from, most int64) (run, error) {
	r := run{start: from, end: from}
	timer := time.NewTimer(longestSilence)
	defer timer.Stop()

	for hasNews := false; !hasNews || c.current.messages > 0; {
		if err := c.ensurePull(most); err != nil {
			return run{}, err
		}
		m, err := c.await(ctx, timer)
		switch {
		case err != nil:
			return run{}, err
		case m == nil && hasNews:
			return r, nil
		case m == nil:
			return run{}, c.conn.silence(longestSilence)
		case m.Reply == "":
			if isHeartbeat, err := c.takeStatus(m, &r); isHeartbeat || err != nil {
				return r, err
			}
			continue
		}

		if err := c.takeDelivery(m, &r); err != nil {
			return run{}, err
		}
		if !hasNews {
			hasNews = true
			timer.Reset(c.tempo.linger)
		}
	}
	return r, nil
}

// await returns nil when the timer has fired and nothing has arrived.
func (c *cursor) await(ctx context.Context, timer *time.Timer) (*nats.Msg, error) {
	select {
	case m := <-c.arrivals: // far cheaper than the full select
		return m, nil
	default:
	}

	select {
	case m := <-c.arrivals:
		return m, nil
	case <-timer.C:
		return nil, nil
	case <-c.conn.closed:
		return nil, nats.ErrConnectionClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// ensurePull gives each pull a reply subject of its own, as the end of the last may yet arrive.
func (c *cursor) ensurePull(most int64) error {
	if c.current.messages > 0 {
		return nil
	}
	info := c.consumer.CachedInfo()
	c.pulls++
	p := pull{reply: c.inbox + "." + strconv.Itoa(c.pulls), messages: int(min(most, int64(c.tempo.bytes/smallestDelivery))), bytes: c.tempo.bytes}
	if limit := info.Config.MaxRequestBatch; limit > 0 {
		p.messages = min(p.messages, limit)
	}
	if c.nextIsLarge {
		p.messages, p.bytes = 1, 0
	}

	request, _ := json.Marshal(struct { // plain values cannot fail
		Batch     int           `json:"batch"`
		MaxBytes  int           `json:"max_bytes"`
		Expires   time.Duration `json:"expires"`
		Heartbeat time.Duration `json:"idle_heartbeat"`
	}{p.messages, p.bytes, pullLife, c.tempo.heartbeat})
	c.current = p
	c.nextIsLarge = false
	return c.conn.core.PublishRequest(jetstream.DefaultAPIPrefix+"CONSUMER.MSG.NEXT."+info.Stream+"."+info.Name, p.reply, request)
}

// takeDelivery adds a message to the run, unless it lies before that.
func (c *cursor) takeDelivery(m *nats.Msg, r *run) error {
	meta, err := m.Metadata()
	if err != nil {
		return err
	}
	sequence := int64(meta.Sequence.Stream)
	isNew := sequence >= r.end
	if meta.Sequence.Consumer != c.delivered+1 || isNew && meta.NumDelivered > 1 {
		return errOutOfStep
	}
	c.delivered++

	p := &c.current
	p.hasBrought = true
	p.messages--
	p.bytes -= m.Size()
	if p.bytes == 0 { // the server ends such a pull without a word
		p.messages = 0
	}

	r.unread = int64(meta.NumPending)
	if isNew {
		r.add(c.partition, m, sequence, meta.Timestamp)
	}
	if c.receipts != nil {
		return c.receipts.keep(m, landmark{sequence, meta.Timestamp.UnixNano()})
	}
	return nil
}

// takeStatus extends the run by a heartbeat, or ends the pull. It reports whether there was such a heartbeat.
func (c *cursor) takeStatus(m *nats.Msg, r *run) (isHeartbeat bool, err error) {
	const heartbeat, noMessages, expired, conflict = "100", "404", "408", "409"
	status, description := m.Header.Get("Status"), m.Header.Get("Description")
	switch {
	case status == heartbeat:
		delivered, errDelivered := strconv.ParseUint(m.Header.Get("Nats-Last-Consumer"), 10, 64)
		lookedAt, errLookedAt := strconv.ParseInt(m.Header.Get("Nats-Last-Stream"), 10, 64)
		// One that is ahead of the deliveries counts as silence. It may just have overtaken them.
		if errDelivered != nil || errLookedAt != nil || delivered != c.delivered {
			return false, nil
		}
		r.end = max(r.end, lookedAt+1)
		r.unread = 0
		return true, nil
	case m.Subject != c.current.reply:
		return false, nil
	case status == conflict && description == "Message Size Exceeds MaxBytes":
		c.nextIsLarge = !c.current.hasBrought
	case status == noMessages || status == expired || status == conflict && description == "Batch Completed":
	default:
		return false, fmt.Errorf("consumer %s answers: %s %s", c.consumer.CachedInfo().Name, status, description)
	}
	c.current.messages = 0
	return false, nil
}

// unread asks for the number of messages that have not been fetched.
func (c *cursor) unread(ctx context.Context, s *server) (int64, error) {
	info, err := ask(ctx, s, func(ctx context.Context, _ *connection) (*jetstream.ConsumerInfo, error) { return c.consumer.Info(ctx) })
	if err != nil {
		return 0, err
	}
	return int64(info.NumPending) + max(int64(info.Delivered.Consumer-c.delivered), 0), nil
}
