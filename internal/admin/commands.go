package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"

	"chsink/internal/status"
)

// This file has the routes that pause and resume a mapping on this instance and its peers.

// Outcome is what a pause or a resume has come to on one instance.
type Outcome struct {
	Address string `json:"address"`
	Self    bool   `json:"self,omitempty"`
	// Error says why the instance has not done it, or may not have.
	Error string `json:"error,omitempty"`
	Paused
	Resumed
}

// command is a pause or a resume of one mapping.
type command struct {
	mapping string
	// A peer is asked for route, and this instance runs here.
	route string
	here  func() (Outcome, error)
	// holds, unless empty, is the Holds of the Sum that the caller has seen. Nothing else may be waived.
	holds string
}

func (r routes) pauseAll(ctx context.Context, query url.Values) ([]Outcome, error) {
	mapping := query.Get("mapping")
	return r.deployment.act(ctx, command{
		mapping: mapping, route: "pause?" + url.Values{"mapping": {mapping}}.Encode(),
		here: func() (Outcome, error) {
			paused, err := r.pause(ctx, query)
			return Outcome{Paused: paused}, err
		},
	})
}

func (r routes) resumeAll(ctx context.Context, query url.Values) ([]Outcome, error) {
	mapping := query.Get("mapping")
	return r.deployment.act(ctx, command{
		mapping: mapping, route: "resume?" + url.Values{"mapping": {mapping}, "only": {query.Get("only")}}.Encode(), holds: query.Get("holds"),
		here: func() (Outcome, error) {
			resumed, err := r.resume(ctx, query)
			return Outcome{Resumed: resumed}, err
		},
	})
}

// act has each instance that runs the mapping carry out a command, once. A second resume would waive
// what nobody has agreed to, so the instances are told apart anew first.
func (d *deployment) act(ctx context.Context, order command) ([]Outcome, error) {
	defer d.trusted.tables.forget()
	defer d.trusted.overview.forget()

	members := withMapping(d.survey(ctx, true), order.mapping)
	if len(members) == 0 {
		return nil, fmt.Errorf("there is no mapping %q", order.mapping)
	}
	isAsSeen := func(s Sum) bool { return s.Holds == order.holds }
	if order.holds != "" && !slices.ContainsFunc(overviewOf(members).Mappings, isAsSeen) {
		return nil, errors.New("things have changed since the reason was shown; look at it again")
	}

	c := d.client(true, len(members))
	outcomes := make([]Outcome, len(members))
	var all sync.WaitGroup
	for i, m := range members {
		all.Go(func() {
			outcome, err := order.carryOut(ctx, c, m)
			outcomes[i] = Outcome{Address: m.address, Self: m.isSelf, Error: textOf(err), Paused: outcome.Paused, Resumed: outcome.Resumed}
		})
	}
	all.Wait()
	return outcomes, nil
}

// withMapping keeps the members that run a mapping or have not answered, and drops their other mappings.
func withMapping(members []member, name string) []member {
	isOther := func(m status.Mapping) bool { return name != "" && m.Name != name }
	for i := range members {
		members[i].status.Mappings = slices.DeleteFunc(members[i].status.Mappings, isOther)
	}
	return slices.DeleteFunc(members, func(m member) bool { return m.err == nil && len(m.status.Mappings) == 0 })
}

func (order command) carryOut(ctx context.Context, c client, m member) (Outcome, error) {
	switch {
	case m.err != nil:
		return Outcome{}, m.err
	case order.holds != "" && !m.status.Mappings[0].Held:
		return Outcome{Resumed: Resumed{NotPaused: true}}, nil
	case m.isSelf:
		return order.here()
	}
	// A pause that cannot confirm answers only after the peer's own commandLimit.
	return askPeer[Outcome](context.WithoutCancel(ctx), c, commandLimit+peerLimit, http.MethodPost, m.address, order.route)
}
