package kafka

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	krbclient "github.com/jcmturner/gokrb5/v8/client"
	krbconfig "github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/aws"
	"github.com/twmb/franz-go/pkg/sasl/kerberos"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"chsink/internal/credential"
	"chsink/internal/link"
	"chsink/source"
)

// newMechanism returns the SASL mechanism to log in with, or nil if there is none. Each login reads the secrets anew.
func newMechanism(c source.Config) (sasl.Mechanism, error) {
	byScram := func(context.Context) (scram.Auth, error) {
		return scram.Auth{User: c.Username, Pass: c.Password()}, nil
	}
	switch c.SASL.Mechanism {
	case "":
		return nil, nil
	case "plain":
		return plain.Plain(func(context.Context) (plain.Auth, error) {
			return plain.Auth{User: c.Username, Pass: c.Password()}, nil
		}), nil
	case "scram-sha-256":
		return scram.Sha256(byScram), nil
	case "scram-sha-512":
		return scram.Sha512(byScram), nil
	case "oauthbearer":
		return byToken(c), nil
	case "gssapi":
		return kerberos.Kerberos(func(context.Context) (kerberos.Auth, error) { return byTicket(c) }), nil
	case "aws_msk_iam":
		return byIAM(c), nil
	}
	return nil, fmt.Errorf("kafka: there is no SASL mechanism %q", c.SASL.Mechanism)
}

// byToken uses OAuth's client credentials, and keeps a token until shortly before it expires.
func byToken(c source.Config) sasl.Mechanism {
	extensions := map[string]string{}
	for _, pair := range c.SASL.Extensions {
		name, value, _ := strings.Cut(pair, "=")
		extensions[name] = value
	}
	client := &http.Client{Timeout: requestTimeout, Transport: link.Transport(credential.TLS{Enabled: true, CAFile: c.SASL.TokenCAFile}.Settings())}

	var mu sync.Mutex
	var token *oauth2.Token
	return oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
		mu.Lock()
		defer mu.Unlock()
		if !token.Valid() || token.Expiry.IsZero() {
			grant := clientcredentials.Config{ClientID: c.Username, ClientSecret: c.Password(), TokenURL: c.SASL.TokenURL, Scopes: c.SASL.Scopes}
			var err error
			token, err = grant.Token(context.WithValue(ctx, oauth2.HTTPClient, client))
			if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok { // its text could repeat the request
				return oauth.Auth{}, fmt.Errorf("the token endpoint answers %s %.80s; check the source's username and password", refusal.Response.Status, refusal.ErrorCode)
			} else if err != nil {
				return oauth.Auth{}, fmt.Errorf("getting a token: %w", err)
			}
		}
		return oauth.Auth{Token: token.AccessToken, Extensions: extensions}, nil
	})
}

func byTicket(c source.Config) (kerberos.Auth, error) {
	realms, err := krbconfig.Load(c.SASL.KerberosFile)
	if _, usable := errors.AsType[krbconfig.UnsupportedDirective](err); err != nil && !usable {
		return kerberos.Auth{}, fmt.Errorf("krb5_file: %w", err)
	}
	user, realm, named := strings.Cut(c.Username, "@")
	if !named {
		realm = realms.LibDefaults.DefaultRealm
	}
	client := krbclient.NewWithPassword(user, realm, c.Password(), realms, krbclient.DisablePAFXFAST(true))
	if c.SASL.KeytabFile != "" {
		keys, err := keytab.Load(c.SASL.KeytabFile)
		if err != nil { // its text could quote the file
			return kerberos.Auth{}, fmt.Errorf("keytab_file: %s cannot be read as a keytab", c.SASL.KeytabFile)
		}
		client = krbclient.NewWithKeytab(user, realm, keys, realms, krbclient.DisablePAFXFAST(true))
	}
	if err := client.Login(); err != nil {
		return kerberos.Auth{}, fmt.Errorf("the Kerberos login of %s failed; check its password or keytab: %w", c.Username, err)
	}
	return kerberos.Auth{Client: client, Service: c.SASL.ServiceName}, nil
}

// byIAM takes a username and password for an access key. Without them it looks where AWS's own tools do.
func byIAM(c source.Config) sasl.Mechanism {
	const agent = "chsink"
	if c.Username != "" {
		return aws.ManagedStreamingIAM(func(context.Context) (aws.Auth, error) {
			return aws.Auth{AccessKey: c.Username, SecretKey: c.Password(), UserAgent: agent}, nil
		})
	}

	// Reading AWS's settings can ask the network, so it waits for the first login.
	loadDefaults := sync.OnceValues(func() (awssdk.Config, error) { return awsconfig.LoadDefaultConfig(context.Background()) })
	return aws.ManagedStreamingIAM(func(ctx context.Context) (aws.Auth, error) {
		defaults, err := loadDefaults()
		if err != nil {
			return aws.Auth{}, fmt.Errorf("the AWS configuration: %w", err)
		}
		keys, err := defaults.Credentials.Retrieve(ctx)
		return aws.Auth{AccessKey: keys.AccessKeyID, SecretKey: keys.SecretAccessKey, SessionToken: keys.SessionToken, UserAgent: agent}, err
	})
}
