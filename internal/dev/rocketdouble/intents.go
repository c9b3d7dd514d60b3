package rocketdouble

import (
	"fmt"
	"strings"

	"chsink/internal/remoting"
)

// intentTopic is a broker's second topic. It has one queue, which is filtered by tags.
type intentTopic struct {
	log
	// perm is 0 while the topic does not exist.
	perm int
	// losesAnswer has the next send stored, and its connection closed.
	losesAnswer bool
	// indexesLate hides each record from the first pull after it, and isUnindexed says that one is hidden.
	indexesLate, isUnindexed bool
}

func isIntentTopic(name string) bool { return strings.HasSuffix(name, "intents") }

func (b *Broker) answerAboutIntents(p *peer, request remoting.Command) remoting.Command {
	t := &b.intents
	switch {
	case request.Code == requestCreateTopic:
		perm, _ := request.Int("perm") // without one there is no topic
		t.perm = int(perm)
		return remoting.Command{}
	case request.Code == requestMaxOffset:
		return offsetReply(t.end())
	case t.perm == 0:
		return remoting.Command{Code: remoting.NoTopic, Remark: "topic not exist"}
	case request.Code == requestSend:
		return b.appendIntent(p, request)
	case request.Code == requestPull:
		return b.pullIntents(request)
	}
	return remoting.Command{Code: unsupported, Remark: "request type not supported"}
}

func (b *Broker) appendIntent(p *peer, request remoting.Command) remoting.Command {
	t := &b.intents
	t.messages = append(t.messages, message{b.cluster.clock, string(request.Body), request.Fields["properties"]})
	t.isUnindexed = t.indexesLate
	if t.losesAnswer {
		t.losesAnswer = false
		p.Close()
	}
	return remoting.Command{Code: b.codes[requestSend], Fields: remoting.Fields{"queueOffset": fmt.Sprint(t.end() - 1)}}
}

// pullIntents does not wake a poll that has just missed a record. A real broker looks at it again only after five seconds.
func (b *Broker) pullIntents(request remoting.Command) remoting.Command {
	t := &b.intents
	readable := t.log
	if t.isUnindexed {
		readable.messages = readable.messages[:len(readable.messages)-1]
		t.isUnindexed = request.Fields["suspendTimeoutMillis"] != "0"
	}
	return b.pull(&readable, request, "TAGS\x01"+request.Fields["subscription"]+"\x02")
}

// Intents lists the bodies in the topic of intents.
func (b *Broker) Intents() (bodies []string) {
	b.change(func() {
		for _, m := range b.intents.messages {
			bodies = append(bodies, m.body)
		}
	})
	return bodies
}

// SetIntentPerm creates the topic of intents, or changes its permissions.
func (b *Broker) SetIntentPerm(perm int) { b.change(func() { b.intents.perm = perm }) }

// CutIntents drops all but the first n records, as a power loss may.
func (b *Broker) CutIntents(n int) { b.change(func() { b.intents.messages = b.intents.messages[:n] }) }

// LoseIntentAnswer has the broker store the next record, and close the connection without an answer.
func (b *Broker) LoseIntentAnswer() { b.change(func() { b.intents.losesAnswer = true }) }

// IndexIntentsLate has each record become readable just after the first pull that asks for it.
func (b *Broker) IndexIntentsLate() { b.change(func() { b.intents.indexesLate = true }) }
