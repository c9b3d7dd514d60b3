package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"chsink/internal/dev/testenv"
)

// produceChanges sends the recorded events as plain, wrapped or avro.
func (r *rig) produceChanges(topic, encoding string, g *registry) {
	var recording struct {
		KeySchema       json.RawMessage `json:"key_schema"`
		ValueSchema     json.RawMessage `json:"value_schema"`
		AvroKeySchema   json.RawMessage `json:"avro_key_schema"`
		AvroValueSchema json.RawMessage `json:"avro_value_schema"`
		Events          []struct {
			Key, Value json.RawMessage
			AvroKey    []byte `json:"avro_key"`
			AvroValue  []byte `json:"avro_value"`
		}
	}
	text, err := os.ReadFile("testdata/debezium.json")
	testenv.Check(r, err)
	testenv.Check(r, json.Unmarshal(text, &recording))
	around := func(before string, part []byte, after string) []byte {
		if part == nil {
			return nil
		}
		return []byte(before + string(part) + after)
	}
	r.broker.CreateTopics(1, nil, topic)
	for _, e := range recording.Events {
		record := &kgo.Record{Topic: topic, Key: e.Key, Value: e.Value}
		switch encoding {
		case "wrapped":
			record.Key = around(fmt.Sprintf(`{"schema":%s,"payload":`, recording.KeySchema), e.Key, "}")
			record.Value = around(fmt.Sprintf(`{"schema":%s,"payload":`, recording.ValueSchema), e.Value, "}")
		case "avro":
			record.Key = around(g.add("", sr.TypeAvro, string(recording.AvroKeySchema)), e.AvroKey, "")
			record.Value = around(g.add("", sr.TypeAvro, string(recording.AvroValueSchema)), e.AvroValue, "")
		}
		r.broker.Send(record)
	}
}

func TestDebeziumStreamsEndAsTheSourceTableDid(t *testing.T) {
	r := newRig(t)
	g := r.useRegistry()
	const create, deletes = "schema: {create: true}", "debezium: {tombstones: delete}, "
	variants := [][3]string{ // the table, the encoding, and further keys
		{"plain", "plain", "debezium: {version_column: ver, deleted_column: gone}, columns: [{name: total, scale: 2}, {name: prices, scale: 1}]"},
		{"wrapped", "wrapped", ""}, {"avro", "avro", "format: avro"},
		{"made", "wrapped", deletes + create}, {"made_avro", "avro", "format: avro, " + deletes + create},
		{"unscaled", "plain", ""},
	}
	var mappings []string
	for _, v := range variants {
		own := []any{v[0], "_version", "_deleted"}
		if v[0] == "plain" {
			own = []any{v[0], "ver", "gone"}
		}
		if v[0][0] != 'm' {
			r.db.Query(fmt.Sprintf(`CREATE TABLE %s (id Int32, note Nullable(String), total Decimal(12, 2), rate Nullable(Decimal(20, 12)), born Nullable(Date32),
				seen Nullable(DateTime64(3, 'UTC')), made Nullable(DateTime64(6, 'UTC')), paid Nullable(DateTime64(6, 'UTC')), opens Nullable(String), code Nullable(UUID),
				blob Nullable(String), ok Nullable(Bool), prices Array(Decimal(5, 1)), days Array(Date), %s UInt64, %s UInt8)
				ENGINE = ReplacingMergeTree(%[2]s, %[3]s) ORDER BY id`+windowed, own...))
		}
		r.produceChanges(r.name+v[0], v[1], g)
		mappings = append(mappings, fmt.Sprintf("%stopic: %s%s, table: %[3]s, name: %[3]s, envelope: debezium, %s", exact, r.name, v[0], v[2]))
	}
	r.startWith(mappings...)
	for _, v := range variants[:5] {
		r.broker.AwaitNoLag(r.name, r.name+v[0])
		r.db.Expect("SELECT id, note, total, rate, born, seen, made, toDateTime64(paid, 6), code, ok, prices, days FROM "+v[0]+" FINAL ORDER BY id",
			"1\tagain\t19.99\t0.000123456789\t1969-12-31\t2025-03-04 05:06:07.250\t2025-03-04 05:06:07.123456\t2025-03-04 05:06:07.500000\t"+
				"6f1c2a34-9b7e-4d21-8a55-0c3e7d9f1b20\ttrue\t[1.5,-2]\t['2025-03-04']\n2\tsecond\t1234567890.12\t-5\t2025-03-04\t\\N\t\\N\t\\N\t\\N\t\\N\t[]\t[]")
		r.db.Expect("SELECT offset, reason LIKE '%truncated%' FROM sink_dead_letters FINAL WHERE mapping = '"+v[0]+"'", "7\t1")
		if v[1] != "plain" { // only a schema tells these from a number and from text
			r.db.Expect("SELECT opens, hex(blob) FROM "+v[0]+" FINAL WHERE id = 1", "08:30:00.5\t00FF41")
		}
	}
	for _, made := range []string{"made", "made_avro"} {
		r.db.Expect("SELECT engine, sorting_key FROM system.tables WHERE database = currentDatabase() AND name = '"+made+"'", "ReplacingMergeTree\tid")
		r.db.Expect("SELECT _version, _deleted, toTypeName(total) FROM "+made+" WHERE id = 3 ORDER BY _version DESC LIMIT 1", "6\t1\tDecimal(12, 2)")
	}
	r.broker.AwaitNoLag(r.name, r.name+"unscaled")
	r.db.Expect("SELECT (SELECT count() FROM unscaled), countIf(column = 'total' AND reason LIKE '%give the column a scale%') FROM sink_dead_letters FINAL WHERE mapping = 'unscaled'", "0\t6")
}

func TestDebeziumWithoutASchemaGuessesNothingDoubtful(t *testing.T) {
	r := newRig(t)
	r.db.Query("CREATE TABLE t (at DateTime64(3, 'UTC'), n Decimal(9, 2), s String, _version UInt64, _deleted UInt8) ENGINE = Null")
	for _, c := range [][3]string{
		{"", `{"at":86400000}`, "1970-01-02 00:00:00.000"},
		{"", `{"at":253402214400000}`, "more than one unit"},
		{"columns: [{name: at, unit: us}]", `{"at":86400000}`, "1970-01-01 00:01:26.400"},
		{"", `{"n":"12.34"}`, `"n":12.34`},
		{"", `{"n":"1234"}`, "looks like a binary decimal"},
		{"debezium: {decimals: text}", `{"n":"1234"}`, `"n":1234`},
		{"", `{"s":"__debezium_unavailable_value"}`, "REPLICA IDENTITY FULL"},
		{"", `{"other":1}`, "no field of the change matches"},
		{"filter: 'n > 1 && _deleted == 0', columns: [{name: n, scale: 2}]", `{"n":1}`, "1 filtered"},
		{"", `null`, "no row in after"},
	} {
		r.expectCommand(0, `{"op":"u","after":`+c[1]+"}", []string{"preview", "--config", r.configure(r.mapping("envelope: debezium, " + c[0]))}, c[2])
	}
	r.db.Query("ALTER TABLE t DROP COLUMN _version")
	r.expectCommand(1, "", []string{"run", "--config", r.configure(r.mapping("envelope: debezium"))}, "ReplacingMergeTree(_version, _deleted)")
}
