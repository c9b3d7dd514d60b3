package native

import (
	"context"
	"errors"
	"time"

	"github.com/ClickHouse/ch-go/proto"
)

// Setting is a query setting. A server that does not know it ignores it, unless it is Important.
type Setting = proto.Setting

// Open starts an insert and returns the columns that the server expects. Send
// must follow.
func (c *Conn) Open(ctx context.Context, sql string, settings []Setting) (header []Column, err error) {
	var columns proto.ColInfoInput
	err = c.exchange(ctx, func() error {
		if err := c.sendQuery(sql, settings, nil); err != nil {
			return err
		}

		r := reply{result: &columns}
		if err := c.readUntilData(&r); err != nil {
			return err
		}
		if r.ended {
			return errors.New("the server ended the insert before it took data")
		}
		return nil
	})
	return columns, err
}

// Send ends the insert with one block; an empty Block abandons it.
func (c *Conn) Send(ctx context.Context, block Block) (Receipt, error) {
	var r reply
	err := c.exchange(ctx, func() error {
		if block.Rows > 0 {
			c.out.writeData("", block, c.version)
		}
		c.out.writeData("", Block{}, c.version) // no more blocks
		if err := c.out.flush(); err != nil {
			return c.explainFailedWrite(err)
		}
		if block.Written != nil {
			block.Written()
		}

		return c.readToEnd(&r)
	})
	if err != nil {
		return Receipt{}, err
	}
	return r.receipt, nil
}

// explainFailedWrite closes the connection. It returns the server's exception if that came before
// the server hung up, and otherwise the error of the write.
func (c *Conn) explainFailedWrite(writeErr error) error {
	defer c.Close()
	_ = c.socket.SetReadDeadline(time.Now().Add(time.Second)) // it fails only if reading does too

	if exception, ok := errors.AsType[*Exception](c.readToEnd(&reply{})); ok {
		return exception
	}
	return writeErr
}

// External is a table that travels with a query, and lasts as long as that.
type External struct {
	Name  string
	Block Block
}

// Query runs a statement that returns nothing or one String column. external may be nil.
func (c *Conn) Query(ctx context.Context, sql string, settings []Setting, external *External) (values []string, err error) {
	err = c.exchange(ctx, func() error {
		if err := c.sendQuery(sql, settings, external); err != nil {
			return c.explainFailedWrite(err)
		}

		var column proto.ColStr
		r := reply{result: proto.Results{{Data: &column}}}
		for !r.ended {
			column.Reset()
			if err := c.readUntilData(&r); err != nil {
				return err
			}
			for i := range column.Rows() {
				values = append(values, column.Row(i))
			}
		}
		return nil
	})
	return values, err
}

func (c *Conn) sendQuery(sql string, settings []Setting, external *External) error {
	query := proto.Query{
		Body: sql, Settings: settings, Stage: proto.StageComplete,
		Info: proto.ClientInfo{
			ProtocolVersion: c.version, Major: 1, ClientName: clientName, Interface: proto.InterfaceTCP,
			Query: proto.ClientQueryInitial, InitialAddress: "0.0.0.0:0",
		},
	}
	if c.out.compresses() {
		query.Compression = proto.CompressionEnabled
	}

	query.EncodeAware(&c.out.fields, c.version)
	if external != nil {
		c.out.writeData(external.Name, external.Block, c.version)
	}
	c.out.writeData("", Block{}, c.version) // no more external tables
	return c.out.flush()
}
