package kafka

import (
	"context"
	"errors"
	"slices"

	"chsink/internal/fence"
	"chsink/source"
	"chsink/source/internal/problems"
)

func (c *consumer) Seek(ctx context.Context, assignments []*source.Assignment, to source.Target) ([]source.Position, error) {
	s := c.session.Load()
	if s == nil {
		return nil, source.ErrRevoked
	}
	partitions, err := s.table.partitionsOf(assignments)
	if err != nil {
		return nil, err
	}
	commits, err := s.locate(ctx, partitions, to)
	if err != nil {
		return nil, err
	}

	s.restart(ctx, partitions, func() { err = s.moveTo(ctx, commits) })
	if err != nil {
		return nil, err
	}

	positions := make([]source.Position, len(commits))
	for i, moved := range commits {
		positions[i] = source.Position(moved.Position)
	}
	return positions, nil
}

// locate finds the target's offset in each partition.
func (s *session) locate(ctx context.Context, partitions []*partition, to source.Target) (commits []commit, err error) {
	logs := s.consumer.brokers.findExtents(ctx, s.table.placesOf(partitions), at(timeOf(to.Start)))
	for _, p := range partitions {
		log := logs[p.partitionKey]
		if log.err != nil {
			return nil, log.err
		}

		offset := log.found
		if to.Offset != nil {
			offset = min(max(*to.Offset, offset), log.end)
		}
		commits = append(commits, commit{Partition: p, Position: offset})
	}
	return commits, nil
}

// moveTo stores the new offsets of stopped partitions, unless one of them has an open batch.
func (s *session) moveTo(ctx context.Context, commits []commit) error {
	s.table.mu.Lock()
	open := slices.IndexFunc(commits, func(c commit) bool { return c.Partition.batchOpen })
	for _, c := range commits {
		c.Partition.forgetPosition()
	}
	s.table.mu.Unlock()
	if open >= 0 {
		return problems.OpenBatch(commits[open].Partition.String())
	}

	err := s.committer.commit(ctx, "", commits)
	if _, unknown := errors.AsType[fence.UnknownOutcome](err); unknown {
		s.giveUp(err) // a move that arrived late would undo later commits
	}
	return err
}
