package mirror

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"chsink/internal/deadletter"
	"chsink/internal/format/debezium"
	"chsink/internal/table"
	"chsink/internal/transcode"
	"chsink/source"
)

var seeds = flag.Int("seeds", 60, "the number of random histories")

// trial is one random history on its way from the models' source into their tables.
type trial struct {
	*testing.T
	random *rand.Rand
	source *upstream
	copies *copies
	stream Stream
	plans  *transcode.Plans
}

// newTrial has odd seeds take their versions from the source, and every third route rows by a column that changes.
func newTrial(t *testing.T, seed int) *trial {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	r := &trial{
		T: t, random: random, copies: &copies{letters: map[transcode.MessageID]source.Message{}},
		source: &upstream{random: random, rows: map[int]article{}, told: map[[2]int]article{}},
	}

	options := transcode.Options{
		Format: "json", MaxMessageBytes: 1 << 20, Log: slog.New(slog.DiscardHandler),
		Debezium: &debezium.Options{VersionColumn: "_version", DeletedColumn: "_deleted", Version: []string{"offset", "source"}[seed%2]},
	}
	if seed%3 == 0 {
		options.Routes = []transcode.Route{{When: "n % 3 == 0", Table: table.Name{Table: "thirds"}}}
	}
	transcoder, err := transcode.New(options)
	r.check(err)
	letters, err := deadletter.NewTable(deadletter.Options{Table: table.Name{Table: "letters"}}, r.copies)
	r.check(err)

	r.stream = Stream{Transcoder: transcoder.Into(table.Name{Table: "t"}), Source: r.source, Store: r.copies, DeadLetters: letters, Log: options.Log}
	r.alter("Int16")
	return r
}

func (r *trial) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// alter gives the column n a type.
func (r *trial) alter(typ string) {
	var tables []*table.Table
	for _, target := range r.stream.Transcoder.Targets() {
		tables = append(tables, &table.Table{Name: target.Name, Zone: "UTC", Keys: table.Keys{Engine: "ReplacingMergeTree", Sorting: []string{"id"}}, Columns: []table.Column{
			{Name: "id", Type: "Int32"}, {Name: "n", Type: typ}, {Name: "body", Type: "String"}, {Name: "tags", Type: "String"},
			{Name: "_version", Type: "UInt64"}, {Name: "_deleted", Type: "UInt8"},
		}})
	}
	var err error
	r.plans, err = r.stream.Transcoder.Compile(tables, []int{1})
	r.check(err)
}

func (r *trial) decode(messages []source.Message, answers transcode.Answers) transcode.Content {
	decoder, err := r.plans.NewDecoder()
	r.check(err)
	decoder.Expect(answers)
	return decoder.DecodeAtOnce(messages)
}

// write builds a batch and stores it. No row may ever have a value that its source did not have then.
// A table of the name lost gets nothing.
func (r *trial) write(messages []source.Message, lost table.Name) transcode.Content {
	read := func(_ context.Context, visit func(*source.Message) error) error {
		for i := range messages {
			r.check(visit(&messages[i]))
		}
		return nil
	}
	request := Request{Plans: r.plans, Questions: r.decode(messages, nil).Questions, Read: read, MostBytes: math.MaxInt}
	answers, err := NewCarrier(r.stream).Answer(r.Context(), request)
	r.check(err)

	content := r.decode(messages, answers)
	if len(content.Questions) > 0 {
		r.Fatalf("%+v has no answer", content.Questions[0])
	}
	for _, rejected := range content.Rejected {
		r.copies.letters[transcode.IDOf(&rejected.Message)] = rejected.Message
	}
	for _, row := range rowsOf(&content) {
		if want := r.source.told[[2]int{row.id, row.n}]; !row.isDeleted && row.article != want {
			r.Fatalf("a row is %+v, where the source had %+v", row, want)
		}
		if row.table != lost {
			r.copies.rows = append(r.copies.rows, row)
		}
	}
	r.copies.merge(r.random)
	return content
}

// sendBatch takes a little of some partitions. Now and then it is built and sent again, as after a crash, which may leave one table without it.
func (r *trial) sendBatch() {
	var messages []source.Message
	ends := r.source.confirmed
	for at, log := range r.source.log {
		r.source.held[at] = r.random.IntN(3) > 0
		if r.source.held[at] {
			ends[at] = min(ends[at]+r.random.IntN(8), len(log))
			messages = append(messages, log[r.source.confirmed[at]:ends[at]]...)
		}
	}

	for r.random.IntN(4) == 0 {
		r.write(messages, table.Name{Table: []string{"t", "thirds", "none"}[r.random.IntN(3)]})
	}
	r.write(messages, table.Name{})
	r.source.confirmed = ends
}

func (r *trial) hasLag() bool {
	for at, log := range r.source.log {
		if r.source.confirmed[at] < len(log) {
			return true
		}
	}
	return false
}

// replay sends all dead letters once, in batches, and returns the reasons of those that stay.
func (r *trial) replay() (reasons []string) {
	r.stream.Replays = true
	defer func() { r.stream.Replays = false }()
	for messages := range slices.Chunk(r.copies.openLetters(), 1+r.random.IntN(20)) {
		content := r.write(messages, table.Name{})
		for i := range messages {
			delete(r.copies.letters, transcode.IDOf(&messages[i]))
		}
		for _, rejected := range content.Rejected {
			r.copies.letters[transcode.IDOf(&rejected.Message)] = rejected.Message
			reasons = append(reasons, fmt.Sprintf("%s: %v", rejected.Message.Value, rejected.Cause))
		}
	}
	return reasons
}

func TestEveryCarriedValueIsTheOneThatTheSourceHad(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r := newTrial(t, seed)
			for range 12 {
				for range r.random.IntN(20) {
					r.source.change()
				}
				if seed%2 == 1 && r.random.IntN(3) == 0 {
					r.source.resend()
				}
				r.sendBatch()
				if r.random.IntN(6) == 0 {
					r.replay()
				}
			}
			for r.hasLag() {
				r.sendBatch()
			}

			r.alter("Int32")
			if reasons := r.replay(); len(reasons) > 0 {
				t.Fatalf("a replay leaves these:\n%s", strings.Join(reasons, "\n"))
			}
			r.copies.merge(nil)
			final, count := map[int]article{}, 0
			for _, row := range r.copies.rows {
				if !row.isDeleted {
					final[row.id] = row.article
					count++
				}
			}
			if !maps.Equal(final, r.source.rows) || count != len(final) {
				t.Fatalf("the copy has %d rows, %v, and the source %v", count, final, r.source.rows)
			}
		})
	}
}
