package inspect

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"chsink/internal/decode"
	"chsink/internal/format/debezium"
	"chsink/internal/printable"
	"chsink/internal/schema"
	"chsink/internal/table"
	"chsink/internal/transcode"
	"chsink/writer"
)

// mostRemedies bounds the source tables for which one warning prints a statement.
const mostRemedies = 5

// streamChecker says what would keep the tables of one change stream from equalling their source.
type streamChecker struct {
	checker
	options *debezium.Options
	survey  transcode.Survey
}

// checkStream checks a topic's own table and those of its routes against its sampled events.
func (c checker) checkStream(ctx context.Context, tables *schema.Tables, version *schema.Version, samples []Sample) {
	s := streamChecker{checker: c, options: c.mapping.Transcoder.Options().Debezium}
	if s.options == nil {
		return
	}
	subject := "change stream of " + tables.Main().String()

	var err error
	s.survey, err = version.Plans.Survey(ctx, messagesOf(samples))
	switch {
	case err != nil:
		s.report(Finding{Level: Unverified, Text: subject + ": " + err.Error()})
	case len(s.survey.Sources) == 0:
		s.report(Finding{Level: Note, Text: subject + ": there is no event to compare the table's keys with; run the check again when there are some"})
	case len(s.survey.Key) == 0:
		s.checkWithoutKeys(subject)
	}

	for _, plan := range s.plansOnceCreated(ctx, tables, version, samples) {
		if plan.Table.Missing {
			continue
		}
		if warning := tables.EngineWarning(plan); warning != "" {
			s.warn(warning)
		}
		if len(s.survey.Key) > 0 {
			s.checkKeys(streamKeys{plan: plan, options: s.options, fields: s.survey.Key})
		}
	}
	s.checkConditions(subject)
	s.checkLargeValues(ctx, version)
}

// checkWithoutKeys says what cannot be checked in events that have no key.
func (s streamChecker) checkWithoutKeys(subject string) {
	s.report(Finding{Level: Note, Text: subject + ": the events have no key, so only you can know that no two rows of the source share a sorting key"})

	// Where keys are ignored, the source's table may have one, and its deletes then come with made-up values.
	remedies := s.remediesAtSource(func(from *transcode.SourceTable) bool { return from.LacksBefore })
	if s.options.IgnoresKeys && remedies != "" {
		s.warn(subject + ": a subject is no key, and no sampled update shows that the source sends the old row.\n" +
			"A deleted row then stays, as a rule with a dead letter, if the table's keys use a field outside the source's primary key. " +
			"An update with an unchanged large value is a dead letter.\nTo prevent both, " + remedies)
	}
}

// warn keeps the names that come from messages from steering the terminal.
func (s streamChecker) warn(text string) {
	s.report(Finding{Level: Warning, Text: printable.Lines(text)})
}

// plansOnceCreated has each missing table as the samples would make it. One that they would not make stays missing.
func (s streamChecker) plansOnceCreated(ctx context.Context, tables *schema.Tables, version *schema.Version, samples []Sample) []*decode.Plan {
	var definitions []*table.Table
	for _, plan := range version.Plans.Tables {
		definitions = append(definitions, plan.Table)
	}
	if !slices.ContainsFunc(definitions, func(t *table.Table) bool { return t.Missing }) {
		return version.Plans.Tables
	}

	changes, err := changesFor(ctx, tables, version, samples)
	for _, change := range changes {
		if change.Table.Missing && change.NoOrder == nil {
			definitions[change.Target] = change.Planned()
		}
	}
	if err == nil {
		var planned *schema.Version
		if planned, err = tables.Compile(definitions, version.Shards); err == nil {
			return planned.Plans.Tables
		}
	}
	s.report(Finding{Level: Unverified, Text: fmt.Sprintf("the keys that %s would be created with: %v", tables.Main(), err)})
	return version.Plans.Tables
}

func changesFor(ctx context.Context, tables *schema.Tables, version *schema.Version, samples []Sample) ([]schema.Change, error) {
	decoder, err := version.Plans.NewDecoder()
	if err != nil {
		return nil, err
	}
	content, err := decoder.Decode(ctx, messagesOf(samples), nil)
	if err != nil {
		return nil, err
	}
	return tables.Changes(ctx, version, []transcode.Content{content})
}

// checkKeys compares what decides a row's place with the events' key.
func (s streamChecker) checkKeys(k streamKeys) {
	name, keys := k.plan.Table.Name, k.plan.Table.Keys
	if shardColumn, _ := s.mapping.Config.ShardBy.Column(); shardColumn != "" && k.plan.HasShards() {
		s.checkPlace(k, "shard_by", []string{shardColumn}, "remove shard_by, so that the events' key chooses the shard")
	}
	if !keys.Replaces() {
		return
	}

	if unsorted := k.unsorted(); len(unsorted) > 0 {
		for i, field := range unsorted {
			unsorted[i] = strconv.Quote(field)
		}
		s.warn(fmt.Sprintf("table %s: the sorting key lacks the field %s of the events' key, so rows that differ only in that collapse into one; use %s",
			name, strings.Join(unsorted, " and "), k.orderBy()))
	}
	s.checkPlace(k, "the sorting key", keys.Sorting, "use "+k.orderBy())
	s.checkPlace(k, "the partition key", keys.Partition, "use "+k.orderBy()+", and partition by those columns or not at all")
}

// checkPlace warns of the columns in one of a table's keys whose old values an event does not tell.
func (s streamChecker) checkPlace(k streamKeys, place string, columns []string, remedy string) {
	subject := fmt.Sprintf("table %s: %s", k.plan.Table.Name, place)
	if changing := k.among(columns, ofEvent); len(changing) > 0 {
		s.warn(fmt.Sprintf("%s uses %s, which differs in each event, so updates and deletes leave the old row; %s", subject, strings.Join(changing, ", "), remedy))
	}
	s.warnOfOldRows(subject, k.among(columns, ofRow), "An update that changes such a value then leaves the old row, and a delete is a dead letter", remedy)
}

// checkConditions warns of a filter or a route for which an event does not tell where its row has been.
func (s streamChecker) checkConditions(subject string) {
	if len(s.survey.Key) == 0 {
		return
	}
	const harm = "An update or a delete then puts a deleted row into each table that may have the old one, " +
		"which finds that row only in a ReplacingMergeTree that is ordered by the key alone"
	k := streamKeys{options: s.options, fields: s.survey.Key}
	for _, condition := range s.mapping.Transcoder.Conditions() {
		outside := slices.DeleteFunc(condition.Fields, func(field string) bool { return k.steadinessOfField(field) != ofRow })
		s.warnOfOldRows(subject+": "+condition.Name, outside, harm, "let it use only the fields of the key")
	}
}

// warnOfOldRows warns of values outside the key, unless the events have them as they were before a change.
func (s streamChecker) warnOfOldRows(subject string, outside []string, harm, otherwise string) {
	remedies := s.remediesAtSource(func(from *transcode.SourceTable) bool { return from.LacksBefore || s.options.Flattened })
	if len(outside) == 0 || remedies == "" {
		return
	}
	s.warn(fmt.Sprintf("%s uses %s, outside the events' key (%s), and no sampled update shows that the source sends the old row.\n%s.\nEither %s\nor %s",
		subject, strings.Join(outside, ", "), strings.Join(s.survey.Key, ", "), harm, remedies, otherwise))
}

// remediesAtSource says how to have whole old rows sent for the chosen source tables. It is empty if there are none.
func (s streamChecker) remediesAtSource(needsOne func(*transcode.SourceTable) bool) string {
	var remedies []string
	for _, from := range s.survey.Sources {
		if remedy := s.remedyAt(from.Origin); needsOne(from) && !slices.Contains(remedies, remedy) {
			remedies = append(remedies, remedy)
		}
	}
	if more := len(remedies) - mostRemedies; more > 0 {
		remedies = append(remedies[:mostRemedies], fmt.Sprintf("do the same for %d more table(s)", more))
	}
	return strings.Join(remedies, "\nand ")
}

func (s streamChecker) remedyAt(origin debezium.Origin) string {
	name := "SCHEMA.TABLE"
	if origin.Table != "" {
		name = postgresName(origin.Table)
	}
	if origin.Table != "" && origin.Schema != "" {
		name = postgresName(origin.Schema) + "." + name
	}
	identity := "run on PostgreSQL: ALTER TABLE " + name + " REPLICA IDENTITY FULL"

	isPostgres := origin.Connector == "postgresql" || origin.Connector == ""
	switch {
	case s.options.Flattened && isPostgres:
		return "remove ExtractNewRecordState and debezium.flattened, and " + identity
	case s.options.Flattened:
		return "remove ExtractNewRecordState and debezium.flattened"
	case isPostgres:
		return identity
	case origin.Connector == "mongodb":
		return "enable the collection's pre-images, and set the connector's capture.mode to change_streams_update_full_with_pre_image"
	}
	return "have the source log all columns of a changed row"
}

var isPlainInPostgres = regexp.MustCompile(`^[a-z_][a-z0-9_]*$`)

func postgresName(name string) string {
	if isPlainInPostgres.MatchString(name) {
		return name
	}
	return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
}

// checkLargeValues tries what it takes to carry an unchanged large value over from its row's earlier version.
func (s streamChecker) checkLargeValues(ctx context.Context, version *schema.Version) {
	if !slices.ContainsFunc(s.survey.Sources, func(from *transcode.SourceTable) bool { return from.LacksValues }) {
		return
	}
	for _, plan := range version.Plans.Tables {
		s.checkGrant(ctx, "SELECT", plan.Table.Name, "an update that has one")
	}

	// The dead-letter table is the same for all tables of the mapping.
	if *s.hasCheckedLetters {
		return
	}
	*s.hasCheckedLetters = true

	s.checkGrant(ctx, "SELECT", s.mapping.DeadLetters.Plan().Table.Name, "an update that has one")

	moves, privileges := s.mapping.DeadLetters.Moves().Plan().Table.Name, "INSERT, SELECT"
	if _, err := s.mapping.Store.Describe(ctx, moves); err != nil {
		privileges = "CREATE TABLE, " + privileges
	}
	if s.mapping.Config.KeepsPositions() {
		s.warn("unchanged large values: under dead_letters.keep: position, none is carried over to a changed key from an earlier batch, " +
			"or past a dead letter that has not been replayed; have the source log whole rows (REPLICA IDENTITY FULL)")
	} else {
		s.checkGrant(ctx, privileges, moves, "a change of the key of a row that has one")
	}

	const noTable = "unchanged large values: dead letters go to no table, as %s is set, so %s; remove that key, or have the source log whole rows (REPLICA IDENTITY FULL)"
	switch letters := s.mapping.Config.DeadLetters; {
	case letters.Stop:
		s.warn(fmt.Sprintf(noTable, "dead_letters.stop", "an update whose value cannot be carried over pauses the mapping"))
	case letters.Topic != "":
		s.warn(fmt.Sprintf(noTable, "dead_letters.topic", "values are carried over only within a batch"))
	}
}

// checkGrant warns of a missing grant, without which such a change is a dead letter.
func (s streamChecker) checkGrant(ctx context.Context, privileges string, name table.Name, change string) {
	err := s.mapping.Store.CheckGrant(ctx, privileges, name)
	switch {
	case errors.Is(err, writer.ErrUnverified):
		s.report(findingOf(err, "unchanged large values, from "+name.String(), ""))
	case err != nil:
		s.warn(fmt.Sprintf("unchanged large values cannot be carried over without %s, so %s is a dead letter: %v", name, change, err))
	}
}
