package audit

import (
	"cmp"
	"slices"

	"chsink/internal/census"
)

// kind is what today's mapping makes of an offset.
type kind uint8

const (
	// noMessage is a transaction's marker, an aborted message, one that compaction has removed, or
	// one that the broker's own filter leaves out.
	noMessage kind = iota
	// deleted is an offset that retention took while the audit ran.
	deleted
	tombstone
	filtered
	givesRows
	// refused cannot be decoded. refusedLongAgo is also so old that its dead letter may be gone.
	refused
	refusedLongAgo
	// undecided is a change event whose rows depend on earlier values of its key.
	undecided
)

// leavesTrace reports whether there must be rows or a dead letter.
func (k kind) leavesTrace() bool { return k >= givesRows }

// run is some rows of one message in one table: for each of so many labels from the first on, so many rows.
type run struct {
	// at is the message's place in its page.
	at            uint32
	label, labels uint32
	rows          uint32
}

// runBytes is the memory of a run.
const runBytes = 16

// appendLabel adds rows to a list of runs. A message's labels should come in order, so that its runs are few.
func appendLabel(runs []run, at, label, rows uint32) []run {
	if len(runs) > 0 {
		last := &runs[len(runs)-1]
		if last.at == at && last.label+last.labels == label && last.rows == rows {
			last.labels++
			return runs
		}
	}
	return append(runs, run{at: at, label: label, labels: 1, rows: rows})
}

// appendLabels adds one row for each label, and sorts those.
func appendLabels(runs []run, at uint32, labels []uint32) []run {
	slices.Sort(labels)
	for len(labels) > 0 {
		equal := 1
		for equal < len(labels) && labels[equal] == labels[0] {
			equal++
		}
		runs = appendLabel(runs, at, labels[0], uint32(equal))
		labels = labels[equal:]
	}
	return runs
}

func sortRuns(runs []run) {
	slices.SortFunc(runs, func(a, b run) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.label, b.label)) })
}

// cutMessage splits the runs of one message off a list that has none of an earlier one.
func cutMessage(runs []run, at uint32) (own, rest []run) {
	n := 0
	for n < len(runs) && runs[n].at == at {
		n++
	}
	return runs[:n], runs[n:]
}

func countRows(runs []run) (rows int64) {
	for _, r := range runs {
		rows += int64(r.labels) * int64(r.rows)
	}
	return rows
}

// page is the account of one bucket of a partition, or of a part of one. The reader fills it, and then hands it to the ledger.
type page struct {
	span
	kinds []kind
	// tables has an entry for each target.
	tables []pageTable

	// The rest is the ledger's.
	track *track
	// lettered marks the offsets that have a dead letter, and sent those that a repair has sent.
	lettered, sent marks
	// stopped marks those that have failed in a repair, and that dead_letters.stop has kept from getting a letter.
	stopped marks
	// hasReplays says that a letter has been replayed, perhaps after the checksums were read.
	hasReplays bool
	// previous is the last offset before the page that leaves a trace, or -1.
	previous int64
}

// pageTable is one table's part of a page.
type pageTable struct {
	// due has the rows that the messages give today.
	due []run
	// expires has, for each offset, the first second at which a TTL may remove one of those. It is nil without a TTL.
	expires []uint32

	// isBalanced says that the table's checksum is that of the rows that are due. Otherwise stored has the table's rows.
	isBalanced bool
	stored     []run
	// storedRows is the table's count for the whole bucket.
	storedRows uint64
	// hasFormer says that there may be more under the names of former filters, which no checksum has.
	hasFormer bool
	// previous is the last offset before the page of which rows are due, or -1.
	previous int64
}

func newPage(s span, targets []*target) *page {
	p := &page{span: s, kinds: make([]kind, s.end-s.start), tables: make([]pageTable, len(targets))}
	for i, t := range targets {
		if len(t.Expiries) > 0 {
			p.tables[i].expires = make([]uint32, len(p.kinds))
		}
	}
	return p
}

// size is about the memory that the reader has filled.
func (p *page) size() int {
	size := len(p.kinds)
	for i := range p.tables {
		size += runBytes*cap(p.tables[i].due) + 4*len(p.tables[i].expires)
	}
	return size
}

// lacksLetters reports whether a message is refused and has no dead letter.
func (p *page) lacksLetters() bool {
	for at, k := range p.kinds {
		if k == refused && !p.lettered.has(uint32(at)) {
			return true
		}
	}
	return false
}

// sumOfDue is the checksum that one table should have. A dead letter stands in for its message's rows.
func (p *page) sumOfDue(table int) (sum census.Sum) {
	for _, r := range p.tables[table].due {
		if p.lettered.has(r.at) {
			continue
		}
		for i := range r.labels {
			sum.Add(p.start+int64(r.at), r.label+i, uint64(r.rows))
		}
	}
	return sum
}

// marks is a set of places in a page.
type marks [census.BucketOffsets / 64]uint64

func (m *marks) add(at uint32) { m[at/64] |= 1 << (at % 64) }

func (m *marks) has(at uint32) bool { return m[at/64]&(1<<(at%64)) != 0 }
