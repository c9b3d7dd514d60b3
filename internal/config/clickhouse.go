package config

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	"chsink/internal/cluster"
)

func (p *problems) checkSettings(path string, settings []cluster.Setting) {
	// Beside the pinned ones: those set for each insert, and what
	// HTTP would take for a parameter of its own.
	reserved := regexp.MustCompile(`^(insert_deduplication_token|max_partitions_per_insert_block|` +
		`(min|max)_insert_block_size\w*|max_block_size|input_format_(native|allow_errors)\w*|profile|` +
		`query|query_id|database|user|password|(de)?compress|session_\w+|param_\w+)$`)
	for i, s := range settings {
		own := fmt.Sprintf("%s[%d]", path, i)
		switch {
		case !regexp.MustCompile(`^\w+$`).MatchString(s.Name) || !p.given(own+".value"):
			p.add(own, "needs a name and a value, like {name: insert_quorum, value: auto}")
		case s.Name == "max_execution_time":
			p.add(own+".name", "%s is pinned, because the delivery guarantee rests on it; set the mapping's insert_timeout instead", s.Name)
		case reserved.MatchString(s.Name) || contradictsPin(s):
			p.add(own+".name", "%s is pinned, because the delivery guarantee rests on it; remove it", s.Name)
		}
	}
}

func contradictsPin(s cluster.Setting) bool {
	return slices.ContainsFunc(cluster.PinnedSettings(), func(pinned cluster.Setting) bool { return pinned.Name == s.Name && pinned.Value != s.Value })
}

func (p *problems) completeClickHouse(c *cluster.Options) {
	switch {
	case len(c.Shards) == 0:
		p.checkAddresses("clickhouse.addresses", c.Addresses, "localhost:9000")
		if c.Cluster == "" {
			c.Shards = [][]string{c.Addresses}
		}
	case len(c.Addresses) > 0 || c.Cluster != "":
		p.add("clickhouse.shards", "lists every server, so remove addresses and cluster")
	case len(c.Shards) > cluster.MaxShards:
		p.add("clickhouse.shards", "may have at most %d entries", cluster.MaxShards)
	default:
		for i, replicas := range c.Shards {
			p.checkAddresses(fmt.Sprintf("clickhouse.shards[%d]", i), replicas, "localhost:9000")
		}
	}

	if len(c.Weights) > 0 && (len(c.Weights) != len(c.Shards) || slices.Max(c.Weights) == 0 || slices.Max(c.Weights) > cluster.MaxWeight) {
		p.add("clickhouse.weights", "needs one number up to %d for each entry of shards, and not all of them 0", cluster.MaxWeight)
	}
	if c.ClusterPort > 65535 || c.ClusterPort > 0 && c.Cluster == "" {
		p.add("clickhouse.cluster_port", "is the port of the servers of a cluster; set cluster, or remove it")
	}

	c.Database = cmp.Or(c.Database, "default")
	c.Username = cmp.Or(c.Username, "default")
	p.choose("clickhouse.protocol", &c.Protocol, "native", "http")
	p.choose("clickhouse.compression", &c.Compression, "auto", "lz4", "zstd", "none")
	p.completeSecret("clickhouse.password", &c.Password, &c.PasswordFile)
	p.completeTLS("clickhouse.tls", &c.TLS)
}
