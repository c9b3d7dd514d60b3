package nats

import (
	"slices"
	"sync"
	"time"

	"chsink/source"
)

// lagTrust is how long the count of unread messages is believed.
const lagTrust = 10 * time.Second

// progress counts a share's lag. A filter's sequences have gaps, so they cannot be subtracted.
// It is safe for concurrent use, and no lock is taken under its mutex.
type progress struct {
	mu        sync.Mutex
	confirmed int64
	// unconfirmed has the runs that have been read, in order.
	unconfirmed []countedRun
	// unread is the number of messages behind those, as the server told it at toldAt. That is zero after a failure.
	unread int64
	toldAt time.Time
}

type countedRun struct{ end, messages int64 }

// noteReplay takes the end of a batch that is replayed. Each of its sequences counts as a message.
func (p *progress) noteReplay(end int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if end > p.confirmed {
		p.unconfirmed = append(p.unconfirmed, countedRun{end, end - p.confirmed})
	}
}

func (p *progress) noteRun(r run) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(r.messages) > 0 {
		p.unconfirmed = append(p.unconfirmed, countedRun{r.last.sequence + 1, int64(len(r.messages))})
	}
	p.unread = r.unread
	p.toldAt = time.Now()
}

func (p *progress) doubt() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.toldAt = time.Time{}
}

func (p *progress) confirm(position int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.confirmed = position
	p.unconfirmed = slices.DeleteFunc(p.unconfirmed, func(r countedRun) bool { return r.end <= position })
}

func (p *progress) lag(a *source.Assignment) source.Lag {
	p.mu.Lock()
	defer p.mu.Unlock()
	messages := p.unread
	for _, r := range p.unconfirmed {
		messages += min(r.messages, r.end-p.confirmed)
	}
	return source.Lag{Assignment: a, Confirmed: source.Position(p.confirmed), Messages: messages, Unknown: time.Since(p.toldAt) > lagTrust}
}

// age is how long ago the unread messages were counted.
func (p *progress) age() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.toldAt)
}
