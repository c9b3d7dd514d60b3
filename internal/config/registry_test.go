package config

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"chsink/internal/registry"
)

func withRegistry(keys string) string {
	return "clickhouse: {addresses: [a:1]}\nmappings: [{topic: a, table: a}]\nsources: {main: {brokers: [a:1], schema_registry: {" + keys + "}}}\n"
}

func TestTheRegistrysKeys(t *testing.T) {
	check := func(keys string, want registry.Options) {
		t.Helper()
		if got := mustLoad(t, withRegistry(keys)).Sources["main"].Registry; !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v", keys, got)
		}
	}
	file := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(file, []byte("abc\n"), 0o600); err != nil {
		t.Fatal(err)
	}

	check("url: http://r", registry.Options{URLs: []string{"http://r"}})
	check("url: http://r/apis/registry/v3, use_id: global_id, token_file: "+file,
		registry.Options{URLs: []string{"http://r/apis/registry/v3"}, UseID: registry.UseGlobalID, Token: "abc", TokenFile: file})
	check("url: http://r, username: id, password: s, token_url: http://t, scopes: [a, b], logical_cluster: lsrc-1, identity_pool: pool-1",
		registry.Options{
			URLs: []string{"http://r"}, Username: "id", Password: "s", TokenURL: "http://t", Scopes: []string{"a", "b"}, LogicalCluster: "lsrc-1", IdentityPool: "pool-1",
		})
}

func TestMistakesInTheRegistrysKeys(t *testing.T) {
	const client = "url: http://r, username: id, password: hunter2, "
	for keys, want := range map[string]string{
		"url: [http://r, http://s/contexts/.a]":          "all with the same API and context",
		"url: [http://r, http://s/apis/registry/v2]":     "all with the same API and context",
		"url: http://r, use_id: global_id":               "use_id: applies only to Apicurio",
		"url: http://r/apis/registry/v2, use_id: hash":   "use global_id or content_id",
		"url: http://r, token: hunter2, username: u":     "keep one way to log in",
		"url: http://r, token: hunter2, token_file: f":   "token is set too",
		"url: http://r, scopes: [a]":                     "scopes: applies only with token_url",
		"url: http://r, identity_pool: p":                "identity_pool: applies only with token, token_file or token_url",
		"url: http://r, token_url: http://t":             "needs the client's id and secret",
		client + "token_url: 'http://u:hunter2@t'":       "token_url: must be a URL without credentials",
		client + "token_url: http://t, token_ca_file: f": "token_ca_file: ca_file: open",
	} {
		if _, err := load(t, withRegistry(keys)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%s\n got %v\nwant %s", keys, err, want)
		}
	}
}
