package simulation

import (
	"slices"
	"sync"
)

// sends counts how often a worker has had two batches of one topic under way. It is safe for concurrent use.
type sends struct {
	mu         sync.Mutex
	underWay   []send
	sideBySide int
}

type send struct {
	process              *process
	table, sender, topic string
}

func (all *sends) begin(s send) (end func()) {
	all.mu.Lock()
	defer all.mu.Unlock()
	isOtherLane := func(other send) bool {
		return other.process == s.process && other.table == s.table && other.topic == s.topic && other.sender != s.sender
	}
	if slices.ContainsFunc(all.underWay, isOtherLane) {
		all.sideBySide++
	}
	all.underWay = append(all.underWay, s)

	return func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		at := slices.Index(all.underWay, s)
		all.underWay = slices.Delete(all.underWay, at, at+1)
	}
}
