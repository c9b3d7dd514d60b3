package kafka

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"chsink/internal/dev/testenv"
	"chsink/source"
)

func (r *rig) commit(offsets map[int32]int64) {
	r.Helper()
	stored := kadm.Offsets{}
	for number, offset := range offsets {
		stored.AddOffset(rigTopic, number, offset, -1)
	}
	testenv.Check(r, r.admin.Admin.CommitAllOffsets(r.Context(), rigGroup, stored))
}

func TestHealthyBrokersDoNotWaitForOneThatHangs(t *testing.T) {
	for name, offsets := range map[string]map[int32]int64{"a new group": nil, "a group with offsets": {0: 0, 1: 0, 2: 0, 3: 0}} {
		t.Run(name, func(t *testing.T) {
			const hung = 1
			r := newRig(t, 4, 4)
			r.moveCoordinatorFrom(hung)
			for number := range 4 {
				r.admin.Produce(rigTopic, number, fmt.Sprint("p", number))
			}
			if offsets != nil {
				r.commit(offsets)
			}
			r.hang(hung)

			// The hung broker's requests are still within their deadline when the others' messages have come.
			addresses := r.cluster.ListenAddrs()
			reader := r.open(source.Start{}, addresses[hung], addresses[hung], addresses[0]).run()
			reader.awaitValues("p0", "p2", "p3")
			reader.confirm()
			reader.expectNoProblemSoFar()

			unknown := slices.DeleteFunc(reader.source.Lags(), func(lag source.Lag) bool { return !lag.Unknown })
			isUnknown := len(unknown) == 1 && unknown[0].Assignment.Partition.Name == "1"
			if pending := reader.pending(); isUnknown == (pending[rigTopic] == "finding where partition 1 of t starts") {
				t.Errorf("partition 1 must be either unknown or pending: %+v, %v", unknown, pending)
			}

			reader.awaitProblem(rigTopic, "broker 1")
			reader.await("no problem of the group's other topics", func() bool { return reader.problems[""] == nil })
			r.releaseAll()
			reader.awaitValues("p0", "p2", "p3", "p1")
			reader.awaitAllWell()
		})
	}
}

func TestPartitionLeavesAHungLeader(t *testing.T) {
	r := newRig(t, 3, 1)
	r.moveCoordinatorFrom(0)
	r.admin.Produce(rigTopic, 0, "before")
	reader := r.open(source.Start{}).run()
	reader.awaitValues("before")

	// Whoever reads "after" has it from the new leader, which has first vouched for the position.
	testenv.Check(t, r.cluster.MoveTopicPartition(rigTopic, 0, 2))
	r.admin.Produce(rigTopic, 0, "after")
	r.hang(0)
	reader.awaitValues("before", "after")
	reader.awaitAllWell()
}

// An intent whose outcome is unknown ends the session. The next one can only join once the
// coordinator's successor has dismissed the former member.
func TestCoordinatorHangsAgainAndAgain(t *testing.T) {
	r := newRig(t, 4, 1)
	r.moveCoordinatorFrom(0)
	reader := r.open(source.Start{}).run()
	reader.awaitAssignments(1)
	testenv.Check(t, reader.Record(t.Context(), "first", reader.marks()))

	for round := range 2 {
		coordinator := r.cluster.CoordinatorFor(rigGroup)
		r.releaseAll()
		r.hang(coordinator)
		for next := coordinator; next == coordinator || next == 0; next = r.cluster.CoordinatorFor(rigGroup) {
			r.cluster.RehashCoordinators()
		}

		// A source that has noticed the silence by now goes to the successor at once.
		if err := reader.Record(t.Context(), "next", reader.marks()); err != nil && !errors.Is(err, source.ErrRevoked) {
			reader.await("a new assignment", func() bool { return reader.begun > round+1 })
		}
		reader.awaitAssignments(1)
		reader.confirm()
		if members := r.cluster.GroupInfo(rigGroup).Members; len(members) != 1 {
			t.Fatalf("the group has the members %+v", members)
		}
	}
}

func TestSourceWithoutAGroupIsPending(t *testing.T) {
	r := newRig(t, 2, 1)
	r.moveCoordinatorFrom(0)
	r.hang(1)
	reader := r.open(source.Start{})
	if pending := reader.pending(); pending[""] != "joining group g" {
		t.Errorf("before it runs: %v", pending)
	}

	reader.run().awaitProblem("", "group g")
	if pending := reader.pending(); !strings.Contains(pending[""], "joining") {
		t.Errorf("without a coordinator: %v", pending)
	}
	r.releaseAll()
	reader.awaitAssignments(1)
	reader.awaitAllWell()
}

// A client that has not joined sends no heartbeat, from whose failure it would learn to look further.
func TestCoordinatorThatFailsBeforeTheFirstJoinIsLeftForItsSuccessor(t *testing.T) {
	r := newRig(t, 2, 1)
	r.moveCoordinatorFrom(0)
	r.hang(1)
	reader := r.open(source.Start{}).run()
	if _, err := reader.source.Check(t.Context(), rigTopic); err == nil {
		t.Error("the check has passed without a coordinator")
	}
	reader.awaitProblem("", "group g")

	r.moveCoordinatorFrom(1)
	_, err := reader.source.Check(t.Context(), rigTopic)
	testenv.Check(t, err)
	reader.awaitAssignments(1)
}
