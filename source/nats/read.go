package nats

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"chsink/internal/checkpoint"
	"chsink/source"
	"chsink/source/internal/chunks"
	"chsink/source/internal/pace"
)

const (
	// lagEvery is how often a share that may not be read counts its unread messages, and an idle one hears from its consumer.
	lagEvery = time.Second
	// How long a run waits to grow. Each run of a filter costs a look at the stream, so those wait longer.
	plainLinger, filteredLinger = 10 * time.Millisecond, 100 * time.Millisecond
	// freshFor is how long a new filter's start moves with the oldest message, which a full stream deletes all the time.
	freshFor = 10 * time.Second
	// longestStandstill is how long a consumer may have nothing, while the stream's leader has more.
	longestStandstill = 5 * time.Second
)

// reader delivers one share's messages. It belongs to the share's goroutine.
type reader struct {
	*share
	receiver source.Receiver
	stream   stream

	// next is the position up to which runs have been fetched.
	next int64
	// feed is nil until it is needed, and after a failure. opened is the stream as it was then.
	feed   feed
	opened streamInfo
	// behindSince is zero unless the feed has had nothing since then, though the stream has gone on.
	behindSince time.Time
}

// read returns when ctx has ended, or at once if someone must first choose where to start.
func (s *share) read(ctx context.Context) {
	r := &reader{share: s, receiver: s.consumer.receiver, stream: stream{s.consumer.server, s.topic.Name}, next: s.readFrom}
	defer r.closeFeed()
	switch s.assignment.Reset {
	case "":
	case subjectsChanged:
		s.consumer.board.Set(s.topic.Name, s.claim.Partition, s.topic.undecided(s.claim.Partition, s.claim.Position))
		return
	default:
		r.agreeToReset(ctx)
	}

	for failures := 0; ctx.Err() == nil; {
		err := r.step(ctx)
		if cut, isCut := errors.AsType[*cutError](err); isCut {
			r.goBack(ctx, cut.to)
			continue
		}
		if err == nil {
			failures = 0
			s.consumer.board.Set(s.topic.Name, s.claim.Partition, nil)
			continue
		}

		// One failure is normal: a consumer expires while nothing is pulled, and goes with its server.
		r.closeFeed()
		failures++
		if failures > 1 && ctx.Err() == nil {
			s.progress.doubt()
			s.consumer.board.Set(s.topic.Name, s.claim.Partition, fmt.Errorf("reading %v: %w", s, err))
			pace.Wait(ctx, retryPause)
		}
	}
}

// step fetches and delivers one run, or waits a moment for room.
func (r *reader) step(ctx context.Context) error {
	if r.feed == nil || r.opened.keepsMessages() != r.topic.latest.Load().keepsMessages() {
		if err := r.openFeed(ctx); err != nil {
			return err
		}
	}
	if room, changed := r.receiver.Room(r.topic.Name); !room {
		return r.idle(ctx, changed)
	}

	fetched, err := r.feed.fetch(ctx, r.next, math.MaxInt64)
	if err != nil {
		return err
	}
	if err := r.checkStandstill(fetched); err != nil {
		return err
	}
	first, err := r.lossesEnd(ctx, fetched)
	if err != nil {
		return err
	}

	r.next = fetched.end
	r.noteRun(fetched)
	for from, to := range fetched.gaps() {
		if from >= first {
			break
		}
		r.deliver(ctx, fetched.before(from))
		r.askToLeave(ctx, source.Position(from), source.Position(min(to, first)))
	}
	r.deliver(ctx, fetched)
	return nil
}

// checkStandstill gives up a consumer whose replica has lost touch with the leader. Its heartbeats would go on for ever.
func (r *reader) checkStandstill(fetched run) error {
	isBehind := r.opened.keepsMessages() && fetched.isEmpty() && r.topic.latest.Load().end() > r.next
	switch {
	case !isBehind:
		r.behindSince = time.Time{}
	case r.behindSince.IsZero():
		r.behindSince = time.Now()
	case time.Since(r.behindSince) > longestStandstill:
		return fmt.Errorf("the consumer's server has nothing at sequence %d yet", r.next)
	}
	return nil
}

// lossesEnd is the position before which the run's gaps are losses.
func (r *reader) lossesEnd(ctx context.Context, fetched run) (int64, error) {
	isFresh := r.next == r.readFrom && time.Now().Before(r.freshUntil)
	if isFresh || !fetched.hasGaps() || !r.feed.showsLosses(r.landmark()) {
		return 0, nil
	}
	return r.stream.deletedBefore(ctx, r.opened, r.claim.Partition, fetched)
}

// openFeed closes an earlier feed only afterwards, as a stream with interest retention drops what no consumer waits for.
func (r *reader) openFeed(ctx context.Context) error {
	info, err := r.checkStream(ctx)
	if err != nil {
		return err
	}

	p := r.assignment.Partition
	t := tempo{bytes: r.consumer.pullBytes, heartbeat: lagEvery, linger: filteredLinger}
	if p.Name == allSubjects {
		t.linger = plainLinger
	}
	var opened feed
	if info.keepsMessages() {
		opened, err = openEphemeral(ctx, r.stream, info, p, r.next, t)
	} else {
		opened, err = r.openDurable(ctx, r.stream, info, t)
	}
	if err != nil {
		return err
	}

	r.closeFeed()
	r.feed, r.opened = opened, info
	return r.countUnread(ctx)
}

// checkStream makes sure that the stream can be read on from the next position.
func (r *reader) checkStream(ctx context.Context) (streamInfo, error) {
	info, err := r.stream.info(ctx)
	if err != nil {
		return info, r.stream.explainAbsence(ctx, err)
	}
	r.topic.latest.Store(&info)
	if info.id() != r.claim.TopicID {
		return info, errMadeAnew
	}
	if err := r.topic.objectionTo(info); err != nil {
		return info, err
	}

	if err := r.stream.checkLog(ctx, info, r.next, r.landmark()); err != nil {
		return info, err
	}
	return info, r.stream.checkPassedOver(ctx, r.claim.Partition, r.next, r.landmark())
}

func (r *reader) closeFeed() {
	if r.feed != nil {
		r.feed.close()
		r.feed = nil
		r.behindSince = time.Time{}
	}
}

// idle waits for a moment, or until there may be room, and keeps the lag rising meanwhile.
func (r *reader) idle(ctx context.Context, changed <-chan struct{}) error {
	pace.WaitFor(ctx, changed, lagEvery)
	if r.progress.age() < lagEvery || ctx.Err() != nil {
		return nil
	}
	if r.feed == nil {
		return r.openFeed(ctx)
	}
	return r.countUnread(ctx)
}

func (r *reader) countUnread(ctx context.Context) error {
	unread, err := r.feed.unread(ctx, r.next)
	if err == nil {
		r.progress.noteRun(run{unread: unread})
	}
	return err
}

// awaitRoom reports whether there is room. There is none once ctx has ended.
func (r *reader) awaitRoom(ctx context.Context) bool {
	for ctx.Err() == nil {
		room, changed := r.receiver.Room(r.topic.Name)
		if room {
			return true
		}
		if err := r.idle(ctx, changed); err != nil {
			r.closeFeed() // the next step meets the error, if it lasts
		}
	}
	return false
}

func (r *reader) deliver(ctx context.Context, fetched run) {
	for !fetched.isEmpty() && r.awaitRoom(ctx) {
		chunk := fetched.takeChunk(chunks.Messages(r.receiver, &r.topic.Topic))
		chunk.Assignment = r.assignment
		r.receiver.Deliver(chunk)
	}
}

// askToLeave reports whether the receiver agrees to read on at another position. It returns without that only when ctx has ended.
func (r *reader) askToLeave(ctx context.Context, from, to source.Position) bool {
	for ctx.Err() == nil {
		if r.receiver.Lost(r.assignment, from, to) {
			return true
		}
		if pace.Wait(ctx, retryPause) {
			r.awaitRoom(ctx)
		}
	}
	return false
}

// agreeToReset stores a start that stands in for the group's position, so that the next owner does not ask again.
func (r *reader) agreeToReset(ctx context.Context) {
	if start := r.assignment.Start; r.askToLeave(ctx, source.Gone, start) {
		_ = r.topic.keeper.Write(ctx, "", []checkpoint.Mark{{Claim: r.claim, Position: start}}) // or else the first batch does
	}
}

// goBack deals with a cut. One in what was read and never confirmed needs nobody's consent.
func (r *reader) goBack(ctx context.Context, cut int64) {
	r.closeFeed()
	if cut >= r.next {
		r.forgetLandmark()
		r.receipts.forgetNewest()
		return
	}
	if r.askToLeave(ctx, source.Position(r.next), source.Position(cut)) {
		r.beginMove(move{position: source.Position(cut), isCut: true})
	}
}
