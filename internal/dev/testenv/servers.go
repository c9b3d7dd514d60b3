// Package testenv gives tests real servers, and a database and topics of their own
// on them. A server that cannot be started fails the test. Only -short skips, and
// the want of a full ClickHouse, which no package registry has.
package testenv

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"chsink/internal/dev/testserver"
)

// Servers are shared by the tests of one package, and start on first use.
type Servers struct {
	dir        string
	names      atomic.Int64
	tubeTopics sync.Map

	clickhouse lazy[*testserver.ClickHouse]
	kafka      lazy[*testserver.Kafka]
	rocketMQ   lazy[*testserver.RocketMQ]
	tubeMQ     lazy[Tube]
	nats       lazy[*testserver.NATS]
	binary     lazy[string]
}

// SkipIfShort skips the test under -short. Everything here that starts a server or
// builds a program calls it, so only a test that does so by itself has to.
func SkipIfShort(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("-short starts no server and builds no program")
	}
}

type lazy[T comparable] struct {
	once  sync.Once
	value T
	err   error
}

func (l *lazy[T]) get(t testing.TB, start func() (T, error)) T {
	t.Helper()
	SkipIfShort(t)
	l.once.Do(func() { l.value, l.err = start() })
	Check(t, l.err)
	return l.value
}

// Run runs the package's tests, for TestMain, and then stops the servers.
func (s *Servers) Run(m *testing.M) int {
	var err error
	if s.dir, err = os.MkdirTemp("", "chsink-test-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(s.dir)
	code := m.Run()
	if c := s.clickhouse.value; c != nil {
		c.Kill()
	}
	if k := s.kafka.value; k != nil {
		k.Close()
	}
	if r := s.rocketMQ.value; r != nil {
		r.Close()
	}
	if tube := s.tubeMQ.value; tube != nil {
		tube.Close()
	}
	if n := s.nats.value; n != nil {
		n.Kill()
	}
	return code
}

// ClickHouse is the shared ClickHouse.
func (s *Servers) ClickHouse(t testing.TB) *testserver.ClickHouse {
	t.Helper()
	return s.clickhouse.get(t, func() (*testserver.ClickHouse, error) {
		return testserver.SharedClickHouse(context.Background(), filepath.Join(s.dir, "clickhouse"))
	})
}

// Kafka is the shared Apache Kafka.
func (s *Servers) Kafka(t testing.TB) *testserver.Kafka {
	t.Helper()
	return s.kafka.get(t, func() (*testserver.Kafka, error) {
		return testserver.StartKafka(context.Background(), filepath.Join(s.dir, "kafka"), testserver.KafkaOptions{})
	})
}

// RocketMQ is the shared name server and broker.
func (s *Servers) RocketMQ(t testing.TB) *testserver.RocketMQ {
	t.Helper()
	return s.rocketMQ.get(t, func() (*testserver.RocketMQ, error) {
		return testserver.StartRocketMQ(context.Background(), filepath.Join(s.dir, "rocketmq"), testserver.RocketMQOptions{})
	})
}

// NATS is the shared nats-server.
func (s *Servers) NATS(t testing.TB) *testserver.NATS {
	t.Helper()
	return s.nats.get(t, func() (*testserver.NATS, error) {
		return testserver.StartNATS(context.Background(), filepath.Join(s.dir, "nats"), testserver.NATSOptions{})
	})
}

// Binary is the path of sink, built with the race detector if the tests are.
func (s *Servers) Binary(t testing.TB) string {
	t.Helper()
	return s.binary.get(t, func() (string, error) {
		path := filepath.Join(s.dir, "sink")
		return path, testserver.Build(context.Background(), "chsink/cmd/sink", path, BuildFlags()...)
	})
}

// BuildFlags has -race if the tests do. A go command with these flags reuses the
// packages that were compiled for the tests.
func BuildFlags() []string {
	info, ok := debug.ReadBuildInfo()
	if ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return []string{"-race"}
	}
	return nil
}

// Name is a name for a database, topic or group that no other test has.
func (s *Servers) Name() string { return fmt.Sprintf("t%d_%d", os.Getpid(), s.names.Add(1)) }

// OwnClickHouse starts a server that the test may kill, and that has the users of
// clickhouse-users.xml.
func OwnClickHouse(t testing.TB) *testserver.ClickHouse {
	t.Helper()
	SkipIfShort(t)
	c, err := testserver.StartClickHouse(t.Context(), t.TempDir())
	Check(t, err)
	t.Cleanup(c.Kill)
	return c
}

// OwnKafka starts a broker that the test may stop.
func OwnKafka(t testing.TB, options testserver.KafkaOptions) *testserver.Kafka {
	t.Helper()
	SkipIfShort(t)
	k, err := testserver.StartKafka(t.Context(), t.TempDir(), options)
	Check(t, err)
	t.Cleanup(k.Close)
	return k
}

// OwnRocketMQ starts a broker that the test may stop.
func OwnRocketMQ(t testing.TB, options testserver.RocketMQOptions) *testserver.RocketMQ {
	t.Helper()
	SkipIfShort(t)
	r, err := testserver.StartRocketMQ(t.Context(), t.TempDir(), options)
	Check(t, err)
	t.Cleanup(r.Close)
	return r
}

// Check ends the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const patience = 90 * time.Second

// Await polls until the condition holds. The condition also describes what it saw,
// for the failure when patience runs out.
func Await(t testing.TB, what string, condition func() (ok bool, saw string)) {
	t.Helper()
	for deadline, pause := time.Now().Add(patience), 10*time.Millisecond; ; pause = min(pause*3/2, 200*time.Millisecond) {
		ok, saw := condition()
		if ok {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s; last saw: %.3000s", what, saw)
		}
		time.Sleep(pause)
	}
}
