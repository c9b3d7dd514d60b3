package checkpoint

import (
	"bytes"
	"reflect"
	"slices"
	"strings"
	"testing"

	"chsink/source"
)

// These texts are version 1. Later releases must read them, so never change them.
const (
	storedDocument = `{"version":1,"topic_id":"id","layout":"a,b,c","retired":[{"name":"old","position":3}],` +
		`"members":[{"id":"one","beat":7,"timeout_ms":6000,"layout":"a,b,c"}],"turn":2,"partitions":[` +
		`{"name":"a","owner":"one","position":5,"furthest":9,"note":"n","intent":1},` +
		`{"name":"b","position":0,"furthest":0,"intent":1},` +
		`{"name":"c","position":-1,"furthest":-1,"reset":"why"}],"intents":["open"]}`
	storedFirstRecord  = `{"version":1,"name":"group/topic","seen":2,"base":-1,"unsure":true,"checkpoint":{"version":1}}`
	storedSecondRecord = `{"version":1,"name":"group/topic","seen":3,"base":2,"checkpoint":` + storedDocument + `}`
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestStoredFormOfADocument(t *testing.T) {
	want := &State{
		TopicID: "id", Layout: "a,b,c", Turn: 2, Retired: []Retired{{Partition: "old", Position: 3}},
		Members: []Presence{{ID: "one", Beat: 7, TimeoutMillis: 6000, Layout: "a,b,c"}},
		Entries: []*Entry{
			{Partition: "a", Owner: "one", Position: 5, Furthest: 9, Intent: "open", Note: "n"},
			{Partition: "b", Intent: "open"},
			{Partition: "c", Position: source.Gone, Furthest: source.Gone, Reset: "why"},
		},
	}
	if text := string(want.encode()); text != storedDocument {
		t.Errorf("stored as\n%s\nwant\n%s", text, storedDocument)
	}

	got, err := Parse([]byte(storedDocument))
	check(t, err)
	if !reflect.DeepEqual(got, want) {
		t.Errorf("read as %s", got.encode())
	}
}

func TestStoredFormOfARecord(t *testing.T) {
	q := &memoryQueue{bodies: make([][]byte, 2)}
	for _, value := range []string{`{"version":1}`, storedDocument} {
		r := NewQueueRegister(q, "group/topic")
		snapshot, err := r.Load(t.Context())
		check(t, err)
		check(t, r.Swap(t.Context(), snapshot.Revision, []byte(value)))
	}

	want := [][]byte{nil, nil, []byte(storedFirstRecord), []byte(storedSecondRecord)}
	if !slices.EqualFunc(q.bodies, want, bytes.Equal) {
		t.Errorf("stored as\n%s\nwant\n%s", q.bodies, want)
	}
}

func TestWhatCannotBeReadIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		`{"version":2,"partitions":7,"seen":"x"}`: "run the release that wrote it",
		`{"version":1`: "damaged",
		`{"version":1,"partitions":[{"name":"a","intent":1}]}`: "damaged",
	} {
		_, asDocument := Parse([]byte(text))
		_, asRecord := openEnvelope(Record{Body: []byte(text)})
		for _, err := range []error{asDocument, asRecord} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s gives %v, want %q", text, err, want)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(storedDocument))
	f.Add([]byte(`{"version":1,"partitions":[null,{"intent":1}],"intents":[""]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		state, err := Parse(text)
		if err != nil {
			return
		}
		again, err := Parse(state.encode())
		check(t, err)
		if !reflect.DeepEqual(again.Entries, state.Entries) || !bytes.Equal(again.encode(), state.encode()) {
			t.Errorf("%s is read back as %s", state.encode(), again.encode())
		}
	})
}

// Whatever a queue holds, a load ends, and a register that has loaded it can write behind it.
func FuzzEnvelope(f *testing.F) {
	f.Add([]byte(storedFirstRecord), []byte(storedSecondRecord), uint8(0))
	f.Add([]byte(storedSecondRecord), []byte(storedFirstRecord), uint8(3))
	f.Fuzz(func(t *testing.T, one, other []byte, first uint8) {
		q := &memoryQueue{bodies: [][]byte{nil, nil, one, other}, first: int64(first % 5)}
		writer := NewQueueRegister(q, "test")
		snapshot, err := writer.Load(t.Context())
		if err != nil {
			return
		}
		check(t, writer.Swap(t.Context(), snapshot.Revision, []byte(`"new"`)))

		snapshot, err = NewQueueRegister(q, "test").Load(t.Context())
		check(t, err)
		if string(snapshot.Value) != `"new"` {
			t.Errorf("a new reader loads %s", snapshot.Value)
		}
	})
}
