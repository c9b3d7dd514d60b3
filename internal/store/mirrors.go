package store

import (
	"context"

	"chsink/internal/table"
	"chsink/writer"
)

// Mirrors keeps the tables of change streams. A Cluster of real servers is one, and a model need not be.
type Mirrors interface {
	Delete(ctx context.Context, d *writer.Deletion) error
	HasRows(ctx context.Context, name table.Name) (bool, error)
	MarkVersions(ctx context.Context, name table.Name, column string, fromSource bool) error
}

var _ Mirrors = realCluster{}
