package deliver_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"chsink/internal/column"
	"chsink/internal/deliver"
	"chsink/internal/dev/simulation"
	"chsink/internal/store"
	"chsink/internal/transcode"
	"chsink/writer"
)

// throwingServer makes the model's constraint an expression that throws, and calls all rows relatives.
type throwingServer struct {
	// allowedAtOnce is its limit on queries.
	allowedAtOnce int
	// breaksInAWave has it refuse every row from the first queries that overlap.
	breaksInAWave bool

	mu                   sync.Mutex
	underWay, mostAtOnce int
}

type throwingCluster struct {
	store.Cluster
	server *throwingServer
}

type throwingShard struct {
	store.Shard
	server *throwingServer
}

type throwingScratch struct {
	store.Scratch
	*throwingServer
}

func (c throwingCluster) Shards(ctx context.Context) ([]store.Shard, error) {
	shards, err := c.Cluster.Shards(ctx)
	for i := range shards {
		shards[i] = throwingShard{shards[i], c.server}
	}
	return shards, err
}

func (s throwingShard) Scratch(ctx context.Context, in writer.Insert, engine writer.Engine) (store.Scratch, error) {
	scratch, err := s.Shard.Scratch(ctx, in, engine)
	return throwingScratch{scratch, s.server}, err
}

func (s throwingScratch) Try(ctx context.Context, blocks ...column.Block) ([]string, *writer.Error, error) {
	if transcode.CountRows(blocks) == 0 {
		return nil, nil, nil
	}

	s.mu.Lock()
	s.underWay++
	s.mostAtOnce = max(s.mostAtOnce, s.underWay)
	isTooMany := s.underWay > s.allowedAtOnce
	s.mu.Unlock()
	time.Sleep(time.Millisecond)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.underWay--
	if isTooMany {
		return nil, nil, errors.New("too many simultaneous queries")
	}
	_, refusal, err := s.Scratch.Try(ctx, blocks...)
	if isBroken := s.breaksInAWave && s.mostAtOnce > 1; refusal != nil || isBroken {
		refusal = &writer.Error{Class: writer.Row, Code: 153, Message: "Division by zero"}
	}
	return nil, refusal, err
}

func (throwingScratch) Related(_ context.Context, _ column.Block, owners []uint32, _ ...column.Block) ([][][]uint32, error) {
	return [][][]uint32{slices.Collect(slices.Chunk(owners, 1))}, nil
}

// newThrowingScene has 200 messages, of which every other is refused.
func newThrowingScene(t *testing.T, server *throwingServer) (s *scene, refused []int64) {
	ns := make([]int, 200)
	for i := 1; i < len(ns); i += 2 {
		ns[i] = simulation.RefusedN
		refused = append(refused, int64(i))
	}
	wrap := func(c store.Cluster) store.Cluster { return throwingCluster{c, server} }
	return newSceneBehind(t, wrap, simulation.TableOptions{Window: 1000}, ns...), refused
}

func TestRelativesAreTriedEightAtATimeAndNeedNoServerThatAllowsThat(t *testing.T) {
	for _, allowed := range []int{100, 2} {
		synctest.Test(t, func(t *testing.T) {
			server := &throwingServer{allowedAtOnce: allowed}
			s, refused := newThrowingScene(t, server)
			s.expect(s.sender().Try(t.Context(), s.sealAll()), deliver.Done, 100)

			slices.Sort(s.deadLetters)
			if server.mostAtOnce != 8 || !slices.Equal(s.deadLetters, refused) {
				t.Errorf("with %d allowed, %d queries at once gave the dead letters %v", allowed, server.mostAtOnce, s.deadLetters)
			}
		})
	}
}

func TestTableThatBreaksDuringAWaveHasNoRelativeBlamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &throwingServer{allowedAtOnce: 100, breaksInAWave: true}
		s, refused := newThrowingScene(t, server)
		sender, attempt := s.sender(), s.sealAll()
		s.expect(sender.Try(t.Context(), attempt), deliver.Retry, 0)

		server.breaksInAWave = false
		s.expect(sender.Try(t.Context(), attempt), deliver.Done, 100)
		slices.Sort(s.deadLetters)
		if !slices.Equal(slices.Compact(s.deadLetters), refused) {
			t.Errorf("the dead letters are %v", s.deadLetters)
		}
	})
}
