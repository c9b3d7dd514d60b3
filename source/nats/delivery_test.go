package nats

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
)

func TestEachFormOfAReplySubjectIsRead(t *testing.T) {
	want := delivery{landmark: landmark{sequence: 20, stored: 1767000000000000004}, attempt: 1, number: 3, unread: 5}
	const numbers = "1.20.3.1767000000000000004.5"
	for _, reply := range []string{"$JS.ACK.s.c." + numbers, "$JS.ACK._.hash.s.c." + numbers, "$JS.ACK.hub.hash.s.c." + numbers + ".77"} {
		if got, err := deliveryOf(reply); got != want || err != nil {
			t.Errorf("%s gives %+v, %v", reply, got, err)
		}
	}
	for _, reply := range []string{"", "_INBOX.x", "$JS.ACK.x.s.c." + numbers, "$JS.ACK.s.c.1.2.3.-4.5"} {
		if got, err := deliveryOf(reply); err == nil {
			t.Errorf("%q gives %+v", reply, got)
		}
	}
}

func FuzzDelivery(f *testing.F) {
	f.Add("s.c.1.20.3.1767000000000000004.5")
	f.Add("_.hash.s.c.1.2.3.4.5.x")
	f.Fuzz(func(t *testing.T, tail string) {
		m := &nats.Msg{Reply: "$JS.ACK." + tail, Sub: &nats.Subscription{}}
		got, err := deliveryOf(m.Reply)
		if err != nil || strings.ContainsAny(tail, "+-") { // the library reads a number with a sign as 0
			return
		}
		meta, err := m.Metadata()
		if err != nil {
			t.Fatalf("got %+v, where the library says: %v", got, err)
		}
		want := delivery{landmark{int64(meta.Sequence.Stream), meta.Timestamp.UnixNano()}, int64(meta.NumDelivered), int64(meta.Sequence.Consumer), int64(meta.NumPending)}
		if got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}
