package writer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"chsink/internal/decode"
	"chsink/internal/table"
	"chsink/source"
	"chsink/writer/internal/sqltext"
)

// A page of dead letters from one server ends at whichever of these comes first.
const (
	pageLetters = 10_000
	pageBytes   = 16 << 20
)

// letterPosition is the columns that order a mapping's dead letters, as comparePositions does.
const letterPosition = "topic, topic_id, partition, offset, ordinal"

// errPageFull stops a query whose page has all that it may hold.
var errPageFull = errors.New("the page is full")

func comparePositions(a, b *decode.Letter) int {
	return cmp.Or(
		strings.Compare(a.Partition.Topic, b.Partition.Topic),
		strings.Compare(a.Partition.TopicID, b.Partition.TopicID),
		strings.Compare(a.Partition.Name, b.Partition.Name),
		cmp.Compare(a.Offset, b.Offset),
		cmp.Compare(a.Ordinal, b.Ordinal),
	)
}

// ReadDeadLetters visits a mapping's dead letters, in the order of their positions. Any server of
// the first shard may have one; of several versions the latest counts.
func (w *Writer) ReadDeadLetters(ctx context.Context, name table.Name, mapping string, visit func(*decode.Letter) error) error {
	shards, err := w.Shards(ctx)
	if err != nil {
		return err
	}
	servers := shards[0].servers
	if err := errors.Join(onEach(servers, func(_ int, s *server) error { return checkShowsAllLetters(ctx, s, name) })...); err != nil {
		return err
	}

	var after *decode.Letter
	for {
		pages := make([]letterPage, len(servers))
		outcomes := onEach(servers, func(i int, s *server) (err error) {
			pages[i], err = readLetterPage(ctx, s, name, mapping, after)
			return err
		})
		if err := errors.Join(outcomes...); err != nil {
			return err
		}

		page := mergePages(pages)
		for _, letter := range page.letters {
			if err := visit(letter); err != nil {
				return err
			}
		}

		if !page.more {
			return nil
		}
		after = page.last()
	}
}

// checkShowsAllLetters fails if an address leads to several servers that may each have their own letters.
func checkShowsAllLetters(ctx context.Context, s *server, name table.Name) error {
	balanced, err := s.sampler.isBalanced(ctx)
	if err != nil || !balanced {
		return err
	}

	engines, err := s.sampler.answers(ctx, fmt.Sprintf("SELECT any(engine) FROM system.tables WHERE database = %s AND name = %s",
		table.Literal(name.Database), table.Literal(name.Table)))
	if err != nil {
		return err
	}

	d := &sqltext.Definition{Engine: engines[0]}
	if len(engines) == 1 && (d.Engine == "" || d.IsShared()) {
		return nil
	}
	if len(engines) == 1 && d.IsReplicated() {
		paths, err := s.sampler.keeperPaths(ctx, name)
		if err != nil || len(paths) == 1 {
			return err
		}
	}
	return s.failure(Schema, fmt.Sprintf(
		"this address answers as several servers, and they are not replicas of one %s; list those servers in addresses to read their dead letters", name))
}

// letterPage is a run of dead letters, in the order of their positions.
type letterPage struct {
	letters []*decode.Letter
	// more says that the page was cut off. It then has at least one letter.
	more bool
}

func (p letterPage) last() *decode.Letter { return p.letters[len(p.letters)-1] }

// mergePages joins the pages of several servers, and keeps the latest letter at each position.
// The result ends where the first of them was cut off: past that, its server may have more to say.
func mergePages(pages []letterPage) letterPage {
	var letters []*decode.Letter
	var end *decode.Letter
	for _, page := range pages {
		letters = append(letters, page.letters...)
		if page.more && (end == nil || comparePositions(page.last(), end) < 0) {
			end = page.last()
		}
	}

	slices.SortFunc(letters, func(a, b *decode.Letter) int { return cmp.Or(comparePositions(a, b), b.Time.Compare(a.Time)) })
	letters = slices.CompactFunc(letters, func(a, b *decode.Letter) bool { return comparePositions(a, b) == 0 })
	if end != nil {
		letters = slices.DeleteFunc(letters, func(l *decode.Letter) bool { return comparePositions(l, end) > 0 })
	}
	return letterPage{letters: letters, more: end != nil}
}

// readLetterPage reads a server's letters after a given one, or from the start if that is nil. A
// server without the table has none.
func readLetterPage(ctx context.Context, s *server, name table.Name, mapping string, after *decode.Letter) (letterPage, error) {
	where := "mapping = " + table.Literal(mapping)
	if after != nil {
		p := after.Partition
		where += fmt.Sprintf(" AND (%s) > (%s, %s, %s, %d, %d)", letterPosition,
			table.Literal(p.Topic), table.Literal(p.TopicID), table.Literal(p.Name), after.Offset, after.Ordinal)
	}
	sql := selectLetters(name, where, fmt.Sprintf("ORDER BY mapping, %s LIMIT %d", letterPosition, pageLetters))

	var letters []*decode.Letter
	size := 0
	err := s.sql.query(ctx, sql, func(row driver.Rows) error {
		letter, err := scanLetter(row, mapping)
		if err != nil {
			return err
		}

		letters = append(letters, letter)
		size += letterSize(letter)
		if size >= pageBytes || len(letters) == pageLetters {
			return errPageFull
		}
		return nil
	})

	switch {
	case errors.Is(err, errPageFull):
		return letterPage{letters: letters, more: true}, nil
	case IsMissing(err):
		return letterPage{}, nil
	}
	return letterPage{letters: letters}, err
}

// selectLetters is the query for the latest version of some letters.
func selectLetters(name table.Name, where, order string) string {
	return fmt.Sprintf(`SELECT %s, time, timestamp, key, value, headers.name, headers.value, source, table, column, reason, state = 'replayed'
		FROM %s FINAL WHERE %s %s SETTINGS max_block_size = 256`, letterPosition, name.SQL(), where, order)
}

// scanLetter reads a row of that.
func scanLetter(row driver.Rows, mapping string) (*decode.Letter, error) {
	l := &decode.Letter{Mapping: mapping, Message: source.Message{Partition: &source.Partition{}}}
	var (
		timestamp                 time.Time
		key, value                string
		headerNames, headerValues []string
		replayed                  uint8
	)
	err := row.Scan(&l.Partition.Topic, &l.Partition.TopicID, &l.Partition.Name, &l.Offset, &l.Ordinal, &l.Time,
		&timestamp, &key, &value, &headerNames, &headerValues, &l.Source, &l.Table, &l.Column, &l.Reason, &replayed)
	if err != nil {
		return nil, err
	}

	l.Value = []byte(value)
	l.Replayed = replayed != 0
	for i, name := range headerNames {
		l.Headers = append(l.Headers, source.Header{Name: []byte(name), Value: []byte(headerValues[i])})
	}

	// The table has zero values where the message had no timestamp or no key.
	l.Timestamp = cmp.Or(timestamp.UnixMilli(), -1)
	if key != "" {
		l.Key = []byte(key)
	}
	return l, nil
}

// letterSize is the bytes of a letter that count towards pageBytes.
func letterSize(l *decode.Letter) int {
	size := len(l.Key) + len(l.Value)
	for _, header := range l.Headers {
		size += len(header.Value)
	}
	return size
}
