// Package status is what a running pipeline says about itself, as plain values. Their JSON
// form is the answer of /api/status, and package pipeline gives them to Go programs.
package status

import (
	"fmt"
	"slices"
	"time"
)

// Status is the answer of /api/status.
type Status struct {
	Version     string    `json:"version"`
	Started     time.Time `json:"started"`
	Ready       bool      `json:"ready"`
	MemoryLimit int       `json:"memory_limit"`
	Reloads     Reloads   `json:"reloads"`
	Mappings    []Mapping `json:"mappings"`
	// UptimeSeconds is the time since Started, by the pipeline's own clock.
	UptimeSeconds float64 `json:"uptime_seconds"`
	// WrongToken says that the HTTP request for this status had a token other than http.token.
	WrongToken bool `json:"wrong_token,omitempty"`
}

// Reloads counts the attempts to follow the file. Error says why the last was refused, or why a
// source that a reload has opened is stopped.
type Reloads struct {
	Count int    `json:"count"`
	Error string `json:"error,omitempty"`
	// SourceStopped says that Error is about a source, and that the file is in force.
	SourceStopped bool `json:"source_stopped,omitempty"`
}

// State is what a mapping is doing.
type State string

// The states.
const (
	Starting State = "starting"
	Running  State = "running"
	Waiting  State = "waiting" // retrying after a failure
	Stalled  State = "stalled" // some or all of it has been without progress for a while
	Paused   State = "paused"  // until someone acts
)

// States lists the states from good to bad.
func States() []State { return []State{Running, Starting, Waiting, Stalled, Paused} }

func (s State) isWorseThan(other State) bool {
	return slices.Index(States(), s) > slices.Index(States(), other)
}

// Cause is the kind of thing that holds a mapping up. The set is small and fixed,
// because it is a metric's label.
type Cause string

// The causes.
const (
	CauseClickHouse  Cause = "clickhouse"
	CauseSchema      Cause = "schema"
	CauseAccess      Cause = "access"
	CauseView        Cause = "view"
	CauseDeadLetters Cause = "dead_letters"
	CauseSource      Cause = "source"
	CauseGuarantee   Cause = "guarantee"
	CauseRegistry    Cause = "registry"
	CauseOperator    Cause = "operator"
	CauseHandler     Cause = "handler"
)

// Causes lists the causes.
func Causes() []Cause {
	return []Cause{
		CauseClickHouse, CauseSchema, CauseAccess, CauseView, CauseDeadLetters, CauseSource, CauseGuarantee, CauseRegistry, CauseOperator, CauseHandler,
	}
}

// Mapping is the status of one mapping on this instance.
type Mapping struct {
	Name         string   `json:"name"`
	Source       string   `json:"source"`
	Group        string   `json:"group"`
	Topics       []string `json:"topics"`
	TopicPattern string   `json:"topic_pattern,omitempty"`
	Table        string   `json:"table"`
	Delivery     string   `json:"delivery"`
	// MatchedTopics has the topics that TopicPattern matches. TableNames has the tables of
	// table_from_topic and of the routes. Each is sorted, and ends after MostNames.
	MatchedTopics []string `json:"matched_topics,omitempty"`
	TableNames    []string `json:"table_names,omitempty"`
	// TableCount is the number of tables of table_from_topic.
	TableCount int `json:"table_count,omitempty"`
	// MetricName is its label in the metrics.
	MetricName string `json:"-"`

	State   State  `json:"state"`
	Stalled bool   `json:"stalled"` // also while paused
	Cause   Cause  `json:"cause,omitempty"`
	Reason  string `json:"reason,omitempty"`
	// Quotes says that the reason may have part of a message in it.
	Quotes          bool `json:"-"`
	PausedByCommand bool `json:"paused_by_command"`
	// PausedByConfiguration says that the mapping has paused: true.
	PausedByConfiguration bool `json:"paused_by_configuration,omitempty"`
	// Held says that a batch has paused the mapping, and that a resume would waive its reason.
	Held bool `json:"held,omitempty"`
	// Refusing says that the latest messages have all become dead letters, whatever the state. With
	// table_from_topic that holds for at least one table, and RefusingTables has up to MostTroubled of those.
	Refusing       bool     `json:"refusing,omitempty"`
	RefusingTables []string `json:"refusing_tables,omitempty"`
	// Replaying says that this instance is replaying the mapping's dead letters, or trying that in a dry run.
	Replaying bool `json:"replaying,omitempty"`
	// RateLimited says that rate_limit is holding the reading back.
	RateLimited bool `json:"rate_limited,omitempty"`
	// TroubledCount is the number of tables that are held up on this instance, and Troubled has the
	// worst of them. Only a mapping with table_from_topic has any, and Add leaves both as they are.
	TroubledCount int             `json:"troubled_count"`
	Troubled      []TroubledTable `json:"troubled_tables,omitempty"`

	Counts
	MessagesPerSecond float64 `json:"messages_per_second"`
	LagMessages       int64   `json:"lag_messages"`
	LagSeconds        float64 `json:"lag_seconds"`
	// LagUnknown says that some or all of the lag is not known, so the two figures are lower bounds.
	LagUnknown     bool        `json:"lag_unknown"`
	BacklogBytes   int         `json:"backlog_bytes"`
	PartitionCount int         `json:"partition_count"`
	Partitions     []Partition `json:"partitions"`
	// UnfilledCount is the number of columns that no row has had a value for, and Unfilled has the first of them.
	UnfilledCount int              `json:"unfilled_count"`
	Unfilled      []UnfilledColumn `json:"unfilled_columns,omitempty"`
	// FrequentUnknown has the most frequent of the fields that no column takes.
	FrequentUnknown []UnknownField `json:"frequent_unknown_fields,omitempty"`
	// History has a point for every five seconds, the latest last.
	History []Point `json:"history,omitempty"`
}

// Point is the rate and the lag at one time.
type Point struct {
	Rate float64 `json:"rate"`
	Lag  int64   `json:"lag"`
	// LagUnknown says that Lag is a lower bound.
	LagUnknown bool `json:"lag_unknown,omitempty"`
}

// DescribeLag words one of the mapping's figures of lag, so that a lower bound is not taken for the whole.
func DescribeLag[T int64 | time.Duration](figure T, unknown bool) string {
	switch {
	case !unknown:
		return fmt.Sprint(figure)
	case figure == 0:
		return "unknown"
	}
	return fmt.Sprint("at least ", figure)
}

// Add adds the figures of another worker or instance, and takes its state if that is worse,
// or is the same and has the only reason.
func (m *Mapping) Add(other Mapping) {
	m.Counts.Add(other.Counts)
	m.MessagesPerSecond += other.MessagesPerSecond
	m.LagMessages += other.LagMessages
	m.BacklogBytes += other.BacklogBytes
	m.PartitionCount += other.PartitionCount
	m.LagSeconds = max(m.LagSeconds, other.LagSeconds)
	m.LagUnknown = m.LagUnknown || other.LagUnknown
	m.RateLimited = m.RateLimited || other.RateLimited
	m.Stalled = m.Stalled || other.Stalled
	m.Held = m.Held || other.Held
	m.Refusing = m.Refusing || other.Refusing
	m.addCoverage(other)

	if other.State.isWorseThan(m.State) || other.State == m.State && m.Reason == "" {
		m.State = other.State
		m.Cause = other.Cause
		m.Reason = other.Reason
		m.Quotes = other.Quotes
	}
}

// Counts are totals since the pipeline was made.
type Counts struct {
	Messages           int64 `json:"messages"`
	Rows               int64 `json:"rows"`
	DeadLetters        int64 `json:"dead_letters"`
	Tombstones         int64 `json:"tombstones"`
	Filtered           int64 `json:"filtered_messages"`
	UnknownFields      int64 `json:"unknown_fields"`
	Retries            int64 `json:"retries"`
	Dropped            int64 `json:"dropped_messages"`
	Lost               int64 `json:"lost_messages"`
	Resets             int64 `json:"offset_resets"`
	Replays            int64 `json:"replays"`
	Repaired           int64 `json:"repaired_messages"`
	PossibleDuplicates int64 `json:"possible_duplicates"`
}

// Add adds the other counts to these.
func (c *Counts) Add(other Counts) {
	c.Messages += other.Messages
	c.Rows += other.Rows
	c.DeadLetters += other.DeadLetters
	c.Tombstones += other.Tombstones
	c.Filtered += other.Filtered
	c.UnknownFields += other.UnknownFields
	c.Retries += other.Retries
	c.Dropped += other.Dropped
	c.Lost += other.Lost
	c.Resets += other.Resets
	c.Replays += other.Replays
	c.Repaired += other.Repaired
	c.PossibleDuplicates += other.PossibleDuplicates
}

// DeadLetter describes a recent dead letter. Value is the start of its message.
type DeadLetter struct {
	Time      time.Time `json:"time"`
	Topic     string    `json:"topic"`
	Partition string    `json:"partition"`
	Offset    int64     `json:"offset"`
	Column    string    `json:"column"`
	Reason    string    `json:"reason"`
	Value     string    `json:"value"`
}
