package flow_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"chsink/internal/backoff"
	"chsink/internal/batch"
	"chsink/internal/deadletter"
	"chsink/internal/deliver"
	"chsink/internal/dev/simulation"
	"chsink/internal/dev/testenv"
	"chsink/internal/flow"
	"chsink/internal/schema"
	"chsink/internal/status"
	"chsink/internal/table"
	"chsink/internal/transcode"
	"chsink/source"
)

var errRefused = errors.New("the broker refuses it")

// unevenBroker stores no intent for the topic "failing", and takes a while over any other.
type unevenBroker struct {
	source.Source
	source.Rereader
}

func (unevenBroker) Record(_ context.Context, _ string, marks []source.Mark) error {
	if marks[0].Assignment.Partition.Topic == "failing" {
		return errRefused
	}
	time.Sleep(10 * time.Second)
	return nil
}

func (unevenBroker) Confirm(context.Context, []source.Mark) error { return nil }

type noObserver struct{}

func (noObserver) Inserted(int, time.Duration)  {}
func (noObserver) Rejected([]status.DeadLetter) {}

// startWorker runs an exact worker between that broker and the model of ClickHouse.
func startWorker(t *testing.T, model *simulation.ClickHouse) *flow.Worker {
	log := slog.New(slog.NewTextHandler(t.Output(), nil))
	name, servers := table.Name{Database: simulation.Database, Table: "t"}, model.Connect("native")
	model.CreateTable("t", simulation.TableOptions{Window: 1000})

	transcoder, err := transcode.New(transcode.Options{Format: "json", MaxMessageBytes: 1 << 20, Log: log})
	testenv.Check(t, err)
	letters, err := deadletter.NewTable(deadletter.Options{}, servers)
	testenv.Check(t, err)
	budget := flow.NewBudget(1 << 30)
	pool := flow.NewPool(1, budget)
	pool.Start()
	t.Cleanup(pool.Stop)

	worker := flow.NewWorker(flow.Options{
		Limits: batch.Limits{Rows: 100, Bytes: 1 << 20, Interval: time.Hour},
		Policy: deliver.Policy{Exact: true, Backoff: backoff.Policy{Min: time.Second, Max: time.Second}},
		Source: unevenBroker{}, Tables: schema.New(schema.Options{Exact: true}, transcoder.Into(name), servers, log),
		DeadLetters: deadletter.NewWriter(letters, name, nil),
		Pause:       &flow.Pause{}, Pool: pool, Budget: budget, Observer: noObserver{}, Log: log,
	})
	testenv.Check(t, worker.Prepare(t.Context()))
	worker.Start(t.Context())
	t.Cleanup(worker.Stop)
	return worker
}

func TestFlushWaitsForAHealthyLaneBesideAFailingOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		model := simulation.NewClickHouse(1, 1)
		worker := startWorker(t, model)

		var assignments []*source.Assignment
		for _, topic := range []string{"failing", "healthy"} {
			a := &source.Assignment{Partition: &source.Partition{Topic: topic, Name: "0"}}
			assignments = append(assignments, a)
			worker.Assigned(a)
			messages := []source.Message{{Partition: a.Partition, Value: []byte(`{"id":1}`)}}
			worker.Deliver(&source.Chunk{Assignment: a, End: 1, Messages: messages, Release: func() {}})
		}

		err := worker.Flush(t.Context(), assignments)
		if rows, _ := model.Rows("t"); len(rows) != 1 || !errors.Is(err, errRefused) {
			t.Errorf("the flush has ended with %d rows written, and with %v", len(rows), err)
		}
		worker.Revoked(assignments)
	})
}
