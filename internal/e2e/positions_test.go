package e2e_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/status"
)

// These stand for personal data.
const secretText, secretNumber = "s3cret", "918273645"

const keepPosition = "dead_letters: {keep: position}, "

func (r *rig) expectNoSecret(text string) {
	r.Helper()
	r.expectNoText(text, secretText, secretNumber)
}

// letterCommand runs a dead-letters command that must succeed, and print no secret.
func (r *rig) letterCommand(file, args string, want ...string) string {
	r.Helper()
	out := r.expectCommand(0, "", append(strings.Fields("dead-letters "+args), "--config", file), want...)
	r.expectNoSecret(out)
	return out
}

// produceSecrets sends values with the secrets in place of TEXT and NUMBER, and in their keys and headers.
func (r *rig) produceSecrets(values ...string) {
	r.Helper()
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, &kgo.Record{
			Topic: r.name, Key: []byte(secretText), Value: []byte(strings.NewReplacer("TEXT", secretText, "NUMBER", secretNumber).Replace(value)),
			Headers: []kgo.RecordHeader{{Key: secretText, Value: []byte(secretNumber)}},
		})
	}
	r.broker.Send(records...)
}

func TestPositionsHaveNothingOfTheirMessagesAndAreReplayed(t *testing.T) {
	r := newRig(t)
	const columns = "(id UInt32, n UInt8, m Map(UInt8, UInt8), name String, digits String DEFAULT '1', number UInt32 MATERIALIZED toUInt32(digits), " +
		"address String DEFAULT '1.1.1.1', never String, CONSTRAINT c CHECK length(name) < 5) ENGINE = MergeTree ORDER BY id" + windowed
	r.create(1, columns)
	topic := r.name + "_dead"
	r.broker.CreateTopics(1, nil, topic)
	for _, name := range []string{"to_topic", "stopped", "waiting"} {
		r.db.Query("CREATE TABLE " + name + " " + columns)
	}
	for _, name := range []string{"t", "waiting"} {
		r.db.Query(fmt.Sprintf("CREATE MATERIALIZED VIEW %s_view ENGINE = Null AS SELECT toIPv4(address) AS ip FROM %[1]s", name))
	}
	r.db.Query("ALTER TABLE waiting DROP CONSTRAINT c")

	r.produceSecrets(
		`{"id":0,"TEXT":1}`, // a row, with an unknown field
		`{"id":1,"n":NUMBER}`,
		`{"id":2,"n":NUMBER0}`,
		`{"id":3,"n":"TEXT"}`,
		`{"id":4,"m":{"TEXT":NUMBER}}`,
		`{"id":5,"name":"TEXT"}`,
		`{"id":6,"digits":"TEXT"}`,
		`{"id":7,"address":"TEXT"}`,
		`{"id":8,"age":"TEXT"}`,
		`{"id":TEXT NUMBER`,
		``,
	)
	r.top = "dead_letters: {keep: position}\nlog: {level: debug}"
	other := func(name, keys string) string {
		return fmt.Sprintf("name: %s, table: %[1]s, topic: %s, group: %[2]s_%[1]s, %[3]s", name, r.name, keys)
	}
	own := r.mapping("name: own, on_view_error: dead_letter, filter: 'age == nil || int(age) > 0'")
	sink := r.startWith(own, other("to_topic", "dead_letters: {topic: "+topic+"}"), other("stopped", "dead_letters: {stop: true}"), other("waiting", ""))

	sink.await("the dead letters", func(m status.Mapping) bool { return m.DeadLetters == 10 && m.UnfilledCount > 0 })
	sink.awaitMapping(1, "the dead letters", func(m status.Mapping) bool { return m.DeadLetters == 8 })
	sink.awaitMapping(2, "the stop", func(m status.Mapping) bool { return strings.Contains(m.Reason, "column n: the value is out of range") })
	sink.awaitMapping(3, "the view's error", func(m status.Mapping) bool { return strings.Contains(m.Reason, "cannot parse an IP address") })
	testenv.Await(t, "the log to tell of the unfilled column", func() (bool, string) { return strings.Contains(sink.Log(), "no message has filled"), "nothing" })

	for route, want := range map[string]string{"/api/status": "dead_letters.stop", "/api/dead-letters?mapping=own": "the value is out of range"} {
		_, body, err := sink.Get(t.Context(), route)
		testenv.Check(t, err)
		r.expectText(string(body), want)
		r.expectNoSecret(string(body))
	}
	sink.terminate()
	r.expectText(sink.Log(), `msg="dead letters"`, "waiting to try again")
	r.expectNoSecret(sink.Log())

	reader, published := testenv.NewBroker(t, r.brokers, kgo.ConsumeTopics(topic)).Client, ""
	for strings.Count(published, "\n") < 8 {
		reader.PollFetches(t.Context()).EachRecord(func(record *kgo.Record) {
			published += fmt.Sprintf("%q %q %s\n", record.Key, record.Value, record.Headers)
		})
	}
	r.expectText(published, `"" "" [{sink_mapping to_topic}`, "{sink_column n} {sink_reason the value is out of range; the column is UInt8} {sink_position_only 1}")
	r.expectNoSecret(published)

	file := r.configure(own)
	list := r.letterCommand(file, "list --limit 1", "not kept", "By reason, 10 in all", "\n2      own", "n: the value is out of range; the column is UInt8",
		"Constraint `c` is violated. Expression: (length(name) < 5) (code 469)", "an expression cannot parse a value (code 6)",
		"t_view throws: an expression cannot parse an IP address", "the filter or a route's condition fails", "invalid JSON")
	if !strings.HasSuffix(list, "\n1 dead letter(s), which is the limit; there may be more\n") {
		t.Errorf("the list ends otherwise:\n%s", list)
	}
	r.letterCommand(file, "list --json", `"position_only":true`)

	// The letters stay without their messages, though the key no longer asks for that.
	r.top = ""
	file = r.configure(own)
	r.db.Query("ALTER TABLE t MODIFY COLUMN n UInt64, DROP CONSTRAINT c")
	r.letterCommand(file, "replay --dry-run", "3 would be replayed, 7 would still fail")

	// The rows land, the replay never hears of that, and the broker then deletes one of their messages.
	r.onInsert(testserver.BeforeAck, func() testserver.Verdict { return testserver.Cut })
	r.expectNoSecret(r.expectCommand(1, "", []string{"dead-letters", "replay", "--config", file}, "run the replay again"))
	r.db.Relay.OnInsert(nil)
	r.db.Await("SELECT count() FROM t", "4")
	var upTo kadm.Offsets
	upTo.AddOffset(r.name, 0, 2, -1)
	_, err := r.broker.Admin.DeleteRecords(t.Context(), upTo)
	testenv.Check(t, err)

	r.letterCommand(file, "replay", " 2 replayed", "the broker no longer has it, and an interrupted replay may have stored its rows")
	r.db.Expect("SELECT id, n, name FROM t ORDER BY id", "0\t0\t\n1\t"+secretNumber+"\t\n2\t"+secretNumber+"0\t\n5\t0\t"+secretText)

	_, err = r.broker.Admin.DeleteTopic(t.Context(), r.name)
	testenv.Check(t, err)
	r.broker.CreateTopics(1, nil, r.name)
	r.broker = testenv.NewBroker(t, r.brokers) // the old client keeps the old topic's id
	r.produce(1, 0, 20, plain)
	r.letterCommand(file, "replay", "0 replayed, 8 still fail", "its topic has been deleted and created again")
	r.expectNoSecret(r.db.Query("SELECT * FROM sink_dead_letters"))
}

func TestNoValueIsCarriedPastAPositionOrSavedForAChangedKey(t *testing.T) {
	r := newRig(t)
	r.create(2, articleColumns+replacingByID)
	sink := r.start(changeStream + keepPosition)
	secret := `"` + secretText + `"`

	r.deliver(r.article("c", 0, 1, secret), r.article("c", 2, 1, `"old"`))
	r.deliver(r.article("u", 0, 2, unchanged))
	out, in := r.keyChange(0, 1, 10)
	r.db.Expect(articlesQuery, "0\t2\t"+secretText+"\n2\t1\told")
	r.deliver(out)
	r.db.Expect("EXISTS sink_dead_letters_moves", "0")

	// The letter has changed the value, and does not say of which key.
	r.deliver(r.article("u", 2, 1000, secret))
	r.deliver(r.article("u", 2, 3, unchanged))
	r.db.Expect(articlesQuery, "2\t1\told")
	r.db.Query("ALTER TABLE t MODIFY COLUMN n Int32")
	r.letterCommand(sink.file, "list", "an earlier dead letter without its message may have changed it")
	r.letterCommand(sink.file, "replay", "2 replayed, 0 still fail")
	r.db.Expect(articlesQuery, "2\t3\t"+secretText)

	r.deliver(in)
	r.letterCommand(sink.file, "list", "whose values are not saved", "\n1 dead letter(s)")
	r.expectNoSecret(sink.Log() + r.db.Query("SELECT * FROM sink_dead_letters"))
}

func TestPositionsAreReplayedFromRocketMQ(t *testing.T) {
	r := newRocketRig(t, 2, "(id UInt8) ENGINE = MergeTree ORDER BY ()"+windowed)
	topic := r.name + "_dead"
	r.rocket.Create(topic, 1)
	r.rocket.Produce(r.name, 0, `{"id":`+secretNumber+`}`, plain(1), secretText)
	r.rocket.Produce(r.name, 1, plain(2), plain(300))
	sink := r.startWith(r.mapping(keepPosition), r.mapping("name: other, filter: 'false', dead_letters: {keep: position, topic: "+topic+"}, group: "+topic))
	r.rocket.AwaitNoLag(r.name, r.name, 2)
	testenv.Await(t, "a letter in the topic", func() (bool, string) { return r.rocket.End(topic, 0) > 0, "none" })

	r.db.Query("ALTER TABLE t MODIFY COLUMN id UInt32")
	r.letterCommand(sink.file, "replay", "2 replayed, 1 still fail")
	r.db.Expect("SELECT groupArraySorted(9)(id) FROM t", "[1,2,300,"+secretNumber+"]")
	r.expectNoSecret(r.db.Query("SELECT * FROM sink_dead_letters"))
}
