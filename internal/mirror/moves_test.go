package mirror

import (
	"testing"

	"chsink/internal/transcode"
)

func TestAnInsertIsPairedOnlyWithItsOwnDelete(t *testing.T) {
	for _, c := range []struct {
		name    string
		in, out move
		want    bool
	}{
		{"one place", move{Place: "40", Partition: "1"}, move{Place: "40"}, true},
		{"an earlier move of the transaction", move{Place: "40", Time: "7", Partition: "1"}, move{Place: "10", Time: "7"}, false},
		{"side by side", move{Offset: 9}, move{Offset: 7}, true},
		{"an earlier move without a place or a time", move{Offset: 90}, move{Offset: 7}, false},
		{"one time without a place", move{Time: "7", Partition: "1"}, move{Time: "7"}, true},
	} {
		c.in.OldKey, c.in.NewKey, c.out.OldKey, c.out.NewKey = "a", "b", "a", "b"
		if got := c.in.likeness(c.out) > 0; got != c.want {
			t.Errorf("%s: paired is %t", c.name, got)
		}
	}
}

func TestAParcelOfVersion1Opens(t *testing.T) {
	saved, err := parseParcel([]byte(`{"version":1,"move":{"old_key":"a","new_key":"b","place":"40","time":"7","partition":"1","offset":3},` +
		`"donors":[{"value":"e30=","headers":null,"lacks":["body"]}],"stored":[{"table":"d.t","column":"body","origin":"body","value":"eA==","is_text":true}]}`))
	if err != nil {
		t.Fatal(err)
	}
	found := saved.open(fields{"body", "tags"})
	want := move{OldKey: "a", NewKey: "b", Place: "40", Time: "7", Partition: "1", Offset: 3}
	if saved.Move != want || string(found.Donors[0].Value) != "{}" || string(found.Stored[0].Value) != "x" || !found.Stored[0].IsText {
		t.Errorf("got %+v and %+v", saved.Move, found)
	}

	if _, err := parseParcel([]byte(`{"version":2}`)); err == nil {
		t.Error("a later version is taken for this one")
	}
}

// A connector that restarts sends a move again, when its old key may have become another row.
func TestAMoveThatIsSentAgainKeepsItsFirstValues(t *testing.T) {
	parcelAt := func(offset int64, body string) *parcel {
		values := transcode.Earlier{Stored: []transcode.StoredValue{{Value: []byte(body)}}}
		return &parcel{Move: move{OldKey: "a", NewKey: "b", Place: "40", Offset: offset}, Earlier: values}
	}
	first, again := parcelAt(3, "own"), parcelAt(30, "another row's")

	for _, parcels := range [][]*parcel{{first, again}, {again, first}} {
		p := newPast(nil, true)
		p.parcels["a"] = parcels
		p.sort()
		found := p.findBefore(&move{OldKey: "a", NewKey: "b", Place: "40", Partition: "1"}, fields{"body"})
		if got := string(found.Stored[0].Value); got != "own" {
			t.Errorf("the new key takes %s", got)
		}
	}
}
