package store

import "chsink/internal/census"

// Counters can answer an audit. A Cluster of real servers is one, and a model need not be.
type Counters interface {
	Census() census.Servers
}

var _ Counters = realCluster{}
