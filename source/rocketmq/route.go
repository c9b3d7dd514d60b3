package rocketmq

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"chsink/internal/remoting"
)

const (
	// maxQueues is the most that one broker may have for a topic.
	maxQueues = 1 << 16
	// secondOpinion is how long the other name servers get after the first answer about a topic.
	secondOpinion = 250 * time.Millisecond
)

var errNoTopic = errors.New("no name server knows it; create it, start its broker, or mend the mapping's topic")

// route has a topic's brokers by name. It is not changed once it is complete.
type route map[string]routeEntry

type routeEntry struct {
	// address is the master's, or while there is none the first slave's. It is empty if there is neither.
	address        string
	slave          bool
	reads, appends int // the queues that can be read and written
}

func (e routeEntry) hasMaster() bool { return e.address != "" && !e.slave }

func (r route) brokers() []string { return slices.Sorted(maps.Keys(r)) }

// queues lists the readable queues, in the order in which clients share them out.
func (r route) queues(topic string) (keys []queueKey) {
	for _, broker := range r.brokers() {
		keys = append(keys, r.queuesOn(topic, broker)...)
	}
	return keys
}

func (r route) queuesOn(topic, broker string) (keys []queueKey) {
	for id := range r[broker].reads {
		keys = append(keys, queueKey{topic, broker, id})
	}
	return keys
}

// covers reports whether the route has every broker of an earlier one, and every master.
func (r route) covers(earlier route) bool {
	for name, entry := range earlier {
		if _, listed := r[name]; !listed || entry.hasMaster() && !r[name].hasMaster() {
			return false
		}
	}
	return true
}

// merge adds what another name server knows better.
func (r route) merge(other route) {
	for name, entry := range other {
		if r[name].address == "" || r[name].slave && entry.hasMaster() {
			r[name] = entry
		}
	}
}

func parseRoute(body []byte) (route, error) {
	const readable, writable = 4, 2
	var data struct {
		QueueDatas []struct {
			BrokerName                          string
			ReadQueueNums, WriteQueueNums, Perm int
		}
		BrokerDatas []struct {
			BrokerName  string
			BrokerAddrs map[int64]string // by id, which is 0 for the master
		}
		TopicQueueMappingByBroker map[string]json.RawMessage
	}
	if err := remoting.Unmarshal(body, &data); err != nil {
		return nil, fmt.Errorf("its route: %w", err)
	}
	if len(data.TopicQueueMappingByBroker) > 0 {
		return nil, errors.New("it is a static topic, whose logical queues are not supported")
	}

	servers := route{}
	for _, b := range data.BrokerDatas {
		if len(b.BrokerAddrs) > 0 {
			id := slices.Min(slices.Collect(maps.Keys(b.BrokerAddrs)))
			servers[b.BrokerName] = routeEntry{address: b.BrokerAddrs[id], slave: id != 0}
		}
	}

	r := route{}
	for _, q := range data.QueueDatas {
		if max(q.ReadQueueNums, q.WriteQueueNums) > maxQueues {
			return nil, fmt.Errorf("broker %s has more than the limit of %d queues for it", q.BrokerName, maxQueues)
		}
		entry := servers[q.BrokerName]
		if q.Perm&readable != 0 {
			entry.reads = max(q.ReadQueueNums, 0)
		}
		if q.Perm&writable != 0 {
			entry.appends = max(q.WriteQueueNums, 0)
		}
		r[q.BrokerName] = entry
	}
	return r, nil
}

func askRoute(ctx context.Context, nameServer *remoting.Client, topic string) (route, error) {
	reply, err := nameServer.Do(ctx, requestTimeout, remoting.Command{Code: requestRoute, Fields: remoting.Fields{"topic": topic}})
	if remoting.Refused(err, remoting.NoTopic) {
		return nil, errNoTopic
	} else if err != nil {
		return nil, err
	}
	return parseRoute(reply.Body)
}

// route asks all name servers at once. The first answer will do if it has all that is known.
// Otherwise the others are heard too: a name server that has just started has not heard of all brokers.
func (c *cluster) route(ctx context.Context, topic string, known route) (route, error) {
	type answer struct {
		route route
		err   error
	}
	answers := make(chan answer, len(c.nameServers))
	for _, server := range c.nameServers {
		go func() {
			r, err := askRoute(ctx, server, topic)
			answers <- answer{r, err}
		}()
	}

	merged, failure := route{}, errNoTopic
	var enough <-chan time.Time
listen:
	for i := range c.nameServers {
		select {
		case a := <-answers:
			if a.err != nil && (i == 0 || !errors.Is(failure, errNoTopic)) {
				failure = a.err
			}
			merged.merge(a.route)
		case <-enough:
			break listen
		}

		if len(known) > 0 && merged.covers(known) {
			break
		}
		if len(known) == 0 && len(merged) > 0 && enough == nil {
			enough = time.After(secondOpinion)
		}
	}

	if len(merged) == 0 {
		return nil, fmt.Errorf("topic %s: %w", topic, failure)
	}
	c.learn(merged)
	return merged, nil
}
