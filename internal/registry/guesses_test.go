package registry

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// closing has a gateway answer the requests that contain a text.
func closing(text string, status int, server http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.RequestURI(), text) {
			http.Error(w, "no such route", status)
			return
		}
		server(w, r)
	}
}

func TestWhichContextWins(t *testing.T) {
	check := func(topic, want, warning string, subjects ...string) {
		t.Helper()
		var versions []version
		for _, subject := range subjects {
			versions = append(versions, version{subject, 1, subject, nil})
		}
		synctest.Test(t, func(t *testing.T) {
			m := newMapping(t, Options{}, holding(versions...))
			m.expect(framed(topic, 1), want)
			m.expectWarning(warning)
		})
	}
	const warns = "/contexts/.NAME"

	check("orders", ":.west:orders-shop.Refund", "", "users-value", ":.west:orders-shop.Refund")
	check("orders", ":.west:orders-value", warns, "shop.Order", ":.west:orders-value")
	check("orders", "shop.Order", warns, "shop.Order", ":.west:orders-eu-shop.Refund")
	check("orders", "refused", "", ":.west:orders-eu-shop.Refund")

	for _, mirror := range []string{"west.orders", "west-orders", "orders_copy", "a.orders.b"} {
		check(mirror, ":.west:orders-value", warns, "users-value", ":.west:orders-value")
		check(mirror, "shop.Order", warns, "shop.Order", ":.west:orders-value")
	}
	check("reorders", "users-value", warns, "users-value", ":.west:orders-value")
	check("orders2", "users-value", warns, "users-value", ":.west:orders-value")

	check("orders", "shop.Order", warns, "shop.Order", ":.other:hr.Person")
	check("orders", "purchases-value", warns, "purchases-value", ":.other:hr.Person")
	check("orders", ":.west:shop.Order", warns, ":.west:shop.Order", ":.east:users-value")
	check("orders", `outage: schema registry: the schema id 1 of the topic orders is one schema in the context ".east" and another in ".west"`, "",
		":.west:shop.Order", ":.east:hr.Person")
}

func TestAContextThatIsNotListedYetIsWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMapping(t, Options{}, lagging(time.Second, version{"users-value", 1, "users", nil}, version{":.west:orders-value", 1, "orders", nil}))
		m.expect(framed("orders", 1), "orders[]")
		m.expectWarning("")
	})
}

func TestOneContextCostsARenamedTopicOneWaitAndOthersNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMapping(t, Options{}, holding(
			version{"orders-value", 1, "first", nil}, version{"orders-value", 2, "second", nil}, version{"shop.Order", 3, "record", nil}))

		takes(t, mostLag, mostLag, func() { m.expect(framed("sales", 1), "first[]") })
		m.expectWarning("orders-value")

		for range 3 {
			takes(t, 0, 0, func() {
				m.expect(framed("sales", 2), "second[]")
				m.expect(framed("sales", 1), "first[]")
				m.expect(framed("sales", 3), "record[]")
				m.expect(framed("west.orders", 1), "first[]")
				synctest.Wait()
			})
			time.Sleep(time.Hour)
		}
		m.expectWarning("")
	})
}

func TestUnknownIDsDoNotShortenTheWaitBeforeAGuess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := holding()
		m := newMapping(t, Options{}, func(w http.ResponseWriter, r *http.Request) { server(w, r) })
		for id := range uint32(4) {
			m.expect(framed("orders", 1000+id), "refused")
		}

		server = lagging(mostLag, version{"users-value", 1, "users", nil}, version{":.west:zone", 2, "zone", nil}, version{":.west:orders-value", 1, "orders", nil})
		m.expect(framed("orders", 1), "orders[]")
	})
}

func TestGuessesDoNotShortenTheWaitForAnUnknownID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := holding(linked()...)
		m := newMapping(t, Options{}, func(w http.ResponseWriter, r *http.Request) { server(w, r) })
		for _, topic := range []string{"a", "b", "c", "d"} {
			m.expect(framed(topic, 1), "users[]")
		}

		server = lagging(mostLag, version{"orders-value", 50, "new", nil})
		m.expect(framed("orders", 50), "new[]")
	})
}

func TestAGuessIsExaminedAgain(t *testing.T) {
	const changed = "level=ERROR"
	check := func(guessed version, later http.HandlerFunc, want, logged string) {
		t.Helper()
		synctest.Test(t, func(t *testing.T) {
			server := holding(guessed)
			m := newMapping(t, Options{}, func(w http.ResponseWriter, r *http.Request) { server(w, r) })

			// A decoder's finder lives long, and remembers its last schema.
			finder := m.cache.Finder()
			readOn := func() {
				for range 2 * longestGuess / time.Minute {
					takes(t, 0, 0, func() { _, _, _ = finder.Unframe(framed("orders", 1), Value) })
					time.Sleep(time.Minute)
				}
				synctest.Wait()
			}

			m.expect(framed("orders", 1), "guess[]")
			m.log.Reset()
			readOn()
			m.expectWarning("")

			server = later
			readOn()
			m.expectWarning(logged)
			got := m.expect(framed("orders", 1), want)
			if schema, _, err := finder.Unframe(framed("orders", 1), Value); err == nil && schema != got {
				t.Errorf("the finder still has %s", schema)
			}
			time.Sleep(time.Hour) // lets a request that hangs end
		})
	}

	west, east := version{":.west:orders-value", 1, "west", nil}, version{":.east:orders-value", 1, "east", nil}
	for _, subject := range []string{"users-value", "shop.Order"} {
		guessed := version{subject, 1, "guess", nil}
		check(guessed, holding(guessed, west), "west[]", changed)
		check(guessed, holding(guessed, west, east), "outage", changed)
		check(guessed, holding(guessed, version{"orders-value", 1, "guess", nil}), "guess[]", "")
		for _, broken := range []http.HandlerFunc{failing(503), hanging, holding()} {
			check(guessed, broken, "guess[]", "")
		}
	}
}

func TestAGatewayThatHidesTheContexts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, status := range []int{400, 401, 403, 404, 500, 502} {
			hidden := closing("/contexts", status, holding(linked()...))
			m := newMapping(t, Options{}, hidden)
			takes(t, 0, 0, func() { m.expect(framed("orders", 1), "orders[]") })
			m.expectWarning("")
			m.expect(framed("copy", 1), "users[]")
			m.expectWarning("users-value")
			m.expect(framed("orders", 99), "refused", "does not know")

			newMapping(t, Options{}, closing("/versions?", status, hidden)).expect(framed("orders", 1), "orders[]")
		}

		blind := newMapping(t, Options{}, closing("/versions?", 403, closing("/contexts", 403, holding(linked()...))))
		blind.expect(framed("copy", 1), "users[]")
		blind.expectWarning("/contexts/.NAME")

		newMapping(t, Options{}, closing("/versions?", 401, holding(linked()...))).expect(framed("orders", 1), "orders[]")
	})
}

func TestTheCheckTellsOfContextsThatTheURLLeavesOpen(t *testing.T) {
	check := func(url string, server http.HandlerFunc, want string) {
		t.Helper()
		got := newMapping(t, Options{URLs: []string{url}}, server).cache.client.DoubtAboutContexts(t.Context())
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s gives %q; want %q", url, got, want)
		}
	}

	check("http://one", holding(linked()...), "has 3 contexts")
	check("http://one", closing("/contexts", 401, holding()), "cannot be listed (status 401)")
	check("http://one", closing("/contexts", 404, holding()), "")
	check("http://one", holding(version{"s", 1, "one", nil}), "")
	for _, end := range []string{"/contexts/.", "/contexts/.west", "/apis/ccompat/v7", "/apis/registry/v3"} {
		check("http://one"+end, holding(linked()...), "")
	}
}
