package e2e_test

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/internal/dev/testserver"
	"chsink/internal/status"
)

const (
	unchanged      = `"__debezium_unavailable_value"`
	replacingByID  = ", _version UInt64, _deleted UInt8) ENGINE = ReplacingMergeTree(_version, _deleted) ORDER BY id" + windowed
	articleColumns = "(id Int32, n Int8, body String"
	articlesQuery  = "SELECT id, n, body FROM t FINAL ORDER BY id"
	changeStream   = exact + "envelope: debezium, "
	openLetters    = "SELECT count() FROM sink_dead_letters FINAL WHERE state = 'dead'"
)

// pgChange is a change as PostgreSQL's connector sends it under the default replica identity.
func (r *rig) pgChange(op, key, row string, lsn int) *kgo.Record {
	before, after := "null", row
	if op == "d" {
		before, after = row, "null"
	}
	value := fmt.Sprintf(`{"before":%s,"after":%s,"source":{"connector":"postgresql","lsn":%d,"ts_ms":%[3]d},"op":%q}`, before, after, lsn, op)
	return &kgo.Record{Topic: r.name, Key: []byte(key), Value: []byte(value)}
}

func idKey(id int) string { return fmt.Sprintf(`{"id":%d}`, id) }

func (r *rig) article(op string, id, n int, body string) *kgo.Record {
	return r.pgChange(op, idKey(id), fmt.Sprintf(`{"id":%d,"n":%d,"body":%s}`, id, n, body), 1)
}

// keyChange is the two halves of one. Each goes to the partition of its key, of two.
func (r *rig) keyChange(from, to, lsn int) (deletion, insertion *kgo.Record) {
	deletion = r.pgChange("d", idKey(from), fmt.Sprintf(`{"id":%d,"n":0,"body":null}`, from), lsn)
	deletion.Partition, deletion.Headers = int32(from%2), []kgo.RecordHeader{{Key: "__debezium.newkey", Value: []byte(idKey(to))}}
	insertion = r.pgChange("c", idKey(to), fmt.Sprintf(`{"id":%d,"n":9,"body":%s}`, to, unchanged), lsn)
	insertion.Partition, insertion.Headers = int32(to%2), []kgo.RecordHeader{{Key: "__debezium.oldkey", Value: []byte(idKey(from))}}
	return deletion, insertion
}

// deliver sends some records, waits until they are confirmed, and has the older rows of t merged away.
func (r *rig) deliver(records ...*kgo.Record) {
	r.Helper()
	r.broker.Send(records...)
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Query("OPTIMIZE TABLE t FINAL")
}

func TestUnchangedValuesOfEveryTypeAreCarriedOverUnderKeysOfEveryType(t *testing.T) {
	r := newRig(t)
	keys := [][2]string{
		{"Int8", "-3"}, {"UInt64", "18446744073709551615"}, {"Int128", "-5"}, {"LowCardinality(String)", `"a'\\\u0000é"`}, {"FixedString(3)", `"ab"`},
		{"UUID", `"6f1c2a34-9b7e-4d21-8a55-0c3e7d9f1b20"`}, {"Decimal(20, 2)", "-1.25"}, {"Date", "20000"}, {"Date32", "-400"}, {"DateTime('Asia/Tokyo')", "1741064767000"},
		{"DateTime64(6)", "1741064767000123"}, {"Enum8('a' = -1)", `"a"`}, {"Bool", "true"}, {"IPv4", `"1.2.3.4"`}, {"IPv6", `"::1"`}, {"Float64", "0.1"},
	}
	values := [][3]string{ // the type, a value, and the placeholder
		{"String", `"a\u0000\\ é"`, unchanged}, {"Nullable(String)", `"[]"`, unchanged}, {"String DEFAULT 'x'", `"null"`, unchanged},
		{"JSON", `"{\"a\":{\"b\":[1,2]},\"big\":9007199254740993,\"s\":\"1\"}"`, unchanged}, {"Map(String, Nullable(String))", `{"a":null,"b":"/"}`, unchanged},
		{"Array(Nullable(Int64))", "[9007199254740993,null]", "[" + unchanged + "]"}, {"Array(Float64)", `[0.1,"NaN",1e300]`, "[" + unchanged + "]"},
		{"Array(DateTime64(6, 'Asia/Tokyo'))", "[1741064767000123]", "[" + unchanged + "]"}, {"Array(Decimal(30, 10))", "[12345678901234567890.0123456789]", "[" + unchanged + "]"},
		{"Array(Date32)", "[-400]", "[" + unchanged + "]"},
	}

	var columns, keyNames, keyFields, valueNames, told, lacked []string
	for i, k := range keys {
		columns, keyNames = append(columns, fmt.Sprintf("k%d %s", i, k[0])), append(keyNames, fmt.Sprint("k", i))
		keyFields = append(keyFields, fmt.Sprintf(`"k%d":%s`, i, k[1]))
	}
	for i, v := range values {
		columns, valueNames = append(columns, fmt.Sprintf("v%d %s", i, v[0])), append(valueNames, fmt.Sprint("v", i))
		told, lacked = append(told, fmt.Sprintf(`"v%d":%s`, i, v[1])), append(lacked, fmt.Sprintf(`"v%d":%s`, i, v[2]))
	}
	r.create(1, fmt.Sprintf("(%s, inner Int32, n Int8, _version UInt64, _deleted UInt8) ENGINE = ReplacingMergeTree(_version, _deleted) ORDER BY (%s)%s",
		strings.Join(columns, ", "), strings.Join(keyNames, ", "), windowed))
	object := func(fields ...[]string) string { return "{" + strings.Join(slices.Concat(fields...), ",") + "}" }
	event := func(n int, fields []string) *kgo.Record {
		return r.pgChange("u", object(keyFields), object(keyFields, fields, []string{fmt.Sprintf(`"n":%d`, n)}), n)
	}

	r.start(changeStream + "columns: [{name: inner, from: 'v3.a.b[1]'}]")
	r.deliver(event(1, told))
	query := "SELECT " + strings.Join(valueNames, ", ") + ", inner FROM t FINAL WHERE n = "
	want := r.db.Query(query + "1")
	r.expectText(want, "9007199254740993", "\t2")

	r.deliver(event(2, lacked))
	r.db.Expect(query+"2", want)
	r.deliver(event(3, told), event(4, lacked))
	r.db.Expect(query+"4", want)
	r.db.Expect("SELECT reason FROM sink_dead_letters", "")

	// A column that is younger than the earlier row does not have its value.
	r.db.Query("ALTER TABLE t ADD COLUMN late Nullable(String)")
	r.deliver(event(5, append(lacked, `"late":`+unchanged)))
	r.db.Expect("SELECT count() FROM sink_dead_letters WHERE reason LIKE '%no value for the column late%'", "1")
}

func TestAnUnchangedValueComesFromADeadLetterThatHasChangedIt(t *testing.T) {
	r := newRig(t)
	r.create(1, articleColumns+replacingByID)
	sink := r.start(changeStream)

	r.deliver(r.article("c", 1, 1, `"old"`), r.article("c", 2, 1000, `"refused"`))
	r.deliver(r.article("u", 1, 1000, `"new"`))
	r.deliver(r.article("u", 1, 3, unchanged), r.article("u", 2, 3, unchanged), r.article("u", 3, 3, unchanged))
	r.db.Expect(articlesQuery, "1\t3\tnew\n2\t3\trefused")
	r.db.Expect("SELECT key FROM sink_dead_letters WHERE reason LIKE '%no earlier version%'", idKey(3))

	r.db.Query("ALTER TABLE t MODIFY COLUMN n Int32")
	r.db.Query("INSERT INTO t VALUES (3, 1, 'by hand', 0, 0)")
	r.expectCommand(0, "", []string{"dead-letters", "replay", "--dry-run", "--config", sink.file}, "3 ")
	r.expectCommand(0, "", []string{"dead-letters", "replay", "--config", sink.file}, "3 replayed")
	r.db.Expect(articlesQuery, "1\t3\tnew\n2\t3\trefused\n3\t3\tby hand")
}

func TestNoOutdatedValueIsCarriedOver(t *testing.T) {
	r := newRig(t)
	r.create(1, articleColumns+replacingByID)
	sink := r.start(changeStream + "debezium: {version: source, truncate: apply}")
	change := func(op string, id, n int, body string, lsn int) *kgo.Record {
		return r.pgChange(op, idKey(id), fmt.Sprintf(`{"id":%d,"n":%d,"body":%s}`, id, n, body), lsn)
	}
	withKeyType := func(typ string, record *kgo.Record) *kgo.Record {
		record.Key = fmt.Appendf(nil, `{"schema":{"type":"struct","fields":[{"field":"id","type":%q}]},"payload":%s}`, typ, record.Key)
		return record
	}

	// One row's latest value is in a change that cannot be read, and another's in a dead letter under an older schema of its key.
	r.deliver(change("c", 1, 1, `"old"`, 10), change("c", 2, 1, `"old"`, 11))
	r.deliver(change("u", 1, 2, `"cut`, 20), withKeyType("int32", change("u", 2, 1000, `"new"`, 21)))
	r.deliver(change("u", 1, 3, unchanged, 30), withKeyType("int64", change("u", 2, 3, unchanged, 31)))
	r.db.Expect(articlesQuery, "1\t1\told\n2\t3\tnew")
	r.db.Expect("SELECT offset FROM sink_dead_letters WHERE reason LIKE '%earlier change of the row cannot be read%'", "4")

	// A snapshot's rows have the lowest version, and still outlast the truncation before them.
	r.deliver(r.pgChange("t", "", "null", 40), change("r", 5, 1, `"read"`, 50))
	r.db.Expect(articlesQuery, "5\t1\tread")
	sink.terminate()

	r.db.Query("DROP TABLE t")
	r.db.Query("CREATE TABLE t " + articleColumns + replacingByID)
	r.start(changeStream + "columns: [{name: _version, from: $.source.lsn}]")
	r.deliver(change("c", 7, 1, `"old"`, 1000))
	r.deliver(change("u", 7, 2, unchanged, 1001))
	r.db.Expect("SELECT count() FROM sink_dead_letters WHERE reason LIKE '%an entry of columns fills _version%'", "1")
}

func TestAnUnchangedValueFollowsItsKey(t *testing.T) {
	r := newRig(t)
	r.create(2, articleColumns+replacingByID)
	sink := r.start(changeStream)
	r.deliver(r.article("c", 0, 1, `"first"`), r.article("c", 2, 1, `"second"`), r.article("c", 4, 1, `"third"`))

	// The old key is used and changed again before the new one's partition is read.
	out, in := r.keyChange(0, 1, 10)
	outAgain, inAgain := r.keyChange(0, 3, 20)
	r.deliver(out, r.article("c", 0, 1, `"reused"`))
	r.deliver(outAgain)
	r.deliver(in, inAgain)

	// One batch changes a key twice.
	out, in = r.keyChange(2, 5, 30)
	outAgain, inAgain = r.keyChange(5, 6, 40)
	r.deliver(out, in, outAgain, inAgain)
	r.db.Expect(openLetters, "0")

	// The insert comes long before the old key's last changes, whose value is the right one.
	out, in = r.keyChange(4, 7, 50)
	r.deliver(in)
	r.db.Expect("SELECT reason LIKE '%old key%' FROM sink_dead_letters", "1")
	r.deliver(r.article("u", 4, 2, `"edited"`), out)
	r.expectCommand(0, "", []string{"dead-letters", "replay", "--config", sink.file}, "1 replayed")
	r.db.Expect(articlesQuery, "1\t9\tfirst\n3\t9\treused\n6\t9\tsecond\n7\t9\tedited")
}

func TestTheDeleteOfAChangedKeyIsFoundInAPartitionThatLags(t *testing.T) {
	r := newRig(t)
	r.create(2, articleColumns+replacingByID)
	var backlog []*kgo.Record
	for n := range 3000 {
		backlog = append(backlog, r.article("u", 0, 1, fmt.Sprintf(`"version %d"`, n)))
	}
	out, in := r.keyChange(0, 1, 10)
	r.broker.Send(append(backlog, out, in)...)

	r.start(changeStream + "batch: {rows: 200, interval: 100ms}")
	r.deliver()
	r.db.Expect(articlesQuery, "1\t9\tversion 2999")
	r.db.Expect(openLetters, "0")
}

func TestABatchWithUnchangedValuesComesOutTheSameAfterAKill(t *testing.T) {
	r := newRig(t)
	r.create(1, articleColumns+replacingByID)
	sink := r.start(changeStream)
	r.deliver(r.article("c", 1, 1, `"one"`), r.article("c", 2, 1, `"two"`))

	reached, release := r.holdInsert(testserver.BeforeAck)
	r.broker.Send(r.article("u", 1, 2, unchanged), r.article("u", 1, 3, unchanged), r.article("u", 2, 2, unchanged), r.article("u", 2, 3, `"later"`))
	reached()
	sink.Stop(syscall.SIGKILL)
	release(testserver.Cut)
	r.db.Query("OPTIMIZE TABLE t FINAL")

	sink = r.start(changeStream)
	r.deliver()
	sink.await("the replay", func(m status.Mapping) bool { return m.Replays == 1 })
	r.db.Expect(articlesQuery, "1\t3\tone\n2\t3\tlater")
	r.db.Expect(openLetters, "0")
}

func TestUnchangedValuesThatOutgrowABatchAreFetchedInParts(t *testing.T) {
	r := newRig(t)
	r.create(1, articleColumns+replacingByID)
	r.db.Query("INSERT INTO t SELECT number, 0, repeat(toString(number % 10), 200000), 0, 0 FROM numbers(300)")
	r.broker.Send(r.article("c", -1, 1, `""`))
	var updates []*kgo.Record
	for id := range 300 {
		updates = append(updates, r.article("u", id, 1, unchanged))
	}
	r.broker.Send(updates...)

	r.start(changeStream + "batch: {bytes: 4MiB, interval: 100ms}")
	r.deliver()
	r.db.Expect("SELECT count() FROM t FINAL WHERE n = 1 AND body = repeat(toString(id % 10), 200000)", "300")
}

func TestWithoutASelectGrantAnUnchangedValueIsADeadLetter(t *testing.T) {
	joinCluster(t)
	r := newAccountRig(t, account{grants: slices.Concat(insertGrants, createGrants, systemGrants)})
	r.connect("http", r.addresses("http")...)
	r.db.Query("CREATE TABLE t " + articleColumns + replacingByID)
	r.start(changeStream)

	r.deliver(r.article("c", 1, 1, `"one"`), r.article("u", 1, 2, unchanged))
	out, in := r.keyChange(1, 2, 10)
	out.Partition = 0
	r.deliver(r.article("u", 1, 3, unchanged), out, in)
	r.db.Expect(articlesQuery, "1\t2\tone")
	r.db.Expect("SELECT count() FROM sink_dead_letters WHERE reason LIKE '%GRANT SELECT ON%'", "3")

	r.clickhouse = ""
	r.expectCommand(0, "", []string{"dead-letters", "replay", "--config", r.configure(r.mapping(changeStream))}, "3 replayed")
	r.db.Expect(articlesQuery, "2\t9\tone")
}

func TestAKeysRowsMeetOnOneShardAndTakeTheirValuesAlongARoute(t *testing.T) {
	r := newClusterRig(t)
	r.broker.CreateTopics(1, nil, r.name)
	for _, name := range []string{"t", "done"} {
		r.onBoth("CREATE TABLE " + name + " " + articleColumns + replacingByID)
	}
	r.clickhouse = "cluster: pair"
	sink := r.start(changeStream + "routes: [{when: 'n == 2', table: done}]")

	var inserts, updates []*kgo.Record
	for id := range 5000 {
		inserts = append(inserts, r.article("c", id, 1, fmt.Sprintf(`"body %d"`, id)))
		updates = append(updates, r.article("u", id, 2+id%2, unchanged))
	}
	r.deliver(inserts...)
	r.deliver(updates...)

	for _, name := range []string{"t", "done"} {
		r.db.Expect(fmt.Sprintf("SELECT count(), uniqExact(n), countIf(body = 'body ' || toString(id)) FROM cluster(pair, %s.%s) FINAL", r.name, name), "2500\t1\t2500")
	}
	r.expectText(sink.Log(), "by their keys")

	// The manual's way to move rows relies on this.
	r.onBoth("CREATE TABLE moved AS t")
	r.db.Query(fmt.Sprintf("CREATE TABLE mover AS t ENGINE = Distributed(pair, %s, moved, cityHash64(toString(id)))", r.name))
	r.db.Query(fmt.Sprintf("INSERT INTO mover SELECT * FROM cluster(pair, %s.t) SETTINGS distributed_foreground_insert = 1", r.name))
	const sums = "SELECT count(), sum(id) FROM %s FINAL"
	if got, want := r.onBoth(fmt.Sprintf(sums, "t")), r.onBoth(fmt.Sprintf(sums, "moved")); got != want {
		t.Errorf("the shards have %q, and through a Distributed table %q", got, want)
	}
}
