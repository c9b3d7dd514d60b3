package registry

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	// A guess stands for as long as it has stood so far, within these bounds, and is then examined again.
	shortestGuess, longestGuess = 10 * time.Second, 10 * time.Minute
	examinationTimeout          = time.Minute
)

// guess is a choice of context that a link or a follower can prove wrong by catching up.
type guess struct {
	rank  rank
	since time.Time
	// due is set by a timer, so that no message has to read the clock. It stays set once the guess is given up.
	due atomic.Bool
}

func newGuess(r rank) *guess {
	g := &guess{rank: r, since: time.Now()}
	g.renew()
	return g
}

func (g *guess) renew() {
	g.due.Store(false)
	time.AfterFunc(min(max(time.Since(g.since), shortestGuess), longestGuess), func() { g.due.Store(true) })
}

// isDue is false for nil.
func (g *guess) isDue() bool { return g != nil && g.due.Load() }

// examineSoon asks the registry beside the mapping, which thus reads on through an outage.
// One examination runs at a time, and only messages start one, so they end with the mapping.
func (c *Cache[S]) examineSoon(id schemaID, known entry) {
	if !c.isExamining.CompareAndSwap(false, true) {
		return
	}
	go func() {
		defer c.isExamining.Store(false)
		ctx, cancel := context.WithTimeout(context.Background(), examinationTimeout)
		defer cancel()
		c.examine(ctx, id, known)
	}()
}

// examine gives a guess up for a claim that is at least as strong. A weaker one is that of a node that lags.
func (c *Cache[S]) examine(ctx context.Context, id schemaID, known entry) {
	found, err := c.client.fetch(ctx, id)
	isSame := err == nil && found.digest() == known.key
	isBeaten := isAmbiguity(err) || err == nil && !isSame && found.rank >= known.guess.rank

	switch {
	case isBeaten:
		c.log.Error("earlier messages may have been read with the wrong schema; check their rows",
			"schema", id.String(), "topic", id.topic, "since", known.guess.since,
			"reason", "the registry now has another schema that suits the topic; to be sure, "+nameTheContext)
		c.forget(id, known)
	case isSame && !found.isGuess:
		c.confirm(id, known)
	default:
		known.guess.renew()
	}
}

func (c *Cache[S]) forget(id schemaID, known entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ids[id] == known {
		delete(c.ids, id)
	}
}

func (c *Cache[S]) confirm(id schemaID, known entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ids[id] == known {
		c.ids[id] = entry{key: known.key}
	}
}
