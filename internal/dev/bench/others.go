package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"chsink/internal/dev/testserver"
)

// floor fetches and discards.
func (l *lab) floor(ctx context.Context, w workload) (u usage, err error) {
	self, err := os.Executable()
	if err != nil {
		return u, err
	}
	p, err := l.start(self, cmp.Or(w.sourceType, "floor"), cmp.Or(w.address, l.kafka.Address), l.group(), w.topic, strconv.Itoa(w.messages))
	if err != nil {
		return u, err
	}
	u.rate, err = await(ctx, p, w.messages, func(context.Context) (int, error) {
		return w.messages * strings.Count(p.Log(), floorDone), nil
	})
	return u, errors.Join(err, u.finish(p))
}

func (l *lab) baseline(ctx context.Context, w workload) (usage, error) {
	self, err := os.Executable()
	if err != nil {
		return usage{}, err
	}
	return l.drain(ctx, w, self, "baseline", l.kafka.Address, l.group(), w.topic, l.relay.Address())
}

// serverParsing posts the messages as JSONEachRow, in batches about the size of sink's.
func (l *lab) serverParsing(ctx context.Context, w workload) (u usage, err error) {
	const batch = 100_000
	parameters := url.Values{"query": {"INSERT INTO logs FORMAT JSONEachRow"}, "async_insert": {"0"}, "date_time_input_format": {"best_effort"}}.Encode()
	var took time.Duration
	var body bytes.Buffer
	for first := 0; first < w.messages && err == nil; first += batch {
		for id := first; id < min(first+batch, w.messages); id++ {
			body.Write(append(w.shape.Message(id), '\n'))
		}
		began := time.Now()
		_, err = l.clickhouse.Post(ctx, parameters, &body)
		took += time.Since(began)
		body.Reset()
	}
	return usage{rate: float64(w.messages) / took.Seconds()}, err
}

func (l *lab) kafkaEngine(ctx context.Context, w workload) (u usage, err error) {
	err = l.exec(ctx, fmt.Sprintf(`CREATE TABLE queue (%s) ENGINE = Kafka('%s', '%s', '%s', 'JSONEachRow')
		SETTINGS kafka_num_consumers = 2, kafka_thread_per_consumer = 1, kafka_flush_interval_ms = 1000, date_time_input_format = 'best_effort'`,
		w.shape.Structure(), l.kafka.Address, w.topic, l.group()), "CREATE MATERIALIZED VIEW mover TO logs AS SELECT * FROM queue")
	if err == nil {
		u.rate, err = await(ctx, l.clickhouse.Process, w.messages, l.count)
	}
	return u, errors.Join(err, l.exec(ctx, "DROP TABLE IF EXISTS mover SYNC", "DROP TABLE IF EXISTS queue SYNC"))
}

// clickhouseSinker has its fastest parser and a buffer near the size of sink's batches.
func (l *lab) clickhouseSinker(ctx context.Context, w workload) (usage, error) {
	host, port, _ := net.SplitHostPort(l.relay.Address())
	web, err := testserver.FreeAddress()
	if err != nil {
		return usage{}, err
	}
	_, webPort, _ := net.SplitHostPort(web)
	file := filepath.Join(l.dir, "sinker.json")
	err = os.WriteFile(file, fmt.Appendf(nil, `{"clickhouse": {"hosts": [[%q]], "port": %s, "db": "default", "username": "default"},
		"kafka": {"brokers": %q}, "logLevel": "warn",
		"task": {"name": "logs", "topic": %q, "consumerGroup": %q, "earliest": true, "parser": "fastjson", "tableName": "logs",
			"autoSchema": true, "flushInterval": 1, "bufferSize": 131072, "timeZone": "UTC"}}`, host, port, l.kafka.Address, w.topic, l.group()), 0o600)
	if err != nil {
		return usage{}, err
	}
	return l.drain(ctx, w, l.sinker, "--local-cfg-file", file, "--http-host", "127.0.0.1", "--http-port", webPort)
}
