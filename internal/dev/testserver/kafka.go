package testserver

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const kafkaVersion = "4.4.0"

//go:embed kafka.properties
var kafkaProperties string

// Kafka is one Apache Kafka broker. Unless it belongs to a KafkaCluster, it is its own controller.
type Kafka struct {
	Process *Process
	ID      int32
	Address string
	// Gate is nil unless the broker is gated.
	Gate *Gate

	dir       string
	classPath string
	flags     []string
}

// KafkaOptions add to a broker.
type KafkaOptions struct {
	// Listeners are further ones, like NAME://127.0.0.1:1234.
	Listeners []string
	// Properties are more lines of its configuration, and Flags are for its JVM.
	Properties, Flags []string
	// Gated adds a listener that is advertised through a Gate. Only the clients that begin
	// at a gate go through the gates; the nodes and other clients do not.
	Gated bool
}

// StartKafka starts a broker with its data in dir. Its jars are fetched on
// first use.
func StartKafka(ctx context.Context, dir string, options KafkaOptions) (*Kafka, error) {
	k, err := newKafka(ctx, dir, 1, options.Flags)
	if err != nil {
		return nil, err
	}
	controller, err := FreeAddress()
	if err != nil {
		return nil, err
	}
	listeners, err := k.listen(options, "CONTROLLER://"+controller)
	if err != nil {
		return nil, err
	}

	role := []string{"process.roles=broker,controller", "controller.quorum.voters=1@" + controller}
	if err := k.format(slices.Concat(role, listeners, options.Properties)); err != nil {
		return nil, err
	}
	return k, k.Start(ctx)
}

func newKafka(ctx context.Context, dir string, id int32, flags []string) (*Kafka, error) {
	classPath, err := fetchJars(ctx, "Apache Kafka", "kafka-"+kafkaVersion, "org.apache.kafka:kafka_2.13:"+kafkaVersion, "org.apache.kafka:kafka-tools:"+kafkaVersion)
	if err != nil {
		return nil, err
	}
	address, err := FreeAddress()
	return &Kafka{ID: id, Address: address, dir: dir, classPath: classPath, flags: flags}, err
}

// listen starts the broker's gate, if it has one, and returns the properties for its listeners.
func (k *Kafka) listen(options KafkaOptions, unadvertised ...string) (properties []string, err error) {
	advertised := append([]string{"PLAINTEXT://" + k.Address}, options.Listeners...)
	bound := slices.Concat(advertised, unadvertised)

	if options.Gated {
		behind, err := FreeAddress()
		if err != nil {
			return nil, err
		}
		if k.Gate, err = StartGate(behind); err != nil {
			return nil, err
		}
		bound = append(bound, "GATED://"+behind)
		advertised = append(advertised, "GATED://"+k.Gate.Address())
		properties = append(properties, "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,GATED:PLAINTEXT")
	}
	return append(properties, "listeners="+strings.Join(bound, ","), "advertised.listeners="+strings.Join(advertised, ",")), nil
}

// format writes the node's configuration and prepares its data folder.
func (k *Kafka) format(properties []string) error {
	text := fmt.Sprintf("%snode.id=%d\n%s\n", kafkaProperties, k.ID, strings.Join(properties, "\n"))
	if err := writeFiles(k.dir, "server.properties", text); err != nil {
		return err
	}
	return run(k.java("kafka.tools.StorageTool", "format", "--cluster-id", "Y2hzaW5rLXRlc3QtY2x1cw", "--config", "server.properties"), k.dir)
}

func (k *Kafka) java(class string, args ...string) *exec.Cmd {
	return java(k.dir, k.classPath, slices.Concat(k.flags, []string{class}, args)...)
}

// Start starts the broker again after Stop, on the same port and data.
func (k *Kafka) Start(ctx context.Context) error {
	if err := k.launch(); err != nil {
		return err
	}
	return k.Process.AwaitReady(ctx, func(ctx context.Context) error {
		req := kmsg.NewPtrMetadataRequest()
		req.Topics = []kmsg.MetadataRequestTopic{} // nil would ask for all
		resp, err := askKafka[*kmsg.MetadataResponse](ctx, k, req)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(resp.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == k.ID }) {
			return fmt.Errorf("the broker at %s has not registered", k.Address)
		}
		return nil
	})
}

func (k *Kafka) launch() (err error) {
	k.Process, err = StartProcess(k.java("kafka.Kafka", "server.properties"), filepath.Join(k.dir, "server.log"))
	return err
}

// askKafka sends a request to this broker and no other, so that one which hangs cannot hold it up.
func askKafka[Response kmsg.Response](ctx context.Context, k *Kafka, req kmsg.Request) (Response, error) {
	var none Response
	client, err := kgo.NewClient(kgo.SeedBrokers(k.Address), kgo.DisableClientMetrics())
	if err != nil {
		return none, err
	}
	defer client.Close()

	resp, err := client.SeedBrokers()[0].Request(ctx, req)
	if err != nil {
		return none, fmt.Errorf("broker %d: %w", k.ID, err)
	}
	return resp.(Response), nil
}

// Stop ends the broker with the given signal.
func (k *Kafka) Stop(sig syscall.Signal) { k.Process.Stop(sig) }

// Close kills the broker, if it was started, and closes its gate.
func (k *Kafka) Close() {
	if k.Process != nil {
		k.Stop(syscall.SIGKILL)
	}
	if k.Gate != nil {
		k.Gate.Close()
	}
}

// BeginLogsAt restarts the broker with each partition of an empty topic at an offset, as if
// retention had deleted that many messages. Kafka takes a segment's first offset from its name.
func (k *Kafka) BeginLogsAt(ctx context.Context, topic string, offset int64) error {
	k.Stop(syscall.SIGTERM)
	files, err := filepath.Glob(filepath.Join(k.dir, "data", topic+"-*", fmt.Sprintf("%020d.*", 0)))
	if err != nil {
		return err
	}
	for _, file := range files {
		renamed := filepath.Join(filepath.Dir(file), fmt.Sprintf("%020d%s", offset, filepath.Ext(file)))
		if err := os.Rename(file, renamed); err != nil {
			return err
		}
	}
	return k.Start(ctx)
}

// ConsoleConsume starts Apache Kafka's own console consumer in a group, which reads the topic
// from its start and commits as it goes. Each property is a name=value setting of the Java client.
func (k *Kafka) ConsoleConsume(topic, group string, properties ...string) (*Process, error) {
	args := []string{"--bootstrap-server", k.Address, "--topic", topic, "--group", group, "--from-beginning"}
	for _, property := range properties {
		args = append(args, "--command-property", property)
	}
	return StartProcess(k.java("org.apache.kafka.tools.consumer.ConsoleConsumer", args...), filepath.Join(k.dir, group+".log"))
}

// ConsoleProduce sends lines with Apache Kafka's own console producer. Each
// property is a name=value setting of the Java client.
func (k *Kafka) ConsoleProduce(topic string, lines []string, properties ...string) error {
	args := []string{"--bootstrap-server", k.Address, "--topic", topic}
	for _, property := range properties {
		if codec, ok := strings.CutPrefix(property, "compression.type="); ok {
			args = append(args, "--compression-codec", codec)
		} else {
			args = append(args, "--command-property", property)
		}
	}
	cmd := k.java("org.apache.kafka.tools.ConsoleProducer", args...)
	cmd.Env = append(os.Environ(), "LC_ALL=C.UTF-8")
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	return run(cmd, k.dir)
}
