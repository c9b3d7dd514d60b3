package avro

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"strings"

	"chsink/internal/datum"
)

// parser turns the JSON of schemas into nodes. It checks only what reading a message depends on.
// Defaults and the spelling of names are no part of that, and registries hold many schemas that
// break the rules for them.
type parser struct {
	// names and aliases have the named types so far. A name hides an alias.
	names, aliases map[string]*node
	// definitions has the JSON of the named types of the present text.
	definitions map[string]object
}

// object is a JSON object: a type or a field.
type object map[string]any

// text is a property that is a string, or else empty.
func (o object) text(key string) string {
	value, _ := o[key].(string)
	return value
}

// number is a property that is a whole number from 0 to a billion.
func (o object) number(key string) (int, bool) {
	digits, _ := o[key].(json.Number)
	value, err := digits.Float64()
	if err != nil || value < 0 || value > 1e9 || value != float64(int(value)) {
		return 0, false
	}
	return int(value), true
}

// fullName is the name of a named type that lies within a namespace.
func (o object) fullName(within string) string {
	if own, isSet := o["namespace"].(string); isSet {
		within = own
	}
	return qualify(within, o.text("name"))
}

func qualify(namespace, name string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return strings.TrimPrefix(name, ".")
	}
	return namespace + "." + name
}

func namespaceOf(fullName string) string {
	return fullName[:max(strings.LastIndexByte(fullName, '.'), 0)]
}

var stringOrComment = regexp.MustCompile(`(?s)"(?:[^"\\]|\\.)*"|//[^\n]*|/\*.*?\*/`)

// readJSON passes over comments, as Avro's Java library does.
func readJSON(text string) (value any, err error) {
	text = stringOrComment.ReplaceAllStringFunc(text, func(found string) string {
		if found[0] == '"' {
			return found
		}
		return " "
	})

	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return nil, fmt.Errorf("the schema is no JSON: %w", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("the schema is no JSON: more follows its end")
	}
	return value, nil
}

// parse reads one text, which may use the names of those before it.
func (p *parser) parse(text string) (*node, error) {
	value, err := readJSON(text)
	if err != nil {
		return nil, err
	}

	p.definitions = map[string]object{}
	if err := p.declare(value, ""); err != nil {
		return nil, err
	}
	return p.build(value, "")
}

// declare makes an empty node for each named type, so that a name can be used before its definition.
func (p *parser) declare(value any, namespace string) error {
	inner, _ := value.([]any)
	if o, isObject := value.(map[string]any); isObject {
		inner = object(o).innerTypes()
		if kind, isNamed := namedKind(object(o).text("type")); isNamed {
			name := object(o).fullName(namespace)
			if err := p.declareNamed(name, kind, o); err != nil {
				return err
			}
			namespace = namespaceOf(name)
		}
	}

	for _, member := range inner {
		if err := p.declare(member, namespace); err != nil {
			return err
		}
	}
	return nil
}

func namedKind(typ string) (kind, bool) {
	switch typ {
	case "record", "error":
		return record, true
	case "enum":
		return enum, true
	case "fixed":
		return fixed, true
	}
	return null, false
}

// innerTypes lists the types that a type is made of.
func (o object) innerTypes() (types []any) {
	switch o.text("type") {
	case "array":
		return []any{o["items"]}
	case "map":
		return []any{o["values"]}
	case "record", "error":
		fields, _ := o["fields"].([]any)
		for _, value := range fields {
			field, _ := value.(map[string]any)
			types = append(types, field["type"])
		}
	default:
		types, _ = o["type"].([]any)
	}
	return types
}

func (p *parser) declareNamed(name string, k kind, o object) error {
	if o.text("name") == "" {
		return fmt.Errorf("a type of the kind %s has no name", o.text("type"))
	}
	if earlier, isDefined := p.definitions[name]; isDefined {
		if !reflect.DeepEqual(earlier, o) {
			return fmt.Errorf("the type %s is defined twice", name)
		}
		return nil
	}

	p.definitions[name] = o
	p.names[name] = &node{kind: k}
	aliases, _ := o["aliases"].([]any)
	for _, alias := range aliases {
		p.aliases[qualify(namespaceOf(name), fmt.Sprint(alias))] = p.names[name]
	}
	return nil
}

// build makes the node of a type that lies within a namespace.
func (p *parser) build(value any, namespace string) (*node, error) {
	switch v := value.(type) {
	case nil:
		return p.find("null", nil, namespace)
	case string:
		return p.find(v, nil, namespace)
	case []any:
		return p.buildUnion(v, namespace)
	case map[string]any:
		return p.buildObject(v, namespace)
	}
	return nil, fmt.Errorf("%v is no type", value)
}

// find returns a primitive type with these properties, or a named one.
func (p *parser) find(name string, properties object, namespace string) (*node, error) {
	if n := primitive(name); n != nil {
		n.name = name
		n.logical = logicalOf(properties)
		if n.kind == text && properties.text("logicalType") == "big-decimal" {
			n.kind = bigDecimal
		}
		return n, nil
	}

	for _, n := range []*node{p.names[qualify(namespace, name)], p.aliases[qualify(namespace, name)], p.names[name]} {
		if n != nil {
			return n, nil
		}
	}
	return nil, fmt.Errorf("there is no type %q", name)
}

// primitive returns nil for any other name.
func primitive(name string) *node {
	switch name {
	case "null":
		return &node{kind: null, plain: "String"}
	case "boolean":
		return &node{kind: boolean, plain: "Bool"}
	case "int":
		return &node{kind: integer, plain: "Int32", width: 4}
	case "long":
		return &node{kind: integer, plain: "Int64", width: 8}
	case "float":
		return &node{kind: float, plain: "Float32"}
	case "double":
		return &node{kind: double, plain: "Float64"}
	case "string", "bytes":
		return &node{kind: text, plain: "String", isBinary: name == "bytes"}
	}
	return nil
}

func (p *parser) buildUnion(members []any, namespace string) (*node, error) {
	n := &node{kind: union}
	for _, value := range members {
		member, err := p.build(value, namespace)
		if err != nil {
			return nil, err
		}
		if member.kind == union {
			return nil, errors.New("a union is a member of a union")
		}
		n.inner = append(n.inner, member)
	}
	return n, nil
}

func (p *parser) buildObject(o object, namespace string) (*node, error) {
	if members, isUnion := o["type"].([]any); isUnion {
		return p.buildUnion(members, namespace)
	}

	typ := o.text("type")
	switch typ {
	case "array":
		return p.buildContainer(array, o, "items", namespace)
	case "map":
		return p.buildContainer(dictionary, o, "values", namespace)
	}
	if _, isNamed := namedKind(typ); !isNamed {
		return p.find(typ, o, namespace)
	}

	name := o.fullName(namespace)
	n := p.names[name]
	switch n.kind {
	case record:
		return n, p.fillRecord(n, name, o)
	case enum:
		return n, n.fillEnum(name, o)
	default:
		return n, n.fillFixed(name, o)
	}
}

func (p *parser) buildContainer(k kind, o object, key, namespace string) (*node, error) {
	value, isSet := o[key]
	if !isSet {
		return nil, fmt.Errorf("the %s has no %s", o.text("type"), key)
	}
	item, err := p.build(value, namespace)
	return &node{kind: k, inner: []*node{item}}, err
}

func (p *parser) fillRecord(n *node, name string, o object) error {
	fields, isList := o["fields"].([]any)
	if !isList {
		return fmt.Errorf("the record %s has no list of fields", name)
	}

	*n = node{kind: record, name: name, plain: "String", logical: logicalOf(o)}
	taken := map[string]bool{}
	for _, value := range fields {
		field, _ := value.(map[string]any)
		fieldName := object(field).text("name")
		typ, hasType := field["type"]
		if fieldName == "" || !hasType {
			return fmt.Errorf("each field of %s needs a name and a type", name)
		}
		if taken[fieldName] {
			return fmt.Errorf("two fields are named %s in %s", fieldName, name)
		}
		taken[fieldName] = true

		inner, err := p.build(typ, namespaceOf(name))
		if err != nil {
			return fmt.Errorf("field %s: %w", fieldName, err)
		}
		n.names.List = append(n.names.List, fieldName)
		n.inner = append(n.inner, inner)
		n.defaults = append(n.defaults, encodeDefault(inner, field))
	}

	if name == "io.debezium.data.VariableScaleDecimal" {
		n.logical.Meaning = datum.ScaledDecimal
	}
	isScaleAndValue := len(n.inner) == 2 && n.inner[0].kind == integer && n.inner[1].kind == text
	if !isScaleAndValue && !n.logical.IsOfRecord() {
		n.logical = datum.Logical{}
	}
	return nil
}

func (n *node) fillEnum(name string, o object) error {
	symbols, isValid := o["symbols"].([]any)
	*n = node{kind: enum, name: name, plain: "LowCardinality(String)", logical: logicalOf(o)}
	for _, value := range symbols {
		symbol, isText := value.(string)
		isValid = isValid && isText
		n.symbols = append(n.symbols, []byte(symbol))
	}
	if !isValid {
		return fmt.Errorf("the enum %s needs a list of symbols", name)
	}
	return nil
}

func (n *node) fillFixed(name string, o object) error {
	size, isValid := o.number("size")
	if !isValid {
		return fmt.Errorf("the fixed type %s needs a size", name)
	}
	*n = node{kind: fixed, name: name, isBinary: true, plain: fmt.Sprintf("FixedString(%d)", max(size, 1)), size: size, logical: logicalOf(o)}
	return nil
}
