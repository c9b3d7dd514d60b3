package table

import (
	"slices"
	"strings"
)

// Keys says which of a table's rows stand for the same row of a source.
type Keys struct {
	// Engine is the engine's name, without its arguments.
	Engine string
	// Arguments are those of the engine that are no texts. A replacing one has its version and is_deleted columns there.
	Arguments []string
	// Sorting and Partition name the columns of an insert that those keys are computed from.
	Sorting, Partition []string
	// Bare names the columns that the sorting key has as they are, and not within an expression.
	Bare []string
}

// Replaces reports whether a row takes the place of an older one that has the same sorting key.
func (k Keys) Replaces() bool { return strings.HasSuffix(k.Engine, "ReplacingMergeTree") }

func (k Keys) equal(other Keys) bool {
	return k.Replaces() == other.Replaces() && slices.Equal(k.Sorting, other.Sorting) && slices.Equal(k.Partition, other.Partition)
}
