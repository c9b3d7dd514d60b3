package registry

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxSchemas  = 1000
	maxRefusals = 1000
	// maxIDs is higher, as each topic has its own entry for an id.
	maxIDs = 50_000

	// A refusal stands for as long as its id has been refused so far, beyond the wait for it, within these bounds.
	shortestRefusal, longestRefusal = time.Second, time.Minute
)

// Cache holds the compiled schemas of one mapping. Looking one up never waits for the registry,
// as the goroutines that decode serve all mappings.
//
// It is safe for concurrent use: any goroutine may look a schema up or load it. mu guards
// the maps alone. No other lock is taken under it, and it is not held during a request or
// while a schema is compiled, so two goroutines may load the same id.
type Cache[S any] struct {
	client   *Client
	kind     string
	compile  func(*Source) (S, error)
	log      *slog.Logger
	patience patience
	// isExamining says that a guess is being examined.
	isExamining atomic.Bool

	mu sync.RWMutex
	// ids leads to schemas, so that topics with the same texts share one.
	ids     map[schemaID]entry
	schemas map[digest]S
	// refusals are kept apart, so that bad messages push no schema out.
	refusals map[schemaID]refusal
	// warned has the doubts that a topic has had its wait and its warning for.
	warned map[topicDoubt]bool
}

// entry is what an id leads to. Its guess is nil if the schema is certain.
type entry struct {
	key   digest
	guess *guess
}

type topicDoubt struct{ topic, doubt string }

// refusal is the reason why the messages of an id are dead letters.
type refusal struct {
	reason       error
	since, until time.Time
}

// ErrOtherKind is in the error for a schema that is not of its cache's kind.
var ErrOtherKind = errors.New("check the mapping's format")

// NewCache makes a cache for schemas of one kind: AVRO, PROTOBUF or JSON.
func NewCache[S any](client *Client, kind string, compile func(*Source) (S, error), log *slog.Logger) *Cache[S] {
	return &Cache[S]{
		client: client, kind: kind, compile: compile, log: log,
		ids: map[schemaID]entry{}, schemas: map[digest]S{}, refusals: map[schemaID]refusal{}, warned: map[topicDoubt]bool{},
	}
}

// NotLoaded says that a message can be read only after Load, which fails in an outage.
// Load takes a time by which the message had been produced, and may wait until some seconds after it.
type NotLoaded struct {
	Load func(ctx context.Context, readAt time.Time) error
}

func (*NotLoaded) Error() string { return "its schema has not been loaded" }

// lookUp returns a schema and the guess behind it, if any. It fails with the reason to refuse its messages, or NotLoaded.
func (c *Cache[S]) lookUp(id schemaID) (schema S, g *guess, err error) {
	c.mu.RLock()
	defer c.mu.RUnlock()

	if known, isKnown := c.ids[id]; isKnown {
		if known.guess.isDue() {
			c.examineSoon(id, known)
		}
		return c.schemas[known.key], known.guess, nil
	}
	if r, isRefused := c.refusals[id]; isRefused && time.Now().Before(r.until) {
		return schema, nil, r.reason
	}
	return schema, nil, c.notLoaded(id)
}

func (c *Cache[S]) notLoaded(id schemaID) *NotLoaded {
	return &NotLoaded{func(ctx context.Context, readAt time.Time) error { return c.load(ctx, id, readAt) }}
}

// load fetches and compiles a schema. It fails only in an outage. If the schema is absent
// or of no use, that is stored as the reason to refuse its messages.
func (c *Cache[S]) load(ctx context.Context, id schemaID, readAt time.Time) error {
	c.mu.RLock()
	if earlier, wasRefused := c.refusals[id]; wasRefused {
		readAt = earlier.since
	}
	c.mu.RUnlock()

	found, err := c.patience.fetch(ctx, readAt, func() (*Source, error) { return c.ask(ctx, id) })
	switch {
	case isAbsence(err), isUnusable(err):
	case err != nil:
		return err
	case found.Type != "" && found.Type != c.kind:
		err = fmt.Errorf("%v is of the type %s, not %s; %w", id, found.Type, c.kind, ErrOtherKind)
	default:
		err = c.add(id, found)
	}

	if err != nil {
		c.refuse(id, err, readAt)
	}
	return nil
}

// ask gets a schema, without a doubt that its topic has been warned of.
func (c *Cache[S]) ask(ctx context.Context, id schemaID) (*Source, error) {
	found, err := c.client.fetch(ctx, id)
	if err != nil {
		return nil, err
	}

	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.warned[topicDoubt{id.topic, found.topicDoubt}] {
		found.doubt, found.isProvisional = "", false
	}
	return found, nil
}

// compileSafely keeps a text that makes a parser panic from ending the process.
func (c *Cache[S]) compileSafely(found *Source) (schema S, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the compiler panicked: %v", cause)
		}
	}()
	return c.compile(found)
}

// add fails if the schema does not compile.
func (c *Cache[S]) add(id schemaID, found *Source) error {
	key := found.digest()
	c.mu.RLock()
	schema, isCompiled := c.schemas[key]
	c.mu.RUnlock()

	if !isCompiled {
		var err error
		if schema, err = c.compileSafely(found); err != nil {
			return fmt.Errorf("%v cannot be used: %w", id, err)
		}
	}
	if found.doubt != "" {
		c.log.Warn("messages may be read with the wrong schema", "schema", id.String(), "topic", id.topic, "reason", found.doubt)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if _, isKnown := c.schemas[key]; !isKnown {
		if gone, wasFull := makeRoom(c.schemas, maxSchemas); wasFull {
			maps.DeleteFunc(c.ids, func(_ schemaID, other entry) bool { return other.key == gone })
		}
		c.schemas[key] = schema
	}

	known := entry{key: key}
	if found.isGuess {
		known.guess = newGuess(found.rank)
	}
	makeRoom(c.ids, maxIDs)
	c.ids[id] = known
	delete(c.refusals, id)

	if found.topicDoubt != "" {
		makeRoom(c.warned, maxIDs)
		c.warned[topicDoubt{id.topic, found.topicDoubt}] = true
	}
	return nil
}

func (c *Cache[S]) refuse(id schemaID, reason error, since time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()

	lasts := min(max(time.Since(since)-mostLag, shortestRefusal), longestRefusal)
	delete(c.refusals, id)
	makeRoom(c.refusals, maxRefusals)
	c.refusals[id] = refusal{reason: reason, since: since, until: time.Now().Add(lasts)}
}

// makeRoom removes any one entry from a map that is full.
func makeRoom[K comparable, V any](entries map[K]V, limit int) (removed K, wasFull bool) {
	if len(entries) < limit {
		return removed, false
	}
	for removed = range entries {
		break
	}
	delete(entries, removed)
	return removed, true
}
