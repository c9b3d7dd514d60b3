package schema

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"chsink/internal/problem"
	"chsink/internal/status"
	"chsink/writer"
)

// RequireGuarantee returns a destination's guard, which may be up to maxAge old. It fails if the
// table cannot be written safely, and under exactly_once unless it meets the conditions.
func (t *Tables) RequireGuarantee(ctx context.Context, d *Destination, maxAge time.Duration) (*writer.Guard, error) {
	guard, err := d.Guard(ctx, maxAge)
	if writer.IsMissing(err) && t.CanGrow() {
		// The shard was away when the table was created.
		t.store.Spread(ctx, d.Plan.Table.Name)
		guard, err = d.Guard(ctx, 0)
	}
	if err == nil {
		guard, err = t.completeLookup(ctx, d, guard)
	}
	if err != nil {
		return nil, err
	}

	if faults := t.Faults(guard); faults != nil {
		d.examined.Store(nil) // so that a mended table is noticed at once
		return nil, problem.Misfit(status.CauseGuarantee, faults)
	}
	t.warn(d, guard)
	return guard, nil
}

// Faults says why the mapping must not write to a table, or is nil.
func (t *Tables) Faults(guard *writer.Guard) error {
	if !t.options.Exact {
		return errors.Join(guard.Refusals...)
	}

	faults := slices.Concat(guard.Refusals, guard.Faults)
	for _, target := range guard.Targets {
		faults = append(faults, target.CheckTimeout(t.options.InsertTimeout))
	}
	return errors.Join(faults...)
}

// Unverified lists the conditions of the mapping's guarantee that could not be read.
func (t *Tables) Unverified(guard *writer.Guard) []string {
	if t.options.Exact {
		return guard.Unverified // a hidden table is among its faults
	}
	return guard.Hidden
}

// PlacementWarnings are for those whose change stream has been loaded by a release that placed rows otherwise. Only the first destination has any.
func (t *Tables) PlacementWarnings(d *Destination) []string {
	if d.Index > 0 || !t.transcoder.ShardsByKey() || !d.Plan.HasShards() {
		return nil
	}
	return []string{"this change stream's rows go to the shards by their keys; if the table has rows from a release that placed them by their offsets, " +
		"move those as docs/change-streams.md says, or their old versions stay"}
}

// warn logs what limits the guarantee at a destination, unless it did so the last time too.
func (t *Tables) warn(d *Destination, guard *writer.Guard) {
	warnings := slices.Concat(guard.Warnings(), guard.ReadOnly, t.PlacementWarnings(d))
	for _, condition := range t.Unverified(guard) {
		warnings = append(warnings, "unverified: "+condition)
	}

	if warning := t.EngineWarning(d.Plan); warning != "" && d.ShardIndex == 0 {
		warnings = append(warnings, warning)
	}

	t.mu.Lock()
	before := t.warned[d.Index]
	t.warned[d.Index] = warnings
	t.mu.Unlock()

	for _, warning := range warnings {
		if !slices.Contains(before, warning) {
			t.log.Warn(warning, "to", d.Plan.Table.Name.String())
		}
	}
}

// Prepare loads the tables, and checks every one that exists.
// Of several errors it returns one that waiting cannot mend, if there is one.
func (t *Tables) Prepare(ctx context.Context) error {
	version, err := t.Load(ctx)
	if err != nil {
		return err
	}

	failures := make([]error, len(version.Destinations))
	var checks sync.WaitGroup
	for i, d := range version.Destinations {
		if !d.Plan.Table.Missing {
			checks.Go(func() { _, failures[i] = t.RequireGuarantee(ctx, d, 0) })
		}
	}
	checks.Wait()

	// Without exactly_once a shard that is away keeps nothing from being read. Its first insert checks it.
	if !t.options.Exact {
		failures = slices.DeleteFunc(failures, func(err error) bool { return err == nil || !problem.Of(err).Misfit })
	}
	if at := problem.MostTelling(failures); at >= 0 {
		return failures[at]
	}
	return nil
}
