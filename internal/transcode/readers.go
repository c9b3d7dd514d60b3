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
	"chsink/source"
)

// jsonReaders returns nil for plain JSON, which the decoder reads without a reader.
func jsonReaders(o Options) (readerMaker, error) {
	// A JSON schema changes no value, and so is not compiled.
	known := registry.NewCache(o.Registry, "JSON", func(*registry.Source) (bool, error) { return true, nil }, o.Log)

	switch {
	case o.Debezium != nil:
		return func(*decode.Plan) format.Reader { return debezium.NewJSON(*o.Debezium, new(known.Finder()).Strip) }, nil
	case o.Registry != nil:
		return func(*decode.Plan) format.Reader { return &framedJSON{schemas: known.Finder()} }, nil
	}
	return nil, nil
}

// framedJSON reads JSON that may follow a schema's id.
type framedJSON struct {
	plain   format.JSON
	schemas registry.Finder[bool]
}

func (f *framedJSON) Each(m *source.Message, visit func(format.Record) error) error {
	text, err := f.schemas.Strip(m, registry.Value)
	if err != nil {
		return err
	}
	return f.plain.Each(&source.Message{Value: text}, visit)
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
	if o.SchemaFile == "" {
		cache := registry.NewCache(o.Registry, "PROTOBUF", protobuf.Compile, o.Log)
		return func(*decode.Plan) format.Reader { return protobuf.NewFramedReader(cache) }, nil
	}

	schema, err := protobuf.CompileFile(o.SchemaFile)
	if err != nil {
		return nil, fmt.Errorf("schema_file: %w", err)
	}
	newReader, err := protobuf.ReadersOf(schema, o.MessageType)
	if err != nil {
		return nil, err
	}
	return func(*decode.Plan) format.Reader { return newReader() }, nil
}

func rawReaders(Options) (readerMaker, error) {
	return func(*decode.Plan) format.Reader { return format.Raw{} }, nil
}
