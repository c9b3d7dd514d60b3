package simulation

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"chsink/internal/cluster"
	"chsink/internal/status"
	"chsink/internal/store"
	"chsink/source"
)

// fleet runs the instances, as an operator and an orchestrator would. The scheduler's goroutine owns it.
type fleet struct {
	world    *world
	start    func(Host) (Instance, error)
	settings settings

	// slots has the living process of each instance, or nil while it is down.
	slots []*process
	// all has every process that there has been.
	all []*process
	// counts sums those of the processes that have ended, as they were at their end.
	counts status.Counts
	// chunks counts those that no pipeline has released.
	chunks atomic.Int64
	// closed ends the restarts.
	closed bool
}

// launch starts a process in a slot that is empty.
func (f *fleet) launch(slot int) {
	if f.closed || f.slots[slot] != nil {
		return
	}
	s := f.world.scheduler
	p := &process{sends: &f.world.sends, name: fmt.Sprintf("p%d", len(f.all)), scheduler: s, dead: make(chan struct{}), revoked: make(chan struct{}), exited: make(chan struct{})}
	f.slots[slot] = p
	f.reconfigure(slot)

	var err error
	if p.instance, err = f.start(f.hostOf(p)); err != nil {
		panic(fmt.Sprintf("the configuration is refused: %v\n%s", err, *p.config.Load()))
	}
	f.all = append(f.all, p)
	s.note(p.name, "is launched")

	var ctx context.Context
	ctx, p.stop = context.WithCancel(context.Background())
	go func() {
		defer close(p.exited)
		defer p.instance.Close()
		p.runErr = p.instance.Run(ctx)
	}()
}

func (f *fleet) hostOf(p *process) Host {
	w := f.world
	logger := slog.New(slog.DiscardHandler)
	if trace := w.scheduler.trace; trace != nil {
		logger = slog.New(slog.NewTextHandler(trace, nil)).With("process", p.name)
	}

	// Goroutines ask for jitter in any order, so the answer depends on the time alone.
	seed := w.scheduler.random.Uint64()
	jitter := func(most time.Duration) time.Duration {
		return time.Duration(rand.NewPCG(seed, uint64(time.Now().UnixNano())).Uint64() % uint64(most+1))
	}

	open := func(c source.Config) (source.Source, error) {
		m := &member{scheduler: w.scheduler, broker: w.broker, process: p, chunks: &f.chunks, topics: c.Topics, noRoom: map[string]<-chan struct{}{}}
		m.name = strings.Join(m.topicNames(), ",")
		m.client = w.clientOf(m)

		switch s := (modelSource{m}); {
		case w.scenario.keepsChunks:
			return struct{ source.Source }{s}, nil
		case w.scenario.broker != Kafka:
			return struct {
				source.Source
				source.Recorder
			}{s, s}, nil
		default:
			return s, nil
		}
	}
	return Host{
		Config: func() []byte { return *p.config.Load() }, Driver: source.Driver{Type: "model", Open: open},
		Connect: func(options cluster.Options) store.Cluster { return w.model.connect(options, p) },
		Jitter:  jitter, MemoryLimit: w.scenario.memoryLimit, Logger: logger,
	}
}

// reconfigure writes the latest configuration for the process in a slot.
func (f *fleet) reconfigure(slot int) {
	if p := f.slots[slot]; p != nil {
		text := f.world.scenario.configuration(f.settings)
		p.config.Store(&text)
	}
}

// members lists the running sources of the living processes.
func (f *fleet) members() (members []*member) {
	for _, p := range f.slots {
		if p != nil {
			members = append(members, p.members...)
		}
	}
	return members
}

// anyRunning returns nil if every process is down, frozen or stopping.
func (f *fleet) anyRunning() *process {
	p := pick(f.world.scheduler, f.slots...)
	if p == nil || p.frozen || p.stopping {
		return nil
	}
	return p
}

func (f *fleet) kill(p *process) {
	if !p.isDead() {
		f.world.scheduler.note(p.name, "is killed")
		f.remove(p)
	}
}

// remove takes a process's last counts, cuts it off, and has another started in its place.
func (f *fleet) remove(p *process) {
	f.counts.Add(p.instance.Counts())
	p.kill()

	slot := slices.Index(f.slots, p)
	f.slots[slot] = nil
	f.world.undoAfter(f.world.downtime(), func() { f.launch(slot) })
}

func (f *fleet) freeze(p *process) {
	if !p.frozen {
		f.world.scheduler.note(p.name, "is frozen")
		p.freeze()
		f.world.undoAfter(f.world.downtime(), p.thaw)
	}
}

// terminate is SIGTERM.
func (f *fleet) terminate(p *process) {
	f.world.scheduler.note(p.name, "is told to stop")
	p.stopping = true
	p.stop()
}

// noticeExits replaces the processes that have ended by themselves.
func (f *fleet) noticeExits() {
	for _, p := range f.slots {
		if p == nil || !isClosed(p.exited) {
			continue
		}
		f.world.scheduler.note(p.name, "has exited", outcomeOf(p.runErr))
		if p.runErr != nil {
			f.world.answerRefusal(p.runErr)
		}
		f.remove(p)
	}
}

// pause is sink pause. The operator's next round ends it.
func (f *fleet) pause(p *process) {
	mapping := pick(f.world.scheduler, f.world.scenario.mappings()...)
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		_ = p.instance.Pause(ctx, mapping) // the mapping exists
	}()
}

// attend does what the status of each mapping asks of an operator.
func (f *fleet) attend() {
	for _, p := range f.slots {
		if p == nil || p.frozen {
			continue
		}
		for _, m := range p.instance.Status().Mappings {
			switch {
			case m.State == status.Paused || m.PausedByCommand:
				p.after(0, func() {
					f.world.scheduler.note(p.name, "is resumed from:", string(m.Cause))
					_ = p.instance.Resume(m.Name) // if that does not help, progress fails to resume
				})
			case m.Cause == status.CauseGuarantee:
				f.world.answerRefusal(errors.New(m.Reason))
			}
		}
	}
}

// describe says what each mapping is doing.
func (f *fleet) describe() (text string) {
	for _, p := range f.slots {
		if p == nil {
			continue
		}
		for _, m := range p.instance.Status().Mappings {
			text += fmt.Sprintf("\n%s: mapping %s is %s with a lag of %d: %s", p.name, m.Name, m.State, m.LagMessages, m.Reason)
		}
	}
	return text
}
