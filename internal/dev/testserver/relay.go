package testserver

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"sync"
	"time"
)

// Relay stands in front of ClickHouse's native port. It shields the embedded
// build from reset connections, and it is where tests inject network faults.
type Relay struct {
	listener net.Listener
	target   string
	workers  sync.WaitGroup

	mu      sync.Mutex
	clients map[net.Conn]struct{}
	down    bool
	hook    func(Insert) Verdict
	// open counts the inserts under way into each table, and overlaps those that began beside another.
	open     map[string]int
	overlaps int
}

// Step is a moment in an insert at which a Relay can interfere.
type Step int

// The steps of an insert, in order.
const (
	BeforeOpen Step = iota // the statement is about to reach the server
	BeforeData             // the block is about to reach the server
	BeforeAck              // the server has begun to answer, and may still be writing; the client does not know yet
)

// Insert describes an insert that is passing through.
type Insert struct {
	Step      Step
	Statement string // from INSERT INTO on, with some protocol bytes behind it
	Token     string // its insert_deduplication_token, if it has one
}

// Verdict says what a Relay does with an insert. A hook stalls it by blocking.
type Verdict bool

// The verdicts.
const (
	Pass Verdict = false
	Cut  Verdict = true
)

// StartRelay listens on a free port and forwards to target.
func StartRelay(target string) (*Relay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r := &Relay{listener: listener, target: target, clients: map[net.Conn]struct{}{}, open: map[string]int{}}
	r.workers.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			r.workers.Go(func() { r.serve(client) })
		}
	})
	return r, nil
}

// Address is where clients connect.
func (r *Relay) Address() string { return r.listener.Addr().String() }

// OnInsert calls hook at each step of every insert; nil removes it.
func (r *Relay) OnInsert(hook func(Insert) Verdict) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.hook = hook
}

// SetDown makes the server unreachable, or reachable again.
func (r *Relay) SetDown(down bool) {
	r.mu.Lock()
	r.down = down
	r.mu.Unlock()
	if down {
		r.CutAll()
	}
}

// CutAll closes every open connection.
func (r *Relay) CutAll() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for client := range r.clients {
		client.Close()
	}
}

// Close stops the relay.
func (r *Relay) Close() {
	r.listener.Close()
	r.SetDown(true)
	r.workers.Wait()
}

// Overlaps counts the inserts that have begun while another into the same table was under way.
func (r *Relay) Overlaps() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.overlaps
}

func (r *Relay) countOpen(statement string, change int) {
	into, _, _ := strings.Cut(statement, " (")
	r.mu.Lock()
	defer r.mu.Unlock()
	if change > 0 && r.open[into] > 0 {
		r.overlaps++
	}
	r.open[into] += change
}

func (r *Relay) admit(client net.Conn) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.down {
		r.clients[client] = struct{}{}
	}
	return !r.down
}

func (r *Relay) serve(client net.Conn) {
	defer client.Close()
	if !r.admit(client) {
		return
	}
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.clients, client)
	}()
	server, err := net.Dial("tcp", r.target)
	if err != nil {
		return
	}
	defer server.Close()

	watch := &insertWatch{relay: r}
	defer watch.close()
	r.workers.Go(func() {
		forward(server, client, watch.fromClient)
		client.Close()
		// A half-close and a read to the end never show the server a reset.
		_ = server.(*net.TCPConn).CloseWrite()
		_ = server.SetReadDeadline(time.Now().Add(30 * time.Second))
	})
	forward(client, server, watch.fromServer)
	client.Close()
	_, _ = io.Copy(io.Discard, server)
}

func forward(to, from net.Conn, inspect func([]byte) Verdict) {
	buf := make([]byte, 256<<10)
	for {
		n, err := from.Read(buf)
		if err != nil || inspect(buf[:n]) == Cut {
			return
		}
		if _, err := to.Write(buf[:n]); err != nil {
			return
		}
	}
}

// insertWatch follows one connection. The client waits for the server's header
// before it sends the block, so the steps show as changes of direction.
type insertWatch struct {
	relay *Relay

	mu        sync.Mutex
	statement string
	token     string
	step      Step
}

func (w *insertWatch) fromClient(p []byte) Verdict {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.statement != "" && w.step == BeforeOpen {
		return w.reach(BeforeData)
	}
	if w.statement != "" {
		return Pass
	}
	if at := bytes.Index(p, []byte("INSERT INTO ")); at >= 0 {
		w.statement, w.token = string(p[at:]), tokenIn(p[:at])
		w.relay.countOpen(w.statement, 1)
		return w.reach(BeforeOpen)
	}
	return Pass
}

// tokenIn finds the deduplication token among a query's settings. Each setting is its
// name, a byte of flags, the value's length and the value.
func tokenIn(settings []byte) string {
	_, rest, _ := bytes.Cut(settings, []byte("insert_deduplication_token"))
	if len(rest) == 0 {
		return ""
	}
	length, width := binary.Uvarint(rest[1:])
	value := rest[1+max(width, 0):]
	return string(value[:min(length, uint64(len(value)))])
}

func (w *insertWatch) fromServer([]byte) Verdict {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.statement == "" || w.step != BeforeData {
		return Pass
	}
	defer w.endInsert()
	return w.reach(BeforeAck)
}

func (w *insertWatch) endInsert() {
	if w.statement != "" {
		w.relay.countOpen(w.statement, -1)
		w.statement = ""
	}
}

func (w *insertWatch) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.endInsert()
}

func (w *insertWatch) reach(step Step) Verdict {
	w.step = step
	w.relay.mu.Lock()
	hook := w.relay.hook
	w.relay.mu.Unlock()
	if hook == nil {
		return Pass
	}
	return hook(Insert{Step: step, Statement: w.statement, Token: w.token})
}
