package kafka

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"chsink/source"
)

// callLog is a Receiver that logs the calls that name assignments. Flush is logged as it returns.
type callLog struct {
	source.Receiver
	duringFlush func(context.Context)

	mu    sync.Mutex
	calls []string
}

func (l *callLog) note(call string, assignments ...*source.Assignment) {
	var names []string
	for _, a := range assignments {
		names = append(names, a.Partition.Name)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls = append(l.calls, fmt.Sprint(call, names))
}

func (l *callLog) Assigned(a *source.Assignment) source.Position { return a.Start }

func (l *callLog) Deliver(c *source.Chunk) { l.note("Deliver", c.Assignment) }

func (l *callLog) Revoked(assignments []*source.Assignment) { l.note("Revoked", assignments...) }

func (l *callLog) Lost(a *source.Assignment, _, _ source.Position) bool {
	l.note("Lost", a)
	return false
}

func (l *callLog) Flush(ctx context.Context, assignments []*source.Assignment) {
	l.duringFlush(ctx)
	l.note("Flush", assignments...)
}

func (l *callLog) expect(t *testing.T, want ...string) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Equal(l.calls, want) {
		t.Errorf("got the calls %q, want %q", l.calls, want)
	}
}

func named(numbers ...int32) map[string][]int32 { return map[string][]int32{"t": numbers} }

// sessionWithoutClient has announced partitions 0 and 1 of topic t.
func sessionWithoutClient(r source.Receiver) (*session, []*partition) {
	c := &consumer{cfg: source.Config{Logger: slog.New(slog.DiscardHandler)}}
	c.topics.replace([]source.Topic{{Name: "t"}})
	s := &session{consumer: c, receiver: r, table: newPartitionTable()}
	s.handover = &handover{receiver: r, table: s.table, topics: &c.topics}
	s.committer = &committer{table: s.table}

	s.table.add(named(0, 1))
	partitions := s.table.find(named(0, 1))
	for _, p := range partitions {
		s.handover.announce(p, storedOffset{offset: 10, epoch: -1})
	}
	return s, partitions
}

// A locator picks a partition, asks the broker, and acts on the answer. A rebalance can come between.
func TestPartitionRevokedDuringRecoveryIsNotReportedLost(t *testing.T) {
	log := &callLog{}
	s, partitions := sessionWithoutClient(log)
	s.handover.drop(named(0))

	l := newLocator(s, 0)
	l.rewind(t.Context(), partitions[0], 10, 5)
	for _, p := range partitions {
		l.skip(p, 10, 20)
	}
	log.expect(t, "Revoked[0]", "Lost[1]")
}

func TestRevokedWaitsForAFlushAndTheOthersAreFlushedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		written := make(chan struct{})
		log := &callLog{duringFlush: func(ctx context.Context) {
			select {
			case <-written:
			case <-ctx.Done():
			}
		}}
		s, partitions := sessionWithoutClient(log)
		go s.handover.flush(t.Context(), partitions)
		synctest.Wait()

		s.handover.drop(named(0))
		synctest.Wait()
		close(written)
		synctest.Wait()
		log.expect(t, "Flush[0 1]", "Revoked[0]", "Flush[1]")
	})
}

// A Flush that commits in its own goroutine revokes from there, if the commit's outcome is unknown.
func TestRevokingFromInsideAFlushDoesNotHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := &callLog{}
		s, partitions := sessionWithoutClient(log)
		log.duringFlush = func(context.Context) { s.handover.drop(named(0, 1)) }

		s.handover.flush(t.Context(), partitions)
		log.expect(t, "Revoked[0 1]", "Flush[0 1]")
	})
}
