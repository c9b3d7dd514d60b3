package registry

import (
	"context"
	"sync"
	"time"
)

const (
	// mostLag is how long after a message was read a follower may still lack its schema.
	mostLag = 5 * time.Second
	// firstPause and longestPause bound the time between two rounds of questions.
	firstPause, longestPause = 100 * time.Millisecond, time.Second

	// A wait that was in vain leaves a debt of debtFactor times its length, and nobody waits while
	// the debt is above mostDebt. So three such waits can come in a row, and then they take a tenth of the time.
	debtFactor = 10
	mostDebt   = 2 * debtFactor * mostLag
)

// patience waits for nodes that lag, on behalf of one mapping. It is safe for concurrent use.
type patience struct {
	mu     sync.Mutex
	paidAt time.Time // when the debt will have run out
}

// fetch asks again and again while the schema is absent or provisional, until mostLag after the message
// was read. All the messages of a batch thus share one wait. Only absences run into debt, as stray
// bytes can make any number of those, and a guess that is taken early can make wrong rows.
func (p *patience) fetch(ctx context.Context, readAt time.Time, ask func() (*Source, error)) (*Source, error) {
	deadline, mayWait := readAt.Add(mostLag), p.mayWait()

	var waited time.Duration
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		isLate := !time.Now().Before(deadline)
		found, err := ask()
		switch {
		case isAbsence(err) && (isLate || !mayWait):
			p.charge(waited)
			return nil, err
		case isAbsence(err):
		case err != nil || !found.isProvisional || isLate:
			return found, err
		}

		pause = max(min(pause, time.Until(deadline)), 0)
		select {
		case <-time.After(pause):
			waited += pause
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (p *patience) mayWait() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Until(p.paidAt) <= mostDebt
}

func (p *patience) charge(waited time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.paidAt = time.Now().Add(max(time.Until(p.paidAt), 0) + debtFactor*waited)
}
