package remoting

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"testing"
)

func TestReadsBareKeys(t *testing.T) {
	var got map[string]map[string]string
	err := Unmarshal([]byte(`{"a":{0:"10.0.0.1:10911",-1:"{2:\"3:\\",12:""}}`), &got)
	want := map[string]map[string]string{"a": {"0": "10.0.0.1:10911", "-1": `{2:"3:\`, "12": ""}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, %v", got, err)
	}

	for _, broken := range []string{``, `{0:`, `{"a\`, `{a:1}`} {
		if err := Unmarshal([]byte(broken), &got); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s gave %v", broken, err)
		}
	}
}

func FuzzQuoteKeys(f *testing.F) {
	f.Add([]byte(`{"brokerAddrs":{0:"a:1",1:"b\":2"},"n":[-1,2e3]}`))
	f.Add([]byte(`{"0":"1:\\","2":3}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		quoted := quoteKeys(text)
		if json.Valid(text) && !bytes.Equal(quoted, text) {
			t.Errorf("standard JSON became %q", quoted)
		}
		unquote := func(b []byte) []byte { return bytes.ReplaceAll(b, []byte(`"`), nil) }
		if !bytes.Equal(unquote(quoted), unquote(text)) {
			t.Errorf("more than quotes has changed: %q", quoted)
		}
	})
}
