// Package protobuf reads Protocol Buffers. protocompile parses the schemas. A dynamic
// message would box every value, so they are read from the wire here.
package protobuf

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"

	"chsink/internal/datum"
	"chsink/internal/format"
	"chsink/internal/registry"
	"chsink/internal/table"
)

// Schema is a compiled file. It is immutable.
type Schema struct {
	messages []*message // those at the top, in order
	byName   map[protoreflect.FullName]*message
}

type message struct {
	name   protoreflect.FullName
	names  datum.Names
	fields []*field
	// oneofs has the members of each oneof, and cases their names.
	oneofs [][]*field
	cases  datum.Names
	// low finds the usual numbers without a map.
	low    [64]*field
	high   map[protowire.Number]*field
	nested []*message
	// special is set for a well-known type that stands for something else than an object.
	special special
}

// numbered returns the field with a number, or nil.
func (m *message) numbered(number protowire.Number) *field {
	if int(number) < len(m.low) {
		return m.low[number]
	}
	return m.high[number]
}

type field struct {
	index  int
	number protowire.Number
	kind   protoreflect.Kind
	wire   protowire.Type
	width  uint8 // of a whole number
	tag    shortTag
	// rivals are the other fields of its oneof.
	rivals []int
	list   bool
	isMap  bool
	// optional says that absence differs from zero.
	optional bool
	// nextRequired is the index of the first field from this one on that is not optional.
	nextRequired int
	message      *message
	labels       map[int64][]byte
	// fallback is the value of an absent field that has one.
	fallback datum.Scalar
}

// Compile parses a schema from a registry.
func Compile(source *registry.Source) (*Schema, error) {
	const name = "(the message's schema)"
	return compile(name, func(path string) (io.ReadCloser, error) {
		if path == name {
			return markEntries(source.Text), nil
		}
		if at := slices.IndexFunc(source.References, func(r registry.Reference) bool { return r.Name == path }); at >= 0 {
			return markEntries(source.References[at].Text), nil
		}
		return nil, fs.ErrNotExist
	})
}

var mapEntryOption = regexp.MustCompile(`\boption\s+map_entry\b`)

// entryMark is an option that has no effect here.
const entryMark = "no_standard_descriptor_accessor"

// markEntries replaces the option map_entry by entryMark. Confluent's serializer
// registers a map as a message with that option, which no compiler accepts.
func markEntries(text string) io.ReadCloser {
	return io.NopCloser(strings.NewReader(mapEntryOption.ReplaceAllString(text, "option "+entryMark)))
}

// isMarkedEntry reports whether markEntries has marked the message as the entry of a map.
func isMarkedEntry(d protoreflect.MessageDescriptor) bool {
	options, _ := d.Options().(*descriptorpb.MessageOptions)
	return options.GetNoStandardDescriptorAccessor() && d.Fields().Len() == 2 && d.Fields().Get(0).Name() == "key" && d.Fields().Get(0).Message() == nil
}

// CompileFile parses a .proto file. Imports are looked for in its folder, and then in those above.
func CompileFile(file string) (*Schema, error) {
	file, err := filepath.Abs(file)
	if err != nil {
		return nil, err
	}
	return compile(filepath.Base(file), func(path string) (io.ReadCloser, error) {
		for dir := filepath.Dir(file); ; dir = filepath.Dir(dir) {
			if found, err := os.Open(filepath.Join(dir, path)); err == nil {
				return found, nil
			}
			if dir == filepath.Dir(dir) {
				return nil, fmt.Errorf("%s: %w", path, fs.ErrNotExist)
			}
		}
	})
}

func compile(name string, open func(path string) (io.ReadCloser, error)) (_ *Schema, err error) {
	// The steps of protocompile have no guard of their own.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%s: the compiler panicked: %v", name, cause)
		}
	}()

	file, err := newImporter(open).load(name)
	if err != nil {
		return nil, err
	}

	// A file that only passes another on stands for that, in a registry's message indexes too.
	messages := file.Messages()
	if imports := file.Imports(); messages.Len() == 0 && imports.Len() == 1 && imports.Get(0).IsPublic {
		messages = imports.Get(0).Messages()
	}

	s := &Schema{byName: map[protoreflect.FullName]*message{}}
	s.messages = s.compileAll(messages)
	return s, nil
}

// compileAll compiles a list of messages. It leaves out the entries of maps that the text
// does not spell out, as a registry's message indexes do.
func (s *Schema) compileAll(descriptors protoreflect.MessageDescriptors) (messages []*message) {
	for i := range descriptors.Len() {
		if d := descriptors.Get(i); !d.IsMapEntry() {
			messages = append(messages, s.compile(d))
		}
	}
	return messages
}

func (s *Schema) compile(d protoreflect.MessageDescriptor) *message {
	if known := s.byName[d.FullName()]; known != nil {
		return known
	}

	m := &message{name: d.FullName(), high: map[protowire.Number]*field{}}
	s.byName[m.name] = m
	for i := range d.Fields().Len() {
		described := d.Fields().Get(i)
		f := s.compileField(described)
		m.fields = append(m.fields, f)
		m.names.List = append(m.names.List, string(described.Name()))
		if number := described.Number(); int(number) < len(m.low) {
			m.low[number] = f
		} else {
			m.high[number] = f
		}
	}

	m.addOneofs(d.Oneofs())

	next := len(m.fields)
	for _, f := range slices.Backward(m.fields) {
		if !f.optional {
			next = f.index
		}
		f.nextRequired = next
	}

	m.nested = s.compileAll(d.Messages())
	m.special = specialOf(m)
	return m
}

func (m *message) addOneofs(oneofs protoreflect.OneofDescriptors) {
	for i := range oneofs.Len() {
		oneof := oneofs.Get(i)
		isTaken := slices.ContainsFunc(m.names.List, func(name string) bool { return strings.EqualFold(name, string(oneof.Name())) })
		if oneof.IsSynthetic() || isTaken {
			continue
		}

		var members []*field
		for j := range oneof.Fields().Len() {
			members = append(members, m.fields[oneof.Fields().Get(j).Index()])
		}
		m.oneofs = append(m.oneofs, members)
		m.cases.List = append(m.cases.List, string(oneof.Name()))
	}
}

func (s *Schema) compileField(d protoreflect.FieldDescriptor) *field {
	f := &field{
		index: d.Index(), number: d.Number(), kind: d.Kind(), wire: wireTypeOf(d.Kind()),
		list: d.IsList(), isMap: d.IsMap(), optional: d.HasPresence() && !d.HasDefault(),
	}

	f.width = 8
	if strings.HasSuffix(f.kind.String(), "32") {
		f.width = 4
	}

	if oneof := d.ContainingOneof(); oneof != nil {
		f.optional = true
		for i := range oneof.Fields().Len() {
			if rival := oneof.Fields().Get(i).Index(); rival != f.index {
				f.rivals = append(f.rivals, rival)
			}
		}
	}

	if d.Message() != nil {
		f.message = s.compile(d.Message())
		if f.list && isMarkedEntry(d.Message()) {
			f.list, f.isMap = false, true
		}
	}

	if d.Enum() != nil {
		f.labels = map[int64][]byte{}
		for i := d.Enum().Values().Len() - 1; i >= 0; i-- { // of aliases, the first wins
			value := d.Enum().Values().Get(i)
			f.labels[int64(value.Number())] = []byte(labelOf(value))
		}
	}

	if f.message == nil && !f.list {
		f.setFallback(d.Default())
	}
	f.tag = shortTagOf(f)
	return f
}

func wireTypeOf(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind:
		return protowire.Fixed32Type
	case protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind, protoreflect.DoubleKind:
		return protowire.Fixed64Type
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.MessageKind:
		return protowire.BytesType
	case protoreflect.GroupKind:
		return protowire.StartGroupType
	default:
		return protowire.VarintType
	}
}

func (f *field) setFallback(declared protoreflect.Value) {
	s := &f.fallback
	f.set(s, value{})
	switch v := declared.Interface().(type) {
	case bool:
		s.Int = int64(protowire.EncodeBool(v))
	case int32, int64:
		s.Int = declared.Int()
	case uint32, uint64:
		s.Int = int64(declared.Uint())
	case float32, float64:
		s.Float = declared.Float()
	case string:
		s.Bytes = []byte(v)
	case []byte:
		s.Bytes = v
	case protoreflect.EnumNumber:
		f.set(s, value{word: uint64(v)})
	}
}

// find looks a message up by its name, with or without its package. An empty name stands
// for the only message.
func (s *Schema) find(name string) (*message, error) {
	var names []string
	for _, m := range s.messages {
		if string(m.name.Name()) == name || name == "" && len(s.messages) == 1 {
			return m, nil
		}
		names = append(names, string(m.name))
	}
	if m := s.byName[protoreflect.FullName(name)]; m != nil {
		return m, nil
	}
	return nil, fmt.Errorf("set message_type to one of %q", names)
}

// columnType is the ClickHouse type that suits the field, which lies within those messages.
// That is JSON for a message that contains itself, or is very deep or wide.
func (f *field) columnType(within []*message) string {
	const deepest = 6
	var typ string
	switch m := f.message; {
	case f.isMap:
		return fmt.Sprintf("Map(%s, %s)", m.fields[0].plainType(), m.fields[1].columnType(within))
	case m == nil:
		typ = f.plainType()
	case m.special != ordinary:
		typ = m.specialType()
	case slices.Contains(within, m) || len(within) > deepest || len(m.fields) == 0:
		typ = "JSON"
	default:
		for i := 0; i < len(m.fields) && len(typ) <= 16<<10; i++ {
			typ += ", " + table.Identifier(m.names.List[i]) + " " + m.fields[i].columnType(append(within, m))
		}
		typ = "Tuple(" + typ[2:] + ")"
		if len(typ) > 16<<10 {
			typ = "JSON"
		}
	}

	if f.list {
		return "Array(" + typ + ")"
	}
	if f.optional {
		return format.Nullable(typ)
	}
	return typ
}

func (f *field) plainType() string {
	switch f.kind {
	case protoreflect.BoolKind:
		return "Bool"
	case protoreflect.EnumKind:
		return "LowCardinality(String)"
	case protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.Sfixed32Kind:
		return "Int32"
	case protoreflect.Int64Kind, protoreflect.Sint64Kind, protoreflect.Sfixed64Kind:
		return "Int64"
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		return "UInt32"
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		return "UInt64"
	case protoreflect.FloatKind:
		return "Float32"
	case protoreflect.DoubleKind:
		return "Float64"
	default:
		return "String"
	}
}
