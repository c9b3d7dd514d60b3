package rocketmq

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"chsink/internal/remoting"
	"chsink/source"
)

// queueKey names a queue, as the brokers' JSON does.
type queueKey struct {
	Topic  string `json:"topic"`
	Broker string `json:"brokerName"`
	ID     int    `json:"queueId"`
}

func (k queueKey) name() string { return k.Broker + "/" + strconv.Itoa(k.ID) }

func (k queueKey) String() string { return "queue " + k.name() + " of " + k.Topic }

func (k queueKey) partition() *source.Partition {
	return &source.Partition{Topic: k.Topic, Name: k.name()}
}

func keyOf(p *source.Partition) (queueKey, error) {
	at := strings.LastIndexByte(p.Name, '/')
	id, err := strconv.Atoi(p.Name[at+1:])
	if at < 0 || err != nil {
		return queueKey{}, fmt.Errorf("%q is no RocketMQ queue; write it like broker-a/0", p.Name)
	}
	return queueKey{p.Topic, p.Name[:at], id}, nil
}

func compareKeys(a, b queueKey) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Broker, b.Broker), a.ID-b.ID)
}

func (k queueKey) fields(more remoting.Fields) remoting.Fields {
	more["topic"], more["queueId"], more["bname"] = k.Topic, strconv.Itoa(k.ID), k.Broker
	return more
}
