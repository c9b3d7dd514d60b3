package nats

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"chsink/source"
)

const (
	// idleLife is how long an ephemeral consumer outlives its last pull.
	idleLife = time.Minute
	// consumerPrefix begins the names of all consumers that sink makes.
	consumerPrefix = "chsink-"
)

// feed gives a filter's messages in order. It is replaced after any error. One goroutine uses it.
type feed interface {
	// fetch returns the run from a position on, which is where the last one ended. It may go past stop.
	fetch(ctx context.Context, from, stop int64) (run, error)
	// unread counts the messages from that position on.
	unread(ctx context.Context, from int64) (int64, error)
	// showsLosses reports whether a gap behind a message is a loss, once the stream's first sequence has passed it.
	showsLosses(last landmark) bool
	close()
}

// ephemeral is the feed of a stream that keeps its messages: a consumer that nobody else knows, and that needs no acknowledgements.
type ephemeral struct {
	*cursor
	server *server
}

// openEphemeral makes sure that the consumer is one of the stream that the info describes.
func openEphemeral(ctx context.Context, s stream, before streamInfo, p *source.Partition, from int64, t tempo) (feed, error) {
	config := jetstream.ConsumerConfig{
		Name: consumerPrefix + rand.Text(), FilterSubject: filterSubject(p.Name), AckPolicy: jetstream.AckNonePolicy,
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: uint64(max(from, 1)),
		InactiveThreshold: min(idleLife, cmp.Or(before.Config.ConsumerLimits.InactiveThreshold, idleLife)), Replicas: 1, MemoryStorage: true,
	}
	c, err := ask(ctx, s.server, func(ctx context.Context, conn *connection) (*cursor, error) {
		consumer, err := conn.js.CreateConsumer(ctx, s.name, config)
		if err != nil {
			return nil, err
		}
		return newCursor(conn, consumer, p, t)
	})
	if err != nil {
		return nil, fmt.Errorf("making a consumer: %w", err)
	}

	f := ephemeral{c, s.server}
	if err := s.expect(ctx, before); err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

// filterSubject is a filter as a consumer takes it.
func filterSubject(filter string) string {
	if filter == allSubjects {
		return ""
	}
	return filter
}

func (e ephemeral) fetch(ctx context.Context, from, stop int64) (run, error) {
	return e.cursor.fetch(ctx, from, stop)
}

func (e ephemeral) unread(ctx context.Context, _ int64) (int64, error) {
	return e.cursor.unread(ctx, e.server)
}

func (ephemeral) showsLosses(landmark) bool { return true }

// close waits for no answer: a consumer that stays expires.
func (e ephemeral) close() {
	e.cursor.close()
	info := e.consumer.CachedInfo()
	_ = e.conn.core.PublishRequest(jetstream.DefaultAPIPrefix+"CONSUMER.DELETE."+info.Stream+"."+info.Name, e.inbox+".deleted", nil)
}
