package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"chsink/internal/decode"
	"chsink/internal/format/debezium"
	"chsink/internal/table"
	"chsink/internal/transcode"
	"chsink/source"
	"chsink/writer"
)

// retiredMark starts the reason of a dead letter that a truncation has made obsolete. The
// truncation's version follows, and then ": " and the old reason. It is a stored format, of version 1.
const retiredMark = "chsink:1: older than the truncation at version "

// One insert retires at most so many dead letters, and about so many bytes.
const retiredLetters, retiredBytes = 10_000, 8 << 20

// Truncator applies the truncations of a change stream. It is safe for concurrent use.
//
// TRUNCATE TABLE would also remove newer rows whenever a batch is sent again. So a truncation
// deletes the rows whose version is below its own, which may be done any number of times. That is
// enough if all of those rows have been stored by then, which only one partition can promise.
type Truncator struct {
	stream  Stream
	options *debezium.Options
}

// NewTruncator returns nil unless the messages are change events.
func NewTruncator(stream Stream) *Truncator {
	options := stream.Transcoder.Options().Debezium
	if options == nil {
		return nil
	}
	return &Truncator{stream: stream, options: options}
}

// Removal is how far the truncations of one batch have been applied. The zero value has not begun.
type Removal struct {
	// deletions is nil until the older dead letters have been retired.
	deletions []*writer.Deletion
	isDone    bool
}

// Apply removes what is older than truncations that have passed Review. All earlier rows must
// have been stored. After an error, call it again with the same Removal.
func (t *Truncator) Apply(ctx context.Context, truncations []transcode.Truncation, removal *Removal) error {
	if len(truncations) == 0 || removal.isDone || !t.options.AppliesTruncations() {
		return nil
	}
	last := slices.MaxFunc(truncations, func(a, b transcode.Truncation) int { return cmp.Compare(a.Version, b.Version) })
	topic := last.Partition.Topic

	// The letters go first. A replay that has read them before then either inserts its rows
	// before the deletion, or finds the mark afterwards. See RetiredBy.
	if removal.deletions == nil {
		if err := t.retireLetters(ctx, last); err != nil {
			return fmt.Errorf("setting aside the dead letters that are older than a truncation of %s: %w", topic, err)
		}
		removal.deletions = t.deletionsBelow(last.Version)
	}
	if err := t.run(ctx, removal.deletions); err != nil {
		return fmt.Errorf("applying a truncation of %s: %w", topic, err)
	}

	removal.isDone = true
	t.stream.Log.Info("applied a truncation", "topic", topic, "offset", last.Offset, "version", last.Version)
	return nil
}

// Repeat removes the rows that are older than a truncation which has been applied before.
func (t *Truncator) Repeat(ctx context.Context, version uint64) error {
	return t.run(ctx, t.deletionsBelow(version))
}

// Statements lists what Apply runs for a truncation of that version.
func (t *Truncator) Statements(version uint64) []string {
	var statements []string
	for _, deletion := range t.deletionsBelow(version) {
		statements = append(statements, deletion.SQL())
	}
	return statements
}

// deletionsBelow includes the tables that seem to be missing, as another instance may have created them.
func (t *Truncator) deletionsBelow(version uint64) []*writer.Deletion {
	var deletions []*writer.Deletion
	for _, target := range t.stream.Transcoder.Targets() {
		deletions = append(deletions, &writer.Deletion{Table: target.Name, Column: t.options.VersionColumn, Below: version})
	}
	return deletions
}

// run returns when the rows are gone. A replay has nobody to try again, so it waits for a long mutation here.
func (t *Truncator) run(ctx context.Context, deletions []*writer.Deletion) error {
	mirrors, err := t.stream.mirrors()
	if err != nil {
		return err
	}
	for _, deletion := range deletions {
		err := mirrors.Delete(ctx, deletion)
		for t.stream.Replays && deletion.IsRunning() && pause(ctx, time.Second) {
			err = mirrors.Delete(ctx, deletion)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// pause reports false if the context ends first.
func pause(ctx context.Context, period time.Duration) bool {
	select {
	case <-time.After(period):
		return true
	case <-ctx.Done():
		return false
	}
}

// CheckGrants verifies that the user may do all that Apply does.
func (t *Truncator) CheckGrants(ctx context.Context) error {
	servers := t.stream.Store
	failures := []error{servers.CheckGrant(ctx, "SELECT", table.Name{Database: "system", Table: "mutations"})}
	for _, target := range t.stream.Transcoder.Targets() {
		failures = append(failures, servers.CheckGrant(ctx, "ALTER DELETE", target.Name))
	}
	failures = append(failures, servers.CheckGrant(ctx, "SELECT", t.stream.DeadLetters.Plan().Table.Name))
	return errors.Join(failures...)
}

// retireLetters marks as replayed the dead letters whose rows a truncation would have removed.
func (t *Truncator) retireLetters(ctx context.Context, truncation transcode.Truncation) error {
	var retired []*decode.Letter
	size := 0
	_, isOneLog := t.stream.Source.(source.SubjectLog)
	err := t.stream.eachUnreplayed(ctx, func(l *decode.Letter) error {
		if isOneLog {
			truncation.Partition.Name = l.Partition.Name // which may be a former filter's
		}
		if !isOlder(l, truncation) {
			return nil
		}
		retire(l, truncation.Version)
		retired = append(retired, l)
		size += len(l.Value)
		if len(retired) < retiredLetters && size < retiredBytes {
			return nil
		}

		full := retired
		retired, size = nil, 0
		return t.stream.DeadLetters.Insert(ctx, full)
	})
	if err != nil {
		return err
	}
	return t.stream.DeadLetters.Insert(ctx, retired)
}

// isOlder reports whether a letter comes before a truncation, in its topic or in an earlier one of that name.
func isOlder(l *decode.Letter, truncation transcode.Truncation) bool {
	own, other := truncation.Partition, *l.Partition
	switch {
	case other.Topic != own.Topic:
		return false
	case other.TopicID != own.TopicID && other.TopicID != "" && own.TopicID != "":
		return true // Review has made sure that the truncation is of the present topic
	}
	return other.Name == own.Name && cmp.Or(cmp.Compare(l.Offset, truncation.Offset), cmp.Compare(l.Ordinal, truncation.Ordinal)) < 0
}

// retire gives a letter a time that also replaces the next versions of a replay that is under way.
func retire(l *decode.Letter, version uint64) {
	l.Replayed = true
	l.Reason = retiredMark + strconv.FormatUint(version, 10) + ": " + l.Reason

	l.Time = l.Time.Add(time.Second)
	if now := time.Now(); now.After(l.Time) {
		l.Time = now
	}
}

// RetiredBy returns the version of the truncation that has made a dead letter obsolete, or 0.
// A replay that has sent such a letter must Repeat that truncation.
func RetiredBy(l *decode.Letter) uint64 {
	rest, isRetired := strings.CutPrefix(l.Reason, retiredMark)
	digits, _, _ := strings.Cut(rest, ":")
	version, err := strconv.ParseUint(digits, 10, 64)
	if !isRetired || !l.Replayed || err != nil {
		return 0
	}
	return version
}

// RemovesSnapshots reports whether a truncation would also remove the rows of a snapshot that follows it.
func (t *Truncator) RemovesSnapshots() bool {
	options := t.stream.Transcoder.Options().Debezium
	return options.AppliesTruncations() && options.VersionsFromSource()
}
