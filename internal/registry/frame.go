package registry

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"chsink/source"
)

// Part is the value of a message, or its key.
type Part uint8

// The parts.
const (
	Value Part = iota
	Key
)

// Of returns a message's part.
func (p Part) Of(m *source.Message) []byte {
	if p == Key {
		return m.Key
	}
	return m.Value
}

// idKind is a way to number schemas.
type idKind uint8

const (
	plainID idKind = iota + 1 // Confluent's, which counts anew in each context
	guid
	globalID  // Apicurio's, of one version of an artifact
	contentID // Apicurio's, of a text
)

// schemaID is all that decides which schema a message has.
type schemaID struct {
	kind   idKind
	number int64
	guid   [16]byte
	// topic and part give the subject, and so the context. They are zero for Apicurio's ids.
	topic string
	part  Part
	// isAssumed says that neither the message nor the configuration tells which of Apicurio's ids it is.
	isAssumed bool
}

func (id schemaID) String() string {
	switch id.kind {
	case guid:
		return "the schema GUID " + id.guidText()
	case globalID:
		return fmt.Sprintf("the global id %d", id.number)
	case contentID:
		return fmt.Sprintf("the content id %d", id.number)
	default:
		return fmt.Sprintf("the schema id %d", id.number)
	}
}

func (id schemaID) guidText() string {
	g := id.guid
	return fmt.Sprintf("%x-%x-%x-%x-%x", g[:4], g[4:6], g[6:8], g[8:10], g[10:])
}

// subject is the one that Confluent's serializers use by default.
func (id schemaID) subject() string {
	if id.part == Key {
		return id.topic + "-key"
	}
	return id.topic + "-value"
}

// Frame is a value or a key, apart from its schema's id.
type Frame struct {
	Body []byte
	// Indexes is what follows the id in Confluent's header. It is nil unless the id was there.
	Indexes []byte
	// TypeName is the Protobuf type that Apicurio's header names, if any.
	TypeName []byte
	// IsApicurio says that the id is one of Apicurio's.
	IsApicurio bool

	id schemaID
}

// The first bytes of frames, and the lengths of those.
const (
	idMagic, idLength, longIDLength = 0, 5, 9
	guidMagic, guidLength           = 1, 17
	glueMagic, glueLength           = 3, 18
)

// ErrGlue is the reason for a message in a frame of AWS Glue's.
var ErrGlue = errors.New("the message starts like a frame of the AWS Glue Schema Registry, which sink does not read")

// IsGlue reports whether a message starts with Glue's version, its byte for no compression or zlib, and a UUID.
func IsGlue(data []byte) bool {
	return len(data) >= glueLength && data[0] == glueMagic && (data[1] == 0 || data[1] == 5)
}

func hasPrefix(data []byte) bool {
	return len(data) >= idLength && data[0] == idMagic || len(data) >= guidLength && data[0] == guidMagic
}

// framing is how the producers of one registry name their schemas.
type framing struct {
	isApicurio bool
	// short and long are what ids of four and eight bytes are, in front of a body.
	short, long idKind
	// isAssumed says that the configuration does not tell those two.
	isAssumed bool
}

// split finds the id of a message's part: in a header, or else in front of the body.
func (f *framing) split(m *source.Message, part Part, frame *Frame) error {
	if len(m.Headers) > 0 {
		if found, err := f.splitByHeaders(m, part, frame); found {
			return err
		}
	}
	return f.splitPrefix(m, part, frame)
}

func (f *framing) splitPrefix(m *source.Message, part Part, frame *Frame) error {
	data := part.Of(m)
	switch {
	case IsGlue(data):
		return ErrGlue
	case !hasPrefix(data):
		return errors.New("the message does not start with a zero byte and a schema id, and no header has one; for messages without those, set schema_file")
	}

	id, body := confluentID(data, m, part)
	*frame = Frame{Body: body, id: id}
	if frame.id.kind == guid {
		return nil
	}

	// Apicurio counts from 1, so four zeros are the first half of a long id.
	if f.isApicurio && frame.id.number == 0 && len(data) >= longIDLength {
		frame.id = schemaID{kind: f.long, number: int64(binary.BigEndian.Uint64(data[1:]))}
		frame.Body = data[longIDLength:]
	} else if f.short != plainID {
		frame.id = schemaID{kind: f.short, number: frame.id.number}
	}
	frame.id.isAssumed = f.isAssumed
	frame.IsApicurio = frame.id.kind != plainID
	if f.isApicurio && frame.id.number <= 0 {
		return impossible(frame.id)
	}
	return checkPrefix(data, frame.id)
}

// confluentID reads an id or a GUID from data that hasPrefix.
func confluentID(data []byte, m *source.Message, part Part) (id schemaID, rest []byte) {
	id = schemaID{kind: plainID, topic: m.Partition.Topic, part: part}
	if data[0] == guidMagic {
		id.kind, id.guid = guid, [16]byte(data[1:])
		return id, data[guidLength:]
	}
	id.number = int64(binary.BigEndian.Uint32(data[1:]))
	return id, data[idLength:]
}

// checkPrefix refuses an id that is negative in Java. A registry answers for that as for a wrong URL.
func checkPrefix(data []byte, id schemaID) error {
	if data[0] == idMagic && binary.BigEndian.Uint32(data[1:]) > math.MaxInt32 {
		return impossible(id)
	}
	return nil
}

func impossible(id schemaID) error {
	return fmt.Errorf("no registry gives out %v; was the message written without a registry?", id)
}

// headerNames are those of one part.
type headerNames struct {
	confluent, contentID, globalID, artifactID, contentHash, encoding, typeName string
}

func (p Part) headerNames() headerNames {
	if p == Key {
		return headerNames{
			"__key_schema_id", "apicurio.key.contentId", "apicurio.key.globalId", "apicurio.key.artifactId",
			"apicurio.key.contentHash", "apicurio.key.encoding", "apicurio.protobuf.type.key",
		}
	}
	return headerNames{
		"__value_schema_id", "apicurio.value.contentId", "apicurio.value.globalId", "apicurio.value.artifactId",
		"apicurio.value.contentHash", "apicurio.value.encoding", "apicurio.protobuf.type",
	}
}

// lastHeader is nil for an empty value too, as the dead-letter table cannot tell that from none.
func lastHeader(m *source.Message, name string) []byte {
	for i := len(m.Headers) - 1; i >= 0; i-- {
		h := &m.Headers[i]
		if string(h.Name) != name {
			continue
		}
		if len(h.Value) == 0 {
			return nil
		}
		return h.Value
	}
	return nil
}

// splitByHeaders reports whether a header names the schema. The part then has no prefix.
// Programs copy headers from other messages, so one that is of no use gives way to a prefix.
func (f *framing) splitByHeaders(m *source.Message, part Part, frame *Frame) (found bool, err error) {
	names, mayBePrefixed := part.headerNames(), hasPrefix(part.Of(m))
	switch header := lastHeader(m, names.confluent); {
	case hasPrefix(header):
		*frame = Frame{Body: part.Of(m)}
		frame.id, frame.Indexes = confluentID(header, m, part)
		return true, checkPrefix(header, frame.id)
	case header != nil && !mayBePrefixed:
		return true, fmt.Errorf("the header %s has no schema id", names.confluent)
	case mayBePrefixed && !f.isApicurio:
		return false, nil
	}

	if header := lastHeader(m, names.contentID); header != nil {
		return true, f.splitByApicurio(m, part, contentID, names.contentID, frame)
	}
	if header := lastHeader(m, names.globalID); header != nil {
		return true, f.splitByApicurio(m, part, globalID, names.globalID, frame)
	}
	if lastHeader(m, names.artifactID) != nil || lastHeader(m, names.contentHash) != nil {
		return true, errors.New("the message's headers name an Apicurio schema by its artifact or hash; have the producer send its global or content id")
	}
	return false, nil
}

func (f *framing) splitByApicurio(m *source.Message, part Part, kind idKind, name string, frame *Frame) error {
	names, header := part.headerNames(), lastHeader(m, name)
	switch {
	case len(header) != 8:
		return fmt.Errorf("the header %s has no schema id", name)
	case !f.isApicurio:
		return fmt.Errorf("the message has Apicurio's header %s; for those, schema_registry.url must end in /apis/registry/v2 or /apis/registry/v3", name)
	case string(lastHeader(m, names.encoding)) == "JSON":
		return errors.New("the message is in Avro's JSON encoding; have the producer send the binary one")
	}

	id := schemaID{kind: kind, number: int64(binary.BigEndian.Uint64(header))}
	*frame = Frame{Body: part.Of(m), TypeName: lastHeader(m, names.typeName), IsApicurio: true, id: id}
	if id.number <= 0 {
		return impossible(id)
	}
	return nil
}
