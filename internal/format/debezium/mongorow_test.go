package debezium

import (
	"encoding/json"
	"strings"
	"testing"

	"chsink/internal/datum"
)

func plainJSON(row *mongoRow) (string, error) {
	var tree datum.Tree
	n, err := row.Append(&tree)
	if err != nil {
		return "", err
	}
	return string(tree.AppendJSON(nil, n)), nil
}

// mongoValues pairs values with their plain JSON, which is empty for an invalid one.
func mongoValues() [][2]string {
	const at, uuid = `"2025-03-04T05:06:07.089Z"`, `"140ed813-35e0-4174-97f4-ec66ce5947db"`
	return [][2]string{
		{`"1234"`, `"1234"`},
		{`{"$oid": "596e275826f08b2730779e1f"}`, `"596e275826f08b2730779e1f"`},
		{`{"$date": 1741064767089}`, at},
		{`{"$date": {"$numberLong": "1741064767089"}}`, at},
		{`{"$date": "2025-03-04T06:06:07.089+01:00"}`, at},
		{`{"$date": "2025-03-04T06:06:07.089+0100"}`, at},
		{`{"$date": -1}`, `"1969-12-31T23:59:59.999Z"`},
		{`{"$numberLong": "-9223372036854775808"}`, `-9223372036854775808`},
		{`{"$numberInt": "7"}`, `7`},
		{`{"$numberDouble": "1.0E10"}`, `1.0E10`},
		{`[{"$numberDouble": "-Infinity"}, -Infinity, {"$numberDecimal": "NaN"}]`, `["-Inf","-Inf","NaN"]`},
		{`{"$numberDecimal": "10.50"}`, `10.50`},
		{`{"$numberDecimal": "1234567890.1234567890"}`, `"1234567890.1234567890"`},
		{`{"$binary": "a2Fma2E=", "$type": "00"}`, `"kafka"`},
		{`{"$type": "04", "$binary": "FA7YEzXgQXSX9OxmzllH2w=="}`, uuid},
		{`{"$binary": {"base64": "FA7YEzXgQXSX9OxmzllH2w==", "subType": "4"}}`, uuid},
		{`{"$uuid": "140ED813-35e0-4174-97f4-ec66ce5947db"}`, uuid},
		{`{"$timestamp": {"t": 1741064767, "i": 2}}`, `{"t":1741064767,"i":2}`},
		{`{"$regex": "^a", "$options": "i"}`, `"/^a/i"`},
		{`{"$regularExpression": {"pattern": "^a", "options": ""}}`, `"/^a/"`},
		{`[{"$undefined": true}, {"$symbol": "s"}, {"$code": "f()"}, {"$minKey": 1}, {}]`, `[null,"s","f()",{"$minKey":1},{}]`},
		{`{"$ref": "c", "$id": {"$numberLong": "1"}}`, `{"$ref":"c","$id":1}`},
		{`{"a": [{"b": {"$numberInt": "1"}}], "$date": 1}`, `{"a":[{"b":1}],"$date":1}`},
		{`{"$numberLong": "1.5"}`, ""},
		{`{"$numberDouble": "1,2"}`, ""},
		{`{"$date": "yesterday"}`, ""},
		{`{"$binary": {"base64": "!", "subType": "00"}}`, ""},
		{`{"$timestamp": 1}`, ""},
		{`{"$oid": 1}`, ""},
	}
}

func TestMongoValuesArePlainInDocumentsAndKeys(t *testing.T) {
	row := newMongoRow()
	check := func(value, want string, err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("%s: %v", value, err)
		}

		got, err := plainJSON(row)
		if want == "" && err == nil || want != "" && got != `{"_id":`+want+`}` {
			t.Errorf("%s gives %s (%v), want %s", value, got, err, want)
		}
	}

	for _, pair := range mongoValues() {
		check(pair[0], pair[1], row.open([]byte(`{"_id": `+pair[0]+`}`)))
		check(pair[0], pair[1], row.openKey([]byte(pair[0])))
	}
}

func TestMongoDocumentsMayDifferInTheirFields(t *testing.T) {
	row := newMongoRow()
	for _, document := range []string{`{"a":1,"b":2,"c":3}`, `{"a":1,"b":2}`, `{"x":1,"b":2,"c":3}`, `{}`, `{"$oid":"a"}`} {
		if err := row.open([]byte(document)); err != nil {
			t.Fatal(err)
		}
		if got, _ := plainJSON(row); got != document {
			t.Errorf("%s gives %s", document, got)
		}
	}

	for _, text := range []string{``, `[1]`, `{"a":`, `{} {}`, strings.Repeat(`{"a":`, 1000)} {
		if row.open([]byte(text)) == nil {
			t.Errorf("%.20q is taken for a document", text)
		}
	}
	if row.openKey([]byte(`1, "a": 2`)) == nil {
		t.Error("a key of two fields is taken")
	}
}

func FuzzMongoRow(f *testing.F) {
	for _, pair := range mongoValues() {
		f.Add([]byte(`{"v":` + pair[0] + `}`))
	}

	row := newMongoRow()
	f.Fuzz(func(t *testing.T, text []byte) {
		for _, open := range []func([]byte) error{row.open, row.openKey} {
			if open(text) != nil {
				continue
			}
			plain, err := plainJSON(row)
			if err == nil && json.Valid(text) && !json.Valid([]byte(plain)) {
				t.Errorf("%q gives %q, which is no JSON", text, plain)
			}
		}
	})
}
