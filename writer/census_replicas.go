package writer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"chsink/internal/table"
	"chsink/writer/internal/sqltext"
)

const (
	// catchUpPatience is how long an audit waits for a replica that is behind.
	catchUpPatience = 30 * time.Second
	// replicaSkew is allowed between the clocks of two replicas.
	replicaSkew = 2 * time.Second
)

// countedShard is one shard's part of a table that is audited.
type countedShard struct {
	number int
	shard  *Shard

	// definition is that of the table itself, and storage that of the table which keeps the rows.
	// Behind a Distributed table, storage is nil if the server does not have it.
	definition, storage *sqltext.Definition
	// cluster is that of a Distributed table, and reach describes where its rows are. Both are empty for any other table.
	cluster, reach string
	isBalanced     bool

	// asked are the servers that together have each of the shard's rows once.
	asked []*server
}

// catchUp chooses the servers to ask. It says why they may lack rows that were acknowledged before the call, if they may.
func (sh *countedShard) catchUp(ctx context.Context) (doubt string, err error) {
	isReplicated := sh.storage != nil && sh.storage.IsReplicated()
	if sh.cluster == "" && !isReplicated {
		sh.asked = sh.shard.servers // which have taken the inserts in turn
		return "", nil
	}

	err = sh.shard.onAnyReplica(func(s *server) error {
		sh.asked = []*server{s}
		_, err := s.catalog.definition(ctx, sh.definition.Name)
		return err
	})
	switch {
	case err != nil || !isReplicated || sh.storage.IsShared():
		return "", err
	case sh.cluster != "":
		return sh.awaitReplicas(ctx, sh.asked)
	case sh.isBalanced:
		return "an address answers as several replicas, of which one may be behind; list them in addresses", nil
	}
	return sh.awaitReplicas(ctx, sh.shard.servers)
}

// awaitReplicas waits until one of the servers has caught up, and chooses that one.
func (sh *countedShard) awaitReplicas(ctx context.Context, servers []*server) (doubt string, err error) {
	hopeful := slices.Clone(servers)
	first := map[string]replicaState{}

	for deadline := time.Now().Add(catchUpPatience); time.Now().Before(deadline); {
		for _, s := range slices.Clone(hopeful) {
			isCurrent, why := sh.isCurrent(ctx, s, first)
			if isCurrent {
				sh.asked = []*server{s}
				return "", nil
			}
			if why != "" {
				doubt = cmp.Or(doubt, why)
				hopeful = slices.DeleteFunc(hopeful, func(other *server) bool { return other == s })
			}
		}

		if len(hopeful) == 0 {
			return doubt, ctx.Err()
		}
		if err := awaitNextLook(ctx); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("the replicas are behind, and have not caught up in %v", catchUpPatience), nil
}

// replicaState is a row of system.replicas.
type replicaState struct {
	path          string
	isCutOff      bool
	logEnd        uint64
	logPointer    uint64
	queuedInserts uint64
	// oldestInsert is the time of the oldest of those, and now that of the reading.
	oldestInsert, now time.Time
}

// hasAllOf reports whether the replica has fetched every part that had been inserted at an earlier reading.
func (r replicaState) hasAllOf(earlier replicaState) bool {
	hasReadLog := r.logPointer > earlier.logEnd || earlier.logEnd == 0
	return hasReadLog && (r.queuedInserts == 0 || r.oldestInsert.After(earlier.now.Add(replicaSkew)))
}

// isCurrent compares the replicas that a server reads from with their first readings, which it
// adds to. A reason says that waiting will not help.
func (sh *countedShard) isCurrent(ctx context.Context, s *server, first map[string]replicaState) (isCurrent bool, why string) {
	states, err := sh.readReplicas(ctx, s)
	if err != nil {
		return false, "a replica may be behind, and its state cannot be read: " + err.Error()
	}
	if len(states) == 0 {
		return false, fmt.Sprintf("a replica may be behind, and system.replicas on %s does not show it", s.address)
	}

	isCurrent = true
	for _, state := range states {
		if state.isCutOff {
			return false, "a replica is read-only or has lost Keeper, so it may be behind"
		}
		if _, isKnown := first[state.path]; !isKnown {
			first[state.path] = state
		}
		isCurrent = isCurrent && state.hasAllOf(first[state.path])
	}
	return isCurrent, ""
}

// readReplicas reads the server's own replica, or behind a Distributed table all that may answer for it.
func (sh *countedShard) readReplicas(ctx context.Context, s *server) (states []replicaState, err error) {
	from := "system.replicas"
	if sh.cluster != "" {
		from = fmt.Sprintf("clusterAllReplicas(%s, system.replicas)", table.Literal(sh.cluster))
	}
	sql := fmt.Sprintf(`SELECT replica_path, toBool(is_readonly OR is_session_expired OR zookeeper_exception != ''), toUInt64(log_max_index),
		toUInt64(log_pointer), toUInt64(inserts_in_queue), inserts_oldest_time, now() FROM %s WHERE database = %s AND table = %s
		SETTINGS skip_unavailable_shards = 0`, from, table.Literal(sh.storage.Name.Database), table.Literal(sh.storage.Name.Table))

	err = s.sql.query(ctx, sql, func(row driver.Rows) error {
		var r replicaState
		err := row.Scan(&r.path, &r.isCutOff, &r.logEnd, &r.logPointer, &r.queuedInserts, &r.oldestInsert, &r.now)
		states = append(states, r)
		return err
	})
	return states, err
}
