package remoting

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"reflect"
	"testing"
)

func jsonFrame(header, body string) []byte {
	out := binary.BigEndian.AppendUint32(nil, uint32(4+len(header)+len(body)))
	return append(binary.BigEndian.AppendUint32(out, uint32(len(header))), header+body...)
}

func TestReadsJSONHeaders(t *testing.T) {
	got, err := ReadFrame(bytes.NewReader(jsonFrame(`{"code":40,"flag":3,"opaque":7,"remark":"r","extFields":{"a":"b"},"language":"JAVA","version":409}`, "body")), 1000)
	if want := (Frame{Command{40, "r", Fields{"a": "b"}, []byte("body"), 409}, 7, true}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestRefusesMalformedFrames(t *testing.T) {
	good := Frame{Command: Command{Code: 11, Fields: Fields{"a": "b"}}}.Encode()
	for name, c := range map[string]struct {
		data []byte
		want error
	}{
		"another protocol":   {[]byte("HTTP/1.1 400 Bad Request\r\n"), ErrMalformed},
		"past the limit":     {jsonFrame("{}", string(make([]byte, 1000))), ErrMalformed},
		"a negative length":  {[]byte{0, 0, 0, 3, 0, 0, 0, 0}, ErrMalformed},
		"invalid JSON":       {jsonFrame(`{"code":`, ""), ErrMalformed},
		"a field is too big": {bytes.Replace(good, []byte{1, 'b'}, []byte{2, 'b'}, 1), ErrMalformed},
		"cut off":            {good[:len(good)-1], io.ErrUnexpectedEOF},
	} {
		if _, err := ReadFrame(bytes.NewReader(c.data), 1000); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzFrame(f *testing.F) {
	f.Add(Frame{Command{11, "remark", Fields{"a": "b", "c": ""}, []byte("body"), 409}, 7, true}.Encode())
	f.Add(jsonFrame(`{"code":0,"flag":1,"opaque":-1,"extFields":{"offset":"1"}}`, "{}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		first, err := ReadFrame(bytes.NewReader(data), 1<<16)
		if err != nil || data[4] == headerJSON || first.Version == 0 {
			return
		}
		if second, err := ReadFrame(bytes.NewReader(first.Encode()), 1<<16); err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%+v came back as %+v, %v", first, second, err)
		}
	})
}
