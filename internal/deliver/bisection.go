package deliver

import (
	"context"
	"fmt"
	"slices"

	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/problem"
	"chsink/internal/status"
	"chsink/internal/store"
	"chsink/internal/transcode"
	"chsink/source"
	"chsink/writer"
)

// maxSuspects bounds the messages that a bisection holds before it convicts them.
const maxSuspects = 64

// bisection finds refused messages. Those that violate a constraint of the table are named by one
// query. An expression that throws ends the whole query, so a message is found by halving, and
// then all that give the expression the same inputs. Those that share only one input with it are
// tried one by one; see relatives.go.
//
// An error that is thrown for a row may be thrown for any. So a message that is refused is only a
// suspect. It is convicted, and becomes a dead letter, if it is refused again between two tries of a
// witness, which is a row that passes.
type bisection struct {
	decoder *transcode.Decoder
	scratch store.Scratch
	table   int
	// refused gets the messages that are blamed.
	refused map[transcode.MessageID]error
	// progress is told of each answer and each find.
	progress *searchProgress
	// trustsRefusals blames a message without any witness.
	trustsRefusals bool

	// witnesses has rows that have passed the table, under Row, and its views too, under View.
	witnesses map[writer.Class][]column.Block
	// workingDefaults has the columns whose DEFAULT has been computed for a witness.
	workingDefaults map[string]bool
	// suspects have been refused once, and suspectedFor has the refusal of one for each class.
	suspects     []suspect
	suspectedFor map[writer.Class]*writer.Error
	// setAside has the messages that are like a suspect.
	setAside map[transcode.MessageID]bool

	// group has all the messages that are being tried.
	group []source.Message
	// forAlike and forRelatives say for which suspects the server is asked about other messages.
	forAlike, forRelatives thrift
}

// suspect is a message that has been refused by itself. Those that are like it share its fate.
type suspect struct {
	message source.Message
	alike   []*source.Message
}

func newBisection(decoder *transcode.Decoder, scratch store.Scratch, table int, refused map[transcode.MessageID]error, progress *searchProgress) *bisection {
	return &bisection{
		decoder: decoder, scratch: scratch, table: table, refused: refused, progress: progress,
		witnesses: map[writer.Class][]column.Block{}, workingDefaults: map[string]bool{}, suspectedFor: map[writer.Class]*writer.Error{},
		setAside: map[transcode.MessageID]bool{},
	}
}

// suspicion is the refusal of one message. As an error, it stops a bisection that has no witness for it.
type suspicion struct {
	refusal *writer.Error
	// defaults are the columns that the message leaves to their DEFAULT.
	defaults []string
}

func (s suspicion) Error() string { return s.refusal.Error() }

func (b *bisection) plan() *decode.Plan { return b.decoder.Plans().Tables[b.table] }

func (b *bisection) try(ctx context.Context, messages []source.Message) error {
	blocks, refusal, err := b.ask(ctx, messages)
	if err != nil || refusal == nil {
		return err
	}
	if len(messages) == 1 {
		return b.suspect(ctx, &messages[0], blocks, suspicion{refusal: refusal, defaults: b.plan().LeftToDefault(blocks)})
	}

	if writer.ViolatesConstraint(refusal) {
		found, err := b.blameViolators(ctx, messages)
		if err != nil {
			return err
		}
		if found {
			return b.try(ctx, messages) // the others may be refused for something else
		}
	}

	half := len(messages) / 2
	if err := b.try(ctx, messages[:half]); err != nil {
		return err
	}
	return b.try(ctx, messages[half:])
}

func (b *bisection) blame(m *source.Message, reason error) {
	b.refused[transcode.IDOf(m)] = reason
}

// countFound counts the suspects too, as nearly all are convicted.
func (b *bisection) countFound() {
	b.progress.found.Store(int64(len(b.refused) + len(b.suspects) + len(b.setAside)))
}

// tryRows tries rows on the scratch. Any goroutine may call it.
func (b *bisection) tryRows(ctx context.Context, blocks ...column.Block) (refusal *writer.Error, err error) {
	_, refusal, err = b.scratch.Try(ctx, blocks...)
	if err == nil {
		b.progress.noteAnswer()
	}
	return refusal, err
}

// ask tries the rows of some messages on the scratch, if they have any. Rows that pass are witnesses.
func (b *bisection) ask(ctx context.Context, messages []source.Message) (blocks []column.Block, refusal *writer.Error, err error) {
	content, err := b.decoder.Decode(ctx, messages, b.leaveOutKnown)
	if err != nil {
		return nil, nil, err
	}
	// The rows for all shards are tried, as the others would be refused next.
	blocks = content.Blocks(b.table)
	if transcode.CountRows(blocks) == 0 {
		return nil, nil, nil
	}

	refusal, err = b.tryRows(ctx, blocks...)
	for _, class := range refusalClasses() {
		if err == nil && passes(class, refusal) {
			b.addWitness(class, blocks)
		}
	}
	return blocks, refusal, err
}

func (b *bisection) addWitness(class writer.Class, blocks []column.Block) {
	b.witnesses[class] = blocks
	for _, name := range b.plan().LeftToDefault(blocks) {
		b.workingDefaults[name] = true
	}
}

func refusalClasses() []writer.Class { return []writer.Class{writer.Row, writer.View} }

// passes reports whether rows with this refusal, which may be nil, show that what refuses rows
// with that class can take some. The verdict of the table's own constraint shows that for the
// table, as the server has evaluated all of the row.
func passes(class writer.Class, refusal *writer.Error) bool {
	if refusal == nil {
		return true
	}
	tableHasEvaluatedAll := refusal.Class == writer.View || writer.ViolatesConstraint(refusal)
	return class == writer.Row && tableHasEvaluatedAll
}

// hasWitnessFor also asks that each DEFAULT which the table computes for the suspect has worked before.
func (b *bisection) hasWitnessFor(s suspicion) bool {
	isUntried := func(name string) bool { return !b.workingDefaults[name] }
	return b.witnesses[s.refusal.Class] != nil && (s.refusal.Class == writer.View || !slices.ContainsFunc(s.defaults, isUntried))
}

// suspect takes a message that has been refused by itself.
func (b *bisection) suspect(ctx context.Context, m *source.Message, blocks []column.Block, s suspicion) error {
	refusal := s.refusal
	isOwnWitness := passes(refusal.Class, refusal)
	if isOwnWitness || b.trustsRefusals {
		b.blame(m, RefusalReason(refusal))
		b.countFound()
		return nil
	}
	if !b.hasWitnessFor(s) {
		return s
	}

	found := suspect{message: *m}
	if refusal.Class == writer.Row {
		var err error
		if found.alike, err = b.findAlike(ctx, m, blocks); err != nil {
			return err
		}
	}
	for _, other := range found.alike {
		b.setAside[transcode.IDOf(other)] = true
	}
	b.suspects = append(b.suspects, found)
	b.suspectedFor[refusal.Class] = refusal
	b.countFound()

	if refusal.Class == writer.Row {
		if err := b.pursueRelatives(ctx, m, blocks, refusal); err != nil {
			return err
		}
	}
	if len(b.suspects) < maxSuspects {
		return nil
	}
	return b.convictSuspects(ctx)
}

// convictSuspects blames those that are refused again, while the witnesses pass.
func (b *bisection) convictSuspects(ctx context.Context) error {
	if err := b.checkWitnesses(ctx); err != nil {
		return err
	}
	reasons := map[*suspect]error{}
	for i := range b.suspects {
		_, refusal, err := b.ask(ctx, []source.Message{b.suspects[i].message})
		if err != nil {
			return err
		}
		if refusal != nil && b.suspectedFor[refusal.Class] != nil {
			reasons[&b.suspects[i]] = RefusalReason(refusal)
		}
	}
	if err := b.checkWitnesses(ctx); err != nil {
		return err
	}

	clear(b.setAside)
	b.suspects = nil
	clear(b.suspectedFor)
	for convicted, reason := range reasons {
		b.blame(&convicted.message, reason)
		for _, m := range convicted.alike {
			b.blame(m, reason)
		}
	}
	b.countFound()
	return nil
}

// checkWitnesses fails if a table or a view has begun to refuse the rows that it took before.
func (b *bisection) checkWitnesses(ctx context.Context) error {
	for _, class := range refusalClasses() {
		if b.suspectedFor[class] == nil {
			continue
		}
		if err := b.checkWitness(ctx, class); err != nil {
			return err
		}
	}
	return nil
}

func (b *bisection) checkWitness(ctx context.Context, class writer.Class) error {
	refusal, err := b.tryRows(ctx, b.witnesses[class]...)
	if err == nil && !passes(class, refusal) {
		return refusesEveryRow(refusal)
	}
	return err
}

// refusesEveryRow is the problem of a table or a view for which there is no witness.
func refusesEveryRow(refusal *writer.Error) error {
	if refusal.Class == writer.View {
		return problem.WithCause(status.CauseView, fmt.Errorf("no message is known to pass the views, so none is blamed: %w", refusal))
	}
	return problem.WithCause(status.CauseSchema, fmt.Errorf("no row is known to pass the table, so no message is blamed: %w", refusal))
}

func (b *bisection) leaveOutKnown(m *source.Message) error {
	if id := transcode.IDOf(m); b.refused[id] != nil || b.setAside[id] {
		return transcode.ErrLeaveOut
	}
	return nil
}
