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
// into each shard. So it does not matter which instance gets there first, or where one is killed.
// A table that someone else has made without a lookup gets none.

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

// completeLookup creates what a destination lacks of its lookup and the view. It returns the guard as it is then.
func (t *Tables) completeLookup(ctx context.Context, d *Destination, guard *writer.Guard) (*writer.Guard, error) {
	lookup := t.lookupOf(d.TableIndex)
	isDistributed := guard.Cluster != "" // its local tables are the operator's
	if lookup == nil || isDistributed || d.lookupCheckedWith.Load() == guard {
		return guard, nil
	}

	own, view := lookup.Names(d.Plan.Table.Name)
	isFed := func(g *writer.Guard) bool {
		return slices.ContainsFunc(g.Targets, func(target cluster.Target) bool { return target.Name == own || target.Name == view })
	}
	if isFed(guard) && len(guard.Hidden) == 0 && len(d.Shard.Members().Addresses) == 1 {
		return guard, nil
	}

	created, err := t.createLookupParts(ctx, d, isFed(guard))
	if err != nil {
		return nil, problem.WithCause(problem.CauseOf(err, status.CauseSchema), fmt.Errorf("creating %s and its view: %w", own, err))
	}
	if !created {
		d.lookupCheckedWith.Store(guard)
		return guard, nil
	}

	guard, err = d.Guard(ctx, 0)
	if err == nil && !isFed(guard) {
		return nil, problem.WithCause(status.CauseSchema, fmt.Errorf("the view %s does not fill %s from %s on shard %d; drop it, and sink makes it anew",
			view, own, d.Plan.Table.Name, d.ShardIndex+1))
	}
	return guard, err
}

// createLookupParts creates a lookup that a view leads to, or a view for a lookup that none fills.
// It also gives both to any server that was away.
func (t *Tables) createLookupParts(ctx context.Context, d *Destination, isFed bool) (created bool, err error) {
	target := t.transcoder.Targets()[d.TableIndex]
	own, view := target.Design.Lookup.Names(target.Name)
	_, err = t.store.Describe(ctx, own)
	exists := err == nil
	if !exists && !writer.IsMissing(err) {
		return false, err
	}
	if !exists && !isFed {
		return false, nil
	}

	site, err := t.store.Site(ctx, own)
	if err != nil {
		return false, err
	}
	statements, err := target.Design.Statements(target.Name, t.storageAt(site))
	if err != nil {
		return false, err
	}
	if !exists {
		return true, t.create(ctx, own, statements.Lookup)
	}

	t.store.Spread(ctx, own)
	if !isFed {
		return true, t.create(ctx, view, statements.View)
	}
	t.store.Spread(ctx, view)
	return false, nil
}
