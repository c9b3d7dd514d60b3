package schema

import (
	"context"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"chsink/internal/cluster"
	"chsink/internal/decode"
	"chsink/internal/intent"
	"chsink/internal/store"
	"chsink/internal/transcode"
	"chsink/writer"
)

// Version is one version of a mapping's tables, on their shards. It is immutable.
type Version struct {
	Plans  *transcode.Plans
	Shards []store.Shard
	// Destinations has the shards of the first table, and then those of the next.
	Destinations []*Destination

	// Placement and Sharding together say where each row goes.
	Placement intent.Placement
	Sharding  intent.Sharding
}

// Addresses lists the replicas of each shard.
func (v *Version) Addresses() [][]string {
	addresses := make([][]string, len(v.Shards))
	for i, shard := range v.Shards {
		addresses[i] = shard.Members().Addresses
	}
	return addresses
}

// DestinationsOf lists one table's destination on each shard.
func (v *Version) DestinationsOf(tableIndex int) []*Destination {
	return v.Destinations[tableIndex*len(v.Shards):][:len(v.Shards)]
}

// ShardingAfter is Sharding, except that a missing table keeps the key that it had before.
// Its key cannot be compared until it has been created again.
func (v *Version) ShardingAfter(before intent.Sharding) intent.Sharding {
	sharding := intent.Sharding{Keys: slices.Clone(v.Sharding.Keys), Shards: v.Sharding.Shards}
	for i := range min(len(sharding.Keys), len(before.Keys)) {
		if v.Plans.Tables[i].Table.Missing {
			sharding.Keys[i] = before.Keys[i]
		}
	}
	return sharding
}

// shardingOf is empty if there is only one shard.
func shardingOf(plans *transcode.Plans, shards []store.Shard) intent.Sharding {
	var sharding intent.Sharding
	if len(shards) == 1 {
		return sharding
	}
	for _, plan := range plans.Tables {
		sharding.Keys = append(sharding.Keys, intent.KeyIDOf(plan.ShardFunction()))
	}
	for _, shard := range shards {
		sharding.Shards = append(sharding.Shards, intent.ShardIDOf(shard.Members().Addresses[0]))
	}
	return sharding
}

// Destination is one table on one shard. It is safe for concurrent use.
type Destination struct {
	// Index is its place in Version.Destinations.
	Index, TableIndex, ShardIndex int

	Plan  *decode.Plan
	Shard store.Shard
	// Insert is an insert into it that has neither rows nor a token yet.
	Insert writer.Insert

	examined atomic.Pointer[examination]
	// lookupCheckedWith is the guard with which the table's lookup was last checked.
	lookupCheckedWith atomic.Pointer[writer.Guard]
}

// examination is a guard and the time at which it was read.
type examination struct {
	guard *writer.Guard
	at    time.Time
}

// The ages that a caller may allow a guard.
const (
	// RecentGuard is how long a change to a window or a view can go unnoticed by first sends.
	RecentGuard = 10 * time.Second
	// AnyGuard suits a caller that only needs the table's layout not to be refused.
	AnyGuard = time.Duration(math.MaxInt64)
)

// isYoungerThan never allows an old server more than RecentGuard, as a new view can lose rows there.
func (e *examination) isYoungerThan(maxAge time.Duration) bool {
	if e.guard.Version.Before(cluster.SteadyTokensVersion) {
		maxAge = min(maxAge, RecentGuard)
	}
	return time.Since(e.at) < maxAge
}

// Guard examines the table and its views, unless that was done within maxAge.
func (d *Destination) Guard(ctx context.Context, maxAge time.Duration) (*writer.Guard, error) {
	if last := d.examined.Load(); last != nil && last.isYoungerThan(maxAge) {
		return last.guard, nil
	}

	guard, err := d.Shard.Guard(ctx, d.Plan)
	if err != nil {
		return nil, err
	}
	d.examined.Store(&examination{guard, time.Now()})
	return guard, nil
}

// PassiveScratch returns a scratch for a command, which must not give a server the table.
func (d *Destination) PassiveScratch(ctx context.Context, engine writer.Engine) (store.Scratch, error) {
	in := d.Insert
	in.Spread = false
	return d.Shard.Scratch(ctx, in, engine)
}

// CanCountRows reports whether the table shows which messages it has, on one server that can be asked.
func (d *Destination) CanCountRows(guard *writer.Guard) bool {
	return len(d.Shard.Members().Addresses) == 1 && !guard.Balanced && guard.CanCountRows(d.Plan)
}
