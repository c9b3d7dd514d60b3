package pipeline

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"chsink/internal/flow"
	"chsink/internal/status"
	"chsink/internal/version"
	"chsink/source"
)

// The parts of a pipeline's status. Their JSON form is the answer of /api/status, and
// docs/status-page.md says what each field means.
type (
	// Status describes a pipeline at one moment.
	Status = status.Status
	// MappingStatus describes one of its Mappings.
	MappingStatus = status.Mapping
	// PartitionStatus describes one of a mapping's Partitions.
	PartitionStatus = status.Partition
	// TableStatus describes one of a mapping's Troubled tables.
	TableStatus = status.TroubledTable
	// Counts are a mapping's totals since the pipeline was made.
	Counts = status.Counts
	// State is what a mapping is doing: "starting", "running", "waiting", "stalled" or "paused".
	State = status.State
	// Cause is the kind of thing that holds a mapping up, such as "clickhouse" or "source".
	Cause = status.Cause
	// HistoryPoint is a mapping's rate and lag at one time.
	HistoryPoint = status.Point
	// Reloads counts the attempts to follow the configuration file, and has the last one's error.
	Reloads = status.Reloads
)

// Status describes the pipeline. It asks no server, and the caller owns the result.
func (p *Pipeline) Status() Status {
	s := p.supervisor.current()
	sources := surveySources(s)
	current := Status{
		Version: version.String(), Started: p.started.UTC(), Ready: true, MemoryLimit: int(s.config.MemoryLimit), Reloads: *p.supervisor.reloads.Load(),
		UptimeSeconds: time.Since(p.started).Round(time.Millisecond).Seconds(),
	}

	for _, g := range s.groups {
		if !sources.conditions[g].started {
			current.Ready = false
		}
		// A reload has not succeeded while one of the sources that it opened is down.
		if stop := g.stoppedByItself.Load(); stop != nil && current.Reloads.Error == "" {
			current.Reloads.Error = stop.err.Error()
			current.Reloads.SourceStopped = true
		}
	}

	replay := p.supervisor.replays.latest()
	for _, m := range s.mappings {
		own := statusOf(m, sources)
		own.Replaying = replay.Running && replay.Mapping == own.Name
		own.MatchedTopics = matchedTopicsOf(m, sources)
		own.TableNames = tableNamesOf(m)
		own.Partitions = partitionsOf(m, sources)
		own.Add(coverageOf(m))
		current.Mappings = append(current.Mappings, own)
	}
	return current
}

// survey is what all sources say at one moment.
type survey struct {
	conditions map[*group]condition
	lags       map[*flow.Worker][]source.Lag
	// pending has what a mapping's source waits for.
	pending map[*mapping]string
}

func surveySources(current *setup) survey {
	s := survey{conditions: map[*group]condition{}, lags: map[*flow.Worker][]source.Lag{}, pending: map[*mapping]string{}}
	ofWholeSource := map[*group]string{}
	for _, g := range current.groups {
		c := g.receiver.condition()
		s.conditions[g] = c

		// This comes before the lags, which cover a partition by the time that it is no longer pending.
		if joiner, ok := g.source.(source.Joiner); ok {
			pending := joiner.Pending()
			ofWholeSource[g] = pending[""]
			for _, topic := range slices.Sorted(maps.Keys(pending)) {
				m := c.readers[topic].mapping
				s.pending[m] = cmp.Or(s.pending[m], pending[topic])
			}
		}

		for _, lag := range g.source.Lags() {
			worker := c.readers[lag.Assignment.Partition.Topic].worker
			s.lags[worker] = append(s.lags[worker], lag)
		}
	}

	for _, m := range current.mappings {
		if reason := ofWholeSource[m.group]; reason != "" {
			s.pending[m] = reason
		}
	}
	return s
}

// statusOf sums a mapping's workers, and has the worst of their states. It leaves out the partitions.
func statusOf(m *mapping, sources survey) status.Mapping {
	c := m.config
	s := status.Mapping{
		Name: c.Name, MetricName: m.metricName, Source: c.Source, Group: c.Group, Topics: slices.Clone(c.Topics), TopicPattern: c.TopicPattern,
		Table: c.Database + "." + cmp.Or(c.Table, c.TableFromTopic), Delivery: c.Delivery, State: status.Running,
	}
	reported := sources.conditions[m.group]

	gap := sources.gapOf(m)
	lasting := lastingGap(m, gap)
	if lasting != nil {
		gap.state = status.Stalled
	}

	all, ended := m.workers.list()
	s.Counts = ended
	var troubled []status.TroubledTable
	for _, worker := range all {
		own := statusOfWorker(m, worker, sources, lasting)
		s.Add(own)
		if c.TableFromTopic != "" && own.Refusing && len(s.RefusingTables) < status.MostTroubled {
			s.RefusingTables = append(s.RefusingTables, worker.Table().String())
		}
		if c.TableFromTopic != "" && hasOwnTrouble(own, reported.err, lasting) {
			troubled = append(troubled, status.TroubledTable{
				Table: worker.Table().String(), State: own.State, Cause: own.Cause, Reason: own.Reason, Quotes: own.Quotes, LagMessages: own.LagMessages,
			})
		}
	}
	s.SetTroubled(troubled)
	if c.TableFromTopic != "" {
		s.TableCount = len(all)
	}

	if gap != nil {
		s.Add(status.Mapping{State: gap.state, Stalled: lasting != nil, Cause: status.CauseSource, Reason: gap.reason, LagUnknown: true})
	}
	patience := flow.Patience(c.Batch.Interval)
	if reason := m.history.gaps.recurring(patience); reason != "" && s.State == status.Running && !m.pause.Active() {
		reason = "reading keeps being interrupted before anything is confirmed; the last time: " + reason
		s.Add(status.Mapping{State: status.Stalled, Stalled: true, Cause: status.CauseSource, Reason: reason})
	}
	s.MessagesPerSecond, s.History = m.history.rateAndPoints()

	// While a paused mapping still has batches to write, what holds those up matters more.
	s.PausedByCommand = m.pause.ByCommand.Load()
	s.PausedByConfiguration = m.pause.ByConfiguration
	if s.PausedByConfiguration {
		s.State, s.Cause, s.Reason = status.Paused, status.CauseOperator, "the configuration says paused: true"
		s.Quotes = false
		s.Held = false // a resume is refused
	} else if s.PausedByCommand && s.BacklogBytes == 0 {
		s.State, s.Cause, s.Reason = status.Paused, status.CauseOperator, "sink pause has stopped it, until sink resume or a restart"
		s.Quotes = false
	}
	return s
}

// lastingGap returns a gap as an error once it has lasted, and otherwise nil. Such a gap explains
// a worker's stall better than the worker's own guess.
func lastingGap(m *mapping, gap *gap) error {
	if gap == nil || m.pause.Active() || m.history.gaps.length() <= flow.Patience(m.config.Batch.Interval) {
		return nil
	}
	return errors.New(gap.reason)
}

// statusOfWorker takes the result of lastingGap.
func statusOfWorker(m *mapping, worker *flow.Worker, sources survey, lasting error) status.Mapping {
	reported := sources.conditions[m.group]
	own := worker.Status(flow.Reading{Lags: sources.lags[worker], Err: cmp.Or(reported.err, reported.byWorker[worker], lasting)})
	own.Held = worker.IsHeld()
	own.Refusing = m.history.refusals.isRefusing(worker)
	return own
}

// hasOwnTrouble reports whether a worker is held up by something other than the operator's pause
// or an error of the whole source. Those are the same for all tables, and the mapping's reason has them.
func hasOwnTrouble(worker status.Mapping, ofSource ...error) bool {
	isHeldUp := worker.State != status.Running && worker.State != status.Starting
	isShared := slices.ContainsFunc(ofSource, func(err error) bool { return err != nil && err.Error() == worker.Reason })
	return isHeldUp && !isShared && worker.Cause != status.CauseOperator
}

// partitionsOf never returns nil, which JSON would show as null.
func partitionsOf(m *mapping, sources survey) []status.Partition {
	partitions := []status.Partition{}
	all, _ := m.workers.list()
	for _, worker := range all {
		for _, lag := range sources.lags[worker] {
			p := lag.Assignment.Partition
			partitions = append(partitions, status.Partition{
				Topic: p.Topic, Partition: p.Name, Confirmed: int64(lag.Confirmed), LagMessages: lag.Messages, LagUnknown: lag.Unknown,
			})
		}
	}
	return status.ListPartitions(partitions)
}

// matchedTopicsOf is nil unless the mapping has a pattern.
func matchedTopicsOf(m *mapping, sources survey) []string {
	if m.config.TopicPattern == "" {
		return nil
	}
	var topics []string
	for topic, r := range sources.conditions[m.group].readers {
		if r.mapping == m {
			topics = append(topics, topic)
		}
	}
	return firstNames(topics)
}

// tableNamesOf lists the tables of table_from_topic and of the routes.
func tableNamesOf(m *mapping) []string {
	var names []string
	for _, route := range m.config.Routes {
		names = append(names, route.Database+"."+route.Table)
	}
	if m.config.TableFromTopic != "" {
		all, _ := m.workers.list()
		for _, worker := range all {
			names = append(names, worker.Table().String())
		}
	}
	return firstNames(names)
}

func firstNames(names []string) []string {
	slices.Sort(names)
	names = slices.Compact(names)
	return names[:min(len(names), status.MostNames)]
}

// tablesOf describes each table of a mapping with table_from_topic. Any other mapping has none.
func tablesOf(m *mapping, sources survey) []status.Table {
	if m.config.TableFromTopic == "" {
		return nil
	}
	gap := sources.gapOf(m)
	lasting := lastingGap(m, gap)

	var tables []status.Table
	all, _ := m.workers.list()
	for _, worker := range all {
		own := statusOfWorker(m, worker, sources, lasting)
		if m.pause.Active() && own.BacklogBytes == 0 {
			own.State, own.Cause, own.Reason = status.Paused, status.CauseOperator, ""
			own.Quotes = false
		}
		tables = append(tables, status.Table{
			Table: worker.Table().String(), State: own.State, Cause: own.Cause, Reason: own.Reason, Quotes: own.Quotes, Refusing: own.Refusing,
			Messages: own.Messages, Rows: own.Rows, DeadLetters: own.DeadLetters, LagMessages: own.LagMessages, LagUnknown: gap != nil,
		})
	}
	return tables
}
