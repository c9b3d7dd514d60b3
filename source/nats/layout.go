package nats

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"chsink/internal/checkpoint"
	"chsink/internal/printable"
	"chsink/source"
)

// mostRetired bounds the filters that a checkpoint remembers after they have left the configuration.
const mostRetired = 256

// subjectsChanged is the reset of an entry that is only a guess from the earlier filters. Any start would skip
// some messages or repeat others, so such a filter is not read until someone has moved it. Its text is part of the stored format.
const subjectsChanged = "the subjects have changed, and those of this filter have not all been read equally far"

// layout keeps a checkpoint's entries in line with the stream and with the mapping's filters.
// It belongs to its group's goroutine.
type layout struct {
	topic  *topic
	stream stream
	// info is the stream's latest, and seen the checkpoint as of the last round, or nil.
	info streamInfo
	seen *checkpoint.State
	// fresh names the filters that this round has started at the stream's oldest message.
	fresh []string
}

// Wanted starts the group afresh on a stream that has been made anew. The name that it returns is
// part of the stored format: instances of different releases must agree on it.
func (l *layout) Wanted(ctx context.Context, state *checkpoint.State) (string, error) {
	l.fresh = nil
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
	known := historyOf(earlier)
	start, err := l.stream.locate(ctx, l.info, l.topic.Start)
	if err != nil {
		return err
	}

	var entries []*checkpoint.Entry
	for _, filter := range l.topic.filters {
		entry := state.Find(filter)
		if entry == nil {
			entry = l.newEntry(filter, known, start)
		}
		if isLost {
			entry.Reset = "the group's checkpoint has been deleted"
		}
		entries = append(entries, entry)
	}
	state.Entries = entries
	state.TopicID = l.info.id()
	state.Turn = l.topic.turn

	state.Retired = nil
	for _, old := range known {
		successor := state.Find(old.Partition)
		isReplaced := successor != nil && successor.Reset != subjectsChanged
		if !isReplaced && len(state.Retired) < mostRetired {
			state.Retired = append(state.Retired, checkpoint.Retired{Partition: old.Partition, Position: old.Position})
		}
	}
	return nil
}

// historyOf lists how far subjects have been read, the latest first. It leaves out a filter that a later one covers,
// and a guess that nobody has agreed to, so that going back to the earlier subjects undoes that.
func historyOf(state *checkpoint.State) (known []checkpoint.Entry) {
	for _, entry := range state.Entries {
		if entry.Reset != subjectsChanged {
			known = append(known, *entry)
		}
	}
	for _, retired := range state.Retired {
		if !slices.ContainsFunc(known, func(later checkpoint.Entry) bool { return covers(later.Partition, retired.Partition) }) {
			known = append(known, checkpoint.Entry{Partition: retired.Partition, Position: retired.Position})
		}
	}
	return known
}

func (l *layout) newEntry(filter string, known []checkpoint.Entry, start int64) *checkpoint.Entry {
	entry := &checkpoint.Entry{Partition: filter}
	position, reset := inherit(filter, known)
	switch {
	case position == source.Gone:
		entry.MoveTo(source.Position(start))
		if start == l.info.first() && l.info.State.Msgs > 0 {
			l.fresh = append(l.fresh, filter)
		}
	case reset == subjectsChanged && l.info.Config.Retention == jetstream.WorkQueuePolicy:
		// A work queue has only what is still to be loaded, and would delete what a guess passes over.
		entry.MoveTo(source.Position(l.info.first()))
	default:
		entry.MoveTo(position)
		entry.Reset = reset
	}
	return entry
}

// inherit finds a new filter's position, which is Gone if none of its subjects has been read. If they have
// not all been read equally far, no position is right, and the earliest of the narrower filters stands in.
func inherit(filter string, known []checkpoint.Entry) (position source.Position, reset string) {
	var positions []source.Position
	isCovered := false
	for _, earlier := range known {
		if !isCovered && overlap(earlier.Partition, filter) {
			positions = append(positions, earlier.Position)
			reset = cmp.Or(reset, earlier.Reset)
			isCovered = covers(earlier.Partition, filter)
		}
	}
	if len(positions) == 0 {
		return source.Gone, ""
	}

	position = slices.Min(positions)
	if isCovered && slices.Max(positions) == position {
		return position, reset
	}
	if isCovered {
		position = slices.Min(positions[:len(positions)-1])
	}
	return position, subjectsChanged
}

// undecided says why a filter is not read, and what to do.
func (t *topic) undecided(filter string, guess source.Position) error {
	return fmt.Errorf("the subjects of filter %s have not all been read equally far, so any start would skip or repeat messages, and it waits; "+
		"go back to the earlier subjects, or choose a start with sink pause and sink seek --topic %s --partition %s --to %d, "+
		"and load the messages before that with sink audit --repair", filter, t.Name, printable.ShellWord(filter), guess)
}
