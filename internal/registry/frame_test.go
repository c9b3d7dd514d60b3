package registry

import (
	"bytes"
	"math"
	"testing"

	"chsink/source"
)

func FuzzFrame(f *testing.F) {
	const long = "\x00\x00\x00\x00\x00\x00\x00\x07"
	for _, value := range []string{"", "\x00\x00\x00\x00\x07body", "\x00\xff\xff\xff\xff", "\x00" + long + "body", "\x01ABCDEFGHIJKLMNOPbody", "\x03\x00ABCDEFGHIJKLMNOP"} {
		f.Add([]byte(value), "trace", []byte("x"))
		f.Add([]byte("body"), "__value_schema_id", []byte(value))
		f.Add([]byte(value), "apicurio.key.globalId", []byte(long))
		f.Add([]byte(value), "apicurio.value.contentId", []byte(long))
	}

	var framings []framing
	for _, url := range []string{"http://r", "http://r/apis/registry/v2", "http://r/apis/registry/v3", "http://r/apis/ccompat/v7"} {
		framings = append(framings, parseAddress(url).framing(""), parseAddress(url).framing(UseContentID))
	}

	f.Fuzz(func(t *testing.T, data []byte, name string, header []byte) {
		m := message("t", data)
		m.Key, m.Headers = data, []source.Header{{Name: []byte(name), Value: header}}

		for _, framing := range framings {
			for _, part := range []Part{Value, Key} {
				var frame Frame
				if err := framing.split(m, part, &frame); err != nil {
					continue
				}

				id, prefix := frame.id, len(data)-len(frame.Body)
				canBeAsked := id.kind != 0 && id.number >= 0 && (id.kind != plainID || id.number <= math.MaxInt32)
				isKnownLength := prefix == 0 || prefix == idLength || prefix == longIDLength || prefix == guidLength
				if !canBeAsked || !isKnownLength || !bytes.HasSuffix(data, frame.Body) || frame.IsApicurio && !framing.isApicurio {
					t.Errorf("%+v gives %+v", framing, frame)
				}
			}
		}
	})
}
