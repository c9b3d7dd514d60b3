package writer

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"chsink/internal/cluster"
	"chsink/internal/table"
	"chsink/writer/internal/sqltext"
)

// This file has the examiner's look at how a table remembers inserts: how many, for how long, and where.

// The lowest defaults of any release stand in for a replicated table's windows, if those cannot be read.
const (
	assumedWindow     = 100
	assumedWindowTime = time.Hour
)

// examineWindow narrows the guard's windows to those of a table of the MergeTree family.
func (e *examiner) examineWindow(ctx context.Context, d *sqltext.Definition, behindCluster string) (cluster.Target, error) {
	target := cluster.Target{Name: d.Name, Replicated: d.IsReplicated(), Cluster: behindCluster}
	setting := cluster.WindowSetting(target.Replicated)

	window, err := e.setting(ctx, d, behindCluster, setting)
	switch {
	case err == nil:
		target.Window = window
		e.guard.addFault(cluster.CheckWindow(d.Name, window, target.Replicated))
	case ClassOf(err) != Access:
		return target, err
	case target.Replicated:
		target.Window = assumedWindow
		e.addUnverified(fmt.Sprintf("the deduplication window of %s, which is the server's", d.Name), defaultsOf(d))
	default:
		e.guard.addFault(fmt.Errorf("%s sets no deduplication window, and the server's, which is usually 0, is unverified; "+
			"run: ALTER TABLE %s MODIFY SETTING %s = %d, or: GRANT SELECT ON %s TO %s",
			d.Name, d.Name.SQL(), setting, cluster.AdvisedWindow, defaultsOf(d), table.Identifier(e.server.user)))
	}
	e.guard.addTarget(target)

	if !target.Replicated {
		return target, nil
	}
	target.WindowTime, err = e.examineWindowTime(ctx, d, behindCluster)
	return target, err
}

// examineWindowTime returns 0 if the time cannot be read.
func (e *examiner) examineWindowTime(ctx context.Context, d *sqltext.Definition, behindCluster string) (time.Duration, error) {
	seconds, err := e.setting(ctx, d, behindCluster, cluster.WindowTimeSetting)
	if ClassOf(err) == Access {
		e.guard.limitWindowTime(assumedWindowTime)
		e.addUnverified(fmt.Sprintf("for how long %s remembers an insert", d.Name), defaultsOf(d))
		return 0, nil
	}
	if err != nil {
		return 0, err
	}

	limit := time.Duration(seconds) * time.Second
	e.guard.limitWindowTime(max(limit, time.Second)) // to the server, 0 is no time at all
	e.guard.addFault(cluster.CheckWindowTime(d.Name, limit))
	return limit, nil
}

// defaultsOf is the system table that has the server's values of a table's settings.
func defaultsOf(d *sqltext.Definition) string {
	if d.IsReplicated() {
		return "system.replicated_merge_tree_settings"
	}
	return "system.merge_tree_settings"
}

// setting is the table's own value of a setting, or else the server's. In a cluster it is the least of any server's.
func (e *examiner) setting(ctx context.Context, d *sqltext.Definition, behindCluster, name string) (int, error) {
	if own, found := d.Setting(name); found {
		return own, nil
	}

	defaults := fmt.Sprintf("%s WHERE name = %s", defaultsOf(d), table.Literal(name))
	if behindCluster != "" {
		defaults = fmt.Sprintf("clusterAllReplicas(%s, %s) WHERE name = %s SETTINGS skip_unavailable_shards = 1",
			table.Literal(behindCluster), defaultsOf(d), table.Literal(name))
	}
	sql := "SELECT toInt32(least(min(toUInt64(value)), 2147483647)) FROM " + defaults
	var value int32
	err := e.server.sql.query(ctx, sql, func(row driver.Rows) error { return row.Scan(&value) })
	return int(value), err
}

// checkPartsAreShown tries the grant that PartsSince needs.
func (e *examiner) checkPartsAreShown(ctx context.Context) error {
	if e.guard.Window == 0 {
		return nil
	}

	const sql = "SELECT partition_id, max_block_number, modification_time FROM system.parts WHERE database = '' AND table = ''"
	err := e.server.sql.query(ctx, sql, func(driver.Rows) error { return nil })
	if ClassOf(err) == Access {
		e.addUnverified("whether a replay comes within the deduplication window", "system.parts")
		return nil
	}
	return err
}

// examineLog finds where the servers at this address keep a table's tokens, and whether this one is read-only.
func (e *examiner) examineLog(ctx context.Context, d *sqltext.Definition, target cluster.Target) error {
	if e.guard.Balanced && target.KeepsOwnLog() {
		e.guard.addFault(fmt.Errorf("%s answers as several servers, and %s is not replicated, so they share no deduplication log; "+
			"use one server's own address, or a Replicated engine", e.server.address, d.Name))
	}
	if !e.guard.Balanced && target.KeepsOwnLog() && e.server.sampler.missedSome() {
		e.guard.Unverified = withTexts(e.guard.Unverified, fmt.Sprintf("whether %s is one server, as some connections to it have failed", e.server.address))
	}
	if d.IsShared() {
		e.guard.SharesStorage = true
		e.logs[d.Name] = withTexts(e.logs[d.Name], "that of the shared table "+d.UUID)
	}
	if !target.Replicated || d.IsShared() || target.Cluster != "" {
		return nil
	}

	var path string
	var isReadOnly uint8
	sql := "SELECT zookeeper_path, is_readonly " + fromReplicaOf(d.Name)
	err := e.server.sql.query(ctx, sql, func(row driver.Rows) error { return row.Scan(&path, &isReadOnly) })
	if ClassOf(err) == Access {
		if e.hasPeers || e.guard.Balanced {
			e.addUnverified(fmt.Sprintf("whether all servers of the shard share one deduplication log for %s", d.Name), "system.replicas")
		}
		return nil
	}
	if err != nil {
		return err
	}

	e.logs[d.Name] = withTexts(e.logs[d.Name], path)
	if isReadOnly != 0 {
		e.guard.ReadOnly = withTexts(e.guard.ReadOnly, fmt.Sprintf("%s is read-only on %s; see whether that server reaches Keeper", d.Name, e.server.address))
	}
	if !e.guard.Balanced {
		return nil
	}

	paths, err := e.server.sampler.keeperPaths(ctx, d.Name)
	e.logs[d.Name] = withTexts(e.logs[d.Name], paths...)
	return err
}

// fromReplicaOf is the end of a query for a table's row of system.replicas.
func fromReplicaOf(name table.Name) string {
	return fmt.Sprintf("FROM system.replicas WHERE database = %s AND table = %s", table.Literal(name.Database), table.Literal(name.Table))
}

// deduplicationLogs has the paths in Keeper at which servers keep each replicated table's tokens.
type deduplicationLogs map[table.Name][]string

func (l deduplicationLogs) join(other deduplicationLogs) {
	for name, paths := range other {
		l[name] = withTexts(l[name], paths...)
	}
}

// check returns a fault if the servers have more than one path for a table.
func (l deduplicationLogs) check(name table.Name) error {
	paths := slices.Sorted(slices.Values(l[name]))
	if len(paths) <= 1 {
		return nil
	}
	return fmt.Errorf("the servers of one shard have different deduplication logs for %s (%s and %s); list servers that are not replicas of each other as shards",
		name, paths[0], paths[1])
}
