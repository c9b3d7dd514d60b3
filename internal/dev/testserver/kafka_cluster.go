package testserver

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
)

// KafkaBrokers is the number of brokers in a KafkaCluster, and of each partition's replicas.
const KafkaBrokers = 3

// KafkaCluster is three brokers, of which two must have a message or an offset before it counts as
// written. The controller is a fourth process, so that it survives whatever befalls a broker.
//
// Its questions go only to brokers that are up, so none of them hangs. It is not safe for concurrent use.
type KafkaCluster struct {
	// Nodes are the brokers. Each one's ID is its index.
	Nodes []*KafkaNode

	controller *Kafka
}

// KafkaNode is a broker of a cluster.
type KafkaNode struct {
	*Kafka
	frozen atomic.Bool
}

// StartKafkaCluster starts a cluster with its data in dir. The options are for every broker, and so cannot have listeners.
func StartKafkaCluster(ctx context.Context, dir string, options KafkaOptions) (*KafkaCluster, error) {
	controller, err := newKafka(ctx, filepath.Join(dir, "controller"), KafkaBrokers, []string{"-Xmx256m"})
	if err != nil {
		return nil, err
	}
	c := &KafkaCluster{controller: controller}
	for id := range int32(KafkaBrokers) {
		k, err := newKafka(ctx, filepath.Join(dir, fmt.Sprint("broker-", id)), id, append([]string{"-Xmx512m"}, options.Flags...))
		if err != nil {
			return nil, err
		}
		c.Nodes = append(c.Nodes, &KafkaNode{Kafka: k})
	}

	options.Properties = append([]string{
		fmt.Sprintf("controller.quorum.voters=%d@%s", controller.ID, controller.Address),
		fmt.Sprint("offsets.topic.replication.factor=", KafkaBrokers),
		"min.insync.replicas=2",
	}, options.Properties...)
	if err := c.start(ctx, options); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *KafkaCluster) start(ctx context.Context, options KafkaOptions) error {
	role := []string{"process.roles=controller", "listeners=CONTROLLER://" + c.controller.Address}
	if err := c.controller.format(slices.Concat(role, options.Properties)); err != nil {
		return err
	}
	if err := c.controller.launch(); err != nil {
		return err
	}

	failures := make([]error, len(c.Nodes))
	var starting sync.WaitGroup
	for i, node := range c.Nodes {
		starting.Go(func() { failures[i] = node.startFirst(ctx, options) })
	}
	starting.Wait()
	return errors.Join(failures...)
}

// Close kills every process.
func (c *KafkaCluster) Close() {
	for _, node := range c.Nodes {
		node.Close()
	}
	c.controller.Close()
}

func (n *KafkaNode) startFirst(ctx context.Context, options KafkaOptions) error {
	listeners, err := n.listen(options)
	if err != nil {
		return err
	}
	if err := n.format(slices.Concat([]string{"process.roles=broker"}, listeners, options.Properties)); err != nil {
		return err
	}
	return n.Start(ctx)
}

// Kill ends the broker at once. Start brings it back.
func (n *KafkaNode) Kill() {
	n.Stop(syscall.SIGKILL)
	n.frozen.Store(false)
}

// Freeze stops the broker's process. The kernel still accepts its connections.
func (n *KafkaNode) Freeze() {
	n.Process.Signal(syscall.SIGSTOP)
	n.frozen.Store(true)
}

// Thaw lets a frozen broker go on.
func (n *KafkaNode) Thaw() {
	n.Process.Signal(syscall.SIGCONT)
	n.frozen.Store(false)
}

// IsFrozen may be called from any goroutine.
func (n *KafkaNode) IsFrozen() bool { return n.frozen.Load() }

// IsUp reports whether the broker is neither dead nor frozen.
func (n *KafkaNode) IsUp() bool { return !n.IsFrozen() && !n.Process.Exited() }
