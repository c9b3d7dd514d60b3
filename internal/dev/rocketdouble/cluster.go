// Package rocketdouble imitates RocketMQ's name server, brokers and proxy in the test's own
// process, for faults that take too long on real servers. It has one topic and one group,
// whatever their names, and no filters. Only a topic whose name ends in "intents" is another.
// Its answers follow the sources of 4.9.3 and 5.3.3.
package rocketdouble

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"chsink/internal/remoting"
)

// The numbers by which servers tell their releases.
const (
	version493 = 399
	version533 = 479
)

// Options are a cluster's differences from one of 5.x that is reached directly.
type Options struct {
	// Old makes it 4.9.3: routes have bare keys, a new group is told offset 0, and an offset
	// past the end is sent to the start.
	Old bool
	// Proxy has the name server stand in front of all brokers, and keep the group's members.
	Proxy bool
}

// Cluster is a name server with its brokers. One mutex guards all of them.
type Cluster struct {
	// Address is the name server's.
	Address string

	t       testing.TB
	options Options
	// closing is closed when the test has ended.
	closing chan struct{}

	mu      sync.Mutex
	brokers []*Broker
	group   group // the proxy's
	clock   int64 // the time at which the last message was stored, in milliseconds
}

// New starts a name server, which ends with the test.
func New(t testing.TB, options Options) *Cluster {
	c := &Cluster{t: t, options: options, closing: make(chan struct{}), clock: 1_700_000_000_000}
	t.Cleanup(func() { close(c.closing) })
	c.Address = c.listen(&c.group, c.answer)
	return c
}

// Master adds a broker with so many queues.
func (c *Cluster) Master(name string, queues int) *Broker {
	b := c.newBroker(name, 0, make([]log, queues))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.brokers = append(c.brokers, b)
	return b
}

// Connections counts those on which the proxy has had a heartbeat.
func (c *Cluster) Connections() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.group.members)
}

// peer is one client's connection.
type peer struct {
	net.Conn
	// ended is closed when the client has gone.
	ended chan struct{}
}

func (p *peer) send(f remoting.Frame) { _, _ = p.Write(f.Encode()) } // the reader sees a failure too

// listen serves requests side by side. A client that goes leaves the group.
func (c *Cluster) listen(g *group, answer func(*peer, remoting.Command) remoting.Command) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { listener.Close() })

	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go c.serve(&peer{conn, make(chan struct{})}, g, answer)
		}
	}()
	return listener.Addr().String()
}

func (c *Cluster) serve(p *peer, g *group, answer func(*peer, remoting.Command) remoting.Command) {
	version := version533
	if c.options.Old {
		version = version493
	}
	for {
		request, err := remoting.ReadFrame(p, 1<<24)
		if err != nil {
			break
		}
		go func() {
			reply := answer(p, request.Command)
			reply.Version = version
			p.send(remoting.Frame{Command: reply, ID: request.ID, Reply: true})
		}()
	}

	p.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	close(p.ended)
	g.leave(p)
}

// answer is the name server's, or the proxy's.
func (c *Cluster) answer(p *peer, request remoting.Command) remoting.Command {
	c.mu.Lock()
	if request.Code == requestRoute {
		defer c.mu.Unlock()
		return c.route(request.Fields["topic"])
	}
	if reply, handled := c.group.answer(p, request); handled {
		c.mu.Unlock()
		return reply
	}

	name := request.Fields["bname"]
	if queues := parseLocks(request).Queues; name == "" && len(queues) > 0 {
		name = queues[0].Broker
	}
	at := slices.IndexFunc(c.brokers, func(b *Broker) bool { return b.name == name && b.id == 0 })
	brokers := c.brokers
	c.mu.Unlock()
	if at < 0 {
		return remoting.Command{Code: unsupported, Remark: "request type not supported"}
	}
	return brokers[at].answer(p, request)
}

func (c *Cluster) route(topic string) remoting.Command {
	keyFormat := `"%d":%q`
	if c.options.Old {
		keyFormat = `%d:%q`
	}

	var queues, brokers []string
	addresses := map[string][]string{}
	for _, b := range c.brokers {
		perm, count := b.perm, len(b.logs)-b.hidden
		if isIntentTopic(topic) {
			perm, count = b.intents.perm, 1
		}
		if b.unlisted || isIntentTopic(topic) && perm == 0 {
			continue
		}
		if addresses[b.name] == nil {
			queues = append(queues, fmt.Sprintf(`{"brokerName":%q,"perm":%d,"readQueueNums":%d,"writeQueueNums":%[3]d}`, b.name, perm, count))
		}
		address := b.address
		if c.options.Proxy {
			address = c.Address
		}
		addresses[b.name] = append(addresses[b.name], fmt.Sprintf(keyFormat, b.id, address))
	}
	if len(queues) == 0 {
		return remoting.Command{Code: remoting.NoTopic}
	}

	for name, list := range addresses {
		brokers = append(brokers, fmt.Sprintf(`{"brokerAddrs":{%s},"brokerName":%q}`, strings.Join(list, ","), name))
	}
	return remoting.Command{Body: fmt.Appendf(nil, `{"brokerDatas":[%s],"queueDatas":[%s]}`, strings.Join(brokers, ","), strings.Join(queues, ","))}
}
