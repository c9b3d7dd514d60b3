// Package config reads the YAML configuration. Every mistake is reported, all at
// once, with its file, line and remedy.
package config

import (
	"bytes"
	"encoding/json"
	"regexp"
	"time"

	"chsink/internal/cluster"
	"chsink/internal/column"
	"chsink/internal/credential"
	"chsink/internal/decode"
	"chsink/internal/format/csv"
	"chsink/internal/format/debezium"
	"chsink/internal/registry"
	"chsink/source"
)

// Config is a whole configuration, with every default filled in.
type Config struct {
	Sources         map[string]*Source `mapstructure:"sources" help:"The broker clusters, each under a name of letters, digits, - and _."`
	ClickHouse      cluster.Options    `mapstructure:"clickhouse" help:"The ClickHouse servers and the login. Required, unless SINK_CLICKHOUSE_ variables supply it."`
	Mappings        []*Mapping         `mapstructure:"mappings" help:"What is read, and into which tables."`
	DeadLetters     DeadLetters        `mapstructure:"dead_letters" help:"What happens to a message that cannot become rows."`
	Handlers        int                `mapstructure:"handlers" help:"The number of goroutines that decode. By default, one for each core."`
	ShutdownTimeout time.Duration      `mapstructure:"shutdown_timeout" help:"The time for writing and confirming after SIGTERM. Default: 25s."`
	MemoryLimit     Size               `mapstructure:"memory_limit" help:"The memory of the whole process, at least 64MiB. Default: 256MiB."`
	HTTP            HTTP               `mapstructure:"http" help:"The listener for the status page, health, metrics and controls."`
	Log             Log                `mapstructure:"log" help:"The log, which goes to standard error."`

	// Warnings are about text that has loaded, and yet looks like a mistake. Each has its file and line, or its variable.
	Warnings []string
}

// Source is a broker cluster. It has the keys that all drivers share.
type Source struct {
	Type           string            `mapstructure:"type" help:"The kind of broker. Default: kafka."`
	Brokers        []string          `mapstructure:"brokers" help:"host:port of brokers, name servers or masters. Required, here or in SINK_SOURCES_NAME_BROKERS."`
	Group          string            `mapstructure:"group" help:"The consumer group. Instances with the same group share the partitions. Default: chsink."`
	StartFrom      Start             `mapstructure:"start_from" help:"Where a group without offsets starts: earliest, latest or an RFC 3339 time. Default: earliest."`
	SessionTimeout time.Duration     `mapstructure:"session_timeout" help:"How long a silent instance keeps its partitions. Default: 30s."`
	OnOffsetLost   string            `mapstructure:"on_offset_lost" help:"Whether to go on or to stop when unread messages are gone. Default: earliest."`
	TLS            credential.TLS    `mapstructure:"tls" help:"TLS to the brokers. Any key in it turns TLS on."`
	Username       string            `mapstructure:"username" help:"The user, client id or access key."`
	Password       credential.Secret `mapstructure:"password" help:"The password, client secret or secret key."`
	PasswordFile   string            `mapstructure:"password_file" help:"A file with the password. It is read again for every login."`
	Registry       registry.Options  `mapstructure:"schema_registry" help:"The registry that has the schemas of the messages."`

	// connection is what the keys tell the driver, its own among them. It has no functions,
	// so that two sources can be compared.
	connection source.Config
}

// The delivery modes.
const (
	AtLeastOnce = "at_least_once"
	ExactlyOnce = "exactly_once"
	BestEffort  = "best_effort"
)

// The values of envelope.
const (
	DebeziumEnvelope = "debezium"
	ConnectEnvelope  = "connect"
)

// The values of dead_letters.keep.
const (
	KeepMessage  = "message"
	KeepPosition = "position"
)

// The values of on_view_error.
const (
	WaitForView    = "wait"
	DeadLetterView = "dead_letter"
)

// Mapping sends topics to a table. After Load, Topics includes Topic.
type Mapping struct {
	Name            string            `mapstructure:"name" help:"The name in logs, metrics and dead letters. By default the only topic, or else the table or the pattern."`
	Topic           string            `mapstructure:"topic" help:"The topic to read."`
	Topics          []string          `mapstructure:"topics" help:"Several topics to read."`
	TopicPattern    string            `mapstructure:"topic_pattern" help:"A regular expression for the whole names of the topics to read."`
	Database        string            `mapstructure:"database" help:"The database of the table. Default: clickhouse.database."`
	Table           string            `mapstructure:"table" help:"The table to fill. A dot is part of its name."`
	TableFromTopic  string            `mapstructure:"table_from_topic" help:"The table for each topic of topic_pattern, like logs_$1."`
	Paused          bool              `mapstructure:"paused" help:"Hold the partitions, and read nothing."`
	Source          string            `mapstructure:"source" help:"The source to read from. Required if there are several."`
	Group           string            `mapstructure:"group" help:"The consumer group. By default, that of the source."`
	StartFrom       Start             `mapstructure:"start_from" help:"earliest, latest or an RFC 3339 time. By default, that of the source."`
	Format          string            `mapstructure:"format" help:"The format of the messages. Default: json."`
	SchemaFile      string            `mapstructure:"schema_file" help:"An .avsc or .proto file, for messages that name no schema in a registry."`
	MessageType     string            `mapstructure:"message_type" help:"The Protobuf message of schema_file, if that has several."`
	CSV             csv.Dialect       `mapstructure:"csv" help:"How the formats csv and tsv are written."`
	Envelope        string            `mapstructure:"envelope" help:"The wrapper around each record: a Debezium change event, or Kafka Connect's schema and payload."`
	Debezium        debezium.Options  `mapstructure:"debezium" help:"How change events become rows."`
	Framing         string            `mapstructure:"framing" help:"Says that a message has any number of Protobuf records, each behind its length."`
	Signal          string            `mapstructure:"signal" help:"What OpenTelemetry messages hold. Required for otlp_proto and otlp_json."`
	Unnest          decode.Path       `mapstructure:"unnest" help:"The path to an array, like orders.items, of which each element gives a row."`
	Exclude         []decode.Path     `mapstructure:"exclude" help:"The paths of fields that must not be stored, like user.email."`
	Strict          bool              `mapstructure:"strict" help:"Make a dead letter where only the type's zero could stand for a missing value."`
	FarTimes        column.FarTimes   `mapstructure:"far_times" help:"What a time outside its column's range becomes: dead_letter, nearest or null. Default: dead_letter."`
	Filter          string            `mapstructure:"filter" help:"A condition that a record must meet to be stored, like amount > 0."`
	Routes          []Route           `mapstructure:"routes" help:"Conditions that send records to other tables. The first that holds takes the record."`
	Schema          Schema            `mapstructure:"schema" help:"Lets tables be created, and columns be added and widened."`
	UnknownFields   decode.Unknown    `mapstructure:"unknown_fields" help:"What becomes of a field without a column: skip, dead_letter or column.NAME. Default: skip."`
	ShardBy         decode.ShardKey   `mapstructure:"shard_by" help:"The column that decides a row's shard, or cityHash64(COLUMN)."`
	Settings        []cluster.Setting `mapstructure:"settings" help:"ClickHouse settings for the inserts."`
	Delivery        string            `mapstructure:"delivery" help:"The delivery guarantee. Default: at_least_once."`
	OnViewError     string            `mapstructure:"on_view_error" help:"What happens when a materialized view throws on a row. Default: wait."`
	InsertTimeout   time.Duration     `mapstructure:"insert_timeout" help:"How long the server gives an insert, from 1s to 1h. Default: 60s."`
	Batch           Batch             `mapstructure:"batch" help:"When rows are written: at whichever limit comes first."`
	RateLimit       RateLimit         `mapstructure:"rate_limit" help:"The most that each instance reads for this mapping in a second."`
	Retry           Retry             `mapstructure:"retry" help:"The waits between attempts at a batch that fails."`
	MaxMessageBytes Size              `mapstructure:"max_message_bytes" help:"A larger message is a dead letter. Default: 16MiB, or less with a small memory_limit."`
	Columns         []decode.Rule     `mapstructure:"columns" help:"The columns that do not simply take the field of their own name."`
	DeadLetters     DeadLetters       `mapstructure:"dead_letters" help:"Replaces the top level's dead_letters keys for this mapping."`

	// These are what the source's driver makes of its own keys.
	Tags         []string
	SQL92        string
	TopicOptions source.TopicOptions

	// pattern is TopicPattern for whole names, or nil.
	pattern *regexp.Regexp
	// maxRowBytes is what the rows of one message of a signal may take, and 0 for other formats.
	maxRowBytes Size
	// sharesTableWith is, for a change stream, another mapping that names one of its tables.
	sharesTableWith string
}

// Equal reports whether both say the same, wherever they stand in their files.
func (m *Mapping) Equal(other *Mapping) bool {
	first, _ := json.Marshal(m) // every field can be encoded
	second, _ := json.Marshal(other)
	return bytes.Equal(first, second) && m.sharesTableWith == other.sharesTableWith
}

// Batch says when rows are flushed: at whichever limit comes first.
type Batch struct {
	Rows     int           `mapstructure:"rows" help:"The rows of a full batch, at most 1000000. Default: 200000."`
	Bytes    Size          `mapstructure:"bytes" help:"The decoded size of a full batch. Default: 32MiB, or less with a small memory_limit."`
	Interval time.Duration `mapstructure:"interval" help:"How long a batch waits for more after its first message. Default: 1s."`
}

// RateLimit is the most that one instance reads of a mapping in a second. 0 is no limit.
type RateLimit struct {
	Rows  int  `mapstructure:"rows" help:"Rows in a second. By default there is no limit."`
	Bytes Size `mapstructure:"bytes" help:"Bytes of messages read in a second, like 10MiB. By default there is no limit."`
}

// Retry paces the attempts at a failing batch. Only best_effort counts them.
type Retry struct {
	MinBackoff time.Duration `mapstructure:"min_backoff" help:"The first wait, which then doubles. Default: 100ms."`
	MaxBackoff time.Duration `mapstructure:"max_backoff" help:"The longest wait. Default: 10s."`
	Attempts   int           `mapstructure:"attempts" help:"The attempts after which best_effort drops a batch. The other modes never drop one. Default: 3."`
}

// DeadLetters says what happens to a message that cannot become rows.
type DeadLetters struct {
	Table string        `mapstructure:"table" help:"The dead-letter table in clickhouse.database, which is created if it is missing. Default: sink_dead_letters."`
	Topic string        `mapstructure:"topic" help:"A topic of the mapping's source that takes the dead letters in place of the table."`
	TTL   time.Duration `mapstructure:"ttl" help:"How long the table keeps dead letters, like 30d. It applies when the table is created."`
	Stop  bool          `mapstructure:"stop" help:"Pause at a bad message, and make no dead letter."`
	Keep  string        `mapstructure:"keep" help:"Whether a dead letter holds the whole message, or only its position. Default: message."`
}

// HTTP is the listener for health, status and metrics.
type HTTP struct {
	Listen         string            `mapstructure:"listen" help:"The host and port to listen on. Default: 127.0.0.1:9108."`
	Token          credential.Secret `mapstructure:"token" help:"The bearer token for the controls, and for whatever shows messages."`
	TokenFile      string            `mapstructure:"token_file" help:"A file with the token. It is read again while sink runs."`
	MetricMappings int               `mapstructure:"metric_mappings" help:"How many mappings get a label of their own in the metrics. Default: 200."`
	Pprof          bool              `mapstructure:"pprof" help:"Serve Go's profiles under /debug/pprof/, behind the token."`
	Peers          []string          `mapstructure:"peers" help:"For the status page: host:port of the other instances, where one name may resolve to all of them."`
}

// Log shapes the log.
type Log struct {
	Level  string `mapstructure:"level" help:"The lowest level that is logged. Default: info."`
	Format string `mapstructure:"format" help:"The form of each line. Default: text."`
}
