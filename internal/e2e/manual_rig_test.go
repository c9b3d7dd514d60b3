package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/status"
)

// The commands with which a page starts and stops the daemon.
const (
	typedStart = "sink run --config sink.yaml 2>sink.log &"
	typedStop  = "kill $! && wait $!"
)

// walkthrough follows a page of the manual as its reader does, block by block:
//
//   - A yaml block is saved as sink.yaml.
//   - An sql block is run. If it ends in a SELECT, the page must show the result.
//   - An sh block is run by the shell, and each command must exit 0 or as its comment says.
//     "send TOPIC" is the tutorial's function, which produces the lines of its input.
//   - A text block is the output of the block before it.
//
// Any other block fails the test. Only the addresses, the database and the default group are the
// rig's. Topics keep their names, so no other test may use those.
type walkthrough struct {
	*rig
	page string
	// http is where the daemon listens.
	http   string
	daemon *instance
	topics []string
}

// follow runs a page's blocks, except those that begin with a key of notRun. Its values say why.
func (r *rig) follow(page string, notRun map[string]string) {
	address, err := testserver.FreeAddress()
	testenv.Check(r, err)
	w := &walkthrough{rig: r, page: page, http: address}
	w.install()

	blocks, _ := splitMarkdown(r.T, page)
	for start, reason := range notRun {
		at := slices.IndexFunc(blocks, func(b fencedBlock) bool { return strings.HasPrefix(b.text, start) })
		if at < 0 {
			r.Fatalf("%s has no block that begins with %q", page, start)
		}
		r.Logf("%s:%d is not run: %s", page, blocks[at].line, reason)
		blocks = slices.Delete(blocks, at, at+1)
	}

	for len(blocks) > 0 {
		block, shown := blocks[0], ""
		blocks = blocks[1:]
		if block.language != "yaml" && len(blocks) > 0 && blocks[0].language == "text" {
			shown = blocks[0].text
			blocks = blocks[1:]
		}
		w.runBlock(block, shown)
	}

	if w.daemon != nil {
		r.Errorf("%s leaves sink running, so the next page would find its port taken", page)
	}
}

// install puts the rig's sink on the PATH, and today's build where the upgrade has the new release.
func (w *walkthrough) install() {
	for folder, binary := range map[string]string{"bin": w.program(), "new": servers.Binary(w)} {
		testenv.Check(w, os.Mkdir(filepath.Join(w.dir, folder), 0o750))
		testenv.Check(w, os.Symlink(binary, filepath.Join(w.dir, folder, "sink")))
	}
}

func (w *walkthrough) runBlock(block fencedBlock, shown string) {
	place := fmt.Sprintf("%s:%d", w.page, block.line)
	switch block.language {
	case "yaml":
		w.write("sink.yaml", block.text)
	case "sql":
		w.runStatements(place, block.text, shown)
	case "sh":
		w.runCommands(place, block.text, shown)
	default:
		w.Fatalf("%s: this %q block is neither run nor the output of one that is", place, block.language)
	}
}

func (w *walkthrough) runStatements(place, script, shown string) {
	w.awaitDaemon()
	script = strings.NewReplacer("localhost:9092", w.brokers, "`default`.", w.db.Name+".").Replace(script)
	statements := strings.Split(strings.TrimSuffix(script, ";\n"), ";\n")

	last := strings.TrimSpace(statements[len(statements)-1])
	isQuery := strings.HasPrefix(last, "SELECT")
	if isQuery != (shown != "") {
		w.Fatalf("%s: a block must be followed by its result if it ends in a SELECT, and only then", place)
	}
	if isQuery {
		statements = statements[:len(statements)-1]
	}

	for _, statement := range statements {
		w.db.Query(statement)
	}
	if isQuery {
		w.awaitResult(place, last, shown)
	}
}

// awaitResult repeats a query, as the rows may be on their way through the Kafka table engine.
func (w *walkthrough) awaitResult(place, query, shown string) {
	testenv.Await(w, "the result that follows "+place, func() (bool, string) {
		result := w.db.Query(query + " FORMAT PrettyCompactMonoBlock SETTINGS output_format_pretty_row_numbers = 0")
		return isShownAs(result, shown), "\n" + result
	})
}

func (w *walkthrough) runCommands(place, script, shown string) {
	var output string
	for _, command := range typedCommands(script) {
		w.awaitDaemon()
		switch {
		case strings.HasPrefix(command.line, "send "):
			w.sendLines(strings.Fields(command.line)[1], command.input)
		case strings.HasSuffix(command.line, typedStart):
			w.startDaemon(command.line)
		case command.line == typedStop && w.daemon != nil:
			w.daemon.terminate()
			w.daemon = nil
		default:
			output += w.runToItsEnd(place, command)
		}
	}

	if shown != "" && !isShownAs(output, shown) {
		w.Errorf("%s: the page shows\n%s\nand the output is\n%s", place, shown, output)
	}
}

// sendLines creates the topic first, as a broker with its default settings does.
func (w *walkthrough) sendLines(topic string, lines []string) {
	if !slices.Contains(w.topics, topic) {
		w.topics = append(w.topics, topic)
		w.broker.CreateTopics(1, nil, topic)
		w.Cleanup(func() {
			_, err := w.broker.Admin.DeleteTopic(context.Background(), topic)
			testenv.Check(w, err)
		})
	}
	w.broker.Produce(topic, 0, lines...)
}

// group stands for the default one.
func (w *walkthrough) group() string { return w.name + "_group" }

// shellCommand is a line for the shell, in which sink finds the rig's servers.
func (w *walkthrough) shellCommand(ctx context.Context, line string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "sh", "-c", line)
	cmd.Dir = w.dir
	cmd.Env = append(os.Environ(), "PATH="+filepath.Join(w.dir, "bin")+":"+os.Getenv("PATH"),
		"SINK_SOURCES_MAIN_BROKERS="+w.brokers, "SINK_SOURCES_MAIN_GROUP="+w.group(),
		"SINK_CLICKHOUSE_ADDRESSES="+w.db.Relay.Address(), "SINK_CLICKHOUSE_DATABASE="+w.db.Name,
		"SINK_HTTP_LISTEN="+w.http, "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	return cmd
}

// runToItsEnd returns a command's output, with the names and addresses that the reader has.
func (w *walkthrough) runToItsEnd(place string, command typedCommand) string {
	if len(command.input) > 0 || strings.HasSuffix(command.line, "&") {
		w.Fatalf("%s: only send takes a here-document, and only %q runs in the background", place, typedStart)
	}

	ctx, cancel := context.WithTimeout(w.Context(), 2*time.Minute)
	defer cancel()
	talksToDaemon := regexp.MustCompile(`sink (status|pause|resume|seek)\b`)
	cmd := w.shellCommand(ctx, talksToDaemon.ReplaceAllString(command.line, "$0 --address "+w.http))
	cmd.WaitDelay = time.Second // a child of the shell may hold the output open

	out, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		testenv.Check(w, err)
	}
	if code := cmd.ProcessState.ExitCode(); code != command.exitCode() {
		w.Fatalf("%s: %s exited with %d:\n%s", place, command.line, code, out)
	}

	return strings.NewReplacer(w.group(), "chsink", w.db.Name, "default",
		w.brokers, "localhost:9092", w.db.Relay.Address(), "localhost:9000", w.http, "127.0.0.1:9108").Replace(string(out))
}

func (w *walkthrough) startDaemon(line string) {
	cmd := w.shellCommand(w.Context(), "exec "+strings.TrimSuffix(line, "&"))
	process, err := testserver.StartProcess(cmd, filepath.Join(w.dir, "sink.log"))
	testenv.Check(w, err)
	w.Cleanup(func() {
		process.Stop(syscall.SIGKILL)
		if w.Failed() {
			w.Logf("the log of sink:\n%s", process.Log())
		}
	})
	w.daemon = &instance{Sink: &testserver.Sink{Process: process, HTTP: w.http}, rig: w.rig}
}

// awaitDaemon waits until the daemon has confirmed and counted all that has been sent, which it
// does faster than a reader types.
func (w *walkthrough) awaitDaemon() {
	if w.daemon == nil {
		return
	}
	m := w.daemon.await("the status", func(status.Mapping) bool { return true })
	w.broker.AwaitNoLag(m.Group, m.Topics...)
	w.daemon.await("no lag", func(m status.Mapping) bool {
		return m.State != status.Starting && !m.LagUnknown && m.LagMessages == 0 && m.BacklogBytes == 0
	})
}
