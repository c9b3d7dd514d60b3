package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/source"
	"chsink/source/internal/pace"
)

// groupMember is a member as the coordinator describes it.
type groupMember struct {
	id, clientID, host string
	// topics are those of which it has partitions.
	topics []string
}

func (m groupMember) name() string { return m.id + " at " + m.host }

func (m groupMember) foreign() bool { return m.clientID != clientID }

// describeGroup lists a group's members. Unless it is settled, their topics may be missing.
func describeGroup(ctx context.Context, client *kgo.Client, group string) (members []groupMember, settled bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	groups, err := kadm.NewClient(client).DescribeGroups(ctx, group)
	err = cmp.Or(err, groups.Error())
	if errors.Is(err, kerr.GroupIDNotFound) || err == nil && groups[group].State == "Dead" {
		return describeNewProtocolGroup(ctx, client, group), true, nil
	}
	if err != nil {
		return nil, false, fmt.Errorf("group %s: %w", group, err)
	}

	for _, described := range groups[group].Members {
		member := groupMember{id: described.MemberID, clientID: described.ClientID, host: described.ClientHost}
		if assigned, ok := described.Assigned.AsConsumer(); ok {
			for _, topic := range assigned.Topics {
				if len(topic.Partitions) > 0 {
					member.topics = append(member.topics, topic.Topic)
				}
			}
		}
		members = append(members, member)
	}
	return members, groups[group].State == "Stable", nil
}

// describeNewProtocolGroup lists the members of a group that the classic request does not know,
// as it uses the protocol of Kafka 4. An error means that there is no such group either.
func describeNewProtocolGroup(ctx context.Context, client *kgo.Client, group string) (members []groupMember) {
	groups, _ := kadm.NewClient(client).DescribeConsumerGroups(ctx, group)
	for _, described := range groups[group].Members {
		members = append(members, groupMember{
			id: described.MemberID, clientID: described.ClientID, host: described.ClientHost, topics: described.TargetAssignment.Topics(),
		})
	}
	return members
}

func (c *consumer) Members(ctx context.Context) (self string, all []string, err error) {
	if s := c.session.Load(); s != nil {
		self, _ = s.client.GroupMetadata()
	}
	members, _, err := describeGroup(ctx, c.admin, c.cfg.Group)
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
	members, _, err := describeGroup(ctx, c.admin, c.cfg.Group)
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
	members, settled, err := describeGroup(ctx, r.session.client, r.session.consumer.cfg.Group)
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
