package audit

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sort"
	"strconv"
	"time"

	"chsink/internal/census"
	"chsink/internal/table"
	"chsink/source"
)

const (
	// mostPublished bounds the dead letters of the range that are read from a topic.
	mostPublished = 1 << 20
	// lookAhead is how many offsets one query for dead letters covers at most.
	lookAhead = 1 << 22
	// clockMargin is allowed between the clocks of this machine, the servers and the producers.
	clockMargin = 5 * time.Minute
)

// letters finds the mapping's dead letters. It never changes once it is open.
type letters struct {
	servers census.Servers
	table   table.Name
	mapping string
	// lifetime is that of a letter in the table.
	lifetime time.Duration

	// readsSubjects says that an offset alone names a message, whichever partition its letter names.
	readsSubjects bool

	// published has those in the dead-letter topic, in order and by their keys.
	published map[source.Partition][]census.Letter
	// publishedSince is the time, in milliseconds, before which that topic may have lost letters.
	publishedSince int64
}

func (a *audit) openLetters(ctx context.Context, partitions map[string][]*partition) (*letters, error) {
	l := &letters{servers: a.servers, table: a.DeadLetters.Plan().Table.Name, mapping: a.Config.Name, publishedSince: math.MinInt64}
	l.readsSubjects = a.readsSubjects()

	var err error
	if l.lifetime, err = a.servers.LetterLifetime(ctx, l.table); err != nil {
		return nil, err
	}
	if topic := a.DeadLetters.Topic(); topic != "" {
		if err := l.readTopic(ctx, a, topic, partitions); err != nil {
			return nil, fmt.Errorf("reading the dead letters in topic %s: %w", topic, err)
		}
	}
	return l, nil
}

// keyOf tells apart the partitions whose letters are not each other's. It has no topic id, as a published letter has none.
func (l *letters) keyOf(topic, partition string) source.Partition {
	if l.readsSubjects {
		return source.Partition{Topic: topic}
	}
	return source.Partition{Topic: topic, Name: partition}
}

// mayBeGone reports whether a message of that timestamp can have had a letter that is no longer kept.
// A letter is never older than its message.
func (l *letters) mayBeGone(timestamp int64) bool {
	if timestamp < l.publishedSince {
		return true
	}
	return l.lifetime != census.Forever && time.Since(time.UnixMilli(timestamp)) > l.lifetime-clockMargin
}

// readTopic reads all of the dead-letter topic, as its letters are in no order of their positions.
func (l *letters) readTopic(ctx context.Context, a *audit, topic string, partitions map[string][]*partition) error {
	starts, err := a.Source.Locate(ctx, topic, source.Start{})
	if err != nil {
		return err
	}
	ends, err := a.positions(ctx, topic, source.Start{Latest: true})
	if err != nil {
		return err
	}

	found := &publishedLetters{owner: l, audited: map[source.Partition]census.Range{}, letters: map[source.Partition][]census.Letter{}}
	for _, ofTopic := range partitions {
		for _, p := range ofTopic {
			offsets := p.Range
			if l.readsSubjects {
				offsets = hullOf(ofTopic)
			}
			found.audited[l.keyOf(p.Partition.Topic, p.Partition.Name)] = offsets
		}
	}

	for _, start := range starts {
		oldest := time.Now().UnixMilli()
		deletions, err := a.Source.Reread(ctx, start.Partition, start.Position, source.Position(ends[*start.Partition]), func(chunk *source.Chunk) error {
			defer chunk.Release()
			if len(chunk.Messages) > 0 {
				oldest = min(oldest, chunk.Messages[0].Timestamp)
			}
			return found.add(chunk.Messages)
		})
		if err != nil {
			return err
		}
		if a.hasDeletions(start.Position) || deletions > 0 {
			l.publishedSince = max(l.publishedSince, oldest+clockMargin.Milliseconds())
		}
	}

	l.published = found.letters
	for _, ofPartition := range l.published {
		slices.SortFunc(ofPartition, func(a, b census.Letter) int { return cmp.Compare(a.Offset, b.Offset) })
	}
	return nil
}

// publishedLetters collects those of a topic's dead letters that are in the audited range.
type publishedLetters struct {
	owner   *letters
	audited map[source.Partition]census.Range
	letters map[source.Partition][]census.Letter
	count   int
}

func (f *publishedLetters) add(messages []source.Message) error {
	for i := range messages {
		m := &messages[i]
		key := f.owner.keyOf(header(m, "sink_topic"), header(m, "sink_partition"))
		audited := f.audited[key]
		offset, err := strconv.ParseInt(header(m, "sink_offset"), 10, 64)
		if err == nil && audited.Start <= offset && offset < audited.End && header(m, "sink_mapping") == f.owner.mapping {
			f.letters[key] = append(f.letters[key], census.Letter{Offset: offset})
			f.count++
		}
	}

	if f.count > mostPublished {
		return fmt.Errorf("the range has more than %d, which is the limit; audit a shorter one", mostPublished)
	}
	return nil
}

func header(m *source.Message, name string) string {
	for _, h := range m.Headers {
		if string(h.Name) == name {
			return string(h.Value)
		}
	}
	return ""
}

// letterCursor goes through the dead letters of one partition, as its pages come.
type letterCursor struct {
	letters *letters
	// whole is the partition's range. Without a name, it stands for the letters of all filters.
	whole census.Range
	// stored has the table's letters up to end that have not been passed, and published those of the topic.
	stored, published []census.Letter
	end               int64
}

func (l *letters) cursor(p *partition) *letterCursor {
	key := l.keyOf(p.Partition.Topic, p.Partition.Name)
	published := l.published[key]
	first := sort.Search(len(published), func(n int) bool { return published[n].Offset >= p.Start })

	key.TopicID = p.Partition.TopicID
	return &letterCursor{letters: l, whole: census.Range{Partition: &key, Start: p.Start, End: p.End}, published: published[first:], end: p.Start}
}

// mark notes in the partition's next page which of its offsets have a letter.
func (c *letterCursor) mark(ctx context.Context, p *page) error {
	c.published = markLetters(p, c.published)
	c.stored = markLetters(p, c.stored)

	for c.end < p.end {
		next := census.Range{Partition: c.whole.Partition, Start: c.end, End: min(c.end+lookAhead, c.whole.End)}
		stored, end, err := c.letters.servers.Letters(ctx, c.letters.table, c.letters.mapping, next)
		if err != nil {
			return err
		}
		c.stored, c.end = markLetters(p, stored), end
	}
	return nil
}

// markLetters returns the letters that are behind the page.
func markLetters(p *page, letters []census.Letter) []census.Letter {
	for ; len(letters) > 0 && letters[0].Offset < p.end; letters = letters[1:] {
		if letters[0].IsReplayed {
			p.hasReplays = true
		} else {
			p.lettered.add(uint32(letters[0].Offset - p.start))
		}
	}
	return letters
}
