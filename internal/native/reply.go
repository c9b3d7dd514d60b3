package native

import (
	"errors"
	"fmt"
	"strings"

	"github.com/ClickHouse/ch-go/proto"
)

// The profile events of a block that was dropped for its token, and of an insert that was held
// back for too many parts. The server lists only the events that have occurred.
const (
	duplicateEvent = "DuplicatedInsertedBlocks"
	delayEvent     = "DelayedInserts"
)

// Receipt is what the server has said of an insert that has succeeded.
type Receipt struct {
	// Duplicate says that it had already seen some of the block under the same token.
	Duplicate bool
	// Delayed says that it has held the insert back, as its merges do not keep up.
	Delayed bool
}

// reply is what has been read of the server's answer to a query.
type reply struct {
	// result receives each block of data. It is nil if none with columns is expected.
	result  proto.Result
	ended   bool
	receipt Receipt
}

// readToEnd reads packets until the query has ended.
func (c *Conn) readToEnd(r *reply) error {
	for !r.ended {
		if err := c.readUntilData(r); err != nil {
			return err
		}
	}
	return nil
}

// readUntilData reads packets until a block of data has come, or the query has ended.
func (c *Conn) readUntilData(r *reply) error {
	for !r.ended {
		code, err := c.readPacket(r)
		if _, reported := errors.AsType[*Exception](err); reported {
			return err
		}
		if err != nil {
			return fmt.Errorf("reading from %s: %w", c.socket.RemoteAddr(), err)
		}

		if code == proto.ServerCodeData {
			break
		}
	}
	return nil
}

func (c *Conn) readPacket(r *reply) (proto.ServerCode, error) {
	number, err := c.in.UVarInt()
	if err != nil {
		return 0, err
	}

	code := proto.ServerCode(number)
	switch code {
	case proto.ServerCodeEndOfStream:
		r.ended = true
	case proto.ServerCodeException:
		err = c.readException()
	case proto.ServerCodeData:
		err = c.readBlock(r.result, c.out.compresses())
	case proto.ServerProfileEvents:
		err = c.readEvents(r)
	case proto.ServerCodeLog:
		err = c.readBlock(new(proto.Logs).Result(), false)
	case proto.ServerCodeProgress:
		err = new(proto.Progress).DecodeAware(c.in, c.version)
	case proto.ServerCodeProfile:
		err = new(proto.Profile).DecodeAware(c.in, c.version)
	case proto.ServerCodeTableColumns:
		err = new(proto.TableColumns).DecodeAware(c.in, c.version)
	default:
		err = fmt.Errorf("unexpected packet %d", number)
	}
	return code, err
}

func (c *Conn) readEvents(r *reply) error {
	var events proto.ProfileEvents
	if err := c.readBlock(events.Result(), false); err != nil {
		return err
	}

	for i := range events.Name.Rows() {
		switch string(events.Name.RowBytes(i)) {
		case duplicateEvent:
			r.receipt.Duplicate = true
		case delayEvent:
			r.receipt.Delayed = true
		}
	}
	return nil
}

func (c *Conn) readBlock(result proto.Result, compressed bool) error {
	if _, err := c.in.Str(); err != nil { // the name of a temporary table
		return err
	}

	if compressed {
		c.in.EnableCompression()
		defer c.in.DisableCompression()
	}
	return new(proto.Block).DecodeBlock(c.in, c.version, result)
}

// readException returns the server's *Exception, or the error of reading it.
func (c *Conn) readException() error {
	var e proto.Exception
	if err := e.DecodeAware(c.in, c.version); err != nil {
		return err
	}

	message := strings.TrimPrefix(e.Message, e.Name+":")
	return &Exception{Code: int(e.Code), Message: strings.TrimSpace(message)}
}
