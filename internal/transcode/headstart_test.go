package transcode

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"chsink/internal/decode"
	"chsink/internal/table"
	"chsink/source"
)

// headStartRig has for each of several mappings a decoder that reads rows while it opens their events, and one that never does.
type headStartRig struct {
	shapes         []shape
	quick, general []*Decoder
}

func newHeadStartRig(t testing.TB) *headStartRig {
	const columns = "id Int32; s String; label LowCardinality(Nullable(String)); at DateTime64(3); day Date; tags Array(String); " +
		"n.a Array(FixedString(1)); n.b Array(String); f Float64; ok Bool; price Decimal(9, 2); m Map(String, Int8); u Nullable(UUID)"
	strict, moving := stream(columns), stream(columns, decode.Rule{Name: "price", Scale: new(2)})
	strict.Strict, strict.Unknown = true, decode.RefuseUnknown
	moving.key, moving.keys = `{"id":1}`, table.Keys{Engine: "ReplacingMergeTree", Sorting: []string{"s", "id"}}

	rig := &headStartRig{shapes: []shape{stream(columns), strict, moving}}
	for _, s := range rig.shapes {
		general := s.decoder(t)
		general.read = withoutHeadStart(general.dispatcher.stream)
		rig.quick, rig.general = append(rig.quick, s.decoder(t)), append(rig.general, general)
	}
	return rig
}

func withoutHeadStart(s *changeStream) func(*source.Message) error {
	return func(m *source.Message) error {
		s.expectsOneRow = false
		return s.read(m)
	}
}

// check has the first event teach its layout, and the second meet that.
func (r *headStartRig) check(t testing.TB, first, second string) {
	for i, s := range r.shapes {
		messages := s.messages(first, first, second, second, first)
		got, want := decodeBriefly(r.quick[i], messages), decodeBriefly(r.general[i], messages)
		if !isSameContent(got, want) {
			t.Fatalf("mapping %d\n%s\n%s\n got %s\nwant %s", i, first, second, outcome(got), outcome(want))
		}
	}
}

// isSameContent spells the rows only if their bytes differ, as a row that was taken back can leave an entry in a dictionary.
func isSameContent(a, b Content) bool {
	hasSameCause := func(a, b Rejected) bool {
		return a.Message.Offset == b.Message.Offset && a.Cause.Error() == b.Cause.Error()
	}
	hasSameCounts := a.Tally.UnknownFields == b.Tally.UnknownFields && a.Tally.Filtered == b.Tally.Filtered
	return hasSameCounts && slices.EqualFunc(a.Rejected, b.Rejected, hasSameCause) && (reflect.DeepEqual(a.blocks, b.blocks) || outcome(a) == outcome(b))
}

// decodeBriefly leaves out the search for wider columns, which is slow.
func decodeBriefly(d *Decoder, messages []source.Message) Content {
	content := Content{Plans: d.plans}
	for i := range messages {
		if err := d.appendMessage(&messages[i], nil, &content); err != nil {
			d.tables[0].Rollback()
			content.reject(&messages[i], err)
		}
	}
	d.freeze(&content)
	return content
}

const fullRow = `{"id":1,"s":"a\"b","label":"x","at":"2025-03-04T05:06:07.250Z","day":"2025-03-04","tags":["p","q"],` +
	`"n.a":["a"],"n.b":["b"],"f":1.5,"ok":true,"price":2.5,"m":{"k":1},"u":null}`

// headStartSeeds are valid events with the same fields in several envelopes, and then others.
func headStartSeeds() []string {
	insert := change("postgresql", "c", "null", fullRow)
	wrap := func(fields string) string {
		return `{"schema":{"fields":[{"field":"after","fields":[` + fields + `]}]},"payload":` + insert + "}"
	}
	other := strings.Replace(fullRow, `"a\"b"`, `"other"`, 1)
	return []string{
		insert, change("mysql", "u", other, fullRow), wrap(`{"field":"label","type":"string"}`),
		change("postgresql", "c", "null", `{"id":1,"at":"2025-03-04T05:06:07Z","tags":["p"],"n.a":["a"],"n.b":["b"],"_version":7,"extra":1}`),
		wrap(`{"field":"label","type":"bytes"},{"field":"id","type":"int32","name":"io.debezium.time.Date"}`),
		change("mysql", "d", other, fullRow), change("mysql", "d", other, "null"), change("mysql", "t", "null", fullRow), change("mysql", "m", "null", fullRow),
		`{"after":` + other + `,"payload":` + insert + `,"op":"c"}`, `{"payload":` + insert + `,"after":` + other + `,"op":"c"}`,
		`{"after":` + other + `,"op":"c","after":` + fullRow + `}`, `{"op":"c","after":{"extra":1}}`, " " + insert + "\n", insert + "x", `{"ts_ms":1}`,
	}
}

func FuzzHeadStart(f *testing.F) {
	for _, first := range headStartSeeds() {
		for _, second := range headStartSeeds() {
			f.Add(first, second)
		}
	}
	rig := newHeadStartRig(f)
	f.Fuzz(func(t *testing.T, first, second string) { rig.check(t, first, second) })
}

func TestAHeadStartTreatsEachValueAsTheGeneralWayDoes(t *testing.T) {
	values := []string{
		`null`, `nul`, `true`, `0`, `-1`, `01`, `1e2`, `NaN`, `19000`, `1741064767250`, `99999999999999999999`, `""`, `"12"`, `"Dw=="`, `"D\u0077=="`, `"\x"`,
		`"2025-03-04Z"`, `"2025-03-04T05:06:07Z"`, `"2025-03-04T05:06:07.1234Z"`, `"+12025-03-04T05:06:07Z"`, `"-025-03-04T05:06:07Z"`, `"2025-03-04T05\u003a06:07Z"`,
		`"__debezium_unavailable_value"`, `["__debezium_unavailable_value"]`, `[]`, `["a",null]`, `["a","bc"]`, `[true,1,{"a":[]}]`, `["a",]`, `"[\"a\"]"`,
		`{"scale":1,"value":"Dw=="}`, strings.Repeat("[", 126) + strings.Repeat("]", 126), strings.Repeat("[", 127) + strings.Repeat("]", 127),
	}
	rig := newHeadStartRig(t)
	for _, seed := range headStartSeeds()[:4] {
		start := strings.Index(seed, `"after":{`) + len(`"after":`)
		row := seed[start:strings.Index(seed, `,"source"`)]
		err := new(decode.Walker).Members([]byte(row), func(name, old []byte) error {
			for _, value := range values {
				changed := strings.Replace(seed[start:], fmt.Sprintf(`"%s":%s`, name, old), fmt.Sprintf(`"%s":%s`, name, value), 1)
				rig.check(t, seed, seed[:start]+changed)
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestAHeadStartNoticesEachSmallChange(t *testing.T) {
	const alphabet = `{}[]",:\ 019.-enrx`
	random, rig := rand.New(rand.NewPCG(7, 1)), newHeadStartRig(t)
	for _, seed := range headStartSeeds()[:4] {
		for at := range len(seed) {
			other := []byte{alphabet[random.IntN(len(alphabet))]}
			changed := slices.Replace([]byte(seed), at, at+random.IntN(2), other[:random.IntN(2)]...)
			rig.check(t, seed, string(changed))
		}
	}
}

func TestAHeadStartIsChargedAsTheGeneralWayIs(t *testing.T) {
	s := stream("nums Array(Int64); tags Array(String); day Date", decode.Rule{Name: "day", Layout: "2006-01-02Z07:00"})
	rows := map[string]string{
		"an array follows one that is left": `{"nums":[1,2],"tags":["p","q"]}`,
		"a guess reads a date":              `{"day":"2025-03-04Z"}`, // the layout takes it too, but only the guess is charged
	}

	for name, row := range rows {
		quick, general := s.decoder(t), s.decoder(t)
		messages := s.messages(update(row), update(row))
		refusals := 0

		const enough = 128
		for left := range enough {
			quick.read = withAllowance(quick, left, quick.dispatcher.stream.read)
			general.read = withAllowance(general, left, withoutHeadStart(general.dispatcher.stream))
			got, want := decodeBriefly(quick, messages), decodeBriefly(general, messages)
			if !isSameContent(got, want) {
				t.Fatalf("%s, with %d bytes left\n got %s\nwant %s", name, left, outcome(got), outcome(want))
			}
			refusals += len(want.Rejected)
		}
		if refusals == 0 || refusals == enough*len(messages) {
			t.Errorf("%s: %d refusals, so the limit was never crossed", name, refusals)
		}
	}
}

// withAllowance leaves each message only that many bytes for its rows.
func withAllowance(d *Decoder, left int, read func(*source.Message) error) func(*source.Message) error {
	return func(m *source.Message) error {
		if err := d.tables[0].Spend(decode.Allowance(d.plans.transcoder.options.MaxMessageBytes) - left); err != nil {
			return err
		}
		return read(m)
	}
}

func TestAHeadStartLeavesNothingForLaterEvents(t *testing.T) {
	const row = `{"id":1,"e":"a","label":"x","n":5,"tags":["p"]}`
	with := func(old, other string) string { return strings.Replace(row, old, other, 1) }
	insert := func(after string) string { return change("postgresql", "c", "null", after) }
	const tombstone = ""
	events := []string{
		insert(row), insert(with(`"id":1`, `"id":2`)), insert(with(`"a"`, `"c"`)), insert(with(`"a"`, "null")), insert(with(`"x"`, "null")),
		insert(with("5", "null")), insert(with(`"p"`, "null")), insert(with(`"x"`, `"__debezium_unavailable_value"`)),
		insert(with(`"n":5`, `"n":5,"n":6`)), insert(with(`"n":5`, `"N":6,"n":5`)), insert(`{"n":7,"id":3}`), insert(row)[:60],
		change("postgresql", "d", with(`"a"`, "null"), row), change("mysql", "u", with(`"a"`, `"b"`), row), tombstone,
	}

	byColumn := stream("id Int32; e Enum8('a' = 1, 'b' = 2); label LowCardinality(String); n Nullable(Int8); tags Array(String)")
	byKey := byColumn
	byColumn.ShardBy = "id"
	byKey.key, byKey.keys = `{"id":1}`, table.Keys{Engine: "ReplacingMergeTree", Sorting: []string{"e", "id"}}

	for _, s := range []shape{byColumn, byKey} {
		quick, general := s.decoder(t, 1), s.decoder(t, 1)
		general.read = withoutHeadStart(general.dispatcher.stream)

		for _, first := range events {
			for _, second := range events {
				messages := s.messages(events[0], first, second, events[0], second, first, events[1])
				for i := range messages {
					if string(messages[i].Value) == tombstone {
						messages[i].Value = nil
					}
				}
				if got, want := decodeBriefly(quick, messages), decodeBriefly(general, messages); !isSameContent(got, want) {
					t.Fatalf("%s\n%s\n got %s\nwant %s", first, second, outcome(got), outcome(want))
				}
			}
		}
	}
}

func TestAHeadStartHasTheRowOnceTheEventIsOpen(t *testing.T) {
	s := stream("id Int32; s String")
	decoder, event := s.decoder(t), change("postgresql", "c", "null", `{"id":1,"s":"a"}`)
	decoder.DecodeAtOnce(s.messages(event, event))

	changes, row := decoder.dispatcher.stream, decoder.tables[0]
	m := &s.messages(event)[0]
	if err := row.Begin(m); err != nil || !changes.expectsOneRow {
		t.Fatalf("no row is expected: %v", err)
	}
	changes.events.Expect(row)
	if _, err := changes.events.Open(m); err != nil || !row.HasFilled(1) {
		t.Errorf("the row has nothing: %v", err)
	}
}
