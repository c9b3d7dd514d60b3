package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"chsink/internal/checkpoint"
	"chsink/source"
)

func (c *consumer) Check(ctx context.Context, name string) (int, error) {
	t, from := c.topicNamed(name), stream{c.server, name}
	if _, err := from.info(ctx); err != nil {
		return 0, from.explainAbsence(ctx, err)
	}
	if _, err := t.keeper.Read(ctx); err != nil {
		return 0, err
	}
	return len(t.filters), nil
}

// objectionTo says why the stream cannot be read as the topic is configured, or returns nil.
func (t *topic) objectionTo(info streamInfo) error {
	switch {
	case t.ExactlyOnce && !info.keepsMessages():
		return fmt.Errorf("exactly_once needs a stream with limits retention, and %s has %s retention; use at_least_once", t.Name, retentionOf(info))
	case info.Config.Retention == jetstream.WorkQueuePolicy && t.Start != source.Start{}:
		return fmt.Errorf("stream %s is a work queue, which would delete the messages that start_from passes over; remove start_from, or purge them yourself", t.Name)
	}
	return nil
}

func retentionOf(info streamInfo) string {
	if info.Config.Retention == jetstream.WorkQueuePolicy {
		return "work-queue"
	}
	return "interest"
}

func (c *consumer) Advise(ctx context.Context, name string) (advice []source.Advice) {
	t := c.topicNamed(name)
	info, err := stream{c.server, name}.info(ctx)
	if err != nil {
		return []source.Advice{{Verdict: source.Unreadable, Text: err.Error()}}
	}
	add := func(verdict source.Verdict, format string, args ...any) {
		advice = append(advice, source.Advice{Verdict: verdict, Text: fmt.Sprintf(format, args...)})
	}

	if err := t.objectionTo(info); err != nil {
		add(source.Unmet, "%v", err)
	}
	for _, filter := range t.filters {
		if !mayHave(info, filter) {
			add(source.Risky, "subjects: %s matches none of the subjects of stream %s, which are %q", filter, name, info.Config.Subjects)
		}
	}
	if captor, err := c.server.captorOf(ctx, t.DeadLetterTopic); err == nil && t.readsBack(captor, t.DeadLetterTopic) {
		add(source.Risky, "dead letters: the mapping itself reads the subject %s, so they will go to the table; choose a subject outside stream %s or the mapping's subjects",
			t.DeadLetterTopic, name)
	}

	state, err := t.keeper.Read(ctx)
	if err != nil {
		add(source.Unreadable, "%v", err)
		return advice
	}
	advice = append(advice, t.adviseOnChange(info, state)...)
	if !info.keepsMessages() {
		advice = append(advice, c.adviseOnDeletion(ctx, t, info, state)...)
	}
	advice = append(advice, t.adviseOnBucket(ctx, info))
	if t.ExactlyOnce {
		advice = append(advice, adviseOnDurability(info))
	}
	return advice
}

// mayHave cannot judge a stream that gets its messages from others, or changes their subjects.
func mayHave(info streamInfo, filter string) bool {
	config := info.Config
	isOpenEnded := config.Mirror != nil || len(config.Sources) > 0 || config.SubjectTransform != nil
	return isOpenEnded || slices.ContainsFunc(config.Subjects, func(subject string) bool { return overlap(subject, filter) })
}

// adviseOnChange names the filters that wait, or would wait, for someone to choose their start.
func (t *topic) adviseOnChange(info streamInfo, state *checkpoint.State) (advice []source.Advice) {
	l := &layout{topic: t, info: info}
	for _, filter := range t.filters {
		entry := state.Find(filter)
		if entry == nil {
			entry = l.newEntry(filter, historyOf(state), info.first())
		}
		if entry.Reset == subjectsChanged {
			advice = append(advice, source.Advice{Verdict: source.Risky, Text: "subjects: " + t.undecided(filter, entry.Position).Error()})
		}
	}
	return advice
}

// adviseOnDeletion is for a stream that deletes what has been acknowledged.
func (c *consumer) adviseOnDeletion(ctx context.Context, t *topic, info streamInfo, state *checkpoint.State) (advice []source.Advice) {
	config := info.Config
	hasLimit := config.MaxMsgs > 0 || config.MaxBytes > 0
	if len(t.Tags) > 0 && (config.MaxAge > 0 || hasLimit && config.Discard == jetstream.DiscardOld) {
		advice = append(advice, source.Advice{Verdict: source.Risky, Text: fmt.Sprintf(
			"subjects: the limits of stream %s can delete a filter's unread messages without being counted; run nats stream edit %[1]s --discard new --max-age 0", t.Name)})
	}

	for _, filter := range t.formerFilters(state) {
		name := durableName(c.cfg.Group, filter)
		_, err := ask(ctx, c.server, func(ctx context.Context, conn *connection) (jetstream.Consumer, error) {
			return conn.js.Consumer(ctx, t.Name, name)
		})
		if err == nil && !t.replaces(info, filter) {
			advice = append(advice, source.Advice{Verdict: source.Risky, Text: fmt.Sprintf(
				"subjects: the consumer of the earlier filter %s still claims its messages; once sink runs with the new subjects, run nats consumer rm %s %s", filter, t.Name, name)})
		}
	}
	return advice
}

// formerFilters names those that the group has read, and that the topic is not configured for.
func (t *topic) formerFilters(state *checkpoint.State) (filters []string) {
	for _, entry := range state.Entries {
		filters = append(filters, entry.Partition)
	}
	for _, retired := range state.Retired {
		filters = append(filters, retired.Partition)
	}
	return slices.DeleteFunc(filters, func(filter string) bool { return slices.Contains(t.filters, filter) })
}

// adviseOnBucket wants the checkpoints to be at least as safe as the messages.
func (t *topic) adviseOnBucket(ctx context.Context, messages streamInfo) source.Advice {
	r, replicas := t.register, messages.Config.Replicas
	say := func(verdict source.Verdict, text string) source.Advice {
		return source.Advice{Verdict: verdict, Text: "bucket " + r.bucket + ": " + text}
	}

	bucket, err := r.stream().info(ctx)
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return say(source.Met, "will be created at start; if the user may not do that, run "+r.createCommand(replicas))
	case err != nil:
		return say(source.Unreadable, err.Error())
	case bucket.Config.MaxAge > 0:
		return say(source.Risky, fmt.Sprintf("it forgets the group's positions after %v without sink; run nats stream edit %s --max-age 0", bucket.Config.MaxAge, bucket.Config.Name))
	case bucket.Config.Storage == jetstream.MemoryStorage && messages.Config.Storage == jetstream.FileStorage:
		return say(source.Risky, "it is kept in memory, so a restart of the servers loses the group's positions; name another with the source's bucket key")
	case bucket.Config.Replicas < replicas:
		return say(source.Risky, fmt.Sprintf("it has fewer replicas than stream %s; run nats stream edit %s --replicas %d", t.Name, bucket.Config.Name, replicas))
	}
	return say(source.Met, fmt.Sprintf("keeps the group's positions on %d server(s)", bucket.Config.Replicas))
}

// adviseOnDurability cannot read the server's sync_interval, which only the system account is shown.
func adviseOnDurability(info streamInfo) source.Advice {
	subject := "durability of stream " + info.Config.Name + ": "
	switch {
	case info.Config.Storage == jetstream.MemoryStorage:
		return source.Advice{Verdict: source.Risky, Text: subject + "it is kept in memory, so a restart of its servers loses the messages that have not been loaded"}
	case info.Config.PersistMode == jetstream.AsyncPersistMode:
		return source.Advice{Verdict: source.Risky, Text: subject + "its persist mode is async, so a crash of its server can lose acknowledged messages"}
	}
	return source.Advice{Verdict: source.Unreadable, Text: subject + "to survive a power loss, the servers need sync_interval: always, which they do not show"}
}
