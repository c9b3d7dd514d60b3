package decode

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/go-faster/city"

	"chsink/internal/column"
)

// runLength is how many consecutive offsets go to one shard when there is no key.
const runLength = 4096

// sharder gives each row its shard, from nothing but its message and position. A batch that
// is built again must be split in the same way, also by a later release, so the choice is
// part of the intent's format.
type sharder struct {
	shards int
	// slots has each shard as often as its weight, as a Distributed table does.
	slots  []uint8
	key    int // the column, or -1
	hashed bool
}

// setSharder checks the shard key, and gives the plan a sharder if there are several shards.
func (p *Plan) setSharder(weights []int, key ShardKey) error {
	s := &sharder{shards: len(weights), key: -1}
	for shard, weight := range weights {
		s.slots = append(s.slots, slices.Repeat([]uint8{uint8(shard)}, weight)...)
	}

	knowsColumns := !p.Table.Missing || p.options.Outline != nil
	if key != "" && knowsColumns {
		name, hashed := key.Column()
		s.key = p.columnIndex(name)
		if s.key < 0 {
			return fmt.Errorf("shard_by: %s has no column %q that a message fills", p.Table.Name, name)
		}

		t := p.Schema.Types[s.key]
		if !t.Scalar() {
			return fmt.Errorf("shard_by: column %q is %s, but a key must be a single value", name, t)
		}
		s.hashed = hashed || !t.SmallInteger()
	}

	if len(weights) > 1 {
		p.sharder = s
	}
	return nil
}

// HasShards reports whether there are several.
func (p *Plan) HasShards() bool { return p.sharder != nil }

// PlaceBy has a key decide the shard of the current message's further rows.
func (r *Rows) PlaceBy(key uint64) { r.placeKey, r.isPlaced = key, true }

// assignShard notes the shard of the row that has just been finished.
func (r *Rows) assignShard() error {
	s := r.plan.sharder

	var key uint64
	switch {
	case r.isPlaced:
		key = r.placeKey
	case s.key < 0:
		m := r.message
		partition := append(r.json.borrow(m.Partition.Topic), m.Partition.Name...)
		key = uint64(crc32.ChecksumIEEE(partition)) + uint64(m.Offset/runLength)
	default:
		c := &r.plan.Columns[s.key]
		if c.Flag >= 0 && !r.columns[s.key].has(r.count-1) {
			return &Error{c.Name, errors.New("it has no value, and shard_by cannot know the DEFAULT that the server would give it")}
		}
		key = s.keyOf(r.Value(s.key)) // opening the next row gives this one its default
	}

	r.places = append(r.places[:r.count-1], s.slots[key%uint64(len(s.slots))])
	return nil
}

// keyOf turns a builder's last value into the number that the server would shard it by:
// the integer itself, or its cityHash64.
func (s *sharder) keyOf(b *column.Builder) uint64 {
	t, value := b.Type, b.Last()
	if !t.HashedAsWord() {
		return city.CH64(value)
	}

	var padded [8]byte
	copy(padded[:], value)
	word := binary.LittleEndian.Uint64(padded[:])
	if s.hashed {
		return IntHash64(word)
	}

	// The server extends the sign of an Int8 or Int16 to 32 bits, and reads those as unsigned.
	if unused := 32 - 8*len(value); t.Kind == column.Int && unused > 0 {
		return uint64(uint32(int32(word<<unused) >> unused))
	}
	return word
}

// IntHash64 is ClickHouse's function of that name, which its cityHash64 uses for a number.
func IntHash64(x uint64) uint64 {
	x ^= 0x4CF2D2BAAE6DA887
	x = (x ^ x>>33) * 0xFF51AFD7ED558CCD
	x = (x ^ x>>33) * 0xC4CEB9FE1A85EC53
	return x ^ x>>33
}

// OfMessageOn is the number of rows that the current message has given one shard.
func (r *Rows) OfMessageOn(shard int) int {
	if r.plan.sharder == nil && r.keeps == nil || r.OfMessage() == 0 {
		return r.OfMessage()
	}
	return bytes.Count(r.places[r.changes.first:r.count], []byte{uint8(shard)})
}

// FreezeShards is Freeze with one block for each shard, which it appends.
func (r *Rows) FreezeShards(blocks []column.Block) []column.Block {
	if r.keeps != nil {
		return r.freezeWanted(blocks)
	}
	s := r.plan.sharder
	if s == nil {
		return append(blocks, r.Freeze())
	}

	first := len(blocks)
	blocks = append(blocks, make([]column.Block, s.shards)...)

	places := r.places[:min(r.count, len(r.places))]
	switch {
	case len(places) == 0:
		r.Freeze()
	case slices.Min(places) == slices.Max(places):
		blocks[first+int(places[0])] = r.Freeze()
	default:
		r.complete()
		r.scatter(places, s.shards)
		r.reset()
		for shard, builders := range r.shards {
			blocks[first+shard] = r.plan.Schema.Freeze(builders)
		}
	}
	return blocks
}

// scatter moves each row to the builders of its shard.
func (r *Rows) scatter(places []uint8, shards int) {
	for len(r.shards) < shards {
		r.shards = append(r.shards, r.plan.Schema.NewBuilders())
	}

	counts := make([]int, len(r.shards))
	r.ranks = r.ranks[:0]
	for _, place := range places {
		r.ranks = append(r.ranks, counts[place])
		counts[place]++
	}

	to := make([]*column.Builder, len(r.shards))
	move := func(i int, gaps []column.Gap) {
		for shard := range to {
			to[shard] = r.shards[shard][i]
		}
		r.builders[i].Scatter(to, places, gaps, r.ranks)
		r.builders[i].Reset()
		for shard, b := range to {
			b.Pad(counts[shard])
		}
	}
	for i := range r.columns {
		move(i, r.columns[i].gaps)
	}
	for _, i := range r.plan.flagged {
		move(r.plan.Columns[i].Flag, r.columns[i].gaps)
	}
}
