package kafka

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"chsink/internal/dev/testenv"
	"chsink/source"
)

// doorman counts how often it is asked for room, and can refuse it.
type doorman struct {
	*reader
	mu             sync.Mutex
	asked, refused int
	opened         chan struct{} // nil while there is room
}

func (d *doorman) Room(string) (bool, <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.asked++
	if d.opened != nil {
		d.refused++
	}
	return d.opened == nil, d.opened
}

func (d *doorman) counts() (asked, refused int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.asked, d.refused
}

func (d *doorman) setRoom(room bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if room {
		close(d.opened)
		d.opened = nil
	} else {
		d.opened = make(chan struct{})
	}
}

func startLull(t *testing.T, partitions int) (*rig, *doorman) {
	r := newRig(t, 1, partitions)
	fetches := r.watchFetches(func(*kmsg.FetchRequest) kmsg.Response { return nil })
	d := &doorman{reader: r.open(source.Start{})}
	d.runFor(d)
	d.awaitAssignments(partitions)
	testenv.Await(t, "a session with all partitions", func() (bool, string) {
		return slices.Contains(fetches(), watchedFetch{isIncremental: true}), fmt.Sprint(fetches())
	})
	return r, d
}

func TestTrickleDoesNotPassOverAllPartitions(t *testing.T) {
	const partitions, messages = 200, 10
	r, d := startLull(t, partitions)

	// Each of the manager's rounds causes one pass, so the cheapest message counts.
	var values []string
	fewest := partitions
	for i := range messages {
		before, _ := d.counts()
		values = append(values, strconv.Itoa(i))
		r.admin.Produce(rigTopic, i%3, values[i])
		d.awaitValues(values...)

		after, _ := d.counts()
		if i > 0 {
			fewest = min(fewest, after-before)
		}
	}
	if fewest > 10 {
		t.Errorf("every message has cost at least %d questions for room", fewest)
	}
}

func TestTrickleGoesOnAfterItWasRefusedRoom(t *testing.T) {
	r, d := startLull(t, 50)
	d.setRoom(false)
	r.admin.Produce(rigTopic, 1, "a")
	testenv.Await(t, "a refusal", func() (bool, string) {
		_, refused := d.counts()
		return refused > 0, "none"
	})

	r.admin.Produce(rigTopic, 1, "b")
	d.setRoom(true)
	d.awaitValues("a", "b")
	r.admin.Produce(rigTopic, 2, "c")
	d.awaitValues("a", "b", "c")
}
