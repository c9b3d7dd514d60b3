package e2e_test

import (
	"fmt"
	"strings"
	"testing"

	"chsink/internal/status"
)

const patternColumns = "columns: [{name: at, from: made, unit: s}, {name: who, from: user}, {name: topic, meta: topic}, {name: site, value: north}"

// produceUnlike makes two topics, of which only the first has the fields of patternColumns.
func (r *rig) produceUnlike() (topics []string) {
	topics = []string{r.name + ".a", r.name + ".b"}
	r.broker.CreateTopics(1, nil, topics...)
	r.broker.Produce(topics[0], 0, `{"id":1,"made":86400,"user":"ann"}`)
	r.broker.Produce(topics[1], 0, `{"id":2}`)
	return topics
}

func TestColumnsOfAPatternApplyToTheTablesThatHaveThem(t *testing.T) {
	r := newRig(t)
	r.db.Query("CREATE TABLE a (id UInt32, at DateTime('UTC'), who String, site String) ENGINE = MergeTree ORDER BY id")
	r.db.Query("CREATE TABLE b (id UInt32, topic String) ENGINE = MergeTree ORDER BY id")
	topics := r.produceUnlike()

	file := r.configure(r.tablePerTopic(patternColumns + ", {name: whom, from: user}]"))
	r.expectCommand(0, "", []string{"check", "--config", file}, `columns[4]: no table has the column "whom"`, `"who"`, "1 warning(s)")
	r.startOn(file)
	r.broker.AwaitNoLag(r.name, topics...)
	r.db.Expect("SELECT * FROM a", "1\t1970-01-02 00:00:00\tann\tnorth")
	r.db.Expect("SELECT * FROM b", "2\t"+topics[1])
}

func TestColumnsOfAPatternAreMadeWhereTheMessagesHaveTheirFields(t *testing.T) {
	for _, growth := range []string{"create: true", "create: true, add_columns: true", "add_columns: true"} {
		t.Run(growth, func(t *testing.T) {
			r := newRig(t)
			if !strings.Contains(growth, "create") {
				r.db.Query("CREATE TABLE a " + idTable)
				r.db.Query("CREATE TABLE b " + idTable)
			}
			topics := r.produceUnlike()

			file := r.configure(r.tablePerTopic("schema: {" + growth + "}, " + patternColumns + ", {name: none, from: nothing}]"))
			r.expectCommand(0, "", []string{"check", "--config", file}, `columns[4]: no table has the column "none", and no sampled message`, "1 warning(s)")
			r.startOn(file)
			r.broker.AwaitNoLag(r.name, topics...)
			r.db.Expect("SELECT table, arrayStringConcat(arraySort(groupArray(name)), ' ') FROM system.columns "+
				"WHERE database = currentDatabase() AND length(table) = 1 GROUP BY table ORDER BY table", "a\tat id site topic who\nb\tid site topic")
		})
	}
}

func TestStatusHasALineForEachTableInTrouble(t *testing.T) {
	r := newRig(t)
	r.db.Query("CREATE TABLE good " + idTable)
	topics := []string{r.name + ".good"}
	for i := range status.MostTroubled + 2 {
		topics = append(topics, fmt.Sprintf("%s.t%02d", r.name, i))
	}
	r.broker.CreateTopics(1, nil, topics...)
	r.broker.Produce(topics[1], 0, plain(1))

	sink := r.startWith(r.tablePerTopic(""))
	m := sink.await("the tables in trouble", func(m status.Mapping) bool { return m.TroubledCount == len(topics)-1 && m.LagMessages == 1 })
	first := m.Troubled[0]
	if len(m.Troubled) != status.MostTroubled || first.Table != r.name+".t00" || first.Cause != status.CauseSchema || first.LagMessages != 1 {
		t.Errorf("got %+v", m.Troubled)
	}
	r.expectText(sink.control(0, "status"), "t00 does not exist", "t19 does not exist", "and 2 more table(s)")

	for _, topic := range topics[2:] {
		r.db.Query("CREATE TABLE " + strings.TrimPrefix(topic, r.name+".") + " " + idTable)
	}
	sink.await("one table in trouble", func(m status.Mapping) bool { return m.TroubledCount == 1 && len(m.Troubled) == 1 })
}
