package flow

import (
	"math"
	"slices"
	"time"

	"chsink/internal/transcode"
	"chsink/source"
)

// chunksPerSecond is into how many chunks a second of the rate is cut, at least.
const chunksPerSecond = 10

// throttle is one worker's way through its mapping's Limiter to the pool. Without a limiter it
// holds nothing back.
//
// It is safe for concurrent use, and the limiter's mutex guards its state.
type throttle struct {
	limiter *Limiter
	pool    *Pool

	// rowsPerMessage and bytesPerMessage are those of the last chunk, and at least 1. They are 0 before the first.
	rowsPerMessage, bytesPerMessage float64
	// countedRows sums those of all decoded chunks.
	countedRows int64
	// waiting counts its chunks that have not been paid for, and hurries the calls of hurry that have not ended.
	waiting, hurries int
}

// ticket is one chunk on that way.
type ticket struct {
	throttle        *throttle
	job             job
	messages, bytes int
	// rows is how many it was expected to give when it was paid for.
	rows int
}

// submit gives a job to the pool, now or when the rate allows it. It waits only for the pool.
func (t *throttle) submit(j job) {
	if t.limiter == nil {
		t.pool.jobs <- j
		return
	}

	own := &ticket{throttle: t, job: j, messages: len(j.chunk.Messages), bytes: messageBytes(j.chunk.Messages)}
	own.job.done = func(content transcode.Content) {
		own.settle(&content)
		j.done(content)
	}

	var goesNow bool
	t.limiter.change(func(now time.Time) {
		t.waiting++
		goesNow = t.hurries > 0 || t.limiter.isOpenLocked(now)
		if goesNow {
			own.payLocked(now)
		} else {
			t.limiter.waiting = append(t.limiter.waiting, own)
		}
	})
	if goesNow {
		t.pool.jobs <- own.job
	}
}

func messageBytes(messages []source.Message) (size int) {
	for i := range messages {
		m := &messages[i]
		size += len(m.Key) + len(m.Value)
		for _, header := range m.Headers {
			size += len(header.Name) + len(header.Value)
		}
	}
	return size
}

func submitAll(tickets []*ticket) {
	for _, own := range tickets {
		own.throttle.pool.jobs <- own.job
	}
}

// payLocked spends what the chunk is expected to take. A worker's first may give any number of
// rows, so it takes a whole second, and nothing follows it before it has been decoded.
func (own *ticket) payLocked(now time.Time) {
	t, l := own.throttle, own.throttle.limiter
	own.rows = int(float64(own.messages) * t.rowsPerMessage)
	if t.rowsPerMessage == 0 {
		own.rows = l.rows.perSecond
	}

	t.waiting--
	l.rows.spend(own.rows, now)
	l.bytes.spend(own.bytes, now)
}

// settle replaces the expected rows by those that the chunk has given. A dead letter is a row too.
func (own *ticket) settle(content *transcode.Content) {
	t, l := own.throttle, own.throttle.limiter
	l.change(func(now time.Time) {
		rows := content.Tally.Rows + content.Tally.DeadLetters
		if isUndecoded := content.Plans == nil; isUndecoded {
			rows = int(float64(own.messages) * max(t.rowsPerMessage, 1))
		}
		t.countedRows += int64(rows)
		l.rows.spend(rows-own.rows, now)

		if own.messages > 0 {
			t.rowsPerMessage = max(float64(rows)/float64(own.messages), 1)
			t.bytesPerMessage = max(float64(own.bytes)/float64(own.messages), 1)
		}
		l.noteHoldLocked(now)
	})
}

// reconcile takes all rows that the worker has confirmed, and spends those that no chunk has shown.
// They come from batches that only the sender has decoded, such as the one that creates a table.
func (t *throttle) reconcile(confirmedRows int64) {
	if t.limiter == nil {
		return
	}
	t.limiter.change(func(now time.Time) {
		if uncounted := confirmedRows - t.countedRows; uncounted > 0 {
			t.countedRows = confirmedRows
			t.limiter.rows.spend(int(uncounted), now)
			t.limiter.noteHoldLocked(now)
		}
	})
}

// hurry lets the worker's chunks pass without a wait, until end is called. They are still paid for.
func (t *throttle) hurry() (end func()) {
	l := t.limiter
	if l == nil {
		return func() {}
	}

	var due []*ticket
	l.change(func(now time.Time) {
		t.hurries++
		for _, next := range l.waiting {
			if next.throttle == t {
				next.payLocked(now)
				due = append(due, next)
			}
		}
		l.waiting = slices.DeleteFunc(l.waiting, func(next *ticket) bool { return next.throttle == t })
	})
	go submitAll(due) // the caller's wait has a limit, and that for the pool has none

	return func() { l.change(func(time.Time) { t.hurries-- }) }
}

// chunkMessages is how many messages a chunk should have at most, so that the rate is even.
func (t *throttle) chunkMessages() int {
	l := t.limiter
	if l == nil {
		return math.MaxInt
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.rowsPerMessage == 0 {
		return 1
	}

	most := float64(math.MaxInt32)
	if l.rows.perSecond > 0 {
		most = min(most, float64(l.rows.perSecond)/chunksPerSecond/t.rowsPerMessage)
	}
	if l.bytes.perSecond > 0 {
		most = min(most, float64(l.bytes.perSecond)/chunksPerSecond/t.bytesPerMessage)
	}
	return max(int(most), 1)
}

// restraint is what a rate limit does to a worker at one moment.
type restraint struct {
	// isClosed says that no chunk may be read now, and holds that this is so nearly all the time.
	isClosed, holds bool
	// waiting counts the worker's chunks that wait for their time.
	waiting int
}

func (t *throttle) restraint() restraint {
	l := t.limiter
	if l == nil {
		return restraint{}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	return restraint{isClosed: !l.isOpenLocked(now), holds: now.Before(l.heldUntil.Add(holdsOnFor)), waiting: t.waiting}
}
