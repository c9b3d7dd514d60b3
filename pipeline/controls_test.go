package pipeline

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"chsink/internal/admin"
	"chsink/internal/deadletter"
	"chsink/internal/decode"
	"chsink/internal/dev/simulation"
	"chsink/internal/dev/testenv"
	"chsink/internal/inspect"
	"chsink/internal/status"
	"chsink/internal/store"
	"chsink/internal/table"
	"chsink/source"
	"chsink/writer"
)

// deliverJunk hands over so many messages that are not JSON, and lets them be confirmed and sampled.
func (s *scene) deliverJunk(a *source.Assignment, count int) {
	chunk := &source.Chunk{Assignment: a, Start: s.read[a], End: s.read[a] + source.Position(count), Release: func() {}}
	for offset := chunk.Start; offset < chunk.End; offset++ {
		chunk.Messages = append(chunk.Messages, source.Message{Partition: a.Partition, Offset: int64(offset), Value: []byte("junk")})
	}
	s.read[a] = chunk.End
	s.source.receiver.Deliver(chunk)
	s.pass(2 * time.Second)
}

func TestTableThatRefusesEveryMessageIsNamed(t *testing.T) {
	play(t, "mappings: [{name: m, topic_pattern: '(t|u)', table_from_topic: '$1', batch: {interval: 500ms}}]", func(s *scene) {
		s.model.CreateTable("u", simulation.TableOptions{})
		s.source.change(func() { s.source.topics = []string{"t", "u"} })
		s.report("", nil)
		s.pass(discoverEvery)
		good, bad := s.assign("t", 0, 2), s.assign("u", 0, 3+refusingAfter)
		expectRefusing := func(want ...string) {
			t.Helper()
			if m := s.status(); m.Refusing != (len(want) > 0) || !slices.Equal(m.RefusingTables, want) {
				t.Errorf("refusing is %v, for %v; want that for %v", m.Refusing, m.RefusingTables, want)
			}
		}

		s.flow(2*time.Second, good)
		s.deliverJunk(bad, 1)
		expectRefusing("default.u") // it has never written a row

		s.flow(2*time.Second, bad)
		s.deliverJunk(bad, refusingAfter-1)
		expectRefusing()
		s.deliverJunk(bad, 1)
		s.pass(time.Hour)
		expectRefusing("default.u")
		s.expect("running, lag 0", "")

		tables, err := controls{s.pipeline}.Tables("m")
		testenv.Check(t, err)
		want := []status.Table{
			{Table: "default.u", State: status.Running, Refusing: true, Messages: 3 + refusingAfter, Rows: 2, DeadLetters: 1 + refusingAfter},
			{Table: "default.t", State: status.Running, Messages: 2, Rows: 2},
		}
		if !slices.Equal(tables.Tables, want) {
			t.Errorf("the tables are %+v", tables)
		}
		if m := s.status(); m.TableCount != 2 || !slices.Equal(m.TableNames, []string{"default.t", "default.u"}) || !slices.Equal(m.MatchedTopics, []string{"t", "u"}) {
			t.Errorf("the mapping is %+v", m)
		}
	})
}

func TestHeldBatchShowsInTheStatus(t *testing.T) {
	play(t, strings.Replace(ordersMapping, "name: m", "name: m, dead_letters: {stop: true}", 1), func(s *scene) {
		s.report("", nil)
		a := s.assign("orders", 0, 1)
		if s.status().Held {
			t.Error("it is held from the start")
		}
		s.deliverJunk(a, 1)
		if m := s.status(); !m.Held || m.State != status.Paused || m.Cause != status.CauseDeadLetters {
			t.Errorf("the mapping is %+v", m)
		}
	})
}

// A resume waives nothing under paused: true, so the page must not offer one.
func TestMappingThatItsConfigurationPausesIsNotHeld(t *testing.T) {
	play(t, strings.Replace(ordersMapping, "name: m", "name: m, paused: true, dead_letters: {stop: true}", 1), func(s *scene) {
		s.report("", nil)
		s.deliverJunk(s.assign("orders", 0, 1), 1) // as the batch of an earlier owner comes in spite of a pause
		if m := s.status(); m.Held || m.Quotes || m.BacklogBytes == 0 {
			t.Errorf("the mapping is %+v", m)
		}
	})
}

func TestProfilesAndPeersFollowAReload(t *testing.T) {
	play(t, ordersMapping, func(s *scene) {
		handler := s.pipeline.HTTPHandler()
		for _, want := range []int{http.StatusNotFound, http.StatusOK} {
			answer, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "http://localhost/debug/pprof/", nil)
			request.RemoteAddr = "127.0.0.1:1000"
			handler.ServeHTTP(answer, request)
			if peers := (controls{s.pipeline}).Peers(); answer.Code != want || (len(peers) == 1) != (want == http.StatusOK) {
				t.Errorf("got %d and the peers %v, want %d", answer.Code, peers, want)
			}
			if _, pattern := http.DefaultServeMux.Handler(request); pattern != "" {
				t.Errorf("the default mux serves %s", pattern)
			}

			s.configure("http: {pprof: true, peers: ['peer.test:9108']}\n" + ordersMapping)
			s.pass(3 * watchEvery)
		}
	})
}

// deniedLetters is a dead-letter table without a SELECT grant.
type deniedLetters struct{ store.DeadLetters }

func (deniedLetters) ReadDeadLetters(context.Context, table.Name, string, func(*decode.Letter) error) error {
	return &writer.Error{Class: writer.Access, Message: "not enough privileges"}
}

func TestMissingGrantIsToldApartFromOtherErrors(t *testing.T) {
	letters, err := deadletter.NewTable(deadletter.Options{Table: table.Name{Database: "db", Table: "dead"}}, deniedLetters{})
	testenv.Check(t, err)

	reasons, err := reasonsOfLetters(t.Context(), &inspect.Mapping{DeadLetters: letters})
	if err != nil || reasons.Table != "db.dead" || !strings.Contains(reasons.Denied, "not enough privileges") {
		t.Errorf("got %+v, %v", reasons, err)
	}
}

func TestReplayThatIsStoppedFinishesItsBatchUnlessThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r replays
		start := func(batchTakes time.Duration) error {
			_, err := r.start(nil, admin.ReplayOrder{Mapping: "m"}, func(ctx context.Context, job *replayJob) error {
				for done := 1; ctx.Err() == nil; done++ {
					select {
					case <-time.After(batchTakes):
						job.betweenBatches(inspect.Progress{Total: 100, Replayed: done})
					case <-ctx.Done():
					}
				}
				return ctx.Err()
			})
			return err
		}
		expectEnded := func(replayed int, why string) {
			t.Helper()
			if got := r.latest(); got.Running || got.Replayed != replayed || got.Stopped != why {
				t.Errorf("got %+v, want %d replayed and %q", got, replayed, why)
			}
		}

		for batchTakes, replayed := range map[time.Duration]int{time.Second: 1, time.Hour: 0} {
			testenv.Check(t, start(batchTakes))
			if start(batchTakes) == nil {
				t.Fatal("two replays run at once")
			}
			r.job().stop(stoppedOnRequest)
			time.Sleep(replayGrace + time.Second)
			expectEnded(replayed, stoppedOnRequest)
		}

		testenv.Check(t, start(time.Hour))
		r.close()
		expectEnded(0, stoppedByShutdown)
		if start(time.Second) == nil {
			t.Error("a replay starts after the shutdown")
		}
	})
}
