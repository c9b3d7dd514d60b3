package nats

import (
	"cmp"
	"fmt"
	"regexp"

	"chsink/internal/credential"
	"chsink/source"
)

const defaultBucket = "chsink"

// Driver returns the driver for sources of type nats. A Topic's Tags are its filters of subjects.
func Driver() source.Driver {
	return source.Driver{
		Type:           "nats",
		Open:           open,
		Options:        func() source.Options { return &options{} },
		TopicOptions:   func() source.TopicOptions { return &topicOptions{} },
		ExampleAddress: "localhost:4222",
		Prototype:      (*consumer)(nil),
	}
}

// options are NATS's own keys of a source.
type options struct {
	Bucket          string            `mapstructure:"bucket" help:"The key-value bucket for the groups' positions. Default: chsink."`
	Token           credential.Secret `mapstructure:"token" help:"A token to log in to NATS with."`
	TokenFile       string            `mapstructure:"token_file" help:"A file that holds that token."`
	CredentialsFile string            `mapstructure:"credentials_file" help:"A .creds file of NATS, with a user's JWT and seed."`
	NKeyFile        string            `mapstructure:"nkey_file" help:"A file that holds the seed of a NATS user's NKey."`
}

func (o *options) Complete(c *source.Config, keys source.Keys) {
	o.Bucket = cmp.Or(o.Bucket, defaultBucket)
	if !regexp.MustCompile(`^[\w-]{1,200}$`).MatchString(o.Bucket) {
		keys.Refuse("bucket", "NATS does not allow that name; use up to 200 letters, digits, _ and -")
	}

	chosen := ""
	for _, login := range [][2]string{
		{"username", c.Username}, {"token", string(o.Token)}, {"token_file", o.TokenFile}, {"credentials_file", o.CredentialsFile}, {"nkey_file", o.NKeyFile},
	} {
		key, value := login[0], login[1]
		if value != "" && chosen != "" {
			keys.Refuse(key, "%s is set too; keep one way to log in", chosen)
		} else if value != "" {
			chosen = key
		}
	}

	keys.Resolve(&o.TokenFile)
	keys.Resolve(&o.CredentialsFile)
	keys.Resolve(&o.NKeyFile)
}

// topicOptions are NATS's own keys of a mapping.
type topicOptions struct {
	Subjects []string `mapstructure:"subjects" help:"Read only these subjects of the stream. Each filter is a partition, which one instance reads."`
}

func (o *topicOptions) Complete(t *source.Topic, keys source.Keys) {
	checkFilters(o.Subjects, func(at int, why string) { keys.Refuse(fmt.Sprintf("subjects[%d]", at), "%s", why) })
	t.Tags = o.Subjects
}
