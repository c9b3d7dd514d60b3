package schema

import (
	"context"
	"fmt"
	"slices"

	"chsink/internal/cluster"
	"chsink/internal/infer"
	"chsink/internal/problem"
	"chsink/internal/status"
	"chsink/internal/table"
	"chsink/writer"
)

// A table's lookup is created before the table, and the view between them before the first insert
// into each shard. So the lookup lacks no row, whichever instance gets there first and wherever one is
// killed. A table that someone else has made without a lookup gets none.

// lookupOf is nil unless the mapping would create a lookup for that table.
func (t *Tables) lookupOf(target int) *infer.Lookup {
	design := t.transcoder.Targets()[target].Design
	if design == nil || !t.growth.Create {
		return nil
	}
	return design.Lookup
}

// companionsOf names the lookup of a table and its view, if it may have those.
func (t *Tables) companionsOf(target int) []table.Name {
	lookup := t.lookupOf(target)
	if lookup == nil {
		return nil
	}
	own, view := lookup.Names(t.transcoder.Targets()[target].Name)
	return []table.Name{own, view}
}

// feedLookup gives a destination the view that fills its lookup, if it lacks that. It returns the guard as it is then.
func (t *Tables) feedLookup(ctx context.Context, d *Destination, guard *writer.Guard) (*writer.Guard, error) {
	lookup := t.lookupOf(d.TableIndex)
	if lookup == nil || d.withLookup.Load() == guard {
		return guard, nil
	}
	source := d.Plan.Table.Name
	own, view := lookup.Names(source)

	isFed := func(g *writer.Guard) bool {
		return slices.ContainsFunc(g.Targets, func(target cluster.Target) bool { return target.Name == own || target.Name == view })
	}
	if isFed(guard) && len(d.Shard.Members().Addresses) == 1 {
		return guard, nil
	}

	_, err := t.store.Describe(ctx, own)
	if writer.IsMissing(err) {
		d.withLookup.Store(guard)
		return guard, nil
	}
	if err != nil {
		return nil, err
	}

	t.store.Spread(ctx, own)
	if isFed(guard) {
		t.store.Spread(ctx, view) // to a replica that was away
		d.withLookup.Store(guard)
		return guard, nil
	}

	if err := t.store.Create(ctx, view, lookup.CreateView(source)); err != nil {
		return nil, problem.WithCause(problem.CauseOf(err, status.CauseSchema), fmt.Errorf("creating the view %s: %w", view, err))
	}
	guard, err = d.Guard(ctx, 0)
	if err == nil && !isFed(guard) {
		return nil, problem.WithCause(status.CauseSchema, fmt.Errorf("the view %s does not fill %s from %s on shard %d", view, own, source, d.ShardIndex+1))
	}
	return guard, err
}
