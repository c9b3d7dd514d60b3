package otlp

import (
	"slices"
	"strings"
	"unicode"

	"chsink/internal/shortmap"

	"google.golang.org/protobuf/encoding/protowire"
)

// This file has the protocol's message types, which both encodings follow.

// encoding is how a member's value is written.
type encoding uint8

const (
	unknown encoding = iota
	asString
	asBytes
	asTraceID
	asSpanID
	asMessage
	asBool
	asEnum
	asUint32
	asSint32
	asInt64
	asUint64
	asFixed32
	asFixed64
	asSfixed64
	asDouble
)

func (e encoding) wireType() protowire.Type {
	switch e {
	case asString, asBytes, asTraceID, asSpanID, asMessage:
		return protowire.BytesType
	case asFixed32:
		return protowire.Fixed32Type
	case asFixed64, asSfixed64, asDouble:
		return protowire.Fixed64Type
	default:
		return protowire.VarintType
	}
}

// idSize is the bytes of an id that is not empty, or 0 for any other encoding.
func (e encoding) idSize() int {
	switch e {
	case asTraceID:
		return 16
	case asSpanID:
		return 8
	default:
		return 0
	}
}

// member is a field of a message type.
type member struct {
	// name is the one in JSON.
	name     string
	encoding encoding
	repeated bool
	message  *message
	// labels are the names of an enum's numbers, from 0 on.
	labels []string
}

// A member's slot is its number. The exception is a resource's scopes as they were sent until 2022.
const (
	retiredScopesNumber = 1000
	retiredScopes       = 17
	slots               = 18
)

// members has those of a message type by their slots.
type members [slots]member

// message is a message type.
type message struct {
	members members
	// wireTypes has that of each member, and noWireType in the other slots.
	wireTypes [slots]protowire.Type
	// slotsByName has each member's name in camel case and in snake case, and slotsByShortName finds the short ones more quickly.
	slotsByName      map[string]int
	slotsByShortName shortmap.Map
}

const noWireType protowire.Type = -1

func newMessage(all members) *message {
	m := &message{members: all, slotsByName: map[string]int{}}
	for slot, own := range all {
		m.wireTypes[slot] = noWireType
		if own.encoding != unknown {
			m.wireTypes[slot] = own.encoding.wireType()
			m.addName(own.name, slot)
		}
	}
	return m
}

func (m *message) addName(camelCase string, slot int) {
	var snakeCase strings.Builder
	for _, letter := range camelCase {
		if unicode.IsUpper(letter) {
			snakeCase.WriteByte('_')
		}
		snakeCase.WriteRune(unicode.ToLower(letter))
	}
	for _, name := range slices.Compact([]string{camelCase, snakeCase.String()}) {
		m.slotsByName[name] = slot
		if len(name) <= shortmap.MaxLength {
			m.slotsByShortName.Put(shortmap.KeyOf([]byte(name)), uint32(slot))
		}
	}
}

// slotNamed is 0 for an unknown name.
func (m *message) slotNamed(name []byte) int {
	if len(name) <= shortmap.MaxLength {
		return int(m.slotsByShortName.Get(shortmap.KeyOf(name)))
	}
	return m.slotsByName[string(name)]
}

func plain(name string, e encoding) member { return member{name: name, encoding: e} }

func packed(name string, e encoding) member { return member{name: name, encoding: e, repeated: true} }

func single(name string, of *message) member {
	return member{name: name, encoding: asMessage, message: of}
}

func list(name string, of *message) member {
	return member{name: name, encoding: asMessage, message: of, repeated: true}
}

func enum(name, prefix string, labels ...string) member {
	own := member{name: name, encoding: asEnum}
	for _, label := range labels {
		own.labels = append(own.labels, prefix+label)
	}
	return own
}

// protocol has the types that a reader starts from. Each leads to those within it.
type protocol struct {
	keyValue, anyValue, resource, scope *message
	logRecord, span, metric             *message
}

func newProtocol() *protocol {
	p := &protocol{anyValue: &message{}}
	p.keyValue = newMessage(members{1: plain("key", asString), 2: single("value", p.anyValue)})
	*p.anyValue = *newMessage(members{
		1: plain("stringValue", asString),
		2: plain("boolValue", asBool),
		3: plain("intValue", asInt64),
		4: plain("doubleValue", asDouble),
		5: single("arrayValue", newMessage(members{1: list("values", p.anyValue)})),
		6: single("kvlistValue", newMessage(members{1: list("values", p.keyValue)})),
		7: plain("bytesValue", asBytes),
		8: plain("stringValueStrindex", asInt64),
	})

	p.resource = newMessage(members{1: p.attributes(), 2: droppedAttributes()})
	p.scope = newMessage(members{1: plain("name", asString), 2: plain("version", asString), 3: p.attributes(), 4: droppedAttributes()})
	p.logRecord, p.span, p.metric = p.newLogRecord(), p.newSpan(), p.newMetric()
	return p
}

func (p *protocol) attributes() member { return list("attributes", p.keyValue) }

func droppedAttributes() member { return plain("droppedAttributesCount", asUint32) }

// rootOf makes the type of a whole message, whose members have a word like Logs in their names.
func (p *protocol) rootOf(word, recordsName string, record *message) *message {
	ofScope := newMessage(members{1: single("scope", p.scope), 2: list(recordsName, record), 3: plain("schemaUrl", asString)})
	ofScope.addName("instrumentationLibrary", 1)
	ofResource := newMessage(members{
		1:             single("resource", p.resource),
		2:             list("scope"+word, ofScope),
		3:             plain("schemaUrl", asString),
		retiredScopes: list("instrumentationLibrary"+word, ofScope),
	})
	ofResource.addName("deprecatedScope"+word, retiredScopes)
	return newMessage(members{1: list("resource"+word, ofResource)})
}

func (p *protocol) newLogRecord() *message {
	severities := []string{"UNSPECIFIED"}
	for _, level := range []string{"TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"} {
		severities = append(severities, level, level+"2", level+"3", level+"4")
	}

	return newMessage(members{
		1:  plain("timeUnixNano", asFixed64),
		2:  enum("severityNumber", "SEVERITY_NUMBER_", severities...),
		3:  plain("severityText", asString),
		5:  single("body", p.anyValue),
		6:  p.attributes(),
		7:  droppedAttributes(),
		8:  plain("flags", asFixed32),
		9:  plain("traceId", asTraceID),
		10: plain("spanId", asSpanID),
		11: plain("observedTimeUnixNano", asFixed64),
		12: plain("eventName", asString),
	})
}

func (p *protocol) newSpan() *message {
	event := newMessage(members{1: plain("timeUnixNano", asFixed64), 2: plain("name", asString), 3: p.attributes(), 4: droppedAttributes()})
	link := newMessage(members{
		1: plain("traceId", asTraceID),
		2: plain("spanId", asSpanID),
		3: plain("traceState", asString),
		4: p.attributes(),
		5: droppedAttributes(),
		6: plain("flags", asFixed32),
	})
	status := newMessage(members{2: plain("message", asString), 3: enum("code", "STATUS_CODE_", "UNSET", "OK", "ERROR")})

	return newMessage(members{
		1:  plain("traceId", asTraceID),
		2:  plain("spanId", asSpanID),
		3:  plain("traceState", asString),
		4:  plain("parentSpanId", asSpanID),
		5:  plain("name", asString),
		6:  enum("kind", "SPAN_KIND_", "UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"),
		7:  plain("startTimeUnixNano", asFixed64),
		8:  plain("endTimeUnixNano", asFixed64),
		9:  p.attributes(),
		10: droppedAttributes(),
		11: list("events", event),
		12: plain("droppedEventsCount", asUint32),
		13: list("links", link),
		14: plain("droppedLinksCount", asUint32),
		15: single("status", status),
		16: plain("flags", asFixed32),
	})
}

func (p *protocol) newMetric() *message {
	exemplar := newMessage(members{
		2: plain("timeUnixNano", asFixed64),
		3: plain("asDouble", asDouble),
		4: plain("spanId", asSpanID),
		5: plain("traceId", asTraceID),
		6: plain("asInt", asSfixed64),
		7: list("filteredAttributes", p.keyValue),
	})
	points := func(own members) member {
		own[2], own[3] = plain("startTimeUnixNano", asFixed64), plain("timeUnixNano", asFixed64)
		return list("dataPoints", newMessage(own))
	}
	pointFlags, pointExemplars := plain("flags", asUint32), list("exemplars", exemplar)
	pointCount, pointSum := plain("count", asFixed64), plain("sum", asDouble)

	numbers := points(members{4: plain("asDouble", asDouble), 5: pointExemplars, 6: plain("asInt", asSfixed64), 7: p.attributes(), 8: pointFlags})
	histograms := points(members{
		4: pointCount, 5: pointSum, 6: packed("bucketCounts", asFixed64), 7: packed("explicitBounds", asDouble),
		8: pointExemplars, 9: p.attributes(), 10: pointFlags, 11: plain("min", asDouble), 12: plain("max", asDouble),
	})
	buckets := newMessage(members{1: plain("offset", asSint32), 2: packed("bucketCounts", asUint64)})
	exponentials := points(members{
		1: p.attributes(), 4: pointCount, 5: pointSum, 6: plain("scale", asSint32), 7: plain("zeroCount", asFixed64),
		8: single("positive", buckets), 9: single("negative", buckets), 10: pointFlags, 11: pointExemplars,
		12: plain("min", asDouble), 13: plain("max", asDouble), 14: plain("zeroThreshold", asDouble),
	})
	atQuantile := newMessage(members{1: plain("quantile", asDouble), 2: plain("value", asDouble)})
	summaries := points(members{4: pointCount, 5: pointSum, 6: list("quantileValues", atQuantile), 7: p.attributes(), 8: pointFlags})

	temporality := enum("aggregationTemporality", "AGGREGATION_TEMPORALITY_", "UNSPECIFIED", "DELTA", "CUMULATIVE")
	return newMessage(members{
		1:  plain("name", asString),
		2:  plain("description", asString),
		3:  plain("unit", asString),
		5:  single("gauge", newMessage(members{1: numbers})),
		7:  single("sum", newMessage(members{1: numbers, 2: temporality, 3: plain("isMonotonic", asBool)})),
		9:  single("histogram", newMessage(members{1: histograms, 2: temporality})),
		10: single("exponentialHistogram", newMessage(members{1: exponentials, 2: temporality})),
		11: single("summary", newMessage(members{1: summaries})),
		12: list("metadata", p.keyValue),
	})
}
