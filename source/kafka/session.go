package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/source"
)

const (
	rebalanceTimeout = 60 * time.Second
	revokeTimeout    = 45 * time.Second
	// longestHeartbeat is how late a member may hear of a rebalance.
	longestHeartbeat = 3 * time.Second
)

// session is one membership of the group, under one member id. Ending it and
// starting another is the remedy for every doubt about what the broker holds.
//
// Run's goroutine owns it and runs its manager. Beside that there are a starter, a roster, a
// fetcher and a locator for each broker, the client's callbacks, and whoever calls the source's
// methods. They lock in this order:
//
//  1. committer.inFlight
//  2. handover.mu
//  3. partition.delivering
//  4. partitionTable.mu
type session struct {
	consumer *consumer
	receiver source.Receiver
	client   *kgo.Client // keeps the membership

	table     *partitionTable
	handover  *handover
	committer *committer
	standing  *standing

	// running ends with Run's context, and working also when the session is given up.
	running, working context.Context
	stopWork         context.CancelFunc
	cutClient        context.CancelFunc
	workers          sync.WaitGroup

	managerAlarm alarm
	fetchMemory  *fetchMemory
	// groupFailure is why the group could not be joined, and nil once it has been.
	groupFailure atomic.Pointer[kgo.ErrGroupSession]
}

func newSession(ctx context.Context, c *consumer, r source.Receiver) (*session, error) {
	s := &session{consumer: c, receiver: r, table: newPartitionTable(), standing: newStanding(), running: ctx, managerAlarm: newAlarm()}
	s.fetchMemory = newFetchMemory(c.cfg.BufferBytes)
	s.handover = &handover{receiver: r, table: s.table, topics: &c.topics}
	s.working, s.stopWork = context.WithCancel(ctx)
	clientCtx, cutClient := context.WithCancel(context.WithoutCancel(ctx))
	s.cutClient = cutClient

	var err error
	if s.client, err = c.newClusterClient(s.groupOptions(clientCtx)...); err != nil {
		s.stopWork()
		s.cutClient()
		return nil, err
	}
	s.committer = newCommitter(s)
	return s, nil
}

// groupOptions make a client that keeps the membership, and neither fetches nor commits.
func (s *session) groupOptions(clientCtx context.Context) []kgo.Opt {
	cfg := &s.consumer.cfg
	options := []kgo.Opt{
		kgo.WithContext(clientCtx),
		kgo.ConsumerGroup(cfg.Group),
		kgo.SessionTimeout(cfg.SessionTimeout),
		kgo.HeartbeatInterval(min(cfg.SessionTimeout/3, longestHeartbeat)),
		kgo.RebalanceTimeout(rebalanceTimeout),
		kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(s.onAssigned),
		kgo.OnPartitionsRevoked(s.onRevoked),
		kgo.OnPartitionsLost(s.onLost),
		// With no offsets the client fetches nothing itself.
		kgo.AdjustFetchOffsetsFn(func(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			return map[string]map[int32]kgo.Offset{}, nil
		}),
	}
	if cfg.InstanceID != "" {
		options = append(options, kgo.InstanceID(cfg.InstanceID))
	}
	return options
}

func (s *session) onAssigned(_ context.Context, _ *kgo.Client, added map[string][]int32) {
	s.groupFailure.Store(nil)
	s.table.add(added)
	s.standing.rebalanced()
	s.managerAlarm.ring()
}

// onRevoked gives partitions up in order: what was read of them is confirmed first.
func (s *session) onRevoked(ctx context.Context, _ *kgo.Client, gone map[string][]int32) {
	if len(gone) > 0 {
		s.handover.flush(ctx, s.table.find(gone))
		s.handover.drop(gone)
	}
}

func (s *session) onLost(_ context.Context, _ *kgo.Client, gone map[string][]int32) {
	s.standing.lost()
	s.handover.drop(gone)
}

// run reads until Run's context ends or the session is given up.
func (s *session) run() {
	s.workers.Go(s.watchGroup)
	s.workers.Go(func() { s.consumer.former.dismissAll(s.working) })
	newManager(s).run()
	s.workers.Wait()

	if s.running.Err() != nil {
		s.handover.flush(context.WithoutCancel(s.running), s.table.all())
	}
	s.handover.drop(nil)
	s.closeClient()
}

// closeClient leaves the member to be dismissed over another connection. The client's own leave
// would first wait for a join in flight, which can take a whole rebalance.
func (s *session) closeClient() {
	s.cutClient()
	s.client.Close()
	s.handover.drop(nil) // a last join may have ended meanwhile

	// A static member stays in the group, so that its restart causes no rebalance.
	if member, _ := s.client.GroupMetadata(); member != "" && s.consumer.cfg.InstanceID == "" {
		s.consumer.former.add(member)
	}
}

// begin announces a partition and lets it be fetched. If its offset has replaced one that was
// gone, the receiver is asked first, and the note that says so is erased once it agrees.
func (s *session) begin(ctx context.Context, p *partition, stored storedOffset) {
	announced := s.handover.announce(p, stored)
	if !announced {
		return
	}

	if explainReset(stored.metadata) != "" {
		p.delivering.Lock()
		goOn := s.handover.askLocked(p, source.Gone, source.Position(stored.offset))
		p.delivering.Unlock()
		if goOn {
			// If this fails, the first confirmation erases the note.
			_ = s.committer.commitMarks(ctx, "", []source.Mark{{Assignment: p.assignment, Position: source.Position(stored.offset)}})
		}
	}

	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	p.phase = suspended
	if to, isCut := cutIn(stored.metadata); isCut && to < stored.offset {
		p.phase = cutShort
		p.resetNote = stored.metadata
	}
	s.consumer.history.noteOwn(p.partitionKey, p.topicID, p.confirmed)
}

// giveUp revokes everything at once, and has Run join the group anew.
func (s *session) giveUp(why error) {
	if s.working.Err() == nil {
		s.consumer.cfg.Logger.Warn("leaving the group to join it again", "cause", why)
	}
	s.stopWork()
	s.handover.drop(nil)
}

// watchGroup notes why the group cannot be joined. The client tells that only to a poll.
func (s *session) watchGroup() {
	for s.working.Err() == nil {
		s.client.PollFetches(s.working).EachError(func(_ string, _ int32, err error) {
			if failure, ok := errors.AsType[*kgo.ErrGroupSession](err); ok {
				s.groupFailure.Store(failure)
				s.managerAlarm.ring()
			}
		})
	}
}

// groupError is why the group cannot be joined, or nil.
func (s *session) groupError() error {
	failure := s.groupFailure.Load()
	if failure == nil {
		return nil
	}
	return fmt.Errorf("group %s: %w", s.consumer.cfg.Group, failure.Err)
}

// restart writes what was read of the partitions, and ends their assignments while this member
// keeps them. It calls between, unless that is nil, when no other commit can be under way.
func (s *session) restart(ctx context.Context, partitions []*partition, between func()) {
	s.handover.flush(ctx, partitions)

	s.committer.inFlight.Lock()
	defer s.committer.inFlight.Unlock()
	if between != nil {
		between()
	}
	s.handover.renew(partitions)
	s.managerAlarm.ring()
}
