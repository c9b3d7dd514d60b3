package nats

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"chsink/internal/checkpoint"
	"chsink/source"
)

// mostRetired bounds the filters that a checkpoint remembers after they have left the configuration.
const mostRetired = 256

// layout keeps a checkpoint's entries in line with the stream and with the mapping's filters.
// It belongs to its group's goroutine.
type layout struct {
	topic  *topic
	stream stream
	// info is the stream's latest, and seen the checkpoint as of the last round, or nil.
	info streamInfo
	seen *checkpoint.State
}

// Wanted starts the group afresh on a stream that has been made anew. The name that it returns is
// part of the stored format: instances of different releases must agree on it.
func (l *layout) Wanted(ctx context.Context, state *checkpoint.State) (string, error) {
	if state.TopicID != "" && state.TopicID != l.info.id() {
		// This instance may be the one that is behind, so it looks again, now that it has read the checkpoint.
		info, err := l.stream.info(ctx)
		if err != nil {
			return "", err
		}
		l.info = info
	}
	if !l.info.continues(state.TopicID) {
		state.TopicID = l.info.id()
		state.Retired = nil
		for _, entry := range state.Entries {
			*entry = checkpoint.Entry{Partition: entry.Partition, Position: source.Position(l.info.first()), Reset: "the stream has been deleted and created again"}
		}
	}

	sum := sha256.Sum256([]byte(l.info.id() + " " + strings.Join(l.topic.filters, " ")))
	return fmt.Sprintf("%x", sum[:8]), nil
}

// Apply gives each filter the position that its subjects had under the earlier ones.
func (l *layout) Apply(ctx context.Context, state *checkpoint.State) error {
	earlier := state
	isLost := len(state.Entries) == 0 && l.seen != nil && l.info.continues(l.seen.TopicID)
	if isLost {
		earlier = l.seen
	}
	var known []checkpoint.Retired
	for _, entry := range earlier.Entries {
		known = append(known, checkpoint.Retired{Partition: entry.Partition, Position: entry.Position})
	}
	known = append(known, earlier.Retired...)

	start, err := l.stream.locate(ctx, l.info, l.topic.Start)
	if err != nil {
		return err
	}
	var entries []*checkpoint.Entry
	for _, filter := range l.topic.filters {
		entry := state.Find(filter)
		if entry == nil {
			entry = inherit(filter, known, source.Position(start))
		}
		if isLost {
			entry.Reset = "the group's checkpoint has been deleted"
		}
		entries = append(entries, entry)
	}

	known = slices.DeleteFunc(known, func(r checkpoint.Retired) bool { return slices.Contains(l.topic.filters, r.Partition) })
	state.Retired = known[:min(len(known), mostRetired)]
	state.Entries = entries
	state.TopicID = l.info.id()
	state.Turn = l.topic.turn
	return nil
}

// inherit makes the entry of a new filter from those known, the latest first. If its subjects have
// not all been read equally far, no position is right, and the earliest stands in as a reset.
func inherit(filter string, known []checkpoint.Retired, start source.Position) *checkpoint.Entry {
	var positions []source.Position
	isCovered := false
	for _, earlier := range known {
		if !isCovered && overlap(earlier.Partition, filter) {
			positions = append(positions, earlier.Position)
			isCovered = covers(earlier.Partition, filter)
		}
	}

	entry := &checkpoint.Entry{Partition: filter}
	if len(positions) == 0 {
		entry.MoveTo(start)
		return entry
	}
	entry.MoveTo(slices.Min(positions))
	if !isCovered || slices.Max(positions) != entry.Position {
		entry.Reset = "the subjects have changed, and those of this filter have not all been read equally far"
	}
	return entry
}
