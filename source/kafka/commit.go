package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"chsink/internal/fence"
	"chsink/source"
)

// commit is an offset to store for one partition.
type commit = fence.Offset[*partition]

// committer stores a session's offsets. Package fence decides what may be sent and what follows
// from each answer; the committer is its Member, and speaks the wire protocol. Any goroutine may use it.
type committer struct {
	group, instanceID string
	client            *kgo.Client // the group's
	brokers           *directory
	history           *history
	table             *partitionTable
	giveUp            func(why error)

	// inFlight is read-locked during the receiver's commits. An assignment that ends without
	// a new generation locks it to wait for those, as nothing else would refuse them. So does a
	// note, which must not overwrite one of them.
	inFlight   sync.RWMutex
	stragglers fence.Stragglers
	// triedLength is a length of metadata that the broker has been seen to give back.
	triedLength atomic.Int64
}

var _ fence.Member[*partition] = (*committer)(nil)

func newCommitter(s *session) *committer {
	c := s.consumer
	return &committer{
		group: c.cfg.Group, instanceID: c.cfg.InstanceID, client: s.client, brokers: c.brokers, history: c.history, table: s.table, giveUp: s.giveUp,
	}
}

// commitMarks stores the receiver's marks with an intent, which may be empty.
func (c *committer) commitMarks(ctx context.Context, intent string, marks []source.Mark) error {
	c.inFlight.RLock()
	defer c.inFlight.RUnlock()

	assignments := make([]*source.Assignment, len(marks))
	for i, mark := range marks {
		assignments[i] = mark.Assignment
	}
	partitions, err := c.table.partitionsOf(assignments)
	if err != nil {
		return err
	}

	commits := make([]commit, len(marks))
	for i, mark := range marks {
		commits[i] = commit{Partition: partitions[i], Position: int64(mark.Position)}
	}
	err = c.tryMetadata(ctx, len(intent), commits)
	if err == nil {
		err = c.commit(ctx, intent, commits)
	}
	return asTooLong(err, len(intent))
}

// keepCutNote stores the note of a cut beside a partition's offset, unless the partition has moved
// on. While an intent is in its place, the note is left for the confirmation that erases the intent.
func (c *committer) keepCutNote(ctx context.Context, p *partition, from, to int64) error {
	c.inFlight.Lock()
	defer c.inFlight.Unlock()

	c.table.mu.Lock()
	isCurrent := !p.stopped.Load() && p.next == from
	if isCurrent {
		p.resetNote = cutNote(to)
	}
	isDue := isCurrent && p.metadata != p.resetNote && withoutNotes(p.metadata) == ""
	offset := commit{Partition: p, Position: p.confirmed}
	c.table.mu.Unlock()

	if !isDue {
		return nil
	}
	return c.commit(ctx, "", []commit{offset})
}

// commit stores the offsets in one request, and notes that in the partitions. Each gets the
// metadata, or its own reset note if that is empty.
func (c *committer) commit(ctx context.Context, metadata string, commits []commit) error {
	c.table.mu.Lock()
	for i := range commits {
		commits[i].Intent = commits[i].Partition.metadata
	}
	c.table.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, requestTimeout+fence.RebalancePatience)
	defer cancel()
	if err := fence.Commit(ctx, c, metadata, commits); err != nil {
		return c.explain(err)
	}

	c.table.mu.Lock()
	defer c.table.mu.Unlock()
	for _, stored := range commits {
		p := stored.Partition
		p.setConfirmed(stored.Position, cmp.Or(metadata, p.resetNote))
		p.batchOpen = withoutNotes(metadata) != ""
		c.history.noteOwn(p.partitionKey, p.topicID, stored.Position)
	}
	return nil
}

func (c *committer) explain(err error) error {
	return fmt.Errorf("committing offsets of group %s: %w", c.group, err)
}

func (c *committer) Generation() fence.Generation {
	member, number := c.client.GroupMetadata()
	return fence.Generation{Member: member, Number: number}
}

func (c *committer) Owns(p *partition) bool { return c.table.owns(p) }

func (c *committer) Leave(why error) { c.giveUp(c.explain(why)) }

func (c *committer) Stragglers() *fence.Stragglers { return &c.stragglers }

// Send asks the coordinator directly, because the client's retries would hide an unknown outcome.
func (c *committer) Send(ctx context.Context, generation fence.Generation, metadata string, commits []commit) (stored []commit, err error) {
	coordinator, err := c.brokers.lineToCoordinator(ctx)
	if err != nil {
		return nil, err
	}

	req := c.request(generation, metadata, commits)
	resp, err := req.RequestWith(ctx, coordinator)
	if err == nil {
		stored, err = readCommitResponse(req, resp, commits)
	} else if !isDialError(err) {
		err = fence.UnknownOutcome{Err: err}
	}

	if err != nil {
		c.brokers.forgetCoordinator()
	}
	return stored, err
}

// isDialError reports whether a request failed before any of it was sent.
func isDialError(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "dial"
}

func (c *committer) request(generation fence.Generation, metadata string, commits []commit) *kmsg.OffsetCommitRequest {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group = c.group
	req.MemberID = generation.Member
	req.Generation = generation.Number
	if c.instanceID != "" {
		req.InstanceID = &c.instanceID
	}

	c.table.mu.Lock()
	defer c.table.mu.Unlock()
	places := map[string]int{}
	for _, offset := range commits {
		p := offset.Partition
		if _, known := places[p.topic]; !known {
			places[p.topic] = len(req.Topics)
			req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{Topic: p.topic, TopicID: p.topicID})
		}

		entry := kmsg.NewOffsetCommitRequestTopicPartition()
		entry.Partition = p.number
		entry.Offset = offset.Position
		entry.LeaderEpoch = p.epochBefore(offset.Position)
		entry.Metadata = new(cmp.Or(metadata, p.resetNote))
		topic := &req.Topics[places[p.topic]]
		topic.Partitions = append(topic.Partitions, entry)
	}
	return req
}

// readCommitResponse returns the commits that were stored, and why the others were not. An
// unknown outcome outranks any refusal, and the first refusal the later ones.
func readCommitResponse(req *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse, commits []commit) (stored []commit, failure error) {
	byID := resp.Version >= 10
	ids := make(map[string]topicID, len(req.Topics))
	for _, topic := range req.Topics {
		ids[topic.Topic] = topic.TopicID
	}
	codes := map[wireKey]int16{}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			codes[newWireKey(byID, topic.Topic, topic.TopicID, p.Partition)] = p.ErrorCode
		}
	}

	for _, offset := range commits {
		p := offset.Partition
		code, answered := codes[newWireKey(byID, p.topic, ids[p.topic], p.number)]
		switch err := kerr.ErrorForCode(code); {
		case !answered:
			failure = fence.UnknownOutcome{Err: fmt.Errorf("no answer for %s", p.partitionKey)}
		case err == nil:
			stored = append(stored, offset)
		case !refusedBeforeWriting(code):
			failure = fence.UnknownOutcome{Err: err}
		case code == kerr.RebalanceInProgress.Code || code == kerr.IllegalGeneration.Code:
			failure = cmp.Or[error](failure, fence.Rebalancing{Err: err})
		default:
			failure = cmp.Or(failure, err)
		}
	}
	return stored, failure
}

// refusedBeforeWriting lists the errors after which nothing is stored. A time-out
// or a change of coordinator can come after the write.
func refusedBeforeWriting(code int16) bool {
	return slices.ContainsFunc([]*kerr.Error{
		kerr.IllegalGeneration, kerr.UnknownMemberID, kerr.RebalanceInProgress, kerr.FencedInstanceID, kerr.GroupIDNotFound,
		kerr.CoordinatorLoadInProgress, kerr.OffsetMetadataTooLarge, kerr.InvalidCommitOffsetSize,
		kerr.GroupAuthorizationFailed, kerr.TopicAuthorizationFailed, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID,
	}, func(e *kerr.Error) bool { return e.Code == code })
}

// wireKey is a partition as a response names it: newer versions give only the
// topic's id, and older ones only its name.
type wireKey struct {
	name   string
	id     topicID
	number int32
}

func newWireKey(byID bool, name string, id topicID, number int32) wireKey {
	if byID {
		return wireKey{id: id, number: number}
	}
	return wireKey{name: name, number: number}
}
