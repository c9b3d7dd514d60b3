package pipeline

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"chsink/internal/dev/simulation"
	"chsink/internal/status"
	"chsink/source"
)

const (
	oneRow  = `{"id":1}`
	endless = 1 << 40
)

// deliverChunk hands over as many messages as the pipeline asks for.
func (s *scene) deliverChunk(a *source.Assignment, value string) {
	sizer, _ := s.source.receiver.(source.ChunkSizer)
	chunk := &source.Chunk{Assignment: a, Start: s.read[a], Release: func() {}}
	for range sizer.ChunkMessages(a.Partition.Topic) {
		chunk.Messages = append(chunk.Messages, source.Message{Partition: a.Partition, Offset: int64(s.read[a]), Value: []byte(value)})
		s.read[a]++
	}
	chunk.End = s.read[a]
	s.source.receiver.Deliver(chunk)
}

// catchUp reads as fast as it may, for so long. It has a reader for each assignment, and all of them
// find room at the same moment. look gets the status four times a second.
func (s *scene) catchUp(d time.Duration, value string, assignments []*source.Assignment, look func(time.Duration, status.Mapping)) {
	began := time.Now()
	looks := time.NewTicker(time.Second / 4)
	defer looks.Stop()
	for time.Since(began) < d {
		hasRoom, changed := s.source.receiver.Room(assignments[0].Partition.Topic)
		if hasRoom {
			for _, a := range assignments {
				s.deliverChunk(a, value)
			}
			synctest.Wait()
			continue
		}

		select {
		case <-changed:
		case <-looks.C:
			look(time.Since(began), s.status())
		}
	}
}

// expectRate catches up for a minute. The rows may be ahead of the rate by half a second and one
// message, and behind it by one batch. It returns the number of batches.
func (s *scene) expectRate(perSecond, rowsOfMessage float64, value string, assignments ...*source.Assignment) (batches int) {
	s.Helper()
	before := s.status().Rows
	var rows float64
	s.catchUp(time.Minute, value, assignments, func(elapsed time.Duration, m status.Mapping) {
		if now := float64(m.Rows - before); now != rows {
			rows = now
			batches++
		}
		if rows > perSecond*(elapsed.Seconds()+0.5)+rowsOfMessage {
			s.Fatalf("%v rows after %v", rows, elapsed)
		}
		if m.State != status.Running || elapsed > time.Second && !m.RateLimited {
			s.Fatalf("after %v it is %s, limited: %v; %s", elapsed, m.State, m.RateLimited, m.Reason)
		}
	})
	if rows < perSecond*54-rowsOfMessage {
		s.Errorf("only %v rows in a minute", rows)
	}
	return batches
}

func (s *scene) assignEndless(topic string, partitions int) (assignments []*source.Assignment) {
	s.report("", nil)
	for partition := range partitions {
		assignments = append(assignments, s.assign(topic, partition, endless))
	}
	return assignments
}

func limited(keys string) string {
	return "mappings: [{name: m, topic: orders, table: t, " + keys + "}]"
}

func elements(n int) string { return `{"all":[` + strings.Repeat(oneRow+",", n-1) + oneRow + "]}" }

func TestRateLimitHoldsTheRateInLargeBatches(t *testing.T) {
	for _, c := range []struct {
		keys, value              string
		perSecond, rowsOfMessage float64
	}{
		{"rate_limit: {rows: 200}", oneRow, 200, 1},
		{"rate_limit: {rows: 1}", oneRow, 1, 1},
		{"rate_limit: {rows: 1000, bytes: 800}", oneRow, 100, 1},
		{"rate_limit: {rows: 50, bytes: 1MiB}", oneRow, 50, 1},
		{"rate_limit: {rows: 200}, unnest: all", elements(20), 200, 20},
		{"rate_limit: {rows: 2}, unnest: all", elements(50), 2, 50},
	} {
		t.Run(c.keys, func(t *testing.T) {
			play(t, limited(c.keys), func(s *scene) {
				assignments := s.assignEndless("orders", 16)
				if batches := s.expectRate(c.perSecond, c.rowsOfMessage, c.value, assignments...); batches > 13 {
					t.Errorf("%d batches in a minute", batches)
				}
			})
		})
	}
}

func TestRateLimitIsSharedByTheTablesOfAPattern(t *testing.T) {
	play(t, "mappings: [{name: m, topic_pattern: '(t|u)', table_from_topic: $1, rate_limit: {rows: 100}}]", func(s *scene) {
		s.model.CreateTable("u", simulation.TableOptions{})
		s.source.change(func() { s.source.topics = []string{"t", "u"} })
		s.pass(2 * discoverEvery)

		s.expectRate(100, 1, oneRow, s.assignEndless("t", 1)[0], s.assignEndless("u", 1)[0])
	})
}

func TestRateLimitDelaysNoPauseAndSavesNothingUp(t *testing.T) {
	play(t, limited("rate_limit: {rows: 10}"), func(s *scene) {
		assignments := s.assignEndless("orders", 1)
		for range 500 {
			s.deliverChunk(assignments[0], oneRow)
		}

		began := time.Now()
		s.pause()
		if m := s.status(); m.Rows != 500 || m.RateLimited || time.Since(began) > time.Second {
			t.Errorf("the pause has taken %v and confirmed %d rows; limited: %v", time.Since(began), m.Rows, m.RateLimited)
		}

		s.pass(10 * time.Minute)
		s.resume()
		s.expectRate(10, 1, oneRow, assignments...)
	})
}

func TestRateLimitFollowsAReload(t *testing.T) {
	play(t, limited("rate_limit: {rows: 10}"), func(s *scene) {
		s.expectRate(10, 1, oneRow, s.assignEndless("orders", 1)...)
		s.configure(limited("rate_limit: {rows: 100}"))
		s.pass(5 * watchEvery)
		s.expectRate(100, 1, oneRow, s.assignEndless("orders", 1)...)
	})
}

func TestRateLimitShowsOnlyWhileMessagesWaitAndHidesNoStall(t *testing.T) {
	play(t, limited("rate_limit: {rows: 1}"), func(s *scene) {
		s.report("", nil)
		a := s.assign("orders", 0, 1)
		s.deliver(a)
		s.pass(time.Second / 2)
		if s.status().RateLimited {
			t.Error("it is limited with nothing left to read")
		}

		s.source.change(func() { s.source.lags[a].Messages, s.source.confirmTakes = endless, 2*time.Minute })
		s.catchUp(time.Minute, oneRow, []*source.Assignment{a}, func(time.Duration, status.Mapping) {})
		s.expect(fmt.Sprint(status.Stalled), "")
		s.source.change(func() { s.source.confirmTakes = 0 })
		s.pass(2 * time.Minute)
	})
}
