package inspect

import (
	"regexp"
	"strings"

	"chsink/internal/decode"
	"chsink/internal/printable"
)

// A kind has at most so many characters of its start and of its end, where a code or a remedy stands.
const kindStart, kindEnd = 300, 100

var (
	// incidental is what says nothing of a cause: the mark of a replay, and the record's place in its message.
	incidental = regexp.MustCompile(`\[replay \d+ [0-9a-f]{32} [0-9a-f ]+\] |\b(?:object|record) \d+ of the message: |^line \d+: `)

	// parts matches, in its first group, what looks like a value and is the same for every letter of
	// a cause. Otherwise it matches a value.
	parts = regexp.MustCompile(`(` + strings.Join([]string{
		`\b(?:Decimal\d*|DateTime(?:64)?|Time64|FixedString|Enum(?:8|16)|QBit|Dynamic|JSON)\([^()]*\)?`, // a type's arguments
		`\(-?\d[^()]* to [^()]*\)`, // a type's range
		`\b(?:the expression|member|the layout) ` + quotedText,
		`\b(?:limit of|code) \d[\d,]*`,
		`\b(?:UTF-\d+|1 or 0|0 nor 1|32 hexadecimal|from 0 to \d+|years \d+ to \d+|999 hours|08:30:00|\d+ MiB)`,
		"`[^`]*`",
	}, "|") + `)|` + quotedText + `|[-+]?(?:\B\.)?\b\d(?:[\w:.+-]*\w)?…?|\b(?:true|false) is\b`)

	// refusal splits ClickHouse's words from what stands around them.
	refusal = regexp.MustCompile(`(?s)^(.*?ClickHouse refuses it: )(.*)( \(code \d+\).*)$`)
	// serverValue is a value in those words. The server does not escape the quotes in one, and leaves some bare.
	serverValue = regexp.MustCompile(`(?s)\B'.*'|(Cannot parse (?i:uuid|IPv[46])) .*`)
)

const quotedText = `"(?:[^"\\]|\\.)*"`

// KindOf is a letter's column and reason without their values. Letters of one kind have the same cause.
// A kind is valid UTF-8 of a bounded length, with no control characters.
//
// It only tidies a reason for grouping, and may leave a value in it.
func KindOf(l *decode.Letter) string {
	kind := incidental.ReplaceAllString(l.Reason, "")
	if match := refusal.FindStringSubmatch(kind); match != nil {
		kind = withoutValues(match[1]) + kindOfRefusal(match[2]) + withoutValues(match[3])
	} else {
		kind = withoutValues(kind)
	}
	if l.Column != "" {
		kind = l.Column + ": " + kind
	}

	characters := []rune(printable.Line(kind))
	if len(characters) <= kindStart+kindEnd {
		return string(characters)
	}
	return string(characters[:kindStart]) + " … " + string(characters[len(characters)-kindEnd:])
}

// kindOfRefusal keeps a constraint's expression whole, as its numbers are not the row's.
func kindOfRefusal(message string) string {
	if constraint, _, _ := strings.Cut(message, ". Column values: "); strings.Contains(constraint, " is violated") {
		return constraint
	}

	return withoutValues(serverValue.ReplaceAllStringFunc(message, func(value string) string {
		return strings.TrimSpace(serverValue.FindStringSubmatch(value)[1] + " …")
	}))
}

func withoutValues(text string) string {
	var kept strings.Builder
	end := 0
	for _, match := range parts.FindAllStringSubmatchIndex(text, -1) {
		if isConstant := match[2] >= 0; isConstant {
			continue
		}
		kept.WriteString(text[end:match[0]] + "…")
		end = match[1]
		if strings.HasSuffix(text[:end], " is") { // of a boolean
			end -= len(" is")
		}
	}
	return kept.String() + text[end:]
}
