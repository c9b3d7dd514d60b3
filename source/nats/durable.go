package nats

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"chsink/source/internal/pace"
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
	// streamEnd is a position that the stream has reached.
	streamEnd int64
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

	if err := s.deleteReplaced(ctx, info); err != nil {
		return nil, err
	}

	c, err := ask(ctx, from.server, func(ctx context.Context, conn *connection) (*cursor, error) {
		consumer, err := conn.js.Consumer(ctx, from.name, config.Durable)
		if errors.Is(err, jetstream.ErrConsumerNotFound) {
			consumer, err = createDurable(ctx, conn, from.name, config)
		}
		if err != nil {
			return nil, err
		}
		if found := consumer.CachedInfo().Config; found.FilterSubject != config.FilterSubject || found.AckPolicy != config.AckPolicy || found.HeadersOnly {
			return nil, fmt.Errorf("it must have the filter %s, explicit acknowledgements and whole messages; "+
				"delete it with nats consumer rm %s %s, and sink makes another", p.Name, from.name, config.Durable)
		}
		return newCursor(conn, consumer, p, t)
	})
	if err != nil {
		return nil, explainDurable(config.Durable, from.name, err)
	}

	// The consumer of a later stream would have its messages acknowledged by this one's position.
	if err := from.expect(ctx, info); err != nil {
		c.close()
		return nil, err
	}

	c.receipts = s.receipts
	return &durable{cursor: c, server: from.server, earlier: newLookups(from, info, p, t.bytes), deliveredEnd: int64(c.consumer.CachedInfo().Delivered.Stream) + 1}, nil
}

// replaces reports whether a former filter's consumer must go. A work queue gives each subject to only
// one, and keeps its messages without any. An interest stream would drop them.
func (t *topic) replaces(info streamInfo, former string) bool {
	isTakenOver := slices.ContainsFunc(t.filters, func(filter string) bool { return overlap(filter, former) })
	return isTakenOver && info.Config.Retention == jetstream.WorkQueuePolicy
}

// deleteReplaced deletes the group's own consumers that stand in the way of its present filters.
func (s *share) deleteReplaced(ctx context.Context, info streamInfo) error {
	state, err := s.topic.keeper.Read(ctx)
	if err != nil {
		return err
	}
	for _, former := range s.topic.formerFilters(state) {
		// An instance that has been left behind must not delete the consumer of a later layout.
		if state.Find(former) != nil || !s.topic.replaces(info, former) {
			continue
		}
		name := durableName(s.consumer.cfg.Group, former)
		_, err := ask(ctx, s.consumer.server, func(ctx context.Context, conn *connection) (none struct{}, err error) {
			return none, conn.js.DeleteConsumer(ctx, s.topic.Name, name)
		})
		if err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) {
			return fmt.Errorf("deleting consumer %s, which read the earlier filter %s: %w", name, former, err)
		}
	}
	return nil
}

// createDurable leaves the number of unacknowledged messages to the server, if that allows fewer.
func createDurable(ctx context.Context, conn *connection, stream string, config jetstream.ConsumerConfig) (jetstream.Consumer, error) {
	const tooManyUnacknowledged = 10121
	consumer, err := conn.js.CreateConsumer(ctx, stream, config)
	if !isRefusedWith(err, tooManyUnacknowledged) {
		return consumer, err
	}
	config.MaxAckPending = 0
	return conn.js.CreateConsumer(ctx, stream, config)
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
	if from < d.deliveredEnd {
		r, err := d.fetchEarlier(ctx, from)
		r.unread = int64(d.consumer.CachedInfo().NumPending) + d.lookupsLeft(r.end)
		return r, err
	}

	r, err := d.cursor.fetch(ctx, from, stop)
	if err == nil && len(r.messages) == 0 {
		// A consumer also has nothing but heartbeats while too many messages are unacknowledged.
		r.unread, err = d.unread(ctx, r.end)
	}
	return r, err
}

// fetchEarlier stays within the stream. After a cut the consumer may be beyond its end, and would deliver none of the next messages.
func (d *durable) fetchEarlier(ctx context.Context, from int64) (run, error) {
	if from >= d.streamEnd {
		info, err := d.earlier.stream.info(ctx)
		if err != nil {
			return run{}, err
		}
		d.streamEnd = info.end()
	}
	if from >= d.streamEnd {
		pace.Wait(ctx, retryPause)
		return run{start: from, end: from}, nil
	}
	return d.earlier.fetch(ctx, from, min(d.deliveredEnd, d.streamEnd))
}

// showsLosses holds only if nobody else can have acknowledged a message: no other filter, and no consumer before this one.
func (d *durable) showsLosses(last landmark) bool {
	return d.partition.Name == allSubjects && last.stored > d.consumer.CachedInfo().Created.UnixNano()
}

// lookupsLeft is about the number of messages from a position on that an earlier owner was given.
func (d *durable) lookupsLeft(from int64) int64 {
	return min(max(d.deliveredEnd-from, 0), int64(d.consumer.CachedInfo().NumAckPending))
}

func (d *durable) unread(ctx context.Context, from int64) (int64, error) {
	unread, err := d.cursor.unread(ctx, d.server)
	return unread + d.lookupsLeft(from), err
}

// receipts has the reply subjects by which a share's messages are acknowledged. It is safe for
// concurrent use, and no lock of the source is taken under its mutex.
type receipts struct {
	mu        sync.Mutex
	confirmed int64
	replies   map[int64]string
	// newest is the last message that is known to have been read.
	newest landmark
}

func newReceipts(confirmed int64, last landmark) *receipts {
	return &receipts{confirmed: confirmed, replies: map[int64]string{}, newest: last}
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

// confirm returns the reply subjects of all messages before a position, and forgets them.
func (r *receipts) confirm(position int64) (due []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.confirmed = position
	for sequence, reply := range r.replies {
		if sequence < position {
			due = append(due, reply)
			delete(r.replies, sequence)
		}
	}
	return due
}

func (r *receipts) forgetNewest() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.newest = landmark{}
}

// acknowledge takes one reply subject or more.
func (s *server) acknowledge(ctx context.Context, replies []string) error {
	_, err := ask(ctx, s, func(ctx context.Context, conn *connection) (*nats.Msg, error) {
		for _, reply := range replies[1:] {
			if err := conn.core.Publish(reply, nil); err != nil {
				return nil, err
			}
		}
		return conn.core.RequestWithContext(ctx, replies[0], nil) // its answer shows that the others have been taken
	})
	return err
}
