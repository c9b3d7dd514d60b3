package transcode

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"chsink/internal/datum"
	"chsink/internal/decode"
	"chsink/internal/format"
	"chsink/internal/problem"
	"chsink/internal/registry"
	"chsink/internal/status"
	"chsink/source"
)

// LargeBuffer is the size from which a buffer that one message has blown up is not kept.
const LargeBuffer = 2 << 20

// Decoder turns messages into content, by one version of the plans. It serves one goroutine.
type Decoder struct {
	plans *Plans
	// tables has the rows so far, for each target.
	tables []*format.Row
	// read appends the rows of one message.
	read func(*source.Message) error

	tree       *datum.Tree
	dispatcher *dispatcher
	fields     fieldFinder
	widener    widener
	made       time.Time
	// largest is the size of the largest content so far.
	largest int
}

// Veto has the last word on a message that has been decoded. An error makes the message a
// dead letter, except ErrLeaveOut, which only takes its rows back.
type Veto func(m *source.Message) error

// ErrLeaveOut is a Veto's way to leave a message out of the content.
var ErrLeaveOut = errors.New("leave the message out")

// NewDecoder fails only if a handler refuses the table.
func (p *Plans) NewDecoder() (*Decoder, error) {
	t := p.transcoder
	d := &Decoder{plans: p, tree: &datum.Tree{}, made: time.Now()}
	d.widener = widener{plans: p, owner: d}
	for _, plan := range p.Tables {
		d.tables = append(d.tables, format.NewRow(decode.NewRowsOn(plan, d.tree)))
	}
	d.dispatcher = newDispatcher(t, d.tables, d.tree)
	d.fields.watch(p, d.dispatcher)

	if t.options.Handler == nil {
		d.read = d.dispatcher.reader()
		if stream := d.dispatcher.stream; stream != nil {
			stream.omens = p.omens
		}
		return d, nil
	}
	var err error
	if d.read, err = t.options.Handler(d.tables[0].Rows); err != nil {
		return nil, fmt.Errorf("handler: %w", err)
	}
	return d, nil
}

// NameAllUnknownFields has the Coverage count the unknown fields of every message, and not of a sample.
func (d *Decoder) NameAllUnknownFields() {
	for _, row := range d.tables {
		row.SamplesAll = true
	}
}

// WatchExclude shows the watch every record from now on, if the mapping excludes anything.
func (d *Decoder) WatchExclude(watch *decode.ExcludeWatch) { d.dispatcher.splitter.Watch = watch }

// Plans returns those that the decoder follows.
func (d *Decoder) Plans() *Plans { return d.plans }

// Size is about the memory that the decoder keeps between two runs. Its buffers grow by doubling at most.
func (d *Decoder) Size() int {
	const ownBytes, columnBytes = 16 << 10, 1 << 10
	size := ownBytes + 2*d.largest + d.tree.Size()
	for _, plan := range d.plans.Tables {
		size += len(plan.Columns) * columnBytes
	}
	if reader := d.dispatcher.signal; reader != nil {
		size += reader.Size()
	}
	for _, trial := range d.widener.trials {
		size += trial.Size()
	}
	return size
}

// DecodeAtOnce never waits, as the handler pool must not. If a message's schema has not been
// loaded, it returns Undecoded content, whose batch is built again when it is sent.
func (d *Decoder) DecodeAtOnce(messages []source.Message) Content {
	return d.DecodeWithin(0, messages)
}

// DecodeWithin is DecodeAtOnce, but also gives up if elements and their parents take more than that
// room. The content then counts as the most that one message can give.
func (d *Decoder) DecodeWithin(room int, messages []source.Message) Content {
	mostOfMessage := d.plans.transcoder.mostRowBytes()
	room = min(room, mostOfMessage+LeastRoom)
	content, err := d.decode(messages, run{room: room, load: func(missing *registry.NotLoaded) error { return missing }})
	if errors.Is(err, errNoRoom) {
		content = Undecoded(messages)
		content.outgrown = room
		content.undecoded += mostOfMessage
		return content
	}
	if err != nil {
		return Undecoded(messages)
	}
	if content.newFields != nil {
		content.undecoded += valueBytes(messages)
	}
	return content
}

// Decode loads the schemas that it needs, and fails only if the schema registry does.
// The veto may be nil. The messages must be older than the decoder: the time that a registry
// gets to catch up with them counts from when that was made.
func (d *Decoder) Decode(ctx context.Context, messages []source.Message, veto Veto) (Content, error) {
	return d.decodeLoading(ctx, messages, run{veto: veto})
}

// DecodeSome is Decode, but ends early after the message with which the rows have come to LeastRoom.
// The content's tally says how many messages it has.
func (d *Decoder) DecodeSome(ctx context.Context, messages []source.Message, veto Veto) (Content, error) {
	return d.decodeLoading(ctx, messages, run{veto: veto, enough: LeastRoom})
}

func (d *Decoder) decodeLoading(ctx context.Context, messages []source.Message, r run) (Content, error) {
	r.load = func(missing *registry.NotLoaded) error { return missing.Load(ctx, d.made) }
	content, err := d.decode(messages, r)
	return content, problem.WithCause(status.CauseRegistry, err)
}

// RowsOfMessage is the number of rows that the message under a Veto gives one table on one shard.
func (d *Decoder) RowsOfMessage(table, shard int) int { return d.tables[table].OfMessageOn(shard) }

// run says how one run of messages is decoded.
type run struct {
	veto Veto
	load func(*registry.NotLoaded) error
	// The run fails if its rows take more than room, and ends early once they take enough. 0 is no limit.
	room, enough int
}

func (d *Decoder) decode(messages []source.Message, r run) (Content, error) {
	content := Content{Plans: d.plans}
	skipsTombstones := !d.plans.transcoder.TombstonesAreDeletes()
	watch := &d.dispatcher.watch
	watch.beginRun(r.room)

	var outage error
	next := 0
	for next < len(messages) && outage == nil && (r.enough == 0 || watch.measured < r.enough) {
		m := &messages[next]
		if m.Value == nil && m.Damage == nil && skipsTombstones {
			content.Tally.Tombstones++
			next++
			continue
		}

		err := d.appendMessage(m, r.veto, &content)
		if err == nil {
			next++
			continue
		}

		for _, row := range d.tables {
			row.Rollback()
		}
		if watch.isFull() {
			outage = errNoRoom
			break
		}
		watch.forgetMessage()
		if missing, ok := errors.AsType[*registry.NotLoaded](err); ok {
			outage = r.load(missing)
			continue // with the same message
		}
		if !errors.Is(err, ErrLeaveOut) {
			content.reject(m, d.offerWidening(m, err, &content))
		}
		next++
	}

	content.Tally.Messages = next
	d.freeze(&content)
	d.largest = max(d.largest, content.Size(), watch.largest)
	return content, outage
}

// offerWidening notes the wider types that would take a refused message, and returns the reason of its dead letter.
// That is never written if the columns are widened, as the content is then made again.
func (d *Decoder) offerWidening(m *source.Message, cause error, content *Content) error {
	if d.plans.transcoder.options.Debezium != nil {
		return d.followSchema(m, cause, content)
	}
	if !d.plans.transcoder.options.Growth.Widen {
		return cause
	}
	first := d.conflictOf(cause)
	widenings, refusal := d.widener.find(m, first)
	if refusal != nil {
		name, reason := decode.Explain(cause)
		return &decode.Error{Column: name, Err: fmt.Errorf("%s; %w", reason, refusal)}
	}
	content.widenings = addWidenings(content.widenings, widenings...)
	return cause
}

// appendMessage adds all of a message's rows. After an error the caller takes them back.
func (d *Decoder) appendMessage(m *source.Message, veto Veto, content *Content) error {
	err := d.readSafely(m)
	if event, isTruncation := errors.AsType[*truncationError](err); isTruncation {
		return d.noteTruncation(m, event, veto, content)
	}
	if err != nil {
		return d.nameGlue(m, err)
	}
	if veto != nil {
		if err := veto(m); err != nil {
			return err
		}
	}
	if d.noteQuestion(m, content) {
		return nil
	}
	if d.fields.watching {
		if err := d.fields.keep(content); err != nil {
			return err
		}
	}

	if d.plans.transcoder.dropsRecords() && !d.gaveRows() {
		content.Tally.Filtered++
	}
	return nil
}

// nameGlue adds to the reason why a message cannot be read, if that is likely to be its frame.
func (d *Decoder) nameGlue(m *source.Message, err error) error {
	t := d.plans.transcoder
	_, isPending := errors.AsType[*registry.NotLoaded](err)
	mayBeFramed := t.format.Framed && t.options.Handler == nil
	if !mayBeFramed || isPending || !registry.IsGlue(m.Value) || errors.Is(err, registry.ErrGlue) {
		return err
	}
	return decode.Within(registry.ErrGlue.Error(), err)
}

func (d *Decoder) gaveRows() bool {
	for _, row := range d.tables {
		if row.OfMessage() > 0 {
			return true
		}
	}
	return false
}

// readSafely reads one message, and turns a panic into an error. A crash would come back
// with the same message after every restart.
func (d *Decoder) readSafely(m *source.Message) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = d.explainPanic(m, fmt.Sprint(cause))
		}
	}()

	d.fields.begin()
	d.dispatcher.begin(m)
	for _, row := range d.tables {
		err = row.Begin(m) // all give the same answer, and each must begin to be rolled back
	}
	if err != nil {
		return err
	}
	return d.read(m)
}

// explainPanic words the reason of the dead letter, and logs the stack of the first.
func (d *Decoder) explainPanic(m *source.Message, cause string) error {
	options := &d.plans.transcoder.options
	if options.HidePanics {
		cause = "its value is left out, as it may quote the message"
	}
	err := fmt.Errorf("the handler panicked: %s", cause)
	if options.Handler == nil {
		err = fmt.Errorf("sink's own %s decoder panicked, which is a bug in sink; its log has the stack: %s", options.Format, cause)
	}

	d.plans.firstPanic.Do(func() {
		options.Log.Error("a panic while decoding made a message a dead letter", "error", err,
			"topic", m.Partition.Topic, "partition", m.Partition.Name, "offset", m.Offset, "stack", string(debug.Stack()))
	})
	return err
}

// freeze moves the rows into the content, and lets go of all that the messages have left behind.
func (d *Decoder) freeze(content *Content) {
	t := d.plans.transcoder
	for i, row := range d.tables {
		if t.options.Handler == nil {
			t.coverage.note(i, row.Rows)
		}
		content.Tally.UnknownFields += row.Unknown()
		content.Tally.Rows += row.Count()
		content.blocks = row.FreezeShards(content.blocks)
	}
	if len(t.options.Unnest) > 0 {
		t.coverage.noteReach(t.options.Unnest, d.dispatcher.splitter.Reach, d.plans.Tables[0])
	}

	d.dispatcher.begin(nil)
	// A signal's usual messages need such a tree, which Size then counts.
	if d.tree.Size() >= LargeBuffer && t.signal == nil {
		*d.tree = datum.Tree{}
	}
}
