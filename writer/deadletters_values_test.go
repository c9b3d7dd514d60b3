package writer

import (
	"strings"
	"testing"

	"chsink/internal/table"
)

func TestErrorWithoutValues(t *testing.T) {
	const check = "Constraint `c` is violated. Expression: (n != 7)"
	view := table.Name{Database: "d", Table: "v"}
	long := "Constraint `c` is violated. Expression: (" + strings.Repeat("n + ", 200) + "1). Column values: s = '" + strings.Repeat("s3cret. Column values: ", 50) + "'"

	for want, failure := range map[string]Error{
		check:                      {Code: codeViolatedConstraint, Message: check + ". Column values: s = 's3cret. Column values: '"},
		"a constraint is violated": {Code: codeViolatedConstraint, Message: shorten(long)},
		"too young":                {Code: codeFunctionThrowIfValueIsNonZero, Message: "too young: while executing 's3cret'"},
		"Unknown table d.t":        {Code: codeUnknownTable, Message: "Unknown table d.t. In scope SELECT 's3cret'"},
		"Not enough privileges":    {Code: codeAccessDenied, Message: "Not enough privileges"},
		"connection refused":       {Message: "connection refused"},

		"the dictionary d cannot be loaded":                                           {Message: "the dictionary d cannot be loaded: s3cret"},
		"only some of the servers at this address refuse these rows":                  {Message: "only some of the servers at this address refuse these rows: s3cret"},
		"the view d.v throws: an expression cannot parse a UUID":                      {Code: codeCannotParseUUID, Message: "the view d.v throws: Cannot parse uuid s3cret", view: view},
		"a view throws: an expression cannot parse a value":                           {Code: codeCannotParseText, Message: "s3cret: while pushing to view d.v", view: view},
		"the error's text may quote a message, so it is only in the server's own log": {Code: 1001, Message: "s3cret"},
	} {
		if got := failure.WithoutValues(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
