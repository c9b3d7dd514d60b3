package e2e_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/internal/dev/testserver"
	"chsink/internal/status"
)

func TestFilterAndRoutes(t *testing.T) {
	r := newRig(t)
	r.create(1, idTable)
	r.db.Query("CREATE TABLE audit (id UInt32, who String) ENGINE = MergeTree ORDER BY id")
	r.db.Query("CREATE TABLE refunds (id UInt8) ENGINE = MergeTree ORDER BY id")
	r.broker.Produce(r.name, 0, `{"id":1}`, `{"id":2}`, `{"ID":3,"type":"refund"}`, `{"id":4,"type":"refund","user":{"name":"root"}}`,
		`[{"id":0},{"id":5,"user":{"name":"root"}}]`, `{"id":"six"}`, `[{"id":7},{"id":300,"type":"refund"}]`, `{"id":9007199254740993}`)
	r.broker.Send(&kgo.Record{Topic: r.name, Value: []byte(`{"id":8}`), Headers: []kgo.RecordHeader{{Key: "test", Value: []byte("yes")}}})
	sink := r.start(`filter: 'id > 1 && id != 9007199254740993 && _headers.test != "yes"', routes: [
		{when: 'user?.name == "root"', table: audit, continue: true, columns: [{name: who, from: user.name}]}, {when: 'type == "refund"', table: refunds}]`)
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Expect("SELECT _table, groupArraySorted(9)(id) FROM merge('^(t|audit|refunds)$') GROUP BY 1 ORDER BY 1", "audit\t[4,5]\nrefunds\t[3,4]\nt\t[2,5]")
	r.expectText(r.db.Query("SELECT offset, column, reason FROM sink_dead_letters ORDER BY offset FORMAT TSVRaw"),
		"5\t\tthe expression", "invalid operation: string > int", "6\tid\tobject 2 of the message: for "+r.name+".refunds: 300 is out of range")
	sink.await("the counts", func(m status.Mapping) bool {
		return m.Filtered == 3 && m.Rows == 6 && m.DeadLetters == 2 && m.Messages == 9
	})
	r.expectText(sink.metrics(), `sink_filtered_messages_total{mapping="`+r.name+`"} 3`)

	r.broker.Produce(r.name, 0, `{"id":0}`)
	r.broker.AwaitNoLag(r.name, r.name)
}

// One table has its rows when the instance dies, and the other does not.
func TestExactlyOnceAcrossRoutes(t *testing.T) {
	r := newRig(t)
	r.create(2, windowedIDs)
	r.db.Query("CREATE TABLE odd " + windowedIDs)
	routed := func(when string) string { return whole(100) + "routes: [{when: '" + when + "', table: odd}]" }
	crash := func(from int) {
		r.produce(2, from, from+100, plain)
		reached, release := r.holdInsert(testserver.BeforeData)
		sink := r.start(routed("id % 2 == 1"))
		reached()
		r.db.Await("SELECT count() FROM odd", fmt.Sprint(from/2+50))
		sink.Stop(syscall.SIGKILL)
		release(testserver.Cut)
	}
	const counts = "SELECT count(), uniqExact(id), (SELECT count() FROM odd) FROM merge('^(t|odd)$')"
	crash(0)
	sink := r.start(routed("id % 2 == 1"))
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Expect(counts, "100\t100\t50")
	sink.terminate()

	// Under the old tokens, odd would ignore the rows that the new route gives it.
	crash(100)
	sink = r.start(routed("id >= 0"))
	if m := sink.awaitTrouble(status.CauseGuarantee, "other routes"); m.State != status.Paused {
		t.Errorf("got %+v", m)
	}
	sink.control(0, "resume")
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Expect(counts, "250\t200\t200")
	sink.await("the repeat to be counted", func(m status.Mapping) bool { return m.PossibleDuplicates == 100 })
}

func TestUnknownFields(t *testing.T) {
	r := newRig(t)
	r.db.Query("CREATE TABLE t (id UInt8, city String, p Tuple(x UInt8), rest Map(String, String), doc JSON) ENGINE = Null")
	const message = `{"id":1,"geo":{"city":"Oslo","zip":150},"a":[1],"b":"x","none":null}`
	for _, c := range [][3]string{
		{"column.rest", message, `"rest":{"geo.zip":"150","a":"[1]","b":"x"}`},
		{"column.doc", message, `"doc":{"a":[1],"b":"x","geo":{"zip":150}}`},
		{"column.rest", `{"rest":"mine"}`, `"rest":{"rest":"mine"}`},
		{"dead_letter", message, `no column takes the field "geo.zip"`},
		{"dead_letter", `{"p":{"x":1,"y":2}}`, "a nested object has a field"},
		{"dead_letter", `{"ID":1,"geo":{"city":"Oslo"}}`, "1 row(s)"},
		{"skip", message, "4 unknown field(s)"},
		{"column.id", message, "make it Map(String, String), JSON or String"},
	} {
		out, _ := r.command(c[1], "preview", "--config", r.configure(r.mapping("columns: [{name: city, from: geo.city}], unknown_fields: "+c[0])))
		r.expectText(out, c[2])
	}
}

const columnsOfT = "SELECT name, type FROM system.columns WHERE database = currentDatabase() AND table = 't' ORDER BY position FORMAT TSVRaw"

func TestTablesAreCreatedAndGrow(t *testing.T) {
	r := newRig(t)
	r.broker.CreateTopics(1, nil, r.name)
	const keys = exact + "schema: {create: true, add_columns: true, max_columns: 12}, columns: [{name: pos, meta: offset}, {name: city, from: geo.city}]"
	first := []string{`{"id":1,"at":"2025-03-04T05:06:07Z","later":null,"price":1,"tags":[]}`, `{"ID":2,"price":2.5,"geo":{"city":"Oslo"}}`, `{"bad":`}
	config := r.configure(r.mapping(keys))
	r.expectCommand(0, "", []string{"check", "--config", config}, "will be created from the first messages")
	r.expectCommand(0, strings.Join(first, "\n"), []string{"preview", "--config", config}, "would run: CREATE TABLE", `"price":2.5`)
	r.db.Expect("EXISTS t", "0")
	r.broker.Produce(r.name, 0, first...)
	sink := r.start(keys)
	r.broker.AwaitNoLag(r.name, r.name)
	const created = "id\tNullable(Int64)\nat\tNullable(DateTime64(6, 'UTC'))\nprice\tNullable(Float64)\npos\tInt64\ncity\tNullable(String)"
	r.db.Expect(columnsOfT, created)

	const hostile = "x` UInt8, DROP COLUMN `id\\'?"
	r.broker.Produce(r.name, 0, `{"id":3,"later":true,"tags":["a"],"doc":{"k":1}}`, fmt.Sprintf(`{"id":4,%q:1}`, hostile),
		`{"id":"bad","never":1}`, `{"id":6,"":1}`, `{"id":7,"_row_exists":1}`)
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Expect(columnsOfT, created+"\nlater\tNullable(Bool)\ntags\tArray(Nullable(String))\ndoc\tJSON\n"+hostile+"\tNullable(Int64)")
	r.broker.Produce(r.name, 0, `{"id":8,"c10":1,"c11":1}`, `{"id":9,"c12":1}`, `{"id":10,"c13":1}`, `{"id":11,"c14":null}`)
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Expect("SELECT id, later, city, c12 FROM t WHERE id IN (1, 2, 3, 9) ORDER BY id", "1\t\\N\t\\N\t\\N\n2\t\\N\tOslo\t\\N\n3\ttrue\t\\N\t\\N\n9\t\\N\t\\N\t1")
	r.db.Expect("SELECT offset, extract(reason, 'JSON|not of the kind|cannot become a column|max_columns') FROM sink_dead_letters FINAL ORDER BY offset",
		"2\tJSON\n5\tnot of the kind\n6\tcannot become a column\n7\tcannot become a column\n10\tmax_columns")
	sink.await("the rows", func(m status.Mapping) bool { return m.Rows == 7 })
}

// The instances meet each new field at the same time, one as a number and the other as text.
func TestInstancesGrowATableAtOnce(t *testing.T) {
	r := newRig(t)
	r.broker.CreateTopics(2, nil, r.name)
	const keys = exact + "batch: {rows: 20, interval: 50ms}, schema: {create: true, add_columns: true, order_by: [id]}"
	a, b := r.start(keys), r.start(keys)
	a.awaitPartitions(1)
	b.awaitPartitions(1)
	r.produce(2, 0, 400, func(id int) string { return fmt.Sprintf(`{"id":%d,"f%d":%s}`, id, id/40, []string{"7", `"7"`}[id%2]) })
	r.expectOnce(400)
	r.db.Expect("SELECT countIf(concat(COLUMNS('^f') APPLY (x -> ifNull(toString(x), ''))) = '7') FROM t", "400")
}

func TestTableIsCreatedFromASchema(t *testing.T) {
	r := newRig(t)
	r.broker.CreateTopics(1, nil, r.name, r.name+"p", r.name+"r")
	const avro = `{"type":"record","name":"M","fields":[{"name":"id","type":"long"},{"name":"at","type":{"type":"long","logicalType":"timestamp-millis"}},
		{"name":"kind","type":["null",{"type":"enum","name":"K","symbols":["A"]}]},{"name":"either","type":["long","string"]},{"name":"next","type":["null","M"]},
		{"name":"p","type":{"type":"map","values":{"type":"record","name":"P","fields":[{"name":"x","type":"float"}]}}}]}`
	const proto = protoPreamble + "message M { uint64 id = 1; optional string note = 2; repeated P ps = 3; google.protobuf.Timestamp at = 4; map<int32, C> m = 5; M next = 6; }"
	m := r.encode(testserver.Encoding{Kind: "avro", Schema: avro, Value: `{"id":1,"at":0,"kind":null,"either":{"long":2},"next":null,"p":{"a":{"x":1}}}`},
		testserver.Encoding{Kind: "protobuf", Schema: "syntax = 'proto3'; message M { uint64 id = 1; }", Value: "id: 1"})
	r.broker.Produce(r.name, 0, m[0])
	r.broker.Produce(r.name+"p", 0, m[1])
	r.broker.Produce(r.name+"r", 0, "\xffany bytes")
	r.write("m.avsc", avro)
	r.write("m.proto", proto)
	r.startWith(r.mapping("format: avro, schema_file: m.avsc, schema: {create: true}"), "format: raw, schema: {create: true}, table: r, topic: "+r.name+"r",
		"format: protobuf, schema_file: m.proto, message_type: M, schema: {create: true}, table: p, topic: "+r.name+"p")
	r.db.Await("SELECT id, either, p FROM t", "1\t2\t{'a':(1)}")
	r.db.Await("SELECT id FROM p", "1")
	r.db.Await("SELECT * FROM r", "\xffany bytes")
	r.db.Expect(columnsOfT, "id\tInt64\nat\tDateTime64(3, 'UTC')\nkind\tLowCardinality(Nullable(String))\neither\tDynamic\nnext\tJSON\np\tMap(String, Tuple(x Float32))")
	r.db.Expect(strings.Replace(columnsOfT, "'t'", "'p'", 1), "id\tUInt64\nnote\tNullable(String)\nps\tArray(Tuple(x Int32, s String))\n"+
		"at\tNullable(DateTime64(9, 'UTC'))\nm\tMap(Int32, LowCardinality(String))\nnext\tJSON")
}

func TestInitPrintsWhatWorks(t *testing.T) {
	r := newRig(t)
	r.broker.CreateTopics(2, nil, r.name)
	flags := []string{"init", "--topic", r.name, "--table", "t", "--brokers", r.brokers, "--database", r.name, "--clickhouse", r.db.Relay.Address()}
	r.expectCommand(1, "", flags, "no messages to learn from")
	r.produce(2, 0, 100, func(id int) string {
		return fmt.Sprintf(`{"id":%d,"at":"2025-03-04T05:06:07.%03[1]dZ","level":"%s","text":"line %[1]d"%[3]s}`, id, []string{"info", "warn"}[id%2], []string{"", `,"took":1.5`}[id%2])
	})
	config := r.write("made.yaml", r.expectCommand(0, "", flags, "format: json", "ORDER BY `at`"))
	r.createFromComment(config)
	r.db.Expect(columnsOfT, "id\tInt64\nat\tDateTime64(6, 'UTC')\nlevel\tLowCardinality(String)\ntext\tString\ntook\tNullable(Float64)")
	r.runExample(servers.Binary(t), "run", "--config", config)
	r.expectOnce(100)

	r.expectCommand(0, "id;name\n1;Ada\n", flags, `delimiter: ";"`, "`name` String")
	r.expectCommand(0, "1,Ada\n", append(flags, "--fields", "id,name", "--sql"), "`id` Int64")
	r.expectCommand(0, "just a line\nand another\n", flags, "format: raw")
	g := r.useRegistry()
	r.produceChanges(r.name+"c", "avro", g)
	r.expectCommand(0, "", append(flags, "--topic", r.name+"c", "--source", r.source), "format: avro", "envelope: debezium", "ORDER BY `id`", "`total` Decimal(12, 2)")
}
