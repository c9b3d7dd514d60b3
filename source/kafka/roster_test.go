package kafka

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/internal/dev/testenv"
	"chsink/source"
)

func TestForeignMembersAreNamed(t *testing.T) {
	for name, c := range map[string]struct {
		balancer kgo.GroupBalancer
		// troubled is the topic that has the error, or "" for the whole source.
		troubled string
	}{
		"they keep this member out": {kgo.RangeBalancer(), ""},
		"they keep a share":         {kgo.CooperativeStickyBalancer(), rigTopic},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, 2)
			reader := r.open(source.Start{})
			roster, ok := reader.source.(source.Roster)
			if !ok {
				t.Fatal("the source cannot name foreign members")
			}
			if names, err := roster.ForeignMembers(t.Context()); err != nil || len(names) != 0 {
				t.Errorf("before the group exists: %q, %v", names, err)
			}

			foreign := testenv.NewBroker(t, r.admin.Address,
				kgo.ClientID("connect"), kgo.ConsumerGroup(rigGroup), kgo.ConsumeTopics(rigTopic), kgo.Balancers(c.balancer))
			_, err := r.cluster.WaitGroupStable(t.Context(), rigGroup, 1)
			testenv.Check(t, err)
			reader.run().awaitProblem(c.troubled, "members of another program: connect-")
			if names, err := roster.ForeignMembers(t.Context()); err != nil || len(names) != 1 || !strings.HasPrefix(names[0], "connect-") {
				t.Errorf("got %q, %v", names, err)
			}

			foreign.Client.Close()
			reader.awaitAssignments(2)
			reader.awaitAllWell()
		})
	}
}
