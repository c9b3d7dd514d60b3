package fuzz_test

import (
	logs "go.opentelemetry.io/proto/otlp/logs/v1"
	metrics "go.opentelemetry.io/proto/otlp/metrics/v1"
	traces "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"chsink/internal/dev/collector/sample"
)

// tidier rewrites a message without the features on which sink and pdata differ by design, and
// notes what it meets. It knows the protocol from the official descriptors. Whatever it cannot
// parse it leaves as it is.
type tidier struct {
	message []byte

	hasUnknownField bool
	// isInvalid says that the message breaks a rule of its encoding.
	isInvalid bool
	// depth is the greatest number of arrays and kvlists around a value.
	depth int
}

func (s *subject) tidy(message []byte) *tidier {
	roots := map[string]proto.Message{sample.Logs: &logs.LogsData{}, sample.Traces: &traces.TracesData{}, sample.Metrics: &metrics.MetricsData{}}
	root := roots[s.signal].ProtoReflect().Descriptor()

	t := &tidier{}
	if s.format == sample.Proto {
		t.message = t.proto(root, message, 0)
	} else {
		t.message = t.jsonMessage(root, message)
	}
	return t
}

// enter returns the depth within a message of that type.
func (t *tidier) enter(typ protoreflect.MessageDescriptor, depth int) int {
	if typ.Name() == "ArrayValue" || typ.Name() == "KeyValueList" {
		depth++
	}
	t.depth = max(t.depth, depth)
	return depth
}

// isForeign reports whether sink treats a field as unknown. Two that the protocol has are never
// stored: a resource's entities, and the key's index that only profiles use.
func isForeign(field protoreflect.FieldDescriptor) bool {
	return field == nil || field.Name() == "entity_refs" || field.Name() == "key_strindex"
}

// scopesOf returns the field that has the scopes of a resource's entry, and nil for any other type.
func scopesOf(typ protoreflect.MessageDescriptor) protoreflect.FieldDescriptor {
	if typ.Fields().ByName("resource") == nil {
		return nil
	}
	return typ.Fields().ByNumber(2)
}
