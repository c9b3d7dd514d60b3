// Package mirror does what a change stream needs beside its rows, for a table to equal its source.
package mirror

import (
	"context"
	"errors"
	"log/slog"

	"chsink/internal/deadletter"
	"chsink/internal/decode"
	"chsink/internal/store"
	"chsink/internal/table"
	"chsink/internal/transcode"
	"chsink/source"
	"chsink/writer"
)

// Stream is the way of one worker's messages into its tables.
type Stream struct {
	// Transcoder has the tables.
	Transcoder  *transcode.Transcoder
	Source      source.Source
	Store       store.Cluster
	DeadLetters *deadletter.Table
	// TableFor names the mapping's own table for a topic.
	TableFor func(topic string) table.Name
	// OtherWriter names what else fills one of a topic's tables, like "topic orders". It returns "" if nothing does.
	OtherWriter func(ctx context.Context, topic string) (string, error)
	// Filters are the mapping's, if its source is a source.SubjectLog. Without any, it reads all subjects.
	Filters []string
	// Replays says that the messages are dead letters, whose topic may have been created again since.
	Replays bool
	Log     *slog.Logger
}

func (s *Stream) mirrors() (store.Mirrors, error) {
	mirrors, ok := s.Store.(store.Mirrors)
	if !ok {
		return nil, errors.New("these servers cannot keep the table of a change stream")
	}
	return mirrors, nil
}

// hasLetterTable is false if the dead-letter table has never been needed. Reading it then needs no grant.
func (s *Stream) hasLetterTable(ctx context.Context) (bool, error) {
	_, err := s.Store.Describe(ctx, s.DeadLetters.Plan().Table.Name)
	if writer.IsMissing(err) {
		return false, nil
	}
	return err == nil, err
}

// eachUnreplayed visits the mapping's dead letters that a replay would send.
func (s *Stream) eachUnreplayed(ctx context.Context, visit func(*decode.Letter) error) error {
	if exists, err := s.hasLetterTable(ctx); !exists {
		return err
	}
	return s.DeadLetters.Read(ctx, func(l *decode.Letter) error {
		if l.Replayed {
			return nil
		}
		return visit(l)
	})
}
