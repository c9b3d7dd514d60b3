package transcode

import (
	"strings"
	"testing"

	"chsink/internal/decode"
)

func TestAPathOfExcludeThatMatchesNothingIsTold(t *testing.T) {
	expect := func(s shape, paths string, want string, messages ...string) {
		t.Helper()
		for text := range strings.FieldsSeq(paths) {
			s.Exclude = append(s.Exclude, path(text))
		}
		watch, decoder := decode.NewExcludeWatch(s.Unnest, s.Exclude), s.decoder(t)
		decoder.WatchExclude(watch)
		decoder.DecodeAtOnce(s.messages(messages...))

		got := strings.Join(watch.Warnings(), "\n")
		if got = strings.ReplaceAll(got, " matches no field of the sampled messages", ""); got != want {
			t.Errorf("%s\n got %s\nwant %s", paths, got, want)
		}
	}

	plain := shape{columns: "id UInt8"}
	const user = `{"id":1,"user":{"email":"a"}}`
	expect(plain, "user.emial", `exclude: "user.emial"; did you mean "user.email"?`, user)
	expect(plain, "email", `exclude: "email"; did you mean "user.email"?`, user)
	expect(plain, "user.email password", `exclude: "password"; check the path, unless the field is rare`, user)
	expect(plain, "user.emial", `exclude: "user.emial"; did you mean "user.email"?`, `{"id":1,"user":"[{\"email\":1}]"}`)
	expect(plain, "user USER.email a.b", "", `{"id":1,"a.b":null}`, user)
	expect(plain, "user.emial", "", "not JSON")

	items := shape{Options: Options{Unnest: path("items")}, columns: "id UInt8"}
	expect(items, "card pni", `exclude: "pni"; did you mean "items.pin"?`, `{"items":[{"id":1,"card":2,"pin":3}]}`)

	spans := `{"resourceSpans":[{` + resourceOf("a", "token", text("x")) + `,"scopeSpans":[{"spans":[{"attributes":` + attributes("user.email", text("a")) + "}]}]}]}"
	expect(signal("traces", "SpanName String", Options{}), "ResourceAttributes.token SpanAttributes.user.emial",
		`exclude: "SpanAttributes.user.emial"; did you mean "SpanAttributes.user.email"?`, spans)
}
