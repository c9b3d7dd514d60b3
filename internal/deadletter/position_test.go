package deadletter

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"time"

	"chsink/internal/cluster"
	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/store"
	"chsink/internal/table"
	"chsink/internal/transcode"
	"chsink/source"
)

// This is in users' tables. It must never be made anew.
const storedPositionV1 = "damaged: [position 1] "

func TestOnlyAMarkedLetterWithoutContentIsAPosition(t *testing.T) {
	check := func(stored, value string, positionOnly bool, reason string) {
		t.Helper()
		letter := &decode.Letter{Reason: stored, Message: source.Message{Value: []byte(value)}}
		ReadMarker(letter)
		if letter.PositionOnly != positionOnly || letter.Reason != reason {
			t.Errorf("%q is read as %v and %q", stored, letter.PositionOnly, letter.Reason)
		}
		if again := storedForm(letter).Reason; again != stored {
			t.Errorf("%q is stored again as %q", stored, again)
		}
	}

	check(storedPositionV1+"why", "", true, "why")
	check(storedMarkV1+storedPositionV1+"damaged: cut", "", true, storedMarkV1+"damaged: cut")
	check("why", "", false, "why")
	check(storedPositionV1+"a handler's words", "a message", false, storedPositionV1+"a handler's words")
	check("damaged: [position 2] why", "", false, "damaged: [position 2] why")
}

// An older release does what this one does without ReadMarker.
func TestReleaseThatDoesNotKnowPositionsTakesThemForDamaged(t *testing.T) {
	stored := storedForm(&decode.Letter{PositionOnly: true, Reason: storedMarkV1 + "why"})
	stored.PositionOnly = false
	message := (&Replay{letters: []*decode.Letter{stored}}).Messages(true)[0]
	if message.Damage == nil || decode.Damaged+message.Damage.Error() != storedPositionV1+"why" {
		t.Errorf("it would not fail again with the same reason: %+v", message)
	}
}

// byteLog is a dead-letter table that keeps the bytes of all that is inserted.
type byteLog struct {
	store.DeadLetters
	bytes []byte
}

func (b *byteLog) InsertDeadLetters(_ context.Context, plan *decode.Plan, _ time.Duration, _ []cluster.Setting, blocks []column.Block) error {
	for at := range plan.Columns {
		b.bytes = append(b.bytes, plan.Schema.Values(blocks[0], at)...)
	}
	return nil
}

func TestLetterKeepsItsFormThroughAReplay(t *testing.T) {
	secret := []byte("s3cret")
	message := source.Message{Partition: &source.Partition{Topic: "a", Name: "0"}, Key: secret, Value: secret}
	rejected := []transcode.Rejected{{Message: message, Cause: &decode.Error{Column: "s3cret", Err: errors.New("s3cret")}}}

	for _, isPosition := range []bool{true, false} {
		stored := &byteLog{}
		letters, err := NewTable(Options{PositionsOnly: !isPosition}, stored)
		if err != nil {
			t.Fatal(err)
		}
		replay := letters.NewReplay([]*decode.Letter{{Message: message, PositionOnly: isPosition}}, nil)
		if err := replay.Begin(t.Context()); err != nil {
			t.Fatal(err)
		}
		if isPosition && bytes.Contains(stored.bytes, secret) {
			t.Errorf("marking a position stores %q", stored.bytes)
		}

		stored.bytes = nil
		if err := replay.For(table.Name{}).Write(t.Context(), rejected, nil); err != nil {
			t.Fatal(err)
		}
		if bytes.Contains(stored.bytes, secret) == isPosition || bytes.Contains(stored.bytes, []byte(storedPositionV1)) != isPosition {
			t.Errorf("with PositionOnly %v, failing again stores %q", isPosition, stored.bytes)
		}
	}
}
