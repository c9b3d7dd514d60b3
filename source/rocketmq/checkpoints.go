package rocketmq

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"chsink/internal/checkpoint"
	"chsink/internal/remoting"
	"chsink/source"
)

// A clustering group's offset is one number that anyone may overwrite, which is not enough for
// exactly_once. Such a topic has a checkpoint on each of its brokers, in the log of intents there.
// The checkpoint says where the group stands. The offset follows it, for RocketMQ's own tools.
//
// A broker appends all topics to one file, and deletes the oldest part first. A record comes after
// the messages that it names, so by the time it has expired, nothing is left that could be repeated.

// keeperOf returns nil for a topic that has no checkpoints.
func (c *consumer) keeperOf(key queueKey) *checkpoint.Keeper {
	if topic := c.topics[key.Topic]; c.broadcasting() || topic == nil || !topic.ExactlyOnce {
		return nil
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	part := topicOnBroker{key.Topic, key.Broker}
	if c.keepers[part] == nil {
		log := &intentLog{consumer: c, queue: queueKey{c.intentTopic, key.Broker, 0}, tag: tagOf(c.cfg.Group, key.Topic)}
		c.keepers[part] = checkpoint.NewKeeper(checkpoint.NewQueueRegister(log, c.cfg.Group+"@"+key.Topic), c.id)
	}
	return c.keepers[part]
}

// outranks reports whether an offset holds against an entry. It does only if the checkpoint has never
// been so far, which means that the group has read on without it. An earlier one may be a late commit.
func outranks(offset int64, entry *checkpoint.Entry) bool {
	return entry == nil || entry.Position == source.Gone || source.Position(offset) > entry.Furthest
}

// groupPositions are a clustering group's offsets, as its checkpoints correct them.
type groupPositions struct {
	*brokerOffsets
	consumer *consumer
}

func (p groupPositions) load(ctx context.Context, keys []queueKey) (map[queueKey]int64, error) {
	offsets, err := p.brokerOffsets.load(ctx, keys)
	if err != nil || len(keys) == 0 {
		return offsets, err
	}
	keeper := p.consumer.keeperOf(keys[0])
	if keeper == nil {
		return offsets, nil
	}

	state, err := keeper.Read(ctx)
	if remoting.Refused(err, remoting.NoTopic) {
		return offsets, nil
	} else if err != nil {
		return nil, p.consumer.explainLog(keys[0].Broker, err)
	}
	for _, key := range keys {
		entry := state.Find(key.name())
		offset, found := offsets[key]
		offsetHolds := found && outranks(offset, entry)
		if entry != nil && entry.Position != source.Gone && !offsetHolds {
			offsets[key] = int64(entry.Position)
		}
	}
	return offsets, nil
}

// addIntents completes the starts of some of a topic's queues on one broker. Where those have a
// checkpoint it claims them, and the starts become what that says at the moment of the claim.
func (c *consumer) addIntents(ctx context.Context, starts map[queueKey]beginning) error {
	keys := slices.SortedFunc(maps.Keys(starts), compareKeys)
	if c.file != nil {
		for key, start := range starts {
			start.intent = c.file.intentAt(key, start.offset)
			starts[key] = start
		}
	}
	if len(keys) == 0 || c.keeperOf(keys[0]) == nil {
		return nil
	}
	return c.claimStarts(ctx, keys, starts)
}

func (c *consumer) claimStarts(ctx context.Context, keys []queueKey, starts map[queueKey]beginning) error {
	offsets, err := c.groupOffsets.load(ctx, keys)
	if err != nil {
		return err
	}
	firsts, err := askQueues(ctx, keys, func(ctx context.Context, key queueKey) (int64, error) { return c.locate(ctx, key, source.Start{}) })
	if err != nil {
		return err
	}

	claims, err := c.claim(ctx, keys, func(key queueKey, entry *checkpoint.Entry) {
		isNew := entry.Position == source.Gone
		adopt(entry, starts[key])
		if isNew { // an entry that has expired may have been so far, and its last commit may be late
			entry.Furthest = max(entry.Furthest, source.Position(firsts[key]))
		}
		if _, found := offsets[key]; !found {
			rewindUnproven(entry, firsts[key])
		}
	})
	for i, claim := range claims {
		key := keys[i]
		starts[key] = c.beginningOf(ctx, key, claim, starts[key])
		if offset, found := offsets[key]; found {
			starts[key] = c.overrule(key, offset, starts[key])
		}
	}
	return err
}

// adopt takes over a start that the checkpoint has never reached. Either the group has read on
// without it, or this instance has stored records that the broker has lost.
func adopt(entry *checkpoint.Entry, start beginning) {
	isOnlyOffered := start.unstored && start.reset != ""
	if !isOnlyOffered && outranks(start.offset, entry) {
		entry.MoveTo(source.Position(start.offset))
		entry.Note = start.last.note()
	}
}

// rewindUnproven is for a queue whose offset is gone, as when its topic has been deleted and made anew.
// Without a landmark nothing would show that the position is another log's.
func rewindUnproven(entry *checkpoint.Entry, first int64) {
	if entry.Note == "" && entry.Intent == "" && int64(entry.Position) > first {
		entry.MoveTo(source.Position(first))
		entry.Reset = offsetGone
	}
}

// beginningOf is the start under a claim. It prefers the landmark that was stored with the position,
// which shows a cut that no instance has seen.
func (c *consumer) beginningOf(ctx context.Context, key queueKey, claim *checkpoint.Claim, found beginning) beginning {
	start := found
	if claim.Position != source.Gone && int64(claim.Position) != found.offset {
		start = beginning{offset: int64(claim.Position), last: c.landmarkBefore(ctx, key, int64(claim.Position))}
	}
	if noted := landmarkOf(claim.Note); noted.exists() {
		start.last = noted
	}

	start.claim = claim
	start.intent = claim.Intent
	start.reset = cmp.Or(claim.Reset, start.reset)
	start.unstored = true // the offset may be behind the checkpoint
	return start
}

// overrule tells of an offset that the checkpoint outranks. One that is ahead of the start counts as a reset. It may be a
// commit from before a move backwards, but the group may also have read up to it under at_least_once.
func (c *consumer) overrule(key queueKey, offset int64, start beginning) beginning {
	switch {
	case offset == start.offset || start.reset != "":
	case offset > start.offset && start.intent == "":
		start.reset = fmt.Sprintf("the group's offset is %d, and its checkpoint has been moved back since it was last so far", offset)
	default:
		c.cfg.Logger.Warn("the group's offset differs from its checkpoint, as is normal after a crash; the checkpoint holds, so to move the group, use sink seek",
			"topic", key.Topic, "partition", key.name(), "offset", offset, "checkpoint", start.offset)
	}
	return start
}

// claim takes queues in their checkpoint, and creates the topic of intents if the broker lacks it.
func (c *consumer) claim(ctx context.Context, keys []queueKey, adjust func(queueKey, *checkpoint.Entry)) ([]*checkpoint.Claim, error) {
	var names []string
	for _, key := range keys {
		names = append(names, key.name())
	}
	try := func() ([]*checkpoint.Claim, error) {
		return c.keeperOf(keys[0]).Claim(ctx, names, func(entry *checkpoint.Entry) { adjust(keys[slices.Index(names, entry.Partition)], entry) })
	}

	broker := keys[0].Broker
	claims, err := try()
	if remoting.Refused(err, remoting.NoTopic) {
		if err := c.createIntentTopic(ctx, broker); err != nil {
			command := c.createCommand(broker, isProxysRefusal(err))
			return nil, fmt.Errorf("exactly_once needs the topic %s on broker %s, which sink could not create (%w); run %s", c.intentTopic, broker, err, command)
		}
		claims, err = try()
	}
	return claims, c.explainLog(broker, err)
}

func (c *consumer) createIntentTopic(ctx context.Context, broker string) error {
	const readAndWrite = "6"
	_, err := c.cluster.ask(ctx, broker, remoting.Command{Code: requestCreateTopic, Fields: remoting.Fields{
		"topic": c.intentTopic, "defaultTopic": "TBW102", "readQueueNums": "1", "writeQueueNums": "1", "perm": readAndWrite,
		"topicFilterType": "SINGLE_TAG", "order": "false",
	}})
	if err == nil {
		c.cfg.Logger.Info("created the topic of intents", "topic", c.intentTopic, "broker", broker)
	}
	return err
}

func (c *consumer) explainLog(broker string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the log of intents, topic %s on broker %s: %w", c.intentTopic, broker, err)
}
