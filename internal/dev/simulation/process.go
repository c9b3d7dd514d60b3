package simulation

import (
	"context"
	"errors"
	"log/slog"
	"runtime/pprof"
	"sync/atomic"
	"time"

	"chsink/internal/cluster"
	"chsink/internal/status"
	"chsink/internal/store"
	"chsink/source"
)

// Host is all that one simulated process has around it.
type Host struct {
	// Config returns the text of its configuration file, which may change.
	Config  func() []byte
	Driver  source.Driver
	Connect func(cluster.Options) store.Cluster
	// Jitter picks a duration up to most.
	Jitter func(most time.Duration) time.Duration
	// MemoryLimit replaces memory_limit, and may be far below what a configuration can set.
	MemoryLimit int
	Logger      *slog.Logger
}

// Instance is a real pipeline on a Host.
type Instance interface {
	Run(ctx context.Context) error
	Close()
	Status() status.Status
	// Counts sums those of all mappings.
	Counts() status.Counts
	// MemoryInUse is what its budget has lent.
	MemoryInUse() int
	Pause(ctx context.Context, mapping string) error
	Resume(mapping string) error
}

var errDead = errors.New("the process is dead")

// process is one life of an instance. The scheduler's goroutine owns it, except for the
// channels and atomic fields, through which the instance's goroutines reach it.
//
// An instance cannot really be killed or frozen. A dead one is cut off from the models and shut
// down unseen. A frozen one runs on until each of its goroutines waits for a model.
type process struct {
	name      string
	scheduler *scheduler
	sends     *sends
	instance  Instance
	config    atomic.Pointer[[]byte]

	stop context.CancelFunc
	dead chan struct{}
	// revoked is closed after dead, once the sources have given up their assignments. Until then a call
	// does not return, or a reload would replace the workers that have to hear of those.
	revoked chan struct{}
	// exited is closed when Run has returned runErr.
	exited chan struct{}
	runErr error

	stopping, frozen bool
	// postponed has the events that wait for the end of a freeze.
	postponed []func()
	// members has its sources that are running.
	members []*member
	// doubts is its count of possible duplicates, as last seen.
	doubts int64
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (p *process) isDead() bool { return isClosed(p.dead) }

// call blocks until the scheduler has answered.
func (p *process) call(ctx context.Context, c call, serve func() error) error {
	table, _ := pprof.Label(ctx, "table")
	sender, _ := pprof.Label(ctx, "sender")
	r := &request{
		call: c, process: p, key: p.name + " " + table + "/" + sender + " " + string(c.step) + " " + c.subject,
		ctx: ctx, serve: serve, answer: make(chan error, 1),
	}

	if c.step == stepSend {
		defer p.sends.begin(send{process: p, table: table, sender: sender, topic: c.rows[0].Topic})()
	}

	p.scheduler.submit(r)
	select {
	case err := <-r.answer:
		return err
	case <-ctx.Done():
		return errNoAnswer
	case <-p.revoked:
		return errDead
	}
}

// after has something happen inside the process: not while it is frozen, and never once it is dead.
func (p *process) after(delay time.Duration, run func()) {
	p.scheduler.after(delay, func() {
		switch {
		case p.isDead():
		case p.frozen:
			p.postponed = append(p.postponed, run)
		default:
			run()
		}
	})
}

// freeze is SIGSTOP.
func (p *process) freeze() {
	p.frozen = true
	for _, m := range p.members {
		m.fallSilent()
	}
}

// thaw is SIGCONT. The goroutines wake in any order.
func (p *process) thaw() {
	p.frozen = false
	for _, run := range p.postponed {
		p.after(p.scheduler.latency(), run)
	}
	p.postponed = nil
}

// kill is SIGKILL.
func (p *process) kill() {
	close(p.dead)
	for _, m := range p.members {
		m.fallSilent()
		m.revokeAll()
	}
	close(p.revoked)
	p.stop()
}
