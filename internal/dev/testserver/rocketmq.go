package testserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"chsink/internal/remoting"
)

const (
	rocketMQVersion = "5.5.0"
	// bootSuccess is what both servers print once they listen.
	bootSuccess = "boot success"
)

// RocketMQOptions are a broker's differences from the usual one.
type RocketMQOptions struct {
	// Name is broker-a by default.
	Name string
	// Version is rocketMQVersion by default. Only that has a JavaClient.
	Version string
	// NameServer is one to join. Without it, one is started.
	NameServer string
	// Settings are more lines of broker.properties, and Flags go to both JVMs.
	Settings, Flags []string
	// Admin has what it takes to talk to the broker.
	Admin remoting.Options
}

// RocketMQ is one broker and its name server.
type RocketMQ struct {
	RocketMQOptions
	Address string
	// CommitLog is the file with the first messages.
	CommitLog string

	broker, nameServer *Process
	dir, classPath     string
}

// StartRocketMQ starts both with their data in dir. The jars are fetched on first use.
func StartRocketMQ(ctx context.Context, dir string, o RocketMQOptions) (_ *RocketMQ, err error) {
	r := &RocketMQ{RocketMQOptions: o, dir: dir, CommitLog: filepath.Join(dir, "store", "commitlog", strings.Repeat("0", 20))}
	r.Admin.MaxFrame = 16 << 20
	if r.Name == "" {
		r.Name = "broker-a"
	}
	err = r.install(ctx)
	if err == nil && r.NameServer == "" {
		err = r.startNameServer(ctx)
	}
	if err == nil {
		err = r.configure()
	}
	if err == nil {
		err = r.Start(ctx)
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *RocketMQ) install(ctx context.Context) error {
	version := cmp.Or(r.Version, rocketMQVersion)
	jars, err := fetchJars(ctx, "RocketMQ", "rocketmq-"+version,
		"org.apache.rocketmq:rocketmq-broker:"+version, "org.apache.rocketmq:rocketmq-namesrv:"+version)
	if err != nil {
		return err
	}
	classes := []string{"Loopback.java"}
	if version == rocketMQVersion {
		classes = append(classes, "RocketClient.java")
	}
	if r.classPath, err = withClasses(ctx, jars, classes...); err != nil {
		return err
	}

	// 4.x does not start without these.
	const noLog = `<configuration><root level="OFF"/></configuration>`
	return writeFiles(r.dir, "conf/logback_broker.xml", noLog, "conf/logback_namesrv.xml", noLog)
}

func (r *RocketMQ) start(class, name string) (*Process, error) {
	// Locks outlast a test's patience, so that none passes by waiting for one to expire.
	flags := append([]string{"-Drocketmq.home.dir=" + r.dir, "-Drocketmq.broker.rebalance.lockMaxLiveTime=3600000"}, r.Flags...)
	return StartProcess(confined(r.dir, r.classPath, flags, "org.apache.rocketmq."+class, "-c", name+".properties"), filepath.Join(r.dir, name+".log"))
}

// startNameServer waits for it, as a broker that misses it says nothing and tries again only ten seconds later.
func (r *RocketMQ) startNameServer(ctx context.Context) (err error) {
	if r.NameServer, err = FreeAddress(); err != nil {
		return err
	}
	if err := writeFiles(r.dir, "namesrv.properties", "bindAddress=127.0.0.1\nlistenPort="+portOf(r.NameServer)); err != nil {
		return err
	}
	if r.nameServer, err = r.start("namesrv.NamesrvStartup", "namesrv"); err != nil {
		return err
	}
	return r.nameServer.awaitLine(ctx, bootSuccess, 1)
}

func (r *RocketMQ) configure() error {
	replication, err := FreeAddress()
	if err == nil && r.Address == "" {
		// The broker also listens two ports below its own.
		var below int
		below, err = freePorts(3)
		r.Address = loopback(below + 2)
	}
	settings := append([]string{
		"brokerClusterName=test", "brokerName=" + r.Name, "brokerId=0", "namesrvAddr=" + r.NameServer,
		"brokerIP1=127.0.0.1", "brokerIP2=127.0.0.1", "bindAddress=127.0.0.1", "listenPort=" + portOf(r.Address), "haListenPort=" + portOf(replication),
		"storePathRootDir=" + filepath.Join(r.dir, "store"), "mappedFileSizeCommitLog=134217728", "mappedFileSizeConsumeQueue=600000",
		"messageIndexEnable=false", "maxHashSlotNum=10000", "maxIndexNum=40000", "timerWheelEnable=false",
		"enablePropertyFilter=true", "autoCreateTopicEnable=false", "diskMaxUsedSpaceRatio=95", "cleanFileForciblyEnable=false",
		// On a busy machine it would otherwise refuse requests that have waited for a moment.
		"brokerFastFailureEnable=false", "osPageCacheBusyTimeOutMills=60000",
	}, r.Settings...)
	return errors.Join(err, writeFiles(r.dir, "broker.properties", strings.Join(settings, "\n")))
}

// Start starts the broker again after Stop, on the same port and data.
func (r *RocketMQ) Start(ctx context.Context) (err error) {
	if r.broker, err = r.start("broker.BrokerStartup", "broker"); err != nil {
		return err
	}
	return r.broker.awaitLine(ctx, bootSuccess, strings.Count(r.broker.Log(), bootSuccess)+1)
}

// Stop ends the broker with the given signal.
func (r *RocketMQ) Stop(sig syscall.Signal) { r.broker.Stop(sig) }

// Signal sends the broker a signal, such as SIGSTOP.
func (r *RocketMQ) Signal(sig syscall.Signal) { r.broker.Signal(sig) }

// Promote starts a slave again after Stop, as its broker's master.
func (r *RocketMQ) Promote(ctx context.Context) error {
	r.Settings = append(slices.Clone(r.Settings), "brokerId=0", "brokerRole=ASYNC_MASTER")
	if err := r.configure(); err != nil {
		return err
	}
	return r.Start(ctx)
}

// Close ends the broker and its own name server.
func (r *RocketMQ) Close() {
	for _, p := range []*Process{r.broker, r.nameServer} {
		if p != nil {
			p.Stop(syscall.SIGKILL)
		}
	}
}

// Ask sends the broker one request.
func (r *RocketMQ) Ask(ctx context.Context, request remoting.Command) (remoting.Command, error) {
	return r.ask(ctx, r.Address, request)
}

func (r *RocketMQ) ask(ctx context.Context, address string, request remoting.Command) (remoting.Command, error) {
	client := remoting.NewClient(address, r.Admin)
	defer client.Close()
	return client.Do(ctx, time.Minute, request)
}

// CreateTopic creates a topic or changes its queues, and waits until it has a route.
func (r *RocketMQ) CreateTopic(ctx context.Context, topic string, queues int) error {
	const createTopic, route = 17, 105
	count := strconv.Itoa(queues)
	return r.broker.AwaitReady(ctx, func(context.Context) error {
		reply, routeErr := r.ask(ctx, r.NameServer, remoting.Command{Code: route, Fields: remoting.Fields{"topic": topic}})
		if routeErr == nil && strings.Contains(string(reply.Body), fmt.Sprintf(`"brokerName":%q,"perm":6,"readQueueNums":%d,`, r.Name, queues)) {
			return nil
		}
		_, err := r.Ask(ctx, remoting.Command{Code: createTopic, Fields: remoting.Fields{
			"topic": topic, "defaultTopic": "TBW102", "readQueueNums": count, "writeQueueNums": count, "perm": "6", "topicFilterType": "SINGLE_TAG", "order": "false",
		}})
		return errors.Join(err, routeErr, fmt.Errorf("the route of %s is %s", topic, reply.Body))
	})
}

// JavaClient makes a command of java/RocketClient.java.
func (r *RocketMQ) JavaClient(args ...string) *exec.Cmd {
	return confined(r.dir, r.classPath, nil, append([]string{"RocketClient"}, args...)...)
}
