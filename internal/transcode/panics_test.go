package transcode

import (
	"log/slog"
	"strings"
	"testing"

	"chsink/internal/decode"
	"chsink/source"
)

func TestValueOfAPanicCanBeKeptOutOfTheLog(t *testing.T) {
	var log strings.Builder
	handler := func(*decode.Rows) (func(*source.Message) error, error) {
		return func(m *source.Message) error { panic(string(m.Value)) }, nil
	}
	decodeInto(t, newTranscoder(t, Options{Handler: handler, HidePanics: true, Log: slog.New(slog.NewTextHandler(&log, nil))}), "s3cret")

	if !strings.Contains(log.String(), "stack=") || strings.Contains(log.String(), "s3cret") {
		t.Errorf("the log has %s", &log)
	}
}
