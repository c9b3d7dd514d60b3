package kafka

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// sessionFrom is the number of partitions from which a fetch asks for a session. Fewer cost little
// to name each time, and a broker has only 1,000 sessions by default for all its clients.
const sessionFrom = 16

// The epochs of a fetch that names all its partitions. Either closes the session whose id it has.
const (
	openingEpoch     = 0
	sessionlessEpoch = -1
)

// partitionFetch is what a fetcher wants of one partition.
type partitionFetch struct {
	fetchTarget
	partition *partition
	served    uint64 // the partition's, when the fetch was planned
	// behind says that the log is known to go on from the offset.
	behind bool
}

// fetchFrom is the fetch of the partition at an offset. The caller holds the table's mutex.
func (p *partition) fetchFrom(offset int64) partitionFetch {
	target := fetchTarget{partitionKey: p.partitionKey, topicID: p.topicID, epoch: p.leader.epoch, offset: offset}
	return partitionFetch{fetchTarget: target, partition: p, served: p.served, behind: offset < p.end}
}

// fetchSession mirrors what a broker remembers of one fetcher's requests (KIP-227). In a session a
// request names only the partitions that have changed, and so does its response. Without one, the
// mirror has the partitions of the last request.
//
// Each request must be followed by answered or failed. It belongs to its fetcher's goroutine.
type fetchSession struct {
	id int32 // zero if the broker has granted none
	// epoch is that of the next request. While it is openingEpoch, requests name all partitions.
	epoch  int32
	byName bool

	entries map[partitionKey]*sessionEntry
	names   map[topicID]string
	// requests counts them, and so marks the entries that the latest one has wanted.
	requests uint64
}

type sessionEntry struct {
	partitionFetch
	wantedBy uint64
	// failed says that the latest response has an error for the partition.
	failed bool
}

func (s *fetchSession) incremental() bool { return s.epoch != openingEpoch }

// request returns the request after which the broker reads the wanted partitions, and no others.
func (s *fetchSession) request(wanted []partitionFetch, maxBytes int, wait time.Duration) fetchRequest {
	s.requests++
	byName := slices.ContainsFunc(wanted, partitionFetch.lacksID)
	if byName != s.byName {
		s.epoch = openingEpoch // a session has either names or ids
		s.byName = byName
	}

	changed, sameIDs := s.update(wanted)
	if !sameIDs {
		s.epoch = openingEpoch
	}
	forgotten := s.removeUnwanted()
	if !s.incremental() {
		changed = slices.Clone(wanted)
		forgotten = nil
	}

	req := newFetchRequest(inTurn(changed), maxBytes, wait)
	req.byName = byName
	req.ForgottenTopics = forgotten
	req.SessionID = s.id
	req.SessionEpoch = s.epoch
	if !s.incremental() && len(wanted) < sessionFrom {
		req.SessionEpoch = sessionlessEpoch
	}
	return req
}

// amend returns an incremental request that moves some of the session's partitions, and keeps all others.
func (s *fetchSession) amend(moved []partitionFetch, maxBytes int, wait time.Duration) fetchRequest {
	changed, _ := s.update(moved)
	req := newFetchRequest(inTurn(changed), maxBytes, wait)
	req.byName = s.byName
	req.SessionID = s.id
	req.SessionEpoch = s.epoch
	return req
}

// update enters the wanted partitions, and returns those that the broker has to be told of. It also
// reports whether all topics have kept their ids, by which the broker knows its entries.
func (s *fetchSession) update(wanted []partitionFetch) (changed []partitionFetch, sameIDs bool) {
	if s.entries == nil {
		s.entries = map[partitionKey]*sessionEntry{}
		s.names = map[topicID]string{}
	}

	sameIDs = true
	for _, w := range wanted {
		entry := s.entries[w.partitionKey]
		if entry == nil {
			entry = &sessionEntry{}
			s.entries[w.partitionKey] = entry
		} else if entry.topicID != w.topicID {
			sameIDs = false
			delete(s.names, entry.topicID)
		}

		if entry.fetchTarget != w.fetchTarget {
			changed = append(changed, w)
			s.names[w.topicID] = w.topic
		}
		*entry = sessionEntry{partitionFetch: w, wantedBy: s.requests}
	}
	return changed, sameIDs
}

// removeUnwanted removes the entries that the latest request has not wanted, and lists them for the broker.
func (s *fetchSession) removeUnwanted() (forgotten []kmsg.FetchRequestForgottenTopic) {
	places := map[string]int{}
	for key, entry := range s.entries {
		if entry.wantedBy == s.requests {
			continue
		}
		delete(s.entries, key)
		delete(s.names, entry.topicID)

		if _, listed := places[key.topic]; !listed {
			places[key.topic] = len(forgotten)
			forgotten = append(forgotten, kmsg.FetchRequestForgottenTopic{Topic: key.topic, TopicID: entry.topicID})
		}
		topic := &forgotten[places[key.topic]]
		topic.Partitions = append(topic.Partitions, key.number)
	}

	// Those topics may have other partitions left.
	if len(forgotten) > 0 {
		for key, entry := range s.entries {
			s.names[entry.topicID] = key.topic
		}
	}
	return forgotten
}

// inTurn sorts the partitions so that those served longest ago come first. Within a session the
// broker keeps that order up, by moving each partition that it has served to the end.
func inTurn(fetches []partitionFetch) []fetchTarget {
	slices.SortFunc(fetches, func(a, b partitionFetch) int {
		return cmp.Or(cmp.Compare(a.served, b.served), cmp.Compare(a.topic, b.topic))
	})

	targets := make([]fetchTarget, len(fetches))
	for i, f := range fetches {
		targets[i] = f.fetchTarget
	}
	return targets
}

// answered takes in a response that has no error of its own. A broker that grants no session, or has
// just ended it, answers with the id zero.
func (s *fetchSession) answered(resp *kmsg.FetchResponse) {
	s.id = resp.SessionID
	switch {
	case s.id == 0:
		s.epoch = openingEpoch
	case s.epoch == math.MaxInt32:
		s.epoch = 1
	default:
		s.epoch++
	}
}

// failed follows a request after which nobody knows what the broker remembers. The next one replaces the session.
func (s *fetchSession) failed() { s.epoch = openingEpoch }

// find returns what was wanted of a partition that a response names, or nil if nothing was.
func (s *fetchSession) find(resp *kmsg.FetchResponse, topic *kmsg.FetchResponseTopic, number int32) *sessionEntry {
	name := topic.Topic
	if resp.Version > lastFetchByName {
		name = s.names[topic.TopicID]
	}
	return s.entries[partitionKey{name, number}]
}

func (s *fetchSession) all() []*sessionEntry {
	return slices.AppendSeq(make([]*sessionEntry, 0, len(s.entries)), maps.Values(s.entries))
}

// partitions lists those that the latest request has wanted.
func (s *fetchSession) partitions() []*partition {
	partitions := make([]*partition, 0, len(s.entries))
	for _, entry := range s.entries {
		partitions = append(partitions, entry.partition)
	}
	return partitions
}

// end forgets the session. If the broker has granted one, it returns the request that closes that.
func (s *fetchSession) end() (closing fetchRequest, granted bool) {
	closing = newFetchRequest(nil, 0, 0)
	closing.byName = s.byName
	closing.SessionID = s.id
	closing.SessionEpoch = sessionlessEpoch

	*s = fetchSession{}
	return closing, closing.SessionID != 0
}
