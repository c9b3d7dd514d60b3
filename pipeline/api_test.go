package pipeline_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/prometheus/client_golang/prometheus"

	"chsink/internal/dev/testenv"
	"chsink/pipeline"
	"chsink/source"
)

// idleSource reaches its broker at once, and is never given a partition.
type idleSource struct{}

func (idleSource) Run(ctx context.Context, r source.Receiver) error {
	r.Report("", nil)
	<-ctx.Done()
	return nil
}

func (idleSource) Confirm(context.Context, []source.Mark) error { return source.ErrRevoked }
func (idleSource) Lags() []source.Lag                           { return nil }
func (idleSource) Check(context.Context, string) (int, error)   { return 1, nil }
func (idleSource) Close()                                       {}

func idleOptions(t *testing.T) pipeline.Options {
	driver := source.Driver{Type: "idle", Open: func(source.Config) (source.Source, error) { return idleSource{}, nil }}
	return pipeline.Options{Drivers: []source.Driver{driver}, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)), NoListener: true}
}

// hangUp listens on loopback until the test ends, and closes every connection.
func hangUp(t *testing.T) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			conn.Close()
		}
	}()
	return listener.Addr().String()
}

// idleConfig has four lines, and a ClickHouse that is away.
func idleConfig(t *testing.T) string {
	address := hangUp(t)
	return "sources: {main: {type: idle, brokers: ['" + address + "']}}\nclickhouse: {addresses: ['" + address + "']}\n" +
		"mappings:\n  - {topic: orders, table: orders}\n"
}

func load(t *testing.T, text string, options pipeline.Options) *pipeline.Pipeline {
	t.Helper()
	p, err := pipeline.NewFromBytes([]byte(text), options)
	testenv.Check(t, err)
	t.Cleanup(p.Close)
	return p
}

// start runs a pipeline until stop or the end of the test, and waits until it is ready.
func start(t *testing.T, p *pipeline.Pipeline) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := p.Run(ctx); err != nil {
			t.Error(err)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)

	testenv.Await(t, "the pipeline to be ready", func() (bool, string) { return p.Status().Ready || t.Failed(), "it is not" })
	return stop
}

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestMistakesInBytesNameTheirLine(t *testing.T) {
	_, err := pipeline.NewFromBytes([]byte(idleConfig(t)+"memory_limt: 1GiB\n"), idleOptions(t))
	expectError(t, err, "the configuration:5")
	expectError(t, err, "memory_limit")

	_, err = pipeline.NewFromReader(strings.NewReader(idleConfig(t)+"\nmemory_limit: 1MiB\n"), idleOptions(t))
	expectError(t, err, "the configuration:6")

	_, err = pipeline.NewFromBytes([]byte(idleConfig(t)), pipeline.Options{})
	expectError(t, err, "set Options.Drivers")
}

func TestPathsInBytesStartAtTheWorkingFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	text := idleConfig(t) + "http: {token_file: token}\n"
	_, err := pipeline.NewFromBytes([]byte(text), idleOptions(t))
	expectError(t, err, "token_file")

	testenv.Check(t, os.WriteFile("token", []byte("s3cret"), 0o600))
	handler := load(t, text, idleOptions(t)).HTTPHandler()
	if code := pause(handler, "192.0.2.1:1000", "s3cret"); code != http.StatusOK {
		t.Errorf("the file's token gave %d", code)
	}
}

// endless is a reader of comment signs.
type endless struct{}

func (endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = '#'
	}
	return len(p), nil
}

func TestNewFromReader(t *testing.T) {
	p, err := pipeline.NewFromReader(iotest.OneByteReader(strings.NewReader(idleConfig(t))), idleOptions(t))
	testenv.Check(t, err)
	defer p.Close()
	if got := p.Status().Mappings[0].Table; got != "default.orders" {
		t.Errorf("got the table %s", got)
	}

	_, err = pipeline.NewFromReader(endless{}, idleOptions(t))
	expectError(t, err, "larger than the limit of 64 MiB")

	if _, err = pipeline.NewFromReader(iotest.ErrReader(io.ErrClosedPipe), idleOptions(t)); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v, want the reader's error", err)
	}
}

func TestStatusIsTheCallersOwnValue(t *testing.T) {
	p := load(t, idleConfig(t), idleOptions(t))
	before := p.Status()
	before.Mappings[0].Topics[0] = "changed"

	start(t, p)
	testenv.Await(t, "the mapping to wait for ClickHouse", func() (bool, string) {
		m := p.Status().Mappings[0]
		return m.State == "waiting" && m.Cause == "clickhouse", m.Reason
	})

	if before.Ready || before.Mappings[0].State != "starting" {
		t.Errorf("the status from before Run is %+v", before)
	}
	if topics := p.Status().Mappings[0].Topics; !slices.Equal(topics, []string{"orders"}) {
		t.Errorf("the pipeline's topics are now %v", topics)
	}
}

func TestStatusPageWorksBelowAPrefix(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("/sink/", http.StripPrefix("/sink", load(t, idleConfig(t), idleOptions(t)).HTTPHandler()))
	server := httptest.NewServer(mux)
	defer server.Close()

	get := func(address string) (body string, final *url.URL) {
		t.Helper()
		response, err := server.Client().Get(address)
		testenv.Check(t, err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		testenv.Check(t, err)
		if response.StatusCode != http.StatusOK {
			t.Errorf("%s: %s", address, response.Status)
		}
		return string(text), response.Request.URL
	}
	page, base := get(server.URL + "/sink")
	script, _ := get(server.URL + "/sink/api.js")

	// Each address in the page and the script that asks for the status is resolved as a browser does.
	var fetched []string
	for _, match := range regexp.MustCompile(`(?:href="|src="| get\(["`+"`"+`])([\w./-]+)["?]`).FindAllStringSubmatch(page+script, -1) {
		address, err := base.Parse(match[1])
		testenv.Check(t, err)
		get(address.String())
		fetched = append(fetched, address.Path)
	}
	for _, want := range []string{"/sink/page.css", "/sink/page.js", "/sink/api/instances"} {
		if !slices.Contains(fetched, want) {
			t.Errorf("the page asks for %v, but not for %s", fetched, want)
		}
	}
}

// pause asks a handler, without a network, as if the request came from peer.
func pause(handler http.Handler, peer, token string) (code int) {
	request := httptest.NewRequest(http.MethodPost, "http://localhost/api/pause", nil)
	request.RemoteAddr = peer
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	answer := httptest.NewRecorder()
	handler.ServeHTTP(answer, request)
	return answer.Code
}

func TestGuardedRoutesNeedLoopbackOrTheToken(t *testing.T) {
	check := func(configured, peer, given string, want int) {
		t.Helper()
		p := load(t, idleConfig(t)+"http: {token: '"+configured+"'}\n", idleOptions(t))
		code := pause(p.HTTPHandler(), peer, given)
		if paused := p.Status().Mappings[0].PausedByCommand; code != want || paused != (want == http.StatusOK) {
			t.Errorf("token %q, %q from %s: got %d, paused: %v; want %d", configured, given, peer, code, paused, want)
		}
	}
	check("", "127.0.0.1:1000", "", http.StatusOK)
	check("", "[::1]:1000", "", http.StatusOK)
	check("", "192.0.2.1:1000", "", http.StatusForbidden)
	check("", "@", "", http.StatusForbidden)
	check("s3cret", "127.0.0.1:1000", "", http.StatusUnauthorized)
	check("s3cret", "192.0.2.1:1000", "s3cret", http.StatusOK)
}

// countSeries counts those of sink_rows_total, and all of the registry's metrics.
func countSeries(t *testing.T, registry *prometheus.Registry) (rows, metrics int) {
	t.Helper()
	families, err := registry.Gather()
	testenv.Check(t, err)
	for _, family := range families {
		if family.GetName() == "sink_rows_total" {
			rows = len(family.GetMetric())
		}
	}
	return rows, len(families)
}

func TestRegistererHasTheMetricsFromNewUntilClose(t *testing.T) {
	registry, options := prometheus.NewPedanticRegistry(), idleOptions(t)
	options.Registerer = registry
	p, err := pipeline.NewFromBytes([]byte(idleConfig(t)), options)
	testenv.Check(t, err)

	_, err = pipeline.NewFromBytes([]byte(idleConfig(t)), options)
	expectError(t, err, "WrapRegistererWith")
	if rows, _ := countSeries(t, registry); rows != 1 {
		t.Errorf("there are %d series of rows, want that of the first pipeline", rows)
	}

	p.Close()
	if _, metrics := countSeries(t, registry); metrics != 0 {
		t.Errorf("%d metrics are left after Close", metrics)
	}
}

func TestLabelledPipelinesShareARegistry(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	var pipelines []*pipeline.Pipeline
	for _, name := range []string{"a", "b"} {
		options := idleOptions(t)
		options.Registerer = prometheus.WrapRegistererWith(prometheus.Labels{"pipeline": name}, registry)
		p, err := pipeline.NewFromBytes([]byte(idleConfig(t)), options)
		testenv.Check(t, err)
		pipelines = append(pipelines, p)
	}

	for closed, p := range pipelines {
		if rows, _ := countSeries(t, registry); rows != len(pipelines)-closed {
			t.Errorf("with %d closed there are %d series of rows", closed, rows)
		}
		p.Close()
	}
}

func TestNoListenerLeavesTheAddressAlone(t *testing.T) {
	text := idleConfig(t) + "http: {listen: '" + hangUp(t) + "'}\n"
	options := idleOptions(t)
	start(t, load(t, text, options))

	options.NoListener = false
	expectError(t, load(t, text, options).Run(t.Context()), "set http.listen")
}

func TestSecondRunFails(t *testing.T) {
	p := load(t, idleConfig(t), idleOptions(t))
	stop := start(t, p)
	expectError(t, p.Run(t.Context()), "has been run already")

	stop()
	expectError(t, p.Run(t.Context()), "has been run already")
}

func TestSuggestTableWorksBeforeDuringAndAfterRun(t *testing.T) {
	p := load(t, idleConfig(t), idleOptions(t))
	suggest := func(field string) {
		statement, err := p.SuggestTable(t.Context(), "", strings.NewReader(`{"`+field+`": true}`))
		if err != nil || !strings.Contains(statement, field) || strings.Count(statement, "Bool") != 1 {
			t.Errorf("for the field %s got %s, %v", field, statement, err)
		}
	}
	suggest("before")

	stop := start(t, p)
	var commands sync.WaitGroup
	for _, field := range []string{"one", "two", "three"} {
		commands.Go(func() { suggest(field) })
	}
	commands.Wait()

	stop()
	suggest("after")
}

func TestMisuseIsAnError(t *testing.T) {
	_, err := pipeline.NewFromBytes([]byte(idleConfig(t)), pipeline.Options{Drivers: []source.Driver{{Type: "idle"}}})
	expectError(t, err, "the driver idle has no Open")

	p, err := pipeline.NewFromBytes([]byte(idleConfig(t)), idleOptions(t))
	testenv.Check(t, err)
	p.Close()
	expectError(t, p.Run(t.Context()), "or closed")
}
