package deliver

import (
	"strings"

	"chsink/internal/batch"
	"chsink/internal/deadletter"
	"chsink/internal/transcode"
	"chsink/writer"
)

// This file keeps the contents of messages out of all that a Sender hands on, under Policy.HideValues:
// its dead letters' reasons, the tallies that the log and the status are made of, and its errors.
// Without that policy, each function leaves its argument as it is.

// shownCause returns the cause of a dead letter as others may see it.
func (o *Options) shownCause(cause error) error {
	if !o.Policy.HideValues {
		return cause
	}
	return deadletter.WithoutValues(cause, o.Tables.Current().Plans.Tables)
}

// shownLetters returns a batch's dead letters with such causes.
func (o *Options) shownLetters(b *batch.Batch) []transcode.Rejected {
	if !o.Policy.HideValues {
		return b.Rejected()
	}

	var letters []transcode.Rejected
	for _, letter := range b.Rejected() {
		letters = append(letters, transcode.Rejected{Message: letter.Message, Cause: o.shownCause(letter.Cause)})
	}
	return letters
}

// hideFailures gives the failures in a batch's tallies such causes, and takes their excerpts away.
func (o *Options) hideFailures(b *batch.Batch) {
	if !o.Policy.HideValues {
		return
	}
	shown := func(f *transcode.Failure) *transcode.Failure {
		return &transcode.Failure{Offset: f.Offset, Cause: o.shownCause(f.Cause)}
	}

	for _, span := range b.Spans {
		var recent []*transcode.Failure
		for _, failure := range span.Tally.Recent {
			recent = append(recent, shown(failure))
		}
		span.Tally.Recent = recent
		if span.Tally.First != nil {
			span.Tally.First = shown(span.Tally.First)
		}
	}
}

// shownError returns an error of the same meaning, in whose text ClickHouse quotes no row.
func (o *Options) shownError(err error) error {
	if !o.Policy.HideValues || err == nil {
		return err
	}

	text := err.Error()
	for _, failure := range serverErrors(err) {
		shown := *failure
		shown.Message = failure.WithoutValues()
		text = strings.ReplaceAll(text, failure.Error(), shown.Error())
	}
	return &reworded{text: text, cause: err}
}

// serverErrors lists all of ClickHouse's errors within an error, where errors.As finds only the first.
func serverErrors(err error) (all []*writer.Error) {
	switch err := err.(type) { //nolint:errorlint // this is the walk that errors.As does
	case *writer.Error:
		return []*writer.Error{err}
	case interface{ Unwrap() error }:
		return serverErrors(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range err.Unwrap() {
			all = append(all, serverErrors(inner)...)
		}
	}
	return all
}

// reworded is an error with other words than its cause.
type reworded struct {
	text  string
	cause error
}

func (e *reworded) Error() string { return e.text }

func (e *reworded) Unwrap() error { return e.cause }
