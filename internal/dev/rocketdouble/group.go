package rocketdouble

import (
	"encoding/json"
	"maps"
	"slices"

	"chsink/internal/remoting"
)

// group has the members that one server knows: one for each connection, and the ghosts.
type group struct {
	members map[*peer]string
	ghosts  []string
}

func (g *group) answer(p *peer, request remoting.Command) (reply remoting.Command, handled bool) {
	switch request.Code {
	case requestHeartbeat:
		var beat struct{ ClientID string }
		if err := json.Unmarshal(request.Body, &beat); err != nil {
			return remoting.Command{Code: remoting.SystemError, Remark: err.Error()}, true
		}
		g.join(p, beat.ClientID)
	case requestLeave:
		g.leave(p)
	case requestMembers:
		ids := slices.AppendSeq(slices.Clone(g.ghosts), maps.Values(g.members))
		if len(ids) == 0 {
			return remoting.Command{Code: remoting.SystemError, Remark: "no consumer for this group, g"}, true
		}
		reply.Body, _ = json.Marshal(map[string][]string{"consumerIdList": ids}) // plain values cannot fail
	default:
		return reply, false
	}
	return reply, true
}

func (g *group) join(p *peer, id string) {
	select {
	case <-p.ended:
		return
	default:
	}
	if g.members == nil {
		g.members = map[*peer]string{}
	}
	if g.members[p] != id {
		g.members[p] = id
		g.notify()
	}
}

func (g *group) leave(p *peer) {
	if g.members[p] != "" {
		delete(g.members, p)
		g.notify()
	}
}

func (g *group) notify() { g.tell(remoting.Command{Code: noticeMembers}) }

func (g *group) tell(notice remoting.Command) {
	for p := range g.members {
		go p.send(remoting.Frame{Command: notice})
	}
}
