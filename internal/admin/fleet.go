package admin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"chsink/internal/status"
)

const (
	maxAnswer   = 256 << 20
	defaultPort = "9108"
)

// Fleet is the commands' client of all instances of one deployment.
type Fleet struct {
	Addresses []string
	client    client
}

// NewFleet takes host:port or a URL for each instance. A name stands for every address that it resolves to.
func NewFleet(ctx context.Context, addresses []string, token string) (*Fleet, error) {
	if at := strings.IndexFunc(token, func(r rune) bool { return r < ' ' && r != '\t' || r == unicode.MaxASCII }); at >= 0 {
		return nil, fmt.Errorf("the token has the control character %q, which an HTTP header cannot carry; check SINK_HTTP_TOKEN or the token file", token[at])
	}
	httpClient := &http.Client{Timeout: commandLimit + 15*time.Second, Transport: newTransport()}
	f := &Fleet{client: client{http: httpClient, token: token, answerLimit: maxAnswer}}

	for _, address := range addresses {
		urls, err := instancesAt(ctx, address)
		if err != nil {
			return nil, err
		}
		f.Addresses = append(f.Addresses, urls...)
	}

	slices.Sort(f.Addresses)
	f.Addresses = slices.Compact(f.Addresses)
	return f, nil
}

// instancesAt returns the URL of each instance that an address stands for.
func instancesAt(ctx context.Context, address string) ([]string, error) {
	if strings.Contains(address, "://") {
		return []string{strings.TrimSuffix(address, "/")}, nil
	}

	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host, port = address, defaultPort
	}
	ips, err := net.DefaultResolver.LookupIP(ctx, "ip", host)
	if err != nil {
		return nil, err
	}

	// IPv6 counts only if there is no IPv4, or an instance that has both would be listed twice.
	hasIPv4 := slices.ContainsFunc(ips, func(ip net.IP) bool { return ip.To4() != nil })
	var urls []string
	for _, ip := range ips {
		if ip.To4() != nil || !hasIPv4 {
			urls = append(urls, "http://"+net.JoinHostPort(ip.String(), port))
		}
	}
	return urls, nil
}

// explain adds the remedy to a refusal of the token.
func (f *Fleet) explain(err error) error {
	refused, ok := errors.AsType[*refusal](err)
	switch {
	case !ok || refused.code != http.StatusUnauthorized:
		return err
	case f.client.token == "":
		return errors.New("it needs its http.token; give that in SINK_HTTP_TOKEN or with --token-file")
	}
	return f.WrongToken()
}

// WrongToken is the error for an instance that has refused the fleet's token.
func (f *Fleet) WrongToken() error {
	const wrong = "the token is wrong: it is not this instance's http.token; check SINK_HTTP_TOKEN or the token file"
	for _, r := range f.client.token {
		if r > unicode.MaxASCII {
			return fmt.Errorf("%s. It has the character %#U, which may have come from copying it", wrong, r)
		}
	}
	return errors.New(wrong)
}

// askAll asks the instances side by side. One that fails leaves a zero value.
func askAll[T any](ctx context.Context, f *Fleet, method, route string, query url.Values) ([]T, error) {
	values := make([]T, len(f.Addresses))
	failures := make([]error, len(f.Addresses))
	var all sync.WaitGroup
	for i, address := range f.Addresses {
		all.Go(func() {
			var err error
			values[i], err = ask[T](ctx, f.client, method, address+"/api/"+route+"?"+query.Encode())
			if err != nil {
				failures[i] = fmt.Errorf("%s: %w", address, f.explain(err))
			}
		})
	}
	all.Wait()
	return values, errors.Join(failures...)
}

// Statuses returns a status for each address, also beside an error. That of an instance that failed is zero.
func (f *Fleet) Statuses(ctx context.Context) ([]status.Status, error) {
	return askAll[status.Status](ctx, f, http.MethodGet, "status", nil)
}

// Pause stops a mapping on every instance. It fails too if one of them has stopped reading
// but could not confirm all that it has read.
func (f *Fleet) Pause(ctx context.Context, mapping string) error {
	answers, err := f.pause(ctx, mapping)
	for i, answer := range answers {
		if answer.Unconfirmed != "" {
			err = errors.Join(err, fmt.Errorf("%s: it is paused, but what it has read is not all written and confirmed, and it keeps trying: %.2000s",
				f.Addresses[i], answer.Unconfirmed))
		}
	}
	return err
}

func (f *Fleet) pause(ctx context.Context, mapping string) ([]Paused, error) {
	return askAll[Paused](ctx, f, http.MethodPost, "pause", url.Values{"mapping": {mapping}})
}

// Resume lets a mapping go on, and counts the instances on which it was paused.
func (f *Fleet) Resume(ctx context.Context, mapping string) (resumed int, err error) {
	answers, err := askAll[Resumed](ctx, f, http.MethodPost, "resume", url.Values{"mapping": {mapping}})
	if err != nil {
		return 0, err
	}
	for _, answer := range answers {
		if !answer.NotPaused {
			resumed++
		}
	}
	return resumed, nil
}

// unpause undoes a pause. Unlike Resume, it consents to nothing on an instance that has paused itself.
func (f *Fleet) unpause(ctx context.Context, mapping string) error {
	_, err := askAll[struct{}](ctx, f, http.MethodPost, "resume", url.Values{"mapping": {mapping}, "only": {"pause"}})
	return err
}
