package kafka

import (
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"chsink/source"
)

const (
	// chunkBytes keeps a chunk and its columns within a core's cache.
	chunkBytes    = 256 << 10
	chunkMessages = 4096
)

// memory recycles what chunks are made of. All sources of one driver share it. It is safe for
// concurrent use.
type memory struct {
	buffers, chunks sync.Pool
	codecs
	// unpacking has an element for each fetcher that is unpacking. Each holds a decompressor of some
	// megabytes, also while it waits for the handlers, and there is a fetcher for each group and broker.
	unpacking chan struct{}
	oversize  oversizeMemory
}

func newMemory() *memory {
	return &memory{unpacking: make(chan struct{}, min(max(runtime.GOMAXPROCS(0), 4), 8))}
}

// buffer holds decompressed records. Its unpacker and its chunks share it.
type buffer struct {
	data  []byte
	users atomic.Int32
}

// buffer returns an empty buffer with one user.
func (m *memory) buffer(size int) *buffer {
	var b *buffer
	if size <= chunkBytes {
		b, _ = m.buffers.Get().(*buffer)
	}
	if b == nil {
		b = &buffer{data: make([]byte, 0, max(size, chunkBytes))}
	}
	b.users.Store(1)
	return b
}

func (m *memory) release(b *buffer) {
	if b != nil && b.users.Add(-1) == 0 && cap(b.data) == chunkBytes {
		b.data = b.data[:0]
		m.buffers.Put(b)
	}
}

type chunk struct {
	source.Chunk
	headers []source.Header
	buffer  *buffer // nil if the messages lie in a fetch response
	lease   *lease  // that response's, if it has one
}

func (m *memory) chunk() *chunk {
	if c, ok := m.chunks.Get().(*chunk); ok {
		return c
	}
	c := &chunk{}
	c.Release = func() {
		m.release(c.buffer)
		c.lease.release()
		clear(c.Messages)
		clear(c.headers)
		*c = chunk{Chunk: source.Chunk{Messages: c.Messages[:0], Release: c.Release}, headers: c.headers[:0]}
		m.chunks.Put(c)
	}
	return c
}

// overhead is the memory of the chunk's own lists.
func (c *chunk) overhead() int {
	return len(c.Messages)*int(unsafe.Sizeof(source.Message{})) + len(c.headers)*int(unsafe.Sizeof(source.Header{}))
}
