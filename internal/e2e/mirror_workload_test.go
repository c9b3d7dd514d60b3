package e2e_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

const (
	// mirrorIDs is small, so that each id is changed, deleted and used again many times.
	mirrorIDs = 80
	// lastID is that of the row which ends a table's workload.
	lastID               = mirrorIDs + 1
	transactionsPerRound = 15
)

// truncation says when a table is truncated.
type truncation int

const (
	neverTruncated truncation = iota
	truncatedOften
	truncatedOnce
)

// tablePlan says what is special about one table of TestMirror.
type tablePlan struct {
	name       string
	partitions int
	truncation truncation

	large        bool // it has the large columns
	altered      bool // its columns change
	compositeKey bool
	keyless      bool
	// wholeBefore gives it REPLICA IDENTITY FULL. MariaDB always logs the whole row.
	wholeBefore bool
	// repartitioned adds partitions to its topic halfway.
	repartitioned bool
	// copied is the condition that its mapping's filter stands for.
	copied string
}

// sourceTable writes the random statements for one table. It has a generator of its own, so
// that a seed gives the same rows however the tables' sessions interleave.
type sourceTable struct {
	tablePlan
	dialect dialect
	random  *rand.Rand
	columns []sourceColumn
	ids     []int // of the rows that exist
	// alterations are those still to come. Each returns its part of an ALTER TABLE.
	alterations []func() string
}

func newSourceTable(plan tablePlan, d dialect, random *rand.Rand) *sourceTable {
	t := &sourceTable{tablePlan: plan, dialect: d, random: random, columns: d.ordinaryColumns()}
	if plan.compositeKey {
		t.columns = append(t.columns, d.furtherKeyColumns()...)
	}
	if plan.large {
		t.columns = append(t.columns, d.largeColumns()...)
	}
	if plan.altered {
		t.planAlterations()
	}
	return t
}

// create makes the table, with rows for the snapshot.
func (t *sourceTable) create() []string {
	var parts, key []string
	for _, c := range t.columns {
		parts = append(parts, c.declaration())
		if c.inKey {
			key = append(key, c.name)
		}
	}
	if !t.keyless {
		parts = append(parts, "PRIMARY KEY ("+strings.Join(key, ", ")+")")
	}
	statements := []string{fmt.Sprintf("CREATE TABLE %s (%s)", t.name, strings.Join(parts, ", "))}

	if t.dialect == postgres && t.wholeBefore {
		statements = append(statements, "ALTER TABLE "+t.name+" REPLICA IDENTITY FULL")
	}
	for _, c := range t.columns {
		if t.dialect == postgres && c.large { // compressed, these values would fit in the row
			statements = append(statements, fmt.Sprintf("ALTER TABLE %s ALTER %s SET STORAGE EXTERNAL", t.name, c.name))
		}
	}

	return append(statements, t.insert(mirrorIDs/4))
}

// round returns the statements of one round, counted from 0, out of so many.
func (t *sourceTable) round(number, rounds int) []string {
	// The alterations are shared among the rounds. If there are too few, the last rounds have them.
	alterations := len(t.alterations) / (rounds - number)
	isHalfway := number == rounds/2
	truncates := t.truncation == truncatedOnce && isHalfway || t.truncation == truncatedOften && (isHalfway || t.random.IntN(2) == 0)

	steps := slices.Repeat([]func() []string{t.transaction}, transactionsPerRound)
	steps = append(steps, slices.Repeat([]func() []string{t.alter}, alterations)...)
	if truncates {
		steps = append(steps, t.truncate)
	}
	t.random.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })

	var statements []string
	for _, step := range steps {
		statements = append(statements, step()...)
	}
	return statements
}

// finish adds a row that passes the filter. DDL sends no event, so only a later change can tell of it.
func (t *sourceTable) finish() []string {
	return []string{
		fmt.Sprintf("INSERT INTO %s VALUES %s", t.name, t.row(lastID)),
		fmt.Sprintf("UPDATE %s SET state = 'open' WHERE id = %d", t.name, lastID),
	}
}

// transaction has up to five changes, which often meet the same row. One in ten is rolled back.
func (t *sourceTable) transaction() []string {
	before := slices.Clone(t.ids)

	statements := []string{"BEGIN"}
	for range 1 + t.random.IntN(5) {
		statements = append(statements, t.change())
	}

	if t.random.IntN(10) == 0 {
		t.ids = before
		return append(statements, "ROLLBACK")
	}
	return append(statements, "COMMIT")
}

func (t *sourceTable) change() string {
	hasRoom := len(t.ids) < mirrorIDs*3/4
	dice := t.random.IntN(100)

	switch {
	case len(t.ids) == 0, dice < 20 && hasRoom:
		return t.insert(1 + t.random.IntN(3))
	case dice < 35:
		return fmt.Sprintf("DELETE FROM %s WHERE id = %d", t.name, t.takeID())
	case dice < 50:
		return t.changeKey()
	case dice < 55:
		return fmt.Sprintf("UPDATE %s SET %s WHERE id %% 8 = %d", t.name, t.assignments(), t.random.IntN(8))
	}
	return fmt.Sprintf("UPDATE %s SET %s WHERE id = %d", t.name, t.assignments(), t.pickID())
}

func (t *sourceTable) insert(count int) string {
	var rows []string
	for range count {
		id := t.freeID()
		t.ids = append(t.ids, id)
		rows = append(rows, t.row(id))
	}
	return fmt.Sprintf("INSERT INTO %s VALUES %s", t.name, strings.Join(rows, ", "))
}

func (t *sourceTable) row(id int) string {
	values := []string{fmt.Sprint(id)}
	for _, c := range t.columns[1:] {
		values = append(values, c.value(t.random))
	}
	return "(" + strings.Join(values, ", ") + ")"
}

// changeKey gives a row another key, and leaves its other columns as they are.
func (t *sourceTable) changeKey() string {
	to := t.freeID()
	from := t.takeID()
	t.ids = append(t.ids, to)

	assignments := fmt.Sprint("id = ", to)
	for _, c := range t.columns[1:] {
		if c.inKey {
			assignments += ", " + c.name + " = " + c.value(t.random)
		}
	}
	return fmt.Sprintf("UPDATE %s SET %s WHERE id = %d", t.name, assignments, from)
}

// assignments sets about a quarter of the columns outside the key, and at least one.
func (t *sourceTable) assignments() string {
	var parts []string
	for len(parts) == 0 {
		for _, c := range t.columns {
			if !c.inKey && t.random.IntN(4) == 0 {
				parts = append(parts, c.name+" = "+c.value(t.random))
			}
		}
	}
	return strings.Join(parts, ", ")
}

// pickID chooses a row, and one time in three the newest.
func (t *sourceTable) pickID() int {
	if t.random.IntN(3) == 0 {
		return t.ids[len(t.ids)-1]
	}
	return oneOf(t.random, t.ids...)
}

// takeID chooses a row that is about to go.
func (t *sourceTable) takeID() int {
	id := t.pickID()
	t.ids = slices.DeleteFunc(t.ids, func(other int) bool { return other == id })
	return id
}

func (t *sourceTable) freeID() int {
	for {
		id := 1 + t.random.IntN(mirrorIDs)
		if !slices.Contains(t.ids, id) {
			return id
		}
	}
}

func (t *sourceTable) truncate() []string {
	t.ids = nil
	return []string{"TRUNCATE TABLE " + t.name}
}

func (t *sourceTable) alter() []string {
	next := t.alterations[0]
	t.alterations = t.alterations[1:]
	return []string{"ALTER TABLE " + t.name + " " + next()}
}

// planAlterations puts every kind in a random order. Those of the second half build on the first.
func (t *sourceTable) planAlterations() {
	d := t.dialect
	first := []func() string{
		t.retype("qty", integerType("integer", 32)),
		t.retype("price", decimalType(12, 4)),
		t.allowNull("label"),
		t.add(sourceColumn{name: "remark", columnType: d.textType(), nullable: true}),
		t.add(sourceColumn{name: "priority", columnType: integerType("smallint", 16), byDefault: "5"}),
		t.add(sourceColumn{name: "channel", columnType: d.textType(), nullable: true, byDefault: "'web'"}),
		t.add(sourceColumn{name: "fee", columnType: decimalType(6, 2), byDefault: "1.25"}),
	}
	second := []func() string{
		t.retype("qty", integerType("bigint", 64)),
		t.retype("price", decimalType(24, 9)),
		t.retype("priority", integerType("integer", 32)),
		t.allowNull("due"),
		t.allowNull("fee"),
		t.add(sourceColumn{name: "active", columnType: d.booleanType(), byDefault: "true"}),
		t.add(sourceColumn{name: "since", columnType: dateType(), nullable: true, byDefault: "'2020-01-02'"}),
	}

	for _, half := range [][]func() string{first, second} {
		t.random.Shuffle(len(half), func(i, j int) { half[i], half[j] = half[j], half[i] })
		t.alterations = append(t.alterations, half...)
	}
}

func (t *sourceTable) retype(name string, wider columnType) func() string {
	return func() string {
		c := t.column(name)
		c.columnType = wider
		return t.dialect.choose("ALTER "+name+" TYPE "+wider.sql, "MODIFY "+c.declaration())
	}
}

func (t *sourceTable) allowNull(name string) func() string {
	return func() string {
		c := t.column(name)
		c.nullable = true
		return t.dialect.choose("ALTER "+name+" DROP NOT NULL", "MODIFY "+c.declaration())
	}
}

func (t *sourceTable) add(c sourceColumn) func() string {
	return func() string {
		t.columns = append(t.columns, c)
		return "ADD " + c.declaration()
	}
}

func (t *sourceTable) column(name string) *sourceColumn {
	return &t.columns[slices.IndexFunc(t.columns, func(c sourceColumn) bool { return c.name == name })]
}
