package pipeline

import (
	"context"
	"errors"

	"chsink/internal/admin"
	"chsink/internal/decode"
	"chsink/internal/inspect"
	"chsink/writer"
)

// This file has the methods of admin.LetterTable that read the dead-letter table.

// errFoundEnough ends a read of the table early.
var errFoundEnough = errors.New("enough dead letters have been found")

// findLetters visits a mapping's dead letters by position, until visit returns false.
func findLetters(ctx context.Context, m *inspect.Mapping, visit func(*decode.Letter) (goOn bool)) error {
	err := inspect.EachDeadLetter(ctx, []*inspect.Mapping{m}, inspect.Selection{}, func(_ *inspect.Mapping, l *decode.Letter) error {
		if !visit(l) {
			return errFoundEnough
		}
		return nil
	})
	if errors.Is(err, errFoundEnough) {
		return nil
	}
	return err
}

// hasNoLetters is false if the table cannot be read.
func hasNoLetters(ctx context.Context, m *inspect.Mapping) bool {
	found := false
	err := findLetters(ctx, m, func(*decode.Letter) bool {
		found = true
		return false
	})
	return err == nil && !found
}

// lettersOf finds a mapping whose dead letters are about to be read.
func (c controls) lettersOf(ctx context.Context, name string) (*inspect.Mapping, error) {
	current := c.pipeline.supervisor.current()
	m, err := current.mapping(name)
	if err != nil {
		return nil, err
	}
	c.pipeline.wake(ctx)
	return m.forCommands(current.config), nil
}

func (c controls) LetterReasons(ctx context.Context, name string) (admin.Reasons, error) {
	m, err := c.lettersOf(ctx, name)
	if err != nil {
		return admin.Reasons{}, err
	}
	return reasonsOfLetters(ctx, m)
}

// reasonsOfLetters does not take a missing grant for an error, as a mapping needs none to run.
func reasonsOfLetters(ctx context.Context, m *inspect.Mapping) (admin.Reasons, error) {
	reasons := admin.Reasons{Table: m.DeadLetters.Plan().Table.Name.String(), Topic: m.DeadLetters.Topic(), Groups: []admin.ReasonGroup{}}

	summary, err := inspect.SummarizeDeadLetters(ctx, []*inspect.Mapping{m}, inspect.Selection{})
	if writer.ClassOf(err) == writer.Access {
		reasons.Denied = err.Error()
		return reasons, nil
	}
	if err != nil {
		return admin.Reasons{}, err
	}

	reasons.Total = summary.Total
	reasons.Others = summary.Others
	for _, g := range summary.Groups {
		reasons.Groups = append(reasons.Groups, admin.ReasonGroup{ID: admin.GroupID(g.Kind), Kind: g.Kind, Count: g.Count, First: g.First.UTC(), Last: g.Last.UTC()})
	}
	return reasons, nil
}

func (c controls) Letters(ctx context.Context, name, group string, visit func(*decode.Letter) (goOn bool)) error {
	m, err := c.lettersOf(ctx, name)
	if err != nil {
		return err
	}
	return findLetters(ctx, m, func(l *decode.Letter) bool {
		isOfAnotherGroup := group != "" && admin.GroupID(inspect.KindOf(l)) != group
		return isOfAnotherGroup || visit(l)
	})
}

// kindOfGroup finds the kind that a group's id stands for.
func kindOfGroup(ctx context.Context, m *inspect.Mapping, group string) (string, error) {
	var found string
	err := findLetters(ctx, m, func(l *decode.Letter) bool {
		if kind := inspect.KindOf(l); admin.GroupID(kind) == group {
			found = kind
		}
		return found == ""
	})
	// An empty kind would select all letters.
	if err == nil && found == "" {
		err = errors.New("no dead letter has that reason any more; read the table again, or replay all")
	}
	return found, err
}
