package e2e_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"chsink/internal/admin"
	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/status"
)

const (
	pageMarkup = `<img src=x onerror="window.ran=1"><script>window.ran=1</script>`
	smallN     = "(id UInt32, n UInt8) ENGINE = MergeTree ORDER BY id" + windowed
)

func tooLargeN(id int) string { return fmt.Sprintf(`{"id":%d,"n":%d}`, id, 300+id) }

func TestStatusPage(t *testing.T) {
	r := newRig(t)
	r.create(1, smallN)
	r.top = "http: {token: s3cret}"
	r.produce(1, 0, 3, tooLargeN)
	r.broker.Produce(r.name, 0, pageMarkup+strings.Repeat("x", 500))
	sink := r.start(exact + "name: orders")

	b := startBrowser(t)
	b.open("http://" + sink.HTTP + "/")
	b.awaitText("#summary", "1 refusing")
	r.expectText(sink.control(0, "status"), "refusing", "have all become dead letters")
	b.useToken("s3cre")
	b.awaitText("#token-problem", "wrong")
	b.useToken("s3cret")
	b.awaitNone("#unlock")

	b.press(".pause")
	b.awaitText(".outcome", "It is paused. All that was read is written and confirmed.")
	sink.await("the pause", func(m status.Mapping) bool { return m.PausedByCommand })
	r.produce(1, 3, 5, plain)
	b.press(".resume")
	b.awaitText("#summary", "1 running")
	r.db.Await("SELECT count() FROM t", "2")

	b.press(".to-letters")
	b.awaitText(".letters .count", "4 dead letters in "+r.name+".sink_dead_letters")
	b.press(".group:last-child .open")
	b.awaitText(".group:last-child pre", pageMarkup+strings.Repeat("x", 500))
	b.await(`!window.ran && !document.querySelector("main img, main script")`)

	b.press(".group .dry")
	b.awaitText(".replaying", "Dry run of 3 dead letters: 0 would be replayed, 3 would still fail")
	r.db.Query("ALTER TABLE t MODIFY COLUMN n UInt16")
	b.press(".letters .dry")
	b.awaitText(".replaying", "Dry run of 4 dead letters: 3 would be replayed, 1 would still fail")
	r.db.Expect("SELECT count() FROM t", "2")

	b.press(".group .replay")
	b.press("#question .yes")
	b.awaitText(".replaying", "Replay of 3 dead letters: 3 replayed, 0 still fail")
	b.awaitText(".letters .count", "1 dead letter in")
	r.expectOnce(5)
	b.await(`performance.getEntriesByType("resource").every(e => e.name.startsWith(location.origin))`)
	b.look("real")

	sink.Stop(syscall.SIGKILL)
	b.awaitText("#notice", "does not answer")
}

func TestReplayOverHTTPEndsBetweenBatches(t *testing.T) {
	const batch, letters = 10_000, 20_001
	r := newRig(t)
	r.create(1, smallN)
	r.produce(1, 0, letters, tooLargeN)
	sink := r.start("name: orders")
	sink.await("the dead letters", func(m status.Mapping) bool { return m.DeadLetters == letters })
	r.db.Query("ALTER TABLE t MODIFY COLUMN n UInt16")

	// start returns while the replay's first insert is held.
	start := func() (release func(testserver.Verdict)) {
		reached, release := r.holdInsert(testserver.BeforeData)
		for _, want := range []int{http.StatusOK, http.StatusConflict} {
			if code, _, body := sink.request("POST", "/api/dead-letters/replay?dry_run=false"); code != want {
				t.Fatalf("got %d, want %d: %s", code, want, body)
			}
		}
		reached()
		return release
	}

	release := start()
	sink.reload(r.mapping("name: orders, strict: true"))
	release(testserver.Pass)
	testenv.Await(t, "the replay to stop", func() (bool, string) {
		var replay admin.Replay
		_, _, body := sink.request("GET", "/api/dead-letters/replay")
		testenv.Check(t, json.Unmarshal(body, &replay))
		return !replay.Running && replay.Replayed == batch && strings.Contains(replay.Stopped, "reload"), string(body)
	})

	release = start()
	sink.Signal(syscall.SIGTERM)
	testenv.Await(t, "the shutdown to reach the replay", func() (bool, string) {
		_, _, body := sink.request("GET", "/api/dead-letters/replay")
		return strings.Contains(string(body), "shutting down"), string(body)
	})
	release(testserver.Pass)
	testenv.Await(t, "the exit", func() (bool, string) { return sink.Exited(), sink.Log() })

	r.db.Expect("SELECT count(), uniqExact(id) FROM t", fmt.Sprintf("%d\t%[1]d", 2*batch))
	r.db.Expect("SELECT count(), countIf(reason LIKE '[replay%') FROM sink_dead_letters FINAL WHERE state = 'dead'", "1\t0")
}
