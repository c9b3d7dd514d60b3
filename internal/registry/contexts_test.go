package registry

import (
	"bytes"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func linked() []version {
	return []version{
		{"users-value", 1, "users", nil}, {":.west:orders-value", 1, "orders", nil},
		{"place", 2, "home", nil}, {":.west:place", 2, "away", []string{"zone"}},
		{"zone", 3, "CET", nil}, {":.west:zone", 3, "PST", nil}, {":.east:rate", 9, "rate", nil},
		{"users-value", 4, "Moved", []string{"place"}}, {":.west:orders-value", 4, "Moved", []string{"place"}},
		{":.west:orders-value", 5, "priced", []string{":.east:rate", "zone"}},
		{"users-value", 6, "user6", nil}, {":.west:shop.Sale", 6, "sale", nil},
		{"shop.Visit", 7, "visit", nil}, {":.west:orders-shop.Refund", 7, "refund", nil},
		{"orders-value", 8, "local", nil}, {":.west:orders-value", 8, "remote", nil},
	}
}

// withEachServer runs a test against a server that names an id's subject, and one that does not.
func withEachServer(t *testing.T, test func(t *testing.T, server http.HandlerFunc)) {
	for name, isRecent := range map[string]bool{"recent": true, "old": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, (&confluentDouble{linked(), isRecent}).ServeHTTP) })
		})
	}
}

func TestTheTopicsSubjectChoosesTheContext(t *testing.T) {
	withEachServer(t, func(t *testing.T, server http.HandlerFunc) {
		m, start := newMapping(t, Options{}, server), time.Now()
		m.expect(framed("users", 1), "users[]")
		m.expect(framed("orders", 1), "orders[]")

		m.expect(framed("users", 4), "Moved[{place home}]")
		m.expect(framed("orders", 4), "Moved[{zone PST} {place away}]")
		m.expect(framed("orders", 5), "priced[{rate rate} {zone PST}]")

		guidOf := func(text string) []byte { return append([]byte{1}, bytes.Repeat([]byte(text[:1]), 16)...) }
		m.expect(message("users", guidOf("Moved")), "Moved[{place home}]")
		m.expect(message("orders", guidOf("Moved")), "Moved[{zone PST} {place away}]")
		m.expect(message("any", guidOf("priced")), "priced[{rate rate} {zone PST}]")

		m.expectWarning("")
		if waited := time.Since(start); waited > 0 {
			t.Errorf("it waited for %v", waited)
		}
	})
}

func TestAContextThatIsNotCertainIsNeverTakenSilently(t *testing.T) {
	withEachServer(t, func(t *testing.T, server http.HandlerFunc) {
		m := newMapping(t, Options{}, server)
		for _, c := range []struct {
			topic string
			id    uint32
			want  string
		}{{"sales", 6, "user6[]"}, {"visits", 7, "visit[]"}, {"orders", 7, "refund[]"}, {"west.orders", 1, "orders[]"}, {"copy", 1, "users[]"}, {"orders", 8, "local[]"}} {
			m.expect(framed(c.topic, c.id), c.want)
			m.expectWarning("/contexts/.NAME")
		}

		m.expect(message("copy", append([]byte{1}, bytes.Repeat([]byte("M"), 16)...)), "Moved[{place home}]")
		m.expectWarning(`is one schema in the context \".\" and another in \".west\"`)
		m.expect(framed("other", 5), "refused", "does not know the schema id 5")
	})
}

func TestAURLCanNameTheContext(t *testing.T) {
	withEachServer(t, func(t *testing.T, server http.HandlerFunc) {
		for _, end := range []string{"/contexts/.west", "/contexts/.west/"} {
			m := newMapping(t, Options{URLs: []string{"http://one" + end}}, server)
			m.expect(framed("orders", 8), "remote[]")
			m.expect(framed("visits", 7), "refund[]")
			m.expect(framed("users", 4), "Moved[{zone PST} {place away}]")
			m.expectWarning("")
		}
		for _, end := range []string{"/contexts/.", "/contexts/:.:"} {
			m := newMapping(t, Options{URLs: []string{"http://one" + end}}, server)
			m.expect(framed("orders", 1), "users[]")
			m.expect(framed("visits", 7), "visit[]")
			m.expectWarning("")
		}
	})
}

func TestALinkThatLagsDoesNotGiveTheDefaultContextsSchema(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		arrives := time.Now().Add(3 * time.Second)
		m := newMapping(t, Options{}, func(w http.ResponseWriter, r *http.Request) {
			versions := linked()
			if time.Now().Before(arrives) {
				versions[1].id = 99
			}
			holding(versions...)(w, r)
		})
		m.expect(framed("orders", 1), "orders[]")
	})
}

func TestALoginThatMayReadOnlySomeSubjects(t *testing.T) {
	denying := func(part string, versions ...version) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			if strings.Contains(r.URL.RequestURI(), part) {
				http.Error(w, `{"error_code":40403,"message":"User is denied operation Read"}`, http.StatusForbidden)
				return
			}
			holding(versions...)(w, r)
		}
	}

	synctest.Test(t, func(t *testing.T) {
		for _, part := range []string{"/contexts", "versions?", "east"} {
			newMapping(t, Options{}, denying(part, linked()...)).expect(framed("orders", 1), "orders[]")
		}

		byRecord := newMapping(t, Options{}, denying("orders-value", version{"shop.Sale", 1, "sale", nil}))
		byRecord.expect(framed("orders", 1), "sale[]")
		byRecord.expect(framed("orders", 2), "refused", "does not know the schema id 2")

		// The schema exists, so its messages wait for the right to read it.
		m := newMapping(t, Options{}, denying("subject=", linked()...))
		if got := m.expect(framed("orders", 5), "outage", "status 403", "allow this login to read the schema id 5"); strings.Contains(got, "password") {
			t.Error(got)
		}

		notTheFirst := func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/subjects" {
				denying("/")(w, r)
			}
		}
		if _, err := newMapping(t, Options{}, notTheFirst).cache.client.CheckNodes(t.Context()); err != nil {
			t.Error(err)
		}
		if _, err := newMapping(t, Options{}, denying("/")).cache.client.CheckNodes(t.Context()); !says(err, "allow this login") {
			t.Error(err)
		}
	})
}
