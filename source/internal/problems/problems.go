// Package problems joins the errors of a source's many readers into the one report
// for each topic that a Receiver takes.
package problems

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"chsink/source"
)

// Board holds the present errors. It is safe for concurrent use. Its mutex is held during
// Report, which keeps the reports in order, and no other of the source is taken under it.
type Board struct {
	receiver source.Receiver

	mu     sync.Mutex
	errors map[string]map[string]error // by topic and subject
	shown  map[string]string           // the subject that each topic's report is about
}

// New returns an empty board.
func New(r source.Receiver) *Board {
	return &Board{receiver: r, errors: map[string]map[string]error{}, shown: map[string]string{}}
}

// Set records how a subject, such as a partition, has just fared. A topic is
// reported when its first subject fails, and again when that one recovers or is
// refused in another way.
func (b *Board) Set(topic, subject string, err error) {
	if errors.Is(err, context.Canceled) {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil {
		b.clear(topic, subject)
	} else {
		b.fail(topic, subject, err)
	}
}

func (b *Board) fail(topic, subject string, err error) {
	if len(b.errors[topic]) == 0 {
		b.errors[topic] = map[string]error{subject: err}
		b.show(topic, subject, err)
		return
	}

	before := b.errors[topic][subject]
	b.errors[topic][subject] = err
	if b.shown[topic] == subject && root(before) != root(err) {
		b.show(topic, subject, err)
	}
}

// clear forgets a subject's error. If that was shown, another of the topic's takes its place.
func (b *Board) clear(topic, subject string) {
	if b.errors[topic][subject] == nil {
		return
	}
	delete(b.errors[topic], subject)
	if b.shown[topic] != subject {
		return
	}

	for other, err := range b.errors[topic] {
		b.show(topic, other, err)
		return
	}
	b.show(topic, subject, nil)
}

func (b *Board) show(topic, subject string, err error) {
	b.shown[topic] = subject
	b.receiver.Report(topic, err)
}

// OpenBatch is the refusal to move a partition whose intent the receiver is at work on.
func OpenBatch(partition string) error {
	return fmt.Errorf("%s has a batch that may be half written; it must be closed first, so mend what holds the mapping up", partition)
}

// root is the text of the innermost error. It leaves out what differs between two attempts, such as a local port.
func root(err error) string {
	for inner := errors.Unwrap(err); inner != nil; inner = errors.Unwrap(err) {
		err = inner
	}
	return err.Error()
}
