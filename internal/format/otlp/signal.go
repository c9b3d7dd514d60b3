// Package otlp reads OpenTelemetry's logs, traces and metrics, in both encodings of its protocol.
// It gives the records the fields and values that the Collector's ClickHouse exporter stores, and
// it knows the tables for those.
//
// JSON is first turned into Protobuf, so that one reader makes the rows of both.
package otlp

import (
	"slices"

	"chsink/internal/datum"
	"chsink/internal/decode"
)

// Signal is one kind of telemetry. It is immutable.
type Signal struct {
	// Name is the value of the signal key.
	Name string
	// Outline has the fields of its resources, scopes and records.
	Outline *decode.Outline
	// Tables are those that one message can fill.
	Tables []Table

	// root is the type of a whole message.
	root *message
	// readRecord reads one entry of a scope.
	readRecord func(*Reader, *frame) error
}

// SignalNames lists the values of the signal key.
func SignalNames() []string { return []string{"logs", "traces", "metrics"} }

// SignalNamed returns nil for a name that is not among SignalNames.
func SignalNamed(name string) *Signal {
	p := newProtocol()
	switch name {
	case "logs":
		return &Signal{
			Name: name, Outline: outline(logFields()), Tables: logTables(),
			root: p.rootOf("Logs", "logRecords", p.logRecord), readRecord: (*Reader).logRecord,
		}
	case "traces":
		return &Signal{
			Name: name, Outline: outline(spanFields()), Tables: spanTables(),
			root: p.rootOf("Spans", "spans", p.span), readRecord: (*Reader).span,
		}
	case "metrics":
		return &Signal{
			Name: name, Outline: outline(metricFields(), pointFields()), Tables: metricTables(),
			root: p.rootOf("Metrics", "metrics", p.metric), readRecord: (*Reader).metric,
		}
	}
	return nil
}

// Recognise returns the signal of which a message has records, or nil. The message is JSON or Protobuf, as isJSON says.
func Recognise(message []byte, isJSON bool) *Signal {
	return recogniseAmong(allSignals(), message, isJSON)
}

func allSignals() (all []*Signal) {
	for _, name := range SignalNames() {
		all = append(all, SignalNamed(name))
	}
	return all
}

func recogniseAmong(signals []*Signal, message []byte, isJSON bool) *Signal {
	tree := &datum.Tree{}
	for _, signal := range signals {
		reader := NewReader(signal, isJSON, tree, decode.NewOutlineSplitter(tree, signal.Outline, nil))
		err := reader.read(message, func(int, *decode.Scope) error { return nil })
		if err == nil && reader.records > 0 {
			return signal
		}
	}
	return nil
}

// outline puts the fields of a resource and a scope before those of the inner levels.
func outline(inner ...[]field) *decode.Outline {
	o := &decode.Outline{
		Maps: namesOf(resourceAttributes, scopeAttributes, logAttributes, spanAttributes, attributes, filteredAttributes),
		Arrays: map[string][]string{
			events.name():           namesOf(eventFields()...),
			links.name():            namesOf(linkFields()...),
			exemplars.name():        namesOf(exemplarFields()...),
			valueAtQuantiles.name(): namesOf(quantile, value),
		},
		Labels:      map[string][]string{spanKind.name(): spanKinds(), statusCode.name(): statusCodes(), metricType.name(): metricTypes()},
		Hexadecimal: namesOf(traceID, spanID, parentSpanID),
	}
	for _, level := range slices.Concat([][]field{resourceFields(), scopeFields()}, inner) {
		o.Levels = append(o.Levels, namesOf(level...))
	}
	return o
}
