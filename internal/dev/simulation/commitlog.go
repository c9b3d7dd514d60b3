package simulation

import (
	"context"
	"errors"
	"maps"
	"time"

	"chsink/internal/checkpoint"
)

// A page of the log of intents ends after so many records, or so many offsets.
const pageRecords, pageOffsets = 4, 64

var errBrokerDown = errors.New("the broker is down")

// commitLog models one broker of RocketMQ: some queues of each topic, their consumer offsets, and
// the log of intents that it keeps for all topics and groups. The scheduler's goroutine owns it.
//
// Messages and records become readable, and expire, in the order in which they were stored. A record
// may be read before it is durable, and a restart then loses it.
type commitLog struct {
	scheduler  *scheduler
	name       string
	partitions []*partition

	records []logRecord
	// Those before first have expired, and those from readable or durable on are not that yet.
	first, readable, durable int64

	// offsets are the consumer offsets, and savedOffsets those that a restart goes back to.
	offsets, savedOffsets map[*partition]int64
	restarts              int
	isDown                bool
}

type logRecord struct {
	// tag is the topic whose checkpoint it has. It is empty for another group's.
	tag  string
	body []byte
	// ends are those that the broker's partitions had when it was stored.
	ends []int64
}

// newCommitLogs shares the partitions among two brokers.
func newCommitLogs(s *scheduler, partitions []*partition) (logs []*commitLog) {
	for _, name := range []string{"broker-a", "broker-b"} {
		logs = append(logs, &commitLog{scheduler: s, name: name, offsets: map[*partition]int64{}, savedOffsets: map[*partition]int64{}})
	}
	for at, p := range partitions {
		log := logs[at%len(logs)]
		log.partitions = append(log.partitions, p)
	}
	return logs
}

func (l *commitLog) end() int64 { return int64(len(l.records)) }

// dispatch makes all records readable.
func (l *commitLog) dispatch() { l.readable = l.end() }

func (l *commitLog) append(tag string, body []byte) (offset int64) {
	record := logRecord{tag: tag, body: body}
	for _, p := range l.partitions {
		record.ends = append(record.ends, p.end())
	}
	l.records = append(l.records, record)

	end := l.end()
	l.scheduler.after(l.scheduler.between(0, 60*time.Millisecond), func() { l.readable = max(l.readable, min(end, l.end())) })
	return end - 1
}

// appendOthers may add records of other groups.
func (l *commitLog) appendOthers() {
	for range pick(l.scheduler, 0, 0, 0, 0, 0, 1, 1, 3) {
		l.append("", nil)
	}
}

func (l *commitLog) read(tag string, from int64) checkpoint.Page {
	page := checkpoint.Page{Next: min(max(from, l.first), l.readable), First: l.first, End: l.readable}
	for from >= l.first && page.Next < min(l.readable, from+pageOffsets) && len(page.Records) < pageRecords {
		if record := l.records[page.Next]; record.tag == tag {
			page.Records = append(page.Records, checkpoint.Record{Offset: page.Next, Body: record.body})
		}
		page.Next++
	}
	return page
}

// storeOffsets checks nothing, so a late request can set an offset back.
func (l *commitLog) storeOffsets(offsets []offset) {
	for _, o := range offsets {
		l.offsets[o.Partition.partition] = o.Position
	}
	if l.scheduler.oneIn(5) {
		l.savedOffsets = maps.Clone(l.offsets)
	}
}

// restartBroker loses all that is not durable.
func restartBroker(w *world, strike func()) {
	l := pick(w.scheduler, w.logs...)
	if l.isDown {
		return
	}
	strike()
	l.isDown = true
	l.restarts++
	l.durable += w.scheduler.random.Int64N(l.end() - l.durable + 1)
	l.records = l.records[:l.durable]
	l.dispatch()
	l.offsets = maps.Clone(l.savedOffsets)
	w.undoAfter(w.scheduler.between(0, pick(w.scheduler, 50*time.Millisecond, 2*time.Second)), func() { l.isDown = false })
}

// expireLog deletes the start of a log, often up to its last few records, with the messages that were stored before those.
func expireLog(w *world, strike func()) {
	l := pick(w.scheduler, w.logs...)
	first := min(l.readable, l.durable) - pick[int64](w.scheduler, 0, 0, 1, 1, 2, 3, 6, 20)
	if first <= l.first {
		return
	}
	strike()
	l.first = first
	for at, p := range l.partitions {
		p.first = max(p.first, l.records[first-1].ends[at])
	}
}

// logQueue is the log of intents as one Keeper reaches it.
type logQueue struct {
	process      *process
	log          *commitLog
	tag, subject string
	// restarts is the broker's count when the connection was made.
	restarts int
}

// request serves only what was sent since the broker's last restart.
func (q *logQueue) request(ctx context.Context, s step, what string, serve func()) error {
	known := q.restarts
	restarts, err := ask(ctx, q.process, call{step: s, subject: q.subject + " " + what}, func() (int, error) {
		if q.log.isDown {
			return 0, errBrokerDown
		}
		if q.log.restarts == known {
			serve()
		}
		return q.log.restarts, nil
	})
	if err == nil && restarts != known {
		q.restarts = restarts
		return checkpoint.ErrOtherLog
	}
	return err
}

func (q *logQueue) End(ctx context.Context) (int64, error) {
	var end int64
	if err := q.request(ctx, stepLoad, "end", func() { end = q.log.readable }); err != nil {
		return 0, err
	}
	return end, nil
}

func (q *logQueue) Read(ctx context.Context, from int64, _ bool) (checkpoint.Page, error) {
	var page checkpoint.Page
	if err := q.request(ctx, stepLoad, "from "+itoa(from), func() { page = q.log.read(q.tag, from) }); err != nil {
		return checkpoint.Page{}, err
	}
	return page, nil
}

// Append takes two requests, so that things can happen while its record is not durable.
func (q *logQueue) Append(ctx context.Context, body []byte) (int64, error) {
	var offset int64
	err := q.request(ctx, stepOfSwap(ctx), "append", func() {
		q.log.appendOthers()
		offset = q.log.append(q.tag, body)
	})
	if err != nil {
		return 0, err
	}
	return offset, q.request(ctx, stepDurable, "at "+itoa(offset), func() { q.log.durable = max(q.log.durable, offset+1) })
}
