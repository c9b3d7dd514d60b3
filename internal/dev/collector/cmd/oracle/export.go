package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/open-telemetry/opentelemetry-collector-contrib/exporter/clickhouseexporter"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/config/configoptional"
	"go.opentelemetry.io/collector/exporter"
	"go.opentelemetry.io/collector/exporter/exporterhelper"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/ptrace"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	tracenoop "go.opentelemetry.io/otel/trace/noop"
	"go.uber.org/zap"

	"chsink/internal/dev/collector/sample"
)

// host stands for a Collector without extensions.
type host struct{}

func (host) GetExtensions() map[component.ID]component.Component { return nil }

// export sends all the messages as one batch, since an insert costs far more than its rows.
// Without messages, it only creates the tables.
func export(ctx context.Context, o options) error {
	all := sample.Data{Logs: plog.NewLogs(), Traces: ptrace.NewTraces(), Metrics: pmetric.NewMetrics()}
	err := readEach(o.signal, o.format, func(data sample.Data) error {
		switch data.Signal {
		case sample.Logs:
			data.Logs.ResourceLogs().MoveAndAppendTo(all.Logs.ResourceLogs())
		case sample.Traces:
			data.Traces.ResourceSpans().MoveAndAppendTo(all.Traces.ResourceSpans())
		case sample.Metrics:
			data.Metrics.ResourceMetrics().MoveAndAppendTo(all.Metrics.ResourceMetrics())
		}
		return nil
	})
	if err != nil {
		return err
	}

	running, send, err := newExporter(ctx, o, all)
	if err != nil {
		return err
	}
	if err := running.Start(ctx, host{}); err != nil {
		return err
	}

	err = send()
	return errors.Join(err, running.Shutdown(ctx))
}

// newExporter makes the exporter of one signal, and a function that gives it the data. It has no
// queue, retries or asynchronous inserts, so the rows are stored when that function succeeds.
func newExporter(ctx context.Context, o options, data sample.Data) (component.Component, func() error, error) {
	factory := clickhouseexporter.NewFactory()
	config := factory.CreateDefaultConfig().(*clickhouseexporter.Config)
	config.Endpoint = "tcp://" + o.address
	config.Database = o.database
	config.JSON = o.jsonColumns
	config.AsyncInsert = false
	config.QueueSettings = configoptional.None[exporterhelper.QueueBatchConfig]()
	config.BackOffConfig.Enabled = false
	config.TimeoutSettings.Timeout = time.Minute
	if err := config.Validate(); err != nil {
		return nil, nil, err
	}

	settings := exporter.Settings{
		ID:        component.NewID(factory.Type()),
		BuildInfo: component.NewDefaultBuildInfo(),
		TelemetrySettings: component.TelemetrySettings{
			Logger:         zap.NewNop(),
			MeterProvider:  metricnoop.NewMeterProvider(),
			TracerProvider: tracenoop.NewTracerProvider(),
			Resource:       pcommon.NewResource(),
		},
	}

	switch o.signal {
	case sample.Logs:
		logs, err := factory.CreateLogs(ctx, settings, config)
		return logs, func() error { return logs.ConsumeLogs(ctx, data.Logs) }, err
	case sample.Traces:
		traces, err := factory.CreateTraces(ctx, settings, config)
		return traces, func() error { return traces.ConsumeTraces(ctx, data.Traces) }, err
	case sample.Metrics:
		metrics, err := factory.CreateMetrics(ctx, settings, config)
		return metrics, func() error { return metrics.ConsumeMetrics(ctx, data.Metrics) }, err
	}
	return nil, nil, fmt.Errorf("there is no signal %q", o.signal)
}
