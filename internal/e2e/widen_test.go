package e2e_test

import (
	"fmt"
	"testing"
)

func (r *rig) expectQuery(sql, want string) {
	r.Helper()
	if got := r.db.Query(sql); got != want {
		r.Errorf("%s\n got %q\nwant %q", sql, got, want)
	}
}

// send waits until the messages are confirmed, so that the next ones are in another batch.
func (r *rig) send(values ...string) {
	r.Helper()
	r.broker.Produce(r.name, 0, values...)
	r.broker.AwaitNoLag(r.name, r.name)
}

const firstOfEachKind = `{"id":0,"at":"2025-03-04T05:06:07Z","day":"2025-03-04","n":9007199254740993,"f":1.5,"ok":true}`

func lossyMessages() []string {
	return []string{`{"id":1,"at":30}`, `{"id":2,"day":"2025-03-04T05:06:07Z"}`, `{"id":3,"n":"007"}`, `{"id":4,"f":9007199254740993}`, `{"id":5,"ok":1}`}
}

func TestInferredTypesTakeNoValueByALossyRule(t *testing.T) {
	r := newRig(t)
	r.broker.CreateTopics(1, nil, r.name)
	r.start("schema: {create: true}")
	r.send(firstOfEachKind)

	r.send(append(lossyMessages(), `{"id":6,"n":true}`, `{"id":7,"at":"2025-03-04T05:06:07.000000001Z"}`, `{"id":8,"n":"12","at":"2025-03-04","f":2}`)...)
	r.expectQuery("SELECT groupArray(id) FROM (SELECT id FROM t ORDER BY id)", "[0,8]")
	r.expectQuery("SELECT countIf(reason LIKE '%was inferred from earlier values%') FROM sink_dead_letters FINAL", "7")

	// Without its comment the type counts as chosen.
	r.db.Query("ALTER TABLE t MODIFY COLUMN at REMOVE COMMENT")
	r.send(`{"id":9,"at":30}`)
	r.expectQuery("SELECT at FROM t WHERE id = 9", "1970-01-01 00:00:30.000000")
}

func TestWideningKeepsTheOldValuesAndTheNew(t *testing.T) {
	r := newRig(t)
	r.broker.CreateTopics(1, nil, r.name)
	r.start("delivery: exactly_once, schema: {create: true, order_by: [id], on_conflict: widen}")
	r.send(firstOfEachKind)
	r.send(`{"id":6,"n":0.25}`)
	r.expectQuery("SELECT toTypeName(n), n FROM t ORDER BY id", "Nullable(Decimal(38, 18))\t9007199254740993\nNullable(Decimal(38, 18))\t0.25")

	r.send(lossyMessages()...)
	r.expectQuery("SELECT groupArray(at), groupArray(day), groupArray(n), groupArray(f), groupArray(ok) FROM (SELECT * FROM t ORDER BY id) FORMAT TSVRaw",
		"['2025-03-04 05:06:07.000000','30']\t['2025-03-04 00:00:00.000000','2025-03-04 05:06:07.000000']\t['9007199254740993','007','0.25']\t['1.5','9007199254740993']\t['true','1']")
	r.expectQuery("SELECT count() FROM sink_dead_letters", "0")
}

func TestAColumnThatAViewReadsIsNotWidened(t *testing.T) {
	r := newRig(t)
	r.create(1, "(id UInt8, v UInt8) ENGINE = MergeTree ORDER BY id")
	r.db.Query("CREATE MATERIALIZED VIEW copy ENGINE = MergeTree ORDER BY id AS SELECT * FROM t")
	r.start("schema: {on_conflict: widen}")
	r.send(`{"id":1,"v":300}`, `{"id":2,"v":3}`)

	r.expectQuery("SELECT v FROM copy", "3")
	r.expectText(r.db.Query("SELECT reason FROM sink_dead_letters"), "300 is out of range", "not widened to UInt16, as the view")
}

func TestAMessageThatStaysADeadLetterWidensNothing(t *testing.T) {
	r := newRig(t)
	r.create(1, "(id UInt8, v Int32) ENGINE = MergeTree ORDER BY id")
	r.start("schema: {on_conflict: widen}")
	r.send(`{"v":"text","id":301}`, `{"id":2,"v":3}`)

	r.expectQuery("SELECT toTypeName(v), v FROM t", "Int32\t3")
	r.expectText(r.db.Query("SELECT reason FROM sink_dead_letters"), "not widened to UInt16, as a key")
}

func TestInstancesAndShardsAgreeOnAWiderType(t *testing.T) {
	const partitions, messages = 4, 400
	r := newShardRig(t)
	r.onBoth("ALTER TABLE t ADD COLUMN v UInt8")
	topic := r.name + "_wide"
	r.broker.CreateTopics(partitions, nil, topic)
	mapping := "topic: " + topic + ", table: t, delivery: exactly_once, shard_by: user, schema: {on_conflict: widen}, batch: {rows: 20, interval: 100ms}"
	first, second := r.startWith(mapping), r.startWith(mapping)
	first.awaitPartitions(partitions / 2)
	second.awaitPartitions(partitions / 2)

	// Each partition asks for another type at the same moment.
	values := [partitions]string{"300", "-1", "0.5", `"text"`}
	for partition, value := range values {
		var batch []string
		for id := partition; id < messages; id += partitions {
			batch = append(batch, fmt.Sprintf(`{"id":%d,"user":%d,"v":%s}`, id, id/partitions, value))
		}
		r.broker.Produce(topic, partition, batch...)
	}
	r.broker.AwaitNoLag(r.name, topic)

	want := fmt.Sprintf("String\t%d\t['-1','0.5','300','text']", messages/2)
	for _, db := range r.shards {
		db.Await("SELECT any(toTypeName(v)), count(), arraySort(groupUniqArray(v)) FROM t FORMAT TSVRaw", want)
	}
}
