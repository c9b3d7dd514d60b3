package fuzz_test

import (
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// neighbourText has one record of each signal. A signal's reader skips the other two.
const neighbourText = `{
	"resourceLogs": [{"scopeLogs": [{"logRecords": [{"body": {"stringValue": "next door"}}]}]}],
	"resourceSpans": [{"scopeSpans": [{"spans": [{"name": "next door"}]}]}],
	"resourceMetrics": [{"scopeMetrics": [{"metrics": [{"name": "next door", "sum": {"dataPoints": [{"asInt": "1"}]}}]}]}]}`

// field is a Protobuf field that holds a string or a message.
func field(number protowire.Number, parts ...string) string {
	tag := protowire.AppendTag(nil, number, protowire.BytesType)
	return string(protowire.AppendString(tag, strings.Join(parts, "")))
}

// protoSeeds are messages that pdata would not write.
func protoSeeds() []string {
	record := func(parts ...string) string { return field(1, field(2, field(2, parts...))) }
	attribute := func(key, value string) string { return field(1, field(1, key), field(2, field(1, value))) }
	nested := func(depth int) string {
		value := field(1, "core")
		for range depth {
			value = field(5, field(1, value))
		}
		return record(field(5, value))
	}
	inParts := func(depth int) string {
		value := field(1, strings.Repeat("core", 100))
		for range depth {
			value = field(6, field(1, field(1, "k"), field(2), field(2, value)))
		}
		return record(field(5, value))
	}
	const one, nan = "\x01\x00\x00\x00\x00\x00\x00\x00", "\x01\x00\x00\x00\x00\x00\xf8\x7f"

	return []string{
		"", field(1), field(2, "unknown"), record(), record()[:4], `{"resourceLogs":[]}`,
		// A resource in two parts, behind its records.
		field(1, field(2, field(2)), field(1, attribute("b", "1")), field(1, attribute("service.name", "late"))),
		// A resource whose two parts are whole only together.
		field(1, field(1, attribute("a", "1")[:4]), field(1, attribute("a", "1")[4:]), field(2, field(2))),
		// The retired number of the scopes, alone and beside today's.
		field(1, field(1000, field(2))), field(1, field(1000, field(2)), field(2, field(2))),
		// Ids that are too short, and one that a later field empties.
		record(field(9, "short")), record(field(1, "short")), record(field(9, "sixteen bytes id"), field(9)),
		// Bodies: two members of a oneof, an array in two parts, a string index, a NaN within an array.
		record(field(5, field(1, "first"), "\x18\x07")),
		record(field(5, field(5, field(1, "\x18\x01")), field(5, field(1, "\x18\x02")))),
		record(field(5, field(1, "first"), "\x40\x03")),
		record(field(5, field(5, field(1, "\x21"+nan), field(1, field(7))))),
		nested(10), nested(47), nested(60), nested(200), inParts(2), inParts(20),
		// An unknown group, a wrong wire type, and a varint of ten bytes.
		record("\xa3\x06\x08\x01\xa4\x06"), record("\x18\x01"), record("\x10\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"),
		// A span that ends before it starts.
		record("\x39" + one),
		// Metrics: two types in one, a sum in two parts, and counts both packed and not.
		record(field(5, field(1)), field(7, field(1))),
		record(field(7, field(1), "\x10\x02"), field(7, field(1, "\x31"+one))),
		record(field(9, field(1, "\x31"+one, field(6, one, one), "\x39"+nan))),
		record(field(10, field(1, field(8, "\x08\x03\x10\x01", field(2, "\x02\x03")), field(8, "\x10\x04")))),
	}
}

// jsonSeeds are messages that pdata would not write.
func jsonSeeds() []string {
	log := func(members string) string {
		return `{"resourceLogs":[{"scopeLogs":[{"logRecords":[{` + members + `}]}]}]}`
	}
	body := func(members string) string { return log(`"body":{` + members + `}`) }
	span := func(members string) string {
		return `{"resource_spans":[{"scope_spans":[{"spans":[{` + members + `}]}]}]}`
	}
	metric := func(members string) string {
		return `{"resourceMetrics":[{"scopeMetrics":[{"metrics":[{` + members + `}]}]}]}`
	}
	nested := func(depth int) string {
		return body(strings.Repeat(`"arrayValue":{"values":[{`, depth) + strings.Repeat(`}]}`, depth))
	}

	return []string{
		"", "{}", "null", "[]", `{"unknown":1}`, `{"resourceLogs":null}`, log("") + " trailing", log("")[:20], neighbourText,
		log("") + "\n" + log(""), "[" + log("") + "]",
		`{"resourceSpans":[{"instrumentationLibrarySpans":[{"instrumentationLibrary":{"name":"early"},"spans":[{}]}]}]}`,
		`{"resourceLogs":[{"deprecatedScopeLogs":[{"logRecords":[{}]}]}]}`,
		`{"resourceLogs":[{"scopeLogs":[{"logRecords":[{}]}],"resource":{"attributes":[{"value":{"intValue":7},"key":"service.name"}]}}]}`,
		log(`"severityNumber":"SEVERITY_NUMBER_WARN2","time_unix_nano":1741064767000000001`),
		log(`"severityNumber":"LOUD"`), log(`"severityNumber":"9"`), log(`"flags":"257"`), log(`"flags":4294967296`),
		log(`"traceId":"5B8EFFF798038103D269B633813FC60C","spanId":""`), log(`"traceId":"W47/95gDgQPSabYzgT/GDA=="`),
		log(`"body":null,"attributes":null,"severityText":null`), log(`"timeUnixNano":null`), log(`"timeUnixNano":1e3`),
		log(`"event\u004eame":"escaped"`), log(`"":1,"eventName":"behind an empty key"`),
		body(`"stringValue":"\ud83d\ude42 \ud83d \u0000 \/"`), body("\"stringValue\":\"\xff\""),
		body(`"stringValue":"first","intValue":"-9223372036854775808"`), body(`"stringValue":null`), body(`"intValue":9223372036854775808`),
		body(`"doubleValue":"-Infinity"`), body(`"doubleValue":"1.5"`), body(`"doubleValue":-0`), body(`"doubleValue":1e999`),
		body(`"doubleValue":0.1234567890123456789`), body(`"boolValue":"true"`), body(`"stringValueStrindex":3`),
		body(`"stringValue":"\ud83d\u0041"`), body(`"stringValue":"\ud83d\ud83d\ude42"`), body(`"stringValue":"\ude42\ud83d\n"`),
		body(`"intValue":-0`), body(`"intValue":01`), body(`"intValue":"+1"`), body(`"intValue":1.0`), body(`"stringValueStrindex":3000000000`),
		log(`"timeUnixNano":-0`), log(`"timeUnixNano":18446744073709551616`), log(`"timeUnixNano":21000000000000000000`), log(`"flags":5000000000`),
		body(`"doubleValue":9007199254740993.5`), body(`"doubleValue":0.9007199254740993`), body(`"doubleValue":123456.78901234567`),
		body(`"doubleValue":"0x1p-2"`), body(`"doubleValue":"inf"`), body(`"doubleValue":1e-999`), body(`"bytesValue":"QQ\n=="`),
		body(`"bytesValue":"+/8="`), body(`"bytesValue":"-_8"`), body(`"bytesValue":"+\/8="`),
		body(`"kvlistValue":{"values":[{"key":"k","value":{"doubleValue":"NaN"}},{"key":"j"},null]}`),
		nested(10), nested(48), nested(200), log(`"unknown":` + strings.Repeat("[", 200) + strings.Repeat("]", 200)),
		span(`"kind":"SPAN_KIND_SERVER","status":{"code":"STATUS_CODE_ERROR"},"status":{"message":"twice"}`),
		span(`"startTimeUnixNano":"2","endTimeUnixNano":"1","events":[{}],"events":[{"name":"again"}]`),
		metric(`"name":"without a type"`),
		metric(`"gauge":{"dataPoints":[{}]},"sum":{"aggregationTemporality":"AGGREGATION_TEMPORALITY_DELTA","dataPoints":[{"asInt":1,"asDouble":2}]}`),
		metric(`"histogram":{"dataPoints":[{"bucketCounts":[1,"2"],"explicitBounds":["Infinity",0.5],"timeUnixNano":"4294967296000000000"}]}`),
		metric(`"exponential_histogram":{"data_points":[{"scale":"-3","positive":{"offset":-1,"bucket_counts":["1"]}}]}`),
	}
}
