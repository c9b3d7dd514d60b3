package kafka

import (
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"chsink/source"
)

// A broker that lags behind its cluster gives old metadata, and each round asks another broker. So
// what contradicts earlier answers is believed only when so many in a row have said it.
const (
	answersForAnotherID   = 3
	answersForOlderLeader = 5
)

// history is what this process has seen of its topics and of the group's offsets. It outlives the
// sessions, and tells a partition that has lost its offset from one that never had one.
//
// It is safe for concurrent use. No other mutex is taken under its own.
type history struct {
	mu     sync.Mutex
	topics map[string]*topicHistory
}

type topicHistory struct {
	id topicID
	// otherIDs counts the latest answers that have given it another id.
	otherIDs int

	// described is set by the first answer that says whether the topic exists.
	described  bool
	partitions int
	// original counts the partitions of that answer. start_from applies only to those: all in a later one is new.
	original int

	// surveyed is set by the first look at the group's offsets, which comes before this member
	// subscribes. begun is one more than the last partition that had an offset then. When an offset
	// that was seen has gone, it grows to the number of partitions, as any of them may have had one.
	surveyed bool
	begun    int32
	offsets  map[int32]seenOffset
}

// seenOffset is the latest offset that the group is known to have had.
type seenOffset struct {
	offset int64
	id     topicID
	// ours says that this process has owned the partition at that offset.
	ours bool
	at   time.Time
}

// topicChange is how a topic differs from what was known of it.
type topicChange int

const (
	unchanged topicChange = iota
	resized
	replaced
)

func newHistory() *history { return &history{topics: map[string]*topicHistory{}} }

func (h *history) topicLocked(name string) *topicHistory {
	if h.topics[name] == nil {
		h.topics[name] = &topicHistory{offsets: map[int32]seenOffset{}}
	}
	return h.topics[name]
}

// keepOnly forgets the topics that have left the subscription.
func (h *history) keepOnly(topics map[string]subscribedTopic) {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.topics, func(name string, _ *topicHistory) bool {
		_, kept := topics[name]
		return !kept
	})
}

// follow takes in a topic's layout. It returns the layout to go by, which has an error if it is not to be used.
func (h *history) follow(name string, layout topicLayout) (topicLayout, topicChange) {
	h.mu.Lock()
	defer h.mu.Unlock()
	topic := h.topicLocked(name)
	if !topic.described && layout.saysWhetherItExists() {
		topic.described = true
		topic.original = len(layout.leaders)
		topic.partitions = len(layout.leaders)
	}
	if layout.err != nil {
		return layout, unchanged
	}

	change := unchanged
	if topic.partitions != len(layout.leaders) {
		change = resized
	}
	if layout.id.differsFrom(topic.id) {
		topic.otherIDs++
		if topic.otherIDs < answersForAnotherID {
			return topicLayout{err: fmt.Errorf("topic %s has another id than before", name)}, unchanged
		}
		change = replaced
		topic.original = 0
	}

	topic.otherIDs = 0
	topic.partitions = len(layout.leaders)
	topic.noteID(layout.id)
	layout.id = topic.id
	return layout, change
}

// noteID keeps the last id that is known, as brokers answer with and without one during an upgrade.
func (t *topicHistory) noteID(id topicID) {
	if !id.known() {
		return
	}
	if !t.id.known() {
		for number, seen := range t.offsets {
			seen.id = id
			t.offsets[number] = seen
		}
	}
	t.id = id
}

// noteOwn remembers the offset of a partition that this process owns.
func (h *history) noteOwn(key partitionKey, id topicID, offset int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.topicLocked(key.topic).offsets[key.number] = seenOffset{offset: offset, id: id, ours: true, at: time.Now()}
}

// noteStored remembers what the group has stored for the topics, whoever has committed it.
// An offset that was committed after the group was asked may be missing from the answer.
func (h *history) noteStored(topics map[string]subscribedTopic, stored kadm.OffsetResponses, asked time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for name := range topics {
		topic := h.topicLocked(name)
		if topic.hasLostAnOffset(stored[name], asked) {
			topic.begun = max(topic.begun, int32(topic.partitions))
		}

		for number, o := range stored[name] {
			if o.Err != nil || o.At < 0 {
				continue
			}
			if !topic.surveyed {
				topic.begun = max(topic.begun, number+1)
			}
			if seen := topic.offsets[number]; !seen.ours || seen.offset != o.At {
				topic.offsets[number] = seenOffset{offset: o.At, id: topic.id, at: time.Now()}
			}
		}
		topic.surveyed = true
	}
}

func (t *topicHistory) hasLostAnOffset(stored map[int32]kadm.OffsetResponse, asked time.Time) bool {
	for number, seen := range t.offsets {
		o, listed := stored[number]
		isGone := !listed || o.Err == nil && o.At < 0
		if isGone && seen.at.Before(asked) {
			return true
		}
	}
	return false
}

// beginning says where a partition starts that has no offset to go on from.
type beginning struct {
	from beginningPlace
	// offset is for fromLastSeen.
	offset int64
	// reset is why the group's offset is gone, or empty if it has never had one.
	reset resetCause
}

type beginningPlace int

const (
	fromLogStart beginningPlace = iota
	fromConfigured
	fromLastSeen
)

// beginningOf takes the group's offset for a partition, which is negative if there is none. It
// reports false if reading is to go on from there.
func (h *history) beginningOf(key partitionKey, stored int64, configured source.Start) (_ beginning, needed bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	topic := h.topicLocked(key.topic)
	seen, wasSeen := topic.offsets[key.number]
	ofEarlierTopic := wasSeen && seen.id.differsFrom(topic.id)

	// A commit that raced the deletion of the earlier topic can have landed on this one.
	strayed := ofEarlierTopic && seen.ours && seen.offset == stored && stored > 0
	switch {
	case stored >= 0 && !strayed:
		return beginning{}, false
	case ofEarlierTopic:
		return beginning{from: fromLogStart, reset: topicRecreated}, true
	case wasSeen && topic.id.known():
		return beginning{from: fromLastSeen, offset: seen.offset, reset: offsetExpired}, true
	case wasSeen:
		// Without ids this may be another topic, whose messages before that offset are new.
		return beginning{from: fromLogStart, reset: offsetExpired}, true
	case key.number < topic.begun:
		// Partitions are added at the end, so this one was there when a later one was read.
		return beginning{from: fromLogStart, reset: offsetMissing}, true
	case int(key.number) >= topic.original:
		return beginning{from: fromLogStart}, true
	case topic.begun == 0:
		return beginning{from: fromConfigured}, true
	case timeOf(configured) != logStart:
		// It was added while no instance ran, or else the group's first start never reached its leader.
		return beginning{from: fromLogStart, reset: offsetMissing}, true
	}
	return beginning{from: fromLogStart}, true
}

// in returns the beginning's offset in a log, and the reset that the receiver must be asked about.
func (b beginning) in(log extent) (offset int64, reset resetCause) {
	switch {
	case b.reset != topicRecreated && log.end == 0:
		return 0, "" // nothing has ever been written, so nothing can be lost or repeated
	case b.from == fromLastSeen:
		return b.offset, b.reset
	}
	return log.found, b.reset
}
