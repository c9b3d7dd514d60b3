// Package simulation runs real pipelines against a model of the broker and a model of ClickHouse,
// under a seeded schedule of faults. It needs a bubble of package synctest, whose clock lets hours
// pass in a moment. The same seed gives the same run.
package simulation

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"chsink/internal/status"
)

const (
	// faultsPerRun keeps the trace of a failure short enough to read.
	faultsPerRun = 100
	// longestRun ends a run whose faults find nothing to strike.
	longestRun = 5 * time.Minute
	// recoveryLimit is how long the pipelines may take to confirm everything once the faults have stopped.
	recoveryLimit = 5 * time.Minute
	// operatorEvery is how often someone looks at the status.
	operatorEvery = 4 * time.Second
	// mostTraps bounds the aimed faults that wait for one step.
	mostTraps = 2
)

// Result sums up one run.
type Result struct {
	Broker Broker
	// Struck counts the faults by their names.
	Struck   map[string]int
	Messages int
	// SideBySide counts the inserts that began while another batch of their topic was being sent.
	SideBySide int
	// Counts sums those of all processes.
	Counts status.Counts
	// Digest is a hash of every event, with its time.
	Digest uint64
}

// world is one run. The scheduler's goroutine owns it.
type world struct {
	scheduler *scheduler
	scenario  scenario
	network   *network
	broker    *broker
	// bucket is used only on NATS, and logs only on RocketMQ.
	bucket *bucket
	logs   []*commitLog
	model  *ClickHouse
	fleet  *fleet
	ledger *ledger
	sends  sends

	// faults are the kinds of this run. With few kinds at once, the rare combinations get their chance.
	faults []fault
	result Result
	// calm says that the faults have stopped, and undos has what would end those that last.
	calm  bool
	undos []func()

	isAltering, wasWidened, mayRepeat bool
	failures                          []error
}

// Run simulates the scenario of one seed on a kind of broker, and returns an error if the invariant does not hold:
// every message ends as its rows or a dead letter, once, unless a counter says otherwise, and
// when the faults stop, progress resumes. The trace, unless nil, gets every event and log line.
func Run(seed uint64, kind Broker, start func(Host) (Instance, error), trace io.Writer) (Result, error) {
	w := newWorld(newScheduler(seed, trace), kind, start)
	w.inflictFaults()
	w.recover()
	w.shutDown()
	w.check()

	w.result.Messages = len(w.ledger.messages)
	w.result.SideBySide = w.sends.sideBySide
	w.result.Counts = w.fleet.counts
	w.result.Digest = w.scheduler.digest.Sum64()
	if len(w.failures) > 0 {
		return w.result, fmt.Errorf("%w\nscenario: %+v\nfaults: %v", errors.Join(w.failures...), w.scenario, w.result.Struck)
	}
	return w.result, nil
}

func newWorld(s *scheduler, kind Broker, start func(Host) (Instance, error)) *world {
	sc := drawScenario(s, kind)
	w := &world{
		scheduler: s, scenario: sc, network: &network{scheduler: s}, model: NewClickHouse(sc.shards, sc.replicas),
		ledger: &ledger{shape: sc.shape, doubted: map[uint64]bool{}}, result: Result{Broker: kind, Struck: map[string]int{}},
	}
	w.fleet = &fleet{world: w, start: start, settings: drawSettings(s), slots: make([]*process, sc.instances)}
	s.admit, s.atRest = w.admit, w.atRest

	w.broker = &broker{maxRanges: sc.maxRanges, onHalfIntent: w.ledger.doubtIntent, halfIntents: map[string]bool{}}
	for _, topic := range sc.topics() {
		w.broker.createTopic(topic, sc.partitions)
	}
	switch kind {
	case NATS:
		w.bucket = newBucket(s, sc.topics())
	case RocketMQ:
		w.logs = newCommitLogs(s, w.broker.partitions)
	}

	withoutView := sc.table
	withoutView.HasView = false
	w.model.CreateTable(topicA, sc.table)
	w.model.CreateTable(topicB, withoutView)
	w.model.CreateTable(routedTable, withoutView)
	most := pick(s, time.Millisecond, 10*time.Second, time.Hour)
	for _, server := range w.model.servers {
		server.skew = s.between(-most, most)
	}

	share := pick(s, 2, 3, 5)
	for len(w.faults) < 3 {
		w.faults = slices.DeleteFunc(faults(kind), func(fault) bool { return !s.oneIn(share) })
	}
	return w
}

func (w *world) clientOf(m *member) brokerClient {
	switch w.scenario.broker {
	case NATS:
		return &natsClient{keepers: newKeepers(m), bucket: w.bucket}
	case RocketMQ:
		return &rocketClient{keepers: newKeepers(m), logs: w.logs, usurped: map[*partition]bool{}}
	default:
		return kafkaClient{m}
	}
}

// admit notes which rows their sender has just counted as possible duplicates, and sends the requests off.
func (w *world) admit(twins []*request) {
	if r := twins[0]; r.step == stepSend && r.process.instance.Counts().PossibleDuplicates-r.process.doubts >= int64(len(r.rows)) {
		for _, row := range r.rows {
			w.ledger.doubted[row.ID] = true
		}
		w.scheduler.after(0, func() { r.process.doubts = r.process.instance.Counts().PossibleDuplicates })
	}
	w.network.carry(twins)
}

func (w *world) atRest() {
	w.fleet.noticeExits()
	for _, p := range w.fleet.slots {
		if p == nil {
			continue
		}
		for _, m := range p.members {
			m.noticeRoom()
		}
	}
}

// every repeats something at random times, for as long as it returns true.
func (w *world) every(mean time.Duration, run func() bool) {
	w.scheduler.after(w.scheduler.between(0, 2*mean), func() {
		if run() {
			w.every(mean, run)
		}
	})
}

// undoAfter has a lasting fault end after a while, or as soon as the faults stop.
func (w *world) undoAfter(delay time.Duration, undo func()) {
	done := false
	once := func() {
		if !done {
			done = true
			undo()
		}
	}
	w.undos = append(w.undos, once)
	w.scheduler.after(delay, once)
}

// downtime is how long a process stays dead or frozen: mostly around the session's time-out,
// and now and then for longer than an insert's deadline or a table's window.
func (w *world) downtime() time.Duration {
	if !w.calm && w.scheduler.oneIn(60) {
		return w.scheduler.between(time.Minute, 5*time.Minute)
	}
	return w.scheduler.between(0, pick(w.scheduler, time.Second, 2*sessionTimeout))
}

func (w *world) setTrap(t trap) {
	waiting := slices.DeleteFunc(slices.Clone(w.network.traps), func(other trap) bool { return other.step != t.step })
	if len(waiting) < mostTraps {
		w.network.traps = append(w.network.traps, t)
	}
}

// answerRefusal is an operator who follows the remedy for a short window. No other refusal is expected.
func (w *world) answerRefusal(refusal error) {
	if strings.Contains(refusal.Error(), "MODIFY SETTING") {
		w.model.setWindow(1000)
	} else {
		w.failures = append(w.failures, fmt.Errorf("a pipeline refuses to work: %w", refusal))
	}
}

func (w *world) produce() bool {
	for range pick(w.scheduler, 1, 2, 6) {
		w.ledger.produce(w.scheduler, pick(w.scheduler, w.broker.partitions...), w.scenario.triesViews)
	}
	w.announceMessages()
	return !w.calm
}

// announceMessages follows the storing of new ones.
func (w *world) announceMessages() {
	for _, log := range w.logs {
		log.dispatch()
		log.appendOthers()
	}

	if w.scenario.broker != Kafka {
		for _, m := range w.fleet.members() {
			m.fetchSoon()
		}
		return
	}
	for _, s := range w.broker.sessions {
		s.member.fetchSoon()
	}
}

// inflictFaults runs the pipelines until enough faults have struck.
func (w *world) inflictFaults() {
	s := w.scheduler
	for slot := range w.fleet.slots {
		s.after(s.latency(), func() { w.fleet.launch(slot) })
	}
	w.every(600*time.Millisecond, w.produce)
	if w.scenario.limitsRate {
		// Room then comes with time alone, and the members look for it only after an event.
		w.every(50*time.Millisecond, func() bool { return !w.fleet.closed })
	}
	w.every(operatorEvery, func() bool {
		w.fleet.attend()
		return !w.fleet.closed
	})

	struck := 0
	w.every(w.scenario.faultsEvery, func() bool {
		if w.calm {
			return false
		}
		f := pick(s, w.faults...)
		f.begin(w, func() {
			s.note("FAULT", f.name)
			struck++
			w.result.Struck[f.name]++
			w.mayRepeat = w.mayRepeat || f.mayRepeat
		})
		return true
	})
	s.runUntil(longestRun, func() bool { return struck >= faultsPerRun })

	w.network.traps = nil
	w.broker.refusesOne = nil
	for _, server := range w.model.servers {
		server.nextInsert = nil
	}
	w.calm = true
	s.note("CALM")
}

// recover ends the lasting faults, and waits until all is confirmed.
func (w *world) recover() {
	s := w.scheduler
	// Now and then the long ones run their course, with nothing to disturb them.
	if s.oneIn(4) {
		s.runUntil(5*time.Minute, func() bool {
			return !slices.ContainsFunc(w.fleet.slots, func(p *process) bool { return p == nil || p.frozen })
		})
	}
	for _, undo := range w.undos {
		s.after(0, undo)
	}

	// The last messages are produced within two seconds.
	s.runUntil(2*time.Second, func() bool { return false })

	// A message on which a view throws waits for one that passes, and retention may have left none.
	if w.scenario.triesViews {
		for _, p := range w.broker.partitions {
			w.ledger.produceOrdinary(p)
		}
		w.announceMessages()
	}

	drained := s.runUntil(recoveryLimit, func() bool { return w.broker.isDrained(w.scenario.exact) })
	if !drained {
		w.failures = append(w.failures, fmt.Errorf("progress has not resumed within %v of the last fault:%s", recoveryLimit, w.fleet.describe()))
	}
}

// shutDown stops the processes, and lets all that is still on its way arrive.
func (w *world) shutDown() {
	s, f := w.scheduler, w.fleet
	f.closed = true
	for _, p := range f.slots {
		if p != nil {
			s.after(0, func() { f.terminate(p) })
		}
	}

	isOver := func() bool {
		return len(s.events) == 0 && !slices.ContainsFunc(f.all, func(p *process) bool { return !isClosed(p.exited) })
	}
	if over := s.runUntil(time.Hour, isOver); !over {
		w.failures = append(w.failures, fmt.Errorf("a process does not stop:%s", f.describe()))
	}
}

func (w *world) check() {
	f := w.fleet
	a := &audit{ledger: w.ledger, scenario: w.scenario, model: w.model, wasWidened: w.wasWidened}
	if err := a.run(f.counts); err != nil {
		w.failures = append(w.failures, err)
	}

	// A counter that cries wolf would excuse anything.
	canForget := w.scenario.table.OthersEvery > 0 || w.scenario.table.WindowTime > 0 || w.scenario.table.Window == 0
	if f.counts.PossibleDuplicates > 0 && !w.mayRepeat && !canForget {
		w.failures = append(w.failures, fmt.Errorf("%d possible duplicates are counted for no reason", f.counts.PossibleDuplicates))
	}
	if f.counts.Lost > 0 && w.result.Struck["retention"]+w.result.Struck["expiry of a log"] == 0 {
		w.failures = append(w.failures, fmt.Errorf("%d messages are counted as lost for no reason", f.counts.Lost))
	}

	for _, p := range f.all {
		if used := p.instance.MemoryInUse(); used != 0 {
			w.failures = append(w.failures, fmt.Errorf("%s has ended with %d bytes of its budget in use", p.name, used))
		}
	}
	if left := f.chunks.Load(); left != 0 {
		w.failures = append(w.failures, fmt.Errorf("%d chunks were never released", left))
	}
}
