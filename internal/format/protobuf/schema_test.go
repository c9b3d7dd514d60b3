package protobuf

import (
	"io"
	"strings"
	"testing"
)

func TestAPanicWhileCompilingIsAnError(t *testing.T) {
	_, err := compile("a.proto", func(string) (io.ReadCloser, error) { panic("out of range") })
	if err == nil || !strings.Contains(err.Error(), "out of range") {
		t.Errorf("got %v", err)
	}
}
