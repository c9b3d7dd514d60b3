package registry

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func says(err error, text string) bool { return err != nil && strings.Contains(err.Error(), text) }

func answering(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { http.Error(w, body, status) }
}

func TestOnlyLoadAsksTheRegistryAndOnlyOnce(t *testing.T) {
	var requests []string
	m := newMapping(t, Options{}, func(w http.ResponseWriter, r *http.Request) {
		requests = append(requests, r.URL.RequestURI())
		holding(version{"t-value", 7, "seven", nil})(w, r)
	})

	_, _, err := new(m.cache.Finder()).Unframe(framed("t", 7), Value)
	if _, pending := errors.AsType[*NotLoaded](err); !pending || len(requests) != 0 {
		t.Fatalf("before loading: %v, after %q", err, requests)
	}

	m.expect(framed("t", 7), "seven[]")
	m.expect(framed("t", 7), "seven[]")
	if got := strings.Join(requests, " "); got != "/contexts /schemas/ids/7/versions?deleted=true&subject=t-value /schemas/ids/7?subject=t-value" {
		t.Errorf("the requests were %s", got)
	}
}

func TestReferencesFollowThoseThatTheyReferTo(t *testing.T) {
	server := holding(version{"top", 1, "top", []string{"a", "b"}}, version{"a", 2, "A", []string{"b"}}, version{"b", 3, "B", []string{"a"}})
	newMapping(t, Options{}, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/subjects") && r.FormValue("deleted") != "true" {
			t.Errorf("%s leaves out what is deleted", r.URL)
		}
		server(w, r)
	}).expect(framed("t", 1), "top[{b B} {a A}]")
}

func TestASchemaThatCannotBeUsedRefusesItsMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMapping(t, Options{}, holding(version{"s", 3, "broken", nil}, version{"s", 4, "text", []string{"gone"}}))
		m.expect(framed("t", 1), "refused", "does not know the schema id 1")
		m.expect(framed("t", 3), "refused", "the schema id 3 cannot be used: no syntax")
		m.expect(framed("t", 4), "refused", "does not know version 1 of gone")
		for _, value := range []string{"", "\x00\x00\x00\x00", "\x01\x00\x00\x00\x01"} {
			m.expect(message("t", []byte(value)), "refused", "set schema_file")
		}

		for body, want := range map[string]string{
			`{"schema":"text","schemaType":"PROTOBUF"}`: "is of the type PROTOBUF, not AVRO",
			`{"schema":"text","schemaType":"XSD"}`:      "is of the type XSD, not AVRO",
			strings.Repeat(" ", maxAnswer):              "larger than the limit of 16 MiB",
		} {
			newMapping(t, Options{}, answering(http.StatusOK, body)).expect(framed("t", 1), "refused", want)
		}
	})
}

func TestAnEndlessChainOfReferencesMeetsALimit(t *testing.T) {
	requests := 0
	newMapping(t, Options{}, func(w http.ResponseWriter, _ *http.Request) {
		requests++
		fmt.Fprintf(w, `{"schema":"link","references":[{"name":"%d","subject":"next","version":1}]}`, requests)
	}).expect(framed("t", 1), "refused", "more references than the limit of 200")
}

// Only the registry's own word may turn a message into a dead letter.
func TestAnyOtherFailureIsAnOutage(t *testing.T) {
	check := func(status int, body, want string) {
		t.Helper()
		m := newMapping(t, Options{}, answering(status, body))
		for range 2 { // an outage is not remembered
			m.expect(framed("t", 1), "outage", want)
			m.expect(message("t", []byte("\x01ABCDEFGHIJKLMNOP")), "outage", want)
		}
		if _, err := m.cache.client.CheckNodes(t.Context()); !says(err, want) {
			t.Errorf("status %d: Check gives %v", status, err)
		}
	}
	check(http.StatusNotFound, "<html>no such page</html>", "status 404")
	check(http.StatusNotFound, `{"error_code":404}`, "status 404")
	check(http.StatusInternalServerError, `{"error_code":50001}`, "status 500")
	check(http.StatusUnauthorized, `{"error_code":401}`, "check schema_registry's username and password")
	check(http.StatusForbidden, `{"error_code":40403}`, "allow this login to read")
	check(http.StatusOK, `{}`, "check schema_registry.url")
	check(http.StatusOK, "<html>log in</html>", "check schema_registry.url")
}

func TestTheCacheIsSharedAndBounded(t *testing.T) {
	m := newMapping(t, Options{}, func(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, `{"schema":%q}`, r.URL.Path) })

	var handlers sync.WaitGroup
	for range 4 {
		handlers.Go(func() {
			for topic := range 20 {
				m.expect(framed(fmt.Sprint(topic), 1), "/schemas/ids/1[]")
			}
		})
	}
	handlers.Wait()

	for number := range int64(2 * maxRefusals) {
		m.cache.refuse(schemaID{number: number}, errors.New("bad"), time.Now())
	}
	if c := m.cache; len(c.schemas) != 1 || len(c.ids) != 20 || len(c.refusals) != maxRefusals {
		t.Errorf("it has %d schemas, %d ids and %d refusals", len(c.schemas), len(c.ids), len(c.refusals))
	}

	for id := range uint32(maxSchemas + 100) {
		m.expect(framed("t", id), fmt.Sprintf("/schemas/ids/%d[]", id))
	}
	for id, known := range m.cache.ids {
		if want := fmt.Sprintf("/schemas/ids/%d[]", id.number); m.cache.schemas[known.key] != want {
			t.Errorf("%v leads to %q", id, m.cache.schemas[known.key])
		}
	}
	if len(m.cache.schemas) != maxSchemas {
		t.Errorf("it has %d schemas", len(m.cache.schemas))
	}
}

func TestAnEmptyRegistryPassesTheCheck(t *testing.T) {
	if _, err := newMapping(t, Options{}, holding()).cache.client.CheckNodes(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestThereIsNoClientWithoutAURL(t *testing.T) {
	if client := New(Options{}); client != nil {
		t.Errorf("got %v", client)
	}
}

func TestAMessageThatNeedsAClosedPathIsADeadLetter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		guid, long := message("t", []byte("\x01ABCDEFGHIJKLMNOP")), message("t", []byte("\x00\x00\x00\x00\x00\x00\x00\x00\x07body"))
		compatible := Options{URLs: []string{"http://one/apis/ccompat/v7"}}
		behind := func(status int) http.HandlerFunc {
			return closing("/apis/registry/", status, http.StripPrefix("/apis/ccompat/v7", holding()).ServeHTTP)
		}

		for _, status := range []int{400, 401, 403, 404, 405, 500, 501} {
			newMapping(t, Options{}, closing("/guids/", status, holding())).expect(guid, "refused", "by GUID", fmt.Sprint("status ", status))
			newMapping(t, compatible, behind(status)).expect(long, "refused", "/apis/registry/v2", fmt.Sprint("status ", status))
		}
		for _, status := range []int{429, 502, 503} {
			newMapping(t, Options{}, closing("/guids/", status, holding())).expect(guid, "outage")
			newMapping(t, compatible, behind(status)).expect(long, "outage")
		}

		// With use_id, every message needs that path.
		compatible.UseID = UseGlobalID
		newMapping(t, compatible, behind(404)).expect(framed("t", 1), "outage")

		for _, status := range []int{401, 500} {
			mended, server := time.Now().Add(time.Second), holding(version{"s", 1, "A", nil})
			newMapping(t, Options{}, func(w http.ResponseWriter, r *http.Request) {
				if time.Now().Before(mended) {
					closing("/guids/", status, server)(w, r)
				} else {
					server(w, r)
				}
			}).expect(guid, "A[]")
		}
	})
}

func TestApicurioHasNoIDZero(t *testing.T) {
	for _, api := range []string{"ccompat/v7", "registry/v2", "registry/v3"} {
		m := newMapping(t, Options{URLs: []string{"http://one/apis/" + api}}, failing(503))
		m.expect(message("t", make([]byte, 5)), "refused", "no registry gives out")
		m.expect(message("t", make([]byte, 12)), "refused", "no registry gives out")
	}
}

func TestACompilerThatPanicsRefusesItsMessages(t *testing.T) {
	m := newMapping(t, Options{}, holding(version{"t-value", 1, "one", nil}))
	m.cache.compile = func(*Source) (string, error) { panic("out of range") }
	m.expect(framed("t", 1), "refused", "cannot be used", "out of range")
}

func TestAPathThatHasWorkedIsNotTakenForClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		known, next := message("t", []byte("\x01AAAAAAAAAAAAAAAA")), message("t", []byte("\x01BBBBBBBBBBBBBBBB"))
		for _, status := range []int{401, 500} {
			working := holding(version{"s", 1, "A", nil}, version{"s", 2, "B", nil})
			server := working
			m := newMapping(t, Options{}, func(w http.ResponseWriter, r *http.Request) { server(w, r) })
			m.expect(known, "A[]")

			server = closing("/guids/", status, working)
			m.expect(next, "outage", fmt.Sprint("status ", status))
			server = working
			m.expect(next, "B[]")
		}
	})
}

func TestAFaultOfTheRegistrysStoreIsAnOutageOnAnyPath(t *testing.T) {
	m := newMapping(t, Options{}, func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/guids/") {
			http.Error(w, `{"error_code":50001,"message":"Error in the backend data store"}`, http.StatusInternalServerError)
		} else {
			holding()(w, r)
		}
	})
	m.expect(message("t", []byte("\x01AAAAAAAAAAAAAAAA")), "outage", "status 500")
}

func TestAnUnknownIDNamesWhatMayExplainIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		newMapping(t, twoNodes(), byHost(holding(), failing(503))).expect(framed("t", 1), "refused", "does not know", "one of its nodes has failed", "status 503")

		mistyped := Options{URLs: []string{"http://one/contexts/.wset"}}
		newMapping(t, mistyped, holding(version{":.west:t-value", 1, "one", nil})).expect(framed("t", 1), "refused", "the schema id 1 in the context .wset")
	})
}

func TestCheckWarnsOfAContextThatIsNotListed(t *testing.T) {
	for name, want := range map[string]string{".west": "", ".": "", ".wset": "it lists no context .wset, but ., .west"} {
		client := newMapping(t, Options{URLs: []string{"http://one/contexts/" + name}}, holding(version{":.west:s", 1, "one", nil})).cache.client
		if got := client.DoubtAboutContexts(t.Context()); !strings.HasPrefix(got, want) || want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestCheckNamesTheNodesThatFail(t *testing.T) {
	failures, err := newMapping(t, twoNodes(), byHost(holding(), failing(503))).cache.client.CheckNodes(t.Context())
	if err != nil || len(failures) != 1 || !strings.Contains(failures[0].Error(), "http://two") {
		t.Errorf("got %v, %v", failures, err)
	}
}
