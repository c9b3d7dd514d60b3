package config

import (
	"encoding/json"
	"reflect"
	"strings"
	"time"

	"chsink/source"
)

// node is a part of a JSON Schema.
type node struct {
	Dialect    string           `json:"$schema,omitempty"`
	Title      string           `json:"title,omitempty"`
	Type       []string         `json:"type,omitempty"`
	Enum       []string         `json:"enum,omitempty"`
	Pattern    string           `json:"pattern,omitempty"`
	AnyOf      []*node          `json:"anyOf,omitempty"`
	Items      *node            `json:"items,omitempty"`
	Properties map[string]*node `json:"properties,omitempty"`
	// Others is false, or a schema.
	Others json.RawMessage `json:"additionalProperties,omitempty"`
}

// JSONSchema describes the file's keys, with those of the drivers, and the kinds of their values.
// What depends on several keys is left to Load.
func JSONSchema(drivers []source.Driver) (string, error) {
	declared, err := newDrivers(drivers)
	if err != nil {
		return "", err
	}

	root := newDescriber(declared, "").describe(reflect.TypeFor[Config](), "")
	root.Dialect = "https://json-schema.org/draft/2020-12/schema"
	root.Title = "The configuration of sink"
	text, _ := json.Marshal(root) // it has only plain values
	return strings.NewReplacer(`"properties":{`, "\"properties\":{\n", `},"`, "},\n\"").Replace(string(text)) + "\n", nil
}

// describer makes the schemas of values.
type describer struct {
	drivers drivers
	choices map[string][]string
}

// newDescriber learns the words that each key takes on a source of one type, by completing a
// configuration that uses everything.
func newDescriber(d drivers, sourceType string) describer {
	p := newProblems(Document{}, d)
	p.complete(&Config{
		Sources:  map[string]*Source{"*": {Type: sourceType, Username: "*"}},
		Mappings: []*Mapping{{Envelope: DebeziumEnvelope, Framing: "*", Schema: Schema{OnConflict: "*"}}},
	})
	return describer{d, p.choices}
}

// describe returns the schema of the value at path.
func (d describer) describe(typ reflect.Type, path string) *node {
	const variable = `\$\{`
	text := func(pattern string, others ...string) *node {
		return &node{Type: append(others, "string"), Pattern: pattern}
	}
	switch kind := typ.Kind(); {
	case kind == reflect.Pointer:
		return d.describe(typ.Elem(), path)
	case d.choices[path] != nil:
		return &node{AnyOf: []*node{{Enum: d.choices[path]}, text(variable)}}
	case typ == reflect.TypeFor[time.Duration]():
		return text(`^([\d.]+(ns|us|µs|ms|s|m|h|d))+$|` + variable)
	case typ == reflect.TypeFor[Size]():
		return text(`^[\d.]+ *[a-zA-Z]{0,3}$|`+variable, "integer")
	case kind == reflect.Int:
		return text(`^[\d_]+$|`+variable, "integer")
	case kind == reflect.Bool:
		return text(variable, "boolean")
	case isScalar(typ):
		return text("", "number", "boolean")
	case kind == reflect.Slice:
		list := &node{Type: []string{"array"}, Items: d.describe(typ.Elem(), path+"[0]")}
		if typ.Elem().Kind() == reflect.String {
			list.Type = append(list.Type, "string")
		}
		return list
	case kind == reflect.Map:
		values, _ := json.Marshal(d.describe(typ.Elem(), path+".*"))
		return &node{Type: []string{"object"}, Others: values}
	}
	return d.describeStruct(typ, path)
}

func (d describer) describeStruct(typ reflect.Type, path string) *node {
	object := &node{Type: []string{"object"}, Properties: map[string]*node{}, Others: json.RawMessage("false")}
	for key, field := range fieldsOf(typ) {
		object.Properties[key] = d.describe(field.Type, joinPath(path, key))
	}

	for _, key := range d.drivers.keys[typ] {
		own := newDescriber(d.drivers, key.driver).describe(key.field.Type, joinPath(path, key.name))
		if other := object.Properties[key.name]; other != nil && !reflect.DeepEqual(own, other) {
			own = &node{AnyOf: []*node{other, own}}
		}
		object.Properties[key.name] = own
	}
	return object
}
