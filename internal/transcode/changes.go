package transcode

import (
	"slices"

	"chsink/internal/decode"
	"chsink/internal/infer"
	"chsink/internal/table"
)

// Change is what one table needs before it can take some messages whole.
type Change struct {
	// Target is the table's index among the targets.
	Target int
	// Table is to be created if it is Missing, and else to be widened.
	Table   *table.Table
	Columns []table.Column
	// Key names the columns that identify a row, if the messages say.
	Key []string
	// NoOrder, if set, says why the table must not be created.
	NoOrder error
	// Design is the target's.
	Design *infer.Design
	// Warnings say where the columns may leave a change stream's copy unlike its source.
	Warnings []string
}

// Changes lists what the tables need for contents that were decoded by these plans.
func (p *Plans) Changes(contents []Content) []Change {
	if p.transcoder.signal != nil {
		return p.designedChanges(contents)
	}

	var changes []Change
	for at, plan := range p.Tables {
		fields := p.joinNewFields(at, contents)
		columns := fields.Cautious()
		if len(columns) == 0 {
			continue
		}
		key, noOrder := p.NewSortingKey(at, fields.Key, columns)
		if !p.transcoder.options.Growth.AddColumns {
			columns = p.withNamedColumns(p.rulesForNewTable(at, fields), columns)
		}
		p.markVersions(columns)

		change := Change{Target: at, Table: plan.Table, Columns: columns, Key: key, NoOrder: noOrder}
		p.transcoder.followOrigins(&change, fields)
		changes = append(changes, change)
	}
	return changes
}

// markVersions has a new version column say that it gets positions in the source's log, if it does.
func (p *Plans) markVersions(columns []table.Column) {
	options := p.transcoder.options.Debezium
	if options == nil || !options.VersionsFromSource() {
		return
	}
	for i, c := range columns {
		if c.Name == options.VersionColumn {
			columns[i] = table.Column{Name: c.Name, Type: "UInt64", FromSource: true}
		}
	}
}

// joinNewFields merges what the contents say of one table, as far as the table has room.
func (p *Plans) joinNewFields(at int, contents []Content) *infer.Columns {
	room := p.transcoder.options.Growth.MaxColumns
	if definition := p.Tables[at].Table; !definition.Missing {
		room = max(room-len(definition.Columns), 1)
	}

	joined := &infer.Columns{}
	for i := range contents {
		if fields := contents[i].NewFields(at); fields != nil {
			joined.Merge(fields, room)
		}
	}
	return joined
}

// withNamedColumns adds the columns that the configuration names and no message has had yet.
// A table that cannot be widened later needs them from the start.
func (p *Plans) withNamedColumns(rules []decode.Rule, columns []table.Column) []table.Column {
	unknownFields := decode.Rule{Name: p.transcoder.options.Unknown.Column()}
	for _, rule := range append(slices.Clip(rules), unknownFields) {
		if rule.Name != "" && !hasColumn(columns, rule.Name) {
			columns = append(columns, table.Column{Name: rule.Name, Type: typeByRule(rule, "Nullable(String)")})
		}
	}
	return columns
}
