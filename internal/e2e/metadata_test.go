package e2e_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"chsink/internal/dev/testenv"
	"chsink/internal/status"
)

// refuseMetadata has the cluster refuse commits with more than so many bytes of metadata.
func refuseMetadata(cluster *kfake.Cluster, limit int) *kfake.FaultHandle {
	tooLong := func(req kmsg.Request) bool {
		return len(*req.(*kmsg.OffsetCommitRequest).Topics[0].Partitions[0].Metadata) > limit
	}
	return cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, When: tooLong, Err: kerr.OffsetMetadataTooLarge, Count: -1})
}

func TestBatchesFitTheBrokersCommitMetadata(t *testing.T) {
	t.Parallel()
	cluster := testenv.FakeKafka(t)
	r := newRigOn(t, servers.ClickHouse(t), cluster.ListenAddrs()[0])
	r.create(20, idTable+windowed)
	r.produce(20, 0, 200, plain)

	tiny := refuseMetadata(cluster, 32)
	sink := r.start(exact)
	sink.awaitTrouble(status.CauseGuarantee, "raise the broker's offset.metadata.max.bytes")
	sink.terminate()
	r.db.Expect("SELECT count() FROM t", "0")
	tiny.Remove()

	refuseMetadata(cluster, 140)
	sink = r.start(exact)
	r.expectOnce(200)
	r.produce(20, 200, 400, plain)
	r.expectOnce(400)
	r.expectText(sink.Log(), "putting fewer partitions in a batch")
}

func TestExactlyOnceWaitsWhereCommitMetadataIsDropped(t *testing.T) {
	t.Parallel()
	cluster := testenv.FakeKafka(t)
	cluster.ControlKey(kmsg.OffsetCommit.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		req.(*kmsg.OffsetCommitRequest).Topics[0].Partitions[0].Metadata = nil
		return nil, nil, false
	})
	r := newRigOn(t, servers.ClickHouse(t), cluster.ListenAddrs()[0])
	r.create(1, idTable+windowed)
	r.produce(1, 0, 10, plain)

	sink := r.start(exact)
	sink.awaitTrouble(status.CauseGuarantee, "does not give commit metadata back")
	sink.terminate()
	r.db.Expect("SELECT count() FROM t", "0")

	r.start("delivery: at_least_once")
	r.expectOnce(10)
}
