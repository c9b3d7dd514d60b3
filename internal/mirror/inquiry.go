package mirror

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"chsink/internal/deadletter"
	"chsink/internal/decode"
	"chsink/internal/history"
	"chsink/internal/store"
	"chsink/internal/transcode"
	"chsink/source"
)

const (
	// aheadBytes bounds what is read of the other partitions in search of the deletes of changed keys.
	aheadBytes = 256 << 20
	// aheadMillis is how much later than its insert such a delete may have been sent.
	aheadMillis = 10_000
	// entryBytes is about the memory of an entry beside its message or its values.
	entryBytes = 400
)

// errFarEnough ends the reading of a partition.
var errFarEnough = errors.New("far enough")

// inquiry gathers a past once.
//
// The order matters, as other senders go on meanwhile. An event leaves the unconfirmed log for the
// dead letters or the tables, a letter leaves for the tables, and a key's parcel is saved before its row is deleted.
// So each is read before the place to which its contents go.
type inquiry struct {
	*past
	stream    *Stream
	histories store.Histories
	request   *Request
	decoder   *transcode.Decoder

	// bytes is the memory of what has been gathered.
	bytes int
	// unreadable and parcelsUnreadable say why the tables or the parcels are not known, if they are not.
	unreadable, parcelsUnreadable error
}

func (q *inquiry) gather(ctx context.Context, aheadUntil int64) error {
	err := q.request.Read(ctx, func(m *source.Message) error { return q.addMessage(ctx, m, !q.stream.Replays) })
	if err == nil && aheadUntil != 0 {
		err = q.readAhead(ctx, aheadUntil)
	}
	if err != nil {
		return err
	}

	q.unreadable = q.readLetters(ctx)
	if q.unreadable == nil {
		q.unreadable = q.readTables(ctx)
	}
	if q.unreadable != nil && !errors.Is(q.unreadable, history.ErrUnreadable) {
		return q.unreadable
	}
	if q.unreadable != nil {
		q.keepOnlyLog()
	}

	q.parcelsUnreadable = q.readParcels(ctx)
	if q.parcelsUnreadable != nil && !errors.Is(q.parcelsUnreadable, history.ErrUnreadable) {
		return q.parcelsUnreadable
	}
	q.sort()
	return nil
}

// keepOnlyLog drops what may have gaps, as a part of the past is not known.
func (q *inquiry) keepOnlyLog() {
	for _, t := range q.timelines {
		for _, e := range t.entries {
			if !e.isInLog && e.event != nil {
				e.event.IsUnreadable = true
			}
		}
		t.entries = slices.DeleteFunc(t.entries, func(e *entry) bool { return e.event == nil })
	}
}

func (q *inquiry) spend(bytes int) error {
	q.bytes += bytes + entryBytes
	if q.bytes > q.request.MostBytes {
		return ErrTooLarge
	}
	return nil
}

func (q *inquiry) addMessage(ctx context.Context, m *source.Message, isInLog bool) error {
	event, err := q.decoder.ReadEvent(ctx, m, q.isWanted)
	if event == nil || !q.addEvent(event, isInLog) {
		return err
	}
	return q.spend(len(m.Key) + len(m.Value))
}

// readAhead reads what has not been confirmed of the topic's partitions that this instance holds, up to about that time.
func (q *inquiry) readAhead(ctx context.Context, until int64) error {
	rereader, canReread := q.stream.Source.(source.Rereader)
	if !canReread || q.stream.Replays {
		return nil
	}

	topics, read := q.topics(), 0
	each := func(chunk *source.Chunk) error {
		defer chunk.Release()
		for i := range chunk.Messages {
			m := &chunk.Messages[i]
			read += len(m.Value)
			if m.Timestamp > until+aheadMillis || read > aheadBytes {
				return errFarEnough
			}
			if err := q.addMessage(ctx, m, true); err != nil {
				return err
			}
		}
		return nil
	}

	for _, lag := range q.stream.Source.Lags() {
		partition := lag.Assignment.Partition
		if !slices.Contains(topics, partition.Topic) || lag.Confirmed < 0 || lag.Messages <= 0 {
			continue
		}
		_, err := rereader.Reread(ctx, partition, lag.Confirmed, lag.Confirmed+source.Position(lag.Messages), each)
		if err != nil && !errors.Is(err, errFarEnough) {
			return err
		}
	}
	return nil
}

func (q *inquiry) topics() (topics []string) {
	for _, question := range q.request.Questions {
		if topic := question.Message.Partition.Topic; !slices.Contains(topics, topic) {
			topics = append(topics, topic)
		}
	}
	return topics
}

// readLetters adds the keys' dead letters, which may have changed values that the tables do not show.
func (q *inquiry) readLetters(ctx context.Context) error {
	if topic := q.stream.DeadLetters.Topic(); topic != "" {
		return fmt.Errorf("%w, as a dead letter in the topic %s may have changed it; remove dead_letters.topic", history.ErrUnreadable, topic)
	}

	byOffset := !q.stream.Transcoder.Options().Debezium.VersionsFromSource()
	unseen := q.newUnseenLetters(byOffset)
	for _, topic := range q.topics() {
		search := q.stream.DeadLetters.Search(topic)
		hashes, topicIDs := map[uint64]bool{}, map[string]bool{}
		hashes[history.HashOf(nil)] = true // which finds the letters that have only their positions
		for _, event := range q.events {
			if m := &event.Message; m.Partition.Topic == topic {
				hashes[history.HashOf(m.Key)], topicIDs[m.Partition.TopicID] = true, true
				search.LastOffset = max(search.LastOffset, m.Offset)
			}
		}
		search.KeyHashes = slices.Collect(maps.Keys(hashes))
		if !byOffset {
			search.LastOffset = math.MaxInt64
		}

		err := q.histories.FindDeadLetters(ctx, search, func(l *decode.Letter) error {
			if byOffset && !topicIDs[l.Partition.TopicID] {
				return nil
			}
			deadletter.ReadMarker(l)
			if l.PositionOnly {
				return unseen.add(&l.Message)
			}
			if len(l.Value) == 0 {
				l.Value = nil
			}
			return q.addMessage(ctx, &l.Message, false)
		})
		if err != nil {
			return err
		}
	}
	return unseen.requireInBatch(ctx, q.request)
}

func (q *inquiry) readTables(ctx context.Context) error {
	if !q.decoder.ShowsHistory() {
		return fmt.Errorf("%w, as only a ReplacingMergeTree shows when a filter or a route has moved a row", history.ErrUnreadable)
	}

	sought := []string{}
	for _, question := range q.request.Questions {
		if question.Fields == nil {
			sought = nil
			break
		}
		sought = append(sought, slices.DeleteFunc(slices.Clone(question.Fields), func(f string) bool { return slices.Contains(sought, f) })...)
	}

	for at, plan := range q.request.Plans.Tables {
		if plan.Table.Missing {
			continue
		}
		if err := q.readTable(ctx, at, q.decoder.ColumnsOf(at, sought)); err != nil {
			return err
		}
	}
	return nil
}

func (q *inquiry) readTable(ctx context.Context, at int, columns []int) error {
	plan, options := q.request.Plans.Tables[at], q.stream.Transcoder.Options().Debezium
	if engine := plan.Table.Keys.Engine; !strings.HasSuffix(engine, "MergeTree") {
		return fmt.Errorf("%w from the %s table %s; write to a MergeTree itself", history.ErrUnreadable, engine, plan.Table.Name)
	}

	if !q.decoder.OwnsVersions(at) {
		return fmt.Errorf("%w, as an entry of columns fills %s or %s", history.ErrUnreadable, options.VersionColumn, options.DeletedColumn)
	}

	// Keys with the same fields share a query.
	queries, keys := map[string]*history.Query{}, map[string][]string{}
	for key, t := range q.timelines {
		asked, lookup := keyOf(t, at)
		if lookup == nil {
			continue
		}
		if lookup.Columns == nil {
			return fmt.Errorf("%w, as %s has no column that holds each field of the key", history.ErrUnreadable, plan.Table.Name)
		}

		shape := fmt.Sprint(lookup.Columns)
		if queries[shape] == nil {
			queries[shape] = &history.Query{
				Plan: plan, VersionColumn: options.VersionColumn, DeletedColumn: options.DeletedColumn, KeyColumns: lookup.Columns, Columns: columns,
			}
		}
		queries[shape].Keys, keys[shape] = append(queries[shape].Keys, asked), append(keys[shape], key)
	}

	for shape, query := range queries {
		err := q.histories.ReadHistory(ctx, query, func(row history.Row) error {
			values := storedValues(query, row)
			q.addRow(keys[shape][row.Key], row.Version, row.IsDeleted, values)
			return q.spend((&transcode.Earlier{Stored: values}).Size())
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// keyOf asks one table for the rows around a timeline's events. The lookup is nil if it has none.
func keyOf(t *timeline, table int) (key history.Key, lookup *transcode.Lookup) {
	key.First = math.MaxUint64
	for _, e := range t.entries {
		if e.event == nil {
			continue
		}
		lookup = &e.event.Lookups[table]
		// The row before the first event is wanted even if that event has a row already.
		key.Values, key.First, key.Last = lookup.Values, min(key.First, max(e.version, 1)-1), max(key.Last, e.version)
	}
	return key, lookup
}

func storedValues(query *history.Query, row history.Row) (values []transcode.StoredValue) {
	if row.IsDeleted {
		return nil
	}
	for n, i := range query.Columns {
		c := &query.Plan.Columns[i]
		value := transcode.StoredValue{Table: query.Plan.Table.Name.String(), Column: c.Name, Origin: c.Origin(), IsText: query.Plan.IsText(i)}
		if text := row.Values[n]; text != nil {
			value.Value = append([]byte{}, *text...)
		}
		values = append(values, value)
	}
	return values
}

// parcelKeys lists the old keys of the moves that the events tell of, or may.
func (q *inquiry) parcelKeys() (keys []string) {
	for _, event := range q.events {
		if m := moveInto(event); m != nil && len(event.Lacks) > 0 {
			keys = append(keys, m.OldKey)
		}
		if event.IsDelete && event.OtherKey != "" || len(event.Lacks) > 0 && len(q.request.Plans.Tables) > 1 {
			keys = append(keys, event.Key)
		}
	}
	return keys
}

func (q *inquiry) readParcels(ctx context.Context) error {
	if q.stream.DeadLetters.PositionsOnly() {
		return errNoParcels // which also keeps any from being saved
	}
	if len(q.parcelKeys()) == 0 {
		return nil
	}

	// A parcel may await the move of a key that no event names.
	hashes := map[uint64]bool{}
	for _, key := range slices.AppendSeq(q.parcelKeys(), maps.Keys(q.request.oldKeys)) {
		hashes[history.HashOf([]byte(key))] = true
	}
	for _, topic := range q.topics() {
		search := q.stream.DeadLetters.Moves().Search(topic)
		search.KeyHashes, search.LastOffset = slices.Collect(maps.Keys(hashes)), math.MaxInt64
		err := q.histories.FindDeadLetters(ctx, search, func(l *decode.Letter) error {
			saved, err := parseParcel(l.Value)
			if err != nil {
				return fmt.Errorf("%w: %w", history.ErrUnreadable, err)
			}
			q.parcels[saved.Move.OldKey] = append(q.parcels[saved.Move.OldKey], saved)
			return q.spend(len(l.Value))
		})
		if err != nil {
			return err
		}
	}
	return nil
}
