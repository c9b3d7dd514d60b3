package e2e_test

import (
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/status"
)

var versionList = flag.String("versions", "", "the versions of ClickHouse that TestVersions runs in full, such as 24.8,25.8; by default a short run on the oldest supported one")

const oldestSupported = "24.8"

// release is a running engine of one version of ClickHouse.
type release struct {
	version string
	engine  *testserver.Engine
	// short leaves out the cases that differ little from another.
	short bool
}

func TestVersions(t *testing.T) {
	t.Parallel()
	short := *versionList == ""
	versions := strings.Split(*versionList, ",")
	if short {
		versions = []string{oldestSupported}
	}

	for _, version := range versions {
		t.Run(version, func(t *testing.T) {
			engine := testenv.OwnEngine(t, testserver.EngineOptions{Version: version})
			v := release{version: version, engine: engine, short: short}
			t.Run("front", v.testFront)
			t.Run("types", v.testTypesThatNeedALaterVersion)
			t.Run("warning", v.testWarning)
			t.Run("views", v.testViews)
			if v.before(oldestSupported) {
				return
			}

			t.Run("values", v.testValues)
			t.Run("retries", v.testRetries)
			t.Run("refused rows", v.testRefusedRows)
			t.Run("view errors", v.testViewErrors)
			t.Run("truncation", v.testTruncation)
			t.Run("audit", func(t *testing.T) { v.testAudit(t, "MergeTree") })
			if version == testserver.ReplicatingEngineVersion {
				t.Run("replicated", testReplicated)
			}
		})
	}
}

// before reports whether the release is older than a version such as "24.10".
func (v release) before(version string) bool {
	numbers := func(version string) []int {
		var numbers []int
		for word := range strings.SplitSeq(version, ".") {
			n, _ := strconv.Atoi(word) // no engine starts with a misspelt version
			numbers = append(numbers, n)
		}
		return numbers
	}
	return slices.Compare(numbers(v.version), numbers(version)) < 0
}

// newRig makes a rig that reaches the engine over HTTP. Its broker is kfake, which starts at once.
func (v release) newRig(t *testing.T) *rig {
	t.Parallel()
	front := testenv.NewEngineFront(t, v.engine)

	r := newRigOn(t, front.ClickHouse(), testenv.FakeKafka(t).ListenAddrs()[0])
	r.front = front
	r.destination = fmt.Sprintf("addresses: [%q], protocol: http", front.Address())
	return r
}

// inModes runs a test in both delivery modes, or only with exactly_once in a short run.
func (v release) inModes(t *testing.T, test func(t *testing.T, mode string)) {
	if v.short {
		test(t, exact)
		return
	}
	inBothModes(t, test)
}

// expectRefusedStart expects check and run to fail, and to say these things.
func (r *rig) expectRefusedStart(mapping string, parts ...string) {
	r.Helper()
	file := r.configure(r.mapping(mapping))

	r.expectCommand(1, "", []string{"check", "--config", file}, parts...)

	sink, err := testserver.StartSink(r.program(), file, filepath.Join(r.dir, "refused.log"))
	testenv.Check(r, err)
	defer sink.Stop(syscall.SIGKILL)
	testenv.Await(r, "sink to refuse the start", func() (bool, string) { return sink.Exited(), sink.Log() })
	if state := sink.Wait(); state.ExitCode() != 1 {
		r.Errorf("sink run: %v, want exit status 1", state)
	}
	r.expectText(sink.Log(), parts...)

	r.db.Expect("SELECT count() FROM t", "0")
	r.expectNoDeadLetters()
}

func (r *rig) expectNoDeadLetters() {
	r.Helper()
	if r.db.Query("EXISTS sink_dead_letters") == "1" {
		r.db.Expect("SELECT reason FROM sink_dead_letters", "")
	}
}

func (v release) testWarning(t *testing.T) {
	r := v.newRig(t)
	r.create(1, idTable+windowed)
	r.produce(1, 0, 100, plain)

	checked := r.expectCommand(0, "", []string{"check", "--config", r.configure(r.mapping(exact))})
	sink := r.start(exact)
	r.expectOnce(100)

	const warning = "older than " + oldestSupported
	want := v.before(oldestSupported)
	for command, output := range map[string]string{"check": checked, "run": sink.Log()} {
		if got := strings.Contains(output, warning); got != want {
			t.Errorf("sink %s says %q: %v, want %v:\n%s", command, warning, got, want, output)
		}
	}
}

func (v release) testViews(t *testing.T) {
	t.Parallel()
	t.Run("two into one table", func(t *testing.T) { v.inModes(t, v.testTwoViewsIntoOneTable) })
	t.Run("cascade", func(t *testing.T) { v.inModes(t, v.testCascade) })
}

// Old versions give the blocks of both views one token, so that the second looks like a repeat.
func (v release) testTwoViewsIntoOneTable(t *testing.T, mode string) {
	r := v.newRig(t)
	r.create(1, idTable+windowed)
	r.db.Query("CREATE TABLE copy " + idTable + windowed)
	r.db.Query("CREATE MATERIALIZED VIEW even TO copy AS SELECT id FROM t WHERE id % 2 = 0")
	r.db.Query("CREATE MATERIALIZED VIEW odd TO copy AS SELECT id FROM t WHERE id % 2 = 1")
	r.produce(1, 0, 100, plain)

	// 23.10 lacks the setting that gives each view a token of its own.
	if v.before("24.5") {
		r.expectRefusedStart(mode, "two views")
		return
	}

	r.loseAcknowledgements(1)
	r.start(mode)
	r.expectOnce(100, "copy")
}

func (v release) testCascade(t *testing.T, mode string) {
	r := v.newRig(t)
	r.create(1, idTable+windowed)
	r.createCascade("id")
	r.produce(1, 0, 100, plain)

	r.loseAcknowledgements(1)
	r.start(mode)
	r.expectOnce(100, "middle", "last", "beside")
}

// createCascade leads t through the table middle into last, and also straight into beside.
// The view into last computes its id with the expression.
func (r *rig) createCascade(expression string) {
	r.Helper()
	for _, name := range []string{"middle", "last", "beside"} {
		r.db.Query("CREATE TABLE " + name + " " + idTable + windowed)
	}

	r.db.Query("CREATE MATERIALIZED VIEW to_middle TO middle AS SELECT id FROM t")
	r.db.Query("CREATE MATERIALIZED VIEW to_last TO last AS SELECT " + expression + " AS id FROM middle")
	r.db.Query("CREATE MATERIALIZED VIEW to_beside TO beside AS SELECT id FROM t")
}

func (v release) testRetries(t *testing.T) {
	t.Parallel()

	// Every other message leaves tier to its DEFAULT, which takes an insert through input().
	const table = "(id UInt32, tier String DEFAULT 'basic') ENGINE = MergeTree PARTITION BY id % 3 ORDER BY id" + windowed
	setUp := func(t *testing.T) *rig {
		r := v.newRig(t)
		r.create(2, table)
		r.createCascade("id")
		r.produce(2, 0, 100, func(id int) string { return fmt.Sprintf(`{"id":%d%s}`, id, []string{"", `,"tier":"gold"`}[id%2]) })
		return r
	}
	expectAllOnce := func(r *rig) {
		r.Helper()
		r.expectOnce(100, "middle", "last", "beside")
		r.db.Expect("SELECT countIf(tier = 'basic'), countIf(tier = 'gold') FROM t", "50\t50")
	}

	t.Run("lost acknowledgement", func(t *testing.T) {
		v.inModes(t, func(t *testing.T, mode string) {
			r := setUp(t)
			r.loseAcknowledgements(2)
			sink := r.start(mode)
			expectAllOnce(r)
			sink.await("two retries", func(m status.Mapping) bool { return m.Retries >= 2 })
		})
	})

	kill := func(step testserver.Step, wantStored string) func(*testing.T) {
		return func(t *testing.T) {
			r := setUp(t)
			r.crash(step, whole(100))
			r.db.Expect("SELECT count() FROM t", wantStored)

			sink := r.start(exact + "batch: {rows: 7, interval: 50ms}")
			expectAllOnce(r)
			sink.await("one replay", func(m status.Mapping) bool { return m.Replays == 1 && m.PossibleDuplicates == 0 })
		}
	}
	t.Run("killed after the insert", kill(testserver.BeforeAck, "100"))
	if !v.short {
		t.Run("killed before the insert", kill(testserver.BeforeData, "0"))
	}
}

// produceAround sends the ids 0 to 99, with one more message among them at offset 50.
func (r *rig) produceAround(message string, good func(id int) string) {
	r.Helper()
	r.produce(1, 0, 50, good)
	r.broker.Produce(r.name, 0, message)
	r.produce(1, 50, 100, good)
}

// expectDeadLetter expects the message that produceAround added to be the only dead letter.
func (r *rig) expectDeadLetter(message, reason string) {
	r.Helper()
	r.db.Expect("SELECT offset, value FROM sink_dead_letters FINAL", "50\t"+message)
	r.expectText(r.db.Query("SELECT reason FROM sink_dead_letters FINAL"), reason)
}

func (v release) testRefusedRows(t *testing.T) {
	t.Parallel()

	// Each table takes a row in which n is 1, and refuses one in which it is bad.
	for name, c := range map[string]struct {
		table      string
		bad        int
		reason     string
		inShortRun bool
	}{
		"constraint": {
			table: "(id UInt32, n Int8, CONSTRAINT positive CHECK n > 0) ENGINE = MergeTree ORDER BY id" + windowed,
			bad:   0, reason: "positive", inShortRun: true,
		},
		"materialized": {
			table: "(id UInt32, n Int8, share Int64 MATERIALIZED intDiv(1, n)) ENGINE = MergeTree ORDER BY id" + windowed,
			bad:   0, reason: "Division by zero",
		},
		"sorting key": {
			table: "(id UInt32, n Int8) ENGINE = MergeTree ORDER BY (id, intDiv(1, n))" + windowed,
			bad:   0, reason: "Division by zero", inShortRun: true,
		},
		"partition key": {
			table: "(id UInt32, n Int8) ENGINE = MergeTree PARTITION BY intDiv(1, n) ORDER BY id" + windowed,
			bad:   0, reason: "Division by zero",
		},
		"nullable sorting key": {
			table: "(id UInt32, n Nullable(Int8)) ENGINE = MergeTree ORDER BY (id, intDiv(1, n))" + windowed + ", allow_nullable_key = 1",
			bad:   0, reason: "Division by zero",
		},
		"sign": {
			table: "(id UInt32, n Int8) ENGINE = CollapsingMergeTree(n) ORDER BY id" + windowed,
			bad:   0, reason: "sign", inShortRun: true,
		},
		"is_deleted": {
			table: "(id UInt32, n UInt8, version UInt32) ENGINE = ReplacingMergeTree(version, n) ORDER BY id" + windowed,
			bad:   2, reason: "is_deleted",
		},
	} {
		if v.short && !c.inShortRun {
			continue
		}
		t.Run(name, func(t *testing.T) {
			v.inModes(t, func(t *testing.T, mode string) {
				r := v.newRig(t)
				r.create(1, c.table)
				r.db.Query("SYSTEM STOP MERGES t") // a merge could hide a repeated row

				refused := fmt.Sprintf(`{"id":5000,"n":%d}`, c.bad)
				r.produceAround(refused, func(id int) string { return fmt.Sprintf(`{"id":%d,"n":1}`, id) })
				r.start(mode)
				r.expectOnce(100)
				r.expectDeadLetter(refused, c.reason)
			})
		})
	}
}

func (v release) testViewErrors(t *testing.T) {
	t.Parallel()
	setUp := func(t *testing.T) *rig {
		r := v.newRig(t)
		r.create(1, idTable+windowed)
		r.createCascade("id + throwIf(id = 5000, 'unlucky')")
		r.produceAround(plain(5000), plain)
		return r
	}

	t.Run("wait", func(t *testing.T) {
		v.inModes(t, func(t *testing.T, mode string) {
			r := setUp(t)
			r.start(mode).awaitTrouble(status.CauseView, "unlucky")
			r.expectNoDeadLetters()
		})
	})

	t.Run("dead letter", func(t *testing.T) {
		v.inModes(t, func(t *testing.T, mode string) {
			r := setUp(t)
			r.start(mode + "on_view_error: dead_letter")
			r.expectOnce(100, "middle", "last", "beside")
			r.expectDeadLetter(plain(5000), "unlucky")
		})
	})
}
