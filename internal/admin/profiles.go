package admin

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"runtime/pprof"
	"runtime/trace"
	"strconv"
	"time"
)

// This file serves Go's profiles. It does without net/http/pprof, whose import would put them,
// unguarded and with the command line, on the http.DefaultServeMux of every program that embeds the pipeline.

// mostProfileSeconds bounds a CPU profile and a trace.
const mostProfileSeconds = 600

func (r routes) profile(w http.ResponseWriter, request *http.Request) {
	if !r.controller.ServesProfiles() {
		http.Error(w, "profiles are off; set http.pprof: true", http.StatusNotFound)
		return
	}
	if denied := r.access.check(request); denied != nil {
		denied.send(w)
		return
	}

	switch name := request.PathValue("name"); name {
	case "":
		listProfiles(w)
	case "profile":
		recording{start: pprof.StartCPUProfile, stop: pprof.StopCPUProfile, defaultSeconds: "30"}.serve(w, request)
	case "trace":
		recording{start: trace.Start, stop: trace.Stop, defaultSeconds: "1"}.serve(w, request)
	default:
		serveSnapshot(w, request, name)
	}
}

func listProfiles(w http.ResponseWriter) {
	fmt.Fprintln(w, "profile?seconds=30\ntrace?seconds=1")
	for _, p := range pprof.Profiles() {
		fmt.Fprintln(w, p.Name())
	}
}

// recording is a profile that is taken over some time.
type recording struct {
	start          func(io.Writer) error
	stop           func()
	defaultSeconds string
}

func (r recording) serve(w http.ResponseWriter, request *http.Request) {
	seconds, err := strconv.Atoi(cmp.Or(request.URL.Query().Get("seconds"), r.defaultSeconds))
	if err != nil || seconds < 1 || seconds > mostProfileSeconds {
		http.Error(w, fmt.Sprintf("seconds must be a whole number from 1 to %d", mostProfileSeconds), http.StatusBadRequest)
		return
	}
	length := time.Duration(seconds) * time.Second

	// This fails only behind an embedding program's own ResponseWriter, whose deadline then stays.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(length + commandLimit))
	w.Header().Set("Content-Type", "application/octet-stream")
	if err := r.start(w); err != nil {
		http.Error(w, fmt.Sprintf("%v; wait until that one has ended", err), http.StatusConflict)
		return
	}
	defer r.stop()

	select {
	case <-time.After(length):
	case <-request.Context().Done():
	}
}

// serveSnapshot writes a profile of this moment, such as that of the heap.
func serveSnapshot(w http.ResponseWriter, request *http.Request, name string) {
	profile := pprof.Lookup(name)
	if profile == nil {
		http.Error(w, "there is no such profile; /debug/pprof/ lists them", http.StatusNotFound)
		return
	}
	query := request.URL.Query()
	debug, err := strconv.Atoi(cmp.Or(query.Get("debug"), "0"))
	if err != nil {
		http.Error(w, "debug must be 0, 1 or 2", http.StatusBadRequest)
		return
	}
	if query.Has("seconds") {
		http.Error(w, "only profile and trace take seconds; fetch this one twice, and compare with go tool pprof -base", http.StatusBadRequest)
		return
	}

	if query.Get("gc") == "1" {
		runtime.GC()
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	if debug > 0 {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	}
	_ = profile.WriteTo(w, debug) // fails only if the client has gone
}
