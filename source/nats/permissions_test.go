package nats

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/source"
)

// leastPermissions are the subjects that a user must be able to publish to, if the bucket exists.
// NAME stands for the stream, the group and the bucket.
func leastPermissions(retention jetstream.RetentionPolicy) []string {
	shared := []string{
		"$JS.API.STREAM.INFO.NAME", "$JS.API.STREAM.MSG.GET.NAME",
		"$JS.API.CONSUMER.CREATE.NAME.>", "$JS.API.CONSUMER.INFO.NAME.*", "$JS.API.CONSUMER.MSG.NEXT.NAME.*",
		"$JS.API.STREAM.MSG.GET.KV_NAME", "$KV.NAME.NAME.NAME",
	}
	if retention == jetstream.LimitsPolicy {
		return append(shared, "$JS.API.CONSUMER.DELETE.NAME.*")
	}
	return append(shared, "$JS.ACK.>")
}

func userLine(name string, allowed []string) string {
	line := `{user: NAME, password: secret, permissions: {subscribe: "_INBOX.>", publish: ["` + strings.Join(allowed, `", "`) + "\"]}}\n"
	return regexp.MustCompile(`NAME\b`).ReplaceAllString(line, name)
}

func TestTheLeastPermissionsSufficeAndAMissingOneIsNamed(t *testing.T) {
	t.Parallel()
	type user struct {
		retention jetstream.RetentionPolicy
		lacks     string
	}
	users := []user{{jetstream.LimitsPolicy, ""}, {jetstream.WorkQueuePolicy, ""}, {jetstream.WorkQueuePolicy, "$JS.ACK.>"}}
	for _, permission := range leastPermissions(jetstream.LimitsPolicy) {
		if !strings.Contains(permission, "DELETE") { // a consumer that stays expires
			users = append(users, user{jetstream.LimitsPolicy, permission})
		}
	}

	config := "{user: admin, password: secret}\n"
	config += userLine("founder", append(leastPermissions(jetstream.LimitsPolicy),
		"$JS.API.INFO", "$JS.API.STREAM.CREATE.KV_NAME", // for the bucket
		"$JS.API.STREAM.NAMES", "NAME.dead")) // for dead letters
	for at, u := range users {
		allowed := slices.DeleteFunc(leastPermissions(u.retention), func(permission string) bool { return permission == u.lacks })
		config += userLine(fmt.Sprint("u", at), allowed)
	}
	server := testenv.OwnNATS(t, testserver.NATSOptions{Version: *serverVersion, Config: "authorization { users: [\n" + config + "] }"})
	js := testenv.NewJetStream(t, server, nats.UserInfo("admin", "secret"))
	as := func(name string) func(*instance) {
		return func(i *instance) { i.config.Username, i.config.Password = name, func() string { return "secret" } }
	}

	// All run side by side, as a missing permission shows only after a wait.
	var scenes []*scene
	var instances []*instance
	for at, u := range users {
		s := sceneOn(t, js, fmt.Sprint("u", at), jetstream.StreamConfig{Retention: u.retention})
		s.produce("a1")
		s.load(as("admin"), "a1")
		s.produce("a2")
		scenes = append(scenes, s)
		instances = append(instances, s.join(as(s.name)))
	}

	fresh := sceneOn(t, js, "founder", jetstream.StreamConfig{})
	founder := fresh.join(as("founder"), fresh.reading("a"))
	fresh.produce("a1")
	letter := founder.awaitValues("a1")[0]
	testenv.Check(t, founder.CheckPublish(t.Context(), "founder.dead"))
	testenv.Check(t, founder.Publish(t.Context(), "founder.dead", &source.Message{Partition: letter.Partition}))

	for at, u := range users {
		s, i := scenes[at], instances[at]
		if u.lacks == "" || u.retention == jetstream.WorkQueuePolicy {
			i.expectReread(i.awaitValues("a2")[0].Partition, 2, 3, 0, "a2")
			i.confirm()
		}
		if u.lacks != "" {
			i.awaitProblem(`Publish to "` + strings.ReplaceAll(strings.TrimRight(u.lacks, "*>"), "NAME", s.name))
			i.awaitProblem("give the user that permission")
			i.Close() // so that its stop does not wait
		} else if u.retention == jetstream.WorkQueuePolicy {
			s.awaitStored(0)
		}
	}
}
