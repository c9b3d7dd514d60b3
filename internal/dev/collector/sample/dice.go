package sample

import (
	"encoding/binary"
	"math/rand/v2"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

// morning is 2025-03-04 05:06:07 UTC, in nanoseconds. Most times lie shortly after it.
const morning = 1_741_064_767_000_000_000

// dice makes the choices for one message.
type dice struct{ *rand.Rand }

func newDice(seed uint64) dice { return dice{rand.New(rand.NewPCG(seed, 4317))} }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) randomTraceID() (id pcommon.TraceID) {
	binary.BigEndian.PutUint64(id[:8], d.Uint64())
	binary.BigEndian.PutUint64(id[8:], d.Uint64())
	return id
}

func (d dice) randomSpanID() (id pcommon.SpanID) {
	binary.BigEndian.PutUint64(id[:], d.Uint64())
	return id
}
