package kafka

import (
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"chsink/internal/dev/testenv"
	"chsink/source"
)

// readAcrossAnElection has one message read and confirmed under one leader, and another sent to the next.
func (r *rig) readAcrossAnElection() *reader {
	r.Helper()
	r.admin.Produce(rigTopic, 0, "before")
	reader := r.open(source.Start{}).run()
	reader.awaitValues("before")
	reader.confirm()

	testenv.Check(r, r.cluster.MoveTopicPartition(rigTopic, 0, 1))
	r.admin.Produce(rigTopic, 0, "after")
	return reader
}

func TestServiceThatCannotVouchForEpochsIsReadOn(t *testing.T) {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.OffsetForLeaderEpoch.Int16(), -1)
	reader := newRig(t, 2, 1, kfake.MaxVersions(versions)).readAcrossAnElection()
	reader.awaitValues("before", "after")
	reader.awaitLosses()
}

func (r *rig) forgetEpochs() {
	answer(r, kmsg.OffsetForLeaderEpoch, func(req *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
		return &kmsg.OffsetForLeaderEpochResponse{Version: req.Version, Topics: []kmsg.OffsetForLeaderEpochResponseTopic{
			{Topic: rigTopic, Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{LeaderEpoch: -1, EndOffset: -1}}},
		}}
	})
}

func TestLeaderWithoutARecordOfTheEpochIsReadOnIfItHasTheLastMessage(t *testing.T) {
	r := newRig(t, 2, 1)
	r.forgetEpochs()
	reader := r.readAcrossAnElection()
	reader.awaitValues("before", "after")
	reader.awaitLosses()
}

func TestLeaderWithoutARecordOfTheEpochIsALossIfItHasOtherMessages(t *testing.T) {
	r := newRig(t, 2, 1)
	r.forgetEpochs()
	earlier := r.cluster.PartitionInfo(rigTopic, 0).Epoch
	testenv.Check(t, r.cluster.MoveTopicPartition(rigTopic, 0, 1))
	r.admin.Produce(rigTopic, 0, "other", "next")

	// The group has read offset 0 as the earlier leader wrote it.
	stored := kadm.Offsets{}
	stored.AddOffset(rigTopic, 0, 1, earlier)
	testenv.Check(t, r.admin.Admin.CommitAllOffsets(t.Context(), rigGroup, stored))
	reader := r.open(source.Start{}).run()
	reader.awaitValues("other", "next")
	reader.awaitLosses("partition 0 from 1 to 0")
}

func TestStaleEpochsBeforeKafka24AreNotSent(t *testing.T) {
	r := newRig(t, 2, 1, kfake.MaxVersions(kversion.V2_3_0()))
	testenv.Check(t, r.cluster.MoveTopicPartition(rigTopic, 0, 1))
	r.admin.Produce(rigTopic, 0, "a")
	r.commit(map[int32]int64{0: 0})
	r.alterMetadata(func(topic *kmsg.MetadataResponseTopic) { topic.Partitions[0].LeaderEpoch-- })

	r.open(source.Start{}).run().awaitValues("a")
}

func TestOlderMetadataDoesNotReplaceNewer(t *testing.T) {
	r := newRig(t, 2, 1)
	testenv.Check(t, r.cluster.MoveTopicPartition(rigTopic, 0, 1))
	r.admin.Produce(rigTopic, 0, "a")
	var lagging atomic.Bool
	var answers atomic.Int32
	r.alterMetadata(func(topic *kmsg.MetadataResponseTopic) {
		answers.Add(1)
		if lagging.Load() {
			topic.Partitions[0].Leader = 0
			topic.Partitions[0].LeaderEpoch--
		}
	})
	reader := r.open(source.Start{}).run()
	reader.awaitValues("a")

	lagging.Store(true)
	awaitCount(t, &answers, 2)
	lagging.Store(false)
	reader.expectNoProblemSoFar() // as a fetch from the old leader would be
}

// refuseACut has a reader refuse to go back from offset 3, and then lets the log grow past that offset.
func (r *rig) refuseACut() *reader {
	r.Helper()
	r.admin.Produce(rigTopic, 0, "a")
	r.commit(map[int32]int64{0: 3})
	reader := r.open(source.Start{}).refusingLosses().run()
	reader.awaitLosses("partition 0 from 3 to 0")
	r.admin.Produce(rigTopic, 0, "b", "c", "d")
	return reader
}

func TestCutIsAskedAboutUntilSomeoneAgrees(t *testing.T) {
	r := newRig(t, 1, 1)
	first := r.refuseACut()
	first.confirm() // as what was read before a cut is
	first.stop()

	// This is the stored form of version 1.
	if stored := r.admin.Committed(rigGroup, rigTopic)[0]; stored.At != 3 || stored.Metadata != "chsink-reset:1:cut:0" {
		t.Errorf("the group has %+v", stored)
	}
	second := r.open(source.Start{}).run()
	second.awaitValues("a", "b", "c", "d")
	second.awaitLosses("partition 0 from 3 to 0")
}

func TestSeekSettlesACut(t *testing.T) {
	reader := newRig(t, 1, 1).refuseACut()
	held := []*source.Assignment{reader.marks()[0].Assignment}
	_, err := reader.source.(source.Seeker).Seek(t.Context(), held, source.Target{Offset: new(int64(2))})
	testenv.Check(t, err)

	reader.awaitValues("c", "d")
	reader.awaitLosses("partition 0 from 3 to 0")
}
