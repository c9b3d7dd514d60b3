package config

import (
	"strings"
	"testing"
)

func TestPositionsNeedASourceThatCanReadAgain(t *testing.T) {
	const tube = "sources: {main: {type: tubemq, brokers: [localhost:8715]}}\nclickhouse: {addresses: [localhost:9000]}\n"
	for want, rest := range map[string]string{
		"one of type tubemq cannot; use message":                 "mappings: [{topic: a, table: t, dead_letters: {keep: position}}]",
		"give mappings[0] its own dead_letters: {keep: message}": "dead_letters: {keep: position}\nmappings: [{topic: a, table: t}]",
	} {
		if _, err := load(t, tube+rest); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}

	if _, err := load(t, tube+"dead_letters: {keep: position}\nmappings: [{topic: a, table: t, dead_letters: {keep: message}}]"); err != nil {
		t.Error(err)
	}
}
