package column

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"runtime"
)

// wireForm describes a column on the wire: a prefix, then its streams in order.
// Each stream of a joined column is that stream of every part in turn.
type wireForm struct {
	prefix      []byte
	firstStream int
	offsets     []bool // for each stream: does it hold an Array's end offsets?
}

// Schema is the list of columns that a set of blocks share.
type Schema struct {
	Names []string
	Types []*Type

	forms   []wireForm
	streams int
}

// Add appends a column and returns its index.
func (s *Schema) Add(name string, t *Type) int {
	form := wireForm{firstStream: s.streams}
	form.describe(t)

	s.Names = append(s.Names, name)
	s.Types = append(s.Types, t)
	s.forms = append(s.forms, form)
	s.streams += len(form.offsets)
	return len(s.Types) - 1
}

// describe adds the prefix and the streams of a type, and of the types within it.
func (f *wireForm) describe(t *Type) {
	const (
		dictionaryPerRun   = 1
		jsonAsText         = 1
		dynamicVersion     = 1
		plainDiscriminator = 0
	)
	switch {
	case t.LowCardinality:
		f.prefix = binary.LittleEndian.AppendUint64(f.prefix, dictionaryPerRun)
	case t.Kind == JSON:
		f.prefix = binary.LittleEndian.AppendUint64(f.prefix, jsonAsText)
	case t.Kind == Dynamic:
		f.prefix = binary.LittleEndian.AppendUint64(f.prefix, dynamicVersion)
		f.prefix = append(f.prefix, 0, 0) // no members beside the self-describing one
		fallthrough
	case t.Kind == Variant:
		f.prefix = binary.LittleEndian.AppendUint64(f.prefix, plainDiscriminator)
	}

	// Two streams for each level, either of which may stay empty.
	f.offsets = append(f.offsets, false, t.Kind == Array || t.Kind == Map)
	for _, elem := range t.stored() {
		f.describe(elem)
	}
}

// NewBuilders returns an empty builder for each column.
func (s *Schema) NewBuilders() []*Builder {
	builders := make([]*Builder, len(s.Types))
	for i, t := range s.Types {
		builders[i] = NewBuilder(t)
	}
	return builders
}

// Block is an immutable run of rows. The zero Block has none.
type Block struct {
	Rows int

	data []byte
	ends []int // of each stream in data
}

// Size is the memory that the block holds.
func (b Block) Size() int { return cap(b.data) + 8*cap(b.ends) }

func (b Block) stream(i int) []byte {
	switch {
	case b.Rows == 0:
		return nil
	case i == 0:
		return b.data[:b.ends[0]]
	}
	return b.data[b.ends[i-1]:b.ends[i]]
}

// hugeBlock is the size from which garbage is collected before a block is made. The builders have
// left several times that behind as they grew, and one allocation would take the process past its limit.
const hugeBlock = 24 << 20

// Freeze moves the rows of the schema's builders into a block of exactly their
// size, and resets the builders.
func (s *Schema) Freeze(builders []*Builder) Block {
	block := Block{Rows: builders[0].rows}
	if block.Rows > 0 {
		streams := builders[0].streams[:0]
		for _, b := range builders {
			streams = b.appendStreams(streams)
		}
		builders[0].streams = streams

		size := 0
		block.ends = make([]int, len(streams))
		for i, stream := range streams {
			size += len(stream)
			block.ends[i] = size
		}

		if size >= hugeBlock {
			runtime.GC()
		}
		block.data = bytes.Join(streams, nil) // which, unlike make, does not clear the memory first
		clear(streams)
	}

	for _, b := range builders {
		b.Reset()
	}
	return block
}

// appendStreams lists the builder's streams. It must be reset before it takes further values.
func (b *Builder) appendStreams(streams [][]byte) [][]byte {
	if b.dict != nil {
		b.data = b.dict.encode(b.data)
	}
	streams = append(streams, b.nulls, b.data)
	for _, elem := range b.Elems {
		streams = elem.appendStreams(streams)
	}
	return streams
}

// Values returns the bytes of a fixed-width column that is neither Nullable nor
// LowCardinality. The caller must not change them.
func (s *Schema) Values(block Block, column int) []byte {
	return block.stream(s.forms[column].firstStream + 1)
}

// WriteColumn writes one column of all the blocks as a single native column.
// An error stays in w until its Flush.
func (s *Schema) WriteColumn(w *bufio.Writer, blocks []Block, column int) {
	form := s.forms[column]
	_, _ = w.Write(form.prefix)
	for i, offsets := range form.offsets {
		var base uint64
		for _, block := range blocks {
			stream := block.stream(form.firstStream + i)
			if offsets {
				base = writeOffsets(w, stream, base)
			} else {
				_, _ = w.Write(stream)
			}
		}
	}
}

// writeOffsets writes a block's offsets, shifted past the base elements of the blocks
// before it. It returns the base for the next block.
func writeOffsets(w *bufio.Writer, stream []byte, base uint64) (end uint64) {
	end = base
	for len(stream) > 0 {
		if w.Available() < 8 && w.Flush() != nil {
			break
		}
		out := w.AvailableBuffer()
		for ; len(stream) > 0 && len(out)+8 <= cap(out); stream = stream[8:] {
			end = base + binary.LittleEndian.Uint64(stream)
			out = binary.LittleEndian.AppendUint64(out, end)
		}
		_, _ = w.Write(out)
	}
	return end
}
