package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"chsink/internal/dev/testenv"
	"chsink/internal/status"
)

// changeCase is a shapeCase of a change stream, in one format.
type changeCase struct {
	shapeCase
	// Waits, if set, is in the reason of a mapping that confirms nothing.
	Waits string

	format string
	// name is that of its mapping and of its table, which the file calls t.
	name string
}

var tableOfCase = regexp.MustCompile(`\b(TABLE|FROM|EXISTS) t\b`)

func (c changeCase) sql(text string) string { return tableOfCase.ReplaceAllString(text, "$1 "+c.name) }

func readChangeCases(t *testing.T) (cases []changeCase) {
	text, err := os.ReadFile("testdata/changes.jsonl")
	testenv.Check(t, err)
	for line := range strings.Lines(string(text)) {
		for _, format := range []string{"json", "avro"} {
			c := changeCase{format: format, name: fmt.Sprint("case", len(cases))}
			testenv.Check(t, json.Unmarshal([]byte(line), &c))
			cases = append(cases, c)
		}
	}
	return cases
}

// TestChangeCases runs all cases side by side in one daemon.
func TestChangeCases(t *testing.T) {
	r := newRig(t)
	g := r.useRegistry()
	cases := readChangeCases(t)

	var topics, mappings []string
	for _, c := range cases {
		topics = append(topics, r.name+c.name)
	}
	r.broker.CreateTopics(1, nil, topics...)
	for i, c := range cases {
		mappings = append(mappings, r.prepareChangeCase(c, topics[i], g))
	}

	sink := r.startWith(mappings...)
	for i, c := range cases {
		t.Run(c.Name+" in "+c.format, func(t *testing.T) {
			own := *r
			own.T = t
			(&instance{sink.Sink, &own, sink.file}).expectChangeCase(c, i, topics[i])
		})
	}
}

// prepareChangeCase makes a case's table, sends its messages, and returns its mapping.
func (r *rig) prepareChangeCase(c changeCase, topic string, g *registry) string {
	if c.DDL != "" {
		r.db.Query(c.sql(c.DDL))
	}
	records := c.records(topic)
	if c.format == "avro" {
		r.convertToAvro(g, records)
	}
	r.broker.Send(records...)

	mapping := fmt.Sprintf("name: %s, table: %[1]s, topic: %s, format: %s", c.name, topic, c.format)
	for key, value := range c.Mapping {
		mapping += fmt.Sprintf(", %s: %s", key, value)
	}
	return mapping
}

func (i *instance) expectChangeCase(c changeCase, mapping int, topic string) {
	r := i.rig
	if c.Waits == "" {
		i.awaitMapping(mapping, "all messages", func(m status.Mapping) bool { return m.Messages == int64(len(c.Messages)) })
	} else {
		i.awaitMapping(mapping, "a wait for "+c.Waits, func(m status.Mapping) bool { return strings.Contains(m.Reason, c.Waits) && m.Retries > 1 })
		r.expectNothingConfirmed(topic)
	}

	if got, err := r.db.Try(c.sql(c.Query)); got != c.Want || err != nil {
		r.Errorf("got %q and %v, want %q", got, err, c.Want)
	}
	var reasons []string
	letters := r.db.Query("SELECT toJSONString(groupArray(reason)) FROM sink_dead_letters FINAL WHERE mapping = '" + c.name + "' FORMAT TSVRaw")
	testenv.Check(r, json.Unmarshal([]byte(letters), &reasons))
	if len(reasons) != c.DeadLetters {
		r.Errorf("the dead letters are %q, want %d", reasons, c.DeadLetters)
	}
}
