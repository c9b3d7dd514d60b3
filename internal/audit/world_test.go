package audit

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"strconv"
	"testing"
	"time"

	"chsink/internal/census"
	"chsink/internal/cluster"
	"chsink/internal/config"
	"chsink/internal/deadletter"
	"chsink/internal/decode"
	"chsink/internal/store"
	"chsink/internal/table"
	"chsink/internal/transcode"
	"chsink/source"
)

// row is a stored row, without its partition and offset.
type row struct{ shard, index int }

// world is a topic and a table that are given as functions of the offset, so it holds nothing of a long range.
type world struct {
	store.Cluster // nil; an audit must need no more than the methods below

	partitions, shards int
	start, end         int64
	// confirmed is the group's position in each partition.
	confirmed int64
	// message reports false for an offset without one. rows has what the table holds, and isLetter the dead letters.
	message  func(partition int, offset int64) (value []byte, exists bool)
	rows     func(partition int, offset int64) []row
	isLetter func(partition int, offset int64) bool
	// deletedBefore is how far retention has come by the time that the messages are read.
	deletedBefore int64
	// unnamed counts the rows that are older than the position columns.
	unnamed int64
	// unlisted is how many of the last partitions the broker leaves out.
	unlisted int
	// isSubjectLog makes the partitions filters on one log. listedEnd, unless 0, is where the broker says that they end.
	isSubjectLog bool
	listedEnd    int64
	// isReplaying says that all messages are dead letters, which are replayed just as the audit asks for them.
	// Their rows go to another replica, and so show only after the next catching up.
	isReplaying, isReplayed, hasReplayedRows bool

	// routeColumns, unless nil, are those of a route's table, for which the mapping has no keys.
	routeColumns []table.Column

	// from and positionsSince are the request's.
	from           source.Start
	positionsSince *source.Start

	traits                 census.Traits
	memoryLimit, heldBytes int
	progress               func(done, total int64)
}

const indexColumn = 1

// newWorld has messages with items, of which each is a row on the shard that its id names. Items with a negative id are filtered.
func newWorld(partitions int, start, end int64) *world {
	return &world{
		partitions: partitions, shards: 2, start: start, end: end, confirmed: end, traits: census.Traits{Index: indexColumn}, memoryLimit: 64 << 20,
		isLetter: func(int, int64) bool { return false },
	}
}

func (w *world) audit(t *testing.T) *Report {
	t.Helper()
	report, err := w.run(t)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func (w *world) run(t *testing.T) (*Report, error) {
	t.Helper()
	log := slog.New(slog.DiscardHandler)
	c := &config.Mapping{
		Name: "m", Database: "d", Table: "t", Format: "json", Unnest: decode.Path{"items"}, Filter: "id >= 0", ShardBy: "id", MaxMessageBytes: 1 << 20,
		Columns: []decode.Rule{{Name: "n", Meta: decode.MetaIndex}},
	}
	if w.routeColumns != nil {
		c.Routes = []config.Route{{When: "id > 100", Database: "d", Table: "routed"}}
	}
	options := c.TranscodeOptions()
	options.Log = log
	transcoder, err := transcode.New(options)
	if err != nil {
		t.Fatal(err)
	}
	letters, err := deadletter.NewTable(deadletter.Options{Mapping: c.Name}, w)
	if err != nil {
		t.Fatal(err)
	}

	m := &Mapping{Config: c, Topics: []string{"topic"}, Source: w, Transcoder: transcoder, Store: w, DeadLetters: letters, Handlers: 2, MemoryLimit: w.memoryLimit, Log: log}
	m.heldBytes = w.heldBytes
	if w.isSubjectLog {
		m.Source = subjectLog{w}
	}
	return Run(t.Context(), m, Request{From: w.from, To: source.Start{Latest: true}, PositionsSince: w.positionsSince, Progress: w.progress})
}

// timeOf is the place of an offset, as each message is a second later than the one before it.
func timeOf(offset int64) *source.Start { return &source.Start{Time: time.Unix(offset, 0)} }

func numberOf(p *source.Partition) int {
	number, _ := strconv.Atoi(p.Name)
	return number
}

func (w *world) Locate(_ context.Context, topic string, at source.Start) (places []source.Place, _ error) {
	position := max(w.start, at.Time.Unix())
	if at.Latest {
		position = cmp.Or(w.listedEnd, w.end)
	}
	for number := range w.partitions - w.unlisted {
		places = append(places, source.Place{Partition: &source.Partition{Topic: topic, Name: strconv.Itoa(number)}, Position: source.Position(position)})
	}
	return places, nil
}

func (w *world) Confirmed(context.Context, string) (map[string]source.Position, error) {
	positions := map[string]source.Position{}
	for number := range w.partitions {
		positions[strconv.Itoa(number)] = source.Position(w.confirmed)
	}
	return positions, nil
}

func (w *world) Reread(_ context.Context, p *source.Partition, start, end source.Position, each func(*source.Chunk) error) (int64, error) {
	first := min(max(int64(start), w.deletedBefore), int64(end))
	for offset := first; offset < int64(end); {
		chunk := &source.Chunk{Release: func() {}}
		for ; offset < int64(end) && len(chunk.Messages) < 700; offset++ {
			if value, exists := w.message(numberOf(p), offset); exists {
				chunk.Messages = append(chunk.Messages, source.Message{Partition: p, Offset: offset, Value: value})
			}
		}
		if err := each(chunk); err != nil {
			return 0, err
		}
	}
	return first - int64(start), nil
}

type worldShard struct{ store.Shard }

func (worldShard) Members() cluster.Members {
	return cluster.Members{Weight: 1, Addresses: []string{"a"}}
}

func (w *world) Shards(context.Context) (shards []store.Shard, _ error) {
	for range w.shards {
		shards = append(shards, worldShard{})
	}
	return shards, nil
}

func (w *world) Describe(_ context.Context, name table.Name) (*table.Table, error) {
	if name.Table == "routed" {
		return &table.Table{Name: name, Zone: "UTC", Columns: w.routeColumns}, nil
	}
	return &table.Table{Name: name, Zone: "UTC", Columns: []table.Column{{Name: "id", Type: "Int64"}, {Name: "n", Type: "UInt16"}}}, nil
}

func (w *world) Census() census.Servers { return w }

func (w *world) Open(_ context.Context, plan *decode.Plan) (census.Table, error) {
	if plan.Table.Name.Table == "routed" {
		return &world{traits: census.Traits{Index: -1, Lacks: []decode.Meta{decode.MetaTopic, decode.MetaPartition, decode.MetaOffset}}}, nil
	}
	return w, nil
}

func (w *world) LetterLifetime(context.Context, table.Name) (time.Duration, error) {
	return census.Forever, nil
}

func (w *world) AwaitInserts(context.Context, string, time.Duration) error { return nil }

// Letters has short pages, so that they end within buckets.
func (w *world) Letters(_ context.Context, _ table.Name, _ string, r census.Range) (letters []census.Letter, end int64, _ error) {
	w.isReplayed = w.isReplaying
	for end = r.Start; end < r.End && len(letters) < 7; end++ {
		if w.isReplayed || w.isLetter(numberOf(r.Partition), end) {
			letters = append(letters, census.Letter{Offset: end, IsReplayed: w.isReplayed})
		}
	}
	return letters, end, nil
}

func (w *world) Traits() census.Traits { return w.traits }

func (w *world) CatchUp(context.Context) (string, error) {
	w.hasReplayedRows = w.isReplayed
	return "", nil
}

func (w *world) Survey(_ context.Context, topics []string, visit func(census.Extent)) error {
	visit(census.Extent{Unnamed: w.unnamed})
	for number := range w.partitions {
		e := census.Extent{Topic: topics[0], Partition: strconv.Itoa(number), FirstAboveZero: math.MaxInt64}
		for offset := w.start; offset < w.end; offset++ {
			rows := int64(len(w.rows(number, offset)))
			e.Rows += rows
			if offset == 0 {
				e.AtZero = rows
			} else if rows > 0 {
				e.FirstAboveZero, e.Last = min(e.FirstAboveZero, offset), offset
			}
		}
		if e.Last == 0 {
			e.FirstAboveZero = 0
		}
		visit(e)
	}
	return nil
}

func (w *world) Sums(_ context.Context, ranges []census.Range, visit func(*source.Partition, int64, census.Sum)) error {
	for _, r := range ranges {
		for offset := r.Start; offset < r.End; offset++ {
			var sum census.Sum
			for _, stored := range w.rows(numberOf(r.Partition), offset) {
				label := stored.shard
				if w.traits.Index >= 0 {
					label = stored.index
				}
				sum.Add(offset, uint32(label), 1)
			}
			visit(r.Partition, bucketOf(offset), sum)
		}
	}
	return nil
}

func (w *world) Count(_ context.Context, ranges []census.Range, visit func(census.Stored)) error {
	for shard := range w.shards {
		for _, r := range ranges {
			for offset := r.End - 1; offset >= r.Start; offset-- {
				if stored := w.storedOn(shard, r.Partition, offset); stored.Rows > 0 {
					visit(stored)
				}
			}
		}
	}
	return nil
}

func (w *world) storedOn(shard int, p *source.Partition, offset int64) census.Stored {
	stored := census.Stored{Partition: p, Offset: offset, Shard: shard}
	for _, r := range w.rows(numberOf(p), offset) {
		if r.shard != shard {
			continue
		}
		stored.Rows++
		if r.index > 0 && w.traits.Index >= 0 {
			stored.Indexes = append(stored.Indexes, uint32(r.index))
		}
	}
	return stored
}
