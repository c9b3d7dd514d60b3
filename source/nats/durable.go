package nats

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// mostUnacknowledged bounds a durable consumer's messages that have been read and not confirmed.
const mostUnacknowledged = 1 << 16

// durable is the feed of a stream that deletes what has been acknowledged: one consumer for each
// group and filter, which passes from owner to owner.
//
// What that has delivered to an earlier owner it would deliver again only later, out of order. Those
// messages are still in the stream, so they are looked up first. When they do come again, they are
// only acknowledged. The checkpoint, and not the consumer, thus says where the group stands.
type durable struct {
	*cursor
	server *server
	// earlier reads up to deliveredEnd, the position behind all that the consumer had delivered at the start.
	earlier      *lookups
	deliveredEnd int64
}

// durableName is part of the stored format: a later release must find the consumer by it.
func durableName(group, filter string) string {
	sum := sha256.Sum256([]byte(group + " " + filter))
	readable := escape(group)
	return fmt.Sprintf("%s%s-%x", consumerPrefix, strings.ReplaceAll(readable[:min(len(readable), 100)], "=", "_"), sum[:6])
}

func (s *share) openDurable(ctx context.Context, from stream, info streamInfo, t tempo) (feed, error) {
	p, cfg := s.assignment.Partition, s.consumer.cfg
	config := jetstream.ConsumerConfig{
		Durable: durableName(cfg.Group, p.Name), Description: "chsink, group " + cfg.Group, FilterSubject: filterSubject(p.Name),
		AckPolicy: jetstream.AckExplicitPolicy, AckWait: cfg.SessionTimeout, MaxAckPending: mostUnacknowledged,
	}
	if limit := info.Config.ConsumerLimits.MaxAckPending; limit > 0 {
		config.MaxAckPending = min(limit, config.MaxAckPending)
	}

	c, err := ask(ctx, from.server, func(ctx context.Context, conn *connection) (*cursor, error) {
		consumer, err := conn.js.Consumer(ctx, from.name, config.Durable)
		if errors.Is(err, jetstream.ErrConsumerNotFound) {
			consumer, err = conn.js.CreateConsumer(ctx, from.name, config)
		}
		if err != nil {
			return nil, err
		}
		if found := consumer.CachedInfo().Config; found.FilterSubject != config.FilterSubject || found.AckPolicy != config.AckPolicy || found.HeadersOnly {
			return nil, fmt.Errorf("it must have the filter %s, explicit acknowledgements and whole messages", p.Name)
		}
		return newCursor(conn, consumer, p, t)
	})
	if err != nil {
		return nil, explainDurable(config.Durable, from.name, err)
	}

	c.receipts = s.receipts
	return &durable{c, from.server, newLookups(from, info, p, t.bytes), int64(c.consumer.CachedInfo().Delivered.Stream) + 1}, nil
}

func explainDurable(name, stream string, err error) error {
	const notAlone, notUnique = 10099, 10100
	if isRefusedWith(err, notAlone, notUnique) {
		return fmt.Errorf("a work queue gives each subject to one consumer, and another has this one; "+
			"find it with nats consumer ls %s, and if nothing needs it, delete it with nats consumer rm: %w", stream, err)
	}
	return fmt.Errorf("consumer %s: %w", name, err)
}

func (d *durable) fetch(ctx context.Context, from, stop int64) (run, error) {
	if from >= d.deliveredEnd {
		return d.cursor.fetch(ctx, from, stop-from)
	}
	r, err := d.earlier.fetch(ctx, from, d.deliveredEnd)
	r.unread = int64(d.consumer.CachedInfo().NumPending) + d.deliveredEnd - r.end
	return r, err
}

func (d *durable) unread(ctx context.Context, from int64) (int64, error) {
	unread, err := d.cursor.unread(ctx, d.server)
	return unread + min(max(d.deliveredEnd-from, 0), int64(d.consumer.CachedInfo().NumAckPending)), err
}

// receipts has the reply subjects by which a share's messages are acknowledged. It is safe for
// concurrent use, and no lock of the source is taken under its mutex.
type receipts struct {
	server *server

	mu        sync.Mutex
	confirmed int64
	replies   map[int64]string
	// newest is the last message that is known to have been read.
	newest landmark
}

func newReceipts(s *server, confirmed int64, last landmark) *receipts {
	return &receipts{server: s, confirmed: confirmed, replies: map[int64]string{}, newest: last}
}

// keep notes a delivery, or acknowledges it at once if it has been confirmed. It refuses one that
// is newer than a message behind it: the stream has lost its tail, and has given that sequence away again.
func (r *receipts) keep(m *nats.Msg, at landmark) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case at.sequence > r.newest.sequence:
		r.newest = at
	case at.stored > r.newest.stored:
		return &cutError{to: at.sequence}
	}

	if at.sequence < r.confirmed {
		return m.Respond(nil)
	}
	r.replies[at.sequence] = m.Reply
	return nil
}

// confirm acknowledges all before a position. A message whose acknowledgement is lost comes again, and gets another.
func (r *receipts) confirm(ctx context.Context, position int64) {
	var due []string
	r.mu.Lock()
	r.confirmed = position
	for sequence, reply := range r.replies {
		if sequence < position {
			due = append(due, reply)
			delete(r.replies, sequence)
		}
	}
	r.mu.Unlock()
	if len(due) == 0 {
		return
	}

	_, _ = ask(ctx, r.server, func(ctx context.Context, conn *connection) (*nats.Msg, error) {
		for _, reply := range due[1:] {
			if err := conn.core.Publish(reply, nil); err != nil {
				return nil, err
			}
		}
		return conn.core.RequestWithContext(ctx, due[0], nil) // its answer shows that the others have been taken
	})
}

func (r *receipts) forgetNewest() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.newest = landmark{}
}
