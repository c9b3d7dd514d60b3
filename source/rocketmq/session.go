package rocketmq

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"chsink/internal/remoting"
	"chsink/source/internal/pace"
)

// settleTime is how long the others get to come back to a restarted broker, before
// its list of members is believed.
const settleTime = 3 * time.Second

// session is this instance's membership on one broker. Each broker has a list of members, locks
// and offsets of its own, and its queues are shared out by its own list. Where the lists agree,
// that gives the Java client's shares. The fields belong to the goroutine of run.
type session struct {
	member   *member
	consumer *consumer
	broker   *broker
	// done is closed when all of its queues have been released for good.
	done chan struct{}

	// listed has the topics whose routes name the broker, and dropped those whose routes did.
	listed  map[string]*listing
	dropped map[string]bool
	// closed has each topic's queues that have left the route.
	closed map[string]map[queueKey]closedQueue
	// joined is the connection over which the broker took the last heartbeat, or zero after a failure.
	joined     connectionID
	everJoined bool
	settledAt  time.Time
	releases   sync.WaitGroup
}

func newSession(m *member, b *broker) *session {
	return &session{
		member: m, consumer: m.consumer, broker: b, done: make(chan struct{}),
		listed: map[string]*listing{}, dropped: map[string]bool{}, closed: map[string]map[queueKey]closedQueue{},
	}
}

func (s *session) run(ctx context.Context) {
	defer close(s.done)
	for ctx.Err() == nil {
		wait := s.member.every
		if !s.round(ctx) {
			wait = min(wait, retryPause)
		}
		pace.Wait(ctx, 20*time.Millisecond) // a broken connection wakes it again at once
		pace.WaitFor(ctx, s.broker.wake, wait)
	}

	s.release(ctx, s.held(func(*queue) bool { return true }), handOver)
	s.releases.Wait()
}

// round does all that is due, and reports whether nothing is left to try again soon.
func (s *session) round(ctx context.Context) (done bool) {
	s.followRoutes(ctx)
	s.release(ctx, s.held(func(q *queue) bool { return q.mustYield }), yield)
	s.release(ctx, s.held(func(q *queue) bool { return q.blocksBatch }), setAside)
	defer s.forgetDeletedTopics(ctx)
	if len(s.listed) == 0 {
		s.releases.Wait() // whose last commits the broker may still take
		s.setAway()
		return true
	}

	err := s.attend(ctx)
	if ctx.Err() != nil {
		return true
	}
	if err != nil {
		s.setAway()
		err = fmt.Errorf("broker %s: %w", s.broker.name, err)
	}
	for topic := range s.listed {
		s.report(topic, aboutHealth, err)
		if err != nil {
			s.member.refresh[topic].send() // another server may have taken its place
		}
	}
	if err != nil {
		return false
	}

	done = s.storePending(ctx)
	done = s.balance(ctx) && done
	for topic := range s.listed {
		s.watchClosed(ctx, topic)
	}
	s.member.started()
	return done
}

func (s *session) setAway() {
	s.broker.up.Store(false)
	s.joined = connectionID{}
}

// attend sends a heartbeat and renews the locks. A proxy answers heartbeats itself, so only the
// locks show whether the broker behind it is there.
func (s *session) attend(ctx context.Context) error {
	server, err := s.consumer.cluster.server(s.broker.name)
	if err != nil {
		return err
	}
	if _, err := server.Do(ctx, requestTimeout, s.consumer.heartbeat()); err != nil {
		return err
	}
	connection := server.connection()
	if err := s.renew(ctx); err != nil {
		return err
	}

	if connection != s.joined && s.everJoined {
		s.settledAt = time.Now().Add(settleTime)
		s.storeAllAgain()
	}
	s.joined = connection
	s.everJoined = true
	s.broker.up.Store(true)
	return nil
}

// storeAllAgain has all offsets checked and stored again. A broker that has restarted saved them only
// every five seconds, and a slave has copied them even less often.
func (s *session) storeAllAgain() {
	if s.consumer.broadcasting() {
		return
	}
	queues := s.held(func(*queue) bool { return true })
	s.consumer.mu.Lock()
	defer s.consumer.mu.Unlock()
	for _, q := range queues {
		q.storeAgain = true
	}
}

// storePending stores the offsets that are owed, and reports whether none is left.
// Each topic has its own turn, as an ACL may refuse only one.
func (s *session) storePending(ctx context.Context) (done bool) {
	done = true
	for topic := range s.listed {
		queues := s.held(func(q *queue) bool { return q.Topic == topic && q.owesLocked() })
		if len(queues) > 0 && (!s.broker.up.Load() || s.consumer.commit(context.WithoutCancel(ctx), s.broker, queues) != nil) {
			done = false
		}
	}
	return done
}

// The subjects about which a session reports.
const (
	aboutHealth  = "health"
	aboutListing = "listing"
	aboutShare   = "share"
	aboutOthers  = "others"
	aboutClosed  = "closed queues"
)

func (s *session) report(topic, subject string, err error) {
	s.consumer.board.Set(topic, subject+" of "+s.broker.name, err)
}

// held lists the broker's queues that match and are not on their way out. It calls match with the consumer's mutex held.
func (s *session) held(match func(*queue) bool) (queues []*queue) {
	s.consumer.mu.Lock()
	defer s.consumer.mu.Unlock()
	for _, q := range s.consumer.queues {
		if q.broker == s.broker && !q.leaving && match(q) {
			queues = append(queues, q)
		}
	}
	return queues
}

func (c *consumer) heartbeat() remoting.Command {
	type group struct {
		Name          string          `json:"groupName"`
		Type          string          `json:"consumeType"`
		Model         string          `json:"messageModel"`
		From          string          `json:"consumeFromWhere"`
		Subscriptions []*subscription `json:"subscriptionDataSet"`
	}
	g := group{c.cfg.Group, "CONSUME_PASSIVELY", "CLUSTERING", "CONSUME_FROM_FIRST_OFFSET", slices.Collect(maps.Values(c.topics))}
	if c.broadcasting() {
		g.Model = "BROADCASTING"
	}
	body, _ := json.Marshal(struct { // plain values cannot fail
		ID     string  `json:"clientID"`
		Groups []group `json:"consumerDataSet"`
	}{c.id, []group{g}})
	return remoting.Command{Code: requestHeartbeat, Body: body}
}
