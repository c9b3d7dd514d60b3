package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"

	"chsink/internal/checkpoint"
)

// register is a checkpoint's key in the bucket. A bucket is a stream, a key is one of its subjects,
// and a revision is the sequence of that subject's last message.
type register struct {
	server      *server
	bucket, key string
	// replicas is what a missing bucket is created with. It is 0 until this instance joins the group.
	replicas atomic.Int64
}

func (r *register) stream() stream { return stream{r.server, "KV_" + r.bucket} }

func (r *register) subject() string { return "$KV." + r.bucket + "." + r.key }

func (r *register) Load(ctx context.Context) (checkpoint.Snapshot, error) {
	stored, err := r.stream().get(ctx, lookup{LatestOf: r.subject()})
	switch {
	case err == nil:
		return checkpoint.Snapshot{Value: stored.Data, Revision: stored.Sequence}, nil // a deleted key has no data
	case errors.Is(err, errNoMessage):
		return checkpoint.Snapshot{}, nil
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return checkpoint.Snapshot{}, r.createBucket(ctx)
	}
	return checkpoint.Snapshot{}, fmt.Errorf("reading key %s of bucket %s: %w", r.key, r.bucket, err)
}

func (r *register) Swap(ctx context.Context, revision int64, value []byte) error {
	_, err := ask(ctx, r.server, func(ctx context.Context, conn *connection) (*jetstream.PubAck, error) {
		return conn.js.Publish(ctx, r.subject(), value, jetstream.WithExpectLastSequencePerSubject(uint64(revision)))
	})
	switch {
	case err == nil:
		return nil
	case isRefusedWith(err, jetstream.JSErrCodeStreamWrongLastSequence, jetstream.JSErrCodeStreamWrongLastSequenceConstant):
		return checkpoint.ErrConflict
	}
	return fmt.Errorf("writing key %s of bucket %s: %w", r.key, r.bucket, err)
}

func (r *register) createBucket(ctx context.Context) error {
	replicas := int(r.replicas.Load())
	if replicas == 0 {
		return nil
	}
	_, err := ask(ctx, r.server, func(ctx context.Context, conn *connection) (jetstream.KeyValue, error) {
		return conn.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: r.bucket, Description: "The positions of chsink's groups", Replicas: replicas})
	})
	if err != nil && !errors.Is(err, jetstream.ErrBucketExists) {
		return fmt.Errorf("bucket %s is missing, and sink could not create it; run %s: %w", r.bucket, r.createCommand(replicas), err)
	}
	return nil
}

func (r *register) createCommand(replicas int) string {
	return fmt.Sprintf("nats kv add %s --replicas %d", r.bucket, replicas)
}

// isRefusedWith reports whether the error is JetStream's answer, with one of the codes.
func isRefusedWith(err error, codes ...jetstream.ErrorCode) bool {
	refusal, isRefusal := errors.AsType[*jetstream.APIError](err)
	return isRefusal && slices.Contains(codes, refusal.ErrorCode)
}
