package kafka

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"chsink/source"
	"chsink/source/internal/chunks"
)

// keptOfOversized is how much of a record that is too large to hold gets into
// its dead letter.
const keptOfOversized = 128 << 10

var (
	errStopped   = errors.New("the receiver wants no more")
	errBadRecord = errors.New("a record is malformed")
)

// unpacker cuts fetched batches into chunks.
type unpacker struct {
	memory    *memory
	partition *source.Partition
	topic     source.Topic
	// receiver is nil unless the chunks are delivered to one.
	receiver source.Receiver
	// lease is nil unless the batches lie in an oversized response.
	lease *lease
	// maxMessages is that of the current chunk.
	maxMessages int
	maxRecord   int
	end         int64 // offsets from here on are left out
	// emit takes a chunk and reports whether to go on.
	emit func(*source.Chunk) bool

	emitted, next int64 // the end of the last chunk, and of what has been read
	epochs        []epochStart
	chunk         *chunk
	buffer        *buffer
	batch         kmsg.RecordBatch
}

func (c *consumer) newUnpacker(p *source.Partition, from int64) *unpacker {
	topic := c.topics.settings(p.Topic)
	return &unpacker{
		memory: c.memory, partition: p, topic: topic, emitted: from, next: from, end: math.MaxInt64,
		// Past the limit too, so that a dead letter usually has all its bytes.
		maxRecord: max(2*topic.MaxMessageBytes, 8<<20),
	}
}

// unpack reports false if emit stopped it. data then starts at the batch that
// was being read, whose delivered records the next unpacker skips.
func (u *unpacker) unpack(data *batches) (done bool, err error) {
	defer func() { u.memory.release(u.buffer) }()
	for u.next < u.end {
		var raw []byte
		if raw, err = data.first(); raw == nil {
			break
		}
		if raw[magicAt] < 2 {
			err = u.readLegacy(raw)
		} else {
			err = u.readBatch(data, raw)
		}
		if errors.Is(err, errStopped) {
			return false, nil
		} else if err != nil {
			break
		}
		data.rest = data.rest[len(raw):]
	}
	_ = u.flush() // nothing is left to stop
	return true, err
}

func (u *unpacker) flush() error {
	if u.next == u.emitted {
		return nil
	}
	c := u.current()
	c.Start = source.Position(u.emitted)
	c.End = source.Position(u.next)
	c.Size += c.overhead()
	c.buffer = u.buffer
	if c.buffer != nil {
		c.buffer.users.Add(1)
	} else {
		c.lease = u.lease.share()
	}
	u.emitted = u.next
	u.chunk = nil
	if !u.emit(&c.Chunk) {
		return errStopped
	}
	return nil
}

func (u *unpacker) current() *chunk {
	if u.chunk == nil {
		u.chunk = u.memory.chunk()
		u.maxMessages = min(chunks.Messages(u.receiver, &u.topic), chunkMessages)
	}
	return u.chunk
}

// add returns a new message, for which the caller calls added.
func (u *unpacker) add(offset, timestamp int64) *source.Message {
	c := u.current()
	c.Messages = append(c.Messages, source.Message{Partition: u.partition, Offset: offset, Timestamp: timestamp})
	u.next = offset + 1
	return &c.Messages[len(c.Messages)-1]
}

func (u *unpacker) added(size int) error {
	u.chunk.Size += size
	if u.chunk.Size >= chunkBytes || len(u.chunk.Messages) >= u.maxMessages {
		return u.flush()
	}
	return nil
}

func (u *unpacker) readBatch(data *batches, raw []byte) error {
	batch := &u.batch
	if err := parseBatch(raw, batch); err != nil {
		return err
	}

	// Compaction keeps a batch's last offset even when it removes that record.
	end := min(batch.FirstOffset+int64(batch.LastOffsetDelta)+1, u.end)
	if n := len(u.epochs); n == 0 || u.epochs[n-1].epoch != batch.PartitionLeaderEpoch {
		u.epochs = append(u.epochs, epochStart{batch.PartitionLeaderEpoch, batch.FirstOffset})
	}

	if data.visible(batch) && end > u.next && batch.NumRecords > 0 {
		err := u.readRecords()
		if errors.Is(err, errStopped) {
			return err
		}
		// The checksum holds, so the producer sent it like this and no retry helps.
		if offset := max(u.next, batch.FirstOffset); err != nil && offset < end {
			m := u.add(offset, batch.MaxTimestamp)
			m.Value = raw
			m.Damage = fmt.Errorf("offsets %d to %d cannot be read from their Kafka batch, which is the value here: %w", offset, end-1, err)
			u.chunk.Size += len(raw)
		}
	}
	u.next = max(u.next, end)
	return nil
}

func (u *unpacker) readRecords() error {
	window, stream := u.batch.Records, io.Reader(nil)
	if codec := int(u.batch.Attributes & codecMask); codec != codecNone {
		d, err := u.memory.open(codec, window)
		if err != nil {
			return err
		}
		defer u.memory.close(codec, d)
		window = nil
		stream = d
	}

	for remaining := u.batch.NumRecords; remaining > 0 && u.next < u.end; {
		length, width := binary.Varint(window)
		if width < 0 || length < 0 || length > math.MaxInt32 {
			return errBadRecord
		}
		kept := int(length)
		if kept > u.maxRecord {
			kept = keptOfOversized
		}
		if width == 0 || len(window) < width+kept {
			var err error
			if window, err = u.fill(stream, window, max(width+kept, len(window)+1)); err != nil {
				return err
			}
			continue
		}
		if err := u.readRecord(window[width:width+kept], int(length)); err != nil {
			return err
		}

		remaining--
		size := width + int(length)
		if missing := size - len(window); missing > 0 {
			if stream == nil {
				return errBadRecord
			}
			if _, err := io.CopyN(io.Discard, stream, int64(missing)); err != nil {
				return err
			}
		}
		window = window[min(size, len(window)):]
	}
	return nil
}

// fill extends the window, which is the unread end of the buffer, to need bytes.
func (u *unpacker) fill(stream io.Reader, window []byte, need int) ([]byte, error) {
	if stream == nil {
		return nil, errBadRecord
	}
	if b := u.buffer; b == nil || cap(b.data)-len(b.data)+len(window) < need {
		if b != nil {
			// A chunk holds on to one buffer only.
			if err := u.flush(); err != nil {
				return nil, err
			}
		}
		u.buffer = u.memory.buffer(need)
		u.buffer.data = append(u.buffer.data, window...)
		u.memory.release(b)
	}
	data := u.buffer.data
	n, err := io.ReadAtLeast(stream, data[len(data):cap(data)], need-len(window))
	u.buffer.data = data[:len(data)+n]
	return u.buffer.data[len(data)-len(window):], err
}

// readRecord takes a record, or the start of one whose length is greater.
func (u *unpacker) readRecord(record []byte, length int) error {
	r := recordReader{rest: record, cut: length > len(record)}
	r.take(1) // attributes
	timestamp, delta := u.batch.FirstTimestamp+r.number(), r.number()
	offset := u.batch.FirstOffset + delta
	if r.failed || delta < 0 || delta > int64(u.batch.LastOffsetDelta) {
		return errBadRecord
	}

	if offset >= u.end {
		u.next = u.end
	}
	if offset < u.next || offset >= u.end {
		return nil
	}

	if u.batch.Attributes&brokerTime != 0 {
		timestamp = u.batch.MaxTimestamp
	}
	key, value := r.bytes(), r.bytes()
	c := u.current()
	first := len(c.headers)
	for n := r.number(); n > 0 && !r.failed && len(c.headers)-first < maxHeaders; n-- {
		c.headers = append(c.headers, source.Header{Name: r.bytes(), Value: r.bytes()})
	}

	if r.failed && !r.cut {
		return errBadRecord
	}
	m := u.add(offset, timestamp)
	m.Key = key
	m.Value = value
	m.Headers = c.headers[first:len(c.headers):len(c.headers)]
	switch {
	case r.cut:
		m.Damage = fmt.Errorf("the record has %d bytes, far past the limit (max_message_bytes); only its first %d are kept", length, len(record))
	case len(m.Headers) == maxHeaders && len(r.rest) > 0:
		m.Damage = fmt.Errorf("the record has more headers than the limit of %d", maxHeaders)
	}
	return u.added(len(record))
}

const maxHeaders = 1 << 16

// recordReader reads the fields of one record.
type recordReader struct {
	rest   []byte
	cut    bool
	failed bool
}

func (r *recordReader) number() int64 {
	if len(r.rest) > 1 && r.rest[0]&r.rest[1] < 0x80 {
		return r.shortNumber()
	}

	n, width := binary.Varint(r.rest)
	if width <= 0 {
		r.failed = true
		return 0
	}
	r.rest = r.rest[width:]
	return n
}

// shortNumber reads a number of one or two bytes, as nearly all are, without a branch.
func (r *recordReader) shortNumber() int64 {
	more := int64(r.rest[0] >> 7)
	zigzag := int64(r.rest[0]&0x7F) | int64(r.rest[1])<<7*more
	r.rest = r.rest[1+more:]
	return zigzag>>1 ^ -(zigzag & 1)
}

func (r *recordReader) take(n int64) []byte {
	if n > int64(len(r.rest)) {
		n = int64(len(r.rest))
		r.failed = true
	}
	field := r.rest[:n:n]
	r.rest = r.rest[n:]
	return field
}

func (r *recordReader) bytes() []byte {
	if n := r.number(); n >= 0 {
		return r.take(n)
	}
	return nil
}

// readLegacy hands a message set written before Kafka 0.11 to franz-go.
func (u *unpacker) readLegacy(raw []byte) error {
	set, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: u.next},
		&kmsg.FetchResponseTopicPartition{RecordBatches: raw}, kgo.DefaultDecompressor(), nil)
	if set.Err != nil {
		return fmt.Errorf("%w: %w", errCorrupt, set.Err)
	}
	for _, r := range set.Records {
		if r.Offset >= u.end {
			break
		}
		m := u.add(r.Offset, r.Timestamp.UnixMilli())
		m.Key = r.Key
		m.Value = r.Value
		if err := u.added(len(r.Key) + len(r.Value)); err != nil {
			return err
		}
	}
	u.next = max(u.next, min(next, u.end))
	return nil
}
