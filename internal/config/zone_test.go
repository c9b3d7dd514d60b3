package config

import (
	"strings"
	"testing"
)

func TestAnUnknownTimeZoneIsRefused(t *testing.T) {
	for zone, isKnown := range map[string]bool{"UTC": true, "America/Chicago": true, "Chicago": false, "Local": false} {
		_, err := load(t, "clickhouse: {addresses: [a:1]}\nsources: {main: {brokers: [a:1]}}\n"+
			"mappings: [{topic: a, table: a, envelope: debezium, debezium: {time_zone: "+zone+"}}]\n")
		if isKnown != (err == nil) || err != nil && !strings.Contains(err.Error(), "debezium.time_zone") {
			t.Errorf("%s: got %v", zone, err)
		}
	}
}
