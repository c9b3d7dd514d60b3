package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// access decides who may change things and see messages.
type access struct {
	token   func() string
	isLocal func(*http.Request) bool
	origins *http.CrossOriginProtection
}

// denial is the status code of a request that is not allowed, and the reason.
type denial struct {
	code   int
	reason string
	// wrongToken says that the request has a token, and that it is not the right one.
	wrongToken bool
}

func (d *denial) send(w http.ResponseWriter) {
	challenge := "Bearer"
	if d.wrongToken {
		challenge = `Bearer error="invalid_token"`
	}
	w.Header().Set("WWW-Authenticate", challenge)
	http.Error(w, d.reason, d.code)
}

// Permit tells the status page whether its user may change things and see messages.
type Permit struct {
	Allowed bool `json:"allowed"`
	// Token is "missing", "wrong" or "accepted". It is empty if no token has been looked at.
	Token string `json:"token,omitempty"`
	// Reason says why the user is not allowed.
	Reason string `json:"reason,omitempty"`
}

func (a access) permitOf(r *http.Request) Permit {
	denied := a.check(r)
	switch {
	case denied == nil && a.token() == "":
		return Permit{Allowed: true}
	case denied == nil:
		return Permit{Allowed: true, Token: "accepted"}
	case denied.wrongToken:
		return Permit{Token: "wrong", Reason: denied.reason}
	case denied.code == http.StatusUnauthorized:
		return Permit{Token: "missing", Reason: denied.reason}
	}
	return Permit{Reason: denied.reason}
}

// check returns nil if the request is allowed.
func (a access) check(r *http.Request) *denial {
	asChange := *r
	asChange.Method = http.MethodPost // the check would let any GET pass
	if err := a.origins.Check(&asChange); err != nil {
		return &denial{code: http.StatusForbidden, reason: "requests from other origins are refused"}
	}

	if token := a.token(); token != "" {
		return checkToken(tokenOf(r), token)
	}

	if !a.isLocal(r) {
		return &denial{code: http.StatusForbidden, reason: "the listener is not on loopback, so this needs a token; set http.token"}
	}
	// A web page can point a name of its own at loopback, and is then of the same origin.
	if host := (&url.URL{Host: r.Host}).Hostname(); host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return &denial{code: http.StatusForbidden, reason: "without http.token, this answers only as localhost"}
	}
	return nil
}

// tokenOf returns a request's bearer token, or nothing.
func tokenOf(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return token
}

// checkToken compares hashes, so that the time it takes does not tell the token's length.
func checkToken(given, token string) *denial {
	if given == "" {
		return &denial{code: http.StatusUnauthorized, reason: "this needs the bearer token of http.token"}
	}

	wanted, offered := sha256.Sum256([]byte(token)), sha256.Sum256([]byte(given))
	if subtle.ConstantTimeCompare(wanted[:], offered[:]) != 1 {
		return &denial{code: http.StatusUnauthorized, reason: "the bearer token is wrong: it is not that of http.token", wrongToken: true}
	}
	return nil
}

// ComesFromLoopback reports whether a request's connection comes from this machine.
func ComesFromLoopback(r *http.Request) bool {
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	return err == nil && peer.Addr().IsLoopback()
}
