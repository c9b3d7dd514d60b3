package transcode

import (
	"slices"

	"chsink/internal/datum"
	"chsink/internal/decode"
	"chsink/internal/format"
	"chsink/internal/format/debezium"
	"chsink/internal/format/otlp"
	"chsink/internal/registry"
	"chsink/source"
)

// dispatcher takes the records of a message to the tables, by the quickest way that the mapping
// allows. It belongs to one Decoder.
//
// A record goes straight to the columns unless something has to look at it first: unnest, exclude,
// or a condition on its fields. It is then put into the tree whole, and each table reads that.
type dispatcher struct {
	transcoder *Transcoder
	tables     []*format.Row
	router     *router // nil without a filter or routes
	tree       *datum.Tree
	splitter   *decode.Splitter
	signal     *otlp.Reader  // nil unless the format has signals
	stream     *changeStream // nil unless the messages are change events
	watch      rowWatch
	// isWhole says that records go through the tree.
	isWhole bool

	// record is the latest of the current message, or nil if the format has no records.
	record format.Record
	// records counts those of the message so far.
	records int
	// failed is the table that has refused it.
	failed int
	// appendScope is bound once, not for each record.
	appendScope func(*decode.Scope) error
}

// numberedRecord may have fields that its schema does not name. Their number is known after Append.
type numberedRecord interface{ UnnamedFields() int }

func newDispatcher(t *Transcoder, tables []*format.Row, tree *datum.Tree) *dispatcher {
	d := &dispatcher{transcoder: t, tables: tables, tree: tree, watch: rowWatch{tables: tables}}
	if t.signal == nil {
		d.splitter = decode.NewSplitter(tree, t.options.Unnest, t.options.Exclude)
	} else {
		d.splitter = decode.NewOutlineSplitter(tree, t.signal.Outline, t.options.Exclude)
		d.signal = otlp.NewReader(t.signal, t.format.JSON, tree, d.splitter)
		d.watch.mostOfMessage = t.mostRowBytes()
	}
	d.router = newRouter(t, tree, d.splitter)
	d.isWhole = d.plansNeedWholeRecords() || d.router != nil && d.router.needsFields()
	d.appendScope = func(scope *decode.Scope) error { return d.giveScope(0, scope) }
	return d
}

func (d *dispatcher) plansNeedWholeRecords() bool {
	return slices.ContainsFunc(d.tables, func(row *format.Row) bool { return row.Plan().NeedsWholeRecord() })
}

// begin starts a message, or with nil lets go of the last.
func (d *dispatcher) begin(m *source.Message) {
	d.record, d.records, d.failed = nil, 0, 0
	d.watch.ofMessage = 0
	if d.router != nil {
		d.router.begin(m)
	}
	if d.stream != nil && m == nil {
		d.stream.endRun()
	}
}

// reader returns the function that appends the rows of a message.
func (d *dispatcher) reader() func(*source.Message) error {
	t := d.transcoder
	if t.newKeyReader != nil {
		readKey := t.newKeyReader()
		for _, row := range d.tables {
			row.FramedKey = readKey
		}
	}

	if d.signal != nil {
		give := d.giveScope
		return func(m *source.Message) error { return d.signal.Each(m.Value, give) }
	}
	if t.newReader == nil {
		return d.jsonReader()
	}
	reader, appendRecord := t.newReader(d.tables[0].Plan()), d.giveRecord
	if events, isStream := reader.(*debezium.Reader); isStream {
		d.stream = newChangeStream(d, events)
		return d.stream.read
	}
	return func(m *source.Message) error { return reader.Each(m, appendRecord) }
}

// jsonReader reads JSON that is in no envelope.
func (d *dispatcher) jsonReader() func(*source.Message) error {
	read := d.tables[0].JSON
	if !d.readsJSONInOnePass() {
		walker := &decode.Walker{}
		split := d.split
		read = func(text []byte) error { return walker.Records(text, d.tree, split) }
	}

	if d.transcoder.options.Registry == nil {
		return func(m *source.Message) error { return read(m.Value) }
	}
	schemas := d.transcoder.jsonSchemas.Finder()
	return func(m *source.Message) error {
		text, err := schemas.Strip(m, registry.Value)
		if err != nil {
			return err
		}
		return read(text)
	}
}

// readsJSONInOnePass reports whether one table takes the records as they are, and gives it any filter.
func (d *dispatcher) readsJSONInOnePass() bool {
	if d.plansNeedWholeRecords() || len(d.transcoder.conditions) > 0 {
		return false
	}
	return d.router == nil || d.tables[0].SetGate(d.router.scope.Fields(), d.router.passes)
}

// giveRecord gives a record to the tables that take it.
func (d *dispatcher) giveRecord(record format.Record) error {
	d.record = record
	if d.isWhole {
		return d.giveWhole(record)
	}

	for _, row := range d.tables {
		row.Index = d.records
	}
	d.records++
	if d.router == nil {
		return d.tables[0].Append(record)
	}
	return d.eachTaker(0, func(row *format.Row) error { return row.Append(record) })
}

func (d *dispatcher) giveWhole(record format.Record) error {
	d.tree.Rewind(datum.Mark{})
	n, err := record.Append(d.tree)
	if numbered, ok := record.(numberedRecord); ok && err == nil {
		err = d.tables[0].NoteUnnamed(numbered.UnnamedFields())
	}
	if err != nil {
		return err
	}
	return d.split(n)
}

// split gives the tables the scopes of a record in the tree.
func (d *dispatcher) split(record datum.Node) error {
	d.records++
	return d.splitter.Each(record, d.records-1, d.appendScope)
}

// giveScope gives a record or an element to the families that take it. member is its table's place in each.
func (d *dispatcher) giveScope(member int, scope *decode.Scope) error {
	give := func(row *format.Row) error {
		before := row.Spent()
		if err := row.FromScope(scope); err != nil {
			return err
		}
		return d.watch.add(row.Spent() - before)
	}
	if d.router == nil {
		return d.blame(member, give(d.tables[member]))
	}

	// A parent's values are read again for each element, so the message's allowance limits that too.
	if err := d.tables[0].Spend(d.router.look(d.splitter, d.tree)); err != nil {
		return err
	}
	return d.eachTaker(member, give)
}

func (d *dispatcher) eachTaker(member int, give func(*format.Row) error) error {
	takers, err := d.router.route()
	if err != nil {
		return err
	}
	for family, takes := range takers {
		if !takes {
			continue
		}
		at := family*d.transcoder.familySize() + member
		if err := give(d.tables[at]); err != nil {
			return d.blame(at, err)
		}
	}
	return nil
}

// blame notes the table that has refused a record, and names it unless it is the mapping's own.
func (d *dispatcher) blame(at int, err error) error {
	if err == nil {
		return nil
	}

	d.failed = at
	if name := d.tables[at].Plan().Table.Name; name != d.transcoder.own {
		return decode.Within("for "+name.String(), err)
	}
	return err
}
