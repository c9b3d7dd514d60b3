package writer

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/ClickHouse/ch-go/proto"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"chsink/internal/cluster"
	"chsink/internal/column"
	"chsink/internal/native"
	"chsink/internal/table"
)

// Engine says how much of a table a Scratch stands in for. Each is named after the table engine
// that would evaluate as much, though no table is made.
type Engine string

// The engines, by what they find out. Each does all that the one before it does.
const (
	// NullEngine evaluates constraints and column expressions.
	NullEngine Engine = "Null"
	// MergeTreeEngine also evaluates keys, indexes and projections.
	MergeTreeEngine Engine = "MergeTree"
	// ViewEngine also runs the table's views, and evaluates their targets.
	ViewEngine Engine = "MaterializedView"
	// MemoryEngine also returns the rows, in order.
	MemoryEngine Engine = "Memory"
)

// Scratch shows what the server would make of rows, while nothing is written. It keeps nothing on
// the server, and runs a few trials for each Try. It is safe for concurrent use.
type Scratch struct {
	in       Insert // without rows
	engine   Engine
	server   *server
	settings requestSettings

	// trials has that of the table itself first.
	trials  []trial
	untried []error
	// culprits are the expressions that the table itself computes.
	culprits []culprit
	// latestCulprit is the index of the one that was last found to throw.
	latestCulprit atomic.Int32
}

const (
	noEmptyAggregate = "empty_result_for_aggregation_by_empty_set"
	// balancedRepeats is how often a trial that has thrown is run again at a balanced address.
	balancedRepeats = 3
)

// trialSettings fix what a trial's result depends on.
func trialSettings() []cluster.Setting {
	return []cluster.Setting{
		{Name: "output_format_json_quote_denormals", Value: "1"},
		{Name: "output_format_json_escape_forward_slashes", Value: "0"},
		{Name: "max_threads", Value: "1"},
		{Name: "use_query_cache", Value: "0"},
		{Name: noEmptyAggregate, Value: "0"},
	}
}

// Scratch prepares the trials for an insert's plan and settings.
func (sh *Shard) Scratch(ctx context.Context, in Insert, engine Engine) (*Scratch, error) {
	var s *Scratch
	err := sh.onAnyReplica(sh.spreadingFor(ctx, in, func(server *server) error {
		s = &Scratch{in: Insert{Plan: in.Plan, Settings: in.Settings, Timeout: in.Timeout}, engine: engine, server: server}
		return s.prepare(ctx)
	}))
	return s, err
}

func (s *Scratch) prepare(ctx context.Context) error {
	known, err := s.server.profile.current(ctx)
	if err != nil {
		return err
	}
	s.settings = known.forInsert(s.in)
	known.prefer(&s.settings, trialSettings())
	if err := s.pinParsing(ctx); err != nil {
		return err
	}

	plan := s.in.Plan
	rows, noRows := s.external(nil, nil)
	w := trialWriter{catalog: s.server.catalog, engine: s.engine}
	if err := w.writeFor(ctx, plan, rows); err != nil {
		return err
	}
	// The trials of a table that has changed since the plan would refuse rows for that.
	if !plan.Table.Planned {
		if _, err := s.server.catalog.confirm(ctx, plan.Table); err != nil {
			return err
		}
	}

	// A trial that fails without any row says nothing about rows.
	s.untried, s.culprits = w.untried, w.culprits
	withoutRows := requestSettings{all: slices.Clone(s.settings.all), early: s.settings.early}
	withoutRows.set(noEmptyAggregate, "1") // a view may divide by its count
	for i, t := range w.trials {
		_, err := s.run(ctx, transportQuery{sql: t.sql, settings: withoutRows, external: noRows})
		switch {
		case err == nil:
			s.trials = append(s.trials, t)
		case i == 0 || codeOf(err) == 0 || isOverload(codeOf(err)):
			return fmt.Errorf("trying %s: %w", t.subject, s.server.profile.forgetAfter(err))
		case t.view != table.Name{}:
			s.untried = append(s.untried, fmt.Errorf("the view %s: %w", t.view, err))
		default:
			s.untried = append(s.untried, fmt.Errorf("%s: %w", t.subject, err))
		}
	}
	return nil
}

// pinParsing has the typed paths of a JSON column read as an insert would read them. Over HTTP the
// server reads external data before the statement, so those settings must arrive in the URL.
func (s *Scratch) pinParsing(ctx context.Context) error {
	hasJSON := slices.ContainsFunc(s.in.Plan.Schema.Types, func(t *column.Type) bool { return t.Contains(column.JSON) })
	if !hasJSON || s.server.sql.overHTTP == nil {
		return nil
	}
	s.settings.early = slices.Concat(s.settings.early, cluster.JSONSettings())

	hasTypedTime := slices.ContainsFunc(s.in.Plan.Schema.Types, func(t *column.Type) bool { return t.Contains(column.JSON) && t.HasTime() })
	sql := fmt.Sprintf("SELECT toString(getSetting('input_format_null_as_default') AND (getSetting('date_time_input_format') = 'best_effort' OR %t) ? 1 : 0)", !hasTypedTime)
	arrived, err := s.server.transport.query(ctx, transportQuery{sql: sql, settings: requestSettings{early: s.settings.early}})
	if err == nil && !slices.Equal(arrived, []string{"1"}) {
		return s.server.failure(Access, fmt.Sprintf("rows with a JSON column cannot be tried, as a proxy drops settings from the URL; give the profile of user %s the%s",
			table.Identifier(s.server.user), settingsClause(cluster.JSONSettings())))
	}
	return err
}

// Untried says which views and other parts are left out, and why.
func (s *Scratch) Untried() []error { return s.untried }

// Close does nothing, as a Scratch holds nothing.
func (*Scratch) Close() {}

// Try evaluates the blocks. If the server refuses a row, that is the refusal and no error. Its
// class is Row, or View if only a view or its target refuses the row. With MemoryEngine, Try
// returns the rows as JSON.
func (s *Scratch) Try(ctx context.Context, blocks ...column.Block) (rows []string, refusal *Error, err error) {
	set, external := s.external(blocks, nil)
	if external.Block.Rows == 0 {
		return nil, nil, nil
	}

	for _, t := range s.trials {
		if refusal, err := s.runTrial(ctx, t, external); refusal != nil || err != nil {
			return nil, refusal, err
		}
	}
	if s.engine == MemoryEngine {
		sql := fmt.Sprintf("SELECT formatRowNoNewline('JSONEachRow', *) FROM (%s)", set.stored())
		rows, err = s.run(ctx, transportQuery{sql: sql, settings: s.settings, external: external})
	}
	return rows, nil, err
}

// Violations takes a number for each row of the blocks, its owner. It returns the owners of the rows
// that violate a constraint of the table, with a refusal for each. It may leave some out, as it
// does all of them if an expression throws, so the other rows must be tried again.
func (s *Scratch) Violations(ctx context.Context, owners []uint32, blocks ...column.Block) (map[uint32]*Error, error) {
	_, external := s.external(blocks, owners)
	violations := map[uint32]*Error{}
	for _, t := range s.trials {
		if t.listing == "" {
			continue
		}
		lines, err := s.run(ctx, transportQuery{sql: t.listing, settings: s.settings, external: external})
		if codeOf(err) != 0 {
			continue // a Try tells whether that is a row's fault
		}
		if err != nil {
			return nil, err
		}

		for _, line := range lines {
			number, text, _ := strings.Cut(line, " ")
			owner, err := s.parseOwner(number)
			if err != nil {
				return nil, err
			}
			violations[owner] = &Error{Class: Row, Code: codeViolatedConstraint, Message: shorten(text), address: s.server.address}
		}
	}
	return violations, nil
}

// runTrial returns the trial's refusal, if it has one.
func (s *Scratch) runTrial(ctx context.Context, t trial, external *native.External) (refusal *Error, err error) {
	query := transportQuery{sql: t.sql, settings: s.settings, external: external}
	verdicts, err := s.run(ctx, query)
	failure, _ := errors.AsType[*Error](err)
	switch {
	case failure != nil && isCausedByValue(failure.Code):
		refusal = failure
		refusal.Message = withoutTrialContext(refusal.Message)
		if err := cmp.Or(s.ruleOutDictionaries(ctx, t, refusal), s.ruleOutOneServer(ctx, query, refusal)); err != nil {
			return nil, err
		}
	case err != nil:
		return nil, err
	case slices.Equal(verdicts, []string{""}):
		return nil, nil
	case len(verdicts) == 1:
		refusal = &Error{Code: codeViolatedConstraint, Message: shorten(verdicts[0]), address: s.server.address}
	default:
		return nil, s.server.failure(Transient, fmt.Sprintf("the trial of %s has %d results", t.subject, len(verdicts)))
	}

	// The trial says where the row was refused. The message may only seem to, by quoting a value.
	refusal.Class = Row
	refusal.view = t.view
	if t.view != (table.Name{}) {
		refusal.Class = View
		refusal.Message = fmt.Sprintf("the view %s throws: %s", t.view, refusal.Message)
	}
	return refusal, nil
}

// ruleOutDictionaries fails if what a trial has thrown is why a dictionary cannot be loaded. A bad
// value in a dictionary's source gives the very errors that one in a row does.
func (s *Scratch) ruleOutDictionaries(ctx context.Context, t trial, thrown *Error) error {
	if !strings.Contains(strings.ToLower(t.sql), "dict") {
		return nil
	}

	const comparedBytes = 200
	start := thrown.Message[:min(len(thrown.Message), comparedBytes)]
	sql := "SELECT name FROM system.dictionaries WHERE status != 'LOADED' AND position(last_exception, " + table.Literal(start) + ") > 0"
	var broken string
	err := s.server.sql.query(ctx, sql, func(row driver.Rows) error { return row.Scan(&broken) })

	switch {
	case broken != "":
		return s.server.failure(Transient, fmt.Sprintf("the dictionary %s cannot be loaded: %s", broken, thrown.Message))
	case ClassOf(err) == Access:
		return nil // a witness must do
	}
	return err
}

// ruleOutOneServer fails if not all servers behind a balancer throw for a trial.
func (s *Scratch) ruleOutOneServer(ctx context.Context, query transportQuery, thrown *Error) error {
	balanced, err := s.server.sampler.isBalanced(ctx)
	if err != nil || !balanced {
		return err
	}

	query.onNewConnection = true
	for range balancedRepeats {
		_, err := s.run(ctx, query)
		if err == nil {
			return s.server.failure(Transient, "only some of the servers at this address refuse these rows: "+thrown.Message)
		}
		if !isCausedByValue(codeOf(err)) {
			return err
		}
	}
	return nil
}

// external makes the blocks a table that travels with a query. Without owners, all rows have the same.
func (s *Scratch) external(blocks []column.Block, owners []uint32) (rowSet, *native.External) {
	st := statementWithoutColumns(s.in.Plan, blocks)
	rows := externalRows(st)

	ownerBytes := make([]byte, 4*st.block.Rows)
	for i, owner := range owners {
		binary.LittleEndian.PutUint32(ownerBytes[4*i:], owner)
	}
	block := st.block
	block.Columns = append(block.Columns, native.Column{Name: rows.owner, Type: proto.ColumnTypeUInt32})
	block.Write = func(w *bufio.Writer, i int) {
		if i < len(st.block.Columns) {
			st.block.Write(w, i)
		} else {
			_, _ = w.Write(ownerBytes) // an error stays in w until its Flush
		}
	}
	return rows, &native.External{Name: externalName, Block: block}
}

func (s *Scratch) run(ctx context.Context, query transportQuery) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, s.in.patience())
	defer cancel()
	return s.server.transport.query(ctx, query)
}
