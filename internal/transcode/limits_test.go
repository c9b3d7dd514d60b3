package transcode

import (
	"encoding/binary"
	"strings"
	"testing"

	"chsink/internal/decode"
)

func TestWhatAParentCostsEachElementMeetsTheAllowance(t *testing.T) {
	text, members := `"`+strings.Repeat("x", 100_000)+`"`, "["+strings.Repeat("1,", 100_000)+"1]"
	for name, c := range map[string]struct {
		shape
		parent string
	}{
		"text":           {shape{columns: "p String"}, text},
		"JSON":           {shape{columns: "p String"}, members},
		"unknown fields": {shape{Options: Options{Unknown: "column.rest"}, columns: "id UInt8; rest String"}, text},
		"the value":      {shape{Options: Options{Columns: []decode.Rule{{Name: "v", Meta: decode.MetaValue}}}, columns: "id UInt8; v String"}, text},
		"an index":       {shape{Options: Options{Columns: []decode.Rule{from("id", "p[99999]")}}, columns: "id UInt8"}, members},
		"a filter":       {shape{Options: Options{Filter: "id == 2 && p == nil"}, columns: "id UInt8"}, members},
	} {
		c.Unnest = path("all")
		content := c.decoder(t).DecodeAtOnce(c.messages(`{"id":1,"p":` + c.parent + `,"all":[` + strings.Repeat("{},", 3000) + "{}]}"))
		if first := content.Tally.First; first == nil || !strings.Contains(first.Cause.Error(), "limit of 67108864 bytes") {
			t.Errorf("%s: %d rows in %d bytes, and the dead letter %+v", name, content.Tally.Rows, content.Size(), first)
		}
	}
}

func TestItemsOfAContainerFileCountTogether(t *testing.T) {
	const schema, sync = `{"type":"record","name":"M","fields":[{"name":"id","type":"int"},{"name":"l","type":{"type":"array","items":"null"}}]}`, "0123456789abcdef"
	long := func(n int) string { return string(binary.AppendVarint(nil, int64(n))) }
	records := strings.Repeat("\x02"+long(maxItemsHalf)+"\x00", 3)
	file := "Obj\x01\x02\x16avro.schema" + long(len(schema)) + schema + "\x00" + sync + long(3) + long(len(records)) + records + sync

	s := shape{Options: Options{Format: "avro"}, schema: schema, columns: "id UInt8"}
	if got := outcome(s.decoder(t).DecodeAtOnce(s.messages(file))); !strings.Contains(got, "more items than the limit") {
		t.Errorf("got %s", got)
	}
}

// maxItemsHalf is just over half of the items that a message of Avro may have.
const maxItemsHalf = 8<<20 + 1
