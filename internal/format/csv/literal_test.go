package csv

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"chsink/internal/datum"
)

// Any text must give valid JSON or be refused, and any string that is escaped as the server does must come back.
func FuzzLiteral(f *testing.F) {
	for _, seed := range []string{`['a\'b',NULL]`, `{'k':(1,-2.5e3,true),2:[]}`, `[nan, 'x' ]`, `['a`, `{a:1}`, `[1,]`, strings.Repeat("[", 200)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var p literalParser
		var tree datum.Tree
		if p.append(&tree, []byte(text)) && !json.Valid(tree.AppendJSON(nil, 0)) {
			t.Fatalf("%q gives %s", text, tree.AppendJSON(nil, 0))
		}

		tree.Rewind(datum.Mark{})
		quoted := "['" + strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\n", `\n`).Replace(text) + "']"
		if !p.append(&tree, []byte(quoted)) || utf8.ValidString(text) && string(tree.Bytes(1)) != text {
			t.Fatalf("%s does not give %q", quoted, text)
		}
	})
}
