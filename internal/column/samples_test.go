package column_test

import (
	"strings"

	"chsink/internal/column"
)

// sample is a type, one of its values, and what each entry point must make of them.
type sample struct {
	kind column.Kind
	typ  string

	json   string // the value in a message
	stored string // the value, in the notation of sent
	zero   string // the type's default in that notation, unless all its bytes are zero

	// The other fields are for scalars.

	text string // the value as FirstText spells it
	hash uint64 // its cityHash64

	numeric, temporal, textual bool
	shortcut                   column.Shortcut

	// FirstText of what the number 1, true and sampleInstant become. It is empty if the type refuses them.
	fromOne, fromTrue, fromInstant string
}

// samples has at least one type of each kind, and one for each width that is treated apart.
// For a scalar, ClickHouse itself gave stored and hash:
//
//	SELECT hex(formatRowNoNewline('RowBinary', v)), cityHash64(v) FROM (SELECT CAST('-3' AS Int16) AS v)
func samples() []sample {
	const millis, instant = "1741064767000", "2025-03-04T05:06:07Z"
	return []sample{
		{
			kind: column.Int, typ: "Int16", json: "-3", stored: "fdff", text: "-3", hash: 1542673236486945846,
			numeric: true, shortcut: column.IntegerShortcut, fromOne: "1", fromTrue: "1",
		},
		{
			kind: column.Int, typ: "Int128", json: "-3", stored: "fd" + strings.Repeat("ff", 15), text: "-3", hash: 17150212497779071026,
			numeric: true, fromOne: "1", fromTrue: "1", fromInstant: millis,
		},
		{
			kind: column.Uint, typ: "UInt64", json: "18446744073709551613", stored: "fdffffffffffffff", text: "18446744073709551613", hash: 14262193476126816213,
			numeric: true, shortcut: column.IntegerShortcut, fromOne: "1", fromTrue: "1", fromInstant: millis,
		},
		{
			kind: column.Uint, typ: "UInt256", json: "7", stored: "07" + strings.Repeat("00", 31), text: "7", hash: 348924530289762897,
			numeric: true, fromOne: "1", fromTrue: "1", fromInstant: millis,
		},
		{
			// The server hashes a BFloat16's bytes. sink hashes it as the UInt16 with the same bits, and
			// must go on doing so: an open batch is to be split in the same way after an upgrade.
			kind: column.Float, typ: "BFloat16", json: "-1.5", stored: "c0bf", text: "-1.5e+00", hash: 14498124242188097179,
			numeric: true, fromOne: "1e+00",
		},
		{
			kind: column.Float, typ: "Float32", json: "-1.5", stored: "0000c0bf", text: "-1.5e+00", hash: 3400509885840320646,
			numeric: true, fromOne: "1e+00",
		},
		{
			kind: column.Float, typ: "Float64", json: "-1.5", stored: "000000000000f8bf", text: "-1.5e+00", hash: 10416135296718872749,
			numeric: true, shortcut: column.FloatShortcut, fromOne: "1e+00",
		},
		{
			kind: column.Decimal, typ: "Decimal(9, 2)", json: "-1.5", stored: "6affffff", text: "-1.50", hash: 14013653750739567173,
			numeric: true, fromOne: "1.00",
		},
		{
			kind: column.Bool, typ: "Bool", json: "true", stored: "01", text: "true", hash: 10577349846663553072,
			shortcut: column.BoolShortcut, fromOne: "true", fromTrue: "true",
		},
		{
			kind: column.String, typ: "String", json: `"label"`, stored: "'label'", zero: "''", text: "label", hash: 10906905782693005543,
			textual: true, shortcut: column.StringShortcut, fromOne: "1", fromTrue: "true", fromInstant: instant,
		},
		{
			kind: column.FixedString, typ: "FixedString(3)", json: `"abc"`, stored: "616263", text: "abc", hash: 4220206313085259313,
			textual: true, shortcut: column.TextShortcut, fromOne: "1\x00\x00",
		},
		{
			kind: column.Enum, typ: "Enum8('low' = -2, 'high' = -1, 'one' = 1)", json: `"high"`, stored: "ff", zero: "fe", text: "high", hash: 8055013221972926055,
			shortcut: column.TextShortcut, fromOne: "one",
		},
		{
			kind: column.UUID, typ: "UUID", json: `"01234567-89ab-cdef-0011-223344556677"`, stored: "efcdab89674523017766554433221100",
			text: "01234567-89ab-cdef-0011-223344556677", hash: 18301734670177162086, shortcut: column.TextShortcut,
		},
		{
			kind: column.IPv4, typ: "IPv4", json: `"200.0.0.1"`, stored: "010000c8", text: "200.0.0.1", hash: 2572482865234086877,
			shortcut: column.TextShortcut, fromOne: "0.0.0.1",
		},
		{
			kind: column.IPv6, typ: "IPv6", json: `"2001:db8::1"`, stored: "20010db8000000000000000000000001", text: "2001:db8::1", hash: 14607601174881418106,
			shortcut: column.TextShortcut,
		},
		{
			kind: column.Date, typ: "Date", json: `"2100-03-04"`, stored: "b8b9", text: "2100-03-04", hash: 15489851642821330755,
			temporal: true, shortcut: column.TextShortcut, fromInstant: "2025-03-04",
		},
		{
			kind: column.Date, typ: "Date32", json: `"1960-03-04"`, stored: "faf1ffff", text: "1960-03-04", hash: 5819289818712554990,
			temporal: true, shortcut: column.TextShortcut, fromInstant: "2025-03-04",
		},
		{
			kind: column.DateTime, typ: "DateTime", json: `"2100-03-04 05:06:07"`, stored: "bf5bd8f4", text: "2100-03-04T05:06:07Z", hash: 14532916869518482324,
			temporal: true, shortcut: column.TextShortcut, fromOne: "1970-01-01T00:00:01Z", fromInstant: instant,
		},
		{
			kind: column.DateTime, typ: "DateTime64(3)", json: `"1960-03-04 05:06:07.089"`, stored: "711a2ac9b7ffffff",
			text: "1960-03-04T05:06:07.089Z", hash: 13496156436701892222,
			temporal: true, shortcut: column.TextShortcut, fromOne: "1970-01-01T00:00:01Z", fromInstant: instant,
		},
		{
			kind: column.Clock, typ: "Time", json: `"-838:30:00"`, stored: "98f0d1ff", text: "-838:30:00", hash: 15891055651096633608,
			shortcut: column.TextShortcut, fromOne: "00:00:01",
		},
		{
			kind: column.Clock, typ: "Time64(3)", json: `"08:30:00.5"`, stored: "34edd20100000000", text: "08:30:00.500", hash: 2568273923636075754,
			shortcut: column.TextShortcut, fromOne: "00:00:01.000",
		},

		{kind: column.Array, typ: "Array(UInt8)", json: "[1,2]", stored: "[01 02]", zero: "[]"},
		{kind: column.Map, typ: "Map(String, UInt8)", json: `{"a":1,"b":2}`, stored: "[('a' 01) ('b' 02)]", zero: "[]"},
		{kind: column.Tuple, typ: "Tuple(a UInt8, b String)", json: `{"b":"x","a":1}`, stored: "(01 'x')", zero: "(00 '')"},
		{kind: column.Variant, typ: "Variant(String, UInt8)", json: "7", stored: "UInt8:07", zero: "NULL"},
		{kind: column.Dynamic, typ: "Dynamic", json: "7", stored: "0a0700000000000000", zero: "NULL"},
		{kind: column.JSON, typ: "JSON", json: `{"a": 1}`, stored: `'{"a":1}'`, zero: "'{}'"},
	}
}
