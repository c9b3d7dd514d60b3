package transcode

import (
	"cmp"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"chsink/internal/decode"
	"chsink/internal/format/csv"
	"chsink/internal/table"
	"chsink/source"
)

func path(text string) decode.Path { return strings.Split(text, ".") }

func from(name, text string) decode.Rule { return decode.Rule{Name: name, From: path(text)} }

// shape is a mapping and a table. Its columns are separated by semicolons.
type shape struct {
	Options
	columns string
	// schema is the text of the schema file.
	schema string
	key    string
	keys   table.Keys
}

func (s shape) decoder(t testing.TB, weights ...int) *Decoder {
	t.Helper()
	s.MaxMessageBytes, s.Log = 1<<20, cmp.Or(s.Log, slog.New(slog.DiscardHandler))
	if s.Format == "" {
		s.Format = "json"
	}
	if s.schema != "" {
		s.SchemaFile = filepath.Join(t.TempDir(), "schema")
		if err := os.WriteFile(s.SchemaFile, []byte(s.schema), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	transcoder, err := New(s.Options)
	if err != nil {
		t.Fatal(err)
	}

	transcoder = transcoder.Into(tableNamed("own"))
	var tables []*table.Table
	for _, target := range transcoder.Targets() {
		definition := &table.Table{Name: target.Name, Zone: "UTC", Keys: s.keys}
		for text := range strings.SplitSeq(s.columns, "; ") {
			name, typ, _ := strings.Cut(text, " ")
			definition.Columns = append(definition.Columns, table.Column{Name: name, Type: typ})
		}
		tables = append(tables, definition)
	}
	plans, err := transcoder.Compile(tables, append(weights, 1))
	if err != nil {
		t.Fatal(err)
	}
	decoder, err := plans.NewDecoder()
	if err != nil {
		t.Fatal(err)
	}
	return decoder
}

func (s shape) messages(values ...string) (messages []source.Message) {
	for offset, value := range values {
		messages = append(messages, source.Message{Partition: &source.Partition{Topic: "a", Name: "0"}, Offset: int64(offset), Key: []byte(s.key), Value: []byte(value)})
	}
	return messages
}

// outcome spells the rows with | between them, and // between tables and shards. Anything else follows in brackets.
func outcome(content Content) string {
	var blocks []string
	for i, plan := range content.Plans.Tables {
		for _, block := range content.Blocks(i) {
			var rows []string
			for _, row := range plan.Literals(block) {
				var values []string
				for _, c := range plan.Columns {
					values = append(values, row[c.Name])
				}
				rows = append(rows, strings.Join(values, " "))
			}
			blocks = append(blocks, strings.Join(rows, " | "))
		}
	}

	text := strings.Join(blocks, " // ")
	for _, rejected := range content.Rejected {
		text += "[" + rejected.Cause.Error() + "]"
	}
	if tally := content.Tally; tally.Filtered > 0 {
		text += fmt.Sprintf("[%d filtered]", tally.Filtered)
	}
	if tally := content.Tally; tally.UnknownFields > 0 && tally.DeadLetters == 0 {
		text += fmt.Sprintf("[%d unknown]", tally.UnknownFields)
	}
	return text
}

// expect takes pairs of a message and its outcome. One that starts with ! is part of a dead letter's reason.
// Each message is tried twice, as the second is read by what the first has taught.
func (s shape) expect(t *testing.T, pairs ...string) {
	t.Helper()
	decoder := s.decoder(t)
	for pair := range slices.Chunk(pairs, 2) {
		for range 2 {
			content := decoder.DecodeAtOnce(s.messages(pair[0]))
			got := outcome(content)
			reason, wantsRefusal := strings.CutPrefix(pair[1], "!")
			if wantsRefusal && (content.Tally.Rows > 0 || !strings.Contains(got, reason)) || !wantsRefusal && got != pair[1] {
				t.Errorf("%q\n got %s\nwant %s", pair[0], got, pair[1])
				break
			}
		}
	}
}

func TestUnnestLooksOnTheElementAndThenOnEachParent(t *testing.T) {
	rules := []decode.Rule{from("cart", "$.id"), from("order", "orders.id"), {Name: "at", Meta: decode.MetaIndex}}
	shape{Options: Options{Unnest: path("orders.items"), Columns: rules}, columns: "id UInt8; cart UInt8; order UInt8; shop String; at UInt8"}.expect(t,
		`{"orders":[{"items":[{"id":3},{"shop":"own"}],"id":2},{"id":4,"items":[[{"id":5}]]}],"shop":"a","id":1}`, "3 1 2 'a' 0 | 2 1 2 'own' 1 | 5 1 4 'a' 0",
		`{"id":1,"orders":{"items":{"id":null}}}`, "0 1 0 '' 0",
		`{"id":1,"orders":"[{\"items\":[{\"id\":2,\"x\":1}],\"y\":1}]","z":1}`, "2 1 0 '' 0[3 unknown]",
		`{"id":1,"orders":[null,{"items":[]},{}]}`, "[1 filtered]",
		`{"id":1}`, "[1 filtered]",
		`{"id":1,"orders":7}`, `!field "orders" is a number, not an array`,
		`{"id":1,"orders":[{"items":[{"id":1},{"id":300}]}]}`, "!orders[0]: items[1]: 300 is out of range",
		`{"id":1,"orders":[{"items":[{"other":1}]}]}`, "!no field matches",
		`{"id":1,"orders":[{"items":[1]}]}`, "!goes to the column items",
	)
	shape{Options: Options{Unnest: path("tags"), Filter: "tags != 'b'"}, columns: "id UInt8; tags String"}.expect(t, `{"tags":["a","b",null,{"c":1}],"id":1}`, `1 'a' | 1 '' | 1 '{"c":1}'`)
}

func TestFiltersRoutesAndShardsSeeEachElement(t *testing.T) {
	s := shape{Options: Options{Unnest: path("all"), Filter: "n != 3 && live", Routes: []Route{route("n > 3", "large")}, ShardBy: "n"}, columns: "n UInt8; live Bool"}
	content := s.decoder(t, 1).DecodeAtOnce(s.messages(`{"live":true,"all":[{"n":1},{"n":2},{"n":3},{"n":4},{"n":5},{"n":6,"live":false}]}`))
	if got, want := outcome(content), "2 true // 1 true // 4 true // 5 true"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestPathsGoIntoTextIndexesAndTheKey(t *testing.T) {
	rules := []decode.Rule{from("first", "tags[0]"), from("deep", "log.rows[1][0].n"), from("tenant", "$key.tenant"), from("skus", "items.sku")}
	s := shape{Options: Options{Columns: rules}, key: `{"tenant":"north","more":1}`, columns: "first String; deep UInt8; tenant String; skus Array(String); m Map(String, UInt8)"}
	s.expect(t,
		`{"tags":["a","b"],"log":"{\"rows\":[[],[{\"n\":7}]]}\n","items":"[{\"sku\":\"x\"},{}]","m":" {\"k\":1}"}`, "'a' 7 'north' ['x',''] {'k':1}",
		`{"tags":[],"tags[0]":"literal","log":""}`, "'literal' 0 'north' [] {}",
		`{"tags":"a"}`, `!field "tags" is text, not an array`,
		`{"log":"{\"rows\":"}`, `!in the text of field "log": invalid JSON`,
		`{"other":1}`, "!no field matches",
	)
	s.key = "plain"
	s.expect(t, `{"tags":["a"]}`, "!the message's key: invalid JSON")
	shape{Options: Options{Columns: []decode.Rule{from("k", "$key"), from("all", "$")}}, key: "plain", columns: "k String; all String"}.expect(t, `{"a": 1}`, `'plain' '{"a": 1}'`)
}

func TestExcludedFieldsReachNothingThatDoesNotNameThem(t *testing.T) {
	options := Options{Exclude: []decode.Path{path("user.email"), path("secret")}, Unknown: "column.rest", Filter: "secret != 2", Columns: []decode.Rule{from("named", "user.email")}}
	shape{Options: options, columns: "user String; user.email String; named String; rest String"}.expect(t,
		`{"user":{"id":1,"EMAIL":"e"},"secret":1,"secret.x":1,"x":1}`, `'{"id":1}' '' 'e' '{"x":1}'`,
		`{"user":"{\"email\":\"e\",\"id\":1}","user.email":"e"}`, `'{"id":1}' '' 'e' ''`,
		`{"user":[{"email":"e"},{"id":1}]}`, `'[{},{"id":1}]' '' '' ''`,
		`{"user":{},"secret":2}`, "[1 filtered]",
	)
	shape{Options: Options{Exclude: []decode.Path{path("b")}, Unnest: path("all")}, columns: "a UInt8; b UInt8"}.expect(t, `{"b":1,"all":[{"a":1,"b":2}]}`, "1 0")
}

func TestStrictLetsNoZeroStandForNothing(t *testing.T) {
	const refusal = "!strict keeps the zero"
	shape{Options: Options{Strict: true}, columns: "a UInt8; n Nullable(UInt8); l Array(Array(UInt8)); t Tuple(x UInt8, y Nullable(UInt8))"}.expect(t,
		`{"a":0,"l":[[]],"t":{"x":1}}`, "0 NULL [[]] (1,NULL)",
		`{"l":[],"t":{"x":1}}`, refusal, `{"a":"","l":[],"t":{"x":1}}`, refusal, `{"a":1,"l":[[null]],"t":{"x":1}}`, refusal,
		`{"a":1,"l":[null],"t":{"x":1}}`, refusal, `{"a":1,"l":[],"t":{"y":1}}`, refusal, `{"a":1,"l":[],"t":[null,1]}`, refusal,
	)
	shape{Options: Options{Strict: true}, columns: "n.a Array(UInt8); n.b Array(UInt8)"}.expect(t, `{"n":[{"a":1}]}`, refusal, `{"n.a":[1]}`, refusal, `{"n":[]}`, "[] []")
}

func TestObjectsOfWhichNothingFitsAreRefusedAtAnyDepth(t *testing.T) {
	shape{columns: "id UInt8; l Array(Tuple(a UInt8)); m Map(String, Tuple(a UInt8)); n.a Array(UInt8); n.b Array(UInt8); geo.city String"}.expect(t,
		`{"l":[{"b":1}]}`, "!none of the object's members", `{"m":{"k":{"b":1}}}`, "!none of the object's members", `{"n":[{"c":1}]}`, "!none of the object's members",
		`{"id":1,"l":[{}],"n":[{"b":1,"c":1}],"geo":{"zip":1}}`, "1 [(0)] {} [0] [1] ''[2 unknown]",
	)
}

func TestASpellingThatLosesIsAnUnknownField(t *testing.T) {
	shape{columns: "id UInt8; t Tuple(a UInt8)"}.expect(t,
		`{"ID":2,"id":1}`, "1 (0)[1 unknown]", `{"id":1,"ID":2}`, "1 (0)[1 unknown]", `{"Id":2,"ID":1}`, "1 (0)[1 unknown]", `{"ID":2,"ID":1}`, "1 (0)", `{"t":{"a":1,"A":2}}`, "0 (1)[1 unknown]")
	shape{Options: Options{Unknown: "column.rest"}, columns: "id UInt8; rest String"}.expect(t, `{"ID":2,"id":1}`, `1 '{"ID":2}'`)
}

func TestMapsAndPairsFillEachOther(t *testing.T) {
	shape{columns: "m Map(UInt8, String); p Array(Tuple(key String, value UInt8)); n.key Array(String); n.value Array(UInt8)"}.expect(t,
		`{"m":[{"key":1,"value":"a"},[2,"b"]],"p":{"k":1},"n":{"x":1,"y":2}}`, "{1:'a',2:'b'} [('k',1)] ['x','y'] [1,2]",
		`{"n":{"key":["x"],"value":[1]}}`, "{} [] ['x'] [1]",
		`{"m":[{"key":1,"other":"a"}]}`, "!no key with its value",
	)
}

func TestCSVTakesLiteralsAndTrims(t *testing.T) {
	const columns = "a Array(String); m Map(UInt8, Array(Nullable(Date))); t Tuple(UInt8, String)"
	for _, filter := range []string{"", "a != nil"} {
		shape{Options: Options{Format: "tsv", Filter: filter, CSV: csv.Dialect{Delimiter: "\t", NullText: `\N`}}, columns: columns}.expect(t,
			`['it\'s','a\\b']`+"\t{1:['2025-03-04',NULL]}\t(1,'x')", `['it\'s','a\\b'] {1:['2025-03-04',NULL]} (1,'x')`,
			`["a"]`+"\t\t[1,\"x\"]", "['a'] {} (1,'x')",
			"['a\t\t", "!invalid JSON",
		)
	}
	shape{Options: Options{Format: "csv", CSV: csv.Dialect{Delimiter: ",", Quote: `"`, NullText: `\N`, Trim: true}}, columns: "a String; b String; c Nullable(String)"}.expect(t,
		` a b ,      " c " , \N`, "'a b' ' c ' NULL")
}

func TestProtobufKeepsWhatItsSchemaDoesNotExpect(t *testing.T) {
	const schema = `syntax = "proto3"; message M { message G { string home_city = 1; uint32 n = 2; } G geo = 1; sint32 z = 2; repeated G all = 3; }`
	s := shape{Options: Options{Format: "protobuf", LengthDelimited: true}, schema: schema, columns: "geo_home_city String; geo_n UInt64; z Int64; all_n Array(UInt8)"}
	s.expect(t,
		"\x0b\x0a\x09\x0a\x01a\x10\x80\x80\x80\x80\x10"+"\x0a\x10\x81\x80\x80\x80\x20\x1a\x02\x10\x07"+"\x00", "'a' 4294967296 0 [] | '' 0 -4294967297 [7] | '' 0 0 [][1 unknown]",
		"\x04\x0a\x02\x48\x01", "!only fields that its schema lacks",
		"\x02\x10\x02\x05\x10", "!the length of record 2",
	)
}

func TestAvroNamesItsSchemaByAFingerprint(t *testing.T) {
	// The fingerprint is the one that fastavro gives this schema.
	const schema = `{"type":"record","name":"R","namespace":"a","doc":"x","fields":[{"name":"n","type":{"type":"long","logicalType":"timestamp-millis"}},
		{"name":"l","type":{"type":"array","items":["null","R",{"type":"enum","name":"E","symbols":["A"]},{"type":"fixed","name":"F","size":2},{"type":"map","values":"E"}]}}]}`
	shape{Options: Options{Format: "avro"}, schema: schema, columns: "n Int64; l String"}.expect(t,
		"\xc3\x01\xf9\x56\x1d\xe8\xb6\x8a\x1e\xf3\x02\x00", "1 '[]'",
		"\xc3\x0112345678\x02\x00", "!the message names the schema with the fingerprint",
		"\xc3\x01\x00", "-98 '[]'",
	)
}

func TestNestedValuesAllocateNothingForEachMessage(t *testing.T) {
	const columns = "id UInt8; t Tuple(a Array(Tuple(b String)), m Map(String, Float64)); v Variant(Int64, String); p.q UInt8"
	const avro = `{"type":"record","name":"M","fields":[{"name":"id","type":"int"},{"name":"all","type":{"type":"array","items":{"type":"record","name":"E","fields":[
		{"name":"t","type":{"type":"record","name":"T","fields":[{"name":"m","type":{"type":"map","values":"long"}}]}},{"name":"v","type":["long","string"]}]}}}]}`
	const proto = `syntax = "proto3"; message M { message T { map<string, int32> m = 1; } message E { T t = 1; string v = 2; } int32 id = 1; repeated E all = 2; }`
	unnest := path("all")
	for message, s := range map[string]shape{
		`{"t":{"a":[{"b":"x\n"}],"m":{"k":1.5}},"v":"x","p":"{\"q\":1}"}`: {},
		`{"id":1,"all":[{"t":{"m":{"k":1}},"v":1}]}`:                      {Options: Options{Unnest: unnest, Filter: "id > 0"}},
		"\x02\x02\x02\x02k\x02\x00\x02\x02x\x00":                          {Options: Options{Format: "avro", Unnest: unnest}, schema: avro},
		"\x08\x01\x12\x0c\x0a\x07\x0a\x05\x0a\x01k\x10\x01\x12\x01x":      {Options: Options{Format: "protobuf", Unnest: unnest}, schema: proto},
	} {
		s.columns = columns
		decoder, messages := s.decoder(t), s.messages(slices.Repeat([]string{message}, 200)...)
		allocations := testing.AllocsPerRun(5, func() {
			if content := decoder.DecodeAtOnce(messages); content.Tally.Rows != len(messages) {
				t.Fatal(outcome(content))
			}
		})
		if allocations > 10 {
			t.Errorf("%q: %v allocations for %d messages", message, allocations, len(messages))
		}
	}
}

// compareWays reads JSON in one pass, and through the tree, which a route that takes nothing brings about.
func compareWays(t testing.TB) func(t *testing.T, message string) {
	const columns = "a Int64; b String; l Array(Nullable(UInt8)); t Tuple(a UInt8, b Array(String)); o.a String; n.a Array(UInt8); d Dynamic"
	var pairs [][2]*Decoder
	for _, options := range []Options{{}, {Filter: "(z ?? 0) != 1 && b != 'x'"}, {Unknown: "column.b"}, {Strict: true}} {
		direct := shape{Options: options, columns: columns}.decoder(t)
		options.Routes = []Route{route("never == 77", "own")}
		pairs = append(pairs, [2]*Decoder{direct, shape{Options: options, columns: columns}.decoder(t)})
	}

	return func(t *testing.T, message string) {
		for i, pair := range pairs {
			direct, whole := pair[0].DecodeAtOnce(shape{}.messages(message)), pair[1].DecodeAtOnce(shape{}.messages(message))
			bothRefuse := direct.Tally.DeadLetters == 1 && whole.Tally.DeadLetters == 1
			if got, want := outcome(direct), outcome(whole); got != want && !bothRefuse {
				t.Fatalf("%s under options %d\nin one pass: %s\nthrough the tree: %s", message, i, got, want)
			}
		}
	}
}

func FuzzJSONInOnePassAndThroughTheTree(f *testing.F) {
	f.Add(`{"a":1,"B":"x","l":[1,null],"t":{"a":1,"b":"[\"x\"]"},"o":{"a":[1]},"n":[{"a":1}],"d":{"k":[1.5]},"z":2}`)
	f.Fuzz(compareWays(f))
}

func TestJSONInOnePassAndThroughTheTreeOnRandomObjects(t *testing.T) {
	random, compare := rand.New(rand.NewPCG(2, 2)), compareWays(t)
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	values := map[string][]string{
		"l": {"[1,null]", `"[2]"`, "[]"}, "t": {`{"a":1,"b":["x"]}`, `{"A":1,"c":2}`, `[1,[]]`}, "o": {`{"a":1}`, `{"c":1}`, `"{\"a\":2}"`}, "n": {`[{"a":1},{}]`, `{"a":[1]}`},
	}
	for range 3000 {
		var members []string
		for range 1 + random.IntN(7) {
			key, value := pick("a", "A", "b", "l", "t", "o", "o.a", "n", "d", "z", "Z", "y"), pick("1", "2", `"3"`, "null", `""`)
			if own := values[key]; own != nil {
				value = pick(own...)
			} else if random.IntN(12) == 0 {
				value = pick(`"x"`, "true", "[1]", "1 2")
			}
			members = append(members, `"`+key+`":`+value)
		}
		compare(t, "{"+strings.Join(members, ",")+"}"+strings.Repeat(" ", 20))
	}
}

func TestCoverageNamesEmptyColumnsWithTheirLikelyCause(t *testing.T) {
	for message, want := range map[string]string{
		`{"id":1,"userName":"x"}`:                       "but they have userName; if that is meant, set {name: user_name, from: userName}",
		`{"id":1,"before":null,"after":{},"op":"c"}`:    "set envelope: debezium",
		`{"id":1,"schema":{},"payload":{}}`:             "set envelope: connect",
		`{"id":1,"data":[{"user_name":"x"}],"empty":1}`: "if it lies within data, empty",
		`{"id":1,"user_name":null}`:                     "no message has had a value at user_name",
	} {
		s := shape{columns: "id UInt8; user_name String"}
		decoder := s.decoder(t)
		decoder.DecodeAtOnce(s.messages(message))
		unfilled, count := decoder.Plans().Coverage().Unfilled(5)
		if count != 1 || unfilled[0].Column != "user_name" || !strings.Contains(unfilled[0].Cause, want) {
			t.Errorf("%s: got %v, want %q", message, unfilled, want)
		}

		decoder.DecodeAtOnce(s.messages(`{"user_name":""}`))
		if unfilled, count := decoder.Plans().Coverage().Unfilled(5); count != 0 {
			t.Errorf("%s: still %v", message, unfilled)
		}
	}
}

func TestCoverageTellsAnUnnestThatNoMessageHas(t *testing.T) {
	const message = `{"id":1,"orders":[{"items":[{"id":2}],"tags":[]}]}`
	for unnest, want := range map[string]string{
		"order.items":  "no message has had the field order of unnest, but they have orders",
		"orders.itms":  "no message has had the field orders.itms of unnest, but they have orders.items",
		"orders.lines": "no message has had the field orders.lines of unnest, but they have orders.items, orders.tags",
	} {
		s := shape{Options: Options{Unnest: path(unnest)}, columns: "id UInt8"}
		decoder := s.decoder(t)
		decoder.DecodeAtOnce(s.messages(message))
		if unfilled, count := decoder.Plans().Coverage().Unfilled(5); count != 1 || unfilled[0].Cause != want {
			t.Errorf("%s: got %v, want %q", unnest, unfilled, want)
		}

		decoder.DecodeAtOnce(s.messages(`{"order":{"items":[]},"orders":{"itms":[],"lines":[]}}`, message))
		if unfilled, count := decoder.Plans().Coverage().Unfilled(5); count != 0 {
			t.Errorf("%s: still %v", unnest, unfilled)
		}
	}
}

func TestAConditionFindsAPathWhereAColumnDoes(t *testing.T) {
	const message = `{"context":{"app":"x","lib":"z"},"batch":[{"id":1},{"id":2,"context":{"lib":"y"}},{"id":3,"context":{"app":"own"}},{"id":4,"context":null}]}`
	for condition, want := range map[string]string{
		`context.app == "x"`:                       "1 'x' | 2 'x' | 4 'x'",
		`upper($env["context"]?.app) == "X"`:       "1 'x' | 2 'x' | 4 'x'",
		`context.app == "x" && context.lib == "y"`: "2 'x'",
	} {
		options := Options{Unnest: path("batch"), Filter: condition, Columns: []decode.Rule{from("app", "context.app")}}
		s := shape{Options: options, columns: "id UInt8; app String"}
		got, _, _ := strings.Cut(outcome(s.decoder(t).DecodeAtOnce(s.messages(message))), "[")
		if got != want {
			t.Errorf("%s: got %s, want %s", condition, got, want)
		}
	}
}

func TestCoverageFindsAFrequentFieldAmongEndlessOthers(t *testing.T) {
	s := shape{columns: "id UInt8; geo.city String"}
	decoder := s.decoder(t)
	for i := range 10 * countedNames {
		frequent := ""
		if i > 5*countedNames {
			frequent = `"geo":{"zip":1},`
		}
		decoder.DecodeAtOnce(s.messages(fmt.Sprintf(`{"id":1,%s"key%d":1}`, frequent, i)))
	}

	coverage := decoder.Plans().Coverage()
	if fields := coverage.UnknownFields(); fields[0].Name != "geo.zip" || len(coverage.unknown) > countedNames {
		t.Errorf("got %v, of %d names", fields, len(coverage.unknown))
	}
}

func TestIndexIsARecordsPlaceWhateverIsDroppedOrRouted(t *testing.T) {
	const message = `[{"a":1},{"a":2},{"a":3}]`
	index := []decode.Rule{{Name: "at", Meta: decode.MetaIndex}}
	shape{Options: Options{Columns: index, Filter: "a != 1"}, columns: "a UInt8; at UInt8"}.expect(t, message, "2 1 | 3 2")
	routes := []Route{{When: "a == 2", Table: tableNamed("other"), Columns: index}}
	shape{Options: Options{Columns: index, Routes: routes}, columns: "a UInt8; at UInt8"}.expect(t, message, "1 0 | 3 2 // 2 1")
}

func TestAValueIsNotBentIntoAnotherShapeByChance(t *testing.T) {
	shape{columns: "v Variant(IPv4, String); m Variant(Map(UInt8, UInt8), String); p Array(Tuple(name String, city String)); c Time"}.expect(t,
		`{"v":300,"m":[[1,2]],"c":-1.9}`, "'300' '[[1,2]]' [] '-00:00:01'",
		`{"p":{"Name":"x","City":"y"}}`, "!the value is an object",
	)
}

func TestExcludeReachesDottedKeysAndListedEntries(t *testing.T) {
	options := Options{Exclude: []decode.Path{path("user.email"), path("m.value")}, Unknown: "column.rest"}
	shape{Options: options, columns: "m Map(String, String); rest String"}.expect(t, `{"m":[{"key":"k","value":"secret"}],"user.email.work":"secret"}`, "{'k':''} ''")
}

func TestUnderscoresTakeNothingFromTheUnknownFields(t *testing.T) {
	const schema = `syntax = "proto3"; message M { int32 id = 1; repeated string tags = 2; }`
	shape{Options: Options{Format: "protobuf", Unknown: "column.rest"}, schema: schema, columns: "id UInt8; tags_count UInt8; rest String"}.expect(t, "\x08\x01\x12\x01a", `1 0 '{"tags":["a"]}'`)
}
