package inspect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"chsink/internal/decode"
	"chsink/internal/deliver"
	"chsink/internal/mirror"
	"chsink/internal/schema"
	"chsink/internal/status"
	"chsink/internal/store"
	"chsink/internal/table"
	"chsink/internal/transcode"
	"chsink/source"
	"chsink/writer"
)

// previewPerTopic is about how many of a topic's newest messages are shown.
const previewPerTopic = 10

// Viewer is shown what a preview finds, in order.
type Viewer interface {
	// WouldCreate, WouldAdd and WouldWiden name what a run would do to a table before it writes the samples.
	WouldCreate(statement string)
	WouldAdd(to table.Name, columns []table.Column)
	WouldWiden(in table.Name, old, wider table.Column)
	// WouldDelete is what a run would do to a table for a truncation.
	WouldDelete(statement string)
	// Row is one row in JSON. The table is empty unless the mapping has routes.
	Row(table, row string)
	DeadLetter(sample Sample, cause error)
	// WouldWait is a message on which a view throws, in a mapping that then waits.
	WouldWait(sample Sample, cause error)
	// Untried names a view that the rows do not pass through, and says why.
	Untried(why error)
	// Unfilled names a column that no sample has a value for.
	Unfilled(column status.UnfilledColumn)
	// Unmatched warns of a path of exclude that no sample has.
	Unmatched(warning string)
	// NoWitness says that the server has thrown for samples and taken none, so that a run may blame none.
	NoWitness()
}

// Preview shows what messages would give, and counts that. It takes them from the file or, if that
// is nil, from the end of the mapping's topics. The server evaluates the rows, so they have
// its defaults, and meet its constraints and its views.
func (m *Mapping) Preview(ctx context.Context, file io.Reader, viewer Viewer) (transcode.Tally, error) {
	topics, err := m.topics(ctx)
	if err != nil {
		return transcode.Tally{}, err
	}
	names := m.ownTables(topics)
	if len(names) == 0 {
		return transcode.Tally{}, fmt.Errorf("no topic matches %s, so there is no table to try", m.Config.TopicPattern)
	}
	samples, err := m.samples(ctx, file, topics, previewPerTopic)
	if err != nil {
		return transcode.Tally{}, err
	}

	p := &preview{viewer: viewer, waitsForViews: !m.triesViews(), excluded: decode.NewExcludeWatch(m.Config.Unnest, m.Config.Exclude)}
	for _, name := range names {
		own := slices.DeleteFunc(slices.Clone(samples), func(s Sample) bool { return m.Config.TableFor(s.Partition.Topic) != name })
		if len(own) == 0 && m.Config.TopicPattern != "" {
			continue
		}
		p.truncator = mirror.NewTruncator(m.streamInto(name))
		err := p.showTable(ctx, m.tablesOf(name), own)
		if file != nil && errors.Is(err, transcode.ErrNoOrder) {
			err = fmt.Errorf("%w\nA file of samples never has keys. Without the file, the preview reads those of the topic", err)
		}
		if err != nil {
			return p.tally, err
		}
	}

	for _, warning := range p.excluded.Warnings() {
		viewer.Unmatched(warning)
	}
	if p.hasThrown && p.tally.Rows == 0 {
		viewer.NoWitness()
	}
	return p.tally, nil
}

// preview is one run of Preview.
type preview struct {
	viewer        Viewer
	waitsForViews bool
	// excluded sees the samples of all tables.
	excluded *decode.ExcludeWatch
	// truncator is that of the table that is being shown.
	truncator *mirror.Truncator
	// hasThrown says that a sample is shown as a dead letter for an error, and not for a constraint.
	hasThrown bool
	tally     transcode.Tally
}

func (p *preview) showTable(ctx context.Context, tables *schema.Tables, samples []Sample) error {
	version, err := tables.Load(ctx)
	if err != nil {
		return err
	}
	version, err = p.pretendToGrow(ctx, tables, version, samples)
	if err != nil {
		return err
	}
	decoder, err := version.Plans.NewDecoder()
	if err != nil {
		return err
	}
	decoder.WatchExclude(p.excluded)

	// A table that is still missing gets no rows, and no scratch.
	scratches := make([]store.Scratch, len(version.Plans.Tables))
	for i := range scratches {
		d := version.DestinationsOf(i)[0]
		if d.Plan.Table.Missing {
			continue
		}
		if scratches[i], err = d.PassiveScratch(ctx, writer.MemoryEngine); err != nil {
			return err
		}
		for _, why := range scratches[i].Untried() {
			p.viewer.Untried(why)
		}
	}

	for _, sample := range samples {
		if err := p.showSample(ctx, version, decoder, scratches, sample); err != nil {
			return err
		}
	}

	unfilled, _ := version.Plans.Coverage().Unfilled(status.MostUnfilled)
	for _, column := range unfilled {
		column.Rows = min(column.Rows, int64(p.tally.Rows)) // growth has had the samples decoded twice
		p.viewer.Unfilled(column)
	}
	return nil
}

// pretendToGrow shows the changes that a run would begin with, and returns the version that they would give.
func (p *preview) pretendToGrow(ctx context.Context, tables *schema.Tables, version *schema.Version, samples []Sample) (*schema.Version, error) {
	if !tables.CanGrow() && !version.Plans.Tables[0].Table.Missing {
		return version, nil
	}
	decoder, err := version.Plans.NewDecoder()
	if err != nil {
		return nil, err
	}
	content, err := decoder.Decode(ctx, messagesOf(samples), nil)
	if err != nil {
		return nil, err
	}

	isOutdated, err := tables.RequireTables(ctx, version, []transcode.Content{content})
	if isOutdated {
		err = fmt.Errorf("%s has just been created; run the preview again", tables.Main())
	}
	if err != nil {
		return nil, err
	}

	var definitions []*table.Table
	for _, plan := range version.Plans.Tables {
		definitions = append(definitions, plan.Table)
	}
	changes, err := tables.Changes(ctx, version, []transcode.Content{content})
	if err != nil {
		return nil, err
	}
	for _, change := range changes {
		grown := *change.Table
		grown.Planned = true
		if grown.Missing {
			statements, err := change.CreateStatements()
			if err != nil {
				return nil, err
			}
			for _, statement := range statements.InOrder() {
				p.viewer.WouldCreate(statement)
			}
			grown.Missing = false
			grown.Columns = change.Columns
		} else {
			p.viewer.WouldAdd(grown.Name, change.Columns)
			grown.Columns = slices.Concat(grown.Columns, change.Columns)
		}
		definitions[change.Target] = &grown
	}
	for _, w := range version.Plans.Widenings([]transcode.Content{content}) {
		p.viewer.WouldWiden(definitions[w.Target].Name, w.Old, w.Wider)
		definitions[w.Target] = definitions[w.Target].With(w.Wider)
		definitions[w.Target].Planned = true
	}
	return tables.Compile(definitions, version.Shards)
}

func (p *preview) showSample(ctx context.Context, version *schema.Version, decoder *transcode.Decoder, scratches []store.Scratch, sample Sample) error {
	content, err := decoder.Decode(ctx, []source.Message{sample.Message}, nil)
	if err == nil {
		err = p.showTruncation(ctx, version, &content.Tally)
	}
	if err != nil {
		return err
	}

	// No row is shown before every table has taken its own: a message gives all its rows or none.
	rows := make([][]string, len(scratches))
	for i, scratch := range scratches {
		if scratch == nil {
			continue
		}
		var refusal *writer.Error
		if rows[i], refusal, err = scratch.Try(ctx, content.Blocks(i)...); err != nil {
			return err
		}
		if refusal != nil && refusal.Class == writer.View && p.waitsForViews {
			p.tally.Messages++
			p.viewer.WouldWait(sample, deliver.RefusalReason(refusal))
			return nil
		}
		if refusal != nil {
			p.hasThrown = p.hasThrown || !writer.ViolatesConstraint(refusal)
			rows = nil
			content.Tally.Rows = 0
			content.Tally.DeadLetters = 1
			content.Tally.First = &transcode.Failure{Cause: deliver.RefusalReason(refusal)}
			break
		}
	}

	p.tally.Add(content.Tally)
	for i, ofTable := range rows {
		var name string
		if len(rows) > 1 {
			name = content.Plans.Tables[i].Table.Name.Table
		}
		for _, row := range ofTable {
			p.viewer.Row(name, row)
		}
	}
	if failure := content.Tally.First; failure != nil {
		p.viewer.DeadLetter(sample, failure.Cause)
	}
	return nil
}
