package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"chsink/source"
)

// keyHeader carries the subject on which a dead letter had come.
const keyHeader = "sink_key"

func (c *consumer) CheckPublish(ctx context.Context, subject string) error {
	captor, err := c.captorOfLetters(ctx, subject)
	if err != nil {
		return err
	}
	info, err := stream{c.server, captor}.info(ctx)
	switch {
	case err != nil:
		return err
	case info.Config.NoAck:
		return fmt.Errorf("stream %s does not acknowledge messages, so a dead letter could be lost; run nats stream edit %[1]s --ack", captor)
	case info.Config.Retention == jetstream.InterestPolicy && info.State.Consumers == 0:
		return fmt.Errorf("stream %s has interest retention and no consumer, so it would drop every dead letter; use a stream with limits retention", captor)
	}
	return nil
}

func (c *consumer) captorOfLetters(ctx context.Context, subject string) (string, error) {
	if !isSubject(subject) {
		return "", fmt.Errorf("%q is no subject to send to; write one like dead.orders, without * or >", subject)
	}
	captor, err := c.server.captorOf(ctx, subject)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return "", fmt.Errorf("no stream stores the subject %s; run nats stream add dead_letters --subjects %[1]s", subject)
	}
	return captor, err
}

// readsBack reports whether the topic would be given a message that a stream stores under the subject.
func (t *topic) readsBack(captor, subject string) bool {
	return t.Name == captor && slices.ContainsFunc(t.filters, func(filter string) bool { return covers(filter, subject) })
}

func (c *consumer) Publish(ctx context.Context, subject string, m *source.Message) error {
	const headersTooLarge = 10097
	if m.Partition != nil {
		captor, err := c.knownCaptor(ctx, subject)
		if err != nil {
			return err
		}
		if c.topicNamed(m.Partition.Topic).readsBack(captor, subject) {
			return fmt.Errorf("%w: the mapping itself reads the subject %s, so it would come back for ever", source.ErrUnfit, subject)
		}
	}

	letter := &nats.Msg{Subject: subject, Data: m.Value, Header: letterHeader(m)}
	ack, err := ask(ctx, c.server, func(ctx context.Context, conn *connection) (*jetstream.PubAck, error) {
		return conn.js.PublishMsg(ctx, letter)
	})
	isUnfit := errors.Is(err, nats.ErrMaxPayload) || errors.Is(err, nats.ErrBadHeaderMsg) ||
		isRefusedWith(err, jetstream.JSErrCodeStreamMessageExceedsMaximum, headersTooLarge)
	switch {
	case isUnfit:
		return fmt.Errorf("%w: %w", source.ErrUnfit, err)
	case errors.Is(err, jetstream.ErrNoStreamResponse):
		_, absence := c.captorOfLetters(ctx, subject)
		return fmt.Errorf("sending to %s: %w", subject, cmp.Or(absence, err))
	case err != nil:
		return fmt.Errorf("sending to %s: %w", subject, err)
	}
	c.captors.set(subject, ack.Stream)
	return nil
}

// knownCaptor asks only before a subject's first message. After that each acknowledgement names the stream.
func (c *consumer) knownCaptor(ctx context.Context, subject string) (string, error) {
	if captor := c.captors.get(subject); captor != "" {
		return captor, nil
	}
	return c.captorOfLetters(ctx, subject)
}

// letterHeader leaves out NATS's own headers. They would have the stream drop, refuse or expire the letter, or delete others.
func letterHeader(m *source.Message) nats.Header {
	header := nats.Header{}
	for _, h := range m.Headers {
		if name := string(h.Name); !strings.HasPrefix(strings.ToLower(name), "nats-") {
			header.Add(name, string(h.Value))
		}
	}
	if len(m.Key) > 0 {
		header.Set(keyHeader, string(m.Key))
	}
	return header
}

// captors has the name of the stream that stores each subject of dead letters. It is safe for concurrent use.
type captors struct {
	mu      sync.Mutex
	streams map[string]string
}

func (c *captors) get(subject string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.streams[subject]
}

func (c *captors) set(subject, stream string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.streams[subject] = stream
}
