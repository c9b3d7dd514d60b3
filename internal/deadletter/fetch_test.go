package deadletter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"chsink/internal/decode"
	"chsink/source"
)

// broker has the topic a, whose one partition has messages of 1,000 bytes up to offset 100,000.
// Each has its offset as its timestamp, from 1.
type broker struct {
	source.Source
	source.Subscriber
	removed []int64
	outage  error
	// ranges are the starts of all rereads, and held counts the chunks that have not been released.
	ranges []source.Position
	held   int
}

func (b *broker) Topics(context.Context) ([]string, error) { return []string{"a"}, nil }

func (b *broker) Confirmed(context.Context, string) (map[string]source.Position, error) {
	return nil, errors.ErrUnsupported
}

func (b *broker) Locate(_ context.Context, topic string, _ source.Start) ([]source.Place, error) {
	if topic != "a" {
		return nil, errors.New("no such topic")
	}
	return []source.Place{{Partition: &source.Partition{Topic: "a", TopicID: "new", Name: "0"}, Position: 100_000}}, b.outage
}

func (b *broker) Reread(_ context.Context, p *source.Partition, start, end source.Position, each func(*source.Chunk) error) (int64, error) {
	b.ranges = append(b.ranges, start)
	for from := start; from < end; from += 10 {
		chunk := &source.Chunk{Size: 10_000, Release: func() { b.held-- }}
		for offset := int64(from); offset < int64(min(from+10, end)); offset++ {
			if !slices.Contains(b.removed, offset) {
				chunk.Messages = append(chunk.Messages, source.Message{Partition: p, Offset: offset, Timestamp: offset + 1, Value: fmt.Appendf(nil, "%1000d", offset)})
			}
		}

		b.held++
		if err := each(chunk); err != nil {
			return 0, err
		}
	}
	return 0, nil
}

func (b *broker) fetcher() *Fetcher {
	return NewFetcher(b, func(topic string) bool { return topic != "unread" })
}

func positionsAt(offsets ...int64) (letters []*decode.Letter) {
	for _, offset := range offsets {
		message := source.Message{Partition: &source.Partition{Topic: "a", TopicID: "new", Name: "0"}, Offset: offset, Timestamp: offset + 1}
		letters = append(letters, &decode.Letter{Message: message, PositionOnly: true, Reason: "why"})
	}
	return letters
}

func valuesOf(letters []*decode.Letter) string {
	var values []string
	for _, l := range letters {
		values = append(values, strings.TrimSpace(string(l.Value)))
	}
	return strings.Join(values, " ")
}

func TestNearLettersShareARangeAndAFetchEndsWhenItIsFull(t *testing.T) {
	b := &broker{}
	letters := positionsAt(1, 2, 500, 50_000, 50_001, 50_002)
	fetched, err := b.fetcher().Fetch(t.Context(), letters, 6000)
	if err != nil {
		t.Fatal(err)
	}

	if got := valuesOf(fetched.Ready); got != "1 2 500 50000 50001" || len(fetched.Rest) != 1 || len(fetched.Missing) != 0 {
		t.Errorf("it has fetched %s, and left %d", got, len(fetched.Rest))
	}
	if !slices.Equal(b.ranges, []source.Position{1, 50_000}) || b.held != 0 {
		t.Errorf("it has read from %v, and holds %d chunks", b.ranges, b.held)
	}
	if letters[0].Value != nil {
		t.Error("the letters that were read hold the messages of all batches")
	}
}

// subjectLog makes the broker's partition a filter.
type subjectLog struct{ *broker }

func (subjectLog) Origin() source.Position { return 0 }

func TestLetterOfAFormerFilterIsFetched(t *testing.T) {
	letters := positionsAt(7)
	letters[0].Partition.Name = "former.>"

	fetched, err := NewFetcher(subjectLog{&broker{}}, func(string) bool { return true }).Fetch(t.Context(), letters, 6000)
	if err != nil || valuesOf(fetched.Ready) != "7" {
		t.Errorf("got %+v, %v", fetched, err)
	}
}

func TestLetterWhoseMessageIsGoneSaysWhy(t *testing.T) {
	letters := positionsAt(1, 2, 3, 4, 5, 100_000, 6, 7, 8)
	letters[2].Timestamp = 99
	letters[6].Partition.TopicID = "old"
	letters[7].Partition.Topic = "deleted"
	letters[8].Partition.Topic = "unread"
	want := []string{whyRemoved, whyReplaced, whyRemoved, whyCutOff, whyRecreated, whyDeleted, whyNotRead}

	b := &broker{removed: []int64{1, 5}}
	fetched, err := b.fetcher().Fetch(t.Context(), letters, 1<<20)
	if err != nil || valuesOf(fetched.Ready) != "2 4" {
		t.Fatalf("got %+v, %v", fetched, err)
	}

	// A second replay does not make the reasons longer.
	fetched, err = b.fetcher().Fetch(t.Context(), fetched.Missing, 1<<20)
	if err != nil || len(fetched.Missing) != len(want) {
		t.Fatalf("got %+v, %v", fetched, err)
	}
	for i, l := range fetched.Missing {
		if l.Reason != "the message cannot be fetched, as "+want[i]+"; it had failed with: why" {
			t.Errorf("offset %d has the reason %q", l.Offset, l.Reason)
		}
	}

	b.outage = errors.New("no leader")
	if _, err := b.fetcher().Fetch(t.Context(), letters, 1<<20); !errors.Is(err, b.outage) {
		t.Errorf("an outage gives %v", err)
	}
}

func TestMessageThatIsLostDuringItsReplayIsNeverSentAgain(t *testing.T) {
	replay := &Replay{Resumed: true, letters: positionsAt(1, 2)}
	for _, l := range replay.letters {
		l.Reason = storedMarkV1 + l.Reason
	}

	b := &broker{removed: []int64{1}}
	missing, err := b.fetcher().Complete(t.Context(), replay)
	if err != nil || len(missing) != 1 || valuesOf(replay.letters) != "2" {
		t.Fatalf("got %d missing, %q and %v", len(missing), valuesOf(replay.letters), err)
	}
	const stored = "the message cannot be fetched, as the broker no longer has it, and an interrupted replay may have stored its rows; it had failed with: why"
	if missing[0].Reason != stored {
		t.Errorf("its reason is %q", missing[0].Reason)
	}

	b.removed = nil
	fetched, err := b.fetcher().Fetch(t.Context(), missing, 1<<20)
	if err != nil || len(fetched.Ready) != 0 || fetched.Missing[0].Reason != stored {
		t.Errorf("when the message is back, a replay gets %+v, %v", fetched, err)
	}
}
