package config

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"chsink/internal/table"
	"chsink/source"
)

// Place is one end of a range.
type Place struct {
	Start source.Start
	// Ago is 0 unless the place was given as a duration.
	Ago time.Duration
}

// ParsePlace reads earliest, latest, a time, or how long before now that was.
func ParsePlace(text string, now time.Time) (Place, error) {
	if mixesDays(text) {
		return Place{}, ErrMixedDays
	}
	if ago, err := ParseDuration(text); err == nil {
		return Place{Start: source.Start{Time: now.Add(-ago)}, Ago: ago}, nil
	}

	var start Start
	if err := start.UnmarshalText([]byte(text)); err != nil {
		return Place{}, errors.New("write earliest, latest, a time like 2025-03-04T05:06:07Z, or how long ago, like 2h or 7d")
	}
	return Place{Start: source.Start(start)}, nil
}

// Moves reports whether the same text stands for a later place when it is given later.
func (p Place) Moves() bool { return p.Start.Latest || p.Ago > 0 }

// name is the same for all ways to write a place, and whenever it is given.
func (p Place) name() string {
	switch {
	case p.Ago > 0:
		return fmt.Sprint("ago ", p.Ago.Milliseconds())
	case p.Start.Latest:
		return "latest"
	case p.Start.Time.IsZero():
		return "earliest"
	}
	return fmt.Sprint("at ", p.Start.Time.UnixMilli())
}

// Backfill has the arguments of a backfill beside its mapping.
type Backfill struct {
	From, To Place
	// Table is empty for the mapping's own tables. Run tells apart backfills that are otherwise the same.
	Table, Run string
}

// ParseBackfill reads the two places, and refuses a range that is reversed or is not over yet.
func ParseBackfill(from, to string, now time.Time) (b Backfill, err error) {
	if b.From, err = ParsePlace(from, now); err != nil {
		return b, fmt.Errorf("--from: %w", err)
	}
	if b.To, err = ParsePlace(to, now); err != nil {
		return b, fmt.Errorf("--to: %w", err)
	}

	timeOf := func(p Place) time.Time {
		if p.Start.Latest {
			return now
		}
		return p.Start.Time
	}
	switch {
	case timeOf(b.From).After(timeOf(b.To)):
		return b, fmt.Errorf("--from %s is later than --to %s; the range begins at --from", from, to)
	case timeOf(b.To).After(now):
		return b, fmt.Errorf("--to %s is in the future, so the range is not over; run the backfill after that time, or use --to latest", to)
	}
	return b, nil
}

// ForBackfill returns a configuration whose one mapping is a copy of m that reads the given topics
// in the backfill's own group. The copy has another name if it fills other tables.
func (c *Config) ForBackfill(m *Mapping, topics []string, b Backfill) (*Config, error) {
	own := *m
	own.Topic = ""
	own.Topics = topics
	own.TopicPattern = "" // the compiled one stays, for table_from_topic
	own.Paused = false
	own.StartFrom = Start(b.From.Start)

	if err := own.redirect(b.Table); err != nil {
		return nil, err
	}
	own.Group = backfillGroup(m, &own, b)
	if !own.hasTablesOf(m) {
		own.leaveTablesOf(m)
		own.sharesTableWith = c.writerOf(&own)
	} else if m.Debezium.AppliesTruncations() {
		return nil, fmt.Errorf("mapping %s has debezium.truncate: apply, so a backfill into its own tables could bring back rows that a later truncation "+
			"has removed, or remove newer ones; fill another table with --table, or have the daemon read the range again with sink seek", m.Name)
	}

	from := *c.Sources[m.Source]
	from.connection.InstanceID = "" // a static member would keep its partitions after it has ended

	derived := *c
	derived.Sources = map[string]*Source{m.Source: &from}
	derived.Mappings = []*Mapping{&own}
	if c.Log.Level == "info" {
		derived.Log.Level = "warn" // the command tells its own progress
	}
	return &derived, nil
}

// ForTablesOf narrows a result of ForBackfill to the tables of some topics. The other topics of
// those tables stay, as a truncation must know that they fill them too.
func (c *Config) ForTablesOf(topics []string) *Config {
	own := *c.Mappings[0]
	filled := own.ownTablesOf(topics)
	own.Topics = slices.DeleteFunc(slices.Clone(own.Topics), func(topic string) bool { return !filled[own.TableFor(topic)] })

	narrowed := *c
	narrowed.Mappings = []*Mapping{&own}
	return &narrowed
}

func (m *Mapping) ownTablesOf(topics []string) map[table.Name]bool {
	tables := map[table.Name]bool{}
	for _, topic := range topics {
		tables[m.TableFor(topic)] = true
	}
	return tables
}

// backfillGroup names the group that has a backfill's progress. The same arguments must find it
// again in a later release, so the name is a stored format, of version 1. It starts with the
// mapping's group, which a permission by prefix covers, and stays within RocketMQ's 120 characters.
func backfillGroup(m, own *Mapping, b Backfill) string {
	const mostKept = 90
	identity := fmt.Sprintf("%q", []string{"1", m.Group, m.Name, own.Database, own.Table, own.TableFromTopic, b.From.name(), b.To.name(), b.Run})
	sum := sha256.Sum256([]byte(identity))
	return fmt.Sprintf("%s-backfill-%x", strings.ToValidUTF8(m.Group[:min(len(m.Group), mostKept)], ""), sum[:6])
}

// redirect replaces the table, or table_from_topic, by a name that may have its database in front.
func (m *Mapping) redirect(name string) error {
	if name == "" {
		return nil
	}
	if database, rest, hasDatabase := strings.Cut(name, "."); hasDatabase {
		m.Database, name = database, rest
	}
	if m.Database == "" || name == "" {
		return errors.New("--table must be a table's name, or a database and a table like shop.orders")
	}
	if m.TableFromTopic == "" {
		m.Table = name
		return nil
	}

	references := groupReference.FindAllStringSubmatch(name, -1)
	if len(references) == 0 {
		return fmt.Errorf("mapping %s has a table for each topic, so --table must name a group of its pattern too, like --table '%s_new'", m.Name, m.TableFromTopic)
	}
	for _, reference := range references {
		if reference[1] == "" || int(reference[1][0]-'0') > m.pattern.NumSubexp() {
			return fmt.Errorf("--table: %s is no group of topic_pattern; $0 is the whole topic, and $1 the first group in brackets", reference[0])
		}
	}
	m.TableFromTopic = name
	return nil
}

func (m *Mapping) hasTablesOf(other *Mapping) bool {
	return m.Database == other.Database && m.Table == other.Table && m.TableFromTopic == other.TableFromTopic
}

// leaveTablesOf keeps a redirected copy away from all that its original writes to.
func (m *Mapping) leaveTablesOf(original *Mapping) {
	m.Filter = original.conditionOfOwnTable()
	m.Routes = nil

	// Dead letters are kept by the mapping's name, and whoever reads their topic would take them for the original's.
	m.Name = fmt.Sprintf("%s@%s.%s%s", original.Name, m.Database, m.Table, m.TableFromTopic)
	m.DeadLetters.Topic = ""

	// A later snapshot's rows have the lowest of these versions, so any truncation would remove them.
	if m.Debezium.AppliesTruncations() && m.Debezium.VersionsFromSource() {
		m.Debezium.Truncate = "dead_letter"
	}
}

// conditionOfOwnTable holds for the records that pass the filter and that no route keeps from the
// mapping's own table. It is empty if that is all of them.
func (m *Mapping) conditionOfOwnTable() string {
	enclose := func(condition string) string {
		if mayEndInComment := strings.Contains(condition, "//"); mayEndInComment {
			condition += "\n"
		}
		return "(" + condition + ")"
	}
	both := func(first, rest string) string {
		if rest == "" {
			return first
		}
		return first + " && " + enclose(rest)
	}

	rest := ""
	for _, route := range slices.Backward(m.Routes) {
		isOwn := route.Database == m.Database && route.Table == m.Table
		switch {
		case isOwn && rest != "":
			rest = enclose(route.When) + " || " + enclose(rest)
		case !isOwn && !route.Continue:
			rest = both("!"+enclose(route.When), rest)
		}
	}
	if m.Filter == "" {
		return rest
	}
	return both(enclose(m.Filter), rest)
}

// writerOf names a mapping that fills one of the tables of a backfill's copy, or returns "".
func (c *Config) writerOf(own *Mapping) string {
	filled := own.ownTablesOf(own.Topics)
	for _, m := range c.Mappings {
		names := m.namedTables()
		for _, topic := range own.Topics {
			if m.Matches(topic) {
				names = append(names, m.TableFor(topic))
			}
		}
		if slices.ContainsFunc(names, func(name table.Name) bool { return filled[name] }) {
			return m.Name
		}
	}
	return ""
}
