package otlp

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"

	"chsink/internal/datum"
)

// This file has the fields of metrics and their points. The numbers are those of protocol.go.

// The indexes of the metrics' tables.
const (
	gaugeTable = iota
	sumTable
	histogramTable
	exponentialTable
	summaryTable
)

// The members of a metric that each hold the points of one type.
const (
	gaugeData       = 5
	sumData         = 7
	histogramData   = 9
	exponentialData = 10
	summaryData     = 11
)

// metricKind is one type of metric.
type metricKind struct {
	table     int
	readPoint func(*Reader, *frame) error
}

func kindOf(data int) metricKind {
	switch data {
	case gaugeData:
		return metricKind{gaugeTable, (*Reader).numberPoint}
	case sumData:
		return metricKind{sumTable, (*Reader).numberPoint}
	case histogramData:
		return metricKind{histogramTable, (*Reader).histogramPoint}
	case exponentialData:
		return metricKind{exponentialTable, (*Reader).exponentialPoint}
	}
	return metricKind{summaryTable, (*Reader).summaryPoint}
}

func (r *Reader) metric(f *frame) error {
	data := f.chosen(gaugeData, sumData, histogramData, exponentialData, summaryData)
	if data == 0 && f.unknownField != 0 {
		return fmt.Errorf("the metric is of no known type, and has the unknown field %d", f.unknownField)
	}
	if data == 0 {
		return nil // it has no points
	}
	kind := kindOf(data)

	object := r.openLevel()
	r.text(metricName, f.span(1))
	r.text(metricDescription, f.span(2))
	r.text(metricUnit, f.span(3))
	r.label(metricType, uint64(kind.table), metricTypes())

	return f.within(data, f.span(data), func(own *frame) error {
		const points, temporality, monotonic = 1, 2, 3
		r.noteUnknown(own)
		if own.typ.members[temporality].encoding != unknown {
			r.signed(aggregationTemporality, int64(int32(own.number(temporality))))
		}
		if data == sumData {
			r.flag(isMonotonic, own.number(monotonic) != 0)
		}
		r.enter(recordLevel, object)

		return r.eachChild(own, points, func(point *frame) error { return r.point(kind, point) })
	})
}

func (r *Reader) point(kind metricKind, f *frame) error {
	object := r.openLevel()
	r.time(startTimeUnix, f.number(2))
	r.time(timeUnix, f.number(3))
	if err := kind.readPoint(r, f); err != nil {
		return err
	}
	return r.give(pointLevel, object, kind.table)
}

func (r *Reader) numberPoint(f *frame) error {
	r.doubleOrInteger(f, 4, 6)
	r.unsigned(flags, uint64(uint32(f.number(8))))
	return cmp.Or(r.attributes(attributes, f, 7), r.objects(exemplars, f, 5, r.exemplar))
}

// distribution adds what the points of both histograms have under the same numbers.
func (r *Reader) distribution(f *frame) {
	r.unsigned(count, f.number(4))
	r.optionalDouble(sum, f, 5)
	r.unsigned(flags, uint64(uint32(f.number(10))))
}

func (r *Reader) histogramPoint(f *frame) error {
	r.distribution(f)
	r.optionalDouble(minimum, f, 11)
	r.optionalDouble(maximum, f, 12)
	return cmp.Or(
		r.numbers(bucketCounts, f, 6, datum.Uint),
		r.numbers(explicitBounds, f, 7, datum.Float64),
		r.attributes(attributes, f, 9),
		r.objects(exemplars, f, 8, r.exemplar),
	)
}

func (r *Reader) exponentialPoint(f *frame) error {
	r.distribution(f)
	r.signed(scale, zigZag32(f.number(6)))
	r.unsigned(zeroCount, f.number(7))
	r.optionalDouble(minimum, f, 12)
	r.optionalDouble(maximum, f, 13)
	r.double(zeroThreshold, f.number(14))
	return cmp.Or(
		r.buckets(positiveOffset, positiveBucketCounts, f, 8),
		r.buckets(negativeOffset, negativeBucketCounts, f, 9),
		r.attributes(attributes, f, 1),
		r.objects(exemplars, f, 11, r.exemplar),
	)
}

func (r *Reader) buckets(offset, counts field, point *frame, slot int) error {
	return point.within(slot, point.merged(slot), func(f *frame) error {
		r.signed(offset, zigZag32(f.number(1)))
		return r.numbers(counts, f, 2, datum.Uint)
	})
}

func zigZag32(word uint64) int64 { return protowire.DecodeZigZag(uint64(uint32(word))) }

func (r *Reader) summaryPoint(f *frame) error {
	r.unsigned(count, f.number(4))
	r.double(sum, f.number(5))
	r.unsigned(flags, uint64(uint32(f.number(8))))

	atQuantile := func(f *frame) error {
		r.double(quantile, f.number(1))
		r.double(value, f.number(2))
		return nil
	}
	return cmp.Or(r.attributes(attributes, f, 7), r.objects(valueAtQuantiles, f, 6, atQuantile))
}

func (r *Reader) exemplar(f *frame) error {
	r.time(timeUnix, f.number(2))
	r.doubleOrInteger(f, 3, 6)
	return cmp.Or(r.fullID(spanID, f, 4), r.fullID(traceID, f, 5), r.attributes(filteredAttributes, f, 7))
}

// doubleOrInteger adds the Value of a point or an exemplar.
func (r *Reader) doubleOrInteger(f *frame, double, integer int) {
	if f.chosen(double, integer) == integer {
		r.signed(value, int64(f.number(integer)))
	} else {
		r.optionalDouble(value, f, double)
	}
}
