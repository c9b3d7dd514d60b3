package rocketdouble

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"chsink/internal/remoting"
)

// Broker is one master or slave. Its methods are what a test does to it, or asks of it.
type Broker struct {
	cluster *Cluster
	address string

	// The cluster's mutex guards the rest.
	name     string
	id       int // 0 for a master
	perm     int
	logs     []log
	hidden   int // how many of the last queues the route leaves out
	offsets  map[int]int64
	locks    map[int]string
	group    group
	topic    string // as the last request has named it, with its group
	unlisted bool
	hangs    bool
	givenUp  bool
	// hangsAt is the code of a request that will make it hang, or 0.
	hangsAt int
	// codes replace OK in the replies to some requests.
	codes map[int]int
	// resets has the offsets that an operator has chosen, until a pull is told of them.
	resets map[int]int64
	// settings are lines like those of broker.properties.
	settings string
	intents  intentTopic
}

func (c *Cluster) newBroker(name string, id int, logs []log) *Broker {
	const readWrite = 6
	b := &Broker{cluster: c, name: name, id: id, perm: readWrite, logs: logs, offsets: map[int]int64{}, locks: map[int]string{}, codes: map[int]int{}, resets: map[int]int64{}}
	b.address = c.listen(&b.group, b.answer)
	return b
}

func (b *Broker) change(do func()) {
	b.cluster.mu.Lock()
	defer b.cluster.mu.Unlock()
	do()
}

// Slave adds one with the messages and offsets that the broker has now. It copies no later ones.
func (b *Broker) Slave() *Broker {
	slave := b.cluster.newBroker(b.name, 1, nil)
	b.change(func() {
		for _, l := range b.logs {
			slave.logs = append(slave.logs, log{l.first, slices.Clone(l.messages)})
		}
		slave.offsets = maps.Clone(b.offsets)
		slave.topic = b.topic
		slave.intents = b.intents
		slave.intents.messages = slices.Clone(b.intents.messages)
		b.cluster.brokers = append(b.cluster.brokers, slave)
	})
	return slave
}

// Promote makes a slave the master, in place of one that leaves the route and hangs.
func (b *Broker) Promote(old *Broker) {
	b.change(func() {
		b.id = 0
		old.unlisted = true
		old.hangs = true
	})
}

// Produce appends messages to a queue, a second apart, and returns the time of the first.
func (b *Broker) Produce(queue int, bodies ...string) (first time.Time) {
	b.change(func() {
		first = time.UnixMilli(b.cluster.clock).Add(time.Second)
		for _, body := range bodies {
			b.store(queue, body)
		}
	})
	return first
}

func (b *Broker) store(queue int, body string) {
	b.cluster.clock += time.Second.Milliseconds()
	b.logs[queue].messages = append(b.logs[queue].messages, message{stored: b.cluster.clock, body: body})
}

// Bodies lists the messages of all queues.
func (b *Broker) Bodies() (bodies []string) {
	b.change(func() {
		for _, l := range b.logs {
			for _, m := range l.messages {
				bodies = append(bodies, m.body)
			}
		}
	})
	return bodies
}

// BeginAt gives a queue's oldest message that offset.
func (b *Broker) BeginAt(queue int, offset int64) { b.change(func() { b.logs[queue].first = offset }) }

// AddQueue adds an empty one.
func (b *Broker) AddQueue() { b.change(func() { b.logs = append(b.logs, log{}) }) }

// HideQueues takes the last n out of the route, as a lower number of queues does. They keep their messages.
func (b *Broker) HideQueues(n int) { b.change(func() { b.hidden = n }) }

// Offset is the group's on a queue, or -1.
func (b *Broker) Offset(queue int) (offset int64) {
	offset = -1
	b.change(func() {
		if stored, found := b.offsets[queue]; found {
			offset = stored
		}
	})
	return offset
}

// SetOffset stores the group's on a queue.
func (b *Broker) SetOffset(queue int, offset int64) { b.change(func() { b.offsets[queue] = offset }) }

// ForgetOffsets drops all of the group's.
func (b *Broker) ForgetOffsets() { b.change(func() { clear(b.offsets) }) }

// ResetOffset does what mqadmin resetOffsetByTime does. 5.x tells the group's next pull. 4.x tells
// the members, and only if there are none is the offset stored.
func (b *Broker) ResetOffset(topic string, queue int, offset int64) {
	b.change(func() {
		switch {
		case !b.cluster.options.Old:
			b.resets[queue] = offset
			b.offsets[queue] = offset
		case len(b.group.members) == 0:
			b.offsets[queue] = offset
		default:
			body := fmt.Appendf(nil, `{"offsetTable":{{"brokerName":%q,"queueId":%d,"topic":%q}:%d}}`, b.name, queue, topic, offset)
			b.group.tell(remoting.Command{Code: noticeReset, Body: body})
		}
	})
}

// CutQueue drops all but a queue's first n messages.
func (b *Broker) CutQueue(queue, n int) {
	b.change(func() { b.logs[queue].messages = b.logs[queue].messages[:n] })
}

// Expire deletes all messages, and the intents among them.
func (b *Broker) Expire() {
	b.change(func() {
		for queue := range b.logs {
			b.logs[queue].expire()
		}
		b.intents.expire()
	})
}

// RecreateTopic deletes the topic with the group's offsets, and makes it anew.
func (b *Broker) RecreateTopic() {
	b.change(func() {
		clear(b.logs)
		clear(b.offsets)
	})
}

// SetSettings sets those that the broker tells, each like name=value.
func (b *Broker) SetSettings(lines ...string) {
	b.change(func() { b.settings = strings.Join(lines, "\n") })
}

// SetListed puts the broker into the route, or takes it out.
func (b *Broker) SetListed(listed bool) { b.change(func() { b.unlisted = !listed }) }

// SetPerm sets the topic's permissions: 4 to read, and 2 to write.
func (b *Broker) SetPerm(perm int) { b.change(func() { b.perm = perm }) }

// SetGhosts sets the members that are listed without a connection.
func (b *Broker) SetGhosts(ids ...string) {
	b.change(func() {
		b.group.ghosts = ids
		b.group.notify()
	})
}

// Members lists those that are connected.
func (b *Broker) Members() (ids []string) {
	b.change(func() { ids = slices.Collect(maps.Values(b.group.members)) })
	return ids
}

// SetLock gives a queue's lock to a member, or with an empty id frees it.
func (b *Broker) SetLock(queue int, holder string) { b.change(func() { b.locks[queue] = holder }) }

// Holder names the member that has a queue's lock.
func (b *Broker) Holder(queue int) (id string) {
	b.change(func() { id = b.locks[queue] })
	return id
}

// SetCode has the broker answer requests of one kind with another code. It still stores a message that is sent.
func (b *Broker) SetCode(request, reply int) { b.change(func() { b.codes[request] = reply }) }

// Hang has the broker take connections and requests, and answer none until Thaw.
func (b *Broker) Hang() { b.change(func() { b.hangs = true }) }

// HangAt has the broker hang from the next request with that code on.
func (b *Broker) HangAt(request int) { b.change(func() { b.hangsAt = request }) }

// Hangs reports whether it does, and whether a client has closed its connection over that.
func (b *Broker) Hangs() (hangs, givenUp bool) {
	b.change(func() { hangs, givenUp = b.hangs, b.givenUp })
	return hangs, givenUp
}

// Thaw ends a hang. The requests of clients that have given up are dropped.
func (b *Broker) Thaw() { b.change(func() { b.hangs = false }) }
