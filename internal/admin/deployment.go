package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"chsink/internal/status"
)

const (
	// mostPeers bounds the addresses that are asked.
	mostPeers = 64
	// One peer's answer may have peerAnswerBytes, and those of all peers together allAnswersBytes.
	peerAnswerBytes, allAnswersBytes = 16 << 20, 64 << 20
	// A name has resolveLimit to resolve, and a peer has peerLimit to tell its status.
	resolveLimit, peerLimit = 2 * time.Second, 3 * time.Second
)

// deployment is this instance and those of http.peers. It asks no other address, and it is safe for concurrent use.
type deployment struct {
	controller Controller
	http       *http.Client
	// The first of these is for callers who may see messages, and the second for all others.
	trusted, public audience
	// claim is nil unless this instance is about to start a replay. It then has the mapping's name, as it was given.
	claim atomic.Pointer[string]
}

// audience has the answers for one kind of caller, so that neither kind waits for the other or gets its answers.
type audience struct {
	overview recent[Overview]
	tables   recent[AllTables]
}

func newDeployment(c Controller) *deployment {
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &deployment{controller: c, http: &http.Client{Transport: newTransport(), CheckRedirect: stay}}
}

func (d *deployment) audience(isTrusted bool) *audience {
	if isTrusted {
		return &d.trusted
	}
	return &d.public
}

// client asks so many peers with no more rights than the caller has. A trusted caller has shown
// http.token, if there is one.
func (d *deployment) client(isTrusted bool, peers int) client {
	c := client{http: d.http, asStranger: !isTrusted, answerLimit: min(peerAnswerBytes, allAnswersBytes/max(peers, 1))}
	if isTrusted {
		c.token = d.controller.Token()
	}
	return c
}

// member is one instance, with its status or the reason why there is none.
type member struct {
	// address is host:port. It is empty for this instance, unless http.peers leads to that too.
	address string
	isSelf  bool
	status  status.Status
	err     error
}

// survey asks all instances for their status. This instance comes first, and none is listed twice.
func (d *deployment) survey(ctx context.Context, isTrusted bool) []member {
	peers := resolvePeers(ctx, d.controller.Peers())
	c := d.client(isTrusted, len(peers))
	var all sync.WaitGroup
	for i := range peers {
		if peer := &peers[i]; peer.err == nil {
			all.Go(func() { peer.status, peer.err = statusOfPeer(ctx, c, peer.address) })
		}
	}
	all.Wait()

	// An instance is known by the nanosecond of its start, as several addresses may lead to it.
	members := []member{{isSelf: true, status: statusFor(d.controller, isTrusted)}}
	for _, peer := range peers {
		at := slices.IndexFunc(members, func(m member) bool { return m.err == nil && m.status.Started.Equal(peer.status.Started) })
		if peer.err != nil || at < 0 {
			members = append(members, peer)
		} else if members[at].address == "" {
			members[at].address = peer.address
		}
	}
	return members
}

// resolvePeers returns a member for each address that the names stand for, and for each name that does not resolve.
func resolvePeers(ctx context.Context, names []string) []member {
	ctx, cancel := context.WithTimeout(ctx, resolveLimit)
	defer cancel()
	byName := make([][]member, len(names))
	var all sync.WaitGroup
	for i, name := range names {
		all.Go(func() {
			urls, err := instancesAt(ctx, name)
			if err != nil {
				byName[i] = []member{{address: name, err: err}}
			}
			for _, url := range urls {
				byName[i] = append(byName[i], member{address: strings.TrimPrefix(url, "http://")})
			}
		})
	}
	all.Wait()

	peers := slices.Concat(byName...)
	slices.SortFunc(peers, func(a, b member) int { return strings.Compare(a.address, b.address) })
	peers = slices.CompactFunc(peers, func(a, b member) bool { return a.address == b.address })
	if more := len(peers) - mostPeers; more > 0 {
		rest := member{address: fmt.Sprintf("%d more", more), err: fmt.Errorf("only the first %d addresses of http.peers are asked; use the commands", mostPeers)}
		peers = append(peers[:mostPeers], rest)
	}
	return peers
}

func statusOfPeer(ctx context.Context, c client, address string) (status.Status, error) {
	current, err := askPeer[status.Status](ctx, c, peerLimit, http.MethodGet, address, "status")
	if err == nil && current.Version == "" {
		err = errors.New("the answer is not sink's")
	}
	return current, err
}

// askPeer words its errors for the status page. Of a refusal it passes on only what sink itself would say.
func askPeer[T any](ctx context.Context, c client, limit time.Duration, method, address, route string) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	value, err := ask[T](ctx, c, method, "http://"+address+"/api/"+route)

	refused, isRefused := errors.AsType[*refusal](err)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("no answer within %v", limit)
	case !isRefused:
	case refused.code == http.StatusUnauthorized:
		err = errors.New("it has another http.token than this instance; give all instances the same")
	case refused.code == http.StatusNotFound:
		err = errors.New("the answer is 404 Not Found; it may be an older release, or another program")
	case c.asStranger:
		refused.text = ""
	}
	return value, err
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
