package rocketmq

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"chsink/internal/remoting"
)

// idMark is in the id of every member that is an instance of sink.
const idMark = "@chsink-"

func isOwnKind(id string) bool { return strings.Contains(id, idMark) }

func foreignAmong(members []string) []string {
	return slices.DeleteFunc(slices.Clone(members), isOwnKind)
}

func (c *consumer) membersRequest() remoting.Command {
	return remoting.Command{Code: requestMembers, Fields: remoting.Fields{"consumerGroup": c.cfg.Group}}
}

// membersAt lists those that a broker knows, in order. The broker names a member once for each of its connections.
func (c *consumer) membersAt(ctx context.Context, broker string) ([]string, error) {
	reply, err := c.cluster.ask(ctx, broker, c.membersRequest())
	if remoting.Refused(err, remoting.SystemError) {
		return nil, nil // that is how brokers and proxies answer for an empty group
	}

	var list struct{ ConsumerIDList []string }
	if err == nil {
		err = remoting.Unmarshal(reply.Body, &list)
	}
	if err != nil {
		return nil, fmt.Errorf("broker %s: %w", broker, err)
	}
	slices.Sort(list.ConsumerIDList)
	return slices.Compact(list.ConsumerIDList), nil
}

// sharers lists the members with which queues and offsets are shared, from all brokers that answer.
// There are none in broadcasting mode.
func (c *consumer) sharers(ctx context.Context) ([]string, error) {
	if c.broadcasting() {
		return nil, nil
	}
	brokers := route{}
	for topic := range c.topics {
		r, err := c.cluster.route(ctx, topic, nil)
		if err != nil {
			return nil, err
		}
		brokers.merge(r)
	}

	lists, err := askBrokers(ctx, brokers.brokers(), c.membersAt)
	var all []string
	for _, members := range lists {
		all = append(all, members...)
	}
	slices.Sort(all)
	return slices.Compact(all), err
}

func (c *consumer) Members(ctx context.Context) (self string, all []string, err error) {
	if all, err = c.sharers(ctx); err != nil {
		return "", nil, err
	}
	if at, listed := slices.BinarySearch(all, c.id); !listed {
		all = slices.Insert(all, at, c.id)
	}
	return c.id, all, nil
}

func (c *consumer) ForeignMembers(ctx context.Context) ([]string, error) {
	all, err := c.sharers(ctx)
	return foreignAmong(all), err
}
