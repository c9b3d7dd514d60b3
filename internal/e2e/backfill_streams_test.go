package e2e_test

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
)

func TestBackfillOfAChangeStreamIsKilledBetweenTwoShards(t *testing.T) {
	r := newShardRig(t)
	r.onBoth("CREATE TABLE copy " + articleColumns + replacingByID)
	r.onBoth("SYSTEM STOP MERGES copy")
	for id := range 10 {
		r.broker.Send(r.article("c", id, 1, fmt.Sprintf(`"%d"`, id)), r.article("u", id, 2, unchanged))
	}
	args := backfillArgs(r.configure(r.mapping(whole(20)+byOffsets+"shard_by: id")), "earliest", "latest", "--table", "copy")

	r.shards[1].Relay.OnInsert(func(in testserver.Insert) testserver.Verdict { return in.Step == testserver.BeforeData })
	killed := r.startBackfill(args)
	r.shards[0].Await("SELECT count() > 0 FROM copy", "1")
	killed.Stop(syscall.SIGKILL)
	r.openSecondShard()

	r.broker.Send(r.article("u", 0, 3, `"later"`))
	r.expectCommand(0, "", args, "finishing the range of an earlier run", "0 dead letter(s)")
	for _, shard := range r.shards {
		shard.Expect("SELECT count(), uniqExactIf(id, n = 2 AND body = toString(id)) FROM copy", "5\t5")
	}
}

func TestBackfillTruncatesNoTableThatAnIdleTopicShares(t *testing.T) {
	r := newRig(t)
	r.db.Query("CREATE TABLE t " + copyOfIDs)
	r.db.Query("CREATE TABLE u " + copyOfIDs)
	busy, idle, alone := r.name+"_t_a", r.name+"_t_b", r.name+"_u_a"
	r.broker.CreateTopics(1, nil, busy, idle, alone)
	for id, topic := range []string{busy, idle, alone} {
		r.broker.Produce(topic, 0, insertedAt(1, id, 0))
	}
	file := r.configure(applying + "name: m, table_from_topic: old_$1, topic_pattern: '" + r.name + "_(.)_.'")
	args := backfillArgs(file, "earliest", "latest", "--table", "$1")
	r.expectCommand(0, "", args, "3 row(s)")

	r.broker.Produce(busy, 0, truncatedAt(2))
	r.broker.Produce(alone, 0, truncatedAt(2), insertedAt(3, 3, 0))
	r.expectCommand(0, "", args, "1 dead letter(s)")
	r.db.Expect(idsIn("t"), "[0,1]")
	r.db.Expect(idsIn("u"), "[3]")
}

func TestBackfillEndsBehindACompactedGap(t *testing.T) {
	r := newRig(t)
	r.db.Query("CREATE TABLE t " + idTable + windowed)
	r.createCompactedTopic()
	send := func(id, key int) {
		r.broker.Send(&kgo.Record{Topic: r.name, Key: fmt.Append(nil, key), Value: []byte(plain(id))})
	}
	for id := range 10 {
		send(id, id)
	}
	to := tick()
	send(10, 8)
	send(11, 9)

	next := 12
	testenv.Await(t, "compaction", func() (bool, string) {
		send(next, next) // a new segment lets the cleaner have the last one
		next++
		reader := testenv.NewBroker(t, r.broker.Address, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{r.name: {0: kgo.NewOffset().At(8)}}))
		defer reader.Client.Close()
		first := reader.Client.PollRecords(t.Context(), 1).Records()[0].Offset
		return first == 10, fmt.Sprint("offset ", first)
	})

	args := backfillArgs(r.configure(r.mapping(exact)), "earliest", to.Format(time.RFC3339Nano))
	r.expectCommand(0, "", args, "loading 10 offset(s)", "8 message(s): 8 row(s)")
	r.expectIDs("t", 0, 8)
}

func TestBackfillOfAFixedRangeGoesOnBehindATransactionThatWasOpen(t *testing.T) {
	r := newRig(t)
	r.create(1, idTable+windowed)
	r.produce(1, 0, 5, plain)
	producer := testenv.NewBroker(t, r.broker.Address, kgo.TransactionalID(r.name))
	testenv.Check(t, producer.Client.BeginTransaction())
	producer.Produce(r.name, 0, plain(5))
	args := backfillArgs(r.configure(r.mapping(exact)), "earliest", tick().Format(time.RFC3339Nano))
	r.expectCommand(0, "", args, "5 row(s)")

	testenv.Check(t, producer.Client.EndTransaction(t.Context(), kgo.TryCommit))
	testenv.Await(t, "the transaction's marker", func() (bool, string) {
		ends, err := r.broker.Admin.ListCommittedOffsets(t.Context(), r.name)
		return err == nil && ends[r.name][0].Offset > 5, fmt.Sprint(ends, err)
	})
	r.produce(1, 6, 7, plain)
	r.expectCommand(0, "", args, "1 row(s)")
	r.expectIDs("t", 0, 6)
}
