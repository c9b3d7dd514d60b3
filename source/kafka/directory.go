package kafka

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// keepIdleNode is how long an address is remembered after its last use.
const keepIdleNode = 5 * time.Minute

// directory knows the cluster's brokers, and which of them coordinates the group. Requests go
// through it to one broker each. A franz-go client for the whole cluster would look brokers up
// through any one of them, and so wait for one that hangs.
//
// It is safe for concurrent use. No other mutex is taken under its own.
type directory struct {
	seeds   []string
	group   string
	connect connector

	mu          sync.Mutex
	nodes       map[string]*node // by address
	lastUsed    map[string]time.Time
	listed      map[int32]string // the address of each broker id, from the latest metadata
	coordinator string           // its address, or empty if it has to be looked up
	turn        int              // spreads the requests that any broker can answer
	closed      bool
}

func newDirectory(seeds []string, group string, connect connector) *directory {
	return &directory{seeds: seeds, group: group, connect: connect, nodes: map[string]*node{}, lastUsed: map[string]time.Time{}}
}

func addressOf(host string, port int32) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

func (d *directory) nodeAt(address string) *node {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.nodes[address] == nil {
		d.nodes[address] = &node{address: address, connect: d.connect, closed: d.closed}
	}
	d.lastUsed[address] = time.Now()
	return d.nodes[address]
}

// lineTo returns a connection to the broker with an id.
func (d *directory) lineTo(broker int32, use purpose) (line, error) {
	d.mu.Lock()
	address, listed := d.listed[broker]
	d.mu.Unlock()
	if !listed {
		return line{}, kerr.BrokerNotAvailable
	}
	return line{d.nodeAt(address), use}, nil
}

// learn takes in the brokers that a metadata response lists.
func (d *directory) learn(brokers []kmsg.MetadataResponseBroker) {
	listed := make(map[int32]string, len(brokers))
	for _, broker := range brokers {
		listed[broker.NodeID] = addressOf(broker.Host, broker.Port)
	}

	for _, address := range d.replaceListed(listed) {
		d.nodeAt(address).abandon()
	}
	for _, idle := range d.removeIdle() {
		idle.close()
	}
}

// replaceListed returns the addresses that are no longer listed.
func (d *directory) replaceListed(listed map[int32]string) (gone []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if maps.Equal(d.listed, listed) {
		return nil
	}

	addresses := slices.Collect(maps.Values(listed))
	for _, address := range d.listed {
		if !slices.Contains(addresses, address) {
			gone = append(gone, address)
		}
	}
	d.listed = listed
	d.coordinator = ""
	return gone
}

func (d *directory) removeIdle() (idle []*node) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for address, used := range d.lastUsed {
		if time.Since(used) > keepIdleNode {
			idle = append(idle, d.nodes[address])
			delete(d.nodes, address)
			delete(d.lastUsed, address)
		}
	}
	return idle
}

// candidates lists the addresses at which to ask what any broker can answer: the listed brokers,
// with another in front each time, and then the seeds.
func (d *directory) candidates() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.turn++
	inTurn := func(addresses []string) []string {
		first := d.turn % max(len(addresses), 1)
		return slices.Concat(addresses[first:], addresses[:first])
	}
	return slices.Concat(inTurn(slices.Sorted(maps.Values(d.listed))), inTurn(d.seeds))
}

// askAny returns the first good answer of any broker, or else the first error. It asks one broker,
// and the next as well when that one fails, is slow or is known to be silent.
func askAny[R any](ctx context.Context, d *directory, ask func(context.Context, kmsg.Requestor) (R, error)) (R, error) {
	type answer struct {
		result R
		err    error
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout+suspectAfter)
	defer cancel()
	addresses := d.candidates()
	answers := make(chan answer, len(addresses))

	var failure error
	var latest *node
	for unanswered := 0; len(addresses) > 0 || unanswered > 0; {
		var slow <-chan time.Time
		if len(addresses) > 0 {
			latest = d.nodeAt(addresses[0])
			addresses = addresses[1:]
			unanswered++
			go func(broker line) {
				result, err := ask(ctx, broker)
				answers <- answer{result, err}
			}(line{latest, describing})

			if latest.silent() {
				continue
			}
			slow = time.After(suspectAfter)
		}

		select {
		case got := <-answers:
			if got.err == nil {
				return got.result, nil
			}
			unanswered--
			failure = cmp.Or(failure, got.err)
		case <-slow:
			latest.suspect()
		}
	}

	var none R
	return none, cmp.Or[error](failure, kerr.BrokerNotAvailable)
}

// lineToCoordinator returns the connection for commits. After an error on it, call forgetCoordinator.
func (d *directory) lineToCoordinator(ctx context.Context) (line, error) {
	d.mu.Lock()
	address := d.coordinator
	d.mu.Unlock()

	if address == "" {
		var err error
		if address, err = askAny(ctx, d, d.askForCoordinator); err != nil {
			return line{}, fmt.Errorf("finding the coordinator: %w", err)
		}
	}
	coordinator := d.nodeAt(address)
	if coordinator.silent() {
		d.forgetCoordinator()
		return line{}, fmt.Errorf("the coordinator at %s does not answer", address)
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	d.coordinator = address
	return line{coordinator, committing}, nil
}

func (d *directory) askForCoordinator(ctx context.Context, broker kmsg.Requestor) (address string, err error) {
	// Version 4 moved the question and the answer into lists.
	req := kmsg.NewPtrFindCoordinatorRequest()
	req.CoordinatorKey = d.group
	req.CoordinatorKeys = []string{d.group}
	resp, err := req.RequestWith(ctx, broker)
	if err != nil {
		return "", err
	}

	if len(resp.Coordinators) == 1 {
		found := resp.Coordinators[0]
		return addressOf(found.Host, found.Port), kerr.ErrorForCode(found.ErrorCode)
	}
	return addressOf(resp.Host, resp.Port), kerr.ErrorForCode(resp.ErrorCode)
}

func (d *directory) forgetCoordinator() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.coordinator = ""
}

func (d *directory) close() {
	d.mu.Lock()
	d.closed = true
	nodes := slices.Collect(maps.Values(d.nodes))
	d.mu.Unlock()

	for _, n := range nodes {
		n.close()
	}
}
