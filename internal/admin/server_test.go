package admin

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"chsink/internal/status"
)

// quoting is a daemon whose every answer has a message in it.
type quoting struct {
	Controller
	token string
}

func (q quoting) Token() string { return q.token }

func (quoting) Status() status.Status {
	return status.Status{Mappings: []status.Mapping{
		{Name: "a", Reason: "private", Quotes: true},
		{Name: "b", Reason: "public", Troubled: []status.TroubledTable{{Reason: "public"}, {Reason: "private", Quotes: true}}},
	}}
}

func (quoting) DeadLetters(string) ([]status.DeadLetter, error) {
	return []status.DeadLetter{{Value: "private"}}, nil
}

func (quoting) Tables(string) (status.Tables, error) {
	return status.ListTables([]status.Table{{Reason: "private", Quotes: true}}), nil
}

func (quoting) Peers() []string { return nil }

func (quoting) ServesProfiles() bool { return true }

func (quoting) Pause(context.Context, string) (Paused, error) { return Paused{}, nil }

func TestWhoMayChangeThingsAndSeeMessages(t *testing.T) {
	const local, open, bearer = "127.0.0.1", "0.0.0.0", "Authorization: Bearer s3cret"
	for _, c := range []struct {
		listener, token, host, header string
		want                          int
	}{
		{local, "", "localhost:9108", "", 200},
		{local, "", "[::1]:9108", "Sec-Fetch-Site: same-origin", 200},
		{local, "", "rebound.example:9108", "Sec-Fetch-Site: same-origin", 403},
		{local, "", "localhost:9108", "Sec-Fetch-Site: cross-site", 403},
		{local, "", "localhost:9108", "Origin: http://localhost:3000", 403},
		{local, "s3cret", "localhost:9108", "", 401},
		{open, "", "localhost:9108", "", 403},
		{open, "", "sink.example", "Authorization: Bearer ", 403},
		{open, "s3cret", "sink.example", "Authorization: Bearer s3cre", 401},
		{open, "s3cret", "sink.example", bearer, 200},
		{open, "s3cret", "sink.example", bearer + "\nOrigin: https://other.example", 403},
	} {
		daemon := quoting{token: c.token}
		handler := NewHandler(daemon, NewMetrics().Collector(daemon.Status), func(*http.Request) bool { return c.listener == local })
		ask := func(method, route string) (code int, private bool) {
			request, answer := httptest.NewRequest(method, "http://"+c.host+route, nil), httptest.NewRecorder()
			for line := range strings.SplitSeq(c.header, "\n") {
				if name, value, ok := strings.Cut(line, ": "); ok {
					request.Header.Set(name, value)
				}
			}
			handler.ServeHTTP(answer, request)
			return answer.Code, strings.Contains(answer.Body.String(), "private")
		}
		paused, _ := ask("POST", "/api/pause")
		listed, inLetters := ask("GET", "/api/dead-letters")
		status, inStatus := ask("GET", "/api/status")
		if paused != c.want || listed != c.want || status != 200 || inLetters != (c.want == 200) || inStatus != (c.want == 200) {
			t.Errorf("%+v: got %d, %d and %d; messages show: %v and %v", c, paused, listed, status, inLetters, inStatus)
		}
		for _, route := range []string{"/api/instances", "/api/tables?mapping=a", "/api/instances/tables?mapping=a"} {
			if code, private := ask("GET", route); code != 200 || private != (c.want == 200) {
				t.Errorf("%+v: %s gave %d; messages show: %v", c, route, code, private)
			}
		}
		for _, route := range []string{
			"POST /api/resume", "POST /api/seek", "POST /api/instances/pause", "POST /api/instances/resume",
			"GET /api/dead-letters/reasons", "GET /api/dead-letters/list", "GET /api/dead-letters/letter", "GET /api/dead-letters/replay",
			"POST /api/dead-letters/replay", "POST /api/dead-letters/replay/stop", "GET /debug/pprof/", "GET /debug/pprof/heap",
		} {
			method, path, _ := strings.Cut(route, " ")
			if c.want == 200 {
				break
			} else if code, _ := ask(method, path); code != c.want {
				t.Errorf("%+v: %s gave %d", c, route, code)
			}
		}
		if code, _ := ask("GET", "/api/pause"); code == 200 {
			t.Error("a GET pauses")
		}
	}
}
