package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"

	"chsink/internal/remoting"
)

// version5 is the number by which 5.0.0 tells its release. Earlier brokers ignore setZeroIfNotFound.
const version5 = 413

// offsetStore keeps, for each queue, the next offset to read. A call is about one broker's queues.
type offsetStore interface {
	// load leaves out the queues that have no offset.
	load(ctx context.Context, keys []queueKey) (map[queueKey]int64, error)
	store(ctx context.Context, offsets map[queueKey]int64) error
}

// brokerOffsets are a clustering group's.
type brokerOffsets struct {
	cluster *cluster
	group   string
	log     *slog.Logger
}

// toldOffset is what a broker says of the group's offset on a queue.
type toldOffset struct {
	offset int64
	found  bool
	// maybeUnset marks a 0 from a broker that also gives it to a new group.
	maybeUnset bool
}

func (o *brokerOffsets) ask(ctx context.Context, key queueKey) (toldOffset, error) {
	fields := key.fields(remoting.Fields{"consumerGroup": o.group, "setZeroIfNotFound": "false"})
	reply, err := o.cluster.ask(ctx, key.Broker, remoting.Command{Code: requestReadOffset, Fields: fields})
	if remoting.Refused(err, remoting.NoOffset) {
		return toldOffset{}, nil
	} else if err != nil {
		return toldOffset{}, fmt.Errorf("%v: %w", key, err)
	}
	offset, err := reply.Int("offset")
	return toldOffset{offset: offset, found: offset >= 0, maybeUnset: offset == 0 && reply.Version < version5}, err
}

func (o *brokerOffsets) load(ctx context.Context, keys []queueKey) (map[queueKey]int64, error) {
	answers, err := askQueues(ctx, keys, o.ask)
	if err != nil {
		return nil, err
	}

	offsets := map[queueKey]int64{}
	var zeros []queueKey
	for key, told := range answers {
		if told.found {
			offsets[key] = told.offset
		}
		if told.maybeUnset {
			zeros = append(zeros, key)
		}
	}
	if len(zeros) == 0 {
		return offsets, nil
	}

	unstored, err := o.unstored(ctx, zeros)
	for _, key := range unstored {
		delete(offsets, key)
	}
	return offsets, err
}

// unstored picks the queues that are not in the broker's table of all offsets. If the broker
// will not show that, it picks none: reading from 0 skips nothing.
func (o *brokerOffsets) unstored(ctx context.Context, keys []queueKey) ([]queueKey, error) {
	const busy = 2
	broker := keys[0].Broker
	reply, err := o.cluster.ask(ctx, broker, remoting.Command{Code: requestAllOffsets})
	if refusal, refused := errors.AsType[*remoting.Refusal](err); refused && refusal.Code != busy {
		o.log.Warn("cannot tell a new group from one at offset 0, so start_from does not apply to these queues", "broker", broker, "queues", len(keys), "error", err)
		return nil, nil
	}

	var table struct{ OffsetTable map[string]map[int]int64 }
	if err == nil {
		err = remoting.Unmarshal(reply.Body, &table)
	}
	if err == nil && table.OffsetTable == nil {
		err = fmt.Errorf("%w: it has no table", remoting.ErrMalformed)
	}
	if err != nil {
		return nil, fmt.Errorf("the offsets on broker %s: %w", broker, err)
	}

	return slices.DeleteFunc(keys, func(key queueKey) bool {
		_, stored := table.OffsetTable[key.Topic+"@"+o.group][key.ID]
		return stored
	}), nil
}

func (o *brokerOffsets) store(ctx context.Context, offsets map[queueKey]int64) error {
	_, err := askQueues(ctx, slices.Collect(maps.Keys(offsets)), func(ctx context.Context, key queueKey) (remoting.Command, error) {
		fields := key.fields(remoting.Fields{"consumerGroup": o.group, "commitOffset": strconv.FormatInt(offsets[key], 10)})
		reply, err := o.cluster.ask(ctx, key.Broker, remoting.Command{Code: requestStoreOffset, Fields: fields})
		if err != nil {
			err = fmt.Errorf("committing %v: %w", key, err)
		}
		return reply, err
	})
	return err
}
