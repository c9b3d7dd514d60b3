package deliver

import (
	"context"

	"chsink/internal/batch"
	"chsink/internal/intent"
	"chsink/internal/transcode"
	"chsink/source"
)

// SendMissing tries once to store those rows of some messages that an audit has found missing,
// under the nonce's tokens. The options need no Log, Memory or Meter.
func SendMissing(ctx context.Context, options Options, messages []source.Message, keeps transcode.Keeps, nonce intent.Nonce) error {
	options.Log, options.Memory, options.Meter = unrecorded{}, Unaccounted{}, Unaccounted{}

	partition := messages[0].Partition
	a := NewAttempt(&batch.Batch{Spans: []*batch.Span{{
		Partition: partition, Track: batch.NewTrack(&source.Assignment{Partition: partition}),
		Chunks: []*source.Chunk{{Messages: messages, Release: func() {}}},
	}}})
	a.nonce = nonce
	a.keeps = keeps
	return NewSender(options).Try(ctx, a).Err
}

// unrecorded is the log of a batch whose rows are their own record.
type unrecorded struct{}

func (unrecorded) Record(context.Context, string, []source.Mark) error { return nil }
func (unrecorded) Confirm(context.Context, []source.Mark) error        { return nil }
