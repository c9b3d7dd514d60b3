package nats

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"chsink/internal/dev/testenv"
)

// call makes a request of JetStream's API that the library has no method for, and returns the answer's fields.
func (s *scene) call(subject string, request []byte) (answer map[string]json.RawMessage) {
	s.t.Helper()
	reply, err := s.js.Conn.Request(subject, request, time.Minute)
	testenv.Check(s.t, err)
	if len(reply.Data) > 0 {
		testenv.Check(s.t, json.Unmarshal(reply.Data, &answer))
	}
	if answer["error"] != nil {
		s.t.Fatalf("%s: %s", subject, answer["error"])
	}
	return answer
}

// backUp returns a function that puts the stream back as it is now.
func (s *scene) backUp() (restore func()) {
	s.t.Helper()
	arrivals, err := s.js.Conn.SubscribeSync(s.js.Conn.NewInbox())
	testenv.Check(s.t, err)
	snapshot := s.call("$JS.API.STREAM.SNAPSHOT."+s.name, []byte(`{"no_consumers":true,"deliver_subject":"`+arrivals.Subject+`"}`))

	// The last part is empty.
	var parts [][]byte
	for len(parts) == 0 || len(parts[len(parts)-1]) > 0 {
		part, err := arrivals.NextMsg(time.Minute)
		testenv.Check(s.t, err)
		_ = part.Respond(nil) // not every part wants an answer
		parts = append(parts, part.Data)
	}

	return func() {
		s.t.Helper()
		s.deleteStream()
		answer := s.call("$JS.API.STREAM.RESTORE."+s.name, []byte(`{"config":`+string(snapshot["config"])+`,"state":`+string(snapshot["state"])+`}`))
		var subject string
		testenv.Check(s.t, json.Unmarshal(answer["deliver_subject"], &subject))
		for _, part := range parts {
			s.call(subject, part)
		}
	}
}

func TestAStreamThatIsMadeAnewIsReadFromItsStart(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{})
	s.produce("a1", "a2")
	i := s.join()
	old := i.awaitValues("a1", "a2")[0].Partition
	i.confirm()

	s.deleteStream()
	i.awaitProblem("there is no stream " + s.name)
	s.js.CreateStream(s.config)
	s.produce("b1")
	i.awaitValues("a1", "a2", "b1")
	i.awaitLosses("reset to 1")
	i.expectReread(old, 1, 3, 2)
	i.confirm()
	i.stop()

	// This time it grows past the position while nothing runs.
	s.deleteStream()
	s.js.CreateStream(s.config)
	s.produce("c1", "c2", "c3")
	i = s.join()
	i.awaitValues("c1", "c2", "c3")
	i.awaitLosses("reset to 1")
}

func TestARestoredStreamIsReadFromWhereItDiffers(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{})
	s.produce("a1")
	restore := s.backUp()
	s.produce("a2", "a3")
	i := s.join()
	i.awaitValues("a1", "a2", "a3")
	i.confirm()

	restore()
	i.awaitLosses("4 to 2")
	s.produce("b2", "b3")
	i.awaitValues("a1", "a2", "a3", "b2", "b3")
	i.confirm()
	i.stop()

	// This time it grows past the position while nothing runs.
	restore()
	s.produce("c2", "c3", "c4")
	i = s.join()
	i.awaitValues("c2", "c3", "c4")
	i.awaitLosses("4 to 2")
}

func TestACutBehindThePositionIsNoLoss(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{})
	s.produce("a1", "a2")
	restore := s.backUp()
	s.produce("a3")
	i := s.join()
	i.awaitValues("a1", "a2", "a3")
	testenv.Check(t, i.Confirm(t.Context(), i.marksAt(2)))
	i.stop()

	restore()
	s.produce("b3")
	i = s.join()
	i.awaitValues("a2", "b3")
	i.awaitLosses()
}

func TestACutAmongOtherFiltersMessagesIsNoticed(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{})
	s.produce("a1", "b2")
	restore := s.backUp()
	s.produce("b3", "b4")
	i := s.join(s.reading("a"))
	i.awaitEnds(5)
	i.confirm()
	i.stop()

	restore()
	s.produce("a3", "b4", "a5")
	i = s.join(s.reading("a"))
	i.awaitEnds(6)
	i.awaitValues("a3", "a5")
	i.awaitLosses("5 to 3")
}

// A backfill confirms positions that it has not read to.
func TestMessagesThatWereConfirmedUnreadAreNoCut(t *testing.T) {
	s := newScene(t, jetstream.StreamConfig{})
	s.produce("a1")
	s.load(s.reading(), "a1")
	s.produce("a2", "a3")
	i := s.join(withoutRoom)
	i.awaitEnds(2)
	testenv.Check(t, i.Confirm(t.Context(), i.marksAt(3)))
	i.stop()

	i = s.join()
	i.awaitValues("a3")
	i.awaitLosses()
}
