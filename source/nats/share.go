package nats

import (
	"context"
	"fmt"
	"sync"
	"time"

	"chsink/internal/checkpoint"
	"chsink/source"
	"chsink/source/internal/problems"
)

// flushLimit bounds the wait for a share's rows.
const flushLimit = 45 * time.Second

// share is one assignment of a filter. Its goroutine makes the receiver's calls for it, after Assigned.
// Every change of its position by other means than reading ends it, and its group then takes the filter anew.
type share struct {
	consumer   *consumer
	topic      *topic
	claim      *checkpoint.Claim
	assignment *source.Assignment
	// readFrom is the assignment's start, or the end of the batch that the receiver replays.
	readFrom int64
	// freshUntil is zero unless the filter is new, and starts at whatever is the oldest message until then.
	freshUntil time.Time
	progress   *progress
	receipts   *receipts

	// reading ends with stop or with the claim, and done is closed once the assignment has been revoked.
	reading context.Context
	stop    context.CancelFunc
	done    chan struct{}

	mu        sync.Mutex
	batchOpen bool
	// last is the filter's last message before readTo, or one behind it that an earlier assignment has read.
	last   landmark
	readTo int64
	// moveTo, unless nil, is stored once the share is flushed. moveErr is the outcome.
	moveTo  *move
	moveErr error
}

// move is another position to read on from.
type move struct {
	position source.Position
	// isCut says that the log ends there. Nobody has asked to pass over the messages before it.
	isCut bool
}

// assign announces a claim to the receiver.
func (c *consumer) assign(ctx context.Context, t *topic, claim *checkpoint.Claim) *share {
	a := &source.Assignment{
		Partition: &source.Partition{Topic: t.Name, TopicID: claim.TopicID, Name: claim.Partition},
		Start:     claim.Position, Intent: claim.Intent, Reset: claim.Reset,
	}
	s := &share{
		consumer: c, topic: t, claim: claim, assignment: a, done: make(chan struct{}),
		progress: &progress{confirmed: int64(a.Start)}, receipts: newReceipts(int64(a.Start), landmarkOf(claim.Note)),
		batchOpen: a.Intent != "", last: landmarkOf(claim.Note), readTo: int64(a.Start),
	}
	s.reading, s.stop = checkpoint.WhileHeld(ctx, claim)

	// A replay may record its intent before Assigned returns.
	c.mu.Lock()
	c.shares[a] = s
	c.mu.Unlock()
	s.readFrom = int64(c.receiver.Assigned(a))

	s.progress.noteReplay(s.readFrom)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readTo = s.readFrom
	s.batchOpen = s.batchOpen && s.readFrom > int64(a.Start)
	return s
}

// serve reads, unless the share is only there to replay a batch, and then ends the assignment.
func (s *share) serve(reads bool) {
	defer close(s.done)
	c, assignments := s.consumer, []*source.Assignment{s.assignment}
	if reads {
		s.read(s.reading)
	}
	<-s.reading.Done()
	c.board.Set(s.topic.Name, s.claim.Partition, nil)
	defer s.reportAcknowledgements(nil)

	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.reading), flushLimit)
	defer cancel()
	if !s.claim.HasEnded() {
		held, cancel := checkpoint.WhileHeld(ctx, s.claim)
		defer cancel()
		c.receiver.Flush(held, assignments)
	}
	s.end(ctx)

	c.mu.Lock()
	delete(c.shares, s.assignment)
	c.awaited[s.topic.Name] = "the next owner of " + s.claim.Partition
	c.mu.Unlock()
	c.receiver.Revoked(assignments)
}

func (s *share) isOver() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

// beginMove ends the reading, so that the move is stored.
func (s *share) beginMove(to move) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.moveTo = &to
	s.moveErr = source.ErrRevoked // until it is stored
	s.stop()
}

// end stores the move, if there is one, and ends the claim before any batch can undo that.
func (s *share) end(ctx context.Context) {
	s.topic.storing.Lock()
	defer s.topic.storing.Unlock()
	defer s.claim.End()

	s.mu.Lock()
	to, batchOpen := s.moveTo, s.batchOpen
	s.mu.Unlock()
	if to == nil {
		return
	}

	var err error
	switch {
	case to.isCut && s.progress.lag(s.assignment).Confirmed < to.position:
		// The flush has failed. The next assignment reads those messages again.
	case batchOpen && !to.isCut:
		err = problems.OpenBatch(s.String())
	default:
		err = s.topic.keeper.Write(ctx, "", []checkpoint.Mark{{Claim: s.claim, Position: to.position}})
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.moveErr = err
}

func (s *share) String() string {
	return fmt.Sprintf("filter %s of stream %s", s.claim.Partition, s.topic.Name)
}

func (s *share) landmark() landmark {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last
}

func (s *share) forgetLandmark() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = landmark{}
}

// noteRun comes before the run is delivered.
func (s *share) noteRun(fetched run) {
	s.progress.noteRun(fetched)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readTo = fetched.end
	if len(fetched.messages) > 0 {
		s.last = fetched.last
	}
}

// markAt gives a position its landmark. One that has not been read to, as a backfill confirms it, has none.
func (s *share) markAt(position source.Position) checkpoint.Mark {
	s.mu.Lock()
	defer s.mu.Unlock()
	if int64(position) > s.readTo {
		return checkpoint.Mark{Claim: s.claim, Position: position}
	}
	return checkpoint.Mark{Claim: s.claim, Position: position, Note: s.last.note()}
}

func (s *share) reportAcknowledgements(err error) {
	if err != nil {
		err = fmt.Errorf("acknowledging the messages of %v: %w", s, err)
	}
	s.consumer.board.Set(s.topic.Name, "the acknowledgements of "+s.claim.Partition, err)
}
