package deliver_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"chsink/internal/batch"
	"chsink/internal/deliver"
	"chsink/internal/dev/simulation"
	"chsink/internal/dev/testenv"
	"chsink/internal/flow"
	"chsink/source"
)

// pacedScene has a sender that cuts its batches, and takes note of its memory, its inserts and its rereads.
type pacedScene struct {
	*scene
	*flow.Account
	budget *flow.Budget
	limits batch.Limits

	// messageBytes is how large the sender is told that the messages are.
	messageBytes int

	peak, reservations int
	inserted           []int
	// rereads counts the ranges that were read again, each of which takes rereadTakes.
	rereads     int
	rereadTakes time.Duration
}

func newPacedScene(t *testing.T, ns []int) *pacedScene {
	budget := flow.NewBudget(64 << 20)
	return &pacedScene{
		scene: newScene(t, simulation.TableOptions{Window: 1000}, ns...), budget: budget, Account: budget.NewAccount(),
		limits: batch.Limits{Rows: 200_000, Bytes: 32 << 20}, messageBytes: 20,
	}
}

func (p *pacedScene) Add(bytes int) {
	p.Account.Add(bytes)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.peak = max(p.peak, p.budget.Used())
}

func (p *pacedScene) Reserve(ctx context.Context, bytes int) (func(), error) {
	p.reservations++
	return p.Account.Reserve(ctx, bytes)
}

func (p *pacedScene) Inserted(rows int, _ time.Duration) { p.inserted = append(p.inserted, rows) }

func (p *pacedScene) Reread(ctx context.Context, of *source.Partition, start, end source.Position, each func(*source.Chunk) error) (int64, error) {
	time.Sleep(p.rereadTakes)
	p.mu.Lock()
	p.rereads++
	p.mu.Unlock()
	return p.scene.Reread(ctx, of, start, end, each)
}

// batchOf has all messages, in spans of so many. Each span stands for a partition.
func (p *pacedScene) batchOf(spanLength, contentLength int) *batch.Batch {
	b := &batch.Batch{Plans: p.tables.Current().Plans}
	decoder, err := b.Plans.NewDecoder()
	testenv.Check(p, err)

	for messages := range slices.Chunk(p.messages(0, source.Position(len(p.ns))), spanLength) {
		span := batch.NewSpan(p.partition, source.Position(messages[0].Offset), source.Position(messages[0].Offset)+source.Position(len(messages)))
		span.Track = batch.NewTrack(&source.Assignment{Partition: p.partition})
		for run := range slices.Chunk(messages, contentLength) {
			span.Append(decoder.DecodeAtOnce(run), source.Position(run[len(run)-1].Offset+1))
		}
		span.Recount()
		span.MessageBytes = p.messageBytes
		b.Spans = append(b.Spans, span)
	}
	return b
}

// drain sends a batch and all its parts, and expects so many rows, each once, and all memory back.
func (p *pacedScene) drain(b *batch.Batch, wantRows int) {
	p.Helper()
	sender := deliver.NewSender(deliver.Options{
		Policy: p.policy, Pace: deliver.NewPace(time.Second), Limits: p.limits,
		Tables: p.tables, Log: p, Rereader: p, Lags: p.lags, DeadLetters: p, Memory: p, Meter: p, Logger: p.log(),
	})
	p.Add(b.Size())
	sender.Push(deliver.NewAttempt(b))

	ctx, stop := context.WithCancel(p.Context())
	unfinished := 1
	sender.Run(ctx, func(r deliver.Report) {
		unfinished += r.Parts - 1
		if !r.Finished {
			p.Errorf("a try has failed: %v", r.Problem)
		}
		if unfinished == 0 || !r.Finished {
			stop()
		}
	})

	rows, _ := p.model.Rows("t")
	ids := map[uint64]bool{}
	for _, row := range rows {
		ids[row.ID] = true
	}
	if len(rows) != wantRows || len(ids) != wantRows || p.budget.Used() != 0 {
		p.Errorf("got %d rows of %d messages, want %d; %d bytes are still charged", len(rows), len(ids), wantRows, p.budget.Used())
	}
}

func TestFirstBatchIsCutSmallWithoutReadingItAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPacedScene(t, make([]int, 5000))
		p.drain(p.batchOf(1250, 250), 5000)
		if !slices.Equal(p.inserted, []int{deliver.FirstRows, 5000 - deliver.FirstRows}) || p.rereads != 0 {
			t.Errorf("the inserts had %v rows, after %d rereads", p.inserted, p.rereads)
		}
	})
}

func TestOneContentThatIsFarTooLargeIsCutToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPacedScene(t, make([]int, 5000))
		p.drain(p.batchOf(5000, 5000), 5000)
		if p.inserted[0] != deliver.FirstRows {
			t.Errorf("the inserts had %v rows", p.inserted)
		}
	})
}

func TestCutLosesNoRowThatIsInMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPacedScene(t, make([]int, 3000))
		b := p.batchOf(3000, 3000)
		p.first = 2500

		p.drain(b, 3000)
		if p.counts.Lost != 0 {
			t.Errorf("it has counted %+v", p.counts)
		}
	})
}

func TestRowsThatLeftMemoryAtTheirUploadAreBuiltAgainUnderAReservation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ns := make([]int, 3000)
		ns[1500], ns[2500] = simulation.RefusedN, simulation.RefusedN
		p := newPacedScene(t, ns)
		p.recordTakes = time.Second // which makes the servers far
		p.drain(p.batchOf(500, 500), 2998)

		if p.reservations != 1 || len(p.deadLetters) != 2 {
			t.Errorf("%d reservations, and the dead letters %v", p.reservations, p.deadLetters)
		}
	})
}

func TestBatchThatIsBuiltAgainEndsAtItsLimitOfBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const messages = 20_000
		p := newPacedScene(t, make([]int, messages))
		b := p.batchOf(messages, 1000)
		p.limits.Bytes = b.Size() / 10
		b.Unload()

		p.drain(b, messages)
		if p.peak > 2*p.limits.Bytes {
			t.Errorf("with batches of %d bytes, it held %d", p.limits.Bytes, p.peak)
		}
	})
}

func TestLossIsCountedOnceInABatchThatIsBuiltInParts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPacedScene(t, make([]int, 100))
		b := p.batchOf(100, 100)
		b.Unload()
		p.limits.Rows = 10
		p.first = 7

		p.drain(b, 93)
		if p.counts.Lost != 7 || slices.Max(p.inserted) != 10 {
			t.Errorf("it has counted %+v, and inserted %v", p.counts, p.inserted)
		}
	})
}

func TestOnlyThePartitionOfARefusedRowIsReadAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ns := make([]int, 640)
		ns[333] = simulation.RefusedN
		p := newPacedScene(t, ns)
		p.drain(p.batchOf(10, 10), 639)
		if p.rereads != 2 || !slices.Equal(p.deadLetters, []int64{333}) {
			t.Errorf("%d rereads gave the dead letters %v", p.rereads, p.deadLetters)
		}
	})
}

func TestRangesAreReadAgainSideBySideAsFarAsTheyFitTheMemory(t *testing.T) {
	const unknown = 0
	for messageBytes, wantRounds := range map[int]int{20: 4, unknown: 5, 1 << 20: 32, 16 << 20: 64} {
		synctest.Test(t, func(t *testing.T) {
			p := newPacedScene(t, make([]int, 640))
			p.rereadTakes = time.Second
			p.messageBytes = messageBytes
			b := p.batchOf(10, 10)
			b.Unload()

			began := time.Now()
			p.drain(b, 640)
			if rounds := int(time.Since(began) / p.rereadTakes); rounds != wantRounds {
				t.Errorf("64 ranges with messages of %d bytes took %d round trips", messageBytes, rounds)
			}
		})
	}
}

func TestRowsThatViolateAConstraintAreFoundInFewRoundTrips(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ns := make([]int, 20_000)
		var want []int64
		for i := 7; i < len(ns); i += 10 {
			ns[i] = simulation.RefusedN
			want = append(want, int64(i))
		}
		p := newPacedScene(t, ns)
		p.drain(p.batchOf(2500, 500), 18_000)

		slices.Sort(p.deadLetters)
		if trials := p.model.Trials(); trials > 10 || !slices.Equal(p.deadLetters, want) {
			t.Errorf("%d trials gave %d dead letters", trials, len(p.deadLetters))
		}
	})
}
