package cluster

import (
	"slices"
	"strings"
)

// Setting is a ClickHouse setting for a mapping's inserts.
type Setting struct {
	Name  string `mapstructure:"name" help:"The name of the setting, like insert_quorum."`
	Value string `mapstructure:"value" help:"The value of the setting."`
}

// These pins are for servers that are older than LeastVersion.
const (
	// ForegroundInsert keeps a Distributed table from queueing rows, and OldForegroundInsert is
	// its name before 23.10.
	ForegroundInsert    = "distributed_foreground_insert"
	OldForegroundInsert = "insert_distributed_sync"
	// TokenForEachView keeps two views into one table apart, from 24.2 until 24.7 does so itself.
	TokenForEachView = "update_insert_deduplication_token_in_dependent_materialized_views"
)

// PinnedSettings are whatever a server's profile could set to break the guarantee or to
// change a value. Every insert carries those that its server knows.
func PinnedSettings() []Setting {
	return append(JSONSettings(), []Setting{
		// An acknowledgement must mean that the rows are stored, in every view too.
		{"async_insert", "0"},
		{ForegroundInsert, "1"},
		{OldForegroundInsert, "1"},
		{"skip_unavailable_shards", "0"},
		{"materialized_views_ignore_errors", "0"},
		{"timeout_overflow_mode", "throw"},
		// The token must be honoured, and the block stay one block.
		{"insert_deduplicate", "1"},
		{"deduplicate_insert", "enable"},
		{"deduplicate_insert_select", "enable_when_possible"},
		{"deduplicate_blocks_in_dependent_materialized_views", "1"},
		{TokenForEachView, "1"},
		{"use_strict_insert_block_limits", "0"},
		{"max_insert_threads", "1"},
		// The server must say when it has dropped a block for its token.
		{"send_profile_events", "1"},
		// input() and trials repeat types that the table already has.
		{"allow_suspicious_low_cardinality_types", "1"},
		{"allow_suspicious_fixed_string_types", "1"},
		{"allow_suspicious_variant_types", "1"},
	}...)
}

// JSONSettings are the pins for the typed paths of a JSON column, which arrive as RFC 3339 text, or as null.
func JSONSettings() []Setting {
	return []Setting{{"date_time_input_format", "best_effort"}, {"input_format_null_as_default", "1"}}
}

// PreferredSettings go with every insert too, unless the mapping has its own value or the
// user's profile forbids the change. They are then left out without a word.
func PreferredSettings() []Setting {
	return []Setting{
		// A read-only replica gives up within a second. By default it holds the insert to its deadline.
		{"insert_keeper_max_retries", "2"},
		// input() and trials repeat types that the table already has.
		{"allow_experimental_variant_type", "1"},
		{"allow_experimental_dynamic_type", "1"},
		{"allow_experimental_json_type", "1"},
		{"allow_experimental_nullable_tuple_type", "1"},
	}
}

// QuorumSettings picks those that have an insert wait for other replicas.
func QuorumSettings(settings []Setting) []Setting {
	return slices.DeleteFunc(slices.Clone(settings), func(s Setting) bool { return !strings.HasPrefix(s.Name, "insert_quorum") })
}

// HasQuorum reports whether inserts with these settings wait for more than one replica.
func HasQuorum(settings []Setting) bool {
	return slices.ContainsFunc(settings, func(s Setting) bool { return s.Name == "insert_quorum" && s.Value != "0" && s.Value != "1" })
}
