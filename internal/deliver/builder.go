package deliver

import (
	"context"
	"errors"
	"fmt"

	"chsink/internal/intent"
	"chsink/internal/problem"
	"chsink/internal/schema"
	"chsink/internal/status"
	"chsink/internal/transcode"
)

// builder keeps a batch's rows in step with its tables, by decoding its messages again.
type builder struct {
	options *Options
}

// reservation is one try's leave to build its batch again.
type reservation struct {
	attempt *Attempt
	memory  Memory
	// done is nil unless the leave has been given.
	done func()
}

// ensure waits for room if the batch's rows are not in memory.
func (r *reservation) ensure(ctx context.Context) error {
	a := r.attempt
	if a.batch.Plans != nil {
		return nil
	}
	r.end() // or it could wait for itself

	wanted := max(a.loadedSize-a.batch.Size(), 0)
	done, err := r.memory.Reserve(ctx, wanted)
	if err != nil {
		return err
	}
	a.charged.Add(int64(wanted))
	r.done = done
	return nil
}

func (r *reservation) end() {
	if r.done != nil {
		r.attempt.settle(r.memory)
		r.done()
		r.done = nil
	}
}

// refresh returns the version of the tables that the batch is to be sent to. It builds the batch
// again if its rows are gone or follow another version, grows the tables for them, and finds the values that they lack.
func (b builder) refresh(ctx context.Context, a *Attempt) (*schema.Version, error) {
	tables := b.options.Tables
	version := tables.Current()

	// An insert checks its own table. Dead letters need the same: a message must not be
	// refused for a column that has since been widened.
	tally := a.batch.Tally()
	uncheckedByInsert := tally.DeadLetters > 0 || tally.Rows == 0 && tally.Filtered == 0
	if a.batch.Plans == nil || a.batch.Plans != version.Plans || uncheckedByInsert {
		var err error
		if version, err = b.follow(ctx, a); err != nil {
			return nil, err
		}
	}

	for {
		grown, err := tables.Grow(ctx, version, a.batch.Contents())
		if err != nil {
			return nil, err
		}
		if !grown {
			// With their values, the events may need other columns, or be dead letters of an outdated table.
			if hadQuestions, err := b.carry(ctx, a, false); !hadQuestions || err != nil {
				return version, err
			}
			if version, err = b.follow(ctx, a); err != nil {
				return nil, err
			}
			continue
		}

		before := version
		if version, err = b.follow(ctx, a); err != nil {
			return nil, err
		}
		if version == before {
			return nil, problem.WithCause(status.CauseSchema, errors.New("the new columns do not show in the table yet"))
		}
	}
}

// follow reads the tables, and builds the batch for them unless it has been.
func (b builder) follow(ctx context.Context, a *Attempt) (*schema.Version, error) {
	version, err := b.options.Tables.Load(ctx)
	if err != nil || a.batch.Plans == version.Plans {
		return version, err
	}

	if err := b.matchTokensToPlacement(a, version); err != nil {
		return nil, err
	}
	if a.refusedUnder != version.Plans {
		a.forgetRefusals()
	}
	return version, b.rebuild(ctx, a, version.Plans)
}

// matchTokensToPlacement guards a batch that has been sent against a version of the tables that would put
// its rows elsewhere. Under the old tokens, a server would ignore the rows that are new to it.
//
// So the batch goes to all destinations again under new tokens, which may repeat it.
// One with an intent is held until someone allows that.
func (b builder) matchTokensToPlacement(a *Attempt, version *schema.Version) error {
	if a.phase == unsent {
		return nil
	}
	sharding := version.ShardingAfter(a.first.sharding)
	why := b.placementChange(a, version, sharding)
	if why != nil && a.intent != "" {
		waived := a.useWaiver(otherPlacement)
		if !waived {
			return a.holdFor(otherPlacement, status.CauseGuarantee, why)
		}
	}

	if why != nil {
		var keys []intent.KeyID
		if len(a.first.sharding.Keys) > 0 {
			keys = version.Sharding.Keys
		}
		a.movedSuffix = intent.MovedSuffix(version.Placement, keys)
		a.deliveries = nil
	}
	// This also fills in what an intent of version 1, or a table that was missing, has left open.
	a.first.placement = version.Placement
	a.first.sharding = sharding
	return nil
}

// placementChange says how a version places rows otherwise than the first send did, or returns nil.
func (b builder) placementChange(a *Attempt, version *schema.Version, sharding intent.Sharding) error {
	const orResume = "until it is closed, or run sink resume, which may repeat that batch"
	topic, main := a.topic(), b.options.Tables.Main()
	switch {
	case a.first.placement == intent.Moved():
		return fmt.Errorf("an open batch of %s has been resumed under other tables or shards, and was not closed; run sink resume again, which may repeat that batch", topic)
	case a.first.placement != version.Placement:
		return fmt.Errorf("an open batch of %s was meant for another table than %s, or other routes, filters, shards or versions; run the old configuration %s",
			topic, main, orResume)
	case a.first.sharding.Reordered(version.Addresses()):
		return fmt.Errorf("an open batch of %s was sent when the shards were listed in another order; run the old configuration %s", topic, orResume)
	case a.first.sharding.KeysChanged(sharding):
		return fmt.Errorf("an open batch of %s was sent when the shard_by column had another type or rule, so its rows would now go to other shards; "+
			"change that column back %s", topic, orResume)
	}
	return nil
}

// rebuild decodes all of the batch's messages again.
func (b builder) rebuild(ctx context.Context, a *Attempt, plans *transcode.Plans) error {
	return rebuildSpans(ctx, b.options, a, plans, a.batch.Spans)
}
