// Package schema follows a mapping's tables: their versions, their growth, and the conditions
// on which its delivery guarantee rests.
package schema

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"chsink/internal/cluster"
	"chsink/internal/infer"
	"chsink/internal/problem"
	"chsink/internal/status"
	"chsink/internal/store"
	"chsink/internal/table"
	"chsink/internal/transcode"
	"chsink/writer"
)

// Options is what a mapping says about its tables, beside what its transcoder has.
type Options struct {
	// Exact says that the tables must meet the conditions of exactly_once.
	Exact bool
	// Settings go with every insert.
	Settings []cluster.Setting
	// InsertTimeout is how long a server gives an insert. 0 stands for the default.
	InsertTimeout time.Duration
	// Storage shapes the tables that are created.
	Storage infer.Storage
	// NamesEngine says that the configuration has chosen their engine, which replicas need.
	NamesEngine bool
	// MayBeUnneeded says that the mapping's own table need not exist while its topics have only control events.
	MayBeUnneeded bool
}

// Tables knows the latest version of a mapping's tables.
//
// All of a worker's senders share it. mu is never held while a server is asked, and no other
// lock is taken under it.
type Tables struct {
	options    Options
	growth     transcode.Growth
	transcoder *transcode.Transcoder
	store      store.Tables
	log        *slog.Logger

	// growing is held by the one sender that is changing the tables.
	growing *semaphore.Weighted

	mu      sync.Mutex
	current *Version
	// warned has the warnings that have been logged, for each destination.
	warned map[int][]string
}

// New does not read the tables yet.
func New(options Options, transcoder *transcode.Transcoder, servers store.Tables, log *slog.Logger) *Tables {
	options.InsertTimeout = cmp.Or(options.InsertTimeout, cluster.DefaultInsertTimeout)
	return &Tables{
		options: options, growth: transcoder.Options().Growth, transcoder: transcoder, store: servers, log: log,
		growing: semaphore.NewWeighted(1), warned: map[int][]string{},
	}
}

// Main names the mapping's own table.
func (t *Tables) Main() table.Name { return t.transcoder.Own() }

// Current is the version that was loaded last, or nil before the first.
func (t *Tables) Current() *Version {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.current
}

// Load reads the tables. It returns the same Version as before unless one of them has changed.
func (t *Tables) Load(ctx context.Context) (*Version, error) {
	shards, err := t.store.Shards(ctx)
	if err != nil {
		return nil, err
	}
	var definitions []*table.Table
	for _, target := range t.transcoder.Targets() {
		definition, err := t.describe(ctx, target)
		if err != nil {
			return nil, err
		}
		definitions = append(definitions, definition)
	}

	if current := t.Current(); current != nil && current.Plans.Describe(definitions) {
		return current, nil
	}
	version, err := t.Compile(definitions, shards)
	if err != nil {
		return nil, err
	}
	return t.adopt(version, definitions), nil
}

// adopt makes a version the current one, unless another sender has just loaded the same tables.
func (t *Tables) adopt(version *Version, definitions []*table.Table) *Version {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.current != nil && t.current.Plans.Describe(definitions) {
		return t.current
	}

	if t.current != nil {
		t.log.Info("a table has changed; following it")
	}
	t.current = version
	return version
}

// describe reads one table, or returns a stand-in for one that is to be created.
func (t *Tables) describe(ctx context.Context, target transcode.Target) (*table.Table, error) {
	name := target.Name
	definition, err := t.store.Describe(ctx, name)
	if t.standsInFor(name, err) {
		return target.Missing(), nil
	}
	if !writer.IsMissing(err) || !t.growth.Create {
		return definition, err
	}

	site, err := t.store.Site(ctx, name)
	if err != nil {
		return nil, err
	}
	if site.Replication == cluster.ByEngine && !t.options.NamesEngine {
		return nil, problem.Misfit(status.CauseSchema, fmt.Errorf("%s is to be created on several replicas, "+
			"or at an address that answers as several servers, so set schema.engine, "+
			"like ReplicatedMergeTree('/clickhouse/tables/{shard}/{database}/{table}', '{replica}')", name))
	}
	return target.Missing(), nil
}

// Compile makes a version for the given definitions, without making it the current one.
func (t *Tables) Compile(definitions []*table.Table, shards []store.Shard) (*Version, error) {
	var weights []int
	for _, shard := range shards {
		weights = append(weights, shard.Members().Weight)
	}
	plans, err := t.transcoder.Compile(definitions, weights)
	if err != nil {
		return nil, problem.Misfit(status.CauseSchema, err)
	}

	version := &Version{Plans: plans, Shards: shards, Placement: t.transcoder.Placement(weights), Sharding: shardingOf(plans, shards)}
	for tableIndex, plan := range plans.Tables {
		for shardIndex, shard := range shards {
			version.Destinations = append(version.Destinations, &Destination{
				Index: len(version.Destinations), TableIndex: tableIndex, ShardIndex: shardIndex, Plan: plan, Shard: shard,
				Insert: writer.Insert{
					Plan: plan, Settings: t.options.Settings, Timeout: t.options.InsertTimeout, Exact: t.options.Exact,
					Spread: t.CanGrow(), Companions: t.companionsOf(tableIndex),
				},
			})
		}
	}
	return version, nil
}
