package mirror

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"chsink/internal/cluster"
	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/history"
	"chsink/internal/store"
	"chsink/internal/table"
	"chsink/internal/transcode"
	"chsink/source"
)

// This file has models of a source database with its topic, and of ClickHouse.

const (
	modelPartitions = 3
	unchanged       = "__debezium_unavailable_value"
)

// article is a row. n is the position of its last change, or that plus 40,000, which an Int16 refuses.
type article struct {
	n          int
	body, tags string
}

// upstream is a PostgreSQL table under the default replica identity, and its topic.
type upstream struct {
	source.Source
	random *rand.Rand
	rows   map[int]article
	// told has the row after each change, by its key and its n.
	told map[[2]int]article
	lsn  int

	log [modelPartitions][]source.Message
	// confirmed counts each partition's messages, and held says which of them the instance has.
	confirmed [modelPartitions]int
	held      [modelPartitions]bool
}

func (u *upstream) emit(op string, id int, row string, headers ...source.Header) {
	before, after := "null", row
	if op == "d" {
		before, after = row, "null"
	}
	at := id % modelPartitions
	u.log[at] = append(u.log[at], source.Message{
		Partition: &source.Partition{Topic: "a", Name: strconv.Itoa(at)}, Offset: int64(len(u.log[at])), Timestamp: 1, Headers: headers,
		Key:   fmt.Appendf(nil, `{"id":%d}`, id),
		Value: fmt.Appendf(nil, `{"before":%s,"after":%s,"source":{"connector":"postgresql","lsn":%d,"ts_ms":%[3]d},"op":%q}`, before, after, u.lsn, op),
	})
}

// write sets a row, in which each large value stays as it is unless it is new or happens to change.
func (u *upstream) write(op string, id int, row article, headers ...source.Header) {
	row.n = u.lsn
	if u.random.IntN(15) == 0 {
		row.n += 40_000
	}

	sent := article{body: unchanged, tags: unchanged}
	if row.body == "" || u.random.IntN(4) == 0 {
		row.body = fmt.Sprint("body", u.lsn)
		sent.body = row.body
	}
	if row.tags == "" || u.random.IntN(6) == 0 {
		row.tags = fmt.Sprint("tags", u.lsn)
		sent.tags = row.tags
	}

	u.rows[id], u.told[[2]int{id, row.n}] = row, row
	u.emit(op, id, fmt.Sprintf(`{"id":%d,"n":%d,"body":%q,"tags":%q}`, id, row.n, sent.body, sent.tags), headers...)
}

// change makes one random change among a few keys.
func (u *upstream) change() {
	u.lsn++
	id, other := u.random.IntN(8), u.random.IntN(8)
	row, exists := u.rows[id]
	_, isTaken := u.rows[other]
	onlyKey := fmt.Sprintf(`{"id":%d,"n":0,"body":null,"tags":null}`, id)
	header := func(name string, id int) source.Header {
		return source.Header{Name: []byte("__debezium." + name), Value: fmt.Appendf(nil, `{"id":%d}`, id)}
	}

	switch chance := u.random.IntN(10); {
	case !exists:
		u.write("c", id, article{})
	case chance == 0:
		delete(u.rows, id)
		u.emit("d", id, onlyKey)
	case chance <= 4 && !isTaken:
		delete(u.rows, id)
		u.emit("d", id, onlyKey, header("newkey", other))
		u.write("c", other, row, header("oldkey", id))
	default:
		u.write("u", id, row)
	}
}

// resend sends the last messages again, as a connector does after a crash.
func (u *upstream) resend() {
	since := fmt.Appendf(nil, `"lsn":%d,`, u.lsn-u.random.IntN(12))
	for at, log := range u.log {
		first := slices.IndexFunc(log, func(m source.Message) bool { return bytes.Contains(m.Value, since) })
		if first < 0 {
			continue
		}
		sent := map[string]bool{}
		for _, m := range log[:first] {
			sent[string(m.Value)] = true
		}
		for _, m := range log[first:] {
			if !sent[string(m.Value)] {
				sent[string(m.Value)], m.Offset = true, int64(len(u.log[at]))
				u.log[at] = append(u.log[at], m)
			}
		}
	}
}

func (u *upstream) Lags() (lags []source.Lag) {
	for at, messages := range u.log {
		if u.held[at] {
			assignment := &source.Assignment{Partition: &source.Partition{Topic: "a", Name: strconv.Itoa(at)}}
			lags = append(lags, source.Lag{Assignment: assignment, Confirmed: source.Position(u.confirmed[at]), Messages: int64(len(messages) - u.confirmed[at])})
		}
	}
	return lags
}

func (u *upstream) Reread(_ context.Context, p *source.Partition, start, end source.Position, each func(*source.Chunk) error) (int64, error) {
	at, _ := strconv.Atoi(p.Name)
	return 0, each(&source.Chunk{Messages: u.log[at][start:end], Release: func() {}})
}

// storedRow is a row of one of the model's tables.
type storedRow struct {
	article
	table     table.Name
	id        int
	version   uint64
	isDeleted bool
}

// copies is ReplacingMergeTree tables that are ordered by id, with the dead letters and the parcels.
type copies struct {
	store.Cluster
	// rows are in the order of their inserts.
	rows    []storedRow
	letters map[transcode.MessageID]source.Message
	parcels []source.Message
}

func unquoted(literal string) string {
	return strings.NewReplacer(`\\`, `\`, `\'`, `'`).Replace(literal[1 : len(literal)-1])
}

func rowsOf(content *transcode.Content) (rows []storedRow) {
	for at, plan := range content.Plans.Tables {
		for _, values := range plan.Literals(content.Blocks(at)[0]) {
			row := storedRow{table: plan.Table.Name, isDeleted: values["_deleted"] == "1"}
			row.id, _ = strconv.Atoi(values["id"])
			row.n, _ = strconv.Atoi(values["n"])
			row.version, _ = strconv.ParseUint(values["_version"], 10, 64)
			row.body, row.tags = unquoted(values["body"]), unquoted(values["tags"])
			rows = append(rows, row)
		}
	}
	return rows
}

// merge drops some of the rows that another has replaced, or with nil all of them.
func (c *copies) merge(random *rand.Rand) {
	var kept []storedRow
	for i, row := range c.rows {
		replaces := func(other storedRow, isLater bool) bool {
			return other.table == row.table && other.id == row.id && (other.version > row.version || isLater && other.version == row.version)
		}
		isReplaced := slices.ContainsFunc(c.rows[:i], func(other storedRow) bool { return replaces(other, false) }) ||
			slices.ContainsFunc(c.rows[i+1:], func(other storedRow) bool { return replaces(other, true) })
		if !isReplaced || random != nil && random.IntN(2) == 0 {
			kept = append(kept, row)
		}
	}
	c.rows = kept
}

func (c *copies) ReadHistory(_ context.Context, q *history.Query, visit func(history.Row) error) error {
	rows := slices.Clone(c.rows)
	slices.SortStableFunc(rows, func(a, b storedRow) int {
		return cmp.Or(cmp.Compare(b.version, a.version), strings.Compare(fmt.Sprint(a.isDeleted), fmt.Sprint(b.isDeleted)))
	})

	for number, key := range q.Keys {
		groups := map[uint64]bool{}
		for _, row := range rows {
			group := min(max(row.version, key.First), key.Last+1)
			if row.table != q.Plan.Table.Name || row.id != int(binary.LittleEndian.Uint32(key.Values[0])) || groups[group] {
				continue
			}
			groups[group] = true

			answer := history.Row{Key: uint32(number), Version: row.version, IsDeleted: row.isDeleted}
			values := map[string]string{"id": strconv.Itoa(row.id), "n": strconv.Itoa(row.n), "body": row.body, "tags": row.tags}
			for _, i := range q.Columns {
				answer.Values = append(answer.Values, new(values[q.Plan.Columns[i].Name]))
			}
			if err := visit(answer); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *copies) openLetters() (letters []source.Message) {
	for _, m := range c.letters {
		letters = append(letters, m)
	}
	slices.SortFunc(letters, func(a, b source.Message) int {
		return cmp.Or(strings.Compare(a.Partition.Name, b.Partition.Name), cmp.Compare(a.Offset, b.Offset))
	})
	return letters
}

func (c *copies) FindDeadLetters(_ context.Context, search history.Search, visit func(*decode.Letter) error) error {
	messages := c.openLetters()
	if strings.HasSuffix(search.Table.Table, "_moves") {
		messages = c.parcels
	}
	for _, m := range messages {
		if m.Offset > search.LastOffset || !slices.Contains(search.KeyHashes, history.HashOf(m.Key)) {
			continue
		}
		if err := visit(&decode.Letter{Message: m}); err != nil {
			return err
		}
	}
	return nil
}

func (c *copies) InsertDeadLetters(_ context.Context, plan *decode.Plan, _ time.Duration, _ []cluster.Setting, blocks []column.Block) error {
	for _, values := range plan.Literals(blocks[0]) {
		c.parcels = append(c.parcels, source.Message{Key: []byte(unquoted(values["key"])), Value: []byte(unquoted(values["value"]))})
	}
	return nil
}
