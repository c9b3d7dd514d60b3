package admin

import (
	"strings"
	"testing"
)

func TestContentIsCutBetweenCharacters(t *testing.T) {
	if got := contentOf([]byte("aé"), 2); got.Text != "a" || got.Base64 != nil || !got.Cut || got.Size != 3 {
		t.Errorf("text gave %+v", got)
	}
	if got := contentOf([]byte("abc\xff"), 2); got.Text != "" || string(got.Base64) != "ab" || !got.Cut {
		t.Errorf("bytes gave %+v", got)
	}
}

func FuzzLetterID(f *testing.F) {
	f.Add("a&topic=b", "\xff", "broker;1", int64(-1), uint32(7))
	f.Fuzz(func(t *testing.T, topic, topicID, partition string, offset int64, ordinal uint32) {
		place := letterPlace{topic: topic, topicID: topicID, partition: partition, offset: offset, ordinal: uint64(ordinal)}
		if got, err := parseLetterID(place.id()); got != place || err != nil {
			t.Errorf("%+v came back as %+v, %v", place, got, err)
		}
		if _, err := parseLetterID(topic); err == nil && !strings.Contains(topic, "=") {
			t.Errorf("%q is taken for an id", topic)
		}
	})
}
