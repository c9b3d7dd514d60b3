package inspect

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"chsink/internal/cluster"
	"chsink/internal/decode"
	"chsink/internal/infer"
	"chsink/internal/schema"
	"chsink/internal/table"
	"chsink/source"
	"chsink/writer"
)

// rosterLimit bounds the wait for a group's members.
const rosterLimit = 15 * time.Second

// Finding is the outcome of one check.
type Finding struct {
	Level Level
	Text  string
	// Columns is set for a table that takes inserts.
	Columns []ColumnOrigin
}

// Level says whether a Finding calls for action.
type Level int

// The levels.
const (
	OK Level = iota
	// Note is a limit that the user may want to lift, or a setting that may not mean what it seems to.
	Note
	// Unverified is a condition that could not be read.
	Unverified
	// Warning is something that looks like a mistake, or will hold the mapping up unless it has ended when that starts.
	Warning
	Problem
)

// ColumnOrigin says what fills a column.
type ColumnOrigin struct{ Name, Type, Origin string }

// findingOf says what was found, unless there is an error.
func findingOf(err error, subject, found string) Finding {
	if errors.Is(err, writer.ErrUnverified) {
		return Finding{Level: Unverified, Text: subject + ": " + err.Error()}
	}
	if err != nil {
		return Finding{Level: Problem, Text: subject + ": " + err.Error()}
	}
	return Finding{Level: OK, Text: subject + ": " + found}
}

// CheckLogin words the outcome of a login to one server.
func CheckLogin(probe writer.Probe, username string) Finding {
	return findingOf(probe.Err, "connection", fmt.Sprintf("version %s, as user %s, shard %d", probe.Version, username, probe.Shard))
}

// Check tries the mapping's topics, tables and grants, and reports each finding as it is made.
// It leaves out the tables of databases that are missing, which the caller reports once for all mappings.
func (m *Mapping) Check(ctx context.Context, missing MissingDatabases, report func(Finding)) {
	c := checker{mapping: m, missing: missing, report: report, columns: map[string]bool{}, hasCheckedLetters: new(bool), hasUnmetCondition: new(bool)}
	c.excluded = decode.NewExcludeWatch(m.Config.Unnest, m.Config.Exclude)
	topics := c.checkTopics(ctx)
	c.checkGroup(ctx)

	options := m.Transcoder.Options()
	if options.Registry != nil && m.Transcoder.Format().Framed && options.SchemaFile == "" {
		c.checkRegistry(ctx)
	}

	if c.skipsFor("tables", databasesOf(m.Config)...) {
		return
	}

	samples, anyUsable := c.samplesToCheck(ctx, topics), false
	for _, name := range m.ownTables(topics) {
		if usable := c.checkTables(ctx, name, topics, c.samplesFor(ctx, name, topics, samples)); usable {
			anyUsable = true
		}
	}
	for _, warning := range c.excluded.Warnings() {
		report(Finding{Level: Warning, Text: warning})
	}
	c.checkSharedRules()
	if anyUsable {
		c.checkDeadLetters(ctx)
	}
}

// checker is one run of Check.
type checker struct {
	mapping *Mapping
	missing MissingDatabases
	report  func(Finding)
	// columns has the names of those that the mapping's own tables have or would get.
	columns map[string]bool
	// hasCheckedLetters says that a change stream's use of the dead-letter table has been tried.
	hasCheckedLetters *bool
	// hasUnmetCondition says that the source has named one, so no delivery is promised.
	hasUnmetCondition *bool
	// excluded sees the samples of all tables.
	excluded *decode.ExcludeWatch
}

// checkTopics returns all of the mapping's topics, though it tries only the first of a pattern's.
func (c checker) checkTopics(ctx context.Context) []string {
	m := c.mapping
	topics, err := m.topics(ctx)
	tried := topics
	if m.Config.TopicPattern != "" {
		c.report(findingOf(err, "topic_pattern", fmt.Sprintf("matches %d topic(s), for %d table(s)", len(topics), len(m.ownTables(topics)))))
		tried = topics[:min(len(topics), mostSampledTopics)]
	}

	for _, topic := range tried {
		partitions, err := m.Source.Check(ctx, topic)
		c.report(findingOf(err, "topic "+topic, fmt.Sprintf("%d partition(s) on source %s, read as group %s", partitions, m.Config.Source, m.Config.Group)))
		if err == nil {
			c.checkConditions(ctx, topic)
		}
	}
	return topics
}

// checkConditions passes on what the source says of its broker's settings.
func (c checker) checkConditions(ctx context.Context, topic string) {
	advisor, ok := c.mapping.Source.(source.Advisor)
	if !ok {
		return
	}
	levels := map[source.Verdict]Level{source.Met: OK, source.Unreadable: Unverified, source.Risky: Warning, source.Unmet: Problem}
	for _, advice := range advisor.Advise(ctx, topic) {
		c.report(Finding{Level: levels[advice.Verdict], Text: advice.Text})
		*c.hasUnmetCondition = *c.hasUnmetCondition || advice.Verdict == source.Unmet
	}
}

// checkGroup looks for members of other programs. They are no problem, as a check is usually
// run while the consumer that is to be replaced still works.
func (c checker) checkGroup(ctx context.Context) {
	roster, ok := c.mapping.Source.(source.Roster)
	if !ok {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, rosterLimit)
	defer cancel()

	group := c.mapping.Config.Group
	members, err := roster.ForeignMembers(ctx)
	switch {
	case len(members) > 0:
		foreign := source.ForeignMembersError{Group: group, Members: members}
		c.report(Finding{Level: Warning, Text: foreign.Error()})
	case err != nil:
		c.report(Finding{Level: Unverified, Text: "group " + group + ": cannot tell whether it has members of another program: " + err.Error()})
	default:
		c.report(findingOf(nil, "group "+group, "has no members of another program"))
	}
}

// checkRegistry tries the schema registry, and warns if the contexts of its schemas may have to be guessed.
func (c checker) checkRegistry(ctx context.Context) {
	client := c.mapping.Transcoder.Options().Registry
	failures, err := client.CheckNodes(ctx)
	c.report(findingOf(err, "schema registry", "answers"))
	if err != nil {
		return
	}

	for _, failure := range failures {
		c.report(Finding{Level: Warning, Text: "schema registry: a node fails, and a schema that only that one has makes dead letters: " + failure.Error()})
	}
	if doubt := client.DoubtAboutContexts(ctx); doubt != "" {
		c.report(Finding{Level: Warning, Text: "schema registry: " + doubt})
	}
}

func (c checker) checkDeadLetters(ctx context.Context) {
	m := c.mapping
	options, plan := m.Config.DeadLetters, m.DeadLetters.Plan()
	if publisher, ok := m.Source.(source.Publisher); ok && options.Topic != "" {
		err := publisher.CheckPublish(ctx, options.Topic)
		c.report(findingOf(err, "dead letters topic "+options.Topic, "takes messages; those too large for it go to the table"))
	}
	if options.Stop {
		c.report(findingOf(nil, "dead letters", "none; a bad message pauses the mapping"))
		return
	}
	if c.skipsFor("dead letters", plan.Table.Name.Database) {
		return
	}

	exists, replicated, err := m.Store.CheckDeadLetters(ctx, plan)
	found := "will be created at start"
	if exists {
		found = "takes inserts"
	} else if options.Topic != "" {
		found = "will be created when needed"
	}
	c.report(findingOf(err, "dead letters "+plan.Table.Name.String(), found))
	if err == nil && !replicated && cluster.HasQuorum(m.Config.Settings) {
		c.report(Finding{Level: Note, Text: "the dead-letter table is not replicated, so insert_quorum does not protect it; make it yourself, with a Replicated engine"})
	}
}

// checkTables checks one of the mapping's own tables and those of its routes. It reports
// whether they can be written to.
func (c checker) checkTables(ctx context.Context, own table.Name, topics []string, samples []Sample) bool {
	tables := c.mapping.tablesOf(own)
	version, err := tables.Load(ctx)
	if err != nil {
		c.report(findingOf(err, "table "+own.String(), ""))
		return false
	}

	if goOn := c.checkAbsent(ctx, tables, version, samples); !goOn {
		return false
	}
	c.noteColumns(version)
	for i, target := range c.mapping.Transcoder.Into(own).Targets() {
		if usable := c.checkTable(ctx, tables, version.DestinationsOf(i), target.Rules); !usable {
			return false
		}
		if target.Design != nil && target.Design.Lookup != nil {
			c.checkLookup(ctx, version.Plans.Tables[i].Table, target.Design.Lookup)
		}
	}
	c.checkVersions(ctx, own, version)
	c.checkTruncations(ctx, own, version, topics)
	c.checkMessages(ctx, tables, version, samples)
	c.checkStream(ctx, tables, version, samples)
	return true
}

func (c checker) checkTable(ctx context.Context, tables *schema.Tables, destinations []*schema.Destination, rules []decode.Rule) bool {
	m, first := c.mapping, destinations[0]
	name := first.Plan.Table.Name
	subject := "table " + name.String()
	if first.Plan.Table.Missing {
		c.report(findingOf(m.Store.CheckGrant(ctx, "CREATE TABLE", name), subject, "will be created from the first messages; sink preview shows how"))
		return true
	}

	takesInserts := findingOf(m.Store.CheckInsert(ctx, first.Insert), subject, "takes inserts")
	if takesInserts.Level == Problem {
		c.report(takesInserts)
		return false
	}
	takesInserts.Columns = c.columnOrigins(first.Plan, rules)
	c.report(takesInserts)

	if growth := m.Config.Schema; growth.AddColumns {
		c.report(findingOf(m.Store.CheckGrant(ctx, "ALTER ADD COLUMN", name), "new columns", fmt.Sprintf("allowed, up to %d in all", growth.MaxColumns)))
	}
	if m.Config.Schema.Widens() {
		err := m.Store.CheckGrant(ctx, "ALTER MODIFY COLUMN, ALTER COMMENT COLUMN, ALTER ADD CONSTRAINT", name)
		c.report(findingOf(err, "wider columns", "allowed"))
	}
	c.checkTrials(ctx, first)

	for _, d := range destinations {
		subject := "delivery " + m.Config.Delivery
		if len(destinations) > 1 {
			subject += fmt.Sprintf(" on shard %d", d.ShardIndex+1)
		}
		c.checkGuarantee(ctx, tables, d, subject)
	}
	return true
}

// checkLookup tries the grants that a table's lookup needs, if it has or will get one.
func (c checker) checkLookup(ctx context.Context, source *table.Table, lookup *infer.Lookup) {
	servers := c.mapping.Store
	own, view := lookup.Names(source.Name)
	if _, err := servers.Describe(ctx, own); err != nil && !source.Missing {
		return
	}

	found := "can be filled by its view"
	err := errors.Join(servers.CheckGrant(ctx, "SELECT", source.Name), servers.CheckGrant(ctx, "INSERT", own))
	if source.Missing {
		found = "will be created with it, and filled by the view " + view.Table
		err = errors.Join(err, servers.CheckGrant(ctx, "CREATE TABLE", own), servers.CheckGrant(ctx, "CREATE VIEW", view))
	}
	c.report(findingOf(err, "table "+own.String(), found))
}

// checkTrials tries the queries that find the rows which only the server refuses.
func (c checker) checkTrials(ctx context.Context, d *schema.Destination) {
	engine, found := writer.MergeTreeEngine, "can be found"
	if c.mapping.triesViews() {
		engine, found = writer.ViewEngine, "can be found, also those on which a view throws"
	}

	scratch, err := d.PassiveScratch(ctx, engine)
	if err != nil || len(scratch.Untried()) == 0 {
		c.report(findingOf(err, "refused rows", found))
		return
	}
	for _, why := range scratch.Untried() {
		c.report(Finding{Level: Unverified, Text: "refused rows: one that fails here would make the mapping wait, as it cannot be found: " + why.Error()})
	}
}

func (c checker) columnOrigins(plan *decode.Plan, rules []decode.Rule) []ColumnOrigin {
	var origins []ColumnOrigin
	inserted := plan.Columns // in the table's order, without those that the server fills
	for _, column := range plan.Table.Columns {
		origin := column.Kind + " " + column.Expression
		if len(inserted) > 0 && inserted[0].Name == column.Name {
			origin = c.originOf(inserted[0], rules)
			inserted = inserted[1:]
		}
		origins = append(origins, ColumnOrigin{column.Name, column.Type, origin})
	}
	return origins
}

func (c checker) originOf(column decode.Column, rules []decode.Rule) string {
	var origin string
	switch {
	case column.Constant != nil:
		origin = fmt.Sprintf("the value %q", column.Constant)
	case column.Meta == decode.MetaIndex:
		origin = "the element's index"
	case column.Meta != "":
		origin = "the message's " + string(column.Meta)
	case len(column.Paths) == 0:
		origin = "the unknown fields"
	case c.mapping.Transcoder.Options().Handler != nil:
		origin = "the handler"
	default:
		origin = "field " + strings.Join(column.Paths[0], " > ")
	}

	for _, rule := range rules {
		if rule.Name == column.Name && rule.Unit != "" {
			origin += ", in " + string(rule.Unit)
		}
		if rule.Name == column.Name && rule.Layout != "" {
			origin += ", like " + string(rule.Layout)
		}
	}
	if column.Expression != "" {
		origin += ", else " + column.Kind + " " + column.Expression
	}
	return origin
}
