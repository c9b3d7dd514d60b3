package testserver

import "testing"

// Nothing listens on these, as on the ports of servers that are still starting.
func TestNoAddressIsGivenTwice(t *testing.T) {
	t.Setenv("CHSINK_CACHE", t.TempDir())
	given := map[string]bool{}
	for range 1000 {
		address, err := FreeAddress()
		if err != nil || given[address] {
			t.Fatalf("after %d addresses came %s again, or the error %v", len(given), address, err)
		}
		given[address] = true
	}
}
