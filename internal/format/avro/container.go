package avro

import (
	"bytes"
	"cmp"
	"compress/bzip2"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"

	"chsink/internal/decode"
	"chsink/internal/format"
	"chsink/internal/registry"
)

const (
	containerMagic = "Obj\x01"
	syncSize       = 16
	// maxExpanded bounds all of a file's blocks together, once they are no longer compressed.
	maxExpanded = 64 << 20
	// maxFileSchemas is how many schemas of container files a reader remembers.
	maxFileSchemas = 16
)

var errTooLarge = fmt.Errorf("its blocks are larger than the limit of %d MiB", maxExpanded>>20)

// IsContainer reports whether a message starts as a container file does.
func IsContainer(message []byte) bool { return bytes.HasPrefix(message, []byte(containerMagic)) }

// containers is what a Reader keeps between container files.
type containers struct {
	schemas map[string]*Schema // by their text
	// items counts those of all records of the current file, which maxItems bounds together.
	items int64
}

// header is the start of a container file.
type header struct {
	schema, codec, sync []byte
}

// eachInContainer visits the records of a container file, which are read with the file's own schema.
func (r *Reader) eachInContainer(message []byte, visit func(format.Record) error) error {
	file := cursor{rest: message[len(containerMagic):]}
	h := file.header()
	if file.err != nil {
		return decode.Within("the container file's header", file.err)
	}
	schema, err := r.files.compile(h.schema)
	if err != nil {
		return decode.Within("the container file's schema", err)
	}

	records, room := int64(0), maxExpanded
	r.files.items = 0
	for len(file.rest) > 0 {
		count, stored := file.long(), file.take(file.long())
		if sync := file.take(syncSize); !bytes.Equal(sync, h.sync) || count < 0 || count > maxItems-records {
			return cmp.Or(file.err, fmt.Errorf("invalid Avro: a block of the container file is damaged, or takes it past %d records", maxItems))
		}
		data, err := expand(string(h.codec), stored, room)
		if err != nil {
			return decode.Within("the container file", err)
		}
		room -= len(data)

		if err := r.eachInBlock(schema, data, records, count, visit); err != nil {
			return err
		}
		records += count
	}
	return nil
}

// eachInBlock visits the records of a block, before which the file has had so many.
func (r *Reader) eachInBlock(schema *Schema, data []byte, before, count int64, visit func(format.Record) error) error {
	for i := range count {
		r.cursor.start(data)
		r.cursor.skip(schema.root, 0)
		length, err := len(data)-len(r.cursor.rest), r.cursor.err
		r.files.items += r.cursor.items
		if r.files.items > maxItems {
			return fmt.Errorf("the container file has more items than the limit of %d", maxItems)
		}

		var record *Record
		if err == nil {
			record, err = r.open(schema, data[:length])
		}
		if err == nil {
			err = visit(record)
		}
		if err != nil {
			return decode.Within(fmt.Sprintf("record %d of the container file", before+i+1), err)
		}
		data = data[length:]
	}

	if len(data) > 0 {
		return errors.New("invalid Avro: a block of the container file has more bytes than its records")
	}
	return nil
}

func (c *cursor) header() (h header) {
	for count := c.block(); count > 0 && c.err == nil; {
		key, value := c.take(c.long()), c.take(c.long())
		switch string(key) {
		case "avro.schema":
			h.schema = value
		case "avro.codec":
			h.codec = value
		}
		count--
		if count == 0 {
			count = c.block()
		}
	}
	h.sync = c.take(syncSize)
	return h
}

func (c *containers) compile(text []byte) (*Schema, error) {
	if known := c.schemas[string(text)]; known != nil {
		return known, nil
	}
	schema, err := Compile(&registry.Source{Text: string(text)})
	if err != nil {
		return nil, err
	}

	if c.schemas == nil || len(c.schemas) >= maxFileSchemas {
		c.schemas = map[string]*Schema{}
	}
	c.schemas[string(text)] = schema
	return schema, nil
}

// expand returns a block's records, if they fit the room.
func expand(codec string, stored []byte, room int) ([]byte, error) {
	var stream io.Reader
	switch codec {
	case "", "null":
		return stored, nil
	case "snappy":
		return expandSnappy(stored, room)
	case "deflate":
		stream = flate.NewReader(bytes.NewReader(stored))
	case "bzip2":
		stream = bzip2.NewReader(bytes.NewReader(stored))
	case "zstandard":
		decoder, err := zstd.NewReader(bytes.NewReader(stored), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxExpanded))
		if err != nil {
			return nil, err
		}
		defer decoder.Close()
		stream = decoder
	default:
		return nil, fmt.Errorf("its codec %.40q is not null, deflate, snappy, bzip2 or zstandard", codec)
	}

	data, err := io.ReadAll(io.LimitReader(stream, int64(room)+1))
	if len(data) > room {
		return nil, errTooLarge
	}
	return data, err
}

// expandSnappy reads a block that ends in the checksum of what it holds.
func expandSnappy(stored []byte, room int) ([]byte, error) {
	end := max(len(stored)-crc32.Size, 0)
	if size, err := s2.DecodedLen(stored[:end]); err != nil || size > room {
		return nil, cmp.Or(err, errTooLarge)
	}
	data, err := s2.Decode(nil, stored[:end])
	if err == nil && crc32.ChecksumIEEE(data) != binary.BigEndian.Uint32(stored[end:]) {
		return nil, errors.New("the checksum of a block does not match")
	}
	return data, err
}
