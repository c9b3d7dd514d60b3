package deliver

import (
	"math"
	"sync"
	"time"
)

const (
	// FirstRows is how many rows a destination is sent while nothing is known of how long it takes for them.
	FirstRows = 1000
	// plenty is more rows than any batch has.
	plenty = 1 << 30
	// An insert is meant to take one part in timeoutShare of its time, and never more than longestGoal.
	// So it still ends in time on a server that has become several times slower.
	timeoutShare = 8
	longestGoal  = 8 * time.Second
	// slowInsert is the time from which the pace is likely to be what limits a batch.
	slowInsert = 500 * time.Millisecond
	// paceMemory is how long one insert vouches for batches of its pace. A view may have been added since.
	paceMemory = time.Minute
	// overheadMemory is how long an overhead is believed before a smaller batch tests it again.
	overheadMemory = 10 * time.Minute
)

// Pace says how many rows a batch may have for each of a worker's destinations, so that its inserts
// end in time. That must be known before a batch is sent, as its size is fixed from then on.
//
// It is safe for concurrent use, and takes no other lock.
type Pace struct {
	// memory is paceMemory, or more if batches are further apart.
	memory time.Duration

	mu           sync.Mutex
	destinations map[int]*destinationPace
}

// NewPace takes the interval of the worker's batches.
func NewPace(interval time.Duration) *Pace {
	return &Pace{memory: max(paceMemory, 2*interval), destinations: map[int]*destinationPace{}}
}

// timedInsert is how long a server took for some rows, and how long it could have taken.
type timedInsert struct {
	rows          int
	took, allowed time.Duration
}

// rowsFor is the most rows that the next batch should have for a destination.
func (p *Pace) rowsFor(destination int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	d := p.destinations[destination]
	switch {
	case d == nil:
		return FirstRows
	case time.Since(d.provenAt) > p.memory:
		return min(d.rows, FirstRows)
	}
	return d.rows
}

// rowsLike is how many rows a batch may have if they go where those of another went, by destination. It is 0 if that had none.
func (p *Pace) rowsLike(rows []int) int {
	var total int
	var greatestShare float64
	for destination, n := range rows {
		total += n
		greatestShare = max(greatestShare, float64(n)/float64(p.rowsFor(destination)))
	}
	if total == 0 {
		return 0
	}
	return int(min(math.Ceil(float64(total)/greatestShare), plenty))
}

// note takes an insert that has been written, or has run out of time.
func (p *Pace) note(destination int, insert timedInsert) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.destinations[destination] == nil {
		p.destinations[destination] = &destinationPace{rows: FirstRows}
	}
	d := p.destinations[destination]
	d.note(insert, time.Since(d.provenAt) > p.memory/2)
}

// destinationPace is what inserts have shown of one destination.
type destinationPace struct {
	rows     int
	provenAt time.Time

	// overhead is the time that an insert takes whatever its size, as with a view that joins a
	// large table. Without allowing for it, batches would shrink to one row and be no quicker.
	overhead   time.Duration
	overheadAt time.Time
	// compared is the insert with which a small one is about to be compared, if it has rows.
	compared timedInsert
}

func (d *destinationPace) note(insert timedInsert, isStale bool) {
	d.overhead = min(d.overhead, insert.took)
	proven := d.provenBy(insert)
	if !isStale {
		proven = max(proven, d.upheldBy(insert))
	}
	isTooSlow := insert.took > d.goal(insert)
	holdsBatchesBack := insert.took > d.goal(insert)/2 && insert.rows >= d.rows/2

	switch {
	case insert.took >= insert.allowed: // nobody knows how long it would have taken
		d.overhead = 0
		d.setRows(min(d.provenBy(insert)/2, FirstRows))
	case insert.rows <= smallerThan(d.compared):
		d.measureOverhead(insert)
	case (isTooSlow || holdsBatchesBack) && time.Since(d.overheadAt) > overheadMemory:
		d.compared = insert
		d.setRows(smallerThan(insert))
	case isTooSlow || insert.rows >= FirstRows || proven > d.rows:
		d.setRows(proven)
	case isStale: // few rows say little against many, so they only end an old proof
		d.setRows(max(proven, min(d.rows, FirstRows)))
	}
}

// goal is how long an insert like that one should take.
func (d *destinationPace) goal(insert timedInsert) time.Duration {
	return d.overhead + min((insert.allowed-d.overhead)/timeoutShare, longestGoal)
}

// provenBy is the number of rows that meet the goal even if none of the insert's time was overhead.
func (d *destinationPace) provenBy(insert timedInsert) int {
	rows := float64(insert.rows) * d.goal(insert).Seconds() / max(insert.took, time.Microsecond).Seconds()
	return int(math.Round(min(rows, plenty)))
}

// upheldBy is the number of rows to which an insert keeps or raises the present pace, given the overhead.
//
// A batch is cut between contents, and may have been sealed under an earlier pace, so it often has
// fewer rows than it might. If the overhead takes most of the goal, those alone never prove one content more.
func (d *destinationPace) upheldBy(insert timedInsert) int {
	goal, took := d.goal(insert), max(insert.took, time.Microsecond)
	if took > goal {
		return 0
	}

	rows := float64(d.rows)
	if insert.rows >= d.rows/2 {
		rows *= goal.Seconds() / took.Seconds()
	}
	fitting := float64(insert.rows) * (goal - d.overhead).Seconds() / max(took-d.overhead, time.Microsecond).Seconds()
	inTimeWithoutOverhead := float64(insert.rows) * insert.allowed.Seconds() / took.Seconds()
	return int(math.Round(min(rows, fitting, inTimeWithoutOverhead, plenty)))
}

// smallerThan is a number of rows that tells an insert's overhead from the cost of its rows.
func smallerThan(insert timedInsert) int { return (insert.rows + 7) / 8 }

// measureOverhead draws a line through the compared insert and a small one.
func (d *destinationPace) measureOverhead(small timedInsert) {
	large := d.compared
	var perRow time.Duration
	if large.rows > small.rows {
		perRow = max(large.took-small.took, 0) / time.Duration(large.rows-small.rows)
	}

	d.overhead = max(min(small.took, large.took)-perRow*time.Duration(small.rows), 0)
	d.overheadAt = time.Now()
	d.compared = timedInsert{}
	d.setRows(max(d.provenBy(large), d.provenBy(small)))
}

func (d *destinationPace) setRows(rows int) {
	d.rows = max(rows, 1)
	d.provenAt = time.Now()
}
