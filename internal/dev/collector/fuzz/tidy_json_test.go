package fuzz_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

type jsonMember struct {
	key   string
	value json.RawMessage
}

// splitMembers takes a valid object, and keeps its members in order, also those with equal keys.
func splitMembers(object []byte) []jsonMember {
	decoder := json.NewDecoder(bytes.NewReader(object))
	_, _ = decoder.Token() // nothing here can fail on a valid object

	var members []jsonMember
	for decoder.More() {
		key, _ := decoder.Token()
		member := jsonMember{key: key.(string)}
		_ = decoder.Decode(&member.value)
		members = append(members, member)
	}
	return members
}

func joinMembers(members []jsonMember) []byte {
	var texts [][]byte
	for _, m := range members {
		key, _ := json.Marshal(m.key) // any string can be
		texts = append(texts, slices.Concat(key, []byte(": "), m.value))
	}
	return slices.Concat([]byte("{"), bytes.Join(texts, []byte(",\n")), []byte("}"))
}

// splitElements takes a valid array.
func splitElements(array []byte) []json.RawMessage {
	var elements []json.RawMessage
	_ = json.Unmarshal(array, &elements) // it is valid
	return elements
}

func joinElements(elements []json.RawMessage) []byte {
	array := []byte("[")
	for i, element := range elements {
		if i > 0 {
			array = append(array, ", "...)
		}
		array = append(array, element...)
	}
	return append(array, ']')
}

// jsonMessage makes one object of a message. As in its other JSON, sink takes any number of
// objects, also in an array. pdata reads one, and ignores what follows.
func (t *tidier) jsonMessage(root protoreflect.MessageDescriptor, message []byte) []byte {
	var objects []json.RawMessage
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(message, []byte("\ufeff"))))
	for {
		var value json.RawMessage
		err := decoder.Decode(&value)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			t.isInvalid = true // pdata takes numbers like 01, and control characters behind an escape
			return message
		}

		if value[0] == '[' {
			objects = append(objects, splitElements(value)...)
		} else {
			objects = append(objects, value)
		}
	}

	var members []jsonMember
	for _, object := range objects {
		if object[0] != '{' {
			t.isInvalid = true // pdata takes null for an object
			return message
		}
		members = append(members, splitMembers(object)...)
	}
	return t.object(root, members, 0)
}

func (t *tidier) object(typ protoreflect.MessageDescriptor, members []jsonMember, depth int) []byte {
	depth = t.enter(typ, depth)

	var kept []jsonMember
	for _, m := range members {
		field, key := fieldOfKey(typ, m.key)
		switch {
		// pdata takes an empty key for the end of the object, and checks the foreign fields that it knows.
		case isForeign(field):
			t.hasUnknownField = true
		// Protobuf's JSON says that null is an absent field. pdata refuses it for a number, and sets an empty string.
		case string(m.value) == "null":
		case field.IsList() && m.value[0] == '[':
			elements := splitElements(m.value)
			for i, element := range elements {
				elements[i] = t.value(field, element, depth)
			}
			kept = append(kept, jsonMember{key, joinElements(elements)})
		default:
			kept = append(kept, jsonMember{key, t.value(field, m.value, depth)})
		}
	}
	return joinMembers(kept)
}

// fieldOfKey also returns pdata's name for the key. sink reads the names that scopes had at first, and pdata does not.
func fieldOfKey(typ protoreflect.MessageDescriptor, key string) (protoreflect.FieldDescriptor, string) {
	isSpelt := func(camelCase string) bool { return key == camelCase || key == snakeCase(camelCase) }
	fields := typ.Fields()

	scopes := scopesOf(typ)
	if scopes != nil {
		signal := strings.TrimPrefix(scopes.JSONName(), "scope")
		if isSpelt("instrumentationLibrary"+signal) || isSpelt("deprecatedScope"+signal) {
			return scopes, "deprecatedScope" + signal
		}
	}
	if isSpelt("instrumentationLibrary") {
		return fields.ByName("scope"), "scope"
	}

	field := fields.ByJSONName(key)
	if field == nil {
		field = fields.ByName(protoreflect.Name(key))
	}
	return field, key
}

func (t *tidier) value(field protoreflect.FieldDescriptor, value []byte, depth int) []byte {
	switch {
	case string(value) == "null":
		t.isInvalid = true // Protobuf's JSON allows no null in an array, and pdata takes it for an empty object
	case field.Message() != nil && value[0] == '{':
		return t.object(field.Message(), splitMembers(value), depth)
	// pdata does not undo escapes in ids and base64, such as the \/ that some encoders write.
	case field.Kind() == protoreflect.BytesKind && value[0] == '"':
		var text string
		_ = json.Unmarshal(value, &text) // it is valid
		return []byte(`"` + strings.NewReplacer(`"`, "?", `\`, "?").Replace(text) + `"`)
	case field.Kind() == protoreflect.StringKind:
		return escape.ReplaceAllFunc(value, replaceLoneSurrogate)
	// The index is only for profiles, and sink does not check that it fits 32 bits.
	case field.Name() == "string_value_strindex" && overflows(field, bytes.Trim(value, `"`)):
		return []byte("0")
	case overflows(field, value):
		t.isInvalid = true // pdata lets some integers wrap
	}
	return value
}

// escape matches a pair of surrogates, a lone one, or the start of any other escape.
var escape = regexp.MustCompile(`\\u(?i:d[89ab]..)\\u(?i:d[c-f]..)|\\u(?i:d[89a-f]..)|\\.`)

// replaceLoneSurrogate does what sink and encoding/json do. In pdata, a lone one also spoils a pair behind it.
func replaceLoneSurrogate(match []byte) []byte {
	if len(match) == len(`\ud800`) {
		return []byte(`\ufffd`)
	}
	return match
}

// overflows reports whether a number is too large for a field of integers.
func overflows(field protoreflect.FieldDescriptor, number []byte) bool {
	var err error
	switch field.Kind() {
	case protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.EnumKind:
		_, err = strconv.ParseInt(string(number), 10, 32)
	case protoreflect.Int64Kind, protoreflect.Sfixed64Kind:
		_, err = strconv.ParseInt(string(number), 10, 64)
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		_, err = strconv.ParseUint(string(number), 10, 32)
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		_, err = strconv.ParseUint(string(number), 10, 64)
	}
	return errors.Is(err, strconv.ErrRange)
}
