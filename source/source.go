// Package source is the contract between a message broker and the pipeline.
//
// A Source pushes chunks into a Receiver and is later told how far they have
// become durable. The rules, which package sourcetest checks:
//
//  1. Assigned comes before an assignment's first chunk, and none follows Revoked.
//  2. An assignment's chunks arrive one at a time, in order.
//  3. Only Confirm moves the position from which the group resumes. Neither
//     reading nor a clean stop does.
//  4. A revoked assignment confirms nothing.
//  5. While there is no Room the source reads no further, but stays in its group.
//  6. Once Revoked has named an assignment, no further call of the Receiver does: not
//     Deliver, Lost, Flush or a second Revoked. A Flush that began before may be cut short.
package source

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"time"
)

// Driver opens the sources of one broker type.
type Driver struct {
	// Type is the value of a source's type key in the configuration.
	Type string
	// Open must not wait for the broker.
	Open func(Config) (Source, error)

	// Options and TopicOptions return the driver's own keys of a source and of a mapping, unset.
	// Either may be nil. A driver with neither takes the keys that fill the fields of Config and
	// Topic: sasl, instance_id, rack, mode, offset_dir, source_count, node_id, tags and sql92.
	Options      func() Options
	TopicOptions func() TopicOptions
	// ExampleAddress is a host and port for the message about a mistake in brokers, and for the draft of sink init.
	ExampleAddress string
	// Prototype, unless nil, is a nil pointer of the type that Open returns. None of its methods
	// is called. A mapping that needs an optional interface which it lacks is then refused with
	// its file and line, and otherwise only once the source is open.
	Prototype Source
}

// Config describes one consumer group on one source.
type Config struct {
	Brokers        []string
	Group          string
	Topics         []Topic
	SessionTimeout time.Duration
	// BufferBytes is about the most that the source may hold beside its chunks.
	BufferBytes int
	Logger      *slog.Logger

	// TLS is nil for plain text. Like Password, it is asked anew each time, as its
	// files may have been replaced.
	TLS func() (*tls.Config, error)
	// Username is empty if there are no credentials.
	Username string
	Password func() string

	// Options are the driver's own keys, of the type that Driver.Options returns. They are nil
	// unless the Config comes from a configuration file.
	Options Options

	// SASL is how Kafka takes the credentials.
	SASL SASL
	// InstanceID makes a Kafka member static, and Rack has it fetch from a replica there.
	InstanceID, Rack string

	// OffsetDir makes a RocketMQ source broadcasting, with its offsets in that folder.
	OffsetDir string
	// NodeCount is the number of instances that share a TubeMQ group, or 0 for a
	// single one. NodeID is this one's place among them, from 0.
	NodeCount, NodeID int
}

// SASL has the keys of that name in the configuration. Mechanism is empty if there is none.
type SASL struct {
	Mechanism    string   `mapstructure:"mechanism" help:"The SASL mechanism. Required with a username."`
	TokenURL     string   `mapstructure:"token_url" help:"For oauthbearer, where the client gets its tokens."`
	TokenCAFile  string   `mapstructure:"token_ca_file" help:"For oauthbearer, the PEM certificates to trust for token_url."`
	Scopes       []string `mapstructure:"scopes" help:"For oauthbearer, the scopes to ask for."`
	Extensions   []string `mapstructure:"extensions" help:"For oauthbearer, pairs like logicalCluster=abc."`
	KeytabFile   string   `mapstructure:"keytab_file" help:"For gssapi, a keytab in place of the password."`
	KerberosFile string   `mapstructure:"krb5_file" help:"For gssapi, the Kerberos configuration. Default: /etc/krb5.conf."`
	ServiceName  string   `mapstructure:"service_name" help:"For gssapi, the Kerberos service of the brokers. Default: kafka."`
}

// Topic is one topic to read.
type Topic struct {
	Name string
	// Start applies where the group has no position.
	Start Start
	// ChunkMessages is the most messages that one chunk should hold; 0 leaves
	// that to the source.
	ChunkMessages int
	// MaxMessageBytes is the largest message that must arrive whole. A larger
	// one may arrive cut, with its Damage set.
	MaxMessageBytes int
	// Tags, if any, select messages by RocketMQ's tag, TubeMQ's filter value or NATS's subject.
	Tags []string
	// SQL92 selects RocketMQ messages by their properties.
	SQL92 string
	// ExactlyOnce says that its batches have intents. A Recorder may keep the positions of such a
	// topic in another way, and reports a topic on which it cannot keep the promise.
	ExactlyOnce bool
	// DeadLetterTopic is where its dead letters are published, or empty.
	DeadLetterTopic string
	// Options are the driver's own keys of the mapping, of the type that Driver.TopicOptions returns.
	Options TopicOptions
}

// Start is where a new group begins. The zero Start is the earliest message.
type Start struct {
	Latest bool
	Time   time.Time
}

// Source is one member of one consumer group.
type Source interface {
	// Run reads until ctx ends, and rides out a broker that is away. Before it
	// returns it flushes and revokes every assignment, and leaves the group.
	Run(ctx context.Context, r Receiver) error
	// Confirm stores how far each assignment is durable. It returns ErrRevoked
	// if any of them is no longer held. A source that cannot read beyond an
	// unconfirmed position may hold a partition back until then.
	Confirm(ctx context.Context, marks []Mark) error
	// Lags reports on every assignment, without asking the broker.
	Lags() []Lag
	// Check verifies that the group can read the topic, without joining it.
	Check(ctx context.Context, topic string) (partitions int, err error)
	// Close frees the source, after Run if that was called.
	Close()
}

// Receiver is the pipeline as a source sees it. It is safe for concurrent use.
type Receiver interface {
	// Assigned announces an assignment and returns where to start reading it:
	// at its Start, or behind the batch of its Intent.
	Assigned(a *Assignment) Position
	// Room reports whether the topic may deliver a chunk now. If it may not,
	// the channel is closed when that is worth asking again.
	Room(topic string) (bool, <-chan struct{})
	// Deliver hands a chunk over. It never waits for ClickHouse.
	Deliver(c *Chunk)
	// Flush waits until all that was delivered under the assignments has been
	// confirmed, or that has failed, or ctx ends.
	Flush(ctx context.Context, assignments []*Assignment)
	// Revoked says that the assignments are gone.
	Revoked(assignments []*Assignment)
	// Lost says that the broker no longer has the position from, and offers to
	// instead. The source reads on from there only if the answer is true.
	Lost(a *Assignment, from, to Position) bool
	// Report says what keeps a topic from being read, or with a nil error that
	// nothing does. An empty topic stands for the whole source. While an error stands,
	// the topic's lag counts as unknown, and one that lasts makes its mapping stalled.
	Report(topic string, err error)
}

// ErrRevoked means that an assignment is no longer held.
var ErrRevoked = errors.New("the partition is no longer assigned to this instance")
