package config

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// addKeys adds the schema of each key within a value, under its full path as the reference writes that.
func (n *node) addKeys(keys map[string]*node, path string) {
	for name, inner := range n.Properties {
		keys[joinPath(path, name)] = inner
		inner.addKeys(keys, joinPath(path, name))
	}
	for _, alternative := range n.AnyOf {
		alternative.addKeys(keys, path)
	}
	if n.Items != nil {
		n.Items.addKeys(keys, path+"[]")
	}
	var named node
	if json.Unmarshal(n.Others, &named) == nil {
		named.addKeys(keys, path+".NAME")
	}
}

func keysOfSchema(t *testing.T) map[string]*node {
	t.Helper()
	text, err := JSONSchema(builtIn())
	var root node
	if err == nil {
		err = json.Unmarshal([]byte(text), &root)
	}
	if err != nil {
		t.Fatal(err)
	}

	keys := map[string]*node{}
	root.addKeys(keys, "")
	return keys
}

// referenceRow is what the reference says of one key.
type referenceRow struct{ byDefault, meaning string }

// keysOfReference reads the page's tables of keys. Each follows a line that starts with
// "These keys stand", and that names their sections or else means the top level.
func keysOfReference(t *testing.T) map[string]referenceRow {
	t.Helper()
	quoted, row := regexp.MustCompile("`([^`]+)`"), regexp.MustCompile("^\\| `([^`]+)` \\|(.*?)\\|(.*)\\|$")
	keys := map[string]referenceRow{}
	var sections []string
	for line := range strings.SplitSeq(read(t, "../../"+reference), "\n") {
		if strings.HasPrefix(line, "These keys stand") {
			sections = nil
			for _, match := range quoted.FindAllStringSubmatch(line, -1) {
				sections = append(sections, match[1])
			}
			if len(sections) == 0 {
				sections = []string{""}
			}
		}

		cells := row.FindStringSubmatch(line)
		if cells == nil {
			continue
		}
		for _, section := range sections {
			keys[joinPath(section, cells[1])] = referenceRow{strings.TrimSpace(cells[2]), strings.TrimSpace(cells[3])}
		}
	}
	return keys
}

func TestEveryKeyHasADescriptionInTheJSONSchema(t *testing.T) {
	for path, schema := range keysOfSchema(t) {
		if schema.Description == "" {
			t.Errorf("%s needs a help tag", path)
		}
	}
}

func TestTheReferenceHasTheKeysOfTheJSONSchema(t *testing.T) {
	schemas, rows := keysOfSchema(t), keysOfReference(t)
	for _, path := range slices.Sorted(maps.Keys(rows)) {
		if schemas[path] == nil {
			t.Errorf("%s has %s, which is no key", reference, path)
		}
	}

	statedDefault := regexp.MustCompile(`Default: (\S+)\.$`)
	for _, path := range slices.Sorted(maps.Keys(schemas)) {
		schema, row := schemas[path], rows[path]
		if row.byDefault == "" || row.meaning == "" {
			t.Errorf("%s lacks %s, with its default and meaning", reference, path)
			continue
		}
		if stated := statedDefault.FindStringSubmatch(schema.Description); stated != nil && row.byDefault != "`"+stated[1]+"`" {
			t.Errorf("the default of %s is %s in %s, and %s in its help tag", path, row.byDefault, reference, stated[1])
		}

		for _, alternative := range schema.AnyOf {
			for _, word := range alternative.Enum {
				if !strings.Contains(row.byDefault+row.meaning, "`"+word+"`") {
					t.Errorf("%s does not say that %s can be %s", reference, path, word)
				}
			}
		}
	}
}
