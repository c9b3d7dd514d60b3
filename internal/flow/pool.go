package flow

import (
	"sync"

	"chsink/internal/transcode"
	"chsink/source"
)

// leastQueue keeps the pool busy while a source waits for its next fetch.
const leastQueue = 16

// Pool is the bounded set of goroutines that decode chunks, for all mappings. They never wait
// for a server.
type Pool struct {
	size       int
	budget     *Budget
	decoders   idleDecoders
	jobs       chan job
	goroutines sync.WaitGroup
}

// job is one chunk to decode.
type job struct {
	// plans is nil if the tables have not been read yet.
	plans *transcode.Plans
	chunk *source.Chunk
	// charge is what the chunk has taken from the budget.
	charge int
	done   func(transcode.Content)
}

// NewPool returns a pool of so many goroutines, which Start starts.
func NewPool(size int, budget *Budget) *Pool {
	return &Pool{size: size, budget: budget, decoders: idleDecoders{maxBytes: budget.forDecoders}, jobs: make(chan job, max(2*size, leastQueue))}
}

// Start starts the goroutines.
func (p *Pool) Start() {
	for range p.size {
		p.goroutines.Go(p.serve)
	}
}

// Stop waits for the jobs that are queued. No worker may deliver another.
func (p *Pool) Stop() {
	close(p.jobs)
	p.goroutines.Wait()
}

func (p *Pool) serve() {
	for j := range p.jobs {
		j.done(p.decode(j))
	}
}

// decode may leave a chunk to its sender, which builds the batch again when there is room, and
// reports the error if there can be no decoder. The budget is overdrawn here when the chunks before
// this one have become far larger than was foreseen. One that does so itself is left too.
func (p *Pool) decode(j job) transcode.Content {
	if j.plans == nil || p.budget.isOverdrawnBeside(j.charge) {
		return transcode.Undecoded(j.chunk.Messages)
	}
	decoder := p.decoders.take(j.plans)
	if decoder == nil {
		return transcode.Undecoded(j.chunk.Messages)
	}

	content := decoder.DecodeWithin(max(j.charge, transcode.LeastRoom), j.chunk.Messages)
	if j.chunk.Size < transcode.LargeBuffer {
		p.decoders.keep(decoder)
	}
	return content
}
