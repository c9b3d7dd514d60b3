package transcode

import (
	"slices"

	"chsink/internal/decode"
	"chsink/internal/format"
)

// Format holds the traits of a message format. Nothing outside Formats compares a format's name.
type Format struct {
	// Name is the value of the format key.
	Name string
	// Keys are those of a mapping that apply to this format and not to all.
	Keys []string

	// Binary says that messages are not lines of text, so a file of samples is one message.
	Binary bool
	// JSON says that a message is JSON text, which a file of samples may spread over lines.
	JSON bool
	// Unparsed says that a message has no fields, and goes into one column as it is.
	Unparsed bool

	// Underscores says that a column like geo_city takes a nested field, as with the server's own parser.
	Underscores bool

	// Signals says that the format is OpenTelemetry's, which has no readers but that of the mapping's signal.
	Signals bool

	// Framed says that a message may start with the id of a schema in a registry.
	Framed bool
	// SchemaSuffix is set if messages cannot be read without a schema. Schema files usually end in it.
	SchemaSuffix string

	// Delimiter and Quote are the defaults of a format that takes the csv key.
	Delimiter, Quote string
	// OtherDelimiters are also common, and worth trying when the dialect is not known.
	OtherDelimiters []string

	readers func(Options) (readerMaker, error)
}

// readerMaker makes a reader for one goroutine. The plan is that of the mapping's own table.
type readerMaker func(*decode.Plan) format.Reader

// The keys of a mapping that only some formats take.
const (
	KeySchemaFile  = "schema_file"
	KeyMessageType = "message_type"
	KeyCSV         = "csv"
	KeyEnvelope    = "envelope"
	KeyFraming     = "framing"
	KeySignal      = "signal"
)

// Formats lists the formats. The first is the default.
func Formats() []Format {
	return []Format{
		{Name: "json", Keys: []string{KeyEnvelope}, JSON: true, Framed: true, readers: jsonReaders},
		{Name: "csv", Keys: []string{KeyCSV}, Delimiter: ",", Quote: `"`, OtherDelimiters: []string{";"}, readers: csvReaders},
		{Name: "tsv", Keys: []string{KeyCSV}, Delimiter: "\t", Quote: "none", readers: tsvReaders},
		{Name: "avro", Keys: []string{KeySchemaFile, KeyEnvelope}, Binary: true, Framed: true, SchemaSuffix: ".avsc", readers: avroReaders},
		{Name: "protobuf", Keys: []string{KeySchemaFile, KeyMessageType, KeyFraming}, Binary: true, Underscores: true, Framed: true, SchemaSuffix: ".proto", readers: protobufReaders},
		{Name: "otlp_proto", Keys: []string{KeySignal}, Binary: true, Signals: true},
		{Name: "otlp_json", Keys: []string{KeySignal}, JSON: true, Signals: true},
		{Name: "raw", Unparsed: true, readers: rawReaders},
	}
}

// FormatNamed finds a format.
func FormatNamed(name string) (Format, bool) {
	formats := Formats()
	at := slices.IndexFunc(formats, func(f Format) bool { return f.Name == name })
	if at < 0 {
		return Format{}, false
	}
	return formats[at], true
}

// FormatNames lists the names of all formats.
func FormatNames() []string {
	var names []string
	for _, f := range Formats() {
		names = append(names, f.Name)
	}
	return names
}

// Takes reports whether one of the keys that only some formats take applies to this one.
func (f Format) Takes(key string) bool { return slices.Contains(f.Keys, key) }

// NeedsSchema reports whether messages need a schema file or a registry.
func (f Format) NeedsSchema() bool { return f.SchemaSuffix != "" }
