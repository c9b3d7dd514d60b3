package kafka

import (
	"context"
	"errors"
	"time"

	"chsink/source/internal/pace"
)

// locator finds and checks positions in the logs that one broker leads: where a partition begins,
// whether the log still has its position, and where the log ends. Each broker has its own, so none
// waits for another.
//
// A partition can move to another leader while a question about it is open. Its two locators then
// overlap, so an answer is used only if the partition still stands as it did.
type locator struct {
	session *session
	table   *partitionTable
	brokers *directory
	broker  int32
	alarm   alarm

	// failed says that a question of this round has got no good answer.
	failed bool
}

func newLocator(s *session, broker int32) *locator {
	return &locator{session: s, table: s.table, brokers: s.consumer.brokers, broker: broker, alarm: newAlarm()}
}

func (l *locator) run() {
	working := l.session.working
	for l.alarm.wait(working) {
		l.failed = false
		l.beginUnlocated(working)
		l.repeatCuts(working)
		l.validateEpochs(working)
		l.mendOutOfRange(working)
		l.refreshEnds(working)

		if l.failed {
			l.session.managerAlarm.ring()
			pace.Wait(working, problemRefresh)
		}
	}
}

// led returns the broker's partitions that match. It calls match with the table's mutex held.
func (l *locator) led(match func(*partition) bool) []*partition {
	return l.table.where(func(p *partition) bool { return p.leader.broker == l.broker && match(p) })
}

// findExtents asks about the partitions, and returns the good answers. It notes each one's end, or its error.
func (l *locator) findExtents(ctx context.Context, partitions []*partition, timeFor func(partitionKey) int64) map[*partition]extent {
	if len(partitions) == 0 {
		return nil
	}
	places := l.table.placesOf(partitions)
	extents := l.brokers.findExtents(ctx, places, timeFor)

	l.table.mu.Lock()
	defer l.table.mu.Unlock()
	good := map[*partition]extent{}
	for i, p := range partitions {
		if p.leader != places[i].leader {
			continue
		}
		e := extents[p.partitionKey]
		l.noteLocked(p, e.err)
		if e.err == nil {
			p.setEnd(e.end)
			good[p] = e
		}
	}
	return good
}

// note records how a question about a partition has fared.
func (l *locator) note(p *partition, err error) {
	l.table.mu.Lock()
	defer l.table.mu.Unlock()
	l.noteLocked(p, err)
}

func (l *locator) noteLocked(p *partition, err error) {
	p.locateErr = err
	if err != nil {
		l.failed = true
	}
}

// beginUnlocated starts the partitions that have no offset. Each one's start is committed at once:
// "latest" found anew after a restart would skip all that had arrived since.
func (l *locator) beginUnlocated(ctx context.Context) {
	times := map[partitionKey]int64{}
	waiting := l.led(func(p *partition) bool {
		if p.phase != unlocated || p.stopped.Load() {
			return false
		}
		p.phase = starting // which keeps other locators away
		times[p.partitionKey] = logStart
		if p.beginning.from == fromConfigured {
			times[p.partitionKey] = timeOf(l.session.consumer.topics.settings(p.topic).Start)
		}
		return true
	})
	if len(waiting) == 0 {
		return
	}

	starts := map[*partition]storedOffset{}
	var configured int
	for p, e := range l.findExtents(ctx, waiting, func(key partitionKey) int64 { return times[key] }) {
		offset, reset := p.beginning.in(e)
		starts[p] = storedOffset{offset: offset, epoch: noEpoch, metadata: reset.note()}
		if p.beginning.from == fromConfigured && e.end > 0 {
			configured++
		}
	}
	if configured > 0 {
		l.session.consumer.cfg.Logger.Info("applying start_from, as the group is new or its offsets have expired", "partitions", configured)
	}
	if len(starts) > 0 {
		l.commitAndBegin(ctx, starts)
	}

	// The others go back to the starter, as their offsets may be there by the next try.
	l.table.mu.Lock()
	defer l.table.mu.Unlock()
	for _, p := range waiting {
		if !p.announced() {
			p.phase = unannounced
		}
	}
	l.session.managerAlarm.ring()
}

func (l *locator) commitAndBegin(ctx context.Context, starts map[*partition]storedOffset) {
	var commits []commit
	l.table.mu.Lock()
	for p, start := range starts {
		p.resetNote = start.metadata
		commits = append(commits, commit{Partition: p, Position: start.offset})
	}
	l.table.mu.Unlock()

	err := l.session.committer.commit(ctx, "", commits)
	for p, start := range starts {
		if err != nil {
			l.note(p, err)
		} else {
			l.session.begin(ctx, p, start)
		}
	}
}

// refreshEnds keeps the lag true for partitions that are not being fetched.
func (l *locator) refreshEnds(ctx context.Context) {
	idle := l.led(func(p *partition) bool {
		endIsOld := time.Since(p.endSeen) > 2*pollTime(len(l.table.owned))
		return p.announced() && (endIsOld || p.locateErr != nil) && !p.awaitsLocator()
	})

	answered := l.findExtents(ctx, idle, at(logEnd))

	// While its topic has no room a partition is not fetched, and nothing else would end its error.
	l.table.mu.Lock()
	defer l.table.mu.Unlock()
	for p := range answered {
		if time.Since(p.fetchFailed) > 2*fetchTimeout && !errors.Is(p.fetchErr, errCorrupt) {
			p.fetchErr = nil
		}
	}
}
