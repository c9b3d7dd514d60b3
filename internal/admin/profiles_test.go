package admin

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"chsink/internal/dev/testenv"
)

// profiled is a daemon whose http.pprof can change.
type profiled struct {
	quoting
	isOn atomic.Bool
}

func (p *profiled) ServesProfiles() bool { return p.isOn.Load() }

func TestProfiles(t *testing.T) {
	daemon := &profiled{}
	handler := NewHandler(daemon, NewMetrics().Collector(daemon.Status), func(*http.Request) bool { return true })
	expect := func(name string, code int, text string) {
		t.Helper()
		answer := httptest.NewRecorder()
		handler.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "http://localhost/debug/pprof/"+name, nil))
		if answer.Code != code || !strings.Contains(answer.Body.String(), text) {
			t.Errorf("%q gave %d: %.200q", name, answer.Code, answer.Body)
		}
	}

	expect("", http.StatusNotFound, "http.pprof")
	expect("heap", http.StatusNotFound, "http.pprof")

	daemon.isOn.Store(true)
	expect("", http.StatusOK, "heap\n")
	expect("goroutine?debug=1", http.StatusOK, "TestProfiles")
	expect("heap?gc=1", http.StatusOK, "\x1f\x8b") // gzip
	expect("trace", http.StatusOK, " trace\x00")
	expect("cmdline", http.StatusNotFound, "no such profile")
	expect("profile?seconds=601", http.StatusBadRequest, "from 1 to 600")
	expect("heap?seconds=5", http.StatusBadRequest, "-base")
}

func TestCPUProfileOutlastsTheWriteTimeout(t *testing.T) {
	daemon := quoting{}
	server := httptest.NewUnstartedServer(nil)
	server.Config = NewServer(NewHandler(daemon, NewMetrics().Collector(daemon.Status), ComesFromLoopback))
	server.Config.WriteTimeout = 100 * time.Millisecond
	server.Start()
	defer server.Close()

	response, err := server.Client().Get(server.URL + "/debug/pprof/profile?seconds=1")
	testenv.Check(t, err)
	defer response.Body.Close()
	_, err = profile.Parse(response.Body)
	testenv.Check(t, err)
}
