package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"chsink/internal/table"
	"chsink/source"
)

const (
	// A report lists at most so many ranges for one finding, and for all together.
	rangesOfFinding, rangesOfReport = 1000, 50_000
	mostNotes                       = 50
	// mostAbsent bounds the count of AbsentPartitions.
	mostAbsent = 10_000
)

// Verdict says what is notable about the offsets of a finding.
type Verdict string

// The verdicts.
const (
	Missing           Verdict = "missing"
	Repeated          Verdict = "repeated"
	Repaired          Verdict = "repaired"
	Unjudged          Verdict = "unjudged"
	Unconfirmed       Verdict = "unconfirmed"
	RowsAndDeadLetter Verdict = "rows_and_dead_letter"
)

// verdicts lists them in the order of a report.
func verdicts() []Verdict {
	return []Verdict{Missing, Repeated, Repaired, Unjudged, Unconfirmed, RowsAndDeadLetter}
}

// Report is the outcome of an audit. After a repair it describes the tables as that has left them.
// Its JSON is what the command prints.
type Report struct {
	Mapping string `json:"mapping"`
	// OK says that no message is missing or repeated, and JudgedAll that no part of the range is in doubt.
	OK        bool   `json:"ok"`
	JudgedAll bool   `json:"judged_all"`
	Summary   string `json:"summary"`

	Partitions int `json:"partitions"`
	// CutPartitions counts those in which the broker may have deleted the beginning of the range.
	CutPartitions int `json:"cut_partitions"`
	// AbsentPartitions counts those of which a table has rows, and which the broker does not list.
	AbsentPartitions int   `json:"absent_partitions"`
	Offsets          int64 `json:"offsets"`
	Totals
	// Recounts is how often a table was scanned because checksums differed.
	Recounts int `json:"recounts"`

	Findings []*Finding `json:"findings"`
	Notes    []string   `json:"notes"`

	bySubject map[subject]*Finding
	absent    map[source.Partition]bool
	// ranges counts those of all findings, and notesLeftOut the notes beyond the limit.
	ranges, notesLeftOut int
}

// Totals count offsets. Each is in one of the first nine, but for those of MissingAndRepeated, which are in two.
type Totals struct {
	Rows        int64 `json:"rows"`
	DeadLetters int64 `json:"dead_letters"`
	Filtered    int64 `json:"filtered"`
	Tombstones  int64 `json:"tombstones"`
	NoMessage   int64 `json:"no_message"`
	Unconfirmed int64 `json:"unconfirmed"`
	Unjudged    int64 `json:"unjudged"`
	Missing     int64 `json:"missing"`
	Repeated    int64 `json:"repeated"`

	MissingAndRepeated int64 `json:"missing_and_repeated"`
	Repaired           int64 `json:"repaired"`
}

// Finding is the offsets that have one verdict for one reason. An offset can be in one for each table.
type Finding struct {
	Verdict Verdict `json:"verdict"`
	// Table is empty if the finding concerns no single one.
	Table  string `json:"table,omitempty"`
	Reason string `json:"reason"`
	// NotRepairable says why a repair leaves these missing messages alone.
	NotRepairable string `json:"not_repairable,omitempty"`
	// Offsets counts all of them, and Unlisted those that are beyond the limit on ranges.
	Offsets  int64   `json:"offsets"`
	Unlisted int64   `json:"unlisted"`
	Ranges   []Range `json:"ranges"`
}

// Range is offsets of one partition. It may span others that could not have its verdict, such as filtered ones.
type Range struct {
	Topic     string `json:"topic"`
	Partition string `json:"partition"`
	First     int64  `json:"first"`
	Last      int64  `json:"last"`
	// Offsets counts those that have the verdict.
	Offsets int64 `json:"offsets"`

	// number is that of the partition, and previous the last offset before First that could have had the verdict.
	number   int
	previous int64
}

// subject is what the offsets of one finding have in common.
type subject struct {
	verdict          Verdict
	table            table.Name
	reason, obstacle string
}

func newReport(mapping string) *Report {
	return &Report{Mapping: mapping, Findings: []*Finding{}, Notes: []string{}, bySubject: map[subject]*Finding{}, absent: map[source.Partition]bool{}}
}

// count adds one offset to the totals.
func (t *Totals) count(v *assessment) {
	isMissing, isRepeated := v.has(Missing), v.has(Repeated)
	if v.has(Repaired) {
		t.Repaired++
	}

	switch {
	case isMissing && isRepeated:
		t.Missing++
		t.Repeated++
		t.MissingAndRepeated++
	case isMissing:
		t.Missing++
	case isRepeated:
		t.Repeated++
	case v.has(Unconfirmed):
		t.Unconfirmed++
	case v.has(Unjudged):
		t.Unjudged++
	case v.outcome == asRows:
		t.Rows++
	case v.outcome == asDeadLetter:
		t.DeadLetters++
	case v.outcome == asFiltered:
		t.Filtered++
	case v.outcome == asTombstone:
		t.Tombstones++
	default:
		t.NoMessage++
	}
}

// add puts an offset into a finding.
func (r *Report) add(s subject, p *partition, offset, previous int64) {
	f := r.bySubject[s]
	if f == nil {
		f = &Finding{Verdict: s.verdict, Reason: s.reason, NotRepairable: s.obstacle, Ranges: []Range{}}
		if s.table != (table.Name{}) {
			f.Table = s.table.String()
		}
		r.bySubject[s] = f
		r.Findings = append(r.Findings, f)
	}
	f.Offsets++

	next := Range{Topic: p.Partition.Topic, Partition: p.Partition.Name, First: offset, Last: offset, Offsets: 1, number: p.number, previous: previous}
	last := len(f.Ranges) - 1
	switch {
	case last >= 0 && f.Ranges[last].leadsTo(next):
		f.Ranges[last].join(next)
	case len(f.Ranges) < rangesOfFinding && r.ranges < rangesOfReport:
		f.Ranges = append(f.Ranges, next)
		r.ranges++
	default:
		f.Unlisted++
	}
}

func (r *Range) leadsTo(next Range) bool {
	return r.number == next.number && next.previous <= r.Last && r.Last < next.First
}

func (r *Range) join(next Range) {
	r.Last = next.Last
	r.Offsets += next.Offsets
}

// addAbsent takes a partition that has rows and was not read. RocketMQ lists no queues of a broker that is away.
func (r *Report) addAbsent(p source.Partition) {
	if len(r.absent) < mostAbsent {
		r.absent[p] = true
		r.note("There are rows of %s, partition %s, but the broker does not list that partition, so it was not audited.", p.Topic, p.Name)
	}
}

// note adds a sentence, unless the report has it already.
func (r *Report) note(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	switch {
	case slices.Contains(r.Notes, text):
	case len(r.Notes) < mostNotes:
		r.Notes = append(r.Notes, text)
	default:
		r.notesLeftOut++
	}
}

// finish puts the findings in order, as pages that were recounted come later than their neighbours.
func (r *Report) finish() {
	slices.SortFunc(r.Findings, func(a, b *Finding) int {
		return cmp.Or(slices.Index(verdicts(), a.Verdict)-slices.Index(verdicts(), b.Verdict),
			cmp.Compare(a.Table, b.Table), cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.NotRepairable, b.NotRepairable))
	})
	for _, f := range r.Findings {
		f.sortRanges()
	}
	if r.notesLeftOut > 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("There are more notes than the limit of %d.", mostNotes))
	}

	isInDoubt := func(f *Finding) bool { return f.Verdict == Unjudged || f.Verdict == Unconfirmed }
	r.OK = r.Missing == 0 && r.Repeated == 0
	r.AbsentPartitions = len(r.absent)
	r.JudgedAll = r.CutPartitions == 0 && r.AbsentPartitions == 0 && !slices.ContainsFunc(r.Findings, isInDoubt)
	r.Summary = r.summary()
}

func (f *Finding) sortRanges() {
	slices.SortFunc(f.Ranges, func(a, b Range) int { return cmp.Or(a.number-b.number, cmp.Compare(a.First, b.First)) })

	joined := f.Ranges[:0]
	for _, next := range f.Ranges {
		if last := len(joined) - 1; last >= 0 && joined[last].leadsTo(next) {
			joined[last].join(next)
		} else {
			joined = append(joined, next)
		}
	}
	f.Ranges = joined
}

func (r *Report) summary() string {
	faults := "No message is missing or repeated"
	if !r.OK {
		faults = fmt.Sprintf("%d message(s) missing and %d repeated", r.Missing, r.Repeated)
	}
	if r.Repaired > 0 {
		faults = fmt.Sprintf("%d message(s) were repaired. %s", r.Repaired, faults)
	}

	switch {
	case r.JudgedAll && r.Offsets == 0:
		return "The range has no offsets, so there was nothing to judge."
	case r.JudgedAll:
		return fmt.Sprintf("%s. All %d offset(s) were judged.", faults, r.Offsets)
	}

	var doubts []string
	if r.Unjudged > 0 {
		doubts = append(doubts, fmt.Sprintf("%d of %d offsets could not be judged", r.Unjudged, r.Offsets))
	}
	if r.Unconfirmed > 0 {
		doubts = append(doubts, fmt.Sprintf("the daemon has yet to confirm %d of %d offset(s)", r.Unconfirmed, r.Offsets))
	}
	if r.CutPartitions > 0 {
		doubts = append(doubts, fmt.Sprintf("the broker may have deleted the beginning of the range in %d partition(s)", r.CutPartitions))
	}
	if r.AbsentPartitions > 0 {
		doubts = append(doubts, fmt.Sprintf("there are rows of %d partition(s) that the broker does not list", r.AbsentPartitions))
	}
	if len(doubts) == 0 {
		doubts = append(doubts, "some rows of those messages could not be judged")
	}
	return fmt.Sprintf("%s among those that were judged. NOT all were judged: %s.", faults, strings.Join(doubts, ", and "))
}
