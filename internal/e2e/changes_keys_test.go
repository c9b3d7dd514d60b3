package e2e_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/internal/status"
)

const (
	creatingStream = "envelope: debezium, schema: {create: true}, "
	changeColumns  = "_version UInt64, _deleted UInt8) ENGINE = ReplacingMergeTree(_version, _deleted) "
)

// insertEvent is PostgreSQL's insert of a row, without a schema. An empty key stands for none.
func insertEvent(topic, key, row string) *kgo.Record {
	record := &kgo.Record{Topic: topic, Value: []byte(`{"before":null,"after":` + row + `,"source":{"connector":"postgresql","schema":"public","table":"orders"},"op":"c"}`)}
	if key != "" {
		record.Key = []byte(key)
	}
	return record
}

// tablePerTopic is a mapping that sends the topic NAME.x to the table x.
func (r *rig) tablePerTopic(extra string) string {
	return "name: all, topic_pattern: '" + r.name + `\.(\w+)', table_from_topic: $1, ` + extra
}

func (r *rig) expectNothingConfirmed(topic string) {
	r.Helper()
	if confirmed := r.broker.CommittedSum(r.name, topic); confirmed != 0 {
		r.Errorf("%d message(s) of %s are confirmed", confirmed, topic)
	}
}

func TestStreamWithoutAKeyWaitsForATableMadeByHand(t *testing.T) {
	r := newRig(t)
	r.broker.CreateTopics(1, nil, r.name)
	r.broker.Send(insertEvent(r.name, "", `{"a":1}`), &kgo.Record{Topic: r.name, Value: []byte("bad")}, insertEvent(r.name, "Struct{a=2}", `{"a":2}`))
	advice := []string{r.name + ".t ", "schema.order_by", "message.key.columns", "by hand"}

	file := r.configure(r.mapping(exact + creatingStream))
	r.expectCommand(1, "", []string{"preview", "--config", file}, advice...)
	r.expectCommand(1, postgresInsert, []string{"preview", "--config", file, "-"}, "A file of samples never has keys")
	r.expectCommand(1, "", []string{"check", "--config", file}, advice...)
	draft := []string{"init", "--topic", r.name, "--brokers", r.brokers, "--database", r.name, "--table", "t"}
	r.expectCommand(1, "", draft, append(advice, "--order-by")...)
	r.expectCommand(0, "", append(draft, "--order-by", "a"), "ORDER BY `a`", "envelope: debezium")

	sink := r.startOn(file)
	r.expectText(sink.awaitTrouble(status.CauseSchema, "schema.order_by").Reason, advice...)
	sink.awaitRetries(2)
	r.db.Expect("EXISTS t", "0")
	r.db.Expect("SELECT count() FROM sink_dead_letters", "0")
	r.expectNothingConfirmed(r.name)

	r.db.Query("CREATE TABLE t (a Int32, " + changeColumns + "ORDER BY a" + windowed)
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Expect("SELECT a FROM t FINAL ORDER BY a", "1\n2")
}

func TestNewTableIsOrderedByTheColumnsThatTakeTheKey(t *testing.T) {
	r := newRig(t)
	r.broker.CreateTopics(1, nil, r.name)
	r.broker.Send(insertEvent(r.name, `{"shop":1,"id":2}`, `{"id":2,"shop":1,"other":3}`))

	const refusal = "no column takes the field \"id\" of the events' key"
	for _, c := range []struct {
		keys, want string
		code       int
	}{
		{"", "ORDER BY tuple(`shop`, `id`)", 0},
		{"columns: [{name: order_id, from: id}]", "ORDER BY tuple(`shop`, `order_id`)", 0},
		{"columns: [{name: order_id, from: id}, {name: id, from: other}]", "ORDER BY tuple(`shop`, `order_id`)", 0},
		{"columns: [{name: id, from: other}]", refusal, 1},
		{"columns: [{name: id, value: x}]", refusal, 1},
		{"exclude: [id]", refusal, 1},
		{"exclude: [id], columns: [{name: k, from: $key.id}]", "ORDER BY tuple(`shop`, `k`)", 0},
	} {
		r.expectCommand(c.code, "", []string{"preview", "--config", r.configure(r.mapping(creatingStream + c.keys))}, c.want)
	}
}

func TestTableWithoutAKeyHoldsUpNoOtherOfItsPattern(t *testing.T) {
	r := newRig(t)
	r.top = "memory_limit: 64MiB"
	keyed, padding := r.name+".keyed", strings.Repeat("x", 4000)
	r.broker.CreateTopics(1, nil, keyed)
	keyless := []string{r.name + ".keyless1", r.name + ".keyless2", r.name + ".keyless3"}
	r.broker.CreateTopics(1, nil, keyless...)

	send := func(topic string, from, to int) {
		var records []*kgo.Record
		for id := from; id < to; id++ {
			record := insertEvent(topic, plain(id), fmt.Sprintf(`{"id":%d,"text":"%s"}`, id, padding))
			if topic != keyed {
				record.Key = nil
			}
			records = append(records, record)
		}
		r.broker.Send(records...)
	}
	for _, topic := range keyless {
		send(topic, 0, 8000)
	}

	sink := r.startWith(r.tablePerTopic(exact + creatingStream))
	sink.awaitTrouble(status.CauseSchema, "schema.order_by")
	sink.awaitRetries(6)
	send(keyed, 0, 8000)
	r.broker.AwaitNoLag(r.name, keyed)
	r.db.Expect("SELECT count() FROM keyed FINAL", "8000")
	r.db.Expect("SHOW TABLES", "keyed\nsink_dead_letters")
	for _, topic := range keyless {
		r.expectNothingConfirmed(topic)
	}
}

func TestControlTopicsOfAPatternNeedNoTable(t *testing.T) {
	for name, keys := range map[string]string{"create": "schema: {create: true}", "fixed": "", "add_columns": "schema: {add_columns: true}"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			controls := map[string]string{
				r.name + ".heartbeat":   `{"ts_ms":1798576565245}`,
				r.name + ".transaction": `{"status":"BEGIN","id":"749:23078208","event_count":null,"data_collections":null,"ts_ms":1}`,
				r.name + ".ddl":         `{"source":{"connector":"mysql"},"ts_ms":1,"databaseName":"","ddl":"DROP TABLE x","tableChanges":[]}`,
			}
			for topic, event := range controls {
				r.broker.CreateTopics(1, nil, topic)
				r.broker.Produce(topic, 0, event)
			}
			file := r.configure(r.tablePerTopic(exact + "envelope: debezium, filter: 'id > 0', columns: [{name: topic, meta: topic}], " + keys))
			r.expectCommand(0, "", []string{"check", "--config", file}, "heartbeat: is not needed")

			sink := r.startOn(file)
			for topic := range controls {
				r.broker.AwaitNoLag(r.name, topic)
			}
			sink.await("three filtered messages", func(m status.Mapping) bool { return m.Filtered == 3 && m.State == status.Running })
			r.db.Expect("SHOW TABLES", "sink_dead_letters")
			if name != "create" {
				r.expectMissingTableShows(sink)
			}
		})
	}
}

// expectMissingTableShows sends a change, one that is filtered, and a bad message, each to a topic without a table.
func (r *rig) expectMissingTableShows(sink *instance) {
	topics := []string{r.name + ".orders", r.name + ".filtered", r.name + ".bad"}
	r.broker.CreateTopics(1, nil, topics...)
	r.broker.Send(insertEvent(topics[0], plain(1), plain(1)), insertEvent(topics[1], plain(0), plain(0)), &kgo.Record{Topic: topics[2], Value: []byte("bad")})

	missing := []string{"orders does not exist", "filtered does not exist", "bad does not exist"}
	r.expectCommand(1, "", []string{"check", "--config", sink.file}, missing...)
	r.expectCommand(1, "", []string{"preview", "--config", sink.file}, "does not exist")
	sink.awaitPartitions(6)
	sink.awaitTrouble(status.CauseSchema, "does not exist")
	sink.awaitRetries(9)
	r.db.Expect("SHOW TABLES", "sink_dead_letters")

	for _, topic := range topics {
		r.expectNothingConfirmed(topic)
		r.db.Query("CREATE TABLE " + strings.TrimPrefix(topic, r.name+".") + " (id Int32, topic String, " + changeColumns + "ORDER BY id" + windowed)
	}
	r.broker.AwaitNoLag(r.name, topics...)
	r.db.Expect("SELECT id FROM orders", "1")
}
