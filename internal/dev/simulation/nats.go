package simulation

import (
	"context"
	"slices"
	"strconv"
	"time"

	"chsink/internal/checkpoint"
)

// bucket models a key-value bucket of NATS, with a key for each topic. The scheduler's goroutine owns it.
type bucket struct {
	keys map[string]*bucketKey
	// layout numbers the latest configuration of the partitions.
	layout int
}

// bucketKey has every value that it has had. A revision is the place of one, and the first is empty.
type bucketKey struct {
	scheduler *scheduler
	values    [][]byte
	// staleSpells counts the faults under which a read may give any revision from oldest on.
	staleSpells, oldest int
}

func newBucket(s *scheduler, topics []string) *bucket {
	b := &bucket{keys: map[string]*bucketKey{}}
	for _, topic := range topics {
		b.keys[topic] = &bucketKey{scheduler: s, values: make([][]byte, 1)}
	}
	return b
}

func (k *bucketKey) latest() int { return len(k.values) - 1 }

// keyRegister is a key as one Keeper reaches it.
type keyRegister struct {
	via     caller
	key     *bucketKey
	subject string
}

func (r keyRegister) Load(ctx context.Context) (checkpoint.Snapshot, error) {
	return ask(ctx, r.via, call{step: stepLoad, subject: r.subject}, func() (checkpoint.Snapshot, error) {
		revision := r.key.latest()
		if r.key.staleSpells > 0 {
			revision = max(revision-pick(r.key.scheduler, 0, 0, 1, 1, 2, 3, 10, 100), r.key.oldest)
		}
		return checkpoint.Snapshot{Value: r.key.values[revision], Revision: int64(revision)}, nil
	})
}

func (r keyRegister) Swap(ctx context.Context, revision int64, value []byte) error {
	return r.via.call(ctx, call{step: stepOfSwap(ctx), subject: r.subject + " at " + itoa(revision)}, func() error {
		if revision != int64(r.key.latest()) {
			return checkpoint.ErrConflict
		}
		r.key.values = append(r.key.values, value)
		return nil
	})
}

// natsClient has no group on the broker. A real Member shares out the partitions of each topic.
type natsClient struct {
	keepers
	bucket *bucket
	// shares is nil until the member has started.
	shares []*share
	// layout is the number of the one that the member is configured for.
	layout int
}

// share is a member's part in one topic, and its Member's Layout. Each layout has the same partitions, and turns the balance.
type share struct {
	keeperStore
	attendee *checkpoint.Member
	// wanted is set before each round.
	wanted int
}

func (s *share) Wanted(context.Context, *checkpoint.State) (string, error) {
	return strconv.Itoa(s.wanted), nil
}

// Apply keeps only the positions, as a new set of subjects does. An intent that was still open would be lost.
func (s *share) Apply(_ context.Context, state *checkpoint.State) error {
	var entries []*checkpoint.Entry
	for _, p := range s.partitions {
		entry := &checkpoint.Entry{Partition: p.Name}
		if earlier := state.Find(p.Name); earlier != nil {
			entry.MoveTo(earlier.Position)
		}
		entries = append(entries, entry)
	}
	state.Entries = entries
	state.Turn = s.wanted
	return nil
}

// sync only starts the rounds, which then go on by themselves.
func (c *natsClient) sync() {
	if c.stopping || c.shares != nil {
		return
	}
	c.layout = c.bucket.layout

	id := c.newID()
	for _, topic := range c.topicNames() {
		s := &share{keeperStore: keeperStore{name: topic + " as " + id}}
		s.partitions = slices.DeleteFunc(slices.Clone(c.broker.partitions), func(p *partition) bool { return p.Topic != topic })
		s.keeper = checkpoint.NewKeeper(keyRegister{via: c.process, key: c.bucket.keys[topic], subject: s.name}, id)
		s.attendee = checkpoint.NewMember(s.keeper, s, sessionTimeout)
		c.shares = append(c.shares, s)
		c.attendAfter(c.scheduler.latency(), s)
	}
}

func (c *natsClient) attendAfter(delay time.Duration, s *share) {
	c.process.after(delay, func() {
		if c.life.Err() != nil {
			return
		}
		var held []string
		for _, h := range c.holdingsIn(s, func(*holding) bool { return true }) {
			held = append(held, h.partition.Name)
		}
		s.wanted = c.layout
		go c.attend(s, held)
	})
}

func (c *natsClient) holdingsIn(s *share, chosen func(*holding) bool) []*holding {
	return slices.DeleteFunc(slices.Clone(c.holdings), func(h *holding) bool { return h.store != &s.keeperStore || !chosen(h) })
}

// attend is one round, and runs outside the scheduler's goroutine.
func (c *natsClient) attend(s *share, held []string) {
	round, err := s.attendee.Attend(c.life, held)
	if c.life.Err() != nil {
		return
	}

	_ = c.locally("has attended "+s.name+": "+outcomeOf(err), func() {
		c.revoke(c.holdingsIn(s, func(h *holding) bool { return h.claim.HasEnded() }))
	})
	c.assignClaims(&s.keeperStore, round.Taken, round.IsClosing)
	_ = c.locally("ends its round in "+s.name, func() {
		due := c.holdingsIn(s, func(h *holding) bool { return !h.ending && slices.Contains(round.Due, h.partition.Name) })
		if len(due) > 0 {
			c.handOver(due, func() {})
		}
		c.attendAfter(c.scheduler.between(10*time.Millisecond, sessionTimeout/5), s)
	})
}

func (c *natsClient) commit(ctx context.Context, intent string, offsets []offset) error {
	return c.write(ctx, intent, offsets)
}

func (c *natsClient) leave(ctx context.Context) {
	c.endLife()
	var shares []*share
	if err := c.locally("leaves "+c.name, func() { shares = c.shares }); err != nil {
		return
	}
	for _, s := range shares {
		_ = s.attendee.Leave(ctx) // the others then wait for the timeout
	}
}

// answerFromThePast has a replica that has fallen behind answer some of a key's reads.
func answerFromThePast(w *world, strike func()) {
	strike()
	key := w.bucket.keys[pick(w.scheduler, w.scenario.topics()...)]
	if key.staleSpells == 0 {
		key.oldest = max(key.latest()-pick(w.scheduler, 0, 3, 30), 0)
	}
	key.staleSpells++
	w.undoAfter(w.scheduler.between(0, 6*time.Second), func() { key.staleSpells-- })
}

// claimInDoubt has one partition claimed from outside the group, as a seek does, just when
// its owner does not know whether its intent is stored.
func claimInDoubt(w *world, strike func()) {
	w.setTrap(trap{step: stepRecord, spring: func(*process) fate {
		strike()
		return fate{answerIsLost: true, onceServed: func() {
			p := pick(w.scheduler, w.broker.partitions...)
			key := w.bucket.keys[p.Topic]
			if key.staleSpells > 0 || key.latest() == 0 {
				return // the scheduler's goroutine cannot wait out a conflict
			}
			outsider := checkpoint.NewKeeper(keyRegister{via: &directCaller{}, key: key}, "outsider-"+strconv.Itoa(key.latest()))
			if _, err := outsider.Claim(context.Background(), []string{p.Name}, nil); err != nil {
				w.failures = append(w.failures, err)
			}
		}}
	}})
}

// changeLayout reaches one member now, and the others one by one. No other follows until all have it,
// as nothing is read while they want only layouts that are not in force.
func changeLayout(w *world, strike func()) {
	members := w.fleet.members()
	if slices.ContainsFunc(members, func(m *member) bool { return m.client.(*natsClient).layout != w.bucket.layout }) {
		return
	}
	strike()
	w.bucket.layout++

	var delay time.Duration
	for _, at := range w.scheduler.random.Perm(len(members)) {
		w.undoAfter(delay, func() { members[at].client.(*natsClient).layout = w.bucket.layout })
		delay += w.scheduler.between(0, 3*time.Second)
	}
}
