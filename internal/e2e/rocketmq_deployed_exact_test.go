//go:build brokers

package e2e_test

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/remoting"
	"chsink/internal/status"
)

// mqadmin runs a line of RocketMQ's own tool.
func (r *rocketRig) mqadmin(line string) {
	r.Helper()
	out, err := r.rocket.MQAdmin(strings.Fields(line)...)
	r.Logf("mqadmin %s:\n%.1500s", line, regexp.MustCompile(`.*\|-(INFO|WARN).*\n`).ReplaceAllString(out, ""))
	testenv.Check(r, err)
}

// updateTopic is what mqadmin updateTopic sends.
func (r *rocketRig) updateTopic(topic, queues, perm string) {
	r.Helper()
	r.rocket.Request(17, topic, 0, remoting.Fields{
		"defaultTopic": "TBW102", "readQueueNums": queues, "writeQueueNums": queues, "perm": perm, "topicFilterType": "SINGLE_TAG", "order": "false",
	}, nil)
}

// followAdvice runs sink check, and then the command that it prints, until sink check is content.
func (r *rocketRig) followAdvice(wantCode int, finding string, placeholders ...string) {
	r.Helper()
	check := []string{"check", "--config", r.configure(r.mapping(exact))}
	command := regexp.MustCompile(`run mqadmin (.*)`).FindStringSubmatch(r.expectCommand(wantCode, "", check, finding))
	if command == nil {
		r.Fatal("sink check has printed no command")
	}
	r.mqadmin(strings.NewReplacer(placeholders...).Replace(command[1]))
	testenv.Await(r, "the command's effect", func() (bool, string) {
		out, code := r.command("", check...)
		return code == 0 && strings.Contains(out, "can be read, and takes messages"), out
	})
}

func TestDeployedRocketMQExactlyOnce(t *testing.T) {
	eachRocketMQ(t, func(t *testing.T, version string) {
		r := newRocketRigOn(t, testenv.OwnRocketMQ(t, testserver.RocketMQOptions{Version: version}), 2, windowedIDs)
		r.killAtEachStep()
		r.updateTopic("chsink_intents", "1", "2")
		r.followAdvice(1, "must be readable and writable")

		// An operator goes back while sink runs, and then while it is stopped.
		since := tick()
		reset := fmt.Sprintf("resetOffsetByTime -n %s -g %s -t %[2]s -s %d", r.rocket.NameServer, r.name, since.UnixMilli())
		r.produce(2, 600, 620)
		const repeated = "SELECT count() FROM t WHERE id = 619"
		sink := r.start(exact)
		r.awaitConfirmed(sink, 620)
		r.mqadmin(reset)
		r.db.Await(repeated, "2")
		r.rocket.AwaitNoLag(r.name, r.name, 2)
		sink.terminate()

		r.produce(2, 620, 622) // which ends the polls that wait at the broker
		r.mqadmin(reset)
		sink = r.start(exact)
		r.awaitConfirmed(sink, 622)
		if version == rocket5 {
			r.db.Await(repeated, "3")
		} else {
			r.db.Expect(repeated, "2")
			r.expectText(sink.Log(), "to move the group, use sink seek")
		}
		r.rocket.AwaitNoLag(r.name, r.name, 2)
		sink.terminate()

		// The topic is made anew, and grows beyond the group's positions.
		const deleteTopic, updateSettings = 215, 25
		_, err := r.rocket.Ask(t.Context(), remoting.Command{Code: deleteTopic, Fields: remoting.Fields{"topic": r.name}})
		r.updateTopic(r.name, "2", "6")
		if end := r.rocket.End(r.name, 0); end != 0 {
			t.Fatalf("the new topic ends at %d, after a deletion that gave %v", end, err)
		}
		r.db.Query("TRUNCATE TABLE t")
		r.produce(2, 0, 1000)
		if m := r.awaitConfirmed(r.start(exact), 1000); m.Resets != 2 {
			t.Errorf("%d resets are counted", m.Resets)
		}
		r.expectIDs("t", 0, 1000)

		// This is what mqadmin updateBrokerConfig sends, and why sink check does not print that command.
		_, err = r.rocket.Ask(t.Context(), remoting.Command{Code: updateSettings, Body: []byte("flushDiskType=SYNC_FLUSH")})
		testenv.Check(t, err)
		_, err = r.rocket.Ask(t.Context(), remoting.Command{Code: 10, Body: []byte("{}"), Fields: remoting.Fields{
			"topic": r.name, "queueId": "0", "producerGroup": "test", "defaultTopic": "TBW102", "defaultTopicQueueNums": "1", "sysFlag": "0", "bornTimestamp": "1", "flag": "0",
		}})
		r.expectText(fmt.Sprint(err), "ClassCastException")
	}, rocket5, rocket4, rocket4Bare)
}

func TestDeployedRocketMQExactlyOnceBehindAProxy(t *testing.T) {
	r := newRocketRigOn(t, testenv.OwnRocketMQ(t, testserver.RocketMQOptions{}), 2, windowedIDs)
	r.brokers = testenv.RocketProxy(t, r.rocket.NameServer)
	sink := r.start(exact)
	sink.awaitTrouble(status.CauseSource, "run mqadmin updateTopic -n NAME_SERVER -c CLUSTER -t chsink_intents")

	r.followAdvice(1, "cannot be created through a proxy", "NAME_SERVER", r.rocket.NameServer, "CLUSTER", "test")
	sink.awaitPartitions(2)
	sink.terminate()
	r.expectCommand(0, "", []string{"check", "--config", sink.file}, "its settings cannot be read")
	r.killAtEachStep()
}

func TestDeployedRocketMQExactlyOnceWithFewPermissions(t *testing.T) {
	const (
		createUser, createACL         = 3001, 3006
		authentication, authorization = "org.apache.rocketmq.auth.authentication.provider.", "org.apache.rocketmq.auth.authorization.provider."
	)
	server := testenv.OwnRocketMQ(t, testserver.RocketMQOptions{
		Settings: []string{
			"flushDiskType=SYNC_FLUSH", `initAuthenticationUser={"username":"admin","password":"of-the-admin"}`,
			"authenticationEnabled=true", "authenticationProvider=" + authentication + "DefaultAuthenticationProvider",
			"authenticationMetadataProvider=" + authentication + "LocalAuthenticationMetadataProvider",
			"authorizationEnabled=true", "authorizationProvider=" + authorization + "DefaultAuthorizationProvider",
			"authorizationMetadataProvider=" + authorization + "LocalAuthorizationMetadataProvider",
		},
		Admin: remoting.Options{AccessKey: "admin", SecretKey: func() string { return "of-the-admin" }},
	})
	r := newRocketRigOn(t, server, 1, windowedIDs)
	r.store(0, plain(0))
	r.source = "username: admin, password: of-the-admin"
	r.expectCommand(0, "", []string{"check", "--config", r.configure(r.mapping(exact))}, "it answers once a message is on its disk")

	entry := func(resource, actions string) string {
		return fmt.Sprintf(`{"resource":%q,"actions":[%s],"decision":"Allow"}`, resource, actions)
	}
	entries := []string{entry("Topic:"+r.name, `"Sub","Get"`), entry("Group:"+r.name, `"Sub","Get"`), entry("Topic:chsink_intents", `"Pub","Sub","Get"`)}
	for _, request := range []remoting.Command{
		{Code: createUser, Fields: remoting.Fields{"username": "reader"}, Body: []byte(`{"username":"reader","password":"of-the-reader","userType":"Normal"}`)},
		{Code: createACL, Fields: remoting.Fields{"subject": "User:reader"}, Body: []byte(`{"subject":"User:reader","policies":[{"entries":[` + strings.Join(entries, ",") + `]}]}`)},
	} {
		_, err := server.Ask(t.Context(), request)
		testenv.Check(t, err)
	}

	r.source = "username: reader, password: of-the-reader"
	sink := r.start(exact)
	sink.awaitTrouble(status.CauseSource, "which sink could not create")
	r.followAdvice(0, "only a user who may create topics")
	r.awaitConfirmed(sink, 1)
	sink.Stop(syscall.SIGKILL)

	r.store(0, plain(1))
	r.crash(testserver.BeforeAck, exact)
	r.store(0, plain(2))
	r.awaitConfirmed(r.start(exact), 3)
	r.expectIDs("t", 0, 3)
}
