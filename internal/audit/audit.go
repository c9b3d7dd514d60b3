// Package audit reads a range of a mapping's topics again, and accounts for every offset in it.
//
// A table is seldom sorted by offset, so each question about it is a scan. The audit therefore
// asks once for a checksum of each bucket of offsets, and computes the same from the messages.
// Only the buckets that differ are counted message by message, many of them in one scan.
//
//	broker ──▶ reader ──pages, in order──▶ ledger ──▶ assessor ──▶ report
//	                                         ├── checksums, counts and dead letters, from ClickHouse
//	                                         └── repairer
package audit

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"chsink/internal/census"
	"chsink/internal/config"
	"chsink/internal/deadletter"
	"chsink/internal/deliver"
	"chsink/internal/mirror"
	"chsink/internal/schema"
	"chsink/internal/store"
	"chsink/internal/table"
	"chsink/internal/transcode"
	"chsink/source"
)

// Mapping is one mapping, with the connections that it would use.
type Mapping struct {
	Config *config.Mapping
	Topics []string
	// Source can read those, and the topic of the dead letters if there is one.
	Source source.Locator
	// Transcoder has no table yet.
	Transcoder  *transcode.Transcoder
	Store       store.Cluster
	DeadLetters *deadletter.Table
	// Policy and Stream are used only by a repair. Stream describes the way into one of the mapping's own tables.
	Policy deliver.Policy
	Stream func(own table.Name) mirror.Stream

	Handlers, MemoryLimit int
	Log                   *slog.Logger

	// heldBytes, unless 0, replaces the constant of that name, so that a test fills a page with few rows.
	heldBytes int
}

// Request says what to audit. From must not be later than To.
type Request struct {
	From, To source.Start
	Repair   bool
	// PositionsSince, unless nil, is the operator's word that the rows of all messages from there on were written with their positions.
	PositionsSince *source.Start
	// Progress is told how many offsets have been read. It may be nil.
	Progress func(done, total int64)
}

// audit is one call of Run.
type audit struct {
	*Mapping
	request Request
	servers census.Servers
	letters *letters
	report  *Report
	// done counts the offsets that have been read.
	done int64
	// hasSent says that a repair has begun to write.
	hasSent bool
}

// Run writes nothing unless the request asks for a repair.
func Run(ctx context.Context, m *Mapping, request Request) (*Report, error) {
	counters, canCount := m.Store.(store.Counters)
	if !canCount {
		return nil, errors.New("these servers cannot count rows")
	}
	a := &audit{Mapping: m, request: request, servers: counters.Census(), report: newReport(m.Config.Name)}

	err := a.run(ctx)
	switch {
	case err == nil:
		a.report.finish()
		return a.report, nil
	case ctx.Err() != nil:
		err = errors.New("the audit was interrupted")
	}
	if a.hasSent {
		err = fmt.Errorf("%w\nWhat has been repaired stays; run the audit again to go on", err)
	}
	return nil, err
}

func (a *audit) run(ctx context.Context) error {
	owners := a.ownTables()
	if err := a.requirePositions(ctx, owners); err != nil {
		return err
	}
	if a.request.Repair {
		if err := a.awaitEarlierRepairs(ctx); err != nil {
			return err
		}
	}

	// The group's positions are read before any row or dead letter, so all that they confirm can be found.
	partitions, err := a.locate(ctx)
	if err != nil {
		return err
	}
	if a.letters, err = a.openLetters(ctx, partitions); err != nil {
		return err
	}

	for _, own := range owners {
		var ofTable []*partition
		for _, topic := range own.topics {
			ofTable = append(ofTable, partitions[topic]...)
		}
		if err := a.auditTable(ctx, own, ofTable); err != nil {
			return err
		}
	}

	if a.readsSubjects() {
		for _, filters := range partitions {
			a.report.countOffsetsOnce(filters)
		}
	}

	a.noteOlderRows()
	if start := source.Start(a.Config.StartFrom); a.report.Missing > 0 && (start.Latest || !start.Time.IsZero()) {
		a.report.note("The mapping has a start_from, so messages from before its group began are missing unless a backfill has loaded them.")
	}
	return nil
}

// ownTable is one of the mapping's own tables, and the topics that fill it and the tables of the routes.
type ownTable struct {
	name   table.Name
	topics []string
}

func (a *audit) ownTables() (owners []ownTable) {
	places := map[table.Name]int{}
	for _, topic := range a.Topics {
		name := a.Config.TableFor(topic)
		if _, isKnown := places[name]; !isKnown {
			places[name] = len(owners)
			owners = append(owners, ownTable{name: name})
		}
		own := &owners[places[name]]
		own.topics = append(own.topics, topic)
	}
	return owners
}

// load reads the tables that some topics fill. It neither creates nor alters any.
func (a *audit) load(ctx context.Context, own table.Name) (*schema.Tables, []*target, error) {
	options := a.Config.SchemaOptions()
	options.Exact = false // a repair uses tokens wherever they work
	options.Settings = a.repairSettings(options.Settings)

	tables := schema.New(options, a.Transcoder.Into(own), a.Store, a.Log)
	version, err := tables.Load(ctx)
	if err != nil {
		return nil, nil, err
	}

	var targets []*target
	for _, plan := range version.Plans.Tables {
		t, err := openTarget(ctx, a.servers, plan, a.Config.Debezium.AppliesTruncations())
		if err != nil {
			return nil, nil, err
		}
		targets = append(targets, t)
	}
	return tables, targets, nil
}

func (a *audit) auditTable(ctx context.Context, own ownTable, partitions []*partition) error {
	rounds := roundsOf(partitions, len(a.Transcoder.Into(own.name).Targets()))
	if len(rounds) == 0 {
		return nil
	}
	tables, targets, err := a.load(ctx, own.name)
	if err != nil {
		return err
	}
	if err := a.survey(ctx, own.topics, partitions, targets); err != nil {
		return err
	}

	l := newLedger(a, targets)
	if a.request.Repair {
		if l.repairer, err = newRepairer(a, tables, targets); err != nil {
			return err
		}
	}
	r := newReader(a, tables.Current().Plans, targets)
	for _, spans := range rounds {
		if err := l.beginRound(ctx, spans); err != nil {
			return err
		}
		if err := r.read(ctx, spans, l.enter); err != nil {
			return err
		}
		if err := l.settle(ctx); err != nil {
			return err
		}
	}

	a.noteLimits(targets)
	return nil
}

// noteLimits says what the tables' verdicts do not cover.
func (a *audit) noteLimits(targets []*target) {
	for _, t := range targets {
		if t.unnamed > 0 {
			a.report.note("%s has %d row(s) without a position. The audit cannot see whether they repeat other rows.", t.name, t.unnamed)
		}
		if t.HasViews {
			a.report.note("The views of %s are not audited. The rows of a repair pass through them, also if their targets still have those rows.", t.name)
		}
		if t.hasTwins && t.isCounted() {
			a.report.note("Some messages give %s several rows that no `meta: index` column tells apart. "+
				"Those are only counted, so a repeated row can hide a missing one of the same message.", t.name)
		}
	}
}
