//go:build brokers

package e2e_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/status"
)

// The broker enforces the ACLs that it is given, and keeps an empty group's offsets for a minute, which is the least.
func TestDeployedKafkaWithPolicies(t *testing.T) {
	kafka := testenv.OwnKafka(t, testserver.KafkaOptions{Gated: true, Properties: []string{
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "allow.everyone.if.no.acl.found=true",
		"offsets.retention.minutes=1", "offsets.retention.check.interval.ms=500",
	}})
	t.Run("late ACL", func(t *testing.T) { testStartFromLatestWithALateACL(t, kafka) })
	t.Run("takeover", func(t *testing.T) { testTakeoverFromTheJavaConsumer(t, kafka) })
	t.Run("expired offsets", func(t *testing.T) { testOffsetsExpireWhileSinkIsCutOff(t, kafka) })
	t.Run("quota", func(t *testing.T) { testReplayUnderAConsumerQuota(t, kafka) }) // the last, as the quota stays
}

// The batch is nearly three times what the quota allows in Kafka's window of eleven seconds,
// so some of the fetches that read it again get the empty answer of a throttled client.
func testReplayUnderAConsumerQuota(t *testing.T, kafka *testserver.Kafka) {
	const partitions, messages, messageBytes, bytesPerSecond = 2, 3000, 10_000, 1 << 20
	r := newRigOn(t, servers.ClickHouse(t), kafka.Address)
	r.broker = testenv.NewBroker(t, r.broker.Address, kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(100_000))
	r.create(partitions, idTable+windowed)
	padded := func(id int) string {
		return fmt.Sprintf(`{"id":%d,"padding":"%s"}`, id, strings.Repeat("x", messageBytes))
	}
	r.produce(partitions, 0, messages, padded)
	r.crash(testserver.BeforeAck, whole(messages))
	if open := r.intents(); open != partitions {
		t.Fatalf("%d partitions have an open batch", open)
	}

	altered, err := r.broker.Admin.AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id"}}, // without a name, for every client
		Ops:    []kadm.AlterClientQuotaOp{{Key: "consumer_byte_rate", Value: bytesPerSecond}},
	}})
	testenv.Check(t, err)
	testenv.Check(t, altered[0].Err)

	began := time.Now()
	sink := r.start(exact)
	r.produce(partitions, messages, messages+100, plain)
	r.expectOnce(messages + 100)
	took := time.Since(began).Round(time.Second)
	t.Logf("the replay took %v", took)
	if took < 10*time.Second {
		t.Error("the quota cannot have applied")
	}
	if m := sink.awaitRunning(); m.Replays != 1 || m.PossibleDuplicates != 0 {
		t.Errorf("status: %+v", m)
	}
}

// All instances are cut off at once, as the shortest retention is a minute.
func testOffsetsExpireWhileSinkIsCutOff(t *testing.T, kafka *testserver.Kafka) {
	const partitions, before, total = 2, 100, 200
	var sinks []*instance
	for _, policy := range []string{"stop", "earliest"} {
		for _, start := range []string{"earliest", "latest"} {
			r := newRigOn(t, servers.ClickHouse(t), kafka.Address)
			r.brokers = kafka.Gate.Address()
			r.source = fmt.Sprintf("on_offset_lost: %s, start_from: %s", policy, start)
			r.create(partitions, idTable+windowed)
			sink := r.start(exact)
			sink.awaitPartitions(partitions)
			r.produce(partitions, 0, before, plain)
			r.expectOnce(before)
			sinks = append(sinks, sink)
		}
	}

	resume := kafka.Gate.Silence()
	defer resume()
	for _, sink := range sinks {
		r := sink.rig
		r.produce(partitions, before, total, plain)
		testenv.Await(t, "the offsets to expire", func() (bool, string) {
			offsets := r.broker.Committed(r.name, r.name)
			return len(offsets) == 0, fmt.Sprint(offsets)
		})
	}
	resume()

	for _, sink := range sinks {
		r := sink.rig
		m := sink.await("a pause, or the end of the topic", func(m status.Mapping) bool {
			return m.State == status.Paused || r.broker.CommittedSum(r.name, r.name) == total
		})
		if strings.Contains(r.source, "stop") {
			sink.expectPauseAfter(m, before)
		} else {
			sink.expectCountedReset(total)
		}
	}
}

// expectPauseAfter expects a pause for the source, with no row beyond the first n.
func (i *instance) expectPauseAfter(m status.Mapping, n int) {
	r := i.rig
	r.Helper()
	r.Logf("%s: %s: %s", r.source, m.State, m.Reason)
	if m.State != status.Paused || m.Cause != status.CauseSource {
		r.Errorf("%s: the mapping has not paused: %+v", r.source, m)
	}
	r.db.Expect("SELECT count(), uniqExact(id) FROM t", fmt.Sprintf("%d\t%[1]d", n))
}

// expectCountedReset expects each of the ids 0 to n-1 once, and the loss of the offsets to be counted.
func (i *instance) expectCountedReset(n int) {
	r := i.rig
	r.Helper()
	var missing, twice int
	_, err := fmt.Sscan(r.db.Query(fmt.Sprintf("SELECT %d - uniqExact(id), count() - uniqExact(id) FROM t", n)), &missing, &twice)
	testenv.Check(r, err)

	m := i.awaitRunning()
	if missing > 0 || twice > 0 || m.Resets == 0 {
		r.Errorf("%s: %d messages are missing, %d are there twice, and %d resets are counted", r.source, missing, twice, m.Resets)
	}
}

// With these offsets and numbers, an intent for 64 partitions takes more than 1,024 bytes.
func TestDeployedKafkaWithLittleCommitMetadata(t *testing.T) {
	for _, limit := range []int{1024, 256} {
		t.Run(fmt.Sprint(limit, " bytes"), func(t *testing.T) {
			const partitions, firstOffset, round = 64, 1_000_000_000_000_000, 640
			const mapping = exact + "batch: {interval: 1s}"
			kafka := testenv.OwnKafka(t, testserver.KafkaOptions{Properties: []string{fmt.Sprint("offset.metadata.max.bytes=", limit)}})
			r := newRigOn(t, servers.ClickHouse(t), kafka.Address)
			r.create(partitions, idTable+windowed)
			testenv.Check(t, kafka.BeginLogsAt(t.Context(), r.name, firstOffset))

			total := 0
			for _, step := range []testserver.Step{testserver.BeforeAck, testserver.BeforeData} {
				r.produce(partitions, total, total+round, plain)
				total += round
				r.crashWithAnOpenBatch(step, mapping)

				sink := r.start(mapping)
				r.produce(partitions, total, total+round, plain)
				total += round
				r.expectOnce(total)
				if m := sink.awaitRunning(); m.Replays == 0 || m.PossibleDuplicates != 0 {
					t.Errorf("status: %+v", m)
				}
				sink.terminate()
			}
			if at := r.broker.Committed(r.name, r.name)[0].At; at <= firstOffset {
				t.Errorf("the offsets are not large: %d", at)
			}
		})
	}
}

// crashWithAnOpenBatch is like crash, but lets those inserts pass that sink abandons because their intent was refused.
func (r *rig) crashWithAnOpenBatch(step testserver.Step, mapping string) {
	r.Helper()
	running, killed := context.WithCancel(r.Context())
	defer killed()
	var held atomic.Bool
	r.onInsert(step, func() testserver.Verdict {
		if running.Err() != nil || r.intents() == 0 {
			return testserver.Pass
		}
		held.Store(true)
		<-running.Done()
		return testserver.Cut
	})

	sink := r.start(mapping)
	sink.await("an insert whose intent is stored", func(status.Mapping) bool { return held.Load() })
	sink.Stop(syscall.SIGKILL)
}

// By default the Java consumer also offers cooperative-sticky, so Kafka lets sink in beside it.
// With range alone, Kafka turns sink away.
func testTakeoverFromTheJavaConsumer(t *testing.T, kafka *testserver.Kafka) {
	for name, properties := range map[string][]string{
		"default assignors": {"group.protocol=classic"},
		"range only":        {"group.protocol=classic", "partition.assignment.strategy=org.apache.kafka.clients.consumer.RangeAssignor"},
		"consumer protocol": {"group.protocol=consumer"},
	} {
		t.Run(name, func(t *testing.T) {
			const partitions, client, remedy = 4, "old-loader", "stop that consumer"
			r := newRigOn(t, servers.ClickHouse(t), kafka.Address)
			r.sessionTimeout = unset
			r.create(partitions, idTable+windowed)
			r.produce(partitions, 0, 100, plain)
			java, err := kafka.ConsoleConsume(r.name, r.name, append(properties, "client.id="+client, "auto.commit.interval.ms=200")...)
			testenv.Check(t, err)
			t.Cleanup(func() { java.Stop(syscall.SIGKILL) })
			r.broker.AwaitNoLag(r.name, r.name)

			check := []string{"check", "--config", r.configure(r.mapping(exact))}
			report, _ := r.command("", check...)
			r.expectText(report, client, remedy)

			sink := r.start(exact)
			r.expectText(sink.awaitTrouble(status.CauseSource, remedy).Reason, client)

			java.Stop(syscall.SIGTERM)
			r.produce(partitions, 100, 200, plain)
			r.broker.AwaitNoLag(r.name, r.name)
			r.db.Expect("SELECT count(), uniqExact(id), min(id) FROM t", "100\t100\t100")
			sink.awaitRunning()
			r.expectNoText(r.expectCommand(0, "", check), remedy)
		})
	}
}

func testStartFromLatestWithALateACL(t *testing.T, kafka *testserver.Kafka) {
	const partitions = 2
	r := newRigOn(t, servers.ClickHouse(t), kafka.Address)
	allow := func(principal string) {
		created, err := r.broker.Admin.CreateACLs(t.Context(), kadm.NewACLs().Topics(r.name).
			ResourcePatternType(kadm.ACLPatternLiteral).Allow(principal).Operations(kadm.OpAll))
		testenv.Check(t, err)
		testenv.Check(t, created[0].Err)
	}
	r.create(partitions, idTable+windowed)
	r.produce(partitions, 0, 100, plain)

	// The topic's first ACL shuts out everyone else.
	allow("User:owner")
	testenv.Await(t, "the ACL", func() (bool, string) {
		topics, err := r.broker.Admin.ListTopics(t.Context(), r.name)
		return err != nil || topics.Error() != nil, "the topic is still open"
	})
	r.source = "start_from: latest"
	sink := r.start(exact)
	sink.awaitTrouble(status.CauseSource, "TOPIC_AUTHORIZATION_FAILED")

	allow("User:ANONYMOUS")
	sink.awaitPartitions(partitions)
	r.broker = testenv.NewBroker(t, r.broker.Address)
	r.produce(partitions, 100, 110, plain)
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Expect("SELECT count(), min(id) FROM t", "10\t100")
}
