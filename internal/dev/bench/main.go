// Command bench measures sink beside other ways to load the same messages, on
// Apache Kafka, RocketMQ, NATS and ClickHouse. It reads processes' use from /proc, so it needs Linux.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
)

type options struct {
	messages, rounds int
	only             string
	sinker           string
	cpuProfiles      string
}

func main() {
	var o options
	flag.IntVar(&o.messages, "messages", 2_000_000, "the messages in a run; the largest has ten times as many")
	flag.IntVar(&o.rounds, "rounds", 5, "the runs of which a median is taken")
	flag.StringVar(&o.only, "only", "cost,others,readings,otlp,formats,scale,instances,topics,memory,limits,sparse,audit,refused,view,far,latency,rocketmq,nats", "the sections to run; profile writes cmd/sink/default.pgo")
	flag.StringVar(&o.sinker, "sinker", "", "the path of a clickhouse_sinker binary to measure too")
	flag.StringVar(&o.cpuProfiles, "cpuprofiles", "", "a folder for CPU profiles of the first ten seconds of sink's runs, in sections such as cost, rocketmq and nats")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if flag.NArg() > 0 {
		err = runChild(ctx, flag.Args())
	} else {
		err = run(ctx, o)
	}
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (o options) wants(section string) bool {
	return slices.Contains(strings.Split(o.only, ","), section)
}

func run(ctx context.Context, o options) error {
	l := &lab{options: o, topics: map[string]bool{}, checksums: map[int]string{}}
	defer l.close()
	if err := l.open(ctx); err != nil {
		return err
	}
	for _, section := range []struct {
		wanted bool
		run    func(context.Context) error
	}{
		{o.wants("cost") || o.wants("others"), l.cost},
		{o.wants("readings"), l.batchedReadings},
		{o.wants("otlp"), l.otlp},
		{o.wants("formats"), l.formats},
		{o.wants("scale"), l.scale},
		{o.wants("instances"), l.instances},
		{o.wants("memory"), l.memory},
		{o.wants("limits"), l.limits},
		{o.wants("sparse"), l.sparse},
		{o.wants("audit"), l.audit},
		{o.wants("refused"), l.refused},
		{o.wants("view"), l.slowView},
		{o.wants("latency"), l.latency},
		{o.wants("far"), l.far},
		{o.wants("rocketmq"), l.rocketMQ},
		{o.wants("nats"), l.nats},
		{o.wants("topics"), l.manyTopics}, // late, as its topics slow the broker
		{o.wants("profile"), l.profile},
	} {
		if section.wanted {
			if err := section.run(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}
