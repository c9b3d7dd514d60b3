package nats

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"chsink/internal/checkpoint"
	"chsink/source"
)

// matcher is the model of a filter.
func matcher(filter string) *regexp.Regexp {
	return regexp.MustCompile("^" + strings.NewReplacer(`\*`, `[^.]+`, ">", ".+").Replace(regexp.QuoteMeta(filter)) + "$")
}

// subjectsUpTo has one letter more than the filters use.
func subjectsUpTo(tokens int) []string {
	subjects := []string{"a", "b", "c"}
	if tokens > 1 {
		for _, rest := range subjectsUpTo(tokens - 1) {
			subjects = append(subjects, "a."+rest, "b."+rest, "c."+rest)
		}
	}
	return subjects
}

func randomFilter(random *rand.Rand) (filter string) {
	for range random.IntN(3) {
		filter += []string{"a.", "b.", "*."}[random.IntN(3)]
	}
	return filter + []string{"a", "b", "*", ">"}[random.IntN(4)]
}

func TestFiltersRelateAsTheirSubjectsDo(t *testing.T) {
	random, subjects := rand.New(rand.NewPCG(1, 2)), subjectsUpTo(4)
	for range 1000 {
		first, second := randomFilter(random), randomFilter(random)
		inFirst, inSecond := matcher(first).MatchString, matcher(second).MatchString
		wantOverlap := slices.ContainsFunc(subjects, func(s string) bool { return inFirst(s) && inSecond(s) })
		wantCovers := !slices.ContainsFunc(subjects, func(s string) bool { return !inFirst(s) && inSecond(s) })

		if overlap(first, second) != wantOverlap || covers(first, second) != wantCovers {
			t.Errorf("%s and %s: want overlap %v and covers %v", first, second, wantOverlap, wantCovers)
		}
	}
}

func TestMistakesInFiltersAreNamed(t *testing.T) {
	var many []string
	for i := range mostFilters + 2 {
		many = append(many, fmt.Sprint("a.", i))
	}
	for _, test := range []struct {
		filters []string
		want    string
	}{
		{[]string{"a.*", "b.>", "a", "*.*.c.d"}, `3: "*.*.c.d" overlaps "b.>"`},
		{[]string{"a", "a"}, `1: "a" overlaps "a"`},
		{[]string{""}, "0: is empty"},
		{[]string{"a..b"}, "is no filter"},
		{[]string{"a.>.b"}, "is no filter"},
		{[]string{"a*"}, "is no filter"},
		{[]string{"a\r\nPUB b"}, "is no filter"},
		{[]string{strings.Repeat("a", longestFilter+1)}, "is no filter"},
		{many, "64: a mapping takes at most 64 filters"},
	} {
		var got []string
		checkFilters(test.filters, func(at int, why string) { got = append(got, fmt.Sprintf("%d: %s", at, why)) })
		if len(got) != 1 || !strings.Contains(got[0], test.want) {
			t.Errorf("%.20q gave %q, want %q", test.filters, got, test.want)
		}
	}
}

func FuzzFilters(f *testing.F) {
	f.Add("a.*.>", "a.b.c")
	f.Add(">", "a..*")
	f.Add("=2E", ".")
	key := regexp.MustCompile(`^[\w=-]*$`)
	f.Fuzz(func(t *testing.T, first, second string) {
		if !key.MatchString(escape(first)) || first != second && escape(first) == escape(second) {
			t.Errorf("%q and %q are escaped as %q and %q", first, second, escape(first), escape(second))
		}
		doOverlap, doesCover := overlap(first, second), covers(first, second)
		if !isFilter(first) || !isFilter(second) {
			return
		}
		if doOverlap != overlap(second, first) || doesCover && !doOverlap || isSubject(second) && doesCover != doOverlap || !covers(first, first) {
			t.Errorf("%q and %q: overlap %v, covers %v", first, second, doOverlap, doesCover)
		}
	})
}

func FuzzLandmark(f *testing.F) {
	for _, note := range []string{"", "7@1700000000000000001", "7@", "-1@-1", "99999999999999999999@1"} {
		f.Add(note)
	}
	f.Fuzz(func(t *testing.T, note string) {
		l := landmarkOf(note)
		if l != (landmark{}) && l.sequence < 1 || landmarkOf(l.note()) != l {
			t.Errorf("%q is read as %+v, which is stored as %q", note, l, l.note())
		}
	})
}

func TestStoredNamesStayAsTheyAre(t *testing.T) {
	opened, err := open(source.Config{Brokers: []string{"localhost:4222"}, Group: "sink.eu/1", Topics: []source.Topic{{Name: "ORDERS", Tags: []string{"b.>", "a.*"}}}})
	if err != nil {
		t.Fatal(err)
	}
	orders := opened.(*consumer).topics["ORDERS"]
	layoutName, err := (&layout{topic: orders, info: infoOf(1, 1)}).Wanted(t.Context(), &checkpoint.State{})
	if err != nil {
		t.Fatal(err)
	}

	for got, want := range map[string]string{
		orders.register.subject():       "$KV.chsink.sink=2Eeu=2F1.ORDERS",
		layoutName:                      "c947ff4bb4eed7e3",
		durableName("sink.eu/1", "a.*"): "chsink-sink_2Eeu_2F1-2f7e7fb71aaa",
		landmark{7, 123}.note():         "7@123",
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
