package e2e_test

import (
	"fmt"
	"strings"
	"testing"
)

// evolvedEvent is an insert with its schema. Each field is a name, a value and the rest of its declaration.
func evolvedEvent(id int, fields ...[3]string) string {
	declared, values := `{"field":"id","type":"int32"}`, fmt.Sprintf(`"id":%d`, id)
	for _, f := range fields {
		declared += fmt.Sprintf(`,{"field":%q,%s}`, f[0], f[2])
		values += fmt.Sprintf(`,%q:%s`, f[0], f[1])
	}
	return `{"schema":{"type":"struct","fields":[{"type":"struct","field":"after","fields":[` + declared + `]}]},"payload":{"op":"c","after":{` + values + `}}}`
}

func evolvedDecimal(precision, scale int) string {
	return fmt.Sprintf(`"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"%d","connect.decimal.precision":"%d"}`, scale, precision)
}

const (
	evolvedEngine = "_version UInt64, _deleted UInt8) ENGINE = ReplacingMergeTree(_version, _deleted) ORDER BY id"
	evolvedTable  = "(id Int32, n Int16, d Decimal(10, 2), s LowCardinality(String), at DateTime('UTC'), f Float32, l Array(Int32), " + evolvedEngine
	evolvedQuery  = "SELECT id, n, d, s, at, f, l FROM t FINAL ORDER BY id"
	evolvedRows   = "1\t1\t1.5\ta\t1970-01-01 00:00:01.000000\t0.5\t[1]\n2\t5000000000\t1.2345\t\\N\t1970-01-01 00:00:01.000001\t0.123456789012\t[NULL]"
)

// evolvedEvents has one event before an ALTER of every column, and one after.
func evolvedEvents() (before, after string) {
	const micros = `"type":"int64","name":"io.debezium.time.MicroTimestamp"`
	before = evolvedEvent(1, [3]string{"n", "1", `"type":"int16"`}, [3]string{"d", `"AJY="`, evolvedDecimal(10, 2)}, [3]string{"s", `"a"`, `"type":"string"`},
		[3]string{"at", "1000000", micros}, [3]string{"f", "0.5", `"type":"float"`}, [3]string{"l", "[1]", `"type":"array","items":{"type":"int32"}`})
	after = evolvedEvent(2, [3]string{"n", "5000000000", `"type":"int64"`}, [3]string{"d", `"MDk="`, evolvedDecimal(12, 4)},
		[3]string{"s", "null", `"type":"string","optional":true`}, [3]string{"at", "1000001", micros}, [3]string{"f", "0.123456789012", `"type":"double"`},
		[3]string{"l", "[null]", `"type":"array","items":{"type":"int32","optional":true}`})
	return before, after
}

func TestDebeziumColumnsAreWidenedAsTheSourcesWere(t *testing.T) {
	r := newRig(t)
	r.create(1, evolvedTable)
	r.start("envelope: debezium, schema: {on_conflict: widen}")
	before, after := evolvedEvents()
	r.send(before)
	r.send(after)

	r.db.Expect(evolvedQuery, evolvedRows)
	r.db.Expect("SELECT toTypeName(n), toTypeName(d), toTypeName(s) FROM t LIMIT 1", "Int64\tDecimal(12, 4)\tLowCardinality(Nullable(String))")

	// Two events of one batch need different things of one column.
	r.send(evolvedEvent(3, [3]string{"n", "null", `"type":"int64","optional":true`}), evolvedEvent(4, [3]string{"n", `"MDk="`, evolvedDecimal(30, 4)}))
	r.db.Query("OPTIMIZE TABLE t FINAL")
	r.db.Expect("SELECT groupArray(toString(tuple(n))) FROM (SELECT n FROM t ORDER BY id)", "['(1)','(5000000000)','(NULL)','(1.2345)']")
	r.expectNoDeadLetters()

	r.send(`{"op":"c","after":{"id":5000000000}}`)
	r.expectText(r.db.Query("SELECT reason FROM sink_dead_letters"), "is not widened to Int64, as a key")
}

func TestDebeziumDeadLetterHasTheAlterThatLetsAReplayStoreIt(t *testing.T) {
	r := newRig(t)
	r.create(1, evolvedTable)
	sink := r.start("envelope: debezium")
	r.send(evolvedEvents())
	r.db.Expect("SELECT id FROM t", "1")

	reason := r.db.Query("SELECT reason FROM sink_dead_letters FINAL FORMAT TSVRaw")
	_, alter, found := strings.Cut(reason, "set schema.on_conflict: widen, or run: ")
	if !found {
		t.Fatalf("the reason has no ALTER: %s", reason)
	}
	r.db.Query(alter)
	r.expectCommand(0, "", []string{"dead-letters", "replay", "--config", sink.file}, "1 replayed")
	r.db.Expect(evolvedQuery, evolvedRows)
}

func TestDebeziumOlderRowsShowAnAddedColumnsDefault(t *testing.T) {
	r := newRig(t)
	r.create(1, "(id Int32, "+evolvedEngine)
	sink := r.start("envelope: debezium, schema: {add_columns: true, on_conflict: widen}")
	r.send(evolvedEvent(1))

	d := [3]string{"d", `"AJY="`, evolvedDecimal(30, 10) + `,"default":"AKtUqYzrHwrS"`}
	b := [3]string{"b", `"QQ=="`, `"type":"bytes","default":"AP8n"`}
	at := [3]string{"at", "1000", `"type":"int64","name":"io.debezium.time.Timestamp","optional":true,"default":0`}
	const text = `"type":"string","default":"{\"a\": 'b?'} $1\\"`
	r.send(evolvedEvent(2, [3]string{"n", "null", `"type":"int16","optional":true,"default":5`}, [3]string{"s", `"x"`, text}, d, b, at))

	const query = "SELECT id, n, s, d, hex(b), at FROM t FINAL ORDER BY id FORMAT TSVRaw"
	const older = "\t5\t{\"a\": 'b?'} $1\\\t1234567890.123456789\t00FF27\t\\N\n"
	const second = "2\t\\N\tx\t0.000000015\t41\t1970-01-01 00:00:01.000"
	r.db.Expect(query, "1"+older+second)
	r.expectText(sink.Log(), `may differ from the source in column \"at\"`)

	// The default outlasts a widening, serves an event from before the ALTER, and still does not stand for NULL.
	r.send(evolvedEvent(0), evolvedEvent(3, [3]string{"n", "70000", `"type":"int32","optional":true`}, [3]string{"s", "null", text + `,"optional":true`}, d, b, at))
	r.db.Query("OPTIMIZE TABLE t FINAL")
	r.db.Expect(query, "0"+older+"1"+older+second+"\n3\t70000\t\\N\t0.000000015\t41\t1970-01-01 00:00:01.000")
	r.db.Expect("SELECT count() FROM system.columns WHERE database = currentDatabase() AND comment = 'chsink:1: default of the source'", "4")
	r.expectNoDeadLetters()
}

func TestDebeziumBinaryDecimalsDoNotBecomeTextWithoutAWord(t *testing.T) {
	r := newRig(t)
	const event = `{"before":null,"after":{"id":1,"total":"AJY=","state":"paid"},"source":{"connector":"postgresql"},"op":"c"}`
	r.expectCommand(0, event, []string{"init", "--topic", "a", "-"}, `-- column "total" is text`, "ORDER BY <the columns of the source's primary key>")
	draft := r.expectCommand(0, event, []string{"init", "--topic", "a", "--order-by", "id", "-"}, `-- column "total" is text`, "scale: N", "decimal.handling.mode=string")
	r.expectNoText(draft, `column "state"`)

	r.broker.CreateTopics(1, nil, r.name)
	sink := r.start("envelope: debezium, schema: {create: true, order_by: [id]}")
	r.send(event)
	r.expectText(sink.Log(), `column \"total\" is text`, "decimal.handling.mode=string")
}

func TestDebeziumWideningsKeepTheOlderValues(t *testing.T) {
	const clock = `"type":"int64","name":"io.debezium.time.MicroTime"`
	cases := []struct{ typ, declared, older, newer, want string }{
		{"Time", clock, "3661000000", "1000001", "01:01:01.000000 00:00:01.000001"},
		{"Time64(3)", clock, "-3661001000", "1000001", "-01:01:01.001000 00:00:01.000001"},
		{"Date", `"type":"int32","name":"io.debezium.time.Date","optional":true`, "1", "-1", "1970-01-02 1969-12-31"},
		{"UInt8", `"type":"int32"`, "255", "-1", "255 -1"},
		{"Enum8('a' = 1)", `"type":"string"`, `"a"`, `"b"`, "a b"},
		{"Map(String, Int8)", `"type":"map","values":{"type":"int32","optional":true}`, `{"a":1}`, `{"a":null}`, "{'a':1} {'a':NULL}"},
		{"Tuple(a Int8, b Int8)", `"type":"struct","fields":[{"field":"a","type":"int32"},{"field":"b","type":"int8","optional":true}]`,
			`{"a":1,"b":2}`, `{"a":300,"b":null}`, "(1,2) (300,NULL)"},
	}
	var columns string
	var older, newer [][3]string
	for i, c := range cases {
		name := fmt.Sprint("c", i)
		columns += name + " " + c.typ + ", "
		older, newer = append(older, [3]string{name, c.older, c.declared}), append(newer, [3]string{name, c.newer, c.declared})
	}

	r := newRig(t)
	r.broker.CreateTopics(1, nil, r.name)
	r.withExperimentalTypes("CREATE TABLE t (id Int32, " + columns + evolvedEngine)
	r.start("envelope: debezium, schema: {on_conflict: widen}")
	r.send(evolvedEvent(1, older...))
	r.send(evolvedEvent(2, newer...))

	r.expectNoDeadLetters()
	for i, c := range cases {
		r.db.Expect(fmt.Sprintf("SELECT arrayStringConcat(groupArray(toString(c%d)), ' ') FROM (SELECT * FROM t FINAL ORDER BY id) FORMAT TSVRaw", i), c.want)
	}
}
