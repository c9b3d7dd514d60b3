package sample

import (
	"encoding/hex"
	"math"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

// pdata cannot build a map with equal keys, and leaves out an id that is all zeros. So these marks
// stand in for both, and are overwritten in the encoded message by bytes of the same length.
const (
	firstTwin, secondTwin = "twin_1", "twin_2"
	secondServiceName     = "service.nam2"
	zeroTraceID           = "zero trace id..."
	zeroSpanID            = "zerospan"
)

// nasty makes the values that a decoder is most likely to get wrong.
type nasty struct {
	dice
	format      string
	jsonColumns bool
}

// Nasty makes a small message of odd values. It avoids those for which sink is documented to
// differ from the exporter, and those for which the exporter drops a whole batch. With
// jsonColumns, the latter include a NaN, an infinity, and a double that is written as a very long integer.
func Nasty(signal, format string, seed uint64, jsonColumns bool) ([]byte, error) {
	n := nasty{dice: newDice(seed), format: format, jsonColumns: jsonColumns}

	data := Data{Signal: signal}
	switch signal {
	case Logs:
		data.Logs = n.logs()
	case Traces:
		data.Traces = n.traces()
	case Metrics:
		data.Metrics = n.metrics()
	}

	message, err := data.Encode(format)
	if err != nil {
		return nil, err
	}
	return overwriteMarks(message), nil
}

func overwriteMarks(message []byte) []byte {
	pairs := []string{secondTwin, firstTwin, secondServiceName, "service.name"}
	for _, id := range []string{zeroTraceID, zeroSpanID} {
		pairs = append(pairs, id, strings.Repeat("\x00", len(id)))
		pairs = append(pairs, hex.EncodeToString([]byte(id)), strings.Repeat("00", len(id)))
	}
	return []byte(strings.NewReplacer(pairs...).Replace(string(message)))
}

// some is the length of a list that is now and then empty.
func (n nasty) some() int { return pick(n.dice, 0, 1, 1, 2, 2, 3) }

func (n nasty) logs() plog.Logs {
	logs := plog.NewLogs()
	for range 1 + n.IntN(3) {
		resource := logs.ResourceLogs().AppendEmpty()
		n.resource(resource.Resource())
		resource.SetSchemaUrl(n.text())

		for range n.some() {
			scope := resource.ScopeLogs().AppendEmpty()
			n.scope(scope.Scope())
			scope.SetSchemaUrl(n.text())

			for range n.some() {
				n.logRecord(scope.LogRecords().AppendEmpty())
			}
		}
	}
	return logs
}

func (n nasty) logRecord(record plog.LogRecord) {
	if n.oneIn(15) {
		return
	}
	record.SetTimestamp(n.wideTime())
	record.SetObservedTimestamp(n.wideTime())
	record.SetTraceID(n.traceID())
	record.SetSpanID(n.spanID())
	record.SetFlags(plog.LogRecordFlags(n.flags()))
	record.SetSeverityNumber(plog.SeverityNumber(n.enum(24)))
	record.SetSeverityText(n.text())
	record.SetEventName(n.text())
	record.SetDroppedAttributesCount(n.flags())
	n.value(record.Body(), 0)
	n.attributes(record.Attributes())
}

func (n nasty) traces() ptrace.Traces {
	traces := ptrace.NewTraces()
	for range 1 + n.IntN(3) {
		resource := traces.ResourceSpans().AppendEmpty()
		n.resource(resource.Resource())
		resource.SetSchemaUrl(n.text())

		for range n.some() {
			scope := resource.ScopeSpans().AppendEmpty()
			n.scope(scope.Scope())
			scope.SetSchemaUrl(n.text())

			for range n.some() {
				n.span(scope.Spans().AppendEmpty())
			}
		}
	}
	return traces
}

func (n nasty) span(span ptrace.Span) {
	if n.oneIn(15) {
		return
	}
	start := n.time()
	duration := pick(n.dice, 0, 1, 86_400e9, math.MaxInt64-start, pcommon.Timestamp(n.Uint64N(1e9)))
	span.SetStartTimestamp(start)
	span.SetEndTimestamp(start + duration)

	span.SetTraceID(n.traceID())
	span.SetSpanID(n.spanID())
	span.SetParentSpanID(n.spanID())
	span.TraceState().FromRaw(n.text())
	span.SetName(n.text())
	span.SetKind(ptrace.SpanKind(n.enum(5)))
	span.SetFlags(n.flags())
	span.SetDroppedAttributesCount(n.flags())
	span.SetDroppedEventsCount(n.flags())
	span.SetDroppedLinksCount(n.flags())
	span.Status().SetCode(ptrace.StatusCode(n.enum(2)))
	span.Status().SetMessage(n.text())
	n.attributes(span.Attributes())

	for range n.IntN(3) {
		event := span.Events().AppendEmpty()
		event.SetTimestamp(n.wideTime())
		event.SetName(n.text())
		event.SetDroppedAttributesCount(n.flags())
		n.attributes(event.Attributes())
	}

	for range n.IntN(3) {
		link := span.Links().AppendEmpty()
		link.SetTraceID(n.traceID())
		link.SetSpanID(n.spanID())
		link.TraceState().FromRaw(n.text())
		link.SetFlags(n.flags())
		link.SetDroppedAttributesCount(n.flags())
		n.attributes(link.Attributes())
	}
}

func (n nasty) metrics() pmetric.Metrics {
	metrics := pmetric.NewMetrics()
	for range 1 + n.IntN(3) {
		resource := metrics.ResourceMetrics().AppendEmpty()
		n.resource(resource.Resource())
		resource.SetSchemaUrl(n.text())

		for range n.some() {
			scope := resource.ScopeMetrics().AppendEmpty()
			n.scope(scope.Scope())
			scope.SetSchemaUrl(n.text())

			for range n.some() {
				n.metric(scope.Metrics().AppendEmpty())
			}
		}
	}
	return metrics
}

func (n nasty) metric(metric pmetric.Metric) {
	metric.SetName(n.text())
	metric.SetDescription(n.text())
	metric.SetUnit(n.text())
	n.entries(metric.Metadata(), n.IntN(2), 0)

	temporality := pmetric.AggregationTemporality(n.enum(2))
	points := n.some()
	switch n.IntN(5) {
	case 0:
		gauge := metric.SetEmptyGauge()
		for range points {
			n.numberPoint(gauge.DataPoints().AppendEmpty())
		}
	case 1:
		sum := metric.SetEmptySum()
		sum.SetAggregationTemporality(temporality)
		sum.SetIsMonotonic(n.oneIn(2))
		for range points {
			n.numberPoint(sum.DataPoints().AppendEmpty())
		}
	case 2:
		histogram := metric.SetEmptyHistogram()
		histogram.SetAggregationTemporality(temporality)
		for range points {
			n.histogramPoint(histogram.DataPoints().AppendEmpty())
		}
	case 3:
		histogram := metric.SetEmptyExponentialHistogram()
		histogram.SetAggregationTemporality(temporality)
		for range points {
			n.exponentialPoint(histogram.DataPoints().AppendEmpty())
		}
	case 4:
		summary := metric.SetEmptySummary()
		for range points {
			n.summaryPoint(summary.DataPoints().AppendEmpty())
		}
	}
}

// dataPoint is what the four kinds of points share.
type dataPoint interface {
	Attributes() pcommon.Map
	SetStartTimestamp(pcommon.Timestamp)
	SetTimestamp(pcommon.Timestamp)
	SetFlags(pmetric.DataPointFlags)
}

func (n nasty) point(point dataPoint) {
	n.attributes(point.Attributes())
	point.SetStartTimestamp(n.time())
	point.SetTimestamp(n.time())
	point.SetFlags(pmetric.DataPointFlags(n.flags()))
}

// number sets an integer, a double or neither.
func (n nasty) number(setInteger func(int64), setDouble func(float64)) {
	switch n.IntN(5) {
	case 0, 1:
		setInteger(n.integer())
	case 2, 3:
		setDouble(n.double())
	}
}

// optional sets some of the doubles.
func (n nasty) optional(setters ...func(float64)) {
	for _, set := range setters {
		if !n.oneIn(3) {
			set(n.double())
		}
	}
}

func (n nasty) counts(counts pcommon.UInt64Slice) {
	for range n.IntN(5) {
		counts.Append(n.count())
	}
}

func (n nasty) exemplars(exemplars pmetric.ExemplarSlice) {
	for range n.IntN(3) {
		exemplar := exemplars.AppendEmpty()
		exemplar.SetTimestamp(n.time())
		exemplar.SetTraceID(n.traceID())
		exemplar.SetSpanID(n.spanID())
		n.number(exemplar.SetIntValue, exemplar.SetDoubleValue)
		n.attributes(exemplar.FilteredAttributes())
	}
}

func (n nasty) numberPoint(point pmetric.NumberDataPoint) {
	n.point(point)
	n.number(point.SetIntValue, point.SetDoubleValue)
	n.exemplars(point.Exemplars())
}

func (n nasty) histogramPoint(point pmetric.HistogramDataPoint) {
	n.point(point)
	point.SetCount(n.count())
	n.optional(point.SetSum, point.SetMin, point.SetMax)
	n.exemplars(point.Exemplars())

	n.counts(point.BucketCounts())
	for range n.IntN(5) {
		point.ExplicitBounds().Append(n.double())
	}
}

func (n nasty) exponentialPoint(point pmetric.ExponentialHistogramDataPoint) {
	n.point(point)
	point.SetCount(n.count())
	point.SetZeroCount(n.count())
	point.SetScale(n.smallInteger())
	n.optional(point.SetSum, point.SetMin, point.SetMax, point.SetZeroThreshold)
	n.exemplars(point.Exemplars())

	for _, buckets := range []pmetric.ExponentialHistogramDataPointBuckets{point.Positive(), point.Negative()} {
		buckets.SetOffset(n.smallInteger())
		n.counts(buckets.BucketCounts())
	}
}

func (n nasty) summaryPoint(point pmetric.SummaryDataPoint) {
	n.point(point)
	point.SetCount(n.count())
	n.optional(point.SetSum)

	for range n.IntN(4) {
		quantile := point.QuantileValues().AppendEmpty()
		n.optional(quantile.SetQuantile, quantile.SetValue)
	}
}
