package deliver

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"

	"chsink/internal/batch"
	"chsink/internal/mirror"
	"chsink/internal/transcode"
	"chsink/source"
)

// replayAnswerBytes is the memory for the earlier values of a batch that has no limits of its own.
const replayAnswerBytes = 64 << 20

var errLeftForLater = errors.New("the earlier values of its batch take too much memory; replay this message")

// answers has what the events of a batch have been told of their keys' earlier values. It lasts as long as the batch's rows.
type answers struct {
	all transcode.Answers
	// under are the plans for which they hold, and bytes is their memory.
	under *transcode.Plans
	bytes int
}

// newDecoder returns a decoder that gives the batch's messages the rows that they have had so far.
func (a *Attempt) newDecoder(plans *transcode.Plans) (*transcode.Decoder, error) {
	if a.answers.under != plans {
		a.answers = answers{under: plans}
	}
	decoder, err := plans.NewDecoder()
	if err != nil {
		return nil, err
	}

	decoder.Expect(a.answers.all)
	if a.keeps != nil {
		decoder.KeepOnly(a.keeps)
	}
	return decoder, nil
}

// carry answers the questions of a batch's events and builds it again. It reports whether there were any.
// The error is mirror.ErrTooLarge only for a batch that can be split.
func (b builder) carry(ctx context.Context, a *Attempt, isTrial bool) (hadQuestions bool, err error) {
	plans := a.batch.Plans
	request := mirror.Request{Plans: plans, Read: b.messagesOf(a.batch), MostBytes: cmp.Or(b.options.Limits.Bytes, replayAnswerBytes), IsTrial: isTrial}
	for _, content := range a.batch.Contents() {
		request.Questions = append(request.Questions, content.Questions...)
	}
	if len(request.Questions) == 0 {
		return false, nil
	}

	// One that has been sent must come out the same. It has fitted the limit of its first sender.
	maySplit := b.options.Rereader != nil
	if a.staysWhole || maySplit && a.phase != unsent || a.batch.Tally().Messages == 1 {
		request.MostBytes = math.MaxInt
	}

	all := transcode.Answers{}
	told, err := b.options.Carrier.Answer(ctx, request)
	for errors.Is(err, mirror.ErrTooLarge) && !maySplit {
		half := len(request.Questions) / 2
		if half == 0 {
			request.MostBytes = math.MaxInt
			half = 1
		}
		for _, question := range request.Questions[half:] {
			all[question.Message] = &transcode.Answer{Failure: errLeftForLater}
		}
		request.Questions = request.Questions[:half]
		told, err = b.options.Carrier.Answer(ctx, request)
	}
	if err != nil {
		return true, err
	}

	maps.Copy(all, told)
	if a.answers.under == plans {
		maps.Copy(all, a.answers.all)
	}
	a.answers = answers{all: all, under: plans}
	for _, answer := range all {
		a.answers.bytes += answer.Size()
	}
	return true, b.rebuild(ctx, a, plans)
}

func (b builder) messagesOf(whole *batch.Batch) func(context.Context, func(*source.Message) error) error {
	return func(ctx context.Context, visit func(*source.Message) error) error {
		each := func(chunk *source.Chunk) error {
			for i := range chunk.Messages {
				if err := visit(&chunk.Messages[i]); err != nil {
					return err
				}
			}
			return nil
		}
		for _, span := range whole.Spans {
			if _, err := reader(b).read(ctx, span, each); err != nil {
				return err
			}
		}
		return nil
	}
}

// halve answers a batch whose earlier values do not fit. One that cannot be split gets them whatever they take.
func (m mender) halve(a *Attempt) Outcome {
	if parts, ok := m.split(a, a.batch.Middle); ok {
		return Outcome{Kind: Split, parts: parts}
	}
	a.staysWhole = true
	return Outcome{Kind: mended}
}
