package nats

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"chsink/source"
)

const (
	// A pull lasts for pullLife, and a consumer that is silent for longestSilence is given up.
	pullLife, longestSilence = 5 * time.Second, 3500 * time.Millisecond
	// smallestDelivery is less than an empty message takes with its subjects.
	smallestDelivery = 64
	// mostStatuses is room for the pulls' heartbeats and ends, beside their messages.
	mostStatuses = 64
	// largestMessage is more than any server takes.
	largestMessage = 1 << 30
)

// errOutOfStep means that a cursor may have missed a delivery. Another cursor mends that.
var errOutOfStep = errors.New("a delivery of the consumer has gone astray")

// cursor follows one consumer's deliveries, and pulls ahead so that the server need not wait. One goroutine uses it.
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

	// asked is the bytes that the pulls under way may still bring. The server tells what each has left when it ends.
	asked int
	// nextIsLarge says that the next message exceeds a pull's bytes by itself.
	nextIsLarge bool
}

// tempo is how a cursor pulls.
type tempo struct {
	// bytes is the most that is asked for at a time, in pulls of half that.
	bytes int
	// heartbeat is how soon an idle consumer says how far it has looked, and linger how long a run waits to grow.
	heartbeat, linger time.Duration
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

// fetch returns the run from a position on. It waits for a message or a heartbeat, and then a moment for more, up to stop.
func (c *cursor) fetch(ctx context.Context, from, stop int64) (run, error) {
	r := run{start: from, end: from}
	timer := time.NewTimer(longestSilence)
	defer timer.Stop()

	for received := 0; received < c.pullBytes() && r.end < stop; {
		if err := c.pullAhead(stop - r.end); err != nil {
			return run{}, err
		}
		m, err := c.await(ctx, timer)
		switch {
		case err != nil:
			return run{}, err
		case m == nil && received > 0:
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
		if received == 0 {
			timer.Reset(c.tempo.linger)
			r.messages = slices.Grow(r.messages, int(min(r.unread, stop-r.end, int64(c.pullBytes()/m.Size()))))
		}
		received += m.Size()
	}
	return r, nil
}

func (c *cursor) pullBytes() int { return c.tempo.bytes / 2 }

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

// pullAhead makes another pull, of at most so many messages, if there is room for that.
func (c *cursor) pullAhead(most int64) error {
	if c.asked > c.pullBytes() {
		return nil
	}
	info := c.consumer.CachedInfo()
	messages, bytes := min(most, int64(c.pullBytes()/smallestDelivery)), c.pullBytes()
	if limit := info.Config.MaxRequestBatch; limit > 0 {
		messages = min(messages, int64(limit))
	}
	if c.nextIsLarge {
		messages, bytes = 1, largestMessage
	}

	request, _ := json.Marshal(struct { // plain values cannot fail
		Batch     int64         `json:"batch"`
		MaxBytes  int           `json:"max_bytes"`
		Expires   time.Duration `json:"expires"`
		Heartbeat time.Duration `json:"idle_heartbeat"`
	}{messages, bytes, pullLife, c.tempo.heartbeat})
	c.asked += bytes
	c.nextIsLarge = false
	return c.conn.core.PublishRequest(jetstream.DefaultAPIPrefix+"CONSUMER.MSG.NEXT."+info.Stream+"."+info.Name, c.inbox+".pull", request)
}

// takeDelivery adds a message to the run, unless it lies before that.
func (c *cursor) takeDelivery(m *nats.Msg, r *run) error {
	d, err := deliveryOf(m.Reply)
	if err != nil {
		return err
	}
	isNew := d.sequence >= r.end
	if uint64(d.number) != c.delivered+1 || isNew && d.attempt > 1 {
		return errOutOfStep
	}
	c.delivered++
	c.asked -= m.Size()

	r.unread = d.unread
	if isNew {
		r.add(c.partition, m, d.landmark)
	}
	if c.receipts != nil {
		return c.receipts.keep(m, d.landmark)
	}
	return nil
}

// takeStatus extends the run by a heartbeat, or notes the end of a pull. It reports whether there was such a heartbeat.
func (c *cursor) takeStatus(m *nats.Msg, r *run) (isHeartbeat bool, err error) {
	const heartbeat, expired, conflict = "100", "408", "409"
	const tooLarge = "Message Size Exceeds MaxBytes"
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
	case status != expired && (status != conflict || description != tooLarge && description != "Batch Completed"):
		return false, fmt.Errorf("consumer %s answers: %s %s", c.consumer.CachedInfo().Name, status, description)
	}

	left, err := strconv.Atoi(m.Header.Get("Nats-Pending-Bytes"))
	if err != nil {
		return false, fmt.Errorf("consumer %s does not say what a pull has left: %w", c.consumer.CachedInfo().Name, err)
	}
	c.asked -= left
	c.nextIsLarge = c.nextIsLarge || description == tooLarge && left == c.pullBytes()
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
