package spelling

import (
	"slices"
	"strings"
	"testing"
)

func TestOnlyANearMissIsSuggested(t *testing.T) {
	valid := []string{"id", "s", "name", "table", "topics", "topic", "rate_limit", "password", "größe"}
	for wrong, want := range map[string]string{
		"di": "id", "ids": "id", "tabel": "table", "NAME": "name", "topik": "topic", "grösse": "", "grüße": "größe",
		"rate_limits": "rate_limit", "rateLimit": "rate_limit", "rate-limit": "rate_limit", "passwd": "password",
		"throttle": "", "date": "", "sum": "", "at": "", "ip": "", "x": "", "": "",
	} {
		if got, found := NearMiss(wrong, valid); got != want || found != (want != "") {
			t.Errorf("%q: got %q, want %q", wrong, got, want)
		}
	}
}

func TestSuggestListsTheValidWordsUpToALimit(t *testing.T) {
	check := func(valid []string, want string) {
		t.Helper()
		if got := Suggest("throttle", valid); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	check([]string{"name", "throttled"}, `did you mean "throttled"?`)
	check([]string{"name"}, "valid here: name")
	check(slices.Repeat([]string{"a"}, MostListed+3), "valid here: "+strings.Repeat("a, ", MostListed-1)+"a and 3 more")
	check(nil, "there are none")
}
