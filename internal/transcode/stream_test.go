package transcode

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"chsink/internal/decode"
	"chsink/internal/table"
)

// ordered is a change stream of the key id into a ReplacingMergeTree.
func ordered(sorting ...string) shape {
	s := stream("id Int32; state String; n Int32")
	s.key, s.keys = `{"id":1}`, table.Keys{Engine: "ReplacingMergeTree", Sorting: sorting}
	return s
}

func change(connector, op, before, after string) string {
	return fmt.Sprintf(`{"before":%s,"after":%s,"source":{"connector":%q,"ts_ms":7},"op":%q}`, before, after, connector, op)
}

const (
	newOrder  = `{"id":1,"state":"new","n":5}`
	paidOrder = `{"id":1,"state":"paid","n":5}`
	onlyKey   = `{"id":1,"state":"","n":0}`
)

func TestAnUpdateOfTheSortingKeyDeletesTheOldRow(t *testing.T) {
	ordered("state", "id").expect(t,
		change("mysql", "u", newOrder, paidOrder), "1 'new' 5 0 1 | 1 'paid' 5 0 0",
		change("mysql", "u", paidOrder, `{"id":1,"state":"paid","n":6}`), "1 'paid' 6 0 0",
		change("postgresql", "u", "null", paidOrder), "1 'paid' 5 0 0",
		change("postgresql", "d", paidOrder, "null"), "1 'paid' 5 0 1",
		change("mysql", "d", onlyKey, "null"), "1 '' 0 0 1",
		change("postgresql", "d", onlyKey, "null"), "!also takes state",
		change("postgresql", "d", `{"id":1,"state":null}`, "null"), "!REPLICA IDENTITY FULL",
		change("mysql", "d", `{"id":1}`, "null"), "!by id alone",
	)
	ordered("id").expect(t,
		change("mysql", "u", newOrder, paidOrder), "1 'paid' 5 0 0",
		change("postgresql", "d", onlyKey, "null"), "1 '' 0 0 1",
	)

	history := ordered("state", "id")
	history.keys.Engine = "MergeTree"
	history.expect(t, change("mysql", "u", newOrder, paidOrder), "1 'paid' 5 0 0", change("postgresql", "d", onlyKey, "null"), "1 '' 0 0 1")
}

func TestADefaultInBeforeDoesNotPassForTheRowsValue(t *testing.T) {
	const fields = `[{"field":"id","type":"int32"},{"field":"state","type":"string","default":"new"},{"field":"n","type":"int32"}]`
	wrap := func(before string) string {
		return `{"schema":{"type":"struct","fields":[{"type":"struct","field":"before","fields":` + fields + `}]},"payload":` + change("postgresql", "d", before, "null") + "}"
	}
	ordered("state", "id").expect(t, wrap(`{"id":1,"state":"new","n":0}`), "!also takes state", wrap(newOrder), "1 'new' 5 0 1")
}

func TestTheDeletedRowOfAnotherPartitionIsOlderThanTheNewRow(t *testing.T) {
	s := ordered("id")
	s.keys.Partition = []string{"state"}
	content := s.decoder(t).DecodeAtOnce(s.messages(change("mysql", "c", "null", newOrder), change("mysql", "u", newOrder, paidOrder)))
	if got, want := outcome(content), "1 'new' 5 0 0 | 1 'new' 5 0 1 | 1 'paid' 5 1 0"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}

	// With another sorting key it need not be, and must beat the old row if that is replayed later.
	s.keys.Sorting, s.keys.Bare = []string{"state", "id"}, []string{"state", "id"}
	content = s.decoder(t).DecodeAtOnce(s.messages(change("mysql", "c", "null", newOrder), change("mysql", "u", newOrder, paidOrder)))
	if got, want := outcome(content), "1 'new' 5 0 0 | 1 'new' 5 1 1 | 1 'paid' 5 1 0"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestNoValueIsCarriedOverInATableOfSeveralSources(t *testing.T) {
	for _, rule := range []decode.Rule{from("db", "$.source.db"), {Name: "db", Meta: decode.MetaTopic}} {
		s := stream("db String; id Int32; v String", rule)
		s.key, s.keys = `{"id":1}`, table.Keys{Engine: "ReplacingMergeTree", Sorting: []string{"db", "id"}}
		s.expect(t, change("postgresql", "u", "null", `{"id":1,"v":"__debezium_unavailable_value"}`), "!also ordered by db")
	}
}

func TestARowThatLeavesAFilterOrARouteIsDeletedThere(t *testing.T) {
	filtered := ordered("id")
	filtered.Filter = `state == "new"`
	filtered.expect(t,
		change("mysql", "u", newOrder, paidOrder), "1 'new' 5 0 1",
		change("mysql", "u", paidOrder, paidOrder), "[1 filtered]",
		change("mysql", "d", paidOrder, "null"), "[1 filtered]",
		// What the filter may have kept out shows nothing but its key.
		change("postgresql", "u", "null", paidOrder), "1 '' 0 0 1",
		change("postgresql", "d", onlyKey, "null"), "1 '' 0 0 1",
	)

	routed := ordered("id")
	routed.Routes = []Route{route(`state == "paid"`, "paid"), route(`_topic == "b" && n > 0`, "other"), route(`id > 100 or not (id < 50)`, "large")}
	routed.expect(t,
		change("mysql", "u", newOrder, paidOrder), "1 'new' 5 0 1 // 1 'paid' 5 0 0 //  // ",
		change("postgresql", "u", "null", paidOrder), "1 '' 0 0 1 // 1 'paid' 5 0 0 //  // ",
		change("postgresql", "d", onlyKey, "null"), "1 '' 0 0 1 // 1 '' 0 0 1 //  // ",
		// Without a schema, any value may be a column's default.
		change("postgresql", "d", `{"id":1,"state":"new","n":0}`, "null"), "1 'new' 0 0 1 // 1 '' 0 0 1 //  // ",
	)
}

func TestAllChangesOfAKeyGoToOneShard(t *testing.T) {
	shardOf := func(s shape, offset int64, value string) int {
		messages := s.messages(value)
		messages[0].Offset = offset
		before, _, _ := strings.Cut(outcome(s.decoder(t, 1, 1).DecodeAtOnce(messages)), "'")
		return strings.Count(before, "//")
	}

	// These shards are part of the intent's format.
	var got, keyless, onSubject string
	for id := range 12 {
		s, row := ordered("id"), fmt.Sprintf(`{"id":%d,"state":"a"}`, id)
		s.key = fmt.Sprintf(`{"id":%d}`, id)
		shard := shardOf(s, 0, change("mysql", "c", "null", row))
		got += fmt.Sprint(shard)

		s.key = fmt.Sprintf(`{"schema":{"type":"struct","fields":[{"field":"id","type":"int64"}]},"payload":{"id": %d}}`, id)
		if later := shardOf(s, 5000, change("mysql", "d", row, "null")); later != shard {
			t.Errorf("key %d is inserted on shard %d, and deleted on %d", id, shard, later)
		}
		s.key = ""
		keyless += fmt.Sprint(shardOf(s, int64(id)*5000, change("mysql", "c", "null", row)))
		s.key, s.Debezium.IgnoresKeys = "shop.orders", true
		onSubject += fmt.Sprint(shardOf(s, int64(id)*5000, change("mysql", "c", "null", row)))
	}
	if want := "111212011210"; got != want || keyless != want || onSubject != want {
		t.Errorf("the shards are %s, without keys %s, and with subjects %s; want %s", got, keyless, onSubject, want)
	}
}

func TestARowThatChangesItsShardIsDeletedOnTheOldOne(t *testing.T) {
	s := ordered("id")
	s.ShardBy = "n"
	content := s.decoder(t, 1).DecodeAtOnce(s.messages(change("mysql", "u", newOrder, `{"id":1,"state":"new","n":6}`), change("postgresql", "d", onlyKey, "null")))
	if got := outcome(content); !strings.HasPrefix(got, "1 'new' 6 0 0 // 1 'new' 5 0 1[the delete has only the row's key") {
		t.Errorf("got %s", got)
	}
}

func TestADeleteWithoutItsKeyIsNotTakenAtItsWord(t *testing.T) {
	for _, c := range [][3]string{ // the sorting key, the old row, and the outcome
		{"state, id", onlyKey, "[the delete has only the row's key"},
		{"state, id", newOrder, "1 'new' 5 0 1"},
		{"state, id", `{"id":1,"state":"","n":5}`, "1 '' 5 0 1"},
		{"id", onlyKey, "1 '' 0 0 1"},
		{"id", `{"id":0,"state":"","n":0}`, "0 '' 0 0 1"},
	} {
		s := ordered(strings.Split(c[0], ", ")...)
		s.key, s.Debezium.IgnoresKeys = "shop.orders", true
		if got := outcome(s.decoder(t, 1).DecodeAtOnce(s.messages(change("postgresql", "d", c[1], "null")))); !strings.Contains(got, c[2]) {
			t.Errorf("ordered by %s, the delete of %s gives %s", c[0], c[1], got)
		}
	}
}

func TestColumnsTakeWhatAnEventSaysBesideItsRow(t *testing.T) {
	s := stream("id Int32; op String; ms Int64; source String", from("op", "$.op"), from("ms", "$.source.ts_ms"))
	s.Unknown = decode.RefuseUnknown
	s.expect(t, change("mysql", "d", `{"id":1,"source":"own"}`, "null"), "1 'd' 7 'own' 0 1", `{"op":"c","after":{"id":2}}`, "2 'c' 0 '' 0 0")
}

func TestTheKeyOfAnEventIsReadWithoutItsSchema(t *testing.T) {
	s := stream("k Int32; n Int32", from("k", "$key.id"))
	s.key = `{"schema":{"type":"struct","fields":[{"field":"id","type":"int32"}]},"payload":{"id":4}}`
	s.expect(t, change("mysql", "c", "null", `{"n":1}`), "4 1 0 0")
}

func TestARunWarnsOnceOfWhatItsEventsShow(t *testing.T) {
	const snapshot = `{"op":"r","after":{"id":1},"source":{"connector":"postgresql","snapshot":"incremental"}}`
	for _, c := range [][3]string{ // the key, the event, and the warning
		{`{"id":1,"n":5}`, change("mysql", "c", "null", newOrder), "key has n, and the sorting key"},
		{`{"id":1}`, change("postgresql", "u", "null", newOrder), "if it changes state"},
		{`{"id":1}`, change("mysql", "c", "null", `{"id":1,"_deleted":false}`), "column _deleted is not stored"},
		{`{"id":1}`, snapshot, "empty it first"},
	} {
		var log strings.Builder
		s := ordered("state", "id")
		s.key, s.Log = c[0], slog.New(slog.NewTextHandler(&log, nil))
		if c[1] == snapshot {
			s.Debezium.Version = "source"
		}
		decoder := s.decoder(t)
		for range 2 {
			decoder.DecodeAtOnce(s.messages(c[1]))
		}
		if strings.Count(log.String(), "\n") != 1 || !strings.Contains(log.String(), c[2]) {
			t.Errorf("%s logs %q", c[1], log.String())
		}
	}
}

func TestControlEventsAreCounted(t *testing.T) {
	ordered("id").expect(t,
		`{"ts_ms":1}`, "[1 filtered]",
		`{"status":"BEGIN","id":"1","event_count":null,"data_collections":null}`, "[1 filtered]",
		`{"op":"m","message":{"prefix":"p"}}`, "[1 filtered]",
		`{"source":{},"ddl":"DROP TABLE t"}`, "[1 filtered]",
		`{"id":1}`, "!no change of a row",
		`{"id":1,"__deleted":"false"}`, "!debezium.flattened",
	)
}

func TestAFlattenedRowIsNoControlEventForItsColumnsNames(t *testing.T) {
	s := stream("id Int32")
	s.Debezium.Flattened = true
	s.expect(t,
		`{"id":1,"source":"a","ddl":"b"}`, "1 0 0[2 unknown]",
		`{"id":1,"aggregate_type":"a","type":"b","additional_data":"c"}`, "1 0 0[3 unknown]",
		`{"id":1,"status":"a","event_count":1,"data_collections":[],"__deleted":"true"}`, "1 0 1[4 unknown]",
		`{"source":{},"ddl":"DROP TABLE t"}`, "[1 filtered]",
		`{"id":"1","aggregate_type":"Initial Snapshot","type":"STARTED","additional_data":{}}`, "[1 filtered]",
	)
}

func TestThePlaceholderIsNeverStored(t *testing.T) {
	const text = `"__debezium_unavailable_value"`
	for _, c := range [][2]string{
		{"String", text}, {"JSON", text}, {"String", `"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="`}, {"Array(String)", "[" + text + "]"},
		{"Array(UUID)", `["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]`}, {"Map(String, String)", "{" + text + ":" + text + "}"},
		{"Map(String, String)", `"{\"__debezium_unavailable_value\":\"__debezium_unavailable_value\"}"`},
		{"Array(Int64)", "[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,101]"},
		{"Array(Date)", "[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,101]"},
	} {
		s, row := stream("id Int32; v "+c[0]), `{"id":1,"v":`+c[1]+`}`
		s.key = `{"id":1}`
		s.expect(t, change("postgresql", "u", "null", row), "!placeholder")
		if got := outcome(s.decoder(t).DecodeAtOnce(s.messages(change("oracle", "d", row, "null")))); len(got) > len("1 '{}' 0 1") {
			t.Errorf("a delete with %s gives %s", c[1], got)
		}
	}

	unused := stream("id Int32")
	unused.expect(t, change("postgresql", "u", "null", `{"id":1,"v":`+text+`}`), "1 0 0")

	own := stream("id Int32; v String")
	own.Debezium.Placeholder = "hex:2d2d"
	own.expect(t, change("postgresql", "u", "null", `{"id":1,"v":"--"}`), "!placeholder", change("postgresql", "u", "null", `{"id":1,"v":`+text+`}`), "1 '__debezium_unavailable_value' 0 0")
}
