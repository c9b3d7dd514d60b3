package registry

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"chsink/internal/credential"
	"chsink/internal/link"
)

// login gives requests their credentials. It is safe for concurrent use.
type login struct {
	options         Options
	password, token func() string
	tokenClient     *http.Client
	// granted holds the token endpoint's latest token, or nil. Whoever takes it out has the turn
	// to ask for a new one, and puts that in.
	granted chan *oauth2.Token
}

func newLogin(o Options) *login {
	l := &login{options: o, password: o.Password.Following(o.PasswordFile), token: o.Token.Following(o.TokenFile), granted: make(chan *oauth2.Token, 1)}
	l.tokenClient = &http.Client{Timeout: requestTimeout, Transport: link.Transport(credential.TLS{Enabled: true, CAFile: o.TokenCAFile}.Settings())}
	l.granted <- nil
	return l
}

func (l *login) usesOAuth() bool { return l.options.TokenURL != "" }

// sign sets a request's headers, and returns the secret in them. An OAuth token that equals
// refused is replaced first.
func (l *login) sign(r *http.Request, refused string) (secret string, err error) {
	if cluster := l.options.LogicalCluster; cluster != "" {
		r.Header.Set("Target-Sr-Cluster", cluster)
	}
	if pool := l.options.IdentityPool; pool != "" {
		r.Header.Set("Confluent-Identity-Pool-Id", pool)
	}

	scheme := "Bearer "
	switch {
	case l.usesOAuth():
		secret, err = l.grantedToken(r.Context(), refused)
	case l.options.Username != "":
		scheme, secret = "Basic ", base64.StdEncoding.EncodeToString([]byte(l.options.Username+":"+l.password()))
	default:
		secret = l.token()
	}
	if secret != "" {
		r.Header.Set("Authorization", scheme+secret)
	}
	return secret, err
}

// grantedToken keeps a token until shortly before it expires, or until it is refused.
func (l *login) grantedToken(ctx context.Context, refused string) (string, error) {
	var token *oauth2.Token
	select {
	case token = <-l.granted:
	case <-ctx.Done():
		return "", ctx.Err()
	}
	defer func() { l.granted <- token }()

	if token.Valid() && token.AccessToken != refused {
		return token.AccessToken, nil
	}

	grant := clientcredentials.Config{ClientID: l.options.Username, ClientSecret: l.password(), TokenURL: l.options.TokenURL, Scopes: l.options.Scopes}
	token, err := grant.Token(context.WithValue(ctx, oauth2.HTTPClient, l.tokenClient))
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok { // its text could repeat the request
		return "", fmt.Errorf("the token endpoint answers %s %.80s; check schema_registry's username, password and scopes", refusal.Response.Status, refusal.ErrorCode)
	}
	if err != nil {
		return "", fmt.Errorf("getting a token: %w", err)
	}
	return token.AccessToken, nil
}

// advice says what to do about a refused login.
func (l *login) advice() string {
	switch {
	case l.usesOAuth():
		return "it refuses the token from token_url; check schema_registry's scopes, logical_cluster and identity_pool"
	case l.token() != "":
		return "check schema_registry's token, which may have expired"
	}
	return "check schema_registry's username and password"
}
