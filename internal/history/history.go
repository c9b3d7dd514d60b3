// Package history has the questions that a change stream asks of ClickHouse about its keys' past, and their answers.
package history

import (
	"errors"

	"chsink/internal/decode"
	"chsink/internal/table"
)

// ErrUnreadable is in the error of a question that asking again would not answer.
var ErrUnreadable = errors.New("its earlier value cannot be read")

// Query asks for the rows of some keys in one table.
type Query struct {
	Plan                         *decode.Plan
	VersionColumn, DeletedColumn string
	// KeyColumns and Columns are indexes into the plan's. A Row has the values of the latter.
	KeyColumns, Columns []int
	Keys                []Key
}

// Key asks for its latest row up to version First, for one of each later version up to Last, and for its latest after that.
// Of two rows with one version, it gets the one that is not deleted.
type Key struct {
	// Values has the bytes of each of the KeyColumns.
	Values      [][]byte
	First, Last uint64
}

// Row is a row of a key.
type Row struct {
	// Key is an index into the query's.
	Key       uint32
	Version   uint64
	IsDeleted bool
	// Values has the bytes of a text, the JSON of anything else, and nil for NULL.
	Values []*string
}

// Search asks for the dead letters of some keys.
type Search struct {
	Table          table.Name
	Mapping, Topic string
	// KeyHashes has the cityHash64 of each key's bytes.
	KeyHashes  []uint64
	LastOffset int64
}
