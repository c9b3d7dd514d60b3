package store

import (
	"context"

	"chsink/writer"
)

// Mirrors keeps the tables of change streams. A Cluster of real servers is one, and a model need not be.
type Mirrors interface {
	Delete(ctx context.Context, d *writer.Deletion) error
}

var _ Mirrors = realCluster{}
