package e2e_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"chsink/internal/dev/testenv"
)

func TestManualTutorial(t *testing.T) {
	newRig(t).follow("../../docs/tutorial.md", map[string]string{
		"CGO_ENABLED=0 go install": "it would install into the user's home, and the rig builds the same package",
		"docker run":               "the tests need no Docker, and the rig has a Kafka, a ClickHouse and a producer of its own",
		"docker rm":                "it removes those containers",
	})
}

func TestManualRecipes(t *testing.T) {
	t.Parallel()
	pages, err := filepath.Glob("../../docs/recipes/*.md")
	testenv.Check(t, err)
	if len(pages) == 0 {
		t.Fatal("there are no recipes")
	}

	for _, page := range pages {
		t.Run(filepath.Base(page), func(t *testing.T) { newRig(t).follow(page, nil) })
	}
}

// The recipe detaches an engine that is idle. Here messages keep coming.
func TestManualHandoverFromABusyKafkaEngine(t *testing.T) {
	r := newRig(t)
	r.create(2, windowedIDs)
	r.db.Query(fmt.Sprintf("CREATE TABLE queue (id UInt32) ENGINE = Kafka('%s', '%s', '%[2]s', 'JSONEachRow') "+
		"SETTINGS kafka_flush_interval_ms = 500", r.brokers, r.name))
	r.db.Query("CREATE MATERIALIZED VIEW mover TO t AS SELECT id FROM queue")
	stop := r.load(2, plain)
	r.db.Await("SELECT count() > 0 FROM t", "1")

	r.db.Query("DETACH TABLE queue PERMANENTLY")
	r.evictMembers()
	r.start(exact).awaitProgress()
	r.expectOnce(stop())
}

// evictMembers empties the rig's group, which spares the wait for their sessions to time out.
func (r *rig) evictMembers() {
	groups, err := r.broker.Admin.DescribeGroups(r.Context(), r.name)
	testenv.Check(r, err)

	request := kmsg.NewPtrLeaveGroupRequest()
	request.Group = r.name
	for _, member := range groups[r.name].Members {
		request.Members = append(request.Members, kmsg.LeaveGroupRequestMember{MemberID: member.MemberID})
	}
	_, err = request.RequestWith(r.Context(), r.broker.Client)
	testenv.Check(r, err)
}
