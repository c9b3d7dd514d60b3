package mirror

import (
	"context"
	"fmt"

	"chsink/internal/history"
	"chsink/internal/transcode"
	"chsink/source"
)

// A dead letter that has only its position does not say which row it has changed. While there is one,
// the tables may have an outdated value for any key, so none is carried over from them.

// mostUnseen bounds the letters that an inquiry notes. It is more than one replay takes.
const mostUnseen = 20_000

var (
	errUnseenLetter = fmt.Errorf("%w, as an earlier dead letter, which has only its position, may have changed it; replay or delete that first", history.ErrUnreadable)
	errNoParcels    = fmt.Errorf("%w, as the values of an old key are not saved under dead_letters.keep: position", history.ErrUnreadable)
)

// unseenLetters gathers the dead letters without messages that may come before a batch's events.
type unseenLetters struct {
	ids map[transcode.MessageID]bool
	// lastOffsets has the last of the events in each partition. It is nil if a letter of any partition may come before them.
	lastOffsets map[source.Partition]int64
}

func (q *inquiry) newUnseenLetters(byOffset bool) *unseenLetters {
	unseen := &unseenLetters{ids: map[transcode.MessageID]bool{}}
	if !byOffset || len(q.request.oldKeys) > 0 {
		return unseen
	}

	unseen.lastOffsets = map[source.Partition]int64{}
	for _, event := range q.events {
		partition := *event.Message.Partition
		unseen.lastOffsets[partition] = max(unseen.lastOffsets[partition], event.Message.Offset)
	}
	return unseen
}

func (u *unseenLetters) add(m *source.Message) error {
	if u.lastOffsets == nil || m.Offset < u.lastOffsets[*m.Partition] {
		u.ids[transcode.IDOf(m)] = true
	}
	if len(u.ids) > mostUnseen {
		return errUnseenLetter
	}
	return nil
}

// requireInBatch fails unless the batch itself has the messages of all the letters, as a replay may.
func (u *unseenLetters) requireInBatch(ctx context.Context, request *Request) error {
	if len(u.ids) == 0 {
		return nil
	}

	err := request.Read(ctx, func(m *source.Message) error {
		if m.Damage == nil {
			delete(u.ids, transcode.IDOf(m))
		}
		return nil
	})
	if err == nil && len(u.ids) > 0 {
		return errUnseenLetter
	}
	return err
}
