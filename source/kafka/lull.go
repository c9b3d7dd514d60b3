package kafka

import "time"

// lull lets a fetcher that has caught up look only at the partitions that a response has named.
// Otherwise a trickle over thousands of partitions costs several passes over all of them for each
// fetch. Anything unusual ends it, and so does each round of the manager.
//
// It belongs to its fetcher's goroutine.
type lull struct {
	// whole says that the fetch session has every partition that the fetcher could read.
	whole bool
	// lasts says that the latest response has left no partition behind or failed.
	lasts bool
	// named are the partitions of that response.
	named []*sessionEntry
	// allSeen is when the ends of all partitions were last noted.
	allSeen time.Time
}

func (l *lull) end() { *l = lull{named: l.named[:0]} }

// sendInLull starts a request that moves the named partitions on, and reports whether that is all there is to do.
func (f *fetcher) sendInLull() bool {
	if !f.lull.lasts || !f.fetchSession.incremental() || len(f.stock.replies) > 0 || len(f.alarm) > 0 {
		return false
	}

	f.table.mu.Lock()
	var moved []partitionFetch
	for _, entry := range f.lull.named {
		p := entry.partition
		isSame := p.broker() == f.broker && p.fetchable() && p.topicID == entry.topicID
		if !isSame || entry.failed || p.next < p.end {
			f.table.mu.Unlock()
			return false
		}
		moved = append(moved, p.fetchFrom(p.next))
	}
	f.table.mu.Unlock()

	f.size.shareOut(moved)
	f.start(f.fetchSession.amend(moved, f.size.bytes, pollTime(len(f.fetchSession.entries))), false)
	return true
}

// entriesToNote are those whose ends the latest response may have changed, or has confirmed for too long unnoted.
func (f *fetcher) entriesToNote() []*sessionEntry {
	if f.lull.lasts && time.Since(f.lull.allSeen) < pollTime(len(f.fetchSession.entries))/2 {
		return f.lull.named
	}
	f.lull.allSeen = time.Now()
	return f.fetchSession.all()
}
