package pipeline

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"chsink/internal/backfill"
	"chsink/internal/config"
	"chsink/internal/inspect"
	"chsink/source"
)

// errInterrupted is the end of a backfill whose context has ended first.
var errInterrupted = errors.New("interrupted before all of the range was confirmed; run the same command again to go on")

// Backfill names a range of one mapping's topics to load. docs/backfill.md has the rules.
type Backfill struct {
	// Mapping may be empty if there is only one.
	Mapping string
	// From and To are each earliest, latest, a time in RFC 3339, or how long ago, like 2h.
	From, To string
	// Table, unless empty, takes the rows in place of the mapping's own table.
	Table string
	// Run is any name. A backfill that differs from an earlier one only in that loads its range anew.
	Run string
	// Progress, unless nil, is called several times a second, by one goroutine at a time. It gets the
	// offsets that are confirmed, and what the backfill is waiting for, if anything. total is 0 until it is known.
	Progress func(done, total int64, waitingFor string)
}

// Backfill loads a range in a consumer group of its own, whether or not the mapping is running. It
// prints its group and any warnings before it begins, and returns what this call has confirmed.
//
// The error is nil only if all of the range is confirmed, and this call has lost or dropped none of
// it. Called again with the same arguments, it goes on where it was.
func (p *Pipeline) Backfill(ctx context.Context, request Backfill, out io.Writer) (Counts, error) {
	job, err := p.newBackfillJob(ctx, request, out)
	var counts Counts
	if err == nil {
		counts, err = job.run(ctx)
	}

	if ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))) {
		err = errInterrupted
	}
	return counts, errors.Join(err, lossesIn(counts))
}

func lossesIn(counts Counts) error {
	var losses []error
	if counts.Lost > 0 {
		losses = append(losses, fmt.Errorf("the broker has deleted %d offset(s) of the range before they were loaded; no later run can load them", counts.Lost))
	}
	if counts.Dropped > 0 {
		losses = append(losses, fmt.Errorf("best_effort has dropped %d message(s) of the range, and a later run does not go back for them", counts.Dropped))
	}
	return errors.Join(losses...)
}

// backfillJob is one call of Backfill.
type backfillJob struct {
	parent *Pipeline
	// loaded is the configuration that the daemon has, and original its mapping. Neither is run.
	loaded   *config.Config
	original *mapping

	arguments config.Backfill
	topics    []string
	out       io.Writer
	progress  func(done, total int64, waitingFor string)
}

func (p *Pipeline) newBackfillJob(ctx context.Context, request Backfill, out io.Writer) (*backfillJob, error) {
	arguments, err := config.ParseBackfill(request.From, request.To, time.Now())
	if err != nil {
		return nil, err
	}
	arguments.Table, arguments.Run = request.Table, request.Run

	current := p.supervisor.current()
	m, err := current.mapping(request.Mapping)
	if err != nil {
		return nil, err
	}
	if _, canLocate := m.group.source.(source.Locator); !canLocate {
		return nil, fmt.Errorf("mapping %s cannot be backfilled, as a source of type %s cannot read a range again; "+
			"give a copy of the mapping a group and a start_from of its own instead", m.config.Name, m.group.config.Type)
	}

	job := &backfillJob{parent: p, loaded: current.config, original: m, arguments: arguments, out: out, progress: request.Progress}
	if job.progress == nil {
		job.progress = func(int64, int64, string) {}
	}
	job.topics, err = job.listTopics(ctx)
	return job, err
}

// listTopics gives a pattern the topics that it would have in the daemon's group now.
func (j *backfillJob) listTopics(ctx context.Context) ([]string, error) {
	m := j.original
	own, err := inspect.TopicsOf(ctx, m.config, j.loaded.MappingsOf(m.group.id), m.group.source)
	if err != nil {
		return nil, err
	}
	if len(own) == 0 {
		return nil, fmt.Errorf("the topic_pattern of mapping %s matches no topic; run sink check", m.config.Name)
	}
	return own, nil
}

func (j *backfillJob) run(ctx context.Context) (Counts, error) {
	cfg, err := j.loaded.ForBackfill(j.original.config, j.topics, j.arguments)
	if err != nil {
		return Counts{}, err
	}
	plan, asked, err := j.begin(ctx, cfg)
	if err != nil || plan.Spans.Offsets() == 0 {
		return Counts{}, err
	}

	// A table that gets nothing from the range needs no worker, and need not exist.
	loader, err := j.derive(cfg.ForTablesOf(plan.Spans.Topics()))
	if err != nil {
		return Counts{}, err
	}
	defer loader.Close()
	counts, err := loadRange(ctx, loader, plan.Spans, j.progress)

	// If a window has moved on by more than half, a schedule's next run would not reach back to this one's end.
	if err == nil && plan.Resumes && j.arguments.From.Moves() && 2*plan.Later > asked.Offsets() {
		err = fmt.Errorf("the earlier run is finished, but the arguments stand for a later range by now, of which %d offset(s) are not loaded; "+
			"run the same command again to load those", plan.Later)
	}
	return counts, err
}

// begin checks the tables, fixes the range to load, and prints what there is to say about it.
// asked is the range that the arguments stand for now.
func (j *backfillJob) begin(ctx context.Context, cfg *config.Config) (plan backfill.Plan, asked backfill.Spans, err error) {
	scout, err := j.derive(cfg)
	if err != nil {
		return plan, nil, err
	}
	defer scout.Close()
	own := scout.supervisor.current().mappings[0]
	notes := backfillNotes{out: j.out, original: j.original, own: own, arguments: j.arguments}
	notes.introduce()

	if asked, err = j.locate(ctx, own.locator()); err != nil {
		return plan, nil, err
	}
	scout.wake(ctx)
	if err := checkTable(ctx, own); err != nil {
		return plan, nil, err
	}

	_, hasFilters := own.locator().(source.SubjectLog)
	ledger := backfill.Ledger{
		Group: own.config.Group, Topics: j.topics, From: j.arguments.From.Start, EndIsFixed: !j.arguments.To.Moves(), HasFilters: hasFilters,
		Open: func(group string, start source.Start) (backfill.Source, error) {
			return openInGroup(scout, group, start)
		},
		Waiting: func(reason string) { j.progress(0, 0, reason) },
	}
	if plan, err = ledger.Begin(ctx, asked); err != nil {
		return plan, nil, err
	}
	notes.describe(ctx, plan)
	return plan, asked, nil
}

func (j *backfillJob) locate(ctx context.Context, in source.Locator) (backfill.Spans, error) {
	from, err := backfill.Locate(ctx, in, j.topics, j.arguments.From.Start)
	if err != nil {
		return nil, fmt.Errorf("finding where the range begins: %w", err)
	}
	if j.arguments.From == j.arguments.To {
		return backfill.Between(from, from), nil
	}
	to, err := backfill.Locate(ctx, in, j.topics, j.arguments.To.Start)
	if err != nil {
		return nil, fmt.Errorf("finding where the range ends: %w", err)
	}
	return backfill.Between(from, to), nil
}

// derive makes a pipeline for the backfill's copy of the mapping. Its configuration never changes.
func (j *backfillJob) derive(cfg *config.Config) (*Pipeline, error) {
	options, world := j.parent.shared.options, j.parent.shared.outside
	options.Registerer = nil
	options.Handlers = map[string]Handler{cfg.Mappings[0].Name: options.Handlers[j.original.config.Name]}
	world.parse = func(config.Document, []source.Driver) (*config.Config, error) { return cfg, nil }
	return newPipeline(textOrigin(nil), options, world)
}

// locator is the source of a mapping that can be backfilled.
func (m *mapping) locator() source.Locator {
	locator, _ := m.group.source.(source.Locator) // newBackfillJob has seen that the driver's sources are
	return locator
}

// openInGroup opens the one source of a backfill's pipeline once more, for any group.
func openInGroup(p *Pipeline, group string, start source.Start) (backfill.Source, error) {
	current := p.supervisor.current()
	g := current.groups[0]
	connection := g.connection(current.config)
	connection.Group = group
	connection.Logger = p.shared.log.With("source", g.id.Source, "group", group)
	for i := range connection.Topics {
		connection.Topics[i].Start = start
	}

	opened, err := g.open(p.shared.options.Drivers, connection)
	if err != nil {
		return nil, err
	}
	located, _ := opened.(backfill.Source) // as in locator
	return located, nil
}
