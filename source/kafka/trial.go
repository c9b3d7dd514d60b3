package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"chsink/internal/intent"
	"chsink/source"
)

// tryMetadata verifies that the broker gives back commit metadata of a length, before an intent
// relies on that. It stores a note beside the offsets, and reads it. A session does so for its
// first intent, and for each that is longer than all before.
func (c *committer) tryMetadata(ctx context.Context, length int, commits []commit) error {
	if int64(length) <= c.triedLength.Load() || c.anyHasIntent(commits) {
		return nil
	}
	note := trialNote(length)
	if err := c.commit(ctx, note, commits); err != nil {
		return err
	}
	stored, err := fetchOffsets(ctx, accessTo(c.client), c.group)
	if err != nil {
		return err
	}

	for _, tried := range commits {
		if !c.Owns(tried.Partition) {
			return source.ErrRevoked // its next owner may have committed since
		}
		o, _ := stored.Lookup(tried.Partition.topic, tried.Partition.number)
		if err := checkTrial(note, o.Metadata, o.Err); err != nil {
			return fmt.Errorf("group %s, %s: %w", c.group, tried.Partition.partitionKey, err)
		}
	}
	c.triedLength.Store(int64(length))
	return nil
}

// anyHasIntent reports whether a note would erase an intent. That has been through the broker already.
func (c *committer) anyHasIntent(commits []commit) bool {
	c.table.mu.Lock()
	defer c.table.mu.Unlock()
	return slices.ContainsFunc(commits, func(offset commit) bool { return offset.Partition.batchOpen || intent.Is(offset.Partition.metadata) })
}

func checkTrial(sent, got string, readErr error) error {
	switch {
	case readErr != nil || got == sent:
		return readErr
	case got != "" && strings.HasPrefix(sent, got):
		return fmt.Errorf("%w: it gives back %d of %d bytes", source.ErrIntentTooLong, len(got), len(sent))
	}
	return source.ErrIntentNotKept
}

// asTooLong marks a refusal that a shorter intent may escape.
func asTooLong(err error, length int) error {
	if errors.Is(err, kerr.OffsetMetadataTooLarge) || errors.Is(err, kerr.InvalidCommitOffsetSize) {
		return fmt.Errorf("%w, which is %d bytes: %w", source.ErrIntentTooLong, length, err)
	}
	return err
}
