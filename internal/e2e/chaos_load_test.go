package e2e_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// lightLoadPause gives 100 messages a second, which keeps a batch open in every partition.
	lightLoadPause = 10 * time.Millisecond
	// lightLoadBacklog bounds the messages that wait for one partition. Beyond it, the whole load waits.
	lightLoadBacklog = 200
)

// lightLoad calls send for each id from firstID on, until stop, which gives their number. An id's
// partition is its remainder. Each partition has a goroutine, so one that is away for some seconds holds up no other.
func (c *chaos) lightLoad(firstID int, send func(partition, id int)) (stop func() int) {
	var working sync.WaitGroup
	waiting := make([]chan int, c.topic.lightPartitions)
	for partition := range waiting {
		waiting[partition] = make(chan int, lightLoadBacklog)
		working.Go(func() {
			for id := range waiting[partition] {
				send(partition, id)
			}
		})
	}

	var stopped atomic.Bool
	id := firstID
	working.Go(func() {
		for ticker := time.Tick(lightLoadPause); !stopped.Load(); <-ticker {
			waiting[id%len(waiting)] <- id
			id++
		}
		for _, ids := range waiting {
			close(ids)
		}
	})

	halt := func() { stopped.Store(true); working.Wait() }
	c.Cleanup(halt)
	return func() int {
		halt()
		return id - firstID
	}
}

// insist repeats a step of the load until it succeeds or the test ends. It fails the test after two minutes.
func (c *chaos) insist(try func() error) {
	deadline := time.Now().Add(2 * time.Minute)
	for c.Context().Err() == nil && !c.Failed() {
		err := try()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			c.Errorf("producing: %v", err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// awaitEveryPartition waits until each table has newer rows from all partitions of the light load. Otherwise
// a partition could stall unnoticed, until a later fault gives it to another instance.
func (c *chaos) awaitEveryPartition(after string) {
	c.Helper()
	began := time.Now()
	newest := c.db.Query("SELECT max(id) FROM " + c.everywhere("t"))
	for _, table := range c.tables {
		c.db.Await(fmt.Sprintf("SELECT arraySort(groupUniqArray(id %% %d)) FROM %s WHERE id > %s", c.topic.lightPartitions, c.everywhere(table.name), newest),
			c.db.Query(fmt.Sprintf("SELECT range(%d)", c.topic.lightPartitions)))
	}
	c.longestWaits[after] = max(c.longestWaits[after], time.Since(began).Round(100*time.Millisecond))
}
