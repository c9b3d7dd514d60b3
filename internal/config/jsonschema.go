package config

import (
	"encoding/json"
	"reflect"
	"strings"
	"time"

	"chsink/internal/cluster"
	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/transcode"
	"chsink/source"
)

// node is a part of a JSON Schema.
type node struct {
	Dialect       string           `json:"$schema,omitempty"`
	Title         string           `json:"title,omitempty"`
	Description   string           `json:"description,omitempty"`
	Type          []string         `json:"type,omitempty"`
	Enum          []string         `json:"enum,omitempty"`
	Pattern       string           `json:"pattern,omitempty"`
	Required      []string         `json:"required,omitempty"`
	MinItems      int              `json:"minItems,omitempty"`
	MinProperties int              `json:"minProperties,omitempty"`
	AnyOf         []*node          `json:"anyOf,omitempty"`
	AllOf         []*node          `json:"allOf,omitempty"`
	If            *node            `json:"if,omitempty"`
	Then          *node            `json:"then,omitempty"`
	Items         *node            `json:"items,omitempty"`
	Properties    map[string]*node `json:"properties,omitempty"`
	// Others is false, or a schema.
	Others json.RawMessage `json:"additionalProperties,omitempty"`
}

// JSONSchema describes the file's keys, with those of the drivers: what each means, the kind of its
// value, and which are required. It refuses nothing that Load takes, and leaves the finer checks to Load.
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
	case path == "sources.*.sasl.mechanism": // which may be in capitals, as Java's clients have it
		return &node{AnyOf: []*node{{Enum: d.choices[path]}, text(`[A-Z]|^$|` + variable)}}
	case d.choices[path] != nil: // the empty text stands for the default
		return &node{AnyOf: []*node{{Enum: d.choices[path]}, text(`^$|` + variable)}}
	case typ == reflect.TypeFor[column.FarTimes]():
		return text("", "null")
	case typ == reflect.TypeFor[time.Duration]():
		return text(`^\+?([\d.]+(ns|us|µs|μs|ms|s|m|h|d))+$|` + variable)
	case typ == reflect.TypeFor[Size]():
		return text(`^[\d.]+\s*[a-zA-Z]{0,3}\s*$|`+variable, "number")
	case kind == reflect.Int:
		return text(`^\+?[\d_]+$|`+variable, "integer")
	case kind == reflect.Bool:
		return text(`^([Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee])$|`+variable, "boolean")
	case isScalar(typ):
		return text("", "number", "boolean")
	case kind == reflect.Slice:
		list := &node{Type: []string{"array"}, Items: d.describe(typ.Elem(), path+"[0]")}
		if typ.Elem().Kind() == reflect.String {
			list.Type = append(list.Type, list.Items.Type...)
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
		object.Properties[key].Description = field.Tag.Get("help")
	}

	for _, key := range d.drivers.keys[typ] {
		own := newDescriber(d.drivers, key.driver).describe(key.field.Type, joinPath(path, key.name))
		if help := key.field.Tag.Get("help"); help != "" {
			own.Description = "For " + key.driver + ": " + help
		}
		if other := object.Properties[key.name]; other != nil {
			own = eitherOf(*other, *own)
		}
		object.Properties[key.name] = own
	}

	addRequired(object, typ)
	return object
}

// eitherOf is the schema of a key that two drivers declare.
func eitherOf(first, second node) *node {
	description := strings.TrimSpace(first.Description + " " + second.Description)
	first.Description, second.Description = "", ""

	either := &first
	if !reflect.DeepEqual(first, second) {
		either = &node{AnyOf: []*node{&first, &second}}
	}
	either.Description = description
	return either
}

// addRequired says which keys the struct typ must have in the file. A SINK_ variable can supply
// any key outside lists, so brokers and the whole of clickhouse are not among them.
func addRequired(object *node, typ reflect.Type) {
	switch typ {
	case reflect.TypeFor[Config]():
		object.Required = []string{"sources", "mappings"}
		object.Properties["sources"].MinProperties = 1
		object.Properties["mappings"].MinItems = 1
	case reflect.TypeFor[Mapping]():
		object.AllOf = []*node{
			requireAny("topic", "topics", "topic_pattern"),
			requireAny("table", "table_from_topic"),
			{If: hasSignals(), Then: &node{Required: []string{"signal"}}},
		}
	case reflect.TypeFor[Route]():
		object.Required = []string{"when", "table"}
	case reflect.TypeFor[decode.Rule]():
		object.Required = []string{"name"}
	case reflect.TypeFor[cluster.Setting]():
		object.Required = []string{"name", "value"}
	}
}

// requireAny allows several of the keys, as all but one may be empty.
func requireAny(keys ...string) *node {
	alternatives := &node{}
	for _, key := range keys {
		alternatives.AnyOf = append(alternatives.AnyOf, &node{Required: []string{key}})
	}
	return alternatives
}

// hasSignals matches a mapping whose format is one of OpenTelemetry's.
func hasSignals() *node {
	formats := &node{}
	for _, format := range transcode.Formats() {
		if format.Signals {
			formats.Enum = append(formats.Enum, format.Name)
		}
	}
	return &node{Required: []string{"format"}, Properties: map[string]*node{"format": formats}}
}
