package column

import (
	"encoding/binary"
	"net/netip"
	"testing"
	"time"
)

func FuzzDottedQuad(f *testing.F) {
	for _, seed := range []string{
		"198.51.100.7", "255.255.255.255", "0.0.0.10", "1.2.3.256", "1.2.3.04", "01.2.3.4", "1..2.3.4", "1.2.3.4.", "1.2.3.4.5", ".1.2.3.4",
		"1000.2.3.4", "1.2.3.1000", "10.20.30", "10.20.30.4\x00", "10.20.30.4:", "10/20/30/40", "10.20.30.\xb4", "::1.2.3.4",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, ok := dottedQuad([]byte(text))
		want, err := netip.ParseAddr(text)
		if valid := err == nil && want.Is4() && len(text) >= 8; ok != valid {
			t.Fatalf("%q: taken is %v, but netip gives %v, %v", text, ok, want, err)
		}
		if ok && got != binary.BigEndian.Uint32(want.AsSlice()) {
			t.Fatalf("%q: got %08x", text, got)
		}
	})
}

func FuzzUsualStartOfATime(f *testing.F) {
	for _, seed := range []string{
		"2025-03-04 05:06:07", "0000-01-01 00:00:00", "9999-12-31 23:59:59", "2025-02-29 05:06:07", "2025-03-04 24:00:00", "2025-03-04 05:60:07",
		"2025-03-0: 05:06:07", "2025.03-04 05:06:07", "2025-03-04 05;06:07", "2025-03-04 05:06:0\xb7", "202/-03-04 05:06:07", "2025-13-04 05:06:07",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if len(text) != len(time.DateTime) || text[10] != ' ' {
			return
		}
		var w wallTime
		ok := w.parseUsualStart([]byte(text))
		want, err := time.Parse(time.DateTime, text)
		if valid := err == nil && want.Format(time.DateTime) == text; ok != valid {
			t.Fatalf("%q: taken is %v, but Go gives %v", text, ok, err)
		}
		if got := w.day*secondsPerDay + w.second; ok && got != want.Unix() {
			t.Fatalf("%q: got %d, want %d", text, got, want.Unix())
		}
	})
}
