package e2e_test

import (
	"strings"
	"testing"

	"chsink/internal/status"
)

func TestAColumnThatNothingFillsIsTold(t *testing.T) {
	r := newRig(t)
	r.create(1, "(id UInt32, city String, note String DEFAULT '') ENGINE = MergeTree ORDER BY id")
	const message, cause = `{"id":1,"geo":{"city":"Northby"},"a@example.com":1}`, "but they have geo.city"
	const unmatched = `exclude: "geo.ctiy" matches no field of the sampled messages; did you mean "geo.city"?`
	r.broker.Produce(r.name, 0, message)
	const mistyped = "columns: [{name: city, from: geo.cty}]"
	file := r.configure(r.mapping(mistyped))

	r.expectCommand(0, "", []string{"check", "--config", file}, "column city of", cause)
	r.expectCommand(0, message, []string{"preview", "--config", file, "-"}, "warning: column city of", cause)

	excluding := r.configure(r.mapping("exclude: [geo.ctiy]"))
	r.expectCommand(0, "", []string{"check", "--config", excluding}, "WARNING  "+unmatched)
	r.expectCommand(0, message, []string{"preview", "--config", excluding, "-"}, "warning: "+unmatched)

	sink := r.startOn(r.configure(r.mapping(mistyped)))
	m := sink.await("an unfilled column", func(m status.Mapping) bool { return m.UnfilledCount > 0 })
	if len(m.Unfilled) != 1 || !strings.Contains(m.Unfilled[0].Cause, cause) || len(m.FrequentUnknown) != 2 {
		t.Errorf("the status has %+v and %+v", m.Unfilled, m.FrequentUnknown)
	}
	metrics := sink.metrics()
	r.expectText(metrics, `sink_unfilled_column{column="city"`, `sink_unknown_field_samples{field="geo.city"`)
	if strings.Contains(metrics, "example.com") {
		t.Error("a key that is data has become a label")
	}
	sink.await("a line in the log", func(status.Mapping) bool { return strings.Contains(sink.Log(), "no message has filled a column") })

	r.broker.Produce(r.name, 0, `{"id":2,"geo":{"cty":"x"}}`)
	sink.await("no unfilled column", func(m status.Mapping) bool { return m.UnfilledCount == 0 })
}

func TestInitProposesUnnestAndTheEnvelope(t *testing.T) {
	r := newRig(t)
	init := []string{"init", "--topic", "a", "-"}
	r.expectCommand(0, `{"id":1,"data":{"items":[{"sku":"abc","qty":1},{"sku":"def","qty":2}]}}`, init, "unnest: data.items", "`sku` String", "`id` Int64")
	r.expectCommand(0, `{"schema":{"type":"struct","fields":[{"type":"int32","field":"id"}]},"payload":{"id":1}}`, init, "envelope: connect", "`id` Int32")
	if out := r.expectCommand(0, `{"id":1,"text":"more than the tags have, by far","tags":[{"k":1}]}`, init); strings.Contains(out, "unnest") {
		t.Errorf("a small array is unnested:\n%s", out)
	}
}
