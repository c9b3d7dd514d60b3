package sqltext

import (
	"slices"
	"testing"
	"time"
)

func TestLifetimesAreNeverLongerThanTheTTL(t *testing.T) {
	const day = 24 * time.Hour
	check := func(ttl string, wantKnown bool, want ...Lifetime) {
		t.Helper()
		d := &Definition{EngineFull: "MergeTree ORDER BY (id, ttl) " + ttl + " SETTINGS index_granularity = 8192"}
		if got, areKnown := d.Lifetimes(); areKnown != wantKnown || !slices.Equal(got, want) {
			t.Errorf("%s gives %v, %v", ttl, got, areKnown)
		}
	}

	check("", true)
	check("TTL expires", true, Lifetime{"expires", 0})
	check("TTL toDateTime(time) + toIntervalSecond(90)", true, Lifetime{"time", 90 * time.Second})
	check("TTL `a b` + toIntervalMonth(2) WHERE level = 'TO'", true, Lifetime{"a b", 56*day - time.Hour})
	check("TTL at + toIntervalDay(1) TO VOLUME 'cold', toDate(at) + toIntervalDay(30)", true, Lifetime{"at", 30*day - 51*time.Hour})
	check("TTL at + toIntervalDay(1) RECOMPRESS CODEC(ZSTD(9))", true)
	check("TTL at + toIntervalYear(999999999)", true, Lifetime{"at", 36500*day - time.Hour})
	check("TTL at + toIntervalDay(days)", false)
	check("TTL at - toIntervalDay(1)", false)
	check("TTL toStartOfMonth(at) + toIntervalDay(1)", false)
	check("TTL at + toIntervalDay(1) GROUP BY id SET n = sum(n)", false)
}

func FuzzLifetimes(f *testing.F) {
	f.Add("MergeTree ORDER BY id TTL at + toIntervalDay(1) TO DISK 'a', toDate(`a b`) + toIntervalYear(3) WHERE x SETTINGS a = 1")
	f.Add("CREATE TABLE a.b (`x` UInt8 TTL at, `at` Date) ENGINE = MergeTree")
	f.Fuzz(func(t *testing.T, text string) {
		d := &Definition{EngineFull: text, Create: text}
		d.ExpiringColumns()
		lifetimes, _ := d.Lifetimes()
		for _, lifetime := range lifetimes {
			if lifetime.Least < -51*time.Hour {
				t.Errorf("%q has overflowed to %v", text, lifetime.Least)
			}
		}
	})
}
