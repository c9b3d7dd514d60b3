package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"sync/atomic"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"chsink/internal/dev/rocketclient"
	"chsink/internal/dev/testserver"
)

func (l *lab) rocketMQ(ctx context.Context) error {
	server, err := testserver.StartRocketMQ(ctx, filepath.Join(l.dir, "rocketmq"), testserver.RocketMQOptions{Flags: []string{"-XX:TieredStopAtLevel=4"}})
	if err != nil {
		return err
	}
	defer server.Close()
	w := workload{topic: "rocket", partitions: 8, messages: l.messages, sourceType: "rocketmq", address: server.NameServer}
	if err := fillRocketMQ(ctx, server, w); err != nil {
		return err
	}

	contenders := []contender{
		{"The official Go client, only consuming", w, "", l.floor},
		{"`sink`, also inserting, at_least_once", w, logsEngine, l.sink(sinkSetup{mapping: "delivery: at_least_once"})},
		{"`sink`, also inserting, exactly_once", w, windowedEngine, l.sink(sinkSetup{mapping: "delivery: exactly_once"})},
	}
	results, err := l.measure(ctx, l.rounds, contenders...)
	if err != nil {
		return err
	}

	fmt.Printf("\nRocketMQ; medians of %d runs of %d.\n\n", l.rounds, l.messages)
	fmt.Println("| Contender | Messages/s | CPU seconds for a million | Peak MiB |\n|---|--:|--:|--:|")
	for i, u := range results {
		fmt.Printf("| %s | %.0fk | %.2f | %.0f |\n", contenders[i].name, u.rate/1000, u.cpu/float64(l.messages)*1e6, u.peakMiB)
	}
	fmt.Printf("\nexactly_once has %.2f times the throughput of at_least_once.\n", results[2].rate/results[1].rate)
	return nil
}

func fillRocketMQ(ctx context.Context, server *testserver.RocketMQ, w workload) error {
	const run = 1000
	if err := server.CreateTopic(ctx, w.topic, w.partitions); err != nil {
		return err
	}
	producer, err := rocketclient.NewProducer(server.NameServer)
	if err != nil {
		return err
	}
	defer producer.Close()
	for first := 0; first < w.messages && err == nil; first += run {
		var messages []*primitive.Message
		for id := first; id < min(first+run, w.messages); id++ {
			messages = append(messages, primitive.NewMessage(w.topic, w.shape.Message(id)))
		}
		err = producer.Send(ctx, primitive.MessageQueue{Topic: w.topic, BrokerName: server.Name, QueueId: first / run % w.partitions}, messages...)
	}
	return err
}

// runRocketFloor takes a name server, a group, a topic and a number of messages.
func runRocketFloor(ctx context.Context, args []string) error {
	total, err := strconv.ParseInt(args[3], 10, 64)
	if err != nil {
		return err
	}
	var seen atomic.Int64
	err = rocketclient.Consume(args[0], args[1], args[2], func(messages int) {
		if now := seen.Add(int64(messages)); now >= total && now-int64(messages) < total {
			fmt.Println(floorDone)
		}
	})
	if err == nil {
		<-ctx.Done()
	}
	return err
}
