package writer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"chsink/internal/cluster"
	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/table"
	"chsink/writer/internal/sqltext"
)

// maxDepth bounds the tables on one way from an insert, as views can feed each other in a ring.
const maxDepth = 32

// examiner follows an insert's rows on one server, through views and Distributed tables, and
// writes what it finds into a guard. It serves one goroutine.
//
// An error from one of its methods means that the examination failed. What is wrong with a
// table is no error, but is listed in the guard.
type examiner struct {
	server *server
	// hasPeers says that the shard has other addresses.
	hasPeers bool
	known    *knownSettings

	guard *Guard
	logs  deduplicationLogs
	// reached has the tables of the MergeTree family that the rows have come to so far.
	reached []table.Name
	// clusterSizes has the number of servers of each cluster, or 0 if that is unknown.
	clusterSizes map[string]int
}

// way is how rows have come to a table.
type way struct {
	origin sqltext.Origin
	// depth is the number of tables before it.
	depth int
	// cluster is set behind a Distributed table.
	cluster string
	// views are those that the rows have passed.
	views []table.Name
}

func (w way) onwards(origin sqltext.Origin) way {
	return way{origin: origin, depth: w.depth + 1, cluster: w.cluster, views: slices.Clip(w.views)}
}

func newExaminer(s *server, hasPeers bool) *examiner {
	return &examiner{server: s, hasPeers: hasPeers, guard: newGuard(), logs: deduplicationLogs{}, clusterSizes: map[string]int{}}
}

func (e *examiner) run(ctx context.Context, plan *decode.Plan) (err error) {
	if e.known, err = e.server.profile.current(ctx); err != nil {
		return err
	}
	e.guard.Version = e.known.version
	e.checkTypes(plan)

	if e.guard.Balanced, err = e.server.sampler.isBalanced(ctx); err != nil {
		return err
	}
	if err := e.examine(ctx, plan.Table.Name, way{origin: originOf(plan)}); err != nil {
		return err
	}
	if e.guard.Balanced && !e.guard.Replicated {
		e.guard.Hidden = withTexts(e.guard.Hidden, fmt.Sprintf(
			"%s answers as several servers, and the tables of only one were examined; list the servers in addresses", e.server.address))
	}
	if err := e.checkPartsAreShown(ctx); err != nil {
		return err
	}

	err = proveArrival(ctx, e.server, e.known, Insert{Plan: plan})
	if errors.Is(err, errSettingsLost) {
		e.refuse(err)
		return nil
	}
	if codeOf(err) == codeAccessDenied {
		return nil // the mapping's settings may name a role. Its insert makes the proof with those
	}
	return e.server.profile.forgetAfter(err)
}

func (e *examiner) refuse(why error) { e.guard.Refusals = withErrors(e.guard.Refusals, why) }

// addUnverified notes a condition that only a grant on a system table would let the user read.
func (e *examiner) addUnverified(condition, systemTable string) {
	text := fmt.Sprintf("%s; run: GRANT SELECT ON %s TO %s", condition, systemTable, table.Identifier(e.server.user))
	e.guard.Unverified = withTexts(e.guard.Unverified, text)
}

// checkTypes refuses the columns whose values the server's release would misread.
func (e *examiner) checkTypes(plan *decode.Plan) {
	for i, c := range plan.Columns {
		var needs cluster.Version
		switch t := plan.Schema.Types[i]; {
		case t.Contains(column.JSON):
			needs = cluster.JSONTextVersion
		case t.Contains(column.Variant), t.Contains(column.Dynamic):
			needs = cluster.LeastVersion
		}

		if e.known.version.Before(needs) {
			e.refuse(fmt.Errorf("column %s of %s is %s, which needs ClickHouse %s or later, and the server is %s; upgrade it, or use String",
				c.Name, plan.Table.Name, c.Type, needs, e.known.version))
		}
	}
}

// originOf finds the columns that have a value in every row: those from a part of the metadata
// that every message has.
func originOf(plan *decode.Plan) sqltext.Origin {
	var supplied []string
	for _, c := range plan.Columns {
		isHeader := c.Meta.Header() != string(c.Meta)
		if len(c.Constant) > 0 || c.Meta != "" && c.Meta != decode.MetaKey && !isHeader {
			supplied = append(supplied, c.Name)
		}
	}
	return sqltext.NewOrigin(supplied...)
}

// examine looks at a table and at all that it feeds.
func (e *examiner) examine(ctx context.Context, name table.Name, from way) error {
	d, err := e.server.catalog.definition(ctx, name)
	if from.depth > 0 && IsMissing(err) || from.depth > maxDepth {
		hidden := fmt.Sprintf("%s takes part in the insert but cannot be examined; if it exists, run: GRANT SHOW ON %s TO %s",
			name, name.SQL(), table.Identifier(e.server.user))
		e.guard.Hidden = withTexts(e.guard.Hidden, hidden)
		e.addUnguarded(name, from, errors.New(hidden))
		return nil
	}
	if err != nil {
		return err
	}
	t, _, err := e.server.catalog.current(ctx, name)
	if err != nil {
		return err
	}

	if from.depth == 0 {
		e.guard.Engine = d.Engine
	}
	// An insert into a view itself goes past its query, straight to its target.
	if d.IsView() && from.depth > 0 {
		from.origin = from.origin.AfterView(d, t)
		from.views = append(from.views, name)
	}
	if err := e.examineEngine(ctx, d, t, from); err != nil {
		return err
	}

	if from.cluster != "" {
		if err := e.compareInCluster(ctx, d, from.cluster); err != nil {
			return err
		}
	}

	for _, view := range d.Views {
		e.guard.HasViews = true
		if err := e.examine(ctx, view, from.onwards(from.origin.AfterTable(t))); err != nil {
			return err
		}
	}
	return nil
}

// examineEngine looks at where a table's engine puts the rows.
func (e *examiner) examineEngine(ctx context.Context, d *sqltext.Definition, t *table.Table, from way) error {
	switch {
	case d.IsView():
		return e.examine(ctx, d.ViewTarget(), from.onwards(from.origin))
	case d.Engine == "Distributed":
		return e.examineDistributed(ctx, d, t, from)
	case d.Engine == "Null":
		return nil
	case !d.IsMergeTree():
		if d.Engine == "Buffer" || d.Engine == "Memory" {
			e.addVolatile(d.Name, "has the engine "+d.Engine)
		}
		e.addUnguarded(d.Name, from, fmt.Errorf("%s has the engine %s, which cannot deduplicate; write to a table of the MergeTree family", d.Name, d.Engine))
		return nil
	}

	target, err := e.examineWindow(ctx, d, from.cluster)
	if err != nil {
		return err
	}
	e.guard.addFault(from.origin.CheckPartitionKey(d, t))
	e.checkSecondWay(target)
	if target.Window == 0 {
		e.guard.unguardedWays = append(e.guard.unguardedWays, from.views)
	}
	return e.examineLog(ctx, d, target)
}

// addUnguarded records a table that is not known to remember any insert.
func (e *examiner) addUnguarded(name table.Name, from way, fault error) {
	e.guard.unguardedWays = append(e.guard.unguardedWays, from.views)
	e.guard.addTarget(cluster.Target{Name: name})
	e.guard.addFault(fault)
}

func (e *examiner) addVolatile(name table.Name, why string) {
	text := fmt.Sprintf("%s %s, so it acknowledges rows before they are stored, and can lose them without any error", name, why)
	e.guard.Volatile = withTexts(e.guard.Volatile, text)
}

// checkSecondWay refuses a table that gets rows from two views, if the server gives both one token.
func (e *examiner) checkSecondWay(target cluster.Target) {
	isSecond := slices.Contains(e.reached, target.Name)
	e.reached = append(e.reached, target.Name)

	sharesTokens := e.known.version.Before(cluster.SteadyTokensVersion) && !e.known.has(cluster.TokenForEachView)
	if isSecond && sharesTokens && target.Window > 0 {
		e.refuse(fmt.Errorf("two views write to %s, and ClickHouse %s would drop the rows of one as duplicates; upgrade to %s, or join them into one view",
			target.Name, e.known.version, cluster.LeastVersion))
	}
}
