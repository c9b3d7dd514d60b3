package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"

	"chsink/internal/dev/testserver"
)

// limits measures the peak memory on input whose rows, dead letters or clients take far more than its bytes.
func (l *lab) limits(ctx context.Context) error {
	fmt.Println("\n| Situation | Peak MiB |\n|---|--:|")
	for _, c := range []struct {
		name string
		run  func(context.Context) (drained, error)
	}{
		{"A column is added for a field of 100 kB that 10,000 messages have", l.addLargeColumn},
		{"A CHECK refuses 3,000 messages of 150 kB", l.refuseLargeMessages},
		{"Messages of 500,000 rows, with 2 handlers", l.longArrays(2)},
		{"The same with 32 handlers", l.longArrays(32)},
		{"100 mappings with a group each", l.manyGroups},
	} {
		d, err := c.run(ctx)
		if err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		fmt.Printf("| %s | %.0f |\n", c.name, d.peakMiB)
	}
	return nil
}

// padded makes messages with a field of that size, which compresses well.
func padded(size int) func(id int) []byte {
	return func(id int) []byte {
		return fmt.Appendf(nil, `{"id":%d,"large":"%s"}`, id, strings.Repeat(fmt.Sprintf("%010d", rand.Uint32()), size/10))
	}
}

// addLargeColumn alters the table when the second batch, which is the first large one, is about to be sent.
func (l *lab) addLargeColumn(ctx context.Context) (drained, error) {
	w := workload{topic: "padded", partitions: 8, messages: 10_000, message: padded(100_000)}
	if err := errors.Join(l.fill(ctx, w), l.recreate(ctx, "(id UInt32) ENGINE = MergeTree ORDER BY id")); err != nil {
		return drained{}, err
	}

	var mu sync.Mutex
	var inserts int
	var alterErr error
	l.relay.OnInsert(func(in testserver.Insert) testserver.Verdict {
		mu.Lock()
		defer mu.Unlock()
		if in.Step == testserver.BeforeOpen && strings.Contains(in.Statement, "`logs`") {
			inserts++
		}
		if inserts == 2 {
			alterErr = l.exec(ctx, "ALTER TABLE logs ADD COLUMN IF NOT EXISTS large String")
		}
		return testserver.Pass
	})
	d, err := l.drainSink(ctx, w, sinkSetup{relayed: true, mapping: "batch: {interval: 5s}"}, w.messages)
	l.relay.OnInsert(nil)

	mu.Lock()
	defer mu.Unlock()
	return d, errors.Join(err, alterErr, l.expectIDs(ctx, "logs", w.messages), l.expect(ctx, "SELECT countIf(large != '') > 8000 FROM logs", "1"))
}

func (l *lab) refuseLargeMessages(ctx context.Context) (drained, error) {
	w := workload{topic: "large_refused", partitions: 8, messages: 3000, message: padded(150_000)}
	err := errors.Join(l.fill(ctx, w), l.recreate(ctx, "(id UInt32, CONSTRAINT c CHECK id > 3000) ENGINE = MergeTree ORDER BY id"))
	if err != nil {
		return drained{}, err
	}

	d, err := l.drainSink(ctx, w, sinkSetup{mapping: "batch: {interval: 5s}"}, w.messages)
	return d, errors.Join(err, l.expect(ctx, "SELECT count() FROM sink_dead_letters FINAL WHERE topic = 'large_refused'", "3000"))
}

func (l *lab) longArrays(handlers int) func(context.Context) (drained, error) {
	const rows = 500_000
	w := workload{topic: "arrays", partitions: 8, messages: 24, runLength: 1, message: func(id int) []byte {
		return []byte("[" + strings.Repeat(fmt.Sprintf(`{"id":%d},`, id), rows-1) + `{"id":0}]`)
	}}
	columns := "id UInt64"
	for i := range 12 {
		columns += fmt.Sprintf(", c%d UInt64", i)
	}

	return func(ctx context.Context) (drained, error) {
		if err := errors.Join(l.fill(ctx, w), l.recreate(ctx, "("+columns+") ENGINE = MergeTree ORDER BY ()")); err != nil {
			return drained{}, err
		}
		d, err := l.drainSink(ctx, w, sinkSetup{top: fmt.Sprint("handlers: ", handlers)}, w.messages)
		return d, errors.Join(err, l.expect(ctx, "SELECT count() FROM logs", fmt.Sprint(rows*w.messages)))
	}
}

// manyGroups has each group read the same topic from its start.
func (l *lab) manyGroups(ctx context.Context) (drained, error) {
	const groups = 100
	w := workload{topic: "grouped", partitions: 4, messages: l.messages / 50}
	if err := errors.Join(l.fill(ctx, w), l.newTable(ctx, "logs", w.shape, "Null")); err != nil {
		return drained{}, err
	}

	var setup sinkSetup
	for i := range groups {
		setup.mappings = append(setup.mappings, fmt.Sprintf("{name: m%d, group: %s_%[1]d, topic: grouped, table: logs}", i, l.group()))
	}
	return l.drainSink(ctx, w, setup, groups*w.messages)
}
