package testserver

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const debeziumVersion = "3.7.1.Final"

// connectWorker takes the broker's address and the worker's own. Unless told otherwise, the
// converter writes a column's default in place of a null, and no reader can tell.
const connectWorker = `bootstrap.servers=%s
listeners=http://%s
plugin.discovery=service_load
offset.storage.file.filename=offsets
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
value.converter.replace.null.with.default=false
producer.metadata.max.age.ms=1000
`

// Debezium is one of its connectors, in a standalone worker of Kafka Connect.
type Debezium struct {
	Process *Process
}

// StartDebezium starts a connector that writes a server's tables to the topics PREFIX.SCHEMA.TABLE,
// as JSON with its schema, and returns when its snapshot has been read. Truncations, tombstones,
// heartbeats in PREFIX.heartbeat.PREFIX and the bounds of transactions in PREFIX.transaction are
// all sent. A missing topic is created with one partition. The jars are fetched on first use.
func StartDebezium(ctx context.Context, dir string, upstream *Upstream, broker, prefix string) (*Debezium, error) {
	classPath, err := fetchJars(ctx, "Debezium", "debezium-"+debeziumVersion+"-"+kafkaVersion,
		"org.apache.kafka:connect-runtime:"+kafkaVersion,
		"io.debezium:debezium-connector-postgres:"+debeziumVersion,
		"io.debezium:debezium-connector-mariadb:"+debeziumVersion,
		"org.slf4j:slf4j-simple:1.7.36")
	if err != nil {
		return nil, err
	}
	address, err := FreeAddress()
	if err != nil {
		return nil, err
	}

	connector := slices.Concat(upstream.connector, []string{
		"name=" + prefix,
		"database.hostname=127.0.0.1",
		"database.port=" + portOf(upstream.Address),
		"topic.prefix=" + prefix,
		"topic.creation.default.partitions=1",
		"topic.creation.default.replication.factor=1",
		"skipped.operations=none",
		"tombstones.on.delete=true",
		"provide.transaction.metadata=true",
		"topic.heartbeat.prefix=" + prefix + ".heartbeat",
		"heartbeat.interval.ms=500",
		"poll.interval.ms=50",
	})
	worker := fmt.Sprintf(connectWorker, broker, address)
	if err := writeFiles(dir, "worker.properties", worker, "connector.properties", strings.Join(connector, "\n")); err != nil {
		return nil, err
	}

	cmd := java(dir, classPath, "org.apache.kafka.connect.cli.ConnectStandalone", "worker.properties", "connector.properties")
	process, err := StartProcess(cmd, filepath.Join(dir, "connect.log"))
	if err != nil {
		return nil, err
	}

	d := &Debezium{Process: process}
	return d, process.AwaitReady(ctx, d.probe)
}

func (d *Debezium) probe(context.Context) error {
	if !strings.Contains(d.Process.Log(), "Snapshot ended with SnapshotResult [status=COMPLETED") {
		return errors.New("its snapshot has not ended")
	}
	return nil
}

// Failure is the error that has ended the connector, or nil. The worker outlives such an error.
func (d *Debezium) Failure() error {
	_, trace, failed := strings.Cut(d.Process.Log(), "Task threw an uncaught and unrecoverable exception")
	if failed {
		return fmt.Errorf("the connector has failed%.4000s", trace)
	}
	return nil
}

// Stop ends the worker once Kafka has every event that the worker has begun to send.
func (d *Debezium) Stop() { d.Process.Stop(syscall.SIGTERM) }

// Kill ends the worker as kill -9 does.
func (d *Debezium) Kill() { d.Process.Stop(syscall.SIGKILL) }
