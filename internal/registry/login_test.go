package registry

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// anyID has a schema for each id, if a request has the credentials. If not, it repeats them.
func anyID(w http.ResponseWriter, r *http.Request, authorization string, refusal int) {
	if got := r.Header.Get("Authorization"); got != authorization {
		http.Error(w, "refused: "+got, refusal)
		return
	}
	fmt.Fprint(w, `{"schema":"found"}`)
}

func expectNoSecret(t *testing.T, text string) {
	t.Helper()
	if strings.Contains(text, "hunter") || strings.Contains(text, "c2luazpodW50ZXIy") {
		t.Errorf("a secret shows in %s", text)
	}
}

func TestATokenFollowsItsFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file, valid := filepath.Join(t.TempDir(), "token"), "hunter1"
		m := newMapping(t, Options{Token: "hunter1", TokenFile: file}, func(w http.ResponseWriter, r *http.Request) {
			anyID(w, r, "Bearer "+valid, http.StatusUnauthorized)
		})
		m.expect(framed("t", 1), "found")

		valid = "hunter2"
		expectNoSecret(t, m.expect(framed("t", 2), "outage", "check schema_registry's token"))

		if err := os.WriteFile(file, []byte("hunter2\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Second)
		m.expect(framed("t", 2), "found")
	})
}

func TestAPageThatRepeatsTheCredentialsShowsNone(t *testing.T) {
	for _, options := range []Options{{Token: "hunter2"}, {Username: "sink", Password: "hunter2"}} {
		for _, status := range []int{http.StatusForbidden, http.StatusBadGateway} {
			m := newMapping(t, options, func(w http.ResponseWriter, r *http.Request) { anyID(w, r, "other", status) })
			expectNoSecret(t, m.expect(framed("t", 1), "outage", "[hidden]"))
		}
	}
}

func TestOAuthTokensAreKeptAndRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		secret, granted, valid := "hunter0", 0, ""
		grant := func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			id, given, _ := r.BasicAuth()
			if id != "sink" || given != secret || r.FormValue("scope") != "a b" || r.FormValue("grant_type") != "client_credentials" {
				w.WriteHeader(http.StatusUnauthorized)
				fmt.Fprintf(w, `{"error":"invalid_client","error_description":%q}`, given)
				return
			}
			granted++
			valid = fmt.Sprint("hunter", granted)
			fmt.Fprintf(w, `{"access_token":%q,"expires_in":300}`, valid)
		}

		file := filepath.Join(t.TempDir(), "secret")
		options := Options{
			Username: "sink", Password: "hunter0", PasswordFile: file, TokenURL: "http://two/token", Scopes: []string{"a", "b"},
			LogicalCluster: "lsrc-1", IdentityPool: "pool-1",
		}
		m := newMapping(t, options, byHost(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Target-Sr-Cluster") != "lsrc-1" || r.Header.Get("Confluent-Identity-Pool-Id") != "pool-1" {
				t.Errorf("the headers are %v", r.Header)
			}
			anyID(w, r, "Bearer "+valid, http.StatusUnauthorized)
		}, grant))
		expect := func(id uint32, tokens int) {
			t.Helper()
			m.expect(framed("t", id), "found")
			if granted != tokens {
				t.Errorf("%d tokens were granted; want %d", granted, tokens)
			}
		}

		expect(1, 1)
		expect(2, 1)
		time.Sleep(295 * time.Second)
		expect(3, 2)
		valid = "revoked"
		expect(4, 3)

		secret, valid = "hunter9", "revoked"
		expectNoSecret(t, m.expect(framed("t", 5), "outage", "the token endpoint answers 401 Unauthorized invalid_client"))
		if err := os.WriteFile(file, []byte(secret), 0o600); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Second)
		expect(5, 4)
	})
}
