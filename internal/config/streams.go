package config

import (
	"fmt"
	"slices"

	"chsink/internal/decode"
	"chsink/internal/table"
)

// tablesFor lists all tables that a topic's rows may go to.
func (m *Mapping) tablesFor(topic string) []table.Name {
	return append(m.routeTables(), m.TableFor(topic))
}

func (m *Mapping) routeTables() []table.Name {
	var names []table.Name
	for _, route := range m.Routes {
		names = append(names, table.Name{Database: route.Database, Table: route.Table})
	}
	return names
}

// namedTables lists the tables that do not depend on a topic's name.
func (m *Mapping) namedTables() []table.Name {
	if m.TableFromTopic != "" {
		return m.routeTables()
	}
	return m.tablesFor("")
}

// OtherWriter names what else fills one of the tables of a change stream's topic, or returns "".
// readers has the mapping of each topic that the group reads.
func (m *Mapping) OtherWriter(topic string, readers map[string]*Mapping) string {
	if m.sharesTableWith != "" {
		return "mapping " + m.sharesTableWith
	}

	own := m.tablesFor(topic)
	isOwn := func(name table.Name) bool { return slices.Contains(own, name) }
	first := ""
	for other, reader := range readers {
		isEarlier := first == "" || other < first
		if other != topic && isEarlier && slices.ContainsFunc(reader.tablesFor(other), isOwn) {
			first = other
		}
	}
	if first == "" {
		return ""
	}
	return "topic " + first
}

// completeStreams refuses the keys of change streams that would remove or hide the wrong rows.
func (p *problems) completeStreams(mappings []*Mapping) {
	writers := map[table.Name][]*Mapping{}
	for _, m := range mappings {
		for _, name := range m.namedTables() {
			writers[name] = append(writers[name], m)
		}
	}

	for i, m := range mappings {
		if m.Envelope != DebeziumEnvelope {
			continue
		}
		for _, name := range m.namedTables() {
			if at := slices.IndexFunc(writers[name], func(other *Mapping) bool { return other != m }); at >= 0 {
				m.sharesTableWith = writers[name][at].Name
			}
		}

		path := fmt.Sprintf("mappings[%d].debezium", i)
		if m.Debezium.AppliesTruncations() {
			p.checkTruncate(path+".truncate", m)
		}
		if m.Debezium.VersionsFromSource() && m.Debezium.Tombstones == "delete" {
			p.add(path+".tombstones", "delete cannot go with version: source, as a tombstone has no position in the source's log; remove one of them")
		}
		if m.Debezium.VersionsFromSource() && m.fillsVersionByRule() {
			p.add(path+".version", "source has no effect while columns has a rule that fills %s; remove one of them", m.Debezium.VersionColumn)
		}
	}
}

func (p *problems) checkTruncate(path string, m *Mapping) {
	const removesOthers = "as a truncation would remove the rows of the others too"
	switch {
	case m.Debezium.Flattened:
		p.add(path, "apply cannot go with flattened, as that transformation drops truncations; remove one of them")
	case len(m.Topics) > 1 || m.TopicPattern != "" && m.TableFromTopic == "":
		p.add(path, "apply needs a table for each topic, %s; use a mapping for each topic, or table_from_topic", removesOthers)
	case m.TableFromTopic != "" && len(m.Routes) > 0:
		p.add(path, "apply cannot go with routes that all topics of a pattern share, %s; use a mapping for each topic", removesOthers)
	case m.sharesTableWith != "":
		p.add(path, "apply needs tables that no other mapping fills, %s; mapping %s fills one of them", removesOthers, m.sharesTableWith)
	case m.fillsVersionByRule():
		p.add(path, "apply finds the older rows by sink's own versions, and columns has a rule that fills %s; remove one of them", m.Debezium.VersionColumn)
	}
}

// fillsVersionByRule reports whether a version column gets something other than the event's version.
func (m *Mapping) fillsVersionByRule() bool {
	fills := func(rule decode.Rule) bool { return rule.Name == m.Debezium.VersionColumn }
	return slices.ContainsFunc(m.Columns, fills) ||
		slices.ContainsFunc(m.Routes, func(route Route) bool { return slices.ContainsFunc(route.Columns, fills) })
}
