package simulation

import (
	"cmp"
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"chsink/internal/dev/testenv"
)

var mutateFlag = flag.Bool("mutate", false, "build the pipeline with each shortcut, and require the simulation to fail")

// shortcut is a change to the product that breaks its guarantee.
type shortcut struct {
	name, file string
	// broker is the kind to simulate, if that is not Kafka.
	broker Broker
	// edits has pairs of a text, which must occur once, and its replacement.
	edits []string
	// finding matches what the simulation must say about a message.
	finding string
}

func shortcuts() []shortcut {
	const lost, repeated = "is lost", "is repeated"
	return []shortcut{
		{
			name: "an owner replays only its own partitions", file: "internal/deliver/rebuild.go", finding: lost,
			edits: []string{"\tfor len(messages) > 0 {\n", "\tif span.Track == nil { return nil }\n\tfor len(messages) > 0 {\n"},
		},
		{
			name: "commit first, then open", file: "internal/deliver/sender.go", finding: repeated,
			edits: []string{
				"\t\tpending.each(func(in *insert) error { return in.open(ctx) })\n",
				// The first opening only reads the server's time.
				"\t\tpending.each(func(in *insert) error { return in.open(ctx) })\n" +
					"\t\tif pending = pending.pending(); len(pending) == 0 { break }\n" +
					"\t\tnow := pending.latestTime(); pending.abandon(ctx)\n" +
					"\t\tif err := s.record(ctx, a, version, now); err != nil { pending.fail(err); break }\n" +
					"\t\tpending.each(func(in *insert) error { return in.open(ctx) })\n",
				"if err := s.record(ctx, a, version, opened.latestTime()); err != nil {", "if err := error(nil); err != nil {",
			},
		},
		{
			name: "the generation is read at commit time", file: "internal/fence/fence.go", finding: repeated,
			edits: []string{
				"generation := member.Generation()", `generation := Generation{Member: "read later"}`,
				"return member.Send(ctx, generation, metadata, offsets)", "return member.Send(ctx, member.Generation(), metadata, offsets)",
			},
		},
		{
			name: "the intent is committed on some partitions only", file: "internal/deliver/sender.go", finding: repeated,
			edits: []string{"s.confirmer.record(ctx, text, starts)", "s.confirmer.record(ctx, text, starts[:1])"},
		},
		{
			name: "a window of 10 is accepted", file: "internal/cluster/window.go", finding: repeated,
			edits: []string{"LeastWindow = 1_000", "LeastWindow = 10"},
		},
		{
			name: "a retyped shard key goes unnoticed", file: "internal/deliver/builder.go", finding: "is (lost|repeated)",
			edits: []string{"case a.first.sharding.KeysChanged(sharding):", "case false:"},
		},
		{
			name: "reordered shards go unnoticed", file: "internal/deliver/builder.go", finding: repeated,
			edits: []string{"case a.first.sharding.Reordered(version.Addresses()):", "case false:"},
		},
		{
			name: "a restart is judged by another server's clock", file: "internal/deliver/timeline.go", finding: lost,
			edits: []string{"t.firstSent.Add(clock.Lead() - datingLead)", "t.firstSent.Add(0 * datingLead)"},
		},
		{
			name: "a write does not check the owner", file: "internal/checkpoint/keeper.go", broker: NATS, finding: repeated,
			edits: []string{"\t\t\tk.endLostClaims(state)\n", "", "entry := state.Find(mark.Claim.Partition)\n", "entry := state.Find(mark.Claim.Partition)\nif entry == nil { return false, source.ErrRevoked }\n"},
		},
		{
			name: "claims outlast an intent of unknown outcome", file: "internal/checkpoint/keeper.go", broker: NATS, finding: "is (lost|repeated)",
			edits: []string{`isUnknown && intent != ""`, "isUnknown && false"},
		},
		{
			name: "a claim that changes nothing is not stored", file: "internal/checkpoint/keeper.go", broker: NATS, finding: repeated,
			edits: []string{"if !mustStore && bytes.Equal(before, after) {", "if _ = mustStore; bytes.Equal(before, after) {"},
		},
		{
			name: "a record is valid whatever its writer had seen", file: "internal/checkpoint/queue.go", broker: RocketMQ, finding: repeated,
			edits: []string{"case r.latest < sealed.Seen:", "case true:"},
		},
		{
			name: "a batch spans two stores of intents", file: "internal/batch/lanes.go", broker: RocketMQ, finding: repeated,
			edits: []string{", intentStore: track.Assignment.IntentStore}", "}"},
		},
	}
}

func moduleRoot(t *testing.T) string {
	root, err := filepath.Abs("../../..")
	testenv.Check(t, err)
	return root
}

// apply returns the file's text with the shortcut in it.
func (s shortcut) apply(t *testing.T) string {
	content, err := os.ReadFile(filepath.Join(moduleRoot(t), s.file))
	testenv.Check(t, err)

	text := string(content)
	for i := 0; i < len(s.edits); i += 2 {
		if count := strings.Count(text, s.edits[i]); count != 1 {
			t.Fatalf("%s has %q %d times; bring the shortcut up to date", s.file, s.edits[i], count)
		}
		text = strings.Replace(text, s.edits[i], s.edits[i+1], 1)
	}
	return text
}

// Without -mutate it only checks that each shortcut can still be put in.
func TestSimulationCatchesEachShortcut(t *testing.T) {
	for _, s := range shortcuts() {
		t.Run(s.name, func(t *testing.T) {
			mutated := s.apply(t)
			if !*mutateFlag {
				return
			}

			output, err := simulateWith(t, cmp.Or(s.broker, Kafka), s.file, mutated)
			found := regexp.MustCompile(`(?s)broken with seed \d+.*?` + s.finding).Find(output)
			if err == nil || found == nil {
				t.Fatalf("the simulation has not said that a message %s:\n%s", s.finding, output)
			}
			t.Logf("%.300s", found)
		})
	}
}

// simulateWith runs the simulation on a build in which one file has another text.
func simulateWith(t *testing.T, kind Broker, file, text string) (output []byte, err error) {
	root, dir := moduleRoot(t), t.TempDir()
	replacement, overlay := filepath.Join(dir, "mutated.go"), filepath.Join(dir, "overlay.json")
	description, err := json.Marshal(map[string]map[string]string{"Replace": {filepath.Join(root, file): replacement}})
	testenv.Check(t, err)
	testenv.Check(t, os.WriteFile(replacement, []byte(text), 0o600))
	testenv.Check(t, os.WriteFile(overlay, description, 0o600))

	command := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-vet=off", "-count=1", "-run", "^TestSimulation$", "./pipeline",
		"-broker", string(kind), "-seed", "2001", "-faults", "1000000")
	command.Dir = root
	return command.CombinedOutput()
}
