package rocketmq

import (
	"bytes"
	"fmt"

	"chsink/internal/remoting"
	"chsink/source"
)

// The magic numbers of records whose topic has a length of one byte, and of two.
const (
	magicV1 = 0xDAA320A7
	magicV2 = 0xDAA320AB
)

// The bits of a record's flags.
const (
	flagCompressed = 0x01
	flagBornIPv6   = 0x10
	flagStoreIPv6  = 0x20
	flagInnerBatch = 0x80
)

// record is a message as the broker stores it. It points into a pull's reply.
type record struct {
	offset           int64
	born, stored     int64 // when it was sent and stored, in milliseconds
	checksum, flags  uint32
	body, properties []byte
}

// parseRecord reads the first record of a pull's reply.
func parseRecord(data []byte) (r record, rest []byte, err error) {
	all := remoting.Cursor{Rest: data}
	in := remoting.Cursor{Rest: all.Take(int(all.Uint(4)) - 4)}

	magic := in.Uint(4)
	r.checksum = uint32(in.Uint(4))
	in.Take(4 + 4) // the queue and the user's flag
	r.offset = int64(in.Uint(8))
	in.Take(8) // the place in the commit log
	r.flags = uint32(in.Uint(4))
	r.born = int64(in.Uint(8))
	in.Take(hostSize(r.flags & flagBornIPv6))
	r.stored = int64(in.Uint(8))
	in.Take(hostSize(r.flags&flagStoreIPv6) + 4 + 8) // with the retries and a transaction's offset
	r.body = in.Sized(4)

	switch magic {
	case magicV1:
		in.Sized(1)
	case magicV2:
		in.Sized(2)
	default:
		return r, nil, fmt.Errorf("%w: a record has the magic number %#x", remoting.ErrMalformed, magic)
	}
	r.properties = in.Sized(2)
	if in.Short {
		return r, nil, fmt.Errorf("%w: a record is cut short", remoting.ErrMalformed)
	}
	return r, all.Rest, nil
}

func hostSize(ipv6 uint32) int {
	if ipv6 != 0 {
		return 16 + 4
	}
	return 4 + 4
}

// appendProperties adds a record's properties to headers, and picks out two of them.
func appendProperties(headers []source.Header, properties []byte) (all []source.Header, tag, keys []byte) {
	for pair := range bytes.SplitSeq(properties, []byte{2}) {
		name, value, ok := bytes.Cut(pair, []byte{1})
		if !ok {
			continue
		}
		headers = append(headers, source.Header{Name: name, Value: value})
		switch string(name) {
		case "TAGS":
			tag = value
		case "KEYS":
			keys = value
		}
	}
	return headers, tag, keys
}
