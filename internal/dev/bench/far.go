package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/internal/dev/testserver"
)

// How late the replies of a far server come.
const (
	brokerDelay     = 100 * time.Millisecond
	clickHouseDelay = 250 * time.Millisecond
)

// far measures exactly_once with a distant broker, and with a distant ClickHouse.
func (l *lab) far(ctx context.Context) error {
	kafka, lateKafka, err := startFarKafka(ctx, filepath.Join(l.dir, "far-kafka"))
	if err != nil {
		return err
	}
	defer kafka.Close()
	defer lateKafka.Close()
	lateClickHouse, err := testserver.StartLateFront(l.relay.Address(), clickHouseDelay)
	if err != nil {
		return err
	}
	defer lateClickHouse.Close()

	own := *l
	own.kafka = kafka
	own.topics = map[string]bool{}
	if err := own.compareDistances(ctx, lateKafka.Address(), lateClickHouse.Address()); err != nil {
		return err
	}
	return own.refusedFarAway(ctx, lateKafka.Address())
}

// startFarKafka starts a broker that keeps the clients which begin at the late front on that front.
func startFarKafka(ctx context.Context, dir string) (*testserver.Kafka, *testserver.Front, error) {
	near, err1 := testserver.FreeAddress()
	far, err2 := testserver.FreeAddress()
	if err := errors.Join(err1, err2); err != nil {
		return nil, nil, err
	}
	late, err := testserver.StartLateFront(far, brokerDelay)
	if err != nil {
		return nil, nil, err
	}

	// The broker's own address is not known yet, so its clients are sent on to the near listener.
	kafka, err := testserver.StartKafka(ctx, dir, testserver.KafkaOptions{
		Listeners: []string{"NEAR://" + near, "FAR://" + far},
		Properties: []string{
			"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,NEAR:PLAINTEXT,FAR:PLAINTEXT",
			fmt.Sprintf("advertised.listeners=PLAINTEXT://%s,NEAR://%[1]s,FAR://%s", near, late.Address()),
		},
	})
	if err != nil {
		if kafka != nil {
			kafka.Close()
		}
		late.Close()
		return nil, nil, err
	}
	return kafka, late, nil
}

func (l *lab) compareDistances(ctx context.Context, lateKafka, lateClickHouse string) error {
	messages := 2 * l.messages
	standard, hot := workload{topic: "logs", partitions: 8, messages: messages}, workload{topic: "hot", partitions: 1, messages: messages}
	if err := errors.Join(l.fill(ctx, standard), l.fill(ctx, hot), l.growTopic(ctx, hot.topic, 64)); err != nil {
		return err
	}

	near := l.steadySink(l.kafka.Address, l.clickhouse.Native)
	farBroker := l.steadySink(lateKafka, l.clickhouse.Native)
	contenders := []contender{
		{"Loopback, 8 partitions", standard, windowedEngine, near},
		{"The broker's replies 100 ms late", standard, windowedEngine, farBroker},
		{"ClickHouse's replies 250 ms late", standard, windowedEngine, l.steadySink(l.kafka.Address, lateClickHouse)},
		{"Loopback, one hot partition of 64", hot, windowedEngine, near},
		{"The broker's replies 100 ms late, one hot partition", hot, windowedEngine, farBroker},
	}
	rounds := min(l.rounds, 3)
	results, err := l.measure(ctx, rounds, contenders...)
	if err != nil {
		return err
	}

	fmt.Printf("\nexactly_once; medians of %d runs of %d. The rate leaves out the first fifth.\n\n", rounds, messages)
	fmt.Println("| Run | Messages/s | Of the loopback rate | Its CPU | Peak MiB |\n|---|--:|--:|--:|--:|")
	loopback := map[string]float64{standard.topic: results[0].rate, hot.topic: results[3].rate}
	for i, u := range results {
		c := contenders[i]
		fmt.Printf("| %s | %.0fk | %.2f | %.2f | %.0f |\n", c.name, u.rate/1000, u.rate/loopback[c.topic], u.cpu/float64(messages)*1e6, u.peakMiB)
	}
	return nil
}

// refusedFarAway times a batch of 64 partitions with one refused row, from its first insert to its confirmation.
func (l *lab) refusedFarAway(ctx context.Context, lateKafka string) error {
	w := workload{topic: "one_refused", partitions: 64, messages: 3000, runLength: 1, message: func(id int) []byte {
		return fmt.Appendf(nil, `{"id":%d}`, id)
	}}
	l.runs++
	err := errors.Join(l.fill(ctx, w), l.recreate(ctx, "(id UInt32, CONSTRAINT c CHECK id != 1500) ENGINE = MergeTree ORDER BY id"))
	if err != nil {
		return err
	}

	var firstInsert atomic.Pointer[time.Time]
	l.relay.OnInsert(func(in testserver.Insert) testserver.Verdict {
		if strings.Contains(in.Statement, "`logs`") {
			firstInsert.CompareAndSwap(nil, new(time.Now()))
		}
		return testserver.Pass
	})
	defer l.relay.OnInsert(nil)

	distant := *l
	distant.kafka = &testserver.Kafka{Address: lateKafka}
	sink, err := distant.startSink(w, sinkSetup{relayed: true})
	if err != nil {
		return err
	}
	_, err = await(ctx, sink.Process, w.messages-1, confirmed(sink))
	if err == nil {
		fmt.Printf("\nOne refused row among %d on %d partitions of that broker: all confirmed %.1f s after the first insert.\n",
			w.messages, w.partitions, time.Since(*firstInsert.Load()).Seconds())
	}
	return errors.Join(err, new(usage).finish(sink.Process))
}

// growTopic adds empty partitions.
func (l *lab) growTopic(ctx context.Context, topic string, partitions int) error {
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(l.kafka.Address))
	if err != nil {
		return err
	}
	defer admin.Close()
	grown, err := admin.UpdatePartitions(ctx, partitions, topic)
	return errors.Join(err, grown.Error())
}

// steadySink runs sink against two addresses. Its rate leaves out the start, whose round trips
// would weigh on a short run and not on a long one.
func (l *lab) steadySink(broker, clickhouse string) func(context.Context, workload) (usage, error) {
	return func(ctx context.Context, w workload) (u usage, err error) {
		distant := *l
		distant.kafka = &testserver.Kafka{Address: broker}
		distant.clickhouse = &testserver.ClickHouse{Native: clickhouse}
		sink, err := distant.startSink(w, sinkSetup{mapping: "delivery: exactly_once"})
		if err != nil {
			return u, err
		}

		var first int
		var firstSeen time.Time
		_, err = await(ctx, sink.Process, w.messages, func(ctx context.Context) (int, error) {
			done, err := confirmed(sink)(ctx)
			switch {
			case first == 0 && done >= w.messages/5:
				first = done
				firstSeen = time.Now()
			case first > 0 && u.rate == 0 && done >= w.messages/10*9:
				u.rate = float64(done-first) / time.Since(firstSeen).Seconds()
			}
			return done, err
		})
		return u, errors.Join(err, u.finish(sink.Process))
	}
}
