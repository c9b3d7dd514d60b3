package kafka

import (
	"sync"
	"time"
)

// The sizes of a fetch, as far as the memory allows them.
const (
	// smallestFetch is granted whatever the memory.
	smallestFetch = 128 << 10
	// reservedFetch is kept free for each fetcher.
	reservedFetch = 1 << 20
	// nearFetch is enough for a broker that answers quickly.
	nearFetch = 2 << 20
	// largestFetch is below the 55 MiB that a broker sends at most by default.
	largestFetch = 48 << 20
)

// A fetch for which the broker has data grows if it takes longer than farReply, and shrinks if it
// takes less than nearReply. Past slowReply the link or the broker is the limit, and a larger
// fetch would only come closer to its deadline.
const (
	nearReply = 15 * time.Millisecond
	farReply  = 40 * time.Millisecond
	slowReply = time.Second
)

// fetchMemory shares out the memory for responses among a session's fetchers. Each has a part
// reserved, and those that want more share the rest evenly.
//
// It is safe for concurrent use. No other mutex is taken under its own.
type fetchMemory struct {
	// total is the most that the sizes of the fetches add up to.
	total int

	mu     sync.Mutex
	claims []*memoryClaim // one for each fetcher
}

type memoryClaim struct{ wanted, granted int }

// newFetchMemory allows for two responses of each fetcher: one in its stock, and one in flight.
func newFetchMemory(bufferBytes int) *fetchMemory { return &fetchMemory{total: bufferBytes / 2} }

func (m *fetchMemory) newClaim() *memoryClaim {
	m.mu.Lock()
	defer m.mu.Unlock()
	claim := &memoryClaim{}
	m.claims = append(m.claims, claim)
	return claim
}

// resize returns the size of fetch that a claim may have from now on.
func (m *fetchMemory) resize(claim *memoryClaim, wanted int) (granted int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	reserved := min(m.total/len(m.claims), reservedFetch)
	spare := m.total - reserved*len(m.claims)

	free, rivals := spare, 0
	for _, other := range m.claims {
		if other != claim && other.wanted > reserved {
			free -= max(other.granted-reserved, 0)
			rivals++
		}
	}

	allowed := reserved + max(min(free, spare/(rivals+1)), 0)
	claim.wanted = wanted
	claim.granted = max(min(wanted, allowed), smallestFetch)
	return claim.granted
}

// fetchSize is how much one fetcher asks for. One request is in flight at a time, so a broker
// that is farther away needs larger ones for the same rate. It belongs to the fetcher's goroutine.
type fetchSize struct {
	memory *fetchMemory
	claim  *memoryClaim
	bytes  int
}

// newFetchSize needs a reset before it is used.
func newFetchSize(memory *fetchMemory) *fetchSize {
	return &fetchSize{memory: memory, claim: memory.newClaim()}
}

// reset gives back all but the reserved memory.
func (s *fetchSize) reset() { s.bytes = s.memory.resize(s.claim, reservedFetch) }

// adapt sets the next size from how a request has fared, which has brought so many bytes.
func (s *fetchSize) adapt(outcome fetchOutcome, brought int, caughtUp bool) {
	// Only a fetch that was behind is timed. Any other may have waited for data.
	near := outcome.behind && outcome.took < nearReply
	far := outcome.behind && outcome.took > farReply && outcome.took < slowReply
	overloaded := outcome.behind && outcome.took > 2*slowReply || outcome.resp.ThrottleMillis > 0

	wanted := max(s.bytes, nearFetch)
	switch {
	case overloaded, caughtUp && brought < s.bytes/4:
		wanted = max(s.bytes/2, reservedFetch)
	case near:
		wanted = max(s.bytes/2, nearFetch)
	case far && !caughtUp:
		wanted = min(2*wanted, largestFetch)
	}
	s.bytes = s.memory.resize(s.claim, wanted)
}

// shareOut sets how much each partition may bring, and reports whether any is behind. Those share
// the fetch. The limit of the others never changes, as a session would have to name them for that.
func (s *fetchSize) shareOut(due []partitionFetch) (anyBehind bool) {
	var behind int
	for _, w := range due {
		if w.behind {
			behind++
		}
	}

	for i := range due {
		due[i].maxBytes = partitionBytes
		if due[i].behind {
			due[i].maxBytes = max(s.bytes/behind, partitionBytes)
		}
	}
	return behind > 0
}
