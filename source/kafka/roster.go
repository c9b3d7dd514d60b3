package kafka

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"chsink/source"
	"chsink/source/internal/pace"
)

func (c *consumer) Members(ctx context.Context) (self string, all []string, err error) {
	if s := c.session.Load(); s != nil {
		self, _ = s.client.GroupMetadata()
	}
	members, _, err := describeGroup(ctx, c.observer.access, c.cfg.Group)
	if err != nil {
		return "", nil, err
	}

	for _, member := range members {
		all = append(all, member.name())
		if member.id == self {
			self = member.name()
		}
	}
	return self, all, nil
}

func (c *consumer) ForeignMembers(ctx context.Context) (names []string, err error) {
	members, _, err := describeGroup(ctx, c.observer.access, c.cfg.Group)
	for _, member := range members {
		if member.foreign() {
			names = append(names, member.name())
		}
	}
	return names, err
}

// roster watches a session's group for members of other programs. Those either keep this member
// out, or take a share of its topics, whose messages then reach no table.
//
// It looks after each rebalance, while the group cannot be joined, and for as long as it finds any.
type roster struct {
	session *session
	alarm   alarm
	foreign atomic.Pointer[[]groupMember]

	// lookedAt is the number of the last rebalance after which the group was seen settled.
	lookedAt int
}

func newRoster(s *session) *roster {
	r := &roster{session: s, alarm: newAlarm()}
	r.foreign.Store(&[]groupMember{})
	return r
}

func (r *roster) run() {
	working := r.session.working
	for r.alarm.wait(working) {
		rebalances := r.session.standing.rebalanceCount()
		if rebalances != r.lookedAt || r.session.groupError() != nil || len(*r.foreign.Load()) > 0 {
			r.look(working, rebalances)
			pace.Wait(working, problemRefresh)
		}
	}
}

func (r *roster) look(ctx context.Context, rebalances int) {
	members, settled, err := describeGroup(ctx, accessTo(r.session.client), r.session.consumer.cfg.Group)
	if err != nil {
		return // what keeps the coordinator from answering is reported by those who need it
	}
	if settled {
		r.lookedAt = rebalances
	}

	foreign := slices.DeleteFunc(members, func(m groupMember) bool { return !m.foreign() })
	if before := r.foreign.Swap(&foreign); len(*before) != len(foreign) {
		r.session.managerAlarm.ring()
	}
}

// explain names the foreign members in an error of the group that they have caused.
func (r *roster) explain(groupErr error) error {
	if !errors.Is(groupErr, kerr.InconsistentGroupProtocol) {
		return groupErr
	}
	return cmp.Or(r.errorNaming(func(groupMember) bool { return true }), groupErr)
}

// sharers returns an error if foreign members have partitions of the topic.
func (r *roster) sharers(topic string) error {
	return r.errorNaming(func(m groupMember) bool { return slices.Contains(m.topics, topic) })
}

func (r *roster) errorNaming(match func(groupMember) bool) error {
	var names []string
	for _, member := range *r.foreign.Load() {
		if match(member) {
			names = append(names, member.name())
		}
	}
	if len(names) == 0 {
		return nil
	}
	return &source.ForeignMembersError{Group: r.session.consumer.cfg.Group, Members: names}
}
