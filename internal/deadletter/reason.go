package deadletter

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"chsink/internal/decode"
	"chsink/writer"
)

// Under dead_letters.keep: position, a reason must have nothing of its message. Cutting the values out
// of an error's text would miss some: they come as numbers, as keys, without quotes, and in the words
// of libraries and handlers. So none of that text is copied. It only chooses one of the sentences in
// causes.go, to which the names and types of the tables are added.

// quoted matches the text that strconv.Quote makes.
var quoted = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// Refusal is the reason of a message whose row ClickHouse refuses. It does not wrap the server's
// error, as the class of that calls for no remedy any more.
type Refusal struct {
	Server *writer.Error
}

func (r Refusal) Error() string { return r.quoting(r.Server.Message) }

func (r Refusal) quoting(message string) string {
	return fmt.Sprintf("ClickHouse refuses it: %s (code %d)", message, r.Server.Code)
}

// valueFree is a reason that is known to have nothing of a message, with its column.
type valueFree struct {
	column, reason string
}

func (v valueFree) Error() string { return v.reason }

func (v valueFree) cause() error { return &decode.Error{Column: v.column, Err: v} }

// Vouch marks a reason that quotes no message, so that WithoutValues keeps its words.
func Vouch(reason error) error { return valueFree{reason: reason.Error()} }

// WithoutValues words the cause of a dead letter anew, with nothing of its message. It names the
// column only if one of the tables has that. Its own result passes through it unchanged.
func WithoutValues(cause error, tables []*decode.Plan) error {
	if known, ok := errors.AsType[valueFree](cause); ok {
		return known.cause()
	}

	columnName, text := decode.Explain(cause)
	text = quoted.ReplaceAllString(text, `""`) // so that a value does not choose the wrong sentence
	place, columnType := findColumn(tables, columnName, text)
	if columnType == "" {
		columnName = ""
	}

	if refusal, ok := errors.AsType[Refusal](cause); ok {
		return valueFree{columnName, refusal.quoting(refusal.Server.WithoutValues())}.cause()
	}

	reason := place + sentenceFor(text)
	if strings.HasPrefix(text, decode.Damaged) {
		reason = decode.Damaged + reason
	}
	if columnType != "" {
		reason += fmt.Sprintf("; the column is %.200s", columnType)
	}
	return valueFree{columnName, reason}.cause()
}

// findColumn returns the words with which an error's text names the table of a route, if it does,
// and the type that the column has in that table, or else in the first that has the column.
func findColumn(tables []*decode.Plan, name, text string) (place, columnType string) {
	for _, plan := range tables {
		if place := "for " + plan.Table.Name.String() + ": "; strings.Contains(text, place) {
			return place, plan.Table.Column(name).Type
		}
	}
	for _, plan := range tables {
		if columnType := plan.Table.Column(name).Type; columnType != "" {
			return "", columnType
		}
	}
	return "", ""
}

// sentenceFor returns the sentence of the first known cause whose sign is in an error's text.
func sentenceFor(text string) string {
	for sign, sentence := range eachCause {
		if strings.Contains(text, sign) {
			return sentence
		}
	}
	return unknownCause
}
