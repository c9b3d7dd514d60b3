package native

import (
	"bufio"
	"io"

	"github.com/ClickHouse/ch-go/compress"
	"github.com/ClickHouse/ch-go/proto"
)

// frameSize is the most that is buffered, and compressed at once.
const frameSize = 256 << 10

// Column is a column's name and type.
type Column = proto.ColInfo

// Block is the data of an insert.
type Block struct {
	Columns []Column
	Rows    int
	// Write writes column i in the native format.
	Write func(w *bufio.Writer, i int)
	// Written, if set, is called by Conn.Send after the last call of Write, before it waits for the answer.
	Written func()
}

// WriteFormat writes a text and then a block in the Native format, as HTTP takes them. Both are
// compressed. An empty block has no bytes.
func WriteFormat(w io.Writer, text string, block Block, method compress.Method) error {
	const withoutExtras = 0 // the format is a block of this version of the protocol

	e := newEncoder(w, method)
	e.setInBlock(true)
	e.fields.PutRaw([]byte(text))
	if block.Rows > 0 {
		e.writeBlock(block, withoutExtras)
	}
	return e.flush()
}

// encoder writes packets, and compresses the blocks in them. Small fields are put into fields,
// while columns go straight to out. A write error stays in out until flush returns it.
type encoder struct {
	fields proto.Buffer
	out    *bufio.Writer // into frames
	frames *frameWriter
}

func newEncoder(w io.Writer, method compress.Method) *encoder {
	frames := &frameWriter{w: w}
	if method != compress.None {
		frames.compressor = compress.NewWriter(compress.LevelZero, method)
	}
	return &encoder{out: bufio.NewWriterSize(frames, frameSize), frames: frames}
}

func (e *encoder) compresses() bool { return e.frames.compressor != nil }

// writeData writes a packet that holds a block. Only external data has a table's name.
func (e *encoder) writeData(table string, block Block, version int) {
	proto.ClientCodeData.Encode(&e.fields)
	proto.ClientData{TableName: table}.EncodeAware(&e.fields, version)
	e.writeBlock(block, version)
}

func (e *encoder) writeBlock(block Block, version int) {
	e.setInBlock(true)
	defer e.setInBlock(false)

	header := proto.Block{Info: proto.BlockInfo{BucketNum: -1}, Columns: len(block.Columns), Rows: block.Rows}
	header.EncodeAware(&e.fields, version)

	for i, column := range block.Columns {
		e.fields.PutString(column.Name)
		e.fields.PutString(string(column.Type))
		if proto.FeatureCustomSerialization.In(version) {
			e.fields.PutBool(false)
		}
		e.writeFields()
		if block.Rows > 0 {
			block.Write(e.out, i)
		}
	}
}

// setInBlock begins or ends compression, after it has flushed what came before.
func (e *encoder) setInBlock(inBlock bool) {
	if e.compresses() {
		_ = e.flush() // the last flush returns the error again
		e.frames.inBlock = inBlock
	}
}

// writeFields moves fields to out.
func (e *encoder) writeFields() {
	_, _ = e.out.Write(e.fields.Buf)
	e.fields.Reset()
}

func (e *encoder) flush() error {
	e.writeFields()
	return e.out.Flush()
}

// frameWriter passes writes on, as compressed frames while inBlock is set.
type frameWriter struct {
	w          io.Writer
	compressor *compress.Writer // nil without compression
	inBlock    bool             // never set without a compressor
}

func (f *frameWriter) Write(p []byte) (int, error) {
	if !f.inBlock {
		return f.w.Write(p)
	}

	for sent := 0; sent < len(p); sent += frameSize {
		frame := p[sent:min(sent+frameSize, len(p))]
		if err := f.compressor.Compress(frame); err != nil {
			return sent, err
		}
		if _, err := f.w.Write(f.compressor.Data); err != nil {
			return sent, err
		}
	}
	return len(p), nil
}
