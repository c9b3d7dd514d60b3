package testserver

import (
	"bufio"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

// TubeTopic is the shape of a topic.
type TubeTopic struct {
	Name               string
	Stores, Partitions int
}

// TubeMQOptions describe a master and a broker.
type TubeMQOptions struct {
	// Topics are made before the broker starts, as later ones take half a minute to reach it.
	Topics []TubeTopic
	// CertFile and KeyFile, if set, turn on TLS with client certificates, tokens and passwords.
	CertFile, KeyFile string
}

// TubeMQ is a real master and broker, with the official Java client beside them.
type TubeMQ struct {
	TubeMQOptions
	dir, classPath string
	ports          map[string]string
	master, broker *Process

	mu      sync.Mutex
	client  *exec.Cmd
	orders  io.WriteCloser
	answers *bufio.Reader
}

// StartTubeMQ runs both from the class path of a tubemq-server, 2.1 or later.
func StartTubeMQ(ctx context.Context, dir, classPath string, o TubeMQOptions) (_ *TubeMQ, err error) {
	t := &TubeMQ{TubeMQOptions: o, dir: dir, ports: map[string]string{}}
	if t.classPath, err = withClasses(ctx, classPath, "Loopback.java", "TubeClient.java"); err == nil {
		err = t.configure()
	}
	if err == nil {
		err = t.startMaster(ctx)
	}
	if err == nil {
		err = t.StartBroker(ctx)
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// Master is the address for sink.
func (t *TubeMQ) Master() string {
	if t.CertFile != "" {
		return "127.0.0.1:" + t.ports["masterTLS"]
	}
	return "127.0.0.1:" + t.ports["master"]
}

func (t *TubeMQ) configure() error {
	pairs := []string{"{dir}", t.dir, " ", "\n"}
	for _, name := range []string{"master", "masterWeb", "masterTLS", "meta", "broker", "brokerWeb", "brokerTLS"} {
		address, err := FreeAddress()
		if err != nil {
			return err
		}
		t.ports[name], pairs = portOf(address), append(pairs, "{"+name+"}", portOf(address))
	}
	master := "[meta_bdb] repGroupName=test repNodeName=node1 repNodePort={meta} repHelperHost=127.0.0.1:{meta} metaDataPath={dir}/meta " +
		"[master] hostName=127.0.0.1 port={master} webPort={masterWeb} webResourcePath={dir}/resources confModAuthToken=token " +
		"consumerBalancePeriodMs=1000 firstBalanceDelayAfterStartMs=1000 stepChgWaitPeriodMs=1000 onlineOnlyReadToRWPeriodMs=1000 consumerHeartbeatTimeoutMs=20000 "
	broker := "[broker] brokerId=1 hostName=127.0.0.1 port={broker} webPort={brokerWeb} masterAddressList=127.0.0.1:{master} primaryPath={dir}/data " +
		"maxSegmentSize=67108864 transferSize=524288 heartbeatPeriodMs=1000 consumerRegTimeoutMs=20000 visitTokenCheckInValidTimeMs=0 "
	if t.CertFile != "" {
		const tls = "[tlsSetting] tlsEnable=true tlsTwoWayAuthEnable=true tlsKeyStorePath={dir}/keys.p12 tlsKeyStorePassword=secret " +
			"tlsTrustStorePath={dir}/keys.p12 tlsTrustStorePassword=secret "
		master += "startVisitTokenCheck=true startConsumeAuthenticate=true " + tls + "tlsPort={masterTLS}"
		broker += tls + "tlsPort={brokerTLS}"
	}
	fill := strings.NewReplacer(pairs...)
	err := writeFiles(t.dir, "master.ini", fill.Replace(master), "broker.ini", fill.Replace(broker), "meta/je.properties", "je.freeDisk=0",
		"resources/templates/screen/webapi.vm", "$sb", "resources/templates/layout/webapi.vm", "$screen_placeholder")
	if err == nil && t.CertFile != "" {
		err = run(exec.Command("openssl", "pkcs12", "-export", "-in", t.CertFile, "-inkey", t.KeyFile, "-passout", "pass:secret", "-out", "keys.p12"), t.dir)
	}
	return err
}

func (t *TubeMQ) start(role, name string) (*Process, error) {
	return StartProcess(confined(t.dir, t.classPath, []string{"-Xmx2g"}, "org.apache.inlong.tubemq.server.tools."+role+"Startup", "-f", name+".ini"),
		filepath.Join(t.dir, name+".log"))
}

// admin calls the master's HTTP API, whose answer can report a failure at two levels.
func (t *TubeMQ) admin(ctx context.Context, query string) error {
	address := fmt.Sprintf("http://127.0.0.1:%s/webapi.htm?type=op_modify&confModAuthToken=token&createUser=test&modifyUser=test&method=%s", t.ports["masterWeb"], query)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	var answer struct{ Result bool }
	if json.Unmarshal(text, &answer) != nil || !answer.Result || strings.Contains(string(text), `"success":false`) {
		return errors.Join(err, fmt.Errorf("%s: %.500s", query, text))
	}
	return nil
}

func (t *TubeMQ) startMaster(ctx context.Context) (err error) {
	if t.master, err = t.start("Master", "master"); err != nil {
		return err
	}
	add := "admin_add_broker_configure&brokerId=1&brokerIp=127.0.0.1&memCacheMsgSizeInMB=2&brokerPort=" + t.ports["broker"] + "&brokerWebPort=" + t.ports["brokerWeb"]
	if t.CertFile != "" {
		add += "&brokerTLSPort=" + t.ports["brokerTLS"]
	}
	if err = t.master.AwaitReady(ctx, func(context.Context) error { return t.admin(ctx, add) }); err == nil {
		err = t.admin(ctx, "admin_online_broker_configure&brokerId=1")
	}
	for _, topic := range t.Topics {
		if err != nil {
			break
		}
		err = t.admin(ctx, fmt.Sprintf("admin_add_new_topic_record&brokerId=1&acceptPublish=true&acceptSubscribe=true&memCacheFlushIntvl=4000&"+
			"topicName=%s&numTopicStores=%d&numPartitions=%d", topic.Name, topic.Stores, topic.Partitions))
	}
	return err
}

// StartBroker starts the broker, again after StopBroker.
func (t *TubeMQ) StartBroker(ctx context.Context) (err error) {
	if t.broker, err = t.start("Broker", "broker"); err != nil {
		return err
	}
	return t.broker.AwaitListening(ctx, "127.0.0.1:"+t.ports["broker"])
}

// StopBroker ends the broker with the given signal.
func (t *TubeMQ) StopBroker(sig syscall.Signal) { t.broker.Stop(sig) }

// Close ends everything.
func (t *TubeMQ) Close() {
	if t.client != nil {
		_ = errors.Join(t.client.Process.Kill(), t.client.Wait())
	}
	for _, p := range []*Process{t.broker, t.master} {
		if p != nil {
			p.Stop(syscall.SIGKILL)
		}
	}
}

// ask gives java/TubeClient.java an order.
func (t *TubeMQ) ask(order string) (_ []string, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.client == nil {
		client := confined(t.dir, t.classPath, nil, "TubeClient", "127.0.0.1:"+t.ports["master"])
		client.SysProcAttr = childAttributes(nil)
		out, err1 := client.StdoutPipe()
		orders, err2 := client.StdinPipe()
		if err := errors.Join(err1, err2, client.Start()); err != nil {
			return nil, err
		}
		t.client, t.orders, t.answers = client, orders, bufio.NewReader(out)
	}
	_, err = io.WriteString(t.orders, order+"\n")
	for line := ""; err == nil; line, err = t.answers.ReadString('\n') { // its log is in between
		if strings.HasPrefix(line, "ok") {
			return strings.Fields(line)[1:], nil
		} else if strings.HasPrefix(line, "failed") {
			return nil, errors.New(line)
		}
	}
	return nil, err
}

// Send has the official producer send one message. With a tag it also gets the
// attributes $msgTime$ and region=north.
func (t *TubeMQ) Send(topic string, partition int, tag, body string) error {
	if tag == "" {
		tag = "-"
	}
	_, err := t.ask(fmt.Sprintf("send %s %d %s %s", topic, partition, tag, base64.StdEncoding.EncodeToString([]byte(body))))
	return err
}

// Read has the official consumer read a topic. Each message is its attributes, a
// line feed and its body.
func (t *TubeMQ) Read(topic string, count int) (messages []string, err error) {
	words, err := t.ask(fmt.Sprintf("read %s %d", topic, count))
	for _, word := range words {
		attributes, body, _ := strings.Cut(word, ":")
		first, err1 := base64.StdEncoding.DecodeString(attributes)
		second, err2 := base64.StdEncoding.DecodeString(body)
		messages, err = append(messages, string(first)+"\n"+string(second)), errors.Join(err, err1, err2)
	}
	return messages, err
}
