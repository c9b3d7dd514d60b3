package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"chsink/internal/dev/testserver"
)

func (l *lab) nats(ctx context.Context) error {
	server, err := testserver.StartNATS(ctx, filepath.Join(l.dir, "nats"), testserver.NATSOptions{})
	if err != nil {
		return err
	}
	defer server.Kill()
	w := workload{topic: "jet", partitions: 4, messages: l.messages, sourceType: "nats", address: server.Address}
	if err := fillNATS(ctx, w); err != nil {
		return err
	}

	const filters = ", subjects: [jet.0, jet.1, jet.2, jet.3]"
	contenders := []contender{
		{"nats.go's ordered consumer, only reading", w, "", l.floor},
		{"`sink`, also inserting, at_least_once", w, logsEngine, l.sink(sinkSetup{mapping: "delivery: at_least_once"})},
		{"`sink`, also inserting, exactly_once", w, windowedEngine, l.sink(sinkSetup{mapping: "delivery: exactly_once"})},
		{"`sink`, four filters, at_least_once", w, logsEngine, l.sink(sinkSetup{mapping: "delivery: at_least_once" + filters})},
		{"`sink`, four filters, exactly_once", w, windowedEngine, l.sink(sinkSetup{mapping: "delivery: exactly_once" + filters})},
	}
	for i, c := range contenders {
		contenders[i].run = withBrokerCPU(server.Process, c.run)
	}
	results, err := l.measure(ctx, l.rounds, contenders...)
	if err != nil {
		return err
	}

	millions := float64(l.messages) / 1e6
	fmt.Printf("\nNATS; medians of %d runs of %d. CPU is in seconds for a million messages.\n\n", l.rounds, l.messages)
	fmt.Println("| Contender | Messages/s | Its CPU | NATS's CPU | ClickHouse's CPU | Peak MiB |\n|---|--:|--:|--:|--:|--:|")
	for i, u := range results {
		fmt.Printf("| %s | %.0fk | %.2f | %.2f | %s | %.0f |\n", contenders[i].name, u.rate/1000, u.cpu/millions, u.brokerCPU/millions,
			cell("%.2f", u.serverCPU/millions, contenders[i].engine != ""), u.peakMiB)
	}

	fmt.Println()
	printNATSRatios("Without subjects", results[0], results[1], results[2])
	printNATSRatios("With four filters", results[0], results[3], results[4])
	return nil
}

func printNATSRatios(setup string, floor, atLeastOnce, exactlyOnce usage) {
	fmt.Printf("%s, exactly_once has %.2f times the throughput of at_least_once. Against the ordered consumer, at_least_once has %.2f times and exactly_once %.2f.\n",
		setup, exactlyOnce.rate/atLeastOnce.rate, atLeastOnce.rate/floor.rate, exactlyOnce.rate/floor.rate)
}

// withBrokerCPU has a run also note what the broker's process uses meanwhile.
func withBrokerCPU(broker *testserver.Process, run func(context.Context, workload) (usage, error)) func(context.Context, workload) (usage, error) {
	return func(ctx context.Context, w workload) (usage, error) {
		before, err1 := cpuOf(broker)
		u, err2 := run(ctx, w)
		after, err3 := cpuOf(broker)
		u.brokerCPU = after - before
		return u, errors.Join(err1, err2, err3)
	}
}

// fillNATS creates a stream in files, with a subject for each partition. The subjects take turns
// message by message, as those of independent publishers do.
func fillNATS(ctx context.Context, w workload) error {
	conn, err := nats.Connect(w.address)
	if err != nil {
		return err
	}
	defer conn.Close()
	api, err := jetstream.New(conn, jetstream.WithPublishAsyncTimeout(time.Minute))
	if err != nil {
		return err
	}
	stream, err := api.CreateStream(ctx, jetstream.StreamConfig{Name: w.topic, Subjects: []string{w.topic + ".*"}, Storage: jetstream.FileStorage})
	if err != nil {
		return err
	}

	for id := range w.messages {
		subject := fmt.Sprint(w.topic, ".", id%w.partitions)
		_, err := api.PublishAsync(subject, w.shape.Message(id), jetstream.WithStallWait(time.Minute))
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
	}
	<-api.PublishAsyncComplete() // each message is acknowledged or times out

	info, err := stream.Info(ctx)
	if err == nil && info.State.Msgs != uint64(w.messages) {
		return fmt.Errorf("stream %s has taken %d of %d messages", w.topic, info.State.Msgs, w.messages)
	}
	return err
}

// runNATSFloor takes a server, a group that it does not need, a stream and a number of messages.
func runNATSFloor(ctx context.Context, args []string) error {
	left, err := strconv.Atoi(args[3])
	if err != nil {
		return err
	}
	conn, err := nats.Connect(args[0])
	if err != nil {
		return err
	}
	defer conn.Close()
	api, err := jetstream.New(conn)
	if err != nil {
		return err
	}

	consumer, err := api.OrderedConsumer(ctx, args[2], jetstream.OrderedConsumerConfig{})
	if err != nil {
		return err
	}
	consuming, err := consumer.Consume(func(jetstream.Msg) {
		left--
		if left == 0 {
			fmt.Println(floorDone)
		}
	})
	if err != nil {
		return err
	}
	defer consuming.Stop()
	<-ctx.Done()
	return nil
}
