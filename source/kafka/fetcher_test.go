package kafka

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"chsink/internal/dev/testenv"
	"chsink/source"
)

// watchedFetch is what one request has said.
type watchedFetch struct {
	isIncremental bool
	partitions    int
}

// watchFetches returns a function that lists the requests so far.
func (r *rig) watchFetches(respond func(*kmsg.FetchRequest) kmsg.Response) func() []watchedFetch {
	var mu sync.Mutex
	var seen []watchedFetch
	answer(r, kmsg.Fetch, func(req *kmsg.FetchRequest) kmsg.Response {
		fetch := watchedFetch{isIncremental: req.SessionEpoch > 0}
		for _, topic := range req.Topics {
			fetch.partitions += len(topic.Partitions)
		}
		mu.Lock()
		defer mu.Unlock()
		seen = append(seen, fetch)
		return respond(req)
	})
	return func() []watchedFetch {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(seen)
	}
}

func TestTrickleNamesOnlyThePartitionsThatHaveMoved(t *testing.T) {
	const partitions = 50
	r := newRig(t, 1, partitions)
	fetches := r.watchFetches(func(*kmsg.FetchRequest) kmsg.Response { return nil })
	reader := r.open(source.Start{}).run()
	reader.awaitAssignments(partitions)
	testenv.Await(t, "a session with all partitions", func() (bool, string) {
		return slices.Contains(fetches(), watchedFetch{isIncremental: true}), fmt.Sprint(fetches())
	})

	before := len(fetches())
	var values []string
	for partition := range 5 {
		values = append(values, strconv.Itoa(partition))
		r.admin.Produce(rigTopic, partition, values[partition])
		reader.awaitValues(values...)
	}
	for _, fetch := range fetches()[before:] {
		if !fetch.isIncremental || fetch.partitions > 1 {
			t.Fatalf("the fetches were %+v", fetches()[before:])
		}
	}
}

func TestSessionThatTheBrokerHasEvictedIsNoProblem(t *testing.T) {
	const partitions = 20
	r := newRig(t, 1, partitions)
	var evictions atomic.Int32
	r.watchFetches(func(req *kmsg.FetchRequest) kmsg.Response {
		if req.SessionEpoch != 1 {
			return nil
		}
		evictions.Add(1)
		resp := req.ResponseKind().(*kmsg.FetchResponse)
		resp.ErrorCode = kerr.FetchSessionIDNotFound.Code
		return resp
	})

	reader := r.open(source.Start{}).run()
	var values []string
	for partition := 0; partition < 3 || evictions.Load() < 3; partition++ {
		values = append(values, strconv.Itoa(partition))
		r.admin.Produce(rigTopic, partition%partitions, values[partition])
		reader.awaitValues(values...)
	}
	reader.expectNoProblemSoFar()
}

// fitful is a receiver that has room only now and then, and wants chunks of any length.
type fitful struct {
	*reader
	mu     sync.Mutex
	random *rand.Rand
}

func (f *fitful) draw(n int) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.random.IntN(n)
}

func (f *fitful) Room(string) (bool, <-chan struct{}) {
	if f.draw(4) > 0 {
		return true, nil
	}
	changed := make(chan struct{})
	time.AfterFunc(time.Millisecond, func() { close(changed) })
	return false, changed
}

func (f *fitful) ChunkMessages(string) int { return 1 + f.draw(30) }

func (f *fitful) Deliver(c *source.Chunk) {
	f.reader.mu.Lock()
	followsOn := c.Start == f.ends[c.Assignment]
	f.reader.mu.Unlock()
	if !followsOn || len(c.Messages) != int(c.End-c.Start) || len(c.Messages) > 30 {
		f.t.Errorf("partition %s got %d messages from %d to %d", c.Assignment.Partition.Name, len(c.Messages), c.Start, c.End)
	}
	f.reader.Deliver(c)
}

func TestFetchingAheadDeliversEachMessageOnceAndInOrder(t *testing.T) {
	const partitions, batches, batchLength = 20, 200, 25
	r := newRig(t, 2, partitions)
	producer := testenv.NewBroker(t, r.cluster.ListenAddrs()[0], kgo.ProducerBatchCompression(kgo.NoCompression()))
	for i := range batches {
		producer.Produce(rigTopic, i*i%partitions, slices.Repeat([]string{strings.Repeat("x", 1000)}, batchLength)...)
	}

	reader := r.open(source.Start{})
	reader.runFor(&fitful{reader: reader, random: rand.New(rand.NewPCG(1, 0))})
	testenv.Await(t, "all messages", func() (bool, string) {
		reader.mu.Lock()
		defer reader.mu.Unlock()
		return len(reader.values) == batches*batchLength, strconv.Itoa(len(reader.values))
	})
}

func TestFetchesGrowForAFarBrokerAndShareTheMemory(t *testing.T) {
	const buffer = 16 << 20
	memory := newFetchMemory(buffer)
	first, second := newFetchSize(memory), newFetchSize(memory)
	first.reset()
	second.reset()
	fetchOften := func(took time.Duration, sizes ...*fetchSize) {
		for range 10 {
			for _, size := range sizes {
				size.adapt(fetchOutcome{resp: &kmsg.FetchResponse{}, took: took, behind: true}, size.bytes, false)
			}
		}
	}

	fetchOften(100*time.Millisecond, first)
	if first.bytes != buffer/2-reservedFetch {
		t.Errorf("alone and far, it asks for %d", first.bytes)
	}
	fetchOften(100*time.Millisecond, first, second)
	if first.bytes != buffer/4 || second.bytes != buffer/4 {
		t.Errorf("side by side, they ask for %d and %d", first.bytes, second.bytes)
	}
	fetchOften(time.Millisecond, first)
	fetchOften(5*time.Second, second)
	if first.bytes != nearFetch || second.bytes != reservedFetch {
		t.Errorf("near and overloaded, they ask for %d and %d", first.bytes, second.bytes)
	}
}
