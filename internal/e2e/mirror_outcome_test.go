package e2e_test

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/internal/dev/testenv"
)

// countMessages is the number of messages in the topics.
func (m *mirror) countMessages(topics ...string) (count int64) {
	ends, err := m.broker.Admin.ListEndOffsets(m.Context(), topics...)
	testenv.Check(m, err)

	ends.Each(func(end kadm.ListedOffset) { count += end.Offset })
	return count
}

// expectEveryKindOfEvent reads the topics, to show that Debezium has sent what the workload is meant to cause.
func (m *mirror) expectEveryKindOfEvent() {
	signs := map[string]string{
		"snapshot reads": `"op":"r"`, "creates": `"op":"c"`, "updates": `"op":"u"`, "deletes": `"op":"d"`, "truncations": `"op":"t"`,
		"heartbeats": "common.Heartbeat", "transactions": `"status":"END"`,
	}
	if m.dialect == postgres {
		signs["placeholders"] = "__debezium_unavailable_value"
	} else {
		signs["schema changes"] = "SchemaChangeValue"
	}

	counts := map[string]int{"tombstones": 0, "key changes": 0}
	for kind := range signs {
		counts[kind] = 0
	}
	m.eachMessage(m.flowingTopics(), func(record *kgo.Record) {
		if record.Value == nil {
			counts["tombstones"]++
		}
		for _, header := range record.Headers {
			if header.Key == "__debezium.oldkey" {
				counts["key changes"]++
			}
		}
		for kind, sign := range signs {
			if bytes.Contains(record.Value, []byte(sign)) {
				counts[kind]++
			}
		}
	})

	for kind, count := range counts {
		if count == 0 {
			m.Errorf("Debezium has sent no %s", kind)
		}
	}
	m.Logf("Debezium has sent %v", counts)
}

func (m *mirror) eachMessage(topics []string, visit func(*kgo.Record)) {
	ctx, cancel := context.WithTimeout(m.Context(), 5*time.Minute)
	defer cancel()
	reader := testenv.NewBroker(m, m.brokers, kgo.ConsumeTopics(topics...)).Client

	for left := m.countMessages(topics...); left > 0; {
		fetches := reader.PollFetches(ctx)
		testenv.Check(m, fetches.Err())

		fetches.EachRecord(visit)
		left -= int64(fetches.NumRecords())
	}
}

// expectKeylessTableToWait expects that none of its messages is confirmed, and that a sink says why.
func (m *mirror) expectKeylessTableToWait() {
	topic := m.topic("unkeyed")
	if confirmed := m.broker.CommittedSum(m.name, topic); confirmed > 0 {
		m.Errorf("%d messages of the table without a key are confirmed", confirmed)
		return
	}

	testenv.Await(m, "a status that says why the table without a key waits", func() (bool, string) {
		var reasons string
		for _, sink := range m.sinks {
			current, err := sink.Status(m.Context())
			testenv.Check(m, err)

			for _, mapping := range current.Mappings {
				reasons += mapping.Reason + "\n"
			}
		}
		return strings.Contains(reasons, "unkeyed") && strings.Contains(reasons, "schema.order_by"), reasons
	})
}

// isRefusedTruncation is the condition for the dead letter that applyRefusedTruncation deals with.
const isRefusedTruncation = `(endsWith(topic, '.logged_spread') AND value LIKE '%"op":"t"%')`

// replayDeadLetters mends the one kind of dead letter that is allowed: a change that lacks a large value,
// in a topic of several partitions, where the value may have come later. None of them may be left.
func (m *mirror) replayDeadLetters() {
	var racing []string
	for _, table := range m.tables {
		if table.large && table.partitions > 1 {
			racing = append(racing, "'"+m.topic(table.name)+"'")
		}
	}
	lacksValue := fmt.Sprintf("topic IN (%s) AND multiSearchAny(value, %s)", strings.Join(racing, ", "), placeholderForms)
	m.expectNoDeadLetters("that nothing explains", "NOT ("+lacksValue+")")

	// A replay can depend on one of another partition, so they are repeated while they help.
	const countDead = "SELECT count() FROM sink_dead_letters FINAL WHERE state = 'dead' AND NOT " + isRefusedTruncation
	counts := []string{m.db.Query(countDead)}
	for previous := "0"; counts[len(counts)-1] != previous && counts[len(counts)-1] != "0"; {
		previous = counts[len(counts)-1]
		m.expectCommand(0, "", []string{"dead-letters", "replay", "--config", m.config})
		counts = append(counts, m.db.Query(countDead))
	}

	m.Logf("dead letters at first, and after each replay: %v", counts)
	m.expectNoDeadLetters("that no replay mends", "state = 'dead'")
}

// placeholderForms begin Debezium's placeholder as text, as bytes, in an array of integers and in one of UUIDs.
const placeholderForms = "['__debezium_unavailable', 'X19kZWJleml1bV91bmF2', '[95,95,100,101,98,', 'b68a35a7-17ad-35b3']"

func (m *mirror) expectNoDeadLetters(description, condition string) {
	m.Helper()
	found := m.db.Query(`SELECT topic, count(), any((partition, offset, JSONExtractRaw(key, 'payload'), column, reason))
		FROM sink_dead_letters FINAL WHERE NOT ` + isRefusedTruncation + " AND " + condition + " GROUP BY topic, column ORDER BY topic FORMAT TSVRaw")
	if found != "" {
		m.Errorf("there are dead letters %s (the topic, how many, and one of them):\n%s", description, found)
	}
}

// applyRefusedTruncation does what an operator would, for a truncation in a topic of several
// partitions: it runs the statement that the dead letter prints. Only versions from the source's
// log allow one that spares the newer rows; with offsets the remedy is a new snapshot.
func (m *mirror) applyRefusedTruncation() {
	const refused = " FROM sink_dead_letters FINAL WHERE state = 'dead' AND " + isRefusedTruncation
	m.db.Expect("SELECT count()"+refused, "1")

	reason := m.db.Query("SELECT reason" + refused + " FORMAT TSVRaw")
	statement := regexp.MustCompile(`ALTER TABLE .*`).FindString(reason)
	if statement == "" {
		m.Errorf("the truncation's dead letter has no statement to run: %s", reason)
		return
	}

	m.db.Query(statement)
	m.db.Await("SELECT count() FROM system.mutations WHERE database = currentDatabase() AND NOT is_done", "0")
}
