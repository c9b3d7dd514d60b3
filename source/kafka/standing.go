package kafka

import "sync"

// standing is how far the group has heard of this member's topics. It is safe for concurrent use,
// and no other mutex is taken under its own.
type standing struct {
	mu sync.Mutex
	// since has the number of rebalances that had ended when each topic was subscribed.
	since      map[string]int
	rebalances int
	// joined is false before the first rebalance, and from the loss of the membership to the next.
	joined bool
}

func newStanding() *standing { return &standing{since: map[string]int{}} }

func (s *standing) subscribed(topics []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range topics {
		s.since[name] = s.rebalances
	}
}

func (s *standing) unsubscribed(topics []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range topics {
		delete(s.since, name)
	}
}

func (s *standing) rebalanced() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rebalances++
	s.joined = true
}

func (s *standing) lost() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.joined = false
}

func (s *standing) rebalanceCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rebalances
}

// unshared returns those of the topics that the group has not shared out with this member in it.
func (s *standing) unshared(topics map[string]subscribedTopic) (names []string, joined bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.joined {
		return nil, false
	}
	for name := range topics {
		if since, subscribed := s.since[name]; !subscribed || since == s.rebalances {
			names = append(names, name)
		}
	}
	return names, true
}
