package schema

import (
	"context"
	"fmt"

	"chsink/internal/problem"
	"chsink/internal/status"
	"chsink/internal/table"
	"chsink/internal/transcode"
)

// widen alters no column if one of them must stay as it is. A message that needs that one stays a
// dead letter, and only decoding again tells which columns the other messages need.
func (t *Tables) widen(ctx context.Context, version *Version, widenings []transcode.Widening) error {
	nameOf := func(w transcode.Widening) table.Name { return version.Plans.Tables[w.Target].Table.Name }

	anyRefused := false
	for _, w := range widenings {
		if refusal, err := t.store.WhyNotWiden(ctx, nameOf(w), w.Old); refusal != "" || err != nil {
			anyRefused = true
			if err := t.giveUpWidening(nameOf(w), w, refusal, err); err != nil {
				return err
			}
		}
	}
	if anyRefused {
		return nil
	}

	for _, w := range widenings {
		if refusal, err := t.store.Widen(ctx, nameOf(w), w.Old, w.Wider); refusal != "" || err != nil {
			return t.giveUpWidening(nameOf(w), w, refusal, err)
		}
		t.log.Info("widened a column", "to", nameOf(w).String(), "column", w.Old.Name, "from", w.Old.Type, "type", w.Wider.Type)
	}
	return nil
}

// giveUpWidening explains a failure, or else bars the column with the refusal.
func (t *Tables) giveUpWidening(name table.Name, w transcode.Widening, refusal string, err error) error {
	if err != nil {
		cause := problem.CauseOf(err, status.CauseSchema)
		return problem.WithCause(cause, fmt.Errorf("widening column %s of %s to %s: %w", w.Old.Name, name, w.Wider.Type, err))
	}
	t.bar(w.Old.Name, fmt.Errorf("the column is not widened to %s, as %s", w.Wider.Type, refusal))
	return nil
}
