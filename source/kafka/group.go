package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"chsink/source/internal/pace"
)

// This file has the questions about a group that only its coordinator can answer.

// coordinatorTries is how many brokers may be down when the client asks one after another for the coordinator.
const coordinatorTries = 5

// askCoordinator repeats a question while the coordinator is not ready, or the broker that was
// asked for it is down. A new cluster makes its coordinator on the first such question.
func askCoordinator(ctx context.Context, via clientAccess, ask func(context.Context, *kadm.Client) error) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for try := 1; ; try++ {
		err := via(func(client *kadm.Client) error { return ask(ctx, client) })
		mayPass := kerr.IsRetriable(err) || !isRefusal(err) && try < coordinatorTries
		if err == nil || !mayPass || !pace.Wait(ctx, 100*time.Millisecond) {
			return err
		}
	}
}

// fetchOffsets reads all of a group's offsets.
func fetchOffsets(ctx context.Context, via clientAccess, group string) (stored kadm.OffsetResponses, err error) {
	err = askCoordinator(ctx, via, func(ctx context.Context, client *kadm.Client) (err error) {
		stored, err = client.FetchOffsets(ctx, group)
		return err
	})
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("reading the offsets of group %s: %w", group, err)
	}
	return stored, nil
}

// groupMember is a member as the coordinator describes it.
type groupMember struct {
	id, clientID, host string
	// topics are those of which it has partitions.
	topics []string
}

// name has the client's id, with which a member's id begins only in a classic group.
func (m groupMember) name() string {
	if strings.HasPrefix(m.id, m.clientID) {
		return m.id + " at " + m.host
	}
	return fmt.Sprintf("%s (%s) at %s", m.clientID, m.id, m.host)
}

func (m groupMember) foreign() bool { return m.clientID != clientID }

// describeGroup lists a group's members. Unless it is settled, their topics may be missing.
func describeGroup(ctx context.Context, via clientAccess, group string) (members []groupMember, settled bool, err error) {
	var groups kadm.DescribedGroups
	err = askCoordinator(ctx, via, func(ctx context.Context, client *kadm.Client) (err error) {
		groups, err = client.DescribeGroups(ctx, group)
		return cmp.Or(err, groups.Error())
	})
	if errors.Is(err, kerr.GroupIDNotFound) || err == nil && groups[group].State == "Dead" {
		return describeNewProtocolGroup(ctx, via, group), true, nil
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
func describeNewProtocolGroup(ctx context.Context, via clientAccess, group string) (members []groupMember) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var groups kadm.DescribedConsumerGroups
	_ = via(func(client *kadm.Client) error {
		groups, _ = client.DescribeConsumerGroups(ctx, group)
		return nil
	})

	for _, described := range groups[group].Members {
		members = append(members, groupMember{
			id: described.MemberID, clientID: described.ClientID, host: described.ClientHost, topics: described.TargetAssignment.Topics(),
		})
	}
	return members
}
