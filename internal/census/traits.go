package census

import (
	"encoding/binary"
	"math"
	"time"

	"chsink/internal/column"
	"chsink/internal/decode"
)

// Traits say what a table's rows can prove. Each reason is a clause, like "its engine is Null".
type Traits struct {
	// Lacks names the parts of a position for which the table has no column.
	Lacks []decode.Meta
	// Index is the plan's column that tells the rows of one message apart, or -1.
	Index int
	// NumbersPartitions says that the partition's column is a number, and so is 0 in rows that are older than it.
	NumbersPartitions bool
	// IgnoresShards says that the table places its rows itself, so all count as those of shard 0.
	IgnoresShards bool
	HasViews      bool

	// Uncountable, unless empty, says why the table does not show which messages it was given.
	Uncountable string
	// Removal, unless empty, says why any of its rows may rightly be gone.
	Removal string
	// MergesSiblings says that a row can replace another of the same message, and no other.
	MergesSiblings bool
	// Expiries are the TTLs that remove rows.
	Expiries []Expiry
}

// Expiry is a TTL that removes a row no sooner than After the time in one of the plan's columns.
type Expiry struct {
	Column int
	After  time.Duration
}

// Of is the first second since 1970 at which a row of a block may be removed. It is 0 for a time
// that the server's own arithmetic would not hold. A row that leaves the column to its DEFAULT
// has the time 0 in the block, and so counts as expired.
func (e Expiry) Of(plan *decode.Plan, block column.Block, row int) uint32 {
	const secondsPerDay = 24 * 60 * 60
	t := plan.Schema.Types[e.Column]
	seconds := int64(ValueOf(plan, block, e.Column, row))

	switch {
	case t.Kind == column.Date:
		seconds = (seconds - 1) * secondsPerDay // the day begins earlier in the east
	case t.Scale() > 0:
		seconds /= column.Pow10(t.Scale())
	}

	expires := seconds + int64(e.After/time.Second)
	if seconds <= 0 || seconds > math.MaxUint32 || expires < 0 || expires > math.MaxUint32 {
		return 0
	}
	return uint32(expires)
}

// ValueOf reads the bits of a value of up to eight bytes, in a column that is not LowCardinality.
func ValueOf(plan *decode.Plan, block column.Block, at, row int) uint64 {
	width := plan.Schema.Types[at].Width()

	var padded [8]byte
	copy(padded[:], plan.Schema.Values(block, at)[row*width:][:width])
	return binary.LittleEndian.Uint64(padded[:])
}
