// Package tubedouble stands in for a TubeMQ master and broker where the real ones
// cannot be had. Its test holds it to a conversation captured from the real ones.
package tubedouble

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"chsink/internal/dev/testserver"
	"chsink/internal/tubewire"
)

// Lease is how long a silent consumer keeps its place. A real server's is 20 s at least.
const Lease = 4 * time.Second

// Double is one master and one broker. What it does about expired entries and stopped brokers follows
// the server's source, and is not part of the captured conversation.
type Double struct {
	masterPort, brokerPort net.Listener
	secured                bool

	mu          sync.Mutex
	connections map[net.Conn]bool // true for the broker's
	down        bool
	// frozen is closed when a Freeze ends. It is nil if there is none.
	frozen chan struct{}
	// others are the doubles whose brokers the master lists after its own.
	others    []*Double
	version   int64
	topics    map[string]*topic
	members   map[[2]string]*member // by group and client
	producers map[string]bool
	readers   map[readerKey]*reader
	lastID    int64
}

// Start listens on loopback. With settings it wants TLS, tokens and credentials.
func Start(topics []testserver.TubeTopic, settings *tls.Config) (*Double, error) {
	d := &Double{
		secured: settings != nil, connections: map[net.Conn]bool{}, version: 1, topics: map[string]*topic{},
		members: map[[2]string]*member{}, producers: map[string]bool{}, readers: map[readerKey]*reader{},
	}
	for _, t := range topics {
		d.topics[t.Name] = &topic{TubeTopic: t, stores: make([][]entry, t.Stores)}
	}
	for _, port := range []*net.Listener{&d.masterPort, &d.brokerPort} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		*port = listener
		if d.secured {
			*port = tls.NewListener(listener, settings)
		}
		go func() {
			for conn, err := (*port).Accept(); err == nil; conn, err = (*port).Accept() {
				go d.serve(conn, port == &d.brokerPort)
			}
		}()
	}
	return d, nil
}

// Master is the master's address.
func (d *Double) Master() string { return d.masterPort.Addr().String() }

func (d *Double) serve(conn net.Conn, broker bool) {
	defer conn.Close()
	d.mu.Lock()
	d.connections[conn] = broker
	d.mu.Unlock()
	in := bufio.NewReader(conn)
	for f, err := tubewire.ReadFrame(in); err == nil; f, err = tubewire.ReadFrame(in) {
		method := tubewire.Method(f.Body.Int(1))
		if broker {
			d.awaitThaw()
		}
		d.mu.Lock()
		var reply tubewire.Message
		if !broker {
			reply = d.master(method, f.Body.Inner(3))
		} else if !d.down {
			reply = d.broker(method, f.Body.Inner(3))
		}
		d.mu.Unlock()
		if reply == nil {
			return
		}
		_, _ = conn.Write(Reply(f.Serial, method, reply)) // a broken connection shows in the next read
	}
}

// Reply makes the frame of a reply.
func Reply(serial uint32, method tubewire.Method, reply tubewire.Message) []byte {
	return tubewire.Encode(serial, tubewire.Message{}.Int(1, 1), tubewire.Message{}.Int(1, 0).Int(3, 3), tubewire.Message{}.Int(1, int64(method)).Bytes(2, reply))
}

// result begins the replies of all methods but the consumers' to the master.
func result(code int64, text string) tubewire.Message {
	return tubewire.Message{}.Bool(1, code == 200).Int(2, code).Text(3, text)
}

// StopBroker forgets all leases. Unless it is killed, it confirms what is pending.
func (d *Double) StopBroker(sig syscall.Signal) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.down = true
	d.version++
	for conn, broker := range d.connections {
		if broker {
			conn.Close()
		}
	}
	for _, r := range d.readers {
		if sig != syscall.SIGKILL {
			r.stored += r.pending
		}
		r.pending = 0
		r.holder = ""
	}
}

// StartBroker ends a StopBroker.
func (d *Double) StartBroker(context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.down = false
	d.version++
	return nil
}

// AddBroker has the master list the other's broker too, under the next id. Both must have the same topics.
func (d *Double) AddBroker(other *Double) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.others = append(d.others, other)
	d.version++
}

// Freeze has the broker take requests and answer none, unknown to the master, until thaw is called.
func (d *Double) Freeze() (thaw func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	frozen := make(chan struct{})
	d.frozen = frozen
	return sync.OnceFunc(func() { close(frozen) })
}

func (d *Double) awaitThaw() {
	d.mu.Lock()
	frozen := d.frozen
	d.mu.Unlock()
	if frozen != nil {
		<-frozen
	}
}

// Expire deletes so many entries from the start of each of a topic's stores, counted from their first ever.
func (d *Double) Expire(name string, entries int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.topics[name].oldest = int64(entries) * indexUnit
}

// Close ends everything.
func (d *Double) Close() {
	_ = errors.Join(d.masterPort.Close(), d.brokerPort.Close())
	d.mu.Lock()
	defer d.mu.Unlock()
	for conn := range d.connections {
		conn.Close()
	}
}
