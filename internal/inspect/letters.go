package inspect

import (
	"context"
	"errors"
	"strings"
	"time"

	"chsink/internal/decode"
)

// Selection picks dead letters. A field that is not set picks all.
type Selection struct {
	Topic, Partition, Column string
	// Reason is text that their reason has in it.
	Reason string
	// Kind is what KindOf gives for them.
	Kind         string
	Since, Until time.Time
	// Limit is the most to take.
	Limit int
	// Replayed picks those that have been replayed, in place of those that have not.
	Replayed bool
}

func (s *Selection) matches(l *decode.Letter) bool {
	is := func(wanted, value string) bool { return wanted == "" || wanted == value }
	inPlace := is(s.Topic, l.Partition.Topic) && is(s.Partition, l.Partition.Name)
	inTime := !l.Time.Before(s.Since) && (s.Until.IsZero() || l.Time.Before(s.Until))
	forReason := is(s.Column, l.Column) && s.hasReasonOf(l) && (s.Kind == "" || KindOf(l) == s.Kind)
	return l.Replayed == s.Replayed && inPlace && inTime && forReason
}

// hasReasonOf also takes the start of a line of the summary, which has the column before the reason.
func (s *Selection) hasReasonOf(l *decode.Letter) bool {
	if strings.Contains(l.Reason, s.Reason) {
		return true
	}
	isCopied := strings.HasPrefix(s.Reason, l.Column+": ") || strings.Contains(s.Reason, "…")
	return isCopied && strings.HasPrefix(KindOf(l), s.Reason)
}

var errLimitReached = errors.New("the limit is reached")

// EachDeadLetter visits the selected dead letters, mapping by mapping, and in each by position.
func EachDeadLetter(ctx context.Context, mappings []*Mapping, s Selection, visit func(*Mapping, *decode.Letter) error) error {
	taken := 0
	for _, m := range mappings {
		err := m.DeadLetters.Read(ctx, func(l *decode.Letter) error {
			if !s.matches(l) {
				return nil
			}
			if err := visit(m, l); err != nil {
				return err
			}
			taken++
			if taken == s.Limit {
				return errLimitReached
			}
			return nil
		})
		if errors.Is(err, errLimitReached) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}
