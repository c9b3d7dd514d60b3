// Package deliver takes sealed batches to ClickHouse and has them confirmed. sender.go has the
// whole protocol, from top to bottom. The other files hold what it needs when something fails.
package deliver

import (
	"context"
	"log/slog"
	"time"

	"chsink/internal/backoff"
	"chsink/internal/batch"
	"chsink/internal/deadletter"
	"chsink/internal/mirror"
	"chsink/internal/schema"
	"chsink/internal/status"
	"chsink/internal/transcode"
	"chsink/source"
)

// Options is all that a Sender works with.
type Options struct {
	Policy Policy
	// Pace is nil if batches must stay as they are given. Otherwise one that has not been sent is
	// cut down to the pace, and when it is built again, to the Limits.
	Pace   *Pace
	Limits batch.Limits
	// Distance is told how batches have fared. NewSender makes one if it is nil.
	Distance *Distance
	Tables   *schema.Tables
	Log      Log
	// Rereader is nil if batches keep their chunks instead.
	Rereader source.Rereader
	// Lags is that of the source. It is only used with a Rereader, and may be nil.
	Lags        func() []source.Lag
	DeadLetters DeadLetters
	Memory      Memory
	Meter       Meter
	Logger      *slog.Logger
	// These three are nil unless the messages are change events.
	Carrier   *mirror.Carrier
	Truncator *mirror.Truncator
	Versions  *mirror.VersionGuard
}

// Policy is what a mapping has chosen about delivery.
type Policy struct {
	// Exact has an intent recorded for every batch.
	Exact bool
	// DropAfter, unless 0, is the number of failed attempts after which a batch is given up.
	DropAfter int
	// StopAtBadMessage holds the batch at a message that would become a dead letter.
	StopAtBadMessage bool
	// StopOnLoss holds a batch of which the broker has deleted a part.
	StopOnLoss bool
	// TryViews runs each batch through the views before it is sent, so that a message on which
	// one throws becomes a dead letter.
	TryViews bool
	// TrustRefusals blames a refused row without proof that the table takes any. It is for
	// messages that are dead letters already.
	TrustRefusals bool
	// HideValues keeps the contents of messages out of reasons, tallies, errors and the log.
	HideValues bool
	Backoff    backoff.Policy
}

// Log is where a batch's progress is stored. For a running mapping that is its consumer group.
type Log interface {
	// Record stores an intent with the positions at which its batch starts, if all of them are
	// still held. That confirms the batch before it. After an error either nothing new is stored,
	// or they have been revoked.
	Record(ctx context.Context, intent string, starts []source.Mark) error
	// Confirm stores the positions at which a batch ends, and erases its intent.
	Confirm(ctx context.Context, ends []source.Mark) error
}

// DeadLetters stores the messages of a batch that give no rows.
type DeadLetters interface {
	Write(ctx context.Context, rejected []transcode.Rejected, published deadletter.Published) error
}

// Memory is a mapping's account with the memory budget.
type Memory interface {
	// Add takes so many bytes, or gives them back if that is negative. It never waits.
	Add(bytes int)
	// Reserve waits until a batch of about that size may be built, and takes the bytes.
	// The caller gives them back with Add, and calls done when its attempt has ended.
	Reserve(ctx context.Context, bytes int) (done func(), err error)
	// Spare is how much may still be taken for building batches again. It can be negative.
	Spare() int
	// Tight reports whether a mapping that cannot write should give its memory up.
	Tight() bool
}

// Meter is told what a Sender has done. It must be safe for concurrent use.
type Meter interface {
	// Count adds to the mapping's counts.
	Count(counts status.Counts)
	// Inserted reports one acknowledged insert.
	Inserted(rows int, took time.Duration)
	// Confirmed reports a batch whose positions are stored. Its rows were written unless it was dropped.
	Confirmed(b *batch.Batch, dropped bool)
}
