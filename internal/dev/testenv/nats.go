package testenv

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"chsink/internal/checkpoint"
	"chsink/internal/dev/testserver"
)

const (
	// natsAttempt is how long one question waits. A request to a leader that has just died gets no answer.
	natsAttempt = 3 * time.Second
	// natsWindow is the most messages that await their acknowledgements.
	natsWindow = 1000
)

// OwnNATS starts a server that the test may stop.
func OwnNATS(t testing.TB, options testserver.NATSOptions) *testserver.NATS {
	t.Helper()
	SkipIfShort(t)
	n, err := testserver.StartNATS(t.Context(), t.TempDir(), options)
	Check(t, err)
	t.Cleanup(n.Kill)
	return n
}

// OwnNATSCluster starts three servers that the test may kill and freeze.
func OwnNATSCluster(t testing.TB, options testserver.NATSOptions) *testserver.NATSCluster {
	t.Helper()
	SkipIfShort(t)
	c, err := testserver.StartNATSCluster(t.Context(), t.TempDir(), options)
	Check(t, err)
	t.Cleanup(c.Close)
	return c
}

// JetStream is a test's handle on a NATS server or cluster. Its questions are repeated until
// they are answered, so they may be asked while a node is down.
type JetStream struct {
	Nodes []*testserver.NATS
	Conn  *nats.Conn
	API   jetstream.JetStream
	// Bucket is where the groups' checkpoints are looked for.
	Bucket string

	t testing.TB
}

// NewJetStream connects to one server.
func NewJetStream(t testing.TB, server *testserver.NATS, options ...nats.Option) *JetStream {
	t.Helper()
	return NewClusterJetStream(t, &testserver.NATSCluster{Nodes: []*testserver.NATS{server}}, options...)
}

// NewClusterJetStream connects to any node, and moves to another when that one dies or freezes.
func NewClusterJetStream(t testing.TB, cluster *testserver.NATSCluster, options ...nats.Option) *JetStream {
	t.Helper()
	conn, err := nats.Connect(strings.Join(cluster.Addresses(), ","), append([]nats.Option{
		nats.MaxReconnects(-1), nats.ReconnectWait(50 * time.Millisecond), nats.Timeout(natsAttempt), nats.PingInterval(natsAttempt),
	}, options...)...)
	Check(t, err)
	t.Cleanup(conn.Close)

	api, err := jetstream.New(conn, jetstream.WithDefaultTimeout(natsAttempt), jetstream.WithPublishAsyncTimeout(patience))
	Check(t, err)
	return &JetStream{Nodes: cluster.Nodes, Conn: conn, API: api, Bucket: "chsink", t: t}
}

// For returns a handle on the same connection whose failures are a subtest's.
func (j *JetStream) For(t testing.TB) *JetStream {
	other := *j
	other.t = t
	return &other
}

// Brokers is the value of a source's brokers key.
func (j *JetStream) Brokers() string {
	cluster := testserver.NATSCluster{Nodes: j.Nodes}
	return "[" + strings.Join(cluster.Addresses(), ", ") + "]"
}

// CreateStream creates a stream, or changes it. Unless the configuration says otherwise, it has limits
// retention, files, a replica on every node, and the subjects NAME.>.
func (j *JetStream) CreateStream(config jetstream.StreamConfig) jetstream.Stream {
	j.t.Helper()
	if config.Replicas == 0 {
		config.Replicas = len(j.Nodes)
	}
	if len(config.Subjects) == 0 && config.Mirror == nil && len(config.Sources) == 0 {
		config.Subjects = []string{config.Name + ".>"}
	}
	return awaitAnswer(j.t, "the stream "+config.Name, func() (jetstream.Stream, error) {
		return j.API.CreateOrUpdateStream(j.t.Context(), config)
	})
}

// Stream asks for a stream anew, so its CachedInfo is up to date.
func (j *JetStream) Stream(name string) jetstream.Stream {
	j.t.Helper()
	return awaitAnswer(j.t, "the stream "+name, func() (jetstream.Stream, error) { return j.API.Stream(j.t.Context(), name) })
}

// State has a stream's count of messages, and its first and last sequence.
func (j *JetStream) State(stream string) jetstream.StreamState {
	j.t.Helper()
	return j.Stream(stream).CachedInfo().State
}

// Send publishes messages in order, waits for their acknowledgements, and returns the last one's sequence.
// It sends nothing twice, so it fails the test if a leader dies meanwhile.
func (j *JetStream) Send(messages ...*nats.Msg) (last int64) {
	j.t.Helper()
	for window := range slices.Chunk(messages, natsWindow) {
		var pending []jetstream.PubAckFuture
		for _, message := range window {
			future, err := j.API.PublishMsgAsync(message, jetstream.WithRetryAttempts(0))
			Check(j.t, err)
			pending = append(pending, future)
		}

		for _, future := range pending {
			select {
			case ack := <-future.Ok():
				last = int64(ack.Sequence)
			case err := <-future.Err():
				j.t.Fatalf("publishing to %s: %v", future.Msg().Subject, err)
			}
		}
	}
	return last
}

// Produce sends values to a subject, and returns the last one's sequence.
func (j *JetStream) Produce(subject string, values ...string) (last int64) {
	j.t.Helper()
	messages := make([]*nats.Msg, len(values))
	for i, value := range values {
		messages[i] = &nats.Msg{Subject: subject, Data: []byte(value)}
	}
	return j.Send(messages...)
}

// Leader is a stream's leader, once that is a node that is up. A bucket's stream is KV_ and its name.
func (j *JetStream) Leader(stream string) *testserver.NATS {
	j.t.Helper()
	return awaitAnswer(j.t, "the leader of "+stream, func() (*testserver.NATS, error) {
		cluster := j.Stream(stream).CachedInfo().Cluster
		for _, node := range j.Nodes {
			leads := len(j.Nodes) == 1 || cluster != nil && cluster.Leader == node.Name
			if leads && node.IsUp() {
				return node, nil
			}
		}
		return nil, fmt.Errorf("%+v", cluster)
	})
}

// AwaitInSync waits until every replica of the streams has caught up, so that the cluster can lose a node again.
func (j *JetStream) AwaitInSync(streams ...string) {
	j.t.Helper()
	for _, stream := range streams {
		Await(j.t, "the replicas of "+stream+" to be in sync", func() (ok bool, saw string) {
			cluster := j.Stream(stream).CachedInfo().Cluster
			if cluster == nil || cluster.Leader == "" {
				return len(j.Nodes) == 1, "no leader"
			}
			for _, peer := range cluster.Replicas {
				if !peer.Current || peer.Offline {
					saw += fmt.Sprintf("%+v; ", *peer)
				}
			}
			return saw == "", saw
		})
	}
}

// checkpointKey is a group's key in the bucket.
func checkpointKey(group, stream string) string {
	escape := func(name string) string {
		return regexp.MustCompile(`[^A-Za-z0-9_-]`).ReplaceAllStringFunc(name, func(other string) (escaped string) {
			for _, b := range []byte(other) {
				escaped += fmt.Sprintf("=%02X", b)
			}
			return escaped
		})
	}
	return escape(group) + "." + escape(stream)
}

// Checkpoint is a group's checkpoint of a stream, which is empty until one is stored. In a cluster it may be stale.
func (j *JetStream) Checkpoint(group, stream string) *checkpoint.State {
	j.t.Helper()
	value := awaitAnswer(j.t, "the checkpoint of "+group, func() ([]byte, error) {
		return j.readKey(j.t.Context(), checkpointKey(group, stream))
	})
	state, err := checkpoint.Parse(value)
	Check(j.t, err)
	return state
}

// readKey returns nothing if the bucket or the key is missing.
func (j *JetStream) readKey(ctx context.Context, key string) ([]byte, error) {
	bucket, err := j.API.KeyValue(ctx, j.Bucket)
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}

	entry, err := bucket.Get(ctx, key)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return entry.Value(), nil
}

// Positions has the next sequence that a group reads, by filter. It is negative where none is stored.
func (j *JetStream) Positions(group, stream string) map[string]int64 {
	j.t.Helper()
	positions := map[string]int64{}
	for _, entry := range j.Checkpoint(group, stream).Entries {
		positions[entry.Partition] = int64(entry.Position)
	}
	return positions
}

// AwaitNoLag waits until the group has confirmed the last message of each filter in its checkpoints of the streams.
func (j *JetStream) AwaitNoLag(group string, streams ...string) {
	j.t.Helper()
	for _, name := range streams {
		stream := j.Stream(name)
		Await(j.t, "group "+group+" to have no lag on "+name, func() (ok bool, saw string) {
			positions := j.Positions(group, name)
			if len(positions) == 0 {
				return false, "no checkpoint"
			}

			for filter, position := range positions {
				next, err := stream.GetMsg(j.t.Context(), uint64(max(position, 1)), jetstream.WithGetMsgSubject(filter))
				switch {
				case err == nil:
					saw += fmt.Sprintf("%s at %d, before message %d; ", filter, position, next.Sequence)
				case !errors.Is(err, jetstream.ErrMsgNotFound):
					saw += fmt.Sprintf("%s: %v; ", filter, err)
				}
			}
			return saw == "", saw
		})
	}
}
