package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"runtime/pprof"
	"strconv"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/google/pprof/profile"
	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/pipeline"
	"chsink/source"
	"chsink/source/kafka"
)

const floorDone = "fetched them all"

// runChild is this program in the role of a contender, in a process of its own.
func runChild(ctx context.Context, args []string) error {
	if len(args) == 3 && args[0] == "profiled" {
		return runProfiled(ctx, args[1], args[2])
	}
	if len(args) != 5 {
		return fmt.Errorf("unexpected arguments %q", args)
	}
	switch args[0] {
	case "rocketmq":
		return runRocketFloor(ctx, args[1:])
	case "nats":
		return runNATSFloor(ctx, args[1:])
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(args[1]), kgo.ConsumerGroup(args[2]), kgo.ConsumeTopics(args[3]))
	if err != nil {
		return err
	}
	defer client.Close()
	if args[0] == "baseline" {
		return runBaseline(ctx, client, args[4])
	}
	left, err := strconv.Atoi(args[4])
	for left > 0 && ctx.Err() == nil {
		left -= client.PollFetches(ctx).NumRecords()
	}
	fmt.Println(floorDone)
	<-ctx.Done()
	return err
}

type logLine struct {
	ID        uint64     `json:"id"`
	Time      time.Time  `json:"ts"`
	RequestID string     `json:"request_id"`
	Host      string     `json:"host"`
	Service   string     `json:"service"`
	ClientIP  netip.Addr `json:"client_ip"`
	UserID    uint32     `json:"user_id"`
	Method    string     `json:"method"`
	Path      string     `json:"path"`
	Status    uint16     `json:"status"`
	Bytes     uint32     `json:"bytes"`
	Duration  float64    `json:"duration"`
	Country   string     `json:"country"`
	Referrer  string     `json:"referrer"`
	UserAgent string     `json:"user_agent"`
	Cached    bool       `json:"cached"`
	Tags      []string   `json:"tags"`
	Message   string     `json:"message"`
}

// runBaseline is the program that one would write in an afternoon.
func runBaseline(ctx context.Context, client *kgo.Client, address string) error {
	conn, err := clickhouse.Open(&clickhouse.Options{Addr: []string{address}, Settings: clickhouse.Settings{"async_insert": 0}})
	if err != nil {
		return err
	}
	defer conn.Close()
	for {
		records := client.PollRecords(ctx, 100_000).Records()
		if ctx.Err() != nil {
			return nil
		}
		if err := insertRecords(context.WithoutCancel(ctx), conn, records); err != nil {
			return err
		}
	}
}

func insertRecords(ctx context.Context, conn driver.Conn, records []*kgo.Record) error {
	batch, err := conn.PrepareBatch(ctx, "INSERT INTO logs")
	if err != nil {
		return err
	}
	defer batch.Close()
	for _, record := range records {
		var l logLine
		if err := json.Unmarshal(record.Value, &l); err != nil {
			return err
		}
		if err := batch.Append(l.ID, l.Time, l.RequestID, l.Host, l.Service, l.ClientIP, l.UserID, l.Method, l.Path, l.Status,
			l.Bytes, l.Duration, l.Country, l.Referrer, l.UserAgent, l.Cached, l.Tags, l.Message); err != nil {
			return err
		}
	}
	return batch.Send()
}

func runProfiled(ctx context.Context, configFile, profileFile string) error {
	var raw, out bytes.Buffer
	p, err := pipeline.New(configFile, pipeline.Options{Drivers: []source.Driver{kafka.Driver()}, OwnsProcess: true})
	if err = errors.Join(err, pprof.StartCPUProfile(&raw)); err != nil {
		return err
	}
	defer p.Close()
	runErr := p.Run(ctx)
	pprof.StopCPUProfile()
	parsed, err := profile.Parse(&raw)
	if err = errors.Join(runErr, err); err != nil {
		return err
	}
	for _, mapping := range parsed.Mapping {
		mapping.File = filepath.Base(mapping.File) // the file is committed, and must not name this machine's paths
	}
	return errors.Join(parsed.Write(&out), os.WriteFile(profileFile, out.Bytes(), 0o600))
}
