package writer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"chsink/internal/cluster"
	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/table"
)

// deadLetterFormat is the table's comment, and the version of its columns.
const deadLetterFormat = "chsink dead letters v1"

// The engines of the dead-letter table. ClickHouse Cloud turns the first into a Shared one.
const (
	plainLetterEngine    = "ReplacingMergeTree(time)"
	databaseLetterEngine = "ReplicatedReplacingMergeTree(time)"
	keeperLetterEngine   = "ReplicatedReplacingMergeTree('/clickhouse/tables/{shard}/{database}/{table}', '{replica}', time)"
)

// CreateDeadLetters creates the table where it is missing, on the servers of the first
// shard. A ttl of 0 keeps its rows for ever.
func (w *Writer) CreateDeadLetters(ctx context.Context, t *table.Table, ttl time.Duration) error {
	shards, err := w.Shards(ctx)
	if err != nil {
		return err
	}

	first := shards[0]
	outcomes := onEach(first.servers, func(_ int, s *server) error {
		// Looking first spares the CREATE grant to those who make the table themselves.
		if _, _, err := s.catalog.current(ctx, t.Name); !IsMissing(err) {
			return err
		}
		return first.createDeadLetters(ctx, s, t, ttl)
	})
	return errors.Join(outcomes...)
}

func (sh *Shard) createDeadLetters(ctx context.Context, s *server, t *table.Table, ttl time.Duration) error {
	engine, err := sh.letterEngine(ctx, s, t.Name)
	if err != nil {
		return err
	}

	expiry := ""
	if ttl > 0 {
		expiry = fmt.Sprintf("TTL toDateTime(time) + INTERVAL %d SECOND", max(int64(ttl.Seconds()), 1))
	}
	create := func(engine string) error {
		return s.define(ctx, t.Name, fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (%s) ENGINE = %s ORDER BY (mapping, %s) %s COMMENT %s",
			t.Name.SQL(), t.Definition(), engine, letterPosition, expiry, table.Literal(deadLetterFormat)))
	}

	// A server may have the macros and no Keeper, and a user a grant for the plain engine only.
	err = create(engine)
	if code := codeOf(err); engine != plainLetterEngine && (code == codeNoZookeeper || code == codeAccessDenied) {
		return create(plainLetterEngine)
	}
	if codeOf(err) == codeReplicaAlreadyExists {
		return fmt.Errorf("%w; a table that was dropped without SYNC keeps its place in Keeper for about eight minutes", err)
	}
	return err
}

// letterEngine chooses a replicated engine if the shard has replicas, and the server can tell which it is.
func (sh *Shard) letterEngine(ctx context.Context, s *server, name table.Name) (string, error) {
	site, err := s.site(ctx, name, sh.Replicas() > 1)
	switch {
	case err != nil:
		return "", err
	case site.Replication == cluster.ByDatabase:
		return databaseLetterEngine, nil
	case site.Replication != cluster.ByEngine:
		return plainLetterEngine, nil
	}

	err = s.sql.query(ctx, "SELECT getMacro('shard'), getMacro('replica')", func(driver.Rows) error { return nil })
	if codeOf(err) == codeNoElementsInConfig || ClassOf(err) == Access {
		return plainLetterEngine, nil
	}
	return keeperLetterEngine, err
}

// InsertDeadLetters stores dead letters on one server of the first shard, and creates the table
// again if that has been dropped. It needs no token: the table keeps one row for each position.
func (w *Writer) InsertDeadLetters(ctx context.Context, plan *decode.Plan, ttl time.Duration, quorum []cluster.Setting, blocks []column.Block) error {
	shards, err := w.Shards(ctx)
	if err != nil {
		return err
	}

	first, in := shards[0], Insert{Plan: plan, Blocks: blocks, Settings: quorum}
	return first.onAnyReplica(func(s *server) error {
		err := insertDeadLetters(ctx, s, in)
		if !IsMissing(err) {
			return err
		}

		if err := first.createDeadLetters(ctx, s, plan.Table, ttl); err != nil {
			return err
		}
		return insertDeadLetters(ctx, s, in)
	})
}

// insertDeadLetters does not compare the table with the plan, which is not read from a server.
func insertDeadLetters(ctx context.Context, s *server, in Insert) error {
	ctx, cancel := context.WithTimeout(ctx, in.patience())
	defer cancel()

	known, err := s.profile.current(ctx)
	if err != nil {
		return err
	}
	pending, err := s.transport.begin(ctx, in, known.forInsert(in))
	if err == nil {
		_, err = pending.send(ctx, time.Time{}) // only an Exact insert needs the time
	}
	return s.profile.forgetAfter(err)
}

// CheckDeadLetters verifies that the table can be written or, if it is missing, created. It
// changes nothing. replicated says that the table is, or would be made so.
func (w *Writer) CheckDeadLetters(ctx context.Context, plan *decode.Plan) (exists, replicated bool, err error) {
	shards, err := w.Shards(ctx)
	if err != nil {
		return false, false, err
	}

	first, name := shards[0], plan.Table.Name
	err = first.onAnyReplica(func(s *server) error {
		d, err := s.catalog.definition(ctx, name)
		exists = err == nil
		if exists {
			replicated = d.IsReplicated()
			return insertDeadLetters(ctx, s, Insert{Plan: plan})
		}
		if !IsMissing(err) {
			return err
		}

		site, err := s.site(ctx, name, first.Replicas() > 1)
		if err != nil {
			return err
		}
		engine, err := first.letterEngine(ctx, s, name)
		if err != nil {
			return err
		}
		replicated = engine != plainLetterEngine || site.Replication == cluster.ByCloud
		return checkGrant(ctx, s, "CREATE TABLE, INSERT", name)
	})
	return exists, replicated, err
}
