package writer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"chsink/internal/census"
	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/table"
	"chsink/writer/internal/sqltext"
)

// This file finds out what the rows of a table can prove to an audit.

func (c censusServers) Open(ctx context.Context, plan *decode.Plan) (census.Table, error) {
	shards, err := c.writer.Shards(ctx)
	if err != nil {
		return nil, err
	}

	t := newCensusTable(plan)
	for number, shard := range shards {
		counted := &countedShard{number: number, shard: shard}
		if err := shard.onAnyReplica(func(s *server) error { return counted.examine(ctx, s, plan.Table.Name) }); err != nil {
			return nil, err
		}
		t.shards = append(t.shards, counted)
		t.noteShard(counted)
	}

	if first := t.shards[0]; slices.ContainsFunc(t.shards, func(sh *countedShard) bool { return sh.reach != first.reach }) {
		t.traits.Uncountable = "it is Distributed, and not over the same servers from every shard"
	} else if first.reach != "" {
		t.traits.IgnoresShards = true
		t.shards = t.shards[:1] // which shows all rows
	}
	return t, nil
}

func newCensusTable(plan *decode.Plan) *censusTable {
	t := &censusTable{plan: plan, traits: census.Traits{Index: -1}}
	t.topic, t.partition, t.offset = positionColumns(plan)
	for i, name := range []string{t.topic, t.partition, t.offset} {
		if name == "" {
			t.traits.Lacks = append(t.traits.Lacks, []decode.Meta{decode.MetaTopic, decode.MetaPartition, decode.MetaOffset}[i])
		}
	}

	for i, c := range plan.Columns {
		typ := plan.Schema.Types[i]
		if c.Meta == decode.MetaIndex && c.Kind != "EPHEMERAL" && typ.SmallInteger() && !typ.LowCardinality {
			t.traits.Index = i
		}
		if table.Identifier(c.Name) == t.partition {
			t.traits.NumbersPartitions = typ.Kind.Integer()
		}
	}
	return t
}

// examine reads the table's definition from one of the shard's servers.
func (sh *countedShard) examine(ctx context.Context, s *server, name table.Name) (err error) {
	if sh.definition, err = s.catalog.definition(ctx, name); err != nil {
		return err
	}
	if sh.isBalanced, err = s.sampler.isBalanced(ctx); err != nil {
		return err
	}

	sh.storage = sh.definition
	distribution, hasArguments := sh.definition.Distribution()
	if sh.definition.Engine != "Distributed" || !hasArguments {
		return nil
	}

	// A user who may not list the cluster's members is left with its name.
	sh.cluster = distribution.Cluster
	var members string
	sql := "SELECT toString(arraySort(groupArray((shard_num, host_name, port)))) FROM system.clusters WHERE cluster = " + table.Literal(sh.cluster)
	err = s.sql.query(ctx, sql, func(row driver.Rows) error { return row.Scan(&members) })
	if err != nil && ClassOf(err) != Access {
		return err
	}
	sh.reach = fmt.Sprint(sh.cluster, distribution.Local, members)

	sh.storage, err = s.catalog.definition(ctx, distribution.Local)
	if IsMissing(err) {
		return nil
	}
	return err
}

// noteShard narrows the traits by what one shard has shown.
func (t *censusTable) noteShard(sh *countedShard) {
	traits, storage := &t.traits, sh.storage
	traits.HasViews = traits.HasViews || len(sh.definition.Views) > 0
	if storage == nil {
		traits.Removal = "it is Distributed, and the table behind it, which may have a TTL or merge rows, is not on the server that was asked"
		return
	}
	traits.HasViews = traits.HasViews || len(storage.Views) > 0

	t.noteEngine(storage)
	t.noteLifetimes(storage)
	if sh.isBalanced && sh.cluster == "" && !storage.IsReplicated() {
		traits.Uncountable = "an address answers as several servers, and each has rows of its own; list those servers in addresses"
	}
}

func (t *censusTable) noteEngine(d *sqltext.Definition) {
	traits := &t.traits
	switch family := strings.TrimPrefix(strings.TrimPrefix(d.Engine, "Replicated"), "Shared"); {
	case slices.Contains([]string{"MergeTree", "Memory", "Log", "TinyLog", "StripeLog"}, family):
	case family == "ReplacingMergeTree" && t.replacesByPosition(d):
		traits.MergesSiblings = true
	case family == "ReplacingMergeTree" || strings.HasSuffix(family, "CollapsingMergeTree"):
		traits.Removal = "its engine is " + d.Engine + ", so a merge may have removed the rows"
	case d.IsMergeTree():
		traits.Uncountable = "its engine is " + d.Engine + ", whose merges join the rows of several messages"
	case family == "Null":
		traits.Uncountable = "its engine is Null, which keeps no rows"
	default:
		traits.Uncountable = "its engine is " + d.Engine + ", which need not show the rows that it was given"
	}
}

// replacesByPosition reports whether the sorting key has the whole position, and no column can mark a row as deleted.
func (t *censusTable) replacesByPosition(d *sqltext.Definition) bool {
	var key []string
	for _, name := range sqltext.BareNames(d.SortingKey) {
		key = append(key, table.Identifier(name))
	}

	_, arguments := sqltext.SplitEngine(d.EngineFull)
	return len(arguments) < 2 && slices.Contains(key, t.topic) && slices.Contains(key, t.partition) && slices.Contains(key, t.offset)
}

func (t *censusTable) noteLifetimes(d *sqltext.Definition) {
	traits := &t.traits
	for _, name := range d.ExpiringColumns() {
		if slices.Contains([]string{t.topic, t.partition, t.offset}, table.Identifier(name)) {
			traits.Uncountable = "its position column " + name + " has a TTL"
		}
	}

	lifetimes, areKnown := d.Lifetimes()
	for _, lifetime := range lifetimes {
		at := slices.IndexFunc(t.plan.Columns, func(c decode.Column) bool { return c.Name == lifetime.Column })
		expiry := census.Expiry{Column: at, After: lifetime.Least}
		switch {
		case at < 0 || !isPlainTime(t.plan.Schema.Types[at]):
			areKnown = false
		case !slices.Contains(traits.Expiries, expiry):
			traits.Expiries = append(traits.Expiries, expiry)
		}
	}
	if !areKnown {
		traits.Removal = cmp.Or(traits.Removal, "its TTL may have removed the rows, and is not a time of the message plus an interval")
	}
}

func isPlainTime(t *column.Type) bool {
	return (t.Kind == column.Date || t.Kind == column.DateTime) && !t.LowCardinality
}
