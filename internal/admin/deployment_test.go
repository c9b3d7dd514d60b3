package admin

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"chsink/internal/dev/testenv"
	"chsink/internal/status"
)

// peer is a daemon with the mapping m, whose reason quotes a message.
type peer struct {
	Controller
	started   time.Time
	token     string
	peers     []string
	replaying atomic.Bool
	resumes   atomic.Int32
	// adjust, if set, changes the mapping in each status.
	adjust atomic.Pointer[func(*status.Mapping)]

	server *httptest.Server
}

// newPeers returns daemons that trust every request without a token, and each have all as their peers.
func newPeers(t *testing.T, tokens ...string) []*peer {
	var all []*peer
	var addresses []string
	for i, token := range tokens {
		p := &peer{started: time.Unix(int64(i), 0), token: token}
		p.server = httptest.NewServer(NewHandler(p, NewMetrics().Collector(p.Status), func(*http.Request) bool { return true }))
		t.Cleanup(p.server.Close)
		all = append(all, p)
		addresses = append(addresses, p.server.Listener.Addr().String())
	}
	for _, p := range all {
		p.peers = slices.Clone(addresses)
	}
	return all
}

func (p *peer) Token() string   { return p.token }
func (p *peer) Peers() []string { return p.peers }

func (p *peer) Status() status.Status {
	m := status.Mapping{
		Name: "m", State: status.Waiting, Reason: "private", Quotes: true, LagMessages: 5, Replaying: p.replaying.Load(),
		History: make([]status.Point, 1+p.started.Unix()), Partitions: []status.Partition{{Partition: fmt.Sprint(p.started.Unix())}},
	}
	if adjust := p.adjust.Load(); adjust != nil {
		(*adjust)(&m)
	}
	return status.Status{Version: "1", Started: p.started, Mappings: []status.Mapping{m}}
}

func (p *peer) set(adjust func(*status.Mapping)) { p.adjust.Store(&adjust) }

func (p *peer) Tables(string) (status.Tables, error) {
	return status.ListTables([]status.Table{{Table: "a", State: status.Running, Rows: 2}, {Table: "b", State: status.Stalled, Reason: "private", Quotes: true}}), nil
}

func (p *peer) Resume(string) (Resumed, error) {
	p.resumes.Add(1)
	return Resumed{}, nil
}

func (*peer) StartReplay(order ReplayOrder) (Replay, error) { return Replay{ReplayOrder: order}, nil }

// call asks a daemon, and returns the value and its JSON.
func call[T any](t *testing.T, p *peer, c client, method, route string) (value T, text string) {
	t.Helper()
	c.http, c.answerLimit = p.server.Client(), maxAnswer
	raw, err := ask[json.RawMessage](t.Context(), c, method, p.server.URL+"/api/"+route)
	testenv.Check(t, err)
	testenv.Check(t, json.Unmarshal(raw, &value))
	return value, string(raw)
}

// addServer makes another server a daemon's peer.
func (p *peer) addServer(t *testing.T, handler http.Handler) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	p.peers = append(p.peers, server.Listener.Addr().String())
}

func TestEachInstanceCountsAndIsResumedOnce(t *testing.T) {
	all := newPeers(t, "", "")
	for _, p := range all {
		all[0].addServer(t, p.server.Config.Handler) // a second address of the same instance
	}

	overview, text := call[Overview](t, all[0], client{}, "GET", "instances")
	m := overview.Mappings[0]
	if len(overview.Instances) != 2 || !overview.Instances[0].Self || m.LagMessages != 10 || m.LagUnknown || len(m.Partitions) != 2 || len(m.History) != 2 {
		t.Errorf("got %s", text)
	}

	tables, text := call[AllTables](t, all[0], client{}, "GET", "instances/tables?mapping=m")
	if listed := tables.Tables.Tables; len(listed) != 2 || listed[0].Table != "b" || listed[1].Rows != 4 {
		t.Errorf("got %s", text)
	}

	outcomes, text := call[[]Outcome](t, all[0], client{}, "POST", "instances/resume?mapping=m")
	if len(outcomes) != 2 || all[0].resumes.Load() != 1 || all[1].resumes.Load() != 1 {
		t.Errorf("got %s, after %d and %d resumes", text, all[0].resumes.Load(), all[1].resumes.Load())
	}
}

func TestPeersTellACallerNoMoreThanItsTokenAllows(t *testing.T) {
	// The second has no token and trusts this machine, so it would tell the first everything.
	all := newPeers(t, "s3cret", "", "other")
	var hasSentToken atomic.Bool
	all[0].addServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hasSentToken.Store(r.Header.Get("Authorization") != "")
		http.Error(w, "private", http.StatusForbidden)
	}))

	for _, route := range []string{"instances", "instances/tables?mapping=m"} {
		for _, token := range []string{"s3cret", "", "wrong"} {
			_, text := call[struct{}](t, all[0], client{token: token}, "GET", route)
			if strings.Contains(text, "private") != (token == "s3cret") || token == "" && route == "instances" && hasSentToken.Load() {
				t.Errorf("%s with the token %q gave %s", route, token, text)
			}
		}
	}

	_, text := call[[]Outcome](t, all[0], client{token: "s3cret"}, "POST", "instances/resume?mapping=m")
	if !strings.Contains(text, "it has another http.token") || all[2].resumes.Load() != 0 {
		t.Errorf("got %s", text)
	}
}

func TestPeerThatMisbehavesMakesTheLagUnknown(t *testing.T) {
	all := newPeers(t, "", "")
	all[0].peers = nil
	all[0].addServer(t, http.RedirectHandler(all[1].server.URL+"/api/status", http.StatusFound))
	all[0].addServer(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") }))
	all[0].addServer(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))

	overview, text := call[Overview](t, all[0], client{}, "GET", "instances")
	for _, want := range []string{"302 Found", "not sink's", "no answer within 3s"} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from %s", want, text)
		}
	}
	if m := overview.Mappings[0]; !m.LagUnknown || m.LagMessages != 5 {
		t.Errorf("got %+v", m)
	}
}

// This asks without a time limit, which a slow machine would meet first.
func TestPeersShareTheLimitOfTheirAnswers(t *testing.T) {
	large := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 1<<20+1)) }))
	defer large.Close()

	d := newDeployment(&peer{})
	_, err := ask[status.Status](t.Context(), d.client(false, mostPeers), http.MethodGet, large.URL)
	if !strings.Contains(fmt.Sprint(err), "larger than the limit of 1 MiB") {
		t.Errorf("got %v", err)
	}
	if limit := d.client(false, 1).answerLimit; limit != peerAnswerBytes {
		t.Errorf("a single peer may send %d bytes", limit)
	}
}

func TestSumHasWhatCannotBeAdded(t *testing.T) {
	all := newPeers(t, "", "")
	all[0].set(func(m *status.Mapping) { m.UnfilledCount, m.TroubledCount = 2, 1 })
	all[1].set(func(m *status.Mapping) {
		m.UnfilledCount, m.TroubledCount = 2, 3
		m.PausedByCommand, m.PausedByConfiguration, m.Replaying = true, true, true
	})

	overview, _ := call[Overview](t, all[0], client{}, "GET", "instances")
	if m := overview.Mappings[0].Mapping; m.UnfilledCount != 2 || m.TroubledCount != 3 || !m.PausedByCommand || !m.PausedByConfiguration || !m.Replaying {
		t.Errorf("got %+v", m)
	}
}

func TestResumeWaivesOnlyTheHoldsThatWereShown(t *testing.T) {
	heldFor := func(reason string) func(*status.Mapping) {
		return func(m *status.Mapping) { m.State, m.Held, m.Reason = status.Paused, true, reason }
	}
	all := newPeers(t, "", "")
	all[0].set(heldFor("a view has thrown"))

	overview, _ := call[struct{ Mappings []struct{ Holds string } }](t, all[0], client{}, "GET", "instances")
	expectResumes := func(what string, here int32) {
		t.Helper()
		c := client{http: all[0].server.Client(), answerLimit: maxAnswer}
		_, err := ask[[]Outcome](t.Context(), c, "POST", all[0].server.URL+"/api/instances/resume?mapping=m&holds="+overview.Mappings[0].Holds)
		got := [2]int32{all[0].resumes.Swap(0), all[1].resumes.Swap(0)}
		if got != [2]int32{here, 0} || (err == nil) != (here > 0) {
			t.Errorf("%s: got the resumes %v, and %v", what, got, err)
		}
	}
	expectResumes("as shown", 1)

	all[1].set(heldFor("offsets 5 to 9 are deleted"))
	expectResumes("another instance is held too", 0)
	all[1].adjust.Store(nil)

	all[0].set(heldFor("offsets 5 to 9 are deleted"))
	expectResumes("another reason", 0)

	all[0].set(func(m *status.Mapping) {
		heldFor("a view has thrown")(m)
		m.Troubled = []status.TroubledTable{{Table: "b", State: status.Paused, Reason: "offsets 5 to 9 are deleted"}}
	})
	expectResumes("another table is held too", 0)
}

func TestAnonymousRequestsAskAPeerOnceASecond(t *testing.T) {
	all := newPeers(t, "s3cret", "s3cret")
	var asked atomic.Int64
	all[0].peers = nil
	all[0].addServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked.Add(1)
		all[1].server.Config.Handler.ServeHTTP(w, r)
	}))

	began := time.Now()
	var callers sync.WaitGroup
	for i := range 50 {
		for _, route := range []string{"instances?n=%d", "instances/tables?mapping=m&find=%d", "instances/tables?mapping=%d"} {
			callers.Go(func() {
				all[0].server.Config.Handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/api/"+fmt.Sprintf(route, i), nil))
			})
		}
	}
	callers.Wait()

	// One request is for the status, and one for the tables.
	if most := 2 * int64(1+time.Since(began)/recentFor); asked.Load() < 2 || asked.Load() > most {
		t.Errorf("the peer was asked %d times, want 2 to %d", asked.Load(), most)
	}
}

func TestReplayIsRefusedBesideAnotherOrWithoutDryRun(t *testing.T) {
	all := newPeers(t, "", "")
	expectRefusal := func(query, want string) {
		t.Helper()
		c := client{http: all[0].server.Client(), answerLimit: maxAnswer}
		_, err := ask[Replay](t.Context(), c, "POST", all[0].server.URL+"/api/dead-letters/replay?"+query)
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", query, err, want)
		}
	}

	expectRefusal("mapping=m&dry-run=true", "say dry_run=true or dry_run=false")
	all[1].replaying.Store(true)
	expectRefusal("mapping=m&dry_run=false", "is replaying the dead letters of m")
}

func TestReplayIsRefusedWhileAPeerIsAboutToStartOne(t *testing.T) {
	all := newPeers(t, "", "")
	start := func(p *peer) error {
		c := client{http: p.server.Client(), answerLimit: maxAnswer}
		_, err := ask[Replay](t.Context(), c, "POST", p.server.URL+"/api/dead-letters/replay?mapping=m&dry_run=false")
		return err
	}

	// The second is asked for a replay while the first still waits for a third.
	second := make(chan error, 1)
	all[0].addServer(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { second <- start(all[1]) }))
	testenv.Check(t, start(all[0]))
	if err := <-second; !strings.Contains(fmt.Sprint(err), "is replaying the dead letters of m") {
		t.Errorf("got %v", err)
	}
	testenv.Check(t, start(all[1])) // the double's replay has ended at once
}
