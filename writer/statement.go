package writer

import (
	"bufio"
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ClickHouse/ch-go/proto"

	"chsink/internal/cluster"
	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/native"
	"chsink/internal/table"
	"chsink/writer/internal/sqltext"
)

// statement is an INSERT and the block that goes with it.
type statement struct {
	// head names the table and the columns, and query, unless it is empty, selects their values.
	head, query string
	block       native.Block

	plan    *decode.Plan
	sources []int // for each column of the block, its index in the plan's schema
}

// presence says which rows of a batch have a value for a column with a DEFAULT.
type presence int

const (
	inAllRows presence = iota
	inNoRow
	inSomeRows
)

func presenceOf(plan *decode.Plan, blocks []column.Block, c decode.Column) presence {
	if c.Flag < 0 {
		return inAllRows
	}

	var someHave, someLack bool
	for _, block := range blocks {
		flags := plan.Schema.Values(block, c.Flag)
		someHave = someHave || bytes.IndexByte(flags, 1) >= 0
		someLack = someLack || bytes.IndexByte(flags, 0) >= 0
	}

	switch {
	case len(blocks) == 0:
		return inSomeRows // a check tries the form that needs the most grants
	case !someLack:
		return inAllRows
	case !someHave:
		return inNoRow
	}
	return inSomeRows
}

// newStatement chooses the plainest insert that gives each row its DEFAULTs. The server evaluates
// them only for columns left out of the list, so a column that only some rows have needs the
// expression spelled out over input(). So does a condition, which may be empty.
func newStatement(plan *decode.Plan, blocks []column.Block, condition string) *statement {
	s := statementWithoutColumns(plan, blocks)

	presences := make([]presence, len(plan.Columns))
	for i, c := range plan.Columns {
		presences[i] = presenceOf(plan, blocks, c)
	}

	hasColumns := slices.Contains(presences, inAllRows)
	needsConversion := slices.ContainsFunc(plan.Schema.Types, func(t *column.Type) bool { return t.Length > 0 })
	if condition == "" && hasColumns && !needsConversion && !slices.Contains(presences, inSomeRows) {
		s.buildPlain(presences)
	} else {
		s.buildOverInput(presences, condition)
	}
	return s
}

func statementWithoutColumns(plan *decode.Plan, blocks []column.Block) *statement {
	s := &statement{plan: plan}
	for _, block := range blocks {
		s.block.Rows += block.Rows
	}
	s.block.Write = func(w *bufio.Writer, i int) { plan.Schema.WriteColumn(w, blocks, s.sources[i]) }
	return s
}

// sql is the whole statement, with a SETTINGS clause.
func (s *statement) sql(settings []cluster.Setting) string {
	return s.head + settingsClause(settings) + s.query + " FORMAT Native"
}

// addColumn adds a column of the plan's schema to the block under a name, and returns that quoted.
func (s *statement) addColumn(source int, name string) string {
	s.sources = append(s.sources, source)
	s.block.Columns = append(s.block.Columns, native.Column{Name: name, Type: proto.ColumnType(s.plan.Schema.Types[source].Name)})
	return table.Identifier(name)
}

// buildPlain lists the columns that all rows have, and leaves the others to the server.
func (s *statement) buildPlain(presences []presence) {
	var names []string
	for i, c := range s.plan.Columns {
		if presences[i] == inAllRows {
			names = append(names, s.addColumn(i, c.Name))
		}
	}
	s.head = insertInto(s.plan.Table.Name, names)
}

func insertInto(name table.Name, quotedColumns []string) string {
	return fmt.Sprintf("INSERT INTO %s (%s)", name.SQL(), strings.Join(quotedColumns, ", "))
}

// buildOverInput selects each row's value or else the DEFAULT.
func (s *statement) buildOverInput(presences []presence, condition string) {
	t := s.plan.Table
	var names []string
	for _, c := range s.plan.Columns {
		names = append(names, table.Identifier(c.Name))
	}
	s.head = insertInto(t.Name, names)

	values := s.addInputs(presences)
	with := ""
	if computed := computedAliases(s.plan); len(computed) > 0 {
		with = " WITH " + strings.Join(computed, ", ")
	}
	s.query = fmt.Sprintf("%s SELECT %s FROM input(%s)", with, strings.Join(values, ", "), table.Literal(structureOf(s.block)))
	if condition != "" {
		s.query += " WHERE " + condition
	}
}

// addInputs adds all of the plan's columns to the block, under names that the table does not use.
// It returns an expression for each: the row's value, or else the DEFAULT, by the column's flag.
// Each has the column's own name as an alias, so that expressions find each other.
func (s *statement) addInputs(presences []presence) (aliases []string) {
	t := s.plan.Table
	prefix := sqltext.UnusedPrefix(t)
	addInput := func(source int) string { return s.addColumn(source, inputName(prefix, source)) }

	for i, c := range s.plan.Columns {
		var value string
		if presences[i] == inAllRows {
			value = converted(addInput(i), s.plan.Schema.Types[i], c.Type)
		} else {
			flag := addInput(c.Flag)
			given := converted(addInput(i), s.plan.Schema.Types[i], c.Type)
			value = fmt.Sprintf("CAST(if(%s, %s, %s), %s)", flag, given, sqltext.DefaultOf(t, c.Column), table.Literal(c.Type))
		}
		aliases = append(aliases, value+" AS "+table.Identifier(c.Name))
	}
	return aliases
}

// converted makes a QBit of the Array that is sent for it. A row without a value has an empty one.
func converted(input string, sent *column.Type, typ string) string {
	if sent.Length == 0 {
		return input
	}
	return fmt.Sprintf("CAST(arrayResize(%s, %d), %s)", input, sent.Length, table.Literal(typ))
}

// inputName names a column of the plan's schema in a block that is selected from.
func inputName(prefix string, source int) string { return prefix + strconv.Itoa(source) }

// structureOf lists a block's columns with their types.
func structureOf(block native.Block) string {
	var columns []string
	for _, c := range block.Columns {
		columns = append(columns, c.Name+" "+string(c.Type))
	}
	return strings.Join(columns, ", ")
}

// computedAliases defines the columns that only the server fills, as a DEFAULT may use them.
func computedAliases(plan *decode.Plan) (aliases []string) {
	inserted := plan.Columns // in the table's order
	for _, c := range plan.Table.Columns {
		if len(inserted) > 0 && inserted[0].Name == c.Name {
			inserted = inserted[1:]
		} else {
			aliases = append(aliases, sqltext.DefaultOf(plan.Table, c)+" AS "+table.Identifier(c.Name))
		}
	}
	return aliases
}

// mismatch describes how the server's header differs from the block, if it does.
// The server would take the bytes of a retyped column without a word.
func (s *statement) mismatch(header []native.Column) string {
	if len(header) != len(s.block.Columns) {
		return fmt.Sprintf("it expects %d columns, not %d", len(header), len(s.block.Columns))
	}

	for i, c := range s.block.Columns {
		if header[i] != c {
			return fmt.Sprintf("column %s is %s, not %s", header[i].Name, header[i].Type, c.Type)
		}
	}
	return ""
}
