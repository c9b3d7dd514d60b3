//go:build brokers

package e2e_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/status"
)

func TestDeployedKafkaOfThreeNodes(t *testing.T) {
	cluster := testenv.OwnKafkaCluster(t, testserver.KafkaOptions{Gated: true})
	t.Run("silent broker", func(t *testing.T) { testSilentBrokerBesideHealthyOnes(t, cluster) })
	t.Run("failing coordinator", func(t *testing.T) { testCoordinatorFailsAgainAndAgain(t, cluster) })
}

// Each process has a group under exactly_once and one under at_least_once. With the default session
// timeout, a member that is abandoned or cut off holds its group up for twice the bound.
func testCoordinatorFailsAgainAndAgain(t *testing.T, cluster *testenv.KafkaCluster) {
	for _, c := range []struct {
		name      string
		instances int
		outages   []outage
	}{
		{"one instance", 1, []outage{brokerFreeze, brokerFreeze, brokerFreeze}},
		{"two instances", 2, []outage{brokerKill, brokerFreeze, brokerFreeze}},
	} {
		t.Run(c.name, func(t *testing.T) {
			const partitions = 6
			r := newNodesRig(t, servers.ClickHouse(t), cluster)
			r.sessionTimeout = unset
			r.create(partitions, idTable+windowed)
			r.db.Query("CREATE TABLE loose " + idTable)
			loose := r.name + "_loose"
			r.groups = append(r.groups, loose)

			var sinks []*instance
			for range c.instances {
				sinks = append(sinks, r.startWith(r.mapping(exact), fmt.Sprintf("name: loose, topic: %s, table: loose, group: %s", r.name, loose)))
			}
			stop := r.loadAll(plain)
			settle := func() {
				for _, sink := range sinks {
					for n := range r.groups {
						sink.awaitMapping(n, "its share", func(m status.Mapping) bool { return len(m.Partitions) == partitions/c.instances })
					}
				}
				r.awaitFlow("the last fault")
			}

			defer r.logDelays()
			for _, o := range c.outages {
				settle()
				r.rideOut(o, "the coordinator", r.cluster.Coordinator(r.name))
			}

			total := stop()
			r.expectOnce(total)
			r.db.Await("SELECT uniqExact(id), max(id) FROM loose", fmt.Sprintf("%d\t%d", total, total-1))
		})
	}
}

// rideOut takes a broker out, expects rows to flow meanwhile, and brings it back.
func (r *nodesRig) rideOut(o outage, role string, node *testserver.KafkaNode) {
	r.Helper()
	o.begin(node)
	defer r.restore(o, node) // also after a failure, for the next test on this cluster
	r.expectFlow(o.name + " of " + role)
}

// The broker is silent only towards sink, so it stays in the metadata and keeps its partitions.
func testSilentBrokerBesideHealthyOnes(t *testing.T, cluster *testenv.KafkaCluster) {
	for _, c := range []struct {
		name                           string
		hasOffsets, running, firstSeed bool
	}{
		{name: "a new group"},
		{name: "a group with offsets", hasOffsets: true},
		{name: "while sink runs", hasOffsets: true, running: true},
		{name: "the first seed, for a new group", firstSeed: true},
		{name: "the first seed, for a group with offsets", hasOffsets: true, firstSeed: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			const partitions, round = 6, 600
			r := newNodesRig(t, servers.ClickHouse(t), cluster)
			r.sessionTimeout = unset
			r.create(partitions, idTable+windowed)
			hung := r.otherLeaders()[0]
			r.useGates(hung, c.firstSeed)

			var sink *instance
			r.produce(partitions, 0, round, plain)
			if c.hasOffsets {
				sink = r.start(exact)
				r.expectOnce(round)
			}
			if c.hasOffsets && !c.running {
				sink.terminate()
			}

			resume := hung.Gate.Silence()
			defer resume()
			r.produce(partitions, round, 2*round, plain)
			if !c.running {
				sink = r.start(exact)
			}
			r.expectHealthyAtOnce(hung, round, 2*round)

			sink.expectStalledBy(hung)
			r.produce(partitions, 2*round, 3*round, plain)
			r.expectHealthyAtOnce(hung, 2*round, 3*round)
			sink.expectStalledBy(hung) // the others' progress does not hide it

			resume()
			r.expectOnce(3 * round)
			sink.awaitRunning()
			testenv.Await(t, "the lag to be known", func() (bool, string) { return !sink.lagIsUnknown(), "lag_unknown" })
		})
	}
}

// useGates has sink reach the brokers through their gates, with one of them as its first or last seed.
func (r *nodesRig) useGates(special *testserver.KafkaNode, first bool) {
	var seeds []string
	for _, node := range r.cluster.Nodes {
		if node != special {
			seeds = append(seeds, node.Gate.Address())
		}
	}
	seeds = append(seeds, special.Gate.Address())
	if first {
		slices.Reverse(seeds)
	}
	r.brokers = strings.Join(seeds, ", ")
}

// expectHealthyAtOnce expects those of the ids that other brokers than the hung one have, and no others.
// They must be confirmed before a request to the hung broker can have timed out, which takes ten seconds.
func (r *nodesRig) expectHealthyAtOnce(hung *testserver.KafkaNode, from, to int) {
	r.Helper()
	began := time.Now()
	layout := r.cluster.Layout(r.name)
	healthy := 0
	for id := from; id < to; id++ {
		if layout[id%len(layout)].Leader != hung.ID {
			healthy++
		}
	}

	ends := r.cluster.Ends(r.name)
	testenv.Await(r, "the healthy partitions to be confirmed", func() (bool, string) {
		committed := r.cluster.Committed(r.name)
		for number, p := range layout {
			if p.Leader != hung.ID && committed[int32(number)] != ends[number] {
				return false, fmt.Sprintf("offsets %v, ends %v", committed, ends)
			}
		}
		return true, ""
	})
	took := time.Since(began).Round(100 * time.Millisecond)

	r.db.Expect(fmt.Sprint("SELECT count() FROM t WHERE id >= ", from), fmt.Sprint(healthy))
	r.Logf("the healthy partitions took %v", took)
	if took > 9*time.Second {
		r.Error("the healthy partitions waited for the hung broker")
	}
}

// expectStalledBy expects the status and the metrics to show a stall, and the status to name the broker.
func (i *instance) expectStalledBy(hung *testserver.KafkaNode) {
	i.rig.Helper()
	name := regexp.MustCompile(fmt.Sprintf(`broker %d\b|%s`, hung.ID, regexp.QuoteMeta(hung.Gate.Address())))
	m := i.await("a stall that is blamed on "+name.String(), func(m status.Mapping) bool {
		return m.State == status.Stalled && m.Stalled && m.Cause == status.CauseSource && name.MatchString(m.Reason)
	})
	i.rig.Logf("stalled: %s", m.Reason)

	if !i.lagIsUnknown() {
		i.rig.Errorf("the status does not say that the lag is unknown: %+v", m)
	}
	if metrics := i.metrics(); !regexp.MustCompile(`(?m)^sink_stalled\{.*cause="source".*\} 1$`).MatchString(metrics) {
		i.rig.Errorf("the metrics have no stall: %q", regexp.MustCompile(`(?m)^sink_stalled.*`).FindAllString(metrics, -1))
	}
}

func (i *instance) lagIsUnknown() bool {
	i.rig.Helper()
	_, body, err := i.Get(i.rig.Context(), "/api/status")
	testenv.Check(i.rig, err)
	var answer struct {
		Mappings []struct {
			LagUnknown bool `json:"lag_unknown"`
		}
	}
	testenv.Check(i.rig, json.Unmarshal(body, &answer))
	return answer.Mappings[0].LagUnknown
}
