// Package remoting speaks RocketMQ's remoting protocol: its frames and signatures.
package remoting

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
)

const (
	headerJSON   = 0
	headerBinary = 1
	flagReply    = 1
	languageGo   = 9
	// clientVersion stands for 5.1, to which name servers from 4.9.4 on send standard JSON.
	clientVersion = 433
)

// ErrMalformed means that the bytes do not follow the protocol.
var ErrMalformed = errors.New("malformed RocketMQ frame")

// Fields are the named values of a command.
type Fields map[string]string

// Command is a request or a reply.
type Command struct {
	Code   int
	Remark string
	Fields Fields
	Body   []byte
	// Version is the sender's, as its place in RocketMQ's list of releases. Encode takes 0 for this client's.
	Version int
}

// Int reads a field that must be a number.
func (c Command) Int(name string) (int64, error) {
	n, err := strconv.ParseInt(c.Fields[name], 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%w: its field %s is %.40q", ErrMalformed, name, c.Fields[name])
	}
	return n, nil
}

// Frame is a command as it travels.
type Frame struct {
	Command
	ID    uint32
	Reply bool
}

// Encode uses the binary header, which costs the broker less than JSON.
func (f Frame) Encode() []byte {
	be := binary.BigEndian
	out := make([]byte, 8, 512+len(f.Body))
	out = append(be.AppendUint16(out, uint16(f.Code)), languageGo)
	out = be.AppendUint32(be.AppendUint16(out, uint16(cmp.Or(f.Version, clientVersion))), f.ID)
	var flags uint32
	if f.Reply {
		flags = flagReply
	}
	out = append(be.AppendUint32(be.AppendUint32(out, flags), uint32(len(f.Remark))), f.Remark...)
	out = be.AppendUint32(out, 0)
	fields := len(out)
	for name, value := range f.Fields {
		out = append(be.AppendUint16(out, uint16(len(name))), name...)
		out = append(be.AppendUint32(out, uint32(len(value))), value...)
	}
	be.PutUint32(out[fields-4:], uint32(len(out)-fields))
	be.PutUint32(out[4:], headerBinary<<24|uint32(len(out)-8))
	be.PutUint32(out, uint32(len(out)-4+len(f.Body)))
	return append(out, f.Body...)
}

// ReadFrame reads one frame of at most limit bytes.
func ReadFrame(in io.Reader, limit int) (Frame, error) {
	var sizes [8]byte
	if _, err := io.ReadFull(in, sizes[:]); err != nil {
		return Frame{}, err
	}
	size, headerSize := int(binary.BigEndian.Uint32(sizes[:]))-4, int(binary.BigEndian.Uint32(sizes[4:])&0xFFFFFF)
	if sizes[4] > headerBinary || headerSize > size {
		return Frame{}, fmt.Errorf("%w: it starts with %q; is this a RocketMQ port?", ErrMalformed, sizes)
	}
	if size > limit {
		return Frame{}, fmt.Errorf("%w: it has %d bytes, past the limit of %d; a larger max_message_bytes raises that", ErrMalformed, size, limit)
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(in, data); err != nil {
		return Frame{}, err
	}
	parse := parseBinaryHeader
	if sizes[4] == headerJSON {
		parse = parseJSONHeader
	}
	f, err := parse(data[:headerSize])
	f.Body = data[headerSize:]
	return f, err
}

func parseJSONHeader(data []byte) (Frame, error) {
	var h struct {
		Code, Flag, Version int
		Opaque              int32
		Remark              string
		ExtFields           Fields
	}
	if err := json.Unmarshal(data, &h); err != nil {
		return Frame{}, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return Frame{Command{Code: h.Code, Remark: h.Remark, Fields: h.ExtFields, Version: h.Version}, uint32(h.Opaque), h.Flag&flagReply != 0}, nil
}

func parseBinaryHeader(data []byte) (Frame, error) {
	h := Cursor{Rest: data}
	f := Frame{Command: Command{Code: int(h.Uint(2)), Fields: Fields{}}}
	h.Take(1) // the language
	f.Version = int(h.Uint(2))
	f.ID = uint32(h.Uint(4))
	f.Reply = h.Uint(4)&flagReply != 0
	f.Remark = string(h.Sized(4))
	fields := Cursor{Rest: h.Sized(4)}
	for len(fields.Rest) > 0 {
		name := string(fields.Sized(2))
		f.Fields[name] = string(fields.Sized(4))
	}
	if h.Short || fields.Short {
		return Frame{}, fmt.Errorf("%w: its header is cut short", ErrMalformed)
	}
	return f, nil
}

// Cursor reads big-endian values. Past the end it gives zeros and sets Short.
type Cursor struct {
	Rest  []byte
	Short bool
}

// Take reads n bytes.
func (c *Cursor) Take(n int) (taken []byte) {
	if n < 0 || n > len(c.Rest) {
		c.Rest = nil
		c.Short = true
		return nil
	}
	taken = c.Rest[:n:n]
	c.Rest = c.Rest[n:]
	return taken
}

// Uint reads a number of that many bytes.
func (c *Cursor) Uint(width int) (n uint64) {
	for _, b := range c.Take(width) {
		n = n<<8 | uint64(b)
	}
	return n
}

// Sized reads a length of that many bytes, and then as many bytes as it says.
func (c *Cursor) Sized(width int) []byte { return c.Take(int(c.Uint(width))) }
