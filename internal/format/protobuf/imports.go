package protobuf

import (
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile/linker"
	"github.com/bufbuild/protocompile/options"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	// These register Google's files, which a schema may import without a reference.
	_ "google.golang.org/genproto/googleapis/type/calendarperiod"
	_ "google.golang.org/genproto/googleapis/type/color"
	_ "google.golang.org/genproto/googleapis/type/date"
	_ "google.golang.org/genproto/googleapis/type/datetime"
	_ "google.golang.org/genproto/googleapis/type/dayofweek"
	_ "google.golang.org/genproto/googleapis/type/decimal"
	_ "google.golang.org/genproto/googleapis/type/expr"
	_ "google.golang.org/genproto/googleapis/type/fraction"
	_ "google.golang.org/genproto/googleapis/type/interval"
	_ "google.golang.org/genproto/googleapis/type/latlng"
	_ "google.golang.org/genproto/googleapis/type/localized_text"
	_ "google.golang.org/genproto/googleapis/type/money"
	_ "google.golang.org/genproto/googleapis/type/month"
	_ "google.golang.org/genproto/googleapis/type/phone_number"
	_ "google.golang.org/genproto/googleapis/type/postaladdress"
	_ "google.golang.org/genproto/googleapis/type/quaternion"
	_ "google.golang.org/genproto/googleapis/type/timeofday"
	_ "google.golang.org/protobuf/types/gofeaturespb"
	_ "google.golang.org/protobuf/types/known/anypb"
	_ "google.golang.org/protobuf/types/known/apipb"
	_ "google.golang.org/protobuf/types/known/durationpb"
	_ "google.golang.org/protobuf/types/known/emptypb"
	_ "google.golang.org/protobuf/types/known/fieldmaskpb"
	_ "google.golang.org/protobuf/types/known/sourcecontextpb"
	_ "google.golang.org/protobuf/types/known/structpb"
	_ "google.golang.org/protobuf/types/known/timestamppb"
	_ "google.golang.org/protobuf/types/known/typepb"
	_ "google.golang.org/protobuf/types/known/wrapperspb"
	_ "google.golang.org/protobuf/types/pluginpb"
)

// confluentFiles declares Confluent's files, which need no reference either.
//
//go:embed imports
var confluentFiles embed.FS

// importer links a file with those that it imports. It takes the compiler's steps but for the last,
// whose checks serve generated code and JSON, and refuse schemas that registries hold.
type importer struct {
	open    func(path string) (io.ReadCloser, error)
	symbols linker.Symbols
	// files has nil for a file whose imports are being loaded.
	files map[string]linker.File
}

func newImporter(open func(path string) (io.ReadCloser, error)) *importer {
	return &importer{open: open, files: map[string]linker.File{}}
}

// load fails with fs.ErrNotExist only if the file itself is missing.
func (im *importer) load(path string) (linker.File, error) {
	if file, isKnown := im.files[path]; isKnown {
		if file == nil {
			return nil, fmt.Errorf("%s imports itself", path)
		}
		return file, nil
	}

	parsed, err := im.parse(path)
	if err != nil {
		return nil, err
	}
	im.files[path] = nil
	im.files[path], err = im.link(parsed)
	return im.files[path], err
}

func (im *importer) parse(path string) (parser.Result, error) {
	text, err := im.open(path)
	if err != nil {
		text, err = confluentFiles.Open("imports/" + path)
	}
	if err != nil {
		return parseGoogleFile(path)
	}
	defer text.Close()

	handler := reporter.NewHandler(nil)
	tree, err := parser.Parse(path, text, handler)
	if err != nil {
		return nil, err
	}
	parsed, err := parser.ResultFromAST(tree, true, handler)
	if err != nil {
		return nil, err
	}
	trimFile(parsed.FileDescriptorProto())
	markEnumValues(parsed.FileDescriptorProto())
	return parsed, nil
}

// parseGoogleFile has a file linked anew, as the schema may bring its own copy of what that imports.
func parseGoogleFile(path string) (parser.Result, error) {
	file, err := protoregistry.GlobalFiles.FindFileByPath(path)
	if err != nil || !strings.HasPrefix(path, "google/") {
		return nil, fmt.Errorf("%s: %w", path, fs.ErrNotExist)
	}
	return parser.ResultWithoutAST(protodesc.ToFileDescriptorProto(file)), nil
}

// link takes a missing import for an empty file, since many declare only options.
func (im *importer) link(parsed parser.Result) (linker.File, error) {
	var imports linker.Files
	var missing string
	for _, path := range parsed.FileDescriptorProto().GetDependency() {
		file, err := im.load(path)
		if errors.Is(err, fs.ErrNotExist) {
			missing += "; the import " + path + " was not found"
			file, err = im.link(parser.ResultWithoutAST(&descriptorpb.FileDescriptorProto{Name: &path}))
		}
		if err != nil {
			return nil, err
		}
		imports = append(imports, file)
	}

	handler := reporter.NewHandler(nil)
	linked, err := linker.Link(parsed, imports, &im.symbols, handler)
	if err == nil {
		setEnumDefaults(linked.Messages())
		_, err = options.InterpretOptions(linked, handler)
	}
	if err != nil {
		return nil, fmt.Errorf("%w%s", err, missing)
	}
	return linked, nil
}

// trimFile removes what has no bearing on how a message is read, and so need not be valid:
// services, extensions and most options. Confluent's parser does not check those either.
func trimFile(file *descriptorpb.FileDescriptorProto) {
	file.Service, file.Extension = nil, nil
	if o := file.Options; o != nil {
		o.UninterpretedOption = trimOptions(o.UninterpretedOption)
	}
	trimScope(file.MessageType, file.EnumType)
}

func trimScope(messages []*descriptorpb.DescriptorProto, enums []*descriptorpb.EnumDescriptorProto) {
	for _, message := range messages {
		trimMessage(message)
	}

	for _, enum := range enums {
		if o := enum.Options; o != nil {
			o.UninterpretedOption = trimOptions(o.UninterpretedOption)
		}
		for _, value := range enum.Value {
			value.Options = nil
		}
	}
}

func trimMessage(message *descriptorpb.DescriptorProto) {
	message.Extension, message.ExtensionRange = nil, nil
	if o := message.Options; o != nil {
		o.UninterpretedOption = trimOptions(o.UninterpretedOption)
	}
	for _, field := range message.Field {
		if o := field.Options; o != nil {
			o.UninterpretedOption = trimOptions(o.UninterpretedOption)
		}
	}
	for _, oneof := range message.OneofDecl {
		oneof.Options = nil
	}
	trimScope(message.NestedType, message.EnumType)
}

func trimOptions(all []*descriptorpb.UninterpretedOption) []*descriptorpb.UninterpretedOption {
	return slices.DeleteFunc(all, func(option *descriptorpb.UninterpretedOption) bool {
		isCustom := slices.ContainsFunc(option.Name, (*descriptorpb.UninterpretedOption_NamePart).GetIsExtension)
		return isCustom || !slices.Contains([]string{"default", "features", entryMark}, option.Name[0].GetNamePart())
	})
}
