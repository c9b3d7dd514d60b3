package deliver

import (
	"context"

	"chsink/internal/batch"
	"chsink/internal/schema"
	"chsink/internal/transcode"
	"chsink/source"
)

// mostOverPace is how many times its pace a batch may have, if it cannot be cut without reading it again.
const mostOverPace = 2

// fitToPace cuts a batch that is still free to change down to what its destinations take in good time.
func (b builder) fitToPace(ctx context.Context, a *Attempt, version *schema.Version) error {
	if b.options.Pace == nil || a.phase != unsent {
		return nil
	}

	share := b.cutToPace(a, version)
	if share <= mostOverPace || a.batch.Tally().Messages == 1 || b.options.Rereader == nil {
		return nil
	}

	// The one content that is always kept is far too much by itself.
	span := a.batch.Spans[0]
	if err := b.decodeInRuns(ctx, a, span, max(int(float64(span.Tally.Messages)/share), 1)); err != nil {
		return err
	}
	b.cutToPace(a, version)
	return nil
}

// cutToPace cuts between contents. It returns the largest share of a destination's pace that the first of them takes.
func (b builder) cutToPace(a *Attempt, version *schema.Version) (firstShare float64) {
	rows, limits := make([]int, len(version.Destinations)), make([]int, len(version.Destinations))
	for i := range limits {
		limits[i] = b.options.Pace.rowsFor(i)
	}

	isFirst := true
	a.postpone(a.batch.KeepWhile(func(content *transcode.Content) bool {
		var share float64
		for i, d := range version.Destinations {
			rows[i] += content.Blocks(d.TableIndex)[d.ShardIndex].Rows
			share = max(share, float64(rows[i])/float64(limits[i]))
		}
		if isFirst {
			firstShare = share
			isFirst = false
		}
		return share <= 1
	}))
	return firstShare
}

// decodeInRuns gives a span the same rows in contents of so many messages. It leaves the span as
// it is if the broker no longer has them all.
func (b builder) decodeInRuns(ctx context.Context, a *Attempt, span *batch.Span, length int) error {
	decoder, err := a.newDecoder(a.batch.Plans)
	if err != nil {
		return err
	}

	finer := batch.NewSpan(span.Partition, span.Start, span.End)
	_, err = reader(b).read(ctx, finer, func(chunk *source.Chunk) error {
		for run, end := range runsOf(chunk, func() int { return length }) {
			content, err := decoder.Decode(ctx, run, a.refusalOf)
			if err != nil {
				return err
			}
			finer.Append(content, end)
		}
		return nil
	})

	finer.Recount()
	if err != nil || finer.Tally.Messages != span.Tally.Messages {
		return err
	}
	span.Contents, span.Ends, span.Tally = finer.Contents, finer.Ends, finer.Tally
	a.lettersStored = false
	a.settle(b.options.Memory)
	return nil
}
