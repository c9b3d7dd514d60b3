package table

import "strings"

// sourceMark is in the comment of a column that is FromSource. It is a stored format, of version 1.
const sourceMark = "chsink:1: position in the source's log"

// HasSourceMark reports whether a comment says that its column is FromSource.
func HasSourceMark(comment string) bool { return strings.Contains(comment, sourceMark) }

// WithSourceMark returns a comment that says whether its column is FromSource, and keeps all else that it says.
func WithSourceMark(comment string, fromSource bool) string {
	switch {
	case HasSourceMark(comment) == fromSource:
		return comment
	case !fromSource:
		return strings.NewReplacer("; "+sourceMark, "", sourceMark, "").Replace(comment)
	case comment == "":
		return sourceMark
	}
	return comment + "; " + sourceMark
}
