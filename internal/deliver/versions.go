package deliver

import (
	"cmp"
	"context"
	"fmt"

	"chsink/internal/problem"
	"chsink/internal/schema"
	"chsink/internal/status"
	"chsink/writer"
)

// refresh is builder.refresh, and also has the tables of a change stream say which versions they are about to get.
func (s *Sender) refresh(ctx context.Context, a *Attempt) (*schema.Version, error) {
	version, err := s.builder.refresh(ctx, a)
	if err != nil || s.options.Versions == nil {
		return version, err
	}

	changed, err := s.options.Versions.Settle(ctx, version)
	if err == nil && !changed {
		return version, nil
	}

	// After a refusal, the next try is to see a table that someone has mended or replaced.
	_, loadErr := s.options.Tables.Load(ctx)
	if err := cmp.Or(err, loadErr); err != nil {
		return nil, err
	}
	if version, err = s.builder.refresh(ctx, a); err != nil {
		return nil, err
	}

	changing, err := s.options.Versions.Check(ctx, version)
	if len(changing) > 0 {
		err = problem.WithCause(status.CauseSchema, fmt.Errorf("the new comment of the version column does not show in %s yet", changing[0]))
	}
	return version, err
}

// spreadVersions follows an insert that has met another table than it was planned for. That server may only lack the mark.
func (s *Sender) spreadVersions(ctx context.Context, failure *insert) {
	if s.options.Versions == nil || problem.ClassOf(failure.err) != writer.Schema {
		return
	}
	if err := s.options.Versions.Spread(ctx, failure.destination.Plan.Table); err != nil {
		s.options.Logger.Warn("cannot give all servers the comment of the version column", "error", err)
	}
}
