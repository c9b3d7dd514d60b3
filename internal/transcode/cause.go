package transcode

import (
	"fmt"
	"slices"
	"strings"

	"chsink/internal/decode"
	"chsink/internal/spelling"
)

// likelyCause guesses why no message fills a column, from the paths of the fields that no column takes.
func likelyCause(c decode.Column, unknown []string) string {
	if c.Meta != "" {
		return "no message has had its " + string(c.Meta)
	}
	if len(c.Paths) == 0 {
		return "no message has had a value for it"
	}

	has := func(names ...string) bool {
		return !slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(unknown, name) })
	}
	path := decode.Path(c.Paths[0])
	cause := fmt.Sprintf("no message has had a value at %s", path)
	switch {
	case has("before", "after") || has("after", "source"):
		return cause + "; the messages look like change events, so set envelope: debezium"
	case has("schema", "payload"):
		return cause + "; the messages look like Kafka Connect's, so set envelope: connect"
	}

	if other := nearest(path, unknown); other != "" {
		return fmt.Sprintf("%s, but they have %s; if that is meant, set {name: %s, from: %s} in columns", cause, other, c.Name, other)
	}
	if len(unknown) > 0 {
		return fmt.Sprintf("%s; if it lies within %s, give its path with from, or set unnest for an array", cause, strings.Join(unknown[:min(len(unknown), 3)], ", "))
	}
	return cause
}

// unnestCause names the step of unnest that no message has had, and what they have in its place.
func unnestCause(unnest decode.Path, reach decode.Reach) string {
	cause := fmt.Sprintf("no message has had the field %s of unnest", unnest[:reach.Steps+1])
	var others []string
	for _, name := range reach.Instead {
		path := append(slices.Clone(unnest[:reach.Steps]), strings.ToValidUTF8(name, "\uFFFD"))
		if spelling.IsSlip(unnest[reach.Steps], name) {
			return fmt.Sprintf("%s, but they have %s", cause, path)
		}
		others = append(others, path.String())
	}
	if len(others) == 0 {
		return cause
	}
	return fmt.Sprintf("%s, but they have %s", cause, strings.Join(others, ", "))
}

// nearest finds a field that differs from a path, or from its start, by a slip or by its separators.
func nearest(path decode.Path, unknown []string) string {
	bare := strings.NewReplacer("_", "", "-", "", ".", "", " ", "")
	for end := len(path); end > 0; end-- {
		wanted := strings.ToLower(bare.Replace(path[:end].String()))
		for _, name := range unknown {
			if spelling.IsSlip(wanted, strings.ToLower(bare.Replace(name))) {
				return append(decode.Path{name}, path[end:]...).String()
			}
		}
	}
	return ""
}
