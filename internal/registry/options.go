package registry

import (
	"regexp"
	"strings"

	"chsink/internal/credential"
)

// Options says where the registry is and how to log in.
type Options struct {
	URLs []string       `mapstructure:"url" help:"The URL of the registry, or one for each of its nodes. Required, here or in the environment."`
	TLS  credential.TLS `mapstructure:"tls" help:"TLS to the registry."`

	// Username and Password are a user's, or with a TokenURL the id and secret of an OAuth client.
	Username     string            `mapstructure:"username" help:"A user, or with token_url the id of an OAuth client."`
	Password     credential.Secret `mapstructure:"password" help:"The user's password, or the client's secret."`
	PasswordFile string            `mapstructure:"password_file" help:"A file with the password. It is read again for every login."`
	TokenURL     string            `mapstructure:"token_url" help:"Where the OAuth client gets its tokens."`
	TokenCAFile  string            `mapstructure:"token_ca_file" help:"The PEM certificates to trust for token_url. By default, those of the system."`
	Scopes       []string          `mapstructure:"scopes" help:"The OAuth scopes to ask for."`
	// Token is a bearer token that someone else keeps fresh.
	Token     credential.Secret `mapstructure:"token" help:"A bearer token, in place of a username."`
	TokenFile string            `mapstructure:"token_file" help:"A file with the bearer token. It is read again, so another program can renew it."`
	// LogicalCluster and IdentityPool go with a token to Confluent Cloud.
	LogicalCluster string `mapstructure:"logical_cluster" help:"What Confluent Cloud wants with a token, like lsrc-abc."`
	IdentityPool   string `mapstructure:"identity_pool" help:"What Confluent Cloud wants with a token, like pool-abc."`

	// UseID is UseGlobalID, UseContentID, or empty for the default of Apicurio's serializers.
	UseID string `mapstructure:"use_id" help:"With Apicurio, what the id before a message is. By default, the API in url decides."`
}

// What an id in front of a message can be, with Apicurio.
const (
	UseGlobalID  = "global_id"
	UseContentID = "content_id"
)

// address is what a URL says about the APIs behind it.
type address struct {
	// confluent and apicurio are where those APIs start. Each is empty if there is none.
	confluent, apicurio string
	// context is set if the URL names one.
	context string
}

var (
	apicurioPath = regexp.MustCompile(`^(.*)/apis/(registry|ccompat)/v\d+$`)
	contextPath  = regexp.MustCompile(`^(.*)/contexts/:?([^/:]+):?$`)
)

func parseAddress(url string) address {
	url = strings.TrimRight(url, "/")
	if match := apicurioPath.FindStringSubmatch(url); match != nil {
		if match[2] == "registry" {
			return address{apicurio: url}
		}
		return address{confluent: url, apicurio: match[1] + "/apis/registry/v2", context: defaultContext}
	}

	match := contextPath.FindStringSubmatch(url)
	switch {
	case match == nil:
		return address{confluent: url}
	case match[2] == defaultContext: // a lone dot would not survive in a path
		return address{confluent: match[1], context: defaultContext}
	}
	return address{confluent: url, context: match[2]}
}

// IsApicurio reports whether a URL is that of one of Apicurio's APIs.
func IsApicurio(url string) bool { return parseAddress(url).apicurio != "" }

// SameAPI reports whether two URLs can be those of one registry's nodes.
func SameAPI(first, second string) bool {
	a, b := parseAddress(first), parseAddress(second)
	return a.context == b.context && a.framing("") == b.framing("")
}

// framing follows the defaults of the serializers that use such a URL, unless useID is set.
func (a address) framing(useID string) framing {
	switch {
	case a.apicurio == "":
		return framing{short: plainID}
	case useID == UseGlobalID:
		return framing{isApicurio: true, short: globalID, long: globalID}
	case useID == UseContentID:
		return framing{isApicurio: true, short: contentID, long: contentID}
	}

	f := framing{isApicurio: true, short: contentID, long: globalID, isAssumed: true}
	if a.confluent != "" {
		f.short = plainID
	} else if a.isApicurio2() {
		f.short = globalID
	}
	return f
}

func (a address) isApicurio2() bool { return strings.HasSuffix(a.apicurio, "/v2") }
