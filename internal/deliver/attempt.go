package deliver

import (
	"slices"
	"sync/atomic"
	"time"

	"chsink/internal/batch"
	"chsink/internal/cluster"
	"chsink/internal/deadletter"
	"chsink/internal/intent"
	"chsink/internal/mirror"
	"chsink/internal/problem"
	"chsink/internal/schema"
	"chsink/internal/transcode"
	"chsink/source"
	"chsink/writer"
)

// Attempt is what has happened to a batch since it was sealed.
//
// One sender's goroutine owns it. While it writes to several destinations side by side, it lends
// each one's delivery to one goroutine, and those only read the rest. Other goroutines read
// charged and the batch's Oldest, and nothing else.
type Attempt struct {
	batch *batch.Batch
	// later are parts that have been cut off the batch before it was sent. They follow it in this order.
	later  []*batch.Batch
	origin origin
	phase  phase
	// hold is the latest reason for which the batch has waited for someone to act.
	hold *hold

	// The tokens are made of nonce and movedSuffix, which is empty unless the placement has changed.
	nonce       intent.Nonce
	movedSuffix string
	// intent is set once the log has it, and first when the phase becomes sent.
	intent string
	first  firstSend

	// deliveries has an entry for each destination, from the first time that they are planned.
	deliveries []delivery
	// refused has the messages whose rows only the server rejects, with its reason, and
	// refusedUnder the plans that those rows followed.
	refused      map[transcode.MessageID]error
	refusedUnder *transcode.Plans
	// searched is the time that it has taken to find them.
	searched time.Duration
	// answers has the large values that its events lack. staysWhole says that it cannot be split to make those fit.
	answers    answers
	staysWhole bool
	// keeps is nil unless only some rows of its messages are to be sent.
	keeps transcode.Keeps
	// clearedPlans are plans under which the table itself is known to take all rows.
	clearedPlans *transcode.Plans
	// viewsTriedFor are plans under which the rows have been run through the views.
	viewsTriedFor *transcode.Plans
	// lettersStored says that the dead letters of the rows now in memory are stored.
	lettersStored bool
	published     deadletter.Published
	// removal is how far the batch's truncations have been applied.
	removal mirror.Removal

	// charged is what the attempt has taken from the memory budget, and loadedSize about what
	// its batch takes with its rows in memory.
	charged    atomic.Int64
	loadedSize int

	// trip is that of the latest send.
	trip trip

	announced                bool
	failures, memoryFailures int
	// witnessSearches counts how often a good row has been looked for.
	witnessSearches int
}

// refusalBytes is about the memory of one entry of Attempt.refused.
const refusalBytes = 400

// phase is how far an attempt has come. It only moves forwards.
type phase int

const (
	// unsent means that nobody else knows of the batch. It may still lose spans or be placed anew.
	unsent phase = iota
	// sent means that rows may be in a table, or that another owner may send them. The tokens
	// and the placement are fixed, and with an intent so are the ranges.
	sent
	// written means that every destination has its rows. Only the confirmation is left.
	written
	// dropped is like written, for a batch that best_effort has given up.
	dropped
)

// origin is who began the batch.
type origin int

const (
	// sealedHere is a batch of this process's own making.
	sealedHere origin = iota
	// recovered is a batch that an earlier owner has left open under an intent.
	recovered
	// leftByCommand is a batch of dead letters that an earlier replay has left unfinished.
	leftByCommand
)

// firstSend is what the first send of a batch has fixed.
type firstSend struct {
	// time is no later than the first moment at which anyone could have written any of the batch.
	// It is by the clock of one of the servers, or of this machine if the origin is leftByCommand.
	time      time.Time
	placement intent.Placement
	sharding  intent.Sharding
}

// delivery is what has become of a batch at one destination.
type delivery struct {
	state deliveryState
	// manyPartitions says that the rows span more table partitions than a server usually takes.
	manyPartitions bool
	// repeatStart is the server's start time in the token of a repeat.
	repeatStart time.Time
	// counted is the latest insert whose rows have been counted as possible duplicates.
	counted countedInsert
	// sentBefore is the latest insert that may have written rows. Its server has no name until there is one.
	sentBefore sentInsert
	// ranOutOfTime says that the latest insert has not ended by its deadline.
	ranOutOfTime bool
	// failovers counts the read-only replicas that the rows have met.
	failovers int
}

// sentInsert is what decides whether a server will know a token again, beside the token itself.
type sentInsert struct {
	server cluster.Identity
	rows   int
}

// countedInsert identifies the rows of an insert. Under other plans a token can carry other
// rows, as a widened column turns dead letters into rows.
type countedInsert struct {
	token string
	plans *transcode.Plans
}

// deliveryState only moves forwards.
type deliveryState int

const (
	untried deliveryState = iota
	// declined means that every insert so far has been answered with a definite error.
	declined
	// uncertain means that an insert has got no answer, or one that is not believed yet.
	uncertain
	stored
)

// noteAnswer takes the error, or nil, of an insert whose rows were sent.
func (d *delivery) noteAnswer(err error) {
	if err != nil && problem.ClassOf(err) != writer.Transient {
		d.state = max(d.state, declined)
	} else {
		d.state = uncertain
	}
}

// NewAttempt takes over a sealed batch, and the memory that it has been charged for.
func NewAttempt(b *batch.Batch) *Attempt {
	a := &Attempt{batch: b, nonce: intent.NewNonce(), published: deadletter.Published{}, loadedSize: b.Size()}
	a.charged.Store(int64(a.loadedSize))
	return a
}

// Recover returns the attempt of a batch that the last owner of a track's partition has left
// open. It has the ranges of all the intent's partitions, also of those that we do not hold.
func Recover(track *batch.Track, in *intent.Intent) *Attempt {
	own := track.Assignment.Partition
	b := &batch.Batch{Lane: track.Lane, Oldest: in.Time}
	for _, r := range in.Ranges {
		span := batch.NewSpan(&source.Partition{Topic: own.Topic, TopicID: own.TopicID, Name: r.Partition}, r.Start, r.End)
		if r.Partition == own.Name {
			span.Track = track
		}
		b.Spans = append(b.Spans, span)
	}

	a := NewAttempt(b)
	a.origin = recovered
	a.phase = sent
	a.nonce = in.Nonce
	a.intent = track.Assignment.Intent
	a.first = firstSend{time: in.Time, placement: in.Placement, sharding: in.Sharding}
	a.loadedSize = int(in.Size)
	return a
}

// Replay returns the attempt of a batch of dead letters, for tables of the given version.
func Replay(letters *deadletter.Replay, messages []source.Message, version *schema.Version) *Attempt {
	partition := messages[0].Partition
	a := NewAttempt(&batch.Batch{Spans: []*batch.Span{{
		Partition: partition, Track: batch.NewTrack(&source.Assignment{Partition: partition}),
		Chunks: []*source.Chunk{{Messages: messages, Release: func() {}}},
	}}})

	// A mark has no placement. Mixed into the nonce, it gives other routes or shards other
	// tokens, as the old ones would lose rows.
	a.nonce = letters.Mark.Nonce
	for i, b := range version.Placement {
		a.nonce[i] ^= b
	}
	if letters.Resumed {
		a.origin = leftByCommand
		a.phase = sent
		a.first = firstSend{time: letters.Mark.Began, placement: version.Placement, sharding: intent.Sharding{Keys: letters.Mark.Keys}}
	}
	return a
}

func (a *Attempt) topic() string { return a.batch.Spans[0].Partition.Topic }

func (a *Attempt) ranOutOfTime() bool {
	return slices.ContainsFunc(a.deliveries, func(d delivery) bool { return d.ranOutOfTime })
}

// describe writes the intent of a batch that is about to be sent for the first time.
func (a *Attempt) describe(version *schema.Version, now time.Time) *intent.Intent {
	in := &intent.Intent{
		Nonce: a.nonce, Placement: version.Placement, Sharding: version.Sharding,
		Time: now, Size: int64(a.batch.Size()), TopicID: a.batch.Spans[0].Partition.TopicID,
	}
	for _, span := range a.batch.Spans {
		in.Ranges = append(in.Ranges, intent.Range{Partition: span.Partition.Name, Start: span.Start, End: span.End})
	}
	return in
}

// movedIntent is the batch's intent, changed to say that its rows have gone to other places too.
func (a *Attempt) movedIntent() string {
	in, _ := intent.Parse(a.intent) // it has been read or written before
	in.Placement = intent.Moved()
	return in.String()
}

// refusalOf is a veto that makes dead letters of the messages which the server has refused.
func (a *Attempt) refusalOf(m *source.Message) error { return a.refused[transcode.IDOf(m)] }

// forgetRefusals has the server asked again about each row, which it may take by now.
func (a *Attempt) forgetRefusals() {
	a.refused = nil
	a.viewsTriedFor = nil
}

// markSent moves an unsent batch on. The intent is empty if the batch is to have none.
func (a *Attempt) markSent(version *schema.Version, now time.Time, intentText string) {
	if a.phase != unsent {
		return
	}
	a.phase = sent
	a.intent = intentText
	a.first = firstSend{time: now, placement: version.Placement, sharding: version.Sharding}
}

func (a *Attempt) starts() []source.Mark {
	return a.marks(func(span *batch.Span) source.Position { return span.Start })
}

func (a *Attempt) ends() []source.Mark {
	return a.marks(func(span *batch.Span) source.Position { return span.End })
}

// marks lists a position of each span that is still ours.
func (a *Attempt) marks(position func(*batch.Span) source.Position) []source.Mark {
	var marks []source.Mark
	for _, span := range a.batch.Spans {
		if span.Owned() {
			marks = append(marks, source.Mark{Assignment: span.Track.Assignment, Position: position(span)})
		}
	}
	return marks
}

// takeTracks moves the live tracks of another attempt with the same intent over to this one.
func (a *Attempt) takeTracks(other *Attempt) {
	for i, span := range other.batch.Spans {
		if span.Owned() {
			a.batch.Spans[i].Track = span.Track
			span.Track = nil
		}
	}
}

// dropRevoked takes out the spans of partitions that are no longer ours. A batch with an intent
// stays whole while any of it is ours: whoever sends it first decides what the table gets for
// all of its partitions.
func (a *Attempt) dropRevoked(memory Memory) {
	if a.intent != "" && slices.ContainsFunc(a.batch.Spans, (*batch.Span).Owned) {
		return
	}

	var kept []*batch.Span
	for _, span := range a.batch.Spans {
		if span.Owned() {
			kept = append(kept, span)
		} else {
			span.Release()
		}
	}
	if len(kept) < len(a.batch.Spans) {
		a.batch.Spans = kept
		a.settle(memory)
	}
}

// split returns the attempts of the two parts of the batch, or false if it must stay whole.
// The parts have new tokens, so a batch that may have been written cannot be split.
func (a *Attempt) split(cut func(*batch.Span) source.Position) ([]*Attempt, bool) {
	mayBeWritten := slices.ContainsFunc(a.deliveries, func(d delivery) bool { return d.state >= uncertain })
	if a.intent != "" || a.movedSuffix != "" || mayBeWritten {
		return nil, false
	}
	before, after, ok := a.batch.Split(cut)
	if !ok {
		return nil, false
	}

	return []*Attempt{a.successor(before), a.successor(after)}, true
}

// successor returns the attempt of a part of the batch. Its memory is still charged to this one.
func (a *Attempt) successor(part *batch.Batch) *Attempt {
	next := NewAttempt(part)
	next.refused, next.refusedUnder = a.refused, a.refusedUnder
	next.published = a.published
	if part.Plans == nil {
		next.loadedSize = a.loadedSize
	} else {
		next.answers = a.answers
	}
	return next
}

// postpone takes what has been cut off the end of the batch, which may be nil.
func (a *Attempt) postpone(rest *batch.Batch) {
	if rest != nil {
		a.later = slices.Insert(a.later, 0, rest)
		a.loadedSize = a.batch.Size()
	}
}

// takeLater returns the attempts of what has been postponed, and passes its memory on to them.
func (a *Attempt) takeLater() (attempts []*Attempt) {
	for _, rest := range a.later {
		next := a.successor(rest)
		a.charged.Add(-next.charged.Load())
		attempts = append(attempts, next)
	}
	a.later = nil
	return attempts
}

// unload drops the batch's rows, which a later try builds again.
func (a *Attempt) unload(memory Memory) {
	a.batch.Unload()
	a.answers = answers{}
	a.settle(memory)
}

// unloadAll also drops the rows of what has been postponed.
func (a *Attempt) unloadAll(memory Memory) {
	for _, rest := range a.later {
		rest.Unload()
	}
	a.unload(memory)
}

// release gives back all that the attempt holds, for good.
func (a *Attempt) release(memory Memory) {
	for _, part := range append([]*batch.Batch{a.batch}, a.later...) {
		for _, span := range part.Spans {
			span.Release()
		}
	}
	a.refused = nil
	a.unloadAll(memory)
}

// size is the memory that the attempt holds.
func (a *Attempt) size() int {
	size := a.batch.Size() + len(a.refused)*refusalBytes + a.answers.bytes
	for _, rest := range a.later {
		size += rest.Size()
	}
	return size
}

// settle has the budget charge the attempt for what it holds now.
func (a *Attempt) settle(memory Memory) {
	size := int64(a.size())
	memory.Add(int(size - a.charged.Swap(size)))
}
