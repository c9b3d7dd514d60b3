package pipeline

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"chsink/internal/admin"
	"chsink/internal/cluster"
	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/dev/simulation"
	"chsink/internal/dev/testenv"
	"chsink/internal/inspect"
	"chsink/internal/store"
	"chsink/internal/table"
	"chsink/source"
)

// letterStore is the model of ClickHouse with a dead-letter table that can be read. A replay
// changes its letters in place, which stands for storing them.
type letterStore struct {
	store.Cluster
	letters []*decode.Letter
	// insertTakes is how long each insert of letters takes.
	insertTakes time.Duration
	closed      atomic.Bool
}

func (l *letterStore) Close() { l.closed.Store(true) }

// add stores a letter whose message gives a row by now.
func (l *letterStore) add(reason string) (group string) {
	message := source.Message{Partition: &source.Partition{Topic: "orders", Name: "0"}, Offset: int64(len(l.letters)), Value: []byte(`{"id":1}`)}
	letter := &decode.Letter{Message: message, Mapping: "m", Reason: reason}
	l.letters = append(l.letters, letter)
	return admin.GroupID(inspect.KindOf(letter))
}

func (l *letterStore) ReadDeadLetters(ctx context.Context, _ table.Name, _ string, visit func(*decode.Letter) error) error {
	for _, letter := range l.letters {
		if err := visit(letter); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (l *letterStore) InsertDeadLetters(ctx context.Context, _ *decode.Plan, _ time.Duration, _ []cluster.Setting, _ []column.Block) error {
	time.Sleep(l.insertTakes)
	return ctx.Err()
}

// playWithLetters is play for ordersMapping, with letters as its first ClickHouse. shutDown does not wait.
func playWithLetters(t *testing.T, letters *letterStore, script func(s *scene, shutDown func())) {
	synctest.Test(t, func(t *testing.T) {
		s := &scene{
			T: t, source: &scriptedSource{lags: map[*source.Assignment]*source.Lag{}}, model: simulation.NewClickHouse(1, 1),
			read: map[*source.Assignment]source.Position{},
		}
		s.model.CreateTable("t", simulation.TableOptions{})
		s.configure(ordersMapping)

		world := realOutside()
		world.connect = func(cluster.Options) store.Cluster {
			if letters.Cluster != nil {
				return s.model.Connect("native")
			}
			letters.Cluster = s.model.Connect("native")
			return letters
		}
		driver := source.Driver{Type: "scripted", Open: func(source.Config) (source.Source, error) { return s.source, nil }}
		options := Options{Drivers: []source.Driver{driver}, Logger: slog.New(slog.NewTextHandler(s, nil)), NoListener: true}
		var err error
		s.pipeline, err = newPipeline(hostFile(s.configuration), options, world)
		testenv.Check(t, err)

		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { _ = s.pipeline.Run(ctx) })
		defer running.Wait()
		defer stop()
		s.pass(sampleEvery / 10)
		s.report("", nil)
		script(s, stop)
	})
}

func (s *scene) startReplay(group string) {
	_, err := controls{s.pipeline}.StartReplay(admin.ReplayOrder{Mapping: "m", Group: group})
	testenv.Check(s, err)
	s.pass(time.Second)
}

func TestMappingStillRefusesAfterAReplayOfSomeLetters(t *testing.T) {
	letters := &letterStore{}
	groups := []string{letters.add("an old reason"), letters.add("the present reason")}
	playWithLetters(t, letters, func(s *scene, _ func()) {
		s.deliverJunk(s.assign("orders", 0, 1), 1)
		for i, isRefusing := range []bool{true, false} {
			s.startReplay(groups[i])
			if replay := (controls{s.pipeline}).LatestReplay(); replay.Replayed != 1 || replay.Error != "" || s.status().Refusing != isRefusing {
				t.Errorf("refusing is %v after %+v", s.status().Refusing, replay)
			}
		}
	})
}

// Otherwise it would begin batch after batch, and shutdown_timeout would cut the last one off.
func TestReplayIsStoppedAtTheStartOfAShutdown(t *testing.T) {
	letters := &letterStore{insertTakes: 3 * time.Second}
	letters.add("a reason")
	playWithLetters(t, letters, func(s *scene, shutDown func()) {
		s.source.change(func() { s.source.confirmTakes = 20 * time.Second }) // so that the drain is slow
		s.flow(time.Second, s.assign("orders", 0, 1))
		s.startReplay("")

		shutDown()
		s.pass(time.Second)
		if replay := (controls{s.pipeline}).LatestReplay(); !replay.Running || replay.Stopped != stoppedByShutdown {
			t.Errorf("the replay is %+v", replay)
		}
	})
}

func TestReloadLeavesAReplayItsConnectionsUntilItEnds(t *testing.T) {
	letters := &letterStore{insertTakes: 10 * time.Second}
	letters.add("a reason")
	playWithLetters(t, letters, func(s *scene, _ func()) {
		s.startReplay("")
		s.mu.Lock()
		s.file = strings.Replace(s.file, "clickhouse: {", "clickhouse: {username: other, ", 1)
		s.mu.Unlock()

		s.pass(3 * watchEvery)
		replay, reloads := controls{s.pipeline}.LatestReplay(), s.pipeline.Status().Reloads
		if reloads.Count != 1 || reloads.Error != "" || replay.Stopped != stoppedByReload || letters.closed.Load() {
			t.Errorf("closed is %v after %+v, and the replay is %+v", letters.closed.Load(), reloads, replay)
		}

		s.pass(2 * letters.insertTakes)
		if replay := (controls{s.pipeline}).LatestReplay(); replay.Running || replay.Replayed != 1 || !letters.closed.Load() {
			t.Errorf("closed is %v after %+v", letters.closed.Load(), replay)
		}
	})
}
