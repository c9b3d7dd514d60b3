package registry

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
)

// apicurioDouble has other texts for the global id 1 and the content id 1. The first has references.
func apicurioDouble(w http.ResponseWriter, r *http.Request) {
	api, path, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/apis/registry/"), "/")
	content := map[string]string{"v3": "/content"}[api]

	answer, known := map[string]string{
		"ids/globalIds/1":                                    "global",
		"ids/globalIds/1/references":                         `[{"name":"a","groupId":null,"artifactId":"a b","version":"1"}]`,
		"groups/default/artifacts/a b/versions/1" + content:  "A",
		"groups/default/artifacts/a b/versions/1/references": `[{"name":"b","groupId":"g","artifactId":"b","version":"2.0"}]`,
		"groups/g/artifacts/b/versions/2.0" + content:        "B",
		"groups/g/artifacts/b/versions/2.0/references":       "[]",
		"ids/contentIds/1":                                   "content",
		"ids/contentIds/1/references":                        "[]",
	}[path]
	switch {
	case api != "v2" && api != "v3":
		http.Error(w, `{"error_code":404,"name":"NotFoundException"}`, http.StatusNotFound)
	case !known:
		http.Error(w, `{"status":404,"name":"ContentNotFoundException"}`, http.StatusNotFound)
	default:
		fmt.Fprint(w, answer)
	}
}

func TestWhichOfApicuriosIDsAMessageHas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const global, content = "global[{b B} {a A}]", "content[]"
		for _, c := range []struct{ api, useID, want, warning string }{
			{"v2", "", global, "set schema_registry.use_id"}, {"v3", "", content, "set schema_registry.use_id"},
			{"v2", UseContentID, content, ""}, {"v3", UseGlobalID, global, ""},
		} {
			m := newMapping(t, Options{URLs: []string{"http://one/apis/registry/" + c.api}, UseID: c.useID}, apicurioDouble)
			m.expect(framed("t", 1), c.want)
			m.expectWarning(c.warning)
			m.expect(framed("t", 2), "refused", "does not know")
			if _, err := m.cache.client.CheckNodes(t.Context()); err != nil {
				t.Error(err)
			}
		}

		compatible := newMapping(t, Options{URLs: []string{"http://one/apis/ccompat/v7"}}, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/apis/ccompat/v7/schemas/ids/1" {
				fmt.Fprint(w, `{"schema":"content"}`)
			} else {
				apicurioDouble(w, r)
			}
		})
		compatible.expect(framed("t", 1), content)
		compatible.expectWarning("could also be the global id 1")

		newMapping(t, Options{URLs: []string{"http://one/apis/registry/v9"}}, apicurioDouble).expect(framed("t", 1), "outage", "status 404")
	})
}
