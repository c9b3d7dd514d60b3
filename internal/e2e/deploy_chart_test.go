package e2e_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"chsink/internal/dev/testenv"
)

// allOptions turns on everything that the chart has.
const allOptions = `
config: |
  sources:
    main: {brokers: [kafka:9092], sasl: {mechanism: plain}, username: sink, password_file: /run/secrets/sink/kafka-password}
  clickhouse: {addresses: ["${CLICKHOUSE}"]}
  memory_limit: 1GiB
  mappings:
    - {topic: readings, table: readings, format: avro, schema_file: reading.avsc, batch: {rows: 1000000}}
files: {reading.avsc: '{"type": "record", "name": "Reading", "fields": [{"name": "id", "type": "long"}]}'}
secret: {name: logins}
resources: {limits: {memory: 1.25Gi}}
env: [{name: CLICKHOUSE, value: "clickhouse:9000"}]
imagePullSecrets: [{name: images}]
podAnnotations: {team: data}
podLabels: {team: data}
serviceAccountName: loader
nodeSelector: {pool: data}
tolerations: [{key: data, operator: Exists}]
affinity: {podAntiAffinity: {}}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
alerts: {enabled: true, labels: {release: prometheus}, runbookBase: "https://example.com/chsink/"}
dashboard: {enabled: true}
autoscaling: {enabled: true, prometheusAddress: "http://prometheus:9090", lagPerReplica: 1000000, authenticationRef: prometheus, authModes: bearer}
`

// manifest has the fields of Kubernetes objects that the tests look at.
type manifest struct {
	Kind     string
	Metadata struct{ Name string }
	Data     map[string]string
	Spec     struct {
		Replicas  *int
		ClusterIP string `yaml:"clusterIP"`
		Template  struct {
			Metadata struct{ Annotations map[string]string }
			Spec     podSpec
		}
		Groups   yaml.Node
		Triggers []struct{ Metadata map[string]string }
	}
}

type podSpec struct {
	MountsToken  *bool `yaml:"automountServiceAccountToken"`
	ServiceLinks *bool `yaml:"enableServiceLinks"`
	Security     struct {
		NonRoot bool              `yaml:"runAsNonRoot"`
		Seccomp map[string]string `yaml:"seccompProfile"`
	} `yaml:"securityContext"`
	Containers []struct {
		Env      []struct{ Name, Value string }
		Security struct {
			Escalates    *bool `yaml:"allowPrivilegeEscalation"`
			ReadOnly     bool  `yaml:"readOnlyRootFilesystem"`
			Capabilities map[string][]string
		} `yaml:"securityContext"`
	}
}

// chartRig renders the chart as the release "orders" in the namespace "shop".
type chartRig struct {
	*rig
	helm string
	// withAllOptions is the flag that gives Helm allOptions.
	withAllOptions string
}

func newChartRig(t *testing.T) *chartRig {
	testenv.SkipIfShort(t)
	t.Parallel()

	r := &rig{T: t, dir: t.TempDir()}
	helm := r.shell(".ci/install --helm || { echo 'Helm is missing; run .ci/install helm'; exit 1; }")
	return &chartRig{rig: r, helm: strings.TrimSpace(helm), withAllOptions: "--values=" + r.write("values.yaml", allOptions)}
}

// run runs Helm on the chart, and gives it no cluster to talk to.
func (c *chartRig) run(args ...string) (output, complaints string, err error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(c.Context(), c.helm, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = "../../deploy/helm", []string{"HOME=" + c.dir}, &stderr
	out, err := cmd.Output()
	return string(out), stderr.String(), err
}

func (c *chartRig) render(flags ...string) map[string]manifest {
	c.Helper()
	out, complaints, err := c.run(append([]string{"template", "orders", ".", "--namespace=shop"}, flags...)...)
	if err != nil {
		c.Fatalf("helm template %v: %v\n%s", flags, err, complaints)
	}
	return c.parseManifests(out)
}

// parseManifests returns the objects by their kind and name, like Service/sink.
func (r *rig) parseManifests(text string) map[string]manifest {
	r.Helper()
	objects := map[string]manifest{}
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var object manifest
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		testenv.Check(r, err)
		objects[object.Kind+"/"+object.Metadata.Name] = object
	}
}

// checkOffline gives sink the files and the environment that a pod would have, with the Secret in a folder of the test's.
func (c *chartRig) checkOffline(objects map[string]manifest) {
	c.Helper()
	for _, key := range []string{"token", "clickhouse-password", "kafka-password"} {
		c.write(key, "secret")
	}
	moved := strings.NewReplacer("/run/secrets/sink", c.dir)
	for name, text := range objects["ConfigMap/orders-sink"].Data {
		c.write(name, moved.Replace(text))
	}

	var env []string
	for _, variable := range objects["Deployment/orders-sink"].Spec.Template.Spec.Containers[0].Env {
		env = append(env, variable.Name+"="+moved.Replace(variable.Value))
	}
	c.expectText(strings.Join(env, "\n"), "SINK_HTTP_PEERS=orders-sink.shop.svc:9108")
	c.shell(servers.Binary(c)+" check --offline --config "+filepath.Join(c.dir, "sink.yaml"), env...)
}

func TestChartPassesLintAndItsConfigurationPassesCheck(t *testing.T) {
	c := newChartRig(t)
	plainPod := c.parseManifests(c.read("../../deploy/kubernetes/sink.yaml"))["Deployment/sink"].Spec.Template.Spec
	plainPod.Containers[0].Env = nil

	for flag, objectCount := range map[string]int{"--values=" + os.DevNull: 3, c.withAllOptions: 7} {
		out, complaints, err := c.run("lint", "--strict", ".", flag)
		if err != nil {
			t.Errorf("helm lint %s: %v\n%s%s", flag, err, out, complaints)
		}

		objects := c.render(flag)
		if len(objects) != objectCount || objects["Service/orders-sink"].Spec.ClusterIP != "None" {
			t.Fatalf("%s gives %d objects, want %d with a headless Service", flag, len(objects), objectCount)
		}
		c.checkOffline(objects)

		deployment := objects["Deployment/orders-sink"].Spec
		deployment.Template.Spec.Containers[0].Env = nil
		if !reflect.DeepEqual(deployment.Template.Spec, plainPod) {
			t.Errorf("%s: the pod is not locked down like that of deploy/kubernetes: %+v", flag, deployment.Template.Spec)
		}
		if _, isScaled := objects["ScaledObject/orders-sink"]; isScaled == (deployment.Replicas != nil) {
			t.Errorf("%s: either Helm or KEDA must set the number of instances", flag)
		}
	}
}

func TestChartReplacesPodsOnlyForWhatIsNotReloaded(t *testing.T) {
	c := newChartRig(t)
	annotations := func(config string) string {
		objects := c.render("--set-file=config=" + c.write("sink.yaml", config))
		if got := objects["ConfigMap/orders-sink"].Data["sink.yaml"]; got != config {
			t.Errorf("the configuration %q has become %q", config, got)
		}
		return fmt.Sprint(objects["Deployment/orders-sink"].Spec.Template.Metadata.Annotations)
	}

	first := annotations("mappings: [{topic: a, table: a}]\n")
	if annotations("  # {{ no template }} <&>\nlog: {level: debug}\nmappings: [{topic: b, table: b}]") != first {
		t.Error("a change that sink reloads replaces the pods")
	}
	if annotations("log: {format: json}\nmappings: [{topic: a, table: a}]\n") == first {
		t.Error("a change that takes a restart leaves the pods as they are")
	}
}

func TestChartRefusesValuesThatCannotWork(t *testing.T) {
	c := newChartRig(t)
	for values, want := range map[string]string{
		"replicaCount=3":            "replicaCount",
		"config=sink.yaml":          "--set-file",
		"config=memory_limit: 1GiB": "raise it a little above memory_limit",
		"alerts.enabled=true":       "set serviceMonitor.enabled",
		"autoscaling.enabled=true":  "autoscaling.prometheusAddress is required",
		"autoscaling.minReplicas=0": "minReplicas",
	} {
		_, complaints, err := c.run("template", ".", "--set", values)
		if err == nil || !strings.Contains(complaints, want) {
			t.Errorf("%s: got %v, want an error with %q:\n%s", values, err, want, complaints)
		}
	}
}

func TestChartHasTheProjectsDashboardAndItsOwnReleasesAlerts(t *testing.T) {
	c := newChartRig(t)
	objects := c.render(c.withAllOptions)
	if objects["ConfigMap/orders-sink-dashboard"].Data["sink.json"] != c.read("../../deploy/grafana/sink.json") {
		t.Error("the chart's dashboard is not the project's")
	}

	rules, err := yaml.Marshal(map[string]yaml.Node{"groups": objects["PrometheusRule/orders-sink"].Spec.Groups})
	testenv.Check(t, err)
	count := strings.Count(c.read("../../deploy/prometheus/alerts.yml"), "- alert:")
	c.expectText(c.shell("promtool check rules "+c.write("rules.yml", string(rules))), fmt.Sprintf(" %d rules found", count))

	c.shell("promtool test rules " + c.write("rules_test.yml", `
rule_files: [rules.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'sink_stalled{namespace="shop", job="orders-sink", mapping="ours", cause="view"}', values: 1x5}
      - {series: 'sink_stalled{namespace="shop", job="orders-sink", mapping="paused", cause="operator"}', values: 1x5}
      - {series: 'sink_stalled{namespace="shop", job="logs-sink", mapping="theirs", cause="view"}', values: 1x5}
      - {series: 'sink_stalled{namespace="test", job="orders-sink", mapping="theirs", cause="view"}', values: 1x5}
    alert_rule_test:
      - alertname: SinkStalled
        eval_time: 5m
        exp_alerts:
          - exp_labels: {namespace: shop, job: orders-sink, mapping: ours, cause: view, severity: critical}
            exp_annotations:
              summary: ours is stalled, in whole or in part; the cause is view
              runbook_url: https://example.com/chsink/docs/troubleshooting.md#a-mapping-is-stalled
`))
}

// lagging is a mapping that is shared evenly by two instances. Its lag is in millions of messages, the lagPerReplica of allOptions.
type lagging struct {
	lag, partitions float64
	state           string
	isLimited       bool
}

// series is what one of the two instances reports, by the metric's name and the labels after the mapping's.
func (m lagging) series() map[string]float64 {
	values := map[string]float64{"sink_partitions{": m.partitions / 2, "sink_rate_limited{": 0}
	values[fmt.Sprintf("sink_state{state=%q,", m.state)] = 1
	if m.isLimited {
		values["sink_rate_limited{"] = 1
	}
	if m.state != "starting" { // while the lag is unknown, it is absent
		values["sink_lag_messages{"] = m.lag * 1e6 / 2
	}
	return values
}

func TestChartScalesOnlyOnLagThatMoreInstancesWouldLessen(t *testing.T) {
	c := newChartRig(t)
	trigger := c.render(c.withAllOptions)["ScaledObject/orders-sink"].Spec.Triggers[0].Metadata
	if trigger["threshold"] != "1" || trigger["ignoreNullValues"] != "false" {
		t.Errorf("KEDA must take the result for the number of instances, and no result for an error: %v", trigger)
	}

	const unchanged = -1
	idle := lagging{partitions: 8, state: "running"}
	tests := "tests:\n"
	for name, s := range map[string]struct {
		mappings []lagging
		// down is the number of further instances that do not answer.
		down, want int
	}{
		"no lag":                      {mappings: []lagging{idle}, want: 0},
		"the largest demand counts":   {mappings: []lagging{{3.2, 8, "running", false}, {2, 8, "running", false}}, want: 4},
		"no more than the partitions": {mappings: []lagging{{50, 6, "running", false}, idle}, want: 6},
		"all is paused":               {mappings: []lagging{{50, 8, "paused", false}}, want: 0},
		"a stall":                     {mappings: []lagging{{50, 8, "stalled", false}, idle}, want: unchanged},
		"a stall beside a busy one":   {mappings: []lagging{{50, 8, "stalled", false}, {3, 8, "running", false}}, want: 3},
		"retries":                     {mappings: []lagging{{50, 8, "waiting", false}}, want: unchanged},
		"unknown lag":                 {mappings: []lagging{{0, 8, "starting", false}, {1, 8, "running", false}}, want: unchanged},
		"a rate limit":                {mappings: []lagging{{50, 8, "running", true}}, want: unchanged},
		"an instance is down":         {mappings: []lagging{idle}, down: 1, want: unchanged},
		"no metrics":                  {want: unchanged},
	} {
		tests += fmt.Sprintf("- name: %s\n  interval: 1m\n  input_series:\n", name)
		add := func(start, labels string, value float64) {
			tests += fmt.Sprintf("  - {series: '%s%s,job=\"orders-sink\"}', values: '%.0f'}\n", start, labels, value)
		}
		add("up{", `namespace="another"`, 0)
		for instance := range s.down {
			add("up{", fmt.Sprintf(`namespace="shop",instance="down%d"`, instance), 0)
		}
		for instance := 0; instance < 2 && len(s.mappings) > 0; instance++ {
			target := fmt.Sprintf(`namespace="shop",instance="%d"`, instance)
			add("up{", target, 1)
			add("sink_build_info{", target, 1)
			for number, m := range s.mappings {
				for start, value := range m.series() {
					add(start, fmt.Sprintf(`mapping="%d",%s`, number, target), value)
				}
			}
		}

		want := ""
		if s.want != unchanged {
			want = fmt.Sprintf("{labels: '{}', value: %d}", s.want)
		}
		tests += fmt.Sprintf("  promql_expr_test: [{expr: %q, eval_time: 0m, exp_samples: [%s]}]\n", trigger["query"], want)
	}
	c.shell("promtool test rules " + c.write("scaling_test.yml", tests))
}
