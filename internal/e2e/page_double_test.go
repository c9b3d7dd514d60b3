package e2e_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"chsink/internal/admin"
	"chsink/internal/decode"
	"chsink/internal/dev/testenv"
	"chsink/internal/inspect"
	"chsink/internal/status"
	"chsink/source"
)

// pageDaemon is a daemon whose answers a test sets, behind the real routes, a prefix and a proxy.
type pageDaemon struct {
	admin.Controller
	t      *testing.T
	server *httptest.Server
	// proxyAnswer, if set, answers in the daemon's place.
	proxyAnswer atomic.Pointer[http.HandlerFunc]

	mu     sync.Mutex
	token  string
	peers  []string
	status status.Status
	tables []status.Table
	// reasons has all but the counts, which come from letters.
	reasons     admin.Reasons
	letters     []*decode.Letter
	recent      []status.DeadLetter
	replay      admin.Replay
	unconfirmed string
	// staysHeld has a resume change nothing, as when the batch fails again at once.
	staysHeld bool
	// calls has the commands and the reads of the dead-letter table.
	calls []string
}

// daemonStarts gives each daemon a start of its own.
var daemonStarts atomic.Int64

func nextStart() time.Time { return time.Date(2031, 3, 4, 5, 0, 0, int(daemonStarts.Add(1)), time.UTC) }

func newPageDaemon(t *testing.T, mappings ...status.Mapping) *pageDaemon {
	d := &pageDaemon{
		t: t, reasons: admin.Reasons{Table: "shop.sink_dead_letters"},
		status: status.Status{Version: "v1.4.0", Started: nextStart(), UptimeSeconds: 3 * 3600, Mappings: mappings},
	}
	routes := admin.NewHandler(d, admin.NewMetrics().Collector(d.Status), admin.ComesFromLoopback)
	mux := http.NewServeMux()
	mux.Handle("/api/status", routes) // these are for its peers
	mux.Handle("/api/tables", routes)
	mux.Handle("/api/pause", routes)
	mux.Handle("/api/resume", routes)
	mux.Handle("/sink/", http.StripPrefix("/sink", routes))

	d.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if answer := d.proxyAnswer.Load(); answer != nil {
			(*answer)(w, r)
		} else {
			mux.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(d.server.Close)
	return d
}

func (d *pageDaemon) page() string    { return d.server.URL + "/sink/" }
func (d *pageDaemon) address() string { return d.server.Listener.Addr().String() }

// failWith has the proxy answer with a page of its own.
func (d *pageDaemon) failWith(code int) {
	d.answerWith(code, "<html><body><h1>The proxy's page</h1></body></html>")
}

func (d *pageDaemon) answerWith(code int, body string) {
	answer := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(code)
		fmt.Fprint(w, body)
	})
	d.proxyAnswer.Store(&answer)
}

func (d *pageDaemon) change(how func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	how()
}

// expectCalls compares the calls since the last time.
func (d *pageDaemon) expectCalls(want ...string) {
	d.t.Helper()
	d.mu.Lock()
	defer d.mu.Unlock()
	if !slices.Equal(d.calls, want) {
		d.t.Errorf("the daemon was asked %q, want %q", d.calls, want)
	}
	d.calls = nil
}

func (d *pageDaemon) Token() (token string) {
	d.change(func() { token = d.token })
	return token
}

func (d *pageDaemon) Peers() (peers []string) {
	d.change(func() { peers = d.peers })
	return peers
}

func (d *pageDaemon) Status() (copied status.Status) {
	d.change(func() {
		text, err := json.Marshal(d.status)
		if err := errors.Join(err, json.Unmarshal(text, &copied)); err != nil {
			d.t.Error(err)
		}
	})
	return copied
}

func (d *pageDaemon) Tables(string) (tables status.Tables, _ error) {
	d.change(func() { tables = status.ListTables(d.tables) })
	return tables, nil
}

// command notes a call, and changes the mapping.
func (d *pageDaemon) command(call, name string, how func(*status.Mapping)) {
	d.change(func() {
		d.calls = append(d.calls, call)
		how(&d.status.Mappings[slices.IndexFunc(d.status.Mappings, func(m status.Mapping) bool { return m.Name == name })])
	})
}

func (d *pageDaemon) Pause(_ context.Context, name string) (paused admin.Paused, _ error) {
	d.command("pause", name, func(m *status.Mapping) {
		pausedByCommand(m)
		paused.Unconfirmed = d.unconfirmed
	})
	return paused, nil
}

func (d *pageDaemon) Unpause(name string) error {
	d.command("unpause", name, runningAgain)
	return nil
}

func (d *pageDaemon) Resume(name string) (admin.Resumed, error) {
	d.command("resume", name, func(m *status.Mapping) {
		if !d.staysHeld {
			runningAgain(m)
		}
	})
	return admin.Resumed{}, nil
}

func pausedByCommand(m *status.Mapping) {
	m.State, m.Cause, m.Reason = status.Paused, status.CauseOperator, "sink pause has stopped it, until sink resume or a restart"
	m.PausedByCommand = true
}

func runningAgain(m *status.Mapping) {
	m.State, m.Cause, m.Reason = status.Running, "", ""
	m.PausedByCommand, m.Held = false, false
}

func (d *pageDaemon) DeadLetters(string) (recent []status.DeadLetter, _ error) {
	d.change(func() { recent = append([]status.DeadLetter{}, d.recent...) })
	return recent, nil
}

func (d *pageDaemon) LetterReasons(context.Context, string) (admin.Reasons, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.calls = append(d.calls, "reasons")

	reasons := d.reasons
	reasons.Total = len(d.letters)
	for _, l := range d.letters {
		kind := inspect.KindOf(l)
		if !slices.ContainsFunc(reasons.Groups, func(g admin.ReasonGroup) bool { return g.Kind == kind }) {
			reasons.Groups = append(reasons.Groups, admin.ReasonGroup{ID: admin.GroupID(kind), Kind: kind, First: l.Time})
		}
		group := &reasons.Groups[len(reasons.Groups)-1] // the tests add them kind by kind
		group.Count++
		group.Last = l.Time
	}
	return reasons, nil
}

func (d *pageDaemon) Letters(_ context.Context, _, group string, visit func(*decode.Letter) bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, l := range d.letters {
		isPicked := group == "" || admin.GroupID(inspect.KindOf(l)) == group
		if isPicked && !visit(l) {
			break
		}
	}
	return nil
}

// addLetter returns the letter, which the caller may change until the page is opened.
func (d *pageDaemon) addLetter(column, reason, value string) *decode.Letter {
	offset := len(d.letters)
	l := &decode.Letter{
		Message: source.Message{Partition: &source.Partition{Topic: "orders", Name: "0"}, Offset: int64(offset), Value: []byte(value)},
		Time:    time.Date(2031, 3, 4, 6, 7, offset, 0, time.UTC), Column: column, Reason: reason,
	}
	d.letters = append(d.letters, l)
	return l
}

func (d *pageDaemon) StartReplay(order admin.ReplayOrder) (admin.Replay, error) {
	d.change(func() {
		d.calls = append(d.calls, fmt.Sprintf("replay, dry: %v, of a group: %v", order.DryRun, order.Group != ""))
		d.replay = admin.Replay{ReplayOrder: order, Started: nextStart(), Running: true, Total: 40, Replayed: 10}
	})
	return d.LatestReplay(), nil
}

func (d *pageDaemon) LatestReplay() (replay admin.Replay) {
	d.change(func() { replay = d.replay })
	return replay
}

func (d *pageDaemon) StopReplay() admin.Replay {
	d.change(func() {
		d.replay.Running, d.replay.Stopped, d.replay.Error = false, "it was asked to stop", context.Canceled.Error()
	})
	return d.LatestReplay()
}

// healthy is a running mapping from a topic into a table of its own name.
func healthy(name string) status.Mapping {
	return status.Mapping{Name: name, Topics: []string{name}, Table: "shop." + name, Delivery: "exactly_once", State: status.Running}
}

// troubled is such a mapping when it is held up.
func troubled(name string, state status.State, cause status.Cause, reason string) status.Mapping {
	m := healthy(name)
	m.State, m.Cause, m.Reason = state, cause, reason
	m.Held = state == status.Paused && cause != status.CauseOperator
	return m
}

// busy gives a mapping counts, partitions and five minutes of history.
func busy(m status.Mapping, rate float64, lag int64, firstPartition int) status.Mapping {
	m.MessagesPerSecond, m.LagMessages, m.Rows = rate, lag, 1_204_113+int64(rate)*9_000
	for i := range 60 {
		m.History = append(m.History, status.Point{Rate: rate * float64(90+i*i%23) / 100, Lag: lag * int64(i+i*i%7) / 66})
	}
	m.PartitionCount = 2
	for i := range m.PartitionCount {
		m.Partitions = append(m.Partitions, status.Partition{Topic: m.Name, Partition: fmt.Sprint(firstPartition + i), Confirmed: m.Rows / 2, LagMessages: lag / 2})
	}
	return m
}

// inBrowser runs tests of the page one after the other, in one tab.
func inBrowser(t *testing.T, tests map[string]func(browser)) {
	testenv.SkipIfShort(t)
	t.Parallel()
	tab := startBrowser(t)
	for _, name := range slices.Sorted(maps.Keys(tests)) {
		t.Run(name, func(t *testing.T) { tests[name](browser{t, tab.ctx}) })
	}
}
