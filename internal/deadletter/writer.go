package deadletter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"chsink/internal/decode"
	"chsink/internal/problem"
	"chsink/internal/status"
	"chsink/internal/table"
	"chsink/internal/transcode"
	"chsink/source"
)

const (
	// maxPublishing bounds the dead letters of one batch that are on their way to a topic.
	maxPublishing = 32
	// headerPrefix starts the headers that say where a published message was and why it failed.
	headerPrefix = "sink_"
	// positionHeader says that a published letter has nothing of its message. Its value is the version of that form.
	positionHeader, positionVersion = "position_only", "1"
)

// Writer stores the dead letters of the messages that were meant for one table.
// It is safe for concurrent use.
type Writer struct {
	table *Table
	// target is the table that the messages were meant for.
	target table.Name
	// publisher is nil if the letters go to the table.
	publisher source.Publisher
	// notBefore is the earliest time that a letter is given.
	notBefore time.Time
	// positionOnly has the form of each letter of a replay. Other letters get the one that the table's options name.
	positionOnly map[transcode.MessageID]bool
}

// NewWriter needs a publisher only if the table's options name a topic.
func NewWriter(t *Table, target table.Name, publisher source.Publisher) *Writer {
	if t.options.Topic == "" {
		publisher = nil
	}
	return &Writer{table: t, target: target, publisher: publisher}
}

// Place names where the letters go.
func (w *Writer) Place() string {
	if w.publisher != nil {
		return "topic " + w.table.options.Topic
	}
	return w.table.options.Table.String()
}

// Prepare creates the table, unless the letters go to a topic.
func (w *Writer) Prepare(ctx context.Context) error {
	if w.publisher != nil {
		return nil
	}
	return w.table.Create(ctx)
}

// Published has the letters of one batch that their topic has taken. A topic would keep
// each repeat, so a batch that is tried again leaves these out.
type Published map[transcode.MessageID]bool

// Write stores a batch's dead letters, and adds to published.
func (w *Writer) Write(ctx context.Context, rejected []transcode.Rejected, published Published) error {
	if w.publisher != nil {
		var err error
		if rejected, err = w.publish(ctx, rejected, published); err != nil {
			return problem.WithCause(status.CauseDeadLetters, fmt.Errorf("sending dead letters to topic %s: %w", w.table.options.Topic, err))
		}
	}

	if err := w.insert(ctx, rejected); err != nil {
		return problem.WithCause(status.CauseDeadLetters, fmt.Errorf("writing dead letters to %s: %w", w.table.options.Table, err))
	}
	return nil
}

// insert writes to the table, in as many inserts as the size takes.
func (w *Writer) insert(ctx context.Context, rejected []transcode.Rejected) error {
	for len(rejected) > 0 {
		var letters []*decode.Letter
		for size := 0; size < insertBytes && len(rejected) > 0; rejected = rejected[1:] {
			letters = append(letters, w.letterOf(&rejected[0]))
			size += rejected[0].Size()
		}
		if err := w.table.Insert(ctx, letters); err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) letterOf(rejected *transcode.Rejected) *decode.Letter {
	options := &w.table.options
	letter := &decode.Letter{Message: rejected.Message, Time: w.now(), Mapping: options.Mapping, Source: options.Source, Table: w.target.String()}
	letter.PositionOnly = w.keepsOnlyPosition(rejected)
	letter.Column, letter.Reason = w.explain(rejected)
	return letter
}

func (w *Writer) keepsOnlyPosition(rejected *transcode.Rejected) bool {
	if positionOnly, isStored := w.positionOnly[transcode.IDOf(&rejected.Message)]; isStored {
		return positionOnly
	}
	return w.table.options.PositionsOnly
}

// explain returns a letter's column and reason. It does not rely on its caller to have taken the values
// out, though only the caller knows the tables, and so can keep the column's name.
func (w *Writer) explain(rejected *transcode.Rejected) (column, reason string) {
	if w.keepsOnlyPosition(rejected) {
		return decode.Explain(WithoutValues(rejected.Cause, nil))
	}
	return decode.Explain(rejected.Cause)
}

// now is the time that a letter is given.
func (w *Writer) now() time.Time {
	if now := time.Now(); now.After(w.notBefore) {
		return now
	}
	return w.notBefore
}

// publish sends the letters that the topic does not have yet, and returns those that it can never take.
func (w *Writer) publish(ctx context.Context, rejected []transcode.Rejected, published Published) (unfit []transcode.Rejected, err error) {
	unsent := slices.DeleteFunc(slices.Clone(rejected), func(r transcode.Rejected) bool { return published[transcode.IDOf(&r.Message)] })

	outcomes := make([]error, len(unsent))
	sends, untilFailure := errgroup.WithContext(ctx)
	sends.SetLimit(maxPublishing)
	for i := range unsent {
		sends.Go(func() error {
			// After a failure no more are begun. Those under way finish, so that a retry does not repeat them.
			outcomes[i] = untilFailure.Err()
			if outcomes[i] == nil {
				outcomes[i] = w.publishOne(ctx, &unsent[i])
			}
			if errors.Is(outcomes[i], source.ErrUnfit) {
				return nil
			}
			return outcomes[i]
		})
	}
	err = sends.Wait()

	for i, letter := range unsent {
		switch {
		case outcomes[i] == nil:
			published[transcode.IDOf(&letter.Message)] = true
		case errors.Is(outcomes[i], source.ErrUnfit):
			letter.Cause = w.keptHere(&letter, outcomes[i])
			unfit = append(unfit, letter)
		}
	}
	return unfit, err
}

func (w *Writer) publishOne(ctx context.Context, rejected *transcode.Rejected) error {
	message := w.withHeaders(rejected)
	err := w.publisher.Publish(ctx, w.table.options.Topic, message)
	if errors.Is(err, source.ErrUnfit) && w.keepsOnlyPosition(rejected) {
		message.Value = []byte(headerPrefix + positionHeader) // RocketMQ takes no empty message
		err = w.publisher.Publish(ctx, w.table.options.Topic, message)
	}
	return err
}

// keptHere adds to a letter's cause why its topic has not taken it.
func (w *Writer) keptHere(rejected *transcode.Rejected, refusal error) error {
	column, reason := w.explain(rejected)
	why := fmt.Errorf("%s (kept here, as %w)", reason, refusal)
	if w.keepsOnlyPosition(rejected) {
		return valueFree{column, why.Error()}.cause() // the broker has seen nothing of the message
	}
	return &decode.Error{Column: column, Err: why}
}

// withHeaders returns the original message, or an empty one, with headers that say where it was and
// why it failed. They replace those of an earlier failure.
func (w *Writer) withHeaders(rejected *transcode.Rejected) *source.Message {
	message := rejected.Message
	if w.keepsOnlyPosition(rejected) {
		message = positionOf(&message)
		message.Value = []byte{} // which is no tombstone
	}
	message.Headers = slices.DeleteFunc(slices.Clone(message.Headers), func(h source.Header) bool {
		return strings.HasPrefix(string(h.Name), headerPrefix)
	})
	add := func(name, value string) {
		if value != "" {
			message.Headers = append(message.Headers, source.Header{Name: []byte(headerPrefix + name), Value: []byte(value)})
		}
	}

	column, reason := w.explain(rejected)
	add("mapping", w.table.options.Mapping)
	add("topic", message.Partition.Topic)
	add("partition", message.Partition.Name)
	add("offset", strconv.FormatInt(message.Offset, 10))
	add("ordinal", strconv.FormatUint(uint64(message.Ordinal), 10))
	add("table", w.target.String())
	add("column", column)
	add("reason", reason)
	if w.keepsOnlyPosition(rejected) {
		add(positionHeader, positionVersion)
	}
	return &message
}
