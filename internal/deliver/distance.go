package deliver

import (
	"sync"
	"time"
)

const (
	// farWait is the least time in round trips for which batches are worth sending side by side.
	farWait = 40 * time.Millisecond
	// agreeingBatches is how many in a row must show that the distance has changed, unless one has waited plainWait.
	agreeingBatches = 2
	plainWait       = 200 * time.Millisecond
	// restAfterTrouble is how long batches go one at a time after a failure, or after the server
	// has delayed an insert because it has too many parts.
	restAfterTrouble = 30 * time.Second
)

// Distance tells servers that are far from servers that are busy. Both take long over a batch,
// but only far ones gain from getting several at once.
//
// It is safe for concurrent use, and takes no other lock. The zero Distance is near.
type Distance struct {
	mu    sync.Mutex
	isFar bool
	// dissenting counts the latest batches that have looked otherwise.
	dissenting int
	troubleAt  time.Time
}

// trip is where the time of one batch has gone.
type trip struct {
	// waited is that of the steps that carry no rows, and worked that of sending the rows.
	waited, worked time.Duration
	// recording is the part of waited that the intent has taken.
	recording time.Duration
}

// IsFar reports whether batches should be under way side by side.
func (d *Distance) IsFar() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.isFar
}

// noteTrip takes a batch that has been written and confirmed at its first try.
func (d *Distance) noteTrip(t trip) {
	d.mu.Lock()
	defer d.mu.Unlock()
	looksFar := t.waited >= farWait && t.worked <= 2*t.waited && time.Since(d.troubleAt) > restAfterTrouble
	if looksFar == d.isFar {
		d.dissenting = 0
		return
	}

	d.dissenting++
	if d.dissenting == agreeingBatches || looksFar && t.waited >= plainWait {
		d.isFar = looksFar
		d.dissenting = 0
	}
}

func (d *Distance) noteTrouble() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.isFar = false
	d.dissenting = 0
	d.troubleAt = time.Now()
}
