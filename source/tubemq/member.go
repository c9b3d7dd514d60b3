package tubemq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"chsink/internal/tubewire"
	"chsink/source"
	"chsink/source/internal/pace"
)

const (
	metaEvery = 10 * time.Second
	// metaGap is the least time between two requests for the partitions.
	metaGap = 5 * time.Second
	// longestHeartbeat is well within a lease, which lasts 20 seconds at least.
	longestHeartbeat = 5 * time.Second
)

var errNotServed = errors.New("no broker serves it to consumers; start one, or set the topic's acceptSubscribe")

// member decides which partitions are this instance's. Its fields belong to the goroutine of run.
type member struct {
	consumer *consumer
	session  *session
	// first has the partitions at the start. Later ones are read from their beginning.
	first      map[partitionKey]bool
	readers    sync.WaitGroup
	partitions map[partitionKey]*partition
	brokers    map[int]*broker
}

func newMember(c *consumer) *member {
	// A single instance counts as one of one, so that a second one is told of the clash.
	s := &session{cluster: c.cluster, id: c.clientID, group: c.cfg.Group, topics: c.cfg.Topics, nodeCount: max(c.cfg.NodeCount, 1), nodeID: c.cfg.NodeID}
	return &member{consumer: c, session: s, partitions: map[partitionKey]*partition{}, brokers: map[int]*broker{}}
}

func (m *member) run(ctx context.Context) {
	every := min(m.consumer.cfg.SessionTimeout/3, longestHeartbeat)

	// Leases are renewed apart from all else, and until the last rows are confirmed.
	leasing, stopLeasing := context.WithCancel(context.WithoutCancel(ctx))
	var leases sync.WaitGroup
	leases.Go(func() {
		for pace.Wait(leasing, every) {
			m.renewLeases(leasing, &leases)
		}
	})

	var nextMeta time.Time
	for started := false; ctx.Err() == nil; pace.Wait(ctx, min(every, max(time.Until(nextMeta), every/4))) {
		err := m.session.stay(ctx)
		m.consumer.board.Set("", "master", err)
		if err != nil || time.Now().Before(nextMeta) {
			continue
		}

		changed, err := m.session.refresh(ctx)
		m.consumer.board.Set("", "partitions", err)
		if changed {
			m.allocate(ctx)
		}
		nextMeta = time.Now().Add(metaEvery)
		if err != nil {
			nextMeta = time.Now().Add(metaGap)
		} else if !started {
			started = true
			m.consumer.receiver.Report("", nil)
		}
	}

	m.readers.Wait()
	stopLeasing()
	leases.Wait()
	m.session.leave(context.WithoutCancel(ctx))
}

// owns reports whether a partition is this node's, by its number modulo the count of nodes.
// It uses a broker's id, not its place in a list, so
// that no partition moves when another broker comes or goes.
func (m *member) owns(p placement) bool {
	rank := 0
	for _, t := range m.consumer.cfg.Topics {
		if t.Name < p.topic {
			rank++
		}
	}
	return (rank+p.broker+p.number)%m.session.nodeCount == m.session.nodeID
}

// allocate starts and stops the partitions' goroutines after the master's lists have changed.
// It gives up only partitions that have become another node's. One whose broker
// is away is kept, because only this instance knows where it is safe to resume.
func (m *member) allocate(ctx context.Context) {
	if m.first == nil {
		m.first = map[partitionKey]bool{}
		for _, p := range m.session.placements {
			m.first[p.partitionKey] = true
		}
	}

	m.addBrokers()

	share, served := map[partitionKey]bool{}, map[string]bool{}
	for _, place := range m.session.placements {
		p, address := m.partitions[place.partitionKey], m.session.brokers[place.broker]
		usable := place.open && address != ""
		served[place.topic] = served[place.topic] || usable
		owned := m.owns(place)
		if owned {
			share[place.partitionKey] = usable
		}

		switch {
		case p != nil && !owned:
			p.stop()
			delete(m.partitions, place.partitionKey)
		case p != nil && usable:
			p.address.Store(&address)
		case owned && usable:
			m.partitions[place.partitionKey] = m.start(ctx, place.partitionKey, address)
		}
	}

	for key, p := range m.partitions {
		p.withdrawn.Store(!share[key])
	}
	m.consumer.mu.Lock()
	m.consumer.share = share
	m.consumer.mu.Unlock()

	for _, t := range m.consumer.cfg.Topics {
		var err error
		if !served[t.Name] {
			err = fmt.Errorf("topic %s: %w", t.Name, errNotServed)
		}
		m.consumer.board.Set(t.Name, "brokers", err)
	}
}

// addBrokers makes the brokers that are new among those with a partition of this node.
func (m *member) addBrokers() {
	ids := map[int]bool{}
	for _, place := range m.session.placements {
		if m.owns(place) {
			ids[place.broker] = true
		}
	}
	for id := range ids {
		if m.brokers[id] == nil {
			m.brokers[id] = newBroker(m.consumer.cfg.BufferBytes, len(ids))
		}
	}
}

func (m *member) start(ctx context.Context, key partitionKey, address string) *partition {
	p := &partition{consumer: m.consumer, partitionKey: key, server: m.brokers[key.broker]}
	p.settings = m.consumer.cfg.Topics[slices.IndexFunc(m.consumer.cfg.Topics, func(t source.Topic) bool { return t.Name == key.topic })]
	p.settings.Start.Latest = p.settings.Start.Latest && m.first[key]
	p.address.Store(&address)
	ctx, p.stop = context.WithCancel(ctx)
	m.readers.Go(func() { p.run(ctx) })
	return p
}

// renewLeases sends each broker a heartbeat, and waits for none of them. A lease that
// is lost all the same shows in its partition's next request.
func (m *member) renewLeases(ctx context.Context, running *sync.WaitGroup) {
	held := map[string][]string{}
	m.consumer.mu.Lock()
	for _, p := range m.consumer.assigned {
		address := *p.address.Load()
		held[address] = append(held[address], fmt.Sprintf("%d:%s#%s:%d", p.broker, address, p.topic, p.id))
	}
	m.consumer.mu.Unlock()
	for address, partitions := range held {
		running.Go(func() {
			request := tubewire.Message{}.Text(1, m.consumer.clientID).Text(2, m.consumer.cfg.Group).Int(3, 0).Text(4, partitions...).Int(6, readMemoryToo)
			reply, err := m.consumer.cluster.call(ctx, address, tubewire.BrokerHeartbeat, m.consumer.cluster.forBroker(request, 7))
			if lost := reply.Texts(5); err != nil || len(lost) > 0 {
				m.consumer.cfg.Logger.Debug("a broker has not renewed all leases", "broker", address, "error", err, "lost", strings.Join(lost, " "))
			}
		})
	}
}
