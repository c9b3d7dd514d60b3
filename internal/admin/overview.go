package admin

import (
	"fmt"
	"slices"
	"time"

	"chsink/internal/status"
)

// Overview is the answer of /api/instances, which is all that the status page shows at first.
type Overview struct {
	Permit Permit `json:"permit"`
	// Instances begins with the one that answers.
	Instances []Instance `json:"instances"`
	Mappings  []Sum      `json:"mappings"`
}

// Instance has the fields of a status that are not about a mapping.
type Instance struct {
	// Address is empty for the instance that answers, unless http.peers leads to that too.
	Address string `json:"address"`
	Self    bool   `json:"self,omitempty"`
	// Error says why it has not told its status. The fields below are then empty.
	Error         string         `json:"error,omitempty"`
	Version       string         `json:"version"`
	Started       time.Time      `json:"started,omitzero"`
	UptimeSeconds float64        `json:"uptime_seconds"`
	Reloads       status.Reloads `json:"reloads"`
	// WrongToken says that it has another http.token than the instance that answers.
	WrongToken bool `json:"wrong_token,omitempty"`
}

func (i Instance) name() string {
	if i.Address == "" {
		return "this instance"
	}
	return i.Address
}

// Sum is a mapping on all instances: the sums of its figures, and the worst of its states.
// A flag is set if any instance has it. Its tables in trouble are listed only in the shares.
type Sum struct {
	status.Mapping
	// Holds stands for all that a resume would waive, and changes with that. It is empty if no batch is held.
	Holds  string  `json:"holds,omitempty"`
	Shares []Share `json:"shares"`
}

// Share is a mapping on one instance, without the long lists that the sum has.
type Share struct {
	// Instance is its place in the overview's Instances.
	Instance int `json:"instance"`
	status.Mapping
}

func overviewOf(members []member) Overview {
	overview := Overview{Mappings: []Sum{}}
	places := map[string]int{}
	for i, m := range members {
		if m.err != nil {
			overview.Instances = append(overview.Instances, Instance{Address: m.address, Error: m.err.Error()})
			continue
		}
		s := m.status
		overview.Instances = append(overview.Instances, Instance{
			Address: m.address, Self: m.isSelf, Version: s.Version, Started: s.Started, UptimeSeconds: s.UptimeSeconds, Reloads: s.Reloads, WrongToken: s.WrongToken,
		})

		for _, mapping := range s.Mappings {
			if _, isListed := places[mapping.Name]; !isListed {
				places[mapping.Name] = len(overview.Mappings)
				overview.Mappings = append(overview.Mappings, emptySumOf(mapping))
			}
			overview.Mappings[places[mapping.Name]].add(i, mapping)
		}
	}

	if slices.ContainsFunc(members, func(m member) bool { return m.err != nil }) {
		for i := range overview.Mappings {
			overview.Mappings[i].markLagUnknown()
		}
	}
	return overview
}

// emptySumOf has a mapping's names, and none of its figures.
func emptySumOf(m status.Mapping) Sum {
	return Sum{Mapping: status.Mapping{
		Name: m.Name, Source: m.Source, Group: m.Group, Topics: m.Topics, TopicPattern: m.TopicPattern, Table: m.Table, Delivery: m.Delivery,
		MatchedTopics: m.MatchedTopics, TableNames: m.TableNames, Partitions: []status.Partition{},
	}}
}

func (s *Sum) add(instance int, m status.Mapping) {
	// The instances share their tables and columns, so the counts of those are not added.
	unfilled := max(s.UnfilledCount, m.UnfilledCount)
	s.Add(m)
	s.UnfilledCount = max(unfilled, len(s.Unfilled))
	s.TableCount = max(s.TableCount, m.TableCount)
	s.TroubledCount = max(s.TroubledCount, m.TroubledCount)

	s.PausedByCommand = s.PausedByCommand || m.PausedByCommand
	s.PausedByConfiguration = s.PausedByConfiguration || m.PausedByConfiguration
	s.Replaying = s.Replaying || m.Replaying
	s.Partitions = status.ListPartitions(append(s.Partitions, m.Partitions...))
	s.addHistory(m.History)
	if m.Held {
		s.Holds = GroupID(s.Holds + describeHolds(m))
	}

	m.Topics, m.MatchedTopics, m.TableNames = nil, nil, nil
	m.Partitions, m.History, m.Unfilled, m.FrequentUnknown = nil, nil, nil, nil
	s.Shares = append(s.Shares, Share{Instance: instance, Mapping: m})
}

// describeHolds has what the page shows of a held mapping before it asks, and none of the figures that change meanwhile.
func describeHolds(m status.Mapping) string {
	text := fmt.Sprintf("%v %q %q", m.PausedByCommand, m.Cause, m.Reason)
	for _, t := range m.Troubled {
		if t.State != status.Paused {
			return text // those that are paused come first
		}
		text += fmt.Sprintf(" %q %q %q", t.Table, t.Cause, t.Reason)
	}
	return fmt.Sprint(text, " ", m.TroubledCount) // those that are not listed may be paused too
}

// addHistory lines the points up at their ends, which are at most five seconds apart.
func (s *Sum) addHistory(points []status.Point) {
	if more := len(points) - len(s.History); more > 0 {
		s.History = append(make([]status.Point, more, len(points)), s.History...)
	}

	sums := s.History[len(s.History)-len(points):]
	for i, point := range points {
		sums[i].Rate += point.Rate
		sums[i].Lag += point.Lag
		sums[i].LagUnknown = sums[i].LagUnknown || point.LagUnknown
	}
}

// markLagUnknown is for when an instance has not answered. It may have any lag, and may have had.
func (s *Sum) markLagUnknown() {
	s.LagUnknown = true
	for i := range s.History {
		s.History[i].LagUnknown = true
	}
}
