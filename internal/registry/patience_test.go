package registry

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

func twoNodes() Options { return Options{URLs: []string{"http://one", "http://two"}} }

// byHost has the node two answer with second.
func byHost(first, second http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Host == "two" {
			second(w, r)
		} else {
			first(w, r)
		}
	}
}

func failing(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }
}

func hanging(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

// lagging lacks the last of the versions until the lag has passed.
func lagging(lag time.Duration, versions ...version) http.HandlerFunc {
	arrives := time.Now().Add(lag)
	return func(w http.ResponseWriter, r *http.Request) {
		if time.Now().Before(arrives) {
			holding(versions[:len(versions)-1]...)(w, r)
		} else {
			holding(versions...)(w, r)
		}
	}
}

// takes fails unless work takes that long on synctest's clock.
func takes(t *testing.T, least, most time.Duration, work func()) {
	t.Helper()
	start := time.Now()
	work()
	if took := time.Since(start); took < least || took > most {
		t.Errorf("it took %v; want %v to %v", took, least, most)
	}
}

func TestEveryNodeIsAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, first := range []http.HandlerFunc{holding(), failing(500), failing(503), failing(429), failing(404), failing(401)} {
			m := newMapping(t, twoNodes(), byHost(first, holding(version{"s", 1, "one", nil})))
			takes(t, 0, 0, func() { m.expect(framed("t", 1), "one[]") })
		}

		newMapping(t, twoNodes(), byHost(failing(503), failing(502))).expect(framed("t", 1), "outage", "status 503")
		newMapping(t, twoNodes(), byHost(holding(), failing(403))).expect(framed("t", 1), "outage", "status 403")
		newMapping(t, twoNodes(), byHost(failing(503), holding())).expect(framed("t", 1), "refused", "does not know")
	})
}

func TestANodeThatHangsCostsOneTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMapping(t, twoNodes(), byHost(hanging, holding(version{"s", 1, "one", nil}, version{"s", 2, "two", nil})))
		takes(t, requestTimeout, requestTimeout+mostLag, func() {
			m.expect(framed("t", 1), "one[]")
			m.expect(framed("t", 2), "two[]")
			m.expect(framed("t", 3), "refused")
		})
	})
}

func TestAnAbsenceIsBelievedOnlyAfterAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		top, inner := version{"top", 1, "top", []string{"inner"}}, version{"inner", 2, "inner", nil}
		newMapping(t, Options{}, lagging(mostLag, inner, top)).expect(framed("t", 1), "top[{inner inner}]")
		newMapping(t, Options{}, lagging(mostLag, top, inner)).expect(framed("t", 1), "top[{inner inner}]")
		newMapping(t, twoNodes(), byHost(holding(), lagging(time.Second, inner))).expect(framed("t", 2), "inner[]")

		// A longer lag costs its own messages, and not those of a minute.
		m := newMapping(t, Options{}, lagging(7*time.Second, inner))
		takes(t, mostLag, mostLag, func() { m.expect(framed("t", 2), "refused", "does not know the schema id 2") })
		time.Sleep(2 * time.Second)
		m.expect(framed("t", 2), "inner[]")
	})
}

func TestBadIDsHoldAMappingUpOnlySoLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := holding()
		m := newMapping(t, Options{}, func(w http.ResponseWriter, r *http.Request) { server(w, r) })

		oneBatch := time.Now()
		takes(t, mostLag, mostLag, func() {
			for id := range uint32(50) {
				m.readAt(oneBatch, framed("t", 1+id))
			}
		})

		const batches = 600
		takes(t, batches*time.Second, batches*time.Second*9/8+3*mostLag, func() {
			for id := range uint32(batches) {
				m.expect(framed("t", 100+id), "refused")
				time.Sleep(time.Second)
			}
		})

		// An id that has had its wait gets no other, and the patience comes back.
		time.Sleep(2 * time.Minute)
		takes(t, 0, 0, func() { m.expect(framed("t", 1), "refused") })
		server = lagging(mostLag, version{"s", 5000, "new", nil})
		m.expect(framed("t", 5000), "new[]")
	})
}

func TestAWaitEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()

		m := newMapping(t, Options{}, holding())
		err := m.cache.load(ctx, schemaID{kind: plainID, number: 1}, time.Now())
		if !errors.Is(err, context.DeadlineExceeded) || len(m.cache.refusals) > 0 {
			t.Errorf("got %v, and the refusals %v", err, m.cache.refusals)
		}
	})
}
