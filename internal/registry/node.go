package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

const (
	requestTimeout = 10 * time.Second
	maxAnswer      = 16 << 20
	// silentFor is how long a node that has let a request time out is asked only if no other answers.
	silentFor = time.Minute
)

// Confluent's error codes.
const (
	subjectNotFound = 40401
	versionNotFound = 40402
	schemaNotFound  = 40403
	// These three are a store that has failed, a timeout, and a request that could not be passed to the leader.
	firstStoreFault, lastStoreFault = 50001, 50003
)

// node is one URL of a registry. It is safe for concurrent use.
type node struct {
	address
	http  *http.Client
	login *login
	// needsApicurio says that every message is looked up through Apicurio's own API.
	needsApicurio bool
	// timedOut is when a request last did so, or nil.
	timedOut atomic.Pointer[time.Time]
	// hasServedGUID and hasServedApicurio say that a path which a node may lack has worked.
	hasServedGUID, hasServedApicurio atomic.Bool
}

func (n *node) isSilent() bool {
	at := n.timedOut.Load()
	return at != nil && time.Since(*at) < silentFor
}

// absence is the registry's own word that it lacks something. A follower says so too, while it lags.
type absence struct{ error }

// unusable is a schema that no further request would make readable.
type unusable struct{ error }

// failedAnswer is an answer that is neither what was asked for, nor an absence.
type failedAnswer struct {
	status int
	text   string
	// code is the registry's own, or 0.
	code int
}

func (a *failedAnswer) Error() string { return a.text }

func isAbsence(err error) bool {
	_, ok := errors.AsType[absence](err)
	return ok
}

func isUnusable(err error) bool {
	_, ok := errors.AsType[unusable](err)
	return ok
}

// statusOf is 0 unless err is a failedAnswer.
func statusOf(err error) int {
	if answer, ok := errors.AsType[*failedAnswer](err); ok {
		return answer.status
	}
	return 0
}

// isStoreFault reports whether the registry has taken a request up, and failed at it.
func isStoreFault(err error) bool {
	answer, ok := errors.AsType[*failedAnswer](err)
	return ok && answer.code >= firstStoreFault && answer.code <= lastStoreFault
}

func isDenial(err error) bool { return statusOf(err) == http.StatusForbidden }

// isDeclined reports whether a server that works will not answer this request: it lacks that part
// of the API, or does not open it to this login.
func isDeclined(err error) bool {
	answer, ok := errors.AsType[*failedAnswer](err)
	if !ok {
		return false
	}
	isTransient := answer.status >= http.StatusInternalServerError && answer.status != http.StatusNotImplemented ||
		answer.status == http.StatusTooManyRequests || answer.status == http.StatusRequestTimeout
	return !isTransient && answer.status != http.StatusUnauthorized
}

// getJSON is get for an answer in JSON.
func getJSON[T any](ctx context.Context, n *node, url, what string) (answer T, err error) {
	body, err := n.get(ctx, url, what)
	if err == nil && json.Unmarshal(body, &answer) != nil {
		err = &failedAnswer{status: http.StatusOK, text: url + ": the answer is not that of a registry; check schema_registry.url"}
	}
	return answer, err
}

// get asks for something, which errors call what.
func (n *node) get(ctx context.Context, url, what string) ([]byte, error) {
	a, err := n.send(ctx, url, "")
	if err == nil && a.status == http.StatusUnauthorized && n.login.usesOAuth() {
		a, err = n.send(ctx, url, a.secret) // a token can be revoked before it expires
	}
	if err != nil {
		return nil, err
	}

	var detail string
	switch {
	case a.status == http.StatusOK && len(a.body) > maxAnswer:
		return nil, unusable{fmt.Errorf("the schema registry's answer for %s is larger than the limit of %d MiB", what, maxAnswer>>20)}
	case a.status == http.StatusOK:
		return a.body, nil
	case a.saysAbsent():
		return nil, absence{fmt.Errorf("the schema registry does not know %s", what)}
	case a.status == http.StatusUnauthorized:
		detail = n.login.advice()
	case a.status == http.StatusForbidden:
		detail = fmt.Sprintf("%s; allow this login to read %s", a.excerpt(), what)
	default:
		detail = a.excerpt()
	}
	return nil, &failedAnswer{status: a.status, text: fmt.Sprintf("%s: status %d: %s", url, a.status, detail), code: a.problem().Code}
}

// answer is a response, and the secret that its request had.
type answer struct {
	status int
	body   []byte
	secret string
}

// statedProblem is how a registry names an error.
type statedProblem struct {
	Code int    `json:"error_code"`
	Name string `json:"name"`
}

// problem is zero if the answer states none.
func (a answer) problem() statedProblem {
	var problem statedProblem
	if json.Unmarshal(a.body, &problem) != nil {
		return statedProblem{}
	}
	return problem
}

// saysAbsent goes by the registry's error code or Apicurio's name for it, as a proxy or a wrong URL gives a 404 too.
func (a answer) saysAbsent() bool {
	if a.status != http.StatusNotFound {
		return false
	}

	problem := a.problem()
	switch problem.Name {
	case "ArtifactNotFoundException", "ContentNotFoundException", "VersionNotFoundException", "GroupNotFoundException":
		return true
	}
	return problem.Code == subjectNotFound || problem.Code == versionNotFound || problem.Code == schemaNotFound
}

// excerpt quotes the start of the body. A gateway's page may repeat the request.
func (a answer) excerpt() string {
	text := string(a.body)
	if a.secret != "" {
		text = strings.ReplaceAll(text, a.secret, "[hidden]")
	}
	return fmt.Sprintf("%.200q", text)
}

func (n *node) send(ctx context.Context, url, refusedToken string) (a answer, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return a, err
	}
	request.Header.Set("User-Agent", "chsink")
	request.Header.Set("Accept", "application/vnd.schemaregistry.v1+json, application/json;q=0.9, */*;q=0.8")
	if a.secret, err = n.login.sign(request, refusedToken); err != nil {
		return a, err
	}

	response, err := n.http.Do(request)
	if err == nil {
		defer response.Body.Close()
		a.status = response.StatusCode
		a.body, err = io.ReadAll(io.LimitReader(response.Body, maxAnswer+1))
	}
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() && ctx.Err() == nil {
		n.timedOut.Store(new(time.Now()))
	}
	return a, err
}
