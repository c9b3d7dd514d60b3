package mirror

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"chsink/internal/schema"
	"chsink/internal/transcode"
	"chsink/source"
	"chsink/writer"
)

// The broker is asked about a topic so often, and for so long each time, before a truncation is refused.
const (
	topicTries            = 3
	topicWait, topicPause = 10 * time.Second, 500 * time.Millisecond
)

// obstacles is what stands in the way of one topic's truncations. Each text is empty if that does not.
type obstacles struct {
	// order says why the topic's offsets may not order all of its rows.
	order string
	// otherWriter is what else fills the tables.
	otherWriter string
	// subjects says why the tables may have the rows of several source tables, each from a subject of its own.
	subjects string
	// engine says why a table cannot be reached by a mutation.
	engine string
}

// Review returns the reasons of the truncations that must become dead letters. It changes nothing.
func (t *Truncator) Review(ctx context.Context, version *schema.Version, truncations []transcode.Truncation) (map[transcode.MessageID]error, error) {
	if len(truncations) == 0 {
		return nil, nil
	}

	refusals := map[transcode.MessageID]error{}
	byPartition := map[source.Partition]obstacles{}
	for _, truncation := range truncations {
		found, isKnown := byPartition[truncation.Partition]
		if !isKnown {
			var err error
			if found, err = t.findObstacles(ctx, version, truncation.Partition); err != nil {
				return nil, err
			}
			byPartition[truncation.Partition] = found
		}

		if found != (obstacles{}) || !t.options.AppliesTruncations() {
			refusals[truncation.MessageID] = t.refusal(truncation, found)
		}
	}
	return refusals, nil
}

// WhyNotApply says why a truncation of the topic would be a dead letter now, or is empty.
func (t *Truncator) WhyNotApply(ctx context.Context, version *schema.Version, topic string) (string, error) {
	found, err := t.findObstacles(ctx, version, source.Partition{Topic: topic})
	return found.String(), err
}

func (o obstacles) String() string {
	var all []string
	if o.order != "" {
		all = append(all, o.order)
	}
	if o.otherWriter != "" {
		all = append(all, o.otherWriter+" fills the same table")
	}
	if o.subjects != "" {
		all = append(all, o.subjects)
	}
	if o.engine != "" {
		all = append(all, o.engine)
	}
	return strings.Join(all, ", and ")
}

func (t *Truncator) findObstacles(ctx context.Context, version *schema.Version, p source.Partition) (found obstacles, err error) {
	if found.engine, err = whyNoMutation(ctx, version); err != nil {
		return found, err
	}
	if found.otherWriter, err = t.stream.OtherWriter(ctx, p.Topic); err != nil {
		return found, err
	}

	found.subjects = t.whyOtherSubjects(p)

	found.order, err = t.whyUnordered(ctx, p)
	for try := 1; err != nil && try < topicTries && pause(ctx, topicPause); try++ {
		found.order, err = t.whyUnordered(ctx, p)
	}
	if err != nil {
		found.order = fmt.Sprintf("the partitions of %s are not known (%v)", p.Topic, err)
	}
	return found, ctx.Err()
}

// whyOtherSubjects is empty unless a source.SubjectLog may bring more than one subject. Debezium gives
// each source table a subject, and one log usually has them all.
func (t *Truncator) whyOtherSubjects(p source.Partition) string {
	_, isSubjectLog := t.stream.Source.(source.SubjectLog)
	filters := t.stream.Filters
	switch {
	case !isSubjectLog:
		return ""
	case len(filters) != 1 || strings.ContainsAny(filters[0], "*>"):
		return "the mapping's subjects are not one subject without * or >, so other source tables may fill the same table"
	case p.Name != "" && p.Name != filters[0]:
		return "the former filter " + p.Name + " has read the truncation, which may be that of another source table"
	}
	return ""
}

// whyNoMutation names a table whose rows a mutation at its addresses would miss.
func whyNoMutation(ctx context.Context, version *schema.Version) (string, error) {
	for _, d := range version.Destinations {
		name := d.Plan.Table.Name
		if d.Plan.Table.Missing || d.Plan.Table.Planned {
			continue
		}
		guard, err := d.Guard(ctx, schema.AnyGuard)
		if writer.IsMissing(err) {
			continue
		}
		if err != nil {
			return "", err
		}

		replicates := strings.HasPrefix(guard.Engine, "Replicated") || guard.SharesStorage
		switch {
		case !strings.HasSuffix(guard.Engine, "MergeTree"):
			return fmt.Sprintf("the engine of %s is %s, so the statement must name the table that has the rows", name, guard.Engine), nil
		case guard.Balanced && !replicates:
			return fmt.Sprintf("%s is not replicated, and its address answers as several servers", name), nil
		}
	}
	return "", nil
}

// whyUnordered is empty if the partition is the only one of its topic. A topic never loses partitions, and for filters see whyOtherSubjects.
func (t *Truncator) whyUnordered(ctx context.Context, p source.Partition) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, topicWait)
	defer cancel()

	partitions, err := t.stream.Source.Check(ctx, p.Topic)
	switch {
	case err != nil:
		return "", err
	case partitions != 1:
		return fmt.Sprintf("%s has %d partitions", p.Topic, partitions), nil
	case !t.stream.Replays || p.TopicID == "":
		return "", nil
	}

	id, err := t.presentID(ctx, p.Topic)
	if err == nil && id != p.TopicID {
		return p.Topic + " has been created again since", nil
	}
	return "", err
}

// presentID reads a topic's id from its newest message.
func (t *Truncator) presentID(ctx context.Context, topic string) (id string, err error) {
	if sampler, canSample := t.stream.Source.(source.Sampler); canSample {
		err = sampler.Sample(ctx, topic, 1, func(chunk *source.Chunk) error {
			defer chunk.Release()
			if len(chunk.Messages) > 0 {
				id = chunk.Messages[0].Partition.TopicID
			}
			return nil
		})
	}
	if err == nil && id == "" {
		err = errors.New("it has no message that shows whether it has been created again")
	}
	return id, err
}

// refusal words a dead letter's reason, which ends with the statements to run.
func (t *Truncator) refusal(truncation transcode.Truncation, found obstacles) error {
	why := found.String()
	steps := "replay any older dead letters"
	if why == "" {
		why = "debezium.truncate is not apply"
		steps = "set debezium.truncate: apply and replay this dead letter, or " + steps
	}

	hasOrder := t.options.VersionsFromSource() || found.order == ""
	switch {
	case !hasOrder:
		steps = "no offset tells the older rows from the newer, so run this on each shard, and then take a new snapshot of the source table"
	case found.order != "":
		steps = "wait until the lag is gone, " + steps + ", and then run on each shard"
	default:
		steps += " and then run on each shard"
	}

	// In a table that is shared, a statement that could be pasted would remove the others' rows.
	ownRows := "<the row is from " + truncation.Partition.Topic + ">"
	if found.subjects != "" {
		ownRows = "<the row is from the truncated table>"
	}
	isShared := found.otherWriter != "" || found.subjects != ""

	var statements []string
	for _, deletion := range t.deletionsBelow(truncation.Version) {
		statement := deletion.SQL()
		switch {
		case hasOrder && isShared:
			statement += " AND " + ownRows
		case isShared:
			statement = "ALTER TABLE " + deletion.Table.SQL() + " DELETE WHERE " + ownRows
		case !hasOrder:
			statement = "TRUNCATE TABLE " + deletion.Table.SQL()
		}
		statements = append(statements, statement)
	}
	return fmt.Errorf("the source table has been truncated, and its old rows are still here, as %s; %s: %s", why, steps, strings.Join(statements, "; "))
}
