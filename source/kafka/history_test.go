package kafka

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"chsink/internal/dev/testenv"
	"chsink/source"
)

const (
	expired   = "the group's offset has expired or has been deleted"
	recreated = "the topic was deleted and created again"
	missing   = "the group has begun the topic, and has no offset for this partition"
)

var latest = source.Start{Latest: true}

// awaitCount waits until a counter has grown by so much.
func awaitCount(t *testing.T, counter *atomic.Int32, more int32) {
	t.Helper()
	want := counter.Load() + more
	testenv.Await(t, "more requests", func() (bool, string) { return counter.Load() >= want, fmt.Sprint(counter.Load()) })
}

func TestTopicThatGainsOrLosesItsIDIsNotReadAgain(t *testing.T) {
	r := newRig(t, 1, 1)
	r.admin.Produce(rigTopic, 0, "a")
	var hasID atomic.Bool
	var answers atomic.Int32
	r.alterMetadata(func(topic *kmsg.MetadataResponseTopic) {
		answers.Add(1)
		if !hasID.Load() {
			topic.TopicID = [16]byte{}
		}
	})
	reader := r.open(source.Start{}).run()
	reader.awaitValues("a")
	reader.confirm()
	withoutID := reader.marks()[0].Assignment.Partition

	for _, now := range []bool{true, false} {
		hasID.Store(now)
		awaitCount(t, &answers, 2)
		reader.confirm()
		if got := rereadValues(t, reader, withoutID, 0, 1); fmt.Sprint(got) != "[a]" {
			t.Errorf("read again: %q", got)
		}
	}
	r.admin.Produce(rigTopic, 0, "b")
	reader.awaitValues("a", "b")
	reader.await("one assignment in all", func() bool { return reader.begun == 1 })
}

func TestOneAnswerWithAnotherIDIsNotBelieved(t *testing.T) {
	r := newRig(t, 1, 1)
	r.admin.Produce(rigTopic, 0, "a")
	var lying atomic.Bool
	var answers atomic.Int32
	r.alterMetadata(func(topic *kmsg.MetadataResponseTopic) {
		if answers.Add(1)%2 == 0 && lying.Load() {
			topic.TopicID = [16]byte{1}
		}
	})
	reader := r.open(source.Start{}).run()
	reader.awaitValues("a")
	reader.confirm()

	lying.Store(true)
	awaitCount(t, &answers, 4)
	lying.Store(false)
	r.admin.Produce(rigTopic, 0, "b")
	reader.awaitValues("a", "b")
	reader.awaitLosses()
}

func TestLatestHoldsWhenThePermissionComesLate(t *testing.T) {
	r := newRig(t, 1, 1)
	r.admin.Produce(rigTopic, 0, "old")
	var permitted atomic.Bool
	r.alterMetadata(func(topic *kmsg.MetadataResponseTopic) {
		if !permitted.Load() {
			*topic = kmsg.MetadataResponseTopic{Topic: topic.Topic, ErrorCode: kerr.TopicAuthorizationFailed.Code}
		}
	})
	reader := r.open(latest).run()
	reader.awaitProblem(rigTopic, "TOPIC_AUTHORIZATION_FAILED")

	permitted.Store(true)
	reader.awaitAssignments(1)
	r.admin.Produce(rigTopic, 0, "new")
	reader.awaitValues("new")
}

// expireGroup keeps the group's member out while the group is deleted and meanwhile is called.
func (r *rig) expireGroup(reader *reader, meanwhile func()) {
	r.Helper()
	var away atomic.Bool
	away.Store(true)
	answer(r, kmsg.JoinGroup, func(req *kmsg.JoinGroupRequest) kmsg.Response {
		if !away.Load() {
			return nil
		}
		return &kmsg.JoinGroupResponse{Version: req.Version, ErrorCode: kerr.CoordinatorNotAvailable.Code}
	})

	member := r.cluster.GroupInfo(rigGroup).Members[0].MemberID
	leave := &kmsg.LeaveGroupRequest{Group: rigGroup, MemberID: member, Members: []kmsg.LeaveGroupRequestMember{{MemberID: member}}}
	_, err := leave.RequestWith(r.Context(), r.admin.Client)
	testenv.Check(r, err)
	reader.awaitAssignments(0)
	deleted, err := r.admin.Admin.DeleteGroup(r.Context(), rigGroup)
	testenv.Check(r, errors.Join(err, deleted.Err))

	meanwhile()
	away.Store(false)
}

func TestExpiredOffsetIsAskedAbout(t *testing.T) {
	for name, c := range map[string]struct {
		start   source.Start
		options []kfake.Opt
		loss    string
		values  []string
	}{
		"latest does not skip":     {start: latest, loss: "partition 0 to 1: " + expired, values: []string{"a", "b"}},
		"earliest does not repeat": {loss: "partition 0 to 1: " + expired, values: []string{"a", "b"}},
		"without ids it may be another topic": {
			start: latest, options: []kfake.Opt{kfake.MaxVersions(kversion.V2_5_0())}, loss: "partition 0 to 0: " + expired, values: []string{"a", "a", "b"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, 2, c.options...)
			reader := r.open(c.start).run()
			reader.awaitAssignments(2)
			r.admin.Produce(rigTopic, 0, "a")
			reader.awaitValues("a")
			reader.confirm()

			r.expireGroup(reader, func() { r.admin.Produce(rigTopic, 0, "b") })
			reader.awaitValues(c.values...)
			reader.awaitAssignments(2)
			reader.awaitLosses(c.loss) // partition 1 has never had a message
			if stored := r.admin.Committed(rigGroup, rigTopic)[0]; stored.Metadata != "" {
				t.Errorf("the next owner would be asked again: %+v", stored)
			}
		})
	}
}

func TestRecreatedTopicIsAskedAboutUntilSomeoneAgrees(t *testing.T) {
	r := newRig(t, 1, 1)
	first := r.open(latest).refusingLosses().run()
	first.awaitAssignments(1)
	r.admin.Produce(rigTopic, 0, "old")
	first.awaitValues("old")
	first.confirm()

	testenv.Check(t, r.cluster.DeleteTopic(rigTopic))
	testenv.Check(t, r.cluster.CreateTopic(rigTopic, 1, nil))
	testenv.NewBroker(t, r.admin.Address).Produce(rigTopic, 0, "new", "newer")
	first.awaitLosses("partition 0 to 0: " + recreated)
	first.stop()
	first.awaitValues("old")

	// This is the stored form of version 1.
	if stored := testenv.NewBroker(t, r.admin.Address).Committed(rigGroup, rigTopic)[0]; stored.Metadata != "chsink-reset:1:recreated" {
		t.Errorf("the group has %+v", stored)
	}
	second := r.open(latest).run()
	second.awaitLosses("partition 0 to 0: " + recreated)
	second.awaitValues("new", "newer")
}

// Partition 0 has lost its offset. Partition 2 may have been added while nobody was reading,
// or its leader may have been away when the group began.
func TestStartFromDoesNotSkipInATopicThatTheGroupHasBegun(t *testing.T) {
	for name, c := range map[string]struct {
		start  source.Start
		losses []string
	}{
		"earliest": {losses: []string{"partition 0 to 0: " + missing}},
		"latest":   {latest, []string{"partition 0 to 0: " + missing, "partition 2 to 0: " + missing}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, 3)
			for number := range 3 {
				r.admin.Produce(rigTopic, number, fmt.Sprint("p", number))
			}
			r.commit(map[int32]int64{1: 1})

			reader := r.open(c.start).run()
			reader.awaitValues("p0", "p2")
			reader.awaitLosses(c.losses...)
		})
	}
}

func TestCommitThatIsRefusedForOnePartitionLeavesTheOthersQuestion(t *testing.T) {
	r := newRig(t, 1, 2)
	reader := r.open(latest).refusingLosses().run()
	reader.awaitAssignments(2)
	r.admin.Produce(rigTopic, 0, "a")
	r.admin.Produce(rigTopic, 1, "b")
	reader.awaitValues("a", "b")
	reader.confirm()

	r.expireGroup(reader, func() {
		r.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Partitions: []int32{1}, Err: kerr.UnknownTopicOrPartition})
	})
	reader.awaitAssignments(2)
	reader.awaitLosses("partition 0 to 1: "+expired, "partition 1 to 1: "+expired)
}

func TestLatestHoldsWhenAStartingBrokerKnowsNoTopics(t *testing.T) {
	r := newRig(t, 1, 1)
	r.admin.Produce(rigTopic, 0, "old")
	var started atomic.Bool
	answer(r, kmsg.Metadata, func(req *kmsg.MetadataRequest) kmsg.Response {
		if len(req.Topics) != 1 || started.Swap(true) {
			return nil
		}
		unknown := kmsg.MetadataResponseTopic{Topic: req.Topics[0].Topic, ErrorCode: kerr.UnknownTopicOrPartition.Code}
		return &kmsg.MetadataResponse{Version: req.Version, ControllerID: -1, Topics: []kmsg.MetadataResponseTopic{unknown}}
	})

	reader := r.open(latest).run()
	reader.awaitAssignments(1)
	r.admin.Produce(rigTopic, 0, "new")
	reader.awaitValues("new")
}

// Two instances have begun a topic together, and this one has seen only the offset of its own partition.
func TestExpiryOfOneOffsetPutsTheTopicsOthersInDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		topics := map[string]subscribedTopic{rigTopic: {}}
		own, other := partitionKey{rigTopic, 0}, partitionKey{rigTopic, 1}
		h := newHistory()
		h.follow(rigTopic, topicLayout{id: topicID{1}, leaders: map[int32]leader{0: {}, 1: {}}})
		h.noteStored(topics, nil, time.Now())

		beforeTheCommit := time.Now()
		time.Sleep(time.Second)
		h.noteOwn(own, topicID{1}, 500)
		h.noteStored(topics, nil, beforeTheCommit)
		if got, _ := h.beginningOf(other, -1, latest); got != (beginning{from: fromConfigured}) {
			t.Errorf("after an answer that is older than the commit: %+v", got)
		}

		time.Sleep(time.Second)
		h.noteStored(topics, nil, time.Now())
		if got, _ := h.beginningOf(other, -1, latest); got != (beginning{from: fromLogStart, reset: offsetMissing}) {
			t.Errorf("after the expiry: %+v", got)
		}
	})
}

// A pattern may match nothing, and a member without topics never joins.
func TestSourceWithoutTopicsWaitsForNothing(t *testing.T) {
	reader := newRig(t, 1, 1).open(latest)
	reader.source.(source.Subscriber).Subscribe(nil)
	reader.run().await("the brokers", func() bool { return len(reader.problems) > 0 })
	if pending := reader.pending(); len(pending) > 0 {
		t.Errorf("it waits for %v", pending)
	}
}
