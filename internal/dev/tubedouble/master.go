package tubedouble

import (
	"fmt"
	"slices"
	"time"

	"chsink/internal/tubewire"
)

const (
	token    = 77
	maxBytes = 1<<20 + 10<<10
)

type member struct {
	count, node     int64
	topics, filters []string
	seen            time.Time
}

func verdict(code int64, text string) tubewire.Message {
	return tubewire.Message{}.Int(1, code).Text(2, text)
}

func (d *Double) master(method tubewire.Method, in tubewire.Fields) tubewire.Message {
	for key, m := range d.members {
		if time.Since(m.seen) > Lease {
			delete(d.members, key)
		}
	}
	key, authorized := [2]string{in.Text(2), in.Text(1)}, tubewire.Message{}.Int(1, token)
	brokers := []string{"1:" + d.brokerPort.Addr().String()}
	for i, other := range d.others {
		brokers = append(brokers, fmt.Sprintf("%d:%s", i+2, other.brokerPort.Addr()))
	}
	switch m := d.members[key]; {
	case method == tubewire.RegisterConsumer:
		return d.join(key, in).Bytes(6, authorized)
	case method == tubewire.CloseConsumer:
		delete(d.members, key)
		return result(200, "OK!")
	case method == tubewire.RegisterProducer || method == tubewire.CloseProducer:
		d.producers[in.Text(1)] = method == tubewire.RegisterProducer
		return result(200, "OK!")
	case method == tubewire.ProducerHeartbeat && !d.producers[in.Text(1)]:
		return result(411, "unknown producer")
	case method == tubewire.ProducerHeartbeat:
		out := result(200, "OK!").Text(6, brokers...).Bytes(8, authorized)
		for _, name := range in.Texts(4) {
			if t := d.topics[name]; t != nil && !d.down {
				out = out.Text(5, fmt.Sprintf("%s#1:%d:%d%s#", name, t.Partitions, t.Stores, d.onOthers(t.Partitions, t.Stores, "")))
			}
		}
		return out
	case m == nil:
		return verdict(411, "unknown consumer")
	case method == tubewire.MasterHeartbeat:
		m.seen = time.Now()
		return verdict(200, "OK!").Bytes(8, authorized)
	default:
		out := verdict(200, "OK!").Int(3, 1).Int(4, d.version)
		if in.Int(3) != 1 {
			out = out.Text(6, brokers...)
		}
		for _, name := range m.topics {
			if t := d.topics[name]; in.Int(4) != d.version {
				out = out.Text(5, fmt.Sprintf("%s#1:%d:%d:%d%s", name, t.Stores, t.Partitions, d.brokerStatus(), d.onOthers(t.Stores, t.Partitions, ":1")))
			}
		}
		return out
	}
}

// brokerStatus is 1 if the broker serves consumers.
func (d *Double) brokerStatus() int {
	if d.down {
		return 0
	}
	return 1
}

// onOthers continues a topic's list of brokers with the added ones.
func (d *Double) onOthers(first, second int, suffix string) (list string) {
	for i := range d.others {
		list += fmt.Sprintf(",%d:%d:%d%s", i+2, first, second, suffix)
	}
	return list
}

func (d *Double) join(key [2]string, in tubewire.Fields) tubewire.Message {
	m := &member{in.Int(4), in.Int(5), in.Texts(6), in.Texts(7), time.Now()}
	if d.secured && in.Inner(10).Inner(1).Text(5) == "" {
		return verdict(415, "no signature")
	}
	for _, name := range m.topics {
		if d.topics[name] == nil {
			return verdict(431, "topic "+name+" is not deployed")
		}
	}
	for otherKey, other := range d.members {
		switch {
		case otherKey[0] != key[0] || otherKey == key:
		case other.count != m.count:
			return verdict(429, "another source count")
		case m.count > 0 && other.node == m.node:
			return verdict(430, "the node id is taken")
		case !slices.Equal(other.topics, m.topics):
			return verdict(425, "other topics")
		case !slices.Equal(other.filters, m.filters):
			return verdict(426, "other filters")
		}
	}
	d.members[key] = m
	return verdict(200, "OK!")
}
