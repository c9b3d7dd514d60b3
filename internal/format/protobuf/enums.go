package protobuf

import (
	"slices"
	"strings"

	"github.com/bufbuild/protocompile/protoutil"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
)

// For Java's library the name of an enum's value must be unique in its enum, and for protoc in all that
// is around the enum. So each value is renamed to its name, enumMark and its enum's name.
const enumMark = "'"

// markEnumValues leaves Google's own files alone, as options name their values.
func markEnumValues(file *descriptorpb.FileDescriptorProto) {
	if file.GetPackage() != "google.protobuf" {
		markScope(file.MessageType, file.EnumType)
	}
}

func markScope(messages []*descriptorpb.DescriptorProto, enums []*descriptorpb.EnumDescriptorProto) {
	for _, message := range messages {
		markScope(message.NestedType, message.EnumType)
	}
	for _, enum := range enums {
		for _, value := range enum.Value {
			value.Name = new(value.GetName() + enumMark + enum.GetName())
		}
	}
}

// labelOf is a value's name as the schema has it.
func labelOf(value protoreflect.EnumValueDescriptor) string {
	label, _, _ := strings.Cut(string(value.Name()), enumMark)
	return label
}

// setEnumDefaults resolves the defaults that name a renamed value, and leaves any other to the compiler.
func setEnumDefaults(messages protoreflect.MessageDescriptors) {
	for i := range messages.Len() {
		message := messages.Get(i)
		setEnumDefaults(message.Messages())

		for j := range message.Fields().Len() {
			if field := message.Fields().Get(j); field.Enum() != nil && !field.IsList() {
				setEnumDefault(protoutil.ProtoFromFieldDescriptor(field), field.Enum())
			}
		}
	}
}

func setEnumDefault(field *descriptorpb.FieldDescriptorProto, enum protoreflect.EnumDescriptor) {
	options := field.GetOptions().GetUninterpretedOption()
	at := slices.IndexFunc(options, func(o *descriptorpb.UninterpretedOption) bool { return o.Name[0].GetNamePart() == "default" })
	if at < 0 {
		return
	}

	name := options[at].GetIdentifierValue() + enumMark + string(enum.Name())
	if enum.Values().ByName(protoreflect.Name(name)) != nil {
		field.DefaultValue = &name
		field.Options.UninterpretedOption = slices.Delete(options, at, at+1)
	}
}
