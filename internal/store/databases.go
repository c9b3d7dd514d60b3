package store

import (
	"context"

	"chsink/internal/cluster"
)

// Databases tells which servers lack a database. A Cluster of real servers is one, and a model need not be.
type Databases interface {
	MissingDatabases(ctx context.Context, databases []string) []cluster.MissingDatabase
}

var _ Databases = realCluster{}
