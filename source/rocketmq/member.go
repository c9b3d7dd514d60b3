package rocketmq

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"chsink/internal/remoting"
	"chsink/source/internal/pace"
)

// longestRound bounds the time between two heartbeats, and between two looks at a route.
const longestRound = 20 * time.Second

// member keeps this instance in its group. It has a goroutine for each topic, which follows the
// route, and a session for each broker that a route has named. None waits for another.
type member struct {
	consumer *consumer
	// every is the time between rounds when nothing happens.
	every time.Duration
	// refresh asks each topic's goroutine to look at its route now.
	refresh map[string]signal
	// started tells the receiver, once, that the source has got going.
	started func()

	mu       sync.Mutex
	sessions []*session
}

func newMember(c *consumer) *member {
	m := &member{consumer: c, every: min(c.cfg.SessionTimeout/3, longestRound), refresh: map[string]signal{}}
	m.started = sync.OnceFunc(func() { c.receiver.Report("", nil) })
	for topic := range c.topics {
		m.refresh[topic] = newSignal()
	}
	return m
}

func (m *member) run(ctx context.Context) {
	var followers sync.WaitGroup
	for topic := range m.consumer.topics {
		followers.Go(func() { m.followRoute(ctx, topic) })
	}
	<-ctx.Done()
	followers.Wait()
	m.leave(context.WithoutCancel(ctx))
}

// followRoute keeps a topic's route up to date. It keeps the old one where there is no answer:
// a topic's only broker vanishes from the name servers while it restarts.
func (m *member) followRoute(ctx context.Context, topic string) {
	c := m.consumer
	var known route
	var surveying sync.WaitGroup
	defer surveying.Wait()
	for isFirst := true; ctx.Err() == nil; {
		r, err := c.cluster.route(ctx, topic, known)
		if errors.Is(err, errNoTopic) {
			isFirst = false // all that it gets is new
			m.started()
		}
		if err == nil && isFirst && c.topics[topic].Start.Latest {
			s := c.newSurvey(topic, r)
			for broker := range r {
				surveying.Go(func() { s.ask(ctx, broker) })
			}
		}
		c.board.Set(topic, "route", err)

		wait := min(m.every, 4*retryPause)
		if err == nil {
			if !maps.Equal(r, known) {
				m.applyRoute(ctx, topic, r)
			}
			known, isFirst, wait = r, false, m.every
		}
		pace.WaitFor(ctx, m.refresh[topic], wait)
	}
}

// applyRoute hands a changed route to the sessions, and starts those that are missing.
func (m *member) applyRoute(ctx context.Context, topic string, r route) {
	c := m.consumer
	c.cfg.Logger.Debug("the route has changed", "topic", topic, "queues", len(r.queues(topic)))

	var added []*broker
	c.mu.Lock()
	c.routes[topic] = r
	for _, b := range c.brokers {
		b.wake.send()
	}
	for name := range r {
		if c.brokers[name] == nil {
			c.brokers[name] = newBroker(name)
			added = append(added, c.brokers[name])
		}
	}
	c.mu.Unlock()

	m.mu.Lock()
	defer m.mu.Unlock()
	for _, b := range added {
		s := newSession(m, b)
		m.sessions = append(m.sessions, s)
		go s.run(ctx)
	}
}

// leave leaves the group on each server as soon as the queues behind that server are released,
// and no earlier, so that nobody takes them before their offsets are stored.
func (m *member) leave(ctx context.Context) {
	c := m.consumer
	byServer := map[*remoting.Client][]*session{}
	for _, s := range m.sessions {
		server, _ := c.cluster.server(s.broker.name) // a broker without one was never up
		byServer[server.Client] = append(byServer[server.Client], s)
	}

	var farewells sync.WaitGroup
	for client, sessions := range byServer {
		farewells.Go(func() {
			answers := false
			for _, s := range sessions {
				<-s.done
				answers = answers || s.broker.up.Load()
			}
			if answers { // closing the connection has the same effect, a moment later
				_, _ = client.Do(ctx, patience, remoting.Command{Code: requestLeave, Fields: remoting.Fields{"clientID": c.id, "consumerGroup": c.cfg.Group}})
			}
		})
	}
	farewells.Wait()
}
