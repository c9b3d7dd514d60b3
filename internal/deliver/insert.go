package deliver

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"chsink/internal/cluster"
	"chsink/internal/column"
	"chsink/internal/problem"
	"chsink/internal/schema"
	"chsink/internal/transcode"
	"chsink/writer"
)

// insert is one destination's part in one call of storeRows. One goroutine has it at a time.
type insert struct {
	destination *schema.Destination
	delivery    *delivery
	guard       *writer.Guard

	// rows are all of the batch's rows for the destination, and token is the batch's own.
	rows          []column.Block
	token         string
	maxPartitions int
	// isFar has the opening take one round trip instead of two.
	isFar bool

	// resend is nil if nobody can have sent the rows before.
	resend *resend
	// blocks and tokenSuffix are what to send next. Unless a repair or a repeat is under
	// way, they are the rows and no suffix.
	blocks      []column.Block
	tokenSuffix string

	// uploaded, unless nil, is called when the rows have left for the server.
	uploaded func()

	opened   cluster.OpenInsert
	openedAt time.Time
	// err ends the insert's part in this call.
	err error
}

func (in *insert) open(ctx context.Context) error {
	request := in.destination.Insert
	request.Blocks = in.blocks
	request.Token = in.token + in.tokenSuffix
	request.MaxPartitions = in.maxPartitions
	request.Overlap = in.isFar
	request.Uploaded = in.uploaded

	var err error
	in.openedAt = time.Now()
	in.opened, err = in.destination.Shard.Open(ctx, request)
	return err
}

// asSent describes the insert while it is open.
func (in *insert) asSent() sentInsert {
	return sentInsert{server: in.opened.Server(), rows: transcode.CountRows(in.blocks)}
}

// inserts are handled side by side.
type inserts []*insert

// pending lists those that have neither failed nor been stored.
func (all inserts) pending() inserts {
	return slices.DeleteFunc(slices.Clone(all), func(in *insert) bool { return in.err != nil || in.delivery.state == stored })
}

// each runs a step for all of them side by side, and keeps each one's error.
func (all inserts) each(step func(*insert) error) {
	if len(all) == 1 {
		all[0].err = step(all[0])
		return
	}
	var steps sync.WaitGroup
	for _, in := range all {
		steps.Go(func() { in.err = step(in) })
	}
	steps.Wait()
}

// whenUploaded has done called once all have sent their rows off, which they then no longer have.
func (all inserts) whenUploaded(done func()) {
	var uploaded atomic.Int32
	for _, in := range all {
		in.uploaded = func() {
			clear(in.blocks)
			if int(uploaded.Add(1)) == len(all) {
				done()
			}
		}
	}
}

// abandon ends inserts that are open, without rows.
func (all inserts) abandon(ctx context.Context) {
	all.each(func(in *insert) error {
		in.opened.Abandon(ctx)
		return nil
	})
}

func (all inserts) fail(err error) {
	for _, in := range all {
		in.err = err
	}
}

// latestTime is the time of the open insert whose server's clock is furthest ahead.
func (all inserts) latestTime() time.Time {
	latest := slices.MaxFunc(all, func(a, b *insert) int { return a.opened.Time().Compare(b.opened.Time()) })
	return latest.opened.Time()
}

// metChangedTable reports whether a server has a table that is not as the plans have it.
func (all inserts) metChangedTable() bool {
	return slices.ContainsFunc(all, func(in *insert) bool { return problem.ClassOf(in.err) == writer.Schema })
}

// mostTellingFailure returns nil if none has failed.
func (all inserts) mostTellingFailure() *insert {
	errs := make([]error, len(all))
	for i, in := range all {
		errs[i] = in.err
	}
	if at := problem.MostTelling(errs); at >= 0 {
		return all[at]
	}
	return nil
}
