package column

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"slices"

	"chsink/internal/shortmap"
)

// dictionary indexes the distinct values of a LowCardinality builder. The
// values themselves stay in the builder's data, already encoded.
type dictionary struct {
	indexes []uint32 // one entry for each row
	ends    []uint32 // where each entry ends in the data
	slots   []uint32 // open addressing; 0 is free, as entry 0 is never looked up
	seed    maphash.Seed
	short   shortmap.Map // takes the place of slots for short strings
	// successors has the long string that last came after an entry, or 0. Entries share its places.
	successors [64]uint32
}

func newDictionary() *dictionary {
	return &dictionary{slots: make([]uint32, 64), seed: maphash.MakeSeed()}
}

// reset leaves only entry 0, which ends at firstEnd.
func (d *dictionary) reset(firstEnd int) {
	d.indexes = d.indexes[:0]
	d.ends = append(d.ends[:0], uint32(firstEnd))
	clear(d.slots)
	clear(d.successors[:])
	d.short.Clear()
}

func (d *dictionary) addEntry(end int) uint32 {
	d.ends = append(d.ends, uint32(end))
	return uint32(len(d.ends) - 1)
}

// intern records a row with the value data[start:], and takes that value off
// the data again if it is already known.
func (d *dictionary) intern(data []byte, start int) []byte {
	slot := d.find(data, data[start:])
	if *slot != 0 {
		d.indexes = append(d.indexes, *slot)
		return data[:start]
	}

	*slot = d.addEntry(len(data))
	d.indexes = append(d.indexes, *slot)
	if 2*len(d.ends) > len(d.slots) {
		d.grow(data)
	}
	return data
}

// grow makes more slots, and enters each value again.
func (d *dictionary) grow(data []byte) {
	d.slots = make([]uint32, 4<<bits.Len(uint(len(d.ends))))
	for entry := 1; entry < len(d.ends); entry++ {
		*d.find(data, data[d.ends[entry-1]:d.ends[entry]]) = uint32(entry)
	}
}

// find returns the slot of a value, or the free one that it would take.
func (d *dictionary) find(data, value []byte) *uint32 {
	for at := maphash.Bytes(d.seed, value); ; at++ {
		slot := &d.slots[at&uint64(len(d.slots)-1)]
		if *slot == 0 || string(data[d.ends[*slot-1]:d.ends[*slot]]) == string(value) {
			return slot
		}
	}
}

// indexWidth is the base-2 logarithm of the bytes that an index needs.
func (d *dictionary) indexWidth() int {
	switch {
	case len(d.ends) <= 1<<8:
		return 0
	case len(d.ends) <= 1<<16:
		return 1
	}
	return 2
}

// encode turns the entries, in place, into the rows as one run with its own keys. The server reads
// any number of such runs in a row, so dictionaries never need merging.
func (d *dictionary) encode(entries []byte) []byte {
	if len(d.indexes) == 0 {
		return entries[:0]
	}

	const hasOwnKeys = 1 << 9
	width := d.indexWidth()
	var header [16]byte
	binary.LittleEndian.PutUint64(header[:], uint64(width|hasOwnKeys))
	binary.LittleEndian.PutUint64(header[8:], uint64(len(d.ends)))
	out := slices.Insert(entries, 0, header[:]...)

	out = binary.LittleEndian.AppendUint64(out, uint64(len(d.indexes)))
	for _, index := range d.indexes {
		switch width {
		case 0:
			out = append(out, byte(index))
		case 1:
			out = binary.LittleEndian.AppendUint16(out, uint16(index))
		default:
			out = binary.LittleEndian.AppendUint32(out, index)
		}
	}
	return out
}
