package pipeline

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"chsink/internal/flow"
	"chsink/source"
)

// receiver is a group's source.Receiver. It passes each call on to the worker of the topic,
// and keeps what the source reports.
//
// It is safe for concurrent use. mu is never held during a call to a worker.
type receiver struct {
	log *slog.Logger

	mu sync.Mutex
	// readers is replaced as a whole, so a caller may keep it.
	readers map[string]reader
	started bool
	// hasAssigned stands in for started with a source that never reports its start.
	hasAssigned bool
	// problems has what keeps each topic from being read. The empty topic is the whole source.
	problems map[string]error
}

// reader is who reads a topic, and how.
type reader struct {
	mapping *mapping
	worker  *flow.Worker
	topic   source.Topic
}

func newReceiver(log *slog.Logger) *receiver {
	return &receiver{log: log, problems: map[string]error{}}
}

func (r *receiver) readersByTopic() map[string]reader {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.readers
}

func (r *receiver) setReaders(readers map[string]reader) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.readers = readers
	maps.DeleteFunc(r.problems, func(topic string, _ error) bool { return topic != "" && readers[topic].worker == nil })
}

// workerOf is nil for a topic that has been released.
func (r *receiver) workerOf(topic string) *flow.Worker { return r.readersByTopic()[topic].worker }

func (r *receiver) byWorker(assignments []*source.Assignment) map[*flow.Worker][]*source.Assignment {
	shares := map[*flow.Worker][]*source.Assignment{}
	for _, a := range assignments {
		if worker := r.workerOf(a.Partition.Topic); worker != nil {
			shares[worker] = append(shares[worker], a)
		}
	}
	return shares
}

func (r *receiver) Assigned(a *source.Assignment) source.Position {
	r.mu.Lock()
	r.hasAssigned = true
	r.mu.Unlock()
	return r.workerOf(a.Partition.Topic).Assigned(a)
}

func (r *receiver) Room(topic string) (bool, <-chan struct{}) {
	if worker := r.workerOf(topic); worker != nil {
		return worker.Room()
	}
	return false, nil
}

func (r *receiver) ChunkMessages(topic string) int {
	if worker := r.workerOf(topic); worker != nil {
		return worker.ChunkMessages()
	}
	return 1
}

func (r *receiver) Deliver(c *source.Chunk) { r.workerOf(c.Assignment.Partition.Topic).Deliver(c) }

func (r *receiver) Lost(a *source.Assignment, from, to source.Position) bool {
	worker := r.workerOf(a.Partition.Topic)
	return worker != nil && worker.Lost(a, from, to)
}

func (r *receiver) Flush(ctx context.Context, assignments []*source.Assignment) {
	var flushes sync.WaitGroup
	for worker, own := range r.byWorker(assignments) {
		flushes.Go(func() {
			if err := worker.Flush(ctx, own); err != nil {
				worker.Log().Warn("giving up partitions with unconfirmed messages; their next owner reads those again", "error", err)
			}
		})
	}
	flushes.Wait()
}

func (r *receiver) Revoked(assignments []*source.Assignment) {
	for worker, own := range r.byWorker(assignments) {
		worker.Revoked(own)
	}
}

func (r *receiver) Report(topic string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		r.problems[topic] = err
		r.log.Warn("cannot read", "error", err)
		return
	}

	if topic == "" {
		r.started = true
	}
	if before := r.problems[topic]; before != nil {
		delete(r.problems, topic)
		r.log.Info("reading again", "after", before)
	}
}

// condition is what a source says about itself at one moment.
type condition struct {
	started, hasAssigned bool
	readers              map[string]reader
	// err keeps all topics from being read, and byWorker has the first problem among each worker's own.
	err      error
	byWorker map[*flow.Worker]error
}

func (r *receiver) condition() condition {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := condition{started: r.started, hasAssigned: r.hasAssigned, readers: r.readers, err: r.problems[""], byWorker: map[*flow.Worker]error{}}
	for _, topic := range slices.Sorted(maps.Keys(r.problems)) {
		if worker := r.readers[topic].worker; worker != nil && c.byWorker[worker] == nil {
			c.byWorker[worker] = r.problems[topic]
		}
	}
	return c
}
