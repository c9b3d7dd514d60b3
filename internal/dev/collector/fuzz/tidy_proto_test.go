package fuzz_test

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// wireField is one occurrence of a field. The value of one that has a length is without that.
type wireField struct {
	number protowire.Number
	kind   protowire.Type
	value  []byte
}

func splitFields(message []byte) (fields []wireField, ok bool) {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return nil, false
		}
		_, _, tagSize := protowire.ConsumeTag(message)

		value := message[tagSize:size]
		if kind == protowire.BytesType {
			value, _ = protowire.ConsumeBytes(value)
		}
		fields = append(fields, wireField{number, kind, value})
		message = message[size:]
	}
	return fields, true
}

func joinFields(fields []wireField) []byte {
	var message []byte
	for _, f := range fields {
		message = protowire.AppendTag(message, f.number, f.kind)
		if f.kind == protowire.BytesType {
			message = protowire.AppendVarint(message, uint64(len(f.value)))
		}
		message = append(message, f.value...)
	}
	return message
}

// proto tidies a message of that type, which lies within so many arrays and kvlists.
func (t *tidier) proto(typ protoreflect.MessageDescriptor, message []byte, depth int) []byte {
	depth = t.enter(typ, depth)
	fields, ok := splitFields(message)
	if !ok {
		t.isInvalid = true // pdata takes varints that overflow, and groups whose ends do not match
		return message
	}

	fields = adoptRetiredScopes(typ, fields)
	fields = mergeParts(typ, fields)

	var kept []wireField
	for i, f := range fields {
		field := typ.Fields().ByNumber(f.number)
		switch {
		// pdata refuses a group at the end of a message, and checks the foreign fields that it knows.
		case isForeign(field):
			t.hasUnknownField = true
		case isUnread(field, f, fields[i+1:]):
		case field.Message() != nil && f.kind == protowire.BytesType:
			kept = append(kept, wireField{f.number, f.kind, t.proto(field.Message(), f.value, depth)})
		case field.IsPacked() && f.kind == protowire.BytesType:
			kept = append(kept, t.unpack(field, f)...)
		default:
			kept = append(kept, f)
		}
	}
	return joinFields(kept)
}

// adoptRetiredScopes gives the scopes of the earliest senders today's number, unless there are
// scopes under that. pdata does so only for JSON, and loses the records in Protobuf.
func adoptRetiredScopes(typ protoreflect.MessageDescriptor, fields []wireField) []wireField {
	const retired = 1000

	scopes := scopesOf(typ)
	if scopes == nil || slices.ContainsFunc(fields, func(f wireField) bool { return f.number == scopes.Number() }) {
		return fields
	}
	for i := range fields {
		if fields[i].number == retired {
			fields[i].number = scopes.Number()
		}
	}
	return fields
}

// mergeParts joins the occurrences of a single message, as both readers do, so that isUnread sees
// the whole. A part that is malformed stays on its own.
func mergeParts(typ protoreflect.MessageDescriptor, fields []wireField) []wireField {
	var merged []wireField
	places := map[protowire.Number]int{}
	for _, f := range fields {
		field := typ.Fields().ByNumber(f.number)
		isSingle := field != nil && field.Message() != nil && !field.IsList() && field.ContainingOneof() == nil
		_, isWhole := splitFields(f.value)
		if !isSingle || !isWhole || f.kind != protowire.BytesType {
			merged = append(merged, f)
			continue
		}

		place, isRepeat := places[f.number]
		if isRepeat {
			merged[place].value = slices.Concat(merged[place].value, f.value)
			continue
		}
		places[f.number] = len(merged)
		merged = append(merged, f)
	}
	return merged
}

// isUnread reports whether sink does not look into an occurrence, since nothing of it is stored.
// A fault within it then costs no message.
func isUnread(field protoreflect.FieldDescriptor, f wireField, later []wireField) bool {
	if f.kind != protowire.BytesType {
		return false
	}
	typ := field.ContainingMessage()

	replaces := func(other wireField) bool {
		otherField := typ.Fields().ByNumber(other.number)
		switch {
		case otherField == nil:
			return false
		case field.ContainingOneof() != nil:
			return field.Message() != nil && otherField.ContainingOneof() == field.ContainingOneof()
		case typ.Name() == "KeyValueList":
			return keyOf(other) == keyOf(f)
		}
		return other.number == f.number && field.Kind() == protoreflect.BytesKind
	}
	return field.Name() == "metadata" || slices.ContainsFunc(later, replaces)
}

// keyOf returns the key of a KeyValue.
func keyOf(entry wireField) string {
	fields, _ := splitFields(entry.value)

	key := ""
	for _, f := range fields {
		if f.number == 1 {
			key = string(f.value)
		}
	}
	return key
}

// unpack gives each number of a run its own field. Protobuf says that runs add up, but in pdata a
// run of fixed-size numbers replaces all that came before.
func (t *tidier) unpack(field protoreflect.FieldDescriptor, run wireField) []wireField {
	kind := protowire.Fixed64Type
	if field.Kind() == protoreflect.Uint64Kind {
		kind = protowire.VarintType
	}

	var numbers []wireField
	for rest := run.value; len(rest) > 0; {
		size := protowire.ConsumeFieldValue(run.number, kind, rest)
		if size < 0 {
			t.isInvalid = true
			return []wireField{run}
		}
		numbers = append(numbers, wireField{run.number, kind, rest[:size]})
		rest = rest[size:]
	}
	return numbers
}
