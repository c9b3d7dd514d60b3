package fuzz_test

import (
	"encoding/hex"
	"fmt"
	"maps"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"chsink/internal/dev/collector/sample"
)

// row has the literals of a row's values, by column.
type row = map[string]string

// model computes the rows that sink must make of what pdata has read. It follows the exporter's
// rules and sink's documented exceptions, and is held to the real exporter only through sink,
// which internal/e2e compares with that.
type model struct {
	// rows are by the suffix of their table's name.
	rows map[string][]row
	// hasFarTime says that some time does not fit its column.
	hasFarTime bool
	// hasTypelessMetric says that some metric is of none of the five types.
	hasTypelessMetric bool
}

func newModel(data sample.Data) *model {
	m := &model{rows: map[string][]row{}}
	switch data.Signal {
	case sample.Logs:
		m.logs(data.Logs)
	case sample.Traces:
		m.traces(data.Traces)
	case sample.Metrics:
		m.metrics(data.Metrics)
	}
	return m
}

// add makes one row of several groups of columns.
func (m *model) add(suffix string, groups ...row) {
	whole := row{}
	for _, group := range groups {
		maps.Copy(whole, group)
	}
	m.rows[suffix] = append(m.rows[suffix], whole)
}

func (m *model) origin(resource pcommon.Resource, scope pcommon.InstrumentationScope) row {
	service := ""
	value, found := resource.Attributes().Get("service.name")
	if found {
		service = valueText(value)
	}

	return row{
		"ServiceName":        quote(service),
		"ResourceAttributes": m.attributes(resource.Attributes()),
		"ScopeName":          quote(scope.Name()),
		"ScopeVersion":       quote(scope.Version()),
	}
}

// details has the columns of a resource and a scope that spans go without.
func (m *model) details(resourceURL, scopeURL string, scope pcommon.InstrumentationScope) row {
	return row{"ResourceSchemaUrl": quote(resourceURL), "ScopeSchemaUrl": quote(scopeURL), "ScopeAttributes": m.attributes(scope.Attributes())}
}

func (m *model) logs(logs plog.Logs) {
	for _, resource := range logs.ResourceLogs().All() {
		for _, scope := range resource.ScopeLogs().All() {
			origin := m.origin(resource.Resource(), scope.Scope())
			details := m.details(resource.SchemaUrl(), scope.SchemaUrl(), scope.Scope())

			for _, record := range scope.LogRecords().All() {
				m.add("", origin, details, m.logRecord(record))
			}
		}
	}
}

func (m *model) logRecord(record plog.LogRecord) row {
	at := record.Timestamp()
	if at == 0 {
		at = record.ObservedTimestamp()
	}

	return row{
		"Timestamp":      m.nanoseconds(at),
		"TraceId":        quote(record.TraceID().String()),
		"SpanId":         quote(record.SpanID().String()),
		"TraceFlags":     fmt.Sprint(uint8(record.Flags())),
		"SeverityText":   quote(record.SeverityText()),
		"SeverityNumber": fmt.Sprint(uint8(record.SeverityNumber())),
		"Body":           quote(valueText(record.Body())),
		"LogAttributes":  m.attributes(record.Attributes()),
		"EventName":      quote(record.EventName()),
	}
}

func (m *model) traces(traces ptrace.Traces) {
	for _, resource := range traces.ResourceSpans().All() {
		for _, scope := range resource.ScopeSpans().All() {
			origin := m.origin(resource.Resource(), scope.Scope())

			for _, span := range scope.Spans().All() {
				m.add("", origin, m.span(span))
			}
		}
	}
}

func (m *model) span(span ptrace.Span) row {
	var duration uint64
	if span.EndTimestamp() > span.StartTimestamp() {
		duration = uint64(span.EndTimestamp() - span.StartTimestamp())
	}
	events, links := span.Events().All(), span.Links().All()

	return row{
		"Timestamp":         m.nanoseconds(span.StartTimestamp()),
		"TraceId":           quote(span.TraceID().String()),
		"SpanId":            quote(span.SpanID().String()),
		"ParentSpanId":      quote(span.ParentSpanID().String()),
		"TraceState":        quote(span.TraceState().AsRaw()),
		"SpanName":          quote(span.Name()),
		"SpanKind":          quote(span.Kind().String()),
		"SpanAttributes":    m.attributes(span.Attributes()),
		"Duration":          fmt.Sprint(duration),
		"StatusCode":        quote(span.Status().Code().String()),
		"StatusMessage":     quote(span.Status().Message()),
		"Events.Timestamp":  list(events, func(e ptrace.SpanEvent) string { return m.nanoseconds(e.Timestamp()) }),
		"Events.Name":       list(events, func(e ptrace.SpanEvent) string { return quote(e.Name()) }),
		"Events.Attributes": list(events, func(e ptrace.SpanEvent) string { return m.attributes(e.Attributes()) }),
		"Links.TraceId":     list(links, func(l ptrace.SpanLink) string { return quote(l.TraceID().String()) }),
		"Links.SpanId":      list(links, func(l ptrace.SpanLink) string { return quote(l.SpanID().String()) }),
		"Links.TraceState":  list(links, func(l ptrace.SpanLink) string { return quote(l.TraceState().AsRaw()) }),
		"Links.Attributes":  list(links, func(l ptrace.SpanLink) string { return m.attributes(l.Attributes()) }),
	}
}

func (m *model) metrics(metrics pmetric.Metrics) {
	for _, resource := range metrics.ResourceMetrics().All() {
		for _, scope := range resource.ScopeMetrics().All() {
			shared := m.origin(resource.Resource(), scope.Scope())
			maps.Copy(shared, m.details(resource.SchemaUrl(), scope.SchemaUrl(), scope.Scope()))
			shared["ScopeDroppedAttrCount"] = fmt.Sprint(scope.Scope().DroppedAttributesCount())

			for _, metric := range scope.Metrics().All() {
				shared["MetricName"] = quote(metric.Name())
				shared["MetricDescription"] = quote(metric.Description())
				shared["MetricUnit"] = quote(metric.Unit())
				m.metric(shared, metric)
			}
		}
	}
}

// metric gives no row for a metric without a type. The exporter drops the whole batch for one.
func (m *model) metric(shared row, metric pmetric.Metric) {
	switch metric.Type() {
	case pmetric.MetricTypeEmpty:
		m.hasTypelessMetric = true
	case pmetric.MetricTypeGauge:
		for _, p := range metric.Gauge().DataPoints().All() {
			m.add("_gauge", shared, m.point(p), m.exemplars(p.Exemplars()), numberPoint(p))
		}
	case pmetric.MetricTypeSum:
		kind := temporality(metric.Sum().AggregationTemporality())
		kind["IsMonotonic"] = fmt.Sprint(metric.Sum().IsMonotonic())
		for _, p := range metric.Sum().DataPoints().All() {
			m.add("_sum", shared, kind, m.point(p), m.exemplars(p.Exemplars()), numberPoint(p))
		}
	case pmetric.MetricTypeHistogram:
		kind := temporality(metric.Histogram().AggregationTemporality())
		for _, p := range metric.Histogram().DataPoints().All() {
			m.add("_histogram", shared, kind, m.point(p), m.exemplars(p.Exemplars()), histogramPoint(p))
		}
	case pmetric.MetricTypeExponentialHistogram:
		kind := temporality(metric.ExponentialHistogram().AggregationTemporality())
		for _, p := range metric.ExponentialHistogram().DataPoints().All() {
			m.add("_exponential_histogram", shared, kind, m.point(p), m.exemplars(p.Exemplars()), exponentialPoint(p))
		}
	case pmetric.MetricTypeSummary:
		for _, p := range metric.Summary().DataPoints().All() {
			m.add("_summary", shared, m.point(p), summaryPoint(p))
		}
	}
}

func temporality(t pmetric.AggregationTemporality) row {
	return row{"AggregationTemporality": fmt.Sprint(int32(t))}
}

// dataPoint is what the four kinds of points share.
type dataPoint interface {
	Attributes() pcommon.Map
	StartTimestamp() pcommon.Timestamp
	Timestamp() pcommon.Timestamp
	Flags() pmetric.DataPointFlags
}

func (m *model) point(p dataPoint) row {
	return row{
		"Attributes":    m.attributes(p.Attributes()),
		"StartTimeUnix": m.seconds(p.StartTimestamp()),
		"TimeUnix":      m.seconds(p.Timestamp()),
		"Flags":         fmt.Sprint(uint32(p.Flags())),
	}
}

func (m *model) exemplars(exemplars pmetric.ExemplarSlice) row {
	value := func(e pmetric.Exemplar) string {
		if e.ValueType() == pmetric.ExemplarValueTypeInt {
			return double(float64(e.IntValue()))
		}
		return double(e.DoubleValue())
	}
	traceID := func(e pmetric.Exemplar) string {
		id := e.TraceID()
		return quote(hex.EncodeToString(id[:]))
	}
	spanID := func(e pmetric.Exemplar) string {
		id := e.SpanID()
		return quote(hex.EncodeToString(id[:]))
	}

	all := exemplars.All()
	return row{
		"Exemplars.FilteredAttributes": list(all, func(e pmetric.Exemplar) string { return m.attributes(e.FilteredAttributes()) }),
		"Exemplars.TimeUnix":           list(all, func(e pmetric.Exemplar) string { return m.seconds(e.Timestamp()) }),
		"Exemplars.Value":              list(all, value),
		"Exemplars.TraceId":            list(all, traceID),
		"Exemplars.SpanId":             list(all, spanID),
	}
}

func numberPoint(p pmetric.NumberDataPoint) row {
	if p.ValueType() == pmetric.NumberDataPointValueTypeInt {
		return row{"Value": double(float64(p.IntValue()))}
	}
	return row{"Value": double(p.DoubleValue())}
}

func histogramPoint(p pmetric.HistogramDataPoint) row {
	return row{
		"Count":          count(p.Count()),
		"Sum":            double(p.Sum()),
		"Min":            double(p.Min()),
		"Max":            double(p.Max()),
		"BucketCounts":   list(p.BucketCounts().All(), count),
		"ExplicitBounds": list(p.ExplicitBounds().All(), double),
	}
}

func exponentialPoint(p pmetric.ExponentialHistogramDataPoint) row {
	return row{
		"Count":                count(p.Count()),
		"Sum":                  double(p.Sum()),
		"Min":                  double(p.Min()),
		"Max":                  double(p.Max()),
		"Scale":                fmt.Sprint(p.Scale()),
		"ZeroCount":            count(p.ZeroCount()),
		"PositiveOffset":       fmt.Sprint(p.Positive().Offset()),
		"PositiveBucketCounts": list(p.Positive().BucketCounts().All(), count),
		"NegativeOffset":       fmt.Sprint(p.Negative().Offset()),
		"NegativeBucketCounts": list(p.Negative().BucketCounts().All(), count),
	}
}

func summaryPoint(p pmetric.SummaryDataPoint) row {
	type pair = pmetric.SummaryDataPointValueAtQuantile
	pairs := p.QuantileValues().All()

	return row{
		"Count":                     count(p.Count()),
		"Sum":                       double(p.Sum()),
		"ValueAtQuantiles.Quantile": list(pairs, func(q pair) string { return double(q.Quantile()) }),
		"ValueAtQuantiles.Value":    list(pairs, func(q pair) string { return double(q.Value()) }),
	}
}
