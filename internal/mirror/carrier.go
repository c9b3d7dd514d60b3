package mirror

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"chsink/internal/decode"
	"chsink/internal/history"
	"chsink/internal/problem"
	"chsink/internal/store"
	"chsink/internal/transcode"
	"chsink/source"
	"chsink/writer"
)

const (
	// mostInquiries bounds how often one batch's past is gathered, as each can name further old keys.
	mostInquiries = 12
	// An insert that is younger than recentMove waits for the delete of its old key, at most mostPauses times.
	recentMove, movePause, mostPauses = time.Minute, time.Second, 5
)

// ErrTooLarge says that the values of a batch take more than its MostBytes.
var ErrTooLarge = errors.New("the large values that the batch lacks take too much memory")

var errAwaitsMove = errors.New("it comes from the row's old key, whose delete has not been met; replay this message once the lag is gone, and if it stays, take a new snapshot of the row")

// Carrier finds the large values that events lack because they have not changed. It is safe for concurrent use.
//
// A key's earlier value is in an earlier event of the batch, in a dead letter, or in the tables. inquiry.go gathers
// those, timeline.go chooses among them, and moves.go and past.go follow a value through a change of its key.
type Carrier struct {
	stream Stream
}

// NewCarrier returns nil unless the messages are change events.
func NewCarrier(stream Stream) *Carrier {
	if stream.Transcoder.Options().Debezium == nil {
		return nil
	}
	return &Carrier{stream: stream}
}

// Request is the questions of one batch, all of whose earlier batches have been written.
type Request struct {
	Plans     *transcode.Plans
	Questions []transcode.Question
	// Read visits all of the batch's messages.
	Read func(ctx context.Context, visit func(*source.Message) error) error
	// MostBytes bounds the earlier events and rows that are held, and also the values that the answers add to the rows.
	MostBytes int
	// IsTrial says that nothing may be written.
	IsTrial bool

	// oldKeys are those from which the questions' keys have come.
	oldKeys map[string]bool
}

// Answer answers every question. It also saves the values of the keys that the batch changes.
func (c *Carrier) Answer(ctx context.Context, request Request) (transcode.Answers, error) {
	request.oldKeys = map[string]bool{}
	for _, question := range request.Questions {
		if question.OtherKey != "" && question.Fields != nil {
			request.oldKeys[question.OtherKey] = true
		}
	}

	var aheadUntil int64
	pauses := 0
	for round := 1; ; round++ {
		q, err := c.inquire(ctx, &request, aheadUntil)
		if err != nil {
			return nil, err
		}
		outcome, err := c.answerFrom(ctx, q)
		if err != nil || outcome.waitsSince == 0 || round == mostInquiries {
			return outcome.answers, err
		}

		switch isRecent := time.Since(time.UnixMilli(outcome.waitsSince)) < recentMove; {
		case outcome.hasNewKeys:
		case c.stream.Replays:
			return outcome.answers, nil
		case aheadUntil == 0:
			aheadUntil = outcome.waitsSince
		case isRecent && pauses < mostPauses:
			pauses++
			if !pause(ctx, movePause) {
				return nil, ctx.Err()
			}
		default:
			return outcome.answers, nil
		}
	}
}

func (c *Carrier) inquire(ctx context.Context, request *Request, aheadUntil int64) (*inquiry, error) {
	histories, canAsk := c.stream.Store.(store.Histories)
	if !canAsk {
		return nil, errors.New("these servers cannot tell the earlier rows of a change stream")
	}
	decoder, err := request.Plans.NewDecoder()
	if err != nil {
		return nil, err
	}

	keys := map[string]bool{}
	for _, question := range request.Questions {
		keys[question.Key] = true
	}
	for key := range request.oldKeys {
		keys[key] = true
	}
	forgets := slices.ContainsFunc(request.Plans.Tables, func(plan *decode.Plan) bool { return plan.Table.Keys.Replaces() })

	q := &inquiry{past: newPast(keys, forgets), stream: &c.stream, histories: histories, request: request, decoder: decoder}
	err = q.gather(ctx, aheadUntil)
	if errors.Is(err, history.ErrTooMuch) && request.MostBytes < math.MaxInt {
		return nil, ErrTooLarge
	}
	return q, err
}

// outcome is what one inquiry has answered.
type outcome struct {
	answers transcode.Answers
	// waitsSince is the time of the latest message that awaits a move, or 0 if none does.
	waitsSince int64
	// hasNewKeys says that one awaits a key about which the inquiry has not asked.
	hasNewKeys bool
}

func (c *Carrier) answerFrom(ctx context.Context, q *inquiry) (outcome, error) {
	o := outcome{answers: transcode.Answers{}}
	var parcels []*decode.Letter
	added := 0
	for _, question := range q.request.Questions {
		event := q.events[question.Message]
		if event == nil {
			o.answers[question.Message] = &transcode.Answer{Failure: errors.New("the broker no longer has the batch")}
			continue
		}

		found := q.find(event, question.Fields)
		if saved := q.parcelFor(rerouting(event)); saved != nil {
			found = saved.open(question.Fields)
		}
		added += found.Size()
		if added > q.request.MostBytes {
			return o, ErrTooLarge
		}
		if question.Fields == nil {
			o.answers[question.Message] = answerToDelete(q, question)
			parcels = append(parcels, c.pack(q, event, moveOut(event), found)...)
			continue
		}
		if leavesItsTables(q.request.Plans, question, found) {
			parcels = append(parcels, c.pack(q, event, rerouting(event), found)...)
		}

		o.answers[question.Message] = answerOf(q, found)
		if found.awaits != nil && q.parcelsUnreadable == nil {
			o.waitsSince = max(o.waitsSince, event.Message.Timestamp, 1)
			o.hasNewKeys = o.hasNewKeys || !q.request.oldKeys[found.awaits.OldKey]
			q.request.oldKeys[found.awaits.OldKey] = true
		}
	}
	return o, c.save(ctx, q.request, parcels)
}

// answerToDelete keeps the row of an old key whose values cannot be saved, if its new key is known to lack some. A replay then mends both.
func answerToDelete(q *inquiry, deletion transcode.Question) *transcode.Answer {
	if q.request.oldKeys[deletion.Key] {
		return &transcode.Answer{Failure: q.unreadable}
	}
	return &transcode.Answer{}
}

func answerOf(q *inquiry, found *finding) *transcode.Answer {
	keepsHistory := func(plan *decode.Plan) bool { return !plan.Table.Missing && !plan.Table.Keys.Replaces() }
	switch {
	case errors.Is(found.failure, errSuperseded) && !slices.ContainsFunc(q.request.Plans.Tables, keepsHistory):
		return &transcode.Answer{IsSuperseded: true}
	case found.failure != nil:
		return &transcode.Answer{Failure: cmp.Or(q.unreadable, found.failure)}
	case found.awaits != nil:
		return &transcode.Answer{Failure: cmp.Or(q.parcelsUnreadable, errAwaitsMove)}
	}
	return &transcode.Answer{Earlier: found.Earlier}
}

// leavesItsTables reports whether an event has taken values from a row that it deletes, and may put them into another table.
func leavesItsTables(plans *transcode.Plans, question transcode.Question, found *finding) bool {
	for at, takes := range question.Takers {
		isOwn := func(v transcode.StoredValue) bool { return v.Table == plans.Tables[at].Table.Name.String() }
		if takes && slices.ContainsFunc(found.Stored, isOwn) {
			return false
		}
	}
	return len(plans.Tables) > 1 && len(found.Stored) > 0
}

// pack returns the letter that saves the values of a move, or none if it has one or they are not to be kept.
func (c *Carrier) pack(q *inquiry, event *transcode.Event, m move, found *finding) []*decode.Letter {
	if q.parcelFor(m) != nil || q.unreadable != nil && found.failure != nil || q.parcelsUnreadable != nil || errors.Is(found.failure, errSuperseded) {
		return nil
	}
	if len(found.Donors) > 0 && len(c.stream.Transcoder.Options().Exclude) > 0 {
		return nil // those have the excluded fields
	}

	text, _ := json.Marshal(parcelOf(m, found)) // it has only texts and bytes
	letter := &decode.Letter{Message: event.Message, Table: c.stream.Transcoder.Own().String(), Reason: "the values of a row that has moved"}
	letter.Key, letter.Value, letter.Headers = []byte(m.OldKey), text, nil
	return []*decode.Letter{letter}
}

// save goes on without a grant for the parcels. An insert that needs one then becomes a dead letter that says so.
func (c *Carrier) save(ctx context.Context, request *Request, parcels []*decode.Letter) error {
	if request.IsTrial {
		return nil
	}
	err := c.stream.DeadLetters.Moves().Keep(ctx, parcels)
	if problem.ClassOf(err) == writer.Access {
		c.stream.Log.Warn("the large values of a key that has changed cannot be saved for its new key", "error", err)
		return nil
	}
	if err != nil {
		return fmt.Errorf("saving the values of changed keys: %w", err)
	}
	return nil
}
