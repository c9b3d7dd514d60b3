package writer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"chsink/internal/cluster"
	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/native"
	"chsink/internal/table"
)

const (
	// answerMargin is how much longer than an insert's timeout this process waits for it.
	answerMargin = 10 * time.Second
	// openTimeout is how long the opening may take. Meanwhile the deadlines of the batch's
	// inserts on other shards are running.
	openTimeout = 20 * time.Second
)

// Insert is one block for one table.
type Insert struct {
	Plan   *decode.Plan
	Blocks []column.Block
	// Token makes the server skip what it has already taken under it.
	Token string
	// MaxPartitions replaces the server's limit for one insert, if it is not 0.
	MaxPartitions int
	// Settings are the mapping's own.
	Settings []cluster.Setting
	// Timeout is how long the server gives the insert from its opening. 0 stands for a minute.
	Timeout time.Duration
	// Exact has the deadline run from the opening of the insert, also over HTTP.
	Exact bool
	// Overlap has the table checked while the insert is being opened, which saves a round trip. As
	// over HTTP, an ALTER can then come between the two, and acts as if it had come after the rows.
	Overlap bool
	// Spread gives the table, and its columns, to a server that lacks them.
	Spread bool
	// Companions are tables and views that such a server is given too, in this order, if they exist.
	Companions []table.Name
	// Uploaded, if set, may be called during the sending, once the Blocks are no longer needed.
	Uploaded func()
	// Opened, if set, is called by Shard.Insert with the server's time, when the insert is open
	// and the table is known to match the plan. After an error from it nothing is sent.
	// Shard.Open does not call it.
	Opened func(now time.Time) error
}

func (in Insert) timeout() time.Duration { return cmp.Or(in.Timeout, cluster.DefaultInsertTimeout) }

// patience is how long this process waits for the insert.
func (in Insert) patience() time.Duration { return in.timeout() + answerMargin }

// Insert opens an insert, calls its Opened, and sends it. It reports whether the server had
// already seen part of the block; see TellsDuplicates. After an error any part of the block may
// have been written.
func (sh *Shard) Insert(ctx context.Context, in Insert) (duplicate bool, err error) {
	insert, err := sh.Open(ctx, in)
	if err != nil {
		return false, err
	}

	if in.Opened != nil {
		if err := in.Opened(insert.Time()); err != nil {
			insert.Abandon(ctx)
			return false, err
		}
	}
	return insert.Send(ctx)
}

// Open starts an insert's deadline on the replica whose turn it is, or on the next one that
// answers and whose table matches the plan. It sends no rows. ctx bounds only the opening.
func (sh *Shard) Open(ctx context.Context, in Insert) (cluster.OpenInsert, error) {
	var insert *openInsert
	replica, err := sh.failOver(sh.turns.Order(), sh.spreadingFor(ctx, in, func(s *server) (err error) {
		insert, err = openOn(ctx, s, in)
		return err
	}))
	if err != nil {
		return nil, err
	}

	insert.report = func(outcome error) { sh.report(replica, outcome) }
	return insert, nil
}

// spreadingFor has an operation run once more on a server that lacked the insert's table or some
// of its columns, and has been given them.
func (sh *Shard) spreadingFor(ctx context.Context, in Insert, operation func(*server) error) func(*server) error {
	return func(s *server) error {
		err := operation(s)
		if ClassOf(err) != Schema || !in.Spread {
			return err
		}

		if spreadErr := sh.writer.spreadTo(ctx, in.Plan.Table.Name, s); spreadErr != nil {
			return err
		}
		for _, name := range in.Companions {
			if spreadErr := sh.writer.spreadTo(ctx, name, s); spreadErr != nil && !IsMissing(spreadErr) {
				return spreadErr
			}
		}
		return operation(s)
	}
}

// TellsDuplicates says whether the server tells us that it dropped a repeated block. Only the
// native protocol does; over HTTP an insert never reports a duplicate.
func (sh *Shard) TellsDuplicates() bool { return sh.writer.options.Protocol != protocolHTTP }

// openInsert is the cluster.OpenInsert of a real server. It serves one goroutine at a time.
type openInsert struct {
	pending pendingInsert
	profile *profile
	by      answerer
	// asked is the insert's own timeout, and granted what the user's profile allows of it.
	asked, granted time.Duration
	// deadline is no later than the server's, and giveUp is when to stop waiting. Both are by this process's clock.
	deadline, giveUp time.Time
	receipt          native.Receipt
	// report tells the shard how the replica did. It is called once, at the end, so that a
	// replica which opens inserts and then fails them comes to rest.
	report func(outcome error)
}

// openOn opens an insert on one server.
func openOn(ctx context.Context, s *server, in Insert) (*openInsert, error) {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()

	known, err := s.profile.current(ctx)
	if err != nil {
		return nil, err
	}
	if err := proveArrival(ctx, s, known, in); err != nil {
		return nil, s.profile.forgetAfter(err)
	}
	// The header shows neither an added column nor a changed DEFAULT, and over input() not even
	// a changed type. The open insert has pinned its version of the table, so a later look that
	// finds no change covers it.
	checkTable := sync.OnceValues(func() (answerer, error) { return s.catalog.confirmSettled(ctx, in.Plan.Table) })
	if in.Overlap {
		go checkTable() //nolint:errcheck // the call below gets the same results
	}

	began := time.Now()
	pending, err := s.transport.begin(ctx, in, known.forInsert(in))
	if err != nil {
		return nil, s.profile.forgetAfter(err)
	}

	by, err := checkTable()
	if err == nil {
		err = s.follow(by.identity, known)
	}
	if err != nil {
		pending.abandon(ctx)
		return nil, err
	}

	granted := known.grantedTimeout(in)
	return &openInsert{
		pending: pending, profile: s.profile, by: by,
		asked: in.timeout(), granted: granted, deadline: began.Add(granted), giveUp: began.Add(in.patience()),
	}, nil
}

// follow takes note of who answers at the server's address. It fails if settings were chosen
// for an older release than that, as they may lack a pin.
func (s *server) follow(identity cluster.Identity, known *knownSettings) error {
	s.sampler.forgetUnlessKnown(identity.Name)
	if !known.version.Before(identity.Version) {
		return nil
	}
	s.profile.forget()
	return s.failure(Transient, fmt.Sprintf("the server has been upgraded from %s to %s", known.version, identity.Version))
}

func (o *openInsert) Time() time.Time { return o.by.clock.Now }

func (o *openInsert) Timeout() time.Duration { return o.granted }

func (o *openInsert) Server() cluster.Identity { return o.by.identity }

func (o *openInsert) Send(ctx context.Context) (duplicate bool, err error) {
	ctx, cancel := context.WithDeadline(ctx, o.giveUp)
	defer cancel()

	o.receipt, err = o.pending.send(ctx, o.Time())
	o.report(err)
	return o.receipt.Duplicate, o.explainLateness(o.profile.forgetAfter(err))
}

// explainLateness adds the remedy to the error of an insert that has run out of time.
func (o *openInsert) explainLateness(err error) error {
	failure, ok := errors.AsType[*Error](err)
	if !ok || time.Now().Before(o.deadline) {
		return err
	}
	if ranOut := failure.Code == codeTimeoutExceeded || failure.unanswered || isPastDeadline(failure); !ranOut {
		return err
	}

	if o.granted < o.asked {
		o.profile.forget() // so that a raised limit is noticed
		return fmt.Errorf("%w; the user's profile allows an insert %v, and a batch that has been sent keeps its size, "+
			"so if this repeats, raise the limit on %s there", err, o.granted, deadlineSetting)
	}
	return fmt.Errorf("%w; the insert has not ended within %v, and a batch that has been sent keeps its size, "+
		"so if this repeats, raise the mapping's insert_timeout", err, o.granted)
}

func (o *openInsert) WasDelayed() bool { return o.receipt.Delayed }

func (o *openInsert) Abandon(ctx context.Context) {
	ctx, cancel := context.WithDeadline(ctx, o.giveUp)
	defer cancel()

	o.pending.abandon(ctx)
	o.report(nil)
}

// CheckInsert opens an insert on every server and sends nothing, which tries the grants,
// the settings and the column types.
func (w *Writer) CheckInsert(ctx context.Context, in Insert) error {
	servers, err := w.servers(ctx)
	if err != nil {
		return err
	}

	outcomes := onEach(servers, func(_ int, s *server) error {
		err := checkInsertOn(ctx, s, in)
		if in.Spread && ClassOf(err) == Schema {
			return nil // the first insert will bring the table up to date
		}
		return err
	})
	return errors.Join(outcomes...)
}

func checkInsertOn(ctx context.Context, s *server, in Insert) error {
	ctx, cancel := context.WithTimeout(ctx, in.patience())
	defer cancel()

	known, err := s.profile.current(ctx)
	if err != nil {
		return err
	}
	pending, err := s.transport.begin(ctx, in, known.forInsert(in))
	if err != nil {
		return err
	}
	by, err := s.catalog.confirm(ctx, in.Plan.Table)
	if err != nil {
		pending.abandon(ctx)
		return err
	}

	if _, err := pending.send(ctx, by.clock.Now); err != nil {
		return err
	}
	if err := proveArrival(ctx, s, known, in); !errors.Is(err, errSettingsLost) {
		return err
	}
	return nil // the guard reports that
}
