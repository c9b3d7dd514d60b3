package table

import "testing"

func TestSourceMarkKeepsTheRestOfAComment(t *testing.T) {
	check := func(plain, marked string) {
		t.Helper()
		if got := WithSourceMark(WithSourceMark(plain, true), true); got != marked {
			t.Errorf("%q is marked as %q, want %q", plain, got, marked)
		}
		if got := WithSourceMark(marked, false); got != plain {
			t.Errorf("%q is unmarked as %q, want %q", marked, got, plain)
		}
	}
	check("", "chsink:1: position in the source's log")
	check("ours; really", "ours; really; chsink:1: position in the source's log")
}
