package testserver

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
)

// Encoding is a value for the official Java libraries to encode. See java/Encoder.java.
type Encoding struct {
	// Kind is avro, avro-blocks or protobuf.
	Kind, Schema, Value string
	// Imports finds what a Protobuf schema imports, beside the files whose Go packages are linked in.
	Imports fs.FS
}

// Encode returns the bytes of each.
func Encode(ctx context.Context, encodings ...Encoding) (messages [][]byte, err error) {
	classPath, err := fetchJars(ctx, "Avro and Protobuf", "formats-1.12.2-4.36.2", "org.apache.avro:avro:1.12.2", "com.google.protobuf:protobuf-java:4.36.2")
	if err == nil {
		classPath, err = withClasses(ctx, classPath, "Encoder.java")
	}
	var lines strings.Builder
	for i := 0; i < len(encodings) && err == nil; i++ {
		var schema []byte
		e := encodings[i]
		schema, err = e.schemaBytes(ctx)
		fmt.Fprintln(&lines, e.Kind, base64.StdEncoding.EncodeToString(schema), base64.StdEncoding.EncodeToString([]byte(e.Value)))
	}
	if err != nil {
		return nil, err
	}
	cmd := java(os.TempDir(), classPath, "Encoder")
	cmd.Stdin = strings.NewReader(lines.String())
	out, err := cmd.CombinedOutput()
	for line := range strings.Lines(string(out)) {
		if text, ok := strings.CutPrefix(strings.TrimSpace(line), "="); ok {
			message, _ := base64.StdEncoding.DecodeString(text)
			messages = append(messages, message)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("encoding %s: %w\n%s", encodings[min(len(messages), len(encodings)-1)].Value, err, out[max(0, len(out)-1500):])
	}
	return messages, nil
}

// schemaBytes is the schema as the Java programs take it.
func (e Encoding) schemaBytes(ctx context.Context) ([]byte, error) {
	if e.Kind == "protobuf" {
		return e.descriptors(ctx)
	}
	return []byte(e.Schema), nil
}

// descriptors lists each file after those that it imports.
func (e Encoding) descriptors(ctx context.Context) ([]byte, error) {
	const name = "main.proto"
	texts := &protocompile.SourceResolver{Accessor: func(path string) (io.ReadCloser, error) {
		if path == name {
			return io.NopCloser(strings.NewReader(e.Schema)), nil
		} else if e.Imports == nil {
			return nil, fs.ErrNotExist
		}
		return e.Imports.Open(path)
	}}
	linkedIn := protocompile.ResolverFunc(func(path string) (protocompile.SearchResult, error) {
		file, err := protoregistry.GlobalFiles.FindFileByPath(path)
		return protocompile.SearchResult{Desc: file}, err
	})
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(protocompile.CompositeResolver{texts, linkedIn})}
	files, err := compiler.Compile(ctx, name)
	if err != nil {
		return nil, err
	}
	set := &descriptorpb.FileDescriptorSet{}
	var add func(protoreflect.FileDescriptor)
	add = func(file protoreflect.FileDescriptor) {
		for i := range file.Imports().Len() {
			add(file.Imports().Get(i).FileDescriptor)
		}
		set.File = append(set.File, protodesc.ToFileDescriptorProto(file))
	}
	add(files[0])
	return proto.Marshal(set)
}
