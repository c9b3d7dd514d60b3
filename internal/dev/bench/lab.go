package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/internal/dev/testserver"
	"chsink/internal/dev/weblog"
)

// lab is the servers, and what has been prepared on them.
type lab struct {
	options
	dir        string
	clickhouse *testserver.ClickHouse
	relay      *testserver.Relay
	kafka      *testserver.Kafka
	binary     string

	topics    map[string]bool
	checksums map[int]string // of the table that the server makes of so many messages
	runs      int
}

func (l *lab) open(ctx context.Context) (err error) {
	if l.dir, err = os.MkdirTemp("", "chsink-bench-"); err != nil {
		return err
	}
	l.binary = filepath.Join(l.dir, "sink")
	if err := testserver.Build(ctx, "chsink/cmd/sink", l.binary, "-pgo=auto"); err != nil {
		return err
	}
	if l.clickhouse, err = testserver.StartClickHouse(ctx, filepath.Join(l.dir, "clickhouse")); err != nil {
		return err
	}
	if l.relay, err = testserver.StartRelay(l.clickhouse.Native); err != nil {
		return err
	}
	l.kafka, err = testserver.StartKafka(ctx, filepath.Join(l.dir, "kafka"), testserver.KafkaOptions{})
	return err
}

func (l *lab) close() {
	if l.kafka != nil && l.kafka.Process != nil {
		l.kafka.Stop(syscall.SIGKILL)
	}
	if l.clickhouse != nil {
		l.clickhouse.Kill()
	}
	if l.relay != nil {
		l.relay.Close()
	}
	os.RemoveAll(l.dir)
}

// workload is a topic that is filled beforehand.
type workload struct {
	topic      string
	partitions int
	messages   int
	// runLength is how many messages in a row go to one partition, or 0 for 1,000.
	runLength int
	shape     weblog.Shape
	// message replaces the shape's, and is then sent with Zstandard instead of LZ4.
	message func(id int) []byte
	// format, unless empty, is what weblog.Encoder makes of them.
	format string
	// sourceType and address are set for a topic on another broker than Kafka. Its section fills it.
	sourceType, address string
}

func (l *lab) standard() workload {
	return workload{topic: "logs", partitions: 8, messages: l.messages}
}

func (l *lab) shuffled() workload {
	return workload{topic: "shuffled", partitions: 8, messages: l.messages, shape: weblog.Shape{Shuffled: true}}
}

func (l *lab) tenfold() workload {
	return workload{topic: "tenfold", partitions: 8, messages: 10 * l.messages}
}

// producer creates the workload's topic. It has franz-go's default batches of 1 MB.
func (l *lab) producer(ctx context.Context, w workload) (*kgo.Client, error) {
	options := []kgo.Opt{kgo.SeedBrokers(l.kafka.Address), kgo.DefaultProduceTopic(w.topic), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.Lz4Compression()), kgo.UnknownTopicRetries(100)}
	if w.message != nil {
		options = append(options, kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.ProducerBatchMaxBytes(60<<20), kgo.MaxBufferedBytes(256<<20))
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return nil, err
	}
	if _, err := kadm.NewClient(client).CreateTopic(ctx, int32(w.partitions), 1, nil, w.topic); err != nil {
		client.Close()
		return nil, err
	}
	return client, nil
}

func (l *lab) fill(ctx context.Context, w workload) error {
	if l.topics[w.topic] || w.sourceType != "" {
		return nil
	}
	l.topics[w.topic] = true
	client, err := l.producer(ctx, w)
	if err != nil {
		return err
	}
	defer client.Close()
	message := w.shape.Message
	if w.message != nil {
		message = w.message
	} else if w.format != "" {
		encode := weblog.Encoder(w.format)
		message = func(id int) []byte { return encode(w.shape.Message(id)) }
	}
	outcome := kgo.AbortingFirstErrPromise(client)
	for id := range w.messages {
		client.Produce(ctx, &kgo.Record{Value: message(id), Partition: int32(id / cmp.Or(w.runLength, 1000) % w.partitions)}, outcome.Promise())
	}
	return errors.Join(client.Flush(ctx), outcome.Err())
}

const (
	logsEngine = "MergeTree PARTITION BY toDate(ts) ORDER BY (service, ts)"
	// windowedEngine drops repeated inserts, which exactly_once needs.
	windowedEngine = logsEngine + " SETTINGS non_replicated_deduplication_window = 10000"
)

// newTable stops merges, so that no run pays for an earlier one's.
func (l *lab) newTable(ctx context.Context, name string, shape weblog.Shape, engine string) error {
	return l.exec(ctx, "DROP TABLE IF EXISTS "+name+" SYNC", fmt.Sprintf("CREATE TABLE %s (%s) ENGINE = %s", name, shape.Structure(), engine), "SYSTEM STOP MERGES "+name)
}

// recreate makes the table logs anew, from its definition.
func (l *lab) recreate(ctx context.Context, definition string) error {
	return l.exec(ctx, "DROP TABLE IF EXISTS logs SYNC", "CREATE TABLE logs "+definition)
}

// expect fails unless a query gives that result.
func (l *lab) expect(ctx context.Context, sql, want string) error {
	got, err := l.clickhouse.Query(ctx, sql)
	if err == nil && got != want {
		return fmt.Errorf("%.80s gives %q, not %q", sql, got, want)
	}
	return err
}

// expectIDs fails unless a table has so many rows, each with another id.
func (l *lab) expectIDs(ctx context.Context, table string, rows int) error {
	return l.expect(ctx, "SELECT count(), uniqExact(id) FROM "+table, fmt.Sprintf("%d\t%[1]d", rows))
}

func (l *lab) exec(ctx context.Context, statements ...string) error {
	for _, sql := range statements {
		if _, err := l.clickhouse.Query(ctx, sql); err != nil {
			return fmt.Errorf("%.80s: %w", sql, err)
		}
	}
	return nil
}

func (l *lab) count(ctx context.Context) (int, error) { return l.countIn(ctx, "logs") }

func (l *lab) countIn(ctx context.Context, table string) (int, error) {
	out, err := l.clickhouse.Query(ctx, "SELECT count() FROM "+table)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(out)
}

// verify wants every id once, and the same rows from every contender that has
// loaded as many messages. The first of those is the server's own JSON parser.
func (l *lab) verify(ctx context.Context, w workload) error {
	const query = "SELECT count(), sum(id), sum(cityHash64(toString(ts), toString(request_id), host, service, client_ip, user_id, method, path, " +
		"status, bytes, round(duration * 1000), country, referrer, user_agent, cached, tags, message, id)) FROM logs"
	out, err := l.clickhouse.Query(ctx, query)
	if err != nil {
		return err
	}
	var rows, sum int
	var checksum string
	if _, err := fmt.Sscan(out, &rows, &sum, &checksum); err != nil {
		return err
	}
	if w.format == "raw" && rows == w.messages {
		return nil
	}
	if rows != w.messages || sum != rows*(rows-1)/2 {
		return fmt.Errorf("%d messages gave %d rows whose ids add up to %d", w.messages, rows, sum)
	}
	if known := l.checksums[rows]; w.message == nil && known == "" {
		l.checksums[rows] = checksum
	} else if w.message == nil && known != checksum {
		return errors.New("the rows differ from those of the first contender")
	}
	return nil
}
