package intent

import (
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"slices"

	"chsink/internal/table"
)

// Placement is a fingerprint of the configuration that decides where a message's rows go.
// A batch that is sent again under the same tokens but with another placement loses rows.
type Placement [8]byte

// Moved is the placement in the intent of a batch that has gone to more than one. No configuration
// has it, so nobody sends that batch under its first tokens again, or counts on its rows' places.
func Moved() Placement { return Placement{} }

// Routing is the configuration that a Placement stands for.
type Routing struct {
	Unnest []string
	Signal string
	Table  table.Name
	Filter string
	Routes []Route
	// Weights has an entry for each shard.
	Weights []int
	ShardBy string
	// SourceVersions says that a change stream's versions are not offsets. Its truncations would
	// remove all rows that a batch has stored with offsets.
	SourceVersions bool
}

// Route sends the records for which When holds to Table.
type Route struct {
	When     string
	Table    table.Name
	Continue bool
}

// Placement computes the fingerprint, which is the same in both versions of the intent.
func (r Routing) Placement() Placement {
	var parts []string
	if r.Filter != "" {
		parts = append(parts, "filter", r.Filter)
	}
	for _, route := range r.Routes {
		parts = append(parts, "route", route.When, route.Table.SQL(), fmt.Sprint(route.Continue))
	}
	if len(r.Unnest) > 0 {
		parts = append(parts, "unnest", fmt.Sprintf("%q", r.Unnest))
	}
	if r.Signal != "" {
		parts = append(parts, "signal", r.Signal)
	}
	if r.SourceVersions {
		parts = append(parts, "version", "source")
	}
	if len(r.Weights) > 1 {
		parts = append(parts, "shards", fmt.Sprint(r.Weights), r.ShardBy)
	}

	text := []byte(r.Table.SQL())
	for _, part := range parts {
		text = appendText(text, part)
	}
	sum := sha256.Sum256(text)
	return Placement(sum[:len(Placement{})])
}

// Sharding is what decides a row's shard beside the Placement. It is kept in parts and not as
// one hash, because only some changes matter: a table may be created and a replica replaced.
type Sharding struct {
	// Keys has an entry for each table.
	Keys []KeyID
	// Shards has an entry for each shard.
	Shards []ShardID
}

// KeyID stands for the function that turns a table's shard key into a shard, which depends on
// the key column's type. It is 0 for a table without a key, or one that does not exist yet.
type KeyID uint32

// KeyIDOf takes the text of decode.Plan.ShardFunction.
func KeyIDOf(function string) KeyID {
	if function == "" {
		return 0
	}
	return KeyID(max(crc32.ChecksumIEEE([]byte(function)), 1))
}

// ShardID stands for the address of a shard's first replica.
type ShardID uint16

// ShardIDOf takes a host and port as the configuration or the cluster lists them.
func ShardIDOf(address string) ShardID { return ShardID(crc32.ChecksumIEEE([]byte(address))) }

// KeysChanged reports whether a table that had a key now turns it into shards in another way.
func (s Sharding) KeysChanged(now Sharding) bool {
	for i := range min(len(s.Keys), len(now.Keys)) {
		if s.Keys[i] != 0 && s.Keys[i] != now.Keys[i] {
			return true
		}
	}
	return false
}

// Reordered reports whether a server that was in one shard is now in another. It takes the
// addresses of each shard.
func (s Sharding) Reordered(shards [][]string) bool {
	for was, id := range s.Shards {
		holds := func(addresses []string) bool {
			return slices.ContainsFunc(addresses, func(address string) bool { return ShardIDOf(address) == id })
		}
		stayed := was < len(shards) && holds(shards[was])
		if !stayed && slices.ContainsFunc(shards, holds) {
			return true
		}
	}
	return false
}
