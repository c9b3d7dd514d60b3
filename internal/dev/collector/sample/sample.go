// Package sample makes OTLP messages from seeds, with the Collector's own data model and encoders.
package sample

import (
	"fmt"

	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

// The signals and formats, named as in a mapping.
const (
	Logs    = "logs"
	Traces  = "traces"
	Metrics = "metrics"

	Proto = "otlp_proto"
	JSON  = "otlp_json"
)

// Data is the content of one message. Only the member that Signal names is set.
type Data struct {
	Signal  string
	Logs    plog.Logs
	Traces  ptrace.Traces
	Metrics pmetric.Metrics
}

// Decode reads a message as the Collector's Kafka receiver does.
func Decode(signal, format string, message []byte) (Data, error) {
	data := Data{Signal: signal}

	var err error
	switch [2]string{signal, format} {
	case [2]string{Logs, Proto}:
		data.Logs, err = new(plog.ProtoUnmarshaler).UnmarshalLogs(message)
	case [2]string{Logs, JSON}:
		data.Logs, err = new(plog.JSONUnmarshaler).UnmarshalLogs(message)
	case [2]string{Traces, Proto}:
		data.Traces, err = new(ptrace.ProtoUnmarshaler).UnmarshalTraces(message)
	case [2]string{Traces, JSON}:
		data.Traces, err = new(ptrace.JSONUnmarshaler).UnmarshalTraces(message)
	case [2]string{Metrics, Proto}:
		data.Metrics, err = new(pmetric.ProtoUnmarshaler).UnmarshalMetrics(message)
	case [2]string{Metrics, JSON}:
		data.Metrics, err = new(pmetric.JSONUnmarshaler).UnmarshalMetrics(message)
	default:
		err = fmt.Errorf("there is no signal %q in the format %q", signal, format)
	}
	return data, err
}

// Encode writes a message as the Collector's Kafka exporter does.
func (d Data) Encode(format string) ([]byte, error) {
	switch [2]string{d.Signal, format} {
	case [2]string{Logs, Proto}:
		return new(plog.ProtoMarshaler).MarshalLogs(d.Logs)
	case [2]string{Logs, JSON}:
		return new(plog.JSONMarshaler).MarshalLogs(d.Logs)
	case [2]string{Traces, Proto}:
		return new(ptrace.ProtoMarshaler).MarshalTraces(d.Traces)
	case [2]string{Traces, JSON}:
		return new(ptrace.JSONMarshaler).MarshalTraces(d.Traces)
	case [2]string{Metrics, Proto}:
		return new(pmetric.ProtoMarshaler).MarshalMetrics(d.Metrics)
	case [2]string{Metrics, JSON}:
		return new(pmetric.JSONMarshaler).MarshalMetrics(d.Metrics)
	}
	return nil, fmt.Errorf("there is no signal %q in the format %q", d.Signal, format)
}
