package printable

import "testing"

func TestShellWordQuotesOnlyWhatAShellWouldChange(t *testing.T) {
	for name, want := range map[string]string{"0": "0", "broker-a/1": "broker-a/1", ">": "'>'", "orders.*": "'orders.*'", "it's": `'it'\''s'`} {
		if got := ShellWord(name); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
