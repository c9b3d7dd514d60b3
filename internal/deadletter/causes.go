package deadletter

import "strings"

// unknownCause is the sentence for an error that has none of the signs, such as a handler's own.
const unknownCause = "the handler or the format refuses the message, in words that may quote it; sink preview shows them"

// knownCauses has a line for each cause. The line starts with a sign, which is some of the words of
// that cause's error. " => " and a sentence may follow, and otherwise the sign is its own sentence.
//
// The first line that fits counts. So the errors that have other errors or foreign words in them come
// first, and the vaguest signs last. An error that is missing here only loses its detail.
const knownCauses = `
ClickHouse refuses it
the handler panicked
decoder panicked, which is a bug in sink => a decoder panicked, which is a bug in sink
, not true or false => the filter or a route's condition gives neither true nor false
the expression "" failed => the filter or a route's condition fails on the message's values
the message starts like a frame of the AWS Glue Schema Registry, which sink does not read

cannot be read from their Kafka batch => the message's Kafka batch cannot be read
far past the limit (max_message_bytes) => the message is far past max_message_bytes
the record has more headers than the limit
the body does not match its checksum
the body is a whole batch of a BatchCQ topic, which is not supported
the body is marked as compressed, but is empty
the body cannot be expanded
(max_message_bytes) => the message is past max_message_bytes
the message's rows would take more than the limit => the message's rows would take more than max_message_bytes allows

which has only its position => an unchanged large value is not known, as an earlier dead letter without its message may have changed it; replay that first
are not saved under dead_letters.keep => an unchanged large value comes from the row's old key, whose values are not saved under dead_letters.keep: position; take a new snapshot of the row
no earlier version of the row is in the batch => an unchanged large value is not known, as no earlier version of the row is found; once there is one, replay this message
whose delete has not been met => an unchanged large value comes from the row's old key, whose delete has not been met; replay this message once the lag is gone
has the placeholder of a large value that has not changed => a field has the placeholder of an unchanged large value, whose earlier value cannot be found; sink check says what that needs
the row's key changes, and the new key needs the large values of this one
a tombstone has only the row's key => a tombstone has only the row's key, which does not find the row; set debezium.tombstones: skip
the delete has only the row's key => the delete has only the row's key, which does not find the row; have the source log whole rows
the source table has been truncated
the message is no change of a row: its op is not c, u, r or d; events without their envelope need debezium.flattened: true
the update has no document in after; set the connector's capture.mode to change_streams_update_full
the change has no row in after, or for a delete in before
no field of the change matches a column
the event has been flattened; set debezium.flattened: true
the event has its envelope; remove debezium.flattened
debezium.version: source needs => the event lacks a field that debezium.version: source needs
debezium.version: source is for PostgreSQL, MySQL, MariaDB and SQL Server
bits that a version has for it => the event's position in the source's log is too large for a version; use debezium.version: offset
the message has no key with fields
the key of a tombstone => the key of a tombstone cannot be read
the message's key: => the message's key cannot be read
of MongoDB's Extended JSON => a value is not valid in MongoDB's Extended JSON
the MongoDB document => the MongoDB document cannot be read
the schema beside the payload => the schema beside the payload cannot be read
the payload is no object
it looks like a binary decimal, and no schema has its scale; give the column a scale, or set debezium.decimals: text
and no schema says which => the value could be in more than one unit, and no schema says which; give the column a unit
is not base64 => the value is not base64

the schema registry does not know => the schema registry does not know the message's schema
the message does not start with a zero byte and a schema id, and no header has one; for messages without those, set schema_file
was the message written without a registry? => no registry gives out the message's schema id; was it written without a registry?
has no schema id => a header has no schema id
Apicurio => the message's schema id does not suit the registry's kind; see schema_registry.url
check the mapping's format => the message's schema is of another format than the mapping's
cannot be used: => the message's schema cannot be used
the message names the schema with the fingerprint => the message names another schema than schema_file has
the message is in Avro's JSON encoding; have the producer send the binary one
the message's schema has no type => the message names a type that its schema lacks
the message's indexes name no type of its schema
the message does not say which type of its schema it has

the message is UTF-16 text
the message starts with a zero byte, as those framed by a schema registry do; for those, set the source's schema_registry
invalid JSON: the message ends => invalid JSON: the text ends too early; was it cut off?
invalid JSON
a row must be a JSON object
the message holds no JSON object
invalid Protobuf => invalid Protobuf; was the message cut off, or written with another schema?
invalid Avro => invalid Avro; was the message cut off, or written with another schema?
the message is not a record
the message is Protobuf; set format: otlp_proto
the message is JSON; set format: otlp_json
and the mapping has signal: => the message has another signal than the mapping
and a mapping reads one signal => the message has several signals, and a mapping reads one
the message has no OTLP => the message has no OTLP data of the mapping's signal
the metric is of no known type
bytes, and must have => a trace's or a span's id has the wrong length
a quoted field has no closing quote; was it cut off?
text follows a closing quote; double a quote inside a field, and check csv.delimiter
the message has only one line, which csv.header takes for the names
field(s), but there are => a line has another number of fields than there are names; check csv.delimiter and csv.header
the header is the one field => the header has only one field; check csv.delimiter
which with csv.decimal_comma could mean => the value has a point, which with csv.decimal_comma could mean thousands or a fraction

no field matches a column
and unknown_fields is dead_letter => the message has a field that no column takes, and unknown_fields is dead_letter
has reached schema.max_columns => a field needs a column, but the table has reached schema.max_columns
cannot become a column => a field's name cannot become that of a column
the table does not exist yet, and the message has no value to make a column of
it has no value, and shard_by cannot know the DEFAULT that the server would give it
the arrays of a Nested column must have one length
has only fields that => a value has only fields that its schema lacks; was it written with another schema?
and strict keeps the zero of => a value is null or missing, and strict keeps a zero from standing for that
is not Nullable => a value is null or empty, and its type is not Nullable
for a row of each element, set unnest => a path leads through an array; for a row of each element, set unnest
not an object that has => a path leads through a value that is no object
, not an array => a field is not an array
none of the object's members => none of the object's members has a place in the table
is no key with its value => an element of the array is no key with its value
an empty key => a key is empty
its key is null or empty => a key is null or empty
the array has => the array has another number of elements than its type

is out of range for => the value is out of range
is not a whole number => the value is not a whole number
is not a number => the value is not a number
has more digits after the point than => the value has too many digits after the point
has more digits than => the value has too many digits
is not true, false, 1 or 0 => the value is not true, false, 1 or 0
is neither a name nor a number of => the value is neither a name nor a number of the Enum
is not a UUID => the value is not a UUID
is not an IP address => the value is not an IP address
as IPv4 needs => the value is a number that is no IPv4 address
is an IPv6 address => the value is an IPv6 address
bytes, more than => the value is too long
is not of the kind of => the value is not of the kind of earlier values; alter the column, or set schema.on_conflict: widen
has a finer fraction of a second => the value has too fine a fraction of a second
give the column a unit (d, s, ms, us, ns) or a layout => the value is a number; give the column a unit or a layout
if its unit is what its size suggests => the value is outside the years 1900 to 2299 if its unit is what its size suggests; give the column a unit
could be a time to the minute => the value could be a time to the minute or a count of milliseconds; give the column a layout or a unit
is not a valid time in the layout => the value is not a valid time in the column's layout
is not a valid date or time => the value is not a valid date or time in a known spelling; for another, give the column a layout
clocks skip it => the value is a time that the zone's clocks skip
write a numeric offset instead => the value has a zone that is not in use at that time; write a numeric offset instead
is not a time like => the value is not a time of day or a duration
has more than a time of day => the value has more than a time of day
has bytes that are not UTF-8 => the value has bytes that are not UTF-8
the schema has no name for the enum's number => the schema has no name for an enum's number; update the schema
the geometry => the geometry cannot be stored in its type
is a boolean, but the type is => the value is a boolean, which does not fit
is a number, but the type is => the value is a number, which does not fit
is text, but the type is => the value is text, which does not fit
is an array, but the type is => the value is an array, which does not fit
is an object, but the type is => the value is an object, which does not fit
but the type is => the value is of a kind that does not fit
the value does not fit
nested deeper than the limit => values are nested deeper than the limit
the limit of => the message is past a limit on its size or its number of values

the handler returned an error without text
the handler set values without calling Append
the handler used a Column that did not come from its Table
`

// eachCause visits the lines of knownCauses in order.
func eachCause(visit func(sign, sentence string) bool) {
	for line := range strings.SplitSeq(knownCauses, "\n") {
		sign, sentence, hasSentence := strings.Cut(line, " => ")
		if !hasSentence {
			sentence = sign
		}
		if sign != "" && !visit(sign, sentence) {
			return
		}
	}
}
