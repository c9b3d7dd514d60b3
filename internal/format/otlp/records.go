package otlp

import (
	"cmp"
)

// This file has the fields of log records and spans. The numbers are those of protocol.go.

func (r *Reader) logRecord(f *frame) error {
	const timeNumber, observedNumber = 1, 11
	object := r.openLevel()
	r.time(timestamp, cmp.Or(f.number(timeNumber), f.number(observedNumber)))
	r.time(observedTimestamp, f.number(observedNumber))
	r.unsigned(severityNumber, f.number(2)&0xFF)
	r.text(severityText, f.span(3))
	r.unsigned(traceFlags, f.number(8)&0xFF)
	r.text(eventName, f.span(12))

	err := cmp.Or(r.id(traceID, f, 9), r.id(spanID, f, 10), r.body(f, 5), r.attributes(logAttributes, f, 6))
	if err != nil {
		return err
	}
	return r.give(recordLevel, object, 0)
}

func (r *Reader) span(f *frame) error {
	const statusNumber = 15
	start, end := f.number(7), f.number(8)

	object := r.openLevel()
	r.time(timestamp, start)
	r.unsigned(duration, max(end, start)-start)
	r.text(traceState, f.span(3))
	r.text(spanName, f.span(5))
	r.label(spanKind, f.number(6), spanKinds())
	r.unsigned(traceFlags, f.number(16)&0xFF)

	err := cmp.Or(
		r.id(traceID, f, 1), r.id(spanID, f, 2), r.id(parentSpanID, f, 4),
		r.attributes(spanAttributes, f, 9),
		r.objects(events, f, 11, r.event),
		r.objects(links, f, 13, r.link),
		f.within(statusNumber, f.merged(statusNumber), r.status),
	)
	if err != nil {
		return err
	}
	return r.give(recordLevel, object, 0)
}

func (r *Reader) status(f *frame) error {
	r.text(statusMessage, f.span(2))
	r.label(statusCode, f.number(3), statusCodes())
	return nil
}

func (r *Reader) event(f *frame) error {
	r.time(timestamp, f.number(1))
	r.text(nameOfEvent, f.span(2))
	return r.attributes(attributes, f, 3)
}

func (r *Reader) link(f *frame) error {
	r.text(traceState, f.span(3))
	return cmp.Or(r.id(traceID, f, 1), r.id(spanID, f, 2), r.attributes(attributes, f, 4))
}
