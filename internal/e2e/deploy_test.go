package e2e_test

import (
	"debug/elf"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.yaml.in/yaml/v3"

	"chsink/internal/admin"
	"chsink/internal/config"
	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/status"
	"chsink/source"
	"chsink/source/kafka"
)

// shell runs a script at the top of the checkout.
func (r *rig) shell(script string, env ...string) string {
	r.Helper()
	cmd := exec.CommandContext(r.Context(), "sh", "-ec", script)
	cmd.Dir, cmd.Env = "../..", append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		r.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

func TestDashboardAndAlertsOnPrometheus(t *testing.T) {
	r := newRig(t)
	r.shell("cd deploy/prometheus; promtool check rules alerts.yml; promtool test rules alerts_test.yml; promtool check config --syntax-only ../compose/prometheus.yml")
	alerts, manual := r.read("../../deploy/prometheus/alerts.yml"), strings.ToLower(r.read("../../docs/troubleshooting.md"))
	links := regexp.MustCompile(`troubleshooting.md#(\S+)`).FindAllStringSubmatch(alerts, -1)
	for _, link := range links {
		r.expectText(manual, "\n## "+strings.ReplaceAll(link[1], "-", " ")+"\n")
	}
	if len(links) != strings.Count(alerts, "- alert:") {
		t.Error("an alert has no runbook")
	}

	// Some series exist only while a column stays empty, or a field is unknown.
	r.create(1, textTable)
	r.load(1, func(id int) string { return fmt.Sprintf(`{"id":%d,"extra":1}`, id) })
	sink := r.start("")
	sink.awaitRunning() // before that there is no lag to show
	sink.await("an unfilled column", func(m status.Mapping) bool { return m.UnfilledCount > 0 })
	for _, name := range regexp.MustCompile(`sink_\w+`).FindAllString(alerts, -1) {
		r.expectText(sink.metrics(), "# TYPE "+name+" ")
	}
	address, err := testserver.FreeAddress()
	testenv.Check(t, err)
	settings := r.write("prometheus.yml", fmt.Sprintf("scrape_configs: [{job_name: sink, scrape_interval: 1s, static_configs: [{targets: [%q]}]}]", sink.HTTP))
	server, err := testserver.StartProcess(exec.Command("prometheus", "--config.file", settings, "--storage.tsdb.path", filepath.Join(r.dir, "data"),
		"--web.listen-address", address), filepath.Join(r.dir, "prometheus.log"))
	testenv.Check(t, err)
	defer server.Stop(syscall.SIGKILL)

	var dashboard struct {
		Panels     []struct{ Targets []struct{ Expr string } }
		Templating struct{ List []struct{ Query string } }
	}
	testenv.Check(t, json.Unmarshal([]byte(r.read("../../deploy/grafana/sink.json")), &dashboard))
	var queries []string
	for _, variable := range dashboard.Templating.List[1:] { // the first is the data source
		queries = append(queries, regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).ReplaceAllString(variable.Query, `count by ($2) ($1) unless on ($2) vector(1)`))
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	if len(queries) < 20 {
		t.Fatalf("only %d queries", len(queries))
	}
	chosen := strings.NewReplacer("$instance", sink.HTTP, "$mapping", r.name, "$__rate_interval", "1m", "$__range", "1h")
	for _, query := range queries {
		testenv.Await(t, "data from "+query, func() (bool, string) {
			response, err := http.PostForm("http://"+address+"/api/v1/query", url.Values{"query": {chosen.Replace(query)}})
			if err != nil {
				return false, err.Error()
			}
			defer response.Body.Close()
			var answer struct {
				Error string
				Data  struct{ Result []json.RawMessage }
			}
			err = json.NewDecoder(response.Body).Decode(&answer)
			saw := fmt.Sprintf("%v %s %s", err, answer.Error, answer.Data.Result)
			return len(answer.Data.Result) > 0 && !strings.Contains(saw, "NaN"), saw
		})
	}
}

func TestEveryMetricIsOnAPanelAndInTheManual(t *testing.T) {
	r := &rig{T: t}
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	testenv.Check(t, json.Unmarshal([]byte(r.read("../../deploy/grafana/sink.json")), &dashboard))
	queries, manual := fmt.Sprint(dashboard.Panels), r.read("../../docs/monitoring.md")

	descriptions := make(chan *prometheus.Desc)
	go func() {
		defer close(descriptions)
		admin.NewMetrics().Collector(nil).Describe(descriptions)
	}()
	count := 0
	for description := range descriptions {
		count++
		name := regexp.MustCompile(`sink_\w+`).FindString(description.String())
		isIn := regexp.MustCompile(name + `(_bucket|_sum)?\b`).MatchString
		if !isIn(queries) {
			t.Errorf("%s is on no panel of deploy/grafana/sink.json", name)
		}
		if !isIn(manual) {
			t.Errorf("%s is not in docs/monitoring.md", name)
		}
	}
	if count < 20 {
		t.Errorf("only %d metrics", count)
	}

	for _, alert := range regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(r.read("../../deploy/prometheus/alerts.yml"), -1) {
		r.expectText(manual, "`"+alert[1]+"`")
	}
}

func TestDashboardShowsNoUnknownLagAsZero(t *testing.T) {
	testenv.SkipIfShort(t)
	r := &rig{T: t, dir: t.TempDir()}
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	testenv.Check(t, json.Unmarshal([]byte(r.read("../../deploy/grafana/sink.json")), &dashboard))

	// Instance b does not know the lag of two mappings, and so has no figure for those.
	rules := "tests:\n- interval: 1m\n  input_series:\n"
	addSeries := func(name, instance, mapping string, value int) {
		rules += fmt.Sprintf("  - {series: '%s{instance=%q,mapping=%q}', values: '%d'}\n", name, instance, mapping, value)
	}
	for mapping, lag := range map[string]int{"idle": 0, "unknown": 0, "partly": 7} {
		addSeries("sink_lag_messages", "a", mapping, lag)
		addSeries("sink_lag_seconds", "a", mapping, lag)
		addSeries("sink_lag_unknown", "a", mapping, 0)
	}
	addSeries("sink_lag_unknown", "b", "unknown", 1)
	addSeries("sink_lag_unknown", "b", "partly", 1)

	rules += "  promql_expr_test:\n"
	isLag := regexp.MustCompile(`sink_lag_(messages|seconds)`).MatchString
	for _, panel := range dashboard.Panels {
		if !isLag(panel.Targets[0].Expr) {
			continue
		}
		for mapping, want := range map[string]string{"idle": "{labels: '{}', value: 0}", "unknown": "", "partly": "{labels: '{}', value: 7}"} {
			query := strings.NewReplacer("$instance", ".*", "$mapping", mapping).Replace(panel.Targets[0].Expr)
			rules += fmt.Sprintf("  - {expr: 'sum(%s)', eval_time: 0m, exp_samples: [%s]}\n", query, want)
		}
	}
	if count := strings.Count(rules, "expr:"); count < 9 {
		t.Fatalf("only %d queries", count)
	}
	r.shell("promtool test rules " + r.write("dashboard_test.yml", rules))
}

func TestArchiveAndImageBuildsRunOutsideTheCheckout(t *testing.T) {
	r := newRig(t)
	platform, name := runtime.GOOS+"/"+runtime.GOARCH, "chsink-v0-test-"+runtime.GOOS+"-"+runtime.GOARCH
	r.shell(fmt.Sprintf("make dist VERSION=v0-test PLATFORMS=%s DIST=%s; cd %[2]s; $(command -v sha256sum || echo shasum -a 256) -c SHA256SUMS; tar xzf %[3]s.tar.gz", platform, r.dir, name))
	if runtime.GOOS == "linux" {
		r.expectText(r.read(filepath.Join(r.dir, "SHA256SUMS")), name+".tar.gz\n", name+".deb\n", name+".rpm\n")
	}
	dockerfile := r.read("../../Dockerfile")
	r.shell(regexp.MustCompile(`RUN (.*go build .*)`).FindStringSubmatch(dockerfile)[1],
		"OUT="+filepath.Join(r.dir, "image"), "VERSION=v0-test", "TARGETOS="+runtime.GOOS, "TARGETARCH="+runtime.GOARCH)
	r.expectText(dockerfile, "\nUSER 65532")
	for _, dir := range []string{name, "image"} {
		binary := filepath.Join(r.dir, dir, "sink")
		r.expectText(r.shell(binary+" version"), "sink v0-test (")
		if file, err := elf.Open(binary); err == nil && slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
			t.Errorf("%s is not static", binary)
		}
	}
	r.create(2, windowedIDs)
	r.produce(2, 0, 100, plain)
	r.runExample("sh", "-c", fmt.Sprintf("cd %s && exec ./sink run --config %s", filepath.Join(r.dir, name), r.configure(r.mapping(exact))))
	r.expectOnce(100)
}

func TestDeployedConfigurationsLoad(t *testing.T) {
	r := &rig{T: t, dir: t.TempDir()}
	var configMap struct{ Data map[string]string }
	testenv.Check(t, yaml.Unmarshal([]byte(r.read("../../deploy/kubernetes/sink.yaml")), &configMap))
	for _, file := range []string{r.write("sink.yaml", configMap.Data["sink.yaml"]), "../../deploy/compose/sink/sink.yaml"} {
		_, err := config.Load(file, []source.Driver{kafka.Driver()})
		testenv.Check(t, err)
	}
}
