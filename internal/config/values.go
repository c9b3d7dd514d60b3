package config

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"chsink/source"
)

// Size is a number of bytes.
type Size int

// The binary units.
const (
	KiB Size = 1 << 10
	MiB Size = 1 << 20
)

// UnmarshalText reads a number of bytes, with or without a unit.
func (s *Size) UnmarshalText(text []byte) error {
	unit := strings.TrimLeft(string(text), "0123456789.")
	n, err := strconv.ParseFloat(strings.TrimSuffix(string(text), unit), 64)
	n *= map[string]float64{
		"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9,
		"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30,
	}[strings.ToLower(strings.TrimSpace(unit))]
	if err != nil || n < 1 || n > math.MaxInt/16 {
		return fmt.Errorf("%q is not a size; write it like 512KiB, 32MiB or 1GiB", text)
	}
	*s = Size(n)
	return nil
}

func (s Size) String() string {
	switch {
	case s%MiB == 0:
		return fmt.Sprintf("%dMiB", s/MiB)
	case s%KiB == 0:
		return fmt.Sprintf("%dKiB", s/KiB)
	}
	return fmt.Sprintf("%dB", int(s))
}

// ErrMixedDays says why a duration like 1d12h is refused.
var ErrMixedDays = errors.New("days cannot be combined with another unit; write 36h or 1.5d, and not 1d12h")

// mixesDays reports whether a text is numbers with units, of which one is days.
func mixesDays(text string) bool {
	return strings.Contains(text, "d") && regexp.MustCompile(`^([\d.]+(d|h|m|s|ms)){2,}$`).MatchString(text)
}

// ParseDuration takes one above zero, and also days.
func ParseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if days, ok := strings.CutSuffix(text, "d"); ok && err != nil {
		if d, err = time.ParseDuration(days + "h"); d > math.MaxInt64/24 {
			err = strconv.ErrRange
		}
		d *= 24
	}
	if err == nil && d > 0 {
		return d, nil
	}
	if mixesDays(text) {
		return 0, ErrMixedDays
	}
	if n, err := strconv.ParseFloat(text, 64); err == nil && n > 0 {
		return 0, fmt.Errorf("%s has no unit; write %[1]ss or %[1]sms", text)
	}
	return 0, fmt.Errorf("%q is not a duration above zero; write it like 500ms, 30s, 5m, 12h or 30d", text)
}

// Start is where a group without offsets begins.
type Start source.Start

// UnmarshalText reads earliest, latest or an RFC 3339 time.
func (s *Start) UnmarshalText(text []byte) error {
	*s = Start{Latest: string(text) == "latest"}
	if !s.Latest && string(text) != "earliest" && s.Time.UnmarshalText(text) != nil {
		return fmt.Errorf("%q is not earliest, latest or a time like 2025-03-04T05:06:07Z", text)
	}
	return nil
}

// expand replaces ${NAME} and ${NAME:-fallback}; $${ stands for a literal ${. It also lists the
// variables that are not set and have no fallback.
func expand(text string, lookUp func(string) (string, bool)) (expanded string, unset []string) {
	if !strings.Contains(text, "${") {
		return text, nil
	}
	reference := regexp.MustCompile(`\$\$\{|\$\{(\w+)(:-[^}]*)?\}`)
	expanded = reference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$${" {
			return "${"
		}
		name, fallback, hasFallback := strings.Cut(match[2:len(match)-1], ":-")
		value, set := lookUp(name)
		if hasFallback && value == "" {
			return fallback
		}
		if !set {
			unset = append(unset, name)
		}
		return value
	})
	return expanded, unset
}
