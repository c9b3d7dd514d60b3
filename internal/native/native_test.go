package native

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ClickHouse/ch-go/compress"
	"github.com/ClickHouse/ch-go/proto"
)

// bytesBlock is a block with one UInt8 column, n.
func bytesBlock(values []byte) Block {
	return Block{
		Columns: []Column{{Name: "n", Type: "UInt8"}},
		Rows:    len(values),
		Write:   func(w *bufio.Writer, _ int) { _, _ = w.Write(values) },
	}
}

func TestFormatHasOnlyCountsNamesTypesAndValues(t *testing.T) {
	for values, want := range map[string]string{"": "", "\x07\x08": "\x01\x02\x01n\x05UInt8\x07\x08"} {
		var got bytes.Buffer
		if err := WriteFormat(&got, "", bytesBlock([]byte(values)), compress.None); got.String() != want || err != nil {
			t.Errorf("got %q, %v; want %q", got.String(), err, want)
		}
	}
}

// frameCounter counts writes, each of which is one frame.
type frameCounter struct {
	bytes.Buffer
	frames int
}

func (f *frameCounter) Write(p []byte) (int, error) {
	f.frames++
	return f.Buffer.Write(p)
}

func TestLargeColumnsAreCompressedFrameByFrame(t *testing.T) {
	block := bytesBlock(bytes.Repeat([]byte("abcd"), frameSize))
	var want bytes.Buffer
	if err := WriteFormat(&want, "", block, compress.None); err != nil {
		t.Fatal(err)
	}

	for _, method := range []compress.Method{compress.LZ4, compress.ZSTD} {
		var sent frameCounter
		if err := WriteFormat(&sent, "", block, method); err != nil || sent.frames != 5 || sent.Len() > want.Len()/10 {
			t.Errorf("%v: %d bytes in %d frames, %v", method, sent.Len(), sent.frames, err)
		}

		got := make([]byte, want.Len())
		if _, err := io.ReadFull(compress.NewReader(&sent), got); err != nil || !bytes.Equal(got, want.Bytes()) || sent.Len() > 0 {
			t.Errorf("%v: the frames do not hold the block: %v", method, err)
		}
	}
}

// peer is the server's end of a connection, made of ch-go's own codecs.
type peer struct {
	t          *testing.T
	socket     net.Conn
	in         *proto.Reader
	compressed bool
}

// dialPeer connects to a peer that runs a script, and then hangs up.
func dialPeer(t *testing.T, method compress.Method, script func(*peer)) (*Conn, error) {
	client, server := net.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer server.Close()
		script(&peer{t: t, socket: server, in: proto.NewReader(server), compressed: method != compress.None})
	}()
	t.Cleanup(func() {
		client.Close()
		<-done
	})

	dial := func(context.Context) (net.Conn, error) { return client, nil }
	return Dial(t.Context(), Options{Dial: dial, User: "sink", Password: "secret", Compression: method})
}

// connect is dialPeer with a script that starts after the login.
func connect(t *testing.T, method compress.Method, script func(*peer)) *Conn {
	conn, err := dialPeer(t, method, func(p *peer) {
		p.readHello()
		p.send(func(b *proto.Buffer) {
			hello := proto.ServerHello{Name: "peer", Revision: proto.Version}
			hello.EncodeAware(b, proto.Version)
		})
		_, err := p.in.Str() // the quota key
		p.check(err)
		script(p)
	})
	if err != nil {
		t.Fatal(err)
	}
	return conn
}

func (p *peer) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Errorf("the peer: %v", err)
	}
}

func (p *peer) expect(want proto.ClientCode) {
	p.t.Helper()
	if got, err := p.in.UVarInt(); got != uint64(want) || err != nil {
		p.t.Errorf("the peer got packet %d, %v; want %v", got, err, want)
	}
}

func (p *peer) readHello() {
	p.expect(proto.ClientCodeHello)
	var hello proto.ClientHello
	p.check(hello.Decode(p.in))
	if hello.User != "sink" || hello.Password != "secret" {
		p.t.Errorf("the peer got %+v", hello)
	}
}

func (p *peer) readQuery() (query proto.Query) {
	p.expect(proto.ClientCodeQuery)
	p.check(query.DecodeAware(p.in, proto.Version))
	p.readData() // no external tables
	return query
}

// readData reads an empty block or one of bytesBlock.
func (p *peer) readData() []byte {
	p.expect(proto.ClientCodeData)
	p.check(new(proto.ClientData).DecodeAware(p.in, proto.Version))
	if p.compressed {
		p.in.EnableCompression()
		defer p.in.DisableCompression()
	}

	var values proto.ColUInt8
	p.check(new(proto.Block).DecodeBlock(p.in, proto.Version, proto.Results{{Name: "n", Data: &values}}))
	return values
}

func (p *peer) send(encode func(*proto.Buffer)) {
	var b proto.Buffer
	encode(&b)
	_, err := p.socket.Write(b.Buf)
	p.check(err)
}

func (p *peer) sendBlock(code proto.ServerCode, columns ...proto.InputColumn) {
	var block proto.Buffer
	p.check(proto.Block{Columns: len(columns), Rows: columns[0].Data.Rows()}.EncodeBlock(&block, proto.Version, columns))
	if p.compressed && code == proto.ServerCodeData {
		compressor := compress.NewWriter(compress.LevelZero, compress.LZ4)
		p.check(compressor.Compress(block.Buf))
		block.Buf = compressor.Data
	}

	p.send(func(b *proto.Buffer) {
		code.Encode(b)
		b.PutString("")
		b.PutRaw(block.Buf)
	})
}

func (p *peer) sendHeader() {
	p.sendBlock(proto.ServerCodeData, proto.InputColumn{Name: "n", Data: new(proto.ColUInt8)})
}

func (p *peer) sendEvent(name string) {
	p.sendBlock(proto.ServerProfileEvents,
		proto.InputColumn{Name: "host_name", Data: stringsColumn("peer")},
		proto.InputColumn{Name: "current_time", Data: &proto.ColDateTime{Data: []proto.DateTime{0}}},
		proto.InputColumn{Name: "thread_id", Data: proto.ColUInt64{0}},
		proto.InputColumn{Name: "type", Data: proto.ColInt8{1}},
		proto.InputColumn{Name: "name", Data: stringsColumn(name)},
		proto.InputColumn{Name: "value", Data: proto.ColInt64{1}})
}

func (p *peer) sendException(code proto.Error, message string) {
	p.send(func(b *proto.Buffer) {
		proto.ServerCodeException.Encode(b)
		exception := proto.Exception{Code: code, Name: "DB::Exception", Message: "DB::Exception: " + message}
		exception.EncodeAware(b, proto.Version)
	})
}

func (p *peer) sendEnd() { p.send(proto.ServerCodeEndOfStream.Encode) }

func stringsColumn(values ...string) *proto.ColStr {
	var column proto.ColStr
	column.AppendArr(values)
	return &column
}

func TestInsertsShareAConnectionAndReportDuplicates(t *testing.T) {
	inserts := []struct {
		values    []byte
		event     string
		duplicate bool
	}{
		{[]byte{1, 2}, duplicateEvent, true},
		{bytes.Repeat([]byte{3}, 3*frameSize), "InsertedRows", false},
		{nil, "Query", false},
	}
	settings := []Setting{{Key: "insert_deduplication_token", Value: "a", Important: true}}

	for _, method := range []compress.Method{compress.None, compress.LZ4, compress.ZSTD} {
		conn := connect(t, method, func(p *peer) {
			for _, insert := range inserts {
				if query := p.readQuery(); query.Body != "INSERT" || !slices.Equal(query.Settings, settings) {
					t.Errorf("%v: the peer got %+v", method, query)
				}
				p.sendHeader()

				if got := p.readData(); !bytes.Equal(got, insert.values) {
					t.Errorf("%v: the peer got %d rows, want %d", method, len(got), len(insert.values))
				}
				if insert.values != nil {
					p.readData() // no more blocks
				}
				p.sendEvent(insert.event)
				p.sendEnd()
			}
		})

		for _, insert := range inserts {
			block := bytesBlock(insert.values)
			if header, err := conn.Open(t.Context(), "INSERT", settings); !slices.Equal(header, block.Columns) || err != nil {
				t.Fatalf("%v: the header is %v, %v", method, header, err)
			}
			if receipt, err := conn.Send(t.Context(), block); receipt.Duplicate != insert.duplicate || err != nil {
				t.Fatalf("%v: after %s duplicate is %v, %v", method, insert.event, receipt, err)
			}
		}
	}
}

func TestQueryJoinsItsBlocks(t *testing.T) {
	conn := connect(t, compress.LZ4, func(p *peer) {
		p.readQuery()
		for _, values := range [][]string{{}, {"a", "b"}, {"c"}} {
			p.sendBlock(proto.ServerCodeData, proto.InputColumn{Name: "s", Data: stringsColumn(values...)})
			p.sendEvent("SelectedRows")
		}
		p.sendEnd()
	})

	if got, err := conn.Query(t.Context(), "SELECT", nil, nil); !slices.Equal(got, []string{"a", "b", "c"}) || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestFailedLogins(t *testing.T) {
	for want, answer := range map[string]func(*peer){
		"code 516: wrong password":           func(p *peer) { p.sendException(516, "wrong password") },
		"does not speak the native protocol": func(p *peer) { p.send(func(b *proto.Buffer) { b.PutRaw([]byte("HTTP/1.1 400")) }) },
		"EOF":                                func(*peer) {},
	} {
		_, err := dialPeer(t, compress.None, func(p *peer) {
			p.readHello()
			answer(p)
		})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestFailedOpenings(t *testing.T) {
	for want, answer := range map[string]func(*peer){
		"code 60: no table": func(p *peer) { p.sendException(60, "no table") },
		"the server ended the insert before it took data": (*peer).sendEnd,
		"reading from pipe: unexpected packet 4":          func(p *peer) { p.send(proto.ServerCodePong.Encode) },
	} {
		conn := connect(t, compress.None, func(p *peer) {
			p.readQuery()
			answer(p)
		})
		if _, err := conn.Open(t.Context(), "INSERT", nil); fmt.Sprint(err) != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// brokenWrites fails every write.
type brokenWrites struct{}

func (brokenWrites) Write([]byte) (int, error) { return 0, io.ErrShortWrite }

func TestAFailedWriteIsExplainedByTheServersException(t *testing.T) {
	for want, answer := range map[string]func(*peer){
		"code 241: no memory": func(p *peer) { p.sendException(241, "no memory") },
		"short write":         (*peer).sendEnd, // which is no acknowledgement of rows that never left
	} {
		conn := connect(t, compress.None, func(p *peer) {
			p.readQuery()
			p.sendHeader()
			answer(p)
		})
		if _, err := conn.Open(t.Context(), "INSERT", nil); err != nil {
			t.Fatal(err)
		}

		conn.out.frames.w = brokenWrites{}
		if _, err := conn.Send(t.Context(), bytesBlock([]byte{1})); fmt.Sprint(err) != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestASilentServerIsDroppedWhenTheContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := connect(t, compress.None, func(p *peer) {
			p.readQuery()
			if _, err := p.in.UVarInt(); !errors.Is(err, io.EOF) {
				t.Errorf("the peer got %v", err)
			}
		})

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if _, err := conn.Open(ctx, "INSERT", nil); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}
