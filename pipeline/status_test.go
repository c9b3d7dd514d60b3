package pipeline

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"chsink/internal/dev/simulation"
	"chsink/internal/status"
	"chsink/source"
)

var errAway = errors.New("broker 2 is away")

func TestLagIsUnknownUntilTheSourceHasItsShare(t *testing.T) {
	play(t, ordersMapping, func(s *scene) {
		s.expect("starting, source, lag unknown", "has not reached its brokers")

		s.setPending(map[string]string{"": "joining group g"})
		s.report("", nil)
		s.expect("starting, source, lag unknown", "joining group g")
		if !s.pipeline.Status().Ready {
			t.Error("it is not ready, though the source has reached its brokers")
		}

		a := s.assign("orders", 0, 5)
		s.setUnknown(a, true)
		s.setPending(map[string]string{"other": "that of another mapping"})
		s.expect("starting, source, lag at least 5", "partition 0 of orders")
		if p := s.status().Partitions[0]; !p.LagUnknown || p.LagMessages != 5 {
			t.Errorf("the partition is %+v", p)
		}

		s.setUnknown(a, false)
		s.flow(5*time.Second, a)
		s.expect("running, lag 0", "")

		s.setUnknown(a, true)
		s.expect("waiting, source, lag unknown", "partition 0 of orders")
		s.setPending(map[string]string{"orders": "joining again"})
		s.expect("starting, source, lag unknown", "joining again")
	})
}

func TestLagOfAPatternIsUnknownUntilTheTopicsAreListed(t *testing.T) {
	for _, into := range []string{"table: t", "table_from_topic: '$1'"} {
		play(t, "mappings: [{name: m, topic_pattern: '(t)', batch: {interval: 500ms}, "+into+"}]", func(s *scene) {
			s.report("", nil)
			s.expect("starting, source, lag unknown", "has not listed")
			s.pass(scenePatience + 2*time.Second)
			s.expect("stalled, source, lag unknown", "has not listed")

			s.source.change(func() { s.source.topics = []string{"matches_not"} })
			s.pass(discoverEvery)
			s.expect("running, lag 0", "")
		})
	}
}

func TestSourceThatNeverStartsIsStalled(t *testing.T) {
	play(t, ordersMapping, func(s *scene) {
		s.pass(scenePatience - time.Second)
		s.expect("starting, source, lag unknown", "")
		s.pass(3 * time.Second)
		s.expect("stalled, source, lag unknown", "has not reached its brokers")
		if log := s.logged(); !strings.Contains(log, "lag=unknown") || strings.Contains(log, "lag_messages=0") {
			t.Errorf("the log is:\n%s", log)
		}
	})
}

func TestSourceThatIsStartedAgainAndAgainIsStalled(t *testing.T) {
	play(t, ordersMapping, func(s *scene) {
		s.source.change(func() { s.source.runErr = errAway })
		s.configure(strings.Replace(ordersMapping, "name: m", "name: m, group: other", 1))
		s.pass(5*restartEvery + 2*time.Second)
		s.expect("stalled, source, lag unknown", errAway.Error())
		if reloads := s.pipeline.Status().Reloads; !reloads.SourceStopped {
			t.Errorf("the reloads are %+v", reloads)
		}
	})
}

func TestLastingGapStallsAMappingThatMakesProgress(t *testing.T) {
	type gap = func(s *scene, idle *source.Assignment, on bool)
	reporting := func(topic string) gap {
		return func(s *scene, _ *source.Assignment, on bool) { s.report(topic, map[bool]error{true: errAway}[on]) }
	}
	pending := func(topic string) gap {
		return func(s *scene, _ *source.Assignment, on bool) {
			s.setPending(map[bool]map[string]string{true: {topic: "nobody reads queue 7"}}[on])
		}
	}
	for name, test := range map[string]struct {
		set    gap
		reason string
	}{
		"an error of the source": {reporting(""), errAway.Error()},
		"an error of the topic":  {reporting("orders"), errAway.Error()},
		"a pending source":       {pending(""), "queue 7"},
		"a pending topic":        {pending("orders"), "queue 7"},
		"an unknown end":         {(*scene).setUnknown, "partition 1 of orders"},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, ordersMapping, func(s *scene) {
				s.report("", nil)
				busy, idle := s.assign("orders", 0, 100), s.assign("orders", 1, 0)
				test.set(s, idle, true)
				s.flowWithoutStall(10*time.Second, busy)
				s.flow(3*time.Second, busy)
				s.expect("stalled, source, lag at least 87", test.reason)

				test.set(s, idle, false)
				s.expect("running, lag 87", "")
				s.flow(5*time.Second, busy)
				test.set(s, idle, true)
				s.flowWithoutStall(10*time.Second, busy)
			})
		})
	}
}

func TestGapsThatTakeTurnsCountAsOne(t *testing.T) {
	play(t, ordersMapping, func(s *scene) {
		for range 3 {
			s.report("", errAway)
			s.pass(2 * time.Second)
			s.report("", nil)
			s.pass(time.Second)
			s.setPending(map[string]string{"orders": "joining"})
			s.pass(2 * time.Second)
			s.setPending(nil)
		}
		s.report("orders", errAway)
		s.expect("stalled, source, lag unknown", errAway.Error())
	})
}

func TestGroupThatIsLostAgainAndAgainIsStalled(t *testing.T) {
	for name, confirms := range map[string]bool{"with progress": true, "without": false} {
		t.Run(name, func(t *testing.T) {
			play(t, ordersMapping, func(s *scene) {
				s.report("", nil)
				for round := range 6 {
					s.setPending(nil)
					a := s.assign("orders", 0, 1000)
					if confirms {
						s.flowWithoutStall(8*time.Second, a)
					} else {
						s.pass(8 * time.Second)
					}
					if !confirms && round > 1 {
						s.expect("stalled, source, lag 1000", "joining")
					}

					s.setPending(map[string]string{"": "joining"})
					s.source.Release(s.Context(), nil)
					s.pass(3 * time.Second)
				}

				s.setPending(nil)
				s.flow(4*time.Second, s.assign("orders", 0, 1000))
				s.expect("running", "")
			})
		})
	}
}

func TestGapOfOneMappingLeavesTheOthersAlone(t *testing.T) {
	play(t, "mappings: [{name: m, topic: orders, table: t}, {name: n, topic: clicks, table: t}]", func(s *scene) {
		s.report("", nil)
		s.report("clicks", errAway)
		s.setPending(map[string]string{"clicks": "waiting"})
		s.setUnknown(s.assign("clicks", 0, 0), true)
		s.pass(time.Minute)
		s.expect("running, lag 0", "")
		if other := s.pipeline.Status().Mappings[1]; other.State != status.Stalled {
			t.Errorf("the other is %+v", other)
		}
	})
}

func TestHistoryMarksUnknownLag(t *testing.T) {
	play(t, ordersMapping, func(s *scene) {
		s.pass(pointEvery * sampleEvery)
		s.report("", nil)
		s.pass(pointEvery * sampleEvery)
		s.report("", errAway)
		s.pass(pointEvery * sampleEvery)
		s.report("", nil)
		s.pass(pointEvery * sampleEvery)
		if points := s.status().History; !slices.Equal(points, []status.Point{{LagUnknown: true}, {}}) {
			t.Errorf("the points are %v", points)
		}
	})
}

func TestPartitionThatIsLeftOutIsNamed(t *testing.T) {
	play(t, ordersMapping, func(s *scene) {
		s.report("", nil)
		busy, leftOut := s.assign("orders", 0, 100), s.assign("orders", 1, 5)
		s.assign("orders", 2, 0)
		s.flowWithoutStall(10*time.Second, busy)
		s.flow(10*time.Second, busy)
		s.expect("stalled, source, lag 85", "delivers none from partition 1 of orders")
		if seconds := s.status().LagSeconds; seconds < 19 {
			t.Errorf("the lag is %v s old", seconds)
		}

		s.flow(time.Second, busy, leftOut)
		s.expect("running, lag 83", "")
	})
}

func TestPartitionsThatTakeTurnsAreNotStalled(t *testing.T) {
	// A round takes several times the patience. In the second case each partition has a worker of its own.
	for _, into := range []string{"table: t", "table_from_topic: '$1'"} {
		play(t, "mappings: [{name: m, topic_pattern: '(t\\d+)', batch: {interval: 500ms}, "+into+"}]", func(s *scene) {
			var topics []string
			for i := range 40 {
				topics = append(topics, fmt.Sprint("t", i))
				s.model.CreateTable(topics[i], simulation.TableOptions{})
			}
			s.source.change(func() { s.source.topics = topics })
			s.report("", nil)
			s.pass(discoverEvery)
			var all []*source.Assignment
			for _, topic := range topics {
				all = append(all, s.assign(topic, 0, 100))
			}

			for _, a := range slices.Concat(all, all) {
				s.flowWithoutStall(time.Second, a)
			}
			for _, a := range slices.Concat(all[1:], all[1:]) {
				s.flow(time.Second, a)
			}
			s.expect("stalled, source", "partition 0 of t0")
		})
	}
}

func TestPartitionThatWaitsForRoomIsNotStalled(t *testing.T) {
	play(t, strings.Replace(ordersMapping, "batch: {", "batch: {rows: 1, ", 1), func(s *scene) {
		s.report("", nil)
		s.source.change(func() { s.source.confirmTakes = 3 * time.Second })
		first, second := s.assign("orders", 0, 100), s.assign("orders", 1, 100)
		s.flowWithoutStall(30*time.Second, first)
		s.flowWithoutStall(30*time.Second, second)
		s.source.change(func() { s.source.confirmTakes = 0 })
		s.pass(10 * time.Second)
	})
}

func TestTimeSpentPausedIsNotTimeStuck(t *testing.T) {
	play(t, ordersMapping, func(s *scene) {
		s.report("", nil)
		a := s.assign("orders", 0, 100)
		s.flow(2*time.Second, a)
		s.pause()
		s.pass(time.Minute)
		s.expect("paused, operator, lag 98", "")

		s.resume()
		s.expect("running, lag 98", "")
		if seconds := s.status().LagSeconds; seconds < 60 {
			t.Errorf("the lag is %v s old", seconds)
		}
		s.flowWithoutStall(10 * time.Second)
		s.pass(3 * time.Second)
		s.expect("stalled, source, lag 98", "delivers none")
	})
}

func TestFirstBatchAfterAPauseIsNotLate(t *testing.T) {
	play(t, ordersMapping, func(s *scene) {
		s.report("", nil)
		a := s.assign("orders", 0, 100)
		s.pause()
		s.pass(time.Minute)

		s.source.change(func() { s.source.confirmTakes = 3 * time.Second })
		s.resume()
		s.flowWithoutStall(5*time.Second, a)
		s.pass(10 * time.Second)
	})
}

func TestPausedMappingDoesNotBlameItsSource(t *testing.T) {
	play(t, strings.Replace(ordersMapping, "name: m", "name: m, paused: true", 1), func(s *scene) {
		s.report("", errAway)
		s.assign("orders", 0, 100)
		s.pass(time.Minute)
		s.expect("paused, operator, lag at least 100", "")

		s.configure(ordersMapping)
		s.pass(3 * time.Second)
		s.assign("orders", 0, 100)
		s.expect("waiting, source, lag at least 100", errAway.Error())
		s.flowWithoutStall(7 * time.Second)
	})
}

func TestWaitForClickHouseIsNotBlamedOnTheBroker(t *testing.T) {
	play(t, strings.Replace(ordersMapping, "table: t", "table: late, retry: {max_backoff: 1s}", 1), func(s *scene) {
		s.report("", nil)
		s.assign("orders", 0, 100)
		s.pass(time.Minute)
		s.expect("stalled, schema, lag 100", "")

		s.model.CreateTable("late", simulation.TableOptions{})
		for s.status().Cause == status.CauseSchema {
			s.pass(100 * time.Millisecond)
		}
		s.expect("running, lag 100", "")
		s.flowWithoutStall(10 * time.Second)
	})
}

func TestSlowHandlerIsNotBlamedOnTheBroker(t *testing.T) {
	var decoded chan struct{}
	slow := func(*Table) (HandleFunc, error) {
		return func(*source.Message, *Row) error {
			<-decoded
			return nil
		}, nil
	}
	playWith(t, ordersMapping, map[string]Handler{"m": slow}, func(s *scene) {
		decoded = make(chan struct{})
		s.report("", nil)
		a := s.assign("orders", 0, 100)
		s.deliver(a)
		s.pass(time.Minute)
		s.expect("stalled, handler, lag 100", "decoding")

		close(decoded)
		s.pass(time.Second)
		s.expect("running, lag 99", "")
		s.flowWithoutStall(9 * time.Second)
	})
}

func TestSourceThatNeverReportsItsStartIsNotStalled(t *testing.T) {
	play(t, ordersMapping, func(s *scene) {
		s.flowWithoutStall(time.Minute, s.assign("orders", 0, 60))
		s.expect("running, lag 0", "")
	})
}

func TestResumeSaysWhetherAnythingWasPaused(t *testing.T) {
	play(t, strings.Replace(ordersMapping, "name: m", "name: m, dead_letters: {stop: true}", 1), func(s *scene) {
		s.report("", nil)
		if s.resume() || strings.Contains(s.logged(), "resumed") {
			t.Errorf("a running mapping was resumed; the log is:\n%s", s.logged())
		}
		s.pause()
		if !s.resume() {
			t.Error("a pause by command was not resumed")
		}

		a := s.assign("orders", 0, 1)
		s.source.receiver.Deliver(&source.Chunk{Assignment: a, End: 1, Messages: []source.Message{{Partition: a.Partition, Value: []byte("bad")}}, Release: func() {}})
		s.pass(time.Second)
		s.expect("paused, dead_letters", "")
		if !s.resume() {
			t.Error("a held batch was not resumed")
		}
	})
}
