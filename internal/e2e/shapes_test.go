package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/internal/dev/testenv"
)

// shapeCase is a table t, a mapping and one partition's messages, with what a query must then give.
type shapeCase struct {
	Name string
	// DDL is empty if the mapping creates the table.
	DDL      string
	Mapping  map[string]json.RawMessage
	Files    map[string]string
	Messages []struct {
		Value   *string
		Binary  []byte `json:"value_base64"`
		Key     *string
		Headers [][2]string
	}
	Query, Want string
	DeadLetters int `json:"dead_letters"`
	// Reason is in that of each dead letter.
	Reason string
}

func TestShapeCases(t *testing.T) {
	for _, file := range []string{"formats", "shapes", "more-shapes"} {
		text, err := os.ReadFile("testdata/" + file + ".jsonl")
		testenv.Check(t, err)
		for line := range strings.Lines(string(text)) {
			var c shapeCase
			testenv.Check(t, json.Unmarshal([]byte(line), &c))
			t.Run(c.Name, func(t *testing.T) { newRig(t).expectShape(c) })
		}
	}
}

func (c shapeCase) records(topic string) (records []*kgo.Record) {
	for _, m := range c.Messages {
		record := &kgo.Record{Topic: topic, Value: m.Binary}
		if m.Value != nil {
			record.Value = []byte(*m.Value)
		}
		if m.Key != nil {
			record.Key = []byte(*m.Key)
		}
		for _, h := range m.Headers {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: h[0], Value: []byte(h[1])})
		}
		records = append(records, record)
	}
	return records
}

func (r *rig) expectShape(c shapeCase) {
	if c.DDL != "" {
		r.db.Query(c.DDL)
	}
	for name, text := range c.Files {
		r.write(name, text)
	}
	r.broker.CreateTopics(1, nil, r.name)
	r.broker.Send(c.records(r.name)...)

	var keys []string
	for key, value := range c.Mapping {
		keys = append(keys, fmt.Sprintf("%s: %s", key, value))
	}
	r.start(strings.Join(keys, ", "))
	r.broker.AwaitNoLag(r.name, r.name)

	if got := r.db.Query(c.Query); got != c.Want {
		r.Errorf("got %q, want %q", got, c.Want)
	}
	var reasons []string
	testenv.Check(r, json.Unmarshal([]byte(r.db.Query("SELECT toJSONString(groupArray(reason)) FROM sink_dead_letters FINAL FORMAT TSVRaw")), &reasons))
	if len(reasons) != c.DeadLetters || strings.Count(strings.Join(reasons, "\n"), c.Reason) < len(reasons) {
		r.Errorf("the dead letters are %q, want %d with %q", reasons, c.DeadLetters, c.Reason)
	}
}
