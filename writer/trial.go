package writer

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"chsink/internal/decode"
	"chsink/internal/table"
	"chsink/writer/internal/sqltext"
)

// A trial is a SELECT that computes what one table would compute for some rows. The rows travel
// with it as external data, so it needs no session, no temporary table and no grant. It throws
// what the table would throw, and else returns the text of a violated constraint, or "".

const (
	// externalName is the table in which a trial finds the rows.
	externalName = "chsink_rows"
	// maxTrials bounds those for one table and all that it feeds.
	maxTrials = 200
	// maxQuotedBytes is how much of a value the text of a violated constraint has.
	maxQuotedBytes = 200
)

type trial struct {
	sql string
	// listing names the owners of all rows that violate a constraint. It is empty if the table
	// has none, or the rows have lost their owners in a view.
	listing string
	// subject is what it tries, for people.
	subject string
	// view is the last view on the rows' way to that, if there is one.
	view table.Name
}

// rowSet is rows as they are in one table, in the form of a query's parts.
type rowSet struct {
	table *table.Table
	// aliases define each of the table's columns, over from.
	aliases []string
	from    string
	// given are the columns that come from a query, and not from their defaults.
	given []string
	way   trialWay
	// owner is the column of from that has each row's owner, or "".
	owner string
	// flags has the column of from that says whether a row has a value, for each column whose DEFAULT only some rows take.
	flags map[string]string
}

// trialWay is how rows have come to a table.
type trialWay struct {
	// view is the last that they have passed, if there is one.
	view table.Name
	// written are the tables before this one, which have got the rows by then.
	written []table.Name
}

// externalRows are the rows of a statement's block. It adds the block's columns.
func externalRows(st *statement) rowSet {
	presences := make([]presence, len(st.plan.Columns))
	t := st.plan.Table
	prefix, flags := sqltext.UnusedPrefix(t), map[string]string{}
	for i, c := range st.plan.Columns {
		if c.Flag >= 0 {
			presences[i] = inSomeRows
			flags[c.Name] = table.Identifier(inputName(prefix, c.Flag))
		}
	}
	return rowSet{table: t, aliases: append(st.addInputs(presences), computedAliases(st.plan)...), from: externalName, owner: ownerColumn(t), flags: flags}
}

// ownerColumn names the column that tells whose each row is. The table has none of that name.
func ownerColumn(t *table.Table) string { return sqltext.UnusedPrefix(t) + "owner" }

func (r rowSet) selecting(values string) string {
	return fmt.Sprintf("WITH %s SELECT %s FROM %s", strings.Join(r.aliases, ", "), values, r.from)
}

// columnsExcept lists the quoted names of the table's columns, but for those of some kinds.
func (r rowSet) columnsExcept(kinds ...string) string {
	var names []string
	for _, c := range r.table.Columns {
		if !slices.Contains(kinds, c.Kind) {
			names = append(names, table.Identifier(c.Name))
		}
	}
	return strings.Join(names, ", ")
}

// stored is a query for the columns that the table stores.
func (r rowSet) stored() string { return r.selecting(r.columnsExcept("EPHEMERAL", "ALIAS")) }

// readable is a query for the columns that a view or a projection can read.
func (r rowSet) readable() string { return r.selecting(r.columnsExcept("EPHEMERAL")) }

// verdict is the trial of the table's columns and constraints, and of some more expressions.
func (r rowSet) verdict(constraints []sqltext.Constraint, expressions []string) string {
	evaluated := r.columnsExcept("EPHEMERAL", "ALIAS")
	for _, expression := range expressions {
		evaluated += ", " + sqltext.OverAliases(expression, r.table)
	}
	// The server drops what a query does not use, except the arguments of ignore.
	return r.selecting(fmt.Sprintf("CAST(max(%s), 'String')", r.violation(constraints))) + fmt.Sprintf(" HAVING max(ignore(%s)) = 0", evaluated)
}

// listing is a query for each owner whose rows violate a constraint: its number, a space, and the text.
func (r rowSet) listing(constraints []sqltext.Constraint) string {
	if r.owner == "" || len(constraints) == 0 {
		return ""
	}
	text := fmt.Sprintf("CAST(max(%s), 'String')", r.violation(constraints))
	owner := table.Identifier(r.owner)
	return r.selecting(fmt.Sprintf("concat(toString(%s), ' ', %s)", owner, text)) + fmt.Sprintf(" GROUP BY %s HAVING %s != ''", owner, text)
}

// violation is an expression for the text of the first constraint that a row violates, or "".
func (r rowSet) violation(constraints []sqltext.Constraint) string {
	if len(constraints) == 0 {
		return "''"
	}
	var cases []string
	for _, c := range constraints {
		cases = append(cases, fmt.Sprintf("ifNull(%s, 0) != 1, %s", sqltext.OverAliases(c.Expression, r.table), r.violationOf(c)))
	}
	return fmt.Sprintf("multiIf(%s, '')", strings.Join(cases, ", "))
}

// violationOf is an expression for the text that names a constraint and the values that it looks at.
func (r rowSet) violationOf(c sqltext.Constraint) string {
	parts := []string{table.Literal(fmt.Sprintf("%s is violated. Expression: (%s). Column values: ", c.Subject, c.Expression)), "''"}
	for i, name := range sqltext.ColumnsIn(c.Expression, r.table) {
		label := name + " = "
		if i > 0 {
			label = ", " + label
		}
		// A tuple prints its member as a literal, in brackets.
		value := fmt.Sprintf("leftUTF8(substring(toString(tuple(%s)), 2, -1), %d)", table.Identifier(name), maxQuotedBytes)
		parts = append(parts, table.Literal(label), value)
	}
	return "concat(" + strings.Join(parts, ", ") + ")"
}

// handover is rows on their way to the next table.
type handover struct {
	query   string
	outputs []string
	// owner is the query's column that has each row's owner, or "".
	owner string
	way   trialWay
}

// passedOn is the rows as a table gives them to the one that stores them.
func (r rowSet) passedOn() handover {
	h := handover{query: r.readable(), owner: r.owner, way: r.way}
	for _, c := range r.table.Columns {
		if c.Kind != "EPHEMERAL" {
			h.outputs = append(h.outputs, c.Name)
		}
	}
	if r.owner != "" {
		h.query = r.selecting(r.columnsExcept("EPHEMERAL") + ", " + table.Identifier(r.owner))
	}
	return h
}

// into gives the rows to a table, which fills the columns that are not among the outputs.
func (h handover) into(t *table.Table) rowSet {
	prefix := sqltext.UnusedPrefix(t)
	renamed := []string{"1 AS " + prefix} // a query needs a column
	var aliases []string
	for i, c := range t.Columns {
		name, value := table.Identifier(c.Name), sqltext.DefaultOf(t, c)
		if slices.Contains(h.outputs, c.Name) && !c.Computed() {
			input := fmt.Sprint(prefix, i)
			renamed = append(renamed, name+" AS "+input)
			value = fmt.Sprintf("CAST(%s, %s)", input, table.Literal(c.Type))
		}
		aliases = append(aliases, value+" AS "+name)
	}

	rows := rowSet{table: t, aliases: aliases, given: h.outputs, way: h.way}
	if h.owner != "" {
		rows.owner = ownerColumn(t)
		renamed = append(renamed, table.Identifier(h.owner)+" AS "+table.Identifier(rows.owner))
	}

	// The limit keeps the server from moving a later view's filter into this query, where it would meet other rows.
	rows.from = fmt.Sprintf("(SELECT %s FROM (%s) LIMIT %d)", strings.Join(renamed, ", "), h.query, math.MaxInt64)
	return rows
}

// trialWriter follows rows through the tables of one server, and writes a trial for each. It
// serves one goroutine.
type trialWriter struct {
	catalog *catalog
	engine  Engine

	trials   []trial
	culprits []culprit
	// untried says which tables could not be read, and why.
	untried []error
}

func (w *trialWriter) writeFor(ctx context.Context, plan *decode.Plan, rows rowSet) error {
	d, err := w.catalog.definition(ctx, plan.Table.Name)
	if IsMissing(err) && plan.Table.Planned {
		d, err = &sqltext.Definition{Name: plan.Table.Name}, nil
	}
	if err != nil {
		return err
	}
	return w.addTable(ctx, d, rows)
}

func (w *trialWriter) addTable(ctx context.Context, d *sqltext.Definition, rows rowSet) error {
	if len(w.trials) >= maxTrials {
		w.untried = withErrors(w.untried, fmt.Errorf("%s comes after the first %d tables and views", d.Name, maxTrials))
		return nil
	}

	rules := d.Rules()
	if w.engine == NullEngine {
		rules = sqltext.Rules{Constraints: rules.Constraints}
	}
	constraints := slices.Concat(rules.Constraints, sqltext.NestedConstraints(rows.table, rows.given))
	w.trials = append(w.trials, trial{
		sql: rows.verdict(constraints, rules.Expressions), listing: rows.listing(constraints), subject: "table " + d.Name.String(), view: rows.way.view,
	})
	if rows.owner != "" {
		w.culprits = append(w.culprits, rows.culprits(rules)...)
	}
	if d.Engine == "Buffer" {
		w.untried = withErrors(w.untried, fmt.Errorf("%s passes its rows on later, when the insert has succeeded", d.Name))
	}
	for _, p := range rules.Projections {
		sql := fmt.Sprintf("SELECT '' FROM (%s FROM (%s) %s) HAVING max(ignore(*)) = 0", p.Select, rows.readable(), p.Rest)
		w.trials = append(w.trials, trial{sql: sql, subject: fmt.Sprintf("projection %s of %s", p.Name, d.Name), view: rows.way.view})
	}

	if next, passesOn := d.PassesRowsTo(); passesOn {
		if err := w.addTarget(ctx, next, rows.passedOn()); err != nil {
			return err
		}
	}

	if w.engine != ViewEngine && w.engine != MemoryEngine {
		return nil
	}
	for _, view := range d.Views {
		if err := w.addView(ctx, view, rows); err != nil {
			return err
		}
	}
	return nil
}

func (w *trialWriter) addView(ctx context.Context, name table.Name, rows rowSet) error {
	d, view, err := w.read(ctx, name)
	if err != nil || d == nil {
		return err
	}

	if at := slices.IndexFunc(rows.way.written, d.Reads); at >= 0 {
		w.untried = withErrors(w.untried, fmt.Errorf("the view %s joins %s, which the insert writes and a trial does not", name, rows.way.written[at]))
		return nil
	}
	for _, next := range d.Views {
		w.untried = withErrors(w.untried, fmt.Errorf("the view %s reads a view and not its target, and so runs only on some versions", next))
	}

	way := trialWay{view: name, written: append(slices.Clip(rows.way.written), rows.table.Name)}
	return w.addTarget(ctx, d.ViewTarget(), handover{query: d.QueryOver(rows.table.Name, rows.readable()), outputs: d.Outputs(view, rows.table), way: way})
}

// addTarget adds the table that gets the rows of a query.
func (w *trialWriter) addTarget(ctx context.Context, name table.Name, rows handover) error {
	d, t, err := w.read(ctx, name)
	if err != nil || d == nil {
		return err
	}
	return w.addTable(ctx, d, rows.into(t))
}

// read returns nothing, and no error, for a table that the user cannot see.
func (w *trialWriter) read(ctx context.Context, name table.Name) (d *sqltext.Definition, t *table.Table, err error) {
	if d, err = w.catalog.definition(ctx, name); err == nil {
		t, _, err = w.catalog.current(ctx, name)
	}
	if IsMissing(err) {
		w.untried = withErrors(w.untried, err)
		return nil, nil, nil
	}
	return d, t, err
}
