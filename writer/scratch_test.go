package writer

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"chsink/internal/cluster"
	"chsink/internal/column"
	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
)

// refusalCase is a table t that takes one message and refuses another.
type refusalCase struct {
	// statements create t and whatever it feeds. They are separated by semicolons.
	statements string
	good, bad  string
	class      Class
	reason     string
}

func refusalCases() map[string]refusalCase {
	const (
		columns = "CREATE TABLE t (id Int32, s String"
		sorted  = ") ENGINE = MergeTree ORDER BY id"
		source  = columns + sorted + ";"
		one     = `{"id":1,"s":"1"}`
		zero    = `{"id":0,"s":"1"}`
		text    = `{"id":1,"s":"x"}`
	)
	return map[string]refusalCase{
		"constraint": {columns + ", CONSTRAINT `a b` CHECK id >= 1 AND s != 'it''s, (x'" + sorted, one, zero, Row,
			"Constraint `a b` is violated. Expression: ((id >= 1) AND (s != 'it\\'s, (x')). Column values: id = 0, s = '1'"},
		"constraint that is NULL": {columns + ", n Nullable(UInt8), CONSTRAINT c CHECK n > 0" + sorted, `{"n":1}`, one, Row, "n = NULL"},
		"assumption":              {columns + ", CONSTRAINT a ASSUME id = 5, CONSTRAINT c CHECK id != 0" + sorted, one, zero, Row, "`c`"},
		"materialized":            {columns + ", n UInt8 MATERIALIZED toUInt8(s)" + sorted, one, text, Row, "Cannot parse string 'x'"},
		"default":                 {columns + ", n UInt8 DEFAULT toUInt8(s)" + sorted, `{"s":"x","n":1}`, text, Row, "Cannot parse"},
		"ephemeral":               {columns + ", e String EPHEMERAL '1', n UInt8 DEFAULT toUInt8(e)" + sorted, one, `{"e":"x"}`, Row, "Cannot parse"},
		"alias that throws":       {columns + ", a UInt8 ALIAS throwIf(1 = id), CONSTRAINT c CHECK id != 0" + sorted, one, zero, Row, "`c`"},
		"nested": {columns + ", n Nested(a UInt8), CONSTRAINT c CHECK length(n.a) < 2" + sorted, `{"n":[{"a":1}]}`, `{"n":[{"a":1},{"a":2}]}`,
			Row, "n.a = [1,2]"},
		"path into JSON": {columns + ", j JSON(a UInt8), n UInt8 MATERIALIZED intDiv(1, j.a)) ENGINE = MergeTree ORDER BY j.a", `{"j":{"a":1}}`, `{"j":{"a":0}}`,
			Row, "Division by zero"},
		"type behind a setting": {columns + ", p Nullable(Tuple(a UInt8)), l LowCardinality(UInt8), CONSTRAINT c CHECK id != 0" + sorted +
			" SETTINGS allow_experimental_nullable_tuple_type = 1", one, zero, Row, "`c`"},
		"sorting key":               {columns + ") ENGINE = MergeTree ORDER BY (s, intDiv(1, id))", one, zero, Row, "Division by zero"},
		"descending key":            {columns + ") ENGINE = MergeTree ORDER BY (s, intDiv(1, id) DESC) SETTINGS allow_experimental_reverse_key = 1", one, zero, Row, "Division"},
		"nullable sorting key":      {columns + ", n Nullable(UInt8)) ENGINE = MergeTree ORDER BY (n, toUInt8(s)) SETTINGS allow_nullable_key = 1", one, text, Row, "Cannot parse"},
		"partition key":             {columns + ") ENGINE = MergeTree PARTITION BY toUInt8(s) ORDER BY ()", one, text, Row, "Cannot parse"},
		"index":                     {columns + ", INDEX i (id, toUInt8(s)) TYPE minmax" + sorted, one, text, Row, "Cannot parse"},
		"projection":                {columns + ", PROJECTION p (SELECT id, sum(toUInt8(s)) GROUP BY id)" + sorted, one, text, Row, "Cannot parse"},
		"order of a projection":     {columns + ", PROJECTION p (SELECT * ORDER BY id, toUInt8(s))" + sorted, one, text, Row, "Cannot parse"},
		"condition of a second TTL": {columns + sorted + " TTL toDate('2100-01-01') + id, toDate('2101-01-01') + id WHERE toUInt8(s) > 0", one, text, Row, "Cannot parse"},
		"TTL":                       {columns + sorted + " TTL toDate('2100-01-01') + intDiv(1, id) DELETE WHERE s = 'a'", one, zero, Row, "Division by zero"},
		"column TTL":                {columns + " TTL toDate('2100-01-01') + intDiv(1, id)" + sorted, one, zero, Row, "Division by zero"},
		"sign":                      {columns + ", sign Int8) ENGINE = CollapsingMergeTree(sign) ORDER BY id", `{"sign":-1}`, one, Row, "sign = 0"},
		"is_deleted":                {columns + ", v UInt8, d UInt8) ENGINE = ReplacingMergeTree(v, d) ORDER BY id", `{"d":1}`, `{"d":2}`, Row, "d = 2"},

		"view": {source + "CREATE MATERIALIZED VIEW v ENGINE = Null AS SELECT toUInt8(t.s) AS n FROM t WHERE id > 0", `{"id":0,"s":"x"}`, text,
			View, ".v throws: Cannot parse string 'x'"},
		"view over all columns": {source + "CREATE TABLE u (id Int32, s UInt8, other UInt8 DEFAULT 1) ENGINE = Null; CREATE MATERIALIZED VIEW v TO u AS SELECT * FROM t",
			one, text, View, "Cannot parse"},
		"view with a join": {source + "CREATE TABLE names ENGINE = Memory AS SELECT 1::Int32 AS id, '5' AS name;" +
			"CREATE MATERIALIZED VIEW v ENGINE = Null AS SELECT toUInt8(name) AS n FROM t AS rows LEFT JOIN names USING id", one, zero, View, "Cannot parse UInt8"},
		"view that aggregates": {source + "CREATE MATERIALIZED VIEW v ENGINE = AggregatingMergeTree ORDER BY id AS SELECT id, sumState(toUInt8(s)) AS n FROM t GROUP BY id",
			one, text, View, "Cannot parse"},
		"view with its own defaults": {source + "CREATE MATERIALIZED VIEW v (id Int32, n UInt8 DEFAULT intDiv(1, id)) ENGINE = Null AS SELECT id FROM t", one, zero, View, "Division"},
		"NULL for a view's target": {source + "CREATE TABLE u (n UInt8) ENGINE = Null; CREATE MATERIALIZED VIEW v TO u AS SELECT toUInt8OrNull(s) AS n FROM t",
			one, text, View, "NULL"},
		"view that divides by a count": {source + "CREATE MATERIALIZED VIEW v ENGINE = Null AS SELECT intDiv(sum(toUInt8(s)), count()) AS n FROM t", one, text, View, "Cannot parse"},
		"unequal Nested in a view": {source + "CREATE TABLE u (n Nested(a String, b String, c String)) ENGINE = MergeTree ORDER BY ();" +
			"CREATE MATERIALIZED VIEW v TO u AS SELECT [s] AS `n.a`, if(s = 'x', ['a', 'b'], ['a']) AS `n.b` FROM t", one, text, View, "n.b = ['a','b']"},
		"filter behind a join": {source + "CREATE TABLE ids ENGINE = Memory AS SELECT 1::Int32 AS id; CREATE TABLE u (id Int32, s String) ENGINE = Null;" +
			"CREATE MATERIALIZED VIEW v TO u AS SELECT t.id AS id, t.s AS s FROM t JOIN ids ON t.id = ids.id;" +
			"CREATE MATERIALIZED VIEW v2 ENGINE = Null AS SELECT id FROM u WHERE toUInt8(s) > 0", `{"id":2,"s":"x"}`, text, View, "Cannot parse"},
		"constraint in a cascade": {source + "CREATE TABLE u (id Int32) ENGINE = Null; CREATE TABLE w (id Int32, CONSTRAINT c CHECK id != 1) ENGINE = Null;" +
			"CREATE MATERIALIZED VIEW v TO u AS SELECT id + 1 AS id FROM t; CREATE MATERIALIZED VIEW v2 TO w AS SELECT id FROM u", one, zero, View, ".v2 throws: Constraint `c`"},
	}
}

func TestScratchRefusesWhatTheTableRefuses(t *testing.T) {
	for name, c := range refusalCases() {
		t.Run(name, func(t *testing.T) { overBothProtocols(t, c.run) })
	}
}

func (c refusalCase) run(f *fixture) {
	for statement := range strings.SplitSeq(c.statements, ";") {
		f.db.Query(statement)
	}
	good, bad := f.insertOf("t", c.good), f.insertOf("t", c.bad)
	scratch, err := f.shard.Scratch(f.Context(), good, MemoryEngine)
	testenv.Check(f, err)
	if untried := scratch.Untried(); len(untried) > 0 {
		f.Errorf("untried: %v", untried)
	}

	rows, refusal, err := scratch.Try(f.Context(), good.Blocks...)
	if len(rows) != 1 || !strings.HasPrefix(rows[0], `{"id":`) || refusal != nil || err != nil {
		f.Errorf("the good row gave %q, %v, %v", rows, refusal, err)
	}
	_, refusal, err = scratch.Try(f.Context(), good.Blocks[0], bad.Blocks[0])
	if err != nil || refusal == nil || refusal.Class != c.class || !strings.Contains(refusal.Message, c.reason) {
		f.Errorf("the bad row gave %v, %v", refusal, err)
	}
	expectViolator(f, scratch, refusal, good, bad)
	alike, err := scratch.Alike(f.Context(), bad.Blocks[0], []uint32{3, 4}, good.Blocks[0], bad.Blocks[0])
	if slices.Contains(alike, 3) || err != nil {
		f.Errorf("the good row is like the bad one: %v, %v", alike, err)
	}
	f.db.Expect("SELECT count() FROM t", "0")

	if _, err := f.shard.Insert(f.Context(), good); err != nil {
		f.Errorf("the table itself refuses the good row: %v", err)
	}
	if _, err := f.shard.Insert(f.Context(), bad); ClassOf(err) != c.class {
		f.Errorf("for the bad row, the table itself gave %v", err)
	}
}

func TestAlikeRowsAreThoseThatGiveAnExpressionTheSameInputs(t *testing.T) {
	const key = ") ENGINE = MergeTree ORDER BY id"
	for definition, c := range map[string]struct {
		// The first message is the sample, and each of the others is owned by its index.
		messages []string
		want     string
	}{
		"n UInt8 MATERIALIZED toUInt8(s)" + key:                       {[]string{`{"s":"x"}`, `{"id":1,"s":"x"}`, `{"s":"y"}`, `{"s":"1"}`, `[{"s":"1"},{"s":"x"}]`}, "[1 4]"},
		"n Int32 MATERIALIZED intDiv(1, id % 10 - 7)" + key:           {[]string{`{"id":7}`, `{"id":17}`, `{"id":18}`}, "[1]"},
		"n Int32 MATERIALIZED intDiv(id, toInt8(s))" + key:            {[]string{`{"id":1,"s":"x"}`, `{"id":1,"s":"x"}`, `{"id":1,"s":"1"}`}, "[1]"},
		"n UInt8 DEFAULT toUInt8(s)" + key:                            {[]string{`{"s":"x"}`, `{"s":"x"}`, `{"s":"x","n":1}`}, "[1]"},
		"n UInt8 MATERIALIZED if(id = 0, toUInt8(s), 0)" + key:        {[]string{`{"s":"x"}`, `{"s":"x"}`, `{"id":1,"s":"x"}`}, "[1]"},
		"n UInt8 MATERIALIZED throwIf(s = 'x' AND rand() >= 0)" + key: {[]string{`{"s":"x"}`, `{"s":"x"}`}, "[]"},
		"n UInt8) ENGINE = MergeTree ORDER BY (id, toUInt8(s))":       {[]string{`{"s":"x"}`, `{"id":1,"s":"x"}`, `{"s":"1"}`}, "[1]"},
	} {
		t.Run(definition, func(t *testing.T) {
			overBothProtocols(t, func(f *fixture) {
				f.db.Query("CREATE TABLE t (id Int32, s String, " + definition)
				var owners []uint32
				var blocks []column.Block
				for i, message := range c.messages {
					block := f.insertOf("t", message).Blocks[0]
					blocks = append(blocks, block)
					owners = append(owners, slices.Repeat([]uint32{uint32(i)}, block.Rows)...)
				}

				scratch, err := f.shard.Scratch(f.Context(), Insert{Plan: f.plan("t")}, MergeTreeEngine)
				testenv.Check(f, err)
				alike, err := scratch.Alike(f.Context(), blocks[0], owners[1:], blocks[1:]...)
				slices.Sort(alike)
				if fmt.Sprint(alike) != c.want || err != nil {
					f.Errorf("got %v, %v; want %s", alike, err, c.want)
				}
			})
		})
	}
}

func TestRelatedRowsShareOneOfSeveralInputs(t *testing.T) {
	for definition, c := range map[string]struct {
		// The first message is the sample, and each of the others is owned by its index.
		messages []string
		want     string
	}{
		"MATERIALIZED intDiv(a, b)":              {[]string{`{"a":1}`, `{"a":1}`, `{"a":2}`, `{"a":2}`, `{"a":3}`, `{"a":1,"b":1}`, `{"a":2,"b":1}`}, "[[[5]] [[2 3] [4]]]"},
		"MATERIALIZED intDiv(a, b % 10)":         {[]string{`{"a":1}`, `{"a":2,"b":10}`, `{"a":2,"b":11}`}, "[[] [[1]]]"},
		"MATERIALIZED toInt8(intDiv(a, b))":      {[]string{`{"a":1}`, `{"a":2}`}, "[[] [[1]]]"},
		"MATERIALIZED intDiv(a, b) + 1":          {[]string{`{"a":1}`, `{"a":2}`}, "[[] [[1]]]"},
		"DEFAULT intDiv(a, b)":                   {[]string{`{"a":1}`, `{"a":2}`, `{"a":3,"n":1}`}, "[[] [[1]]]"},
		"MATERIALIZED intDiv(1, b)":              {[]string{`{"a":1}`, `{"b":2}`}, "[]"},
		"MATERIALIZED intDiv(a + rand() % 2, b)": {[]string{`{"a":1}`, `{"a":2}`}, "[]"},
	} {
		t.Run(definition, func(t *testing.T) {
			overBothProtocols(t, func(f *fixture) {
				f.db.Query("CREATE TABLE t (a Int32, b Int32, n Int64 " + definition + ") ENGINE = MergeTree ORDER BY a")
				var owners []uint32
				var blocks []column.Block
				for i, message := range c.messages {
					blocks = append(blocks, f.insertOf("t", message).Blocks[0])
					owners = append(owners, uint32(i))
				}

				scratch, err := f.shard.Scratch(f.Context(), Insert{Plan: f.plan("t")}, MergeTreeEngine)
				testenv.Check(f, err)
				byInput, err := scratch.Related(f.Context(), blocks[0], owners[1:], blocks[1:]...)
				for _, related := range byInput {
					slices.SortFunc(related, slices.Compare)
				}
				if fmt.Sprint(byInput) != c.want || err != nil {
					f.Errorf("got %v, %v; want %s", byInput, err, c.want)
				}
			})
		})
	}
}

// expectViolator expects the owner of the bad row to be named if its refusal is a constraint's, and else nobody.
func expectViolator(f *fixture, scratch *Scratch, refusal *Error, good, bad Insert) {
	f.Helper()
	violations, err := scratch.Violations(f.Context(), []uint32{3, 70_000, 5}, good.Blocks[0], bad.Blocks[0], good.Blocks[0])
	testenv.Check(f, err)

	want := map[uint32]*Error{}
	if refusal != nil && ViolatesConstraint(refusal) {
		want[70_000] = refusal
	}
	if fmt.Sprint(violations) != fmt.Sprint(want) {
		f.Errorf("the violations are %v, want %v", violations, want)
	}
}

func TestViewThatCannotRunIsUntriedAndRefusesNoRow(t *testing.T) {
	overBothProtocols(t, func(f *fixture) {
		f.db.Query("CREATE TABLE t (id UInt64) ENGINE = Null")
		f.db.Query("CREATE DICTIONARY names (id UInt64, name String) PRIMARY KEY id SOURCE(NULL()) LAYOUT(FLAT()) LIFETIME(0)")
		f.db.Query(fmt.Sprintf("CREATE MATERIALIZED VIEW v ENGINE = Null AS SELECT dictGet('%s.names', 'name', id) AS name FROM t", f.db.Name))
		f.db.Query("DROP DICTIONARY names")

		in := f.insertOf("t", `{"id":1}`)
		scratch, err := f.shard.Scratch(f.Context(), in, ViewEngine)
		testenv.Check(f, err)
		_, refusal, err := scratch.Try(f.Context(), in.Blocks...)
		if untried := fmt.Sprint(scratch.Untried()); refusal != nil || err != nil || !strings.Contains(untried, "names") {
			f.Errorf("got %v, %v, and as untried %s", refusal, err, untried)
		}
	})
}

func TestScratchFollowsADistributedTable(t *testing.T) {
	f := newLocalClusterFixture(t)
	f.db.Query("CREATE TABLE local (id UInt32, CONSTRAINT c CHECK id != 0) ENGINE = Null")
	f.db.Query("CREATE TABLE t (id UInt32) ENGINE = Distributed(self, currentDatabase(), local, intDiv(10, id - 5))")
	scratch, err := f.shard.Scratch(t.Context(), Insert{Plan: f.plan("t")}, MergeTreeEngine)
	testenv.Check(t, err)

	for message, want := range map[string]string{`{"id":0}`: "Constraint `c`", `{"id":5}`: "Division by zero"} {
		_, refusal, err := scratch.Try(t.Context(), f.insertOf("t", message).Blocks...)
		if err != nil || refusal == nil || refusal.Class != Row || !strings.Contains(refusal.Message, want) {
			t.Errorf("%s gave %v, %v", message, refusal, err)
		}
		expectViolator(f, scratch, refusal, f.insertOf("t", `{"id":1}`), f.insertOf("t", message))
	}
}

func TestTimesInJSONAreReadAsPinnedWhateverTheProfileSays(t *testing.T) {
	db := testenv.NewDatabase(t, testenv.OwnClickHouse(t), "basic")
	db.Query("CREATE TABLE t (j JSON(at DateTime('UTC'))) ENGINE = MergeTree ORDER BY ()")
	proxy, err := testserver.StartProxy(db.Server.HTTP, testserver.ProxyOptions{})
	testenv.Check(t, err)
	defer proxy.Close()

	for _, c := range []struct{ protocol, address, failure string }{
		{"native", db.Relay.Address(), ""}, {"http", db.Server.HTTP, ""}, {"http", proxy.Address(), "date_time_input_format = 'best_effort'"},
	} {
		f := newFixtureOn(t, db, cluster.Options{Shards: [][]string{{c.address}}, Protocol: c.protocol, Username: "basic"})
		in := f.insertOf("t", `{"j":{"at":"2025-03-04T05:06:07Z"}}`)
		_, err := f.shard.Insert(t.Context(), in)
		testenv.Check(t, err)

		scratch, err := f.shard.Scratch(t.Context(), in, MergeTreeEngine)
		if c.failure != "" {
			if !strings.Contains(fmt.Sprint(err), c.failure) {
				t.Errorf("%+v: got %v", c, err)
			}
			continue
		}
		testenv.Check(t, err)
		if _, refusal, err := scratch.Try(t.Context(), in.Blocks...); refusal != nil || err != nil {
			t.Errorf("%+v: got %v, %v", c, refusal, err)
		}
	}
	db.Expect("SELECT j.at, count() FROM t GROUP BY 1", "2025-03-04 05:06:07\t3")
}

func TestWhatATrialCannotImitateIsUntried(t *testing.T) {
	for want, statements := range map[string]string{
		"which the insert writes": "CREATE TABLE t (id UInt8) ENGINE = MergeTree ORDER BY id; CREATE TABLE u (id UInt8) ENGINE = Null;" +
			"CREATE MATERIALIZED VIEW v TO u AS SELECT id FROM t;" +
			"CREATE MATERIALIZED VIEW v2 ENGINE = Null AS SELECT intDiv(1, t.id) AS n FROM u LEFT JOIN t ON u.id = t.id",
		"reads a view": "CREATE TABLE t (id UInt8) ENGINE = Null; CREATE MATERIALIZED VIEW v ENGINE = Null AS SELECT id FROM t;" +
			"CREATE MATERIALIZED VIEW v2 ENGINE = Null AS SELECT throwIf(id = 1) AS n FROM v",
		"passes its rows on later": "CREATE TABLE u (id UInt8) ENGINE = Null; CREATE TABLE t (id UInt8) ENGINE = Buffer(currentDatabase(), u, 1, 1, 1, 1, 1, 1, 1)",
	} {
		f := newFixture(t)
		for statement := range strings.SplitSeq(statements, ";") {
			f.db.Query(statement)
		}

		in := f.insertOf("t", `{"id":1}`)
		scratch, err := f.shard.Scratch(t.Context(), in, ViewEngine)
		testenv.Check(t, err)
		_, refusal, err := scratch.Try(t.Context(), in.Blocks...)
		if untried := fmt.Sprint(scratch.Untried()); refusal != nil || err != nil || !strings.Contains(untried, want) {
			t.Errorf("%s: got %v, %v, and as untried %s", want, refusal, err, untried)
		}
	}
}

func TestDictionaryThatCannotLoadRefusesNoRow(t *testing.T) {
	overBothProtocols(t, func(f *fixture) {
		f.db.Query("CREATE TABLE texts ENGINE = Memory AS SELECT 1::UInt64 AS id, 'n/a' AS n")
		f.db.Query(fmt.Sprintf("CREATE DICTIONARY numbers (id UInt64, n Int64) PRIMARY KEY id SOURCE(CLICKHOUSE(DB '%s' TABLE 'texts')) LAYOUT(FLAT()) LIFETIME(0)", f.db.Name))
		f.db.Query("CREATE TABLE t (id UInt64) ENGINE = Null")
		f.db.Query(fmt.Sprintf("CREATE MATERIALIZED VIEW v ENGINE = Null AS SELECT dictGet('%s.numbers', 'n', id) AS n FROM t WHERE id > 0", f.db.Name))

		in := f.insertOf("t", `{"id":1}`)
		scratch, err := f.shard.Scratch(f.Context(), in, ViewEngine)
		testenv.Check(f, err)
		if _, refusal, err := scratch.Try(f.Context(), in.Blocks...); refusal != nil || !strings.Contains(fmt.Sprint(err), "numbers cannot be loaded") {
			f.Errorf("got %v, %v", refusal, err)
		}
	})
}

func TestRowThatOnlyOneServerOfABalancerRefusesIsNotRefused(t *testing.T) {
	name := servers.Name()
	healthy, broken := testenv.NewDatabase(t, servers.ClickHouse(t), name), testenv.NewDatabase(t, testenv.OwnClickHouse(t), name)
	for db, divisor := range map[*testenv.Database]string{healthy: "1", broken: "0"} {
		db.Query("CREATE TABLE divisors ENGINE = Memory AS SELECT 1 AS id, " + divisor + " AS divisor")
		db.Query("CREATE TABLE t (id UInt8) ENGINE = Null")
		db.Query("CREATE MATERIALIZED VIEW v ENGINE = Null AS SELECT intDiv(1, divisor) AS n FROM t JOIN divisors USING id")
	}
	balancer, err := testserver.StartRequestBalancer(healthy.Server.HTTP, broken.Server.HTTP)
	testenv.Check(t, err)
	defer balancer.Close()

	f := newFixtureOn(t, healthy, cluster.Options{Shards: [][]string{{balancer.Address()}}, Protocol: "http"})
	in := f.insertOf("t", `{"id":1}`)
	scratch, err := f.shard.Scratch(t.Context(), in, ViewEngine)
	testenv.Check(t, err)
	for range 4 {
		f.plan("t") // so that the trials reach each server in turn
		if _, refusal, _ := scratch.Try(t.Context(), in.Blocks...); refusal != nil {
			t.Errorf("got %v", refusal)
		}
	}
}
