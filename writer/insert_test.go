package writer

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"chsink/internal/cluster"
	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
)

func TestOnlySentInsertsAreStored(t *testing.T) {
	overBothProtocols(t, func(f *fixture) {
		f.db.Query("CREATE TABLE t (id UInt32) ENGINE = MergeTree ORDER BY id")
		open := func(message string) cluster.OpenInsert {
			in := f.insertOf("t", message)
			in.Exact = true
			in.Opened = func(time.Time) error { return errors.New("Open has called Opened") }

			ctx, cancel := context.WithCancel(f.Context()) // an insert outlives the context of its opening
			defer cancel()
			insert, err := f.shard.Open(ctx, in)
			testenv.Check(f, err)
			return insert
		}

		sent, abandoned := open(`{"id":1}`), open(`{"id":2}`)
		f.db.Expect("SELECT count() FROM t", "0")

		abandoned.Abandon(f.Context())
		_, err := sent.Send(f.Context())
		testenv.Check(f, err)
		f.db.Expect("SELECT id FROM t", "1")

		clocks, err := f.shard.Clocks(f.Context(), nil)
		testenv.Check(f, err)
		if opened := sent.Time(); !opened.After(clocks[0].Started) || opened.After(clocks[0].Now) {
			f.Errorf("opened at %v, on a server with %+v", opened, clocks[0])
		}
	})
}

func TestNothingIsSentAfterOpenedFails(t *testing.T) {
	overBothProtocols(t, func(f *fixture) {
		f.db.Query("CREATE TABLE t (id UInt32) ENGINE = MergeTree ORDER BY id")
		fenced := errors.New("fenced")
		in := f.insertOf("t", `{"id":1}`)
		in.Opened = func(time.Time) error { return fenced }

		if _, err := f.shard.Insert(f.Context(), in); !errors.Is(err, fenced) {
			f.Errorf("got %v", err)
		}
		f.db.Expect("SELECT count() FROM t", "0")
	})
}

func TestOpenRefusesAChangedTable(t *testing.T) {
	overBothProtocols(t, func(f *fixture) {
		f.db.Query("CREATE TABLE t (id UInt32) ENGINE = MergeTree ORDER BY id")
		in := f.insertOf("t", `{"id":1}`)
		f.db.Query("ALTER TABLE t ADD COLUMN more String")

		if insert, err := f.shard.Open(f.Context(), in); insert != nil || ClassOf(err) != Schema {
			f.Errorf("got %v, %v", insert, err)
		}
	})
}

func TestReplicaThatOpensInsertsAndFailsThemRests(t *testing.T) {
	failing, err := testserver.StartRelay(servers.ClickHouse(t).Native)
	testenv.Check(t, err)
	defer failing.Close()
	var cut atomic.Int32
	failing.OnInsert(func(in testserver.Insert) testserver.Verdict {
		if in.Step != testserver.BeforeData {
			return testserver.Pass
		}
		cut.Add(1)
		return testserver.Cut
	})
	f := newFixture(t, failing.Address())
	f.db.Query("CREATE TABLE t (id UInt32) ENGINE = Null")

	var failed int32
	for range 30 {
		if _, err := f.insert("t", "", `{"id":1}`); err != nil {
			failed++
		}
	}

	// Rows that have left are never tried on another replica, so each cut is an error.
	if failed != cut.Load() || failed < 4 || failed > 10 {
		t.Errorf("%d inserts were cut, and %d failed", cut.Load(), failed)
	}
}

func TestClocksAreThoseOfTheServersThatAnswer(t *testing.T) {
	away, err := testserver.StartRelay(servers.ClickHouse(t).Native)
	testenv.Check(t, err)
	defer away.Close()
	f := newFixture(t, away.Address())

	if got := f.shard.Members(); got.Weight != 1 || !slices.Equal(got.Addresses, []string{away.Address(), f.db.Relay.Address()}) {
		t.Errorf("the members are %+v", got)
	}

	for i, relay := range []*testserver.Relay{away, f.db.Relay} {
		before := time.Now()
		clocks, err := f.shard.Clocks(t.Context(), nil)
		if len(clocks) != 2-i || err != nil {
			t.Fatalf("with %d servers away: got %v, %v", i, clocks, err)
		}
		if c := clocks[0]; c.Read.Before(before) || c.Started.After(c.Now) || c.Lead().Abs() > time.Minute {
			t.Errorf("got %+v", c)
		}
		relay.SetDown(true)
	}

	if clocks, err := f.shard.Clocks(t.Context(), nil); err == nil {
		t.Errorf("with all servers away: got %v", clocks)
	}
}

// frozenTransport is that of a server which has stopped answering.
type frozenTransport struct{ transport }

func (frozenTransport) begin(ctx context.Context, _ Insert, _ requestSettings) (pendingInsert, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestFrozenServerLeavesTheOtherShardsTimeToSend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		frozen, known := &server{transport: frozenTransport{}, profile: &profile{}}, &knownSettings{}
		known.proven.Store(true)
		frozen.profile.known.Store(known)

		began := time.Now()
		_, err := openOn(t.Context(), frozen, Insert{})
		if waited := time.Since(began); err == nil || waited > cluster.DefaultInsertTimeout/2 {
			t.Errorf("after %v: %v", waited, err)
		}
	})
}
