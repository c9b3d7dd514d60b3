package sqltext

import (
	"fmt"
	"testing"
)

func TestSplitEngine(t *testing.T) {
	for text, want := range map[string]string{
		"":                                   ` []`,
		"MergeTree":                          `MergeTree []`,
		"ReplacingMergeTree ORDER BY (a, b)": `ReplacingMergeTree []`,
		"ReplacingMergeTree() ORDER BY a":    `ReplacingMergeTree []`,
		"ReplacingMergeTree(`a, b`, gone) ORDER BY (a, b)":        `ReplacingMergeTree ["a, b" "gone"]`,
		"SharedReplacingMergeTree('/t/{uuid}', '{replica}', ver)": `SharedReplacingMergeTree ["ver"]`,
	} {
		name, arguments := SplitEngine(text)
		if got := fmt.Sprintf("%s %q", name, arguments); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}
