// Package history has the questions that a change stream asks of ClickHouse about its keys' past, and their answers.
package history

import (
	"bytes"
	"errors"

	"github.com/go-faster/city"

	"chsink/internal/decode"
	"chsink/internal/table"
)

// ErrUnreadable is in the error of a question that asking again would not answer.
var ErrUnreadable = errors.New("its earlier value cannot be read")

// ErrTooMuch is in the error of a question that has outgrown the server's memory.
var ErrTooMuch = errors.New("reading the earlier rows of a batch's keys")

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

// KeyHashSQL is HashOf for the column key.
const KeyHashSQL = `cityHash64(if(startsWith(key, '\0'), substring(key, 6), splitByString('"payload":', key)[-1]))`

// HashOf leaves out a key's schema, or its id, which can change while the key stays the same.
func HashOf(key []byte) uint64 {
	const idBytes, beforePayload = 5, `"payload":`
	if len(key) > 0 && key[0] == 0 {
		return city.CH64(key[min(idBytes, len(key)):])
	}
	parts := bytes.Split(key, []byte(beforePayload))
	return city.CH64(parts[len(parts)-1])
}

// Search asks for the dead letters of some keys.
type Search struct {
	Table          table.Name
	Mapping, Topic string
	// KeyHashes has the HashOf each key.
	KeyHashes  []uint64
	LastOffset int64
}
