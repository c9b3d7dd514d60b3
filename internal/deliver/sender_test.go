package deliver_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"chsink/internal/backoff"
	"chsink/internal/batch"
	"chsink/internal/deadletter"
	"chsink/internal/decode"
	"chsink/internal/deliver"
	"chsink/internal/dev/simulation"
	"chsink/internal/dev/testenv"
	"chsink/internal/flow"
	"chsink/internal/intent"
	"chsink/internal/schema"
	"chsink/internal/status"
	"chsink/internal/store"
	"chsink/internal/table"
	"chsink/internal/transcode"
	"chsink/source"
)

// These are cases that the simulation reaches only rarely, spelt out against its model of ClickHouse.

// scene is one partition, which is its own broker, and one table. It is all that a Sender reports to.
type scene struct {
	*testing.T
	model  *simulation.ClickHouse
	tables *schema.Tables
	policy deliver.Policy

	partition *source.Partition
	// ns has the n of each message, and first is the offset of the oldest that is not deleted.
	ns    []int
	first source.Position

	// mu guards what the sender's goroutines may touch side by side.
	mu sync.Mutex

	intent string
	// recordTakes is how long the broker takes for an intent, and confirmFails has it refuse the end.
	recordTakes  time.Duration
	confirmFails bool
	counts       status.Counts
	deadLetters  []int64
}

func newScene(t *testing.T, options simulation.TableOptions, ns ...int) *scene {
	return newSceneBehind(t, func(c store.Cluster) store.Cluster { return c }, options, ns...)
}

// newSceneBehind reaches the model through a wrapper.
func newSceneBehind(t *testing.T, wrap func(store.Cluster) store.Cluster, options simulation.TableOptions, ns ...int) *scene {
	s := &scene{T: t, model: simulation.NewClickHouse(1, 1), partition: &source.Partition{Topic: "a", Name: "0"}, ns: ns}
	s.policy = deliver.Policy{Exact: options.Window > 0}
	s.model.CreateTable("t", options)

	transcoder, err := transcode.New(transcode.Options{Format: "json", MaxMessageBytes: 1 << 20, Log: s.log(), Columns: []decode.Rule{
		{Name: "topic", Meta: decode.MetaTopic}, {Name: "part", Meta: decode.MetaPartition}, {Name: "pos", Meta: decode.MetaOffset},
	}})
	testenv.Check(t, err)
	s.tables = schema.New(schema.Options{Exact: s.policy.Exact}, transcoder.Into(table.Name{Database: simulation.Database, Table: "t"}), wrap(s.model.Connect("native")), s.log())
	testenv.Check(t, s.tables.Prepare(t.Context()))
	return s
}

func (s *scene) log() *slog.Logger { return slog.New(slog.NewTextHandler(s.Output(), nil)) }

func (s *scene) sender() *deliver.Sender {
	return deliver.NewSender(deliver.Options{
		Policy: s.policy, Tables: s.tables, Log: s, Rereader: s, Lags: s.lags, DeadLetters: s, Memory: flow.NewBudget(1 << 30).NewAccount(), Meter: s, Logger: s.log(),
	})
}

func (s *scene) messages(start, end source.Position) (messages []source.Message) {
	for offset := max(start, s.first); offset < end; offset++ {
		messages = append(messages, source.Message{Partition: s.partition, Offset: int64(offset), Value: fmt.Appendf(nil, `{"id":%d,"n":%d}`, offset, s.ns[offset])})
	}
	return messages
}

// sealAll returns the attempt of a batch that has the rows of all messages in memory.
func (s *scene) sealAll() *deliver.Attempt { return s.seal(0, source.Position(len(s.ns))) }

func (s *scene) seal(start, end source.Position) *deliver.Attempt {
	plans := s.tables.Current().Plans
	decoder, err := plans.NewDecoder()
	testenv.Check(s, err)
	content := decoder.DecodeAtOnce(s.messages(start, end))

	track := batch.NewTrack(&source.Assignment{Partition: s.partition})
	span := &batch.Span{Partition: s.partition, Start: start, End: end, Track: track, Contents: []transcode.Content{content}, Tally: content.Tally}
	return deliver.NewAttempt(&batch.Batch{Plans: plans, Spans: []*batch.Span{span}})
}

// recovery returns the attempt that the partition's next owner would make.
func (s *scene) recovery() *deliver.Attempt {
	open, err := intent.Parse(s.intent)
	testenv.Check(s, err)
	return deliver.Recover(batch.NewTrack(&source.Assignment{Partition: s.partition, Intent: s.intent}), open)
}

func (s *scene) expect(outcome deliver.Outcome, kind deliver.Kind, rows int) {
	s.Helper()
	if stored, _ := s.model.Rows("t"); outcome.Kind != kind || len(stored) != rows {
		s.Fatalf("got the outcome %+v and %d rows, want kind %d and %d rows", outcome, len(stored), kind, rows)
	}
}

func (s *scene) Reread(_ context.Context, _ *source.Partition, start, end source.Position, each func(*source.Chunk) error) (int64, error) {
	return int64(max(s.first-start, 0)), each(&source.Chunk{Messages: s.messages(start, end), Release: func() {}})
}

func (s *scene) Record(_ context.Context, text string, _ []source.Mark) error {
	time.Sleep(s.recordTakes)
	s.intent = text
	return nil
}

func (s *scene) Confirm(context.Context, []source.Mark) error {
	if s.confirmFails {
		return errors.New("the broker is away")
	}
	s.intent = ""
	return nil
}

func (s *scene) lags() []source.Lag {
	return []source.Lag{{Assignment: &source.Assignment{Partition: s.partition}, Messages: int64(len(s.ns))}}
}

func (s *scene) Write(_ context.Context, rejected []transcode.Rejected, _ deadletter.Published) error {
	for _, letter := range rejected {
		s.deadLetters = append(s.deadLetters, letter.Message.Offset)
	}
	return nil
}

func (s *scene) Count(counts status.Counts) { s.counts.Add(counts) }

func (*scene) Inserted(int, time.Duration) {}

func (s *scene) Confirmed(b *batch.Batch, dropped bool) {
	if dropped {
		s.counts.Dropped += int64(b.Tally().Messages)
	}
}

func TestRefusedRowWhoseMessageIsDeletedDoesNotStallItsBatch(t *testing.T) {
	s := newScene(t, simulation.TableOptions{Window: 1000}, simulation.RefusedN, 0, 0)
	attempt := s.sealAll()
	s.first = 1

	s.expect(s.sender().Try(t.Context(), attempt), deliver.Done, 2)
	if s.counts.Lost != 1 {
		t.Errorf("got %+v", s.counts)
	}
}

func TestRefusedRowWhoseMessageIsDeletedHoldsAMappingThatStopsOnLoss(t *testing.T) {
	s := newScene(t, simulation.TableOptions{Window: 1000}, simulation.RefusedN, 0, 0)
	s.policy.StopOnLoss = true
	attempt := s.sealAll()
	s.first = 1

	s.expect(s.sender().Try(t.Context(), attempt), deliver.Held, 0)
}

func TestRecoveryIsCountedIfTheWindowCanEndBeforeItsRowsArrive(t *testing.T) {
	byParts := simulation.TableOptions{Window: 1000, OthersEvery: time.Second}
	byTime := simulation.TableOptions{Window: 1000, WindowTime: 1000 * time.Second}
	for _, options := range []simulation.TableOptions{byParts, byTime} {
		for age, wantRows := range map[time.Duration]int{900 * time.Second: 1, 990 * time.Second: 2} {
			synctest.Test(t, func(t *testing.T) {
				s := newScene(t, options, 0)
				s.confirmFails = true
				s.expect(s.sender().Try(t.Context(), s.sealAll()), deliver.Retry, 1)

				time.Sleep(age)
				s.confirmFails = false
				s.recordTakes = 15 * time.Second
				s.expect(s.sender().Try(t.Context(), s.recovery()), deliver.Done, wantRows)
				if s.counts.PossibleDuplicates != int64(wantRows-1) {
					t.Errorf("%+v after %v: got %+v", options, age, s.counts)
				}
			})
		}
	}
}

func TestRowsThatAWidenedColumnAddsToAMovedBatchAreCountedToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const needsUInt16 = 300
		s := newScene(t, simulation.TableOptions{Window: 1000, HasView: true}, 0, needsUInt16)
		s.policy.Backoff = backoff.Policy{Min: time.Hour, Max: time.Hour}
		forOtherTables := intent.Intent{Placement: intent.Placement{1}, Time: time.Now(), Ranges: []intent.Range{{Partition: "0", End: 2}}}
		s.intent = forOtherTables.String()
		s.model.SetViewThrows("t", true)

		sender := s.sender()
		sender.Push(s.recovery())
		go sender.Run(t.Context(), func(deliver.Report) {})
		synctest.Wait()
		sender.Resume()
		synctest.Wait()
		countedAtFirst := s.counts.PossibleDuplicates

		s.model.Retype("n", "UInt16")
		s.model.SetViewThrows("t", false)
		sender.Hurry()
		synctest.Wait()
		if rows, _ := s.model.Rows("t"); len(rows) != 2 || countedAtFirst != 1 || s.counts.PossibleDuplicates != 3 {
			t.Errorf("got %d rows, and %d and then %d possible duplicates", len(rows), countedAtFirst, s.counts.PossibleDuplicates)
		}
	})
}

func TestViewThatTheGuardCannotSeeHoldsATableWithoutAWindow(t *testing.T) {
	s := newScene(t, simulation.TableOptions{HasView: true, HidesView: true}, 0)
	s.model.SetViewThrows("t", true)

	sender, attempt := s.sender(), s.sealAll()
	s.expect(sender.Try(t.Context(), attempt), deliver.Held, 1)
	s.expect(sender.Try(t.Context(), attempt), deliver.Held, 1)
}

func TestBatchThatIsDroppedBeforeItWasDecodedHasItsMessagesCounted(t *testing.T) {
	s := newScene(t, simulation.TableOptions{}, 0, 0, 0)
	s.policy.DropAfter = 1
	s.intent = (&intent.Intent{Time: time.Now(), Ranges: []intent.Range{{Partition: "0", End: 3}}}).String()
	s.model.Stop()

	s.expect(s.sender().Try(t.Context(), s.recovery()), deliver.Done, 0)
	if s.counts.Dropped != 3 {
		t.Errorf("got %+v", s.counts)
	}
}

func TestResumedBatchStaysMovedForItsNextOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, simulation.TableOptions{Window: 1000}, 0)
		s.policy.Backoff = backoff.Policy{Min: time.Hour, Max: time.Hour}
		s.intent = (&intent.Intent{Placement: intent.Placement{1}, Time: time.Now(), Ranges: []intent.Range{{Partition: "0", End: 1}}}).String()
		s.confirmFails = true

		sender := s.sender()
		sender.Push(s.recovery())
		go sender.Run(t.Context(), func(deliver.Report) {})
		synctest.Wait()
		sender.Resume()
		synctest.Wait()

		// An owner with the first configuration would else trust the rows that it finds on each shard.
		stored, err := intent.Parse(s.intent)
		if err != nil || stored.Placement != intent.Moved() {
			t.Errorf("the intent is %+v, %v", stored, err)
		}
		s.expect(s.sender().Try(t.Context(), s.recovery()), deliver.Held, 1)
	})
}

func TestOwnerThatFreezesOverItsIntentWritesNothingLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, simulation.TableOptions{Window: 1000}, 0)
		s.recordTakes = 5 * time.Minute
		s.expect(s.sender().Try(t.Context(), s.sealAll()), deliver.Retry, 0)
	})
}
