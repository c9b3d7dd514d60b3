// Package flow wires the stages that move messages into one table, and decides when to read.
package flow

import (
	"context"
	"log/slog"
	"runtime/pprof"
	"sync"
	"time"

	"chsink/internal/backoff"
	"chsink/internal/batch"
	"chsink/internal/deadletter"
	"chsink/internal/deliver"
	"chsink/internal/mirror"
	"chsink/internal/problem"
	"chsink/internal/schema"
	"chsink/internal/table"
	"chsink/source"
)

// Options is all that a Worker wires together.
type Options struct {
	Limits batch.Limits
	Policy deliver.Policy

	Source      source.Source
	Tables      *schema.Tables
	DeadLetters *deadletter.Writer
	// These three are nil unless the messages are change events.
	Carrier   *mirror.Carrier
	Truncator *mirror.Truncator
	Versions  *mirror.VersionGuard

	// These are shared with other workers. Limiter is nil without a rate limit.
	Pause    *Pause
	Limiter  *Limiter
	Pool     *Pool
	Budget   *Budget
	Observer Observer

	Log *slog.Logger
}

// Worker moves topics into one table and the tables of its routes. It keeps no state of its own:
// it connects a source to the intake, the intake to the senders, and those to the gate and the meter.
//
// It is safe for concurrent use, except that Start comes before Stop.
// Its parts take their locks in the order intake, senders, backlog; and gate, budget, signal.
// The limiter's lock comes after any of them.
type Worker struct {
	options Options
	// keepsChunks says that the source cannot read a range again, and recovers that it can store intents.
	keepsChunks, recovers bool

	gate     *Gate
	intake   *intake
	senders  *senders
	meter    *meter
	account  *Account
	forecast forecast
	distance deliver.Distance

	// progress is notified when a chunk has been decoded, a try has ended, or a track has.
	progress signal
	// life ends with Stop, or with the context of Start.
	life     context.Context
	endLife  context.CancelFunc
	starting sync.WaitGroup
}

// NewWorker starts nothing.
func NewWorker(options Options) *Worker {
	rereader, _ := options.Source.(source.Rereader)
	recorder, _ := options.Source.(source.Recorder)
	holder, isHolder := options.Source.(source.Holder)

	w := &Worker{options: options, keepsChunks: rereader == nil, recovers: recorder != nil, account: options.Budget.NewAccount()}
	w.life, w.endLife = context.WithCancel(context.Background())
	w.gate = &Gate{pause: options.Pause, account: w.account, holdsBack: isHolder && holder.HoldsBack(), handlers: options.Pool.size}
	w.gate.throttle = throttle{limiter: options.Limiter, pool: options.Pool}
	w.meter = &meter{observer: options.Observer, log: options.Log, deadLetterPlace: options.DeadLetters.Place()}
	w.senders = &senders{report: w.takeReport, options: deliver.Options{
		Policy: options.Policy, Pace: deliver.NewPace(options.Limits.Interval), Limits: options.Limits, Distance: &w.distance,
		Tables: options.Tables, Log: groupLog{options.Source, recorder}, Rereader: rereader, Lags: options.Source.Lags,
		DeadLetters: options.DeadLetters, Memory: w.account, Meter: w.meter, Logger: options.Log,
		Carrier: options.Carrier, Truncator: options.Truncator, Versions: options.Versions,
	}}
	w.intake = &intake{
		senders: w.senders, throttle: &w.gate.throttle,
		assembler: batch.NewAssembler(options.Limits, options.Policy.Exact), tracks: map[*source.Assignment]*batch.Track{},
	}
	w.intake.assembler.SetPace(deliver.FirstRows, false)
	return w
}

// groupLog is a consumer group as the log of its batches.
type groupLog struct {
	source source.Source
	// recorder is nil if the source cannot store intents. No batch has one then.
	recorder source.Recorder
}

func (l groupLog) Record(ctx context.Context, intent string, starts []source.Mark) error {
	return l.recorder.Record(ctx, intent, starts)
}

func (l groupLog) Confirm(ctx context.Context, ends []source.Mark) error {
	return l.source.Confirm(ctx, ends)
}

// Prepare does what must succeed before the first message is read. Start does it too, if it has not.
func (w *Worker) Prepare(ctx context.Context) error {
	ctx = w.label(ctx)
	if err := w.options.Tables.Prepare(ctx); err != nil {
		return err
	}
	// The mark is left to the first batch, as a reload prepares while the old mapping still writes.
	if versions := w.options.Versions; versions != nil {
		if _, err := versions.Check(ctx, w.options.Tables.Current()); err != nil {
			return err
		}
	}

	if !w.options.Policy.StopAtBadMessage {
		// This is no reason to wait: it is tried again when there is a dead letter.
		if err := w.options.DeadLetters.Prepare(ctx); err != nil && ctx.Err() == nil {
			w.options.Log.Warn("cannot create the dead-letter table; the mapping will wait at its first bad message", "error", err)
		}
	}
	w.gate.setReady()
	return nil
}

// Log is the log that names the worker's mapping.
func (w *Worker) Log() *slog.Logger { return w.options.Log }

// Table names the worker's own table.
func (w *Worker) Table() table.Name { return w.options.Tables.Main() }

// label names the worker's table in the profiles of the goroutines that take the context's labels.
func (w *Worker) label(ctx context.Context) context.Context {
	return pprof.WithLabels(ctx, pprof.Labels("table", w.options.Tables.Main().String()))
}

// Start has the worker get ready, and then write until Stop or the end of ctx.
func (w *Worker) Start(ctx context.Context) {
	ctx, cancel := context.WithCancel(w.label(ctx))
	context.AfterFunc(w.life, cancel)
	context.AfterFunc(ctx, w.endLife)

	w.account.enrol(1)
	w.starting.Go(func() {
		if w.getReady(ctx) {
			w.senders.start(ctx)
		}
	})
}

// getReady prepares until that succeeds. It reports false if ctx ends first.
func (w *Worker) getReady(ctx context.Context) bool {
	waits := backoff.Backoff{Policy: w.options.Policy.Backoff}
	for !w.gate.isReady() {
		err := w.Prepare(ctx)
		if err == nil {
			break
		}
		if ctx.Err() != nil {
			return false
		}

		failure := problem.Of(err)
		w.noteFailure(0, failure)
		select {
		case <-time.After(waits.Next(failure.Slow())):
		case <-ctx.Done():
			return false
		}
	}
	w.noteSuccess(0)
	return true
}

// Stop ends the writing, and gives back the memory of what has not been written.
// All assignments must have been revoked.
func (w *Worker) Stop() {
	w.endLife()
	w.starting.Wait()
	w.senders.wait()

	endHurry := w.gate.throttle.hurry()
	defer endHurry()
	for {
		changed := w.progress.next()
		if w.intake.load().Decoding == 0 {
			break
		}
		<-changed
	}
	w.intake.change((*batch.Assembler).Flush)
	w.senders.each((*deliver.Sender).Discard)
	w.account.enrol(-1)
}

// takeReport passes on what a sender says about one try.
func (w *Worker) takeReport(sender int, r deliver.Report) {
	isFar := w.distance.IsFar()
	w.intake.change(func(assembler *batch.Assembler) {
		assembler.SetFar(isFar)
		if r.Finished {
			assembler.Finished(r.Lane, r.Parts)
		}
		if r.Written {
			assembler.Regrow()
		}
		if r.PaceRows > 0 {
			assembler.SetPace(r.PaceRows, r.WasSlow)
		}
		if r.TooLarge > 0 {
			assembler.Shrink(r.TooLarge)
		}
		if r.MaxSpans > 0 {
			assembler.Narrow(r.MaxSpans)
		}
		if r.Unloads {
			assembler.Flush()
		}
	})

	if r.Finished {
		counts := w.meter.read()
		w.gate.throttle.reconcile(counts.Rows + counts.DeadLetters)
		w.noteSuccess(sender)
	} else {
		w.noteFailure(sender, r.Problem)
	}
}

func (w *Worker) noteSuccess(sender int) {
	if recovered := w.gate.succeed(sender); recovered {
		w.options.Log.Info("no longer waiting")
	}
	w.notify()
}

func (w *Worker) noteFailure(sender int, failure *problem.Problem) {
	before := w.gate.fail(sender, failure)
	w.meter.countFailure(failure, before)
	w.notify()
}

// notify wakes those who wait for a flush or for room.
func (w *Worker) notify() {
	w.progress.notify()
	w.options.Budget.room.notify()
}

// Resume has the worker go on from the hold of each sender. It returns the problem of a partition
// that is halted, which only a seek ends.
func (w *Worker) Resume() error {
	w.senders.each((*deliver.Sender).Resume)
	if halt := w.gate.firstHalt(); halt != nil {
		return halt
	}
	return nil
}

// Wake has the sources ask for room again, after the end of a Pause.
func (w *Worker) Wake() { w.notify() }
