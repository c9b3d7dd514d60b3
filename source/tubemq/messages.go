package tubemq

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"unsafe"

	"chsink/internal/tubewire"
	"chsink/source"
	"chsink/source/internal/chunks"
)

const (
	flagAttributes = 1
	// filterAttribute has the value that tags select.
	filterAttribute = "$msgType$"
	// chunkMessages shares a fetch out among the handlers.
	chunkMessages = 512
)

func checksum(payload []byte) int64 { return int64(crc32.ChecksumIEEE(payload) & 0x7FFFFFFF) }

// parseMessages reads a fetch. A print tells a message from another at the same place.
func parseMessages(reply tubewire.Fields, partition *source.Partition) (messages []source.Message, prints []uint64, err error) {
	var fields tubewire.Fields
	offset := reply.Int(5)
	for _, f := range reply {
		if f.Number != 4 {
			continue
		}
		if fields, err = tubewire.Parse(fields[:0], f.Bytes); err != nil {
			return nil, nil, err
		}

		m := source.Message{Partition: partition, Offset: offset, Ordinal: uint32(len(messages)), Timestamp: -1, Value: fields.Bytes(3)}
		switch {
		case m.Value == nil:
			m.Value = []byte{}
			m.Damage = errors.New("the message has no payload")
		case checksum(m.Value) != fields.Int(2):
			m.Damage = errors.New("the payload does not match its checksum")
		case fields.Int(4)&flagAttributes != 0:
			m.Damage = splitPayload(&m)
		}
		messages = append(messages, m)
		prints = append(prints, uint64(fields.Int(1))^uint64(fields.Int(2))<<32)
	}
	return messages, prints, nil
}

// splitPayload takes the attributes off the front of the value.
func splitPayload(m *source.Message) error {
	if len(m.Value) < 4 || int64(binary.BigEndian.Uint32(m.Value)) > int64(len(m.Value)-4) {
		return errors.New("the payload is shorter than its attributes claim")
	}
	end := 4 + int(binary.BigEndian.Uint32(m.Value))
	for pair := range bytes.SplitSeq(m.Value[4:end], []byte(",")) {
		if name, value, ok := bytes.Cut(pair, []byte("=")); ok {
			m.Headers = append(m.Headers, source.Header{Name: name, Value: value})
		}
	}
	m.Value = m.Value[end:]
	return nil
}

// unwanted checks a filter again, as the broker compares only hashes. A message
// without the attribute is kept: the broker goes by a field that it does not deliver.
func (p *partition) unwanted(m source.Message) bool {
	return len(p.settings.Tags) > 0 && slices.ContainsFunc(m.Headers, func(h source.Header) bool {
		return string(h.Name) == filterAttribute && !slices.Contains(p.settings.Tags, string(h.Value))
	})
}

// emit delivers messages, of which the first has the given number.
func (p *partition) emit(messages []source.Message, number int64) {
	size := min(chunks.Messages(p.consumer.receiver, &p.settings), chunkMessages)
	for run := range slices.Chunk(messages, size) {
		c := &source.Chunk{Assignment: p.assignment, Start: source.Position(number), End: source.Position(number + int64(len(run))), Release: func() {}}
		for _, m := range run {
			c.Size += int(unsafe.Sizeof(m)) + len(m.Value)
			for _, h := range m.Headers {
				c.Size += int(unsafe.Sizeof(h)) + len(h.Name) + len(h.Value)
			}
		}
		number = int64(c.End)
		c.Messages = slices.DeleteFunc(run, p.unwanted)
		p.consumer.receiver.Deliver(c)
	}
}
