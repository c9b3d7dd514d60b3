package e2e_test

import (
	"encoding/binary"
	"strings"
	"testing"

	"chsink/internal/status"
)

func TestABadTTLOrPartitionKeyIsNamed(t *testing.T) {
	r := newRig(t)
	r.create(1, idTable)
	r.db.Query("DROP TABLE t")
	r.broker.Produce(r.name, 0, `{"id":1,"at":"2026-01-02T03:04:05Z","day":"2026-01-02","doc":{"a":1}}`)

	check := func(keys string, wantCode int, parts ...string) {
		t.Helper()
		file := r.configure(r.mapping("schema: {create: true, " + keys + "}"))
		r.expectCommand(wantCode, "", []string{"check", "--config", file}, parts...)
	}
	check("ttl: 30d", 1, `schema.ttl is "30d"`, "at + INTERVAL 30 DAY")
	check("ttl: 30 days", 1, `schema.ttl is "30 days"`)
	check("partition_by: toYYYYMM(att)", 1, `schema.partition_by is "toYYYYMM(att)"`, "id, at, day, doc")
	check("partition_by: '(toYYYYMM(at), intDiv(100, id))', ttl: at + INTERVAL 30 DAY", 0)
	check("ttl: toDate(assumeNotNull(day)) + 30 DELETE WHERE id = 1", 0)
	r.expectQuery("EXISTS TABLE t", "0")

	sink := r.start("schema: {create: true, ttl: 30d}")
	sink.await("the key in the log", func(status.Mapping) bool { return strings.Contains(sink.Log(), "schema.ttl is") })
}

func TestInitFindsAvroContainerFilesInATopic(t *testing.T) {
	const schema, sync = `{"type":"record","name":"r","fields":[{"name":"id","type":"int"}]}`, "0123456789abcdef"
	header := "Obj\x01\x02\x16avro.schema" + string(binary.AppendVarint(nil, int64(len(schema)))) + schema + "\x00" + sync

	r := newRig(t)
	r.create(1, idTable)
	r.broker.Produce(r.name, 0, header+"\x04\x04\x02\x04"+sync)
	r.expectCommand(0, "", []string{"init", "--topic", r.name, "--brokers", r.brokers}, "Avro container files", "format: avro", "`id` Int32")
}
