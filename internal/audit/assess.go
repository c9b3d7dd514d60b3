package audit

import (
	"slices"
	"time"
)

// The reasons of findings. Those that a table's engine or TTL gives are in its traits.
const (
	whyNoRows      = "the table has no row of these messages"
	whySomeRows    = "the table has only some of the rows of these messages"
	whyNoTrace     = "the mapping refuses these messages, and they have no dead letter"
	whyRepeated    = "the table has more rows of these messages than they give"
	whyBoth        = "these messages have rows beside their dead letter, and a replay would repeat those"
	whyUnconfirmed = "the mapping's group has not confirmed these messages yet"
	whyRepaired    = "their missing rows have been inserted"
	whyLettered    = "they fail, and have become dead letters"
	whyDeleted     = "the broker has deleted these offsets while the audit ran"
	whyCompacted   = "there are rows, but the broker no longer offers their messages, as after compaction"
	whyUndecided   = "the rows of these change events depend on earlier values of their keys"
	whyLetterGone  = "the mapping refuses these messages, and their dead letters may have expired"
	whyForeign     = "there are rows that these messages do not give today, so the mapping or the table has changed"
	whyMovedAway   = "rows are absent, but there are others that these messages do not give today, so the mapping has changed"
	whyMisplaced   = "the number of rows is right, but they are on other shards than they would go to today"
	whyOutgrown    = "the table has offsets that the partition has not reached, so its rows may be from an earlier topic of that name"
	whyExpired     = "its TTL may have removed the rows"
	whyMerged      = "some rows are absent, and its engine lets the rows of one message replace each other"

	whyUnnamed         = "the table has rows without a position, and those may be from these messages"
	whyHeapAtZero      = "the table has many rows at offset 0, as when they are older than that column, and those may be from these messages"
	whyPartitionZero   = "the table has spare rows in partition 0, as when they are older than that column, and those may be from these messages"
	whyBeforePositions = "these messages are before --positions-since, so they may have rows without a position"
	whyUnnumbered      = "all rows of each message have the index 0, so either they are older than that column, or one is repeated and the others are missing"

	unlessWhichRows  = "no `meta: index` column tells which rows are absent"
	unlessUnnumbered = "all their rows have the index 0, and so may be older than that column"
	unlessTwins      = "several of their rows share an index, so that does not tell which are absent"
	unlessCreated    = "the table does not exist; create it first"
	unlessStopped    = "they fail, and dead_letters.stop keeps them from becoming dead letters"
)

// outcome is what an offset counts as, unless it has a fault.
type outcome uint8

const (
	asNoMessage outcome = iota
	asTombstone
	asFiltered
	asRows
	asDeadLetter
)

// assessment is the verdict on one offset.
type assessment struct {
	outcome outcome
	faults  []fault
	// repair has the rows to insert into each table. It is empty if there are none.
	repair []selection
}

// fault puts an offset into a finding.
type fault struct {
	subject subject
	// previous is the last offset before it that could have had the same fault. A range may run on from there.
	previous int64
}

func (v *assessment) has(verdict Verdict) bool {
	return slices.ContainsFunc(v.faults, func(f fault) bool { return f.subject.verdict == verdict })
}

// assessor judges the offsets of pages. It changes nothing in them, so a page can be judged before and after its repair.
type assessor struct {
	targets []*target

	page *page
	at   uint32
	// horizon is the second up to which a TTL may have removed rows.
	horizon int64
	// previous is the last offset before the current one that leaves a trace.
	previous int64
	tables   []assessedTable
	verdict  assessment
}

// assessedTable is one table's part of the current message.
type assessedTable struct {
	due, stored []run
	difference
	// laterDue and laterStored are the runs of the page's later messages.
	laterDue, laterStored []run
	// previous is the last offset before the current one of which rows are due.
	previous int64
}

func newAssessor(targets []*target) *assessor {
	return &assessor{targets: targets, tables: make([]assessedTable, len(targets))}
}

// each calls visit for every offset of a page. The assessment is valid only during that call.
func (a *assessor) each(p *page, visit func(offset int64, v *assessment)) {
	a.page, a.previous = p, p.previous
	a.horizon = time.Now().Add(clockMargin).Unix()
	for i := range a.tables {
		a.tables[i] = assessedTable{laterDue: p.tables[i].due, laterStored: p.tables[i].stored, previous: p.tables[i].previous}
	}

	for at, k := range p.kinds {
		a.at = uint32(at)
		a.verdict = assessment{faults: a.verdict.faults[:0]}
		a.compareTables()
		a.assess(k)
		visit(a.offset(), &a.verdict)
		a.passMessage(k)
	}
}

func (a *assessor) offset() int64 { return a.page.start + int64(a.at) }

func (a *assessor) compareTables() {
	// A repair's dead letter has come after the checksums were compared.
	isInChecksums := !a.page.lettered.has(a.at) || a.page.sent.has(a.at)

	for i := range a.tables {
		t := &a.tables[i]
		t.due, t.laterDue = cutMessage(t.laterDue, a.at)
		t.stored, t.laterStored = cutMessage(t.laterStored, a.at)
		if a.page.tables[i].isBalanced && a.targets[i].Uncountable == "" && isInChecksums {
			t.stored = t.due
		}
		t.difference = compare(t.due, t.stored, a.targets[i].Index >= 0)

		// Of rows that may be older than the index column, only the number is sure.
		if t.isUnnumbered && !a.isVouchedFor() {
			spare := countRows(t.stored) - countRows(t.due)
			t.lacks, t.repeats = spare < 0, spare > 0
		}
		if len(t.stored) > 0 && a.rowsMayBeOthers(i) != "" {
			t.difference = difference{}
		}
	}
}

func (a *assessor) passMessage(k kind) {
	if k.leavesTrace() {
		a.previous = a.offset()
	}
	for i := range a.tables {
		t := &a.tables[i]
		if len(t.due) > 0 {
			t.previous = a.offset()
		}
	}
}

// rowsMayBeOthers says why a table's rows at the current offset prove nothing about its message, or is empty.
func (a *assessor) rowsMayBeOthers(table int) string {
	switch {
	case a.page.track.tables[table].extent.isOutgrown:
		return whyOutgrown
	case a.offset() == 0 && !a.isVouchedFor() && a.targets[table].hasHeapAtZero(a.page.partition.Partition.Topic):
		return whyHeapAtZero
	}
	return ""
}

// hasOwnRows reports whether some table has rows that are known to be of the current offset.
func (a *assessor) hasOwnRows() bool {
	for i := range a.tables {
		if len(a.tables[i].stored) > 0 && a.rowsMayBeOthers(i) == "" {
			return true
		}
	}
	return false
}

func (a *assessor) isUnconfirmed() bool { return a.offset() >= a.page.partition.confirmed }

// find adds a fault that concerns no single table.
func (a *assessor) find(verdict Verdict, reason string) {
	a.verdict.faults = append(a.verdict.faults, fault{subject{verdict: verdict, reason: reason}, a.previous})
}

// findIn adds a fault of one table. obstacle, unless empty, says why it cannot be repaired.
func (a *assessor) findIn(table int, verdict Verdict, reason, obstacle string) {
	previous := a.tables[table].previous
	if len(a.tables[table].due) == 0 {
		previous = a.previous
	}
	a.verdict.faults = append(a.verdict.faults, fault{subject{verdict, a.targets[table].name, reason, obstacle}, previous})
}

func (a *assessor) assess(k kind) {
	v := &a.verdict
	switch {
	case k == deleted:
		a.find(Unjudged, whyDeleted)
	case k == noMessage && a.hasOwnRows():
		a.find(Unjudged, whyCompacted)
	case k == noMessage:
		v.outcome = asNoMessage
	case a.page.lettered.has(a.at):
		v.outcome = asDeadLetter
		a.assessLettered()
	case k == givesRows:
		v.outcome = asRows
		a.assessRows()
	case k == undecided:
		a.find(Unjudged, whyUndecided)
	case a.page.sent.has(a.at) && a.hasOwnRows():
		v.outcome = asRows // the repair has widened a column for it
	case a.hasOwnRows():
		a.find(Unjudged, whyForeign)
	case k == tombstone:
		v.outcome = asTombstone
	case k == filtered:
		v.outcome = asFiltered
	default:
		a.assessRefused(k)
	}

	switch {
	case !a.page.sent.has(a.at) || v.has(Missing):
	case v.outcome == asDeadLetter:
		a.find(Repaired, whyLettered)
	default:
		a.find(Repaired, whyRepaired)
	}
}

// assessLettered lets a dead letter stand for the rows that are absent.
func (a *assessor) assessLettered() {
	for i := range a.tables {
		if a.tables[i].repeats {
			a.findIn(i, Repeated, whyRepeated, "")
		}
	}
	if a.hasOwnRows() {
		a.find(RowsAndDeadLetter, whyBoth)
	}
}

// assessRefused takes a message that should be a dead letter, and has neither that nor rows.
// An earlier mapping may have given it rows, so those must not be able to vanish either.
func (a *assessor) assessRefused(k kind) {
	if a.isUnconfirmed() {
		a.find(Unconfirmed, whyUnconfirmed)
		return
	}
	if k == refusedLongAgo {
		a.find(Unjudged, whyLetterGone)
		return
	}

	obstacle := ""
	if a.page.stopped.has(a.at) {
		obstacle = unlessStopped
	}
	for i := range a.tables {
		if excuse := a.excuse(i); excuse != "" {
			a.findIn(i, Unjudged, excuse, "")
			return
		}
	}

	a.verdict.faults = append(a.verdict.faults, fault{subject{verdict: Missing, reason: whyNoTrace, obstacle: obstacle}, a.previous})
	if obstacle == "" {
		a.verdict.repair = slices.Repeat([]selection{{isAll: true}}, len(a.tables))
	}
}

func (a *assessor) assessRows() {
	for i := range a.tables {
		t := &a.tables[i]
		if len(t.due) > 0 && len(t.stored) > 0 {
			if why := a.rowsMayBeOthers(i); why != "" {
				a.findIn(i, Unjudged, why, "")
			}
		}

		switch {
		case t.isUnnumbered && !t.lacks:
			a.findIn(i, Unjudged, whyUnnumbered, "")
		case t.isMisplaced:
			a.findIn(i, Unjudged, whyMisplaced, "")
		case t.isForeign && !t.lacks:
			a.findIn(i, Unjudged, whyForeign, "")
		}
		if t.repeats {
			a.findIn(i, Repeated, whyRepeated, "")
		}
		if t.lacks {
			a.assessAbsence(i)
		}
	}
}

// assessAbsence decides whether rows that a table lacks are missing, and whether they may be inserted.
func (a *assessor) assessAbsence(table int) {
	t := &a.tables[table]
	if a.isUnconfirmed() && a.targets[table].Uncountable == "" {
		if !a.verdict.has(Unconfirmed) {
			a.find(Unconfirmed, whyUnconfirmed)
		}
		return
	}
	if excuse := a.excuse(table); excuse != "" {
		a.findIn(table, Unjudged, excuse, "")
		return
	}

	reason, obstacle := whyNoRows, ""
	if len(t.stored) > 0 {
		reason = whySomeRows
	}
	switch {
	case a.page.stopped.has(a.at):
		obstacle = unlessStopped
	case a.targets[table].counter == nil:
		obstacle = unlessCreated
	case t.isUnnumbered:
		obstacle = unlessUnnumbered
	case t.lacking.isEmpty() && a.targets[table].Index >= 0:
		obstacle = unlessTwins
	case t.lacking.isEmpty():
		obstacle = unlessWhichRows
	}
	a.findIn(table, Missing, reason, obstacle)

	if obstacle == "" {
		if a.verdict.repair == nil {
			a.verdict.repair = make([]selection, len(a.tables))
		}
		a.verdict.repair[table] = t.lacking
	}
}

// excuse says why a table may rightly lack rows of the current message, or is empty.
func (a *assessor) excuse(table int) string {
	t := a.targets[table]
	expires := a.page.tables[table].expires

	switch {
	case t.Uncountable != "":
		return t.Uncountable
	case t.Removal != "":
		return t.Removal
	case t.MergesSiblings && len(a.tables[table].stored) > 0:
		return whyMerged
	case expires != nil && int64(expires[a.at]) <= a.horizon:
		return whyExpired
	case t.doubt != "":
		return t.doubt
	case slices.ContainsFunc(a.tables, func(other assessedTable) bool { return other.isForeign }):
		return whyMovedAway
	}
	return a.positionsMayBeAbsent(table)
}
