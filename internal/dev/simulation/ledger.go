package simulation

import (
	"errors"
	"fmt"
	"strings"

	"chsink/internal/intent"
	"chsink/internal/status"
)

// The values of n that decide what becomes of a message, beside RefusedN and PoisonN.
const (
	routedN   = 1
	filteredN = 2
	// wideN fits only while n is a UInt16.
	wideN = 300
	// brokenN stands for a message that is not JSON.
	brokenN = 9
)

// mostViolations bounds those that a failure lists.
const mostViolations = 10

// message is one that has been produced. Its rows have consecutive ids.
type message struct {
	partition *partition
	offset    int64
	firstID   uint64
	rows      int
	n         uint64
}

func (m *message) String() string {
	return fmt.Sprintf("offset %d of %s (id %d, %d row(s), n = %d)", m.offset, m.partition, m.firstID, m.rows, m.n)
}

// ledger knows every message, and checks the invariant: each has ended as its rows or as a
// dead letter, once, unless a counter says otherwise.
type ledger struct {
	// shape is that of the scenario.
	shape    shape
	messages []*message
	// byRow has the message of each id.
	byRow []*message
	// doubted has the rows that a pipeline has counted as possible duplicates when it sent them.
	doubted map[uint64]bool
}

// produce appends a message to a partition.
func (l *ledger) produce(s *scheduler, p *partition, mayPoison bool) {
	m := &message{partition: p, offset: p.end(), firstID: uint64(len(l.byRow)), rows: 1, n: pick[uint64](s, 0, 0, 0, routedN, routedN, filteredN)}
	switch {
	case s.oneIn(40):
		m.n = pick[uint64](s, RefusedN, wideN, wideN, brokenN)
	case mayPoison && s.oneIn(30):
		m.n = PoisonN
	case s.oneIn(10):
		m.rows = pick(s, 2, 3)
	}
	l.add(m)
}

// produceOrdinary appends a message that reaches the topic's table and passes its view.
func (l *ledger) produceOrdinary(p *partition) {
	l.add(&message{partition: p, offset: p.end(), firstID: uint64(len(l.byRow)), rows: 1})
}

func (l *ledger) add(m *message) {
	for range m.rows {
		l.byRow = append(l.byRow, m)
	}
	value := l.shape.spell(m)
	if m.n == brokenN {
		value = "not " + value
	}
	m.partition.values = append(m.partition.values, []byte(value))
	l.messages = append(l.messages, m)
}

// spell writes a message's value.
func (s shape) spell(m *message) string {
	rows := func(pattern, separator string) string {
		var all []string
		for id := range uint64(m.rows) {
			all = append(all, fmt.Sprintf(pattern, m.firstID+id))
		}
		return strings.Join(all, separator)
	}

	switch s {
	case elementsOfArray:
		return fmt.Sprintf(`{"all":[%s],"n":%d}`, rows(`{"id":%d}`, ","), m.n)
	case logRecords:
		return fmt.Sprintf(`{"resourceLogs":[{"scopeLogs":[{"logRecords":[%s]}],"resource":{"attributes":[{"key":"n","value":{"intValue":"%d"}}]}}]}`,
			rows(`{"attributes":[{"key":"row.id","value":{"intValue":"%d"}}]}`, ","), m.n)
	default:
		return rows(fmt.Sprintf(`{"id":%%d,"n":%d}`, m.n), "\n")
	}
}

// doubtIntent excuses repeats in the ranges of an intent that only some of its partitions have.
// docs/delivery.md names that limit.
func (l *ledger) doubtIntent(text string) {
	in, _ := intent.Parse(text)
	for _, r := range in.Ranges {
		for id, m := range l.byRow {
			if m.partition.TopicID == in.TopicID && m.partition.Name == r.Partition && m.offset >= int64(r.Start) && m.offset < int64(r.End) {
				l.doubted[uint64(id)] = true
			}
		}
	}
}

// copies is how often one row is stored.
type copies struct {
	// viewed are in the table that has the view, and elsewhere in any other.
	viewed, elsewhere int
	inView            int
}

func (c copies) isStored() bool { return c.elsewhere > 0 || c.viewed > 0 && c.inView > 0 }

func (c copies) isRepeated() bool { return c.viewed+c.elsewhere > 1 || c.inView > 1 }

// audit is the comparison of a ledger with the tables.
type audit struct {
	ledger   *ledger
	scenario scenario
	model    *ClickHouse
	// wasWidened says that n has been a UInt16.
	wasWidened bool

	copies     []copies
	lost       int64
	violations []error
}

func (a *audit) violate(format string, m *message) {
	if len(a.violations) < mostViolations {
		a.violations = append(a.violations, fmt.Errorf(format, m))
	}
}

// run returns what contradicts the invariant, given the sum of all processes' counts.
func (a *audit) run(counts status.Counts) error {
	a.copies = make([]copies, len(a.ledger.byRow))
	for _, name := range []string{topicA, topicB, routedTable} {
		a.countRows(name)
	}
	for _, m := range a.ledger.messages {
		a.checkMessage(m)
	}
	if a.lost > counts.Lost {
		a.violations = append(a.violations, fmt.Errorf("retention has cost %d messages, but only %d are counted as lost", a.lost, counts.Lost))
	}
	return errors.Join(a.violations...)
}

func (a *audit) countRows(table string) {
	rows, inView := a.model.Rows(table)
	hasView := a.scenario.table.HasView && table == topicA
	for _, r := range rows {
		m := a.ledger.byRow[r.ID]
		if r != (Row{ID: r.ID, N: m.n, Topic: m.partition.Topic, Partition: m.partition.Name, Offset: m.offset}) {
			a.violate("%v has a row with other values", m)
		}
		if hasView {
			a.copies[r.ID].viewed++
		} else {
			a.copies[r.ID].elsewhere++
		}
	}
	for _, r := range inView {
		a.copies[r.ID].inView++
	}
}

func (a *audit) checkMessage(m *message) {
	var hasAny, lacksAny bool
	for id := m.firstID; id < m.firstID+uint64(m.rows); id++ {
		c := a.copies[id]
		hasAny = hasAny || c != copies{}
		lacksAny = lacksAny || !c.isStored()
		if c.isRepeated() && a.scenario.exact && !a.ledger.doubted[id] {
			a.violate("%v is repeated, and was never counted as a possible duplicate", m)
		}
	}

	isDeadLetter := a.model.deadLetters[string(m.partition.values[m.offset])]
	isPoison := m.n == PoisonN && a.scenario.reachesView(m.partition.Topic)
	isBad := m.n == RefusedN || m.n == brokenN || m.n == wideN || isPoison
	canFit := !isBad || m.n == wideN && a.wasWidened
	isFiltered := m.n == filteredN && a.scenario.hasFilter
	switch {
	case isDeadLetter && !isBad && !a.model.framed[m.firstID]:
		a.violate("%v is a dead letter for no reason", m)
	case hasAny && (isFiltered || !canFit):
		a.violate("%v has rows that it must not have", m)
	case !lacksAny || isDeadLetter || isFiltered:
	case m.offset < m.partition.first:
		a.lost++
	default:
		a.violate("%v is lost", m)
	}
}
