package pipeline

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"chsink/internal/admin"
	"chsink/internal/inspect"
)

// replayGrace is how long a replay that is asked to stop may take to finish its batch.
const replayGrace = time.Minute

// The reasons for which a replay is stopped.
const (
	stoppedOnRequest  = "it was asked to stop"
	stoppedByReload   = "a reload has changed the mapping"
	stoppedByShutdown = "sink is shutting down"
)

func (c controls) StartReplay(order admin.ReplayOrder) (admin.Replay, error) {
	current := c.pipeline.supervisor.current()
	m, err := current.mapping(order.Mapping)
	if err != nil {
		return admin.Replay{}, err
	}
	order.Mapping = m.config.Name

	return c.pipeline.supervisor.replays.start(m, order, func(ctx context.Context, job *replayJob) error {
		log := m.log.With("dry_run", order.DryRun)
		log.Info("a replay of dead letters has begun")
		letters := m.forCommands(current.config)
		result, err := c.replay(ctx, job, m, letters)

		log = log.With("total", result.Total, "replayed", result.Replayed, "failed", result.Failed)
		if err != nil {
			log.Warn("the replay of dead letters has ended early; run it again to go on", "error", err)
			return err
		}
		log.Info("the replay of dead letters has ended")

		// The letters of one group say nothing of the reason for which the latest are refused.
		hasSucceeded := !order.DryRun && result.Replayed > 0 && result.Failed == 0
		if hasSucceeded && (order.Group == "" || hasNoLetters(ctx, letters)) {
			m.history.refusals.clear()
		}
		return nil
	})
}

// replay does the work of a job. It begins no batch under a configuration that a reload has replaced.
func (c controls) replay(ctx context.Context, job *replayJob, m *mapping, letters *inspect.Mapping) (inspect.Progress, error) {
	report := func(progress inspect.Progress) {
		if c.pipeline.supervisor.current().byName[m.config.Name] != m {
			job.stop(stoppedByReload)
		}
		job.betweenBatches(progress)
	}
	c.pipeline.wake(ctx)

	var selection inspect.Selection
	if job.order.Group != "" {
		kind, err := kindOfGroup(ctx, letters, job.order.Group)
		if err != nil {
			return inspect.Progress{}, err
		}
		selection.Kind = kind
		job.change(func(r *admin.Replay) { r.Kind = kind })
	}

	result, err := inspect.ReplayDeadLetters(ctx, []*inspect.Mapping{letters}, selection, job.order.DryRun, report)
	report(result)
	return result, err
}

func (c controls) LatestReplay() admin.Replay { return c.pipeline.supervisor.replays.latest() }

func (c controls) StopReplay() admin.Replay {
	if job := c.pipeline.supervisor.replays.job(); job != nil {
		job.stop(stoppedOnRequest)
	}
	return c.pipeline.supervisor.replays.latest()
}

// replays runs the replays of dead letters that are asked for over HTTP, one at a time, and
// remembers the latest. Its zero value is ready, and it is safe for concurrent use. mu comes before a job's lock.
type replays struct {
	mu     sync.Mutex
	last   *replayJob
	closed bool
}

// start runs work on a goroutine of its own.
func (r *replays) start(m *mapping, order admin.ReplayOrder, work func(context.Context, *replayJob) error) (admin.Replay, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return admin.Replay{}, errors.New(stoppedByShutdown)
	}
	if r.last != nil && r.last.state().Running {
		return admin.Replay{}, fmt.Errorf("a replay of mapping %s is under way; wait for its end, or stop it", r.last.order.Mapping)
	}

	ctx, cancel := context.WithCancel(context.Background())
	job := &replayJob{mapping: m, order: order, cancel: cancel, ended: make(chan struct{})}
	job.replay = admin.Replay{ReplayOrder: order, Running: true, Started: time.Now().UTC()}
	r.last = job
	go func() { job.end(work(ctx, job)) }()
	return job.state(), nil
}

// job is nil until the first replay.
func (r *replays) job() *replayJob {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.last
}

// latest is zero until the first replay.
func (r *replays) latest() admin.Replay {
	job := r.job()
	if job == nil {
		return admin.Replay{}
	}
	return job.state()
}

// handOver stops a replay whose mapping is not in the next setup. It calls release at once, or else
// when that replay has ended, whose batch still needs the old connections.
func (r *replays) handOver(next *setup, release func()) {
	job := r.job()
	if job == nil || next.byName[job.order.Mapping] == job.mapping {
		release()
		return
	}

	job.stop(stoppedByReload)
	job.mu.Lock()
	isRunning := job.replay.Running
	if isRunning {
		job.releases = append(job.releases, release)
	}
	job.mu.Unlock()

	if !isRunning {
		release()
	}
}

// drain refuses further replays, and returns when the one under way has ended. That one may
// finish its batch until patience ends.
func (r *replays) drain(patience context.Context) {
	r.mu.Lock()
	r.closed = true
	job := r.last
	r.mu.Unlock()
	if job == nil {
		return
	}

	job.stop(stoppedByShutdown)
	defer context.AfterFunc(patience, job.cancel)()
	<-job.ended
}

// close is drain without any patience.
func (r *replays) close() {
	spent, cancel := context.WithCancel(context.Background())
	cancel()
	r.drain(spent)
}

// replayJob is one replay. It stops between two batches where it can: a batch that is cut off
// stays marked, and on a table without a deduplication window the next replay may repeat its rows.
type replayJob struct {
	mapping *mapping
	order   admin.ReplayOrder
	cancel  context.CancelFunc
	ended   chan struct{}

	mu     sync.Mutex
	replay admin.Replay
	// cutOff is nil until the job is asked to stop.
	cutOff *time.Timer
	// releases close the connections of the setups that reloads have replaced under it.
	releases []func()
}

func (j *replayJob) state() admin.Replay {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.replay
}

func (j *replayJob) change(how func(*admin.Replay)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	how(&j.replay)
}

// stop has the job end after its batch, or after replayGrace at the latest. A dry run ends at once.
func (j *replayJob) stop(why string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.replay.Running || j.replay.Stopped != "" {
		return
	}

	j.replay.Stopped = why
	j.cutOff = time.AfterFunc(replayGrace, j.cancel)
	if j.order.DryRun {
		j.cancel()
	}
}

// betweenBatches notes the progress, and ends a job that has been asked to stop and has more to do.
func (j *replayJob) betweenBatches(progress inspect.Progress) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.replay.Total = progress.Total
	j.replay.Replayed = progress.Replayed
	j.replay.Failed = progress.Failed
	j.replay.Reasons = maps.Clone(progress.Reasons)

	if j.replay.Stopped != "" && progress.Replayed+progress.Failed < progress.Total {
		j.cancel()
	}
}

func (j *replayJob) end(err error) {
	defer close(j.ended)
	j.cancel()

	j.mu.Lock()
	if j.cutOff != nil {
		j.cutOff.Stop()
	}
	j.replay.Running = false
	if err != nil {
		j.replay.Error = err.Error()
	} else {
		j.replay.Stopped = "" // it was done before it could be stopped
	}
	releases := j.releases
	j.releases = nil
	j.mu.Unlock()

	for _, release := range releases {
		release()
	}
}
