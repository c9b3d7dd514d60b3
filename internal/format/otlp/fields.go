package otlp

// field is one of a record's, of its parents', or of an object within it. Its name is that of the exporter's column.
type field int

const (
	resourceAttributes field = iota
	resourceSchemaURL
	serviceName

	scopeName
	scopeVersion
	scopeAttributes
	scopeSchemaURL
	scopeDroppedAttrCount

	timestamp
	observedTimestamp
	traceID
	spanID
	traceFlags
	severityText
	severityNumber
	body
	logAttributes
	eventName

	parentSpanID
	traceState
	spanName
	spanKind
	spanAttributes
	duration
	statusCode
	statusMessage
	events
	links
	nameOfEvent

	metricName
	metricDescription
	metricUnit
	metricType
	aggregationTemporality
	isMonotonic

	attributes
	startTimeUnix
	timeUnix
	value
	flags
	exemplars
	filteredAttributes
	count
	sum
	minimum
	maximum
	bucketCounts
	explicitBounds
	scale
	zeroCount
	zeroThreshold
	positiveOffset
	positiveBucketCounts
	negativeOffset
	negativeBucketCounts
	valueAtQuantiles
	quantile
)

// The types that many columns have.
const (
	textType       = "String"
	labelType      = "LowCardinality(String)"
	attributesType = "Map(LowCardinality(String), String)"
	instantType    = "DateTime64(9)"
)

// fieldTraits are a field's name, and the type of a column that is made for it. An array of objects has none.
type fieldTraits struct{ name, columnType string }

// allFields has the traits of each field at its index.
func allFields() []fieldTraits {
	return []fieldTraits{
		resourceAttributes: {"ResourceAttributes", attributesType},
		resourceSchemaURL:  {"ResourceSchemaUrl", textType},
		serviceName:        {"ServiceName", labelType},

		scopeName:             {"ScopeName", textType},
		scopeVersion:          {"ScopeVersion", textType},
		scopeAttributes:       {"ScopeAttributes", attributesType},
		scopeSchemaURL:        {"ScopeSchemaUrl", textType},
		scopeDroppedAttrCount: {"ScopeDroppedAttrCount", "UInt32"},

		timestamp:         {"Timestamp", instantType},
		observedTimestamp: {"ObservedTimestamp", instantType},
		traceID:           {"TraceId", textType},
		spanID:            {"SpanId", textType},
		traceFlags:        {"TraceFlags", "UInt8"},
		severityText:      {"SeverityText", labelType},
		severityNumber:    {"SeverityNumber", "UInt8"},
		body:              {"Body", textType},
		logAttributes:     {"LogAttributes", attributesType},
		eventName:         {"EventName", textType},

		parentSpanID:   {"ParentSpanId", textType},
		traceState:     {"TraceState", textType},
		spanName:       {"SpanName", labelType},
		spanKind:       {"SpanKind", labelType},
		spanAttributes: {"SpanAttributes", attributesType},
		duration:       {"Duration", "UInt64"},
		statusCode:     {"StatusCode", labelType},
		statusMessage:  {"StatusMessage", textType},
		events:         {name: "Events"},
		links:          {name: "Links"},
		nameOfEvent:    {"Name", labelType},

		metricName:             {"MetricName", labelType},
		metricDescription:      {"MetricDescription", textType},
		metricUnit:             {"MetricUnit", textType},
		metricType:             {"MetricType", labelType},
		aggregationTemporality: {"AggregationTemporality", "Int32"},
		isMonotonic:            {"IsMonotonic", "Bool"},

		attributes:           {"Attributes", attributesType},
		startTimeUnix:        {"StartTimeUnix", "DateTime"},
		timeUnix:             {"TimeUnix", "DateTime"},
		value:                {"Value", "Float64"},
		flags:                {"Flags", "UInt32"},
		exemplars:            {name: "Exemplars"},
		filteredAttributes:   {"FilteredAttributes", attributesType},
		count:                {"Count", "UInt64"},
		sum:                  {"Sum", "Float64"},
		minimum:              {"Min", "Float64"},
		maximum:              {"Max", "Float64"},
		bucketCounts:         {"BucketCounts", "Array(UInt64)"},
		explicitBounds:       {"ExplicitBounds", "Array(Float64)"},
		scale:                {"Scale", "Int32"},
		zeroCount:            {"ZeroCount", "UInt64"},
		zeroThreshold:        {"ZeroThreshold", "Float64"},
		positiveOffset:       {"PositiveOffset", "Int32"},
		positiveBucketCounts: {"PositiveBucketCounts", "Array(UInt64)"},
		negativeOffset:       {"NegativeOffset", "Int32"},
		negativeBucketCounts: {"NegativeBucketCounts", "Array(UInt64)"},
		valueAtQuantiles:     {name: "ValueAtQuantiles"},
		quantile:             {"Quantile", "Float64"},
	}
}

func (f field) name() string { return allFields()[f].name }

func namesOf(fields ...field) (names []string) {
	traits := allFields()
	for _, f := range fields {
		names = append(names, traits[f].name)
	}
	return names
}

// These list the fields of each level.

func resourceFields() []field { return []field{resourceAttributes, resourceSchemaURL, serviceName} }

func scopeFields() []field {
	return []field{scopeName, scopeVersion, scopeAttributes, scopeSchemaURL, scopeDroppedAttrCount}
}

func logFields() []field {
	return []field{timestamp, observedTimestamp, traceID, spanID, traceFlags, severityText, severityNumber, body, logAttributes, eventName}
}

func spanFields() []field {
	return []field{
		timestamp, traceID, spanID, parentSpanID, traceState, traceFlags, spanName, spanKind, spanAttributes,
		duration, statusCode, statusMessage, events, links,
	}
}

func eventFields() []field { return []field{timestamp, nameOfEvent, attributes} }

func linkFields() []field { return []field{traceID, spanID, traceState, attributes} }

func exemplarFields() []field { return []field{filteredAttributes, timeUnix, value, spanID, traceID} }

func metricFields() []field {
	return []field{metricName, metricDescription, metricUnit, metricType, aggregationTemporality, isMonotonic}
}

// pointFields are those of all five types of metric together.
func pointFields() []field {
	return []field{
		attributes, startTimeUnix, timeUnix, value, flags, exemplars, count, sum, minimum, maximum, bucketCounts, explicitBounds,
		scale, zeroCount, zeroThreshold, positiveOffset, positiveBucketCounts, negativeOffset, negativeBucketCounts, valueAtQuantiles,
	}
}

// These list the texts of enums, by their numbers.

func spanKinds() []string {
	return []string{"Unspecified", "Internal", "Server", "Client", "Producer", "Consumer"}
}

func statusCodes() []string { return []string{"Unset", "Ok", "Error"} }

// metricTypes has the name of each type at the index of its table.
func metricTypes() []string {
	return []string{"Gauge", "Sum", "Histogram", "ExponentialHistogram", "Summary"}
}
