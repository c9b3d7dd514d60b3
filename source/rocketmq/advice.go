package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"chsink/internal/remoting"
	"chsink/source"
)

// Advise has the conditions of exactly_once, for each of the topic's brokers.
func (c *consumer) Advise(ctx context.Context, topic string) (advice []source.Advice) {
	if s := c.topics[topic]; s == nil || !s.ExactlyOnce {
		return nil
	}
	r, err := c.cluster.route(ctx, topic, nil)
	if err != nil {
		return []source.Advice{{Verdict: source.Unreadable, Text: "the brokers of " + topic + ": " + err.Error()}}
	}

	for _, broker := range r.brokers() {
		settings, err := c.settingsOf(ctx, broker)
		if !c.broadcasting() {
			advice = append(advice, c.adviseOnLog(ctx, queueKey{topic, broker, 0}, isProxysRefusal(err)))
		}
		advice = append(advice, c.adviseOnDurability(broker, settings, err))
	}
	return advice
}

func (c *consumer) adviseOnLog(ctx context.Context, key queueKey, isProxied bool) source.Advice {
	subject := fmt.Sprintf("intents on broker %s: topic %s ", key.Broker, c.intentTopic)
	command := c.createCommand(key.Broker, isProxied)

	r, err := c.cluster.route(ctx, c.intentTopic, nil)
	entry, exists := r[key.Broker]
	switch {
	case err != nil && !errors.Is(err, errNoTopic):
		return source.Advice{Verdict: source.Unreadable, Text: subject + "cannot be looked up: " + err.Error()}
	case !exists && isProxied:
		return source.Advice{Verdict: source.Unmet, Text: subject + "is missing, and cannot be created through a proxy; run " + command}
	case !exists && c.cfg.Username != "":
		return source.Advice{Verdict: source.Risky, Text: subject + "is missing, and only a user who may create topics gets it at start; run " + command}
	case !exists:
		return source.Advice{Text: subject + "will be created at start"}
	case entry.hasMaster() && (entry.reads == 0 || entry.appends == 0):
		return source.Advice{Verdict: source.Unmet, Text: subject + "must be readable and writable; run " + command}
	}

	if _, err := c.keeperOf(key).Read(ctx); err != nil {
		return source.Advice{Verdict: source.Unmet, Text: subject + "cannot be read: " + err.Error()}
	}
	return source.Advice{Text: subject + "can be read, and takes messages"}
}

// createCommand is a line for RocketMQ's own tool. A proxy hides the addresses that this needs.
func (c *consumer) createCommand(broker string, isProxied bool) string {
	where := "-n NAME_SERVER -c CLUSTER"
	if s, err := c.cluster.server(broker); err == nil && !isProxied {
		where = fmt.Sprintf("-n %s -b %s", c.cfg.Brokers[0], s.Address)
	}
	return fmt.Sprintf("mqadmin updateTopic %s -t %s -r 1 -w 1 -p 6", where, c.intentTopic)
}

// isProxysRefusal reports whether an administrative request has met a proxy, which passes none on.
func isProxysRefusal(err error) bool {
	const unsupported = 3
	return remoting.Refused(err, unsupported)
}

// brokerSettings are those of a broker's configuration file, with their defaults.
type brokerSettings map[string]string

func (c *consumer) settingsOf(ctx context.Context, broker string) (brokerSettings, error) {
	reply, err := c.cluster.ask(ctx, broker, remoting.Command{Code: requestBrokerConfig})
	if err != nil {
		return nil, err
	}

	settings := brokerSettings{}
	for line := range strings.Lines(string(reply.Body)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		settings[name] = value
	}
	if settings["flushDiskType"] == "" {
		return nil, errors.New("it does not tell its flushDiskType")
	}
	return settings, nil
}

func (s brokerSettings) isOn(name string) bool { return s[name] == "true" }

func (s brokerSettings) isAboveOne(name string) bool {
	count, err := strconv.Atoi(s[name])
	return err == nil && count > 1
}

// waitsForReplica reports whether a master never takes a message for stored while it has the only copy.
// One of 5.x counts itself among its replicas.
func (s brokerSettings) waitsForReplica() bool {
	_, countsReplicas := s["inSyncReplicas"] // which 4.x does not
	switch {
	case s.isOn("enableDLegerCommitLog"):
		return true
	case s["brokerRole"] != "SYNC_MASTER":
		return false
	case s.isOn("enableControllerMode") && s.isOn("allAckInSyncStateSet"):
		return s.isAboveOne("minInSyncReplicas")
	case s.isOn("enableSlaveActingMaster") && s.isOn("enableAutoInSyncReplicas"):
		return s.isAboveOne("minInSyncReplicas")
	}
	return !countsReplicas || s.isAboveOne("inSyncReplicas")
}

func (c *consumer) adviseOnDurability(broker string, settings brokerSettings, err error) source.Advice {
	subject, risk := "durability of broker "+broker+": ", "lose an intent and repeat its batch"
	if c.broadcasting() {
		risk = "give the offsets of an open batch to other messages"
	}

	switch {
	case err != nil:
		return source.Advice{Verdict: source.Unreadable, Text: subject + "exactly_once needs SYNC_FLUSH or a synchronous replica, and its settings cannot be read: " + err.Error()}
	case settings.waitsForReplica():
		return source.Advice{Text: subject + "it answers once a replica has a message"}
	case settings.isOn("enableControllerMode") && !settings.isOn("allAckInSyncStateSet"):
		return source.Advice{Verdict: source.Risky, Text: subject + "it answers before the slave that would replace it has a message, so a failover can " + risk +
			"; add allAckInSyncStateSet=true to the configuration files of its replicas, and restart them"}
	case settings["flushDiskType"] == "SYNC_FLUSH":
		return source.Advice{Text: subject + "it answers once a message is on its disk"}
	}
	// A broker picks its way of flushing at its start, and the setting alone then makes each send fail.
	return source.Advice{Verdict: source.Risky, Text: subject + "it answers before a message is on its disk or a replica, so a power loss can " + risk +
		"; add flushDiskType=SYNC_FLUSH to its configuration file, and restart it (set with mqadmin, it makes the broker fail every send until then)"}
}
