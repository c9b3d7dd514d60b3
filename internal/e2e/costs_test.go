package e2e_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"chsink/internal/dev/testenv"
	"chsink/internal/status"
)

// trialCounter counts the trials among what is written to it.
type trialCounter struct{ trials atomic.Int64 }

func (c *trialCounter) Write(sent []byte) (int, error) {
	c.trials.Add(int64(bytes.Count(sent, []byte("FROM chsink_rows"))))
	return len(sent), nil
}

// countTrials puts a counter between sink and ClickHouse.
func (r *rig) countTrials() *trialCounter {
	counter := &trialCounter{}
	r.destination = fmt.Sprintf("addresses: [%q]", listen(r.T, func(client net.Conn) {
		server, err := net.Dial("tcp", r.db.Relay.Address())
		if err != nil {
			return
		}
		defer server.Close()
		go func() { _, _ = io.Copy(client, server) }()
		_, _ = io.Copy(server, io.TeeReader(client, counter))
	}))
	return counter
}

const quotientColumns = "id UInt32, a Int32, b Int32, n Int64 MATERIALIZED intDiv(a, b)"

func TestRowsThatShareOneBadInputCostAboutOneTrialEach(t *testing.T) {
	for name, c := range map[string]struct {
		a          func(id int) int
		mostTrials int64
	}{
		"all different": {func(id int) int { return id }, 170},
		"five values":   {func(id int) int { return id / 200 }, 80},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.create(1, "("+quotientColumns+") ENGINE = MergeTree ORDER BY id"+windowed)
			r.produce(1, 0, 1000, func(id int) string { return fmt.Sprintf(`{"id":%d,"a":%d,"b":%d}`, id, c.a(id), id%10) })
			counter := r.countTrials()

			r.start(exact + "batch: {interval: 1s}")
			r.broker.AwaitNoLag(r.name, r.name)
			r.db.Expect("SELECT count(), uniqExact(id) FROM t", "900\t900")
			r.db.Expect("SELECT count(), countIf(JSONExtractInt(value, 'b') = 0) FROM sink_dead_letters FINAL", "100\t100")
			trials := counter.trials.Load()
			t.Logf("100 refused rows took %d trials", trials)
			if trials > c.mostTrials {
				t.Errorf("want at most %d", c.mostTrials)
			}
		})
	}
}

// All rows here share a with the first refused one. Among those that are equal in a and b, the
// first is refused for another expression with the same error, and the others are good.
func TestRowThatIsOnlyLikeARefusedOneIsStored(t *testing.T) {
	r := newRig(t)
	r.create(1, "("+quotientColumns+", c Int32, m Int64 MATERIALIZED intDiv(1, c)) ENGINE = MergeTree ORDER BY id"+windowed)
	r.produce(1, 0, 100, func(id int) string {
		return fmt.Sprintf(`{"id":%d,"a":1,"b":%d,"c":%d}`, id, id%10, (id/10+9)%10+max(1-id, 0))
	})
	r.produce(1, 100, 200, func(id int) string { return fmt.Sprintf(`{"id":%d,"a":1,"b":%d,"c":%d}`, id, 10+id%10, id/10%10) })

	r.start(exact + "batch: {interval: 1s}")
	r.broker.AwaitNoLag(r.name, r.name)
	r.db.Expect("SELECT count(), uniqExact(id) FROM t", "171\t171")
	r.db.Expect("SELECT count(), countIf(JSONExtractInt(value, 'b') * JSONExtractInt(value, 'c') = 0) FROM sink_dead_letters FINAL", "29\t29")
}

func TestAdviceForALateInsertSaysThatAReloadCanRepeatRows(t *testing.T) {
	r := newRig(t)
	r.create(1, idTable+windowed)
	r.createSlowView(1500 * time.Millisecond)
	r.produce(1, 0, 2, plain)

	sink := r.start(longSleeps + "delivery: at_least_once, insert_timeout: 2s")
	m := sink.await("the remedy", func(m status.Mapping) bool { return strings.Contains(m.Reason, "raise the mapping's insert_timeout") })
	r.expectText(m.Reason, "under a new token", "twice")
}

func TestManyGroupsWithLargeKafkaBatchesStayWithinTheMemoryLimit(t *testing.T) {
	const groups, messages, limit = 40, 4000, 128 << 20
	for name, codec := range map[string]kgo.CompressionCodec{"uncompressed": kgo.NoCompression(), "zstd": kgo.ZstdCompression()} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.db.Query("CREATE TABLE t (id UInt32) ENGINE = Null")
			r.broker.CreateTopics(2, map[string]*string{"max.message.bytes": new("8000000")}, r.name)
			r.broker = testenv.NewBroker(t, r.broker.Address, kgo.ProducerBatchMaxBytes(6<<20), kgo.ProducerBatchCompression(codec), kgo.ProducerLinger(time.Second))
			r.produce(2, 0, messages, func(id int) string {
				var text strings.Builder
				for text.Len() < 2000 {
					text.WriteString(rand.Text())
				}
				return fmt.Sprintf(`{"id":%d,"s":"%s"}`, id, &text)
			})

			mappings := make([]string, groups)
			for i := range mappings {
				mappings[i] = r.mapping(fmt.Sprintf("name: m%d, group: %s_%[1]d", i, r.name))
			}
			r.top = "memory_limit: 128MiB"
			r.sessionTimeout = "30s"
			sink := r.startWith(mappings...)
			for i := range mappings {
				sink.awaitMapping(i, "all rows", func(m status.Mapping) bool { return m.Rows == messages })
			}
			sink.expectHeapWithin(limit)
		})
	}
}
