package e2e_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Events of the row with the key {"id":1}.
const (
	ofPostgres       = `"source":{"connector":"postgresql","schema":"public","table":"Orders"}}`
	orderRow         = `{"id":1,"shop":"north","at":5}`
	postgresInsert   = `{"op":"c","after":` + orderRow + `,` + ofPostgres
	postgresUpdate   = `{"op":"u","before":null,"after":` + orderRow + `,` + ofPostgres
	postgresFull     = `{"op":"u","before":` + orderRow + `,"after":` + orderRow + `,` + ofPostgres
	mysqlInsert      = `{"op":"c","after":` + orderRow + `,"source":{"connector":"mysql","db":"shop","table":"orders"}}`
	replacing        = "ReplacingMergeTree(_version, _deleted) "
	replicaIdentity  = `ALTER TABLE public."Orders" REPLICA IDENTITY FULL`
	streamTableStart = "CREATE TABLE t (id Int32, shop String, at Int32, half Int32 MATERIALIZED intDiv(at, 2), _version UInt64, _deleted UInt8) ENGINE = "
)

func (r *rig) produceKeyed(key string, events ...string) {
	r.broker.CreateTopics(1, nil, r.name)
	for _, event := range events {
		r.broker.Send(&kgo.Record{Topic: r.name, Key: []byte(key), Value: []byte(event)})
	}
}

func TestCheckWarnsOfWhatAChangeStreamCannotFollow(t *testing.T) {
	for name, c := range map[string]struct {
		// engine is empty if the mapping creates the table.
		engine, keys string
		events       []string
		// want is empty if there must be no warning.
		want []string
	}{
		"sound":      {replacing + "ORDER BY id", "filter: 'id > 0', shard_by: id", []string{postgresUpdate}, nil},
		"renamed":    {"", "schema: {create: true}, columns: [{name: k, from: id}]", []string{postgresUpdate}, nil},
		"plain":      {"MergeTree ORDER BY id", "", nil, []string{"is MergeTree", "ENGINE = ReplacingMergeTree(`_version`, `_deleted`)"}},
		"no version": {"ReplacingMergeTree ORDER BY (id, id + 1)", "", nil, []string{"has no version column"}},
		"version":    {"ReplacingMergeTree(at, _deleted) ORDER BY id", "", nil, []string{"takes at for the version"}},
		"no flag":    {"ReplacingMergeTree(_version) ORDER BY id", "", nil, []string{"has no is_deleted column"}},
		"new engine": {"", "schema: {create: true, engine: MergeTree}", []string{mysqlInsert}, []string{"is MergeTree", "schema.engine"}},
		"collapsing": {replacing + "ORDER BY shop", "", []string{mysqlInsert}, []string{`lacks the field "id"`, "ORDER BY `id`"}},
		"new order":  {"", "schema: {create: true, order_by: [shop]}", []string{mysqlInsert}, []string{`lacks the field "id"`}},
		"by version": {replacing + "ORDER BY (id, _version)", "", []string{mysqlInsert}, []string{"_version, which differs in each event"}},

		"sorting":       {replacing + "ORDER BY (shop, id)", "", []string{postgresInsert}, []string{"the sorting key uses shop", replicaIdentity, "ORDER BY `id`"}},
		"computed":      {replacing + "ORDER BY (half, id)", "", []string{postgresUpdate}, []string{"the sorting key uses at"}},
		"partition":     {replacing + "PARTITION BY half ORDER BY id", "", []string{postgresUpdate}, []string{"the partition key uses at", replicaIdentity}},
		"new partition": {"", "schema: {create: true, partition_by: 'intDiv(at, 9)'}", []string{postgresUpdate}, []string{"the partition key uses at"}},
		"one shard":     {replacing + "ORDER BY id", "shard_by: cityHash64(shop)", []string{postgresUpdate}, nil},
		"filter":        {replacing + "ORDER BY id", "filter: 'id > 0 && at > 0'", []string{postgresUpdate}, []string{"the filter uses at", replicaIdentity}},
		"route":         {replacing + "ORDER BY id", "routes: [{when: 'at > 9', table: t}]", []string{postgresUpdate}, []string{"routes[0] uses at"}},
		"flattened":     {replacing + "ORDER BY (shop, id)", "debezium: {flattened: true}", []string{orderRow}, []string{"uses shop", "ExtractNewRecordState"}},
		"whole before":  {replacing + "ORDER BY (shop, id)", "filter: 'at > 0'", []string{postgresUpdate, postgresFull}, nil},
		"whole no more": {replacing + "ORDER BY (shop, id)", "", []string{postgresFull, postgresUpdate}, []string{replicaIdentity}},
		"mysql":         {replacing + "ORDER BY (shop, id)", "dead_letters: {stop: true}", []string{mysqlInsert}, nil},

		"by op":           {replacing + "ORDER BY (id, shop)", "columns: [{name: shop, from: $.op}]", []string{mysqlInsert}, []string{"shop, which differs in each event"}},
		"by origin":       {replacing + "ORDER BY (id, shop)", "columns: [{name: shop, from: $.source.table}]", []string{postgresUpdate}, nil},
		"no dead letters": {replacing + "ORDER BY id", "dead_letters: {stop: true}", []string{postgresUpdate}, []string{"unchanged large values", "dead_letters.stop"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			if c.engine != "" {
				r.db.Query(streamTableStart + c.engine)
			}
			r.produceKeyed(plain(1), c.events...)

			summary := "1 warning(s)"
			if c.want == nil {
				summary = "No problems found"
			}
			r.expectCommand(0, "", []string{"check", "--config", r.configure(r.mapping("envelope: debezium, " + c.keys))}, append(c.want, summary)...)
		})
	}
}

func TestCheckReadsTheKeysOfAvroEvents(t *testing.T) {
	r := newRig(t)
	r.produceChanges(r.name, "avro", r.useRegistry())
	r.db.Query("CREATE TABLE t (id Int32, note String, " + changeColumns + "ORDER BY note")
	r.expectCommand(0, "", []string{"check", "--config", r.configure(r.mapping("format: avro, envelope: debezium"))}, `lacks the field "id"`)
}

func TestCheckWarnsOfAChangeStreamOnShards(t *testing.T) {
	r := newClusterRig(t)
	r.onBoth(streamTableStart + replacing + "ORDER BY id")
	r.onBoth("CREATE TABLE spread AS t ENGINE = Distributed(pair, " + r.name + ", t, id)")
	r.produceKeyed(plain(1), postgresUpdate)

	r.expectCommand(0, "", []string{"check", "--config", r.configure("envelope: debezium, table: spread, topic: " + r.name)},
		"WARNING  "+r.name+".spread is Distributed, so sink cannot see its sorting key")

	r.clickhouse = "cluster: pair"
	r.expectCommand(0, "", []string{"check", "--config", r.configure(r.mapping("envelope: debezium, shard_by: cityHash64(shop)"))},
		"shard_by uses shop", replicaIdentity)
}

func TestWrongEngineOfAChangeStreamIsLoggedOnce(t *testing.T) {
	r := newRig(t)
	r.db.Query(streamTableStart + "MergeTree ORDER BY id" + windowed)
	r.produceKeyed(plain(1), postgresInsert)

	sink := r.start(exact + "envelope: debezium")
	r.broker.AwaitNoLag(r.name, r.name)
	if times := strings.Count(sink.Log(), "is MergeTree"); times != 1 {
		t.Errorf("the warning is logged %d times", times)
	}
}

func TestCheckNamesTheGrantsThatLargeValuesNeed(t *testing.T) {
	joinCluster(t)
	r := newAccountRig(t, account{grants: slices.Concat(insertGrants, createGrants, systemGrants)})
	r.db.Query(streamTableStart + replacing + "ORDER BY id")
	r.broker.Send(&kgo.Record{Topic: r.name, Key: []byte(plain(1)), Value: []byte(postgresUpdate)})

	r.expectCommand(0, "", []string{"check", "--config", r.configure(r.mapping("envelope: debezium"))},
		"GRANT SELECT ON `"+r.name+"`.`t` TO", "GRANT SELECT ON `"+r.name+"`.`sink_dead_letters` TO", "sink_dead_letters_moves` TO", "3 warning(s)")
}
