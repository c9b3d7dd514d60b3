package rocketmq

import (
	"context"
	"errors"
	"fmt"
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
		if !c.broadcasting() {
			advice = append(advice, c.adviseOnLog(ctx, queueKey{topic, broker, 0}))
		}
		advice = append(advice, c.adviseOnDurability(ctx, broker))
	}
	return advice
}

func (c *consumer) adviseOnLog(ctx context.Context, key queueKey) source.Advice {
	subject := fmt.Sprintf("intents on broker %s: topic %s ", key.Broker, c.intentTopic)
	command := c.createCommand(key.Broker)

	r, err := c.cluster.route(ctx, c.intentTopic, nil)
	entry, exists := r[key.Broker]
	switch {
	case err != nil && !errors.Is(err, errNoTopic):
		return source.Advice{Verdict: source.Unreadable, Text: subject + "cannot be looked up: " + err.Error()}
	case !exists && c.cfg.Username != "":
		return source.Advice{Verdict: source.Risky, Text: subject + "is missing, and only a user who may create topics gets it at start; run " + command}
	case !exists:
		return source.Advice{Text: subject + "will be created at start; behind a proxy, run " + command}
	case entry.hasMaster() && (entry.reads == 0 || entry.appends == 0):
		return source.Advice{Verdict: source.Unmet, Text: subject + "must be readable and writable; run " + command}
	}

	if _, err := c.keeperOf(key).Read(ctx); err != nil {
		return source.Advice{Verdict: source.Unmet, Text: subject + "cannot be read: " + err.Error()}
	}
	return source.Advice{Text: subject + "can be read, and takes messages"}
}

func (c *consumer) adviseOnDurability(ctx context.Context, broker string) source.Advice {
	subject := "durability of broker " + broker + ": "
	reply, err := c.cluster.ask(ctx, broker, remoting.Command{Code: requestBrokerConfig})
	settings := map[string]string{}
	for line := range strings.Lines(string(reply.Body)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		settings[name] = value
	}
	if err == nil && settings["flushDiskType"] == "" {
		err = errors.New("it does not tell its flushDiskType")
	}

	switch {
	case err != nil:
		return source.Advice{Verdict: source.Unreadable, Text: subject + "exactly_once needs SYNC_FLUSH or a synchronous replica, and its settings cannot be read: " + err.Error()}
	case settings["flushDiskType"] == "SYNC_FLUSH":
		return source.Advice{Text: subject + "it answers once a message is on its disk"}
	case repliesAfterReplica(settings):
		return source.Advice{Text: subject + "it answers once a replica has a message"}
	}
	return source.Advice{Verdict: source.Risky, Text: subject + "it answers before a message is on its disk or a replica, so a power loss can lose an intent and repeat its batch; run " +
		c.adminCommand("updateBrokerConfig", broker, "-k flushDiskType -v SYNC_FLUSH") + ", and restart the broker"}
}

func repliesAfterReplica(settings map[string]string) bool {
	waitsForMore := settings["inSyncReplicas"] != "" && settings["inSyncReplicas"] != "1"
	switch {
	case settings["enableDLegerCommitLog"] == "true":
		return true
	case settings["enableControllerMode"] == "true":
		return waitsForMore || settings["allAckInSyncStateSet"] == "true"
	}
	// A master of 5.x counts itself among its inSyncReplicas. One of 4.x has no such setting.
	return settings["brokerRole"] == "SYNC_MASTER" && (waitsForMore || settings["inSyncReplicas"] == "")
}

func (c *consumer) createCommand(broker string) string {
	return c.adminCommand("updateTopic", broker, "-t "+c.intentTopic+" -r 1 -w 1 -p 6")
}

// adminCommand is a line for RocketMQ's own tool, about one broker.
func (c *consumer) adminCommand(verb, broker, arguments string) string {
	address := "BROKER_ADDRESS"
	if s, err := c.cluster.server(broker); err == nil {
		address = s.Address
	}
	return fmt.Sprintf("mqadmin %s -n %s -b %s %s", verb, c.cfg.Brokers[0], address, arguments)
}
