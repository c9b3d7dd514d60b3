package simulation

import (
	"context"
	"errors"
	"slices"
	"time"
)

// step is a kind of request. Faults are aimed at steps.
type step string

const (
	// stepLocal is something that a source does inside its process. It has no latency, and never fails.
	stepLocal step = "local"
	// stepGeneration is local too: a commit's look at its member's generation, or its last step before a Keeper.
	stepGeneration step = "generation"

	stepQuery       step = "query"
	stepOpen        step = "open"
	stepSend        step = "send"
	stepDeadLetters step = "dead-letters"
	stepRecord      step = "record"
	stepConfirm     step = "confirm"
	stepReread      step = "reread"

	// These read a checkpoint, and change it for anything but a batch.
	stepLoad  step = "load"
	stepClaim step = "claim"
	// These are RocketMQ's: the wait for an append to be durable, and a request about consumer offsets.
	stepDurable step = "durable"
	stepOffset  step = "offset"
)

// errNoAnswer is what a caller sees of a request or an answer that is lost.
var errNoAnswer = errors.New("the connection has been cut")

// call is something that a client wants of a model.
type call struct {
	step step
	// subject tells it from the other calls that one sender can have under way.
	subject string
	// rows are those that a stepSend carries.
	rows []Row
}

// caller takes calls to the models. serve runs where the models may be touched.
type caller interface {
	call(ctx context.Context, c call, serve func() error) error
}

// ask is a call that has a result.
func ask[T any](ctx context.Context, via caller, c call, serve func() (T, error)) (T, error) {
	var result, none T
	err := via.call(ctx, c, func() (err error) {
		result, err = serve()
		return err
	})
	if err != nil {
		return none, err // serve may be yet to run
	}
	return result, nil
}

// request is a call on its way.
type request struct {
	call
	process *process
	// key orders requests. Those with the same key only read, and travel as one.
	key    string
	ctx    context.Context
	serve  func() error
	answer chan error
}

// fate is what the network does with a request. The zero fate delivers it and its answer.
type fate struct {
	// delay comes before the request is served.
	delay time.Duration
	// callerGivesUp has the caller told at once that the connection is cut, whether or not the
	// request still arrives.
	callerGivesUp, neverArrives bool
	answerIsLost                bool
	// onceServed runs before the answer is on its way.
	onceServed func()
}

// trap is a fault that waits for the next request of a step.
type trap struct {
	step   step
	spring func(p *process) fate
}

// network carries the requests. The scheduler's goroutine owns it.
type network struct {
	scheduler *scheduler
	traps     []trap
}

// carry takes requests with the same key to their model, and their answers back.
func (n *network) carry(twins []*request) {
	s, first := n.scheduler, twins[0]
	p, f := first.process, n.fateOf(first)
	var there, back time.Duration
	if first.step != stepLocal && first.step != stepGeneration {
		there, back = s.latency(), s.latency()
	}

	reply := func(errs []error) {
		p.after(back, func() {
			for i, r := range twins {
				r.answer <- errs[i]
			}
		})
	}
	noAnswers := slices.Repeat([]error{errNoAnswer}, len(twins))

	serve := func() {
		errs := make([]error, len(twins))
		for i, r := range twins {
			errs[i] = r.serve()
		}
		s.note(first.key, outcomeOf(errs[0]))

		if f.onceServed != nil {
			f.onceServed()
		}
		if f.answerIsLost {
			reply(noAnswers)
		} else if !f.callerGivesUp {
			reply(errs)
		}
	}

	switch {
	case first.step == stepLocal || first.step == stepGeneration:
		p.after(f.delay, serve)
	case f.neverArrives:
		reply(noAnswers)
	case f.callerGivesUp:
		reply(noAnswers)
		fallthrough
	default:
		// A frozen process sends nothing, but what it has sent arrives even after its death.
		p.after(0, func() { s.after(there+f.delay, serve) })
	}
}

// fateOf springs the oldest trap that waits for the request's step.
func (n *network) fateOf(r *request) fate {
	at := slices.IndexFunc(n.traps, func(t trap) bool { return t.step == r.step })
	if at < 0 {
		return fate{}
	}
	sprung := n.traps[at]
	n.traps = slices.Delete(n.traps, at, at+1)
	return sprung.spring(r.process)
}

func outcomeOf(err error) string {
	if err != nil {
		return "fails: " + err.Error()
	}
	return "ok"
}
