package deadletter

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"

	"chsink/internal/decode"
	"chsink/internal/table"
	"chsink/internal/transcode"
	"chsink/source"
	"chsink/writer"
)

func newDecoder(t testing.TB) *transcode.Decoder {
	t.Helper()
	own := &table.Table{Name: table.Name{Database: "db", Table: "t"}, Zone: "UTC", Columns: []table.Column{
		{Name: "n", Type: "UInt8"}, {Name: "m", Type: "Map(UInt8, UInt8)"}, {Name: "at", Type: "DateTime"}, {Name: "f", Type: "FixedString(2)"}, {Name: "s", Type: "String"},
	}}
	transcoder, err := transcode.New(transcode.Options{Format: "json", MaxMessageBytes: 1 << 20, Unknown: decode.RefuseUnknown, Filter: "s == nil || int(s) > 0"})
	if err != nil {
		t.Fatal(err)
	}
	plans, err := transcoder.Into(own.Name).Compile([]*table.Table{own}, []int{1})
	if err != nil {
		t.Fatal(err)
	}
	decoder, err := plans.NewDecoder()
	if err != nil {
		t.Fatal(err)
	}
	return decoder
}

// reasonOf is empty for a message that gives rows.
func reasonOf(decoder *transcode.Decoder, m source.Message) string {
	m.Partition = &source.Partition{Topic: "a", Name: "0"}
	content := decoder.DecodeAtOnce([]source.Message{m})
	if len(content.Rejected) == 0 {
		return ""
	}

	cause := WithoutValues(content.Rejected[0].Cause, decoder.Plans().Tables)
	return WithoutValues(cause, nil).Error() // as the Writer does
}

func TestReasonWithoutValuesStillNamesTheCause(t *testing.T) {
	decoder := newDecoder(t)
	for message, want := range map[string]string{
		`{"n":987654}`:            "column n: the value is out of range; the column is UInt8",
		`{"n":"invalid JSON"}`:    "column n: the value is not a number; the column is UInt8",
		`{"n":["s3cret"]}`:        "column n: the value is an array, which does not fit; the column is UInt8",
		`{"m":{"s3cret":1}}`:      "column m: the value is not a number; the column is Map(UInt8, UInt8)",
		`{"f":"s3cret"}`:          "column f: the value is too long; the column is FixedString(2)",
		`{"at":"s3cret"}`:         "column at: the value is not a valid date or time in a known spelling; for another, give the column a layout; the column is DateTime",
		`{"n":1,"s3cret":1}`:      "the message has a field that no column takes, and unknown_fields is dead_letter",
		`{"s":"is not a number"}`: "the filter or a route's condition fails on the message's values",
		`{"n":1} {"n":s3cret}`:    "invalid JSON",
	} {
		if got := reasonOf(decoder, source.Message{Value: []byte(message)}); got != want {
			t.Errorf("%s\n got: %s\nwant: %s", message, got, want)
		}
	}

	damaged := source.Message{Damage: errors.New("the body does not match its checksum")}
	if got := reasonOf(decoder, damaged); got != "damaged: the body does not match its checksum" {
		t.Errorf("a damaged message gives %q", got)
	}
}

func TestForeignWordsAndNamesAreNotCopied(t *testing.T) {
	tables := newDecoder(t).Plans().Tables
	refusal := Refusal{Server: &writer.Error{Code: 6, Message: "Cannot parse string 's3cret' as UInt8"}}
	for want, cause := range map[string]error{
		unknownCause:           &decode.Error{Column: "s3cret", Err: errors.New("no such user: s3cret")},
		"the handler panicked": errors.New("the handler panicked: s3cret"),
		"run TRUNCATE TABLE t": Vouch(errors.New("run TRUNCATE TABLE t")),
		"ClickHouse refuses it: an expression cannot parse a value (code 6)": &decode.Error{Column: "s3cret", Err: refusal},
	} {
		if got := WithoutValues(cause, tables).Error(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

// A sign that no error has any more would silently leave its letters without their cause.
func TestEverySignIsInAnError(t *testing.T) {
	var code strings.Builder
	module := os.DirFS("../..")
	err := fs.WalkDir(module, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") || name == "internal/deadletter/causes.go" {
			return err
		}
		text, err := fs.ReadFile(module, name)
		code.Write(text)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}

	asWritten := strings.NewReplacer(`""`, "%q", "is an object, but", "is %s, but")
	for sign := range eachCause {
		if !strings.Contains(code.String(), asWritten.Replace(sign)) {
			t.Errorf("no error has %q", sign)
		}
	}
}

func FuzzReasonIsMadeOfKnownWords(f *testing.F) {
	f.Add(`{"n":300}`)
	f.Add(`{"m":{"for db.t: ":"damaged: "}}`)
	decoder := newDecoder(f)

	known := map[string]bool{"": true, unknownCause: true}
	for _, sentence := range eachCause {
		known[sentence] = true
	}
	f.Fuzz(func(t *testing.T, message string) {
		reason := reasonOf(decoder, source.Message{Value: []byte(message)})
		sentence := reason
		for _, c := range decoder.Plans().Tables[0].Table.Columns {
			sentence = strings.TrimSuffix(strings.TrimPrefix(sentence, "column "+c.Name+": "), "; the column is "+c.Type)
		}
		if !known[strings.TrimPrefix(sentence, "for db.t: ")] {
			t.Errorf("%q gives %q", message, reason)
		}
	})
}
