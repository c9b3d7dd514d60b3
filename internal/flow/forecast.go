package flow

import (
	"sync"

	"chsink/internal/transcode"
	"chsink/source"
)

// forecast says how much memory a worker's chunks will take once they are decoded, by what the
// latest one has become under the same plans.
//
// It is safe for concurrent use, and takes no other lock.
type forecast struct {
	mu    sync.Mutex
	plans *transcode.Plans
	yield transcode.Yield
}

func (f *forecast) under(plans *transcode.Plans) transcode.Yield {
	f.mu.Lock()
	defer f.mu.Unlock()
	if plans != f.plans {
		return transcode.Yield{}
	}
	return f.yield
}

// note takes what a chunk has become under some plans. One that has given no row is only better than nothing.
func (f *forecast) note(plans *transcode.Plans, chunk *source.Chunk, content *transcode.Content) {
	f.mu.Lock()
	defer f.mu.Unlock()
	tellsNothing := content.Plans == nil && !content.HasOutgrown()
	if tellsNothing || content.Tally.Rows == 0 && plans == f.plans && f.yield.IsKnown() {
		return
	}
	f.plans = plans
	f.yield = transcode.YieldOf(content, chunk.Size)
}

// charge is the most memory that a chunk takes until it has been decoded. The rows of a large
// one count twice, as they are in a decoder's buffers and in a block at once.
func (f *forecast) charge(plans *transcode.Plans, chunk *source.Chunk) int {
	if plans == nil {
		return chunk.Size
	}

	rows := f.under(plans).Expect(plans, len(chunk.Messages), chunk.Size)
	if max(rows, chunk.Size) >= transcode.LargeBuffer {
		rows = 2 * max(rows, chunk.Size)
	}
	return chunk.Size + rows
}
