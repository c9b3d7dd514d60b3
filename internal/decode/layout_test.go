package decode

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// layoutRig is layouts that are nested as those of an envelope. Its messages share their memory.
type layoutRig struct {
	outer  *Layout
	memory []byte
}

func newLayoutRig() *layoutRig {
	outer, payload, row := NewLayout(), NewLayout(), NewLayout()
	outer.ExpectRepeats("s")
	payload.Nest("r", row)
	outer.Nest("p", payload)
	outer.Nest("r", row)
	return &layoutRig{outer: outer}
}

func (r *layoutRig) check(t testing.TB, message []byte) {
	r.memory = append(r.memory[:0], message...)
	checkSplit(t, r.outer, r.memory)
}

// checkSplit compares Split with Members, for an object and for those nested in it.
func checkSplit(t testing.TB, l *Layout, object []byte) {
	var want, got []string
	wantErr := new(Walker).Members(object, func(name, value []byte) error {
		want = append(want, string(name), string(value))
		return nil
	})

	names, list := l.Names(), slices.Clone(l.Names().List)
	err := l.Split(object)
	for i, value := range l.Values {
		got = append(got, l.Names().List[i], string(value))
	}
	if fmt.Sprint(err) != fmt.Sprint(wantErr) || !slices.Equal(got, want) || l.Len() != len(l.Names().List) {
		t.Fatalf("%q\nSplit: %q, %v\nMembers: %q, %v", object, got, err, want, wantErr)
	}
	if (names == l.Names()) != slices.Equal(list, l.Names().List) {
		t.Fatalf("%q: the address of the names %q does not tell whether they are %q", object, l.Names().List, list)
	}

	// The last comes first, as splitting a payload would hide what the outer pass has done to its row.
	for _, n := range slices.Backward(l.nested) {
		if value := l.Named(n.name); value != nil && err == nil {
			checkSplit(t, n.layout, value)
		}
	}
}

func layoutSeeds() []string {
	deepest := strings.Repeat("[", maxDepth-2) + strings.Repeat("]", maxDepth-2)
	return []string{
		`{}`, `{"r":{}}`, `{"a":12,"r":{"id":120,"text":"x\"y","a_name_of_more_than_16_bytes":[1,{"b":null}],"f":-1.5e3},"z":true}`,
		`{"s":{"fields":[{"type":"int8"}]},"p":{"q":0,"r":{"a":"b","c":10}}}`, `{ "r" : { "a" : 1 , "\u0062" : "" } , "s" : { } }`,
		`{"r":{"a":1,"b":22},"p":{"r":{"a":333,"b":4}}}`, `{"r":{"a":1},"b":2,"r":{"a":3,"a":4}}`,
		`{"r":{"a":` + deepest + `,"a":1}}`, `{"p":{"r":{"a":` + deepest + `,"a":1}}}`, `{"s":{"a":` + deepest + `}}`, `{"p":{"s":{"a":` + deepest + `}}}`,
	}
}

func FuzzLayout(f *testing.F) {
	for _, first := range layoutSeeds() {
		for _, second := range layoutSeeds() {
			f.Add([]byte(first), []byte(second))
		}
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		rig := newLayoutRig()
		for _, message := range [][]byte{first, first, first, second, second, first} {
			rig.check(t, message)
		}
	})
}

func TestLayoutNoticesEachSmallChange(t *testing.T) {
	const alphabet = `{}[]",:\ 019.-enrx` + "\x00\n"
	random := rand.New(rand.NewPCG(7, 1))

	for _, seed := range layoutSeeds() {
		rig := newLayoutRig()
		for range 1500 {
			changed, at, other := []byte(seed), random.IntN(len(seed)), alphabet[random.IntN(len(alphabet))]
			switch random.IntN(4) {
			case 0:
				changed = slices.Insert(changed, at+1, other)
			case 1:
				changed = slices.Delete(changed, at, at+1)
			case 2:
				changed = changed[:at]
			default:
				changed[at] = other
			}

			rig.check(t, []byte(seed))
			rig.check(t, []byte(seed))
			rig.check(t, changed)
		}
	}
}
