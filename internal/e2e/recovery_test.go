package e2e_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/intent"
	"chsink/internal/status"
)

func (r *rig) deleteBefore(offset int64) {
	r.Helper()
	deleted, err := r.broker.Admin.DeleteRecords(r.Context(), kadm.Offsets{r.name: {0: {Topic: r.name, At: offset}}})
	testenv.Check(r, err)
	testenv.Check(r, deleted.Error())
}

func TestExpiredOffset(t *testing.T) {
	r := newRig(t)
	r.create(1, idTable+windowed)
	r.produce(1, 0, 600, plain)
	r.commit(300, "")
	r.deleteBefore(450)

	r.source = "start_from: latest, on_offset_lost: stop"
	sink := r.start(exact)
	if m := sink.awaitTrouble(status.CauseSource, "offsets 300 to 449"); m.State != status.Paused {
		t.Errorf("status: %+v", m)
	}
	sink.terminate()
	if confirmed := r.broker.CommittedSum(r.name, r.name); confirmed != 300 {
		t.Errorf("the offset moved to %d", confirmed)
	}
	r.db.Expect("SELECT count() FROM t", "0")

	r.source = "start_from: latest"
	sink = r.start(exact + "name: m")
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Expect("SELECT count(), min(id) FROM t", "150\t450")
	r.expectText(sink.metrics(), `sink_lost_messages_total{mapping="m"} 150`+"\n")
}

func TestOffsetBeyondTheEndNeverSkips(t *testing.T) {
	r := newRig(t)
	r.create(1, idTable+windowed)
	r.produce(1, 0, 10, plain)
	r.commit(1000, "")
	sink := r.start(exact)
	r.expectOnce(10)
	r.expectText(sink.Log(), "has been cut short")
	sink.await("a counted reset", func(m status.Mapping) bool { return m.Resets == 1 })
}

// A group's offsets can come from another cluster, with an intent for that cluster's topic.
func TestIntentOfAnotherTopicIsAskedAbout(t *testing.T) {
	r := newRig(t)
	r.create(1, idTable+windowed)
	r.produce(1, 0, 10, plain)
	foreign := intent.Intent{Time: time.Now(), TopicID: "another", Ranges: []intent.Range{{Partition: "0", Start: 5, End: 8}}}
	r.commit(5, foreign.String())

	r.source = "on_offset_lost: stop"
	sink := r.start(exact)
	sink.awaitTrouble(status.CauseSource, "belongs to another topic")
	sink.terminate()
	r.db.Expect("SELECT count() FROM t", "0")

	r.source = ""
	sink = r.start(exact + "name: m")
	r.expectOnce(10)
	r.expectText(sink.metrics(), `sink_offset_resets_total{mapping="m"} 1`+"\n")
}

func TestPartitionWithoutItsOffsetPausesUntilASeek(t *testing.T) {
	r := newRig(t)
	r.create(2, idTable+windowed)
	r.broker.Produce(r.name, 0, plain(100), plain(0), plain(1))
	testenv.Await(t, "the commit", func() (bool, string) {
		err := r.broker.Admin.CommitAllOffsets(t.Context(), r.name, kadm.Offsets{r.name: {1: {Topic: r.name, Partition: 1, LeaderEpoch: -1}}})
		return err == nil, fmt.Sprint(err)
	})

	r.source = "start_from: latest, on_offset_lost: stop"
	var sink *instance
	for restarted := range 2 {
		sink = r.start(exact + "name: m")
		sink.awaitTrouble(status.CauseSource, "has no offset for this partition")
		if restarted == 0 {
			sink.terminate()
		}
	}
	sink.awaitPartitions(2)
	sink.control(0, "seek", "m", "--partition", "0", "--to", "1")
	r.expectOnce(2)
}

func TestStartFromATime(t *testing.T) {
	r := newRig(t)
	r.create(2, idTable)
	at := time.Now().Add(-time.Hour).Truncate(time.Second)
	record := func(partition int32, id int, after time.Duration) *kgo.Record {
		return &kgo.Record{Topic: r.name, Partition: partition, Value: []byte(plain(id)), Timestamp: at.Add(after)}
	}
	r.broker.Send(record(0, 100, -time.Second), record(0, 0, 0), record(0, 1, time.Second), record(1, 101, -time.Second))
	r.start("start_from: " + at.UTC().Format(time.RFC3339))
	r.expectOnce(2)
}

func TestRecreatedTopic(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode string) {
		r := newRig(t)
		r.create(2, idTable+windowed)
		r.source = "start_from: latest"
		sink := r.start(mode)
		sink.awaitPartitions(2)
		r.produce(2, 0, 100, plain)
		r.broker.Produce(r.name, 0, "bad")
		r.expectOnce(100)

		// Frozen, it never sees the topic missing, and the new one outgrows the old offsets.
		sink.Signal(syscall.SIGSTOP)
		_, err := r.broker.Admin.DeleteTopic(t.Context(), r.name)
		testenv.Check(t, err)
		r.broker = testenv.NewBroker(t, r.broker.Address)
		r.broker.CreateTopics(2, nil, r.name)
		r.produce(2, 100, 200, plain)
		r.broker.Produce(r.name, 0, "bad")
		r.produce(2, 200, 400, plain)
		sink.Signal(syscall.SIGCONT)
		r.expectOnce(400)
		r.db.Expect("SELECT count(), uniqExact(offset) FROM sink_dead_letters FINAL", "2\t1")
		sink.await("a counted reset of each partition", func(m status.Mapping) bool { return m.Resets == 2 })

		_, err = r.broker.Admin.DeleteTopic(t.Context(), r.name)
		testenv.Check(t, err)
		sink.awaitTrouble(status.CauseSource, "does not exist")
		r.broker = testenv.NewBroker(t, r.broker.Address)
		r.broker.CreateTopics(3, nil, r.name)
		r.produce(3, 400, 410, plain)
		r.expectOnce(410)
	})
}

func TestMemberRemovedFromItsGroup(t *testing.T) {
	r := newRig(t)
	r.create(4, idTable+windowed)
	sink := r.start(exact)
	stop := r.load(4, plain)
	for range 3 {
		sink.awaitProgress()
		groups, err := r.broker.Admin.DescribeGroups(t.Context(), r.name)
		testenv.Check(t, err)
		leave := kmsg.NewPtrLeaveGroupRequest()
		leave.Group, leave.Members = r.name, []kmsg.LeaveGroupRequestMember{{MemberID: groups[r.name].Members[0].MemberID}}
		_, err = leave.RequestWith(t.Context(), r.broker.Client)
		testenv.Check(t, err)
		sink.awaitProgress()
	}
	r.expectOnce(stop())
}

func TestKafkaBatchLargerThanTheMemoryLimitAllows(t *testing.T) {
	for name, codec := range map[string]kgo.CompressionCodec{"uncompressed": kgo.NoCompression(), "zstd": kgo.ZstdCompression()} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.create(1, textTable+windowed)
			r.top = "memory_limit: 128MiB"
			producer := testenv.NewBroker(t, r.broker.Address, kgo.ManualFlushing(), kgo.ProducerBatchCompression(codec))
			for id := range 55 {
				value := fmt.Appendf(nil, `{"id":%d,"s":"%s"}`, id, strings.Repeat("x", 1<<20))
				producer.Client.Produce(t.Context(), &kgo.Record{Topic: r.name, Value: value}, nil)
			}
			testenv.Check(t, producer.Client.Flush(t.Context()))
			r.start(exact + "batch: {bytes: 8MiB, interval: 100ms}")
			r.expectOnce(55)
		})
	}
}

func TestBrokerRestartsUnderLoad(t *testing.T) {
	t.Parallel()
	kafka := testenv.OwnKafka(t, testserver.KafkaOptions{})
	r := newRigOn(t, servers.ClickHouse(t), kafka.Address)
	r.create(4, idTable+windowed)
	a, b := r.start(exact), r.start(exact)
	stop := r.load(4, plain)
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		a.awaitProgress()
		b.awaitProgress()
		kafka.Stop(signal)
		a.awaitTrouble(status.CauseSource, "")
		testenv.Check(t, kafka.Start(t.Context()))
	}
	r.expectOnce(stop())
}

func TestLeadersMoveAndOneHasLostItsTail(t *testing.T) {
	t.Parallel()
	cluster := testenv.FakeKafka(t, kfake.NumBrokers(3))
	r := newRigOn(t, servers.ClickHouse(t), cluster.ListenAddrs()[0])
	r.create(1, idTable+windowed)
	sink := r.start(exact)
	move := func() { testenv.Check(t, cluster.MoveTopicPartition(r.name, 0, (cluster.LeaderFor(r.name, 0)+1)%3)) }
	for round := range 3 {
		r.produce(1, 10*round, 10*round+10, plain)
		r.expectOnce(10*round + 10)
		if round == 2 {
			// The next leader says that the last epoch ended at 25, so what it has from there on is new.
			cluster.ControlKey(int16(kmsg.OffsetForLeaderEpoch), func(req kmsg.Request) (kmsg.Response, error, bool) {
				resp := req.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
				resp.Topics = []kmsg.OffsetForLeaderEpochResponseTopic{{Topic: r.name, Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{EndOffset: 25}}}}
				return resp, nil, true
			})
		}
		move()
	}
	r.db.Await("SELECT count(), countIf(id >= 25) FROM t", "35\t10")
	r.expectText(sink.Log(), "has been cut short")
}
