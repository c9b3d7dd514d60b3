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
	Sources         map[string]*Source `mapstructure:"sources"`
	ClickHouse      cluster.Options    `mapstructure:"clickhouse"`
	Mappings        []*Mapping         `mapstructure:"mappings"`
	DeadLetters     DeadLetters        `mapstructure:"dead_letters"`
	Handlers        int                `mapstructure:"handlers"`
	ShutdownTimeout time.Duration      `mapstructure:"shutdown_timeout"`
	MemoryLimit     Size               `mapstructure:"memory_limit"`
	HTTP            HTTP               `mapstructure:"http"`
	Log             Log                `mapstructure:"log"`
}

// Source is a broker cluster. It has the keys that all drivers share.
type Source struct {
	Type           string            `mapstructure:"type"`
	Brokers        []string          `mapstructure:"brokers"`
	Group          string            `mapstructure:"group"`
	StartFrom      Start             `mapstructure:"start_from"`
	SessionTimeout time.Duration     `mapstructure:"session_timeout"`
	OnOffsetLost   string            `mapstructure:"on_offset_lost"`
	TLS            credential.TLS    `mapstructure:"tls"`
	Username       string            `mapstructure:"username"`
	Password       credential.Secret `mapstructure:"password"`
	PasswordFile   string            `mapstructure:"password_file"`
	Registry       registry.Options  `mapstructure:"schema_registry"`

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
	Name            string            `mapstructure:"name"`
	Topic           string            `mapstructure:"topic"`
	Topics          []string          `mapstructure:"topics"`
	TopicPattern    string            `mapstructure:"topic_pattern"`
	Database        string            `mapstructure:"database"`
	Table           string            `mapstructure:"table"`
	TableFromTopic  string            `mapstructure:"table_from_topic"`
	Paused          bool              `mapstructure:"paused"`
	Source          string            `mapstructure:"source"`
	Group           string            `mapstructure:"group"`
	StartFrom       Start             `mapstructure:"start_from"`
	Format          string            `mapstructure:"format"`
	SchemaFile      string            `mapstructure:"schema_file"`
	MessageType     string            `mapstructure:"message_type"`
	CSV             csv.Dialect       `mapstructure:"csv"`
	Envelope        string            `mapstructure:"envelope"`
	Debezium        debezium.Options  `mapstructure:"debezium"`
	Framing         string            `mapstructure:"framing"`
	Signal          string            `mapstructure:"signal"`
	Unnest          decode.Path       `mapstructure:"unnest"`
	Exclude         []decode.Path     `mapstructure:"exclude"`
	Strict          bool              `mapstructure:"strict"`
	FarTimes        column.FarTimes   `mapstructure:"far_times"`
	Filter          string            `mapstructure:"filter"`
	Routes          []Route           `mapstructure:"routes"`
	Schema          Schema            `mapstructure:"schema"`
	UnknownFields   decode.Unknown    `mapstructure:"unknown_fields"`
	ShardBy         decode.ShardKey   `mapstructure:"shard_by"`
	Settings        []cluster.Setting `mapstructure:"settings"`
	Delivery        string            `mapstructure:"delivery"`
	OnViewError     string            `mapstructure:"on_view_error"`
	InsertTimeout   time.Duration     `mapstructure:"insert_timeout"`
	Batch           Batch             `mapstructure:"batch"`
	RateLimit       RateLimit         `mapstructure:"rate_limit"`
	Retry           Retry             `mapstructure:"retry"`
	MaxMessageBytes Size              `mapstructure:"max_message_bytes"`
	Columns         []decode.Rule     `mapstructure:"columns"`
	DeadLetters     DeadLetters       `mapstructure:"dead_letters"`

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
	Rows     int           `mapstructure:"rows"`
	Bytes    Size          `mapstructure:"bytes"`
	Interval time.Duration `mapstructure:"interval"`
}

// RateLimit is the most that one instance reads of a mapping in a second. 0 is no limit.
type RateLimit struct {
	Rows  int  `mapstructure:"rows"`
	Bytes Size `mapstructure:"bytes"`
}

// Retry paces the attempts at a failing batch. Only best_effort counts them.
type Retry struct {
	MinBackoff time.Duration `mapstructure:"min_backoff"`
	MaxBackoff time.Duration `mapstructure:"max_backoff"`
	Attempts   int           `mapstructure:"attempts"`
}

// DeadLetters says what happens to a message that cannot become rows.
type DeadLetters struct {
	Table string        `mapstructure:"table"`
	Topic string        `mapstructure:"topic"`
	TTL   time.Duration `mapstructure:"ttl"`
	Stop  bool          `mapstructure:"stop"`
	Keep  string        `mapstructure:"keep"`
}

// HTTP is the listener for health, status and metrics.
type HTTP struct {
	Listen         string            `mapstructure:"listen"`
	Token          credential.Secret `mapstructure:"token"`
	TokenFile      string            `mapstructure:"token_file"`
	MetricMappings int               `mapstructure:"metric_mappings"`
	Pprof          bool              `mapstructure:"pprof"`
	Peers          []string          `mapstructure:"peers"`
}

// Log shapes the log.
type Log struct {
	Level  string `mapstructure:"level"`
	Format string `mapstructure:"format"`
}
