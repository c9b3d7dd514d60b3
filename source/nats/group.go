package nats

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"chsink/internal/checkpoint"
	"chsink/source/internal/pace"
)

// The time between two rounds: when nothing happens, and while a share changes hands.
const idleRound, busyRound = time.Second, 100 * time.Millisecond

// The subjects about which a group reports.
const (
	aboutStream     = "the stream"
	aboutCheckpoint = "the checkpoint"
)

// group keeps this instance in its group on one stream. Its fields belong to the goroutine of run.
type group struct {
	consumer *consumer
	topic    *topic
	layout   *layout
	member   *checkpoint.Member
	// started tells the receiver, once for all groups, that the source has got going.
	started func()

	// shares has each filter's, until its goroutine has ended. wake is told of that.
	shares map[string]*share
	wake   chan struct{}
}

func newGroup(c *consumer, t *topic, started func()) *group {
	l := &layout{topic: t, stream: stream{c.server, t.Name}}
	return &group{
		consumer: c, topic: t, layout: l, member: checkpoint.NewMember(t.keeper, l, c.cfg.SessionTimeout), started: started,
		shares: map[string]*share{}, wake: make(chan struct{}, 1),
	}
}

func (g *group) run(ctx context.Context) {
	for ctx.Err() == nil {
		pace.WaitFor(ctx, g.wake, min(g.round(ctx), g.consumer.cfg.SessionTimeout/4))
	}
	g.leave(context.WithoutCancel(ctx))
}

// round does all that is due, and returns how long to wait for the next.
func (g *group) round(ctx context.Context) time.Duration {
	c, name := g.consumer, g.topic.Name
	if !g.lookAtStream(ctx) {
		return idleRound
	}

	round, err := g.member.Attend(ctx, g.held())
	if err != nil {
		c.board.Set(name, aboutCheckpoint, fmt.Errorf("group %s on stream %s: %w", c.cfg.Group, name, err))
		return retryPause
	}
	for _, member := range round.Dismissed {
		c.cfg.Logger.Warn("an instance has fallen silent, and loses its partitions; if it is only slow, raise session_timeout", "topic", name, "instance", member)
	}
	g.layout.seen = round.State
	g.begin(ctx, round)
	for _, filter := range round.Due {
		g.shares[filter].stop()
	}

	awaited, obstacle := g.describe(round)
	c.setAwaited(name, awaited, g.shares)
	c.board.Set(name, aboutCheckpoint, obstacle)
	if len(round.Awaited) > 0 || round.IsClosing {
		return busyRound
	}
	return idleRound
}

// lookAtStream reports whether the group can be attended. An answer that is missing does not end a membership.
func (g *group) lookAtStream(ctx context.Context) bool {
	l := g.layout
	info, err := l.stream.info(ctx)
	if err == nil || errors.Is(err, jetstream.ErrStreamNotFound) {
		g.started()
	}
	if err == nil {
		g.topic.latest.Store(&info)
		err = g.topic.objectionTo(info)
	}
	if err == nil {
		l.info = info
		g.topic.register.replicas.Store(int64(info.Config.Replicas))
	}
	g.consumer.board.Set(g.topic.Name, aboutStream, l.stream.explainAbsence(ctx, err))
	return err == nil || len(g.held()) > 0
}

// held names the shares whose assignments have not been revoked yet.
func (g *group) held() []string {
	maps.DeleteFunc(g.shares, func(_ string, s *share) bool { return s.isOver() })
	return slices.Collect(maps.Keys(g.shares))
}

// begin announces all new shares before any is read, so that those of an open batch replay it together.
func (g *group) begin(ctx context.Context, round checkpoint.Round) {
	var begun []*share
	for _, claim := range round.Taken {
		s := g.consumer.assign(ctx, g.topic, claim)
		if slices.Contains(g.layout.fresh, claim.Partition) {
			s.freshUntil = time.Now().Add(freshFor)
		}
		g.shares[claim.Partition] = s
		begun = append(begun, s)
	}

	for _, s := range begun {
		go func() {
			s.serve(!round.IsClosing)
			select {
			case g.wake <- struct{}{}:
			default:
			}
		}()
	}
}

// describe says what this instance is waiting for, and what stands in its way for good.
func (g *group) describe(round checkpoint.Round) (awaited string, obstacle error) {
	switch {
	case round.IsLeftOut && !round.IsClosing:
		return "the other instances", fmt.Errorf("other instances of group %s read other subjects of stream %s, so this one reads nothing; "+
			"give all the same subjects, or this mapping a group of its own", g.consumer.cfg.Group, g.topic.Name)
	case round.IsLeftOut:
		return "all instances to have the same subjects, and to close the batches of the earlier ones", nil
	case len(round.Awaited) > 0:
		return "the last owner of " + round.Awaited[0] + " to release it", nil
	}
	return "", nil
}

// leave goes on giving signs of life while the shares are flushed, and then gives them all back at once.
func (g *group) leave(ctx context.Context) {
	if g.layout.info.StreamInfo == nil {
		return // it has never joined
	}
	held := g.held()
	flushing, flushed := context.WithCancel(ctx)
	go func() {
		defer flushed()
		for _, s := range g.shares {
			<-s.done
		}
	}()
	for pace.Wait(flushing, min(idleRound, g.consumer.cfg.SessionTimeout/4)) {
		_, _ = g.member.Attend(flushing, held) // what that takes is given back below, unread
	}

	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := g.member.Leave(ctx); err != nil {
		g.consumer.cfg.Logger.Warn("could not leave the group, so its partitions wait for session_timeout", "topic", g.topic.Name, "error", err)
	}
}
