package audit

import (
	"context"
	"math"
	"slices"
	"sort"

	"chsink/internal/census"
	"chsink/source"
)

const (
	// One recount takes at most so many pages, and rows. That bounds the server's memory.
	windowPages, windowRows = 512, 32 << 20
	// windowShare is the part of memory_limit, as one in so many, for the pages that wait for a recount.
	windowShare = 4
)

// ledger compares pages with the tables. It serves one goroutine at a time.
//
// A page whose checksums agree is recorded at once. The others wait in the window, which is
// recounted with one scan of each table when it is full.
type ledger struct {
	audit    *audit
	targets  []*target
	assessor *assessor
	// repairer is nil unless missing rows are to be inserted.
	repairer *repairer

	// rounded has the checksums of the current round.
	rounded map[*source.Partition]*spanSums
	// track is that of the latest page.
	track *track

	window      []*page
	windowBytes int
	windowRows  uint64
}

// spanSums has the checksum of each table for a span's first bucket, and then those for the next.
type spanSums struct {
	span
	sums []census.Sum
}

// track is what the ledger carries from one page of a partition to the next.
type track struct {
	partition *partition
	letters   *letterCursor
	// previous is the last offset so far that leaves a trace, or -1.
	previous int64
	tables   []trackTable
}

type trackTable struct {
	extent *partitionExtent
	// previous is the last offset so far of which rows are due, or -1.
	previous int64
}

func newLedger(a *audit, targets []*target) *ledger {
	return &ledger{audit: a, targets: targets, assessor: newAssessor(targets)}
}

// beginRound reads the checksums of all its buckets.
func (l *ledger) beginRound(ctx context.Context, spans []span) error {
	l.rounded = map[*source.Partition]*spanSums{}
	var ranges []census.Range
	for _, s := range spans {
		l.rounded[s.partition.Partition] = &spanSums{s, make([]census.Sum, int(s.buckets())*len(l.targets))}
		ranges = append(ranges, s.asRange())
	}

	for i, t := range l.targets {
		if !t.isCounted() {
			continue
		}
		err := t.counter.Sums(ctx, ranges, func(p *source.Partition, bucket int64, more census.Sum) {
			sum := &l.sumsOf(p, bucket)[i]
			sum.Rows += more.Rows
			sum.Hash += more.Hash
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// sumsOf has one bucket's checksum in each table.
func (l *ledger) sumsOf(p *source.Partition, bucket int64) []census.Sum {
	s := l.rounded[p]
	return s.sums[int(bucket-bucketOf(s.start))*len(l.targets):][:len(l.targets)]
}

// enter takes the next page.
func (l *ledger) enter(ctx context.Context, p *page) error {
	if l.track == nil || l.track.partition != p.partition {
		l.track = l.newTrack(p.partition)
	}
	if err := l.track.letters.mark(ctx, p); err != nil {
		return err
	}
	l.follow(p)

	l.audit.done += p.end - p.start
	if progress := l.audit.request.Progress; progress != nil {
		progress(l.audit.done, l.audit.report.Offsets)
	}

	if l.balance(p) {
		l.record(p)
		return nil
	}
	l.postpone(p)
	if len(l.window) >= windowPages || l.windowRows >= windowRows || l.windowBytes >= l.audit.MemoryLimit/windowShare {
		return l.settle(ctx)
	}
	return nil
}

func (l *ledger) newTrack(p *partition) *track {
	next := &track{partition: p, letters: l.audit.letters.cursor(p), previous: -1}
	for _, t := range l.targets {
		next.tables = append(next.tables, trackTable{extent: t.extentOf(p.Partition), previous: -1})
	}
	return next
}

// follow joins a page to its partition's track, and moves that on.
func (l *ledger) follow(p *page) {
	p.track, p.previous = l.track, l.track.previous
	for at, k := range slices.Backward(p.kinds) {
		if k.leavesTrace() {
			l.track.previous = p.start + int64(at)
			break
		}
	}

	for i, t := range l.targets {
		tracked := &l.track.tables[i]
		p.tables[i].previous = tracked.previous

		for rest := p.tables[i].due; len(rest) > 0; {
			at := rest[0].at
			var own []run
			own, rest = cutMessage(rest, at)

			tracked.previous = p.start + int64(at)
			t.mostRows = max(t.mostRows, countRows(own))
			t.hasTwins = t.hasTwins || slices.ContainsFunc(own, func(r run) bool { return r.rows > 1 })
		}
	}
}

// balance compares the page's checksums, and reports whether all agree. Those of a part of a bucket cannot be compared.
func (l *ledger) balance(p *page) (isBalanced bool) {
	bucket, whole := bucketOf(p.start), l.rounded[p.partition.Partition].span
	isWholeBucket := p.start == max(bucket*census.BucketOffsets, whole.start) && p.end == min((bucket+1)*census.BucketOffsets, whole.end)

	// A repair may give a refused message rows in any table, by widening a column.
	isComparable := isWholeBucket && (l.repairer == nil || !p.lacksLetters())

	isBalanced = true
	for i, sum := range l.sumsOf(p.partition.Partition, bucket) {
		entry := &p.tables[i]
		entry.storedRows = sum.Rows
		entry.hasFormer = len(l.targets[i].formerIn(p)) > 0
		entry.isBalanced = l.targets[i].Uncountable != "" || isComparable && !entry.hasFormer && sum == p.sumOfDue(i)
		isBalanced = isBalanced && entry.isBalanced
	}
	return isBalanced
}

func (l *ledger) postpone(p *page) {
	l.window = append(l.window, p)
	l.windowBytes += p.size()
	for i := range p.tables {
		entry := &p.tables[i]
		if entry.isBalanced {
			continue
		}

		l.windowRows += entry.storedRows
		l.windowBytes += runBytes * max(cap(entry.due), int(min(entry.storedRows, census.BucketOffsets)))
		if entry.hasFormer {
			l.windowRows += uint64(countRows(entry.due)) // nothing has counted the rows of former filters yet
		}
	}
}

// settle recounts the pages that wait, has them repaired if that is wanted, and records them.
func (l *ledger) settle(ctx context.Context) error {
	if slices.ContainsFunc(l.window, func(p *page) bool { return p.hasReplays }) {
		if err := l.followReplays(ctx); err != nil {
			return err
		}
	}
	if err := l.recount(ctx); err != nil {
		return err
	}
	if l.repairer != nil {
		if err := l.repairer.repair(ctx, l.window, l.recount); err != nil {
			return err
		}
	}

	for _, p := range l.window {
		l.record(p)
	}
	l.window, l.windowBytes, l.windowRows = nil, 0, 0
	return nil
}

// followReplays has later scans see the rows of the dead letters that have been replayed by now.
func (l *ledger) followReplays(ctx context.Context) error {
	if err := catchUp(ctx, l.targets...); err != nil || !l.audit.readsSubjects() {
		return err
	}
	for _, t := range l.targets {
		if err := t.surveyFormerAgain(ctx); err != nil {
			return err
		}
	}
	return nil
}

// recount reads each table's rows of the pages in which its checksum differs.
func (l *ledger) recount(ctx context.Context) error {
	for i, t := range l.targets {
		// A bucket without rows needs no scan, unless a repair is to rest on that, or a replay may have added some.
		pages := slices.DeleteFunc(slices.Clone(l.window), func(p *page) bool {
			isEmpty := p.tables[i].storedRows == 0 && !p.tables[i].hasFormer
			return p.tables[i].isBalanced || isEmpty && l.repairer == nil && !p.hasReplays
		})
		if t.isCounted() && len(pages) > 0 {
			if err := l.recountTable(ctx, i, pages); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *ledger) recountTable(ctx context.Context, table int, pages []*page) error {
	t := l.targets[table]
	var ranges []census.Range
	byPartition := map[*source.Partition][]*page{}
	for _, p := range pages {
		p.tables[table].stored = make([]run, 0, min(p.tables[table].storedRows, uint64(len(p.kinds))))
		ranges = append(ranges, p.asRange())
		byPartition[p.partition.Partition] = append(byPartition[p.partition.Partition], p)
	}

	l.audit.report.Recounts++
	err := t.counter.Count(ctx, ranges, func(stored census.Stored) {
		candidates := byPartition[stored.Partition]
		n := sort.Search(len(candidates), func(n int) bool { return stored.Offset < candidates[n].end })
		if n < len(candidates) && candidates[n].start <= stored.Offset {
			p := candidates[n]
			p.tables[table].stored = t.appendStored(p.tables[table].stored, uint32(stored.Offset-p.start), stored)
		}
	})
	if err == nil {
		err = l.recountFormer(ctx, table, pages)
	}

	for _, p := range pages {
		sortRuns(p.tables[table].stored)
	}
	return err
}

func (t *target) appendStored(runs []run, at uint32, stored census.Stored) []run {
	rest := uint32(min(stored.Rows-uint64(len(stored.Indexes)), math.MaxUint32))
	if t.Index < 0 {
		return appendLabel(runs, at, uint32(stored.Shard), rest)
	}

	if rest > 0 {
		runs = appendLabel(runs, at, 0, rest)
	}
	return appendLabels(runs, at, stored.Indexes)
}

// record gives the report the verdict on each offset of a page.
func (l *ledger) record(p *page) {
	report := l.audit.report
	l.assessor.each(p, func(offset int64, v *assessment) {
		report.count(v)
		for _, f := range v.faults {
			report.add(f.subject, p.partition, offset, f.previous)
		}
	})
}
