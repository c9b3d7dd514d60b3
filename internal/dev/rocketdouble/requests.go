package rocketdouble

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"chsink/internal/remoting"
)

// The codes of requests and replies.
const (
	requestSend        = 10
	requestPull        = 11
	requestReadOffset  = 14
	requestStoreOffset = 15
	requestCreateTopic = 17
	requestSettings    = 26
	requestMaxOffset   = 30
	requestMinOffset   = 31
	requestHeartbeat   = 34
	requestLeave       = 35
	requestMembers     = 38
	noticeMembers      = 40
	requestLock        = 41
	requestUnlock      = 42
	requestAllOffsets  = 43
	requestRoute       = 105
	noticeReset        = 220

	unsupported = 3
)

// answer holds a request while the broker hangs, and a poll until there is a message.
func (b *Broker) answer(p *peer, request remoting.Command) remoting.Command {
	wait, _ := request.Int("suspendTimeoutMillis") // only a pull has it
	deadline := time.Now().Add(time.Duration(wait) * time.Millisecond)
	for {
		var reply remoting.Command
		var hangs bool
		b.change(func() {
			if request.Code == b.hangsAt {
				b.hangsAt = 0
				b.hangs = true
			}
			hangs = b.hangs
			if !hangs {
				reply = b.answerNow(p, request)
			}
		})
		if !hangs && (reply.Code != remoting.NoMessage || time.Now().After(deadline)) {
			return reply
		}

		select {
		case <-time.After(20 * time.Millisecond):
		case <-p.ended:
			b.change(func() { b.givenUp = b.givenUp || hangs })
			return reply
		case <-b.cluster.closing:
			return reply
		}
	}
}

func (b *Broker) answerNow(p *peer, request remoting.Command) remoting.Command {
	code := b.codes[request.Code]
	if code != remoting.OK && request.Code != requestSend {
		return remoting.Command{Code: code, Remark: "as the test wants"}
	}
	if reply, handled := b.group.answer(p, request); handled {
		return reply
	}
	if isIntentTopic(request.Fields["topic"]) {
		return b.answerAboutIntents(p, request)
	}
	if group := request.Fields["consumerGroup"]; group != "" && request.Code != requestPull {
		b.topic = request.Fields["topic"] + "@" + group
	}

	queue, _ := strconv.Atoi(request.Fields["queueId"]) // not every request has one
	l := &b.logs[queue]
	switch request.Code {
	case requestSend:
		b.store(queue, string(request.Body))
		return remoting.Command{Code: code}
	case requestPull:
		isMembers := b.group.members[p] != "" && request.Fields["consumerGroup"] != "TOOLS_CONSUMER"
		if offset, isReset := b.resets[queue]; isReset && isMembers {
			delete(b.resets, queue)
			return remoting.Command{Code: remoting.OffsetMoved, Remark: "OFFSET_RESET", Fields: l.pullFields(offset)}
		}
		return b.pull(l, request, "")
	case requestReadOffset:
		offset, found := b.offsets[queue]
		if !found && (!b.cluster.options.Old || l.first > 0) {
			return remoting.Command{Code: remoting.NoOffset}
		}
		return offsetReply(offset)
	case requestStoreOffset:
		if _, isReset := b.resets[queue]; !isReset {
			b.offsets[queue], _ = request.Int("commitOffset")
		}
		return remoting.Command{}
	case requestSettings:
		return remoting.Command{Body: []byte(b.settings)}
	case requestAllOffsets:
		return b.allOffsets()
	case requestMaxOffset:
		return offsetReply(l.end())
	case requestMinOffset:
		return offsetReply(l.first)
	case requestLock, requestUnlock:
		return b.lock(request)
	}
	return remoting.Command{Code: unsupported, Remark: "request type not supported"}
}

func offsetReply(offset int64) remoting.Command {
	return remoting.Command{Fields: remoting.Fields{"offset": fmt.Sprint(offset)}}
}

func (b *Broker) allOffsets() remoting.Command {
	var pairs []string
	for queue, offset := range b.offsets {
		pairs = append(pairs, fmt.Sprintf("%d:%d", queue, offset))
	}
	return remoting.Command{Body: fmt.Appendf(nil, `{"offsetTable":{"other@group":{0:7},%q:{%s}}}`, b.topic, strings.Join(pairs, ","))}
}

// pull gives the messages that have a text among their properties.
func (b *Broker) pull(l *log, request remoting.Command, property string) (reply remoting.Command) {
	const mostMessages = 32
	from, _ := request.Int("queueOffset")
	count, _ := request.Int("maxMsgNums")

	next := from
	switch {
	case from == l.end():
		reply.Code, reply.Remark = remoting.NoMessage, "OFFSET_OVERFLOW_ONE"
	case from < l.first:
		reply.Code, reply.Remark, next = remoting.OffsetMoved, "OFFSET_TOO_SMALL", l.first
	case from > l.end():
		reply.Code, reply.Remark, next = remoting.OffsetMoved, "OFFSET_OVERFLOW_BADLY", l.end()
		if b.cluster.options.Old && l.first == 0 {
			next = 0
		}
	default:
		reply.Remark = "FOUND"
		for ; next < min(from+min(count, mostMessages), l.end()); next++ {
			if strings.Contains(l.messages[next-l.first].properties, property) {
				reply.Body = l.appendRecord(reply.Body, next)
			}
		}
		if reply.Body == nil {
			reply.Code, reply.Remark = remoting.FilteredOut, "NO_MATCHED_MESSAGE"
		}
	}
	if reply.Code == remoting.OffsetMoved && b.id != 0 { // a slave corrects no offset
		reply.Code, next = remoting.FilteredOut, from
	}

	reply.Fields = l.pullFields(next)
	return reply
}

func (l *log) pullFields(next int64) remoting.Fields {
	return remoting.Fields{"nextBeginOffset": fmt.Sprint(next), "minOffset": fmt.Sprint(l.first), "maxOffset": fmt.Sprint(l.end())}
}

type queueName struct {
	Topic  string `json:"topic"`
	Broker string `json:"brokerName"`
	ID     int    `json:"queueId"`
}

type lockRequest struct {
	Holder string      `json:"clientId"`
	Queues []queueName `json:"mqSet"`
}

func parseLocks(request remoting.Command) (locks lockRequest) {
	_ = json.Unmarshal(request.Body, &locks) // any other request names no queues
	return locks
}

func (b *Broker) lock(request remoting.Command) remoting.Command {
	asked := parseLocks(request)
	var granted []queueName
	for _, q := range asked.Queues {
		switch holder := b.locks[q.ID]; {
		case holder != "" && holder != asked.Holder:
		case request.Code == requestUnlock:
			delete(b.locks, q.ID)
		default:
			b.locks[q.ID] = asked.Holder
			granted = append(granted, q)
		}
	}
	body, _ := json.Marshal(map[string][]queueName{"lockOKMQSet": granted}) // plain values cannot fail
	return remoting.Command{Body: body}
}
