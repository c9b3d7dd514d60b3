package config

import (
	"fmt"
	"strings"
	"testing"
)

// pasted has a no-break space for each ~, and a zero-width space for each ^.
func pasted(text string) string {
	return strings.NewReplacer("~", "\u00a0", "^", "\u200b").Replace(text)
}

func TestAStrayIsNamedOnItsOwnLine(t *testing.T) {
	const noBreak, zeroWidth = "f:8: a no-break space (U+00A0) stands ", "f:8: a zero-width space (U+200B) stands "
	for rest, want := range map[string]string{
		"~~~~group: g\n    name: n":                noBreak + "in the indentation, in column 1; replace it with a plain space",
		"   ~group: g\n    name: n":                noBreak + "in the indentation, in column 4",
		"~\n\n\nlog: {level: info}":                noBreak + "in the indentation",
		"~# comment\nlog: {level: info}":           noBreak + "in the indentation",
		"    group:~hunter2\n\n    name: n":        noBreak + "after a colon, in column 11; replace it",
		"    batch:~\n      rows: 1":               noBreak + "after a colon",
		"    batch: ~{rows: 1}":                    noBreak + "after a colon",
		"    batch: {rows:~1}":                     noBreak + "after a colon",
		"  -~topic: b\n    table: b":               noBreak + "after a dash",
		"    group~: g":                            noBreak + "in a key, in column 10; delete it",
		"    gro^up: g":                            zeroWidth + "in a key",
		"^log: {level: info}":                      zeroWidth + "in the indentation, in column 1; delete it",
		"    delivery: exactly_once~":              noBreak + "at the edge of a value, in column 27; delete it, or put the value in quotes",
		"    paused: true~# why":                   noBreak + "at the edge of a value",
		"    batch: {rows: 1,~bytes: 1MiB}":        noBreak + "in a key",
		"    group: 'g'~\n    name: n":             noBreak + "at the edge of a value",
		"    filter: |~\n      id > 1":             noBreak + "at the edge of a value",
		"    filter: |\n      id > 1\n~~~~name: n": "f:10: a no-break space",
		"    group:\u3000g":                        "f:8: an unusual space (U+3000) stands after a colon",
		"\ufefflog: {level: info}":                 "f:8: a byte order mark (U+FEFF)",
		"    group: \xa0g":                         "f:8: this line is not UTF-8",
	} {
		for _, lineEnd := range []string{"\n", "\r\n"} {
			_, err := parse(strings.ReplaceAll(pasted(minimal+rest+"\n"), "\n", lineEnd), builtIn())
			if got := fmt.Sprint(err); !strings.HasPrefix(got, want) || strings.Contains(got, "\n") || strings.Contains(got, "hunter2") {
				t.Errorf("%s\n got %v\nwant only %s", rest, err, want)
			}
		}
	}
}

func TestInvisibleCharactersWithinQuotesAndCommentsAreTheUsersOwn(t *testing.T) {
	for _, rest := range []string{
		"# a~comment~",
		"    name: n # it's~",
		`    name: "~a\"~"`,
		"    name: '~it''s~'",
		"    name: \"a\n     ~b~\"",
		"    name: &n '~'",
		`    columns: [{"name":"~", value: 'a~b'}, {name: '~~'}]`,
		"    filter: |\n      ~id > 1~\n\n      && s != 'a:~'\n    name: n",
		"    routes:\n      - when: >- # why\n          id > 1~\n        table: t",
	} {
		if c := mustParse(t, "\ufeff"+pasted(minimal+rest+"\n"), builtIn()); len(c.Warnings) > 0 {
			t.Errorf("%s\n got %v", rest, c.Warnings)
		}
	}
}

// A group's name decides its offsets, so it must be neither refused nor trimmed.
func TestAFileThatLoadsWithAStrayGetsAWarning(t *testing.T) {
	c := mustParse(t, pasted(minimal+"    group: g~\n"), builtIn())
	if len(c.Warnings) != 1 || !strings.HasPrefix(c.Warnings[0], "f:8: a no-break space") || c.Mappings[0].Group != pasted("g~") {
		t.Errorf("got the group %q, and %q", c.Mappings[0].Group, c.Warnings)
	}

	_, err := parse(pasted(minimal+"    group: g~\n    paused: maybe\n"), builtIn())
	if got := fmt.Sprint(err); !strings.Contains(got, "f:8: a no-break space") || !strings.Contains(got, "f:9: mappings[0].paused") {
		t.Errorf("got %v", err)
	}
}

func TestOnlySoManyStraysAreListed(t *testing.T) {
	_, err := parse(pasted(strings.Repeat("~~a: b\n", mostStrays+5)), builtIn())
	if got := fmt.Sprint(err); strings.Count(got, "\n") != mostStrays || !strings.Contains(got, "f:21: such characters are on 5 more line(s)") {
		t.Errorf("got %v", err)
	}
}

func FuzzFindStrays(f *testing.F) {
	f.Add(pasted(minimal + "    a:~[b~, {'c~':^\"\\\"\"}] #~\n  -~&x |-\n     ~\n"))
	f.Fuzz(func(t *testing.T, text string) {
		lines := lineBreak.Split(strings.TrimPrefix(text, "\ufeff"), -1)
		for _, s := range findStrays([]byte(text)) {
			if char := []rune(lines[s.line-1])[s.column-1]; char != s.char || !isInvisible(char) {
				t.Errorf("%q has %U at %+v", text, char, s)
			}
		}
	})
}
