// Package cluster describes a set of ClickHouse servers in plain values: where they are, the
// settings that inserts carry, and what they say about themselves. Package writer talks to them.
package cluster

import "chsink/internal/credential"

// Options says where the servers are and how to log in. Shards lists all servers, unless
// Cluster is set: then the Addresses lead to the servers that list them.
type Options struct {
	Addresses    []string          `mapstructure:"addresses" help:"host:port of the replicas of one shard, or of servers that list the cluster. Required without shards, here or in SINK_CLICKHOUSE_ADDRESSES."`
	Shards       [][]string        `mapstructure:"shards" help:"For each shard, the list of its replicas as host:port."`
	Weights      []int             `mapstructure:"weights" help:"For each entry of shards, its share of the rows, up to 1000. Default: 1 for each."`
	Cluster      string            `mapstructure:"cluster" help:"A cluster in system.clusters, from which the shards and weights are read."`
	ClusterPort  int               `mapstructure:"cluster_port" help:"The port of the cluster's servers, if it is not the one that the cluster lists."`
	Database     string            `mapstructure:"database" help:"The database of the dead-letter table, and of the tables that name none. Default: default."`
	Username     string            `mapstructure:"username" help:"The user. Default: default."`
	Password     credential.Secret `mapstructure:"password" help:"The user's password."`
	PasswordFile string            `mapstructure:"password_file" help:"A file with the password. It is read again for every login."`
	Protocol     string            `mapstructure:"protocol" help:"The protocol of the addresses. Default: native."`
	Compression  string            `mapstructure:"compression" help:"The compression of inserts. auto is none on loopback, and otherwise LZ4. Default: auto."`
	TLS          credential.TLS    `mapstructure:"tls" help:"TLS to ClickHouse. Any key in it turns TLS on."`
}

// MaxShards bounds the shards, and MaxWeight the weight of each.
const (
	MaxShards = 256
	MaxWeight = 1000
)
