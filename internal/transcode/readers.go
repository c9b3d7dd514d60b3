package transcode

import (
	"bytes"
	"fmt"
	"os"
	"strings"

	"chsink/internal/decode"
	"chsink/internal/format"
	"chsink/internal/format/avro"
	"chsink/internal/format/csv"
	"chsink/internal/format/debezium"
	"chsink/internal/format/protobuf"
	"chsink/internal/registry"
)

// newJSONSchemas only looks schemas up. A JSON schema changes no value, and so is not compiled.
func newJSONSchemas(o Options) *registry.Cache[bool] {
	return registry.NewCache(o.Registry, "JSON", func(*registry.Source) (bool, error) { return true, nil }, o.Log)
}

// jsonReaders returns nil for JSON without an envelope, which the decoder reads without a reader.
func jsonReaders(o Options) (readerMaker, error) {
	known := newJSONSchemas(o)
	switch {
	case o.Debezium != nil:
		return func(*decode.Plan) format.Reader { return debezium.NewJSON(*o.Debezium, new(known.Finder()).Strip) }, nil
	case o.Connect:
		return func(*decode.Plan) format.Reader { return debezium.NewPayloads(new(known.Finder()).Strip) }, nil
	}
	return nil, nil
}

func csvReaders(o Options) (readerMaker, error) { return delimitedReaders(o.CSV, false), nil }

func tsvReaders(o Options) (readerMaker, error) { return delimitedReaders(o.CSV, true), nil }

// delimitedReaders names the fields after the table's columns, unless the dialect names them.
func delimitedReaders(dialect csv.Dialect, escapes bool) readerMaker {
	return func(plan *decode.Plan) format.Reader {
		var names []string
		for _, column := range plan.Columns {
			if len(column.Paths) > 0 {
				names = append(names, strings.Join(column.Paths[0], "."))
			}
		}
		return csv.NewReader(dialect, escapes, names)
	}
}

func avroReaders(o Options) (readerMaker, error) {
	template := avro.Reader{Registry: registry.NewCache(o.Registry, "AVRO", avro.Compile, o.Log).Finder()}
	if o.Debezium != nil {
		template.Zone = o.Debezium.Zone()
	}
	if o.SchemaFile != "" {
		text, err := os.ReadFile(o.SchemaFile)
		if err != nil {
			return nil, fmt.Errorf("schema_file: %w", err)
		}
		template.Schema, err = avro.Compile(&registry.Source{Text: string(bytes.TrimPrefix(text, []byte("\ufeff")))})
		if err != nil {
			return nil, fmt.Errorf("schema_file: %w", err)
		}
	}

	return func(*decode.Plan) format.Reader {
		values, keys := template, template
		if o.Debezium != nil {
			return debezium.NewAvro(*o.Debezium, &values, &keys)
		}
		return &values
	}, nil
}

func protobufReaders(o Options) (readerMaker, error) {
	framed := func(newReader func() *protobuf.Reader) readerMaker {
		return func(*decode.Plan) format.Reader {
			r := newReader()
			r.Delimited = o.LengthDelimited
			return r
		}
	}

	if o.SchemaFile == "" {
		cache := registry.NewCache(o.Registry, "PROTOBUF", protobuf.Compile, o.Log)
		return framed(func() *protobuf.Reader { return protobuf.NewFramedReader(cache) }), nil
	}

	schema, err := protobuf.CompileFile(o.SchemaFile)
	if err != nil {
		return nil, fmt.Errorf("schema_file: %w", err)
	}
	newReader, err := protobuf.ReadersOf(schema, o.MessageType)
	if err != nil {
		return nil, err
	}
	return framed(newReader), nil
}

func rawReaders(Options) (readerMaker, error) {
	return func(*decode.Plan) format.Reader { return format.Raw{} }, nil
}
