package testserver

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
)

const (
	natsModule  = "github.com/nats-io/nats-server/v2"
	natsVersion = "v2.15.3"

	// NATSNodes is the number of servers in a NATSCluster.
	NATSNodes = 3
)

// natsConfig takes the name, the addresses for clients and for monitoring, the data folder,
// and more lines for the jetstream block and for the top level.
const natsConfig = `server_name: %q
listen: %q
http: %q
jetstream {
  store_dir: %q
%s
}
%s
`

// natsClusterConfig takes a node's own address for routes, and the URLs of all.
const natsClusterConfig = `
cluster {
  name: test
  listen: %q
  routes: [%s]
}
`

// NATSOptions may all be left empty.
type NATSOptions struct {
	// Version is one of nats-server's Go module, such as v2.10.29.
	Version string
	// Config has more lines for the configuration file, such as authorization, tls or max_payload.
	Config string
	// JetStream has more lines for the file's jetstream block, such as sync_interval.
	JetStream string
}

// NATS is one nats-server with JetStream, alone or in a cluster.
type NATS struct {
	Process *Process
	// Name is the server_name, by which a stream names its leader.
	Name string
	// Address is for clients, and Monitor serves HTTP routes such as /jsz.
	Address, Monitor string

	binary, dir string
	frozen      atomic.Bool
}

// StartNATS starts a server with its data in dir. It is compiled on first use.
func StartNATS(ctx context.Context, dir string, options NATSOptions) (*NATS, error) {
	n, err := newNATS(ctx, dir, "single", options)
	if err != nil {
		return nil, err
	}
	return n, n.Start(ctx)
}

// installNATS returns the path of the server's binary. The server is no dependency of this module.
func installNATS(ctx context.Context, version string) (string, error) {
	dir, err := cached("nats-"+version, func(dir string) error {
		cmd := exec.CommandContext(ctx, "go", "install", natsModule+"@"+version)
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOBIN="+dir)
		return run(cmd, dir)
	})
	return filepath.Join(dir, "nats-server"), err
}

// newNATS writes a server's configuration, and does not start it.
func newNATS(ctx context.Context, dir, name string, options NATSOptions) (*NATS, error) {
	binary, err := installNATS(ctx, cmp.Or(options.Version, natsVersion))
	if err != nil {
		return nil, err
	}
	port, err := freePorts(2)
	if err != nil {
		return nil, err
	}

	n := &NATS{Name: name, Address: loopback(port), Monitor: loopback(port + 1), binary: binary, dir: dir}
	config := fmt.Sprintf(natsConfig, name, n.Address, n.Monitor, filepath.Join(dir, "data"), options.JetStream, options.Config)
	return n, writeFiles(dir, "nats.conf", config)
}

// Start brings a stopped server back on the same ports and data, and waits until it is ready.
// A node of a cluster gets ready only while another one is up: see Launch.
func (n *NATS) Start(ctx context.Context) error {
	if err := n.Launch(); err != nil {
		return err
	}
	return n.AwaitReady(ctx)
}

// Launch is Start without the wait.
func (n *NATS) Launch() error {
	cmd := exec.Command(n.binary, "--config", filepath.Join(n.dir, "nats.conf"))
	process, err := StartProcess(cmd, filepath.Join(n.dir, "server.log"))
	if err != nil {
		return err
	}
	n.Process = process
	n.frozen.Store(false)
	return nil
}

// AwaitReady waits until JetStream has a leader, and this server's streams and consumers have caught up.
func (n *NATS) AwaitReady(ctx context.Context) error { return n.Process.AwaitReady(ctx, n.probe) }

func (n *NATS) probe(ctx context.Context) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+n.Monitor+"/healthz", nil)
	if err != nil {
		return err
	}
	req.Close = true // a kept connection would not outlive a restart
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()

	answer, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("NATS answered %s", answer)
	}
	return err
}

// Signal sends sig and does not wait.
func (n *NATS) Signal(sig syscall.Signal) { n.Process.Signal(sig) }

// Stop sends sig and waits for the server to end. Start brings it back.
func (n *NATS) Stop(sig syscall.Signal) { n.Process.Stop(sig) }

// Kill ends the server at once, if it runs. Start brings it back.
func (n *NATS) Kill() {
	if n.Process != nil {
		n.Stop(syscall.SIGKILL)
	}
	n.frozen.Store(false)
}

// Freeze stops the server's process. The kernel still accepts its connections.
func (n *NATS) Freeze() {
	n.Signal(syscall.SIGSTOP)
	n.frozen.Store(true)
}

// Thaw lets a frozen server go on.
func (n *NATS) Thaw() {
	n.Signal(syscall.SIGCONT)
	n.frozen.Store(false)
}

// IsFrozen may be called from any goroutine.
func (n *NATS) IsFrozen() bool { return n.frozen.Load() }

// IsUp reports whether the server is neither dead nor frozen.
func (n *NATS) IsUp() bool { return !n.IsFrozen() && !n.Process.Exited() }

// NATSCluster is three servers, of which two must be up for JetStream to work.
type NATSCluster struct {
	Nodes []*NATS
}

// StartNATSCluster starts a cluster with its data in dir. The options are for every node.
func StartNATSCluster(ctx context.Context, dir string, options NATSOptions) (*NATSCluster, error) {
	firstRoute, err := freePorts(NATSNodes)
	if err != nil {
		return nil, err
	}
	var routes []string
	for i := range NATSNodes {
		routes = append(routes, fmt.Sprintf(`"nats-route://%s"`, loopback(firstRoute+i)))
	}

	c := &NATSCluster{}
	for i := range NATSNodes {
		name := fmt.Sprint("node-", i)
		own := options
		own.Config += fmt.Sprintf(natsClusterConfig, loopback(firstRoute+i), strings.Join(routes, ", "))
		node, err := newNATS(ctx, filepath.Join(dir, name), name, own)
		if err != nil {
			return nil, err
		}
		c.Nodes = append(c.Nodes, node)
	}

	if err := c.Start(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Start launches each node that does not run, and waits until all are ready.
func (c *NATSCluster) Start(ctx context.Context) error {
	for _, node := range c.Nodes {
		if node.Process != nil && !node.Process.Exited() {
			continue
		}
		if err := node.Launch(); err != nil {
			return err
		}
	}
	return c.AwaitReady(ctx)
}

// AwaitReady waits until every node that is up is ready.
func (c *NATSCluster) AwaitReady(ctx context.Context) error {
	for _, node := range c.Nodes {
		if !node.IsUp() {
			continue
		}
		if err := node.AwaitReady(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Addresses are the nodes' addresses for clients.
func (c *NATSCluster) Addresses() (addresses []string) {
	for _, node := range c.Nodes {
		addresses = append(addresses, node.Address)
	}
	return addresses
}

// Close kills every node.
func (c *NATSCluster) Close() {
	for _, node := range c.Nodes {
		node.Kill()
	}
}
