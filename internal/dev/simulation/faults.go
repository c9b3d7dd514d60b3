package simulation

import (
	"slices"
	"time"

	"chsink/internal/table"
	"chsink/writer"
)

// fault is one kind of thing that goes wrong. It counts only once it has struck, which an aimed
// one does when its request comes.
type fault struct {
	name string
	// mayRepeat says that a pipeline may answer it by counting possible duplicates.
	mayRepeat bool
	// only, unless empty, has the kinds of brokers that can have it.
	only []Broker
	// begin calls strike when the fault has its effect.
	begin func(w *world, strike func())
}

func faults(kind Broker) []fault {
	kafka, nats, rocketMQ, withGroups := []Broker{Kafka}, []Broker{NATS}, []Broker{RocketMQ}, []Broker{Kafka, RocketMQ}
	all := []fault{
		{name: "lost request", begin: aimed(func(*world, *process) fate { return fate{neverArrives: true} })},
		{name: "lost answer", begin: aimed(func(*world, *process) fate { return fate{answerIsLost: true} })},
		{name: "late request", begin: aimed(lateRequest)},
		{name: "slow request", begin: aimed(slowRequest)},
		{name: "stalled commit", begin: stallCommit},
		{name: "half a commit", only: kafka, begin: func(w *world, strike func()) { w.broker.refusesOne = strike }},

		{name: "kill before a step", begin: aimed(before((*fleet).kill))},
		{name: "kill after a step", begin: aimed(after((*fleet).kill))},
		{name: "freeze before a step", begin: aimed(before((*fleet).freeze))},
		{name: "freeze after a step", begin: aimed(after((*fleet).freeze))},
		{name: "restart", begin: atAnyProcess((*fleet).terminate)},
		{name: "lost session", only: withGroups, begin: loseSession},
		{name: "rebalance", only: withGroups, begin: rebalance},
		{name: "retention", begin: deleteMessages},

		{name: "stale reads", only: nats, begin: answerFromThePast},
		{name: "change of layout", only: nats, begin: changeLayout},
		{name: "outside claim after a lost answer", only: nats, begin: claimInDoubt},
		{name: "second owner", only: rocketMQ, begin: addSecondOwner},
		{name: "second owner after a lost answer", only: rocketMQ, begin: addSecondOwnerInDoubt},
		{name: "broker restart", only: rocketMQ, begin: restartBroker},
		{name: "expiry of a log", only: rocketMQ, begin: expireLog},

		{name: "server error", begin: failInserts},
		{name: "server killed in an insert", mayRepeat: true, begin: killServerInInsert},
		{name: "server restart", mayRepeat: true, begin: restartServer},
		{name: "read-only replica", begin: loseKeeper},
		{name: "broken view", begin: breakView},
		{name: "column retyped", begin: retypeInTurn("n", "UInt8", "UInt16")},
		{name: "shard key retyped", mayRepeat: true, begin: retypeInTurn("id", "UInt64", "String")},

		{name: "reload of the batches", begin: reload(func(s *scheduler, set *settings) {
			drawn := drawSettings(s)
			set.batchRows, set.interval = drawn.batchRows, drawn.interval
		})},
		{name: "reload of the routes", mayRepeat: true, begin: reload(func(_ *scheduler, set *settings) { set.hasRoute = !set.hasRoute })},
		{name: "reload of the shards", mayRepeat: true, begin: reload(func(_ *scheduler, set *settings) { set.shardsSwap = !set.shardsSwap })},
		{name: "pause", begin: atAnyProcess((*fleet).pause)},
	}
	return slices.DeleteFunc(all, func(f fault) bool { return len(f.only) > 0 && !slices.Contains(f.only, kind) })
}

// FaultNames lists the kinds of faults that a kind of broker gets.
func FaultNames(kind Broker) (names []string) {
	for _, f := range faults(kind) {
		names = append(names, f.name)
	}
	return names
}

// aimed makes a fault that waits for a request of some step, most often one of the protocol's four.
func aimed(decide func(*world, *process) fate) func(*world, func()) {
	return func(w *world, strike func()) {
		targets := []step{stepOpen, stepRecord, stepRecord, stepSend, stepSend, stepSend, stepConfirm, stepQuery, stepDeadLetters, stepReread}
		switch w.scenario.broker {
		case NATS:
			targets = append(targets, stepRecord, stepLoad, stepClaim, stepClaim)
		case RocketMQ:
			targets = append(targets, stepRecord, stepLoad, stepClaim, stepDurable, stepOffset)
		}
		w.setTrap(trap{step: pick(w.scheduler, targets...), spring: func(p *process) fate {
			strike()
			return decide(w, p)
		}})
	}
}

func lateRequest(w *world, _ *process) fate {
	return fate{callerGivesUp: true, delay: w.scheduler.between(0, pick(w.scheduler, time.Second, 10*time.Second, 90*time.Second))}
}

func slowRequest(w *world, _ *process) fate {
	return fate{delay: w.scheduler.between(0, 8*time.Second)}
}

func before(act func(*fleet, *process)) func(*world, *process) fate {
	return func(w *world, p *process) fate {
		w.scheduler.after(0, func() { act(w.fleet, p) })
		return fate{}
	}
}

func after(act func(*fleet, *process)) func(*world, *process) fate {
	return func(w *world, p *process) fate { return fate{onceServed: func() { act(w.fleet, p) }} }
}

func atAnyProcess(act func(*fleet, *process)) func(*world, func()) {
	return func(w *world, strike func()) {
		if p := w.fleet.anyRunning(); p != nil {
			strike()
			act(w.fleet, p)
		}
	}
}

// stallCommit holds one goroutine up while its process loses its session and joins again.
// That is how a process can wake from a freeze.
func stallCommit(w *world, strike func()) {
	w.setTrap(trap{step: stepGeneration, spring: func(p *process) fate {
		strike()
		for _, m := range p.members {
			w.broker.dismiss(m.session)
		}
		return fate{delay: w.scheduler.between(time.Second, 8*time.Second)}
	}})
}

func loseSession(w *world, strike func()) {
	if len(w.broker.sessions) > 0 {
		strike()
		w.broker.dismiss(pick(w.scheduler, w.broker.sessions...))
	}
}

func rebalance(w *world, strike func()) {
	strike()
	w.broker.rotation++
	w.broker.rebalance()
}

// deleteMessages takes only a few, as each is one that the audit can no longer miss.
func deleteMessages(w *world, strike func()) {
	p := pick(w.scheduler, w.broker.partitions...)
	if p.first <= p.committed && p.committed < p.end() {
		strike()
		p.first = min(p.committed+pick[int64](w.scheduler, 1, 1, 4), p.end())
	}
}

// failInserts has a server refuse a few inserts in a row, or give them up halfway.
func failInserts(w *world, strike func()) {
	s := pick(w.scheduler, w.model.servers...)
	cut := pick(w.scheduler,
		interruption{err: s.failure(writer.Transient, codeTooManyParts, "too many parts")},
		interruption{err: s.failure(writer.Transient, 0, "connection reset"), afterParts: pick(w.scheduler, 1, 2, 3)},
		interruption{err: s.failure(writer.Memory, codeMemoryLimitExceeded, "memory limit exceeded")})

	left := pick(w.scheduler, 1, 1, 4)
	var fail func() interruption
	fail = func() interruption {
		strike()
		left--
		if left > 0 {
			s.nextInsert = fail
		}
		return cut
	}
	s.nextInsert = fail
}

// killServerInInsert can leave a plain MergeTree with a token whose part is lost.
func killServerInInsert(w *world, strike func()) {
	s := pick(w.scheduler, w.model.servers...)
	s.nextInsert = func() interruption {
		strike()
		w.stopServer(s)
		return interruption{
			err: s.failure(writer.Transient, 0, "connection reset"), afterParts: pick(w.scheduler, 0, 0, 1, 2), logsToken: !s.replicated && !w.scheduler.oneIn(4),
		}
	}
}

func restartServer(w *world, strike func()) {
	if s := pick(w.scheduler, w.model.servers...); !s.down {
		strike()
		w.stopServer(s)
	}
}

func (w *world) stopServer(s *server) {
	s.down = true
	w.undoAfter(w.scheduler.between(50*time.Millisecond, 4*time.Second), s.start)
}

func loseKeeper(w *world, strike func()) {
	if s := pick(w.scheduler, w.model.servers...); s.replicated {
		strike()
		s.readOnly = true
		w.undoAfter(w.scheduler.between(0, 8*time.Second), func() { s.readOnly = false })
	}
}

func breakView(w *world, strike func()) {
	if w.scenario.table.HasView {
		strike()
		w.model.SetViewThrows(topicA, true)
		w.undoAfter(w.scheduler.between(0, 4*time.Second), func() { w.model.SetViewThrows(topicA, false) })
	}
}

// retypeInTurn alters a column to the other of two types, on one server after another.
func retypeInTurn(column, one, other string) func(*world, func()) {
	return func(w *world, strike func()) {
		if w.isAltering {
			return
		}
		strike()
		w.isAltering = true
		w.wasWidened = w.wasWidened || column == "n"
		typ := one
		if slices.ContainsFunc(w.model.servers[0].definitions[topicA].Columns, func(c table.Column) bool { return c.Name == column && c.Type == one }) {
			typ = other
		}

		var delay time.Duration
		for _, at := range w.scheduler.random.Perm(len(w.model.servers)) {
			w.undoAfter(delay, func() { w.model.servers[at].retype(column, typ) })
			delay += w.scheduler.between(0, 2*time.Second)
		}
		w.undoAfter(delay, func() { w.isAltering = false })
	}
}

// reload changes the configuration. It reaches one process now, and the others one by one.
func reload(change func(*scheduler, *settings)) func(*world, func()) {
	return func(w *world, strike func()) {
		strike()
		change(w.scheduler, &w.fleet.settings)
		var delay time.Duration
		for _, slot := range w.scheduler.random.Perm(len(w.fleet.slots)) {
			w.undoAfter(delay, func() { w.fleet.reconfigure(slot) })
			delay += w.scheduler.between(0, 3*time.Second)
		}
	}
}
