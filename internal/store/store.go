// Package store is ClickHouse as the core sees it. Package writer implements it for real
// servers, and documents each method. The simulation implements it with a model.
package store

import (
	"context"
	"time"

	"chsink/internal/cluster"
	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/table"
	"chsink/source"
	"chsink/writer"
)

// Cluster is all the servers of one configuration. It is safe for concurrent use.
type Cluster interface {
	Tables
	DeadLetters
	Checks
	Wake(ctx context.Context, waiting func(address string))
	Close()
}

// Tables reads and changes the definitions of tables.
type Tables interface {
	Shards(ctx context.Context) ([]Shard, error)
	Describe(ctx context.Context, name table.Name) (*table.Table, error)
	Site(ctx context.Context, name table.Name) (cluster.Site, error)
	Create(ctx context.Context, name table.Name, statement string) error
	AddColumns(ctx context.Context, name table.Name, columns []table.Column) error
	WhyNotWiden(ctx context.Context, name table.Name, old table.Column) (refusal string, err error)
	Widen(ctx context.Context, name table.Name, old, wider table.Column) (refusal string, err error)
	Spread(ctx context.Context, name table.Name)
}

// DeadLetters keeps a dead-letter table.
type DeadLetters interface {
	CreateDeadLetters(ctx context.Context, t *table.Table, ttl time.Duration) error
	InsertDeadLetters(ctx context.Context, plan *decode.Plan, ttl time.Duration, quorum []cluster.Setting, blocks []column.Block) error
	ReadDeadLetters(ctx context.Context, name table.Name, mapping string, visit func(*decode.Letter) error) error
}

// Checks try what a run would need, and change nothing.
type Checks interface {
	WakeAndProbe(ctx context.Context, waiting func(address string)) []writer.Probe
	CheckGrant(ctx context.Context, privilege string, name table.Name) error
	CheckExpression(ctx context.Context, expression string, columns []table.Column) error
	CheckInsert(ctx context.Context, in writer.Insert) error
	CheckDeadLetters(ctx context.Context, plan *decode.Plan) (exists, replicated bool, err error)
}

// Shard is a set of replicas that takes inserts.
type Shard interface {
	Members() cluster.Members
	Open(ctx context.Context, in writer.Insert) (cluster.OpenInsert, error)
	TellsDuplicates() bool
	Scratch(ctx context.Context, in writer.Insert, engine writer.Engine) (Scratch, error)

	Guard(ctx context.Context, plan *decode.Plan) (*writer.Guard, error)
	Clocks(ctx context.Context, guard *writer.Guard) ([]cluster.Clock, error)
	PartsSince(ctx context.Context, target cluster.Target, since time.Time) (int64, error)
	CountRows(ctx context.Context, plan *decode.Plan, p *source.Partition, start, end source.Position) (map[int64]int, error)
}

// Scratch shows what a table would make of rows, and writes nothing. It is safe for concurrent use.
type Scratch interface {
	Try(ctx context.Context, blocks ...column.Block) (rows []string, refusal *writer.Error, err error)
	Violations(ctx context.Context, owners []uint32, blocks ...column.Block) (map[uint32]*writer.Error, error)
	Alike(ctx context.Context, sample column.Block, owners []uint32, blocks ...column.Block) ([]uint32, error)
	Related(ctx context.Context, sample column.Block, owners []uint32, blocks ...column.Block) (byInput [][][]uint32, err error)
	Untried() []error
}

// Connect returns the Cluster of real servers. It does not wait for them.
func Connect(options cluster.Options) Cluster { return realCluster{writer.New(options)} }

type realCluster struct{ *writer.Writer }

func (c realCluster) Shards(ctx context.Context) ([]Shard, error) {
	listed, err := c.Writer.Shards(ctx)
	shards := make([]Shard, len(listed))
	for i, shard := range listed {
		shards[i] = realShard{shard}
	}
	return shards, err
}

type realShard struct{ *writer.Shard }

func (s realShard) Scratch(ctx context.Context, in writer.Insert, engine writer.Engine) (Scratch, error) {
	return s.Shard.Scratch(ctx, in, engine)
}
