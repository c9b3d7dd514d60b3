// Package tubemq reads Apache InLong TubeMQ with client-side balancing, and sends
// dead letters to its topics.
package tubemq

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"chsink/internal/link"
	"chsink/internal/tubewire"
	"chsink/source"
	"chsink/source/internal/problems"
)

// fetchBytes is about the most that a broker sends at once, unless one message is larger.
const fetchBytes = 1 << 20

// consumer is the source. Run's goroutine is its member, which starts a goroutine for each
// partition and one that renews the leases. mu guards the fields below it, and is held with no other lock.
type consumer struct {
	cfg source.Config
	// clientID is new in each process. Two that shared one would share their read positions.
	clientID string
	cluster  *cluster
	producer *producer

	// These are set by Run.
	receiver source.Receiver
	board    *problems.Board

	mu       sync.Mutex
	assigned map[*source.Assignment]*partition
	// share has this node's partitions, and whether the master offers each. It is nil until the master has listed them.
	share map[partitionKey]bool
}

var (
	_ source.Holder    = (*consumer)(nil)
	_ source.Joiner    = (*consumer)(nil)
	_ source.Publisher = (*consumer)(nil)
	_ source.Seeker    = (*consumer)(nil)
)

func open(cfg source.Config) (source.Source, error) {
	if !regexp.MustCompile(`^[a-zA-Z][\w-]{1,199}$`).MatchString(cfg.Group) {
		return nil, fmt.Errorf("TubeMQ does not allow the group name %q; use a letter, and then letters, digits, _ and -", cfg.Group)
	}
	for _, t := range cfg.Topics {
		if at := slices.IndexFunc(t.Tags, regexp.MustCompile(`\W`).MatchString); at >= 0 {
			return nil, fmt.Errorf("TubeMQ does not allow the tag %q; use letters, digits and _", t.Tags[at])
		}
	}

	c := &consumer{
		cfg: cfg, clientID: fmt.Sprintf("chsink-%d-%s", os.Getpid(), rand.Text()[:12]),
		cluster:  &cluster{cfg: cfg, peers: map[string]*link.Peer[tubewire.Frame]{}},
		assigned: map[*source.Assignment]*partition{},
	}
	c.producer = newProducer(c.cluster, c.clientID+"-letters")
	return c, nil
}

func (c *consumer) Run(ctx context.Context, r source.Receiver) error {
	c.receiver = r
	c.board = problems.New(r)
	newMember(c).run(ctx)
	return nil
}

// HoldsBack is true because what is read beyond a confirmation must be read again.
func (c *consumer) HoldsBack() bool { return true }

// Confirm does not wait for a broker that fails or is silent, as that would stop the reading of all
// others. The partition stores its mark when it can, and has lag and an error until then.
func (c *consumer) Confirm(ctx context.Context, marks []source.Mark) error {
	partitions, err := c.handOver(marks)
	if err != nil {
		return err
	}
	var commits errgroup.Group
	for i, p := range partitions {
		commits.Go(func() error { return p.awaitStored(ctx, marks[i].Assignment) })
	}
	return commits.Wait()
}

// handOver gives each mark to its partition, if all are still held.
func (c *consumer) handOver(marks []source.Mark) ([]*partition, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	partitions := make([]*partition, len(marks))
	for i, mark := range marks {
		partitions[i] = c.assigned[mark.Assignment]
	}
	if slices.Contains(partitions, nil) {
		return nil, source.ErrRevoked
	}

	for i, mark := range marks {
		partitions[i].mark.Store(&mark)
	}
	return partitions, nil
}

func (c *consumer) Lags() []source.Lag {
	c.mu.Lock()
	defer c.mu.Unlock()
	lags := make([]source.Lag, 0, len(c.assigned))
	for a, p := range c.assigned {
		stored := p.stored.Load()
		lags = append(lags, source.Lag{Assignment: a, Confirmed: source.Position(stored), Messages: max(p.end.Load()-stored, 0) / indexUnit, Unknown: p.isCutOff()})
	}
	return lags
}

// Pending names, for each topic, the first partition of this node's share that has no assignment.
func (c *consumer) Pending() map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.share == nil {
		return map[string]string{"": "the master has not listed the partitions of group " + c.cfg.Group + " yet"}
	}

	missing := maps.Clone(c.share)
	for _, p := range c.assigned {
		delete(missing, p.partitionKey)
	}
	byTopic := map[string][]partitionKey{}
	for key := range missing {
		byTopic[key.topic] = append(byTopic[key.topic], key)
	}

	pending := map[string]string{}
	for topic, keys := range byTopic {
		first := slices.MinFunc(keys, partitionKey.compare)
		pending[topic] = first.String() + " is not served by its broker"
		if c.share[first] {
			pending[topic] = first.String() + " has not been registered with its broker yet"
		}
		if len(keys) > 1 {
			pending[topic] += fmt.Sprintf(", and %d more are not being read", len(keys)-1)
		}
	}
	return pending
}

// Check joins a group beside the real one, as a master lists partitions only to members.
func (c *consumer) Check(ctx context.Context, topic string) (int, error) {
	s := &session{cluster: c.cluster, id: c.clientID, group: c.cfg.Group + "_check_" + rand.Text()[:8], topics: []source.Topic{{Name: topic}}, nodeCount: -1}
	defer s.leave(ctx)
	err := s.stay(ctx)
	if refused(err, codeGroupRefused, codeFilterRefused) { // the topic admits only listed groups
		t, err := c.producer.publish(ctx, topic)
		if err != nil {
			return 0, err
		}
		return len(t.partitions), nil
	}
	if err == nil {
		_, err = s.refresh(ctx)
	}
	if err == nil && !slices.ContainsFunc(s.placements, func(p placement) bool { return p.open }) {
		err = errNotServed
	}
	if err != nil {
		return 0, fmt.Errorf("topic %s: %w", topic, err)
	}
	return len(s.placements), nil
}

func (c *consumer) Close() {
	c.producer.close()
	c.cluster.close()
}
