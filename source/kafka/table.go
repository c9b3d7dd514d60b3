package kafka

import (
	"sync"

	"chsink/source"
)

// partitionTable holds the partitions of one session. All of the session's goroutines share it.
// Its mutex also guards the partitions' fields. It is the last in the lock order, and is never
// held across a request or a call of the receiver.
type partitionTable struct {
	mu       sync.Mutex
	owned    map[partitionKey]*partition
	assigned map[*source.Assignment]*partition // those that the receiver has been told of
	turn     uint64                            // the highest value of partition.served
}

func newPartitionTable() *partitionTable {
	return &partitionTable{owned: map[partitionKey]*partition{}, assigned: map[*source.Assignment]*partition{}}
}

// add takes in partitions that the group has given this member.
func (t *partitionTable) add(named map[string][]int32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for topic, numbers := range named {
		for _, number := range numbers {
			if key := (partitionKey{topic, number}); t.owned[key] == nil {
				t.owned[key] = newPartition(key)
			}
		}
	}
}

// remove takes partitions out. With keep, each is replaced by an unannounced one.
func (t *partitionTable) remove(partitions []*partition, keep bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range partitions {
		delete(t.assigned, p.assignment)
		switch {
		case t.owned[p.partitionKey] != p: // it was removed before
		case keep:
			t.owned[p.partitionKey] = newPartition(p.partitionKey)
		default:
			delete(t.owned, p.partitionKey)
		}
	}
}

func (t *partitionTable) owns(p *partition) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.owned[p.partitionKey] == p
}

// find returns those of the named partitions that are owned.
func (t *partitionTable) find(named map[string][]int32) (found []*partition) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for topic, numbers := range named {
		for _, number := range numbers {
			if p := t.owned[partitionKey{topic, number}]; p != nil {
				found = append(found, p)
			}
		}
	}
	return found
}

func (t *partitionTable) all() []*partition {
	return t.where(func(*partition) bool { return true })
}

// where returns the partitions that match. It calls match with the mutex held.
func (t *partitionTable) where(match func(*partition) bool) (found []*partition) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.owned {
		if match(p) {
			found = append(found, p)
		}
	}
	return found
}

// partitionsOf returns the partition of each assignment, or ErrRevoked if any has ended.
func (t *partitionTable) partitionsOf(assignments []*source.Assignment) ([]*partition, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	partitions := make([]*partition, len(assignments))
	for i, a := range assignments {
		partitions[i] = t.assigned[a]
		if partitions[i] == nil {
			return nil, source.ErrRevoked
		}
	}
	return partitions, nil
}

// assignmentsOf returns the assignments that the partitions still have.
func (t *partitionTable) assignmentsOf(partitions []*partition) (assignments []*source.Assignment) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range partitions {
		if t.assigned[p.assignment] != nil {
			assignments = append(assignments, p.assignment)
		}
	}
	return assignments
}

// placesOf returns each partition with its present leader.
func (t *partitionTable) placesOf(partitions []*partition) []place {
	t.mu.Lock()
	defer t.mu.Unlock()
	places := make([]place, len(partitions))
	for i, p := range partitions {
		places[i] = place{p.partitionKey, p.leader}
	}
	return places
}

// firstUnannounced returns, by topic, the first partition that the receiver has not been told of.
func (t *partitionTable) firstUnannounced() map[string]partitionKey {
	t.mu.Lock()
	defer t.mu.Unlock()
	firsts := map[string]partitionKey{}
	for key, p := range t.owned {
		if first, found := firsts[key.topic]; !p.announced() && (!found || key.number < first.number) {
			firsts[key.topic] = key
		}
	}
	return firsts
}

func (t *partitionTable) lags() []source.Lag {
	t.mu.Lock()
	defer t.mu.Unlock()
	lags := make([]source.Lag, 0, len(t.assigned))
	for a, p := range t.assigned {
		lags = append(lags, source.Lag{
			Assignment: a, Confirmed: source.Position(p.confirmed), Messages: max(p.end-p.confirmed, 0),
			Unknown: p.endSeen.IsZero() || p.problem() != nil,
		})
	}
	return lags
}
