package admin

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"chsink/internal/decode"
)

// lettersPerPage bounds a LetterPage.
const lettersPerPage = 20

// LetterTable is the daemon's dead-letter tables, which all its instances share.
type LetterTable interface {
	// LetterReasons reads all of a mapping's dead letters, and groups them.
	LetterReasons(ctx context.Context, mapping string) (Reasons, error)
	// Letters visits those of one group by position, until visit returns false. An empty group stands for all.
	Letters(ctx context.Context, mapping, group string, visit func(*decode.Letter) (goOn bool)) error

	// StartReplay returns at once. It fails if another replay is under way.
	StartReplay(order ReplayOrder) (Replay, error)
	// LatestReplay is zero until the first.
	LatestReplay() Replay
	// StopReplay asks the replay under way to end after its batch, and does not wait for that.
	StopReplay() Replay
}

// Reasons counts a mapping's dead letters by the kinds of their reasons.
type Reasons struct {
	Table string `json:"table"`
	// Topic, if set, takes the dead letters. The table then has only those that the topic never can.
	Topic string `json:"topic,omitempty"`
	// Denied is ClickHouse's refusal to show the table. Nothing has been counted then.
	Denied string `json:"denied,omitempty"`

	// Total counts all letters, and Others those that are in no group, as there were too many kinds.
	Total  int `json:"total"`
	Others int `json:"others"`
	// Groups has the largest first.
	Groups []ReasonGroup `json:"groups"`
}

// ReasonGroup is the dead letters of one kind.
type ReasonGroup struct {
	ID    string `json:"id"`
	Kind  string `json:"kind"`
	Count int    `json:"count"`
	// First and Last are when they failed.
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
}

// GroupID stands for a kind in an address. The kind itself may be long, and may quote a message into a proxy's log.
func GroupID(kind string) string {
	sum := sha256.Sum256([]byte(kind))
	return hex.EncodeToString(sum[:12])
}

// LetterPage is a run of dead letters, in the order of their positions.
type LetterPage struct {
	Letters []Letter `json:"letters"`
	// More says that others follow the last.
	More bool `json:"more"`
}

// ReplayOrder says what to replay.
type ReplayOrder struct {
	Mapping string `json:"mapping"`
	// Group is the ID of a ReasonGroup, or empty for all dead letters.
	Group  string `json:"group,omitempty"`
	DryRun bool   `json:"dry_run"`
}

// Replay is how far a replay has come.
type Replay struct {
	ReplayOrder
	// Kind is that of the group, once a letter of it has been found.
	Kind    string    `json:"kind,omitempty"`
	Started time.Time `json:"started,omitzero"`
	Running bool      `json:"running"`

	Total    int `json:"total"`
	Replayed int `json:"replayed"`
	Failed   int `json:"failed"`
	// Reasons counts why letters still fail, for some of the reasons.
	Reasons map[string]int `json:"reasons,omitempty"`

	// Stopped says why it has been asked to stop, and Error what has ended it early.
	Stopped string `json:"stopped,omitempty"`
	Error   string `json:"error,omitempty"`
}

// scanning serves a route that reads the dead-letter table. One read runs at a time, as each
// holds a page of messages in memory, and a read ends when its client has gone.
func scanning[T any](r routes, serve func(context.Context, url.Values) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		if denied := r.access.check(request); denied != nil {
			denied.send(w)
			return
		}
		ctx, cancel := context.WithTimeout(request.Context(), commandLimit)
		defer cancel()

		var value T
		var err error
		select {
		case r.scans <- struct{}{}:
			defer func() { <-r.scans }()
			value, err = serve(ctx, request.URL.Query())
		case <-ctx.Done():
			err = ctx.Err()
		}

		if err != nil && ctx.Err() != nil {
			err = errors.New("the dead-letter table could not be read within a minute; sink dead-letters list has no such limit")
		}
		answerOrFail(w, value, err)
	}
}

func (r routes) letterReasons(ctx context.Context, query url.Values) (Reasons, error) {
	return r.controller.LetterReasons(ctx, query.Get("mapping"))
}

func (r routes) letterPage(ctx context.Context, query url.Values) (LetterPage, error) {
	var after *letterPlace
	if id := query.Get("after"); id != "" {
		place, err := parseLetterID(id)
		if err != nil {
			return LetterPage{}, err
		}
		after = &place
	}

	page := LetterPage{Letters: []Letter{}}
	err := r.controller.Letters(ctx, query.Get("mapping"), query.Get("group"), func(l *decode.Letter) bool {
		switch {
		case after != nil && placeOf(l).compare(*after) <= 0:
		case len(page.Letters) == lettersPerPage:
			page.More = true
		default:
			page.Letters = append(page.Letters, shortLetter(l))
		}
		return !page.More
	})
	return page, err
}

func (r routes) wholeLetter(ctx context.Context, query url.Values) (Letter, error) {
	place, err := parseLetterID(query.Get("id"))
	if err != nil {
		return Letter{}, err
	}

	var found *decode.Letter
	err = r.controller.Letters(ctx, query.Get("mapping"), "", func(l *decode.Letter) bool {
		order := placeOf(l).compare(place)
		if order == 0 {
			found = l
		}
		return order < 0
	})
	if err != nil {
		return Letter{}, err
	}
	if found == nil {
		return Letter{}, errors.New("that dead letter is gone; it has been replayed, or has expired")
	}
	return wholeLetter(found), nil
}

func (r routes) latestReplay(context.Context, url.Values) (Replay, error) {
	return r.controller.LatestReplay(), nil
}

func (r routes) stopReplay(context.Context, url.Values) (Replay, error) {
	return r.controller.StopReplay(), nil
}

// startReplay demands dry_run, so that a misspelt parameter never writes.
func (r routes) startReplay(ctx context.Context, query url.Values) (Replay, error) {
	dryRun := query.Get("dry_run")
	if dryRun != "true" && dryRun != "false" {
		return Replay{}, errors.New("say dry_run=true or dry_run=false")
	}
	order := ReplayOrder{Mapping: query.Get("mapping"), Group: query.Get("group"), DryRun: dryRun == "true"}

	// Two replays of the same letters could store them twice. The claim comes before the question,
	// so of two instances that start at the same time, at least one sees the other.
	if isOurs := r.deployment.claim.CompareAndSwap(nil, &order.Mapping); !isOurs {
		return Replay{}, errors.New("another replay is being started; wait for its end")
	}
	defer r.deployment.claim.Store(nil)

	for _, peer := range r.deployment.survey(ctx, true)[1:] {
		for _, m := range peer.status.Mappings {
			if m.Replaying && (order.Mapping == "" || m.Name == order.Mapping) {
				return Replay{}, fmt.Errorf("%s is replaying the dead letters of %s; wait for its end", peer.address, m.Name)
			}
		}
	}

	defer r.deployment.trusted.overview.forget()
	return r.controller.StartReplay(order)
}
