package testserver

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"syscall"
)

// RocketMQProxy is the proxy of RocketMQ 5, in cluster mode.
type RocketMQProxy struct {
	// Address is its port for the remoting protocol, which clients take for a name server's.
	Address string

	process *Process
}

// StartRocketMQProxy starts one with its files in dir. The name server must already have a broker.
func StartRocketMQProxy(ctx context.Context, dir, nameServer string) (*RocketMQProxy, error) {
	classPath, err := fetchJars(ctx, "RocketMQ's proxy", "rocketmq-proxy-"+rocketMQVersion, "org.apache.rocketmq:rocketmq-proxy:"+rocketMQVersion)
	if err != nil {
		return nil, err
	}
	if classPath, err = withClasses(ctx, classPath, "Loopback.java"); err != nil {
		return nil, err
	}

	address, err1 := FreeAddress()
	grpcAddress, err2 := FreeAddress()
	// The tests' topics have no message type, without which it would refuse what is sent.
	settings := fmt.Sprintf(`{"rocketMQClusterName": "test", "namesrvAddr": %q, "localServeAddr": "127.0.0.1", "remotingListenPort": %s,
		"grpcServerPort": %s, "enableTopicMessageTypeCheck": false}`, nameServer, portOf(address), portOf(grpcAddress))
	if err := errors.Join(err1, err2, writeFiles(dir, "proxy.json", settings)); err != nil {
		return nil, err
	}

	cmd := confined(dir, classPath, nil, "org.apache.rocketmq.proxy.ProxyStartup", "-pc", filepath.Join(dir, "proxy.json"))
	process, err := StartProcess(cmd, filepath.Join(dir, "proxy.log"))
	if err != nil {
		return nil, err
	}
	return &RocketMQProxy{address, process}, process.awaitLine(ctx, "startup successfully", 1)
}

// Close ends it.
func (p *RocketMQProxy) Close() { p.process.Stop(syscall.SIGKILL) }
