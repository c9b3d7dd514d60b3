package rocketmq

import (
	"context"
	"fmt"
	"sync"

	"chsink/internal/remoting"
)

// The codes of requests.
const (
	requestSend         = 10
	requestPull         = 11
	requestReadOffset   = 14
	requestStoreOffset  = 15
	requestCreateTopic  = 17
	requestBrokerConfig = 26
	requestMaxOffset    = 30
	requestMinOffset    = 31
	requestHeartbeat    = 34
	requestLeave        = 35
	requestMembers      = 38
	requestLock         = 41
	requestUnlock       = 42
	requestAllOffsets   = 43
	requestCheckFilter  = 46
	requestRoute        = 105

	noticeMembers = 40
	noticeReset   = 220
)

// cluster holds the connections to the name servers and the brokers. Brokers with one address,
// as behind a proxy, share a connection, because a server counts each connection as a member.
// It is safe for concurrent use, and its mutex is the last in the lock order.
type cluster struct {
	options     remoting.Options
	nameServers []*remoting.Client

	mu      sync.Mutex
	servers map[string]server // by broker name
}

// server is the master or slave that answers for a broker's name.
type server struct {
	*remoting.Client
	slave bool
}

// connectionID tells a connection from all others. A server may have restarted or been replaced when it differs.
type connectionID struct {
	client *remoting.Client
	number int64
}

func (s server) connection() connectionID { return connectionID{s.Client, s.Connections()} }

func newCluster(nameServers []string, options remoting.Options) *cluster {
	c := &cluster{options: options, servers: map[string]server{}}
	options.Probe = nil
	options.Broken = nil // name servers close idle connections, and keep nothing for them
	for _, address := range nameServers {
		c.nameServers = append(c.nameServers, remoting.NewClient(address, options))
	}
	return c
}

// learn takes the brokers' addresses from a route, and closes the connections that none has any more.
func (c *cluster) learn(r route) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, entry := range r {
		if entry.address == "" {
			continue
		}
		client := c.clientLocked(entry.address)
		if client == nil {
			client = remoting.NewClient(entry.address, c.options)
		}

		old := c.servers[name].Client
		c.servers[name] = server{client, entry.slave}
		if old != nil && c.clientLocked(old.Address) == nil {
			old.Close()
		}
	}
}

func (c *cluster) clientLocked(address string) *remoting.Client {
	for _, s := range c.servers {
		if s.Address == address {
			return s.Client
		}
	}
	return nil
}

// isShared reports whether several brokers are reached at the address.
func (c *cluster) isShared(address string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	brokers := 0
	for _, s := range c.servers {
		if s.Address == address {
			brokers++
		}
	}
	return brokers > 1
}

func (c *cluster) server(broker string) (server, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, known := c.servers[broker]
	if !known {
		return s, fmt.Errorf("broker %s has neither a master nor a slave", broker)
	}
	return s, nil
}

func (c *cluster) ask(ctx context.Context, broker string, request remoting.Command) (remoting.Command, error) {
	s, err := c.server(broker)
	if err != nil {
		return remoting.Command{}, err
	}
	return s.Do(ctx, requestTimeout, request)
}

// offset sends one of the requests whose answer is an offset.
func (c *cluster) offset(ctx context.Context, code int, key queueKey) (int64, error) {
	reply, err := c.ask(ctx, key.Broker, remoting.Command{Code: code, Fields: key.fields(remoting.Fields{})})
	if err != nil {
		return 0, fmt.Errorf("%v: %w", key, err)
	}
	offset, err := reply.Int("offset")
	return max(offset, 0), err // a queue that never had a message gives -1
}

// span is a queue's first offset, and the one behind its last message.
type span struct{ first, end int64 }

// bounds returns a queue's first offset, and the one behind its last message.
func (c *cluster) bounds(ctx context.Context, key queueKey) (first, end int64, err error) {
	if first, err = c.offset(ctx, requestMinOffset, key); err != nil {
		return 0, 0, err
	}
	end, err = c.offset(ctx, requestMaxOffset, key)
	return first, end, err
}

// ends returns the offsets behind the last messages of some of one broker's queues.
func (c *cluster) ends(ctx context.Context, keys []queueKey) (map[queueKey]int64, error) {
	return askQueues(ctx, keys, func(ctx context.Context, key queueKey) (int64, error) {
		return c.offset(ctx, requestMaxOffset, key)
	})
}

func (c *cluster) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, client := range c.nameServers {
		client.Close()
	}
	for _, s := range c.servers {
		s.Close()
	}
}
