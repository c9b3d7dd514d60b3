package nats

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"
	"unsafe"

	"github.com/nats-io/nats.go"

	"chsink/source"
)

// chunkBytes is about the size at which a chunk is handed over.
const chunkBytes = 256 << 10

// run is all of a filter's messages between two positions. It may have none.
type run struct {
	start, end int64
	messages   []source.Message
	// last is the last of them.
	last landmark
	// unread is the number of the filter's messages behind end.
	unread int64
}

// add appends a message. Its subject is its key.
func (r *run) add(p *source.Partition, m *nats.Msg, at landmark) {
	message := source.Message{Partition: p, Offset: at.sequence, Timestamp: at.stored / int64(time.Millisecond), Value: m.Data}
	if message.Value == nil {
		message.Value = []byte{} // NATS has no tombstones
	}
	if n := len(r.messages); n > 0 && string(r.messages[n-1].Key) == m.Subject {
		message.Key = r.messages[n-1].Key
	} else {
		message.Key = []byte(m.Subject)
	}
	if len(m.Header) > 0 {
		message.Headers = headersOf(m.Header)
	}

	r.messages = append(r.messages, message)
	r.last = at
	r.end = at.sequence + 1
}

// addStored appends a message that has been looked up. Headers that cannot be read are left out, as in a delivery.
func (r *run) addStored(p *source.Partition, stored *storedMessage) {
	header, _ := nats.DecodeHeadersMsg(stored.Header)
	r.add(p, &nats.Msg{Subject: stored.Subject, Header: header, Data: stored.Data}, landmark{stored.Sequence, stored.Time.UnixNano()})
}

// headersOf puts the names in order, so that a batch that is built again comes out the same.
func headersOf(header nats.Header) (headers []source.Header) {
	for _, name := range slices.Sorted(maps.Keys(header)) {
		for _, value := range header[name] {
			headers = append(headers, source.Header{Name: []byte(name), Value: []byte(value)})
		}
	}
	return headers
}

// before takes the part up to a position off the run's front.
func (r *run) before(position int64) run {
	count, _ := slices.BinarySearchFunc(r.messages, position, func(m source.Message, position int64) int { return cmp.Compare(m.Offset, position) })
	front := run{start: r.start, end: min(max(position, r.start), r.end), messages: r.messages[:count:count]}
	r.start = front.end
	r.messages = r.messages[count:]
	return front
}

// gaps yields each range of sequences that the run has no messages for.
func (r *run) gaps() iter.Seq2[int64, int64] {
	next, end, messages := r.start, r.end, r.messages
	return func(yield func(from, to int64) bool) {
		for i := range messages {
			if messages[i].Offset > next && !yield(next, messages[i].Offset) {
				return
			}
			next = messages[i].Offset + 1
		}
		if next < end {
			yield(next, end)
		}
	}
}

func (r *run) hasGaps() bool { return int64(len(r.messages)) < r.end-r.start }

func (r *run) isEmpty() bool { return r.end <= r.start }

// takeChunk takes a chunk of at most so many messages off the run's front.
func (r *run) takeChunk(most int) *source.Chunk {
	count, size := 0, 0
	for count < min(most, len(r.messages)) && size < chunkBytes {
		size += sizeOf(&r.messages[count])
		count++
	}

	end := r.end
	if count < len(r.messages) {
		end = r.messages[count].Offset
	}
	front := r.before(end)
	return &source.Chunk{Start: source.Position(front.start), End: source.Position(front.end), Messages: front.messages, Size: size, Release: func() {}}
}

func sizeOf(m *source.Message) int {
	size := int(unsafe.Sizeof(*m)) + len(m.Key) + len(m.Value)
	for _, h := range m.Headers {
		size += int(unsafe.Sizeof(h)) + 2*(len(h.Name)+len(h.Value)) // they are also in front of the value
	}
	return size
}
