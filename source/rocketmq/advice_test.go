package rocketmq

import (
	"strings"
	"testing"

	"chsink/internal/dev/rocketdouble"
	"chsink/internal/remoting"
	"chsink/source"
)

func expectAdvice(t *testing.T, got source.Advice, verdict source.Verdict, text string) {
	t.Helper()
	if got.Verdict != verdict || !strings.Contains(got.Text, text) {
		t.Errorf("got %+v, want the verdict %d with %q", got, verdict, text)
	}
}

func TestAdviceOnDurability(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{})
	a := cluster.Master("a", 1)
	advisor := as[source.Advisor](openOn(t, cluster, source.Start{}, exactlyOnce))

	const (
		async, sync = "flushDiskType=ASYNC_FLUSH ", "flushDiskType=SYNC_FLUSH "
		master      = "brokerRole=SYNC_MASTER "
		controller  = master + "enableControllerMode=true inSyncReplicas=1 "
		addFlush    = "add flushDiskType=SYNC_FLUSH to its configuration file"
	)
	for settings, remedy := range map[string]string{
		sync:                                "",
		async + "brokerRole=ASYNC_MASTER":   addFlush,
		async + master:                      "", // 4.x
		async + master + "inSyncReplicas=1": addFlush,
		async + master + "inSyncReplicas=0": addFlush,
		async + master + "inSyncReplicas=2": "",
		async + master + "inSyncReplicas=2 enableSlaveActingMaster=true enableAutoInSyncReplicas=true minInSyncReplicas=1": addFlush,
		async + "enableDLegerCommitLog=true":                                 "",
		sync + controller:                                                    "add allAckInSyncStateSet=true",
		sync + controller + "allAckInSyncStateSet=true":                      "",
		async + controller + "allAckInSyncStateSet=true minInSyncReplicas=1": addFlush,
		async + controller + "allAckInSyncStateSet=true minInSyncReplicas=2": "",
	} {
		a.SetSettings(strings.Fields(settings)...)
		advice := advisor.Advise(t.Context(), doubleTopic)[1]
		if (advice.Verdict == source.Met) != (remedy == "") || !strings.Contains(advice.Text, remedy) {
			t.Errorf("%s: got %+v, want the remedy %q", settings, advice, remedy)
		}
	}

	a.SetCode(requestBrokerConfig, remoting.Denied)
	expectAdvice(t, advisor.Advise(t.Context(), doubleTopic)[1], source.Unreadable, "needs SYNC_FLUSH")
}

func TestAdviceOnTheTopicOfIntents(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{})
	a := cluster.Master("a", 1)
	advise := func(changes ...func(*source.Config)) []source.Advice {
		return as[source.Advisor](openOn(t, cluster, source.Start{}, changes...)).Advise(t.Context(), doubleTopic)
	}
	const command = " -t chsink_intents -r 1 -w 1 -p 6"

	expectAdvice(t, advise(exactlyOnce)[0], source.Met, "will be created")
	expectAdvice(t, advise(exactlyOnce, func(cfg *source.Config) {
		cfg.Username = "reader"
		cfg.Password = func() string { return "secret" }
	})[0], source.Risky, command)
	for _, perm := range []int{2, 4} {
		a.SetIntentPerm(perm)
		expectAdvice(t, advise(exactlyOnce)[0], source.Unmet, command)
	}
	a.SetIntentPerm(6)
	expectAdvice(t, advise(exactlyOnce)[0], source.Met, "takes messages")

	if plain, broadcasting := advise(), advise(inMode(t, "broadcasting exactly_once")); len(plain) != 0 || len(broadcasting) != 1 || len(a.Intents()) > 0 {
		t.Errorf("at_least_once got %+v, broadcasting got %+v, and the log has %q", plain, broadcasting, a.Intents())
	}
}

func TestProxyGetsACommandWithoutItsOwnAddress(t *testing.T) {
	cluster := newDouble(t, rocketdouble.Options{Proxy: true})
	a := cluster.Master("a", 1)
	a.Produce(0, "m")
	const command = "mqadmin updateTopic -n NAME_SERVER -c CLUSTER -t chsink_intents -r 1 -w 1 -p 6"

	i := runExact(t, cluster)
	expectAdvice(t, as[source.Advisor](i).Advise(t.Context(), doubleTopic)[0], source.Unmet, command)
	i.awaitProblem(command)
	a.SetIntentPerm(6)
	i.awaitValues("m")
	i.awaitProblem("")
}
