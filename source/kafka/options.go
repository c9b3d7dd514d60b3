package kafka

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"chsink/source"
)

// Driver returns the driver for sources of type kafka.
func Driver() source.Driver {
	shared := newMemory()
	return source.Driver{
		Type:           "kafka",
		Open:           func(cfg source.Config) (source.Source, error) { return open(cfg, shared) },
		Options:        func() source.Options { return &options{} },
		ExampleAddress: "localhost:9092",
		Prototype:      (*consumer)(nil),
	}
}

// options are Kafka's own keys of a source. They reach open through the fields that
// source.Config has for them, which a program may also set itself.
type options struct {
	SASL       source.SASL `mapstructure:"sasl" help:"How the username and password log in."`
	InstanceID string      `mapstructure:"instance_id" help:"A name that is this instance's alone, so that a quick restart causes no rebalance."`
	Rack       string      `mapstructure:"rack" help:"Fetch from a replica in this rack."`
}

func (o *options) Complete(c *source.Config, keys source.Keys) {
	if c.Username != "" || keys.Given("sasl") || o.SASL.Mechanism != "" {
		completeSASL(&o.SASL, keys)
		checkCredentials(c, o.SASL, keys)
	}

	c.SASL = o.SASL
	c.InstanceID = o.InstanceID
	c.Rack = o.Rack
}

func completeSASL(sasl *source.SASL, keys source.Keys) {
	sasl.Mechanism = strings.ToLower(sasl.Mechanism)
	if sasl.Mechanism == "" {
		keys.Refuse("sasl.mechanism", "is required with a username, like sasl: {mechanism: scram-sha-512}")
	}
	keys.Choose("sasl.mechanism", &sasl.Mechanism, "plain", "scram-sha-256", "scram-sha-512", "oauthbearer", "gssapi", "aws_msk_iam")

	onlyFor := func(mechanism string, names ...string) {
		for _, name := range names {
			if keys.Given("sasl."+name) && sasl.Mechanism != mechanism {
				keys.Refuse("sasl."+name, "applies only to mechanism: %s; remove it", mechanism)
			}
		}
	}
	onlyFor("oauthbearer", "token_url", "token_ca_file", "scopes", "extensions")
	onlyFor("gssapi", "keytab_file", "krb5_file", "service_name")

	keys.Resolve(&sasl.TokenCAFile)
	keys.Resolve(&sasl.KeytabFile)
	keys.Resolve(&sasl.KerberosFile)

	switch sasl.Mechanism {
	case "oauthbearer":
		if !isTokenURL(sasl.TokenURL) {
			keys.Refuse("sasl.token_url", "must be a URL without credentials, like https://login.example.com/oauth2/token")
		}
		if slices.ContainsFunc(sasl.Extensions, func(pair string) bool { return !strings.Contains(pair, "=") }) {
			keys.Refuse("sasl.extensions", "must be a list like [logicalCluster=abc]")
		}
	case "gssapi":
		sasl.KerberosFile = cmp.Or(sasl.KerberosFile, "/etc/krb5.conf")
		sasl.ServiceName = cmp.Or(sasl.ServiceName, "kafka")
	}
}

func isTokenURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" && u.User == nil
}

// checkCredentials asks for the username and the password that the mechanism needs.
func checkCredentials(c *source.Config, sasl source.SASL, keys source.Keys) {
	switch {
	case c.Username == "" && sasl.Mechanism != "aws_msk_iam":
		keys.Refuse("username", "is required for %s", sasl.Mechanism)
	case c.Username != "" && c.Password == nil && sasl.KeytabFile == "":
		keys.Refuse("password", "is required with a username; or set password_file")
	}
}
