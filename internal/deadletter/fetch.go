package deadletter

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"chsink/internal/decode"
	"chsink/internal/transcode"
	"chsink/source"
)

// The reason of a letter whose message cannot be had is unfetched, why, perhaps maybeStored, and then
// hadFailed with its first reason. Later replays read these three back, so they are a stored format.
const (
	unfetched   = "the message cannot be fetched, as "
	maybeStored = ", and an interrupted replay may have stored its rows"
	hadFailed   = "; it had failed with: "
)

// Why a message cannot be had.
const (
	whyRemoved     = "the broker no longer has it"
	whyReplaced    = "the broker has another message at its offset"
	whyCutOff      = "its partition now ends before its offset"
	whyDeleted     = "its topic has been deleted"
	whyRecreated   = "its topic has been deleted and created again"
	whyNotRead     = "the mapping no longer reads its topic"
	whyNotRereader = "the mapping's source cannot read a message again"
)

// skipBytes is about the most that is read between two letters. Across a wider gap a new request is cheaper.
const skipBytes = 1 << 20

// errEnough ends the reading of a range early.
var errEnough = errors.New("the rest of the range is not wanted now")

// Fetcher gets the messages of letters that have only their positions. It joins no group, and
// serves one goroutine. It must be made after its letters were read, as it remembers where topics end.
type Fetcher struct {
	source source.Source
	reads  func(topic string) bool
	// ends has the end of each partition, by topic. A topic that is gone has an empty list.
	ends map[string][]source.Place
}

// NewFetcher takes the mapping's source, and a function that says whether the mapping reads a topic.
func NewFetcher(from source.Source, reads func(topic string) bool) *Fetcher {
	return &Fetcher{source: from, reads: reads, ends: map[string][]source.Place{}}
}

// Fetched is what has become of some letters.
type Fetched struct {
	// Ready have their messages. Those that were fetched are copies, so the originals stay small.
	Ready []*decode.Letter
	// Missing are copies of those whose messages cannot be had, with reasons that say why.
	Missing []*decode.Letter
	// Rest have not been looked at, as there was no room for their messages.
	Rest []*decode.Letter

	// room is how many more bytes may be fetched.
	room int
}

// Fetch takes letters in the order of their positions, until it has fetched about so many bytes.
// An error means that the broker may still have the messages.
func (f *Fetcher) Fetch(ctx context.Context, letters []*decode.Letter, bytes int) (*Fetched, error) {
	fetched := &Fetched{Rest: letters, room: bytes}
	for len(fetched.Rest) > 0 && fetched.room > 0 {
		next := fetched.Rest[0]
		switch {
		case !next.PositionOnly:
			fetched.Ready = append(fetched.Ready, fetched.takeNext())
		case isGivenUp(next):
			fetched.Missing = append(fetched.Missing, new(*fetched.takeNext()))
		default:
			if err := f.fetchNext(ctx, fetched); err != nil {
				return nil, fmt.Errorf("fetching the messages of dead letters from %s: %w", next.Partition.Topic, err)
			}
		}
	}
	return fetched, nil
}

// Complete fetches the messages of a replay that an earlier run has left. They have fitted in memory then.
//
// It takes the letters whose messages are gone out of the replay, and returns them. The others keep
// their tokens. Nothing tells whether the earlier run has stored the rows of the missing ones, so they
// are given up: if a message came back, replaying it under new tokens could repeat its rows.
func (f *Fetcher) Complete(ctx context.Context, r *Replay) (missing []*decode.Letter, err error) {
	fetched, err := f.Fetch(ctx, r.letters, math.MaxInt)
	if err != nil {
		return nil, err
	}

	r.letters = fetched.Ready
	for _, letter := range fetched.Missing {
		if !isGivenUp(letter) {
			letter.Reason = strings.Replace(letter.Reason, hadFailed, maybeStored+hadFailed, 1)
		}
	}
	return fetched.Missing, nil
}

// isGivenUp reports whether a letter's message was lost in the middle of its replay.
func isGivenUp(l *decode.Letter) bool {
	_, reason := cutMark(l.Reason)
	return strings.HasPrefix(reason, unfetched) && strings.Contains(reason, maybeStored+hadFailed)
}

// fetchNext deals with the next letter, and with those behind it that the same range of the broker has.
func (f *Fetcher) fetchNext(ctx context.Context, fetched *Fetched) error {
	first := fetched.Rest[0]
	rereader, canReread := f.source.(source.Rereader)
	if !canReread {
		fetched.missNext(whyNotRereader)
		return nil
	}
	end, why, err := f.endOf(ctx, first.Partition)
	switch {
	case err != nil:
		return err
	case why != "":
		fetched.missNext(why)
		return nil
	case first.Offset >= end:
		fetched.missNext(whyCutOff)
		return nil
	}

	r := &letterRange{fetched: fetched}
	for _, l := range fetched.Rest {
		if *l.Partition != *first.Partition || l.Offset >= end || !l.PositionOnly || isGivenUp(l) {
			break
		}
		r.left++
	}
	return r.read(ctx, rereader)
}

// endOf returns the offset at which a partition ends, or else why none of its messages can be had.
// A Rereader would wait for an offset past the end, and fail alike for a topic that is gone and for an outage.
func (f *Fetcher) endOf(ctx context.Context, p *source.Partition) (end int64, why string, err error) {
	if !f.reads(p.Topic) {
		return 0, whyNotRead, nil
	}
	locator, canLocate := f.source.(source.Locator)
	if !canLocate {
		return math.MaxInt64, "", nil
	}

	ends, isKnown := f.ends[p.Topic]
	if !isKnown {
		ends, err = locator.Locate(ctx, p.Topic, source.Start{Latest: true})
		if err != nil && !f.isDeleted(ctx, p.Topic) {
			return 0, "", err
		}
		f.ends[p.Topic] = ends
	}
	if len(ends) == 0 {
		return 0, whyDeleted, nil
	}

	if id := ends[0].Partition.TopicID; id != "" && p.TopicID != "" && id != p.TopicID {
		return 0, whyRecreated, nil
	}
	if _, isSubjectLog := f.source.(source.SubjectLog); isSubjectLog {
		return int64(ends[0].Position), "", nil // the letter may name a filter that the mapping no longer has
	}
	at := slices.IndexFunc(ends, func(place source.Place) bool { return place.Partition.Name == p.Name })
	if at < 0 {
		return 0, "", fmt.Errorf("no broker offers partition %s", p.Name)
	}
	return int64(ends[at].Position), "", nil
}

// isDeleted reports whether the broker lists its topics, and that one is not among them.
func (f *Fetcher) isDeleted(ctx context.Context, topic string) bool {
	lister, canList := f.source.(source.Subscriber)
	if !canList {
		return false
	}
	topics, err := lister.Topics(ctx)
	return err == nil && !slices.Contains(topics, topic)
}

func (f *Fetched) takeNext() *decode.Letter {
	next := f.Rest[0]
	f.Rest = f.Rest[1:]
	return next
}

// missNext says why the next letter's message cannot be had, in place of what an earlier replay has said.
func (f *Fetched) missNext(why string) {
	letter := *f.takeNext()
	_, reason := cutMark(letter.Reason)
	letter.Reason = unfetched + why + hadFailed + firstReason(reason)
	f.Missing = append(f.Missing, &letter)
}

// firstReason is why a letter has failed, without what a replay has said of its message.
func firstReason(reason string) string {
	if strings.HasPrefix(reason, unfetched) {
		_, reason, _ = strings.Cut(reason, hadFailed)
	}
	return reason
}

// fillNext gives the next letter the message that is at its offset. Where a broker has no topic ids,
// or a log has been cut and written again, only the timestamp shows that it is another.
func (f *Fetched) fillNext(m *source.Message) {
	if stored := f.Rest[0].Timestamp; stored > 0 && stored != m.Timestamp {
		f.missNext(whyReplaced)
		return
	}

	letter := *f.takeNext()
	partition := letter.Partition
	letter.Message = transcode.Clone(m)
	letter.Partition = partition
	letter.Reason = firstReason(letter.Reason)
	f.Ready = append(f.Ready, &letter)
	f.room -= (&transcode.Rejected{Message: letter.Message}).Size()
}

// letterRange is one reading of a partition, for the next letters of a Fetched.
type letterRange struct {
	fetched *Fetched
	// left counts its letters that have not been dealt with.
	left int
}

// read deals with at least one letter, unless it fails.
func (r *letterRange) read(ctx context.Context, from source.Rereader) error {
	first, last := r.fetched.Rest[0], r.fetched.Rest[r.left-1]
	_, err := from.Reread(ctx, first.Partition, source.Position(first.Offset), source.Position(last.Offset+1), r.takeChunk)
	if errors.Is(err, errEnough) {
		return nil
	}
	if err == nil {
		r.missBefore(math.MaxInt64)
	}
	return err
}

func (r *letterRange) takeChunk(chunk *source.Chunk) error {
	defer chunk.Release()
	if len(chunk.Messages) == 0 {
		return nil
	}

	for i := range chunk.Messages {
		m := &chunk.Messages[i]
		r.missBefore(m.Offset)
		if r.left > 0 && r.fetched.Rest[0].Offset == m.Offset {
			r.fetched.fillNext(m)
			r.left--
		}
		if r.left == 0 || r.fetched.room <= 0 {
			return errEnough
		}
	}

	gap := r.fetched.Rest[0].Offset - chunk.Messages[len(chunk.Messages)-1].Offset - 1
	messageBytes := max(chunk.Size/len(chunk.Messages), 1)
	if gap > int64(skipBytes/messageBytes) {
		return errEnough
	}
	return nil
}

// missBefore takes the letters that the reading has passed without meeting their messages.
func (r *letterRange) missBefore(offset int64) {
	for r.left > 0 && r.fetched.Rest[0].Offset < offset {
		r.fetched.missNext(whyRemoved)
		r.left--
	}
}
