package nats

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/source"
)

func TestADeletedCheckpointIsAReset(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{})
	s.produce("a1")
	s.load(s.reading(), "a1")
	i := s.join()
	i.awaitEnds(2)

	bucket, err := s.js.API.KeyValue(t.Context(), s.name)
	testenv.Check(t, err)
	testenv.Check(t, bucket.Delete(t.Context(), s.name+"."+s.name))
	i.awaitLosses("reset to 2")
	testenv.Await(t, "the reset to be stored", func() (bool, string) { return s.js.Checkpoint(s.name, s.name).Find(">").Reset == "", "" })

	testenv.Check(t, s.js.API.DeleteKeyValue(t.Context(), s.name))
	i.awaitLosses("reset to 2", "reset to 2")
	s.produce("a2")
	i.awaitValues("a2")
	i.confirm()
}

func TestAFrozenOwnerIsReplacedAndFenced(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{})
	s.produce("a1", "a2", "a3")
	thawed := make(chan struct{})
	thaw := sync.OnceFunc(func() { close(thawed) })
	defer thaw()
	frozen := s.join(exactlyOnce, shortLived, withoutRoom, func(i *instance) { i.onAssigned = func() { <-thawed } })
	frozen.awaitEnds(1)
	stale := frozen.marks()
	testenv.Check(t, frozen.Record(t.Context(), "first", stale))

	heir := s.join(exactlyOnce, func(i *instance) { i.batchEnd = 3 })
	heir.awaitValues("a3")
	if a := heir.marks()[0].Assignment; a.Intent != "first" || a.Start != 1 {
		t.Errorf("the heir was given %+v", a)
	}

	if err := frozen.Record(t.Context(), "second", stale); !errors.Is(err, source.ErrRevoked) {
		t.Errorf("the former owner's Record gave %v", err)
	}
	if entry := s.js.Checkpoint(s.name, s.name).Find(">"); entry.Intent != "first" || entry.Owner != heir.id {
		t.Errorf("the checkpoint has %+v", entry)
	}
}

func TestSubjectsChangeOnceAllInstancesAgree(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{})
	s.produce("a1", "b2")
	old := s.join()
	old.awaitValues("a1", "b2")
	old.confirm()

	changed := s.join(s.reading("a", "b"))
	changed.awaitProblem("give all the same subjects")
	changed.awaitEnds()
	old.stop()
	s.produce("a3", "b4")
	changed.awaitValues("a3", "b4")
	changed.awaitLosses()
	changed.awaitProblem("<nil>")
}

func TestAnOpenBatchIsClosedUnderItsOwnSubjects(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{})
	s.produce("a1", "b2")
	old := s.join(exactlyOnce)
	old.awaitValues("a1", "b2")
	testenv.Check(t, old.Record(t.Context(), "open", old.marksAt(1)))
	old.stop()

	s.produce("a3", "b4")
	i := s.join(exactlyOnce, s.reading("a", "b"), func(i *instance) { i.batchEnd = 3 })
	i.awaitEnds(3)
	a := i.marks()[0].Assignment
	if a.Partition.Name != ">" || a.Intent != "open" || len(i.Pending()) == 0 {
		t.Fatalf("got %+v of %+v, and pending %v", a, a.Partition, i.Pending())
	}
	i.expectReread(a.Partition, 1, 3, 0, "a1", "b2")
	i.awaitValues()

	i.confirm()
	i.awaitValues("a3", "b4")
	i.awaitLosses()
}

func TestAFilterWithoutARightStartWaitsForASeek(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{})
	s.produce("a1", "b2")
	s.load(func(*instance) {}, "a1", "b2")
	s.produce("b3", "a4")
	s.load(s.reading("a"), "a4")

	const remedy = "--partition '>' --to 5"
	expectAdvice(t, s.open().Advise(t.Context(), s.name), source.Risky, remedy)
	s.produce("b5")
	i := s.join()
	i.awaitProblem(remedy)
	i.awaitValues()

	to := int64(3)
	_, err := i.Seek(t.Context(), []*source.Assignment{i.marks()[0].Assignment}, source.Target{Offset: &to})
	testenv.Check(t, err)
	i.awaitValues("b3", "a4", "b5")
	i.awaitProblem("<nil>")
}

func TestAWorkQueueIsSplitWithoutHelp(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy})
	s.produce("a1")
	s.load(func(*instance) {}, "a1")
	s.produce("a2")

	expectAdvice(t, s.open(s.reading("a", "b")).Advise(t.Context(), s.name), source.Met, "bucket")
	s.join(s.reading("a", "b")).awaitValues("a2")
}

func TestAMergeThatWaitsCanBeUndone(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{})
	s.produce("a1")
	s.load(s.reading("a"), "a1")
	s.produce("b2", "b3")
	s.load(s.reading("b"), "b2", "b3")

	merged := s.join()
	merged.awaitProblem("--to 2")
	merged.stop()

	s.produce("a4", "b5")
	i := s.join(s.reading("a", "b"))
	i.awaitValues("a4", "b5")
	i.awaitLosses()
}

func TestAnInstanceStaysAMemberWhileItFlushes(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{})
	s.produce("a1")
	flushing, flushed := make(chan struct{}), make(chan struct{})
	finish := sync.OnceFunc(func() { close(flushed) })
	defer finish()
	i := s.join(shortLived, func(i *instance) { i.onFlush = func() { close(flushing); <-flushed } })
	i.awaitValues("a1")

	go i.stop()
	<-flushing
	beat := s.js.Checkpoint(s.name, s.name).Members[0].Beat
	testenv.Await(t, "two more signs of life", func() (bool, string) { return s.js.Checkpoint(s.name, s.name).Members[0].Beat >= beat+2, "" })
	i.confirm()
	finish()
	i.stop()

	if state := s.js.Checkpoint(s.name, s.name); len(state.Members) > 0 || state.Entries[0].Owner != "" || state.Entries[0].Position != 2 {
		t.Errorf("the checkpoint has the members %v and %+v", state.Members, state.Entries[0])
	}
}

// A server that takes no request stands in for one that is cut off from its cluster: both still answer pings.
func TestAServerWithoutAnswersIsGivenUp(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{})
	stranded := testenv.OwnNATS(t, testserver.NATSOptions{
		Version: *serverVersion, Config: `authorization { users: [{user: u, password: p, permissions: {publish: {deny: ">"}}}] }` + "\nno_auth_user: u",
	})
	i := s.open(func(i *instance) { i.config.Brokers = []string{stranded.Address} })
	conn, err := i.server.connect(t.Context())
	testenv.Check(t, err)
	conn.failingSince.Store(new(time.Now().Add(-longestFailure))) // to spare that wait

	i.server.cfg.Brokers = append(i.server.cfg.Brokers, s.js.Nodes[0].Address)
	testenv.Await(t, "the other server's answer", func() (bool, string) {
		_, err := stream{i.server, s.name}.info(t.Context())
		return err == nil, fmt.Sprint(err)
	})
}
