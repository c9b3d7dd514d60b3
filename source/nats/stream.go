package nats

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

var (
	errNoMessage = errors.New("there is no such message")
	errMadeAnew  = errors.New("the stream has been made anew")
)

// stream asks a stream's leader. A replica could answer sooner, but from the past.
type stream struct {
	server *server
	name   string
}

// streamInfo is what the leader says of a stream.
type streamInfo struct{ *jetstream.StreamInfo }

// id tells the stream from an earlier one of its name.
func (i streamInfo) id() string { return strconv.FormatInt(i.Created.UnixNano(), 10) }

// first is the position before the oldest message, and end the one behind the newest.
func (i streamInfo) first() int64 { return max(int64(i.State.FirstSeq), 1) }

func (i streamInfo) end() int64 { return int64(i.State.LastSeq) + 1 }

// continues reports whether this is the log that had the id. A stream with messages from before
// its own creation has been restored from a backup or is a mirror, and so has kept its sequences.
func (i streamInfo) continues(id string) bool {
	return id == "" || id == i.id() || i.State.Msgs > 0 && i.State.FirstTime.Before(i.Created)
}

// keepsMessages reports whether a message stays after it has been acknowledged.
func (i streamInfo) keepsMessages() bool { return i.Config.Retention == jetstream.LimitsPolicy }

func (s stream) info(ctx context.Context) (streamInfo, error) {
	if !isStreamName(s.name) {
		return streamInfo{}, fmt.Errorf("stream %s: %w", s.name, jetstream.ErrStreamNotFound)
	}
	found, err := ask(ctx, s.server, func(ctx context.Context, conn *connection) (jetstream.Stream, error) {
		return conn.js.Stream(ctx, s.name)
	})
	if err != nil {
		return streamInfo{}, fmt.Errorf("stream %s: %w", s.name, err)
	}
	return streamInfo{found.CachedInfo()}, nil
}

// expect fails if the stream is no longer the one that the info describes.
func (s stream) expect(ctx context.Context, before streamInfo) error {
	now, err := s.info(ctx)
	if err == nil && now.id() != before.id() {
		return errMadeAnew
	}
	return err
}

// explainAbsence adds the remedy to the error of a stream that does not exist. Its name may be a subject's.
func (s stream) explainAbsence(ctx context.Context, err error) error {
	if !errors.Is(err, jetstream.ErrStreamNotFound) {
		return err
	}
	if captor, err := s.server.captorOf(ctx, s.name); err == nil {
		return fmt.Errorf("there is no stream %s, but stream %s has that subject; write topic: %[2]s and subjects: [%[1]q]", s.name, captor)
	}
	return fmt.Errorf("there is no stream %s; a mapping's topic is the name of a stream, as nats stream ls shows it", s.name)
}

// captorOf names the stream that stores a subject.
func (s *server) captorOf(ctx context.Context, subject string) (string, error) {
	if !isFilter(subject) {
		return "", jetstream.ErrStreamNotFound
	}
	return ask(ctx, s, func(ctx context.Context, conn *connection) (string, error) {
		return conn.js.StreamNameBySubject(ctx, subject)
	})
}

// lookup asks for the next message of a filter from a sequence on, or for the last of a subject.
type lookup struct {
	From     int64  `json:"seq,omitempty"`
	NextOf   string `json:"next_by_subj,omitempty"`
	LatestOf string `json:"last_by_subj,omitempty"`
}

// storedMessage is the answer to a lookup.
type storedMessage struct {
	Subject  string    `json:"subject"`
	Sequence int64     `json:"seq"`
	Header   []byte    `json:"hdrs"`
	Data     []byte    `json:"data"`
	Time     time.Time `json:"time"`
}

// get does not use the library's GetMsg, which asks any replica if the stream allows that.
func (s stream) get(ctx context.Context, wanted lookup) (*storedMessage, error) {
	request, _ := json.Marshal(wanted) // plain values cannot fail
	reply, err := ask(ctx, s.server, func(ctx context.Context, conn *connection) (*nats.Msg, error) {
		return conn.core.RequestWithContext(ctx, jetstream.DefaultAPIPrefix+"STREAM.MSG.GET."+s.name, request)
	})
	if err != nil {
		return nil, err
	}

	var answer struct {
		Error   *jetstream.APIError `json:"error"`
		Message *storedMessage      `json:"message"`
	}
	err = json.Unmarshal(reply.Data, &answer)
	switch {
	case err != nil:
		return nil, err
	case answer.Error != nil && answer.Error.ErrorCode == jetstream.JSErrCodeMessageNotFound:
		return nil, errNoMessage
	case answer.Error != nil:
		return nil, answer.Error
	case answer.Message == nil:
		return nil, jetstream.ErrInvalidJetStreamResponse
	}
	return answer.Message, nil
}

// firstBetween finds the sequence of a filter's first message in a range, or else the range's end.
func (s stream) firstBetween(ctx context.Context, filter string, from, to int64) (int64, error) {
	if from >= to {
		return to, nil
	}
	found, err := s.get(ctx, lookup{From: max(from, 1), NextOf: filter})
	switch {
	case errors.Is(err, errNoMessage):
		return to, nil
	case err != nil:
		return 0, fmt.Errorf("stream %s: %w", s.name, err)
	}
	return min(found.Sequence, to), nil
}

// firstStoredFrom finds the position before the first message that was stored at a time or later, or else the end.
func (s stream) firstStoredFrom(ctx context.Context, info streamInfo, at time.Time) (int64, error) {
	low, high := info.first(), info.end()
	for low < high {
		middle := low + (high-low)/2
		found, err := s.get(ctx, lookup{From: middle, NextOf: allSubjects})
		switch {
		case errors.Is(err, errNoMessage) || err == nil && !found.Time.Before(at):
			high = middle
		case err != nil:
			return 0, fmt.Errorf("stream %s: %w", s.name, err)
		default:
			low = found.Sequence + 1
		}
	}
	return low, nil
}
