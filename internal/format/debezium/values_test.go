package debezium

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/paulmach/orb"
	"github.com/paulmach/orb/encoding/ewkb"

	"chsink/internal/column"
	"chsink/internal/format"
)

// named is the schema of one of Debezium's types, with any further properties.
func named(typ, name string, properties ...string) string {
	own := fmt.Sprintf(`"type":%q,"name":"io.debezium.%s"`, typ, name)
	return "{" + strings.Join(append(properties, own), ",") + "}"
}

func bitsOf(length int) string {
	return named("bytes", "data.Bits", fmt.Sprintf(`"parameters":{"length":"%d"}`, length))
}

func arrayOf(items string) string { return `{"type":"array","items":` + items + `}` }

// structured is the schema of a time in parts, whose members are numbers but for specialValue.
func structured(name, members string) string {
	fields := `{"field":"specialValue","type":"string","optional":true}`
	for member := range strings.FieldsSeq(members) {
		fields += fmt.Sprintf(`,{"field":%q,"type":"int32","optional":true}`, member)
	}
	return named("struct", "time.Structured"+name, `"fields":[`+fields+`]`)
}

const (
	connectTimestamp = `{"type":"int64","name":"org.apache.kafka.connect.data.Timestamp"}`
	calendarParts    = "year month day hour minute second nanos"
)

func TestBits(t *testing.T) {
	r := valueRig{T: t}
	r.check(bitsOf(8), `"NQ=="`, "UInt8", `53`)
	r.check(bitsOf(8), `"NQ=="`, "String", `"5"`)
	r.check(bitsOf(8), `"NQ=="`, "FixedString(1)", `"5"`)
	r.check(bitsOf(30), `"6AMAAA=="`, "Nullable(UInt32)", `1000`)
	r.check(bitsOf(30), `"6AMAAA=="`, "UInt8", `!1000`)
	r.check(bitsOf(64), `"//////////8="`, "UInt64", `18446744073709551615`)
	r.check(bitsOf(72), `"AAAAAAAAAAAB"`, "UInt128", `18446744073709551616`)
	r.check(bitsOf(300), `"`+strings.Repeat("////", 12)+`"`, "UInt256", `!more than 256 bits`)
	r.check(bitsOf(9), `""`, "Nullable(UInt16)", `0`)
	r.check(bitsOf(2), `"AQ=="`, "Bool", `true`)
	r.check(bitsOf(2), `"Ag=="`, "Bool", `!is not true`)
	r.check(arrayOf(bitsOf(8)), `["NQ==","AQ=="]`, "Array(UInt8)", `[53,1]`)
}

func TestJSONSetsAndVectors(t *testing.T) {
	r := valueRig{T: t}
	document, set := named("string", "data.Json"), named("string", "data.EnumSet")
	r.check(document, `"{\"a\": {\"b\": 1}}"`, "JSON", `{"a": {"b": 1}}`)
	r.check(document, `"{\"a\": \"b\", \"c\": null}"`, "Map(String, Nullable(String))", `{"a":"b","c":null}`)
	r.check(document, `"[1, 2]"`, "String", `"[1, 2]"`)
	r.check(document, `"[1, 2]"`, "JSON", `!an array`)
	r.check(`{"type":"map","keys":{"type":"string"},"values":{"type":"string"}}`, `{"a":"b"}`, "Map(String, String)", `{"a":"b"}`)

	r.check(named("string", "data.Enum"), `"b"`, "Enum8('a' = 1, 'b' = 2)", `2`)
	r.check(set, `"a,b"`, "Array(String)", `["a","b"]`)
	r.check(set, `""`, "Array(String)", `[]`)
	r.check(set, `"a,b"`, "String", `"a,b"`)
	r.check(named("array", "data.DoubleVector", `"items":{"type":"double"}`), `[1.5,2]`, "Array(Float32)", `[1.5,2]`)
}

func TestGeometries(t *testing.T) {
	r := valueRig{T: t}
	const members = `{"field":"wkb","type":"bytes","optional":true},{"field":"srid","type":"int32","optional":true}`
	point := named("struct", "data.geometry.Point", `"fields":[{"field":"x","type":"double"},{"field":"y","type":"double"},`+members+`]`)
	geometry := named("struct", "data.geometry.Geometry", `"fields":[`+members+`]`)
	holding := func(wkb []byte) string { return `{"wkb":"` + base64.StdEncoding.EncodeToString(wkb) + `","srid":4326}` }
	of := func(shape orb.Geometry) string { return holding(ewkb.MustMarshal(shape, 4326)) }

	const spot = `{"x":1.5,"y":2.5,"wkb":"AQEAAAAAAAAAAAD4PwAAAAAAAARA","srid":null}`
	r.check(point, spot, "Point", `[1.5,2.5]`)
	r.checkGuess(spot, "Point", `[1.5,2.5]`)
	r.check(point, spot, "Tuple(x Float64, y Float64)", `[1.5,2.5]`)
	r.check(point, `{"x":1.5,"y":2.5,"wkb":null,"srid":null}`, "Point", `[1.5,2.5]`)
	r.check(geometry, `{"wkb":"QQ==","srid":1}`, "String", `{"wkb":"A","srid":1}`)

	const points = `[[0,0],[1,0],[0,1],[0,0]]`
	ring := orb.Ring{{0, 0}, {1, 0}, {0, 1}, {0, 0}}
	line, polygon := orb.LineString(ring), orb.Polygon{ring}
	r.check(geometry, of(line), "LineString", points)
	r.check(geometry, of(line), "Ring", points)
	r.check(geometry, of(line), "MultiLineString", "["+points+"]")
	r.check(geometry, of(orb.MultiLineString{line}), "MultiLineString", "["+points+"]")
	r.check(geometry, of(polygon), "Ring", points)
	r.check(geometry, of(polygon), "Polygon", "["+points+"]")
	r.checkGuess(of(polygon), "Polygon", "["+points+"]")
	r.check(geometry, of(polygon), "MultiPolygon", "[["+points+"]]")
	r.check(geometry, of(orb.MultiPolygon{polygon}), "MultiPolygon", "[["+points+"]]")
	r.check(arrayOf(geometry), "["+of(polygon)+"]", "Array(Polygon)", "[["+points+"]]")
	r.check(geometry, of(line), "Geometry", points)

	r.check(geometry, of(line[:2]), "Ring", "!cannot hold")
	r.check(geometry, of(orb.Polygon{ring, ring}), "Ring", "!cannot hold")
	r.check(geometry, of(polygon), "MultiLineString", "!cannot hold")
	r.check(geometry, of(orb.Collection{line}), "LineString", "!a collection")
	for _, withZ := range []string{"0101000080", "01e9030000", "00000003e9"} {
		header, _ := hex.DecodeString(withZ)
		r.check(geometry, holding(append(header, make([]byte, 24)...)), "Point", "!Z or M")
	}
}

func FuzzGeometry(f *testing.F) {
	ring := orb.Ring{{0, 0}, {1, 0}, {0, 0}}
	for _, shape := range []orb.Geometry{ring[0], orb.MultiPoint(ring), orb.MultiLineString{orb.LineString(ring)}, orb.MultiPolygon{{ring}}} {
		f.Add(ewkb.MustMarshal(shape, 4326))
	}

	f.Fuzz(func(t *testing.T, wkb []byte) {
		r, row := valueRig{T: t}, newJSONRow(Options{}, true)
		r.must(row.open([]byte(`{"v":{"wkb":"`+base64.StdEncoding.EncodeToString(wkb)+`"}}`), nil))
		_, _ = r.stored("MultiPolygon", func(into *format.Row) error { return into.Append(row) }) // it must not panic
	})
}

func TestTimesInText(t *testing.T) {
	r := valueRig{T: t, serverZone: "America/Chicago"}
	date := named("string", "time.IsoDate")
	r.check(date, `"2025-03-04Z"`, "Date32", `"2025-03-04"`)
	r.check(date, `"2025-03-04Z"`, "DateTime", `"2025-03-04"`)
	r.check(date, `"2025-03-04Z"`, "String", `"2025-03-04Z"`)
	r.check(named("string", "time.IsoTime"), `"05:06:07.5Z"`, "Time64(3)", `"05:06:07.5"`)
	r.check(named("string", "time.ZonedTime"), `"05:06:07Z"`, "Time", `"05:06:07"`)
	r.check(named("string", "time.ZonedTime"), `"05:06:07+02:00"`, "Time", `!more than a time of day`)
	r.check(named("string", "time.ZonedTime"), `"05:06:07Z"`, "String", `"05:06:07Z"`)
	r.check(named("string", "time.IsoTimestamp"), `"2025-03-04T05:06:07Z"`, "DateTime", `"2025-03-04T05:06:07Z"`)
}

func TestDurationsAndYears(t *testing.T) {
	r := valueRig{T: t}
	micros, interval, year := named("int64", "time.MicroDuration"), named("string", "time.Interval"), named("int32", "time.Year")
	r.check(micros, `-1500000`, "Time64(6)", `"-00:00:01.5"`)
	r.check(micros, `1500000`, "Int64", `1500000`)
	r.check(micros, `1500000`, "String", `"1500000"`)
	r.check(micros, `1500000`, "DateTime", `!a duration`)
	r.check(named("int64", "time.NanoDuration"), `1500`, "Time64(9)", `"00:00:00.0000015"`)
	r.check(interval, `"P0Y0M1DT-2H3M4.5S"`, "Time64(3)", `"22:03:04.5"`)
	r.check(interval, `"P0Y1M0DT0H0M0S"`, "Time64(3)", `!is not a time`)
	r.check(interval, `"P0Y0M1DT2H3M4S"`, "String", `"P0Y0M1DT2H3M4S"`)
	r.check(year, `2025`, "UInt16", `2025`)
	r.check(year, `2025`, "DateTime", `!a year`)
}

func TestStructuredTimes(t *testing.T) {
	r := valueRig{T: t, serverZone: "America/Chicago"}
	const at = `{"year":2025,"month":3,"day":4,"hour":5,"minute":6,"second":7,"nanos":500000000`
	date, elapsed := structured("Date", "year month day"), structured("Duration", "years months days hours minutes seconds nanos")
	r.check(date, `{"year":2025,"month":3,"day":4}`, "Date", `"2025-03-04"`)
	r.check(date, `{"year":2025,"month":3,"day":4}`, "DateTime", `"2025-03-04"`)
	r.check(date, `{"year":2025,"month":3,"day":4}`, "Tuple(year Int32, day Int8)", `[2025,4]`)
	r.check(date, `{"year":2025,"month":2,"day":30}`, "Date", `!2025-02-30`)
	r.check(date, `{"year":0,"month":0,"day":0}`, "Date", `!0000-00-00`)
	r.check(structured("Timestamp", calendarParts), at+`}`, "DateTime64(3)", `"2025-03-04T05:06:07.5Z"`)
	r.checkGuess(at+`}`, "DateTime64(3)", `"2025-03-04T05:06:07.5Z"`)
	r.check(structured("ZonedTimestamp", calendarParts+" offsetSeconds"), at+`,"offsetSeconds":3600}`, "DateTime64(3)", `"2025-03-04T04:06:07.5Z"`)
	r.check(structured("Time", "hour minute second nanos"), `{"hour":5,"minute":6,"second":7,"nanos":0}`, "Time", `"05:06:07"`)
	r.check(structured("ZonedTime", "hour offsetSeconds"), `{"hour":5,"offsetSeconds":60}`, "Time", `!an object`)
	r.check(elapsed, `{"hours":-838,"minutes":-59,"seconds":-1,"nanos":-500000000}`, "Time64(3)", `"-838:59:01.5"`)
	r.check(elapsed, `{"months":1}`, "Time64(3)", `!an object`)
}

func TestInfinitiesFollowFarTimes(t *testing.T) {
	check := func(schema, late, early, typ string) {
		t.Helper()
		nearest := valueRig{T: t, far: column.NearestTime, options: Options{TimeZone: "Asia/Tokyo"}}
		for value, want := range map[string]string{late: `"infinity"`, early: `"-infinity"`} {
			valueRig{T: t}.check(schema, value, typ, "!far_times")
			valueRig{T: t, far: column.NullTime}.check(schema, value, "Nullable("+typ+")", "null")
			nearest.check(schema, value, typ, want)
			nearest.checkGuess(value, typ, want)
		}
	}

	check(named("int64", "time.MicroTimestamp"), `9223372036825200000`, `-9223372036832400000`, "DateTime64(6)")
	check(connectTimestamp, `9223372036825200000`, `-9223372036832400000`, "DateTime64(3)")
	check(named("int64", "time.NanoTimestamp"), `9223372036854775807`, `-9223372036854775808`, "DateTime64(6)")
	check(named("int32", "time.Date"), `-2147472692`, `-2147472691`, "Date32")
	check(`{"type":"int32","name":"org.apache.kafka.connect.data.Date"}`, `-622191234`, `-625821272`, "Date32")
	check(named("string", "time.ZonedTimestamp"), `"infinity"`, `"-infinity"`, "DateTime64(6)")
	check(named("string", "time.IsoTimestamp"), `"+294247-01-10T04:00:25.2Z"`, `"-290308-12-21T19:59:27.6Z"`, "DateTime64(6)")
	check(named("string", "time.IsoDate"), `"-5877611-06-21Z"`, `"-5877611-06-22Z"`, "Date32")
	check(structured("Timestamp", calendarParts), `{"specialValue":"POSITIVE_INFINITY"}`, `{"specialValue":"NEGATIVE_INFINITY"}`, "DateTime")
}

func TestTheZoneOfTimestampsWithoutOne(t *testing.T) {
	r := valueRig{T: t, options: Options{TimeZone: "America/Chicago"}}
	const evening, inUTC = `1741118400000`, `"2025-03-05T02:00:00Z"` // 20:00 on 4 March
	millis, iso := named("int64", "time.Timestamp"), named("string", "time.IsoTimestamp")
	for _, pair := range [][2]string{
		{millis, evening},
		{connectTimestamp, evening},
		{named("int64", "time.MicroTimestamp"), evening + "000"},
		{named("int64", "time.NanoTimestamp"), evening + "000000"},
		{iso, `"2025-03-04T20:00:00Z"`},
	} {
		r.check(pair[0], pair[1], "DateTime64(3, 'Asia/Tokyo')", inUTC)
		r.check(pair[0], pair[1], "String", inUTC)
		r.check(pair[0], pair[1], "Date", `"2025-03-04"`)
	}
	r.check(millis, evening, "Int64", evening)
	r.check(arrayOf(millis), "["+evening+"]", "Array(DateTime)", "["+inUTC+"]")
	r.check(structured("Timestamp", calendarParts), `{"year":2025,"month":3,"day":4,"hour":20}`, "DateTime", inUTC)
	r.check(named("string", "time.ZonedTimestamp"), inUTC, "DateTime", inUTC)
	r.checkGuess(evening, "DateTime", inUTC)

	const skipped, repeated = `1741487400000`, `1762047000000` // 02:30 on 9 March, and 01:30 on 2 November
	r.check(millis, repeated, "DateTime", `"2025-11-02T06:30:00Z"`)
	r.check(millis, skipped, "DateTime", "!2025-03-09 02:30:00 in America/Chicago does not exist")
	r.check(iso, `"2025-03-09T02:30:00Z"`, "DateTime", "!does not exist")
	r.check(millis, skipped, "Date", `"2025-03-09"`)
	r.check(millis, skipped, "String", `"2025-03-09T02:30:00"`)

	const plainAvro = `{"type":"record","name":"r","fields":[{"name":"v","type":{"type":"long","logicalType":"timestamp-millis"}}]}`
	r.expect("Avro's own timestamp", r.avroRecord(plainAvro, []byte{0}), "DateTime", `0`)

	r.rule.Unit = "ms"
	r.checkGuess(evening, "DateTime", inUTC)
}

func TestGuessesWithoutASchema(t *testing.T) {
	r := valueRig{T: t, serverZone: "America/Chicago"}
	r.checkGuess(`20151`, "Date", `"2025-03-04"`)
	r.checkGuess(`20151`, "DateTime", `!could be days or milliseconds`)
	r.checkGuess(`[null,20151]`, "Array(Nullable(Date))", `[null,"2025-03-04"]`)
	r.checkGuess(`1741046400000`, "Date", `"2025-03-04"`)
	r.checkGuess(`-86400000`, "Date32", `"1969-12-31"`)
	r.checkGuess(`1741046400000000`, "DateTime", `"2025-03-04T00:00:00Z"`)
	r.checkGuess(`"2025-03-04Z"`, "Date", `"2025-03-04"`)
	r.checkGuess(`"20250304T050607Z"`, "DateTime('Asia/Tokyo')", `"2025-03-04T05:06:07Z"`)
	r.checkGuess(`"2025-03-04 05\u003a06\u003a07Z"`, "DateTime('Asia/Tokyo')", `"2025-03-04T05:06:07Z"`)
	r.checkGuess(`"05:06:07Z"`, "Time", `"05:06:07"`)
	r.checkGuess(`"B88="`, "Decimal(9, 2)", `!looks like a binary decimal`)

	r.rule.Unit = "d"
	r.checkGuess(`20151`, "DateTime", `"2025-03-04"`)

	r.rule.Unit, r.rule.Scale = "", new(2)
	r.checkGuess(`"B88="`, "Decimal(9, 2)", `19.99`)
}

func TestDeclaredTypesAndDefaults(t *testing.T) {
	r := valueRig{T: t, options: Options{TimeZone: "Asia/Tokyo"}}
	check := func(schema, value, typ, want string) {
		t.Helper()
		for encoding, record := range r.records(`{"default":`+value+`,`+schema[1:], value) {
			if got := record.Fields()[0]; got != (format.Field{Name: "v", Type: typ, Default: want}) {
				t.Errorf("%s %s: got %+v, want %s and %s", encoding, schema, got, typ, want)
			}
			if want != "" {
				r.expect(encoding+" "+value, record, typ, want)
			}
		}
	}

	check(`{"type":"int32","optional":true}`, `null`, "Nullable(Int32)", ``)
	check(`{"type":"int32","optional":true}`, `7`, "Nullable(Int32)", `7`)
	check(`{"type":"double"}`, `1.5`, "Float64", `1.5`)
	check(`{"type":"string"}`, `""`, "String", `""`)
	check(`{"type":"string"}`, `"né"`, "String", `"né"`)
	check(`{"type":"bytes"}`, `"/0E="`, "String", "\"\xffA\"")
	check(`{"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}}`, `"B88="`, "String", `19.99`)
	check(bitsOf(8), `"NQ=="`, "UInt8", `53`)
	check(bitsOf(65), `"NQ=="`, "UInt128", `53`)
	check(bitsOf(2147483647), `"NQ=="`, "String", `"5"`)
	check(arrayOf(bitsOf(9)), `["NQ=="]`, "Array(UInt16)", `[53]`)
	check(named("int32", "time.Date"), `20151`, "Date32", `"2025-03-04"`)
	check(named("string", "time.IsoDate"), `"2025-03-04Z"`, "Date32", `"2025-03-04"`)
	check(structured("Date", "year month day"), `{"year":2025,"month":3,"day":4}`, "Date32", `"2025-03-04"`)
	check(named("int64", "time.MicroTime"), `1500000`, "String", `"00:00:01.5"`)
	check(named("int64", "time.MicroDuration"), `1500000`, "Int64", `1500000`)
	check(named("int64", "time.Timestamp"), `1741118400000`, "DateTime64(3, 'UTC')", `"2025-03-04T11:00:00Z"`)
	check(named("string", "time.IsoTimestamp"), `"2025-03-04T20:00:00Z"`, "DateTime64(7, 'UTC')", `"2025-03-04T11:00:00Z"`)
	check(named("string", "time.ZonedTimestamp"), `"2025-03-04T20:00:00.1234567Z"`, "DateTime64(7, 'UTC')", `"2025-03-04T20:00:00.1234567Z"`)
}

func TestConnectsDefaultInAvro(t *testing.T) {
	const decimal = `{"type":"bytes","logicalType":"decimal","precision":9,"scale":2,"connect.default":`
	for typ, want := range map[string]string{
		`["null",{"type":"int","connect.default":7}]`: `7`,
		`{"type":"boolean","connect.default":true}`:   `true`,
		`{"type":"int","connect.default":"seven"}`:    ``,
		decimal + `"\u0007\u00cf"}`:                   `19.99`,
		decimal + `"B88="}`:                           `19.99`,
		decimal + `"AAAA"}`:                           ``,
	} {
		record := valueRig{T: t}.avroRecord(`{"type":"record","name":"r","fields":[{"name":"v","default":null,"type":`+typ+`}]}`, nil)
		if got := record.Fields()[0].Default; got != want {
			t.Errorf("%s: got %q, want %q", typ, got, want)
		}
	}
}

func TestMongoValuesReachTheirColumns(t *testing.T) {
	row := newMongoRow()
	check := func(value, typ, want string) {
		t.Helper()
		r := valueRig{T: t}
		r.must(row.open([]byte(`{"other": [1], "v": ` + value + `}`)))
		r.expect(value, row, typ, want)
	}

	const bytes16 = `{"$binary": "FA7YEzXgQXSX9OxmzllH2w==", "$type": `
	check(`{"$date": 1741064767089}`, "DateTime64(3)", `"2025-03-04T05:06:07.089Z"`)
	check(`{"$timestamp": {"t": 1741064767, "i": 1}}`, "DateTime", `"2025-03-04T05:06:07Z"`)
	check(`{"$timestamp": {"t": 1741064767, "i": 1}}`, "Tuple(t UInt32, i UInt32)", `[1741064767,1]`)
	check(`{"$numberDecimal": "1234567890.1234567891"}`, "Decimal(20, 10)", `1234567890.1234567891`)
	check(`{"a": [{"$numberLong": "1"}]}`, "JSON", `{"a":[1]}`)
	check(bytes16+`"04"}`, "UUID", `"140ed813-35e0-4174-97f4-ec66ce5947db"`)
	check(bytes16+`"03"}`, "UUID", `!byte order`)
}
