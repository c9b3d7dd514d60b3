package sourcetest

import (
	"context"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"chsink/source"
)

// expectedVariable makes the test binary run the suite on a bare source, and names the capability to expect of that.
const expectedVariable = "CHSINK_TEST_EXPECTED"

func capabilityNames() (names []string) {
	for field := range reflect.TypeFor[Capabilities]().Fields() {
		names = append(names, field.Name)
	}
	slices.Sort(names)
	return names
}

func TestCapabilitiesAreTheOptionalInterfaces(t *testing.T) {
	file, err := parser.ParseFile(token.NewFileSet(), "../optional.go", nil, 0)
	check(t, err)

	var interfaces []string
	for node := range ast.Preorder(file) {
		spec, isType := node.(*ast.TypeSpec)
		if !isType {
			continue
		}
		if _, isInterface := spec.Type.(*ast.InterfaceType); isInterface {
			interfaces = append(interfaces, spec.Name.Name)
		}
	}
	slices.Sort(interfaces)

	if fields := capabilityNames(); !slices.Equal(interfaces, fields) {
		t.Errorf("optional.go has %q, and Capabilities has %q; give each interface a field there, and a test in optionalTests", interfaces, fields)
	}
}

// It also fails for a field of Capabilities that no test looks at. The suite runs in a process of
// its own, as its failure would otherwise be this test's.
func TestSuiteFailsWithoutAnExpectedInterface(t *testing.T) {
	if expected, isChild := os.LookupEnv(expectedVariable); isChild {
		Run(t, bareBroker(expected))
		return
	}

	var names []string
	for _, test := range optionalTests() {
		names = append(names, test.name)
	}
	runExpecting := func(capability string) (string, error) {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$/^("+strings.Join(names, "|")+")$")
		// A binary with the race detector would wait a second before it exits.
		cmd.Env = append(os.Environ(), expectedVariable+"="+capability, "GORACE=atexit_sleep_ms=0")
		out, err := cmd.CombinedOutput()
		return string(out), err
	}

	if out, err := runExpecting(""); err != nil || strings.Count(out, "--- SKIP") != len(names) {
		t.Errorf("with nothing expected, all %d tests must be skipped; got %v:\n%s", len(names), err, out)
	}
	for _, capability := range capabilityNames() {
		out, err := runExpecting(capability)
		if err == nil || !strings.Contains(out, " a source."+capability+", against what the broker expects") {
			t.Errorf("the suite does not fail for want of a %s; got %v:\n%s", capability, err, out)
		}
	}
}

// bareBroker keeps each topic's messages in memory, and expects the capability unless that is empty.
func bareBroker(capability string) Broker {
	var mu sync.Mutex
	topics := map[string][]string{}
	broker := Broker{
		NewTopic: func(t *testing.T, _ int) string { return t.Name() },
		Produce: func(_ *testing.T, topic string, _ int, values ...string) {
			mu.Lock()
			defer mu.Unlock()
			topics[topic] = append(topics[topic], values...)
		},
		Open: func(_ *testing.T, cfg source.Config) source.Source {
			return bareSource{values: func() []string {
				mu.Lock()
				defer mu.Unlock()
				return topics[cfg.Topics[0].Name]
			}}
		},
	}

	if capability != "" {
		reflect.ValueOf(&broker.Expect).Elem().FieldByName(capability).SetBool(true)
	}
	return broker
}

// bareSource has no optional interface. It delivers in one chunk what its topic has when it starts.
type bareSource struct {
	source.Source // nil, as no test that it is given gets as far as the other methods
	values        func() []string
}

func (b bareSource) Run(ctx context.Context, r source.Receiver) error {
	a := &source.Assignment{Partition: &source.Partition{}}
	c := &source.Chunk{Assignment: a, Start: r.Assigned(a), Release: func() {}}
	for _, value := range b.values() {
		c.Messages = append(c.Messages, source.Message{Partition: a.Partition, Value: []byte(value)})
		c.Size += len(value)
		c.End++
	}
	r.Deliver(c)

	<-ctx.Done()
	r.Revoked([]*source.Assignment{a})
	return nil
}

func (bareSource) Close() {}
