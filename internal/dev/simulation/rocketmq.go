package simulation

import (
	"context"
	"maps"
	"slices"
	"time"

	"chsink/internal/checkpoint"
	"chsink/source"
)

// rocketClient takes queues by force, with a real Keeper on a real QueueRegister.
//
// Its group only advises it. A member that has been dismissed goes on with its queues until it finds
// that they fall to others, and a fault can make it take a queue that another member is reading.
type rocketClient struct {
	keepers
	logs []*commitLog
	// stores is nil until the member has started.
	stores []*rocketStore
	// usurped has the queues that it wrongly believes to be its own.
	usurped map[*partition]bool
}

// rocketStore is the checkpoint of one topic on one broker.
type rocketStore struct {
	keeperStore
	log        *commitLog
	isClaiming bool
}

func (c *rocketClient) openStores() {
	id := c.newID()
	for _, topic := range c.topicNames() {
		for _, log := range c.logs {
			s := &rocketStore{keeperStore: keeperStore{name: topic + " on " + log.name + " as " + id, intentStore: log.name}, log: log}
			s.partitions = slices.DeleteFunc(slices.Clone(log.partitions), func(p *partition) bool { return p.Topic != topic })
			queue := &logQueue{process: c.process, log: log, tag: topic, subject: s.name, restarts: log.restarts}
			s.keeper = checkpoint.NewKeeper(checkpoint.NewQueueRegister(queue, topic), id)
			c.stores = append(c.stores, s)
		}
	}
}

func (c *rocketClient) sync() {
	if c.stopping {
		return
	}
	if c.stores == nil {
		c.openStores()
	}
	if !c.broker.has(c.session) {
		c.session = nil
	}
	c.subscribe()

	var unlocked, wanted []*partition
	var leaving []*holding
	for at, p := range c.broker.partitions {
		isOurs := c.broker.ownerToBe(at) == c.session
		if isOurs && p.owner == nil {
			p.owner = c.session
		}

		switch h := c.holdingOf(p); {
		case h == nil && !isOurs && p.owner == c.session:
			unlocked = append(unlocked, p)
		case h == nil && (p.owner == c.session || c.usurped[p]):
			wanted = append(wanted, p)
		case h != nil && !h.ending && !isOurs && !c.usurped[p]:
			leaving = append(leaving, h)
		}
	}

	if len(unlocked) > 0 {
		c.broker.giveBack(c.session, unlocked)
	}
	for _, s := range c.stores {
		c.beginClaim(s, wanted)
	}
	if len(leaving) > 0 {
		c.handOver(leaving, c.syncSoon)
	}
}

// beginClaim claims those of the queues that the store has.
func (c *rocketClient) beginClaim(s *rocketStore, wanted []*partition) {
	var names []string
	for _, p := range s.partitions {
		if slices.Contains(wanted, p) {
			names = append(names, p.Name)
		}
	}
	if len(names) == 0 || s.isClaiming {
		return
	}

	s.isClaiming = true
	go func() {
		claims, err := c.claim(s, names)
		c.assignClaims(&s.keeperStore, claims, false)
		_ = c.locally("ends its claim in "+s.name, func() {
			var pause time.Duration
			if err != nil {
				pause = c.scheduler.between(0, time.Second)
			}
			c.process.after(pause, func() {
				s.isClaiming = false
				c.syncSoon()
			})
		})
	}()
}

// claim lets a consumer offset count only if the checkpoint has never been that far.
func (c *rocketClient) claim(s *rocketStore, names []string) ([]*checkpoint.Claim, error) {
	offsets, err := ask(c.life, c.process, call{step: stepOffset, subject: "of " + s.name}, func() (map[*partition]int64, error) {
		return maps.Clone(s.log.offsets), nil
	})
	if err != nil {
		return nil, err
	}

	return s.keeper.Claim(c.life, names, func(entry *checkpoint.Entry) {
		if offset := source.Position(offsets[s.find(entry.Partition)]); offset > entry.Furthest {
			entry.MoveTo(offset)
		}
	})
}

func (c *rocketClient) commit(ctx context.Context, intent string, offsets []offset) error {
	if err := c.write(ctx, intent, offsets); err != nil {
		_ = c.locally("could not store "+describeOffsets(offsets), func() { c.giveUpSoon(offsets) })
		return err
	}

	// The checkpoint has them, so a failure only leaves the consumer offsets behind.
	_ = c.process.call(ctx, call{step: stepOffset, subject: describeOffsets(offsets)}, func() error {
		for _, log := range c.logs {
			log.storeOffsets(slices.DeleteFunc(slices.Clone(offsets), func(o offset) bool { return !slices.Contains(log.partitions, o.Partition.partition) }))
		}
		return nil
	})
	return nil
}

// giveUpSoon revokes the queues without a flush. The pipeline may try again before that.
func (c *rocketClient) giveUpSoon(offsets []offset) {
	var failed []*holding
	for _, o := range offsets {
		failed = append(failed, o.Partition)
	}
	c.process.after(c.scheduler.between(0, pick(c.scheduler, 100*time.Millisecond, 3*time.Second)), func() {
		c.revoke(failed)
		c.syncSoon()
	})
}

func (c *rocketClient) leave(context.Context) {
	c.endLife()
	_ = c.locally("leaves "+c.name, func() { c.broker.dismiss(c.session) })
}

// usurp has a member believe for a while that a queue is its own, unless it holds that already or does not read its topic.
func (w *world) usurp(m *member, p *partition) bool {
	if _, isRead := m.topic(p.Topic); !isRead || m.holdingOf(p) != nil {
		return false
	}
	c := m.client.(*rocketClient)
	c.usurped[p] = true
	m.syncSoon()
	w.undoAfter(w.scheduler.between(0, 5*time.Second), func() {
		delete(c.usurped, p)
		m.syncSoon()
	})
	return true
}

func addSecondOwner(w *world, strike func()) {
	members := w.fleet.members()
	if len(members) > 0 && w.usurp(pick(w.scheduler, members...), pick(w.scheduler, w.broker.partitions...)) {
		strike()
	}
}

// addSecondOwnerInDoubt has one queue of a process taken just when that does not know whether its intent is stored.
func addSecondOwnerInDoubt(w *world, strike func()) {
	w.setTrap(trap{step: stepRecord, spring: func(writer *process) fate {
		strike()
		return fate{answerIsLost: true, onceServed: func() {
			var held []*holding
			for _, m := range writer.members {
				held = append(held, m.holdings...)
			}
			rivals := slices.DeleteFunc(w.fleet.members(), func(m *member) bool { return m.process == writer })
			if len(held) > 0 && len(rivals) > 0 {
				w.usurp(pick(w.scheduler, rivals...), pick(w.scheduler, held...).partition)
			}
		}}
	}})
}
