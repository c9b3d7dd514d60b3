package kafka

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"chsink/source/internal/pace"
)

// How often metadata and lag are asked for, when all is well and when it is not.
const (
	idleRefresh    = 3 * time.Second
	problemRefresh = 500 * time.Millisecond
	// perTopic is added for each topic, as each makes the answer longer.
	perTopic = time.Millisecond
)

// resizeRefreshes is how often the group's client is told to look at a topic that has grown.
// It may first ask a broker that does not know yet.
const resizeRefreshes = 3

// manager follows the cluster's layout, sets the session's other goroutines to work, and reports
// their problems. It asks only what any broker can answer, so no single broker holds it up.
// Its fields belong to Run's goroutine.
type manager struct {
	session *session
	table   *partitionTable
	history *history

	starter  *starter
	roster   *roster
	fetchers map[int32]*fetcher // by broker
	locators map[int32]*locator // by broker

	reported     map[string]string // the text of each topic's last report
	refreshesDue int               // of the group client's metadata
}

func newManager(s *session) *manager {
	return &manager{
		session: s, table: s.table, history: s.consumer.history, starter: newStarter(s), roster: newRoster(s),
		fetchers: map[int32]*fetcher{}, locators: map[int32]*locator{}, reported: map[string]string{},
	}
}

// run makes rounds until the session ends.
func (m *manager) run() {
	m.session.workers.Go(m.starter.run)
	m.session.workers.Go(m.roster.run)

	working := m.session.working
	for working.Err() == nil {
		problems := m.round(working)
		if working.Err() != nil {
			return
		}
		m.report(problems)

		pace.Wait(working, 20*time.Millisecond) // lets several rings of the alarm gather
		pace.WaitFor(working, m.session.managerAlarm, pauseAfter(problems))
	}
}

// pauseAfter is the time until the next round.
func pauseAfter(problems map[string]error) time.Duration {
	forTopics := time.Duration(len(problems)) * perTopic
	for _, err := range problems {
		if err != nil {
			return problemRefresh + forTopics/10
		}
	}
	return idleRefresh + forTopics
}

// report tells the receiver of each problem that has come, changed or gone.
func (m *manager) report(problems map[string]error) {
	topics := m.session.consumer.topics.all()
	maps.DeleteFunc(m.reported, func(topic, _ string) bool {
		_, subscribed := topics[topic]
		return topic != "" && !subscribed
	})

	for topic, err := range problems {
		text := "none"
		if err != nil {
			text = err.Error()
		}
		if m.reported[topic] != text {
			m.reported[topic] = text
			m.session.receiver.Report(topic, err)
		}
	}
}

// round does the manager's work once. It returns the problem, or nil, of each topic and of the source as "".
func (m *manager) round(ctx context.Context) map[string]error {
	topics := m.session.consumer.topics.all()
	m.history.keepOnly(topics)
	layouts, err := m.session.consumer.brokers.describeTopics(ctx, slices.Collect(maps.Keys(topics))...)
	if err != nil {
		return map[string]error{"": err}
	}
	if err := m.followTopics(layouts); err != nil {
		m.session.giveUp(err)
		return nil
	}

	m.followPartitions(layouts)
	m.wakeWorkers()
	return m.problems(layouts)
}

// followTopics takes in the layouts, and corrects them by what was known before. It fails if a
// topic is no longer the one that the session began with.
func (m *manager) followTopics(layouts map[string]topicLayout) (failure error) {
	for name, layout := range layouts {
		var change topicChange
		layouts[name], change = m.history.follow(name, layout)
		switch change {
		case replaced:
			failure = fmt.Errorf("topic %s was deleted and created again", name)
		case resized:
			m.refreshesDue = resizeRefreshes
		}
	}

	if m.refreshesDue > 0 {
		m.refreshesDue--
		m.session.client.ForceMetadataRefresh() // the client rebalances when it sees new partitions
	}
	return failure
}

// followPartitions gives each partition its leader, lets the suspended ones be fetched again, and
// starts the goroutines of brokers that have none.
func (m *manager) followPartitions(layouts map[string]topicLayout) {
	m.table.mu.Lock()
	defer m.table.mu.Unlock()
	now := time.Now()
	for _, p := range m.table.owned {
		p.follow(layouts[p.topic])
		if !p.described {
			continue
		}

		if p.phase == suspended {
			p.phase = active
		}
		if p.follower.until.Before(now) {
			p.follower = follower{}
		}
		m.employ(p)
	}
}

// employ sees to it that a partition's leader has a locator, and the broker to read it from a fetcher.
func (m *manager) employ(p *partition) {
	if broker := p.leader.broker; broker >= 0 && m.locators[broker] == nil {
		m.locators[broker] = newLocator(m.session, broker)
		m.session.workers.Go(m.locators[broker].run)
	}
	if broker := p.broker(); broker >= 0 && m.fetchers[broker] == nil {
		m.fetchers[broker] = newFetcher(m.session, broker)
		m.session.workers.Go(m.fetchers[broker].run)
	}
}

func (m *manager) wakeWorkers() {
	m.starter.alarm.ring()
	m.roster.alarm.ring()
	for _, l := range m.locators {
		l.alarm.ring()
	}
	for _, f := range m.fetchers {
		f.alarm.ring()
	}
}

// problems gives each topic the error of its first partition that has one. So the report does not
// change from round to round, and a topic on healthy brokers has none.
func (m *manager) problems(layouts map[string]topicLayout) map[string]error {
	m.table.mu.Lock()
	defer m.table.mu.Unlock()
	troubled := map[string]*partition{}
	for _, p := range m.table.owned {
		if first := troubled[p.topic]; p.problem() != nil && (first == nil || p.number < first.number) {
			troubled[p.topic] = p
		}
	}

	problems := map[string]error{"": cmp.Or(m.roster.explain(m.session.groupError()), m.starter.problem.get())}
	for name, layout := range layouts {
		var ofPartition error
		if p := troubled[name]; p != nil {
			ofPartition = p.problem()
		}
		problems[name] = cmp.Or(layout.err, ofPartition, m.roster.sharers(name))
	}
	return problems
}
