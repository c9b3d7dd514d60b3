package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
)

// natsLogin is a server that demands one kind of login.
type natsLogin struct {
	config string
	// client is the test's own login. right and wrong are keys of a source, and refusal is what sink says of the latter.
	client         nats.Option
	right          []string
	wrong, refusal string
}

const (
	natsSecret      = "s3cret-word"
	natsWrongSecret = "wr0ng-word"
	natsRefusal     = "check the source's username and password, token, nkey_file or credentials_file"
)

func TestNATSLogins(t *testing.T) {
	t.Parallel()
	testenv.SkipIfShort(t)
	for name, describe := range map[string]func(*testing.T) natsLogin{
		"password": passwordLogin, "token": tokenLogin, "nkey": nkeyLogin, "credentials": credentialsLogin, "certificate": certificateLogin,
	} {
		t.Run(name, func(t *testing.T) {
			login := describe(t)
			server := testenv.OwnNATS(t, testserver.NATSOptions{Config: login.config})
			r := newNATSRigOn(t, testenv.NewJetStream(t, server, login.client), jetstream.LimitsPolicy, idTable)

			for i, keys := range login.right {
				r.source = keys
				r.produce(i, i+1)
				sink := r.start("")
				r.expectOnce(i + 1)
				sink.terminate()
			}

			r.source = login.wrong
			out := r.expectCommand(1, "", []string{"check", "--config", r.configure(r.mapping(""))}, login.refusal)
			if strings.Contains(out, natsWrongSecret) {
				t.Errorf("the secret is printed:\n%s", out)
			}
		})
	}
}

func secretFile(t *testing.T, text string) (path string) {
	path = filepath.Join(t.TempDir(), "secret")
	testenv.Check(t, os.WriteFile(path, []byte(text+"\n"), 0o600))
	return path
}

func passwordLogin(*testing.T) natsLogin {
	return natsLogin{
		config: fmt.Sprintf("authorization { user: reader, password: %q }", natsSecret), client: nats.UserInfo("reader", natsSecret),
		right: []string{"username: reader, password: " + natsSecret}, wrong: "username: reader, password: " + natsWrongSecret, refusal: natsRefusal,
	}
}

func tokenLogin(t *testing.T) natsLogin {
	return natsLogin{
		config: fmt.Sprintf("authorization { token: %q }", natsSecret), client: nats.Token(natsSecret),
		right: []string{"token: " + natsSecret, "token_file: " + secretFile(t, natsSecret)}, wrong: "token: " + natsWrongSecret, refusal: natsRefusal,
	}
}

// natsKey is a new NKey.
type natsKey struct {
	pair         nkeys.KeyPair
	public, seed string
}

func newNATSKey(t *testing.T, kind nkeys.PrefixByte) natsKey {
	pair, err := nkeys.CreatePair(kind)
	testenv.Check(t, err)
	public, err := pair.PublicKey()
	testenv.Check(t, err)
	seed, err := pair.Seed()
	testenv.Check(t, err)
	return natsKey{pair, public, string(seed)}
}

func (k natsKey) sign(t *testing.T, claims jwt.Claims) string {
	token, err := claims.Encode(k.pair)
	testenv.Check(t, err)
	return token
}

func nkeyLogin(t *testing.T) natsLogin {
	user, stranger := newNATSKey(t, nkeys.PrefixByteUser), newNATSKey(t, nkeys.PrefixByteUser)
	return natsLogin{
		config: fmt.Sprintf("authorization { users: [{nkey: %q}] }", user.public), client: nats.Nkey(user.public, user.pair.Sign),
		right: []string{"nkey_file: " + secretFile(t, user.seed)}, wrong: "nkey_file: " + secretFile(t, stranger.seed), refusal: natsRefusal,
	}
}

func credentialsLogin(t *testing.T) natsLogin {
	operator, system, account := newNATSKey(t, nkeys.PrefixByteOperator), newNATSKey(t, nkeys.PrefixByteAccount), newNATSKey(t, nkeys.PrefixByteAccount)
	withJetStream := jwt.NewAccountClaims(account.public)
	withJetStream.Limits.JetStreamLimits = jwt.JetStreamLimits{DiskStorage: jwt.NoLimit, Streams: jwt.NoLimit, Consumer: jwt.NoLimit}
	config := fmt.Sprintf("operator: %q\nsystem_account: %q\nresolver: MEMORY\nresolver_preload: {%[2]s: %[3]q, %[4]s: %[5]q}",
		operator.sign(t, jwt.NewOperatorClaims(operator.public)),
		system.public, operator.sign(t, jwt.NewAccountClaims(system.public)), account.public, operator.sign(t, withJetStream))

	fileFrom := func(issuer natsKey) string {
		user := newNATSKey(t, nkeys.PrefixByteUser)
		text, err := jwt.FormatUserConfig(issuer.sign(t, jwt.NewUserClaims(user.public)), []byte(user.seed))
		testenv.Check(t, err)
		return secretFile(t, string(text))
	}
	right, wrong := fileFrom(account), fileFrom(newNATSKey(t, nkeys.PrefixByteAccount))
	return natsLogin{
		config: config, client: nats.UserCredentials(right),
		right: []string{"credentials_file: " + right}, wrong: "credentials_file: " + wrong, refusal: natsRefusal,
	}
}

func certificateLogin(t *testing.T) natsLogin {
	identity := testenv.NewIdentity(t)
	settings, err := identity.TLS()
	testenv.Check(t, err)
	return natsLogin{
		config: fmt.Sprintf("tls { cert_file: %q, key_file: %q, ca_file: %[1]q, verify: true, timeout: 30 }", identity.CertFile, identity.KeyFile),
		client: nats.Secure(settings),
		right:  []string{"tls: " + identity.YAML()}, wrong: "tls: {ca_file: " + identity.CertFile + "}",
		refusal: ": tls", // the server's alert, or the library's error if the connection has closed first
	}
}
