package e2e_test

import (
	"sync"
	"syscall"
	"time"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
)

// aimTime is how long a fault waits for the moment at which it is aimed.
const aimTime = 2 * time.Second

type namedFault struct {
	name   string
	weight int
	strike func()
}

// instanceFaults are those of every run.
func (c *chaos) instanceFaults() []namedFault {
	return []namedFault{
		{"kill -9", 4, c.kill}, {"SIGSTOP", 3, c.freeze}, {"scaling", 3, c.scale}, {"lost acknowledgement", 3, c.loseAcknowledgement},
		{"cut connections", 2, c.cut},
	}
}

// atInsert strikes at the next wanted step of the instance's inserts on a random shard. It reports
// false, and does not strike, if there is none within aimTime.
func (c *chaos) atInsert(i *relayed, isWanted func(testserver.Insert) bool, verdict testserver.Verdict, strike func(testserver.Insert)) (hasStruck bool) {
	var once sync.Once
	struck := make(chan struct{})
	c.target = c.random.IntN(len(c.shards))
	relay := i.relays[c.target]
	relay.OnInsert(func(in testserver.Insert) (v testserver.Verdict) {
		if isWanted(in) {
			once.Do(func() { strike(in); v = verdict; close(struck) })
		}
		return v
	})
	defer relay.OnInsert(nil)

	isClosedWithin(struck, aimTime)
	hasStruck = true
	once.Do(func() { hasStruck = false })
	return hasStruck
}

// during strikes at a step of the instance's next insert, or, if it has none, wherever it is then.
func (c *chaos) during(i *relayed, step testserver.Step, verdict testserver.Verdict, strike func()) {
	isAtStep := func(in testserver.Insert) bool { return in.Step == step }
	if c.atInsert(i, isAtStep, verdict, func(testserver.Insert) { strike() }) {
		c.hits++
		return
	}
	c.misses++
	strike()
}

// duringAny strikes at any step of some instance's insert.
func (c *chaos) duringAny(strike func()) { c.during(c.pick(), c.anyStep(), testserver.Pass, strike) }

func isClosedWithin(closed <-chan struct{}, limit time.Duration) bool {
	select {
	case <-closed:
		return true
	case <-time.After(limit):
		return false
	}
}

func (c *chaos) anyStep() testserver.Step { return testserver.Step(c.random.IntN(3)) }

// between draws a time, in whole milliseconds.
func (c *chaos) between(least, most time.Duration) time.Duration {
	return least + time.Duration(c.random.IntN(int((most-least).Milliseconds())))*time.Millisecond
}

func (c *chaos) kill() {
	i := c.pickMortal()
	c.collect(i)
	c.during(i, c.anyStep(), c.random.IntN(2) == 0, func() { i.Stop(syscall.SIGKILL) })
	c.remove(i)
	c.add()
}

// freeze lasts up to twice the session timeout, so some owners are replaced and some not.
func (c *chaos) freeze() {
	i := c.pick()
	c.during(i, c.anyStep(), testserver.Pass, func() { i.Signal(syscall.SIGSTOP) })
	time.Sleep(c.between(500*time.Millisecond, 6*time.Second))
	i.Signal(syscall.SIGCONT)
}

func (c *chaos) scale() {
	if grow := c.random.IntN(2) == 0; len(c.mortals()) == 1 || grow && len(c.instances) < 4 {
		c.add()
		return
	}
	i := c.pickMortal()
	c.collect(i)
	i.terminate()
	c.remove(i)
}

func (c *chaos) loseAcknowledgement() {
	for _, i := range c.instances {
		c.during(i, testserver.BeforeAck, testserver.Cut, func() {})
	}
}

func (c *chaos) cut() {
	i := c.pick()
	c.during(i, c.anyStep(), testserver.Pass, func() { i.relays[c.target].CutAll() })
}

// killClickHouse aims at the few milliseconds in which the server writes a block.
func (c *chaos) killClickHouse() {
	delay := time.Duration(c.random.IntN(8000)) * time.Microsecond
	c.during(c.pick(), testserver.BeforeData, testserver.Pass, func() {
		process := c.shards[c.target].Server.Process
		time.AfterFunc(delay, func() { process.Signal(syscall.SIGKILL) })
	})
	c.hasKilledClickHouse = true

	server := c.shards[c.target].Server
	server.Process.Wait()
	testenv.Check(c, server.Start(c.Context()))
}
