package simulation

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"chsink/internal/cluster"
	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/store"
	"chsink/internal/table"
	"chsink/source"
	"chsink/writer"
)

// client is one process's store.Cluster. It does for the model what package writer does for real servers.
//
// The model has no DDL for a pipeline, and no commands. Their methods are those of the nil
// interface, and panic.
type client struct {
	store.Cluster
	model  *ClickHouse
	via    caller
	shards []*shardClient
}

// Connect returns a client whose calls are served at once, on the caller's goroutine.
func (c *ClickHouse) Connect(protocol string) store.Cluster {
	options := cluster.Options{Protocol: protocol}
	for replicas := range slices.Chunk(c.servers, len(c.servers)/len(c.shards)) {
		var addresses []string
		for _, s := range replicas {
			addresses = append(addresses, s.address)
		}
		options.Shards = append(options.Shards, addresses)
	}
	return c.connect(options, &directCaller{})
}

// directCaller serves one call at a time.
type directCaller struct{ mu sync.Mutex }

func (d *directCaller) call(_ context.Context, _ call, serve func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return serve()
}

func (c *ClickHouse) connect(options cluster.Options, via caller) *client {
	cl := &client{model: c, via: serverCaller{via}}
	for _, addresses := range options.Shards {
		shard := &shardClient{model: c, via: cl.via, addresses: addresses, overHTTP: options.Protocol == "http"}
		for _, address := range addresses {
			shard.servers = append(shard.servers, c.serverAt(address))
		}
		cl.shards = append(cl.shards, shard)
	}
	return cl
}

// serverCaller gives the network's errors the form that they have from package writer.
type serverCaller struct{ caller }

func (s serverCaller) call(ctx context.Context, c call, serve func() error) error {
	err := s.caller.call(ctx, c, serve)
	if _, fromServer := errors.AsType[*writer.Error](err); err != nil && !fromServer {
		return &writer.Error{Class: writer.Transient, Message: err.Error()}
	}
	return err
}

func (c *client) Wake(context.Context, func(string)) {}

func (c *client) Close() {}

func (c *client) Shards(context.Context) ([]store.Shard, error) {
	var shards []store.Shard
	for _, shard := range c.shards {
		shards = append(shards, shard)
	}
	return shards, nil
}

// Describe takes the table from the first server that has it.
func (c *client) Describe(ctx context.Context, name table.Name) (*table.Table, error) {
	return ask(ctx, c.via, call{step: stepQuery, subject: "describe " + name.Table}, func() (t *table.Table, err error) {
		for _, shard := range c.shards {
			for _, s := range shard.servers {
				if t, err = s.describe(name); err == nil {
					return t, nil
				}
			}
		}
		return nil, err
	})
}

func (c *client) CreateDeadLetters(context.Context, *table.Table, time.Duration) error { return nil }

func (c *client) InsertDeadLetters(ctx context.Context, plan *decode.Plan, _ time.Duration, _ []cluster.Setting, blocks []column.Block) error {
	values := readColumn(plan, blocks, "value")
	return c.via.call(ctx, call{step: stepDeadLetters, subject: strconv.Itoa(len(values))}, func() error {
		if _, err := c.shards[0].anyServer(); err != nil {
			return err
		}
		for _, v := range values {
			c.model.deadLetters[v.text] = true
		}
		return nil
	})
}

// shardClient is a store.Shard.
type shardClient struct {
	model     *ClickHouse
	via       caller
	addresses []string
	servers   []*server
	overHTTP  bool
	// inserts counts those that were opened, so that the replicas take turns. Only the model's side touches it.
	inserts int
}

func (sh *shardClient) Members() cluster.Members {
	return cluster.Members{Weight: 1, Addresses: sh.addresses}
}

func (sh *shardClient) TellsDuplicates() bool { return !sh.overHTTP }

func (sh *shardClient) query(what string) call {
	return call{step: stepQuery, subject: sh.addresses[0] + " " + what}
}

func (sh *shardClient) anyServer() (s *server, err error) {
	for _, s := range sh.servers {
		if err = s.checkUp(); err == nil {
			return s, nil
		}
	}
	return nil, err
}

func (sh *shardClient) Open(ctx context.Context, in writer.Insert) (cluster.OpenInsert, error) {
	subject := sh.addresses[0] + " " + in.Plan.Table.Name.Table
	opened, err := ask(ctx, sh.via, call{step: stepOpen, subject: subject}, func() (connection, error) { return sh.openOnAny(in) })
	if err != nil {
		return nil, err
	}
	return &openInsert{shard: sh, connection: opened, insert: in}, nil
}

// openOnAny fails over, and prefers an error that is not transient.
func (sh *shardClient) openOnAny(in writer.Insert) (connection, error) {
	sh.inserts++
	var failure error
	for i := range sh.servers {
		opened, err := sh.servers[(sh.inserts+i)%len(sh.servers)].open(in)
		if err == nil {
			return opened, nil
		}
		if writer.ClassOf(failure) == writer.Transient {
			failure = err
		}
	}
	return connection{}, failure
}

func (sh *shardClient) Guard(ctx context.Context, plan *decode.Plan) (*writer.Guard, error) {
	return ask(ctx, sh.via, sh.query("guard "+plan.Table.Name.Table), func() (*writer.Guard, error) {
		s, err := sh.anyServer()
		if err != nil {
			return nil, err
		}
		return s.guard(plan.Table.Name), nil
	})
}

func (sh *shardClient) Clocks(ctx context.Context, _ *writer.Guard) ([]cluster.Clock, error) {
	clocks, err := ask(ctx, sh.via, sh.query("clocks"), func() (clocks []cluster.Clock, err error) {
		for _, s := range sh.servers {
			if !s.down {
				clocks = append(clocks, s.clock())
			}
		}
		_, err = sh.anyServer()
		return clocks, err
	})
	for i := range clocks {
		clocks[i].Read = time.Now()
	}
	return clocks, err
}

func (sh *shardClient) PartsSince(ctx context.Context, target cluster.Target, since time.Time) (int64, error) {
	name := target.Name
	return ask(ctx, sh.via, sh.query("parts "+name.Table), func() (int64, error) {
		s, err := sh.anyServer()
		if err != nil {
			return 0, err
		}
		t, before := s.data[name.Table], since.Truncate(time.Second).Add(-s.skew-time.Nanosecond)
		return t.partsUntil(time.Now()) - t.partsUntil(before), nil
	})
}

func (sh *shardClient) CountRows(ctx context.Context, plan *decode.Plan, p *source.Partition, start, end source.Position) (map[int64]int, error) {
	name := plan.Table.Name.Table
	return ask(ctx, sh.via, sh.query("count "+name), func() (map[int64]int, error) {
		s, err := sh.anyServer()
		if err != nil {
			return nil, err
		}
		counts := map[int64]int{}
		for _, r := range s.data[name].rows {
			if r.Offset >= int64(start) && r.Offset < int64(end) && r.Topic == p.Topic && r.Partition == p.Name {
				counts[r.Offset]++
			}
		}
		return counts, nil
	})
}

func (sh *shardClient) Scratch(ctx context.Context, in writer.Insert, engine writer.Engine) (store.Scratch, error) {
	err := sh.via.call(ctx, sh.query("scratch "+in.Plan.Table.Name.Table), func() error {
		s, err := sh.anyServer()
		if err != nil {
			return err
		}
		return s.checkTable(in.Plan.Table)
	})
	return scratch{shard: sh, plan: in.Plan, hasViews: engine == writer.ViewEngine, refusedIn: map[uint64]int{}}, err
}

// scratch is a store.Scratch that keeps no rows.
type scratch struct {
	shard    *shardClient
	plan     *decode.Plan
	hasViews bool
	// refusedIn has the outage of the view in which each row was last refused.
	refusedIn map[uint64]int
}

func (s scratch) Try(ctx context.Context, blocks ...column.Block) ([]string, *writer.Error, error) {
	rows, name := readRows(s.plan, blocks), s.plan.Table.Name.Table
	if !s.hasViews && checkConstraint(rows) == nil {
		return nil, nil, nil // the trips that find nothing would only slow the simulation down
	}

	time.Sleep(time.Duration(s.shard.model.trialTime.Load()))
	refusal, err := ask(ctx, s.shard.via, s.shard.query("try "+name), func() (*writer.Error, error) {
		s.shard.model.trials++
		server, err := s.shard.anyServer()
		if err != nil {
			return nil, err
		}
		if refusal := checkConstraint(rows); refusal != nil || !s.hasViews {
			return refusal, nil
		}
		s.noteOutage(server.data[name], rows)
		return server.data[name].checkView(rows), nil
	})
	return nil, refusal, err
}

func (s scratch) Violations(ctx context.Context, owners []uint32, blocks ...column.Block) (map[uint32]*writer.Error, error) {
	rows := readRows(s.plan, blocks)
	return ask(ctx, s.shard.via, s.shard.query("violations "+s.plan.Table.Name.Table), func() (map[uint32]*writer.Error, error) {
		s.shard.model.trials++
		if _, err := s.shard.anyServer(); err != nil {
			return nil, err
		}
		violations := map[uint32]*writer.Error{}
		for i, owner := range owners {
			if violation := checkConstraint(rows[i : i+1]); violation != nil {
				violations[owner] = violation
			}
		}
		return violations, nil
	})
}

// Alike finds none, as the model's tables have no expression that throws.
func (scratch) Alike(context.Context, column.Block, []uint32, ...column.Block) ([]uint32, error) {
	return nil, nil
}

// Related finds none, for the same reason.
func (scratch) Related(context.Context, column.Block, []uint32, ...column.Block) ([][][]uint32, error) {
	return nil, nil
}

func (s scratch) noteOutage(t *storage, rows []Row) {
	if !t.viewThrows {
		return
	}
	for _, r := range rows {
		if before, found := s.refusedIn[r.ID]; found && before != t.viewBreaks {
			s.shard.model.framed[r.ID] = true
		}
		s.refusedIn[r.ID] = t.viewBreaks
	}
}

func (scratch) Untried() []error { return nil }

// openInsert is a cluster.OpenInsert.
type openInsert struct {
	shard      *shardClient
	connection connection
	insert     writer.Insert
}

func (o *openInsert) Time() time.Time { return o.connection.openedThere }

func (o *openInsert) Timeout() time.Duration { return o.connection.timeout }

func (o *openInsert) Server() cluster.Identity { return o.connection.identity }

func (o *openInsert) WasDelayed() bool { return false }

func (o *openInsert) Abandon(context.Context) {}

func (o *openInsert) Send(ctx context.Context) (bool, error) {
	name, token := o.insert.Plan.Table.Name.Table, o.insert.Token
	rows := readRows(o.insert.Plan, o.insert.Blocks)

	if o.insert.Uploaded != nil && !o.shard.overHTTP {
		o.insert.Uploaded()
	}

	// A token starts with a hash of a random nonce, which must not reach the trace.
	suffix := token[min(len(token), len("chsink-")+32):]
	c := call{step: stepSend, subject: o.connection.server.address + " " + name + suffix + " " + describeRows(rows), rows: rows}
	duplicate, err := ask(ctx, o.shard.via, c, func() (bool, error) { return o.connection.send(name, token, rows) })
	return duplicate && !o.shard.overHTTP, err
}

func describeRows(rows []Row) string {
	text := []byte("rows")
	for _, r := range rows {
		text = strconv.AppendUint(append(text, ' '), r.ID, 10)
	}
	return string(text)
}
