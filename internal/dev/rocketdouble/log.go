package rocketdouble

import (
	"encoding/binary"
	"hash/crc32"
)

// log is one queue's messages.
type log struct {
	first    int64
	messages []message
}

type message struct {
	stored int64
	body   string
	// properties are kept only in the log of intents.
	properties string
}

func (l *log) end() int64 { return l.first + int64(len(l.messages)) }

// expire deletes all messages.
func (l *log) expire() { *l = log{first: l.end()} }

// appendRecord encodes a message as a pull's reply has it.
func (l *log) appendRecord(out []byte, offset int64) []byte {
	const magic, hostBytes = 0xDAA320A7, 8
	be, m, start := binary.BigEndian, l.messages[offset-l.first], len(out)

	out = be.AppendUint32(be.AppendUint32(out, 0), magic)
	out = be.AppendUint32(out, crc32.ChecksumIEEE([]byte(m.body))&0x7FFFFFFF)
	out = be.AppendUint64(append(out, make([]byte, 4+4)...), uint64(offset))
	out = be.AppendUint64(append(out, make([]byte, 8+4)...), uint64(m.stored)) // when it was sent
	out = be.AppendUint64(append(out, make([]byte, hostBytes)...), uint64(m.stored))
	out = append(out, make([]byte, hostBytes+4+8)...)
	out = append(be.AppendUint32(out, uint32(len(m.body))), m.body...)
	out = append(out, 1, 't') // the topic
	out = append(be.AppendUint16(out, uint16(len(m.properties))), m.properties...)

	be.PutUint32(out[start:], uint32(len(out)-start))
	return out
}
