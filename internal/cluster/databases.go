package cluster

// MissingDatabase is a database that one server does not have.
type MissingDatabase struct {
	Name, Address string
	// ShardIndex is that of the server's shard, from 0.
	ShardIndex int
}
