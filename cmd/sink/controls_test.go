package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"chsink/internal/dev/testenv"
	"chsink/internal/status"
)

// answering serves one answer to every request that has the token, and returns its address.
func answering(t *testing.T, token, answer string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ") != token {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, answer)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestStatusSumsTheInstances(t *testing.T) {
	running := answering(t, "", `{"version": "1", "mappings": [{"name": "orders", "state": "running", "rows": 5, "lag_seconds": 90}, {"name": "other"}]}`)
	waiting := answering(t, "", `{"version": "1", "reloads": {"error": "a typo"}, "mappings": [
		{"name": "orders", "state": "waiting", "cause": "schema", "reason": "no\u001b[2Jtable", "rows": 2, "lag_seconds": 3}]}`)

	out, err := sink(t, "status", "orders", "-a", running, "-a", waiting)
	testenv.Check(t, err)
	expectText(t, strings.Join(strings.Fields(out), " "), "DEAD LETTERS orders waiting schema 0 0 1m30s 0 7 0 http")
	expectText(t, out, waiting+" refuses its configuration file: a typo\n", "orders on "+waiting+": no [2Jtable\n")

	_, err = sink(t, "status", "order", "-a", running)
	expectText(t, fmt.Sprint(err), `there is no mapping "order"`)
}

func TestStatusPrintsThoseThatAnswerAndFails(t *testing.T) {
	open := answering(t, "", `{"version": "1", "mappings": [{"name": "orders"}]}`)
	locked := answering(t, "s3cret", "")

	out, err := sink(t, "status", "--json", "-a", open, "-a", locked)
	expectText(t, fmt.Sprint(err), locked+": it needs its http.token")

	var statuses map[string]status.Status
	testenv.Check(t, json.Unmarshal([]byte(out), &statuses))
	if len(statuses) != 1 || len(statuses[open].Mappings) != 1 {
		t.Errorf("got %s", out)
	}
}

func TestTokenComesFromAFileOrTheEnvironment(t *testing.T) {
	address := answering(t, "s3cret", "{}")
	check := func(flags ...string) {
		t.Helper()
		out, err := sink(t, append([]string{"resume", "-a", address}, flags...)...)
		if err != nil || out != "resumed on 1 instance(s)\n" {
			t.Errorf("got %q, %v", out, err)
		}
	}
	t.Setenv("SINK_HTTP_TOKEN", "s3cret")
	check()

	t.Setenv("SINK_HTTP_TOKEN", "wrong")
	t.Setenv("SINK_HTTP_TOKEN_FILE", writeFile(t, "token", "s3cret\n"))
	check()

	t.Setenv("SINK_HTTP_TOKEN_FILE", writeFile(t, "token", "wrong"))
	check("--token-file", writeFile(t, "token", "\ufeffs3cret\r\n"))
}

func TestPauseFailsOverUnconfirmedMessages(t *testing.T) {
	out, err := sink(t, "pause", "-a", answering(t, "", `{"unconfirmed": "ClickHouse is away"}`))
	expectText(t, fmt.Sprint(err), "it is paused, but", "ClickHouse is away")
	if out != "" {
		t.Errorf("it printed %q", out)
	}
}

func TestStatusShowsNoUnknownLagAsZero(t *testing.T) {
	instance := func(lag string) string {
		return answering(t, "", `{"version": "1", "mappings": [{"name": "orders", "state": "running", `+lag+`}]}`)
	}
	idle, behind, unknown := instance(`"lag_messages": 0`), instance(`"lag_messages": 7, "lag_seconds": 3`), instance(`"lag_unknown": true`)
	check := func(first, second, want string) {
		t.Helper()
		out, _ := sink(t, "status", "-a", first, "-a", second) // one that does not answer is an error too
		expectText(t, strings.Join(strings.Fields(out), " "), "orders running - 0 "+want+" 0 0 0")
	}

	check(idle, behind, "7 3s")
	check(idle, unknown, "unknown unknown")
	check(behind, unknown, "at least 7 at least 3s")
	check(idle, answering(t, "s3cret", ""), "unknown unknown")
}

func TestStatusTellsAStoppedSourceFromARefusedFile(t *testing.T) {
	address := answering(t, "", `{"version": "1", "reloads": {"error": "source main has stopped", "source_stopped": true}, "mappings": [{"name": "orders"}]}`)
	out, err := sink(t, "status", "-a", address)
	testenv.Check(t, err)
	expectText(t, out, address+": source main has stopped\n")
	if strings.Contains(out, "refuses") {
		t.Errorf("it printed %q", out)
	}
}

func TestResumeSaysWhereNothingWasPaused(t *testing.T) {
	paused, running := answering(t, "", "{}"), answering(t, "", `{"not_paused": true}`)
	for addresses, want := range map[string]string{
		running:                "nothing was paused on 1 instance(s)\n",
		running + "," + paused: "resumed on 1 instance(s)\nnothing was paused on 1 instance(s)\n",
	} {
		if out, err := sink(t, "resume", "-a", addresses); out != want || err != nil {
			t.Errorf("got %q and %v, want %q", out, err, want)
		}
	}
}

func TestWrongTokenIsCalledWrong(t *testing.T) {
	locked := answering(t, "s3cret", "{}")
	for token, want := range map[string]string{
		"":          "it needs its http.token",
		"s3cre":     "the token is wrong",
		"“s3cret”":  "It has the character U+201C",
		"s3cret\n.": `the token has the control character '\n'`,
	} {
		t.Setenv("SINK_HTTP_TOKEN", token)
		_, err := sink(t, "pause", "-a", locked)
		expectText(t, fmt.Sprint(err), want)
	}

	// The status needs no token, so it is printed all the same.
	t.Setenv("SINK_HTTP_TOKEN", "s3cre")
	open := answering(t, "s3cre", `{"version": "1", "wrong_token": true, "mappings": [{"name": "orders"}]}`)
	out, err := sink(t, "status", "-a", open)
	testenv.Check(t, err)
	expectText(t, out, open+": the token is wrong", "orders")
}

func TestStatusTellsWhatTheStateDoesNot(t *testing.T) {
	address := answering(t, "", `{"version": "1", "mappings": [
		{"name": "all", "state": "running", "refusing": true, "refusing_tables": ["db.a"]}, {"name": "slow", "state": "running", "rate_limited": true}]}`)
	out, err := sink(t, "status", "-a", address)
	testenv.Check(t, err)
	expectText(t, strings.Join(strings.Fields(out), " "), "all running refusing", "slow running rate_limit", "the latest messages for db.a have all become dead letters")
}

func TestErrorPageOfAProxyIsNotPrinted(t *testing.T) {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusBadGateway)
		fmt.Fprint(w, "<html><body>Bad Gateway</body></html>")
	}))
	defer proxy.Close()

	_, err := sink(t, "status", "-a", proxy.URL)
	expectText(t, fmt.Sprint(err), proxy.URL+": the answer is 502 Bad Gateway; is sink running there?")
}
