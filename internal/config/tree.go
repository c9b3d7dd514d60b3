package config

import (
	"encoding"
	"fmt"
	"iter"
	"os"
	"reflect"
	"slices"
	"strings"

	"chsink/internal/column"

	"go.yaml.in/yaml/v3"
)

// maxNodes bounds a file whose aliases multiply.
const maxNodes = 1_000_000

// tree reads YAML into structs. It checks the keys itself, which viper cannot: that has no
// line numbers, lower-cases keys and overlooks those without a value.
type tree struct{ *problems }

// clean returns the node with aliases and variables resolved, every scalar as
// text, and without what is wrong. It returns nil if nothing is left.
func (t tree) clean(n *yaml.Node, typ reflect.Type, path string) *yaml.Node {
	t.nodes++
	if t.nodes > maxNodes {
		t.add("", "the file has more than %d values", maxNodes)
		return nil
	}
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if typ.Kind() == reflect.Pointer {
		typ = typ.Elem()
	}
	if n.Kind == yaml.ScalarNode {
		t.checkPasted(n, path)
	}

	switch {
	case n.Tag == "!!null" && n.Value != "" && typ == reflect.TypeFor[column.FarTimes]():
		return t.scalar(string(column.NullTime), typ, path) // here null is a word like any other
	case n.Tag == "!!null":
		t.add(path, "has no value; give it one or remove it")
	case isScalar(typ) && n.Kind == yaml.ScalarNode:
		return t.scalar(n.Value, typ, path)
	case isScalar(typ):
		t.add(path, "must be a single value; put it in quotes if it has brackets, braces or a colon")
	case typ.Kind() == reflect.Slice:
		return t.list(n, typ, path)
	case n.Kind == yaml.MappingNode:
		return t.mapping(n, typ, path)
	case typ.Kind() == reflect.Map:
		t.add(path, "must hold named entries, like %s", t.drivers.exampleSource())
	default:
		t.add(path, "%s", t.drivers.adviseOnSection(typ))
	}
	return nil
}

func isScalar(typ reflect.Type) bool {
	kind := typ.Kind()
	return kind != reflect.Struct && kind != reflect.Map && kind != reflect.Slice ||
		reflect.PointerTo(typ).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// fieldsOf yields the keys of a struct with their fields. A field without a tag is no key.
func fieldsOf(typ reflect.Type) iter.Seq2[string, reflect.StructField] {
	return func(yield func(string, reflect.StructField) bool) {
		for field := range typ.Fields() {
			key := field.Tag.Get("mapstructure")
			if key != "" && key != "-" && field.IsExported() && !yield(key, field) {
				return
			}
		}
	}
}

func keysOf(typ reflect.Type) (keys []string) {
	for key := range fieldsOf(typ) {
		keys = append(keys, key)
	}
	return keys
}

func textNode(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Style: yaml.DoubleQuotedStyle, Value: text}
}

func (t tree) scalar(text string, typ reflect.Type, path string) *yaml.Node {
	text, unset := expand(text, os.LookupEnv)
	if len(unset) > 0 {
		t.refuseUnset(path, unset)
		return nil
	}
	if !t.converts(text, typ, path) {
		return nil
	}
	return textNode(text)
}

func (t tree) refuseUnset(path string, variables []string) {
	var mistakes []string
	for _, name := range variables {
		mistakes = append(mistakes, fmt.Sprintf("the variable %s is not set; export it, or write ${%[1]s:-a default}", name))
		t.standIns[name+"="+anyText] = true
	}
	t.add(path, "%s", strings.Join(mistakes, "; "))
}

func (t tree) list(n *yaml.Node, typ reflect.Type, path string) *yaml.Node {
	if n.Kind == yaml.ScalarNode && isScalar(typ.Elem()) {
		return t.scalar(n.Value, typ, path) // split when it is decoded
	}
	if n.Kind != yaml.SequenceNode {
		t.add(path, `must be a list; start each entry with "- "`)
		return nil
	}
	out := &yaml.Node{Kind: yaml.SequenceNode}
	for i, item := range n.Content {
		itemPath := fmt.Sprintf("%s[%d]", path, i)
		t.lines[itemPath] = item.Line
		cleaned := t.clean(item, typ.Elem(), itemPath)
		// A stand-in keeps the later entries at their index.
		switch kind := typ.Elem().Kind(); {
		case cleaned != nil:
		case kind == reflect.Int:
			cleaned = textNode("0")
		case kind == reflect.Slice:
			cleaned = &yaml.Node{Kind: yaml.SequenceNode}
		case kind != reflect.Pointer && isScalar(typ.Elem()):
			cleaned = textNode("")
		default:
			cleaned = &yaml.Node{Kind: yaml.MappingNode}
		}
		out.Content = append(out.Content, cleaned)
	}
	return out
}

func (t tree) mapping(n *yaml.Node, typ reflect.Type, path string) *yaml.Node {
	out := &yaml.Node{Kind: yaml.MappingNode}
	for _, e := range entries(n, 0) {
		key := e.key.Value
		if typ.Kind() == reflect.Map {
			key = strings.ToLower(key)
		}
		keyPath := joinPath(path, key)
		if first := t.lines[keyPath]; first > 0 {
			if !e.merged {
				t.lines[keyPath] = e.key.Line
				t.add(keyPath, "is already set on line %d; remove one", first)
			}
			continue
		}
		t.lines[keyPath] = e.key.Line

		if len(t.drivers.declarers(typ, key)) > 0 {
			t.setAside[keyPath] = e.value
		} else if valueType := t.typeOf(typ, key, keyPath); valueType != nil {
			if cleaned := t.clean(e.value, valueType, keyPath); cleaned != nil {
				out.Content = append(out.Content, textNode(key), cleaned)
			}
		}
	}
	return out
}

func (t tree) typeOf(typ reflect.Type, key, path string) reflect.Type {
	if typ.Kind() == reflect.Map {
		if key == "" || strings.Trim(key, "abcdefghijklmnopqrstuvwxyz0123456789_-") != "" {
			t.add(path, "a name may have only letters, digits, - and _")
			return nil
		}
		return typ.Elem()
	}
	for name, field := range fieldsOf(typ) {
		if name == key {
			return field.Type
		}
	}

	// In {password:secret} the whole text is the key, and must not be shown.
	if name, _, ok := strings.Cut(key, ":"); ok {
		short := strings.TrimSuffix(path, key) + name
		t.lines[short] = t.lines[path]
		t.add(short, "needs a space after its colon")
		return nil
	}
	t.add(path, "unknown key; %s", t.drivers.adviseOnKey(typ, key))
	return nil
}

type entry struct {
	key, value *yaml.Node
	merged     bool
}

// entries lists a mapping's own entries, and then those that << merges into it.
func entries(n *yaml.Node, depth int) []entry {
	var own, merged []entry
	switch {
	case depth > 8: // a mapping can merge itself
	case n.Kind == yaml.AliasNode:
		return entries(n.Alias, depth+1)
	case n.Kind == yaml.SequenceNode:
		for _, item := range n.Content {
			merged = append(merged, entries(item, depth+1)...)
		}
	default:
		for pair := range slices.Chunk(n.Content, 2) {
			if pair[0].Tag == "!!merge" {
				merged = append(merged, entries(pair[1], depth+1)...)
			} else {
				own = append(own, entry{pair[0], pair[1], depth > 0})
			}
		}
	}
	return append(own, merged...)
}
