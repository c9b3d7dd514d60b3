package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// drained is how a run has gone whose messages do not all give rows.
type drained struct {
	usage
	seconds float64
	// longestPause is the longest time in which no message was confirmed.
	longestPause time.Duration
}

// drainSink runs sink until it has confirmed so many messages.
func (l *lab) drainSink(ctx context.Context, w workload, setup sinkSetup, messages int) (d drained, err error) {
	l.runs++
	began := time.Now()
	sink, err := l.startSink(w, setup)
	if err != nil {
		return d, err
	}

	lastMove, before := began, 0
	_, err = await(ctx, sink.Process, messages, func(ctx context.Context) (done int, err error) {
		status, err := sink.Status(ctx)
		for _, m := range status.Mappings {
			done += int(m.Messages)
		}
		if done > before {
			d.longestPause = max(d.longestPause, time.Since(lastMove))
			lastMove, before = time.Now(), done
		}
		return done, err
	})
	d.seconds = time.Since(began).Seconds()
	return d, errors.Join(err, d.finish(sink.Process))
}

// refused times a backlog of which the server refuses every tenth row.
func (l *lab) refused(ctx context.Context) error {
	withBadText := func(bad func(id int) string) func(int) []byte {
		return func(id int) []byte {
			if id%10 == 7 {
				return fmt.Appendf(nil, `{"id":%d,"s":%q}`, id, bad(id))
			}
			return fmt.Appendf(nil, `{"id":%d,"s":"%[1]d"}`, id)
		}
	}
	many := workload{topic: "refused", partitions: 8, messages: l.messages / 20, message: withBadText(func(int) string { return "none" })}
	few := workload{topic: "varied", partitions: 8, messages: l.messages / 200, message: withBadText(func(id int) string { return fmt.Sprint("none", id) })}

	fmt.Println("\n| Refused | Messages | Seconds | Messages/s | Longest pause, s |\n|---|--:|--:|--:|--:|")
	for _, c := range []struct {
		name, column string
		workload
	}{
		{"None", "", many},
		{"10% by a CHECK", ", CONSTRAINT c CHECK id % 10 != 7", many},
		{"10% by an expression, for one value", ", n UInt32 MATERIALIZED toUInt32(s)", many},
		{"10% by an expression, each for another value", ", n UInt32 MATERIALIZED toUInt32(s)", few},
	} {
		if err := errors.Join(l.fill(ctx, c.workload), l.recreate(ctx, "(id UInt32, s String"+c.column+") ENGINE = MergeTree ORDER BY id")); err != nil {
			return err
		}
		rows := c.messages
		if c.column != "" {
			rows -= c.messages / 10
		}

		d, err := l.drainSink(ctx, c.workload, sinkSetup{}, c.messages)
		if err := errors.Join(err, l.expectIDs(ctx, "logs", rows)); err != nil {
			return err
		}
		fmt.Printf("| %s | %d | %.1f | %.0f | %.1f |\n", c.name, c.messages, d.seconds, float64(c.messages)/d.seconds, d.longestPause.Seconds())
	}
	return nil
}

// slowView drains a backlog through a view that takes 0.7 ms for each row.
func (l *lab) slowView(ctx context.Context) error {
	const window = " SETTINGS non_replicated_deduplication_window = 10000"
	w := workload{topic: "viewed", partitions: 8, messages: l.messages / 20, message: func(id int) []byte { return fmt.Appendf(nil, `{"id":%d}`, id) }}
	err := errors.Join(l.fill(ctx, w), l.recreate(ctx, "(id UInt32) ENGINE = MergeTree ORDER BY id"+window), l.exec(ctx,
		"CREATE TABLE slow (id UInt32) ENGINE = MergeTree ORDER BY id"+window,
		"CREATE MATERIALIZED VIEW slowly TO slow AS SELECT id FROM logs WHERE sleepEachRow(0.0007) = 0"))
	if err != nil {
		return err
	}

	const keys = "delivery: exactly_once, settings: [{name: function_sleep_max_microseconds_per_block, value: 0}]"
	d, err := l.drainSink(ctx, w, sinkSetup{mapping: keys}, w.messages)
	if err := errors.Join(err, l.expectIDs(ctx, "logs", w.messages), l.expectIDs(ctx, "slow", w.messages)); err != nil {
		return err
	}
	fmt.Printf("\nA view of 0.7 ms a row: %d messages in %.0f s, with at most %.1f s between two confirmations.\n", w.messages, d.seconds, d.longestPause.Seconds())
	return l.exec(ctx, "DROP TABLE slowly SYNC", "DROP TABLE slow SYNC")
}
