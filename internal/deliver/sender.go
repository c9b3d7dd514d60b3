package deliver

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"chsink/backlog"
	"chsink/internal/mirror"
	"chsink/internal/problem"
	"chsink/internal/schema"
	"chsink/internal/status"
	"chsink/source"
	"chsink/writer"
)

// maxRemedies bounds how often one attempt mends a batch and sends it again at once.
const maxRemedies = 5

// Sender takes the batches of its lanes from sealed to confirmed, one at a time and in order.
// Read this file from Push downwards to follow one batch.
//
// Exactly-once delivery rests on these invariants. docs/delivery.md says why they are enough.
//
//  1. Rows are sent only after the log has stored the batch's intent on every partition of it
//     that we hold. For a new intent that is all of them.
//  2. The inserts are opened before the intent is stored, so their deadline is already running
//     when an instance that freezes after that step wakes up.
//  3. Whoever finds an intent sends the whole batch, under the intent's tokens.
//  4. Each row goes where it went at the first send, or else the tokens change too.
//     builder.refresh sees to that whenever it builds a batch again.
//  5. A partition's next batch is behind that one in the backlog.
//
// The goroutine in Run owns every attempt in the backlog, and takes no lock while it waits.
// Other goroutines may call Push, Hurry, Resume, Searching, SearchedWithin and Backlog.
type Sender struct {
	options   Options
	builder   builder   // decodes a batch again when its tables have changed
	planner   planner   // decides what each destination is sent, and whether to believe its answer
	finder    *finder   // finds the messages whose rows only the server refuses
	mender    mender    // has the remedy for each error that a retry would not end
	pacer     pacer     // learns how many rows a batch may have
	confirmer confirmer // stores intents and confirmations

	backlog *backlog.Backlog[*Attempt]
	// refusedAt is when the server last refused a row.
	refusedAt time.Time
	// held is the hold of the front batch, if it has one, where Resume can reach it.
	held atomic.Pointer[hold]
}

// NewSender returns a sender that does nothing until Run or Try.
func NewSender(options Options) *Sender {
	options.Distance = cmp.Or(options.Distance, &Distance{})
	waits := options.Policy.Backoff
	s := &Sender{options: options, backlog: backlog.New[*Attempt](waits.Min, waits.Max)}
	s.backlog.SetJitter(waits.Jitter)
	s.builder = builder{&s.options}
	s.planner = planner{&s.options, reader{&s.options}}
	s.finder = &finder{options: &s.options, reader: reader{&s.options}}
	s.mender = mender{&s.options, s.finder}
	s.pacer = pacer{pace: options.Pace}
	s.confirmer = confirmer{options: &s.options}
	return s
}

// Push queues the attempt of a sealed or recovered batch.
func (s *Sender) Push(a *Attempt) { s.backlog.Push(a) }

// Run tries the front batch until it is finished, and only then the next. It calls report after
// each try, and returns when ctx ends.
func (s *Sender) Run(ctx context.Context, report func(Report)) {
	for {
		a, err := s.backlog.Next(ctx)
		if err != nil {
			return
		}

		outcome := s.Try(ctx, a)
		switch {
		case outcome.Kind == Done || outcome.Kind == Split:
			s.finish(a, outcome, report)
		case ctx.Err() != nil:
			return
		case errors.Is(outcome.Err, source.ErrRevoked):
			s.backlog.Requeue(false) // the next try leaves those partitions out
		default:
			s.requeue(a, outcome, report)
		}
	}
}

// Try takes a batch as far as it will go.
func (s *Sender) Try(ctx context.Context, a *Attempt) Outcome {
	outcome := s.try(ctx, a)
	outcome.Err = s.options.shownError(outcome.Err)
	return outcome
}

func (s *Sender) try(ctx context.Context, a *Attempt) Outcome {
	s.joinRecoveries(a)
	a.dropRevoked(s.options.Memory)
	if len(a.batch.Spans) == 0 {
		if err := s.confirmer.catchUp(ctx); err != nil {
			return failed(err)
		}
		return Outcome{Kind: Done}
	}
	s.announceRecovery(a)

	if a.phase == unsent || a.phase == sent {
		outcome := s.write(ctx, a)
		if outcome.Kind == Done {
			a.phase = written
			s.pacer.isDropping = false
			s.finder.keepWitness(a.batch)
		} else {
			s.dropIfAllowed(ctx, a, outcome)
		}
		if a.phase != written && a.phase != dropped {
			_ = s.confirmer.catchUp(ctx) // the next try comes back to it
			return outcome
		}
		a.unload(s.options.Memory)
	}

	if err := s.applyTruncations(ctx, a); err != nil {
		_ = s.confirmer.catchUp(ctx) // the next try comes back to it
		return failed(err)
	}
	if err := s.confirm(ctx, a); err != nil {
		return failed(err)
	}
	return Outcome{Kind: Done}
}

// confirm is step 4. The batch is at the front of the backlog, if it is queued at all.
func (s *Sender) confirm(ctx context.Context, a *Attempt) error {
	if err := s.confirmer.catchUp(ctx); err != nil {
		return err
	}
	s.joinRecoveries(a)

	var next *Attempt
	if queued := s.backlog.Batches(); len(queued) > 1 && len(a.later) == 0 {
		next = queued[1]
	}
	return s.confirmer.confirm(ctx, a, next)
}

// write makes the batch durable in ClickHouse. After an error that has a remedy, it mends
// the batch and sends it again.
func (s *Sender) write(ctx context.Context, a *Attempt) Outcome {
	if err := a.lastingHold(); err != nil {
		return failed(err)
	}
	reserved := &reservation{attempt: a, memory: s.options.Memory}
	defer reserved.end()

	var err error
	for range maxRemedies {
		if err = reserved.ensure(ctx); err != nil {
			return failed(err)
		}
		var version *schema.Version
		version, err = s.refresh(ctx, a)
		if errors.Is(err, mirror.ErrTooLarge) {
			if outcome := s.mender.halve(a); outcome.Kind != mended {
				return outcome
			}
			continue
		}
		if err != nil {
			return failed(err)
		}
		if !s.pacer.isDropping {
			if err = s.builder.fitToPace(ctx, a, version); err != nil {
				return failed(err)
			}
		}
		if err = s.finder.tryViews(ctx, a, version); err != nil {
			if outcome := s.mender.followTable(ctx, version, err); outcome.Kind != mended {
				return outcome
			}
			continue
		}
		if parts, isSplit := s.splitAtTruncation(a); isSplit {
			return Outcome{Kind: Split, parts: parts}
		}
		if err = s.reviewTruncations(ctx, a, version); err != nil {
			return failed(err)
		}
		if s.options.Policy.StopAtBadMessage && a.batch.Tally().DeadLetters > 0 {
			return s.mender.stopAtBadMessage(a)
		}

		// Dead letters go first. In the other order a crash, a widened column and a
		// deduplicated recovery would leave a message in neither table.
		if err = s.storeDeadLetters(ctx, a); err != nil {
			return failed(err)
		}
		failure := s.storeRows(ctx, a, version)
		if failure == nil {
			return Outcome{Kind: Done}
		}

		err = failure.err
		s.spreadVersions(ctx, failure)
		if class := problem.ClassOf(err); class == writer.Row || class == writer.View {
			s.refusedAt = time.Now()
			if a.batch.Plans == nil {
				continue // The search needs the rows. Sending them again is safe under the same tokens.
			}
		}
		if outcome := s.mender.remedy(ctx, a, version, failure); outcome.Kind != mended {
			return outcome
		}
	}
	return failed(err)
}

func (s *Sender) storeDeadLetters(ctx context.Context, a *Attempt) error {
	if a.lettersStored {
		return nil
	}
	if err := s.options.DeadLetters.Write(ctx, s.options.shownLetters(a.batch), a.published); err != nil {
		return err
	}
	a.lettersStored = true
	return nil
}

// storeRows takes steps 1 to 3 of the protocol, for all destinations side by side. It returns
// the most telling of the inserts that failed, or nil if every destination has its rows.
//
// The loop goes round again only if a server's answer is not to be believed, which is when it
// calls the rows duplicates and has been killed since they were first sent. See planner.
func (s *Sender) storeRows(ctx context.Context, a *Attempt, version *schema.Version) *insert {
	all := s.planner.plan(ctx, a, version)
	if a.phase == unsent && s.mayDropUploadedRows() {
		all.whenUploaded(func() { a.unload(s.options.Memory) })
	}

	for pending := all.pending(); len(pending) > 0; pending = pending.pending() {
		// 1. Open the inserts. Their deadline starts.
		began := time.Now()
		pending.each(func(in *insert) error { return in.open(ctx) })
		opened := pending.pending()
		if len(opened) == 0 {
			break
		}
		if a.phase == unsent && all.metChangedTable() {
			// A table is half altered. Sending now would tie the batch to the old version.
			opened.abandon(ctx)
			break
		}

		// 2. Record the intent. From here on, any owner of the partitions may send the batch.
		recordBegan := time.Now()
		if err := s.record(ctx, a, version, opened.latestTime()); err != nil {
			opened.abandon(ctx)
			opened.fail(err)
			break
		}

		// 3. Send the rows.
		recorded := time.Now()
		opened.each(func(in *insert) error { return s.send(ctx, a, in) })
		a.trip = trip{waited: recorded.Sub(began), recording: recorded.Sub(recordBegan), worked: time.Since(recorded)}
	}
	return all.mostTellingFailure()
}

// mayDropUploadedRows reports whether the memory of rows is of more use to the next batch than
// during the wait for the server's answer. A refusal would have all of them read again.
func (s *Sender) mayDropUploadedRows() bool {
	const refusalsExpectedFor = 10 * time.Minute
	return s.options.Policy.Exact && s.options.Distance.IsFar() && time.Since(s.refusedAt) > refusalsExpectedFor
}

// record stores the batch's intent, if it is to have one, and fixes what the first send decides.
func (s *Sender) record(ctx context.Context, a *Attempt, version *schema.Version, now time.Time) error {
	if !s.options.Policy.Exact && a.intent == "" {
		a.markSent(version, now, "")
		return nil
	}

	text, starts := a.intent, a.starts()
	isNew := text == ""
	if len(starts) == 0 || isNew && len(starts) < len(a.batch.Spans) {
		return problem.WithCause(status.CauseSource, source.ErrRevoked)
	}
	switch {
	case isNew:
		text = a.describe(version, now).String()
	case a.movedSuffix != "":
		text = a.movedIntent()
	}

	if err := s.confirmer.record(ctx, text, starts); err != nil {
		return err
	}
	a.markSent(version, now, text)
	return nil
}

// send sends one open insert's rows, and has the planner judge the server's answer.
func (s *Sender) send(ctx context.Context, a *Attempt, in *insert) error {
	s.planner.countDoubts(a, in)

	sending, began := in.asSent(), time.Now()
	duplicate, err := in.opened.Send(ctx)
	s.pacer.noteInsert(a, in, sending.rows, began, err)
	in.delivery.noteAnswer(err)
	if !writer.ViolatesConstraint(err) {
		in.delivery.sentBefore = sending
	}
	if err != nil {
		return err
	}
	if in.opened.WasDelayed() {
		s.options.Distance.noteTrouble()
	}
	s.options.Meter.Inserted(sending.rows, time.Since(in.openedAt))
	return s.planner.review(ctx, a, in, duplicate)
}

// finish takes a batch off the backlog, and puts any parts of it in its place.
func (s *Sender) finish(a *Attempt, outcome Outcome, report func(Report)) {
	s.held.Store(nil)
	parts := slices.Concat(outcome.parts, a.takeLater())
	a.release(s.options.Memory)
	s.backlog.Done(parts...)
	report(Report{
		Lane: a.batch.Lane, Finished: true, Written: a.phase == written, Parts: len(parts), MaxSpans: outcome.maxSpans,
		PaceRows: s.pacer.rowsAfter(a), WasSlow: a.trip.worked+a.searched >= slowInsert,
	})
}

// requeue leaves a batch at the front of the backlog, to be tried again after a wait.
func (s *Sender) requeue(a *Attempt, outcome Outcome, report func(Report)) {
	s.held.Store(outcome.hold)
	failure := problem.Of(outcome.Err)
	s.backlog.Requeue(failure.Slow())
	s.options.Distance.noteTrouble()

	// The broker still has the messages, so a mapping that cannot write need not keep
	// from the others the memory that it holds.
	idlesForLong := outcome.Kind == Held && outcome.hold.reason != badMessage
	unloads := s.options.Rereader != nil && (idlesForLong || s.options.Memory.Tight())
	report(Report{Lane: a.batch.Lane, Problem: failure, TooLarge: outcome.tooLarge, Unloads: unloads})
	if unloads {
		for _, waiting := range s.backlog.Batches() {
			waiting.unloadAll(s.options.Memory)
		}
	}
}

// dropIfAllowed counts a failed write under best_effort, and drops a batch that has failed too often.
func (s *Sender) dropIfAllowed(ctx context.Context, a *Attempt, outcome Outcome) {
	limit := s.options.Policy.DropAfter
	if limit == 0 || outcome.Kind == Split || ctx.Err() != nil {
		return
	}

	a.failures++
	drops := a.failures >= limit
	if outcome.Kind == Held {
		drops = outcome.hold.reason == failedView
	}
	if drops {
		s.options.Logger.Error("dropping a batch, as best_effort allows", "messages", a.batch.Tally().Messages, "error", s.options.shownError(outcome.Err))
		a.phase = dropped
		s.pacer.isDropping = !a.ranOutOfTime()
	}
}

// joinRecoveries lets a batch stand in for the later attempts that have its intent. Each
// partition that arrives with an intent queues one, and they are all the same batch.
func (s *Sender) joinRecoveries(a *Attempt) {
	if a.intent == "" {
		return
	}
	for _, later := range s.backlog.Batches() {
		if later != a && later.intent == a.intent {
			a.takeTracks(later)
		}
	}
}

// announceRecovery logs and counts a recovered batch, once.
func (s *Sender) announceRecovery(a *Attempt) {
	if a.origin != recovered || a.announced {
		return
	}
	a.announced = true
	s.options.Meter.Count(status.Counts{Replays: 1})
	s.options.Logger.Info("replaying a batch that was left open", "topic", a.topic(), "partitions", len(a.batch.Spans), "opened", a.first.time.UTC())
}

// Hurry ends the wait before the next try.
func (s *Sender) Hurry() { s.backlog.Hurry() }

// Resume waives the reason for which the front batch is held, and no other.
func (s *Sender) Resume() {
	if held := s.held.Load(); held != nil {
		held.waived.Store(true)
		s.Hurry()
	}
}

// Searching reports whether it is looking for refused rows, and how many messages of the batch it has found so far.
func (s *Sender) Searching() (found int, isSearching bool) {
	return int(s.finder.progress.found.Load()), s.finder.progress.isSearching.Load()
}

// SearchedWithin reports whether a search for refused rows has had an answer from the server in the last period.
func (s *Sender) SearchedWithin(period time.Duration) bool {
	answeredAt := s.finder.progress.answeredAt.Load()
	return answeredAt != nil && time.Since(*answeredAt) <= period
}

// Backlog returns the memory that the queued batches hold, and the time of their oldest
// message, which is zero if there is none.
func (s *Sender) Backlog() (bytes int, oldest time.Time) {
	var times []time.Time
	for _, a := range s.backlog.Batches() {
		bytes += int(a.charged.Load())
		if !a.batch.Oldest.IsZero() {
			times = append(times, a.batch.Oldest)
		}
	}
	if len(times) == 0 {
		return bytes, time.Time{}
	}
	return bytes, slices.MinFunc(times, time.Time.Compare)
}

// Discard gives back the memory of all that is queued. Run must have returned.
func (s *Sender) Discard() {
	for _, a := range s.backlog.Batches() {
		a.release(s.options.Memory)
		s.backlog.Done()
	}
}
