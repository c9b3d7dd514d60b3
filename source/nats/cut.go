package nats

import (
	"context"
	"errors"
	"fmt"
	"time"

	"chsink/source/internal/pace"
)

// A server syncs its files only every two minutes by default, so a power loss can cut a stream's log.
// The lost sequences then go to new messages, which a reader at its old position would skip.

// landmark tells a message from any other that may come to have its sequence. The zero landmark is none.
type landmark struct {
	sequence int64
	// stored is when the stream stored it, in nanoseconds. All replicas have the same time.
	stored int64
}

// note is the landmark as a checkpoint stores it.
func (l landmark) note() string {
	if l == (landmark{}) {
		return ""
	}
	return fmt.Sprintf("%d@%d", l.sequence, l.stored)
}

func landmarkOf(note string) (l landmark) {
	if _, err := fmt.Sscanf(note, "%d@%d", &l.sequence, &l.stored); err != nil || l.sequence < 1 {
		return landmark{}
	}
	return l
}

// cutError says that the messages from a position on are not those that were read there.
type cutError struct{ to int64 }

func (e *cutError) Error() string {
	return fmt.Sprintf("the stream has been cut short at sequence %d", e.to)
}

// checkLog returns a cutError unless the log still leads to the position. It believes a cut only when it
// has seen it twice, as a leader that has been replaced would show one too.
func (s stream) checkLog(ctx context.Context, info streamInfo, position int64, last landmark) error {
	isCut, err := s.seemsCut(ctx, info, position, last)
	if isCut && info.Config.Replicas > 1 {
		pace.Wait(ctx, 3*deposedFor)
		if info, err = s.info(ctx); err == nil {
			isCut, err = s.seemsCut(ctx, info, position, last)
		}
	}
	if !isCut || err != nil {
		return err
	}

	if last == (landmark{}) {
		return &cutError{to: info.end()}
	}
	to, err := s.firstStoredFrom(ctx, info, time.Unix(0, last.stored+1))
	if err != nil {
		return err
	}
	if info.end() >= position {
		to = min(to, last.sequence) // whatever the servers' clocks say
	}
	return &cutError{to: to}
}

// checkPassedOver returns a cutError if a filter has a message between its last one and its position.
// Those sequences were other filters' when they were passed, so the landmark may have outlived a cut among them.
func (s stream) checkPassedOver(ctx context.Context, filter string, position int64, last landmark) error {
	if last == (landmark{}) {
		return nil
	}
	sequence, err := s.firstBetween(ctx, filter, last.sequence+1, position)
	if err == nil && sequence < position {
		return &cutError{to: sequence}
	}
	return err
}

func (s stream) seemsCut(ctx context.Context, info streamInfo, position int64, last landmark) (bool, error) {
	if info.end() < position || info.end() <= last.sequence {
		return true, nil
	}
	if last == (landmark{}) || last.sequence < info.first() {
		return false, nil
	}
	found, err := s.get(ctx, lookup{From: last.sequence})
	if errors.Is(err, errNoMessage) {
		return false, nil
	}
	return err == nil && found.Time.UnixNano() != last.stored, err
}
