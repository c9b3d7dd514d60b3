package rocketmq

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"chsink/internal/dev/testenv"
)

// Released files look like this, and must always open.
const offsetFileV1 = `{
 "version": 1,
 "offsets": [
  {
   "topic": "orders",
   "brokerName": "broker-a",
   "queueId": 3,
   "offset": 9007199254740993
  }
 ]
}
`

const offsetFileV2 = `{
 "version": 2,
 "offsets": [
  {
   "topic": "orders",
   "brokerName": "broker-a",
   "queueId": 3,
   "offset": 9007199254740993,
   "intent": "of a batch"
  }
 ]
}
`

func TestOffsetFileHasVersion2OnlyWhileItHasAnIntent(t *testing.T) {
	const offset = 9007199254740993
	dir, key := t.TempDir(), queueKey{"orders", "broker-a", 3}
	path := filepath.Join(dir, "g.json")
	expect := func(want string) {
		t.Helper()
		if text, _ := os.ReadFile(path); string(text) != want {
			t.Fatalf("got %s, want %s", text, want)
		}
	}
	testenv.Check(t, os.WriteFile(path, []byte(offsetFileV1), 0o600))
	f, err := openOffsetFile(dir, "g")
	testenv.Check(t, err)
	testenv.Check(t, f.record("of a batch", map[queueKey]int64{key: offset}))
	expect(offsetFileV2)
	f.close()

	f, err = openOffsetFile(dir, "g")
	testenv.Check(t, err)
	defer f.close()
	testenv.Check(t, f.store(t.Context(), map[queueKey]int64{key: offset}))
	if intent := f.intentAt(key, offset); intent != "of a batch" {
		t.Errorf("got the intent %q", intent)
	}
	testenv.Check(t, f.store(t.Context(), map[queueKey]int64{key: offset + 1}))
	expect(strings.Replace(offsetFileV1, "993", "994", 1))
}

func TestOffsetFile(t *testing.T) {
	dir, key := t.TempDir(), queueKey{"orders", "broker-a", 3}
	path := filepath.Join(dir, "g.json")
	testenv.Check(t, os.WriteFile(path, []byte(offsetFileV1), 0o600))
	f, err := openOffsetFile(dir, "g")
	testenv.Check(t, err)
	if offsets, _ := f.load(t.Context(), []queueKey{key}); offsets[key] != 9007199254740993 {
		t.Errorf("got %v", offsets)
	}
	testenv.Check(t, f.store(t.Context(), nil))
	if text, _ := os.ReadFile(path); string(text) != offsetFileV1 {
		t.Errorf("it was written as %s", text)
	}
	if _, err := openOffsetFile(dir, "g"); err == nil || !strings.Contains(err.Error(), "is in use") {
		t.Errorf("opening it twice gave %v", err)
	}
	testenv.Check(t, os.Mkdir(path+".new", 0o750))
	if err := f.store(t.Context(), map[queueKey]int64{key: 1}); err == nil {
		t.Error("a failed write was not reported")
	}
	if text, _ := os.ReadFile(path); string(text) != offsetFileV1 {
		t.Errorf("a failed write left %s", text)
	}
	f.close()

	for text, want := range map[string]string{"": "is damaged", offsetFileV1[:40]: "is damaged", `{"version":3}`: "format version 3"} {
		testenv.Check(t, os.WriteFile(path, []byte(text), 0o600))
		if _, err := openOffsetFile(dir, "g"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v", text, err)
		}
	}
}
