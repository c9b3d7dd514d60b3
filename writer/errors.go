package writer

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2"

	"chsink/internal/native"
	"chsink/internal/table"
)

// maxMessageBytes bounds an Error's message. The server quotes values, which may be whole messages.
const maxMessageBytes = 1000

// Class says what to do about an error.
type Class int

// The classes.
const (
	// Transient errors call for the same insert again. Unknown codes are among
	// them: waiting loses nothing.
	Transient Class = iota
	// Memory means that the server could not take so much at once.
	Memory
	// Partitions means that the block spans too many table partitions.
	Partitions
	// Schema means that the table is not as the plan has it.
	Schema
	// Row means that the server refuses a row's values.
	Row
	// View means that a view threw, after the table itself was written. Only the message's end
	// says so, and a few messages end with a row's value. A Scratch tells for certain whether
	// the table itself refuses a row.
	View
	// Access covers credentials, grants and forbidden settings.
	Access
)

// Passing is another name for Transient.
//
// Deprecated: use Transient.
const Passing Class = Transient

// Error is a failure of ClickHouse or of the way to it.
type Error struct {
	Class   Class
	Code    int // 0 if the server reported nothing
	Message string

	address string
	// view is the one in which the message says that rows have failed, whatever its code.
	view table.Name
	// unanswered says that the server took the connection, and then said nothing in time.
	unanswered bool
}

func (e *Error) Error() string {
	if e.Code == 0 {
		return fmt.Sprintf("ClickHouse at %s: %s", e.address, e.Message)
	}
	return fmt.Sprintf("ClickHouse at %s: code %d: %s", e.address, e.Code, e.Message)
}

// ClassOf returns an error's class. That is Transient for an error that is not the server's.
func ClassOf(err error) Class {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure.Class
	}
	return Transient
}

// codeOf returns the server's code for an error, or 0.
func codeOf(err error) int {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure.Code
	}
	return 0
}

// IsMissing reports whether an error says that the table does not exist.
func IsMissing(err error) bool { return codeOf(err) == codeUnknownTable }

// IsReadOnly reports whether an error says that a replica takes no inserts, as when it has lost Keeper.
func IsReadOnly(err error) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && failure.Class == Transient && meansReadOnly(failure.Code)
}

// FailedInView reports whether an insert has failed in a view, for whatever reason. The table
// itself may have been written.
func FailedInView(err error) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && failure.view != table.Name{}
}

// ViolatesConstraint reports whether an error is the verdict of the table's own constraint on a
// row. A table checks those before it writes anything.
func ViolatesConstraint(err error) bool {
	return codeOf(err) == codeViolatedConstraint && ClassOf(err) == Row
}

// RefusesStatement reports whether the server may have failed over what a statement says, and
// not over access, its load or Keeper.
func RefusesStatement(err error) bool {
	code := codeOf(err)
	return code != 0 && ClassOf(err) != Access && !isOverload(code) && !meansReadOnly(code)
}

// RefusesColumn reports whether DDL may have failed over a column's name or type. Other faults
// have the same codes; see RefusedColumn.
func RefusesColumn(err error) bool {
	switch codeOf(err) {
	case codeDuplicateColumn, codeBadArguments, codeIllegalTypeOfArgument, codeIllegalColumn,
		codeUnknownType, codeSuspiciousTypeForLowCardinality:
		return true
	}
	return false
}

// RefusedColumn returns the one of the columns that the server has named as the reason why DDL
// has failed, or "".
func RefusedColumn(err error, columns []table.Column) string {
	failure, ok := errors.AsType[*Error](err)
	if !ok || !RefusesColumn(err) {
		return ""
	}
	start := refusedColumnStart.FindString(failure.Message)
	if start == "" {
		return ""
	}

	longest := "" // as a bare name may be the start of another
	for _, c := range columns {
		spellings := []string{table.Identifier(c.Name), table.Literal(c.Name), "'" + c.Name + "'", c.Name + ":", c.Name + " "}
		named := slices.ContainsFunc(spellings, func(spelling string) bool { return strings.HasPrefix(failure.Message, start+spelling) })
		if named && len(c.Name) > len(longest) {
			longest = c.Name
		}
	}
	return longest
}

// failure makes an error about this server that the server did not report itself.
func (e *endpoint) failure(class Class, message string) *Error {
	return &Error{Class: class, Message: message, address: e.address}
}

// explain classifies an error of a statement that has sent no rows, so that no row is to blame.
// It returns nil for nil.
func (e *endpoint) explain(err error) error {
	if err == nil {
		return nil
	}

	failure := e.explainSent(err)
	if failure.Class == Row || failure.Class == View {
		failure.Class = Transient
	}
	failure.view = table.Name{}
	return failure
}

// explainSent classifies an error of a statement that has sent rows.
func (e *endpoint) explainSent(err error) *Error {
	code, message := codeAndMessage(err)
	class := classify(code, message)
	if answer, ok := errors.AsType[*clickhouse.HTTPError](err); ok && answer.StatusCode == http.StatusRequestEntityTooLarge && code == 0 {
		class = Memory // a proxy's limit, which smaller batches meet
	}

	if code == codeAuthenticationFailed {
		message, _, _ = strings.Cut(message, "\n") // the rest is advice for someone who sits at the server
	}
	view := failedView(message)
	if class == Transient && meansReadOnly(code) {
		message = "the replica is read-only, or has lost Keeper: " + message
	}
	return &Error{Class: class, Code: code, Message: shorten(message), address: e.address, view: view, unanswered: isUnanswered(err)}
}

// isUnanswered reports whether a request has run out of time after it had reached its address.
func isUnanswered(err error) bool {
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" {
		return false
	}
	timeout, ok := errors.AsType[net.Error](err)
	endedByHiddenTimeout := errors.Is(err, context.Canceled)
	return ok && timeout.Timeout() || endedByHiddenTimeout || errors.Is(err, clickhouse.ErrAcquireConnTimeout)
}

// codeAndMessage reads an error of either protocol's client. The code is 0 if there is none.
func codeAndMessage(err error) (code int, message string) {
	if exception, ok := errors.AsType[*native.Exception](err); ok {
		return exception.Code, exception.Message
	}
	if exception, ok := errors.AsType[*clickhouse.Exception](err); ok {
		return int(exception.Code), exception.Message
	}

	if answer, ok := errors.AsType[*clickhouse.HTTPError](err); ok {
		if answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden {
			return codeAuthenticationFailed, err.Error() // from a proxy
		}
		return 0, err.Error()
	}

	// The driver has no type for this error.
	if strings.Contains(err.Error(), "[handshake] unexpected packet") {
		return 0, "this port does not speak the native protocol, whose usual port is 9000; for 8123 set protocol: http"
	}
	return 0, err.Error()
}

// shorten leaves out the middle of a long message.
func shorten(message string) string {
	if len(message) <= maxMessageBytes {
		return message
	}
	const half = maxMessageBytes / 2
	return strings.ToValidUTF8(message[:half]+" … "+message[len(message)-half:], "")
}
