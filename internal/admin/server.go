// Package admin serves health, status, metrics and the controls over HTTP, and is their client.
package admin

import (
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"chsink/internal/status"
)

// commandLimit bounds a pause or a seek, which wait for rows to be written, and a read of the dead-letter table.
const commandLimit = time.Minute

// hiddenReason stands for a reason that may have part of a message in it.
const hiddenReason = "the reason quotes a message, so it takes the token of http.token; it is in the log too"

//go:embed page
var page embed.FS

// NewServer returns a server with limits that suit the routes of NewHandler.
func NewServer(handler http.Handler) *http.Server {
	return &http.Server{
		Handler: handler, MaxHeaderBytes: 16 << 10,
		ReadHeaderTimeout: 10 * time.Second, WriteTimeout: commandLimit + 10*time.Second, IdleTimeout: 2 * time.Minute,
	}
}

// NewHandler serves all routes. isLocal says which requests may do without a token, if none is configured.
func NewHandler(c Controller, metrics prometheus.Collector, isLocal func(*http.Request) bool) http.Handler {
	r := routes{
		controller: c, access: access{token: c.Token, isLocal: isLocal, origins: http.NewCrossOriginProtection()},
		deployment: newDeployment(c), scans: make(chan struct{}, 1),
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	files, _ := fs.Sub(page, "page") // it is there

	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(files))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", r.ready)
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))
	mux.HandleFunc("GET /api/status", r.status)
	mux.HandleFunc("GET /api/tables", r.tables)
	mux.Handle("GET /api/membership", guarded(r.access, r.membership))
	mux.Handle("POST /api/pause", guarded(r.access, r.pause))
	mux.Handle("POST /api/resume", guarded(r.access, r.resume))
	mux.Handle("POST /api/seek", guarded(r.access, r.seek))

	mux.HandleFunc("GET /api/instances", r.overview)
	mux.HandleFunc("GET /api/instances/tables", r.tablesOfAll)
	mux.Handle("POST /api/instances/pause", guarded(r.access, r.pauseAll))
	mux.Handle("POST /api/instances/resume", guarded(r.access, r.resumeAll))

	mux.Handle("GET /api/dead-letters", guarded(r.access, r.deadLetters))
	mux.Handle("GET /api/dead-letters/reasons", scanning(r, r.letterReasons))
	mux.Handle("GET /api/dead-letters/list", scanning(r, r.letterPage))
	mux.Handle("GET /api/dead-letters/letter", scanning(r, r.wholeLetter))
	mux.Handle("GET /api/dead-letters/replay", guarded(r.access, r.latestReplay))
	mux.Handle("POST /api/dead-letters/replay", guarded(r.access, r.startReplay))
	mux.Handle("POST /api/dead-letters/replay/stop", guarded(r.access, r.stopReplay))

	mux.HandleFunc("GET /debug/pprof/{name...}", r.profile)

	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'; base-uri 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, request)
	})
}

// routes turns requests into calls of the controller.
type routes struct {
	controller Controller
	access     access
	deployment *deployment
	// scans has an element while the dead-letter table is being read.
	scans chan struct{}
}

func (r routes) ready(w http.ResponseWriter, _ *http.Request) {
	if r.controller.Status().Ready {
		fmt.Fprintln(w, "ok")
	} else {
		http.Error(w, "not every source has started; see /api/status", http.StatusServiceUnavailable)
	}
}

// status answers anyone, but keeps the reasons that quote a message for those who may see messages.
func (r routes) status(w http.ResponseWriter, request *http.Request) {
	denied := r.access.check(request)
	claim := r.deployment.claim.Load() // before the status, which has the replay by the time that its claim ends
	current := statusFor(r.controller, denied == nil)
	current.WrongToken = denied != nil && denied.wrongToken

	for i, m := range current.Mappings {
		if claim != nil && (*claim == m.Name || *claim == "" && len(current.Mappings) == 1) {
			current.Mappings[i].Replaying = true
		}
	}
	answer(w, current)
}

// statusFor is the status as a caller may see it.
func statusFor(c Controller, mayReadMessages bool) status.Status {
	current := c.Status()
	if !mayReadMessages {
		for i := range current.Mappings {
			hideQuotes(&current.Mappings[i])
			hideFieldNames(&current.Mappings[i])
		}
	}
	return current
}

// hideQuotes replaces the reasons that may have part of a message in them.
func hideQuotes(m *status.Mapping) {
	if m.Quotes {
		m.Reason = hiddenReason
	}
	for i := range m.Troubled {
		if m.Troubled[i].Quotes {
			m.Troubled[i].Reason = hiddenReason
		}
	}
}

// hideFieldNames takes out what the messages' keys have put into a status, unless it is plainly a name.
func hideFieldNames(m *status.Mapping) {
	m.FrequentUnknown = slices.DeleteFunc(m.FrequentUnknown, func(f status.UnknownField) bool { return !plainName.MatchString(f.Name) })
	for i := range m.Unfilled {
		m.Unfilled[i].Cause = "the cause may quote a message, so it takes the token of http.token; it is in the log too"
	}
}

// plainName matches the paths of fields that anyone may see. Other keys may be data, such as addresses.
var plainName = regexp.MustCompile(`^[@$]?[a-zA-Z_][\w.]{0,63}$`)

func (r routes) tables(w http.ResponseWriter, request *http.Request) {
	tables, err := tablesFor(r.controller, request.URL.Query().Get("mapping"), r.access.check(request) == nil)
	answerOrFail(w, tables, err)
}

// tablesFor is a mapping's tables as a caller may see them.
func tablesFor(c Controller, mapping string, mayReadMessages bool) (status.Tables, error) {
	listed, err := c.Tables(mapping)
	for i, t := range listed.Tables {
		if t.Quotes && !mayReadMessages {
			listed.Tables[i].Reason = hiddenReason
		}
	}
	return listed, err
}

func (r routes) deadLetters(_ context.Context, query url.Values) ([]status.DeadLetter, error) {
	return r.controller.DeadLetters(query.Get("mapping"))
}

func (r routes) pause(ctx context.Context, query url.Values) (Paused, error) {
	return r.controller.Pause(ctx, query.Get("mapping"))
}

func (r routes) resume(_ context.Context, query url.Values) (Resumed, error) {
	switch only := query.Get("only"); only {
	case "":
		return r.controller.Resume(query.Get("mapping"))
	case "pause":
		return Resumed{}, r.controller.Unpause(query.Get("mapping"))
	default:
		return Resumed{}, fmt.Errorf("only=%q is not supported; use only=pause, or leave it out", only)
	}
}

func (r routes) membership(ctx context.Context, query url.Values) (Membership, error) {
	return r.controller.Membership(ctx, seekIn(query))
}

func (r routes) seek(ctx context.Context, query url.Values) ([]status.Partition, error) {
	return r.controller.Seek(ctx, seekIn(query))
}

func seekIn(query url.Values) Seek {
	return Seek{Mapping: query.Get("mapping"), Topic: query.Get("topic"), Partition: query.Get("partition"), To: query.Get("to")}
}

func (s Seek) query() url.Values {
	return url.Values{"mapping": {s.Mapping}, "topic": {s.Topic}, "partition": {s.Partition}, "to": {s.To}}
}

func answer[T any](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(value) // fails only if the client has gone
}

func answerOrFail[T any](w http.ResponseWriter, value T, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}
	answer(w, value)
}

// guarded serves a route that changes something, or shows messages.
func guarded[T any](a access, serve func(context.Context, url.Values) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if denied := a.check(r); denied != nil {
			denied.send(w)
			return
		}

		// A command is not left half done because its client has gone.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), commandLimit)
		defer cancel()
		value, err := serve(ctx, r.URL.Query())
		answerOrFail(w, value, err)
	}
}
