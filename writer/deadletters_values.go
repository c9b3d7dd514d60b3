package writer

import (
	"fmt"
	"regexp"
	"strings"

	"chsink/internal/table"
)

// contextStart is where the server goes on from an error to the statement or the row that it was working on.
var contextStart = regexp.MustCompile(`(?i)[.:,]?\s\(?(?:while|in scope|in query)\b`)

// WithoutValues is the message for places that must have nothing of a row. It has the server's own
// words only under the codes whose words are known to quote none.
func (e *Error) WithoutValues() string {
	if e.view == (table.Name{}) {
		return withoutValues(e.Code, e.Message)
	}

	// Only a trial names the view for certain. An insert's message may seem to, by ending with a value.
	named := fmt.Sprintf("the view %s throws: ", e.view)
	if thrown, isOfTrial := strings.CutPrefix(e.Message, named); isOfTrial {
		return named + withoutValues(e.Code, thrown)
	}
	return "a view throws: " + withoutValues(e.Code, e.Message)
}

func withoutValues(code int, message string) string {
	switch {
	case code == 0:
		return withoutThrown(message)
	case code == codeViolatedConstraint:
		return constraintOf(message)
	case startsWithoutValues(code):
		return contextStart.Split(message, 2)[0]
	}
	return describeCode(code)
}

// withoutThrown takes a message that is not the server's. Two of a Scratch's end with what the server has thrown.
func withoutThrown(message string) string {
	for _, beforeThrown := range []string{" cannot be loaded", " refuse these rows"} {
		if own, _, found := strings.Cut(message, beforeThrown+": "); found {
			return own + beforeThrown
		}
	}
	return message
}

// constraintOf keeps the name and the expression of a violated constraint, which stand before the values.
func constraintOf(message string) string {
	start, _, _ := strings.Cut(message, " … ") // what follows a cut by shorten may be values
	if constraint, _, found := strings.Cut(start, ". Column values: "); found {
		return constraint
	}
	return "a constraint is violated"
}

// startsWithoutValues reports whether the messages of a code are about the server, the user or the
// table, up to their context. That of throwIf is a constant.
func startsWithoutValues(code int) bool {
	switch code {
	case codeFunctionThrowIfValueIsNonZero,
		codeUnknownTable, codeUnknownDatabase, codeNoSuchColumnInTable, codeThereIsNoColumn, codeUnknownIdentifier,
		codeTimeoutExceeded, codeQuotaExceeded, codeTooManySimultaneousQueries, codeMemoryLimitExceeded, codeTooManyParts,
		codeQueryWasCancelled, codeCannotScheduleTask, codeTableIsReadOnly, codeNoZookeeper, codeNotInitialized:
		return true
	}
	return classify(code, "") == Access
}

func describeCode(code int) string {
	switch code {
	case codeCannotParseText, codeCannotParseEscapeSequence, codeCannotParseQuotedString, codeCannotParseInputAssertionFailed,
		codeAttemptToReadAfterEOF, codeCannotParseNumber, codeIncorrectData, codeCannotReadArrayFromText, codeCannotParseBool,
		codeUnexpectedDataAfterParsedValue:
		return "an expression cannot parse a value"
	case codeCannotParseDate, codeCannotParseDateTime:
		return "an expression cannot parse a date or a time"
	case codeCannotParseUUID:
		return "an expression cannot parse a UUID"
	case codeCannotParseIPv4, codeCannotParseIPv6:
		return "an expression cannot parse an IP address"
	case codeIllegalDivision:
		return "an expression divides by zero, or the least integer by -1"
	case codeCannotInsertNullInOrdinaryColumn:
		return "an expression gives NULL for a type that is not Nullable"
	case codeValueIsOutOfRangeOfDataType, codeDecimalOverflow:
		return "an expression gives a value that is out of range"
	case codeUnknownElementOfEnum:
		return "an expression gives a value that its Enum lacks"
	case codeKeeperException:
		return "Keeper has failed"
	}

	if isCausedByValue(code) {
		return "an expression throws for a value"
	}
	return "the error's text may quote a message, so it is only in the server's own log"
}
